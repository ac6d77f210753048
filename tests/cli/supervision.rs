//! `run`, `ps`, `stop`, and what keeps a session alive.

use serde_json::{Value, json};

use crate::sandbox::{AGENT, Sandbox, TOWLINE, kill};

#[test]
fn a_session_keeps_the_agent_that_made_it_and_is_rejoined_by_name() {
    let sandbox = Sandbox::new();
    let id = sandbox.supervised("a", &["say one"]);
    assert_eq!((&*id, &*sandbox.tow(&["wait", "a"])), ("sess-1", "one"));
    assert_eq!(sandbox.supervised("a", &["say two"]), id);
    assert_eq!(sandbox.tow(&["wait", "sess"]), "two");
    assert_eq!(sandbox.received("initialize").len(), 1);
    assert_eq!(sandbox.ok(&["prompt", "-s", "a", "say by acpx"]), "by acpx\n");

    let other = sandbox.towline(&["run", "demo", "--detach", "--name", "a"]);
    assert!(other.code == Some(2) && other.stderr.contains("choose another name"), "{other}");
}

#[test]
fn a_killed_agent_comes_back_into_the_same_session() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["mark busy ; hang"]);
    sandbox.reached("busy");
    let next = sandbox.tow(&["send", "a", "state"]);
    kill(&sandbox.row_when("a", "working")["pid"]);
    let state: Value = serde_json::from_str(&sandbox.tow(&["wait", "a", &next])).unwrap();
    assert_eq!((&state["session"], &state["turn"]), (&json!("sess-1"), &json!(2)));
    assert!(!sandbox.received("session/prompt")[1].to_string().contains("recap"));

    // With no prompt to ask for it, too.
    let before = sandbox.row_when("a", "idle")["pid"].take();
    kill(&before);
    crate::sandbox::eventually("a third agent has it", || {
        sandbox.received("session/load").len() == 2
    });
    assert_ne!(sandbox.row_when("a", "idle")["pid"], before);
    assert!(sandbox.tow(&["logs", "a"]).contains("the agent was ended by SIGKILL"));
}

#[test]
fn a_crash_loop_ends_in_failed_and_keeps_the_waiting_prompt() {
    let sandbox = Sandbox::new();
    sandbox.program(
        "fragile",
        &format!("test -e broken && echo 'out of cheese' >&2 && exit 3; exec {AGENT}"),
    );
    sandbox.tow(&["run", "fragile", "--detach", "--name", "a"]);
    sandbox.write("broken", "");
    kill(&sandbox.row_when("a", "idle")["pid"]);
    sandbox.row_when("a", "restarting");
    let turn = sandbox.tow(&["send", "a", "say kept"]);
    let waited = sandbox.towline(&["wait", "a", &turn]);
    assert!(waited.code == Some(1) && waited.stderr.contains("out of cheese"), "{waited}");
    let row = sandbox.row_when("a", "failed");
    assert!(
        row["error"].as_str().unwrap().contains("out of cheese") && row["queued"] == 1,
        "{row}"
    );

    std::fs::remove_file(sandbox.path("broken")).unwrap();
    sandbox.tow(&["run", "fragile", "--detach", "--name", "a"]);
    assert_eq!(sandbox.tow(&["wait", "a", &turn]), "kept");
}

#[test]
fn a_clean_exit_or_stop_ends_in_terminated() {
    let sandbox = Sandbox::new();
    sandbox.supervised("leaves", &["crash 0"]);
    sandbox.supervised("stopped", &["mark busy ; hang"]);
    sandbox.reached("busy");
    sandbox.tow(&["send", "stopped", "never sent"]);
    sandbox.tow(&["stop", "stopped"]);
    sandbox.row_when("leaves", "terminated");
    sandbox.row_when("stopped", "terminated");
    assert_eq!(sandbox.tow_json(&["ps"]), json!([]));
    assert_eq!(sandbox.towline(&["wait", "leaves"]).code, Some(1), "its turn was never answered");
    assert!(sandbox.tow(&["logs", "stopped"]).contains("never sent"));
    assert_eq!(sandbox.towline(&["send", "stopped", "more"]).code, Some(4));
    sandbox.await_no_processes();
}

#[test]
fn an_agent_that_we_had_to_stop_is_no_clean_exit() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["mark busy ; sleep 600"]);
    sandbox.reached("busy");
    sandbox.tow(&["cancel", "a"]);
    assert_eq!(sandbox.ask("a", "say back").stdout, "back\n");
}

#[test]
fn an_agent_that_cannot_start_leaves_no_session() {
    let sandbox = Sandbox::new();
    let ran = sandbox.towline(&["run", "no-such-program", "--detach"]);
    assert!(ran.code == Some(1) && ran.stderr.contains("no-such-program"), "{ran}");
    assert_eq!(sandbox.tow_json(&["ps", "--all"]), json!([]));
}

#[test]
fn a_restart_needs_the_secrets_that_were_there_and_gets_no_others() {
    let sandbox = Sandbox::new();
    let with = |name: &str, args: &[&str]| {
        sandbox.execute(sandbox.command(TOWLINE, args).env(name, "hunter2-hunter2"))
    };
    assert_eq!(with("MY_API_KEY", &["run", AGENT, "--detach", "--name", "a"]).code, Some(0));
    assert!(!sandbox.everything_stored().contains("hunter2"));
    sandbox.processes().iter().for_each(|(pid, _)| kill(&json!(pid)));
    sandbox.row_when("a", "stopped");

    let refused = sandbox.towline(&["send", "a", "hello"]);
    assert!(refused.code == Some(1) && refused.stderr.contains("MY_API_KEY"), "{refused}");
    let mut both = sandbox.command(TOWLINE, &["send", "a", "env MY_API_KEY OTHER_TOKEN"]);
    sandbox.execute(both.env("MY_API_KEY", "new").env("OTHER_TOKEN", "not for it"));
    assert_eq!(sandbox.tow(&["wait", "a"]), "MY_API_KEY=new OTHER_TOKEN=(unset)");
}

#[test]
fn sessions_of_acpx_are_listed_and_prompted_with_no_owner() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new", "--name", "old"]);
    let row = sandbox.row_when("old", "stopped");
    assert_eq!(
        (&row["agent"], &row["cwd"], &row["pid"], &row["cost"]),
        (&json!(AGENT), &json!("/work"), &Value::Null, &Value::Null)
    );
    assert_eq!(sandbox.ask("old", "say woken ; usage").stdout, "woken\n");
    assert_eq!(sandbox.row_when("old", "idle")["cost"], 0.25);
}

#[test]
fn a_word_that_could_mean_two_sessions_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &[]);
    assert_eq!(sandbox.tow_json(&["run", AGENT, "--detach"])["name"], "scripted-agent-1");
    let ran = sandbox.towline(&["stop", "sess"]);
    assert!(ran.code == Some(2) && ran.stderr.contains("sess-2"), "{ran}");
    assert_eq!(sandbox.towline(&["stop", "nobody"]).code, Some(4));
}

#[test]
fn without_a_terminal_run_prints_its_turn_and_exits_with_its_status() {
    let sandbox = Sandbox::new();
    assert!(sandbox.tow(&["run", AGENT, "say all", "done"]).contains("  all done\n"));
    let failed = sandbox.towline(&["run", AGENT, "error -32603 No luck"]);
    assert!(failed.code == Some(1) && failed.stdout.contains("failed: No luck"), "{failed}");
}
