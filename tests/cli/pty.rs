//! `custom --pty`: programs that speak no ACP.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, TOWLINE, Terminal, eventually, kill, signal};

fn host(sandbox: &Sandbox, script: &str) {
    sandbox.tow(&["run", "custom", "--pty", "--detach", "--name", "t", "--", "sh", "-c", script]);
}

#[track_caller]
fn logs_hold(sandbox: &Sandbox, text: &str) {
    eventually(text, || sandbox.tow(&["logs", "t"]).contains(text));
}

fn attach(sandbox: &Sandbox) -> Terminal {
    Terminal::open(sandbox, &[TOWLINE, "attach", "t"])
}

#[test]
fn it_outlives_viewers_and_a_late_one_gets_the_screen() {
    let sandbox = Sandbox::new();
    host(
        &sandbox,
        r"printf 'first\033]52;c;eA==\007\n'; for n in $(seq 700); do printf '\r%s' $n; sleep 0.001; done; echo ' counted'; exec sh",
    );
    logs_hold(&sandbox, "counted");
    let mut first = attach(&sandbox);
    let shown = first.expect("counted");
    assert!(
        shown.contains("first") && shown.contains("700") && !shown.contains("]52;"),
        "{shown:?}"
    );
    first.send("stty size\r");
    logs_hold(&sandbox, "29 100");
    first.send("\x1d");
    first.expect("detached");
    assert_eq!(first.exit_code(), Some(0));

    assert!(sandbox.ask("t", "echo $((6 * 7))").stdout.contains("\n42\n"));
    let mut second = attach(&sandbox);
    second.expect("42");
    second.send("exit\r");
    second.expect("t has ended");
    assert_eq!(sandbox.row_when("t", "terminated")["agent"], "custom");
}

#[test]
fn cancel_interrupts_once_with_no_turn_running() {
    let sandbox = Sandbox::new();
    host(
        &sandbox,
        "trap 'echo caught >> signals; echo caught' INT; echo armed; while :; do sleep 1; done",
    );
    logs_hold(&sandbox, "armed");
    sandbox.tow(&["cancel", "t"]);
    logs_hold(&sandbox, "caught");
    sandbox.tow(&["stop", "t"]);
    assert_eq!(std::fs::read_to_string(sandbox.path("signals")).unwrap(), "caught\n");
}

#[test]
fn keys_are_not_stored_even_in_a_turn() {
    let sandbox = Sandbox::new();
    host(
        &sandbox,
        "read go; stty -echo; echo password:; (while sleep 0.05; do printf .; done) & read word; echo ${#word} letters; cat",
    );
    let mut terminal = attach(&sandbox);
    sandbox.tow(&["send", "t", "go"]);
    terminal.expect("password:");
    terminal.send("hunter2hunter\r");
    logs_hold(&sandbox, "13 letters");
    let stored = sandbox.everything_stored();
    assert!(!stored.contains("hunter") && !stored.contains("terminal_input"));
}

#[test]
fn what_cannot_be_typed_whole_fails() {
    let sandbox = Sandbox::new();
    host(&sandbox, "exec cat > typed");
    for (prompt, why) in [(&*"x".repeat(5000), "4095 bytes"), ("a\x03b", "for a key")] {
        let ran = sandbox.ask("t", prompt);
        assert!(ran.code == Some(1) && ran.stderr.contains(why), "{ran}");
    }
    sandbox.ask("t", "one\r\ntwo é\n");
    assert_eq!(std::fs::read_to_string(sandbox.path("typed")).unwrap(), "one\ntwo é\n");
}

#[test]
fn a_program_that_asks_its_terminal_is_answered_once() {
    let sandbox = Sandbox::new();
    host(&sandbox, r"stty raw -echo; printf 'abc\033[6n'; exec cat > answer");
    let answer = || std::fs::read_to_string(sandbox.path("answer")).unwrap_or_default();
    let mut terminal = attach(&sandbox);
    assert!(!terminal.expect("abc").contains("[6n"));
    eventually("it is answered", || !answer().is_empty());
    terminal.send("!");
    eventually("the key arrives", || answer().ends_with('!'));
    assert_eq!(answer(), "\x1b[1;4R!");
}

#[test]
fn a_crash_restarts_it_with_nothing_typed_again_and_nothing_left_over() {
    let sandbox = Sandbox::new();
    host(&sandbox, "trap '' HUP; setsid sleep 777 & echo up >> starts; exec cat >> typed");
    let read = |name| std::fs::read_to_string(sandbox.path(name)).unwrap_or_default();
    let sleepers =
        || sandbox.processes().into_iter().filter(|(_, line)| line == "sleep 777 ").count();
    sandbox.ask("t", "once");
    for (starts, victim) in [(2, "pid"), (3, "ownerPid")] {
        kill(&sandbox.row_when("t", "idle")[victim]);
        eventually("it is back", || read("starts").lines().count() == starts && sleepers() == 1);
    }
    let (cat, _) = sandbox.processes().into_iter().find(|(_, line)| line == "cat ").unwrap();
    signal(cat, Signal::KILL);
    logs_hold(&sandbox, "exited with code 137");
    sandbox.ask("t", "more");
    assert_eq!(read("typed"), "once\nmore\n");
    sandbox.tow(&["stop", "t"]);
    eventually("all have ended", || sleepers() == 0);
}

#[test]
fn a_short_life_keeps_its_output_and_a_wrong_start_says_why() {
    let sandbox = Sandbox::new();
    host(&sandbox, "seq 20000");
    sandbox.row_when("t", "terminated");
    let numbers = sandbox
        .tow(&["logs", "t"])
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect::<Vec<u32>>();
    assert_eq!(numbers, (1..=20_000).chain([0]).collect::<Vec<_>>(), "the last is its exit code");
    for (args, why) in [
        (&["custom", "--pty", "--", "no-such-program"][..], "no-such-program"),
        (&["custom"], "needs a command"),
        (&["demo", "--pty"], "go with `custom`"),
    ] {
        let ran = sandbox.towline(&[&["run", "--detach"], args].concat());
        assert!(ran.code != Some(0) && ran.stderr.contains(why), "{ran}");
    }
}
