use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

const ROOM: usize = 512 << 10;
const WORTH_SHARING: usize = 32 << 10;

/// Bytes on their way to a writer.
///
/// Adding never waits, so it can be done under a lock and keeps its order; whatever is added
/// while a write is under way goes out in the next. It is bounded by its producers, which wait
/// for [`room`](Self::room) between additions.
#[derive(Clone, Debug)]
pub struct Outbox(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    /// Producers wait while this much is unwritten.
    room: usize,
    work: Notify,
    progress: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// Large pieces, by reference. They go out before `tail`.
    pieces: VecDeque<Bytes>,
    tail: Vec<u8>,
    unwritten: usize,
    closing: bool,
    ended: Option<Result<(), Arc<io::Error>>>,
}

impl Outbox {
    /// Returns the outbox and the future that empties it into `writer`. That future ends, and
    /// drops the writer, after [`close`](Self::close) or a failed write.
    pub fn new<W: AsyncWrite + Unpin>(writer: W) -> (Self, impl Future<Output = ()> + use<W>) {
        Self::with_room(writer, ROOM)
    }

    /// As [`new`](Self::new), with [`room`](Self::room) for this many bytes.
    pub fn with_room<W: AsyncWrite + Unpin>(
        writer: W,
        room: usize,
    ) -> (Self, impl Future<Output = ()> + use<W>) {
        let shared = Arc::new(Shared { room: room.max(1), ..Shared::default() });
        let mut ending =
            Ending(Arc::clone(&shared), Err(Arc::new(io::ErrorKind::BrokenPipe.into())));
        let drain = async move {
            let result = ending.0.drain(writer).await;
            ending.finish(result);
        };
        (Self(shared), drain)
    }

    /// Lets `write` append to the buffer. Does nothing once closed or failed.
    #[inline]
    pub fn append(&self, write: impl FnOnce(&mut Vec<u8>)) {
        self.add(|state| {
            let before = state.tail.len();
            write(&mut state.tail);
            state.tail.len().saturating_sub(before)
        });
    }

    /// Adds a copy of `bytes`.
    #[inline]
    pub fn push(&self, bytes: &[u8]) {
        self.append(|buffer| buffer.extend_from_slice(bytes));
    }

    /// Adds `line` and a line feed, without copying a long line.
    #[inline]
    pub fn push_line(&self, line: &Bytes) {
        self.add(|state| {
            if line.len() < WORTH_SHARING {
                state.tail.extend_from_slice(line);
            } else {
                state.pieces.extend([mem::take(&mut state.tail).into(), line.clone()]);
            }
            state.tail.push(b'\n');
            line.len() + 1
        });
    }

    #[inline]
    fn add(&self, add: impl FnOnce(&mut State) -> usize) {
        let mut state = self.0.state.lock();
        if state.closing || state.ended.is_some() {
            return;
        }
        let was_idle = state.unwritten == 0;
        state.unwritten += add(&mut state);
        if was_idle {
            self.0.work.notify_one();
        }
    }

    /// How many bytes have yet to be written.
    pub fn backlog(&self) -> usize {
        self.0.state.lock().unwritten
    }

    /// Whether the writer has been dropped.
    pub fn has_ended(&self) -> bool {
        self.0.state.lock().ended.is_some()
    }

    /// Waits until the backlog is small.
    pub async fn room(&self) {
        self.until(|state| state.unwritten < self.0.room).await;
    }

    /// Waits until all that was added is written, or writing has failed.
    pub async fn flushed(&self) -> Result<(), Arc<io::Error>> {
        self.until(|state| state.unwritten == 0).await;
        self.0.state.lock().ended.clone().unwrap_or(Ok(()))
    }

    /// Waits until the writer is dropped, and says why it was.
    pub async fn ended(&self) -> Result<(), Arc<io::Error>> {
        self.until(|state| state.ended.is_some()).await;
        self.flushed().await
    }

    /// Ends the stream once what is here has been written.
    pub fn close(&self) {
        self.0.state.lock().closing = true;
        self.0.work.notify_one();
    }

    async fn until(&self, done: impl Fn(&State) -> bool) {
        loop {
            let progress = self.0.progress.notified();
            if done(&self.0.state.lock()) {
                return;
            }
            progress.await;
        }
    }
}

impl Shared {
    async fn drain(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut batch = Vec::new();
        loop {
            let (piece, closing) = {
                let mut state = self.state.lock();
                let piece = state.pieces.pop_front();
                if piece.is_none() {
                    mem::swap(&mut state.tail, &mut batch);
                }
                (piece, state.closing)
            };
            match piece.as_deref() {
                None if batch.is_empty() && closing => return writer.shutdown().await,
                None if batch.is_empty() => self.work.notified().await,
                piece => {
                    let bytes = piece.unwrap_or(&batch);
                    writer.write_all(bytes).await?;
                    writer.flush().await?;
                    self.state.lock().unwritten -= bytes.len();
                    self.progress.notify_waiters();
                    batch.clear();
                    batch.shrink_to(4 * self.room);
                }
            }
        }
    }
}

/// Wakes the waiters however the draining future ends, dropped too.
struct Ending(Arc<Shared>, Result<(), Arc<io::Error>>);

impl Ending {
    fn finish(&mut self, result: io::Result<()>) {
        self.1 = result.map_err(Arc::new);
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        *self.0.state.lock() = State { ended: Some(self.1.clone()), ..State::default() };
        self.0.progress.notify_waiters();
    }
}
