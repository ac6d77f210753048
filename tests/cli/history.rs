//! `logs`, `search` and `usage`.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, TOWLINE, kill};

const WORK: &str = r#"think hm ; say Look\s ; say here.\nNext ; diff a.txt ; update {"sessionUpdate":"tool_call","toolCallId":"x","kind":"execute","title":"Run","status":"failed","rawInput":{"command":"make all"},"rawOutput":"no rule"}"#;

fn session(prompt: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &[prompt]);
    sandbox.tow(&["wait", "a"]);
    sandbox
}

#[test]
fn logs_show_what_was_said_changed_and_run() {
    let sandbox = session(WORK);
    let text = sandbox.tow(&["logs", "a"]);
    let lines: Vec<_> = text.lines().skip(2).map(|line| &line[9..]).collect();
    insta::assert_snapshot!(lines.join("\n"), @r"
      Look here.
      Next
    ● Edit a.txt
        @@ a.txt
         a
        -b
        +c
        +d
    ● $ make all (failed)
        no rule
    ✓ done
    ");
    let markdown = sandbox.tow(&["logs", "a", "--markdown"]);
    assert!(
        markdown.starts_with("# a\n")
            && markdown.contains("```diff\n@@ a.txt\n a\n-b\n+c\n+d\n```"),
        "{markdown}"
    );
    let json = sandbox.tow_json(&["logs", "a"]);
    assert_eq!(
        (&json[2]["text"], &json[3]["files"], &json[4]["command"]),
        (&json!("Look here.\nNext"), &json!(["a.txt"]), &json!("make all"))
    );
}

#[test]
fn times_are_real_within_a_turn_and_since_goes_by_them() {
    let sandbox = session("say early ; sleep 1.1 ; tool read late");
    let logs = sandbox.tow_json(&["logs", "a"]);
    let time = |at: usize| logs[at]["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(2).duration_since(time(1)).as_secs() >= 1, "{logs}");
    assert_eq!(
        sandbox.tow_json(&["logs", "a", "--since", &time(2).to_string()])[0]["title"],
        "late"
    );
    for (since, count) in [("1h", 4), ("yesterday", 4), ("2001-01-01", 4), ("2999-01-01 10:00", 0)]
    {
        assert_eq!(
            sandbox.tow_json(&["logs", "a", "--since", since]).as_array().unwrap().len(),
            count,
            "{since}"
        );
    }
    assert_eq!(sandbox.towline(&["logs", "a", "--since", "whenever"]).code, Some(2));
}

#[test]
fn followers_see_every_turn_across_owners_and_end_with_the_session() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new", "--name", "a"]);
    let mut follower =
        sandbox.command(TOWLINE, &["logs", "a", "--follow", "--json"]).spawn().unwrap();
    let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut replies =
        events.filter(|event| event["type"] == "reply").map(|mut event| event["text"].take());
    sandbox.ask("a", "say one");
    assert_eq!(replies.next().unwrap(), "one");
    kill(&sandbox.row_when("a", "idle")["ownerPid"]);
    sandbox.tow(&["send", "a", "say two ; hang"]);
    assert_eq!(replies.next().unwrap(), "two");
    sandbox.tow(&["stop", "a"]);
    assert_eq!(replies.next(), None);
    assert!(follower.wait().unwrap().success());
}

#[test]
fn search_finds_words_across_chunks_and_beyond_the_record() {
    let sandbox = session(r"say HAL ; say yard\n ; say Über ; tool read notes");
    let kinds = |text: &str| -> Vec<Value> {
        sandbox
            .tow_json(&["search", text])
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| hit["kind"].clone())
            .collect()
    };
    assert_eq!(kinds("halyard über"), ["reply"]);
    assert_eq!(kinds("line two"), ["tool"]);
    assert!(
        kinds("reply").is_empty()
            && kinds("sessionUpdate").is_empty()
            && kinds("h.lyard").is_empty()
    );

    // A turn that is searched while it runs is not found twice afterwards.
    sandbox.tow(&["send", "a", "say ha ; mark busy ; gate go ; say lyard"]);
    sandbox.reached("busy");
    assert_eq!(kinds("halyard").len(), 1);
    sandbox.release("go");
    for _ in 0..101 {
        sandbox.tow(&["wait", "a"]);
        sandbox.tow(&["send", "a", "say filler"]);
    }
    assert!(!sandbox.ok(&["--format", "text", "sessions", "read", "a"]).contains("HAL"));
    assert_eq!(kinds("halyard"), ["reply", "reply"]);
    let limited = sandbox.towline(&["search", "filler", "--limit", "3", "--json"]);
    assert!(
        limited.stdout.matches("filler").count() == 3 && limited.stderr.contains("more than 3"),
        "{limited}"
    );

    sandbox.tow(&["stop", "a"]);
    sandbox.ok(&["sessions", "prune", "--include-history"]);
    assert!(kinds("halyard").is_empty() && !sandbox.everything_stored().contains("filler"));
}

#[test]
fn an_imported_history_is_shown_and_searched() {
    let (source, target) = (Sandbox::new(), Sandbox::new());
    source.ok(&["sessions", "new"]);
    source.ok(&["say from\\safar"]);
    source.ok(&["sessions", "close"]);
    let archive = source.path("archive.json").to_str().unwrap().to_owned();
    source.ok(&["sessions", "export", "--output", &archive]);
    target.ok(&["sessions", "import", &archive, "--name", "a", "--cwd", "."]);
    assert_eq!(target.tow_json(&["search", "from afar"])[0]["time"], Value::Null);
    assert!(target.tow(&["logs", "a"]).contains("--:--:--   from afar"));
    assert_eq!(
        target.towline(&["send", "a", "hello"]).code,
        Some(2),
        "an archive never chooses the program"
    );
}

fn costing(amount: f64) -> String {
    let update =
        json!({"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": "USD"}});
    format!(
        r#"update {update} ; result {{"usage":{{"inputTokens":10,"outputTokens":2}}}} ; say ok"#
    )
}

#[test]
fn usage_is_summed_across_turns_and_restarts_and_unknown_stays_unknown() {
    let sandbox = session(&costing(0.25));
    sandbox.ask("a", &costing(0.5));
    kill(&sandbox.row_when("a", "idle")["pid"]);
    sandbox.row_when("a", "restarting");
    sandbox.ask("a", &costing(0.125));
    sandbox.supervised("quiet", &["say nothing of it"]);
    sandbox.tow(&["wait", "quiet"]);
    insta::assert_snapshot!(sandbox.tow(&["usage", "--by", "session"]), @r"
    SESSION  TURNS    INPUT   OUTPUT   CACHED   TOKENS      COST
    a            3       30        6  unknown       36   $0.6250
    quiet        1  unknown  unknown  unknown  unknown   unknown
    total        4      ≥30       ≥6  unknown      ≥36  ≥$0.6250
    ");
    let quiet = sandbox.tow_json(&["usage", "quiet", "--by", "day"]);
    assert!(
        quiet[0]["day"].is_string()
            && quiet[0]["cost"].is_null()
            && quiet[0]["totalTokens"].is_null(),
        "{quiet}"
    );
    assert_eq!(sandbox.tow_json(&["usage", "--since", "2999-01-01"]), json!([]));
}

#[test]
fn usage_outlasts_the_rotation_of_the_journal() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new", "--name", "a"]);
    let path = sandbox.stored("sessions/sess-1.json");
    let record = std::fs::read_to_string(&path).unwrap().replace("67108864", "2000");
    std::fs::write(path, record).unwrap();
    for turn in 1..=12 {
        sandbox.ask("a", &format!("{} ; repeat 1500 x", costing(f64::from(turn))));
    }
    assert!(sandbox.tow(&["logs", "a"]).contains("events were deleted"));
    let usage = sandbox.tow_json(&["usage"]);
    assert_eq!((&usage[0]["cost"], &usage[0]["inputTokens"]), (&json!(12.0), &json!(120)));
}
