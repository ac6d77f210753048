//! The frames of an attachment, beside its bare updates. Each is one JSON text message.
#![expect(missing_docs, reason = "docs/tower-api.md lists the frames")]

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Detail, Problem};
use crate::{Approval, Batch, Done};

/// To a viewer. Read one by its `kind`, since serde cannot buffer the raw JSON in these.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ToViewer<'a> {
    Hello {
        protocol: &'a str,
        session: &'a str,
        cursor: &'a str,
    },
    Batch {
        batch: &'a Batch,
    },
    /// Follows the events up to its cursor.
    Status {
        detail: &'a Detail,
    },
    Permission {
        approval: &'a Approval,
    },
    /// The answer to the viewer's frame `id`.
    Done {
        id: &'a Value,
        result: &'a Done,
    },
    Error {
        id: &'a Value,
        #[serde(flatten)]
        problem: Problem,
    },
    /// Of a terminal, whose whole screen is the next binary message.
    Size(crate::terminal::Size),
    Heartbeat,
    /// The session has ended, and there is no more.
    Terminated,
}

/// From a viewer. Any frame may have an `id`, which its answer repeats.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FromViewer {
    Prompt {
        text: String,
        turn_id: Option<String>,
        #[serde(default)]
        steer: bool,
    },
    Cancel {
        turn_id: Option<String>,
    },
    Answer {
        approval: String,
        approve: bool,
        option: Option<String>,
    },
    Set {
        key: String,
        value: String,
    },
    Resize(crate::terminal::Size),
    #[serde(other)]
    Unknown,
}
