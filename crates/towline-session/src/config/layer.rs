use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use towline_acp::Mode;
use towline_acp::catalogue::AgentCommand;
use towline_acp::schema::McpServer;

use super::field::Field;
use super::{Config, ConfigError, Format, is_built_in, mcp};

/// What one file sets.
#[derive(Clone, Default)]
pub(super) struct Layer {
    default_agent: Option<String>,
    permissions: Option<Mode>,
    fail_without_person: Option<bool>,
    require_credentials: Option<bool>,
    ttl: Option<Duration>,
    /// An explicit `null` cancels an earlier layer's.
    timeout: Option<Option<Duration>>,
    queue_depth: Option<u64>,
    format: Option<Format>,
    disable_exec: Option<bool>,
    agents: IndexMap<String, AgentCommand>,
    credentials: IndexMap<String, String>,
    mcp_servers: Option<Vec<McpServer>>,
    blocked_env: Vec<String>,
    notify_command: Option<Vec<String>>,
    remote_permissions: Option<Mode>,
    remote_approvals: Option<bool>,
}

const MODES: [(&str, Mode); 3] = [
    ("approve-all", Mode::ApproveAll),
    ("approve-reads", Mode::ApproveReads),
    ("deny-all", Mode::DenyAll),
];

impl Layer {
    pub(super) fn read(json: &Value, file: &Path) -> Result<Self, ConfigError> {
        if !json.is_object() {
            return Err(
                Field::new(json, "config".into(), file).invalid("expected top-level JSON object")
            );
        }
        let key = |name: &str| Field::new(&json[name], format!("config {name}"), file);
        let default_agent = key("defaultAgent");
        let whole = |value: &Value| value.as_f64().filter(|n| n.fract() == 0.0 && *n >= 1.0);
        let timeout = seconds(&key("timeout"), |n| n > 0.0, "expected positive seconds or null")?;
        Ok(Self {
            default_agent: default_agent
                .is_set()
                .then(|| default_agent.word())
                .transpose()?
                .map(|name| name.to_lowercase()),
            permissions: key("defaultPermissions")
                .one_of(&MODES, "expected approve-all, approve-reads, or deny-all")?,
            fail_without_person: key("nonInteractivePermissions")
                .one_of(&[("deny", false), ("fail", true)], "expected deny or fail")?,
            require_credentials: key("authPolicy")
                .one_of(&[("skip", false), ("fail", true)], "expected skip or fail")?,
            ttl: seconds(&key("ttl"), |n| n >= 0.0, "expected non-negative seconds")?,
            timeout: json.get("timeout").map(|_| timeout),
            queue_depth: key("queueMaxDepth")
                .optional("expected positive integer", whole)?
                .map(|n| n as u64),
            format: key("format").one_of(&Format::NAMES, "expected text, json, or quiet")?,
            disable_exec: key("disableExec").optional("expected boolean", Value::as_bool)?,
            agents: (key("agents").members()?)
                .map(|(name, entry)| Ok((name.trim().to_lowercase(), agent(&entry)?)))
                .collect::<Result<_, ConfigError>>()?,
            credentials: (key("auth").members()?)
                .map(|(method, secret)| {
                    Ok((method.to_owned(), secret.word().and(secret.string())?))
                })
                .collect::<Result<_, ConfigError>>()?,
            mcp_servers: key("mcpServers")
                .is_set()
                .then(|| mcp::servers(json, file))
                .transpose()?,
            blocked_env: key("blockEnv").list("expected array of strings", |name| name.word())?,
            remote_permissions: key("remotePermissions")
                .one_of(&MODES, "expected approve-all, approve-reads, or deny-all")?,
            remote_approvals: key("remoteApprovals")
                .optional("expected boolean", Value::as_bool)?,
            notify_command: key("notifyCommand")
                .is_set()
                .then(|| command(&key("notifyCommand")))
                .transpose()?,
        })
    }

    pub(super) fn apply_to(self, config: &mut Config) {
        fn set<T>(setting: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *setting = value;
            }
        }
        set(&mut config.default_agent, self.default_agent);
        set(&mut config.permissions, self.permissions);
        set(&mut config.fail_without_person, self.fail_without_person);
        set(&mut config.require_credentials, self.require_credentials);
        set(&mut config.ttl, self.ttl);
        set(&mut config.timeout, self.timeout);
        set(&mut config.queue_depth, self.queue_depth);
        set(&mut config.format, self.format);
        set(&mut config.disable_exec, self.disable_exec);
        set(&mut config.mcp_servers, self.mcp_servers);
        set(&mut config.notify_command, self.notify_command);
        set(&mut config.remote_permissions, self.remote_permissions);
        set(&mut config.remote_approvals, self.remote_approvals);
        config.agents.extend(self.agents);
        config.credentials.extend(self.credentials);
        config.blocked_env.extend(self.blocked_env);
    }

    /// Removes what needs trust, given the user's own `base`, and returns those keys.
    pub(super) fn withhold_risks(&mut self, base: &Config) -> Vec<&'static str> {
        let strictness = |mode| MODES.iter().position(|(_, known)| *known == mode);
        // A name that no agent has is run as a command.
        let is_command = |name: &mut String| !is_built_in(name) && !base.agents.contains_key(name);
        let risks = [
            ("agents", !std::mem::take(&mut self.agents).is_empty()),
            ("defaultAgent", self.default_agent.take_if(is_command).is_some()),
            ("mcpServers", self.mcp_servers.take_if(|servers| !servers.is_empty()).is_some()),
            ("auth", !std::mem::take(&mut self.credentials).is_empty()),
            (
                "defaultPermissions",
                self.permissions
                    .take_if(|mode| strictness(*mode) < strictness(base.permissions))
                    .is_some(),
            ),
            ("disableExec", self.disable_exec.take_if(|off| base.disable_exec && !*off).is_some()),
            ("notifyCommand", self.notify_command.take().is_some()),
            // Taking away a variable can take away an agent's own restrictions.
            ("blockEnv", !std::mem::take(&mut self.blocked_env).is_empty()),
        ];
        risks.into_iter().filter(|(_, risky)| *risky).map(|(key, _)| key).collect()
    }
}

fn seconds(
    field: &Field<'_>,
    allowed: fn(f64) -> bool,
    problem: &'static str,
) -> Result<Option<Duration>, ConfigError> {
    let seconds = field.optional(problem, |value| value.as_f64().filter(|n| allowed(*n)))?;
    let too_long = || field.invalid("exceeds maximum supported timer delay");
    seconds.map(|seconds| super::duration(seconds).ok_or_else(too_long)).transpose()
}

/// A command line, or a program and its arguments.
fn command(field: &Field<'_>) -> Result<Vec<String>, ConfigError> {
    let problem = "expected a command line or an array of strings";
    match field.value.as_str() {
        Some(line) => AgentCommand::line(line).words().map_err(|_| field.invalid(problem)),
        None => field.list(problem, |word| word.string()),
    }
}

fn agent(entry: &Field<'_>) -> Result<AgentCommand, ConfigError> {
    if !entry.value.is_object() {
        return Err(entry.invalid("expected object with command"));
    }
    let (argv, command, args) = (entry.get("argv"), entry.get("command"), entry.get("args"));
    if argv.is_set() {
        if command.is_set() || args.is_set() {
            return Err(entry.invalid("use argv alone, not command or args"));
        }
        let problem = "expected non-empty array of strings";
        let words = argv.list(problem, |word| word.string())?;
        return match words.first().map(|program| program.trim()) {
            None => Err(argv.invalid(problem)),
            Some("") => Err(argv.item(0).invalid("expected non-empty executable")),
            Some(_) => Ok(words.into()),
        };
    }
    let program = command.word()?;
    if !args.is_set() {
        return Ok(AgentCommand::line(&program));
    }
    let args = args.list("expected array of strings", |arg| arg.string())?;
    if program.contains(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
        return Err(command.invalid(
            "command must be an unquoted executable with no whitespace when args is present; \
             migrate the complete launch to argv",
        ));
    }
    let quoted = args.iter().map(|arg| format!(" {}", Value::from(arg.as_str())));
    let identity = program.clone() + &quoted.collect::<String>();
    Ok(AgentCommand { identity, argv: Some([vec![program], args].concat()) })
}
