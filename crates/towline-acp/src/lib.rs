//! Drive or write coding agents over the [Agent Client Protocol](https://agentclientprotocol.com).
//!
//! # Drive an agent
//!
//! ```no_run
//! use towline_acp::{Client, Update};
//!
//! # #[cfg(feature = "spawn")]
//! # async fn run() -> Result<(), towline_acp::Error> {
//! let client = Client::builder().launch("claude").await?;
//! let session = client.new_session().await?;
//! let mut turn = session.run("Explain this project");
//! while let Some(update) = turn.next().await {
//!     if let Update::Text(text) = update {
//!         print!("{text}");
//!     }
//! }
//! println!("\n{}", turn.await?.stop_reason);
//! client.close().await;
//! # Ok(()) }
//! ```
//!
//! [`Permissions`] decide what it may do; by default it may only read.
//!
//! # Write an agent
//!
//! Implement [`Agent::prompt`], the one required method, then call [`agent::serve_stdio`], or
//! [`Builder::embed`] to run it inside the client's process.
//!
//! # Features
//!
//! `spawn` (on by default) adds launching agents and serving `terminal/*`. `daemon` adds the
//! typed client for `acpxd`, `tls` lets that use `https`, and `discovery` lets it browse by mDNS.

pub mod agent;
pub mod catalogue;
mod client;
#[cfg(feature = "daemon")]
pub mod daemon;
pub mod json;
mod permission;
mod tool_call;
mod update;
pub mod wire;

pub use agent::Agent;
#[cfg(feature = "spawn")]
pub use client::Stderr;
pub use client::{
    AgentInfo, Blocker, Builder, Client, ConfigOption, Disconnect, Ending, Error, Listener, Offer,
    Open, Outcome, Prompt, Selector, Session, SessionOptions, Settings, Starting, SystemPrompt,
    Turn, TurnError, TurnOptions, credential_variable,
};
pub use permission::{
    Action, Answer, Choice, InvalidRules, Mode, Permissions, Question, Rules, Tally,
};
pub use tool_call::{ToolCall, ToolCalls};
#[cfg(feature = "spawn")]
pub use towline_process as process;
pub use update::{Cost, StopReason, Update, Usage, chunk_text};
pub use wire::RpcError;

/// The extension method by which some agents take more words during a turn; see [`Session::steer`].
pub const STEERING: &str = "_session/steering";

/// The types of ACP version 1.
pub mod schema {
    pub use agent_client_protocol_schema::ProtocolVersion;
    pub use agent_client_protocol_schema::v1::*;
}
