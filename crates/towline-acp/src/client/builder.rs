use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Client, Error, SessionOptions, Starting, driver};
use crate::catalogue::Family;
use crate::wire::{self, Tap};
use crate::{Agent, Mode, Permissions};

/// Sets up a [`Client`]. Finish with `launch`, [`connect`](Self::connect) or
/// [`embed`](Self::embed).
#[derive(Clone)]
#[must_use]
pub struct Builder(pub(super) Config);

/// A function that is told of something.
pub type Listener<T> = Arc<dyn Fn(&T) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) session: SessionOptions,
    pub(crate) permissions: Permissions,
    pub(crate) trust_project: bool,
    pub(super) wire: wire::Options,
    pub(super) name: (String, String),
    pub(super) files: bool,
    pub(super) credentials: IndexMap<String, String>,
    pub(super) require_credentials: bool,
    pub(super) step_timeout: Option<Duration>,
    pub(super) cancel_grace: Duration,
    on_notice: Option<Listener<str>>,
    #[cfg(feature = "spawn")]
    pub(super) process: super::launch::ProcessConfig,
}

impl Config {
    pub(crate) fn notify(&self, notice: &str) {
        if let Some(on_notice) = &self.on_notice {
            on_notice(notice);
        }
    }

    /// A variable as the agent will have it.
    pub(crate) fn variable(&self, name: &str) -> Option<std::ffi::OsString> {
        #[cfg(feature = "spawn")]
        if let Some((_, value)) = self.process.variables.iter().rfind(|(key, _)| key == name) {
            return Some(value.clone());
        }
        std::env::var_os(name)
    }

    pub(crate) fn honours_project_settings(&self) -> bool {
        self.trust_project && self.permissions.mode() != Mode::DenyAll
    }
}

impl Builder {
    pub(super) fn new() -> Self {
        Self(Config {
            session: SessionOptions::new("."),
            permissions: Permissions::default(),
            trust_project: false,
            wire: wire::Options::default(),
            name: ("towline".into(), env!("CARGO_PKG_VERSION").into()),
            files: true,
            credentials: IndexMap::new(),
            require_credentials: false,
            step_timeout: None,
            cancel_grace: Duration::from_secs(10),
            on_notice: None,
            #[cfg(feature = "spawn")]
            process: super::launch::ProcessConfig::default(),
        })
    }

    /// The directory that the agent starts in, and that its sessions work in. By default, ours.
    pub fn cwd(mut self, cwd: impl Into<PathBuf>) -> Self {
        self.0.session.cwd = SessionOptions::new(cwd).cwd;
        self
    }

    /// The directory and the other defaults for sessions.
    pub fn session(mut self, options: SessionOptions) -> Self {
        self.0.session = options;
        self
    }

    /// How the agent's requests are answered, unless a turn brings its own.
    pub fn permissions(mut self, permissions: Permissions) -> Self {
        self.0.permissions = permissions;
        self
    }

    /// Lets known agents load their settings from the checkout, which can run commands and stop
    /// them asking. Off by default, and without effect under deny-all.
    pub fn trust_project(mut self, trusted: bool) -> Self {
        self.0.trust_project = trusted;
        self
    }

    /// The name and version that the agent is told.
    pub fn name(mut self, name: impl Into<String>, version: impl Into<String>) -> Self {
        self.0.name = (name.into(), version.into());
        self
    }

    /// Whether to serve `fs/*`, inside the session's directory. On by default.
    pub fn files(mut self, offered: bool) -> Self {
        self.0.files = offered;
        self
    }

    /// A secret for an auth method. It reaches only an agent that advertises the method, through
    /// its environment.
    pub fn credential(mut self, method: impl Into<String>, secret: impl Into<String>) -> Self {
        self.0.credentials.insert(method.into(), secret.into());
        self
    }

    /// Fail if the agent lists auth methods and none has a credential. Off by default, since an
    /// agent that is logged in lists them too.
    pub fn require_credentials(mut self, required: bool) -> Self {
        self.0.require_credentials = required;
        self
    }

    /// The time for each request other than a prompt. By default five minutes, since starting
    /// may involve a download or a login.
    pub fn step_timeout(mut self, limit: Option<Duration>) -> Self {
        self.0.step_timeout = limit;
        self
    }

    /// How long the agent has to end a cancelled turn before it is stopped. By default 10 s.
    pub fn cancel_grace(mut self, grace: Duration) -> Self {
        self.0.cancel_grace = grace;
        self
    }

    /// The longest line that the agent may send, in bytes. By default 64 MiB.
    pub fn frame_limit(mut self, bytes: usize) -> Self {
        self.0.wire.frame_limit = bytes;
        self
    }

    /// Shows all traffic to `tap`.
    pub fn tap(mut self, tap: Arc<dyn Tap>) -> Self {
        self.0.wire.tap = Some(tap);
        self
    }

    /// Gives the first request of each of these methods a fixed id.
    pub fn reserve_ids(mut self, ids: impl IntoIterator<Item = (&'static str, u64)>) -> Self {
        self.0.wire.reserved_ids = ids.into_iter().collect();
        self
    }

    /// Receives remarks for the user that belong to no turn, such as ignored project settings.
    pub fn on_notice(mut self, on_notice: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.0.on_notice = Some(Arc::new(on_notice));
        self
    }

    /// Initializes an agent at the other end of any byte stream.
    pub async fn connect(
        self,
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Client, Error> {
        let host = driver::Host::Elsewhere;
        Starting(driver::start(self.0, Family::Other, reader, writer, host)).initialize().await
    }

    /// Runs `agent` in this process, for as long as the client lives, and initializes it.
    pub async fn embed(self, agent: impl Agent) -> Result<Client, Error> {
        let ((reader, writer), (input, output)) = crate::agent::pair();
        let mut serving = tokio::task::JoinSet::new();
        serving.spawn(async { drop(crate::agent::serve(agent, input, output).await) });
        let host = driver::Host::Embedded(serving);
        Starting(driver::start(self.0, Family::Other, reader, writer, host)).initialize().await
    }
}
