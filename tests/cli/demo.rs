use insta::assert_snapshot;

use crate::sandbox::{ACPX, Ran, Sandbox};

fn demo(sandbox: &Sandbox, flags: &[&str], words: &[&str]) -> Ran {
    sandbox.execute(
        &mut sandbox.command(ACPX, &[&["--format", "quiet"], flags, &["demo"], words].concat()),
    )
}

#[test]
fn says_what_it_is_and_what_is_here() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "a halyard\n");
    assert_snapshot!(demo(&sandbox, &[], &["exec", "what is here?"]), @r"
    exit: 0
    stdout: I am Towline's demo agent. I have no model, and only follow keywords.
    stdout: /work holds 1 file and 1 folder: notes.txt, .git/
    stdout: Try `read FILE`, `search TEXT` or `write FILE TEXT`. For a real agent, put claude, codex, gemini or opencode in place of demo.
    ");
    assert!(
        demo(&sandbox, &[], &["exec", "search HALYARD"]).stdout.contains("notes.txt:1: a halyard")
    );
    assert!(demo(&sandbox, &[], &["exec", "read notes.txt"]).stdout.contains("a halyard"));
    assert!(
        !demo(&sandbox, &["--deny-all"], &["exec", "search halyard"]).stdout.contains("notes.txt")
    );
}

#[test]
fn writes_only_when_allowed_and_only_here() {
    let sandbox = Sandbox::new();
    assert_eq!(demo(&sandbox, &[], &["exec", "write a.txt hi"]).code, Some(5));
    assert!(!sandbox.path("a.txt").exists());
    for flags in [&["--approve-all"][..], &["--approve-all", "--no-fs"]] {
        assert_eq!(demo(&sandbox, flags, &["exec", "write new/a.txt hi"]).code, Some(0));
        assert_eq!(std::fs::read_to_string(sandbox.path("new/a.txt")).unwrap(), "hi\n");
        std::fs::remove_dir_all(sandbox.path("new")).unwrap();
        assert!(
            demo(&sandbox, flags, &["exec", "write ../b.txt hi"]).stdout.contains("That failed")
        );
        assert!(!sandbox.path("../b.txt").exists());
    }
}

#[test]
fn remembers_a_session_across_processes() {
    let sandbox = Sandbox::new();
    demo(&sandbox, &[], &["sessions", "new"]);
    demo(&sandbox, &["--ttl", "0.01"], &["list the halyards"]);
    sandbox.await_no_processes();
    assert_snapshot!(demo(&sandbox, &[], &["recall"]), @r"
    exit: 0
    stdout: Earlier you said:
    stdout: - list the halyards
    ");
}
