//! A slow reader slows the writer, and neither loses anything nor waits for ever.

use std::time::Duration;

use serde_json::json;
use tokio::join;
use towline_acp::{Client, Update};

use crate::fake::{Fake, Running, open, open_with, prompt_end, read_all, running, text_of};
use crate::harness::Obedient;
use crate::runtime::{on_each_runtime, on_paused_clock};

/// Several times what the pipe and the queues hold.
const CHUNKS: usize = 1000;

fn numbered(index: usize) -> String {
    format!("{index:4096}")
}

fn whole_flood() -> String {
    (0..CHUNKS).map(numbered).collect()
}

async fn flood(agent: &mut Fake) {
    for index in 0..CHUNKS {
        agent.say(&numbered(index)).await;
    }
}

#[test]
fn a_stalled_consumer_pauses_the_agent_and_loses_nothing() {
    on_paused_clock(async {
        let Running { mut turn, prompt, mut agent } = running().await;
        let sent = std::cell::Cell::new(0);
        let sending = async {
            for index in 0..CHUNKS {
                agent.say(&numbered(index)).await;
                sent.set(index);
            }
            agent.end_turn(&prompt).await;
        };
        let ((), updates) = join!(sending, async {
            tokio::time::sleep(Duration::from_secs(3600)).await;
            assert!(sent.get() < CHUNKS / 4, "{} were sent", sent.get());
            read_all(&mut turn).await
        });
        assert!(text_of(&updates) == whole_flood());
    });
}

#[test]
fn a_call_from_inside_the_update_loop_is_answered_under_a_flood() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let (mut turn, prompt) = agent.prompted(&session).await;
        let consuming = async {
            let mut updates: Vec<Update> = turn.next().await.into_iter().collect();
            session.set_mode("plan").await.unwrap();
            updates.extend(read_all(&mut turn).await);
            updates
        };
        let (updates, ()) = join!(consuming, async {
            flood(&mut agent).await;
            agent.answer("session/set_mode", json!({})).await;
            agent.end_turn(&prompt).await;
        });
        assert!(text_of(&updates) == whole_flood());
    });
}

#[test]
fn turns_of_two_sessions_can_be_read_one_after_the_other() {
    on_each_runtime(async || {
        let (first, mut agent) = open().await;
        let second = agent.open(first.client(), "second", json!({})).await;
        let (first, first_prompt) = agent.prompted(&first).await;
        let (mut second, second_prompt) = agent.prompted(&second).await;
        let consuming = async { (first.await.unwrap().text, read_all(&mut second).await) };
        let ((first, second), ()) = join!(consuming, async {
            agent.session = "second";
            flood(&mut agent).await;
            agent.end_turn(&second_prompt).await;
            agent.session = "s";
            agent.say("first").await;
            agent.end_turn(&first_prompt).await;
        });
        assert!(first == "first" && text_of(&second) == whole_flood());
    });
}

#[test]
fn a_turn_with_a_stalled_consumer_can_be_cancelled() {
    on_paused_clock(async {
        let session = Client::builder().embed(Obedient).await.unwrap().new_session().await.unwrap();
        let mut turn = session.run("flood");
        // Ends only once the agent is paused.
        tokio::time::sleep(Duration::from_secs(1)).await;
        session.cancel();
        let streamed = text_of(&read_all(&mut turn).await);
        let outcome = turn.await.unwrap();
        assert!(outcome.cancelled && outcome.text == streamed);
    });
}

#[test]
fn both_sides_can_write_large_messages_at_once() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let large = "x".repeat(2 << 20);
        let mut turn = session.run_with(large.as_str(), prompt_end());
        let (updates, ()) = join!(read_all(&mut turn), async {
            // It reads nothing until all of this is written.
            tokio::io::AsyncBufReadExt::fill_buf(&mut agent.input).await.unwrap();
            agent.say(&large).await;
            agent.request("_vendor/x", json!({"padding": large})).await;
            agent.say(&large).await;
            let params = agent.answer("session/prompt", json!({})).await;
            assert!(params["prompt"][0]["text"] == large);
        });
        assert_eq!(text_of(&updates).len(), 2 * large.len());
    });
}

#[test]
fn only_the_newest_idle_updates_are_kept() {
    on_each_runtime(async || {
        let mut options = towline_acp::SessionOptions::new(".");
        options.idle_updates_kept = 64 << 10;
        let (session, mut agent) = open_with(Client::builder().session(options)).await;
        flood(&mut agent).await;
        agent.sync().await;
        let kept = text_of(&session.take_idle_updates());
        assert!(kept.len() <= 64 << 10 && kept.ends_with(&numbered(CHUNKS - 1)));
    });
}
