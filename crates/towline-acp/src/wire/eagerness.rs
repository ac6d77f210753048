use std::time::{Duration, Instant};

/// About what it costs to put a thread to sleep and wake it, a few times over.
const MOMENT: Duration = Duration::from_micros(80);
/// After polling in vain, as on a single core, this many waits go by before the next try.
const RESPITE: u8 = 64;

/// Keeps the thread awake for a moment while a peer has been answering within one. Waking up is
/// most of such an exchange; a slower peer, or an idle one, costs nothing.
#[derive(Default)]
pub(super) struct Eagerness {
    polling: bool,
    respite: u8,
}

impl Eagerness {
    /// Other tasks, and I/O, go on meanwhile.
    pub(super) async fn linger(&self, since: Instant) {
        while self.polling && since.elapsed() < MOMENT {
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn input_came(&mut self, since: Instant) {
        let quick = since.elapsed() < MOMENT;
        self.respite =
            if self.polling && !quick { RESPITE } else { self.respite.saturating_sub(1) };
        self.polling = quick && self.respite == 0;
    }
}
