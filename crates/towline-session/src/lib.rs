//! Towline's configuration, one-shot runs, stored sessions and their owners.
//!
//! Nothing here prints or reads arguments. Progress goes to an [`Observer`], and whatever goes
//! wrong becomes a [`Failure`](towline_model::Failure).

pub mod config;
mod failure;
mod home;
mod journal;
mod lease;
mod link;
mod lock;
pub mod owner;
mod prompting;
mod run;
mod sessions;
mod setup;
pub mod store;
pub mod text_file;

pub use home::{Home, write_private};
pub use journal::{Position, Reader};
pub use lease::Holder;
pub use link::OwnerProgram;
pub use prompting::{Person, Queued};
pub use run::{Exec, Observer, Ran, TurnPlan};
pub use sessions::{Creation, Ensured, Unlisted, change_setting, list_from_agent};
pub use setup::{AgentSetup, Tuning};

/// The version of the files under `~/.acpx/towline`.
const FORMAT: u32 = 1;

fn now() -> String {
    towline_model::time_text(jiff::Timestamp::now())
}
