//! Failures as acpx names them. Scripts match these codes and messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_acp::process::SpawnError;
use towline_acp::wire::Closed;
use towline_acp::{Blocker, Disconnect, Error, RpcError};

/// The kind of a [`Failure`], which decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    /// Anything not below.
    Runtime,
    /// The configuration forbids one-shot runs.
    ExecDisabled,
    /// The caller's options or input are wrong.
    Usage,
    /// A time limit ran out.
    Timeout,
    /// There is no such session.
    NoSession,
    /// The agent was refused all it asked for, or did what it was not allowed to.
    PermissionDenied,
    /// Something needed a person.
    PermissionPromptUnavailable,
}

/// Where a [`Failure`] arose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// In the command itself.
    Cli,
    /// In running a session.
    Runtime,
    /// In a session's queue.
    Queue,
    /// In the agent.
    Acp,
}

/// Something that went wrong, in a form that can be stored, sent and shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Failure(Box<Facts>);

/// The parts of a [`Failure`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    /// Its kind.
    pub code: Code,
    /// A finer code, such as `AGENT_DISCONNECTED`.
    pub detail: Option<String>,
    /// What happened.
    pub message: String,
    /// Where.
    pub origin: Origin,
    /// Whether trying again may help, if that is known.
    pub retryable: Option<bool>,
    /// The agent's own error, if it is the cause.
    pub agent_error: Option<RpcError>,
    /// What we know beyond acpx's message.
    pub context: Option<String>,
    /// The auth methods that a credential could be given for.
    pub auth_methods: Vec<String>,
}

impl std::ops::Deref for Failure {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

impl std::ops::DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut Facts {
        &mut self.0
    }
}

impl Failure {
    /// A failure in the command itself.
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self(Box::new(Facts {
            code,
            detail: None,
            message: message.to_string(),
            origin: Origin::Cli,
            retryable: None,
            agent_error: None,
            context: None,
            auth_methods: Vec::new(),
        }))
    }

    /// A [`Code::Runtime`] failure.
    pub fn runtime(message: impl ToString) -> Self {
        Self::new(Code::Runtime, message)
    }

    /// A [`Code::Usage`] failure.
    pub fn usage(message: impl ToString) -> Self {
        Self::new(Code::Usage, message)
    }

    /// Sets the finer code.
    pub fn with_detail(mut self, detail: &str) -> Self {
        self.detail = Some(detail.to_owned());
        self
    }

    /// Sets where it arose.
    pub fn with_origin(mut self, origin: Origin) -> Self {
        self.origin = origin;
        self
    }

    /// Adds what acpx's message leaves out.
    pub fn with_context(mut self, context: impl ToString) -> Self {
        self.context = Some(context.to_string());
        self
    }

    fn timeout(after: Duration) -> Self {
        Self::new(Code::Timeout, format_args!("Timed out after {}ms", after.as_millis()))
    }

    fn from_agent(error: RpcError) -> Self {
        let code = if means_not_found(&error) { Code::NoSession } else { Code::Runtime };
        let mut failure = Self::new(code, error.reason());
        if let Some(methods) = wanted_auth_methods(&error) {
            failure = failure.with_detail("AUTH_REQUIRED");
            failure.auth_methods = methods;
        }
        failure.agent_error = Some(error);
        failure
    }

    fn from_disconnect(disconnect: &Disconnect) -> Self {
        let ending = &disconnect.ending;
        if let Closed::FrameTooLarge { limit } = ending.cause {
            return Self::runtime(format_args!(
                "ACP message exceeded ACPX_MAX_ACP_MESSAGE_BYTES ({limit} bytes). Increase the \
                 limit or set it to 0 for unlimited input."
            ))
            .with_detail("ACP_MESSAGE_TOO_LARGE")
            .with_origin(Origin::Acp);
        }
        let exit = ending.exit.unwrap_or_default();
        let stderr = ending.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        let last_words = if stderr.is_empty() { stderr } else { format!(": {stderr}") };
        let (what, detail) = match disconnect.method.as_str() {
            "initialize" => ("exited before initialize completed".into(), "AGENT_STARTUP_FAILED"),
            method => (format!("disconnected during {method}"), "AGENT_DISCONNECTED"),
        };
        let failure = Self::runtime(format_args!("ACP agent {what} ({exit}){last_words}"));
        let failure = failure.with_detail(detail).with_origin(Origin::Acp);
        match (&ending.cause, ending.noise.trim()) {
            (Closed::Ended, "") => failure,
            (Closed::Ended, noise) => {
                failure.with_context(format_args!("its last output: {noise}"))
            }
            (cause, _) => failure.with_context(cause),
        }
    }

    fn from_spawn(command: &str, source: &SpawnError) -> Self {
        let start = format!("Failed to spawn agent command: {command}.");
        match source {
            SpawnError::NoDirectory(_) | SpawnError::NoProgram(_) => Self::runtime(format_args!(
                "{start} The agent process could not start because a required executable, \
                 interpreter, working directory, or other launch path was not found. Check the \
                 command, effective PATH, and working directory, or verify the custom agent's \
                 configured argv."
            ))
            .with_detail("AGENT_SPAWN_ENOENT")
            .with_context(source),
            SpawnError::NotADirectory(_) | SpawnError::Io(_) => {
                Self::runtime(format_args!("{start} {source}"))
            }
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let said = error.to_string();
        match error {
            Error::Command(problem) => {
                Self::runtime(format_args!("Invalid --agent command: {problem}"))
            }
            Error::Spawn { command, source } => Self::from_spawn(&command, &source),
            Error::CopilotTooOld => Self::runtime(
                "GitHub Copilot CLI ACP stdio mode is not available in the installed copilot \
                 binary. acpx copilot expects a Copilot CLI release that supports --acp --stdio. \
                 Detected copilot --help output without --acp support. Upgrade GitHub Copilot CLI \
                 to a release with ACP stdio support, or use --agent with another ACP-compatible \
                 adapter in the meantime.",
            )
            .with_detail("COPILOT_ACP_UNSUPPORTED"),
            Error::Agent { error, .. } => Self::from_agent(error),
            Error::Disconnected(disconnect) => Self::from_disconnect(&disconnect),
            Error::Timeout { after, variable: None, .. } => Self::timeout(after).with_context(said),
            Error::Timeout { method, variable: Some(variable), .. } => {
                let detail = match method.as_str() {
                    "initialize" => "GEMINI_ACP_STARTUP_TIMEOUT",
                    _ => "CLAUDE_ACP_SESSION_CREATE_TIMEOUT",
                };
                let message = format!(
                    "{said}; the agent may be waiting for a login. {variable} sets this limit"
                );
                Self::new(Code::Timeout, message).with_detail(detail).with_origin(Origin::Acp)
            }
            Error::Silent(_) => Self::new(Code::Timeout, said).with_detail("AGENT_SILENT"),
            Error::CancelIgnored(_) => Self::runtime(said).with_detail("CANCEL_IGNORED"),
            Error::NeedsPerson(blocker) => Self::new(
                Code::PermissionPromptUnavailable,
                match blocker {
                    Blocker::Permission => "Permission prompt unavailable in non-interactive mode",
                    Blocker::Question => {
                        "Antigravity requested a user answer. acpx cannot answer Antigravity \
                         interaction questions; continue in an interactive client."
                    }
                },
            ),
            Error::NoCredentials(methods) => {
                let mut failure = Self::runtime(said).with_detail("AUTH_REQUIRED");
                failure.auth_methods = methods;
                failure.with_origin(Origin::Acp)
            }
            Error::UnsupportedContent { .. } => {
                Self::usage(said).with_detail("UNSUPPORTED_PROMPT_CONTENT").with_origin(Origin::Acp)
            }
            Error::NoModelControl(model) => Self::runtime(format_args!(
                "Cannot apply --model \"{model}\": the ACP agent did not advertise model support \
                 through a session config option or legacy models metadata, and the adapter does \
                 not support a startup model flag."
            )),
            Error::UnknownModel { wanted, available } => Self::runtime(format_args!(
                "Cannot apply --model \"{wanted}\": the ACP agent did not advertise that model. \
                 Available models: {}.",
                available.join(", ")
            )),
            Error::Malformed { .. } | Error::Busy | Error::Overrun(_) | Error::Unsupported(_) => {
                Self::runtime(said)
            }
        }
    }
}

/// Agents have no one code for "no such session".
pub(crate) fn means_not_found(error: &RpcError) -> bool {
    fn says_so(text: &str) -> bool {
        let text = text.to_lowercase().replace('_', " ");
        let words: Vec<&str> = text.split_whitespace().collect();
        let names_it = |w: &[&str]| w[0] == "session" && w[2] == "not" && w[3].starts_with("found");
        ["resource not found", "session not found", "unknown session", "invalid session identifier"]
            .iter()
            .any(|phrase| text.contains(phrase))
            || words.windows(4).any(names_it)
    }
    fn holds_it(value: &Value) -> bool {
        match value {
            Value::String(text) => says_so(text),
            Value::Array(items) => items.iter().any(holds_it),
            Value::Object(members) => members.values().any(holds_it),
            _ => false,
        }
    }
    matches!(error.code, -32001 | RpcError::NOT_FOUND)
        || says_so(&error.message)
        || error.data.as_deref().is_some_and(holds_it)
}

/// The methods that an error asking for a login names; `None` if it asks for none.
fn wanted_auth_methods(error: &RpcError) -> Option<Vec<String>> {
    let data = error.data.as_deref().unwrap_or(&Value::Null);
    let listed =
        [&data["methodId"]].into_iter().chain(data["methods"].as_array().into_iter().flatten());
    let ids = listed.filter_map(|method| method.as_str().or(method["id"].as_str()));
    let methods: Vec<String> = ids.map(str::to_owned).collect();
    let message = error.message.to_lowercase();
    let asks =
        ["auth", "authentication", "authorization", "credential", "credentials", "token", "login"]
            .iter()
            .any(|what| message.contains(&format!("{what} required")));
    let wanted = asks || data["authRequired"] == true || !methods.is_empty();
    (error.code == RpcError::AUTH_REQUIRED && wanted).then_some(methods)
}
