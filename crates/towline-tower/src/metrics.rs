use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Tower;

/// This replica's counts. None is about any one owner.
#[derive(Default)]
pub(crate) struct Metrics {
    /// By the first digit of their status.
    pub(crate) responses: [AtomicU64; 6],
    pub(crate) events: AtomicU64,
    pub(crate) bytes: AtomicU64,
    /// Each viewer holds a clone.
    pub(crate) viewers: Arc<()>,
}

pub(crate) fn count(counter: &AtomicU64, more: u64) {
    counter.fetch_add(more, Ordering::Relaxed);
}

impl Tower {
    /// In Prometheus's text format.
    pub(crate) fn metrics_text(&self) -> String {
        let (metrics, mut text) = (&self.metrics, String::new());
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let plain = [
            ("nodes_linked", "gauge", "Nodes linked to this replica", self.links.count() as u64),
            (
                "viewers",
                "gauge",
                "Streams of sessions that are open",
                Arc::strong_count(&metrics.viewers) as u64 - 1,
            ),
            ("mirrored_events_total", "counter", "Journal events stored", read(&metrics.events)),
            ("mirrored_bytes_total", "counter", "Bytes of history stored", read(&metrics.bytes)),
        ];
        for (name, kind, about, value) in plain {
            let _ = writeln!(
                text,
                "# HELP towline_{name} {about}\n# TYPE towline_{name} {kind}\ntowline_{name} {value}"
            );
        }
        text += "# HELP towline_responses_total HTTP responses\n# TYPE towline_responses_total counter\n";
        for (class, counter) in metrics.responses.iter().enumerate().skip(1) {
            let _ =
                writeln!(text, "towline_responses_total{{status=\"{class}xx\"}} {}", read(counter));
        }
        text
    }
}
