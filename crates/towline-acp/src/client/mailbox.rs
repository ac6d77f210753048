use std::collections::VecDeque;

use crate::Update;

/// Updates waiting for their consumer, measured in the bytes that they took on the wire.
#[derive(Default)]
pub(super) struct Mailbox {
    updates: VecDeque<(Update, usize)>,
    bytes: usize,
}

impl Mailbox {
    pub(super) fn push(&mut self, update: Update, size: usize) {
        self.updates.push_back((update, size));
        self.bytes += size;
    }

    pub(super) fn pop(&mut self) -> Option<Update> {
        let (update, size) = self.updates.pop_front()?;
        self.bytes -= size;
        Some(update)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
