//! What one caller does to a session must not leak into, or cut short, another's prompt.

use rustix::process::Signal;
use serde_json::Value;

use crate::sandbox::{Sandbox, eventually, signal};
use crate::sessions::{await_accepted, busy_session};

#[test]
fn a_prompts_limits_bind_a_running_agent_and_are_not_saved() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["say warm"]);
    sandbox.run(&["--approve-all", "--no-terminal", "term touch ran.txt"]);
    sandbox.run(&["--approve-all", "--no-fs", "write written.txt x"]);
    assert!(!sandbox.path("ran.txt").exists() && !sandbox.path("written.txt").exists());
    signal(sandbox.owner(), Signal::TERM);
    sandbox.await_no_processes();
    sandbox.ok(&["--approve-all", "term touch ran.txt ; write written.txt x"]);
    assert!(sandbox.path("ran.txt").exists() && sandbox.path("written.txt").exists());
}

#[test]
fn resuming_a_busy_session_is_refused_and_its_turn_goes_on() {
    let (sandbox, running) = busy_session();
    let resumed = sandbox.run(&["sessions", "new", "-s", "b", "--resume-session", "sess-1"]);
    assert_eq!(resumed.code, Some(1), "{resumed}");
    sandbox.release("go");
    assert_eq!(sandbox.finish(running).stdout, "first\n");
}

#[test]
fn a_stopped_owner_fails_its_callers_and_their_prompts_never_run_later() {
    let (sandbox, running) = busy_session();
    let waiting = sandbox.start(&["say deploy"]);
    await_accepted(&sandbox, 2);
    signal(sandbox.owner(), Signal::TERM);
    let (running, waiting) = (sandbox.finish(running), sandbox.finish(waiting));
    assert!(running.code == Some(1) && running.stderr.contains("QUEUE_OWNER_STOPPED"), "{running}");
    assert!(waiting.code == Some(1) && waiting.stderr.contains("SHUTTING_DOWN"), "{waiting}");
    sandbox.await_no_processes();
    sandbox.ok(&["say next"]);
    assert_eq!(sandbox.prompts()[1..], ["say next"]);
}

#[test]
fn status_tells_of_prompts_that_have_no_owner() {
    let (sandbox, running) = busy_session();
    sandbox.ok(&["prompt", "--no-wait", "say later"]);
    signal(running.id(), Signal::KILL);
    sandbox.finish(running);
    signal(sandbox.owner(), Signal::KILL);
    sandbox.await_no_processes();
    let status = sandbox.run(&["status"]);
    assert!(status.stderr.contains("notice") && status.stderr.contains("prompt"), "{status}");
}

#[test]
fn a_mistyped_model_leaves_the_saved_one() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--config"]);
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["set", "model", "large"]);
    assert_eq!(sandbox.run(&["--model", "lrage", "state"]).code, Some(1));
    assert!(sandbox.ok(&["state"]).contains("large"));
}

#[test]
fn a_start_that_its_caller_gave_up_on_blocks_nobody() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.agent_flags(&["--hang", "session/load"]);
    let first = sandbox.start(&["say first"]);
    eventually("the agent is loading", || !sandbox.received("session/load").is_empty());
    sandbox.agent_flags(&[]);
    signal(first.id(), Signal::INT);
    assert_eq!(sandbox.finish(first).code, Some(130));
    assert_eq!(sandbox.ok(&["say second"]), "second\n");
    assert_eq!(sandbox.prompts(), ["say second"]);
}

#[test]
fn an_owners_failure_is_printed_with_the_turn_and_names_the_session() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.agent_flags(&["--crash", "initialize"]);
    let text = sandbox.run(&["--format", "text", "hi"]);
    assert!(text.code == Some(1) && text.stdout.contains("\n\n[error] RUNTIME: "), "{text}");
    let json = sandbox.run(&["--format", "json", "hi"]).stdout;
    let last: Value = serde_json::from_str(json.lines().last().unwrap()).unwrap();
    assert_eq!(last["error"]["data"]["sessionId"], "sess-1");
}
