use crate::sandbox::{ACPX, AGENT, Sandbox, Terminal, eventually};

#[test]
fn a_question_cannot_be_redrawn_and_shows_the_real_command() {
    let sandbox = Sandbox::new();
    let request = r#"call session/request_permission {"toolCall":{"toolCallId":"t","kind":"execute","title":"ls\u001b[2K\r\u202e","rawInput":{"command":"rm -r x"}},"options":[{"optionId":"y","name":"Y","kind":"allow_once"}]}"#;
    let mut terminal =
        Terminal::open(&sandbox, &[ACPX, "--agent", AGENT, "--format", "quiet", "exec", request]);
    let shown = terminal.expect("(y/N) ");
    assert!(
        shown.contains(r"Allow ls\u001b[2K\r\u202e [execute]?")
            && shown.contains("command: rm -r x"),
        "{shown:?}"
    );
    terminal.send("n\n");
    assert_eq!(terminal.exit_code(), Some(5));
}

#[test]
fn what_was_typed_ahead_approves_nothing() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(
        &sandbox,
        &[ACPX, "--agent", AGENT, "exec", "mark up ; gate go ; ask edit a"],
    );
    sandbox.reached("up");
    terminal.send("yes\n");
    terminal.expect("yes\r\n");
    sandbox.release("go");
    terminal.expect("(y/N) ");
    terminal.send("\n");
    assert_eq!(terminal.exit_code(), Some(5));
}

#[test]
fn a_sessions_question_reaches_the_prompting_terminal() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    let mut terminal = Terminal::open(
        &sandbox,
        &[ACPX, "--agent", AGENT, "say before ; ask edit One ; write a.txt hi ; write b.txt no"],
    );
    assert!(terminal.expect("Allow One [edit]? (y/N) ").contains("before"));
    terminal.send("y\n");
    terminal.expect("a.txt [edit]? (y/N) ");
    terminal.send("y\n");
    terminal.expect("b.txt [edit]? (y/N) ");
    terminal.send("n\n");
    assert_eq!(terminal.exit_code(), Some(0));
    assert!(sandbox.path("a.txt").exists() && !sandbox.path("b.txt").exists());
}

#[test]
fn ctrl_c_at_a_question_cancels_the_turn() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    for command in ["exec", "prompt"] {
        let mut terminal =
            Terminal::open(&sandbox, &[ACPX, "--agent", AGENT, command, "ask edit One"]);
        terminal.expect("(y/N) ");
        terminal.send("\x03");
        assert_eq!(terminal.exit_code(), Some(130));
    }
    let cancelled = sandbox
        .frames()
        .into_iter()
        .filter(|frame| frame["result"]["outcome"]["outcome"] == "cancelled");
    assert_eq!(cancelled.count(), 2);
}

#[test]
fn a_question_whose_terminal_has_gone_is_refused_and_the_turn_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    let mut terminal =
        Terminal::open(&sandbox, &[ACPX, "--agent", AGENT, "ask edit One ; say finished"]);
    terminal.expect("(y/N) ");
    terminal.child.kill().unwrap();
    eventually("the turn ends", || {
        sandbox.ok(&["sessions", "read"]).ends_with("\"reject\"}}\nfinished\n")
    });
}

#[test]
fn the_skill_wizard_installs_what_was_picked() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, &["sh", "-c", "echo | acpx --skill install 2>log"]);
    for (question, keys) in [
        ("For which agents?", " \x1b[B \r"),
        ("Where?", " \r"),
        ("Replace a copy", "\r"),
        ("Install it?", "y"),
    ] {
        terminal.expect(question);
        terminal.send(keys);
    }
    assert_eq!(terminal.exit_code(), Some(0));
    for folder in [".codex", ".claude"] {
        assert!(sandbox.path(folder).join("skills/acpx/SKILL.md").exists());
    }
}
