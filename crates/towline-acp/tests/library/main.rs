//! The library as its users see it, against agents that misbehave as real ones do.

#![expect(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod asking;
mod bounds;
mod cancelling;
mod fake;
mod files;
mod harness;
mod permissions;
#[cfg(all(unix, feature = "spawn"))]
mod processes;
mod runtime;
mod sessions;
mod settings;
mod stream;
#[cfg(all(unix, feature = "spawn"))]
mod terminals;
mod turns;
