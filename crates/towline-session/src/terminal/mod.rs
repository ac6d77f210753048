//! Programs that speak no ACP.
//!
//! Such a program's host is its session's agent. So the owner queues, journals and restarts it as it
//! does any other, and all that follows a journal can follow a terminal.
//!
//! - Keys are delivered at most once, and reported as delivered only if all of them were.
//! - A prompt is typed, and then Enter. Its turn ends when the program falls quiet.

mod display;
mod pane;
mod pty;
mod serve;
pub(crate) mod zellij;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use towline_acp::catalogue::{AgentCommand, command};
use towline_model::Failure;
use towline_model::runtime::{CUSTOM, ZELLIJ};
use towline_model::terminal::Size;
use towline_process::Exit;

use crate::Program;
use crate::store::Head;

/// Starts the identity of a host.
const IDENTITY: &str = "towline --host-terminal ";

/// What a host is for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Guest {
    Command(Vec<String>),
    Zellij { session: String, pane: Option<u32> },
}

/// What a guest's output says.
enum Heard {
    Data(String),
    /// The whole screen, at this size.
    Drawing(Size, String),
    Ended(Exit),
}

/// A guest's output.
trait Source {
    /// Cancel-safe.
    async fn next(&mut self) -> Heard;
}

/// A guest's input.
trait Sink {
    async fn press(&mut self, keys: &[u8]) -> Result<(), Failure>;

    /// `bracketed` says that the screen has asked for pastes to be marked.
    async fn paste(&mut self, text: &str, bracketed: bool) -> Result<(), Failure>;

    /// Returns whether the size is ours to choose.
    fn resize(&mut self, size: Size) -> Result<bool, Failure>;
}

impl Guest {
    pub(crate) fn agent(&self, program: &Program) -> AgentCommand {
        let about = match self {
            Self::Command(words) => format!("{CUSTOM} {}", command::join(words)),
            Self::Zellij { session, pane: None } => format!("{ZELLIJ} {session}"),
            Self::Zellij { session, pane: Some(pane) } => format!("{ZELLIJ} {session} {pane}"),
        };
        // Encoded, so that no word of the guest's makes the host pass for a known agent.
        let guest = serde_json::json!(self).to_string();
        let guest = utf8_percent_encode(&guest, NON_ALPHANUMERIC).to_string();
        let argv = vec![program.0.to_string_lossy().into(), Program::TERMINAL_FLAG.into(), guest];
        AgentCommand { identity: format!("{IDENTITY}{about}"), argv: Some(argv) }
    }
}

/// The runtime that a host of this identity is, if it is one.
pub(crate) fn runtime_of(identity: &str) -> Option<&str> {
    identity.strip_prefix(IDENTITY)?.split(' ').next()
}

impl Head {
    /// Whether its program has a terminal, and speaks no ACP.
    pub fn has_terminal(&self) -> bool {
        runtime_of(&self.agent_command).is_some()
    }
}

/// Is the host of `guest`, on stdin and stdout, and gives the code to exit with.
pub async fn host(guest: &str) -> Result<u8, Failure> {
    let guest = serde_json::from_str(&percent_decode_str(guest).decode_utf8_lossy());
    match guest.map_err(Failure::usage)? {
        Guest::Command(words) => serve::run(async { pty::start(&words) }).await,
        Guest::Zellij { session, pane: None } => serve::run(zellij::bridge(&session)).await,
        Guest::Zellij { session, pane: Some(id) } => serve::run(pane::open(session, id)).await,
    }
}
