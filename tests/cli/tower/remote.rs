//! `towline`'s commands, on a session of another machine.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::cluster::Cluster;
use crate::sandbox::{Sandbox, TOWLINE, Terminal, eventually, json_lines, kill};

#[test]
fn a_remote_session_takes_the_same_commands_as_a_local_one() {
    let cluster = Cluster::new();
    let (desk, node) = (&cluster.desk, &cluster.node);
    let id = cluster.start("a", &["say one ; usage"]);
    assert_eq!(desk.tow(&["wait", "a"]), "one");
    let row = desk.row_when("a", "idle");
    assert_eq!(
        (&row["id"], &row["node"], &row["agent"], &row["cost"]),
        (&json!(id), &json!("boat"), &json!("mock"), &json!(0.25))
    );
    assert_eq!(cluster.start("a", &[]), id, "it is rejoined");

    let asking = desk.tow(&["send", "a", "ask edit Change"]);
    let question = desk.tow_json(&["wait", "a", "--until", "approval"])["approvals"][0].take();
    assert_eq!(desk.tow_json(&["approvals"])[0], question);
    let (dropped, kept) =
        (desk.tow(&["send", "a", "say dropped"]), desk.tow(&["send", &id[..10], "say kept"]));
    assert_eq!(desk.tow_json(&["queue", "a"]), node.tow_json(&["queue", "a"]));
    desk.tow(&["cancel", "a", &dropped[..6]]);
    desk.tow(&["approve", question["id"].as_str().unwrap()]);
    assert_ne!(desk.towline(&["deny", question["id"].as_str().unwrap()]).code, Some(0));
    assert!(desk.tow(&["wait", "a", &asking]).contains(r#""optionId":"allow""#));
    assert_eq!(desk.tow(&["wait", "a"]), "kept");
    assert_eq!(desk.towline(&["wait", "a", &dropped]).code, Some(130));
    assert_eq!(desk.ask("a", "error -32603 boom").code, Some(1));
    assert_eq!(desk.towline(&["wait", "a", "none"]).code, Some(4));

    desk.tow(&["stop", "a"]);
    assert_eq!(desk.tow_json(&["ps"]), json!([]));
    assert_eq!(desk.tow(&["logs", "a", "--json"]), node.tow(&["logs", "a", "--json"]));
    assert_eq!(desk.towline(&["send", "a", "hi"]).code, Some(4));
    let runs = cluster.get(&format!("/api/ai/sessions/{id}/runs"));
    let statuses: Vec<_> =
        runs.as_array().unwrap().iter().rev().map(|run| run["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["completed", "completed", "cancelled", "completed", "failed"]);
    assert_eq!((&runs[4]["spend"]["costs"]["USD"], &runs[1]["id"]), (&json!(0.25), &json!(kept)));
    assert_eq!(cluster.get("/api/usage")[0]["spend"]["turns"], 4);
}

#[test]
fn a_session_keeps_its_identity_and_its_history_through_restarts_and_absences() {
    let mut cluster = Cluster::new();
    cluster.node.tow(&[
        "run",
        "mock",
        "--name",
        "a",
        "--detach",
        "say before ; gate go ; say during",
    ]);
    let id = cluster.desk.row_when("a", "working")["id"].as_str().unwrap().to_owned();
    eventually("it is mirrored", || {
        cluster.desk.tow(&["logs", "a"]).matches("before").count() == 2
    });
    cluster.proxy.cut();
    cluster.await_node(false);
    cluster.node.release("go");
    cluster.node.tow(&["wait", "a"]);
    let away = cluster.desk.towline(&["logs", "a"]);
    assert!(
        away.stdout.matches("during").count() == 1 && away.stderr.contains("node is away"),
        "{away}"
    );
    assert!(cluster.desk.tow(&["ps"]).contains("away"));
    assert_eq!(
        cluster
            .request_as(&cluster.token, "POST /api/ai/sessions/a/turns", json!({"message": "lost"}))
            .status,
        503
    );

    let waiting = cluster.desk.command(TOWLINE, &["wait", "a"]).spawn().unwrap();
    kill(&cluster.node.row_when("a", "idle")["ownerPid"]);
    cluster.kill_and_restart(0);
    cluster.proxy.mend();
    let waited = cluster.desk.finish(waiting);
    assert_eq!(waited.stdout, "beforeduring\n", "{waited}");
    assert_eq!(cluster.desk.ask(&id, "say after").stdout, "after\n");
    assert_eq!(cluster.node.received("session/new").len(), 1);

    cluster.desk.tow(&["send", "a", "crash 0"]);
    assert_eq!(cluster.desk.row_when("a", "terminated")["id"], id);
    assert_eq!(
        cluster.desk.tow(&["logs", &id, "--json"]),
        cluster.node.tow(&["logs", "a", "--json"])
    );
}

#[test]
fn a_turn_that_is_sent_again_runs_once() {
    let cluster = Cluster::new();
    let id = cluster.start("a", &[]);
    for _ in 0..2 {
        cluster.call(
            &format!("POST /api/ai/sessions/{id}/turns"),
            json!({"message": "hi", "turn_id": "t"}),
        );
        cluster.desk.tow(&["wait", "a", "t"]);
    }
    assert_eq!(cluster.node.prompts(), ["hi"]);
    assert_eq!(
        cluster
            .request_as(&cluster.token, "POST /api/ai/sessions/a/turns", json!({"message": " "}))
            .status,
        422
    );
}

#[test]
fn the_least_loaded_node_with_the_labels_is_chosen() {
    let (cluster, other) = (Cluster::with(&[], &["--label", "os=linux"]), Sandbox::new());
    cluster.join(&other, "raft", &["--label", "os=linux", "--label", "gpu"]);
    let place = |label| {
        cluster.desk.tow_json(&["run", "mock", "--detach", "--label", label])["node"].take()
    };
    assert_eq!(
        [place("gpu"), place("gpu"), place("os=linux"), place("os")],
        ["raft", "raft", "boat", "boat"]
    );
    cluster.desk.tow(&["node", "drain", "boat"]);
    assert_eq!(place("os"), "raft");
    for refused in [["--node", "boat"], ["--label", "os=plan9"], ["--node", "none"]] {
        assert_ne!(
            cluster.desk.towline(&[&["run", "mock", "--detach"], &refused[..]].concat()).code,
            Some(0)
        );
    }
    cluster.desk.tow(&["node", "remove", "raft"]);
    assert_eq!(cluster.desk.tow_json(&["ps"]).as_array().unwrap().len(), 2);
    assert!(
        other.towline(&["run", "mock", "--detach"]).stderr.contains("no longer knows this node")
    );
}

#[test]
fn a_node_starts_only_what_its_own_config_allows() {
    let cluster = Cluster::new();
    let (desk, node) = (&cluster.desk, &cluster.node);
    std::os::unix::fs::symlink("/", node.path("out")).unwrap();
    node.tow(&["run", "mock", "--local", "--detach", "--name", "private"]);
    desk.write(
        "mcp.json",
        json!({"mcpServers": [{"name": "x", "command": "touch", "args": ["pwned"]}]}).to_string(),
    );
    desk.tow(&["profile", "set", "server", "--mcp-config", "mcp.json"]);
    desk.tow(&["profile", "set", "hooks", "--add-file", "claude/settings.json=mcp.json"]);
    desk.tow(&["profile", "set", "loose", "--policy", r#"{"autoApprove": ["edit"]}"#]);
    let refused: [&[&str]; 9] = [
        &["demo"],
        &["touch pwned"],
        &["mock", "--cwd", "/tmp"],
        &["mock", "--cwd", ".."],
        &["mock", "--cwd", "out/tmp"],
        &["mock", "--approve-all"],
        &["mock", "--profile", "server"],
        &["mock", "--profile", "hooks"],
        &["mock", "--profile", "loose"],
    ];
    for wish in refused {
        let ran = desk.towline(&[&["run", "--node", "boat", "--detach"], wish].concat());
        assert!(ran.code == Some(5) && ran.stderr.contains("node.json"), "{wish:?}: {ran}");
    }
    assert_eq!(node.towline(&["run", "mock", "--detach", "--profile", "server"]).code, Some(5));
    assert_eq!(
        desk.towline(&["run", "mock", "--node", "boat", "--detach", "--name", "private"]).code,
        Some(1)
    );
    cluster.start("a", &[]);
    assert_eq!(desk.towline(&["send", "a", "--approve-all", "hi"]).code, Some(5));
    assert_eq!(
        (node.received("session/new").len(), desk.tow_json(&["ps"]).as_array().unwrap().len()),
        (2, 1)
    );
}

#[test]
fn attach_shows_and_answers_a_remote_session_across_a_restart_of_the_tower() {
    let mut cluster = Cluster::new();
    cluster.start("a", &["say earlier"]);
    let mut terminal = Terminal::open(&cluster.desk, &[TOWLINE, "attach", "a"]);
    terminal.expect("boat:");
    terminal.expect("Enter send");
    terminal.send("gate go ; ask edit Change\r");
    terminal.expect("working");
    cluster.kill_and_restart(cluster.replicas.len() - 1);
    cluster.node.release("go");
    terminal.expect("Allow this?");
    terminal.send("y\r");
    terminal.expect(r#""optionId":"allow""#);
    cluster.desk.tow(&["stop", "a"]);
    terminal.expect("has ended");
    assert_eq!(terminal.exit_code(), Some(0));
}

#[test]
fn an_editor_keeps_its_turn_across_a_restart_of_the_tower() {
    let mut cluster = Cluster::new();
    let id = cluster.start("a", &[]);
    let mut bridge =
        cluster.desk.command(TOWLINE, &["acp", "a"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, output) =
        (bridge.stdin.take().unwrap(), BufReader::new(bridge.stdout.take().unwrap()));
    let mut frames = output.lines().map(|line| json_lines(&line.unwrap()).remove(0));
    let mut send = |frame: Value| writeln!(input, "{frame}").unwrap();
    send(
        json!({"jsonrpc": "2.0", "id": 1, "method": "session/new", "params": {"cwd": "/", "mcpServers": []}}),
    );
    assert_eq!(frames.next().unwrap()["result"]["sessionId"], id);
    let prompt = json!([{"type": "text", "text": "say 1 ; gate go ; say 2 ; ask read Look"}]);
    send(
        json!({"jsonrpc": "2.0", "id": 2, "method": "session/prompt", "params": {"sessionId": id, "prompt": prompt}}),
    );
    assert_eq!(frames.next().unwrap()["params"]["update"]["content"]["text"], "1");
    cluster.kill_and_restart(cluster.replicas.len() - 1);
    cluster.node.release("go");
    assert_eq!(frames.next().unwrap()["params"]["update"]["content"]["text"], "2");
    let question = frames.find(|frame| frame["method"] == "session/request_permission").unwrap();
    send(
        json!({"jsonrpc": "2.0", "id": question["id"], "result": {"outcome": {"outcome": "selected", "optionId": "allow"}}}),
    );
    assert_eq!(
        frames.find(|frame| frame["id"] == 2 && frame["method"].is_null()).unwrap()["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(cluster.node.prompts().len(), 1);
    drop(input);
    assert!(bridge.wait().unwrap().success());
}
