use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::eagerness::Eagerness;
use super::lines::Lines;
use super::{Closed, Direction, Frame, Kind, Peer, Tail};

/// A peer that keeps asking and never reads the answers is cut off at this many unsent bytes.
const MOST_UNSENT: usize = 512 << 20;
/// More than a pipe holds, so no dead peer wrote it.
const MOST_AFTER_DEATH: usize = 4 << 20;
const NOISE_KEPT: usize = 2048;
const STRAGGLER_WAIT: Duration = Duration::from_millis(100);

/// The receiving half of a connection. Dropping it ends both.
pub struct Inbox {
    peer: Peer,
    reader: Box<dyn AsyncRead + Send + Unpin>,
    lines: Lines,
    arrived: Instant,
    noise: Tail,
    greeted: bool,
    eagerness: Eagerness,
    writer_gone: CancellationToken,
    read_after_death: usize,
    _writing: JoinSet<()>,
}

impl Inbox {
    pub(super) fn new(
        peer: Peer,
        reader: Box<dyn AsyncRead + Send + Unpin>,
        lines: Lines,
        writing: JoinSet<()>,
    ) -> Self {
        Self {
            peer,
            reader,
            lines,
            arrived: Instant::now(),
            noise: Tail::new(NOISE_KEPT),
            greeted: false,
            eagerness: Eagerness::default(),
            writer_gone: CancellationToken::new(),
            read_after_death: 0,
            _writing: writing,
        }
    }

    /// The next request or notification. Responses go to their callers on the way. Cancel-safe.
    pub async fn next(&mut self) -> Result<Frame, Closed> {
        loop {
            let more = match self.next_buffered() {
                Ok(Some(frame)) => return Ok(frame),
                Ok(None) => self.read().await,
                Err(closed) => Err(closed),
            };
            more.inspect_err(|closed| self.peer.close(closed))?;
        }
    }

    /// When the latest frame was read.
    pub fn arrived(&self) -> Instant {
        self.arrived
    }

    /// The last few lines that were not JSON-RPC.
    pub fn noise(&mut self) -> String {
        self.noise.text()
    }

    /// Cancel this once the peer is dead: the stream then ends when it runs dry, even if some
    /// other process still holds it open.
    pub fn writer_gone(&self) -> CancellationToken {
        self.writer_gone.clone()
    }

    fn next_buffered(&mut self) -> Result<Option<Frame>, Closed> {
        while let Some(line) = self.lines.next()? {
            let Some(frame) = Frame::parse(line.clone()).or_else(|| self.sift_noise(&line)) else {
                continue;
            };
            self.greeted = true;
            if let Some(tap) = &*self.peer.0.tap.lock() {
                tap.frame(Direction::Received, &frame);
            }
            match frame.kind() {
                Kind::Response => self.peer.deliver(frame),
                Kind::Request | Kind::Notification => return Ok(Some(frame)),
            }
        }
        Ok(None)
    }

    /// Noise with no line end of its own runs into the next frame. A log line that quotes a
    /// frame looks much the same, but sets it apart with a space or punctuation.
    #[cold]
    fn sift_noise(&mut self, line: &Bytes) -> Option<Frame> {
        let opening = memchr::memmem::find(line, b"{\"").filter(|&at| at > 0);
        let glued = opening.and_then(|at| {
            let frame = Frame::parse(line.slice(at..))?;
            let quoted = b" \t:=>'\"([".contains(&line[at - 1]);
            (!quoted || !self.greeted && frame.kind() == Kind::Response).then_some((at, frame))
        });
        let noise = line[..glued.as_ref().map_or(line.len(), |(at, _)| *at)].trim_ascii();
        if !noise.is_empty() {
            self.noise.push(noise);
            self.noise.push(b"\n");
        }
        glued.map(|(_, frame)| frame)
    }

    async fn read(&mut self) -> Result<(), Closed> {
        let shared = &self.peer.0;
        let tap = shared.tap.lock().clone();
        if let Some(tap) = &tap {
            // What a dead peer left is little, and its end should not wait for a slow tap.
            self.writer_gone.run_until_cancelled(tap.ready()).await;
        }
        if shared.outbox.backlog() > MOST_UNSENT {
            return Err(Closed::NotReading);
        }
        if self.read_after_death > MOST_AFTER_DEATH {
            return Err(Closed::Ended);
        }
        if self.lines.came_up_short() {
            // This read will likely find nothing, so what the last one set off goes first.
            tokio::task::yield_now().await;
        }
        let since = std::time::Instant::now();
        let count = {
            let dry = async {
                shared.caught_up.send_replace(true);
                self.eagerness.linger(since).await;
                self.writer_gone.cancelled().await;
                tokio::time::sleep(STRAGGLER_WAIT).await;
            };
            tokio::select! {
                biased;
                count = self.reader.read_buf(self.lines.space()) => {
                    count.map_err(|error| Closed::Io(Arc::new(error)))?
                }
                () = dry => 0,
            }
        };
        shared.caught_up.send_replace(false);
        self.eagerness.input_came(since.elapsed());
        self.arrived = Instant::now();
        *shared.last_read.lock() = self.arrived;
        if self.writer_gone.is_cancelled() {
            self.read_after_death += count;
        }
        let bytes = self.lines.filled(count);
        if let Some(tap) = &tap {
            tap.bytes(bytes);
        }
        if count > 0 || self.lines.end() { Ok(()) } else { Err(Closed::Ended) }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.peer.close(&Closed::Ended);
    }
}
