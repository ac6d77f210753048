//! One odd frame costs that frame at most.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::join;
use towline_acp::wire::{Closed, Frame, Tap};
use towline_acp::{Client, Error, StopReason, Update, agent, wire};

use crate::fake::{Fake, chunk, connect, open, open_with, running, running_with};
use crate::runtime::on_each_runtime;

#[test]
fn noise_loses_no_frame_and_gets_no_answer() {
    on_each_runtime(async || {
        let mut run = running().await;
        let noise: [&[u8]; 9] = [
            b"Migrating database...",
            b"42",
            b"",
            b"null",
            b"[1,2]",
            b"\xff\xfe\x00",
            br#"{"jsonrpc":"2.0","method":"#,
            br#"{"level":"info","method":"GET","id":1}"#,
            br#"sent: {"jsonrpc":"2.0","id":2,"result":{"stopReason":"refusal"}}"#,
        ];
        for line in noise {
            run.agent.write([line, b"\n"].concat()).await;
            run.agent.say("a").await;
        }
        run.agent.write("\x1b[2Kno line end.").await;
        run.agent.say("b").await;
        run.agent.sync().await;
        let (_, outcome) = run.finish().await;
        assert_eq!((&*outcome.text, outcome.stop_reason), ("aaaaaaaaab", StopReason::EndTurn));
    });
}

#[test]
fn a_short_tail_of_noise_explains_a_failed_start() {
    on_each_runtime(async || {
        let ((reader, writer), far) = agent::pair();
        let mut agent = Fake::new(far);
        agent.write("chatter\n".repeat(10_000) + "Please log in first\n").await;
        agent.output.shutdown().await.unwrap();
        let error = Client::builder().connect(reader, writer).await.unwrap_err().to_string();
        assert!(error.ends_with("Please log in first") && error.len() < 4096, "{error}");
    });
}

#[test]
fn broken_encoding_is_replaced_and_the_frame_kept() {
    on_each_runtime(async || {
        let cases: [(&[u8], &str); 5] = [
            (br"ok \ud83d", "ok \u{fffd}"),
            (br"\ude00 ok", "\u{fffd} ok"),
            (br"\ud83d\ud83d\ude00", "\u{fffd}\u{1f600}"),
            (br"\\ud83d", r"\ud83d"),
            (b"cut \xf0\x9f", "cut \u{fffd}"),
        ];
        for (sent, read) in cases {
            let mut run = running().await;
            let line = run.agent.update_line(chunk("@"));
            let (before, after) = line.split_once('@').unwrap();
            run.agent.write([before.as_bytes(), sent, after.as_bytes()].concat()).await;
            assert_eq!(run.finish().await.1.text, read);
        }
    });
}

#[test]
fn lines_end_at_line_feeds_alone_wherever_reads_end() {
    on_each_runtime(async || {
        let mut run = running().await;
        let text = "a\u{2028}b\u{2029}c\u{85}d\u{1f680}";
        for byte in run.agent.update_line(chunk(text)).replace('\n', "\r\n").bytes() {
            run.agent.write([byte]).await;
            tokio::task::yield_now().await;
        }
        let last = json!({"id": run.prompt["id"], "result": {"stopReason": "end_turn"}});
        run.agent.write(last.to_string()).await;
        drop(run.agent);
        assert_eq!(run.turn.await.unwrap().text, text);
    });
}

#[test]
fn a_nine_mebibyte_line_arrives_whole() {
    on_each_runtime(async || {
        let (mut run, text) = (running().await, "x".repeat(9 << 20));
        let line = run.agent.update_line(chunk("@")).replace('@', &text);
        run.agent.write(line).await;
        assert!(run.finish().await.1.text == text);
    });
}

#[test]
fn a_line_past_the_limit_fails_and_names_the_setting() {
    on_each_runtime(async || {
        for ending in ["", "\n"] {
            let mut run = running_with(Client::builder().frame_limit(1000)).await;
            run.agent.say("kept").await;
            run.agent.write("x".repeat(1001) + ending).await;
            let failed = run.turn.await.unwrap_err();
            assert!(failed.to_string().contains("frame limit of 1000 bytes"), "{failed}");
            assert_eq!(failed.partial.text, "kept");
            let Error::Disconnected(lost) = failed.error else { panic!("{failed}") };
            std::assert_matches!(lost.ending.cause, Closed::FrameTooLarge { limit: 1000 });
        }
    });
}

#[test]
fn ids_are_echoed_unchanged_and_mean_nothing_in_the_other_direction() {
    on_each_runtime(async || {
        let mut run = running().await;
        for id in [json!("7f-a1"), json!("7"), json!(""), json!(-1), run.prompt["id"].clone()] {
            run.agent.send(json!({"id": id, "method": "vendor/x"})).await;
            assert_eq!(run.agent.next().await["id"], id);
        }
        // An id that was never used, and one that is no longer open.
        for id in [999, 0] {
            run.agent.send(json!({"id": id, "result": {"stopReason": "refusal"}})).await;
        }
        assert_eq!(run.finish().await.1.stop_reason, StopReason::EndTurn);
    });
}

#[derive(Default)]
struct Recorder(Mutex<String>);

impl Tap for Recorder {
    fn frame(&self, _: wire::Direction, frame: &Frame) {
        self.0.lock().unwrap().push_str(frame.as_str());
    }
}

#[test]
fn unknown_values_are_passed_on_unchanged() {
    on_each_runtime(async || {
        let recorder = Arc::new(Recorder::default());
        let mut run = running_with(Client::builder().tap(recorder.clone())).await;
        let weather = json!({"sessionUpdate": "weather", "sky": {"z": 1, "a": [null]}});
        run.agent.update(weather.clone()).await;
        let call = json!({"sessionUpdate": "tool_call", "toolCallId": "t", "kind": "warp", "status": "paused"});
        run.agent.update(call).await;
        run.agent.reply(&run.prompt, json!({"stopReason": "bored", "vendor": 1})).await;

        let Some(Update::Unknown(update)) = run.turn.next().await else { panic!() };
        assert_eq!(update.as_str(), weather.to_string());
        let Some(Update::ToolCall(call)) = run.turn.next().await else { panic!() };
        assert_eq!((call.raw_kind.as_deref(), call.status()), (Some("warp"), None));
        let outcome = run.turn.await.unwrap();
        assert_eq!(outcome.stop_reason, StopReason::Other("bored".into()));
        assert_eq!(outcome.result.json().get("vendor").number(), Some(1));
        assert!(recorder.0.lock().unwrap().contains(run.agent.update_line(weather).trim_end()));
    });
}

#[test]
fn null_missing_and_mistyped_fields_cost_only_themselves() {
    on_each_runtime(async || {
        let hello = json!({"agentCapabilities": {"loadSession": true}, "authMethods": 7});
        let (client, mut agent) = connect(Client::builder(), hello).await;
        let (session, params) =
            join!(client.load_session("s"), agent.answer("session/load", json!(null)));
        assert_eq!(params["mcpServers"], json!([]));

        let (turn, prompt) = agent.prompted(&session.unwrap()).await;
        for params in [json!(null), json!([]), json!({"sessionId": "s", "update": 3})] {
            agent.send(json!({"method": "session/update", "params": params})).await;
        }
        agent.update(json!({"sessionUpdate": "agent_message_chunk", "content": null})).await;
        agent.update(json!({"sessionUpdate": "tool_call", "title": 5, "content": "x"})).await;
        agent.send(json!({"method": "session/update", "params": {"update": chunk("ok")}})).await;
        agent.reply(&prompt, json!(null)).await;
        let outcome = turn.await.unwrap();
        assert_eq!((&*outcome.text, outcome.stop_reason), ("ok", StopReason::Unknown));
    });
}

#[test]
fn unknown_requests_are_refused_and_unknown_notifications_ignored() {
    on_each_runtime(async || {
        let (_session, mut agent) = open().await;
        for method in ["vendor/todo", "_vendor/todo", "session/update", "fs/delete"] {
            agent.send(json!({"method": method})).await;
            assert_eq!(agent.call(method, json!({})).await["error"]["code"], -32601);
        }
    });
}

#[test]
fn reading_goes_on_while_a_person_decides() {
    on_each_runtime(async || {
        let undecided = towline_acp::Permissions::custom(|_| std::future::pending());
        let (session, mut agent) = open_with(Client::builder().permissions(undecided)).await;
        let (turn, prompt) = agent.prompted(&session).await;
        let params = json!({"toolCall": {}, "options": crate::fake::yes_or_no()});
        agent.request("session/request_permission", params).await;
        let (outcome, ()) = join!(turn.into_future(), async {
            for _ in 0..32 {
                agent.say(&"x".repeat(1 << 16)).await;
            }
            agent.end_turn(&prompt).await;
        });
        assert_eq!(outcome.unwrap().text.len(), 2 << 20);
        assert_eq!(agent.next().await["result"]["outcome"]["outcome"], "cancelled");
    });
}
