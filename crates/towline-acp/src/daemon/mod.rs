//! A typed client for `acpxd`, and the arguments and results of its tools.
//!
//! ```no_run
//! use towline_acp::daemon::{Daemon, NewSession, RunPrompt};
//!
//! # async fn run(token: &str) -> Result<(), towline_acp::daemon::Error> {
//! let daemon = Daemon::connect_to("http://localhost:9090", token).await?;
//! let session = daemon.call(&NewSession::new("claude", "/srv/project")).await?;
//! let prompt = RunPrompt::new(&session, "Explain this project");
//! let turn = daemon.stream(&prompt, |event| print!("{}", event.text().unwrap_or(""))).await?;
//! println!("\n{:?}", turn.stop_reason);
//! # Ok(()) }
//! ```

mod arguments;
mod client;
#[cfg(feature = "discovery")]
mod discovery;
mod events;
mod results;

pub use arguments::*;
pub use client::{Daemon, Error};
#[cfg(feature = "discovery")]
pub use discovery::{Found, browse};
pub use events::{Counts, Event, EventKind, Fault};
pub use results::*;

/// The daemon's name in MCP's `serverInfo`, and in the `name` of its mDNS record.
pub const NAME: &str = "acpx";
/// Its mDNS service type.
pub const SERVICE: &str = "_mcp._tcp.local.";
/// Its local socket, from the user's home directory.
pub const SOCKET: &str = ".acpx/towline/daemon/socket";
/// Grows when the tools gain something. A client can work with a daemon of its own or a higher one.
pub const REVISION: u64 = 1;

/// The keys that the daemon adds to MCP's messages.
pub mod marks {
    /// In the server's experimental capabilities: `{"revision": N}`.
    pub const TOOLS: &str = "acpx/tools";
    /// In a failed result's `_meta`: a [`Fault`](super::Fault).
    pub const ERROR: &str = "acpx/error";
    /// In a progress notification's `_meta`: an [`Event`](super::Event).
    pub const EVENT: &str = "acpx/event";
    /// In a call's `_meta`: `true` if events are not wanted as log messages too.
    pub const NO_LOGS: &str = "acpx/noLogs";
}

/// The arguments of one of the daemon's tools.
pub trait Tool: serde::Serialize {
    /// The tool's name.
    const NAME: &str;
    /// Its result.
    type Output: serde::Serialize + serde::de::DeserializeOwned;
}
