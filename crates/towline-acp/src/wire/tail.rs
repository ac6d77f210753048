use std::collections::VecDeque;

/// The newest bytes of a stream.
#[derive(Debug)]
pub(crate) struct Tail {
    bytes: VecDeque<u8>,
    limit: usize,
    truncated: bool,
}

impl Tail {
    pub(crate) fn new(limit: usize) -> Self {
        Self { bytes: VecDeque::new(), limit, truncated: false }
    }

    pub(crate) fn push(&mut self, more: &[u8]) {
        let excess = (self.bytes.len() + more.len()).saturating_sub(self.limit);
        let from_old = excess.min(self.bytes.len());
        self.bytes.drain(..from_old);
        self.bytes.extend(&more[excess - from_old..]);
        self.truncated |= excess > 0;
    }

    #[cfg(feature = "spawn")]
    pub(crate) fn truncated(&self) -> bool {
        self.truncated
    }

    /// Starts at a character boundary.
    pub(crate) fn text(&mut self) -> String {
        let bytes = &*self.bytes.make_contiguous();
        let continues = |byte: &&u8| self.truncated && **byte & 0xc0 == 0x80;
        String::from_utf8_lossy(&bytes[bytes.iter().take_while(continues).count()..]).into_owned()
    }
}
