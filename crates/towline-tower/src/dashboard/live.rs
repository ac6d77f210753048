//! What keeps a session's page fresh. No I/O.

use std::time::Duration;

use maud::html;
use serde_json::json;
use tokio::time::Instant;
use towline_model::api::{Detail, Session};
use towline_model::terminal::{Output, Screen};
use towline_model::{Cursor, Event};

use super::conversation::{Conversation, mark};
use super::{screen, session};
use crate::viewers::Seen;

/// The least time between two messages.
const FRAME: Duration = Duration::from_millis(16);
/// A page that is more events behind than this is better loaded afresh.
const FURTHEST_BEHIND: u64 = 50_000;

pub(crate) struct Live {
    session: String,
    conversation: Conversation,
    screen: Option<Screen>,
    /// Where it began, until the page has been told.
    start: Option<Cursor>,
    /// If it has changed.
    detail: Option<Box<Detail>>,
    outdated: bool,
    changed: bool,
    earliest: Instant,
}

impl Live {
    pub(crate) fn new(session: &Session, start: Cursor, end: Cursor) -> Self {
        let outdated = end.sequence.saturating_sub(start.sequence) > FURTHEST_BEHIND;
        Self {
            session: session.id.clone(),
            conversation: Conversation::after(start),
            screen: session.terminal.then(Screen::default),
            start: Some(start),
            detail: None,
            outdated,
            changed: outdated,
            earliest: Instant::now(),
        }
    }

    pub(crate) fn take(&mut self, seen: Seen) {
        match (seen, &mut self.screen) {
            _ if self.outdated => return,
            (Seen::Events(seen, batch), None) => {
                batch.events(seen).for_each(|placed| self.conversation.take(placed))
            }
            (Seen::Events(seen, batch), Some(screen)) => {
                for placed in batch.events(seen) {
                    if let Event::Message(frame) = placed.event {
                        Output::of(&frame).map(|output| screen.take(&output));
                    }
                }
            }
            (Seen::Standing(detail), _) => self.detail = Some(detail),
            (Seen::Heartbeat | Seen::Over, _) => return,
        }
        // The first message replaces what the page had, so it waits until that has been caught up with.
        self.changed = self.start.is_none() || self.detail.is_some();
    }

    pub(crate) fn due(&self) -> Option<Instant> {
        self.changed.then_some(self.earliest)
    }

    pub(crate) fn paint(&mut self) -> Option<String> {
        if !std::mem::take(&mut self.changed) {
            return None;
        }
        self.earliest = Instant::now() + FRAME;
        let regions = html! {
            @if let Some(detail) = self.detail.take() { (session::status(&detail)) (session::questions(&detail)) (session::controls(&detail)) }
            @match &self.screen {
                Some(known) => @if let Some(known) = known.get() { div #screen data-live { (screen::render(known)) } },
                None => div #running data-live { (self.conversation.running()) },
            }
        };
        let message = json!({
            "kind": if self.outdated { "outdated" } else { "page" },
            "regions": regions.into_string(),
            "blocks": self.conversation.changes().into_string(),
            "replaces": self.start.take().map(mark),
            "resume": self.conversation.resume.encode(&self.session),
        });
        Some(message.to_string())
    }
}
