//! A turn for people: message text as it streams, and a labelled block for all else.

use std::hash::{BuildHasher, RandomState};

use towline_acp::json::Json;
use towline_acp::wire::{Direction, Frame, Kind};
use towline_acp::{RpcError, StopReason, ToolCalls, chunk_text};
use towline_model::{Code, Failure};

use super::{Out, Printer, hints, permission_notes, tool};
use towline_model::text::cut;

const THOUGHT_UNITS: usize = 900;
/// Enough bytes for that many units, with room for what trimming takes off.
const THOUGHT_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub(super) struct Text {
    page: Page,
    suppress_reads: bool,
    thought: String,
    chunk: String,
    tools: ToolCalls<Shown>,
    hasher: RandomState,
    /// Held back, so that text which follows the agent's answer still comes before it.
    done: Option<StopReason>,
    last_error: Option<RpcError>,
}

/// What was last printed of a tool call.
#[derive(Default)]
struct Shown {
    start: bool,
    end: Option<u64>,
}

struct Page {
    out: Out,
    colour: bool,
    /// What must come before the next block.
    gap: &'static str,
}

impl Page {
    #[inline]
    fn write(&mut self, text: &str) {
        if !text.is_empty() {
            self.out.write(text);
            self.gap = if text.ends_with('\n') { "\n" } else { "\n\n" };
        }
    }

    fn styled(&mut self, style: Style, text: &str) {
        if self.colour {
            self.out.stdout.push(format!("\x1b[{}m", style as u8).as_bytes());
        }
        self.write(text);
        if self.colour {
            self.out.stdout.push(b"\x1b[0m");
        }
    }

    fn begin(&mut self, style: Style, label: &str) {
        self.out.write(self.gap);
        self.styled(style, label);
    }

    fn line(&mut self, style: Style, text: &str) {
        self.begin(style, text);
        self.write("\n");
    }

    fn heading(&mut self, label: &str, title: &str, status: &str) {
        self.begin(Style::Bold, label);
        self.write(&format!(" {title} ("));
        let style = match status {
            "completed" => Style::Green,
            "failed" => Style::Red,
            _ => Style::Yellow,
        };
        self.styled(style, status);
        self.write(")\n");
    }
}

impl Text {
    pub(super) fn new(out: Out, suppress_reads: bool) -> Self {
        let colour = out.terminal && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty());
        Self {
            page: Page { out, colour, gap: "" },
            suppress_reads,
            thought: String::new(),
            chunk: String::new(),
            tools: ToolCalls::default(),
            hasher: RandomState::new(),
            done: None,
            last_error: None,
        }
    }

    fn update(&mut self, update: Json<'_>) {
        let kind = update.get("sessionUpdate");
        if kind.is("agent_thought_chunk") {
            chunk_text(update).push_up_to(THOUGHT_BYTES, &mut self.thought);
            self.thought.drain(..self.thought.len() - self.thought.trim_start().len());
            return;
        }
        self.flush_thought();
        if kind.is("agent_message_chunk") {
            self.chunk.clear();
            chunk_text(update).push_to(&mut self.chunk);
            self.page.write(&self.chunk);
        } else if kind.is("tool_call") || kind.is("tool_call_update") {
            self.tool(update);
        } else if kind.is("plan") {
            self.page.line(Style::Bold, "[plan]");
            for entry in update.get("entries").items() {
                let field = |key| entry.get(key).str().unwrap_or_default();
                self.page.write(&format!("  - [{}] {}\n", field("status"), field("content")));
            }
        }
    }

    #[inline]
    fn flush_thought(&mut self) {
        if !self.thought.is_empty() {
            let thought = self.thought.replace("\r\n", "\n");
            self.thought.clear();
            let thought = cut(thought.trim(), THOUGHT_UNITS);
            let mut lines = thought.split('\n');
            self.page.line(Style::Dim, &format!("[thinking] {}", lines.next().unwrap_or_default()));
            for line in lines {
                self.page.styled(Style::Dim, &format!("           {line}"));
                self.page.write("\n");
            }
        }
    }

    fn tool(&mut self, update: Json<'_>) {
        let (call, shown) = self.tools.apply(update);
        if !call.is_finished() && std::mem::replace(&mut shown.start, true) {
            return;
        }
        let status = call.raw_status.as_deref().filter(|s| *s == "pending" || call.is_finished());
        let status = status.unwrap_or("running");
        let details = tool::details(call, self.suppress_reads);
        let state = Some(self.hasher.hash_one((call.label(), status, &details)));
        if !call.is_finished() || std::mem::replace(&mut shown.end, state) != state {
            self.page.heading("[tool]", call.label(), status);
            self.page.write(&details);
        }
    }

    fn response(&mut self, direction: Direction, frame: &Frame) {
        let notes = permission_notes(direction, frame);
        if let Some(error) = frame.error() {
            let reason = error.reason();
            self.error(Code::Runtime, &reason, hints::for_reason(&reason));
            self.last_error = Some(error);
        } else if notes.exists() {
            self.flush_thought();
            self.permission(notes);
        } else if direction == Direction::Received && frame.result().get("stopReason").is_string() {
            self.done = Some(StopReason::read(frame.result()));
        }
    }

    fn error(&mut self, code: Code, message: &str, hints: impl IntoIterator<Item = String>) {
        self.flush_thought();
        self.page.line(Style::Red, &format!("[error] {}: {message}", code.name()));
        for hint in hints {
            self.page.styled(Style::Dim, &hint);
            self.page.write("\n");
        }
    }

    fn permission(&mut self, notes: Json<'_>) {
        let escalation = notes.get("permissionEscalation");
        if let Some(message) = escalation.get("message").str() {
            self.page.begin(Style::Bold, "[permission]");
            self.page.write(&format!(" {message}\n"));
            let keys = [
                "sessionId",
                "toolCallId",
                "toolName",
                "toolTitle",
                "toolInput",
                "toolKind",
                "matchedRule",
            ];
            for key in keys {
                let value = escalation.get(key);
                if let Some(value) = value.string().or_else(|| tool::input_summary(value)) {
                    self.page.write(&format!("  {key}: {value}\n"));
                }
            }
        }
        if let Some(notice) = notes.get("permissionNotice").str() {
            self.page.begin(Style::Bold, "[permission]");
            self.page.write(&format!(" {notice}\n"));
        }
    }
}

impl Printer for Text {
    fn frame(&mut self, direction: Direction, frame: &Frame) {
        if frame.is("session/update") {
            self.update(frame.params().get("update"));
        } else if frame.kind() == Kind::Response {
            self.response(direction, frame);
        } else if !frame.is("session/prompt") && !frame.is("session/cancel") {
            self.flush_thought();
            self.page.heading("[client]", &frame.method(), "running");
        }
    }

    fn finish(&mut self) {
        self.flush_thought();
        match self.done.take() {
            Some(reason) => self.page.line(Style::Dim, &format!("[done] {reason}")),
            None if self.page.gap == "\n\n" => self.page.write("\n"),
            None => {}
        }
    }

    fn flush(&mut self) {
        self.done = None;
        self.finish();
    }

    fn show(&mut self, failure: &Failure) -> bool {
        self.error(failure.code, &failure.message, hints::for_failure(failure));
        true
    }

    fn has_shown(&self, error: &RpcError) -> bool {
        self.last_error.as_ref() == Some(error)
    }
}
