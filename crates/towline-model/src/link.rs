//! The link that a node dials to its tower: JSON-RPC over one WebSocket, with requests both ways.
//!
//! Nodes and towers are upgraded apart, so these messages only gain optional fields.
#![expect(missing_docs, reason = "the messages are described, and their fields name themselves")]

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_acp::wire::{Frame, Peer};
use towline_acp::{Mode, Rules};

use crate::api::{Offer, Profile, codes};
use crate::{Batch, Cursor, Done, Failure, Order, Standing};

/// A larger event stays on its node, and the tower has a remark in its place.
pub const LARGEST_EVENT: usize = 64 << 20;
/// That event with every character escaped, among others.
pub const LARGEST_MESSAGE: usize = 2 * LARGEST_EVENT + (8 << 20);
/// Between a node's pings.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Either end gives up on a link that has been silent for this long.
pub const SILENCE: Duration = Duration::from_secs(20);

/// A request on the link.
pub trait Message: Serialize + DeserializeOwned {
    const METHOD: &str;
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! messages {
    ($($(#[$about:meta])* $name:ident => $method:literal -> $answer:ty { $($fields:tt)* })*) => {$(
        #[derive(Clone, Default, Serialize, Deserialize)]
        #[serde(default)]
        $(#[$about])*
        pub struct $name { $($fields)* }

        impl Message for $name {
            const METHOD: &str = $method;
            type Answer = $answer;
        }
    )*};
}

messages! {
    /// From the node, first of all.
    Hello => "hello" -> Welcome {
        pub version: String,
        pub secret: String,
        pub offer: Offer,
    }

    /// From the node: it is there.
    Ping => "ping" -> () {}

    /// From the node, for each session on each link. The answer is how much of it the tower has.
    Share => "share" -> Cursor {
        pub id: String,
        pub record_id: String,
        pub name: Option<String>,
        pub agent: String,
        pub cwd: String,
        pub domain: String,
        pub profile: Option<String>,
        pub supervised: bool,
        pub terminal: bool,
        /// Of the agent's token.
        pub agent_hash: String,
    }

    /// From the node, one at a time for each session. The answer is how much the tower has now,
    /// which is not the batch's end if it did not fit.
    Mirror => "mirror" -> Cursor {
        pub session: String,
        pub batch: Batch,
        /// If it has changed.
        pub standing: Option<Standing>,
        /// The latest standing is that at the batch's end.
        pub settled: bool,
        /// The session has ended, and there is no more.
        pub over: bool,
    }

    /// From the tower. The answer is the session's id, which is another if `name` has one already.
    Start => "start" -> Started {
        pub id: String,
        pub agent: String,
        pub cwd: Option<String>,
        pub name: Option<String>,
        pub model: Option<String>,
        pub mode: Option<Mode>,
        pub rules: Option<Rules>,
        pub domain: String,
        pub profile: Option<Profile>,
        pub hosting: crate::runtime::Hosting,
    }

    /// From the tower: a viewer has shown this ticket, which is thereby used.
    Admit => "admit" -> () {
        pub session: String,
        pub ticket: String,
    }

    /// Between replicas, to the one that has the link and so the secret.
    IssueTicket => "ticket" -> String {
        pub session: String,
        pub holder: String,
    }
}

/// From the tower.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tell {
    pub session: String,
    pub order: Order,
}

impl Message for Tell {
    const METHOD: &str = "order";
    type Answer = Done;
}

/// The answer to [`Hello`].
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub link: String,
    /// The node's own, unless that was wrong or due for renewal.
    pub secret: String,
}

/// The answer to [`Start`].
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub id: String,
    pub notices: Vec<String>,
}

/// The link ended with a request open.
pub fn lost() -> Failure {
    let message =
        "The link between the node and the tower was lost before the answer came; outcome unknown";
    Failure::runtime(message).with_detail(codes::OUTCOME_UNKNOWN)
}

/// Sends `message`, and waits for its answer.
pub async fn ask<M: Message>(peer: &Peer, message: &M) -> Result<M::Answer, Failure> {
    answer_of(&peer.request(M::METHOD, message).await.map_err(|_| lost())?)
}

/// What a response says.
pub fn answer_of<T: DeserializeOwned>(reply: &Frame) -> Result<T, Failure> {
    match reply.error() {
        Some(error) => {
            Err(Failure::within(&error).unwrap_or_else(|| Failure::runtime(error.reason())))
        }
        None => reply.result().try_decode().map_err(Failure::runtime),
    }
}

/// The message in a request.
pub fn read<M: Message>(request: &Frame) -> Result<M, Failure> {
    request.params().try_decode().map_err(Failure::usage)
}

/// Ends once `peer` has sent nothing for [`SILENCE`].
pub async fn silence(peer: &Peer) {
    while peer.last_read().elapsed() < SILENCE {
        tokio::time::sleep_until(peer.last_read() + SILENCE).await;
    }
}
