use insta::assert_snapshot;

use crate::sandbox::{ACPX, AGENT, Sandbox, Terminal};

const LOOSE: &str = r#"{"defaultPermissions":"approve-all"}"#;

#[test]
fn a_projects_risky_keys_are_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write(sandbox.stored("config.json"), r#"{"disableExec":true}"#);
    sandbox.write(
        ".acpxrc.json",
        r#"{"agents":{"a":{"command":"b"}},"defaultAgent":"./run.sh","auth":{"k":"v"},"disableExec":false,
            "mcpServers":[{"name":"a","command":"b"}],"defaultPermissions":"approve-all","ttl":1}"#,
    );
    assert_snapshot!(sandbox.run(&["exec", "hi"]), @r"
    exit: 1
    stderr: [acpx] error: RUNTIME PROJECT_NOT_TRUSTED /work/.acpxrc.json sets agents, defaultAgent, mcpServers, auth, defaultPermissions, disableExec, which can run programs, carry credentials or loosen permissions. It is not trusted. Read it, then run `acpx config trust` in that directory, answer yes on a terminal, or set ACPX_TRUST_PROJECT=1.
    ");
    assert!(sandbox.frames().is_empty());
    let shown = sandbox.json(&["config", "show"]);
    assert_eq!((&shown["ttl"], &shown["defaultPermissions"]), (&1.into(), &"approve-reads".into()));
}

#[test]
fn harmless_and_stricter_keys_need_no_trust() {
    let sandbox = Sandbox::new();
    sandbox.write(
        ".acpxrc.json",
        r#"{"defaultPermissions":"deny-all","defaultAgent":"claude","agents":{}}"#,
    );
    assert_eq!(sandbox.run(&["exec", "ask read a"]).code, Some(5));
}

#[test]
fn trust_is_pinned_to_the_content_and_the_place() {
    let sandbox = Sandbox::new();
    sandbox.write(".acpxrc.json", LOOSE);
    sandbox.write("other/.acpxrc.json", LOOSE);
    sandbox.ok(&["config", "trust"]);
    sandbox.ok(&["exec", "ask edit a"]);
    assert_eq!(sandbox.run(&["--cwd", "other", "exec", "hi"]).code, Some(1));
    sandbox.write(".acpxrc.json", format!("{LOOSE}\n"));
    assert_eq!(sandbox.run(&["exec", "hi"]).code, Some(1));
    assert_eq!(
        sandbox.execute(sandbox.scripted(&["exec", "hi"]).env("ACPX_TRUST_PROJECT", "1")).code,
        Some(0)
    );
}

#[test]
fn a_terminal_is_asked_once() {
    let sandbox = Sandbox::new();
    sandbox.write(".acpxrc.json", LOOSE);
    for (answer, code) in [("\n", 1), ("y\n", 0)] {
        let mut terminal =
            Terminal::open(&sandbox, &[ACPX, "--agent", AGENT, "exec", "ask edit a"]);
        terminal.expect("Trust this file until it changes? (y/N) ");
        terminal.send(answer);
        assert_eq!(terminal.exit_code(), Some(code));
    }
    sandbox.ok(&["exec", "ask edit a"]);
}

#[test]
fn an_agents_settings_in_a_checkout_wait_for_trust_too() {
    let sandbox = Sandbox::new();
    sandbox.write("opencode.json", "{}");
    sandbox.agent_flags(&["--agent-name", "OpenCode"]);
    let ignored =
        |flag| sandbox.ok(&[flag, "exec", "env OPENCODE_DISABLE_PROJECT_CONFIG"]).ends_with("=1\n");
    assert!(ignored("--approve-reads"));
    sandbox.ok(&["config", "trust"]);
    assert!(!ignored("--approve-reads"));
    assert!(ignored("--deny-all"));
}
