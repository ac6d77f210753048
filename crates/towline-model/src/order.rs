//! What a person can tell a session, whichever machine it is on.

use serde::{Deserialize, Serialize};
use towline_acp::{Mode, Prompt, Rules};

use crate::{Approval, Decision};

/// Something for a session to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Take a prompt.
    Send(Sending),
    /// Cancel the turn with this id or start of one, or else the running turn.
    Cancel(Option<String>),
    /// End for good.
    Stop,
    /// Settle the question with this id.
    Answer(String, Decision),
    /// Give a config option, such as `mode` or `model`, a value.
    Set(String, String),
    /// Take keys or a size for its terminal.
    Input(crate::terminal::Input),
}

/// A prompt on its way to a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sending {
    /// The turn's id. One that the session has had is not run again, so a sender can repeat itself.
    pub id: Option<String>,
    /// What to send.
    pub prompt: Prompt,
    /// Into the running turn, if that can be.
    pub steer: bool,
    /// In place of the session's mode.
    pub mode: Option<Mode>,
    /// In place of the session's rules.
    pub rules: Option<Rules>,
}

/// What came of an [`Order`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Done {
    /// The turn that took the prompt, or that was to be cancelled.
    pub turn: Option<String>,
    /// The prompt went into a running turn.
    pub steered: bool,
    /// There was a turn to cancel.
    pub cancelled: bool,
    /// The question that was answered.
    pub approval: Option<Approval>,
    /// What the user should know.
    pub notices: Vec<String>,
}
