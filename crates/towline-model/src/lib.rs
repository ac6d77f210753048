//! What a session is made of: its events, the cursor that orders them, and the conversation that
//! they add up to; and what the tower, its nodes and its clients say to each other. Nothing here
//! does I/O.

pub mod api;
mod batch;
mod conversation;
pub mod credential;
mod cursor;
mod directions;
mod event;
mod failure;
pub mod link;
mod order;
pub mod runtime;
pub mod shown;
mod spend;
mod status;
pub mod terminal;
pub mod text;
pub mod tool;
pub mod tools;
mod transcript;
mod updates;

pub use batch::{Batch, Placed};
pub use conversation::{Conversation, Entry, RECAP_MARK, Role};
pub use cursor::{Cursor, InvalidCursor};
pub use directions::Directions;
pub use event::{Aside, Event, Note, Report, Retry, TurnFailure, TurnResult};
pub use failure::{Code, Facts, Failure, Origin};
pub use order::{Done, Order, Sending};
pub use spend::{Charge, Meter, Spend, money};
pub use status::{Approval, Decision, Standing, State, Status, WaitingPrompt};
pub use transcript::{Happening, PlanItem, Step, Transcript, prompt_text};
pub use updates::{APPROVAL_MARK, CURSOR_MARK, Updates, acp_greeting};

/// A moment as acpx writes it: UTC, with milliseconds.
pub fn time_text(time: jiff::Timestamp) -> String {
    format!("{time:.3}")
}
