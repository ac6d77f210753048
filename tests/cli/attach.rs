//! `attach`, on real terminals.

use crate::sandbox::{AGENT, Sandbox, TOWLINE, Terminal};

fn attach(sandbox: &Sandbox) -> Terminal {
    let mut terminal = Terminal::open(sandbox, &["env", "NO_COLOR=1", TOWLINE, "attach", "a"]);
    terminal.expect("detach");
    terminal
}

#[test]
fn viewers_share_a_conversation_and_leaving_ends_nothing() {
    let sandbox = Sandbox::new();
    let mut first =
        Terminal::open(&sandbox, &[TOWLINE, "run", AGENT, "--name", "a", r"say ear ; say lier"]);
    first.expect("earlier");
    sandbox.tow(&["wait", "a"]);
    let mut second = Terminal::open(&sandbox, &[TOWLINE, "attach", "a"]);
    second.expect("earlier");
    second.expect("detach");
    second.send("iff a.txt ; say stream ; say ing ; gate go\x01d\r");
    for terminal in [&mut second, &mut first] {
        terminal.expect("\x1b[31m-b");
        terminal.expect("streaming");
    }
    second.send("\x04");
    assert_eq!(second.exit_code(), Some(0));
    sandbox.row_when("a", "working");
    first.send("\x03");
    first.expect("cancelled");
    sandbox.tow(&["stop", "a"]);
    first.expect("a has ended");
    assert_eq!(first.exit_code(), Some(0));
}

#[test]
fn a_question_is_answered_by_a_line_begun_after_it_was_shown() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["gate go ; ask edit risky"]);
    let (mut early, mut late) = (attach(&sandbox), attach(&sandbox));
    early.send("y");
    early.expect("❯ y");
    sandbox.release("go");
    early.expect("Allow this?");
    early.send("\r");
    early.expect("1 queued");
    assert_eq!(sandbox.question()["title"], "risky");

    late.expect("Allow this?");
    late.send("y\r");
    early.expect("approved: risky");
    assert_eq!(sandbox.tow(&["wait", "a"]), "echo: y");
}

#[test]
fn an_agents_escapes_are_shown_and_no_color_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &[]);
    let mut terminal = attach(&sandbox);
    sandbox.ask("a", "say \x1b]0;title\x07\x1b[31m ; tool read \x1b[2J ; say fin ; say ished");
    let shown = terminal.expect("finished");
    assert!(shown.contains(r"\u001b]0;title"), "{shown:?}");
    assert!(
        ["\x1b]", "\x1b[2J", "\x1b[31m", "\x1b[0m"].iter().all(|escape| !shown.contains(escape)),
        "{shown:?}"
    );
}

#[test]
fn a_paste_of_several_lines_is_one_prompt() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &[]);
    let mut terminal = attach(&sandbox);
    terminal.send("\x1b[200~one\rtwo\x1b[201~\r");
    terminal.expect("echo: one");
    assert_eq!(sandbox.prompts(), ["one\ntwo"]);
}
