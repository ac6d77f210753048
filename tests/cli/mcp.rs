//! `acpxd`'s tools, through the typed client.

use serde_json::json;
use towline_acp::daemon::*;

use crate::daemon::{Running, new_session};
use crate::sandbox::{AGENT, Sandbox, kill};

async fn set_up(args: &[&str]) -> (Sandbox, Running, Daemon, String) {
    let sandbox = Sandbox::new();
    sandbox.agent_flags(&["--modes", "--config"]);
    let running = Running::start(&sandbox, args);
    let daemon = running.client().await;
    let session = daemon.call(&new_session(&sandbox)).await.unwrap();
    (sandbox, running, daemon, session)
}

/// Arguments as a caller would write them.
fn args<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}

#[track_caller]
fn fault<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Failed { fault, .. }) => fault.detail_code.unwrap_or(fault.output_code),
        other => panic!("{other:?}"),
    }
}

fn kinds(events: &[Event]) -> Vec<String> {
    let mut kinds: Vec<String> =
        events.iter().map(|event| json!(event)["type"].as_str().unwrap().into()).collect();
    kinds.dedup();
    kinds
}

#[tokio::test]
async fn a_turn_streams_in_order_and_its_result_has_the_stop_reason() {
    let (sandbox, _running, daemon, session) = set_up(&[]).await;
    assert!(
        !daemon.call::<SessionStatus>(&args(json!({"sessionId": session}))).await.unwrap().owned
    );
    let (mut events, prompt) = (Vec::new(), RunPrompt::new(&session, "say a ; ask read b ; usage"));
    let turn = daemon.stream(&prompt, |event| events.push(event)).await.unwrap();
    assert_eq!(
        kinds(&events),
        ["queued", "wire", "update", "request", "update", "answered", "ended"]
    );
    assert_eq!(turn.text, events.iter().filter_map(Event::text).collect::<String>());
    assert_eq!(
        (&*turn.status, turn.stop_reason.as_deref(), turn.permissions.unwrap().approved),
        ("completed", Some("end_turn"), 1)
    );
    assert_eq!(json!(events.last())["cost"]["amount"], 0.25);

    let mut events = Vec::new();
    let failing = args::<RunPrompt>(
        json!({"sessionId": session, "text": "stderr oh ; sleep 0.1 ; error -32603 No", "verbose": true}),
    );
    assert_eq!(
        fault(daemon.stream(&failing, |event| events.push(event)).await),
        "QUEUE_RUNTIME_PROMPT_FAILED"
    );
    assert_eq!(kinds(&events), ["queued", "stderr", "failed"]);
    assert_eq!(sandbox.ok(&["say by acpx"]), "by acpx\n");
}

#[tokio::test]
async fn sessions_are_listed_changed_released_closed_and_pruned() {
    let (sandbox, _running, daemon, session) = set_up(&[]).await;
    sandbox.ok(&["sessions", "new", "--name", "theirs"]);
    let about = json!({"sessionId": session});
    let listed = daemon.call::<ListSessions>(&args(json!({"agentCommand": "mock"}))).await.unwrap();
    assert_eq!(
        (listed.len(), listed[0].name.as_deref(), &*listed[1].agent_command),
        (2, Some("theirs"), AGENT)
    );

    assert!(
        daemon
            .call::<SetMode>(&args(json!({"sessionId": session, "modeId": "plan"})))
            .await
            .unwrap()
            .resumed
    );
    daemon
        .call::<SetModel>(&args(json!({"sessionId": session, "modelId": "large"})))
        .await
        .unwrap();
    let option = args::<SetConfigOption>(
        json!({"sessionId": session, "configId": "effort", "value": "high"}),
    );
    assert_eq!(
        daemon.call(&option).await.unwrap().config_options.unwrap()[1]["currentValue"],
        "high"
    );
    let state = daemon.call(&RunPrompt::new(&session, "state")).await.unwrap().text;
    assert!(state.ends_with(r#""mode":"plan","model":"large","effort":"high"}"#), "{state}");
    let history = daemon
        .call::<SessionHistory>(&args(json!({"sessionId": session, "limit": 1})))
        .await
        .unwrap();
    assert_eq!((history.len(), &history[0].text_preview), (1, &state));
    assert_eq!(daemon.call::<ShowSession>(&args(about.clone())).await.unwrap().history_entries, 2);

    assert!(daemon.call::<SessionStatus>(&args(about.clone())).await.unwrap().live);
    assert!(daemon.call::<ReleaseSession>(&args(about.clone())).await.unwrap());
    assert!(!daemon.call::<ReleaseSession>(&args(about.clone())).await.unwrap());
    assert!(daemon.call::<CloseSession>(&args(about.clone())).await.unwrap());
    assert!(
        !daemon.call::<CloseSession>(&args(json!({"sessionId": "sess"}))).await.unwrap(),
        "no guessing"
    );
    assert_eq!(fault(daemon.call(&RunPrompt::new(&session, "more")).await), "NO_SESSION");
    assert_eq!(
        daemon.call::<PruneSessions>(&args(json!({"olderThanDays": 1}))).await.unwrap().count,
        0
    );
    assert_eq!(daemon.call(&PruneSessions::default()).await.unwrap().pruned, [session]);
}

#[tokio::test]
async fn a_caller_gets_no_more_than_the_user_allows() {
    let (sandbox, _running, daemon, session) = set_up(&[]).await;
    let turn = daemon.call(&RunPrompt::new(&session, "write made.txt x")).await.unwrap();
    assert!(turn.status == "denied" && !sandbox.path("made.txt").exists());
    for mut looser in [
        json!({"permissionMode": "approve-all"}),
        json!({"permissionPolicy": {"autoApprove": ["edit"]}}),
        json!({"permissionPolicy": {"defaultAction": "approve"}}),
        json!({"sessionOptions": {"allowedTools": ["Bash"]}}),
        json!({"environment": {"PATH": "/tmp"}}),
        json!({"environment": {"INITIAL_AGENT_MODE": "agent"}}),
    ] {
        (looser["sessionId"], looser["text"]) = (json!(session), json!("write made.txt x"));
        assert_eq!(fault(daemon.call::<RunPrompt>(&args(looser)).await), "CALLER_LIMIT");
    }
    let command = NewSession { agent_command: "touch pwned".into(), ..new_session(&sandbox) };
    let argv = NewSession {
        agent_argv: Some(vec!["touch".into(), "pwned".into()]),
        ..new_session(&sandbox)
    };
    assert_eq!(
        [fault(daemon.call(&command).await), fault(daemon.call(&argv).await)],
        ["CALLER_LIMIT"; 2]
    );

    // Nor by way of a session that the user runs loosely, or the inbox.
    sandbox.supervised("loose", &["--approve-all", "--policy", r#"{"autoApprove": ["edit"]}"#]);
    daemon
        .call(&RunPrompt { wait: Some(false), ..RunPrompt::new("loose", "write made.txt x") })
        .await
        .unwrap();
    let id = sandbox.question()["id"].as_str().unwrap().to_owned();
    assert_eq!(daemon.call(&ListApprovals::default()).await.unwrap()[0].id, id);
    assert_eq!(fault(daemon.call(&AnswerApproval { id, approve: true }).await), "CALLER_LIMIT");
    assert!(!sandbox.path("made.txt").exists() && !sandbox.path("pwned").exists());
}

#[tokio::test]
async fn a_known_agent_cannot_be_set_not_to_ask() {
    let (sandbox, _running, daemon, _) = set_up(&[]).await;
    sandbox.program("claude-agent-acp", &format!("exec {AGENT}"));
    let session = sandbox.tow(&["run", "claude-agent-acp", "--detach"]);
    let set = async |mode: &str| {
        daemon.call::<SetMode>(&args(json!({"sessionId": session, "modeId": mode}))).await
    };
    assert_eq!(fault(set("auto").await), "CALLER_LIMIT");
    set("plan").await.unwrap();
}

#[tokio::test]
async fn the_user_can_allow_more() {
    let (sandbox, _running, daemon, session) =
        set_up(&["--permissions", "approve-all", "--allow-approvals"]).await;
    let write = |name: &str| RunPrompt::new(&session, format!("write {name} x"));
    assert_eq!(daemon.call(&write("unasked")).await.unwrap().status, "denied", "the default stays");
    daemon
        .call(&RunPrompt { permission_mode: Some(PermissionMode::ApproveAll), ..write("one") })
        .await
        .unwrap();
    daemon
        .call(&RunPrompt { wait: Some(false), wait_for_approval: Some(true), ..write("two") })
        .await
        .unwrap();
    daemon
        .call(&AnswerApproval {
            id: sandbox.question()["id"].as_str().unwrap().into(),
            approve: true,
        })
        .await
        .unwrap();
    assert_eq!(
        daemon.call::<WaitForTurn>(&args(json!({"sessionId": session}))).await.unwrap().status,
        "completed"
    );
    assert!(sandbox.path("one").exists() && sandbox.path("two").exists());
}

#[tokio::test]
async fn a_callers_config_reaches_the_agent_and_is_not_stored() {
    let (sandbox, _running, daemon, _) = set_up(&[]).await;
    sandbox.agent_flags(&["--auth=key"]);
    let server = |name: &str| json!({"name": name, "command": "x", "env": [{"name": "K", "value": "secret-of-the-server"}]});
    let creation = NewSession { mcp_servers: Some(vec![server("first")]), ..new_session(&sandbox) };
    let session = daemon.call(&creation).await.unwrap();
    assert_eq!(sandbox.received("session/new")[1]["mcpServers"][0]["name"], "first");
    let prompt = |file: &str| {
        let config = json!({"auth": {"key": "secret-of-the-caller"}, "mcpServers": [server("second")], "mcpConfigPath": file});
        let block = json!({"type": "resource_link", "uri": "file:///a"});
        args::<RunPrompt>(
            json!({"sessionId": session, "text": "env MINE", "blocks": [block], "callerConfig": config, "environment": {"MINE": "1"}}),
        )
    };
    assert_eq!(daemon.call(&prompt("/a.json")).await.unwrap().text, "MINE=1");
    assert_eq!(sandbox.received("session/load")[0]["mcpServers"][0]["name"], "second");
    assert_eq!(sandbox.received("authenticate").len(), 1);
    assert_eq!(fault(daemon.call(&prompt("/b.json")).await), "QUEUE_MCP_CONFIG_CONFLICT");
    assert!(!sandbox.everything_stored().contains("secret-of"));
}

#[tokio::test]
async fn tokens_call_off_what_has_or_has_not_begun_and_an_id_runs_once() {
    let (sandbox, _running, daemon, session) = set_up(&[]).await;
    let cancel =
        |token: &str| args::<CancelSession>(json!({"sessionId": session, "turnToken": token}));
    let prompt = |token: &str, text: &str| RunPrompt {
        turn_token: Some(token.into()),
        request_id: Some(token.into()),
        ..RunPrompt::new(&session, text)
    };
    assert!(daemon.call(&cancel("early")).await.unwrap().cancelled);
    assert_eq!(daemon.call(&prompt("early", "never")).await.unwrap().status, "cancelled");
    daemon
        .call(&RunPrompt { wait: Some(false), ..prompt("late", "mark busy ; hang") })
        .await
        .unwrap();
    sandbox.reached("busy");
    let wait = |limit: u64| {
        args::<WaitForTurn>(json!({"sessionId": session, "requestId": "late", "timeoutMs": limit}))
    };
    assert_eq!(fault(daemon.call(&wait(20)).await), "TIMEOUT");
    assert!(daemon.call(&cancel("late")).await.unwrap().cancelled);
    assert_eq!(daemon.call(&wait(60_000)).await.unwrap().status, "cancelled");
    assert_eq!(fault(daemon.call(&prompt("late", "again")).await), "DUPLICATE_REQUEST_ID");
    assert_eq!(sandbox.prompts().len(), 1);

    let create = |token: &str| NewSession {
        creation_token: Some(token.into()),
        hold_agent: Some(true),
        ..new_session(&sandbox)
    };
    let call_off = async |token: &str| {
        daemon.call(&CallOffCreation { creation_token: token.into() }).await.unwrap()
    };
    daemon.call(&create("made")).await.unwrap();
    assert_eq!((call_off("made").await, call_off("unmade").await), (true, false));
    assert_eq!(fault(daemon.call(&create("unmade")).await), "CREATION_CALLED_OFF");
    assert_eq!(sandbox.tow_json(&["ps"]).as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_turn_outlives_the_daemon_and_is_resumed_with_no_gap_or_repeat() {
    let (sandbox, running, daemon, session) = set_up(&[]).await;
    let numbers = |range: std::ops::Range<u32>| {
        range.map(|n| format!("say {n},")).collect::<Vec<_>>().join(" ; ")
    };
    let prompt =
        RunPrompt::new(&session, format!("{} ; gate go ; {}", numbers(0..200), numbers(200..400)));
    let (mut running, mut events) = (Some(running), Vec::new());
    let cut_short = daemon.stream(&prompt, |event| {
        running.take_if(|_| event.text() == Some("100,")).into_iter().for_each(Running::kill);
        events.push(event);
    });
    std::assert_matches!(cut_short.await, Err(Error::Disconnected(_)));
    sandbox.release("go");

    let daemon = Running::start(&sandbox, &[]).client().await;
    let last = events.last().unwrap().clone();
    let resume = WaitForTurn {
        session_id: session.clone(),
        request_id: last.request_id,
        cursor: Some(last.cursor),
        timeout_ms: None,
    };
    let turn = daemon.stream(&resume, |event| events.push(event)).await.unwrap();
    let whole: String = (0..400).map(|n| format!("{n},")).collect();
    assert_eq!(
        (&turn.text, &events.iter().filter_map(Event::text).collect::<String>()),
        (&whole, &whole)
    );

    // Watching a page at a time tells the same, and each end once.
    let (mut cursor, mut watched) = (None, Vec::new());
    sandbox.ok(&["sessions", "close"]);
    loop {
        let page = daemon
            .call(&WatchSession {
                session_id: session.clone(),
                cursor,
                wait_ms: None,
                limit: Some(1),
            })
            .await
            .unwrap();
        watched.extend(page.events);
        cursor = Some(page.cursor);
        if page.ended {
            break;
        }
    }
    assert_eq!(watched.iter().filter_map(Event::text).collect::<String>(), whole);
    assert_eq!(
        watched.iter().filter(|event| matches!(event.kind, EventKind::Ended { .. })).count(),
        1
    );
}

#[tokio::test]
async fn a_turn_whose_owner_dies_is_a_failure() {
    let (sandbox, _running, daemon, session) = set_up(&[]).await;
    let prompt = RunPrompt::new(&session, "say busy ; hang");
    let cut_short = daemon.stream(&prompt, |event| {
        event.text().into_iter().for_each(|_| kill(&json!(sandbox.owner())))
    });
    assert_eq!(fault(cut_short.await), "WATCH_OUTCOME_UNKNOWN");
}
