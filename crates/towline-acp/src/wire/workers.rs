use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{Frame, Peer, RpcError};

const SLOTS: usize = 4096;
/// A request takes one slot, and one more for each of these that it holds.
const SLOT_BYTES: usize = 64 << 10;

/// Answers requests off the reading loop, so that a handler may wait for the peer.
///
/// Every request is answered: with an error if its handler panics, or if 4096 are open already.
/// Dropping this ends the handlers.
#[derive(Debug)]
pub struct Workers {
    peer: Peer,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl Workers {
    /// Answers go to `peer`.
    pub fn new(peer: Peer) -> Self {
        Self { peer, slots: Arc::new(Semaphore::new(SLOTS)), tasks: JoinSet::new() }
    }

    /// Runs `work` and sends its result as the answer to `request`.
    pub async fn answer<T: Serialize + Send>(
        &mut self,
        request: &Frame,
        work: impl Future<Output = Result<T, RpcError>> + Send + 'static,
    ) {
        self.answer_then(request, work, |_| {}).await;
    }

    /// As [`answer`](Self::answer), and calls `after` once a successful result is sent.
    pub async fn answer_then<T: Serialize + Send>(
        &mut self,
        request: &Frame,
        work: impl Future<Output = Result<T, RpcError>> + Send + 'static,
        after: impl FnOnce(&T) + Send + 'static,
    ) {
        while self.tasks.try_join_next().is_some() {}
        let needed = (1 + request.bytes().len() / SLOT_BYTES).min(SLOTS / 2);
        if self.slots.available_permits() < needed + SLOTS / 2 {
            // A burst of quick requests only needs its turn to run.
            tokio::task::yield_now().await;
        }
        let Ok(slots) = Arc::clone(&self.slots).try_acquire_many_owned(needed as u32) else {
            return self.peer.refuse(request.id(), &RpcError::internal("too many open requests"));
        };
        let mut owed = Owed { peer: self.peer.clone(), id: Some(request.id().to_buf()) };
        self.tasks.spawn(async move {
            // Waiting first keeps large results from piling up for a peer that is not reading.
            owed.peer.room().await;
            let result = work.await;
            if let Some(id) = owed.id.take() {
                owed.peer.respond(id.json(), result.as_ref().map_err(RpcError::clone));
            }
            if let Ok(result) = &result {
                after(result);
            }
            drop(slots);
        });
    }

    /// Waits for the open requests to be answered.
    pub async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

struct Owed {
    peer: Peer,
    id: Option<crate::json::JsonBuf>,
}

impl Drop for Owed {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            self.peer.refuse(id.json(), &RpcError::internal("the handler ended without an answer"));
        }
    }
}
