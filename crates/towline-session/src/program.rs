use std::path::PathBuf;

use towline_acp::catalogue::AgentCommand;
use towline_model::Failure;

/// An executable that, given one of the flags below as its first argument, is a session's owner, the
/// host of a terminal, or the demo agent.
#[derive(Clone, Debug)]
pub struct Program(pub PathBuf);

impl Program {
    /// Run [`owner::run`](crate::owner::run). Not for people to type.
    pub const OWNER_FLAG: &str = "--session-owner";
    /// Run [`terminal::host`](crate::terminal::host) with the next argument.
    pub const TERMINAL_FLAG: &str = "--host-terminal";
    /// Be the demo agent.
    pub const DEMO_FLAG: &str = "--serve-demo";
    /// What users call the demo agent.
    pub const DEMO: &str = "demo";

    /// This very program.
    pub fn current() -> Result<Self, Failure> {
        let found = std::env::current_exe().map(Self);
        found.map_err(|e| Failure::runtime(format_args!("Cannot find this program's file: {e}")))
    }

    /// The demo agent, under an identity that stays the same wherever it is installed.
    pub fn demo(&self) -> AgentCommand {
        let argv = vec![self.0.to_string_lossy().into_owned(), Self::DEMO_FLAG.into()];
        AgentCommand { identity: format!("acpx {}", Self::DEMO_FLAG), argv: Some(argv) }
    }
}
