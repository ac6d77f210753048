use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use towline_acp::catalogue::{AgentCommand, Family};
use towline_acp::schema::McpServer;
use towline_acp::{Client, Permissions, SessionOptions, Stderr, SystemPrompt};

use towline_model::Failure;

use crate::config::{Config, Trust};
use crate::failure::classify;
use crate::{Home, Observer, Outfit};

pub(crate) const CANCEL_GRACE: Duration = Duration::from_millis(2500);

/// How to start an agent. It holds secrets, and is never stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentSetup {
    /// What to start.
    pub agent: AgentCommand,
    /// Where.
    pub cwd: PathBuf,
    /// For the agent to use.
    pub mcp_servers: Vec<McpServer>,
    /// Secrets by auth method.
    pub credentials: IndexMap<String, String>,
    /// Fail if the agent lists auth methods and none has a secret.
    pub require_credentials: bool,
    /// Serve `fs/*`.
    pub files: bool,
    /// Serve `terminal/*`.
    pub terminals: bool,
    /// Where to look up whether the agent may load its settings from the checkout.
    pub home: Home,
    /// Variables to keep from the agent.
    pub blocked_env: Vec<String>,
    /// The time for each step.
    pub timeout: Option<Duration>,
    /// What the caller chose about the session.
    pub tuning: Tuning,
    /// Of a new session. An owner reads a stored one's from its files.
    #[serde(default)]
    pub outfit: Outfit,
}

/// Choices that are made when a session is opened. Stored as acpx's `session_options`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Tools that need not ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    /// The most model calls in a turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<u64>,
    /// A change to the system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<SystemPrompt>,
}

impl Tuning {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These choices, and `earlier` ones where there are none.
    pub(crate) fn or(self, earlier: &Self) -> Self {
        let earlier = earlier.clone();
        Self {
            model: self.model.or(earlier.model),
            allowed_tools: self.allowed_tools.or(earlier.allowed_tools),
            max_turns: self.max_turns.or(earlier.max_turns),
            system_prompt: self.system_prompt.or(earlier.system_prompt),
        }
    }
}

impl AgentSetup {
    /// `agent` in `cwd`, as `config` has it.
    pub fn new(home: &Home, config: &Config, agent: AgentCommand, cwd: &Path) -> Self {
        Self {
            agent,
            cwd: cwd.to_owned(),
            mcp_servers: config.mcp_servers.clone(),
            credentials: config.credentials.clone(),
            require_credentials: config.require_credentials,
            files: true,
            terminals: true,
            home: home.clone(),
            blocked_env: config.blocked_env.clone(),
            timeout: config.timeout,
            tuning: Tuning::default(),
            outfit: Outfit::default(),
        }
    }

    pub(crate) fn family(&self) -> Family {
        Family::of_command(&self.agent.words().unwrap_or_default())
    }

    /// The config's, then the outfit's, each replacing any earlier one of its name.
    fn all_servers(&self) -> Vec<McpServer> {
        let name = |server: &McpServer| serde_json::json!(server)["name"].to_string();
        let named = self
            .mcp_servers
            .iter()
            .cloned()
            .chain(self.outfit.servers(&self.home))
            .map(|server| (name(&server), server));
        if self.outfit == Outfit::default() {
            self.mcp_servers.clone()
        } else {
            IndexMap::<_, _>::from_iter(named).into_values().collect()
        }
    }

    /// The profile's instructions, if they must go with a first prompt.
    pub(crate) fn briefing(&self) -> Option<String> {
        self.outfit
            .instructions()
            .filter(|_| !self.family().takes_system_prompt())
            .map(|text| format!("<instructions>\n{text}\n</instructions>"))
    }

    /// Asked at each start, since the files may have changed.
    pub(crate) fn trusts_project(&self) -> bool {
        Trust::new(&self.home).covers_agent_settings(&self.cwd)
    }

    /// What must not be stored, longest first. Shorter values are too likely to be plain words.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let mut servers = serde_json::json!(self.mcp_servers);
        let profiles = self.outfit.profile.iter().flat_map(|profile| profile.mcp_servers.clone());
        servers.as_array_mut().map_or_default(|servers| servers.extend(profiles));
        let pairs = |server: &serde_json::Value| {
            let pairs =
                ["env", "headers"].into_iter().filter_map(|key| server[key].as_array()).flatten();
            pairs.filter_map(|pair| pair["value"].as_str().map(str::to_owned)).collect::<Vec<_>>()
        };
        let from_env = std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().starts_with("ACPX_AUTH_"));
        let mut secrets: Vec<String> =
            servers.as_array().into_iter().flatten().flat_map(pairs).collect();
        secrets.extend(
            self.credentials
                .values()
                .cloned()
                .chain(from_env.filter_map(|(_, value)| value.into_string().ok())),
        );
        for server in servers.as_array().into_iter().flatten() {
            let given = server["args"].as_array().into_iter().flatten().chain([&server["url"]]);
            let parts = given.filter_map(|value| value.as_str()).flat_map(|text| {
                let (start, query) = text.split_once('?').unwrap_or((text, ""));
                let values = [start]
                    .into_iter()
                    .chain(query.split('&'))
                    .filter_map(|pair| pair.split_once('='));
                values.map(|(_, value)| value).chain((!text.starts_with('-')).then_some(text))
            });
            secrets.extend(parts.map(str::to_owned));
        }
        // The token of `Bearer TOKEN` is a secret by itself.
        secrets.extend(
            secrets.clone().iter().filter_map(|secret| Some(secret.rsplit_once(' ')?.1.to_owned())),
        );
        secrets.retain(|secret| secret.len() >= 8);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    pub(crate) fn session_options(&self, own_mode: bool) -> SessionOptions {
        let mut options = SessionOptions::new(&self.cwd);
        let Tuning { model, allowed_tools, max_turns, system_prompt } = self.tuning.clone();
        (options.model, options.allowed_tools) = (model, allowed_tools);
        (options.max_turns, options.system_prompt) = (max_turns, system_prompt);
        options.mcp_servers = self.all_servers();
        if let Some(text) =
            self.outfit.instructions().filter(|_| self.family().takes_system_prompt())
        {
            options.system_prompt = Some(match options.system_prompt.take() {
                Some(SystemPrompt::Replace(own)) => {
                    SystemPrompt::Replace(format!("{own}\n\n{text}"))
                }
                Some(SystemPrompt::Append(own)) => SystemPrompt::Append(format!("{text}\n\n{own}")),
                None => SystemPrompt::Append(text.into()),
            });
        }
        options.own_mode = own_mode;
        // The observer has seen them all.
        options.idle_updates_kept = 0;
        options
    }

    pub(crate) async fn launch(
        &self,
        permissions: Permissions,
        own_mode: bool,
        observer: &Arc<dyn Observer>,
    ) -> Result<Client, Failure> {
        let frame_limit = byte_limit("ACPX_MAX_ACP_MESSAGE_BYTES", "zero is unlimited")?;
        let output_limit =
            byte_limit("ACPX_TERMINAL_MAX_OUTPUT_BYTES", "zero disables the host ceiling")?;
        let (listener, watcher) = (Arc::clone(observer), Arc::clone(observer));
        let mut builder = Client::builder()
            .name("acpx", env!("CARGO_PKG_VERSION"))
            .session(self.session_options(own_mode))
            .permissions(permissions)
            .trust_project(self.trusts_project())
            .files(self.files)
            .terminals(self.terminals)
            .terminal_output_limit(output_limit.filter(|&bytes| bytes > 0))
            .require_credentials(self.require_credentials)
            .step_timeout(self.timeout)
            .cancel_grace(CANCEL_GRACE)
            .tap(Arc::clone(observer) as _)
            .on_notice(move |notice| listener.notice(notice))
            .stderr(Stderr::Watch(Arc::new(move |bytes| watcher.agent_stderr(bytes))));
        if let Some(bytes) = frame_limit {
            builder = builder.frame_limit(if bytes == 0 { usize::MAX } else { bytes });
        }
        for (method, secret) in &self.credentials {
            builder = builder.credential(method, secret);
        }
        let instance = self.outfit.furnish(&self.home, self.family())?;
        for (name, value) in instance.into_iter().chain(self.outfit.tower_variables(&self.home)) {
            builder = builder.env(name, value);
        }
        for name in &self.blocked_env {
            builder = builder.block_env(name);
        }
        builder.launch(self.home.startable(&self.agent)).await.map_err(classify)
    }
}

pub(crate) fn byte_limit(variable: &str, about_zero: &str) -> Result<Option<usize>, Failure> {
    let value = std::env::var(variable).unwrap_or_default();
    let parsed = Some(value.trim()).filter(|value| !value.is_empty()).map(str::parse).transpose();
    parsed.map_err(|_| {
        Failure::runtime(format_args!(
            "{variable} must be a non-negative safe integer; {about_zero}"
        ))
    })
}
