use std::fs::File;
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use towline_process::local::read_at;

const FIRST_READ: usize = 4 << 10;
/// Small, since a daemon may be reading hundreds of journals at once.
const LARGEST_READ: usize = 16 << 10;
const LARGE_LINE: usize = 1 << 20;

/// The complete lines of a file that may still be growing.
#[derive(Debug)]
pub(super) struct FileLines {
    file: File,
    /// Of the next line.
    offset: u64,
    buffer: BytesMut,
    searched: usize,
    read_size: usize,
}

impl FileLines {
    pub(super) fn new(file: File, offset: u64) -> Self {
        Self { file, offset, buffer: BytesMut::new(), searched: 0, read_size: FIRST_READ }
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn seek(&mut self, offset: u64) {
        (self.offset, self.searched) = (offset, 0);
        self.buffer.clear();
    }

    /// The next line, or `None` if there is none yet.
    pub(super) fn next(&mut self) -> io::Result<Option<Bytes>> {
        while self.line_end().is_none() {
            if !self.fill()? {
                return Ok(None);
            }
        }
        Ok(self.buffered())
    }

    /// The next line, if it has been read already.
    #[inline]
    pub(super) fn buffered(&mut self) -> Option<Bytes> {
        let length = self.line_end()?;
        let line = self.buffer.split_to(length).freeze();
        self.buffer.advance(1);
        self.offset += length as u64 + 1;
        self.searched = 0;
        if length > LARGE_LINE {
            // Otherwise the buffer would keep the size of the largest line for good.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Some(line)
    }

    #[inline]
    pub(super) fn line_end(&mut self) -> Option<usize> {
        let found = memchr::memchr(b'\n', &self.buffer[self.searched..]);
        self.searched = found.map_or(self.buffer.len(), |at| self.searched + at);
        found.map(|_| self.searched)
    }

    /// Reads more, and returns whether there was any.
    pub(super) fn fill(&mut self) -> io::Result<bool> {
        let held = self.buffer.len();
        self.buffer.resize(held + self.read_size, 0);
        let count = read_at(&self.file, &mut self.buffer[held..], self.offset + held as u64);
        self.buffer.truncate(held + *count.as_ref().unwrap_or(&0));
        match count? {
            // An unfinished line is read again, since the next writer may cut it off.
            0 => self.seek(self.offset),
            count if count == self.read_size => self.read_size = (count * 4).min(LARGEST_READ),
            count => self.read_size = (count * 2).clamp(FIRST_READ, LARGEST_READ),
        }
        Ok(!self.buffer.is_empty())
    }
}
