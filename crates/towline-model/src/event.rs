use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_acp::wire::Frame;
use towline_acp::{Outcome, Prompt, StopReason, Tally};

use crate::{Code, Failure};

/// One step of a session's history, from its journal or its side log.
#[derive(Clone, Debug)]
pub enum Event {
    /// A turn began.
    TurnStarted,
    /// An ACP message, in either direction.
    Message(Frame),
    /// The turn ended.
    TurnResult(Box<TurnResult>),
    /// Something that acpx's journal has no place for.
    Aside(Box<Aside>),
}

/// An [`Event`] as a watcher is shown it, in acpx's format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct View<'a> {
    cursor: &'a str,
    r#type: &'static str,
    request_id: Option<&'a str>,
    #[serde(flatten)]
    body: Option<Body<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body<'a> {
    Message(towline_acp::json::Json<'a>),
    Result(&'a TurnResult),
    Aside(&'a Aside),
}

impl Event {
    /// As a watcher is shown it. `turn` is the one that the journal has open here.
    pub fn view<'a>(&'a self, cursor: &'a str, turn: Option<&'a str>) -> impl Serialize + 'a {
        let (r#type, request_id, body) = match self {
            Self::TurnStarted => ("turn_started", turn, None),
            Self::Message(frame) => ("message", turn, Some(Body::Message(frame.json()))),
            Self::TurnResult(result) => ("turn_result", turn, Some(Body::Result(result))),
            Self::Aside(aside) => ("aside", aside.request_id.as_deref(), Some(Body::Aside(aside))),
        };
        View { cursor, r#type, request_id, body }
    }
}

/// How a turn ended, as acpx's journal has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnResult {
    /// `completed`, `cancelled` or `failed`.
    pub status: String,
    /// The agent's reason, unless it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
    /// What else the agent's answer held.
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnFailure>,
}

/// The error of a [`TurnResult`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnFailure {
    /// What happened.
    pub message: String,
    /// A [`Code`], or one that a later acpx has added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The finer code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail_code: Option<String>,
    /// Whether trying again may help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
}

/// All that a caller is told of a finished turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The agent's reason for stopping.
    pub stop_reason: String,
    /// We cancelled it, whatever that reason.
    pub cancelled: bool,
    /// The agent said and did nothing.
    pub empty: bool,
    /// How its requests were answered.
    pub permissions: Tally,
    /// Edits made despite deny-all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unapproved_edits: Vec<String>,
    /// The `_meta` of the agent's answer.
    #[serde(skip)]
    pub meta: Option<Value>,
    /// Why there was no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Report {
    /// Of a turn that reached the agent.
    pub fn new(outcome: &Outcome, failure: Option<Failure>) -> Self {
        Self {
            stop_reason: outcome.stop_reason.to_string(),
            cancelled: outcome.cancelled,
            empty: outcome.empty,
            permissions: outcome.permissions,
            unapproved_edits: outcome.unapproved_edits.clone(),
            meta: outcome.result.json().get("_meta").decode().filter(Value::is_object),
            failure,
        }
    }

    /// Of a prompt that was cancelled before it was sent.
    pub fn withdrawn() -> Self {
        Self { stop_reason: StopReason::Cancelled.to_string(), cancelled: true, ..Self::default() }
    }

    /// Of a turn that a crash cut short. The agent may have done any part of it.
    pub fn outcome_unknown() -> Self {
        let message = "The previous owner ended without recording a settled result; the turn outcome is unknown.";
        Failure::runtime(message).with_detail("WATCH_OUTCOME_UNKNOWN").with_retryable(false).into()
    }

    /// The failure of a turn in which the agent changed files despite deny-all.
    pub fn trespass(&self) -> Option<Failure> {
        let edits = self.unapproved_edits.join("; ");
        let message = format!("The agent edited without approval despite --deny-all: {edits}");
        (!edits.is_empty())
            .then(|| Failure::new(Code::PermissionDenied, message).with_detail("UNAPPROVED_EDIT"))
    }

    /// Whether we or the agent cancelled it.
    pub fn was_cancelled(&self) -> bool {
        self.cancelled || self.stop_reason == StopReason::Cancelled.as_str()
    }

    /// What a person should know of a turn that did not fail, yet may not have done its work.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        let empty = (self.empty && !self.cancelled).then(|| {
            "the agent ended the turn without saying or doing anything; its provider may have failed".into()
        });
        let ending = match self.stop_reason.as_str() {
            "cancelled" => None,
            reason if self.cancelled => {
                Some(format!("the turn was cancelled, though the agent says {reason}"))
            }
            "end_turn" => None,
            reason => Some(format!("the agent may not have finished: its stop reason is {reason}")),
        };
        empty.into_iter().chain(ending)
    }

    /// Why a turn counts as failed: it had no answer, broke deny-all, or was refused all it asked.
    pub fn fault(&self) -> Option<Failure> {
        let refused =
            || Failure::new(Code::PermissionDenied, "Permission request denied or cancelled");
        self.trespass().or(self.failure.clone()).or(self.permissions.all_refused().then(refused))
    }

    /// `failed` if it has a [`fault`](Self::fault), else `cancelled` or `completed`.
    pub fn status(&self) -> &'static str {
        match self.fault() {
            Some(_) => "failed",
            None if self.was_cancelled() => "cancelled",
            None => "completed",
        }
    }

    /// What the journal gets.
    pub fn result(&self) -> TurnResult {
        let Some(failure) = self.failure.clone().or_else(|| self.trespass()) else {
            let status = if self.was_cancelled() { "cancelled" } else { "completed" }.into();
            let stop_reason = Some(self.stop_reason.clone());
            return TurnResult { status, stop_reason, meta: self.meta.clone(), error: None };
        };
        let error = TurnFailure {
            message: failure.agent_error.as_ref().map_or(&failure.message, |e| &e.message).clone(),
            code: Some(failure.code.name()),
            detail_code: failure.detail.clone(),
            retryable: failure.retryable,
        };
        TurnResult { status: "failed".into(), stop_reason: None, meta: None, error: Some(error) }
    }
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

/// For a turn that another program settled.
impl From<&TurnResult> for Report {
    fn from(result: &TurnResult) -> Self {
        let failure = result.error.as_ref().map(|error| {
            let mut failure = Failure::runtime(&error.message);
            (failure.detail, failure.retryable) = (error.detail_code.clone(), error.retryable);
            failure
        });
        Self {
            stop_reason: result.stop_reason.clone().unwrap_or_default(),
            failure,
            ..Self::default()
        }
    }
}

/// A further attempt at a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The agent's message.
    pub cause: String,
    /// The wait before it.
    pub delay_ms: u64,
    /// Which retry this is, from 1.
    pub attempt: u64,
    /// How many there may be.
    pub of: u64,
}

impl std::fmt::Display for Retry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cause, delay_ms, attempt, of } = self;
        write!(f, "prompt failed ({cause}), retrying in {delay_ms}ms (attempt {attempt}/{of})")
    }
}

/// A line of the side log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Aside {
    /// How many journal events came before it.
    pub after: u64,
    /// Its place among the asides that follow that same event, from 1.
    pub number: u64,
    /// When it happened.
    pub time: String,
    /// The turn that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// What happened.
    pub note: Note,
}

/// What an [`Aside`] says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Note {
    /// A prompt was accepted.
    Queued,
    /// Its turn began.
    Started,
    /// It will be sent again.
    Retrying(Retry),
    /// It ended, as every accepted prompt does exactly once. If its turn had begun, the
    /// journal's result follows.
    Ended {
        /// How.
        report: Report,
        /// The prompt, if it never reached the agent and so is not in the journal.
        #[serde(skip_serializing_if = "Option::is_none")]
        unsent: Option<Prompt>,
    },
    /// A person was asked for permission.
    Asked {
        /// The question's id in the inbox.
        #[serde(default)]
        id: String,
        /// For what.
        title: String,
    },
    /// The question was settled.
    Answered {
        /// Its id in the inbox.
        #[serde(default)]
        id: String,
        /// For what.
        title: String,
        /// Whether it was allowed.
        approved: bool,
    },
    /// An agent process took up the session.
    AgentStarted {
        /// Its id.
        pid: Option<u32>,
        /// The ACP session that it holds.
        acp_session_id: String,
        /// Whether that is the one it had before, rather than a new one.
        resumed: bool,
    },
    /// The agent process ended.
    AgentEnded {
        /// Its exit code.
        code: Option<i32>,
        /// The signal that ended it.
        signal: Option<String>,
        /// Whether we had asked it to.
        expected: bool,
    },
    /// Something that the user should know.
    Notice {
        /// What.
        text: String,
    },
    /// What the agent wrote to its stderr, in a turn that asked to keep that.
    Stderr {
        /// What.
        text: String,
    },
    /// Nothing but the time, for the journal events that follow.
    Clock,
    /// From a later release.
    #[serde(other)]
    Unknown,
}
