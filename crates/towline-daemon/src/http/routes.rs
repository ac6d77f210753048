//! What is served at each path.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::header;
use axum::response::Response;
use axum::routing::{any, get, post};
use axum::{Router, middleware};
use tokio_util::sync::CancellationToken;
use towline_acp::wire;
use towline_http::{as_lines, upgrade};
use towline_session::Gateway;

use super::guard::{self, Guard};
use super::{sse, streamable};
use crate::{BUFFER, LARGEST_MESSAGE, Shared, mcp};

pub(super) struct Site {
    pub(super) shared: Arc<Shared>,
    pub(super) stop: CancellationToken,
    pub(super) streams: sse::Streams,
    streamable: streamable::Service,
}

pub(crate) fn all(shared: &Arc<Shared>, guard: &Arc<Guard>, stop: &CancellationToken) -> Router {
    let site = Site {
        shared: Arc::clone(shared),
        stop: stop.clone(),
        streams: sse::Streams::default(),
        streamable: streamable::service(shared, stop),
    };
    Router::new()
        .route("/mcp", any(streamable_or_socket))
        .route("/sse", get(sse::open))
        .route("/messages/{id}", post(sse::deliver))
        .route("/acp", get(acp))
        .with_state(Arc::new(site))
        .layer(DefaultBodyLimit::max(LARGEST_MESSAGE))
        .layer(middleware::from_fn_with_state(Arc::clone(guard), guard::check))
}

async fn streamable_or_socket(State(site): State<Arc<Site>>, request: Request) -> Response {
    if request
        .headers()
        .get(header::UPGRADE)
        .is_none_or(|to| !to.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        return streamable::answer(site.streamable.clone(), request).await;
    }
    let (shared, stop) = (Arc::clone(&site.shared), site.stop.child_token());
    upgrade(request, LARGEST_MESSAGE, &site.stop, move |socket| {
        let (reader, writer) = as_lines(socket);
        mcp::serve_lines(shared, reader, writer, stop)
    })
}

#[derive(serde::Deserialize)]
struct AcpQuery {
    agent: Option<String>,
}

async fn acp(
    State(site): State<Arc<Site>>,
    Query(query): Query<AcpQuery>,
    request: Request,
) -> Response {
    let shared = &site.shared;
    let gateway = Gateway {
        host: shared.host.clone(),
        session: None,
        agent: query.agent,
        limits: shared.limits(),
    };
    let busy = shared.activity.begin();
    shared.trace(format_args!("an ACP client connects"));
    upgrade(request, LARGEST_MESSAGE, &site.stop, async move |socket| {
        let (reader, writer) = as_lines(socket);
        let (client, inbox) = wire::connect(
            reader,
            writer,
            wire::Options { buffer: BUFFER, ..wire::Options::default() },
        );
        let outbox = client.outbox().clone();
        tokio::select! {
            () = gateway.serve(client, inbox) => {}
            _ = outbox.ended() => {}
        }
        drop(busy);
    })
}
