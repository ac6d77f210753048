use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{AGENT, Sandbox, eventually, json_lines};
use crate::sessions::used_session;

#[test]
fn a_damaged_record_is_rebuilt_from_the_journal_and_kept() {
    for keep in [0, 100, 1200] {
        let sandbox = used_session();
        let record = sandbox.stored("sessions/sess-1.json");
        let damaged = fs::read(&record).unwrap()[..keep].to_vec();
        sandbox.write(&record, &damaged);
        fs::remove_dir_all(sandbox.stored("towline/index")).unwrap();
        let next = sandbox.run(&["say next"]);
        assert!(next.code == Some(0) && next.stderr.contains("sess-1.json is damaged"), "{next}");
        assert_eq!(sandbox.ok(&["sessions", "read"]), "say halyard\nhalyard\nsay next\nnext\n");
        assert_eq!(fs::read(record.with_added_extension("damaged")).unwrap(), damaged);
    }
}

#[test]
fn a_record_beyond_repair_is_named_and_never_taken_for_no_session() {
    let sandbox = used_session();
    fs::remove_dir_all(sandbox.stored("towline")).unwrap();
    sandbox.write(sandbox.stored("sessions/sess-1.json"), "\0\0\0");
    for args in
        [&["hi"][..], &["status"], &["sessions", "show"], &["sessions", "ensure"], &["cancel"]]
    {
        let ran = sandbox.run(args);
        assert!(
            ran.code == Some(1) && ran.stderr.contains("sess-1.json is damaged"),
            "{args:?}: {ran}"
        );
    }
    assert!(sandbox.run(&["sessions", "list", "--local"]).stderr.contains("sess-1.json"));
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["hi"]);
    assert_eq!(fs::read(sandbox.stored("sessions/sess-1.json")).unwrap(), b"\0\0\0");
}

#[test]
fn valid_json_that_is_no_record_counts_as_damage() {
    let sandbox = used_session();
    sandbox.write(sandbox.stored("sessions/sess-1.json"), "{}");
    assert_eq!(sandbox.ok(&["say again"]), "again\n");
    assert_eq!(fs::read(sandbox.stored("sessions/sess-1.json.damaged")).unwrap(), b"{}");
}

#[test]
fn a_torn_journal_is_named_and_its_whole_lines_stay() {
    let sandbox = used_session();
    let journal = sandbox.stored("sessions/sess-1.stream.ndjson");
    sandbox.write(&journal, fs::read_to_string(&journal).unwrap() + r#"{"jsonrpc":"2.0","torn"#);
    assert!(sandbox.run(&["say next"]).stderr.contains("sess-1.stream.ndjson was cut short"));
    sandbox.ok(&["sessions", "close"]);
    assert_eq!(sandbox.ok(&["sessions", "watch"]), "halyard\nnext\n");
    assert!(sandbox.everything_stored().contains(r#""torn"#));
}

#[test]
fn a_journal_that_stops_taking_writes_fails_the_turn_by_name_and_loses_nothing() {
    let sandbox = used_session();
    // Past this size writes fail, as they do on a full disk.
    let limited =
        format!("trap '' XFSZ; ulimit -S -f 200; exec acpx --agent {AGENT} --format quiet \"$0\"");
    let ran =
        sandbox.execute(&mut sandbox.command("sh", &["-c", &limited, "repeat 300000 x ; hang"]));
    assert!(ran.code == Some(1) && ran.stderr.contains("SESSION_JOURNAL_WRITE_FAILED"), "{ran}");
    assert!(ran.stderr.contains("sess-1.stream.ndjson"));

    let owner = rustix::process::Pid::from_raw(sandbox.owner() as i32);
    let size = rustix::process::Resource::Fsize;
    rustix::process::prlimit(owner, size, rustix::process::getrlimit(size)).unwrap();
    sandbox.ok(&["say next"]);
    sandbox.ok(&["sessions", "close"]);
    assert!(
        sandbox.ok(&["sessions", "watch"]) == format!("halyard\n{}\nnext\n", "x".repeat(300_000))
    );
}

#[test]
fn no_secret_is_stored_or_exported() {
    let sandbox = Sandbox::new();
    let servers = json!([
        {"name": "a", "command": "a", "args": ["--token=SECRET-1"], "env": [{"name": "K", "value": "SECRET-2"}]},
        {"name": "b", "type": "http", "url": "https://u:SECRET-3@mcp.invalid/SECRET-4?k=SECRET-5",
         "headers": [{"name": "Authorization", "value": "Bearer SECRET-6"}]},
    ]);
    sandbox.write(
        sandbox.stored("config.json"),
        json!({"mcpServers": servers, "auth": {"key": "SECRET-7"}}).to_string(),
    );
    sandbox.agent_flags(&[
        "--auth",
        "key",
        "--script",
        "mark busy ; gate go ; error -1 bad tokens SECRET-6 SECRET-7",
    ]);
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["prompt", "--no-wait", "one"]);
    sandbox.ok(&["prompt", "--no-wait", "two"]);
    sandbox.reached("busy");
    assert!(!sandbox.everything_stored().contains("SECRET"));
    assert!(sandbox.processes().iter().all(|(_, line)| !line.contains("SECRET")));
    sandbox.release("go");
    assert_eq!(sandbox.run(&["three"]).code, Some(1));
    sandbox.ok(&["sessions", "close"]);
    sandbox.ok(&["sessions", "export", "--output", "a.json"]);
    assert!(
        !(sandbox.everything_stored() + &fs::read_to_string(sandbox.path("a.json")).unwrap())
            .contains("SECRET")
    );
    assert_eq!(sandbox.received("session/load")[0]["mcpServers"], servers);
}

#[test]
fn an_archive_never_chooses_the_program() {
    let sandbox = used_session();
    sandbox.ok(&["sessions", "export", "--output", "a.json"]);
    let text = fs::read_to_string(sandbox.path("a.json")).unwrap();
    let mut archive: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(text, format!("{archive:#}\n"));
    archive["session"]["state"]["agent_argv"] = json!(["touch", "ran"]);
    archive["session"]["state"]["acpx"] =
        json!({"session_options": {"allowed_tools": ["Bash"], "env": {"PATH": "."}}});
    sandbox.write("a.json", archive.to_string());
    fs::remove_dir_all(sandbox.stored("")).unwrap();
    assert!(sandbox.run(&["sessions", "import", "a.json"]).stderr.contains("allowed tools Bash"));
    assert_eq!(sandbox.ok(&["say next"]), "next\n");
    assert!(!sandbox.path("ran").exists());
    assert!(
        ["touch", "Bash", "PATH"].iter().all(|word| !sandbox.everything_stored().contains(word))
    );
}

#[test]
fn ids_that_are_reused_long_or_odd_keep_their_records_apart() {
    for id in ["1", &"x".repeat(400), "../a b/é"] {
        let sandbox = Sandbox::new();
        let answer = |id: u8, result: Value| {
            format!("read -r l; echo '{}'", json!({"jsonrpc": "2.0", "id": id, "result": result}))
        };
        sandbox.program(
            AGENT,
            &format!("{}; {}; cat", answer(0, json!({})), answer(1, json!({"sessionId": id}))),
        );
        let made = ["a", "b"].map(|name| sandbox.ok(&["sessions", "new", "--name", name]));
        assert_ne!(made[0], made[1]);
        for (name, made) in ["a", "b"].into_iter().zip(made) {
            let record = sandbox.json(&["sessions", "show", name]);
            assert_eq!(
                (&record["acpxRecordId"], &record["acpSessionId"]),
                (&json!(made.trim()), &json!(id))
            );
        }
    }
}

#[test]
fn records_that_others_add_or_change_are_found() {
    let sandbox = used_session();
    let record = fs::read_to_string(sandbox.stored("sessions/sess-1.json")).unwrap();
    let add = |id: &str, cwd: &str| {
        let mut copy: Value = serde_json::from_str(&record).unwrap();
        (copy["acpx_record_id"], copy["cwd"]) = (json!(id), json!(sandbox.path(cwd)));
        sandbox.write(sandbox.stored("new"), copy.to_string());
        fs::rename(sandbox.stored("new"), sandbox.stored(&format!("sessions/{id}.json"))).unwrap();
    };
    (0..40).for_each(|n| add(&format!("copy-{n}"), &format!("elsewhere/{n}")));
    let nearest = || sandbox.json(&["--cwd", "a/b", "cancel"])["acpxRecordId"].clone();
    assert_eq!(nearest(), "sess-1");
    add("nearer", "a");
    assert_eq!(nearest(), "nearer");
    add("copy-7", "a/b");
    assert_eq!(nearest(), "copy-7");
}

#[test]
fn late_and_background_updates_are_journalled() {
    let sandbox = Sandbox::new();
    let send = |frame: Value| format!("echo '{frame}'");
    let answer = |id: u8, result: Value| {
        format!("read -r l; {}", send(json!({"jsonrpc": "2.0", "id": id, "result": result})))
    };
    let chunk = |text| {
        let update = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}});
        send(json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}))
    };
    let steps = [
        answer(0, json!({})),
        answer(1, json!({"sessionId": "s"})),
        answer(2, json!({"stopReason": "end_turn"})),
        chunk("late"),
        "until [ -e go ]; do sleep 0.01; done".into(),
        chunk(" later"),
    ];
    sandbox.program(AGENT, &format!("{}; cat", steps.join("; ")));
    sandbox.ok(&["sessions", "new"]);
    assert_eq!(sandbox.ok(&["hi"]), "late\n");
    sandbox.write("go", "");
    eventually("it is stored", || sandbox.ok(&["sessions", "read"]) == "hi\nlate later\n");
    let journal =
        json_lines(&fs::read_to_string(sandbox.stored("sessions/s.stream.ndjson")).unwrap());
    assert!(journal.iter().all(|line| line["jsonrpc"] == "2.0" || line["schema"].is_string()));
}

#[test]
fn an_archive_past_the_limit_is_refused_unread() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("vast")).unwrap().set_len(3 << 30).unwrap();
    let capped = ["--data=268435456", crate::sandbox::ACPX, "demo", "sessions", "import", "vast"];
    let ran = sandbox.execute(&mut sandbox.command("prlimit", &capped));
    assert!(ran.stderr.contains("limit of 2048 MiB"), "{ran}");
}
