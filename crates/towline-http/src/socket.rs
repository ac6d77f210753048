use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;
use towline_acp::wire::{WebSocketLines, websocket_config};

use crate::port::Slot;

/// A WebSocket that a client has opened.
pub type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// Answers a request for a WebSocket, and has `serve` take messages of up to `limit` bytes on it.
pub fn upgrade<F: Future<Output = ()> + Send + 'static>(
    mut request: Request,
    limit: usize,
    stop: &CancellationToken,
    serve: impl FnOnce(Socket) -> F + Send + 'static,
) -> Response {
    let Ok(response) = create_response_with_body(&request, Body::empty) else {
        return (StatusCode::UPGRADE_REQUIRED, "This is a WebSocket\n").into_response();
    };
    let (slot, upgraded) =
        (request.extensions_mut().remove::<Option<Slot>>(), hyper::upgrade::on(&mut request));
    // Not joined: it ends with its connection, or at `stop`.
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        let Ok(stream) = upgraded.await else { return };
        let config = Some(websocket_config(limit));
        Box::pin(serve(Socket::from_raw_socket(TokioIo::new(stream), Role::Server, config).await))
            .await;
        drop(slot);
    }));
    response
}

/// The two halves of a WebSocket, with a line for each message.
pub fn as_lines<S: AsyncRead + AsyncWrite + Send + Unpin + 'static>(
    socket: WebSocketStream<S>,
) -> (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static) {
    tokio::io::split(WebSocketLines::from(socket))
}
