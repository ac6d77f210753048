//! Sessions wherever they are: on this machine, or on a tower's nodes.
//!
//! A [`Session`] takes the same orders and gives the same [`Feed`] in both cases, so what shows or
//! waits for one is written once. A session that is here never needs the tower.

mod bridge;
mod feed;
mod fleet;
mod login;
mod session;
mod stream;
mod tower;
mod waiting;

pub use feed::{Feed, From};
pub use fleet::{Fleet, Partial};
pub use login::{LocalTower, Login};
pub use session::Session;
pub use tower::{Backoff, Tower};
pub use waiting::{Awaited, Until};
