//! Towline's configuration, one-shot runs, stored sessions and their owners.
//!
//! Nothing here prints or reads arguments. Progress goes to an [`Observer`], and whatever goes
//! wrong becomes a [`Failure`](towline_model::Failure).

mod adapters;
mod blocks;
pub mod config;
mod daemon;
mod failure;
mod home;
mod host;
mod instance;
mod journal;
mod launch;
mod lease;
mod limits;
mod link;
pub mod lock;
pub mod node;
mod outfit;
pub mod owner;
mod program;
mod prompting;
mod run;
mod sessions;
mod setup;
mod sharing;
pub mod store;
pub mod terminal;
pub mod text_file;

pub use adapters::Adapter;
pub use blocks::check_block;
pub use home::{Home, create_private, read_json, write_json, write_private};
pub use host::{Follower, Gateway, Host, Plan, Receipt, Relayed, Row, Running, Wish};
pub use journal::{History, Position, Reader};
pub use lease::Holder;
pub use limits::Limits;
pub use outfit::{Outfit, Tie};
pub use program::Program;
pub use prompting::{Person, Queued, Sender};
pub use run::{Exec, Observer, Ran, TurnPlan};
pub use sessions::{Creation, Ensured, Unlisted, change_setting, list_from_agent, sample_session};
pub use setup::{AgentSetup, Tuning};

/// The version of the files under `~/.acpx/towline`.
const FORMAT: u32 = 1;

fn now() -> String {
    towline_model::time_text(jiff::Timestamp::now())
}
