//! The attach WebSocket, SSE and `/acp`.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::wire::{Socket, bearer, request};
use crate::sandbox::eventually;

fn said(frames: &[Value]) -> String {
    frames.iter().filter_map(|frame| frame["update"]["content"]["text"].as_str()).collect()
}

#[test]
fn an_attachment_prompts_answers_cancels_and_resumes() {
    let cluster = Cluster::new();
    let id = cluster.start("a", &[&["say x"; 300].join(" ; ")]);
    cluster.desk.tow(&["wait", "a"]);
    let mut socket = cluster.attach(&id, "");
    let recent = socket.until(|frame| frame["kind"] == "status");
    assert_eq!(
        (&recent[0]["kind"], &recent[0]["protocol"], &recent[1]["sessionId"]),
        (&json!("hello"), &json!("acp/1"), &json!(id))
    );
    assert!((190..=200).contains(&said(&recent).len()));

    socket.send(json!({"kind": "from-the-future"}));
    socket.send(json!({"kind": "prompt", "id": 1}));
    assert_eq!(socket.frame_of("error")["id"], 1);
    socket.send(json!({"kind": "prompt", "text": "say a ; ask edit Change ; say b ; hang"}));
    let frames = socket.until(|frame| frame["kind"] == "permission");
    let (question, after_a) = (
        &frames.last().unwrap()["approval"],
        &frames.iter().find(|frame| frame["update"].is_object()).unwrap()["cursor"],
    );
    socket.send(json!({"kind": "answer", "approval": question["id"], "approve": false}));
    let rest = said(&socket.until(|frame| frame["update"]["content"]["text"] == "b"));
    assert!(rest.contains("reject"));
    socket.send(json!({"kind": "cancel"}));
    assert_eq!(socket.frame_of("turn_ended")["status"], "failed", "all that it asked was refused");

    cluster.desk.tow(&["stop", "a"]);
    socket.frame_of("terminated");
    let mut late = cluster.attach(&id, &format!("?cursor={}", after_a.as_str().unwrap()));
    assert_eq!(said(&late.until(|frame| frame["kind"] == "terminated")), rest);
}

#[test]
fn sse_pushes_a_session_and_resumes_by_last_event_id() {
    let cluster = Cluster::new();
    let id =
        cluster.call("POST /api/ai/sessions", json!({"runtime_kind": "mock", "title": "a"}))["id"]
            .as_str()
            .unwrap()
            .to_owned();
    let open = |more: &[&str]| {
        request(
            cluster.port(),
            &format!("GET /api/ai/sessions/{id}/stream"),
            &[&[&*bearer(&cluster.token)], more].concat(),
            "",
        )
        .unwrap()
    };
    let mut stream = open(&[]);
    let turn = cluster.call(
        &format!("POST /api/ai/sessions/{id}/turns"),
        json!({"message": "say a\\nb ; gate go ; tool read Look"}),
    )["turn"]
        .take();
    assert_eq!(stream.event_of("user_message")["turn_id"], turn);
    let first = stream.event_of("assistant_message");
    assert_eq!(first["payload"]["content"]["text"], "a\nb");
    cluster.node.release("go");
    assert_eq!(stream.event_of("tool_call")["payload"]["title"], "Look");
    assert_eq!(stream.event_of("turn_ended")["payload"]["status"], "completed");
    cluster.desk.tow(&["stop", "a"]);
    stream.event_of("terminated");

    let rest = open(&[&format!("Last-Event-ID: {}", first["id"].as_str().unwrap())]).text();
    assert!(
        !rest.contains("assistant_message")
            && rest.contains("tool_call")
            && rest.ends_with("event: done\ndata: {}\n\n"),
        "{rest}"
    );
    assert_eq!(open(&["Last-Event-ID: nonsense"]).status, 422);
}

#[test]
fn an_acp_client_makes_a_session_and_comes_back_to_its_question() {
    let cluster = Cluster::new();
    let open = || Socket::open(cluster.port(), "/acp?agent=mock", &cluster.token).unwrap();
    let call = |socket: &mut Socket, method: &str, params: Value| {
        socket.send(json!({"jsonrpc": "2.0", "id": "q", "method": method, "params": params}));
        socket.until(|frame| frame["id"] == "q")
    };
    let mut first = open();
    let id =
        call(&mut first, "session/new", json!({"cwd": cluster.node.path(""), "mcpServers": []}))[0]
            ["result"]["sessionId"]
            .take();
    let prompt = json!({"sessionId": id, "prompt": [{"type": "text", "text": "say 1 ; gate go ; say 2 ; ask edit Change"}]});
    first.send(json!({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": prompt}));
    let last = first.next().unwrap()["params"]["_meta"].take();
    drop(first);
    cluster.node.release("go");
    cluster.desk.question();

    let mut second = open();
    assert_eq!(
        call(&mut second, "session/list", json!({}))[0]["result"]["sessions"][0]["sessionId"],
        id
    );
    let missed = call(&mut second, "session/load", json!({"sessionId": id, "_meta": last}));
    assert_eq!(said(&missed.iter().map(|frame| frame["params"].clone()).collect::<Vec<_>>()), "2");
    let question = second.next().unwrap();
    assert_eq!(question["params"]["sessionId"], id);
    second.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": {"outcome": {"outcome": "selected", "optionId": "allow"}}}));
    let ended = second.until(|frame| frame["method"] == "_towline/turn_ended").pop().unwrap();
    assert_eq!(ended["params"]["result"]["status"], "completed");
}

#[test]
fn history_past_its_retention_goes_and_a_viewer_is_told() {
    let mut cluster = Cluster::with(&["--retention", "2s"], &[]);
    cluster.start("over", &[]);
    cluster.desk.tow(&["stop", "over"]);
    cluster.start("open", &["say ancient"]);
    cluster.desk.tow(&["wait", "open"]);
    eventually("it has gone", || {
        // A tower sweeps as it starts.
        cluster.kill_and_restart(0);
        !cluster.desk.tow(&["logs", "open"]).contains("ancient")
    });
    assert!(cluster.desk.tow(&["logs", "open"]).contains("retention"));
    assert_eq!(cluster.desk.ask("open", "say new").stdout, "new\n");
    assert_eq!(cluster.desk.towline(&["logs", "over"]).code, Some(4));
}
