//! MCP's streamable HTTP: one answer in JSON, or a call's events and then its answer.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header;
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;

use super::sse;
use crate::mcp::{Lane, Tools};
use crate::{BUFFER, LARGEST_MESSAGE, Shared};

pub(super) type Service = StreamableHttpService<Tools, NeverSessionManager>;

pub(super) fn service(shared: &Arc<Shared>, stop: &CancellationToken) -> Service {
    // With no MCP sessions, a call's events travel in its own response, and so come before its
    // result. A client also notices nothing of a restart.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(LARGEST_MESSAGE)
        .with_cancellation_token(stop.child_token());
    let tools = Tools { shared: Arc::clone(shared), lane: None };
    StreamableHttpService::new(move || Ok(tools.clone()), Arc::default(), config)
}

pub(super) async fn answer(service: Service, mut request: Request) -> Response {
    let (output, writer) = tokio::io::duplex(BUFFER);
    let (lane, drain) = Lane::new(writer);
    request.extensions_mut().insert(lane.clone());
    let mut answering = Box::pin(async move { service.handle(request).await.into_response() });
    let answering = match lane.used.run_until_cancelled(&mut answering).await {
        Some(response) if !lane.used.is_cancelled() => return response,
        Some(response) => std::future::ready(response).left_future(),
        None => answering.right_future(),
    };
    let finishing = async move {
        let (head, body) = answering.await.into_parts();
        // Anything else says that the server is stopping, which the stream's end tells too.
        if head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
            && let Ok(result) = axum::body::to_bytes(body, usize::MAX).await
        {
            lane.outbox.push_line(&result);
        }
        lane.outbox.close();
    };
    // Part of the body, so that the call is dropped when its caller leaves.
    let work =
        futures_util::future::join(drain, finishing).into_stream().filter_map(async |_| None);
    Sse::new(stream::select(sse::messages(output), work))
        .keep_alive(KeepAlive::default())
        .into_response()
}
