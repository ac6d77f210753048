//! What a session is made of: its events, the cursor that orders them, and the conversation that
//! they add up to. Nothing here does I/O.

mod conversation;
mod cursor;
mod directions;
mod event;
mod failure;
mod spend;
mod status;
pub mod text;
pub mod tool;
mod transcript;

pub use conversation::{Conversation, Entry, RECAP_MARK, Role};
pub use cursor::{Cursor, InvalidCursor};
pub use directions::Directions;
pub use event::{Aside, Event, Note, Report, Retry, TurnFailure, TurnResult};
pub use failure::{Code, Facts, Failure, Origin};
pub use spend::{Charge, Meter, Spend};
pub use status::{Approval, Decision, State, Status};
pub use transcript::{Happening, PlanItem, Step, Transcript, prompt_text};

/// A moment as acpx writes it: UTC, with milliseconds.
pub fn time_text(time: jiff::Timestamp) -> String {
    format!("{time:.3}")
}
