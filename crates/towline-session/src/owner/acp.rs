//! Standard ACP on an owner's socket, and the watch that goes with it.
//!
//! The socket is one session, named by its record id. Every client that has opened it gets every
//! turn's updates, each from its own place in the journal.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use towline_acp::json::Json;
use towline_acp::wire::Frame;
use towline_acp::{Mode, RpcError};
use towline_model::{Cursor, Event, Failure, Note, RECAP_MARK, Report, Role};

use super::protocol::{self, Control, Job, Setting, Submit, to_rpc};
use super::serve::Caller;
use super::shell::Request;
use crate::journal::Reader;
use crate::store::StoreError;

/// Sends one client the session's events, as fast as it reads them.
#[derive(Default)]
pub(super) struct Feed {
    state: Mutex<FeedState>,
    started: Notify,
}

#[derive(Default)]
struct FeedState {
    /// Handed to [`Feed::run`] once.
    reader: Option<Reader>,
    /// `Some(true)` sends `_towline/event`, and `Some(false)` sends `session/update`.
    as_events: Option<bool>,
    /// This client's prompts, answered once their updates have been sent.
    prompts: HashMap<String, oneshot::Sender<Report>>,
}

impl Feed {
    /// Returns whether it was not running already.
    fn start(&self, reader: Reader, as_events: bool) -> bool {
        let mut state = self.state.lock();
        let first = state.as_events.is_none();
        if first {
            (state.reader, state.as_events) = (Some(reader), Some(as_events));
            self.started.notify_one();
        }
        first
    }

    pub(super) fn own_prompts(&self) -> Vec<String> {
        self.state.lock().prompts.keys().cloned().collect()
    }

    /// Ends once the owner is leaving and all has been sent.
    pub(super) async fn run(&self, caller: &Caller, leaving: &CancellationToken) {
        let mut advanced = caller.recorder.subscribe();
        leaving.run_until_cancelled(self.started.notified()).await;
        let Some(mut reader) = self.state.lock().reader.take() else { return };
        loop {
            let last_round = leaving.is_cancelled();
            match reader.next() {
                Ok(Some(event)) => {
                    tokio::task::coop::consume_budget().await;
                    caller.peer.room().await;
                    self.send(caller, &reader, &event);
                }
                Ok(None) if last_round => break,
                Ok(None) => {
                    leaving.run_until_cancelled(advanced.changed()).await;
                }
                Err(error) => {
                    let fatal = matches!(error, StoreError::Io { .. });
                    let _ = caller
                        .peer
                        .notify(protocol::DROPPED, json!({"failure": Failure::from(error)}));
                    if fatal {
                        break;
                    }
                }
            }
        }
        self.state.lock().prompts.clear();
    }

    fn send(&self, caller: &Caller, reader: &Reader, event: &Event) {
        let mut state = self.state.lock();
        let id = caller.recorder.files().id();
        let cursor = || reader.cursor().encode(id);
        match event {
            _ if state.as_events == Some(true) => {
                let _ =
                    caller.peer.notify(protocol::EVENT, event.view(&cursor(), reader.request_id()));
            }
            Event::Message(frame) if frame.is("session/update") => {
                send_update(caller, Some(cursor()), frame.params().get("update"))
            }
            Event::Message(frame) if frame.is("session/prompt") => {
                let mine = reader.request_id().is_some_and(|turn| state.prompts.contains_key(turn));
                let blocks = frame.params().get("prompt").items();
                for block in
                    blocks.filter(|block| !mine && !block.get("_meta").get(RECAP_MARK).exists())
                {
                    send_update(
                        caller,
                        Some(cursor()),
                        json!({"sessionUpdate": "user_message_chunk", "content": block}),
                    );
                }
            }
            _ => {}
        }
        if let Event::Aside(aside) = event
            && let Note::Ended { report, .. } = &aside.note
            && let Some(waiting) =
                aside.request_id.as_ref().and_then(|turn| state.prompts.remove(turn))
        {
            let _ = waiting.send(report.clone());
        }
    }
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a, T> {
    session_id: &'a str,
    update: T,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

fn send_update(caller: &Caller, cursor: Option<String>, update: impl serde::Serialize) {
    let meta = cursor.map(|cursor| json!({"towline/cursor": cursor}));
    let _ = caller.peer.notify(
        "session/update",
        Notification { session_id: caller.recorder.files().id(), update, meta },
    );
}

pub(super) async fn answer(caller: &Caller, request: &Frame) -> Result<Value, RpcError> {
    let (files, params, method) = (caller.recorder.files(), request.params(), request.method());
    let text = |key| {
        params
            .get(key)
            .string()
            .ok_or_else(|| RpcError::invalid_params(format_args!("{key} must be a string")))
    };
    if let Some(other) = params.get("sessionId").str().filter(|id| id != files.id()) {
        return Err(RpcError::not_found(other));
    }
    let follow_from_now =
        || caller.feed.start(Reader::at(files, &caller.recorder.position()), false);
    let setting = match &*method {
        "initialize" => return Ok(greeting(caller)),
        "session/new" | "session/resume" | "session/load" => {
            // Without a pause, so that the history ends exactly where the feed begins.
            let history = caller.recorder.read(|record| record.conversation.entries());
            for entry in history.iter().filter(|_| method == "session/load") {
                let kind = if entry.role == Role::User {
                    "user_message_chunk"
                } else {
                    "agent_message_chunk"
                };
                send_update(
                    caller,
                    None,
                    json!({"sessionUpdate": kind, "content": {"type": "text", "text": entry.text}}),
                );
            }
            follow_from_now();
            return Ok(json!({"sessionId": files.id(), "configOptions": config_options(caller)}));
        }
        "session/prompt" => {
            follow_from_now();
            return prompt(caller, params).await;
        }
        protocol::WATCH => {
            let cursor =
                params.get("cursor").str().map(|cursor| Cursor::decode(&cursor, files.id()));
            let reader = cursor
                .transpose()
                .map_err(StoreError::from)
                .and_then(|cursor| Reader::after(files, cursor));
            let started = caller.feed.start(reader.map_err(|error| to_rpc(error.into()))?, true);
            return started.then(|| json!({})).ok_or_else(|| {
                RpcError::invalid_params("this connection already follows the session")
            });
        }
        "session/set_mode" => Setting::Mode(text("modeId")?),
        "session/set_model" => Setting::Model(text("modelId")?),
        "session/set_config_option" => Setting::Option(
            text("configId")?,
            text("value").unwrap_or_else(|_| params.get("value").raw().into()),
        ),
        _ => return Err(RpcError::method_not_found(&method)),
    };
    caller.ask(|reply| Request::Control(Control { setting, timeout_ms: None }, reply)).await?;
    Ok(if method == "session/set_config_option" {
        json!({"configOptions": config_options(caller)})
    } else {
        json!({})
    })
}

fn config_options(caller: &Caller) -> Value {
    caller
        .recorder
        .read(|record| record.tail.acpx.config_options.json().decode::<Vec<Value>>())
        .unwrap_or_default()
        .into()
}

fn greeting(caller: &Caller) -> Value {
    let accepted = caller
        .recorder
        .read(|r| r.head.agent_capabilities.json().get("promptCapabilities").decode::<Value>());
    json!({
        "protocolVersion": 1,
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": accepted.filter(Value::is_object).unwrap_or_else(|| json!({})),
            "sessionCapabilities": {"resume": {}},
        },
        "agentInfo": {"name": "towline", "version": env!("CARGO_PKG_VERSION")},
        "authMethods": [],
        "_meta": {"towline/protocol": protocol::VERSION},
    })
}

/// An ACP client decides every permission itself.
async fn prompt(caller: &Caller, params: Json<'_>) -> Result<Value, RpcError> {
    let request_id = uuid::Uuid::new_v4().to_string();
    let prompt = params.get("prompt").try_decode().map_err(RpcError::invalid_params)?;
    let job = Job { request_id: request_id.clone(), prompt, mode: Mode::AskAll, ..Job::default() };
    let submit = Box::new(Submit { job, can_ask: true, any_mcp: true, ..Submit::default() });
    let (waiting, ended) = oneshot::channel();
    caller.feed.state.lock().prompts.insert(request_id.clone(), waiting);
    let accepted = caller.ask(|reply| Request::Submit(submit, caller.peer.clone(), reply)).await;
    accepted.inspect_err(|_| drop(caller.feed.state.lock().prompts.remove(&request_id)))?;
    let report = ended.await.unwrap_or_else(|_| protocol::leaving().into());
    let stop_reason = if report.was_cancelled() { "cancelled" } else { &report.stop_reason };
    report
        .failure
        .clone()
        .map_or_else(|| Ok(json!({"stopReason": stop_reason})), |failure| Err(to_rpc(failure)))
}
