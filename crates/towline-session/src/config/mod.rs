//! `~/.acpx/config.json` and a project's `.acpxrc.json`, merged.
//!
//! A project's file may have been written by anyone. What in it runs programs, carries
//! credentials or loosens permissions takes effect only once the user trusts it.

mod field;
mod layer;
mod mcp;
mod policy;
mod trust;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use layer::Layer;
pub use mcp::{mcp_servers, read_mcp_config};
pub use policy::read_policy;
use serde::Serialize;
use serde_json::Value;
use towline_acp::Mode;
use towline_acp::catalogue::{AGENTS, AgentCommand, Known};
use towline_acp::schema::McpServer;
pub use trust::Trust;

use towline_model::Failure;

use crate::store::lasting_identity;
use crate::{Home, Program, text_file};

/// A number of seconds to the millisecond, unless it is past acpx's limit of about 24 days.
pub fn duration(seconds: f64) -> Option<Duration> {
    let milliseconds = (seconds * 1000.0).round().max(f64::from(u8::from(seconds > 0.0)));
    (milliseconds <= f64::from(i32::MAX)).then(|| Duration::from_millis(milliseconds as u64))
}

/// What is wrong with a file of settings.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// It cannot be read or written.
    #[error("Cannot use {}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// Why not.
        source: io::Error,
    },
    /// It is not JSON.
    #[error("Invalid JSON in {}: {source}", path.display())]
    Syntax {
        /// The file.
        path: PathBuf,
        /// Where and why.
        source: serde_json::Error,
    },
    /// A value is wrong.
    #[error("Invalid {place}: {problem}")]
    Value {
        /// The key and the file.
        place: String,
        /// What was wanted.
        problem: &'static str,
    },
    /// The file named by `--mcp-config` is missing.
    #[error("MCP config file not found: {}", .0.display())]
    NoMcpConfig(PathBuf),
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::runtime(error)
    }
}

/// How output is printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// For people.
    #[default]
    Text,
    /// ACP messages, one a line.
    Json,
    /// The reply alone.
    Quiet,
}

impl Format {
    /// By name.
    pub const NAMES: [(&str, Self); 3] =
        [("text", Self::Text), ("json", Self::Json), ("quiet", Self::Quiet)];
}

/// The settings in force in one directory.
#[derive(Clone, Debug)]
pub struct Config {
    /// The agent of commands that name none.
    pub default_agent: String,
    /// The permission mode.
    pub permissions: Mode,
    /// Fail the run, rather than refuse, when something needs a person and there is none.
    pub fail_without_person: bool,
    /// Fail if the agent lists auth methods and none has a credential.
    pub require_credentials: bool,
    /// How long an idle session keeps its agent; zero is for ever.
    pub ttl: Duration,
    /// The time for each step.
    pub timeout: Option<Duration>,
    /// How many prompts may wait.
    pub queue_depth: u64,
    /// The output format.
    pub format: Format,
    /// Forbid one-shot runs.
    pub disable_exec: bool,
    /// Agents by name, ahead of the built-in ones.
    pub agents: IndexMap<String, AgentCommand>,
    /// Secrets by auth method.
    pub credentials: IndexMap<String, String>,
    /// MCP servers for agents.
    pub mcp_servers: Vec<McpServer>,
    /// Variables to keep from agents.
    pub blocked_env: Vec<String>,
    /// The program, and its arguments, to tell when a session needs a person or a turn ends.
    pub notify_command: Vec<String>,
    /// The loosest mode that the daemon gives its callers. It reads no project's file.
    pub remote_permissions: Mode,
    /// The daemon's MCP callers may answer permission questions.
    pub remote_approvals: bool,
    /// The global file.
    pub global: Source,
    /// The project's file.
    pub project: Source,
    /// Keys of the project's file that were left out for want of trust.
    pub withheld: Vec<&'static str>,
}

/// A config file.
#[derive(Clone, Debug)]
pub struct Source {
    /// Where it is, or would be.
    pub path: PathBuf,
    /// What was read from it.
    pub text: Option<String>,
}

impl Source {
    fn read(path: PathBuf) -> Result<Self, ConfigError> {
        match text_file::read_settings(&path) {
            Ok(text) => Ok(Self { path, text: Some(text) }),
            Err(error) if is_absent(&error) => Ok(Self { path, text: None }),
            Err(source) => Err(ConfigError::Io { path, source }),
        }
    }

    fn json(&self) -> Result<Option<Value>, ConfigError> {
        let parsed = self.text.as_deref().map(serde_json::from_str).transpose();
        parsed.map_err(|source| ConfigError::Syntax { path: self.path.clone(), source })
    }

    fn layer(&self) -> Result<Layer, ConfigError> {
        self.json()?.map_or(Ok(Layer::default()), |json| Layer::read(&json, &self.path))
    }
}

/// Whether `name` is an agent's with no config, rather than a command.
pub fn is_built_in(name: &str) -> bool {
    name == Program::DEMO || Known::named(name).is_some()
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

impl Config {
    /// Reads both files.
    pub fn load(home: &Home, cwd: &Path) -> Result<Self, ConfigError> {
        Self::load_trusting(home, cwd, false)
    }

    pub(crate) fn load_trusting(
        home: &Home,
        cwd: &Path,
        trusted: bool,
    ) -> Result<Self, ConfigError> {
        let (global, project) =
            (Source::read(home.config())?, Source::read(cwd.join(".acpxrc.json"))?);
        let (global_layer, project_layer) = (global.layer()?, project.layer()?);
        let mut config = Self {
            default_agent: "codex".into(),
            permissions: Mode::ApproveReads,
            fail_without_person: false,
            require_credentials: false,
            ttl: Duration::from_secs(300),
            timeout: None,
            queue_depth: 16,
            format: Format::Text,
            disable_exec: false,
            agents: IndexMap::new(),
            credentials: IndexMap::new(),
            mcp_servers: Vec::new(),
            blocked_env: Vec::new(),
            notify_command: Vec::new(),
            remote_permissions: Mode::ApproveReads,
            remote_approvals: false,
            global,
            project,
            withheld: Vec::new(),
        };
        global_layer.apply_to(&mut config);
        let mut harmless = project_layer.clone();
        let withheld = harmless.withhold_risks(&config);
        if withheld.is_empty() || trusted || Trust::new(home).covers_config(&config.project) {
            project_layer.apply_to(&mut config);
        } else {
            harmless.apply_to(&mut config);
            config.withheld = withheld;
        }
        Ok(config)
    }

    /// What the project's file would do that needs trust, if anything.
    pub fn risk(&self) -> Option<String> {
        let (path, keys) = (self.project.path.display(), self.withheld.join(", "));
        (!keys.is_empty()).then(|| format!("{path} sets {keys}, which can run programs, carry credentials or loosen permissions."))
    }

    /// This config, unless part of it was left out for want of trust.
    pub fn trusted(self) -> Result<Self, Failure> {
        let Some(risk) = self.risk() else { return Ok(self) };
        Err(Failure::runtime(format_args!(
            "{risk} It is not trusted. Read it, then run `acpx config trust` in that directory, \
             answer yes on a terminal, or set ACPX_TRUST_PROJECT=1."
        ))
        .with_detail("PROJECT_NOT_TRUSTED"))
    }

    /// The agent of this name, from the config or built in.
    pub fn agent_named(&self, name: &str, program: &Program) -> Option<AgentCommand> {
        let key = name.trim().to_lowercase();
        let known = Known::named(&key);
        let configured =
            self.agents.get(&key).or(known.and_then(|known| self.agents.get(known.name)));
        configured
            .cloned()
            .or(known.map(Into::into))
            .or((key == Program::DEMO).then(|| program.demo()))
    }

    /// The name and command of the agent that stored sessions know by `identity`.
    pub fn agent_known_as(
        &self,
        identity: &str,
        program: &Program,
    ) -> Option<(String, AgentCommand)> {
        let configured = self.agents.iter().map(|(name, agent)| (name.clone(), agent.clone()));
        let built_in = AGENTS.iter().map(|known| (known.name.to_owned(), known.into()));
        let mut all =
            configured.chain([(Program::DEMO.to_owned(), program.demo())]).chain(built_in);
        all.find(|(_, agent)| lasting_identity(&agent.identity) == lasting_identity(identity))
    }

    /// Writes a global file with the defaults, unless there is one. Returns whether it did.
    pub fn init(home: &Home) -> Result<bool, ConfigError> {
        let template = serde_json::json!({
            "defaultAgent": "codex",
            "defaultPermissions": Mode::default(),
            "nonInteractivePermissions": "deny",
            "authPolicy": "skip",
            "ttl": 300,
            "timeout": null,
            "queueMaxDepth": 16,
            "format": Format::default(),
            "agents": {},
            "auth": {},
        });
        let path = home.config();
        crate::home::create_private(&path, format!("{template:#}\n").as_bytes())
            .map_err(|source| ConfigError::Io { path, source })
    }
}
