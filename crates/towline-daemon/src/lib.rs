//! `acpxd`: this machine's sessions over MCP and over remote ACP, the restarts of supervised ones, and
//! the link to a tower.
//!
//! It holds sessions only through their owners, so its death disturbs no turn. To host it in another
//! program, see `examples/hosted.rs`.

mod activity;
mod advert;
mod http;
mod mcp;
mod node;
mod server;
mod singleton;
mod token;

use std::sync::Arc;

pub use http::Http;
pub use mcp::{serve_mcp, version};
pub use node::serve_agent_tools;
pub use server::{Server, StartError};
pub use token::token;
use towline_acp::Mode;
pub use towline_http::Tls;
use towline_session::config::Config;
use towline_session::{Host, Limits};

/// The largest message that a caller may send.
const LARGEST_MESSAGE: usize = 8 << 20;
/// For each caller on any transport. Small, since hundreds may be streamed to at once.
const BUFFER: usize = 6 << 10;
/// For each of the local socket and the port.
const MOST_CONNECTIONS: usize = 1024;

/// How the daemon runs.
#[derive(Clone, Debug)]
pub struct Options {
    /// The loosest permission mode that callers get.
    pub permissions: Mode,
    /// MCP callers may answer permission questions.
    pub approvals: bool,
    /// It ends after ten seconds with no supervised session and no call.
    pub on_demand: bool,
    /// Where it listens beside its local socket.
    pub http: Option<Http>,
    /// Is told of restarts and other events that its user may care about.
    pub report: fn(&str),
    /// `report` is also told of each call, and of what agents write to their stderr.
    pub verbose: bool,
}

impl Options {
    /// The local socket alone, with the limits that the user's `config` sets.
    pub fn new(config: &Config) -> Self {
        Self {
            permissions: config.remote_permissions,
            approvals: config.remote_approvals,
            on_demand: false,
            http: None,
            report: |_| {},
            verbose: false,
        }
    }
}

/// What all connections share.
struct Shared {
    host: Host,
    options: Options,
    activity: activity::Activity,
    tokens: mcp::Tokens,
    /// Whoever has joined a tower or shared a session connects to the socket, which changes this.
    knocks: tokio::sync::watch::Sender<()>,
    /// Held while one is put together, so that turns which end together do not all do so at once.
    long_replies: tokio::sync::Mutex<()>,
}

impl Shared {
    fn new(host: Host, options: Options) -> Arc<Self> {
        Arc::new(Self {
            host,
            options,
            activity: Default::default(),
            tokens: Default::default(),
            knocks: Default::default(),
            long_replies: Default::default(),
        })
    }

    fn limits(&self) -> Limits {
        Limits {
            mode: self.options.permissions,
            any_command: false,
            set_by: "`remotePermissions` in ~/.acpx/config.json",
        }
    }

    fn trace(&self, line: std::fmt::Arguments<'_>) {
        if self.options.verbose {
            (self.options.report)(&line.to_string());
        }
    }
}
