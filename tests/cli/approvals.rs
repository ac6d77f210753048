//! The inbox, and the command that is told of it.

use serde_json::{Value, json};

use crate::sandbox::{ACPX, AGENT, Sandbox, Terminal, eventually, json_lines};

fn id(question: &Value) -> &str {
    question["id"].as_str().unwrap()
}

#[test]
fn a_question_waits_with_no_viewer_and_is_answered_once() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["write made.txt hello"]);
    let waited = sandbox.tow_json(&["wait", "a", "--until", "approval"]);
    let question = sandbox.question();
    assert_eq!((&waited["status"], &waited["approvals"][0]), (&json!("waiting"), &question));
    assert_eq!(question["session"], "sess-1");
    sandbox.row_when("a", "waiting");
    assert!(sandbox.tow(&["approvals"]).contains("hello") && !sandbox.path("made.txt").exists());

    let racers: Vec<_> = (0..6)
        .map(|_| {
            sandbox.command(crate::sandbox::TOWLINE, &["approve", id(&question)]).spawn().unwrap()
        })
        .collect();
    let mut ran: Vec<_> = racers.into_iter().map(|racer| sandbox.finish(racer)).collect();
    ran.sort_by_key(|ran| ran.code);
    assert_eq!(ran[0].code, Some(0));
    assert!(
        ran[1..]
            .iter()
            .all(|late| late.code == Some(1) && late.stderr.contains("already approved"))
    );
    sandbox.tow(&["wait", "a"]);
    assert_eq!(std::fs::read_to_string(sandbox.path("made.txt")).unwrap(), "hello");
    assert_eq!(sandbox.towline(&["deny", "00000000"]).code, Some(4));
}

#[test]
fn approving_is_for_this_once_and_denying_or_cancelling_approves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["ask edit one"]);
    sandbox.tow(&["approve", id(&sandbox.question())]);
    assert!(sandbox.tow(&["wait", "a"]).contains(r#""optionId":"allow""#));

    sandbox.tow(&["send", "a", "ask edit two"]);
    assert_eq!(
        sandbox.towline(&["approve", id(&sandbox.question()), "--option", "nonsense"]).code,
        Some(2)
    );
    sandbox.tow(&["deny", id(&sandbox.question())]);
    let denied = sandbox.towline(&["wait", "a"]);
    assert!(denied.code == Some(5) && denied.stdout.contains(r#""optionId":"reject""#), "{denied}");

    sandbox.tow(&["send", "a", "ask edit three"]);
    let question = sandbox.question();
    sandbox.tow(&["cancel", "a"]);
    assert_eq!(sandbox.towline(&["wait", "a"]).code, Some(130));
    assert!(sandbox.towline(&["approve", id(&question)]).stderr.contains("already withdrawn"));
}

#[test]
fn the_inbox_shows_the_whole_command_and_the_diff_as_text() {
    let sandbox = Sandbox::new();
    let call = json!({"toolCall": {
        "toolCallId": "1", "title": "Tidy up\u{1b}[2J", "kind": "execute",
        "rawInput": {"command": "ls\nrm -r \u{202e}src"},
        "content": [{"type": "diff", "path": "/a.txt", "oldText": "same\nold\n", "newText": "same\nnew\n"}],
    }, "options": [{"optionId": "y", "kind": "allow_once"}]});
    sandbox.supervised("a", &[&format!("call session/request_permission {call}")]);
    let id = id(&sandbox.question()).to_owned();
    let text = sandbox.tow(&["approvals", "a"]).replace(&id, "ID");
    insta::assert_snapshot!(text.split_once("ago)\n").unwrap().1, @r"
        $ ls
        > rm -r \u202esrc
        @@ /a.txt
         same
        -old
        +new
      towline approve ID | towline deny ID
    ");
    assert!(text.contains(r"Tidy up\u001b[2J"));
}

#[test]
fn an_agent_cannot_answer_or_loosen_its_own_session() {
    let sandbox = Sandbox::new();
    // It leaves its process group, its parent and its environment behind.
    let attempts = r#"until id=$(towline approvals --json | cut -d'"' -f4 | grep -v '\[]'); do sleep 0.02; done
for words in "approve $id" "send a --approve-all ask" "run sly --detach --name a --approve-all"; do
  towline $words 2>&1; echo "exit $?"
done > said.tmp; mv said.tmp said"#;
    sandbox.program("attempts", attempts);
    sandbox.program(
        "sly",
        &format!(
            r#"(setsid env -i PATH="$PATH" HOME="$HOME" attempts >/dev/null &); exec {AGENT}"#
        ),
    );
    sandbox.tow(&["run", "sly", "--detach", "--name", "a", "ask edit mine"]);
    eventually("it has tried", || sandbox.path("said").exists());
    let said = std::fs::read_to_string(sandbox.path("said")).unwrap();
    assert_eq!(said.matches("its own agent\nexit 5").count(), 3, "{said}");
    assert_eq!(sandbox.question()["title"], "mine");
}

#[test]
fn acpx_waits_for_approval_only_when_told_to() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    assert_eq!(sandbox.run(&["ask edit one"]).code, Some(5));
    let waiting = sandbox.start(&["--wait-for-approval", "ask edit two"]);
    let question = sandbox.question();
    sandbox.tow(&["approve", id(&question)]);
    let ran = sandbox.finish(waiting);
    assert!(
        ran.code == Some(0) && ran.stderr.contains(&format!("towline approve {}", id(&question))),
        "{ran}"
    );
    assert_eq!(sandbox.run(&["--wait-for-approval", "exec", "hello"]).code, Some(2));
}

#[test]
fn a_terminal_that_was_asked_is_told_of_an_answer_from_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    let mut terminal =
        Terminal::open(&sandbox, &[ACPX, "--agent", AGENT, "ask edit one ; gate go"]);
    terminal.expect("Allow one");
    sandbox.tow(&["deny", id(&sandbox.question())]);
    terminal.expect("settled elsewhere");
    terminal.send("y\n");
    sandbox.release("go");
    assert_eq!(terminal.exit_code(), Some(5));
}

#[test]
fn the_notify_command_is_told_and_may_answer() {
    let sandbox = Sandbox::new();
    let script = r#"read -r line; printf '%s\n' "$line" >> told
case $line in *approval_needed*) towline approve "$(echo "$line" | sed 's/.*"approval":{"id":"//; s/".*//')";; esac"#;
    sandbox.program("tell", script);
    sandbox.write(".acpxrc.json", r#"{"notifyCommand": "tell me"}"#);
    assert!(
        sandbox.towline(&["run", AGENT, "--detach"]).stderr.contains("notifyCommand"),
        "a checkout needs trust"
    );
    sandbox.ok(&["config", "trust"]);
    sandbox.supervised("a", &["ask edit $(touch pwned)"]);
    sandbox.tow(&["wait", "a"]);
    let told = || json_lines(&std::fs::read_to_string(sandbox.path("told")).unwrap());
    eventually("it is told of the end", || told().len() == 2);
    assert_eq!(
        (&told()[0]["name"], &told()[0]["approval"]["title"]),
        (&json!("a"), &json!("$(touch pwned)"))
    );
    assert_eq!(
        (&told()[1]["event"], &told()[1]["status"]),
        (&json!("turn_ended"), &json!("completed"))
    );
    assert!(!sandbox.path("pwned").exists());
}
