//! The forms in which a WebSocket tells of a session. No I/O.

use std::collections::HashSet;

use serde_json::json;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::Message;
use towline_model::api::{Detail, Session, ToViewer};
use towline_model::terminal::{Output, Picture, Screen};
use towline_model::{Batch, Cursor, Event};

use super::telling::{Teller, Told};
use super::watch::Seen;
use crate::dashboard::Live;

pub(super) enum Form {
    /// As they are stored, for `towline`.
    Batches,
    Frames(Box<Frames>),
    Page(Box<Live>),
}

pub(super) fn message(frame: &ToViewer<'_>) -> Message {
    Message::text(serde_json::to_string(frame).unwrap_or_default())
}

impl Form {
    pub(super) fn show(&mut self, seen: Seen, out: &mut Vec<Message>) {
        match (self, seen) {
            (_, Seen::Heartbeat) => out.push(message(&ToViewer::Heartbeat)),
            (form, Seen::Over) => {
                out.extend(form.paint().into_iter().chain([message(&ToViewer::Terminated)]))
            }
            (Self::Batches, Seen::Events(_, batch)) => {
                out.push(message(&ToViewer::Batch { batch: &batch }))
            }
            (Self::Batches, Seen::Standing(detail)) => {
                out.push(message(&ToViewer::Status { detail: &detail }))
            }
            (Self::Frames(frames), Seen::Events(seen, batch)) => frames.tell(seen, &batch, out),
            (Self::Frames(frames), Seen::Standing(detail)) => frames.stand(&detail, out),
            (Self::Page(live), seen) => live.take(seen),
        }
    }

    /// When [`paint`](Self::paint) is next to be called.
    pub(super) fn due(&self) -> Option<Instant> {
        if let Self::Page(live) = self { live.due() } else { None }
    }

    /// What has been held back so as to be sent at once.
    pub(super) fn paint(&mut self) -> Option<Message> {
        if let Self::Page(live) = self { live.paint().map(Message::text) } else { None }
    }
}

/// A frame for each thing that happens.
pub(super) struct Frames {
    session: String,
    teller: Teller,
    /// The questions that the viewer has been sent.
    asked: HashSet<String>,
    screen: Screen,
    /// A terminal's output is passed on. Until then it only makes up the screen that is sent first.
    live: bool,
}

impl Frames {
    pub(super) fn new(session: &Session, start: Cursor, replays: bool) -> Self {
        let (teller, asked, screen) = (Teller::after(start), HashSet::new(), Screen::default());
        Self { session: session.id.clone(), teller, asked, screen, live: replays }
    }

    fn tell(&mut self, seen: Cursor, batch: &Batch, out: &mut Vec<Message>) {
        for placed in batch.events(seen) {
            let (id, cursor) = (&self.session, placed.cursor.encode(&self.session));
            if let Event::Message(frame) = &placed.event
                && let Some(output) = Output::of(frame)
            {
                let afresh = self.screen.take(&output);
                out.extend(
                    (self.live && !output.data.is_empty()).then(|| Message::binary(output.data)),
                );
                if self.live && afresh {
                    self.draw(out);
                }
                continue;
            }
            out.extend(self.teller.take(&placed).map(|(told, turn)| {
                Message::text(match told {
                    Told::Update(update) => {
                        format!(
                            r#"{{"sessionId":"{id}","update":{},"cursor":"{cursor}"}}"#,
                            update.raw()
                        )
                    }
                    other => {
                        let (kind, mut frame) = other.into_parts();
                        (frame["kind"], frame["turn_id"], frame["cursor"]) =
                            (kind.into(), json!(turn), cursor.into());
                        frame.to_string()
                    }
                })
            }));
        }
    }

    fn draw(&self, out: &mut Vec<Message>) {
        if let Some(Picture { size, data }) = self.screen.get().map(Picture::of) {
            out.extend([message(&ToViewer::Size(size)), Message::binary(data)]);
        }
    }

    fn stand(&mut self, detail: &Detail, out: &mut Vec<Message>) {
        if !std::mem::replace(&mut self.live, true) {
            self.draw(out);
        }
        out.push(message(&ToViewer::Status { detail }));
        let open = &detail.standing.approvals;
        let earlier = std::mem::replace(
            &mut self.asked,
            open.iter().map(|approval| approval.id.clone()).collect(),
        );
        let new = open.iter().filter(|approval| !earlier.contains(&approval.id));
        out.extend(new.map(|approval| message(&ToViewer::Permission { approval })));
    }
}
