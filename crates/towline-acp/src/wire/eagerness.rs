use std::time::{Duration, Instant};

/// About what it costs to put a thread to sleep and wake it, a few times over.
const MOMENT: Duration = Duration::from_micros(80);
/// Where polling is always in vain, as on a single core, it is tried once in this many waits.
const LONGEST_RESPITE: u8 = 64;

/// Keeps the thread awake for a moment while a peer has been answering within one. Waking up is
/// most of such an exchange; a slower peer, or an idle one, costs nothing.
#[derive(Default)]
pub(super) struct Eagerness {
    polling: bool,
    /// How many waits are to go by before the next try.
    respite: u8,
    /// The next respite. It doubles while polling is in vain, so one late answer costs little.
    penalty: u8,
}

impl Eagerness {
    /// Other tasks, and I/O, go on meanwhile.
    pub(super) async fn linger(&self, since: Instant) {
        while self.polling && since.elapsed() < MOMENT {
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn input_came(&mut self, after: Duration) {
        let quick = after < MOMENT;
        (self.respite, self.penalty) = match (self.polling, quick) {
            (true, true) => (0, self.penalty / 2),
            (true, false) => (self.penalty, (2 * self.penalty + 1).min(LONGEST_RESPITE)),
            (false, _) => (self.respite.saturating_sub(1), self.penalty),
        };
        self.polling = quick && self.respite == 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1000 waits poll, where `is_quick` is told the wait's number and whether it does.
    fn polls(is_quick: impl Fn(usize, bool) -> bool) -> usize {
        let mut eagerness = Eagerness::default();
        let polled = (0..1000).filter(|&wait| {
            let polling = eagerness.polling;
            eagerness.input_came(if is_quick(wait, polling) { MOMENT / 2 } else { MOMENT });
            polling
        });
        polled.count()
    }

    #[test]
    fn polling_goes_on_only_where_it_pays() {
        assert_eq!(polls(|_, _| false), 0, "a slow peer");
        assert!(polls(|wait, _| wait % 50 > 0) > 950, "a quick one that is late now and then");
        assert!(polls(|_, polling| !polling) < 25, "one that needs our core");
    }
}
