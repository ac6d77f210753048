use bytes::{Buf, Bytes, BytesMut};

use super::Closed;

const SMALLEST_READ: usize = 8 << 10;
const LARGE_LINE: usize = 1 << 20;

/// Splits a stream at line feeds, looking at each byte once.
pub(super) struct Lines {
    buffer: BytesMut,
    searched: usize,
    limit: usize,
    /// Grows while reads come back full, so that an idle connection holds little.
    read_size: usize,
    largest_read: usize,
    came_up_short: bool,
}

impl Lines {
    pub(super) fn new(limit: usize, largest_read: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            searched: 0,
            limit,
            read_size: SMALLEST_READ,
            largest_read: largest_read.max(SMALLEST_READ),
            came_up_short: false,
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<Bytes>, Closed> {
        let found = memchr::memchr(b'\n', &self.buffer[self.searched..]);
        let end = found.map_or(self.buffer.len(), |at| self.searched + at);
        let length = end - usize::from(self.buffer[..end].ends_with(b"\r"));
        if length > self.limit {
            return Err(Closed::FrameTooLarge { limit: self.limit });
        }
        if found.is_none() {
            self.searched = end;
            return Ok(None);
        }
        self.searched = 0;
        let line = self.buffer.split_to(length).freeze();
        self.buffer.advance(end + 1 - length);
        if length > LARGE_LINE {
            // Otherwise the buffer would keep the size of the largest frame for good.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(line))
    }

    /// Ends a last line that had no line feed. Returns whether there was one.
    pub(super) fn end(&mut self) -> bool {
        let unfinished = !self.buffer.is_empty();
        if unfinished {
            self.buffer.extend_from_slice(b"\n");
        }
        unfinished
    }

    pub(super) fn space(&mut self) -> &mut BytesMut {
        self.buffer.reserve(self.read_size);
        &mut self.buffer
    }

    /// Whether the last read brought so little that it will have emptied the stream. Says so once,
    /// or a reader that is often cancelled might never get past its answer.
    pub(super) fn came_up_short(&mut self) -> bool {
        std::mem::take(&mut self.came_up_short)
    }

    /// The `count` bytes that were just read into [`space`](Self::space).
    pub(super) fn filled(&mut self, count: usize) -> &[u8] {
        self.came_up_short = count < SMALLEST_READ;
        if count >= self.read_size {
            self.read_size = (self.read_size * 2).min(self.largest_read);
        }
        &self.buffer[self.buffer.len() - count..]
    }
}
