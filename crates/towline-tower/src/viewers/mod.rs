//! The ways to watch a session. Each is one [`Watch`](watch::Watch), in a form of its own.

mod acp;
mod attach;
mod forms;
mod seat;
mod sse;
mod telling;
mod watch;

pub(crate) use acp::acp;
pub(crate) use attach::{attach, follow};
pub(crate) use sse::stream;
pub(crate) use watch::{Seen, Watch};
