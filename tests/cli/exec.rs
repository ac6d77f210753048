use insta::assert_snapshot;
use rustix::process::Signal;

use crate::sandbox::{ACPX, AGENT, Sandbox, eventually, json_lines, signal};

#[test]
fn a_dying_agent_is_reported_with_its_status_and_last_words() {
    let sandbox = Sandbox::new();
    assert_snapshot!(sandbox.run(&["exec", "say partial ; stderr boom ; crash 3"]), @r"
    exit: 1
    stdout: partial
    stderr: [acpx] error: RUNTIME AGENT_DISCONNECTED ACP agent disconnected during session/prompt (exit=3, signal=null): boom
    ");
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn a_failed_start_says_whether_the_program_or_the_directory_is_missing() {
    let sandbox = Sandbox::new();
    let notice = |args: &[&str]| sandbox.run(args).stderr.lines().last().unwrap().to_owned();
    assert_snapshot!(notice(&["--agent", "nope", "exec", "hi"]), @"[acpx] notice: program `nope`, or the interpreter that it names, was not found");
    assert_snapshot!(notice(&["--cwd", "gone", "exec", "hi"]), @"[acpx] notice: working directory does not exist: /work/gone");
}

#[test]
fn a_step_that_runs_out_of_time_is_named() {
    let sandbox = Sandbox::new();
    sandbox.program("mute", "exec sleep 600");
    assert_snapshot!(sandbox.run(&["--agent", "mute", "--timeout", "0.05", "exec", "hi"]), @r"
    exit: 3
    stderr: [acpx] error: TIMEOUT Timed out after 50ms
    stderr: [acpx] notice: initialize got no answer within 50 ms
    ");
    assert_eq!(sandbox.processes(), []);
    let silent = sandbox.run(&["--silence-timeout", "0.05", "exec", "hang"]);
    assert!(silent.code == Some(3) && silent.stderr.contains("sent nothing for 50 ms"), "{silent}");
}

#[test]
fn ctrl_c_cancels_over_acp_and_exits_130() {
    let sandbox = Sandbox::new();
    for (number, script) in ["mark 0 ; hang", "mark 1 ; sleep 600"].into_iter().enumerate() {
        let run = sandbox.start(&["exec", script]);
        sandbox.reached(&number.to_string());
        signal(run.id(), Signal::INT);
        assert_eq!(sandbox.finish(run).code, Some(130));
        assert_eq!(sandbox.received("session/cancel").len(), number + 1);
        assert_eq!(sandbox.processes(), []);
    }
}

#[test]
fn nothing_outlives_a_run_however_it_ends() {
    let sandbox = Sandbox::new();
    let stubborn = "sh -c 'trap \"\" TERM; exec sleep 600'";
    sandbox.program("wrapper", &format!("(setsid {stubborn} &); {AGENT}; :"));
    sandbox.ok(&["--agent", "wrapper", "exec", "hi"]);
    assert_eq!(sandbox.processes(), []);

    let mut run = sandbox.start(&["--agent", "wrapper", "exec", "mark busy ; sleep 600"]);
    sandbox.reached("busy");
    run.kill().unwrap();
    run.wait().unwrap();
    sandbox.await_no_processes();
}

#[test]
fn a_daemon_that_clears_its_environment_is_ended_too() {
    let sandbox = Sandbox::new();
    sandbox
        .program("wrapper", &format!("(env -i HOME=\"$HOME\" setsid sleep 600 &); exec {AGENT}"));
    sandbox.ok(&["--agent", "wrapper", "exec", "hi"]);
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn a_child_inherited_from_the_shell_is_not_taken_for_the_agents() {
    let sandbox = Sandbox::new();
    let line = format!("sleep 600 >/dev/null 2>&1 & exec acpx --agent {AGENT} exec hi");
    assert_eq!(sandbox.execute(&mut sandbox.command("sh", &["-c", &line])).code, Some(0));
    assert_eq!(
        sandbox.processes().into_iter().map(|(_, line)| line).collect::<Vec<_>>(),
        ["sleep 600 "]
    );
}

#[test]
fn a_stalled_reader_does_not_keep_the_agent_past_its_time() {
    let sandbox = Sandbox::new();
    let flood = vec!["repeat 1000000 x"; 40].join(" ; ");
    let run = sandbox.start(&["--timeout", "3", "exec", &format!("mark busy ; {flood} ; hang")]);
    sandbox.reached("busy");
    eventually("the agent is stopped", || {
        sandbox.processes().iter().all(|(_, line)| line.starts_with(ACPX))
    });
    assert_eq!(sandbox.finish(run).code, Some(3));
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let sandbox = Sandbox::new();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let ran = sandbox.execute(sandbox.scripted(&["exec", "hi"]).stdout(full));
    assert!(ran.code == Some(1) && ran.stderr.contains("No space left"), "{ran}");
}

#[test]
fn a_turn_that_only_looks_like_a_success_says_so() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox.run(&["exec", "result {}"]).stderr.contains("without saying or doing anything")
    );
    assert!(
        sandbox
            .run(&["exec", r#"say a ; result {"stopReason":"max_tokens"}"#])
            .stderr
            .contains("max_tokens")
    );
    assert_snapshot!(sandbox.run(&["--deny-all", "exec", "diff a.txt ; say done"]), @r"
    exit: 5
    stdout: done
    stderr: [acpx] error: PERMISSION_DENIED UNAPPROVED_EDIT The agent edited without approval despite --deny-all: Edit a.txt
    ");
    let strict = sandbox.run(&[
        "--format",
        "json",
        "--json-strict",
        "--deny-all",
        "exec",
        "noise hm ; diff a.txt",
    ]);
    assert_eq!(
        json_lines(&strict.stdout).pop().unwrap()["error"]["data"]["detailCode"],
        "UNAPPROVED_EDIT"
    );
    assert_eq!(strict.stderr, "");
}

#[test]
fn the_agent_gets_only_the_variables_meant_for_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        sandbox.stored("config.json"),
        r#"{"auth":{"mine":"s1","other":"s2"},"blockEnv":["AWS_*"]}"#,
    );
    sandbox.agent_flags(&["--auth", "mine"]);
    let mut command = sandbox.scripted(&["exec", "env MINE OTHER AWS_KEY CLAUDECODE KEPT"]);
    let ran = sandbox.execute(command.envs([("AWS_KEY", "x"), ("CLAUDECODE", "1"), ("KEPT", "y")]));
    assert_eq!(ran.stdout, "MINE=s1 OTHER=(unset) AWS_KEY=(unset) CLAUDECODE=(unset) KEPT=y\n");
}

#[test]
fn a_demand_to_log_in_lists_the_ways() {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--auth", "api-key", "--need-auth"]);
    assert!(sandbox.run(&["exec", "hi"]).stderr.contains("ACPX_AUTH_API_KEY"));
}

#[test]
fn a_megabyte_of_prompt_arrives_whole() {
    let sandbox = Sandbox::new();
    let text = "é".repeat(1 << 19);
    sandbox.write("prompt.txt", &text);
    assert!(sandbox.ok(&["exec", "-f", "prompt.txt"]) == format!("echo: {text}\n"));
    let endless = sandbox.run(&["exec", "-f", "/dev/zero"]);
    assert!(endless.code == Some(1) && endless.stderr.contains("limit of 64 MiB"), "{endless}");
}

#[test]
fn files_as_windows_saves_them_mean_the_same() {
    let sandbox = Sandbox::new();
    let utf8 = |text: &str| format!("\u{feff}{}\r\n", text).into_bytes();
    let utf16 = |text: &str| {
        format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    for encode in [utf8 as fn(&str) -> Vec<u8>, utf16] {
        sandbox
            .write(sandbox.stored("config.json"), encode(r#"{"defaultPermissions":"deny-all"}"#));
        sandbox.write("policy.json", encode(r#"{"autoApprove":["é"]}"#));
        sandbox
            .write("prompt.json", encode(r#"[{"type":"text","text":"ask edit É ; ask read b"}]"#));
        let answers = sandbox.ok(&["--policy", "policy.json", "exec", "-f", "prompt.json"]);
        assert_eq!(
            answers.lines().map(|line| line.contains("allow")).collect::<Vec<_>>(),
            [true, false]
        );
    }
    sandbox.write("policy.json", b"{\"autoDeny\":[\"\xe9\"]}");
    assert!(sandbox.run(&["--policy", "policy.json", "exec", "hi"]).stderr.contains("not UTF-8"));
    assert!(
        sandbox
            .run(&["--policy", r#"{"auto_deny":["*"]}"#, "exec", "hi"])
            .stderr
            .contains("did you mean autoDeny")
    );
}

#[test]
fn a_denial_holds_however_its_accents_are_written() {
    let sandbox = Sandbox::new();
    for (rule, title) in [("cafe\u{301}", "caf\u{e9}"), ("caf\u{e9}", "cafe\u{301}")] {
        let (policy, prompt) =
            (format!(r#"{{"autoDeny":["{rule}"]}}"#), format!("ask execute {title}"));
        assert_eq!(
            sandbox.run(&["--approve-all", "--policy", &policy, "exec", &prompt]).code,
            Some(5)
        );
    }
}
