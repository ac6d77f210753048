use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::{ACP_SPAWN, AGENT, Ran, Sandbox, json_lines, signal};

fn run(sandbox: &Sandbox, args: &[&str]) -> Ran {
    let ran = sandbox.execute(&mut sandbox.command(ACP_SPAWN, &[&["run"], args].concat()));
    assert_eq!(sandbox.processes(), []);
    ran
}

fn last_event(ran: &Ran) -> Value {
    serde_json::from_str(ran.stdout.lines().last().unwrap()).unwrap()
}

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn events_enclose_the_output_and_link_the_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("sub/file", "");
    let script = r#"printf '["%s","%s","%s","%s"]' "$RUN_ID" "$PARENT_RUN_ID" "$SPAWN_ID" "$PWD"; echo aside >&2"#;
    let mut command =
        sandbox.command(ACP_SPAWN, &["run", "--cwd", "sub", "--", "sh", "-c", script]);
    let ran = sandbox.execute(command.env("RUN_ID", "run-parent"));
    let [started, said, completed] = &json_lines(&ran.stdout)[..] else { panic!("{ran}") };
    assert_eq!(keys(started), "run_id parent_run_id timestamp event data");
    assert_eq!(keys(&started["data"]), "spawn_id agent command cwd timeout_ms pid");
    assert_eq!(started["data"]["timeout_ms"], 300_000);
    assert_eq!(
        *said,
        json!([started["run_id"], "run-parent", started["data"]["spawn_id"], "/work/sub"])
    );
    assert_eq!(keys(&completed["data"]), "spawn_id duration_ms exit_code result");
    assert_eq!(completed["data"]["result"]["summary"], "agent 'sh' completed successfully");
    assert_eq!((ran.code, &*ran.stderr), (Some(0), "aside\n"));
}

#[test]
fn a_start_that_fails_gives_one_event() {
    let sandbox = Sandbox::new();
    for (args, reason) in [
        (&["--cwd", "gone", "--", "true"][..], "working directory does not exist: /work/gone"),
        (
            &["--prompt", "hi", "--cwd", "/dev/null", "--", "true"],
            "working directory is not a directory: /dev/null",
        ),
        (&["--", "nope"], "failed to spawn child process 'nope': "),
    ] {
        let ran = run(&sandbox, args);
        let [failed] = &json_lines(&ran.stdout)[..] else { panic!("{ran}") };
        assert!(failed["data"]["reason"].as_str().unwrap().starts_with(reason), "{ran}");
        assert_eq!((ran.code, failed["data"].get("exit_code")), (Some(1), Some(&Value::Null)));
    }
    assert_eq!(run(&sandbox, &["--approve-all", "--deny-all", "--", "true"]).code, Some(2));
}

#[test]
fn requests_are_answered_by_the_permission_flags() {
    let sandbox = Sandbox::new();
    let prompt = "ask read a ; ask edit b ; read c";
    for (flag, allowed, code) in
        [("--approve-all", 2, 0), ("--approve-reads", 1, 0), ("--deny-all", 0, 5)]
    {
        let ran = run(&sandbox, &[flag, "--prompt", prompt, "--", AGENT]);
        assert_eq!(
            (ran.stdout.matches(r#"\"optionId\":\"allow\""#).count(), ran.code),
            (allowed, Some(code)),
            "{ran}"
        );
        assert!(ran.stdout.contains("-32601"));
    }
}

#[test]
fn the_handshake_keeps_its_ids_whatever_else_is_sent() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--auth", "key"]);
    let mut command = sandbox.command(ACP_SPAWN, &["run", "--prompt", "hi", "--", AGENT]);
    assert_eq!(sandbox.execute(command.env("ACPX_AUTH_KEY", "s")).code, Some(0));
    let sent: Vec<_> = sandbox
        .frames()
        .iter()
        .map(|frame| format!("{} {}", frame["id"], frame["method"]))
        .collect();
    assert_eq!(
        sent,
        [r#"1 "initialize""#, r#"4 "authenticate""#, r#"2 "session/new""#, r#"3 "session/prompt""#]
    );
}

#[test]
fn odd_output_passes_through_byte_for_byte() {
    let sandbox = Sandbox::new();
    let lines = [
        "starting up\r",
        r#"{ "id": 1, "result": {"protocolVersion": 1.0}, "jsonrpc": "2.0" }"#,
        r#"{"jsonrpc":"2.0","id":2,"result":{"sessionId":"\u0073"}}"#,
        r#"{"jsonrpc":"2.0","id":3,"method":"vendor/ask"}"#,
        r#"{"jsonrpc":"2.0","id":3,"result":{"stopReason":"end_turn"}}"#,
    ];
    let [noise, first, second, request, third] =
        lines.map(|line| format!("printf '%s\\n' '{line}'"));
    let steps = format!(
        "{noise}; read -r l; {first}; read -r l; {second}; read -r l; {request}; read -r l; {third}"
    );
    sandbox.program("odd", &format!("{steps}; cat; printf late"));
    let ran = run(&sandbox, &["--prompt", "hi", "--", "odd"]);
    assert!(ran.stdout.contains(&format!("}}\n{}\nlate\n{{", lines.join("\n"))), "{ran}");
    assert_eq!(last_event(&ran)["event"], "spawn_completed");
}

#[test]
fn output_streams_and_a_signal_cancels_first() {
    for (sent, code, name) in [(Signal::INT, 130, "SIGINT"), (Signal::TERM, 143, "SIGTERM")] {
        let sandbox = Sandbox::new();
        let mut child = sandbox
            .command(ACP_SPAWN, &["run", "--prompt", "say early ; hang", "--", AGENT])
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("early")));
        signal(child.id(), sent);
        assert!(lines.last().unwrap().contains(&format!("\"reason\":\"received {name}\"")));
        assert_eq!(child.wait().unwrap().code(), Some(code));
        assert_eq!(sandbox.received("session/cancel").len(), 1);
    }
}

#[test]
fn the_time_limit_holds_at_every_step() {
    let sandbox = Sandbox::new();
    sandbox.program("mute", "trap '' TERM; setsid sleep 600 & exec sleep 600");
    for args in [
        &["--", "mute"][..],
        &["--prompt", "hi", "--", "mute"],
        &["--prompt", "sleep 600", "--", AGENT],
    ] {
        let ran = run(&sandbox, &[&["--timeout-ms", "300"], args].concat());
        assert_eq!(
            (ran.code, &*ran.stderr),
            (Some(124), "error: child process timed out after 300ms\n")
        );
    }
}

#[test]
fn a_failure_keeps_its_cause_and_its_exit_code() {
    let sandbox = Sandbox::new();
    for (args, code, cause) in [
        (&["--", "sh", "-c", "exit 7"][..], 7, "exited with code 7"),
        (&["--", "sh", "-c", "kill -KILL $$"], 137, "terminated without an exit code"),
        (&["--prompt", "say partial ; crash 9", "--", AGENT], 9, "session/prompt failed"),
        (&["--prompt", "hi", "--", "true"], 1, "initialize handshake failed"),
        (
            &["--prompt", r#"error -32603 Oops {"details":"quota"}"#, "--", AGENT],
            1,
            "session/prompt rejected by agent: quota",
        ),
        (
            &["--prompt", r#"result {"stopReason":"refusal"}"#, "--", AGENT],
            1,
            "stop reason 'refusal'",
        ),
    ] {
        let ran = run(&sandbox, args);
        assert!(
            ran.code == Some(code)
                && last_event(&ran)["data"]["reason"].as_str().unwrap().contains(cause),
            "{ran}"
        );
    }
}

#[test]
fn what_lingers_after_a_good_run_does_not_spoil_it() {
    let sandbox = Sandbox::new();
    sandbox.program("lingerer", &format!("{AGENT}; exec sleep 600"));
    let ran = run(&sandbox, &["--prompt", "hi", "--", "lingerer"]);
    assert_eq!((ran.code, &last_event(&ran)["data"]["stopped"]), (Some(0), &json!(true)));
    assert_eq!(run(&sandbox, &["--", "sh", "-c", "trap '' TERM; sleep 600 &"]).code, Some(0));
}
