use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

/// A longer line is sent in fragments, since a socket's buffer keeps the size of its largest frame.
const LARGEST_FRAGMENT: usize = 16 << 10;

/// A WebSocket as a stream of lines, one to a text message. Other messages are passed over.
#[derive(Debug)]
pub struct WebSocketLines<S> {
    socket: WebSocketStream<S>,
    unread: Bytes,
    unsent: Vec<u8>,
    /// Some of the line in `unsent` has been sent.
    continuing: bool,
}

/// Settings for messages of up to `limit` bytes, under which an idle connection holds little.
pub fn websocket_config(limit: usize) -> WebSocketConfig {
    let config = WebSocketConfig::default().read_buffer_size(8 << 10).write_buffer_size(16 << 10);
    config.max_message_size(Some(limit)).max_frame_size(Some(limit))
}

impl<S> From<WebSocketStream<S>> for WebSocketLines<S> {
    fn from(socket: WebSocketStream<S>) -> Self {
        Self { socket, unread: Bytes::new(), unsent: Vec::new(), continuing: false }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for WebSocketLines<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)) {
                // In JSON a line end can only be white space.
                Some(Ok(Message::Text(text))) => {
                    self.unread = (text.replace('\n', " ") + "\n").into()
                }
                Some(Ok(_)) => {}
                None | Some(Err(Error::ConnectionClosed)) => return Poll::Ready(Ok(())),
                Some(Err(error)) => {
                    if let Error::Capacity(why) = &error {
                        let farewell =
                            CloseFrame { code: CloseCode::Size, reason: why.to_string().into() };
                        let _ = self.socket.start_send_unpin(Message::Close(Some(farewell)));
                        let _ = self.socket.poll_flush_unpin(cx);
                    }
                    return Poll::Ready(Err(io::Error::other(error)));
                }
            }
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WebSocketLines<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let bytes = &bytes[..bytes.len().min(LARGEST_FRAGMENT - self.unsent.len())];
        let end = memchr::memchr(b'\n', bytes);
        self.unsent.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
        if end.is_some() || self.unsent.len() == LARGEST_FRAGMENT {
            let continuing = std::mem::replace(&mut self.continuing, end.is_none());
            let kind = OpCode::Data(if continuing { Data::Continue } else { Data::Text });
            let frame = Frame::message(std::mem::take(&mut self.unsent), kind, end.is_some());
            self.socket.start_send_unpin(Message::Frame(frame)).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(end.map_or(bytes.len(), |end| end + 1)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
