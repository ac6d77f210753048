//! The agents that Towline knows by name, and what is special about each.
//!
//! No code outside this module goes by which agent it is talking to: it asks a [`Family`].

#[cfg(feature = "spawn")]
pub(crate) mod asking;
mod claude;
pub mod command;
mod family;
mod homes;
#[cfg(feature = "spawn")]
mod opencode;
mod project;
#[cfg(feature = "spawn")]
pub(crate) mod startup;

pub(crate) use claude::session_meta;
pub use family::Family;
pub use homes::HomeLayout;
pub use project::project_settings;

/// An agent that can be launched by name.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    /// What users call it.
    pub name: &'static str,
    /// The command as acpx writes it, which names the agent in stored sessions.
    pub identity: &'static str,
    /// What is started instead, where acpx pins an adapter too old to be made to ask.
    newer: Option<&'static str>,
}

const fn known(name: &'static str, identity: &'static str) -> Known {
    Known { name, identity, newer: None }
}

const ANTIGRAVITY: &str = if cfg!(windows) {
    "agy_acp_server.exe"
} else if cfg!(target_os = "linux") {
    "agy_acp_server.par --uid="
} else {
    "agy_acp_server.par"
};

/// Every agent with a name.
pub const AGENTS: &[Known] = &[
    Known {
        newer: Some("npx -y @agentclientprotocol/claude-agent-acp@^0.119.2"),
        ..known("claude", "npx -y @agentclientprotocol/claude-agent-acp@^0.76.0")
    },
    Known {
        newer: Some("npx -y @agentclientprotocol/codex-acp@^2.18.0"),
        ..known("codex", "npx -y @agentclientprotocol/codex-acp@^1.1.5")
    },
    known("gemini", "gemini --acp"),
    known("opencode", "npx -y opencode-ai acp"),
    known("ante", "ante acp"),
    known("antigravity", ANTIGRAVITY),
    known("copilot", "copilot --acp --stdio"),
    known("cursor", "cursor-agent acp"),
    known("deepseek", "dsh --profile acp"),
    known("devin", "devin acp"),
    known("droid", "droid exec --output-format acp"),
    known("fast-agent", "uvx fast-agent-mcp acp"),
    known("fx", "fx acp"),
    known("goose", "goose acp"),
    known("grok-build", "grok agent stdio"),
    known("iflow", "iflow --experimental-acp"),
    known("junie", "junie --acp=true"),
    known("kilocode", "npx -y @kilocode/cli acp"),
    known("kimi", "kimi acp"),
    known("kiro", "kiro-cli-chat acp"),
    known("mcode", "mcode acp"),
    known("mux", "npx -y mux@^0.28.0 acp"),
    known("octomind", "octomind acp"),
    known("openclaw", "openclaw acp"),
    known("pi", "npx pi-acp@^0.0.33"),
    known("pool", "pool acp"),
    known("qoder", "qodercli --acp"),
    known("qwen", "qwen --acp"),
    known("trae", "traecli acp serve"),
    known("zeroclaw", "zeroclaw acp"),
];

impl Known {
    /// The agent with this name or alias, in any case.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.trim().to_lowercase();
        let name = match name.as_str() {
            "factory-droid" | "factorydroid" => "droid",
            "dsh" | "deepseek-harness" => "deepseek",
            other => other,
        };
        AGENTS.iter().find(|agent| agent.name == name)
    }

    /// The agent that `identity` names, at whatever release of its npm package.
    pub fn at_any_version(identity: &str) -> Option<&'static Self> {
        fn unversioned(line: &str) -> impl Iterator<Item = &str> {
            let words = line.split(' ').filter(|word| *word != "-y");
            words.map(|word| word.rfind('@').filter(|at| *at > 0).map_or(word, |at| &word[..at]))
        }
        let mut from_npm = AGENTS.iter().filter(|known| known.identity.starts_with("npx "));
        from_npm.find(|known| unversioned(known.identity).eq(unversioned(identity)))
    }

    /// The npm package that provides it, with its range of versions, and the arguments that its
    /// program takes.
    pub fn package(&self) -> Option<(&'static str, Vec<String>)> {
        let mut words = self.newer.unwrap_or(self.identity).split(' ').filter(|word| *word != "-y");
        let package = match words.next()? {
            "npx" => words.next()?,
            "gemini" => "@google/gemini-cli",
            _ => return None,
        };
        Some((package, words.map(str::to_owned).collect()))
    }

    /// The program and arguments to start.
    pub fn argv(&self) -> Vec<String> {
        self.newer.unwrap_or(self.identity).split(' ').map(str::to_owned).collect()
    }
}

/// A program and its arguments, with the text that names them in messages and stored sessions.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct AgentCommand {
    /// The command as the user or the catalogue wrote it.
    pub identity: String,
    /// What to start. Without it, `identity` is split as a command line.
    pub argv: Option<Vec<String>>,
}

impl AgentCommand {
    /// A command line, even if it is also an agent's name.
    pub fn line(line: &str) -> Self {
        Self { identity: line.trim().to_owned(), argv: None }
    }

    /// The program and its arguments.
    pub fn words(&self) -> Result<Vec<String>, command::InvalidCommand> {
        match &self.argv {
            Some(argv) if argv.is_empty() => Err(command::InvalidCommand::Empty),
            Some(argv) => Ok(argv.clone()),
            None => command::split(&self.identity),
        }
    }
}

impl From<&Known> for AgentCommand {
    fn from(known: &Known) -> Self {
        Self { identity: known.identity.to_owned(), argv: Some(known.argv()) }
    }
}

/// A name from the catalogue, else a command line.
impl From<&str> for AgentCommand {
    fn from(name_or_line: &str) -> Self {
        Known::named(name_or_line).map_or_else(|| Self::line(name_or_line), Self::from)
    }
}

/// A name from the catalogue, else a command line.
impl From<String> for AgentCommand {
    fn from(name_or_line: String) -> Self {
        name_or_line.as_str().into()
    }
}

/// A program and its arguments.
impl From<Vec<String>> for AgentCommand {
    fn from(argv: Vec<String>) -> Self {
        Self { identity: command::join(&argv), argv: Some(argv) }
    }
}
