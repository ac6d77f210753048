//! A run of one session's events, in the form in which they travel to a tower and are kept there.
//!
//! A line is `SEQUENCE ASIDES KIND`, with any JSON straight after the kind: `m` for a message, `s`
//! and `r` for a turn's start and result, `a` for an aside. `t` and JSON names the turn of the lines
//! that follow. Readers pass over what they do not know.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_acp::wire::Frame;

use crate::{Aside, Cursor, Event, Note};

/// The events that lie after one cursor, up to another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// Just before the first.
    pub after: Cursor,
    /// Just after the last.
    pub end: Cursor,
    /// The events.
    pub lines: String,
    #[serde(skip)]
    turn: Option<String>,
}

/// An event, and where it lies.
#[derive(Clone, Debug)]
pub struct Placed {
    /// Just after it.
    pub cursor: Cursor,
    /// The turn that the journal's last event, up to this one, belonged to.
    pub turn: Option<Arc<str>>,
    /// What happened.
    pub event: Event,
}

impl Batch {
    /// With the stored `lines`.
    pub fn of(after: Cursor, end: Cursor, lines: String) -> Self {
        Self { after, end, lines, turn: None }
    }

    /// With no events yet.
    pub fn after(cursor: Cursor) -> Self {
        Self::of(cursor, cursor, String::new())
    }

    /// Adds `event`, unless the batch is past `cursor` already.
    pub fn push(&mut self, cursor: Cursor, turn: Option<&str>, event: &Event) {
        if cursor <= self.end {
            return;
        }
        if self.turn.as_deref() != turn {
            self.turn = turn.map(str::to_owned);
            let _ = writeln!(self.lines, "t{}", json!(turn));
        }
        self.end = cursor;
        let _ = write!(self.lines, "{} {} ", cursor.sequence, cursor.asides);
        let _ = match event {
            Event::Message(frame) => writeln!(self.lines, "m{}", frame.as_str()),
            Event::TurnStarted => writeln!(self.lines, "s"),
            Event::TurnResult(result) => writeln!(self.lines, "r{}", json!(result)),
            Event::Aside(aside) => writeln!(self.lines, "a{}", json!(aside)),
        };
    }

    /// Adds a remark in place of the events up to `cursor`, which cannot be had.
    pub fn push_loss(&mut self, cursor: Cursor, text: String) {
        let (after, number, time) =
            (cursor.sequence, cursor.asides, crate::time_text(jiff::Timestamp::now()));
        let aside = Aside { after, number, time, request_id: None, note: Note::Notice { text } };
        self.push(cursor, self.turn.clone().as_deref(), &Event::Aside(aside.into()));
    }

    /// Adds the batch that follows it.
    pub fn append(&mut self, next: &Self) {
        self.lines.extend(["tnull\n", &next.lines]);
        (self.end, self.turn) = (next.end, None);
    }

    /// Those of its events that lie after `seen`.
    pub fn events(&self, seen: Cursor) -> impl Iterator<Item = Placed> + '_ {
        self.only(seen, |_| true)
    }

    /// As [`events`](Self::events), less the messages whose text `wanted` rejects.
    pub fn only(
        &self,
        seen: Cursor,
        wanted: fn(&[u8]) -> bool,
    ) -> impl Iterator<Item = Placed> + '_ {
        let mut turn = None;
        self.lines.lines().filter_map(move |line| {
            if let Some(json) = line.strip_prefix('t') {
                turn = serde_json::from_str::<String>(json).ok().map(Arc::from);
                return None;
            }
            let mut parts = line.splitn(3, ' ');
            let cursor = Cursor {
                sequence: parts.next()?.parse().ok()?,
                asides: parts.next()?.parse().ok()?,
            };
            let event = match parts.next().filter(|_| cursor > seen)?.split_at_checked(1)? {
                ("m", json) if wanted(json.as_bytes()) => {
                    Event::Message(Frame::parse(Bytes::copy_from_slice(json.as_bytes()))?)
                }
                ("s", _) => Event::TurnStarted,
                ("r", json) => Event::TurnResult(serde_json::from_str(json).ok()?),
                ("a", json) => Event::Aside(serde_json::from_str(json).ok()?),
                _ => return None,
            };
            Some(Placed { cursor, turn: turn.clone(), event })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_back_from_any_cursor_with_their_turn() {
        let at = |sequence, asides| Cursor { sequence, asides };
        let message =
            Event::Message(Frame::parse(r#"{"jsonrpc":"2.0","method":"a b\n"}"#.into()).unwrap());
        let mut batch = Batch::after(at(4, 0));
        batch.push(at(4, 0), None, &message);
        batch.push(at(5, 0), Some("one\ntwo"), &Event::TurnStarted);
        batch.push_loss(at(5, 1), "gone".into());
        batch.push(at(6, 0), Some("one\ntwo"), &message);
        batch.push(at(7, 0), None, &message);
        batch.lines.push_str("8 0 z{}\né\n9 0 é\n");
        let seen: Vec<_> =
            batch.events(at(5, 0)).map(|placed| (placed.cursor, placed.turn)).collect();
        let turn = || Some("one\ntwo".into());
        assert_eq!(seen, [(at(5, 1), turn()), (at(6, 0), turn()), (at(7, 0), None)]);
    }
}
