use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::{Closed, Direction, Frame, Options, Outbox, RpcError, Tap};
use crate::json::Json;

/// The sending half of a connection. Clones share it.
#[derive(Clone)]
pub struct Peer(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) outbox: Outbox,
    /// Held while a frame is sent, so that the tap's order is the wire's.
    pub(super) tap: Mutex<Option<Arc<dyn Tap>>>,
    calls: Mutex<Calls>,
    pub(super) caught_up: watch::Sender<bool>,
    pub(super) last_read: Mutex<Instant>,
}

struct Calls {
    next_id: u64,
    reserved: Vec<(&'static str, u64)>,
    open: BTreeMap<u64, Call>,
    closed: Option<Closed>,
}

struct Call {
    inspect: Box<dyn FnOnce(&Frame) + Send>,
    reply: oneshot::Sender<Result<Frame, Closed>>,
}

#[derive(Serialize)]
struct Message<'a, I, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<I>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(flatten)]
    body: Body<'a, T>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body<'a, T> {
    Params(T),
    Result(T),
    Error(&'a RpcError),
}

impl Peer {
    pub(super) fn new(outbox: Outbox, options: Options) -> Self {
        let reserved = options.reserved_ids;
        let next_id = reserved.iter().map(|(_, id)| id + 1).max().unwrap_or(0);
        Self(Arc::new(Shared {
            outbox,
            tap: Mutex::new(options.tap),
            calls: Mutex::new(Calls { next_id, reserved, open: BTreeMap::new(), closed: None }),
            caught_up: watch::Sender::new(false),
            last_read: Mutex::new(Instant::now()),
        }))
    }

    /// Sends a request once there is room, and waits for the response frame.
    pub async fn request(&self, method: &str, params: impl Serialize) -> Result<Frame, Closed> {
        self.room().await;
        self.start(method, params, |_| {}).await
    }

    /// Sends a request now. `inspect` sees the response before any later frame is handled.
    pub fn start(
        &self,
        method: &str,
        params: impl Serialize,
        inspect: impl FnOnce(&Frame) + Send + 'static,
    ) -> Reply {
        let (reply, receiver) = oneshot::channel();
        let mut calls = self.0.calls.lock();
        let id = match calls.reserved.iter().position(|(name, _)| *name == method) {
            Some(index) => calls.reserved.remove(index).1,
            None => {
                calls.next_id += 1;
                calls.next_id - 1
            }
        };
        if let Some(closed) = &calls.closed {
            let _ = reply.send(Err(closed.clone()));
        } else if let Err(error) = self.send(Some(id), Some(method), Body::Params(params)) {
            let _ = reply.send(Err(Closed::Io(Arc::new(error.into()))));
        } else {
            calls.open.insert(id, Call { inspect: Box::new(inspect), reply });
        }
        Reply { peer: self.clone(), id, receiver }
    }

    /// Sends a notification now. Await [`room`](Self::room) first when sending many.
    pub fn notify(&self, method: &str, params: impl Serialize) -> serde_json::Result<()> {
        self.send(None::<u64>, Some(method), Body::Params(params))
    }

    /// Answers the request with this id.
    pub fn respond(&self, id: Json<'_>, result: Result<impl Serialize, RpcError>) {
        let sent = result.and_then(|result| {
            self.send(Some(id), None, Body::Result(result)).map_err(RpcError::internal)
        });
        if let Err(error) = sent {
            self.refuse(id, &error);
        }
    }

    /// Answers the request with this id with an error.
    pub fn refuse(&self, id: Json<'_>, error: &RpcError) {
        // An error is plain data, which always serialises.
        let _ = self.send(Some(id), None, Body::<()>::Error(error));
    }

    fn send<T: Serialize>(
        &self,
        id: Option<impl Serialize>,
        method: Option<&str>,
        body: Body<'_, T>,
    ) -> serde_json::Result<()> {
        let mut line = Vec::with_capacity(256);
        serde_json::to_writer(&mut line, &Message { jsonrpc: "2.0", id, method, body })?;
        let line = Bytes::from(line);
        let tap = self.0.tap.lock();
        if let Some(tap) = &*tap
            && let Some(frame) = Frame::parse(line.clone())
        {
            tap.frame(Direction::Sent, &frame);
        }
        self.0.outbox.push_line(&line);
        Ok(())
    }

    /// Waits until the peer has read most of what was sent.
    pub async fn room(&self) {
        self.0.outbox.room().await;
    }

    /// The queue of unsent bytes.
    pub fn outbox(&self) -> &Outbox {
        &self.0.outbox
    }

    /// Why the connection ended, if it has.
    pub fn closed(&self) -> Option<Closed> {
        self.0.calls.lock().closed.clone()
    }

    /// Replaces the tap.
    pub fn set_tap(&self, tap: Option<Arc<dyn Tap>>) {
        *self.0.tap.lock() = tap;
    }

    /// When input last arrived.
    pub fn last_read(&self) -> Instant {
        *self.0.last_read.lock()
    }

    /// Waits until every frame that has arrived has been handled.
    pub async fn caught_up(&self) {
        // Lets the reader see input that came while this thread was busy.
        tokio::task::yield_now().await;
        let _ = self.0.caught_up.subscribe().wait_for(|caught_up| *caught_up).await;
    }

    pub(super) fn deliver(&self, response: Frame) {
        let id = response.id();
        // Some agents echo a number as a string.
        let id = id.number().or_else(|| id.str()?.parse().ok());
        let call = id.and_then(|id: u64| self.0.calls.lock().open.remove(&id));
        if let Some(Call { inspect, reply }) = call {
            inspect(&response);
            let _ = reply.send(Ok(response));
        }
    }

    pub(super) fn close(&self, why: &Closed) {
        let mut calls = self.0.calls.lock();
        calls.closed.get_or_insert_with(|| why.clone());
        let open = std::mem::take(&mut calls.open);
        drop(calls);
        for call in open.into_values() {
            let _ = call.reply.send(Err(why.clone()));
        }
        self.0.caught_up.send_replace(true);
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer").finish_non_exhaustive()
    }
}

/// The response to a request, to come. Dropping it forgets the request.
#[derive(Debug)]
pub struct Reply {
    peer: Peer,
    id: u64,
    receiver: oneshot::Receiver<Result<Frame, Closed>>,
}

impl Reply {
    /// The request's id.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl Future for Reply {
    type Output = Result<Frame, Closed>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.receiver).poll(cx).map(|reply| reply.unwrap_or(Err(Closed::Ended)))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // Bound, so that what the call holds is dropped after the lock is released.
        let _call = self.peer.0.calls.lock().open.remove(&self.id);
    }
}
