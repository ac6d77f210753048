//! `towline acp`, as an editor finds it.

use std::process::Stdio;

use towline_acp::{Answer, Client, Permissions, Session, Update};

use crate::sandbox::{AGENT, Sandbox, TOWLINE, kill};

async fn editor(
    sandbox: &Sandbox,
    args: &[&str],
    permissions: Permissions,
) -> (Client, tokio::process::Child) {
    let mut command =
        tokio::process::Command::from(sandbox.command(TOWLINE, &[&["acp"], args].concat()));
    let mut bridge = command.stdin(Stdio::piped()).spawn().unwrap();
    let (reader, writer) = (bridge.stdout.take().unwrap(), bridge.stdin.take().unwrap());
    let builder = Client::builder().cwd(sandbox.path("")).permissions(permissions);
    (builder.connect(reader, writer).await.unwrap(), bridge)
}

fn texts(session: &Session) -> Vec<String> {
    let text = |update| if let Update::Text(text) = update { Some(text) } else { None };
    session.take_idle_updates().into_iter().filter_map(text).collect()
}

async fn next_text(session: &Session) -> String {
    loop {
        if let Update::Text(text) = session.next_idle_update().await.unwrap() {
            return text;
        }
    }
}

#[tokio::test]
async fn an_editor_joins_a_live_session_and_follows_it_across_owners() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["sessions", "new", "--name", "a"]);
    sandbox.ask("a", "say before");
    let (client, _bridge) =
        editor(&sandbox, &["a"], Permissions::custom(|_| async { Answer::Approve })).await;
    let session = client.new_session().await.unwrap();
    assert_eq!(session.id(), "sess-1");
    assert!(session.run("ask edit a").await.unwrap().text.contains(r#""optionId":"allow""#));

    kill(&sandbox.row_when("a", "idle")["ownerPid"]);
    sandbox.ask("a", "say meanwhile");
    assert_eq!(next_text(&session).await, "meanwhile");
    let mut turn = session.run("say busy ; hang");
    std::assert_matches!(turn.next().await, Some(Update::Text(text)) if text == "busy");
    kill(&sandbox.row_when("a", "working")["ownerPid"]);
    assert!(turn.await.unwrap_err().to_string().contains("outcome unknown"));

    let mut turn = session.run("say again ; hang");
    std::assert_matches!(turn.next().await, Some(Update::Text(text)) if text == "again");
    turn.cancel();
    assert_eq!(turn.await.unwrap().stop_reason.as_str(), "cancelled");
}

#[tokio::test]
async fn a_session_and_its_question_outlive_the_editor() {
    let sandbox = Sandbox::new();
    let (client, mut bridge) =
        editor(&sandbox, &["--agent", AGENT], Permissions::custom(|_| std::future::pending()))
            .await;
    let session = client.new_session().await.unwrap();
    let mut turn = session.run("say first ; ask edit a");
    turn.next().await;
    let question = sandbox.question();
    bridge.kill().await.unwrap();

    // Another editor sees the history, and is not asked in the first one's place.
    let (other, _bridge) = editor(&sandbox, &[], Permissions::approve_all()).await;
    let listed = other.list_sessions(Default::default()).await.unwrap().sessions;
    let joined = other.load_session(&listed[0].session_id.0).await.unwrap();
    assert_eq!(texts(&joined), ["first"]);
    sandbox.tow(&["deny", question["id"].as_str().unwrap()]);
    assert!(next_text(&joined).await.contains(r#""optionId":"reject""#));
    assert!(other.load_session("nonsense").await.is_err());
    assert_eq!(sandbox.received("initialize").len(), 1);
}

#[tokio::test]
async fn a_fork_is_loaded_with_its_parents_conversation() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["say inherited"]);
    sandbox.tow(&["wait", "a"]);
    let fork = sandbox.tow(&["fork", "a"]);
    sandbox.ask(&fork, "say own");
    let (client, _bridge) = editor(&sandbox, &[&fork], Permissions::deny_all()).await;
    assert_eq!(texts(&client.load_session(&fork).await.unwrap()), ["inherited", "own"]);
}

#[tokio::test]
async fn a_sessions_own_refusals_hold_against_an_editor() {
    let sandbox = Sandbox::new();
    sandbox.supervised("a", &["--policy", r#"{"autoDeny": ["execute"]}"#]);
    let (client, _bridge) = editor(&sandbox, &["a"], Permissions::approve_all()).await;
    let reply =
        client.new_session().await.unwrap().run("ask execute rm ; ask edit a").await.unwrap().text;
    assert!(reply.split_once("reject").is_some_and(|(_, rest)| rest.contains("allow")), "{reply}");
}
