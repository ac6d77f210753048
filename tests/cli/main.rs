//! What users see of the programs, with real processes throughout.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod crashes;
mod demo;
mod exec;
mod queue;
mod sandbox;
mod sessions;
mod socket;
mod spawn;
mod storage;
mod terminal;
mod trust;
