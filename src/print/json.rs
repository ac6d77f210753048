//! Each ACP message in either direction, compact, one a line.

use std::collections::HashSet;

use serde_json::json;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{Direction, Frame, Kind};
use towline_acp::{RpcError, ToolCalls};

use super::{Out, Printer, SUPPRESSED, tool};

pub(super) struct Json {
    out: Out,
    suppressor: Option<Suppressor>,
    last_error: Option<RpcError>,
}

impl Json {
    pub(super) fn new(out: Out, suppress_reads: bool) -> Self {
        Self { out, suppressor: suppress_reads.then(Suppressor::default), last_error: None }
    }
}

impl Printer for Json {
    fn frame(&mut self, direction: Direction, frame: &Frame) {
        if (direction, frame.kind()) == (Direction::Received, Kind::Response) {
            self.last_error = frame.error();
        }
        match self.suppressor.as_mut().and_then(|suppressor| suppressor.rewrite(direction, frame)) {
            Some(line) => self.out.write(&(line + "\n")),
            None if self.out.terminal => self.out.write(&format!("{}\n", frame.as_str())),
            None => self.out.stdout.push_line(frame.bytes()),
        }
    }

    fn has_shown(&self, error: &RpcError) -> bool {
        self.last_error.as_ref() == Some(error)
    }
}

/// Hides what was read from files.
#[derive(Default)]
pub(crate) struct Suppressor {
    tools: ToolCalls<()>,
    /// Ids of `fs/read_text_file` requests that have yet to be answered.
    reads: HashSet<JsonBuf>,
}

impl Suppressor {
    /// The frame with its file contents replaced, if it has any.
    pub(crate) fn rewrite(&mut self, direction: Direction, frame: &Frame) -> Option<String> {
        let update = frame.params().get("update");
        if frame.is("fs/read_text_file") {
            self.reads.insert(frame.id().to_buf());
            None
        } else if (direction, frame.kind()) == (Direction::Sent, Kind::Response) {
            self.reads.take(&frame.id().to_buf())?;
            Some(
                frame.replacing(&mut [(
                    frame.result().get("content"),
                    json!(SUPPRESSED).to_string(),
                )]),
            )
        } else if frame.is("session/update") && update.get("toolCallId").exists() {
            let content =
                json!([{"type": "content", "content": {"type": "text", "text": SUPPRESSED}}]);
            tool::is_read(self.tools.apply(update).0).then(|| {
                frame.replacing(&mut [
                    (update.get("content"), content.to_string()),
                    (update.get("rawOutput"), json!({"content": SUPPRESSED}).to_string()),
                ])
            })
        } else {
            None
        }
    }
}
