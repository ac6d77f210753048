//! Logging in, and opening, listing and closing sessions.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::join;
use towline_acp::schema::{ListSessionsRequest, McpServer, McpServerStdio};
use towline_acp::{Client, Error, Open, Permissions, SessionOptions, TurnOptions, agent};

use crate::fake::{Fake, connect, open, open_as, open_with, prompt_end, text_of, tool};
use crate::runtime::{on_each_runtime, on_paused_clock};

fn capable() -> Value {
    let sessions = json!({"resume": {}, "list": {}, "close": {}, "fork": {}});
    json!({"agentCapabilities": {"loadSession": true, "sessionCapabilities": sessions}})
}

fn with_login() -> Value {
    json!({"authMethods": [{"id": "towline-test-login", "name": "Log in"}]})
}

#[test]
fn a_listed_login_is_used_only_on_request() {
    on_each_runtime(async || {
        let (client, mut agent) = connect(Client::builder(), with_login()).await;
        let (refused, ()) = join!(client.new_session(), agent.refuse("session/new", -32000));
        std::assert_matches!(refused, Err(Error::Agent { error, .. }) if error.code == -32000);
        let method = &client.agent().auth_methods()[0];
        let (done, params) =
            join!(client.authenticate(method), agent.answer("authenticate", json!({})));
        done.unwrap();
        assert_eq!(params, json!({"methodId": "towline-test-login"}));
    });
}

#[test]
fn an_agent_that_cannot_be_used_fails_to_connect() {
    on_each_runtime(async || {
        for (hello, problem) in
            [(with_login(), "towline-test-login"), (json!({"protocolVersion": 2}), "version 2")]
        {
            let ((reader, writer), far) = agent::pair();
            let mut agent = Fake::new(far);
            let connecting = Client::builder().require_credentials(true).connect(reader, writer);
            let error = join!(connecting, agent.answer("initialize", hello)).0.unwrap_err();
            assert!(error.to_string().contains(problem), "{error}");
        }
    });
}

#[test]
fn every_way_to_open_sends_the_directory_and_the_servers() {
    on_each_runtime(async || {
        let (client, mut agent) = connect(Client::builder(), capable()).await;
        let mut options = SessionOptions::new(".");
        options.mcp_servers.push(McpServer::Stdio(McpServerStdio::new("tools", "server")));
        for (how, method, asked, id) in [
            (Open::New, "session/new", None, "given"),
            (Open::Load("old"), "session/load", Some("old"), "old"),
            (Open::Resume("old"), "session/resume", Some("old"), "old"),
            (Open::Fork("old"), "session/fork", Some("old"), "given"),
        ] {
            let answering = agent.answer(method, json!({"sessionId": "given"}));
            let (session, params) = join!(client.open(how, &options), answering);
            assert_eq!((session.unwrap().id(), params["sessionId"].as_str()), (id, asked));
            assert_eq!(params["cwd"], json!(std::env::current_dir().unwrap()));
            assert_eq!(params["mcpServers"][0]["name"], "tools");
        }
    });
}

#[test]
fn what_is_not_advertised_is_not_asked_for() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let client = session.client();
        for error in [
            client.load_session("a").await.unwrap_err(),
            client.resume_session("a").await.unwrap_err(),
            client.fork_session("a").await.unwrap_err(),
            client.list_sessions(ListSessionsRequest::new()).await.unwrap_err(),
        ] {
            assert!(matches!(error, Error::Unsupported(_)), "{error}");
        }
        session.close().await.unwrap();
        agent.sync().await;
    });
}

#[test]
fn a_new_session_without_an_id_is_an_error() {
    on_each_runtime(async || {
        let (client, mut agent) = connect(Client::builder(), capable()).await;
        for result in [json!(null), json!({"sessionId": ""})] {
            let (opened, _) = join!(client.new_session(), agent.answer("session/new", result));
            std::assert_matches!(opened, Err(Error::Malformed { .. }));
        }
    });
}

#[test]
fn sessions_are_listed_by_the_page_and_closed() {
    on_each_runtime(async || {
        let (session, mut agent) = open_as(Client::builder(), capable(), json!({})).await;
        let page = json!({"sessions": [{"sessionId": "a", "cwd": "/"}], "nextCursor": "3"});
        let listing = session.client().list_sessions(ListSessionsRequest::new().cursor("2"));
        let (page, params) = join!(listing, agent.answer("session/list", page));
        let page = page.unwrap();
        assert_eq!(params["cursor"], "2");
        assert_eq!((page.sessions.len(), page.next_cursor.as_deref()), (1, Some("3")));

        let (closed, params) = join!(session.close(), agent.answer("session/close", json!({})));
        closed.unwrap();
        assert_eq!(params, json!({"sessionId": "s"}));
    });
}

#[test]
fn replayed_history_is_no_part_of_the_next_turn() {
    on_paused_clock(async {
        for (how, method) in
            [(Open::Load("s"), "session/load"), (Open::Resume("s"), "session/resume")]
        {
            let (client, mut agent) = connect(Client::builder(), capable()).await;
            let using = async {
                let session = client.open(how, &SessionOptions::new(".")).await.unwrap();
                let text = session.run("go").await.unwrap().text;
                (text_of(&session.take_idle_updates()), text)
            };
            let (seen, ()) = join!(using, async {
                let request = agent.expect(method).await;
                agent.say("before ").await;
                agent.reply(&request, json!({})).await;
                for late in ["and ", "after"] {
                    tokio::time::sleep(Duration::from_millis(30)).await;
                    agent.say(late).await;
                }
                let prompt = agent.expect("session/prompt").await;
                agent.say("new").await;
                agent.end_turn(&prompt).await;
            });
            assert_eq!(seen, ("before and after".into(), "new".into()));
        }
    });
}

#[test]
fn a_failed_load_is_never_swapped_for_a_new_session() {
    on_each_runtime(async || {
        let (client, mut agent) = connect(Client::builder(), capable()).await;
        for code in [-32002, -32602, -32603] {
            let (loaded, ()) = join!(client.load_session("s"), agent.refuse("session/load", code));
            let (resumed, ()) =
                join!(client.resume_session("s"), agent.refuse("session/resume", code));
            for opened in [loaded, resumed] {
                std::assert_matches!(opened, Err(Error::Agent { error, .. }) if error.code == code);
            }
            agent.sync().await;
        }
    });
}

#[test]
fn a_failed_load_leaves_the_open_session_of_that_id_listening() {
    on_each_runtime(async || {
        let (session, mut agent) = open_as(Client::builder(), capable(), json!({})).await;
        let loading = session.client().load_session("s");
        join!(loading, agent.refuse("session/load", -32603)).0.unwrap_err();
        let (turn, prompt) = agent.prompted(&session).await;
        agent.say("heard").await;
        agent.end_turn(&prompt).await;
        assert_eq!(turn.await.unwrap().text, "heard");
    });
}

#[test]
fn a_reused_id_means_the_session_whose_turn_is_running() {
    on_each_runtime(async || {
        let builder = Client::builder().permissions(Permissions::approve_all());
        let (first, mut agent) = open_with(builder).await;
        let second = agent.open(first.client(), "s", json!({})).await;
        let options = TurnOptions { permissions: Some(Permissions::deny_all()), ..prompt_end() };
        let (turn, prompt) = agent.prompted_with(&first, options).await;
        assert!(!agent.may(tool("edit", "Edit")).await);
        std::assert_matches!(second.run("too").await.unwrap_err().error, Error::Busy);
        agent.say("mine").await;
        agent.end_turn(&prompt).await;
        assert_eq!(turn.await.unwrap().text, "mine");
    });
}

#[test]
fn a_dropped_session_does_not_borrow_the_permissions_of_another() {
    on_each_runtime(async || {
        let (dropped, mut agent) = open().await;
        let kept = agent.open(dropped.client(), "kept", json!({})).await;
        drop(dropped);
        let options = TurnOptions { permissions: Some(Permissions::approve_all()), ..prompt_end() };
        let _turn = agent.prompted_with(&kept, options).await;
        assert!(!agent.may(tool("edit", "Edit")).await);
        agent.session = "kept";
        assert!(agent.may(tool("edit", "Edit")).await);
    });
}
