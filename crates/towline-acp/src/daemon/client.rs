use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, http};

use super::{Event, Fault, NAME, REVISION, Tool, marks};
use crate::RpcError;
use crate::json::Json;
use crate::wire::{self, Closed, Inbox, Kind, Peer, WebSocketLines, websocket_config};

const MCP_VERSION: &str = "2025-11-25";
const LARGEST_MESSAGE: usize = 256 << 20;
/// With this many unread, the daemon is no longer read.
const MOST_EVENTS: usize = 256;

/// Why a call to the daemon gave no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It could not be reached.
    #[error("cannot reach acpxd: {0}")]
    Connect(#[source] io::Error),
    /// It would not take the connection.
    #[error("acpxd refused the connection ({status}): {reason}")]
    Refused {
        /// The HTTP status.
        status: u16,
        /// What it said.
        reason: String,
    },
    /// It is not one that this client can work with. Nothing was run.
    #[error(
        "the daemon is {found}, which this client cannot work with; stop it (its pid is in \
         ~/.acpx/acpxd.lock) and start this release's acpxd. No session is disturbed by that"
    )]
    Incompatible {
        /// Its name and version.
        found: String,
    },
    /// The connection ended. A turn that was accepted goes on; `WaitForTurn` takes it up again.
    #[error("acpxd went away: {0}")]
    Disconnected(#[from] Closed),
    /// The tool failed.
    #[error("{message}")]
    Failed {
        /// What happened.
        message: String,
        /// Its codes.
        fault: Box<Fault>,
    },
    /// The daemon did not understand the call, or we did not understand its answer.
    #[error("acpxd and this client do not understand each other: {0}")]
    Protocol(String),
}

/// A connection to `acpxd`. Clones share it, and calls can run at once.
#[derive(Clone, Debug)]
pub struct Daemon {
    peer: Peer,
    version: Arc<str>,
    listeners: Arc<Listeners>,
    _reading: Arc<JoinSet<()>>,
}

/// The calls that stream, by their progress tokens.
#[derive(Debug, Default)]
struct Listeners {
    next: AtomicU64,
    open: Mutex<HashMap<u64, mpsc::Sender<Event>>>,
}

/// Tells the daemon that a call's answer is no longer wanted, unless it has come.
struct Call<'a> {
    daemon: &'a Daemon,
    token: u64,
    unanswered: Option<u64>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.daemon.listeners.open.lock().remove(&self.token);
        if let Some(id) = self.unanswered {
            let _ = self.daemon.peer.notify("notifications/cancelled", json!({"requestId": id}));
        }
    }
}

impl Daemon {
    /// To this user's daemon on this machine, which must be running.
    #[cfg(unix)]
    pub async fn local() -> Result<Self, Error> {
        let socket = std::env::home_dir().unwrap_or_default().join(super::SOCKET);
        let (reader, writer) =
            tokio::net::UnixStream::connect(socket).await.map_err(Error::Connect)?.into_split();
        Self::connect(reader, writer).await
    }

    /// To the daemon at `url`, such as `http://localhost:9090`. `https` takes the `tls` feature.
    pub async fn connect_to(url: &str, token: &str) -> Result<Self, Error> {
        let failed = |error: tungstenite::Error| match error {
            tungstenite::Error::Http(response) => Error::Refused {
                status: response.status().as_u16(),
                reason: String::from_utf8_lossy(response.body().as_deref().unwrap_or_default())
                    .trim()
                    .into(),
            },
            error => Error::Connect(io::Error::other(error)),
        };
        let base = url.trim_end_matches('/').trim_end_matches("/mcp");
        let url =
            base.strip_prefix("http").map_or(format!("{base}/mcp"), |rest| format!("ws{rest}/mcp"));
        let mut request = url.into_client_request().map_err(failed)?;
        let bearer = format!("Bearer {}", token.trim())
            .try_into()
            .map_err(|e| Error::Connect(io::Error::other(e)))?;
        request.headers_mut().insert(http::header::AUTHORIZATION, bearer);
        let connecting = tokio_tungstenite::connect_async_with_config(
            request,
            Some(websocket_config(LARGEST_MESSAGE)),
            true,
        );
        let (reader, writer) =
            tokio::io::split(WebSocketLines::from(connecting.await.map_err(failed)?.0));
        Self::connect(reader, writer).await
    }

    /// To a daemon at the other end of any byte stream, such as `acpxd --stdio` over SSH.
    pub async fn connect(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self, Error> {
        let options = wire::Options { frame_limit: LARGEST_MESSAGE, ..wire::Options::default() };
        let ((peer, inbox), listeners) =
            (wire::connect(reader, writer, options), Arc::<Listeners>::default());
        let mut reading = JoinSet::new();
        reading.spawn(read(inbox, peer.clone(), Arc::clone(&listeners)));
        let client = json!({"name": "towline-acp", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": MCP_VERSION, "capabilities": {}, "clientInfo": client});
        let answer = peer.request("initialize", hello).await?;
        if let Some(error) = answer.error() {
            return Err(Error::Protocol(error.reason()));
        }
        let (result, text) = (answer.result(), |key| {
            answer.result().get("serverInfo").get(key).string().unwrap_or_default()
        });
        let revision =
            result.get("capabilities").get("experimental").get(marks::TOOLS).get("revision");
        if text("name") != NAME || revision.number::<u64>().is_none_or(|theirs| theirs < REVISION) {
            return Err(Error::Incompatible {
                found: format!("{} {}", text("name"), text("version")),
            });
        }
        let _ = peer.notify("notifications/initialized", json!({}));
        Ok(Self { peer, version: text("version").into(), listeners, _reading: Arc::new(reading) })
    }

    /// Its release, a `+`, and the fingerprint of its tools.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Calls a tool. Dropping the future leaves a turn to run.
    pub async fn call<T: Tool>(&self, tool: &T) -> Result<T::Output, Error> {
        self.run(tool, None).await
    }

    /// As [`call`](Self::call), and shows each event to `on_event`, in order, before it returns.
    pub async fn stream<T: Tool>(
        &self,
        tool: &T,
        mut on_event: impl FnMut(Event) + Send,
    ) -> Result<T::Output, Error> {
        self.run(tool, Some(&mut on_event)).await
    }

    async fn run<T: Tool>(
        &self,
        tool: &T,
        mut on_event: Option<&mut (dyn FnMut(Event) + Send)>,
    ) -> Result<T::Output, Error> {
        let (token, (listener, mut events)) =
            (self.listeners.next.fetch_add(1, Ordering::Relaxed), mpsc::channel(MOST_EVENTS));
        let mut meta = json!({marks::NO_LOGS: true});
        if on_event.is_some() {
            meta["progressToken"] = token.into();
            self.listeners.open.lock().insert(token, listener);
        }
        self.peer.room().await;
        let mut reply = self.peer.start(
            "tools/call",
            json!({"name": T::NAME, "arguments": tool, "_meta": meta}),
            |_| {},
        );
        let mut call = Call { daemon: self, token, unanswered: Some(reply.id()) };
        let mut show = |event| on_event.as_mut().map(|on_event| on_event(event));
        let answer = loop {
            tokio::select! {
                biased;
                Some(event) = events.recv() => drop(show(event)),
                answer = &mut reply => break answer,
            }
        };
        call.unanswered = None;
        while let Ok(event) = events.try_recv() {
            show(event);
        }
        let answer = answer?;
        answer
            .error()
            .map_or_else(|| decode(answer.result()), |error| Err(Error::Protocol(error.reason())))
    }
}

fn decode<T: serde::de::DeserializeOwned>(result: Json<'_>) -> Result<T, Error> {
    let text = || {
        result
            .get("content")
            .items()
            .find_map(|block| block.get("text").string())
            .unwrap_or_default()
    };
    if result.get("isError").is_true() {
        return Err(Error::Failed {
            message: text(),
            fault: result.get("_meta").get(marks::ERROR).decode().unwrap_or_default(),
        });
    }
    let decoded = match result.get("structuredContent").present() {
        Some(object) => object.get("items").present().unwrap_or(object).try_decode(),
        // A string comes as it is, and anything else as JSON.
        None => T::deserialize(Value::String(text())).or_else(|_| serde_json::from_str(&text())),
    };
    decoded.map_err(|problem| Error::Protocol(problem.to_string()))
}

async fn read(mut inbox: Inbox, peer: Peer, listeners: Arc<Listeners>) {
    while let Ok(frame) = inbox.next().await {
        let params = frame.params();
        if frame.is("ping") {
            peer.respond(frame.id(), Ok(json!({})));
        } else if frame.kind() == Kind::Request {
            peer.refuse(frame.id(), &RpcError::method_not_found(&frame.method()));
        } else if let Some(token) = params.get("progressToken").number()
            && let Some(listener) = { listeners.open.lock().get(&token).cloned() }
            && let Some(event) = Event::deserialize(
                params.get("_meta").get(marks::EVENT).decode::<Value>().unwrap_or_default(),
            )
            .ok()
        {
            let _ = listener.send(event).await;
        }
    }
}
