//! What released versions stored still opens, whole. The scripts in `tests/fixtures` make the fixtures.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::sandbox::{Sandbox, TOWLINE};

fn unpacked(fixture: &str) -> Sandbox {
    let (sandbox, archive) =
        (Sandbox::with_node(), format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR")));
    let root = sandbox.path("").parent().unwrap().to_str().unwrap().to_owned();
    assert_eq!(
        sandbox.execute(&mut sandbox.command("tar", &["-xzf", &archive, "-C", &root])).code,
        Some(0)
    );
    // The fixture's own paths. Positions in a journal count its bytes, so that stays as it is.
    for file in
        ignore::WalkBuilder::new(sandbox.stored("")).standard_filters(false).build().flatten()
    {
        let is_journal = file.path().to_string_lossy().contains(".stream.");
        if let Some(text) = std::fs::read_to_string(file.path()).ok().filter(|_| !is_journal) {
            sandbox.write(file.path(), text.replace("/tmp/towline-fixture", &root));
        }
    }
    sandbox
}

#[test]
fn sessions_and_archives_of_format_1() {
    let sandbox = unpacked("format-1.tar.gz");
    assert_eq!(sandbox.tow_json(&["ps", "--all"]).as_array().unwrap().len(), 3);
    let logs = sandbox.tow(&["logs", "plain"]);
    assert!(["spinnaker 漢字", "notes", "a.txt"].iter().all(|part| logs.contains(part)), "{logs}");
    assert_eq!(sandbox.tow_json(&["search", "mainsail"]).as_array().unwrap().len(), 2);
    assert!(sandbox.tow(&["usage"]).contains("0.50"));

    let elsewhere = Sandbox::new();
    elsewhere.ok(&[
        "sessions",
        "import",
        sandbox.path("archive.json").to_str().unwrap(),
        "--cwd",
        ".",
    ]);
    assert!(elsewhere.ok(&["sessions", "read", "plain"]).contains("spinnaker 漢字"));
}

/// Its session `waiting` lost its owner while one turn ran and another was queued.
#[test]
fn a_queue_that_the_first_release_left() {
    let sandbox = unpacked("0.1.0.tar.gz");
    let logs = sandbox.tow(&["logs", "plain"]);
    assert!(["spinnaker 漢字", "notes", "a.txt"].iter().all(|part| logs.contains(part)), "{logs}");
    assert!(
        sandbox
            .ok(&["prompt", "-s", "waiting", "state"])
            .contains(r#""session":"sess-2","turn":3"#)
    );
    let turns = sandbox.ok(&["sessions", "read", "waiting"]);
    assert!(turns.contains("say halyard\nhalyard"), "{turns}");
}

#[test]
fn a_flows_run_of_format_1() {
    let sandbox = unpacked("format-1.tar.gz");
    let run = sandbox.ok(&["flow", "list"]);
    assert_eq!(sandbox.json(&["flow", "show", run.trim()])["waitingOn"], "wait");
    assert_eq!(sandbox.json(&["flow", "resume", run.trim()])["outputs"]["end"], json!(["halyard"]));
}

#[test]
fn a_towers_database_of_format_1() {
    let (sandbox, desk) = (unpacked("format-1.tar.gz"), Sandbox::new());
    let database = format!("sqlite:{}", sandbox.path("tower.db").display());
    let mut tower = desk
        .command(TOWLINE, &["tower", "--database", &database, "--listen", "127.0.0.1:0"])
        .spawn()
        .unwrap();
    let said = BufReader::new(tower.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let token = desk.tow(&["token", "create", "--user", "ann", "--database", &database]);
    desk.tow(&[
        "login",
        &format!("http://127.0.0.1:{}", said.rsplit(':').next().unwrap()),
        "--token",
        &token,
    ]);
    assert_eq!(desk.tow_json(&["node", "list"])[0]["name"], "boat");
    assert_eq!(desk.tow_json(&["ps", "--all"])[0]["state"], "terminated");
    assert_eq!(desk.tow(&["logs", "shared"]).matches("mainsail").count(), 2);
    tower.kill().unwrap();
    tower.wait().unwrap();
}
