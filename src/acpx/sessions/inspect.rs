//! `sessions list`, `show`, `history` and `read`.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use towline_acp::json::Json;
use towline_model::Failure;
use towline_session::config::Format;
use towline_session::store::{Head, Listing};
use towline_session::{Unlisted, list_from_agent};

use super::{Target, listing, wait_for_agent};
use crate::acpx::args::values;
use crate::acpx::show;

pub(super) fn list(target: &Target<'_>) -> Result<u8, Failure> {
    let (context, local) = (target.context, &target.context.args.local);
    let cursor = local.read("--cursor", values::cursor);
    let cwd = local.get("--filter-cwd").map(|cwd| context.path(cwd));
    match (local.has("--local"), &cursor) {
        (true, Some(_)) => return Err(Failure::usage("--cursor cannot be combined with --local")),
        (true, None) => return list_records(target, cwd.as_deref()),
        (false, _) => {}
    }
    let shown_cwd = cwd.as_ref().map(|cwd| cwd.to_string_lossy());
    let given = [("cwd", shown_cwd.as_deref()), ("cursor", cursor.as_deref())];
    let params: Value = given.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    wait_for_agent(async {
        match list_from_agent(
            &context.setup(target.agent.clone()),
            params,
            Arc::new(context.reporter),
        )
        .await
        {
            Ok(page) => print_page(target, page.json(), cursor.as_deref(), shown_cwd.as_deref()),
            Err(Unlisted::Unsupported) if cursor.is_some() || cwd.is_some() => {
                Err(Failure::runtime(format_args!(
                    "Agent command \"{}\" does not advertise sessionCapabilities.list; cannot use agent-side session/list filters",
                    target.agent.identity
                )))
            }
            Err(Unlisted::Unsupported) => list_records(target, None),
            Err(Unlisted::NoAgent(failure)) => {
                let why = failure.context.as_ref().unwrap_or(&failure.message);
                context.reporter.notice(&format!(
                    "these are the local records, since the agent did not start: {why}"
                ));
                list_records(target, cwd.as_deref())
            }
            Err(Unlisted::Failed(failure)) => Err(failure),
        }
    })
}

fn print_page(
    target: &Target<'_>,
    page: Json<'_>,
    cursor: Option<&str>,
    cwd: Option<&str>,
) -> Result<u8, Failure> {
    let (sessions, next) =
        (page.get("sessions").items().collect::<Vec<_>>(), page.get("nextCursor").string());
    let field = |session: Json<'_>, key| {
        session
            .get(key)
            .present()
            .map_or("-".to_owned(), |value| value.string().unwrap_or(value.raw().into()))
    };
    let row = |session: &Json<'_>| {
        ["sessionId", "title", "cwd", "updatedAt", "_meta"]
            .map(|key| field(*session, key))
            .join("\t")
    };
    let mut lines: Vec<String> = if sessions.is_empty() {
        vec!["No sessions".into()]
    } else {
        sessions.iter().map(row).collect()
    };
    lines.extend(next.iter().map(|next| format!("Next cursor: {next}")));
    let ids: Vec<String> = sessions.iter().map(|session| field(*session, "sessionId")).collect();
    let sessions: Vec<Value> = sessions.into_iter().filter_map(Json::decode).collect();
    let json = json!({"source": "agent", "sessions": sessions, "cursor": cursor, "cwd": cwd, "nextCursor": next});
    target.print(json, &ids.join("\n"), &lines.join("\n"))
}

fn list_records(target: &Target<'_>, cwd: Option<&Path>) -> Result<u8, Failure> {
    let wanted = |head: &Head| cwd.is_none_or(|cwd| head.cwd == cwd);
    let agent = &target.agent.identity;
    if target.format() == Format::Json {
        let views =
            target.store.records(agent, |record| wanted(&record.head).then(|| record.view()))?;
        let mut json = String::from("[");
        for (index, view) in readable(target, views).iter().enumerate() {
            json.extend([if index > 0 { "," } else { "" }, view]);
            if json.len() > 60 << 10 {
                show(&json)?;
                json.clear();
            }
        }
        return show(&(json + "]\n"));
    }
    let heads = readable(target, target.store.heads(Some(agent))?);
    let (mut quiet, mut text) = (Vec::new(), Vec::new());
    for head in heads.iter().filter(|head| wanted(head)) {
        let id = format!("{}{}", head.acpx_record_id, if head.closed { " [closed]" } else { "" });
        text.push(format!(
            "{id}\t{}\t{}\t{}",
            head.name.as_deref().unwrap_or("-"),
            head.cwd.display(),
            head.last_used_at
        ));
        quiet.push(id);
    }
    target.print(
        Value::Null,
        &quiet.join("\n"),
        &if text.is_empty() { "No sessions".into() } else { text.join("\n") },
    )
}

fn readable<T>(target: &Target<'_>, listing: Listing<T>) -> Vec<T> {
    listing.unreadable.iter().for_each(|error| target.context.reporter.notice(&error.to_string()));
    listing.sessions
}

pub(super) fn show_record(target: &Target<'_>) -> Result<u8, Failure> {
    let record = target.load(&target.exact()?)?;
    if target.format() == Format::Json {
        return show(&(record.view() + "\n"));
    }
    let head = record.head;
    let id = head.acpx_record_id;
    let text = listing([
        ("id", Some(id.clone())),
        ("sessionId", Some(head.acp_session_id)),
        ("agentSessionId", head.agent_session_id),
        ("agent", Some(head.agent_command)),
        ("cwd", Some(head.cwd.display().to_string())),
        ("name", head.name),
        ("created", Some(head.created_at)),
        ("lastActivity", Some(head.last_used_at)),
        ("lastPrompt", head.last_prompt_at),
        ("closed", Some(if head.closed { "yes" } else { "no" }.into())),
        ("closedAt", head.closed_at),
        ("pid", head.pid.map(|pid| pid.to_string())),
        ("agentStartedAt", head.agent_started_at),
        ("lastExitCode", head.last_agent_exit_code.json().present().map(|code| code.raw().into())),
        ("lastExitSignal", head.last_agent_exit_signal.json().string()),
        ("lastExitAt", head.last_agent_exit_at),
        ("disconnectReason", head.last_agent_disconnect_reason),
        ("historyEntries", Some(record.conversation.entries().len().to_string())),
    ]);
    target.print(Value::Null, &id, &text)
}

/// The last `limit` messages; all of them, if it is 0.
pub(super) fn history(target: &Target<'_>, limit: u64) -> Result<u8, Failure> {
    let record = target.load(&target.exact()?)?;
    let (head, time, all) = (&record.head, &record.tail.updated_at, record.conversation.entries());
    let shown = &all[if limit == 0 { 0 } else { all.len().saturating_sub(limit as usize) }..];
    show(&match target.format() {
        Format::Json => {
            let entries = shown
                .iter()
                .map(|e| json!({"role": e.role.name(), "timestamp": time, "textPreview": e.text}));
            let (id, entries) = (&head.acpx_record_id, entries.collect::<Vec<_>>());
            let json = json!({"id": id, "sessionId": head.acp_session_id, "limit": limit, "count": shown.len(), "entries": entries});
            format!("{json}\n")
        }
        Format::Quiet => shown.iter().map(|entry| format!("{}\n", entry.text)).collect(),
        Format::Text => {
            let rows: String =
                shown.iter().map(|e| format!("{time}\t{}\t{}\n", e.role.name(), e.text)).collect();
            let rows = if rows.is_empty() { "No history\n" } else { &rows };
            format!(
                "session: {} ({}/{} shown)\n{rows}",
                head.acpx_record_id,
                shown.len(),
                all.len()
            )
        }
    })
}
