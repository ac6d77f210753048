//! How a session stands, and what it wants of a person.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_acp::json::JsonBuf;
use towline_acp::{Mode, Question};

/// What a session is doing. Those that most need a look come first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// A permission question is open.
    Waiting,
    /// Its agent kept dying, and is no longer restarted.
    Failed,
    /// Its agent died, and is about to be started again.
    Restarting,
    /// A turn is running.
    Working,
    /// It is live, with nothing to do.
    Idle,
    /// It has no process. A prompt starts one.
    #[default]
    Stopped,
    /// It was stopped for good, or its agent exited cleanly.
    Terminated,
}

impl State {
    /// As users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Restarting => "restarting",
            Self::Working => "working",
            Self::Idle => "idle",
            Self::Stopped => "stopped",
            Self::Terminated => "terminated",
        }
    }
}

/// How a session stands now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// How many prompts wait behind the running one.
    pub queued: usize,
    /// The running turn.
    pub turn: Option<String>,
    /// The agent's process.
    pub pid: Option<u32>,
    /// The owner's process.
    pub owner_pid: Option<u32>,
    /// Why it has failed or is restarting, with the agent's last stderr.
    pub error: Option<String>,
}

/// All that a viewer needs of a session beside its history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Standing {
    /// What it is doing.
    pub status: Status,
    /// Its open questions, oldest first.
    pub approvals: Vec<Approval>,
    /// Its waiting prompts, oldest first.
    pub queue: Vec<WaitingPrompt>,
    /// ACP's `configOptions`.
    pub options: Value,
    /// Whether its agent is restarted when it dies.
    pub supervised: bool,
}

/// A prompt that was accepted and has not been sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingPrompt {
    /// Its turn's id.
    pub id: String,
    /// What it says.
    pub text: String,
    /// What it will run under.
    #[schemars(with = "String")]
    pub permissions: Mode,
}

/// A permission question that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// Our own id for it.
    pub id: String,
    /// The record id of the session that asks.
    pub session: String,
    /// The agent's summary of what it wants to do.
    pub title: String,
    /// When it asked.
    pub asked_at: String,
    /// The parameters of `session/request_permission`, with all that is known of the call.
    #[schemars(with = "Value")]
    pub request: JsonBuf,
}

impl Approval {
    /// The call and the answers on offer.
    pub fn question(&self) -> Question {
        Question::read(self.request.json())
    }
}

/// A person's answer to an [`Approval`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Decision {
    /// Allow it, this once if the agent offers that.
    Approve,
    /// Refuse it.
    Deny,
    /// Pick the agent's option with this id.
    Choose(String),
}
