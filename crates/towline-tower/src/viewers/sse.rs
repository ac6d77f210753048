//! A session as server-sent events.

use std::fmt::Write;

use axum::body::Body;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use towline_model::api::{Problem, StreamSession};
use towline_model::{Batch, Cursor, Event};

use super::telling::{Teller, Told};
use super::watch::{Seen, Watch};
use crate::api::{Call, User};
use crate::{Result, now, time_text};

pub(crate) async fn stream(
    Call { tower, caller }: Call<User>,
    call: StreamSession,
    request: Parts,
) -> Result<Response> {
    let session = tower.db.session(caller.owner(), &call.id).await?.detail.session;
    let last = request
        .headers
        .get("last-event-id")
        .and_then(|id| id.to_str().ok())
        .or(call.after_id.as_deref());
    let cursor =
        last.filter(|id| !matches!(*id, "" | "0")).map(|id| Cursor::decode(id, &session.id));
    let cursor = cursor.transpose()?.unwrap_or_default();
    let stream = Stream {
        watch: Watch::new(tower, caller, session, cursor),
        teller: Teller::after(cursor),
        time: None,
    };
    let chunks = futures_util::stream::unfold(Some(stream), async |stream| {
        let (mut stream, mut text) = (stream?, String::new());
        let mut goes_on = true;
        while goes_on && text.is_empty() {
            goes_on = stream.next(&mut text).await;
        }
        Some((Ok::<_, !>(text), goes_on.then_some(stream)))
    });
    // A browser would wait three seconds before it came back.
    let opening = futures_util::stream::iter([Ok("retry: 500\n\n".to_owned())]);
    let headers =
        [(header::CONTENT_TYPE.as_str(), "text/event-stream"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(futures_util::StreamExt::chain(opening, chunks)))
        .into_response())
}

struct Stream {
    watch: Watch,
    teller: Teller,
    /// The last that the side log gave.
    time: Option<String>,
}

impl Stream {
    /// Returns whether there will be more.
    async fn next(&mut self, out: &mut String) -> bool {
        let mut unnumbered = |kind: &str, payload: Value| {
            let event = json!({"id": null, "turn_id": null, "event_type": kind, "payload": payload, "created_at": time_text(now())});
            let _ = write!(out, "event: ai_event\ndata: {event}\n\n");
        };
        match self.watch.next().await {
            Ok(Seen::Events(seen, batch)) => self.write_events(seen, &batch, out),
            Ok(Seen::Standing(detail)) => unnumbered("status", json!(detail)),
            Ok(Seen::Heartbeat) => unnumbered("heartbeat", json!({})),
            Ok(Seen::Over) => {
                unnumbered("terminated", json!({}));
                out.push_str("event: done\ndata: {}\n\n");
                return false;
            }
            Err(failure) => {
                unnumbered("error", json!(Problem::from(&failure)));
                return false;
            }
        }
        true
    }

    /// Written by hand, since an update is JSON already.
    fn write_events(&mut self, seen: Cursor, batch: &Batch, out: &mut String) {
        for placed in batch.events(seen) {
            if let Event::Aside(aside) = &placed.event {
                self.time = Some(aside.time.clone());
            }
            let Some((told, turn)) = self.teller.take(&placed) else { continue };
            let (kind, payload) = match told {
                Told::Update(update) => {
                    (event_type(update.get("sessionUpdate").str().as_deref()), update.raw().into())
                }
                other => {
                    let (kind, payload) = other.into_parts();
                    (kind, std::borrow::Cow::from(payload.to_string()))
                }
            };
            let (id, turn, time) =
                (placed.cursor.encode(&self.watch.session.id), json!(turn), json!(self.time));
            let _ = write!(
                out,
                "event: ai_event\nid: {id}\ndata: {{\"id\":\"{id}\",\"turn_id\":{turn},\"event_type\":\"{kind}\",\"payload\":{payload},\"created_at\":{time}}}\n\n"
            );
        }
    }
}

fn event_type(update: Option<&str>) -> &'static str {
    match update {
        Some("agent_message_chunk") => "assistant_message",
        Some("agent_thought_chunk") => "thought",
        Some("tool_call") => "tool_call",
        Some("tool_call_update") => "tool_call_update",
        Some("plan") => "plan",
        _ => "update",
    }
}
