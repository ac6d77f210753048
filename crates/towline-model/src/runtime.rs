//! The names by which a runtime can be asked for.

/// The agent that `runtime` means: itself, unless it is one of EdgePlane's kinds.
pub fn agent_name(runtime: &str) -> &str {
    match runtime.trim() {
        "claude_agent_acp" => "claude",
        "zellij_hosted" => "zellij",
        name => name,
    }
}
