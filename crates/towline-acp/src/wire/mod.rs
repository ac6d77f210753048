//! JSON-RPC over lines: the one connection type under clients and agents alike.
//!
//! - Frames are handled, and shown to the [`Tap`], in wire order.
//! - An odd line costs that line and nothing else.
//! - Reading never waits for writing, so two full pipes cannot hold each other up.
//! - Memory is bounded by the frame limit and the [`Outbox`]'s.
//!
//! Nothing here knows ACP's methods.

mod connection;
mod eagerness;
mod error;
mod frame;
mod inbox;
mod lines;
mod outbox;
mod peer;
mod tail;
#[cfg(feature = "daemon")]
mod websocket;
mod workers;

pub use connection::{Closed, Direction, Options, Tap, connect};
pub use error::RpcError;
pub use frame::{Frame, Kind};
pub use inbox::Inbox;
pub use outbox::Outbox;
pub use peer::{Peer, Reply};
pub(crate) use tail::Tail;
#[cfg(feature = "daemon")]
pub use websocket::{WebSocketLines, websocket_config};
pub use workers::Workers;

/// A future that can be stored or returned from a trait object.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
