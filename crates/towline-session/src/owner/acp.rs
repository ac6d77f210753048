//! Standard ACP on an owner's socket, and the watch that goes with it.
//!
//! The socket is one session, named by its record id. Every client that has opened it gets every
//! turn's updates, each from its own place in the journal.

use serde_json::{Value, json};
use towline_acp::json::Json;
use towline_acp::wire::Frame;
use towline_acp::{Mode, RpcError};
use towline_model::{CURSOR_MARK, Cursor, Role, Updates, acp_greeting};

use super::feed::Form;
use super::protocol::{self, Control, DENY_ALL_MARK, Job, Setting, Submit, to_rpc};
use super::requests::Request;
use super::serve::Caller;
use crate::journal::Reader;
use crate::store::{Record, StoreError};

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
    let setting = match &*method {
        "initialize" => {
            let accepted = caller.recorder.read(|record| record.head.prompt_capabilities());
            return Ok(acp_greeting(accepted, json!({"resume": {}})));
        }
        "session/new" | "session/resume" | "session/load" => {
            return join(caller, params.get("_meta").get(CURSOR_MARK), method == "session/load")
                .await;
        }
        "session/prompt" => return prompt(caller, params).await,
        protocol::WATCH => {
            let started =
                caller.feed.start(reader_after(caller, params.get("cursor"))?, Form::Events, 0);
            return started.map(|_| json!({})).ok_or_else(|| {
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
        json!({"configOptions": caller.recorder.read(Record::config_options)})
    } else {
        json!({})
    })
}

fn reader_after(caller: &Caller, cursor: Json<'_>) -> Result<Reader, RpcError> {
    let files = caller.recorder.files();
    let cursor = cursor.str().map(|cursor| Cursor::decode(&cursor, files.id())).transpose();
    let reader = cursor.map_err(StoreError::from).and_then(|cursor| Reader::after(files, cursor));
    reader.map_err(|error| to_rpc(error.into()))
}

/// Answers once the client has all after `cursor`, or with `replay` all that there is.
async fn join(caller: &Caller, cursor: Json<'_>, replay: bool) -> Result<Value, RpcError> {
    let (recorder, files) = (&caller.recorder, caller.recorder.files());
    let now = Reader::at(files, &recorder.position());
    let (end, resuming) = (now.cursor(), cursor.is_string());
    let reader = if resuming || replay { reader_after(caller, cursor)? } else { now };
    if replay && !resuming {
        retell_earlier(caller, reader.cursor());
    }
    let form = if resuming { Form::UpdatesAndEnds } else { Form::Updates };
    if let Some(caught_up) = caller.feed.start(reader, form, end.sequence) {
        let _ = caught_up.await;
    }
    if resuming {
        // The session's own agent may look on, and is asked nothing.
        let _ = caller.ask(|reply| Request::Return(caller.peer.clone(), reply)).await;
    }
    let options = recorder.read(Record::config_options);
    Ok(
        json!({"sessionId": files.id(), "configOptions": options, "_meta": {CURSOR_MARK: end.encode(files.id())}}),
    )
}

/// What a fork or an import began with is in its record, and not in its journal.
fn retell_earlier(caller: &Caller, cursor: Cursor) {
    let (files, updates) =
        (caller.recorder.files(), Updates::new(&caller.peer, caller.recorder.files().id()));
    let first_turn = Reader::after(files, None).ok().and_then(Reader::first_prompted_turn);
    for entry in caller.recorder.read(|record| record.entries_before(first_turn.as_deref())) {
        let kind =
            if entry.role == Role::User { "user_message_chunk" } else { "agent_message_chunk" };
        let update =
            json!({"sessionUpdate": kind, "content": {"type": "text", "text": entry.text}});
        updates.send(cursor, &update.to_string());
    }
}

/// An ACP client decides every permission itself. If it leaves, its questions wait in the inbox.
async fn prompt(caller: &Caller, params: Json<'_>) -> Result<Value, RpcError> {
    let now = Reader::at(caller.recorder.files(), &caller.recorder.position());
    caller.feed.start(now, Form::Updates, 0);
    let prompt = params.get("prompt").try_decode().map_err(RpcError::invalid_params)?;
    let mode =
        if params.get("_meta").get(DENY_ALL_MARK).is_true() { Mode::DenyAll } else { Mode::AskAll };
    let job = Job { mode, wait_for_approval: true, ..Job::default() }.with_prompt(prompt);
    let (id, ended) = (job.request_id.clone(), caller.feed.expect(&job.request_id));
    let submit =
        Box::new(Submit { job, can_ask: true, any_mcp: true, over_acp: true, ..Submit::default() });
    let accepted = caller.ask(|reply| Request::Submit(submit, caller.peer.clone(), reply)).await;
    accepted.inspect_err(|_| caller.feed.forget(&id))?;
    let report: towline_model::Report = ended.await.unwrap_or_else(|_| protocol::leaving().into());
    report.as_answer().map_err(to_rpc)
}
