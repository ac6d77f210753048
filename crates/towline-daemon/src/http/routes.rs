//! What is served at each path.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Router, middleware};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;
use towline_acp::wire;
use towline_http::{as_lines, upgrade};
use towline_session::Gateway;

use super::guard::{self, Guard};
use super::sse;
use crate::mcp::{self, Tools};
use crate::{LARGEST_MESSAGE, Shared};

/// Hundreds of connections may be streaming at once.
const BUFFER: usize = 8 << 10;

pub(super) struct Site {
    pub(super) shared: Arc<Shared>,
    pub(super) stop: CancellationToken,
    pub(super) streams: sse::Streams,
    streamable: StreamableHttpService<Tools, NeverSessionManager>,
}

pub(crate) fn all(shared: &Arc<Shared>, guard: &Arc<Guard>, stop: &CancellationToken) -> Router {
    // With no MCP sessions, a call's events travel in its own response, and so come before its
    // result. A client also notices nothing of a restart.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(LARGEST_MESSAGE)
        .with_cancellation_token(stop.child_token());
    let tools = Tools(Arc::clone(shared));
    let streamable = StreamableHttpService::new(move || Ok(tools.clone()), Arc::default(), config);
    let site = Site {
        shared: Arc::clone(shared),
        stop: stop.clone(),
        streams: sse::Streams::default(),
        streamable,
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
        return site.streamable.handle(request).await.into_response();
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
