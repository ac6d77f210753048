//! Towline's configuration, and runs of an agent under it.
//!
//! Nothing here prints or reads arguments. Progress goes to an [`Observer`], and whatever goes
//! wrong becomes a [`Failure`].

pub mod config;
mod failure;
mod home;
mod run;
mod setup;
pub mod text_file;

pub use failure::{Code, Facts, Failure, Origin};
pub use home::{Home, write_private};
pub use run::{Exec, Observer, Ran, Retry, TurnPlan};
pub use setup::{AgentSetup, Tuning};
