//! An owner's socket, as any ACP client finds it.

use serde_json::{Value, json};
use towline_acp::wire::{self, Options};
use towline_acp::{Answer, Client, Permissions, Session, Update};
use towline_process::local;

use crate::sandbox::Sandbox;

fn live_session() -> (Sandbox, std::path::PathBuf) {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new"]);
    sandbox.ok(&["say one"]);
    let lease = std::fs::read_dir(sandbox.stored("queues")).unwrap().next().unwrap().unwrap();
    let lease: Value = serde_json::from_slice(&std::fs::read(lease.path()).unwrap()).unwrap();
    (sandbox, lease["socketPath"].as_str().unwrap().into())
}

async fn join(socket: &std::path::Path, permissions: Permissions) -> Session {
    let (reader, writer) = local::connect(socket).unwrap();
    let client = Client::builder().permissions(permissions).connect(reader, writer).await.unwrap();
    client.load_session("sess-1").await.unwrap()
}

#[tokio::test]
async fn clients_share_the_session_and_the_prompter_is_asked() {
    let (sandbox, socket) = live_session();
    let prompter =
        join(&socket, Permissions::custom(|_| async { Answer::Choose("always".into()) })).await;
    let onlooker = join(&socket, Permissions::deny_all()).await;
    std::assert_matches!(&onlooker.take_idle_updates()[..], [Update::Other(_), Update::Text(text)] if text == "one");

    let outcome = prompter.run("ask edit a").await.unwrap();
    assert!(outcome.text.contains(r#""optionId":"always""#));
    std::assert_matches!(onlooker.next_idle_update().await, Some(Update::Other(_)));
    std::assert_matches!(onlooker.next_idle_update().await, Some(Update::Text(text)) if text == outcome.text);

    let mut turn = prompter.run("say busy ; hang");
    std::assert_matches!(turn.next().await, Some(Update::Text(_)));
    turn.cancel();
    assert_eq!(turn.await.unwrap().stop_reason.as_str(), "cancelled");
    assert_eq!(sandbox.prompts().len(), 3);
}

#[tokio::test]
async fn a_client_cancels_its_own_prompt_and_not_the_running_one() {
    let (sandbox, socket) = live_session();
    let running = sandbox.start(&["mark busy ; gate go ; say theirs"]);
    sandbox.reached("busy");
    let (reader, writer) = local::connect(&socket).unwrap();
    let (peer, mut inbox) = wire::connect(reader, writer, Options::default());
    tokio::spawn(async move { while inbox.next().await.is_ok() {} });
    let prompt = json!({"sessionId": "sess-1", "prompt": [{"type": "text", "text": "say mine"}]});
    let reply = peer.start("session/prompt", prompt, |_| {});
    peer.notify("session/cancel", json!({"sessionId": "sess-1"})).unwrap();
    assert!(reply.await.unwrap().result().get("stopReason").is("cancelled"));
    sandbox.release("go");
    assert_eq!(sandbox.finish(running).stdout, "theirs\n");
    assert!(sandbox.received("session/cancel").is_empty());
}

/// The events after `cursor`, up to the next turn's result.
async fn watch(socket: &std::path::Path, cursor: &Value) -> Vec<Value> {
    let (reader, writer) = local::connect(socket).unwrap();
    let (peer, mut inbox) = wire::connect(reader, writer, Options::default());
    let _reply = peer.start("_towline/watch", json!({"cursor": cursor}), |_| {});
    let mut events: Vec<Value> = Vec::new();
    while events.last().is_none_or(|event| event["type"] != "turn_result") {
        events.push(inbox.next().await.unwrap().params().decode().unwrap());
    }
    events
}

#[tokio::test]
async fn one_cursor_resumes_journal_and_side_log_from_any_event() {
    let (_sandbox, socket) = live_session();
    let all = watch(&socket, &Value::Null).await;
    let name = |event: &Value| {
        event["aside"]["note"]["type"].as_str().or(event["type"].as_str()).unwrap().to_owned()
    };
    let mut names: Vec<_> = all.iter().map(name).collect();
    names.retain(|name| name != "clock");
    names.dedup();
    assert_eq!(
        names,
        [
            "queued",
            "turn_started",
            "started",
            "message",
            "agent_started",
            "message",
            "ended",
            "turn_result"
        ]
    );
    for at in 1..all.len() {
        assert_eq!(watch(&socket, &all[at - 1]["cursor"]).await, all[at..]);
    }
}
