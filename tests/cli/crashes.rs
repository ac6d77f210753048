//! `kill -9` of each process of a session.

use rustix::process::Signal;
use serde_json::Value;

use crate::sandbox::{AGENT, Sandbox, eventually, json_lines, signal};
use crate::sessions::{await_accepted, busy_session};

fn kill_owner(sandbox: &Sandbox) {
    let owner = sandbox.owner();
    signal(owner, Signal::KILL);
    eventually("the owner is gone", || sandbox.processes().iter().all(|(pid, _)| *pid != owner));
}

fn results(sandbox: &Sandbox) -> Vec<Value> {
    let journal = std::fs::read_to_string(sandbox.stored("sessions/sess-1.stream.ndjson")).unwrap();
    json_lines(&journal)
        .into_iter()
        .filter(|line| line["type"] == "turn_result")
        .map(|line| line["result"].clone())
        .collect()
}

#[test]
fn accepted_prompts_run_once_in_order_and_under_their_own_permissions() {
    let (sandbox, caller) = busy_session();
    sandbox.ok(&["--deny-all", "prompt", "--no-wait", "ask read a"]);
    sandbox.ok(&["prompt", "--no-wait", "say b"]);
    kill_owner(&sandbox);
    let caller = sandbox.finish(caller);
    assert!(caller.code == Some(1) && caller.stderr.contains("outcome unknown"), "{caller}");

    assert!(sandbox.run(&["--approve-all", "say c"]).stderr.contains("its outcome is unknown"));
    assert_eq!(sandbox.prompts()[1..], ["ask read a", "say b", "say c"]);
    assert!(sandbox.ok(&["sessions", "read"]).contains(r#""optionId":"reject""#));
    let results = results(&sandbox);
    assert_eq!(
        (results.len(), &results[0]["error"]["detailCode"]),
        (4, &"WATCH_OUTCOME_UNKNOWN".into())
    );
}

#[test]
fn a_turn_whose_end_was_noted_just_before_the_crash_ends_once() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["say a"]);
    kill_owner(&sandbox);
    let path = sandbox.stored("sessions/sess-1.stream.ndjson");
    let journal = std::fs::read_to_string(&path).unwrap();
    let (before, last) = journal.trim_end().rsplit_once('\n').unwrap();
    assert!(last.contains("turn_result"), "{last}");
    std::fs::write(&path, format!("{before}\n")).unwrap();

    let next = sandbox.run(&["say b"]);
    assert!(next.code == Some(0) && !next.stderr.contains("unknown"), "{next}");
    let statuses: Vec<_> =
        results(&sandbox).iter().map(|result| result["status"].clone()).collect();
    assert_eq!(statuses, ["completed", "completed"]);
    assert_eq!(sandbox.everything_stored().matches(r#""type":"ended""#).count(), 2);
}

#[test]
fn a_prompt_is_not_lost_while_its_agent_starts() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.agent_flags(&["--hang", "session/load"]);
    sandbox.ok(&["prompt", "--no-wait", "say a"]);
    eventually("the agent is loading", || !sandbox.received("session/load").is_empty());
    kill_owner(&sandbox);
    sandbox.agent_flags(&[]);
    sandbox.ok(&["say b"]);
    assert_eq!(sandbox.prompts(), ["say a", "say b"]);
    assert!(results(&sandbox).iter().all(|result| result["status"] == "completed"));
}

#[test]
fn a_caller_that_was_still_waiting_gets_its_answer() {
    let (sandbox, running) = busy_session();
    let waiting = sandbox.start(&["say second"]);
    await_accepted(&sandbox, 2);
    kill_owner(&sandbox);
    assert_eq!(sandbox.finish(running).code, Some(1));
    let waiting = sandbox.finish(waiting);
    assert_eq!((waiting.code, &*waiting.stdout), (Some(0), "second\n"));
    assert_eq!(sandbox.prompts().len(), 2);
}

#[test]
fn a_waiting_prompt_never_runs_with_another_callers_mcp_servers() {
    let (sandbox, caller) = busy_session();
    sandbox.ok(&["prompt", "--no-wait", "say waiting"]);
    kill_owner(&sandbox);
    sandbox.finish(caller);
    sandbox.write("mcp.json", r#"{"mcpServers":[{"name":"a","command":"a"}]}"#);
    assert!(
        sandbox
            .run(&["--mcp-config", "mcp.json", "say later"])
            .stderr
            .contains("another MCP config")
    );
    assert_eq!(sandbox.prompts()[1..], ["say later"]);
    assert!(sandbox.everything_stored().contains("say waiting"));
}

fn session_with_a_daemon() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::rename(sandbox.path("../bin").join(AGENT), sandbox.path("../bin/real")).unwrap();
    sandbox.program(AGENT, "(setsid sleep 600 >/dev/null 2>&1 &); exec real");
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["prompt", "--no-wait", "mark busy ; sleep 600"]);
    sandbox.reached("busy");
    sandbox
}

fn pids(sandbox: &Sandbox, part: &str) -> Vec<u32> {
    sandbox
        .processes()
        .into_iter()
        .filter(|(_, line)| line.contains(part))
        .map(|(pid, _)| pid)
        .collect()
}

#[test]
fn killing_the_owner_or_the_agent_leaves_no_grandchild() {
    let sandbox = session_with_a_daemon();
    kill_owner(&sandbox);
    sandbox.await_no_processes();

    let sandbox = session_with_a_daemon();
    signal(pids(&sandbox, "main.mjs")[0], Signal::KILL);
    eventually("the daemon is gone", || pids(&sandbox, "sleep").is_empty());
}

#[test]
fn the_next_owner_sweeps_up_if_the_guard_was_killed_too() {
    let sandbox = session_with_a_daemon();
    let (daemon, ours) = (pids(&sandbox, "sleep"), pids(&sandbox, "--session-owner"));
    for sent in [Signal::STOP, Signal::KILL] {
        ours.iter().for_each(|pid| signal(*pid, sent));
    }
    eventually("both are gone", || pids(&sandbox, "--session-owner").is_empty());
    assert_eq!(pids(&sandbox, "sleep"), daemon);
    sandbox.ok(&["sessions", "close"]);
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn a_stored_pid_is_no_reason_to_signal() {
    let (sandbox, caller) = busy_session();
    let owner = sandbox.owner();
    let agent = pids(&sandbox, "main.mjs")[0];
    kill_owner(&sandbox);
    sandbox.finish(caller);
    sandbox.await_no_processes();
    let mut bystander =
        sandbox.command("cat", &[]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    for file in
        ignore::WalkBuilder::new(sandbox.stored("")).standard_filters(false).build().flatten()
    {
        let Ok(mut text) = std::fs::read_to_string(file.path()) else { continue };
        for form in ["\"pid\": PID,", "[PID,"] {
            for old in [owner, agent] {
                text = text.replace(
                    &form.replace("PID", &old.to_string()),
                    &form.replace("PID", &bystander.id().to_string()),
                );
            }
        }
        sandbox.write(file.path(), text);
    }
    assert_eq!(sandbox.ok(&["status"]), "idle\n");
    sandbox.ok(&["say next"]);
    sandbox.ok(&["sessions", "close"]);
    assert!(bystander.wait().unwrap().success());
}

#[test]
fn what_the_journal_has_is_in_the_history_though_the_record_lagged() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["say one"]);
    let record = sandbox.stored("sessions/sess-1.json");
    let lagging = std::fs::read(&record).unwrap();
    sandbox.ok(&["say two"]);
    kill_owner(&sandbox);
    sandbox.write(&record, lagging);
    assert_eq!(sandbox.ok(&["sessions", "read"]), "say one\none\nsay two\ntwo\n");
    sandbox.ok(&["say three"]);
    assert_eq!(sandbox.json(&["sessions", "show"])["messages"].as_array().unwrap().len(), 6);
}
