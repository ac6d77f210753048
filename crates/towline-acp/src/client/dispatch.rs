//! Routes what the agent sends to the session that it is about.

use std::sync::Arc;

use serde_json::json;

use super::gate::Gate;
use super::state::TurnState;
use super::{Shared, files};
use crate::RpcError;
use crate::wire::{Closed, Frame, Inbox, Kind, Workers};

pub(super) async fn run(shared: &Arc<Shared>, inbox: &mut Inbox) -> Closed {
    let mut workers = Workers::new(shared.peer.clone());
    loop {
        let frame = match inbox.next().await {
            Ok(frame) => frame,
            Err(closed) => return closed,
        };
        if frame.kind() == Kind::Request {
            answer(shared, &mut workers, frame).await;
        } else if frame.is("session/update") {
            let full = shared.sessions.lock().deliver(&frame, inbox.arrived());
            if let Some(turn) = full {
                wait_for_consumer(shared, &turn).await;
            }
        }
    }
}

async fn wait_for_consumer(shared: &Shared, turn: &TurnState) {
    let mut open_calls = shared.open_calls.subscribe();
    // Its consumer may be reading another turn first, which a pause would hold up for good.
    let is_next_in_line = |turns: &usize| *turns > 1 && !turn.progress.lock().being_read;
    let mut open_turns = shared.open_turns.subscribe();
    tokio::select! {
        biased;
        _ = open_turns.wait_for(is_next_in_line) => {}
        _ = open_calls.wait_for(|count| *count > 0) => {}
        () = shared.stopping.cancelled() => {}
        () = turn.cancel.cancelled() => {}
        () = turn.room() => {}
    }
}

async fn answer(shared: &Arc<Shared>, workers: &mut Workers, request: Frame) {
    let method = request.method();
    let (frame, client) = (request.clone(), Arc::clone(shared));
    let gate = || Gate::new(shared, request.params());
    match &*method {
        "session/request_permission" => {
            workers.answer(&request, gate().answer_request(request.params())).await;
        }
        "fs/read_text_file" if shared.serves_files() => {
            workers.answer(&request, files::read(gate(), frame)).await;
        }
        "fs/write_text_file" if shared.serves_files() => {
            workers.answer(&request, files::write(gate(), frame)).await;
        }
        #[cfg(feature = "spawn")]
        "terminal/create"
        | "terminal/output"
        | "terminal/wait_for_exit"
        | "terminal/kill"
        | "terminal/release"
            if shared.serves_terminals() =>
        {
            workers.answer(&request, super::terminals::serve(client, gate(), frame)).await;
        }
        _ if client.family().required_extension().is_some_and(|(_, name)| name == method) => {
            client.peer.respond(request.id(), Ok(json!({})));
        }
        _ => client.peer.refuse(request.id(), &RpcError::method_not_found(&method)),
    }
}
