//! `status`, which starts nothing and changes nothing.

use serde_json::{Value, json};
use towline_model::Failure;
use towline_session::store::{Choices, Head};

use super::{Target, listing, with_ids};

pub(super) fn run(target: &Target<'_>) -> Result<u8, Failure> {
    let Some(head) = target.store.find_open(std::slice::from_ref(&target.scope))? else {
        let json = json!({"action": "status_snapshot", "status": "no-session", "summary": "no active session"});
        let head = Head { agent_command: target.agent.identity.clone(), ..Head::default() };
        return target.print(
            json,
            "no-session",
            &text(&head, &Choices::default(), "no-session", None, None),
        );
    };
    target.mention_stranded(&head);
    let holder = target.files(&head).lease_holder();
    let record = target.load(&head)?;
    let (head, choices) = (&record.head, &record.tail.acpx);
    let (state, summary) = match &holder {
        Some(holder) if holder.is_healthy() => ("running", "queue owner healthy"),
        None if !head.agent_failed() => {
            ("idle", "session idle; queue owner will start on next prompt")
        }
        _ => ("dead", "queue owner unavailable"),
    };
    let (running, dead) = (state == "running", state == "dead");
    let pid = holder.filter(|_| running).map(|holder| holder.pid);
    let uptime = head.agent_started_at.as_deref().filter(|_| running).and_then(time_since);
    let (code, signal) = (head.last_agent_exit_code.json(), head.last_agent_exit_signal.json());
    let (code, signal) = (code.number::<i64>().filter(|_| dead), signal.string().filter(|_| dead));

    let mut lines = text(head, choices, state, pid, uptime.clone());
    if dead {
        lines.extend([
            "\n",
            &listing([("exitCode", code.map(|code| code.to_string())), ("signal", signal.clone())]),
        ]);
    }
    let opening = json!({"action": "status_snapshot", "status": if running { "alive" } else { state }, "summary": summary});
    let details: Value = json!({
        "pid": pid,
        "model": choices.current_model_id,
        "mode": choices.current_mode_id,
        "availableModels": choices.available_models,
        "uptime": uptime,
        "lastPromptTime": head.last_prompt_at,
        "exitCode": code,
        "signal": signal,
    });
    target.print(with_ids(opening, head, details), state, &lines)
}

fn text(
    head: &Head,
    choices: &Choices,
    state: &str,
    pid: Option<u32>,
    uptime: Option<String>,
) -> String {
    let session =
        listing([("session", Some(head.acpx_record_id.clone()).filter(|id| !id.is_empty()))]);
    let native = head.agent_session_id.as_ref().map(|id| format!("agentSessionId: {id}\n"));
    let rest = listing([
        ("agent", Some(head.agent_command.clone())),
        ("pid", pid.map(|pid| pid.to_string())),
        ("status", Some(state.into())),
        ("model", choices.current_model_id.clone()),
        ("mode", choices.current_mode_id.clone()),
        ("uptime", uptime),
        ("lastPromptTime", head.last_prompt_at.clone()),
    ]);
    format!("{session}\n{}{rest}", native.unwrap_or_default())
}

fn time_since(start: &str) -> Option<String> {
    let seconds = jiff::Timestamp::now().duration_since(start.parse().ok()?).as_secs().max(0);
    Some(format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60))
}
