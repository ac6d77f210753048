//! The tools' results.
#![expect(missing_docs, reason = "the fields are the keys that docs/acpxd.md lists")]

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Counts, Event};

macro_rules! results {
    ($($(#[$about:meta])* $name:ident { $($fields:tt)* })*) => {$(
        #[serde_with::skip_serializing_none]
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        $(#[$about])*
        pub struct $name { $($fields)* }
    )*};
}

results! {
    /// A turn that was queued, or that the agent answered.
    TurnOutcome {
        pub text: String,
        /// `queued`, `completed`, `cancelled`, or `denied` if it was refused all that it asked.
        pub status: String,
        pub stop_reason: Option<String>,
        pub request_id: String,
        /// Just after its last event, or just before its first if it was only queued.
        pub cursor: String,
        pub permissions: Option<Counts>,
        /// The reply was too long for `text`. The events have all of it.
        pub truncated: Option<bool>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub notices: Vec<String>,
    }

    Cancelled {
        pub cancelled: bool,
        pub owner_pid: Option<u32>,
    }

    Changed {
        /// An agent was started for it, and continued the earlier ACP session.
        pub resumed: bool,
        pub config_options: Option<Vec<Value>>,
    }

    Standing {
        /// It has an agent now.
        pub live: bool,
        pub pid: Option<u32>,
        /// It has an owner now.
        pub owned: bool,
        /// As `towline ps` has it.
        pub state: String,
        pub queued: usize,
        /// The running turn.
        pub request_id: Option<String>,
    }

    Listed {
        /// The record's id.
        pub id: String,
        /// The agent's id for it.
        pub session_id: String,
        pub agent_command: String,
        pub cwd: String,
        pub name: Option<String>,
        pub closed: bool,
        pub last_used_at: String,
    }

    Shown {
        #[serde(flatten)]
        pub listed: Listed,
        pub agent_session_id: Option<String>,
        pub created_at: String,
        pub last_prompt_at: Option<String>,
        pub closed_at: Option<String>,
        pub pid: Option<u32>,
        pub agent_started_at: Option<String>,
        pub last_agent_exit_code: Option<i64>,
        pub last_agent_exit_signal: Option<String>,
        pub last_agent_exit_at: Option<String>,
        pub last_agent_disconnect_reason: Option<String>,
        pub history_entries: usize,
    }

    HistoryEntry {
        /// `user` or `assistant`.
        pub role: String,
        pub timestamp: String,
        pub text_preview: String,
    }

    Pruned {
        pub count: usize,
        pub bytes_freed: u64,
        pub dry_run: bool,
        pub pruned: Vec<String>,
    }

    Events {
        pub events: Vec<Event>,
        /// Where to go on from.
        pub cursor: String,
        /// The session is closed, and these are its last events.
        pub ended: bool,
    }

    /// A permission question in the inbox.
    Question {
        pub id: String,
        pub session: String,
        pub title: String,
        pub asked_at: String,
        /// As in ACP's `session/request_permission`.
        pub tool_call: Value,
        pub options: Vec<Value>,
    }
}
