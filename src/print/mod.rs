//! Three printers of one stream of frames: text, JSON and quiet.

pub(crate) mod hints;
mod json;
mod quiet;
mod text;
mod tool;

use std::io::IsTerminal;

use towline_acp::RpcError;
use towline_acp::wire::{Direction, Frame, Outbox};
use towline_model::Failure;
use towline_session::config::Format;

use crate::console;
pub(crate) use json::Suppressor;

const SUPPRESSED: &str = "[read output suppressed]";

pub(crate) trait Printer: Send {
    fn frame(&mut self, direction: Direction, frame: &Frame);

    /// Prints what was held back, now that the turn is over.
    fn finish(&mut self) {}

    /// As [`finish`](Self::finish), where the caller reports the turn's end in its own way.
    fn flush(&mut self) {
        self.finish();
    }

    /// Prints a failure as part of the stream, and says whether this format does so.
    fn show(&mut self, _failure: &Failure) -> bool {
        false
    }

    /// Whether it has printed this error, which need not then be reported again.
    fn has_shown(&self, _error: &RpcError) -> bool {
        false
    }

    /// Lines for stderr, to follow all else.
    fn epilogue(&mut self) -> String {
        String::new()
    }
}

pub(crate) fn printer(format: Format, suppress_reads: bool, stdout: Outbox) -> Box<dyn Printer> {
    let out = Out::new(stdout);
    match format {
        Format::Text => Box::new(text::Text::new(out, suppress_reads)),
        Format::Json => Box::new(json::Json::new(out, suppress_reads)),
        Format::Quiet => Box::new(quiet::Quiet::new(out)),
    }
}

/// Stdout, made harmless if it is a terminal.
pub(crate) struct Out {
    stdout: Outbox,
    terminal: bool,
}

impl Out {
    pub(crate) fn new(stdout: Outbox) -> Self {
        Self { stdout, terminal: std::io::stdout().is_terminal() }
    }

    #[inline]
    pub(crate) fn write(&self, text: &str) {
        let text = if self.terminal { console::harmless(text) } else { text.into() };
        self.stdout.push(text.as_bytes());
    }
}

/// What our answer to a permission request says to the user: a notice, or an escalation.
fn permission_notes<'a>(direction: Direction, frame: &'a Frame) -> towline_acp::json::Json<'a> {
    match direction {
        Direction::Sent
            if frame.result().members().next().is_some_and(|(key, _)| key == "outcome") =>
        {
            frame.result().get("_meta").get("acpx")
        }
        _ => Default::default(),
    }
}
