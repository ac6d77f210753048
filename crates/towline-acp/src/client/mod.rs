//! The client: one connection to an agent, and its sessions.
//!
//! One task reads the connection and applies each frame in wire order. Requests from the agent
//! are answered off that task, so reading goes on while a person decides.

mod auth;
mod builder;
#[cfg(feature = "spawn")]
mod child;
mod dispatch;
mod driver;
mod error;
mod files;
mod gate;
mod handshake;
#[cfg(feature = "spawn")]
mod launch;
mod mailbox;
mod open;
mod prompt;
mod session;
mod sessions;
mod settings;
mod shared;
mod state;
#[cfg(feature = "spawn")]
mod terminals;
mod turn;
mod turn_engine;

use std::fmt;
use std::sync::Arc;

pub use auth::credential_variable;
pub(crate) use builder::Config;
pub use builder::{Builder, Listener};
pub use error::{Blocker, Disconnect, Ending, Error, TurnError};
pub use handshake::{AgentInfo, Starting};
#[cfg(feature = "spawn")]
pub use launch::Stderr;
pub use open::{Open, SessionOptions, SystemPrompt};
pub use prompt::Prompt;
use serde::Serialize;
use serde_json::json;
pub use session::Session;
pub use settings::{ConfigOption, Offer, Selector, Settings};
pub(crate) use shared::Shared;
pub use turn::{Outcome, Turn, TurnOptions};

use crate::json::JsonBuf;
use crate::schema::{ListSessionsRequest, ListSessionsResponse};

/// A connection to an agent. Clones share it.
///
/// [`close`](Self::close) ends the agent politely. Dropping the last clone and the last
/// [`Session`] kills it.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    _driver: Arc<tokio::task::JoinSet<()>>,
}

impl Client {
    /// Starts setting one up.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// What the agent said of itself.
    pub fn agent(&self) -> &AgentInfo {
        self.shared.info()
    }

    /// Which known agent it is, by its name or else its command.
    pub fn family(&self) -> crate::catalogue::Family {
        self.shared.family()
    }

    /// The agent's process id, if it was launched.
    pub fn pid(&self) -> Option<u32> {
        self.shared.pid
    }

    /// Logs in with one of the agent's [`auth_methods`](AgentInfo::auth_methods).
    pub async fn authenticate(&self, method: &str) -> Result<(), Error> {
        self.request("authenticate", json!({"methodId": method})).await.map(drop)
    }

    /// Starts a conversation.
    pub async fn new_session(&self) -> Result<Session, Error> {
        self.open(Open::New, &self.shared.config.session).await
    }

    /// Continues a conversation. Its history is in [`Session::take_idle_updates`].
    pub async fn load_session(&self, id: &str) -> Result<Session, Error> {
        self.open(Open::Load(id), &self.shared.config.session).await
    }

    /// Continues a conversation without having its history replayed.
    pub async fn resume_session(&self, id: &str) -> Result<Session, Error> {
        self.open(Open::Resume(id), &self.shared.config.session).await
    }

    /// Starts a conversation that remembers another, and leaves that one as it is.
    pub async fn fork_session(&self, id: &str) -> Result<Session, Error> {
        self.open(Open::Fork(id), &self.shared.config.session).await
    }

    /// One page of the conversations that the agent has saved.
    pub async fn list_sessions(
        &self,
        request: ListSessionsRequest,
    ) -> Result<ListSessionsResponse, Error> {
        let method = "session/list";
        self.shared.require(method)?;
        let page = self.request(method, request).await?;
        let page = page.json().try_decode();
        page.map_err(|problem| Error::Malformed { method, problem: problem.to_string() })
    }

    /// Sends any other request, such as a vendor's extension, and returns its result.
    pub async fn request(&self, method: &str, params: impl Serialize) -> Result<JsonBuf, Error> {
        Ok(self.shared.call(method, params, |_| {}).await?.result().to_buf())
    }

    /// Tells the agent that nothing more will come, and goes on reading what it writes.
    pub fn close_input(&self) {
        self.shared.peer.outbox().close();
    }

    /// Closes the agent's input, then ends it and everything it started: by SIGTERM if it lingers,
    /// by SIGKILL if it stays.
    pub async fn close(&self) -> Ending {
        self.shared.stopping.cancel();
        self.ended().await
    }

    /// Whether the connection has ended or is being closed.
    pub fn is_closed(&self) -> bool {
        self.shared.stopping.is_cancelled()
    }

    /// Waits until the agent is gone, for whatever reason, and all it wrote has been handled.
    pub async fn ended(&self) -> Ending {
        self.shared.ending().await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("agent", &self.agent().name()).finish_non_exhaustive()
    }
}
