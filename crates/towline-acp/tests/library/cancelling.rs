//! Every turn can be ended, and a cancellation reaches no other.

use serde_json::json;
use tokio::sync::mpsc;
use towline_acp::{Client, Error, Permissions, StopReason};

use crate::fake::{open, open_with, prompt_end, running, running_under, tool, yes_or_no};
use crate::runtime::{on_each_runtime, on_paused_clock};

#[test]
fn a_cancel_is_recorded_beside_whatever_the_agent_says() {
    on_each_runtime(async || {
        for reason in [StopReason::Cancelled, StopReason::EndTurn] {
            let (session, mut agent) = open().await;
            let (turn, prompt) = agent.prompted(&session).await;
            assert!(session.cancel());
            assert_eq!(agent.expect("session/cancel").await["params"], json!({"sessionId": "s"}));
            agent.say("last words").await;
            agent.reply(&prompt, json!({"stopReason": reason.as_str()})).await;
            let outcome = turn.await.unwrap();
            assert_eq!((outcome.cancelled, outcome.stop_reason), (true, reason));
            assert_eq!(outcome.text, "last words");
            assert!(!session.cancel());
        }
    });
}

#[test]
fn a_cancel_closes_open_questions_and_approves_no_more() {
    on_each_runtime(async || {
        let (asked, mut questions) = mpsc::unbounded_channel();
        let mut run = running_under(Permissions::approve_reads().ask(move |question| {
            asked.send(question).unwrap();
            std::future::pending()
        }))
        .await;
        let params = json!({"toolCall": tool("edit", "Edit"), "options": yes_or_no()});
        run.agent.request("session/request_permission", params).await;
        questions.recv().await.unwrap();
        run.turn.cancel();
        let frames = [run.agent.next().await, run.agent.next().await];
        assert!(frames.iter().any(|frame| frame["method"] == "session/cancel"));
        assert!(frames.iter().any(|frame| frame["result"]["outcome"]["outcome"] == "cancelled"));
        assert_eq!(run.agent.offer(tool("read", "Read"), yes_or_no()).await, "cancelled");
    });
}

#[test]
fn an_agent_that_ignores_a_cancel_is_stopped_and_gets_no_more_prompts() {
    on_paused_clock(async {
        let (session, mut agent) = open_with(Client::builder()).await;
        let (turn, _) = agent.prompted(&session).await;
        turn.cancel();
        std::assert_matches!(turn.await.unwrap_err().error, Error::CancelIgnored(_));
        assert!(session.client().is_closed());
        std::assert_matches!(session.run("next").await.unwrap_err().error, Error::Disconnected(_));
        agent.expect("session/cancel").await;
        assert!(agent.next().await.is_null());
    });
}

#[test]
fn dropping_a_turn_cancels_it() {
    on_each_runtime(async || {
        let mut run = running().await;
        drop(run.turn);
        run.agent.expect("session/cancel").await;
    });
}

#[test]
fn the_turn_after_a_dropped_one_waits_for_it_and_gets_none_of_it() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let (dropped, old_prompt) = agent.prompted(&session).await;
        drop(dropped);
        let next = session.run_with("next", prompt_end());
        std::assert_matches!(session.run("third").await.unwrap_err().error, Error::Busy);
        agent.expect("session/cancel").await;
        agent.say("old").await;
        agent.sync().await;
        agent.end_turn(&old_prompt).await;

        let prompt = agent.expect("session/prompt").await;
        agent.say("new").await;
        agent.end_turn(&prompt).await;
        let outcome = next.await.unwrap();
        assert_eq!((&*outcome.text, outcome.cancelled), ("new", false));
    });
}

#[test]
fn a_waiting_turn_that_is_cancelled_is_never_sent() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let (dropped, prompt) = agent.prompted(&session).await;
        drop(dropped);
        let next = session.run("next");
        session.cancel();
        agent.expect("session/cancel").await;
        agent.end_turn(&prompt).await;
        assert_eq!(next.await.unwrap().stop_reason, StopReason::Cancelled);
        agent.sync().await;
    });
}

#[test]
fn a_late_cancel_cannot_hit_the_next_turn() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let (mut first, prompt) = agent.prompted(&session).await;
        agent.end_turn(&prompt).await;
        assert!(first.next().await.is_none());
        let (second, prompt) = agent.prompted(&session).await;
        first.cancel();
        agent.sync().await;
        agent.end_turn(&prompt).await;
        assert!(!second.await.unwrap().cancelled);
    });
}
