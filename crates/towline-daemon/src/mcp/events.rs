//! A session's events in the form that MCP callers get.

use base64::Engine;
use serde_json::{Value, json};
use towline_acp::daemon::{Counts, Event, EventKind, Fault};
use towline_acp::wire::{Direction, Frame, Kind};
use towline_acp::{Cost, STEERING, StopReason};
use towline_model::{Aside, Code, Cursor, Directions, Failure, Note, Report, prompt_text};

const PERMISSION: &str = "session/request_permission";

pub(super) fn fault(failure: &Failure) -> Fault {
    Fault {
        output_code: failure.code.name(),
        detail_code: failure.detail.clone(),
        origin: json!(failure.origin).as_str().map(str::to_owned),
        retryable: failure.retryable,
        acp: failure.agent_error.clone(),
    }
}

/// Follows one session's events, in order.
#[derive(Default)]
pub(super) struct Translator {
    session: String,
    /// Every ACP message is wanted, not just those of connecting.
    pub(super) wire: bool,
    /// Prompts are wanted, since the caller did not write them.
    prompts: bool,
    directions: Directions,
    connecting: bool,
    requests: u64,
    usage: Option<Value>,
    cost: Option<Value>,
    /// The side log has told of the open turn's end, so the journal need not.
    ended: bool,
}

impl Translator {
    pub(super) fn new(session: &str) -> Self {
        Self { session: session.to_owned(), ..Self::default() }
    }

    /// For a reader that starts at `cursor`. If that is a turn's end in the side log, the journal's
    /// result that follows must not tell of it again.
    pub(super) fn resuming(session: &str, cursor: Option<Cursor>) -> Self {
        Self {
            prompts: true,
            ended: cursor.is_some_and(|cursor| cursor.asides > 0),
            ..Self::new(session)
        }
    }

    /// What `event` tells. It is part of `turn`, and lies between the two cursors.
    pub(super) fn take(
        &mut self,
        event: &towline_model::Event,
        turn: Option<&str>,
        [before, after]: [Cursor; 2],
    ) -> Vec<Event> {
        let kinds = match event {
            towline_model::Event::TurnStarted => {
                (self.connecting, self.ended, self.requests, self.usage, self.cost) =
                    (true, false, 0, None, None);
                Vec::new()
            }
            towline_model::Event::Message(frame) => self.take_frame(frame),
            towline_model::Event::TurnResult(_) if self.ended => Vec::new(),
            towline_model::Event::TurnResult(result) => vec![self.ending(&Report::from(&**result))],
            towline_model::Event::Aside(aside) => self.take_aside(aside).into_iter().collect(),
        };
        let count = kinds.len();
        // Only the last is past the event, so that none can be missed.
        let cursor = |index| if index + 1 == count { after } else { before }.encode(&self.session);
        let events = kinds.into_iter().enumerate();
        events
            .map(|(index, kind)| Event {
                kind,
                request_id: turn.map(str::to_owned),
                cursor: cursor(index),
            })
            .collect()
    }

    fn take_frame(&mut self, frame: &Frame) -> Vec<EventKind> {
        let (direction, params, result) =
            (self.directions.of(frame), frame.params(), frame.result());
        self.connecting &= !frame.is("session/prompt");
        let wire = (self.wire || self.connecting).then(|| EventKind::Wire {
            wire_direction: if direction == Direction::Sent { "outbound" } else { "inbound" }
                .into(),
            wire_line: frame.as_str().into(),
        });
        let notice = result.get("_meta").get("acpx").get("permissionNotice");
        let told = if frame.is("session/update") {
            let update = params.get("update");
            if update.get("sessionUpdate").is("usage_update") {
                self.cost = Cost::find(update).map(|cost| json!(cost)).or(self.cost.take());
            }
            let session_id =
                params.get("sessionId").string().unwrap_or_else(|| self.session.clone());
            update.decode().map(|update| EventKind::Update { session_id, update })
        } else if frame.is("session/prompt") || frame.is(STEERING) {
            (self.prompts || frame.is(STEERING))
                .then(|| EventKind::Prompt { text: prompt_text(params.get("prompt")) })
        } else if frame.kind() == Kind::Request && direction == Direction::Received {
            self.requests += u64::from(frame.is(PERMISSION));
            Some(EventKind::Request { inbound_method: frame.method().into() })
        } else if result.get("stopReason").exists() {
            self.usage = result.get("usage").decode().filter(Value::is_object);
            Some(EventKind::Answered { answered_stop_reason: StopReason::read(result).to_string() })
        } else {
            notice.string().map(|notice| {
                permission(
                    "notice",
                    &notice,
                    &towline_model::time_text(jiff::Timestamp::now()),
                    None,
                )
            })
        };
        wire.into_iter().chain(told).collect()
    }

    fn take_aside(&mut self, Aside { time, note, .. }: &Aside) -> Option<EventKind> {
        Some(match note {
            Note::Queued => EventKind::Queued,
            Note::Asked { id, title } => permission("waiting", title, time, Some(id)),
            Note::Answered { id, title, approved } => {
                permission(if *approved { "approved" } else { "denied" }, title, time, Some(id))
            }
            Note::Stderr { text } => {
                EventKind::Stderr { agent_stderr: base64::prelude::BASE64_STANDARD.encode(text) }
            }
            Note::Notice { text } => EventKind::Notice { notice: text.clone() },
            Note::Retrying(retry) => EventKind::Notice { notice: retry.to_string() },
            Note::Ended { report, .. } => {
                self.ended = true;
                self.ending(report)
            }
            _ => return None,
        })
    }

    pub(super) fn ending(&self, report: &Report) -> EventKind {
        match report.trespass().or(report.failure.clone()) {
            Some(failure) => EventKind::Failed {
                fault: fault(&failure),
                message: failure.message.clone(),
                shown: false,
                session_id: self.session.clone(),
            },
            None => EventKind::Ended {
                stop_reason: report.stop_reason.clone(),
                permissions: self.counts(report),
                usage: self.usage.clone(),
                cost: self.cost.clone(),
            },
        }
    }

    pub(super) fn counts(&self, report: &Report) -> Counts {
        let (approved, denied) = (report.permissions.approved, report.permissions.refused);
        let requested = self.requests.max(approved + denied);
        let prompt_unavailable = report
            .failure
            .as_ref()
            .is_some_and(|failure| failure.code == Code::PermissionPromptUnavailable);
        Counts {
            requested,
            approved,
            denied,
            cancelled: requested - approved - denied,
            prompt_unavailable,
        }
    }
}

fn permission(status: &str, summary: &str, time: &str, id: Option<&String>) -> EventKind {
    EventKind::Permission {
        method: PERMISSION.into(),
        status: status.into(),
        summary: summary.into(),
        timestamp: time.into(),
        approval_id: id.cloned(),
    }
}
