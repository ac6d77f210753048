//! What an event means to a viewer that wants no ACP plumbing. An event tells at most one thing, so
//! a viewer that resumes from a cursor misses nothing.

use serde_json::{Value, json};
use towline_acp::STEERING;
use towline_acp::json::Json;
use towline_acp::wire::Frame;
use towline_model::{Cursor, Event, Note, Placed, Report, prompt_text};

pub(crate) enum Told<'a> {
    Update(Json<'a>),
    /// A prompt, or words put into a turn.
    Prompt(&'a Frame),
    Ended(Report),
    /// Its kind, and the rest as an object.
    Other(&'static str, Value),
}

pub(super) struct Teller {
    /// The side log has told of the open turn's end, so the journal need not.
    ended: bool,
}

impl Teller {
    pub(super) fn after(cursor: Cursor) -> Self {
        Self { ended: cursor.asides > 0 }
    }

    /// Also gives the turn that it is about.
    pub(super) fn take<'a>(&mut self, placed: &'a Placed) -> Option<(Told<'a>, Option<&'a str>)> {
        let told = match &placed.event {
            Event::TurnStarted => {
                self.ended = false;
                Told::Other("turn_started", json!({}))
            }
            Event::Message(frame) if frame.is("session/update") => {
                Told::Update(frame.params().get("update").present()?)
            }
            Event::Message(frame) if frame.is("session/prompt") || frame.is(STEERING) => {
                Told::Prompt(frame)
            }
            Event::Message(frame) if frame.is(towline_model::terminal::OUTPUT) => {
                Told::Other("terminal_output", frame.params().decode().filter(Value::is_object)?)
            }
            Event::TurnResult(result) if !self.ended => Told::Ended(Report::from(&**result)),
            Event::Message(_) | Event::TurnResult(_) => return None,
            Event::Aside(aside) => {
                return Some((self.take_note(&aside.note)?, aside.request_id.as_deref()));
            }
        };
        Some((told, placed.turn.as_deref()))
    }

    fn take_note(&mut self, note: &Note) -> Option<Told<'static>> {
        Some(match note {
            Note::Ended { report, .. } => {
                self.ended = true;
                Told::Ended(report.clone())
            }
            Note::Queued => Told::Other("turn_queued", json!({})),
            Note::Asked { id, title } => {
                Told::Other("approval_requested", json!({"approval": id, "title": title}))
            }
            Note::Answered { id, title, approved } => Told::Other(
                "approval_outcome",
                json!({"approval": id, "title": title, "approved": approved}),
            ),
            Note::AgentStarted { resumed, .. } => {
                Told::Other("agent_started", json!({"resumed": resumed}))
            }
            Note::AgentEnded { code, signal, expected } => Told::Other(
                "agent_ended",
                json!({"code": code, "signal": signal, "expected": expected}),
            ),
            Note::Notice { text } => Told::Other("notice", json!({"text": text})),
            Note::Retrying(retry) => Told::Other("notice", json!({"text": retry.to_string()})),
            _ => return None,
        })
    }
}

impl Told<'_> {
    /// Its kind, and the rest as an object.
    pub(super) fn into_parts(self) -> (&'static str, Value) {
        match self {
            Self::Update(update) => ("update", update.decode().unwrap_or_default()),
            Self::Prompt(frame) => (
                "user_message",
                json!({"text": prompt_text(frame.params().get("prompt")), "steered": frame.is(STEERING)}),
            ),
            Self::Ended(report) => {
                let error = report.fault().map(|fault| fault.message.clone());
                (
                    "turn_ended",
                    json!({"status": report.status(), "stop_reason": report.stop_reason, "error": error}),
                )
            }
            Self::Other(kind, rest) => (kind, rest),
        }
    }
}
