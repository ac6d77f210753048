//! What users see of the programs, with real processes throughout.
#![cfg(target_os = "linux")]

mod approvals;
mod attach;
mod bridge;
mod crashes;
mod daemon;
mod demo;
mod exec;
mod flows;
mod history;
mod instances;
mod mcp;
mod pane;
mod pty;
mod queue;
mod released;
mod remote;
mod sandbox;
mod sessions;
mod setup;
mod socket;
mod spawn;
mod steering;
mod storage;
mod supervision;
mod terminal;
mod tower;
mod trust;
