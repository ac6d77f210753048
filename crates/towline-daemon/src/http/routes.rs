//! What is served at each path.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Router, middleware};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;
use towline_acp::wire::{self, WebSocketLines, websocket_config};
use towline_session::Gateway;

use super::guard::{self, Guard};
use super::sse;
use crate::mcp::{self, Tools};
use crate::{LARGEST_MESSAGE, Shared};

/// Hundreds of connections may be streaming at once.
const BUFFER: usize = 8 << 10;

type Socket = WebSocketLines<TokioIo<Upgraded>>;
/// A connection's place under the limit, which a WebSocket keeps after the request has ended.
type Slot = Arc<OwnedSemaphorePermit>;

pub(super) struct Site {
    pub(super) shared: Arc<Shared>,
    pub(super) stop: CancellationToken,
    pub(super) streams: sse::Streams,
    streamable: StreamableHttpService<Tools, NeverSessionManager>,
}

pub(super) fn all(shared: &Arc<Shared>, guard: &Arc<Guard>, stop: &CancellationToken) -> Router {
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

pub(super) fn holding(routes: &Router, slot: OwnedSemaphorePermit) -> Router {
    routes.clone().layer(Extension(Slot::new(slot)))
}

pub(super) fn none() -> Router {
    Router::new().fallback(async || {
        (StatusCode::SERVICE_UNAVAILABLE, [(header::CONNECTION, "close")], super::too_many())
    })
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
    upgrade(request, &site.stop, move |reader, writer| {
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
    upgrade(request, &site.stop, async move |reader, writer| {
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

fn upgrade<F: Future<Output = ()> + Send>(
    mut request: Request,
    stop: &CancellationToken,
    serve: impl FnOnce(ReadHalf<Socket>, WriteHalf<Socket>) -> F + Send + 'static,
) -> Response {
    let Ok(response) = create_response_with_body(&request, Body::empty) else {
        return (StatusCode::UPGRADE_REQUIRED, "This is a WebSocket\n").into_response();
    };
    let (slot, upgraded) =
        (request.extensions().get::<Slot>().cloned(), hyper::upgrade::on(&mut request));
    // Not joined: it ends with its connection, or at `stop`.
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        let Ok(stream) = upgraded.await else { return };
        let socket = WebSocketStream::from_raw_socket(
            TokioIo::new(stream),
            Role::Server,
            Some(websocket_config(LARGEST_MESSAGE)),
        );
        let (reader, writer) = tokio::io::split(Socket::from(socket.await));
        serve(reader, writer).await;
        drop(slot);
    }));
    response
}
