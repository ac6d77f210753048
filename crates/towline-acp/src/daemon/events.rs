//! What the daemon streams while a turn runs.
#![expect(missing_docs, reason = "the fields are the keys that docs/acpxd.md lists")]

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::RpcError;

/// One step of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    #[serde(flatten)]
    pub kind: EventKind,
    /// The turn that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// From here a caller gets exactly what follows.
    pub cursor: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum EventKind {
    /// The prompt was accepted.
    Queued,
    /// It was sent to the agent. Not streamed back to whoever wrote it.
    Prompt { text: String },
    /// An ACP `session/update`.
    Update { session_id: String, update: Value },
    /// An ACP message, `inbound` from the agent or `outbound` to it.
    Wire { wire_direction: String, wire_line: String },
    /// The agent asked something of its client.
    Request { inbound_method: String },
    /// A question is `waiting`, was `approved` or `denied` by a person, or has a `notice`.
    Permission {
        method: String,
        status: String,
        summary: String,
        timestamp: String,
        approval_id: Option<String>,
    },
    /// What the agent wrote to its stderr, in base64.
    Stderr { agent_stderr: String },
    /// Something that the user should know.
    Notice { notice: String },
    /// The agent answered the prompt. Updates may still follow.
    Answered { answered_stop_reason: String },
    /// The turn's last event, unless it failed.
    Ended { stop_reason: String, permissions: Counts, usage: Option<Value>, cost: Option<Value> },
    /// The last event of a turn that failed.
    Failed {
        #[serde(flatten)]
        fault: Fault,
        message: String,
        shown: bool,
        session_id: String,
    },
    /// From a later release.
    #[serde(other)]
    Unknown,
}

impl Event {
    /// The next piece of the reply, if this is one.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            EventKind::Update { update, .. }
                if update["sessionUpdate"] == "agent_message_chunk" =>
            {
                update["content"]["text"].as_str()
            }
            _ => None,
        }
    }
}

/// How a turn's permission requests were answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Counts {
    pub requested: u64,
    pub approved: u64,
    pub denied: u64,
    /// Withdrawn because the turn ended first.
    pub cancelled: u64,
    pub prompt_unavailable: bool,
}

/// A failure in acpx's terms.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Fault {
    /// `RUNTIME`, `USAGE`, `TIMEOUT`, `NO_SESSION`, `PERMISSION_DENIED` and so on.
    pub output_code: String,
    pub detail_code: Option<String>,
    pub origin: Option<String>,
    pub retryable: Option<bool>,
    /// The agent's own error.
    pub acp: Option<RpcError>,
}
