use std::io::Read;

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{ACPX, AGENT, Sandbox, eventually, signal};

/// A session that has had one turn, and has no owner now.
pub(crate) fn used_session() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["--ttl", "0.01", "say halyard"]);
    sandbox.await_no_processes();
    sandbox
}

/// A session whose turn lasts until the gate `go` is released.
pub(crate) fn busy_session() -> (Sandbox, std::process::Child) {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    let caller = sandbox.start(&["mark busy ; gate go ; say first"]);
    sandbox.reached("busy");
    (sandbox, caller)
}

pub(crate) fn await_accepted(sandbox: &Sandbox, prompts: usize) {
    eventually("the prompt is queued", || {
        sandbox.everything_stored().matches(r#""type":"queued""#).count() == prompts
    });
}

#[test]
fn ctrl_c_cancels_that_callers_prompt_and_no_other() {
    let (sandbox, running) = busy_session();
    let waiting = sandbox.start(&["say never"]);
    await_accepted(&sandbox, 2);
    sandbox.ok(&["prompt", "--no-wait", "say third"]);
    signal(waiting.id(), Signal::INT);
    assert_eq!(sandbox.finish(waiting).code, Some(130));
    assert!(sandbox.received("session/cancel").is_empty());
    signal(running.id(), Signal::INT);
    assert_eq!(sandbox.finish(running).code, Some(130));
    sandbox.ok(&["say fourth"]);
    assert_eq!(sandbox.prompts()[1..], ["say third", "say fourth"]);
    assert_eq!(sandbox.received("session/cancel").len(), 1);
}

#[test]
fn a_hang_up_leaves_the_turn_running() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    // If the tests run under `nohup`, the caller would rightly ignore the signal.
    let args = ["--default-signal=HUP", ACPX, "--agent", AGENT, "mark busy ; gate go ; say first"];
    let caller = sandbox.command("env", &args).spawn().unwrap();
    sandbox.reached("busy");
    signal(caller.id(), Signal::HUP);
    sandbox.finish(caller);
    sandbox.release("go");
    sandbox.ok(&["say second"]);
    assert!(sandbox.ok(&["sessions", "read"]).contains("\nfirst\n"));
}

#[test]
fn an_agent_that_ignores_a_cancel_is_replaced_before_the_next_prompt() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    let caller = sandbox.start(&["mark busy ; sleep 600"]);
    sandbox.reached("busy");
    sandbox.ok(&["prompt", "--no-wait", "say queued"]);
    sandbox.ok(&["cancel"]);
    assert!(sandbox.finish(caller).stderr.contains("CANCEL_IGNORED"));
    assert_eq!(sandbox.ok(&["say next"]), "next\n");
    assert_eq!((sandbox.received("session/load").len(), sandbox.prompts().len()), (2, 3));
}

#[test]
fn closing_reports_the_prompts_that_it_drops() {
    let (sandbox, running) = busy_session();
    let waiting = sandbox.start(&["say never"]);
    await_accepted(&sandbox, 2);
    sandbox.ok(&["sessions", "close"]);
    let waiting = sandbox.finish(waiting);
    assert!(
        waiting.code == Some(1) && waiting.stderr.contains("QUEUE_OWNER_SHUTTING_DOWN"),
        "{waiting}"
    );
    sandbox.finish(running);
    assert_eq!(sandbox.prompts().len(), 1);
    sandbox.await_no_processes();
}

#[test]
fn each_turn_is_judged_by_its_own_permissions() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    for (flag, prompt, code) in [
        ("--approve-reads", "ask edit a", 5),
        ("--approve-reads", "say clean", 0),
        ("--approve-all", "ask edit a", 0),
        ("--deny-all", "ask read a", 5),
    ] {
        assert_eq!(sandbox.run(&[flag, prompt]).code, Some(code), "{flag} {prompt}");
    }
}

#[test]
fn a_lost_session_is_announced_and_retold_once() {
    let sandbox = used_session();
    sandbox.agent_flags(&["--modes", "--fail", "session/load -32002 Resource not found"]);
    assert!(
        sandbox
            .run(&["set-mode", "plan"])
            .stderr
            .contains("[acpx] notice: the agent could not continue")
    );
    // The replacement has had no turn, which some agents then call an internal error.
    sandbox.agent_flags(&["--modes", "--fail", "session/load -32603 Internal error"]);
    assert!(sandbox.run(&["say second"]).stderr.contains("recap"));
    sandbox.ok(&["say third"]);
    let prompts = sandbox.received("session/prompt");
    let recap = &prompts[1]["prompt"][0];
    assert_eq!(recap["_meta"], json!({"towline/recap": true}));
    assert!(recap["text"].as_str().unwrap().contains("user: say halyard\n\nassistant: halyard"));
    assert_eq!(prompts[2]["prompt"].as_array().unwrap().len(), 1);
    assert_eq!(
        sandbox.ok(&["sessions", "read"]),
        "say halyard\nhalyard\nsay second\nsecond\nsay third\nthird\n"
    );
}

#[test]
fn a_failed_first_prompt_is_not_retold_to_a_session_that_was_never_lost() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.agent_flags(&["--crash", "initialize"]);
    assert_eq!(sandbox.run(&["say unsent"]).code, Some(1));
    sandbox.agent_flags(&[]);
    assert_eq!(sandbox.run(&["error -1 refused"]).code, Some(1));
    sandbox.ok(&["say next"]);
    let prompts = sandbox.received("session/prompt");
    let blocks: Vec<_> = prompts.iter().map(|p| p["prompt"].as_array().unwrap().len()).collect();
    assert_eq!(blocks, [1, 1]);
}

#[test]
fn any_other_failed_load_shows_the_agents_reason() {
    let sandbox = used_session();
    sandbox.agent_flags(&[
        "--fail",
        r#"session/load -32600 Invalid request {"reason":"held by another writer"}"#,
    ]);
    assert_snapshot!(sandbox.run(&["hi"]), @r"
    exit: 1
    stderr: [acpx] error: RUNTIME QUEUE_RUNTIME_PROMPT_FAILED Invalid request: held by another writer
    ");
    assert_eq!(sandbox.received("session/new").len(), 1);
}

#[test]
fn settings_survive_a_new_agent_and_a_change_of_model() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--modes", "--config"]);
    sandbox.ok(&["sessions", "new"]);
    for change in
        [&["set-mode", "plan"][..], &["set", "effort", "high"], &["set", "model", "large"]]
    {
        sandbox.ok(change);
    }
    assert!(sandbox.ok(&["state"]).contains(r#""mode":"plan","model":"large","effort":"high""#));
}

#[test]
fn a_failed_new_leaves_the_old_session_open() {
    let sandbox = used_session();
    sandbox.agent_flags(&["--fail", "session/new -32603 No"]);
    assert_eq!(sandbox.run(&["sessions", "new"]).code, Some(1));
    assert_eq!(sandbox.ok(&["say still"]), "still\n");
}

#[test]
fn racing_ensures_agree() {
    let sandbox = Sandbox::new();
    let racers: Vec<_> = (0..6).map(|_| sandbox.start(&["sessions", "ensure"])).collect();
    for racer in racers {
        assert_eq!(sandbox.finish(racer).stdout, "sess-1\n");
    }
}

#[test]
fn a_stalled_reader_gets_every_byte_even_after_the_journal_has_rotated_and_the_owner_has_left() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    let record = std::fs::read_to_string(sandbox.stored("sessions/sess-1.json")).unwrap();
    sandbox.write(sandbox.stored("sessions/sess-1.json"), record.replace("67108864", "300000"));
    let flood: Vec<String> = (0..30).map(|n| format!("repeat 50000 {n:04}")).collect();
    let mut stalled = sandbox.start(&[
        "--ttl",
        "0.01",
        &format!("say go ; gate go ; {} ; mark sent", flood.join(" ; ")),
    ]);
    let holds_journal = |entry: std::fs::DirEntry| {
        entry.path().read_link().is_ok_and(|to| to.ends_with("sess-1.stream.ndjson"))
    };
    eventually("the caller is reading", || {
        std::fs::read_dir(format!("/proc/{}/fd", stalled.id()))
            .unwrap()
            .flatten()
            .any(holds_journal)
    });
    sandbox.release("go");
    sandbox.reached("sent");
    assert_eq!(sandbox.ok(&["say next"]), "next\n");
    eventually("only the caller is left", || sandbox.processes().len() == 1);
    assert!(sandbox.stored("sessions/sess-1.stream.9.ndjson").exists());

    let mut output = String::new();
    stalled.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert!(
        output
            == format!(
                "go{}\n",
                (0..30).map(|n| format!("{n:04}").repeat(50000)).collect::<String>()
            )
    );
    assert_eq!(stalled.wait().unwrap().code(), Some(0));
    sandbox.ok(&["repeat 400000 x"]);
    assert!(!sandbox.stored("sessions/sess-1.stream.5.ndjson").exists());
}

#[test]
fn a_session_started_by_an_agent_outlives_that_agent() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.program(
        "delegate",
        &format!("acpx --agent {AGENT} prompt --no-wait 'gate go ; say delegated'"),
    );
    sandbox.ok(&["--approve-all", "exec", "term delegate"]);
    sandbox.release("go");
    eventually("the turn ends", || sandbox.ok(&["sessions", "read"]).ends_with("\ndelegated\n"));
}
