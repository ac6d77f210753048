//! A turn loses nothing, and only an answer makes it a success.

use std::time::Duration;

use serde_json::json;
use tokio::join;
use tokio::time::{Instant, sleep};
use towline_acp::schema::{ContentBlock, ImageContent, ToolKind};
use towline_acp::{
    Answer, Client, Error, Permissions, StopReason, TurnOptions, Update, Usage, agent,
};

use crate::fake::{self, Fake, connect, open, open_with, prompt_end, running, text_of, tool};
use crate::runtime::{on_each_runtime, on_paused_clock};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn late_updates_belong_to_their_turn() {
    on_paused_clock(async {
        // A turn with no text yet looks unfinished, and is waited for longer.
        for (early, delay_ms, late) in [("he", 20, "llo"), ("", 900, "hello")] {
            let (session, mut agent) = open().await;
            let (turn, prompt) = agent.prompted_with(&session, TurnOptions::default()).await;
            agent.say(early).await;
            agent.end_turn(&prompt).await;
            sleep(Duration::from_millis(delay_ms)).await;
            agent.say(late).await;
            assert_eq!(turn.await.unwrap().text, "hello");
        }
    });
}

#[test]
fn the_wait_for_late_updates_is_bounded() {
    on_paused_clock(async {
        let (session, mut agent) = open().await;
        let (turn, prompt) = agent.prompted_with(&session, TurnOptions::default()).await;
        agent.end_turn(&prompt).await;
        let (outcome, ()) = join!(turn.into_future(), async {
            for _ in 0..500 {
                agent.say("x").await;
                sleep(Duration::from_millis(20)).await;
            }
        });
        let (in_turn, after) = (outcome.unwrap().text, text_of(&session.take_idle_updates()));
        assert!(!in_turn.is_empty() && !after.is_empty());
        assert_eq!(in_turn.len() + after.len(), 500);
    });
}

#[test]
fn updates_between_turns_are_applied_and_kept() {
    on_each_runtime(async || {
        let (client, mut agent) = connect(Client::builder(), json!({})).await;
        let (session, ()) = join!(client.new_session(), async {
            let request = agent.expect("session/new").await;
            let commands = json!([{"name": "review", "description": ""}]);
            let update = json!({"sessionUpdate": "available_commands_update", "availableCommands": commands});
            agent.update(update).await;
            agent.reply(&request, json!({"sessionId": "s"})).await;
        });
        let session = session.unwrap();
        assert_eq!(session.settings().commands()[0].name, "review");
        assert_eq!(session.take_idle_updates().len(), 1);

        let (turn, prompt) = agent.prompted(&session).await;
        agent.end_turn(&prompt).await;
        turn.await.unwrap();
        agent.say("background").await;
        drop(agent);
        assert_eq!(text_of(&[session.next_idle_update().await.unwrap()]), "background");
        assert!(session.next_idle_update().await.is_none());
    });
}

#[test]
fn an_empty_turn_is_marked_and_prose_is_not_judged() {
    on_each_runtime(async || {
        for (text, empty) in [(None, true), (Some(""), true), (Some("Error: 429"), false)] {
            let mut run = running().await;
            run.agent.update(json!({"sessionUpdate": "usage_update", "used": 1, "size": 2})).await;
            if let Some(text) = text {
                run.agent.say(text).await;
            }
            assert_eq!(run.finish().await.1.empty, empty, "{text:?}");
        }
    });
}

#[test]
fn the_reason_hidden_in_an_error_is_shown() {
    on_each_runtime(async || {
        for data in
            [json!({"details": "quota"}), json!("quota"), json!({"error": {"message": "quota"}})]
        {
            let mut run = running().await;
            let error = json!({"code": -32603, "message": "Internal error", "data": data});
            run.agent.send(json!({"id": run.prompt["id"], "error": error})).await;
            let failed = run.turn.await.unwrap_err();
            assert!(failed.to_string().contains("quota"), "{failed}");
        }
    });
}

#[test]
fn a_stall_is_shown_and_ends_a_turn_only_on_request() {
    on_paused_clock(async {
        let (session, mut agent) = open().await;
        let (turn, prompt) = agent.prompted(&session).await;
        agent.say("a").await;
        sleep(60 * MINUTE).await;
        assert_eq!(session.silent_for(), 60 * MINUTE);
        agent.end_turn(&prompt).await;
        assert!(!turn.await.unwrap().cancelled);

        let options = TurnOptions { silence_limit: Some(MINUTE), ..prompt_end() };
        let (turn, prompt) = agent.prompted_with(&session, options).await;
        sleep(MINUTE / 2).await;
        agent.say("b").await;
        let last_heard = Instant::now();
        agent.expect("session/cancel").await;
        assert_eq!(last_heard.elapsed(), MINUTE);
        agent.end_turn(&prompt).await;
        let failed = turn.await.unwrap_err();
        assert!(matches!(failed.error, Error::Silent(MINUTE)), "{failed}");
        assert_eq!(failed.partial.text, "b");
    });
}

#[test]
fn silence_does_not_count_while_a_person_is_asked() {
    on_paused_clock(async {
        let slow = Permissions::custom(async |_| {
            sleep(10 * MINUTE).await;
            Answer::Approve
        });
        let (session, mut agent) = open_with(Client::builder().permissions(slow)).await;
        let options = TurnOptions { silence_limit: Some(MINUTE), ..prompt_end() };
        let (turn, prompt) = agent.prompted_with(&session, options).await;
        assert!(agent.may(tool("edit", "Edit")).await);
        sleep(MINUTE / 2).await;
        agent.end_turn(&prompt).await;
        assert!(!turn.await.unwrap().cancelled);
    });
}

#[test]
fn a_turn_past_its_timeout_fails_whatever_the_agent_then_says() {
    on_paused_clock(async {
        let (session, mut agent) = open().await;
        let options = TurnOptions { timeout: Some(MINUTE), ..prompt_end() };
        let (turn, prompt) = agent.prompted_with(&session, options).await;
        agent.expect("session/cancel").await;
        agent.end_turn(&prompt).await;
        std::assert_matches!(turn.await.unwrap_err().error, Error::Timeout { after: MINUTE, .. });
    });
}

#[test]
fn each_set_up_step_has_its_own_deadline_and_is_named() {
    on_paused_clock(async {
        let ((reader, writer), _silent) = agent::pair();
        let error = Client::builder().connect(reader, writer).await.unwrap_err();
        assert_eq!(error.to_string(), "initialize got no answer within 300000 ms");

        let ((reader, writer), far) = agent::pair();
        let mut agent = Fake::new(far);
        let connecting = Client::builder().step_timeout(Some(MINUTE)).connect(reader, writer);
        let (client, _) = join!(connecting, async {
            sleep(MINUTE / 2).await;
            agent.answer("initialize", json!({})).await
        });
        let start = Instant::now();
        let error = client.unwrap().new_session().await.unwrap_err();
        assert_eq!(error.to_string(), "session/new got no answer within 60000 ms");
        assert_eq!(start.elapsed(), MINUTE);
    });
}

#[test]
fn death_delivers_what_came_and_fails_all_that_is_open() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let (mut turn, _) = agent.prompted(&session).await;
        let (changed, ()) = join!(session.set_mode("plan"), async move {
            agent.expect("session/set_mode").await;
            agent.say("so far").await;
        });
        std::assert_matches!(changed, Err(Error::Disconnected(_)));
        assert_eq!(text_of(&fake::read_all(&mut turn).await), "so far");
        let failed = turn.await.unwrap_err();
        assert!(matches!(failed.error, Error::Disconnected(_)) && failed.partial.acted);
        std::assert_matches!(session.run("again").await.unwrap_err().error, Error::Disconnected(_));
    });
}

#[test]
fn tool_calls_are_merged_by_id() {
    on_each_runtime(async || {
        let mut run = running().await;
        for mut update in [
            json!({"toolCallId": "a", "title": "Look", "kind": "read", "rawInput": {"p": 1}}),
            json!({"toolCallId": "never announced", "status": "failed"}),
            json!({"toolCallId": "a", "title": null, "status": "completed"}),
            json!({"toolCallId": "a", "rawOutput": 2}),
        ] {
            update["sessionUpdate"] = "tool_call_update".into();
            run.agent.update(update).await;
        }
        let (updates, _) = run.finish().await;
        let [_, Update::ToolCall(stray), _, Update::ToolCall(last)] = &updates[..] else {
            panic!("{updates:?}")
        };
        assert_eq!((stray.label(), stray.is_finished()), ("never announced", true));
        assert_eq!((last.label(), last.kind(), last.is_finished()), ("Look", ToolKind::Read, true));
        assert_eq!((last.input.as_str(), last.output.as_str()), (r#"{"p":1}"#, "2"));
    });
}

#[test]
fn usage_that_is_not_given_is_unknown_and_never_zero() {
    on_each_runtime(async || {
        let only_input = Some(Usage { input: Some(7), ..Usage::default() });
        for (result, usage) in [
            (json!({}), None),
            (json!({"usage": {"inputTokens": null}}), None),
            (json!({"usage": {"inputTokens": 7}}), only_input),
            (json!({"_meta": {"usage": {"input_tokens": 7}}}), only_input),
            (json!({"_meta": {"quota": {"token_count": {"input_tokens": 7}}}}), only_input),
        ] {
            let mut run = running().await;
            run.agent.reply(&run.prompt, result).await;
            let outcome = run.turn.await.unwrap();
            assert_eq!((outcome.usage, outcome.cost), (usage, None));
        }
    });
}

#[test]
fn a_cumulative_cost_is_not_added_up() {
    on_each_runtime(async || {
        let mut run = running().await;
        for amount in [1, 3] {
            let cost = json!({"amount": amount, "currency": "USD"});
            run.agent.update(json!({"sessionUpdate": "usage_update", "cost": cost})).await;
        }
        assert_eq!(run.finish().await.1.cost.unwrap().to_string(), "3 USD");
    });
}

#[test]
fn a_second_turn_is_busy_and_leaves_the_first_alone() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let (first, prompt) = agent.prompted(&session).await;
        std::assert_matches!(session.run("too").await.unwrap_err().error, Error::Busy);
        agent.sync().await;
        agent.end_turn(&prompt).await;
        let outcome = first.await.unwrap();
        assert_eq!((outcome.stop_reason, outcome.cancelled), (StopReason::EndTurn, false));
    });
}

#[test]
fn content_that_the_agent_does_not_take_is_not_sent() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let image = ContentBlock::Image(ImageContent::new("", "image/png"));
        let failed = session.run(vec![image]).await.unwrap_err();
        std::assert_matches!(failed.error, Error::UnsupportedContent { kind: "image", .. });
        agent.sync().await;
    });
}
