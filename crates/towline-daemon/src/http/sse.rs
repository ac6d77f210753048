//! MCP's older transport: answers on one event stream, and requests posted beside it.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWriteExt, DuplexStream, WriteHalf};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::sync::DropGuard;
use towline_acp::json::JsonBuf;

use super::routes::Site;
use crate::{BUFFER, mcp};

type Input = Arc<tokio::sync::Mutex<WriteHalf<DuplexStream>>>;

/// The way in to each open stream's server, by the id in its address.
#[derive(Default)]
pub(super) struct Streams(Mutex<HashMap<String, Input>>);

/// Ends a stream's server when its reader has gone.
struct Open {
    site: Arc<Site>,
    id: String,
    _stop: DropGuard,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.site.streams.0.lock().remove(&self.id);
    }
}

pub(super) async fn open(State(site): State<Arc<Site>>) -> impl IntoResponse {
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    let ((output, input), (reader, writer)) = (tokio::io::split(ours), tokio::io::split(theirs));
    let (id, stop) = (uuid::Uuid::new_v4().to_string(), site.stop.child_token());
    site.streams.0.lock().insert(id.clone(), Arc::new(input.into()));
    // Not joined: it ends at `stop`.
    tokio::spawn(mcp::serve_lines(Arc::clone(&site.shared), reader, writer, stop.clone()));
    let address = Event::default().event("endpoint").data(format!("/messages/{id}"));
    let open = Open { site, id, _stop: stop.drop_guard() };
    let messages = messages(output).inspect(move |_| {
        let _held = &open;
    });
    Sse::new(stream::iter([Ok(address)]).chain(messages)).keep_alive(KeepAlive::default())
}

/// An event for each line.
pub(super) fn messages(
    lines: impl AsyncRead,
) -> impl Stream<Item = Result<Event, LinesCodecError>> {
    FramedRead::new(lines, LinesCodec::new())
        .map_ok(|line| Event::default().event("message").data(line))
}

pub(super) async fn deliver(
    State(site): State<Arc<Site>>,
    Path(id): Path<String>,
    body: String,
) -> (StatusCode, &'static str) {
    let gone = (StatusCode::NOT_FOUND, "No such stream is open\n");
    let Some(input) = site.streams.0.lock().get(&id).cloned() else { return gone };
    let Some(message) = JsonBuf::parse(&body) else {
        return (StatusCode::BAD_REQUEST, "This is not JSON\n");
    };
    // In a task, so that a poster that leaves cannot leave half a line.
    let writing = async move {
        input.lock().await.write_all(format!("{}\n", message.as_str()).as_bytes()).await
    };
    if let Ok(Ok(())) = tokio::spawn(writing).await {
        (StatusCode::ACCEPTED, "Accepted\n")
    } else {
        gone
    }
}
