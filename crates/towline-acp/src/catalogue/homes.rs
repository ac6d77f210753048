//! Where each agent keeps its settings and its sign-in, and how it is given another place.

use super::Family;

/// How one agent's home is made up.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HomeLayout {
    /// The agent's name in the catalogue.
    pub agent: &'static str,
    /// Names the home.
    pub variable: &'static str,
    /// The home without that variable, from the user's own.
    pub usual: &'static str,
    /// The folder in the home that holds the files below.
    pub within: &'static str,
    /// Settings: files, folders, or with a `*` the files of one extension.
    pub settings: &'static [&'static str],
    /// Sign-in files whose refresh token works once, so that copies would sign each other out.
    pub shared_sign_in: &'static [&'static str],
    /// Sign-in files that the agent replaces by renaming, which would break a link.
    pub copied_sign_in: &'static [&'static str],
    /// What else must be set for the agent to read the home.
    pub variables: &'static [(&'static str, &'static str)],
    /// Every supervised session has a home of its own, and not just one whose profile has files.
    pub always: bool,
}

impl Family {
    /// `None` if it is not known how to give it a home.
    pub fn home_layout(self) -> Option<HomeLayout> {
        let usual = HomeLayout::default();
        Some(match self {
            Self::Codex | Self::CodexByZed => HomeLayout {
                agent: "codex",
                variable: "CODEX_HOME",
                usual: ".codex",
                settings: &[
                    "*.toml",
                    "*.md",
                    ".env",
                    "hooks.json",
                    "rules",
                    "skills",
                    "prompts",
                    "agents",
                ],
                shared_sign_in: &["auth.json", ".credentials.json"],
                always: true,
                ..usual
            },
            Self::Gemini => HomeLayout {
                agent: "gemini",
                variable: "GEMINI_CLI_HOME",
                within: ".gemini",
                settings: &[
                    "settings.json",
                    "trustedFolders.json",
                    "*.md",
                    ".env",
                    "policies",
                    "commands",
                    "skills",
                    "agents",
                    "extensions",
                ],
                copied_sign_in: &[
                    "oauth_creds.json",
                    "google_accounts.json",
                    "gemini-credentials.json",
                    "mcp-oauth-tokens.json",
                ],
                always: true,
                ..usual
            },
            Self::OpenClaw => HomeLayout {
                agent: "openclaw",
                variable: "OPENCLAW_STATE_DIR",
                usual: ".openclaw",
                settings: &["openclaw.json", ".env"],
                shared_sign_in: &["credentials", "identity"],
                always: true,
                ..usual
            },
            // The user's own settings are not loaded anyway, and their refusals are passed on apart.
            Self::Claude => HomeLayout {
                agent: "claude",
                variable: "CLAUDE_CONFIG_DIR",
                usual: ".claude",
                shared_sign_in: &[".credentials.json"],
                variables: &[("ACPX_CLAUDE_INCLUDE_USER_SETTINGS", "1")],
                ..usual
            },
            // It reads this folder as well as the user's.
            Self::OpenCode => {
                HomeLayout { agent: "opencode", variable: "OPENCODE_CONFIG_DIR", ..usual }
            }
            _ => return None,
        })
    }
}
