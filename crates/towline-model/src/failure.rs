//! Failures as acpx names them. Scripts match these codes.

use serde::{Deserialize, Serialize};
use towline_acp::RpcError;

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

impl Code {
    /// As acpx writes it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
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
    #[serde(default)]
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

    /// Says whether trying again may help.
    pub fn with_retryable(mut self, retryable: bool) -> Self {
        self.retryable = Some(retryable);
        self
    }

    /// Adds what acpx's message leaves out.
    pub fn with_context(mut self, context: impl ToString) -> Self {
        self.context = Some(context.to_string());
        self
    }
}

/// The key of a JSON-RPC error's data that holds the whole failure.
const RPC_KEY: &str = "towline/failure";

impl From<Failure> for RpcError {
    fn from(failure: Failure) -> Self {
        let own = match failure.code {
            Code::Usage => Self::INVALID_PARAMS,
            Code::NoSession => Self::NOT_FOUND,
            _ => Self::INTERNAL,
        };
        let code = failure.agent_error.as_ref().map_or(own, |error| error.code);
        let data = Some(Box::new(serde_json::json!({RPC_KEY: failure})));
        Self { code, message: failure.message.clone(), data }
    }
}

impl Failure {
    /// The failure that `error` was made from, if it was.
    pub fn within(error: &RpcError) -> Option<Self> {
        Self::deserialize(&error.data.as_ref()?[RPC_KEY]).ok()
    }

    /// Whether it has this finer code.
    pub fn is(&self, detail: &str) -> bool {
        self.detail.as_deref() == Some(detail)
    }
}
