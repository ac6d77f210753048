//! The names by which a runtime can be asked for, and what some are told beside.

/// The agent that `runtime` means: itself, unless it is one of EdgePlane's kinds.
pub fn agent_name(runtime: &str) -> &str {
    match runtime.trim() {
        "claude_agent_acp" => "claude",
        "zellij_hosted" => "zellij",
        name => name,
    }
}

/// Any command. It speaks ACP unless it is given a terminal.
pub const CUSTOM: &str = "custom";
/// A Zellij session that is running already.
pub const ZELLIJ: &str = "zellij";

/// What [`CUSTOM`] and [`ZELLIJ`] need to be told. The default is that of any other runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Hosting {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// It gets a terminal.
    pub pty: bool,
    /// Zellij's name for the session.
    pub zellij_session: Option<String>,
    /// The one pane of that to use.
    pub pane: Option<String>,
}
