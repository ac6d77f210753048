//! A run's progress on a terminal. The flow's own code prints there too, so no line is ever redrawn.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towline_flow::{Outcome, Progress, Step};
use towline_model::text::inline;
use towline_session::Observer;
use towline_session::config::Format;

use crate::acpx::report::Reporter;

const MOST_EACH_SECOND: usize = 20;

pub(super) struct Lines {
    reporter: Reporter,
    shown: bool,
    /// When this second began, and how many lines it has had.
    second: Mutex<(Instant, usize)>,
}

impl Lines {
    pub(super) fn new(reporter: Reporter) -> Self {
        let shown = reporter.format == Format::Text && std::io::stderr().is_terminal();
        Self { reporter, shown, second: (Instant::now(), 0).into() }
    }

    fn show(&self, always: bool, line: impl FnOnce() -> String) {
        let (since, count) = &mut *self.second.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += 1;
        match *count {
            _ if !self.shown => {}
            count if always || count <= MOST_EACH_SECOND => {
                self.reporter.notice(&inline(&line(), 160))
            }
            count if count == MOST_EACH_SECOND + 1 => self.reporter.notice("…"),
            _ => {}
        }
    }
}

impl towline_acp::wire::Tap for Lines {}

impl Observer for Lines {
    fn notice(&self, text: &str) {
        self.reporter.notice(text);
    }
}

impl Progress for Lines {
    fn working(&self, node: &str, detail: &str) {
        self.show(false, || format!("▸ {node}: {detail}"));
    }

    fn finished(&self, step: &Step, took: Duration) {
        self.show(step.outcome != Outcome::Ok, || match &step.error {
            None => format!("✓ {} ({:.1} s)", step.attempt_id, took.as_secs_f64()),
            Some(error) => format!("✗ {}: {error}", step.attempt_id),
        });
    }
}
