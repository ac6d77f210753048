//! The reply alone on stdout, with usage on stderr.

use std::fmt::Write;

use towline_acp::wire::{Direction, Frame, Kind};
use towline_acp::{Cost, Usage, chunk_text};

use super::{Out, Printer, permission_notes};
use crate::console;

/// The reply is printed at the end, unless it grows past this.
const MOST_HELD: usize = 64 << 10;

pub(super) struct Quiet {
    out: Out,
    held: String,
    last_byte: Option<u8>,
    answered: bool,
    epilogue: String,
}

impl Quiet {
    pub(super) fn new(out: Out) -> Self {
        Self { out, held: String::new(), last_byte: None, answered: false, epilogue: String::new() }
    }

    fn flush(&mut self) {
        self.out.write(&self.held);
        self.last_byte = self.held.bytes().last().or(self.last_byte);
        self.held.clear();
    }

    fn note_usage(&mut self, result: towline_acp::json::Json<'_>) {
        let usage =
            Usage::read(result.get("usage")).or_else(|| Usage::find(result)).unwrap_or_default();
        let counts = [
            ("input", usage.input),
            ("output", usage.output),
            ("cache_read", usage.cache_read),
            ("cache_write", usage.cache_write),
            ("total", usage.total),
        ];
        let known =
            counts.iter().filter_map(|(name, count)| Some(format!(" {name}={}", (*count)?)));
        let known: String = known.collect();
        if !known.is_empty() {
            let _ = writeln!(self.epilogue, "[acpx] tokens:{known}");
        }
        if let Some(cost) = Cost::find(result) {
            let _ = writeln!(self.epilogue, "[acpx] cost: {cost}");
        }
    }
}

impl Printer for Quiet {
    fn frame(&mut self, direction: Direction, frame: &Frame) {
        if frame.is("session/update") {
            let update = frame.params().get("update");
            if update.get("sessionUpdate").is("agent_message_chunk") {
                chunk_text(update).push_to(&mut self.held);
            }
            if self.held.len() > MOST_HELD {
                self.flush();
            }
        } else if let Some(notice) =
            permission_notes(direction, frame).get("permissionNotice").str()
        {
            console::eprint(&format!("[acpx] permission: {notice}\n"));
        } else if (direction, frame.kind()) == (Direction::Received, Kind::Response)
            && frame.result().get("stopReason").exists()
        {
            self.answered = true;
            self.note_usage(frame.result());
        }
    }

    fn finish(&mut self) {
        self.flush();
        if self.last_byte.take().map_or(self.answered, |last| last != b'\n') {
            self.out.write("\n");
        }
        self.answered = false;
    }

    fn epilogue(&mut self) -> String {
        std::mem::take(&mut self.epilogue)
    }
}
