//! `acpxd`'s port: who gets in, its limits, and `/acp`.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use towline_acp::daemon::{Daemon, Error};
use towline_acp::wire::{self, Frame, Inbox, Peer, WebSocketLines};

use crate::daemon::{Running, new_session};
use crate::sandbox::{ACPXD, Sandbox, eventually};

fn send(running: &Running, line: &str, headers: &[String], body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&running.address).unwrap();
    let usual = "Accept: application/json, text/event-stream\r\nContent-Type: application/json";
    let head = format!(
        "{line} HTTP/1.1\r\n{}\r\n{usual}\r\nContent-Length: {}\r\n\r\n",
        headers.join("\r\n"),
        body.len()
    );
    // A refusal may come before all has been sent.
    let _ = stream.write_all((head + body).as_bytes());
    stream
}

fn status(mut stream: TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

fn admitted(running: &Running) -> Vec<String> {
    vec![format!("Host: {}", running.address), format!("Authorization: Bearer {}", running.token)]
}

#[tokio::test]
async fn every_route_refuses_no_token_a_wrong_one_a_foreign_origin_and_a_foreign_host() {
    let sandbox = Sandbox::new();
    let running = Running::start(&sandbox, &["--allow-origin", "https://app.example"]);
    let [host, token] = admitted(&running).try_into().unwrap();
    let routes = [
        "POST /mcp",
        "GET /mcp",
        "DELETE /mcp",
        "OPTIONS /mcp",
        "GET /sse",
        "POST /messages/1",
        "GET /acp",
        "GET /",
        "GET /new",
    ];
    for route in routes {
        let with = |headers: &[&str]| {
            status(send(
                &running,
                route,
                &headers.iter().map(|h| (*h).into()).collect::<Vec<_>>(),
                "",
            ))
        };
        assert_eq!(with(&[&host]), 401, "{route}");
        for wrong in [
            "Authorization: Bearer ",
            &token[..token.len() - 1],
            &format!("{token}0"),
            &token.replace("Bearer", "Basic"),
        ] {
            assert_eq!(with(&[&host, wrong]), 401, "{route} {wrong}");
        }
        for origin in [
            "https://evil.example",
            "null",
            "http://localhost:1",
            "https://app.example.evil.example",
        ] {
            assert_eq!(
                with(&[&host, &token, &format!("Origin: {origin}")]),
                403,
                "{route} {origin}"
            );
        }
        assert_eq!(
            with(&["Host: evil.example", &token, "Origin: http://evil.example"]),
            403,
            "{route}"
        );
        assert!(
            ![401, 403].contains(&with(&[&host, &token, "Origin: https://app.example"])),
            "{route}"
        );
    }
    let refused = Daemon::connect_to(&format!("http://{}", running.address), "wrong").await;
    std::assert_matches!(refused, Err(Error::Refused { status: 401, .. }));
}

#[test]
fn beyond_loopback_it_wants_tls_or_a_proxy() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .execute(&mut sandbox.command(ACPXD, &["--http-port", "0", "--http-host", "0.0.0.0"]));
    assert!(ran.code == Some(2) && ran.stderr.contains("--behind-proxy"), "{ran}");
}

#[test]
fn sizes_and_connections_have_limits() {
    towline_process::local::allow_descriptors(4096);
    let sandbox = Sandbox::new();
    let running = Running::start(&sandbox, &[]);
    let large =
        json!({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"x": "x".repeat(8 << 20)}})
            .to_string();
    for route in ["POST /mcp", "POST /messages/1"] {
        assert_eq!(status(send(&running, route, &admitted(&running), &large)), 413, "{route}");
    }
    let open = || send(&running, "GET /sse", &admitted(&running), "");
    let mut held = Vec::new();
    eventually("it is full", || {
        held.extend((0..if held.is_empty() { 1024 } else { 1 }).map(|_| open()));
        status(held.last().unwrap().try_clone().unwrap()) == 503
    });
    held.clear();
    eventually("there is room again", || status(open()) == 200);
}

async fn acp(running: &Running) -> (Peer, Inbox) {
    let mut request =
        format!("ws://{}/acp?agent=mock", running.address).into_client_request().unwrap();
    request
        .headers_mut()
        .insert("authorization", format!("Bearer {}", running.token).parse().unwrap());
    let (reader, writer) = tokio::io::split(WebSocketLines::from(
        tokio_tungstenite::connect_async(request).await.unwrap().0,
    ));
    wire::connect(reader, writer, wire::Options::default())
}

/// The answer, and what came before it.
async fn call(peer: &Peer, inbox: &mut Inbox, method: &str, params: Value) -> (Frame, Vec<Frame>) {
    let (mut reply, mut before) = (peer.start(method, params, |_| {}), Vec::new());
    loop {
        tokio::select! {
            biased;
            reply = &mut reply => return (reply.unwrap(), before),
            frame = inbox.next() => before.push(frame.unwrap()),
        }
    }
}

fn prompt(text: &str) -> Value {
    json!({"sessionId": "sess-1", "prompt": [{"type": "text", "text": text}]})
}

fn resume(last: &Frame) -> Value {
    json!({"sessionId": "sess-1", "cwd": "/", "mcpServers": [], "_meta": last.params().get("_meta")})
}

fn text(frames: &[Frame]) -> String {
    frames
        .iter()
        .filter_map(|frame| towline_acp::chunk_text(frame.params().get("update")).string())
        .collect()
}

#[tokio::test]
async fn a_client_that_reconnects_gets_what_it_missed_and_its_open_question() {
    let sandbox = Sandbox::new();
    let running = Running::start(&sandbox, &[]);
    let (peer, mut inbox) = acp(&running).await;
    call(&peer, &mut inbox, "session/new", json!({"cwd": sandbox.path(""), "mcpServers": []}))
        .await;
    let _turn = peer.start(
        "session/prompt",
        prompt("say 1 ; say 2 ; gate go ; say 3 ; ask edit a"),
        |_| {},
    );
    let first = inbox.next().await.unwrap();
    running.kill();
    sandbox.release("go");
    sandbox.question();

    let (peer, mut inbox) = acp(&Running::start(&sandbox, &[])).await;
    let (_, mut missed) = call(&peer, &mut inbox, "session/load", resume(&first)).await;
    while !missed.last().unwrap().is("session/request_permission") {
        missed.push(inbox.next().await.unwrap());
    }
    assert_eq!((&*text(&[first]), &*text(&missed)), ("1", "23"));
    peer.respond(
        missed.last().unwrap().id(),
        Ok(json!({"outcome": {"outcome": "selected", "optionId": "allow"}})),
    );
    assert!(text(&[inbox.next().await.unwrap()]).contains(r#""optionId":"allow""#));
    assert!(inbox.next().await.unwrap().params().get("result").get("stopReason").is("end_turn"));
}

#[tokio::test]
async fn a_reader_that_stalls_is_dropped_while_its_turn_goes_on() {
    let sandbox = Sandbox::new();
    let running = Running::start(&sandbox, &[]);
    running.client().await.call(&new_session(&sandbox)).await.unwrap();
    let (peer, mut inbox) = acp(&running).await;
    call(&peer, &mut inbox, "session/resume", json!({"sessionId": "sess-1"})).await;
    let _turn = peer.start("session/prompt", prompt(&["repeat 100000 x"; 300].join(" ; ")), |_| {});
    let mut got = vec![inbox.next().await.unwrap()];
    assert_eq!(sandbox.tow(&["wait", "sess-1"]).len(), 30_000_000);
    // Once its end is closed, what we send is refused.
    while !peer.outbox().has_ended() {
        peer.notify("ping", json!({})).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    while let Ok(frame) = inbox.next().await {
        got.push(frame);
    }
    assert!(got.len() < 300);
    let (peer, mut inbox) = acp(&running).await;
    let (_, rest) = call(&peer, &mut inbox, "session/load", resume(got.last().unwrap())).await;
    assert_eq!(text(&got).len() + text(&rest).len(), 30_000_000);
}

#[tokio::test]
async fn remote_acp_is_capped_too() {
    let sandbox = Sandbox::new();
    let running = Running::start(&sandbox, &["--permissions", "deny-all"]);
    let (peer, mut inbox) = acp(&running).await;
    let place = json!({"cwd": sandbox.path(""), "mcpServers": []});
    let mut command = place.clone();
    command["_meta"] = json!({"towline/agent": "touch pwned"});
    assert!(call(&peer, &mut inbox, "session/new", command).await.0.error().is_some());
    call(&peer, &mut inbox, "session/new", place).await;
    let (_, frames) = call(&peer, &mut inbox, "session/prompt", prompt("ask read a")).await;
    assert!(text(&frames).contains("reject") && !sandbox.path("pwned").exists());
    for private in ["_towline/answer", "_towline/submit"] {
        assert!(
            call(&peer, &mut inbox, private, json!({"sessionId": "sess-1"}))
                .await
                .0
                .error()
                .is_some()
        );
    }
}
