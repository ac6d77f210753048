//! Opening a session: new, or from one that the agent saved.

use std::path::PathBuf;
use std::sync::Arc;

use path_clean::PathClean;
use serde::Serialize;
use serde_json::Value;

use super::session::Membership;
use super::state::SessionState;
use super::turn_engine::{SHORT_QUIET, wait_for_quiet};
use super::{Client, Error, Session};
use crate::schema::McpServer;
use crate::wire::Frame;

/// How a session is set up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// Where it works, as an absolute path. File calls are confined to it.
    pub cwd: PathBuf,
    /// MCP servers for the agent to use. Agents forget them, so they are sent on every open.
    pub mcp_servers: Vec<McpServer>,
    /// The model to start with, for agents that take it this early. [`Session::set_model`] is
    /// the way that all support.
    pub model: Option<String>,
    /// Tools that the agent may use without asking, if it honours such a list.
    pub allowed_tools: Option<Vec<String>>,
    /// The most model calls in a turn, if the agent honours such a limit.
    pub max_turns: Option<u64>,
    /// A change to the system prompt, if the agent honours one.
    pub system_prompt: Option<SystemPrompt>,
    /// The caller is going to choose the agent's mode, so nothing is sent that would make the
    /// agent ask despite it.
    pub own_mode: bool,
    /// A saved session may have turns, whose replay is then waited for. On by default.
    pub has_history: bool,
    /// How many bytes of the newest updates outside turns are kept for
    /// [`Session::take_idle_updates`]. By default 16 MiB.
    pub idle_updates_kept: usize,
}

impl SessionOptions {
    /// The defaults, in `cwd`.
    pub fn new(cwd: impl Into<PathBuf>) -> Self {
        let cwd = cwd.into();
        Self {
            cwd: std::path::absolute(&cwd).unwrap_or(cwd).clean(),
            mcp_servers: Vec::new(),
            model: None,
            allowed_tools: None,
            max_turns: None,
            system_prompt: None,
            own_mode: false,
            has_history: true,
            idle_updates_kept: 16 << 20,
        }
    }
}

/// A change to an agent's system prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SystemPrompt {
    /// Add this to the end.
    Append(String),
    /// Use this instead.
    #[serde(untagged)]
    Replace(String),
}

/// Which session to open. Those that name one take the agent's id for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open<'a> {
    /// A new one.
    New,
    /// A saved one, with its history replayed.
    Load(&'a str),
    /// A saved one, with no replay.
    Resume(&'a str),
    /// A copy of a saved one.
    Fork(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a str>,
    cwd: &'a PathBuf,
    mcp_servers: &'a [McpServer],
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

impl Client {
    /// Opens a session with options of its own. A session that cannot be continued is an error,
    /// never a new one in its place.
    pub async fn open(&self, how: Open<'_>, options: &SessionOptions) -> Result<Session, Error> {
        let shared = &self.shared;
        let (method, session_id) = match how {
            Open::New => ("session/new", None),
            Open::Load(id) => ("session/load", Some(id)),
            Open::Resume(id) => ("session/resume", Some(id)),
            Open::Fork(id) => ("session/fork", Some(id)),
        };
        if how != Open::New {
            shared.require(method)?;
        }
        let chosen_mode = shared.family().mode_variable().and_then(|name| std::env::var(name).ok());
        let state = SessionState::new(options.cwd.clone(), chosen_mode, options.idle_updates_kept);
        let state = Arc::new(state);
        let membership = Membership { client: self.clone(), state: Arc::clone(&state) };
        match how {
            Open::Load(id) | Open::Resume(id) => shared.sessions.lock().name(&state, id),
            Open::New | Open::Fork(_) => shared.sessions.lock().expect(&state),
        }

        let meta = crate::catalogue::session_meta(shared, options);
        let params =
            Params { session_id, cwd: &options.cwd, mcp_servers: &options.mcp_servers, meta };
        let (client, opened) = (Arc::downgrade(shared), Arc::clone(&state));
        let register = move |reply: &Frame| {
            let mut inner = opened.inner.lock();
            inner.settings.apply_result(reply.result());
            inner.last_heard = tokio::time::Instant::now();
            drop(inner);
            let id = reply.result().get("sessionId").str().filter(|id| !id.is_empty());
            if let (Some(id), Some(client)) = (id, client.upgrade()) {
                client.sessions.lock().name(&opened, &id);
            }
        };
        let reply = shared.call(method, params, register).await?;
        if state.id.get().is_none() {
            return Err(Error::Malformed { method, problem: "it has no sessionId".into() });
        }
        if how != Open::New && options.has_history {
            // Some agents replay the history after they answer. It is no part of the next turn.
            wait_for_quiet(shared, &state, || SHORT_QUIET).await;
        }
        Ok(Session::new(membership, reply.result().to_buf()))
    }
}
