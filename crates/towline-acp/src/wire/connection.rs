use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::lines::Lines;
use super::{BoxFuture, Frame, Inbox, Outbox, Peer};

/// Which way a frame went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer.
    Received,
    /// To the peer.
    Sent,
}

/// Sees a connection's traffic. Its methods must not call back into the connection.
pub trait Tap: Send + Sync + 'static {
    /// Each frame, before it is acted on or sent.
    fn frame(&self, _direction: Direction, _frame: &Frame) {}

    /// The bytes that were read, exactly and before any of their frames.
    fn bytes(&self, _bytes: &[u8]) {}

    /// Awaited before each read: a tap that is behind slows the peer down.
    fn ready(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// Settings of a connection.
#[derive(Clone)]
pub struct Options {
    /// The longest incoming line, in bytes. 64 MiB by default.
    pub frame_limit: usize,
    /// About how many bytes are read at once, and half of what may wait to be written. 256 KiB by
    /// default; less suits a process with hundreds of connections.
    pub buffer: usize,
    /// Who sees the traffic.
    pub tap: Option<Arc<dyn Tap>>,
    /// Fixed ids for the first request of these methods. Other requests count on from the largest.
    pub reserved_ids: Vec<(&'static str, u64)>,
}

impl Default for Options {
    fn default() -> Self {
        Self { frame_limit: 64 << 20, buffer: 256 << 10, tap: None, reserved_ids: Vec::new() }
    }
}

/// Why a connection ended.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Closed {
    /// The stream ended.
    #[error("the connection was closed")]
    Ended,
    /// A line was longer than [`Options::frame_limit`].
    #[error("a message was longer than the frame limit of {limit} bytes")]
    FrameTooLarge {
        /// That limit.
        limit: usize,
    },
    /// The peer went on sending requests without reading the answers.
    #[error("the peer stopped reading its input")]
    NotReading,
    /// Reading failed.
    #[error("the connection failed: {0}")]
    Io(Arc<io::Error>),
}

/// Starts a connection over any pair of byte streams. Needs a Tokio runtime.
///
/// Nothing is read, replies included, unless [`Inbox::next`] is being awaited.
pub fn connect(
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
    options: Options,
) -> (Peer, Inbox) {
    let (outbox, drain) = Outbox::with_room(writer, 2 * options.buffer);
    let mut writing = JoinSet::new();
    writing.spawn(drain);
    let lines = Lines::new(options.frame_limit, options.buffer);
    let peer = Peer::new(outbox, options);
    (peer.clone(), Inbox::new(peer, Box::new(reader), lines, writing))
}
