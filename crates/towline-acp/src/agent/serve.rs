use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::{Agent, Result, Session};
use crate::RpcError;
use crate::schema::{ClientCapabilities, PromptResponse, SessionId, StopReason};
use crate::wire::{self, Closed, Frame, Kind, Peer, Workers};

/// How long open requests get to finish, and their answers to be written, once the input ends.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// One end of a [`pair`]: what it reads, and what it writes.
pub type Pipe = (DuplexStream, DuplexStream);

/// Two connected ends in memory, for a client and an agent in one process.
pub fn pair() -> (Pipe, Pipe) {
    let (there, back) = (tokio::io::duplex(256 << 10), tokio::io::duplex(256 << 10));
    ((back.0, there.0), (there.1, back.1))
}

/// Serves `agent` on this process's stdin and stdout until the input ends. Write nothing else to
/// stdout.
pub async fn serve_stdio(agent: impl Agent) -> Result<(), Closed> {
    serve(agent, tokio::io::stdin(), tokio::io::stdout()).await
}

/// Serves `agent` on any byte stream until the input ends. Running turns are then cancelled.
pub async fn serve(
    agent: impl Agent,
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<(), Closed> {
    let (peer, mut inbox) = wire::connect(reader, writer, wire::Options::default());
    let mut workers = Workers::new(peer.clone());
    let server = Arc::new(Server {
        agent,
        peer,
        client: Arc::default(),
        turns: Mutex::default(),
        gone: CancellationToken::new(),
    });
    let closed = loop {
        match inbox.next().await {
            Ok(frame) => server.dispatch(frame, &mut workers).await,
            Err(closed) => break closed,
        }
    };
    server.gone.cancel();
    let _ = tokio::time::timeout(WIND_DOWN, workers.finish()).await;
    drop(workers);
    server.peer.outbox().close();
    let _ = tokio::time::timeout(WIND_DOWN, server.peer.outbox().ended()).await;
    if let Closed::Ended = closed { Ok(()) } else { Err(closed) }
}

struct Server<A> {
    agent: A,
    peer: Peer,
    client: Arc<OnceLock<ClientCapabilities>>,
    /// For each session with a turn: what cancels its turns, and how many there are.
    turns: Mutex<HashMap<SessionId, (CancellationToken, usize)>>,
    gone: CancellationToken,
}

/// Keeps a turn cancellable for as long as it lives.
struct Running<A>(Arc<Server<A>>, Session);

impl<A> Drop for Running<A> {
    fn drop(&mut self) {
        let mut turns = self.0.turns.lock();
        if let Some((_, count)) = turns.get_mut(&self.1.id) {
            *count -= 1;
            if *count == 0 {
                turns.remove(&self.1.id);
            }
        }
    }
}

impl<A: Agent> Server<A> {
    async fn dispatch(self: &Arc<Self>, frame: Frame, workers: &mut Workers) {
        let id = SessionId::new(frame.params().get("sessionId").string().unwrap_or_default());
        if frame.is("session/cancel") || frame.is("session/close") {
            self.cancel(&id);
        }
        if frame.kind() != Kind::Request {
            return;
        }
        let (server, request) = (Arc::clone(self), frame.clone());
        if frame.is("session/prompt") {
            // Entered here, in wire order, so that a cancel right behind the prompt finds it.
            let running = self.enter_turn(id);
            workers.answer(&frame, async move { server.prompt(&request, running).await }).await;
        } else {
            let (announcer, opening, opened) = (Arc::clone(self), frame.clone(), id.clone());
            let work = async move { server.answer(&request, id).await };
            let announce =
                move |result: &Value| announcer.announce_commands(&opening, opened, result);
            workers.answer_then(&frame, work, announce).await;
        }
    }

    fn session(&self, id: SessionId, cancel: CancellationToken) -> Session {
        let (peer, client) = (self.peer.clone(), Arc::clone(&self.client));
        Session { id, peer, client, cancel, heard_cancel: Arc::default() }
    }

    fn enter_turn(self: &Arc<Self>, id: SessionId) -> Running<A> {
        let mut turns = self.turns.lock();
        let (cancel, count) = turns.entry(id.clone()).or_insert((self.gone.child_token(), 0));
        *count += 1;
        Running(Arc::clone(self), self.session(id, cancel.clone()))
    }

    fn cancel(&self, id: &SessionId) {
        if let Some((cancel, _)) = self.turns.lock().get_mut(id) {
            std::mem::replace(cancel, self.gone.child_token()).cancel();
        }
        self.agent.cancel(id);
    }

    async fn prompt(&self, request: &Frame, running: Running<A>) -> Result<PromptResponse> {
        let session = &running.1;
        let result = self.agent.prompt(params(request)?, session.clone()).await;
        // A prompt piped in with the end of the input right behind it may still run to its end.
        let by_client = session.cancel.is_cancelled() && !self.gone.is_cancelled();
        if !by_client && !session.heard_cancel.load(Ordering::Relaxed) {
            return result;
        }
        let mut response = result.unwrap_or(PromptResponse::new(StopReason::Cancelled));
        response.stop_reason = StopReason::Cancelled;
        Ok(response)
    }

    async fn answer(&self, request: &Frame, id: SessionId) -> Result<Value> {
        let (agent, method) = (&self.agent, request.method());
        match &*method {
            "initialize" => {
                let capabilities = request.params().get("clientCapabilities").decode();
                let _ = self.client.set(capabilities.unwrap_or_default());
                value(agent.initialize(params(request)?).await)
            }
            "authenticate" => value(agent.authenticate(params(request)?).await),
            "session/new" => value(agent.new_session(params(request)?).await),
            "session/load" => {
                let session = self.session(id.clone(), self.gone.clone());
                value(agent.load_session(params(request)?, session).await)
            }
            "session/resume" => value(agent.resume_session(params(request)?).await),
            "session/fork" => value(agent.fork_session(params(request)?).await),
            "session/list" => value(agent.list_sessions(params(request)?).await),
            "session/close" => value(agent.close_session(params(request)?).await),
            "session/set_mode" => value(agent.set_mode(params(request)?).await),
            "session/set_config_option" => value(agent.set_config_option(params(request)?).await),
            "session/set_model" => {
                let model = request.params().get("modelId").try_decode();
                let model = model.map_err(RpcError::invalid_params)?;
                agent.set_model(id.clone(), model).await.map(|()| json!({}))
            }
            _ => agent.extension(&method, params(request)?).await,
        }
    }

    /// Follows the answer, since a client may drop updates for an id that it has yet to learn.
    fn announce_commands(&self, request: &Frame, id: SessionId, result: &Value) {
        if ["session/new", "session/load", "session/resume", "session/fork"]
            .iter()
            .any(|m| request.is(m))
        {
            let id = result["sessionId"].as_str().map_or(id, SessionId::new);
            let commands = self.agent.available_commands(&id);
            if !commands.is_empty() {
                self.session(id, self.gone.clone()).announce_commands(commands);
            }
        }
    }
}

fn params<T: DeserializeOwned>(request: &Frame) -> Result<T> {
    match request.params().present() {
        Some(params) => params.try_decode(),
        None => serde_json::from_str("{}"),
    }
    .map_err(RpcError::invalid_params)
}

fn value(result: Result<impl Serialize>) -> Result<Value> {
    serde_json::to_value(result?).map_err(RpcError::internal)
}
