use std::io;

use bytes::Bytes;
use tokio::io::AsyncWrite;
use tokio_util::io::{CopyToBytes, SinkWriter};
use tokio_util::sync::CancellationToken;
use towline_acp::wire::Outbox;

use crate::BUFFER;

/// Messages on their way to one caller, a line each.
#[derive(Clone)]
pub(crate) struct Lane {
    pub(crate) outbox: Outbox,
    /// Cancelled by the first notification.
    pub(crate) used: CancellationToken,
}

impl Lane {
    /// With the future that empties it into `writer`.
    pub(crate) fn new(writer: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = ()>) {
        let (outbox, drain) = Outbox::with_room(writer, BUFFER);
        (Self { outbox, used: CancellationToken::new() }, drain)
    }

    /// For rmcp's own messages. It offers whole lines and this takes all, so none is split.
    pub(super) fn writer(&self) -> impl AsyncWrite + Send + Unpin + use<> {
        let sink = futures_util::sink::unfold(self.outbox.clone(), async |outbox, lines: Bytes| {
            outbox.room().await;
            outbox.push_line(&lines.slice_ref(lines.trim_ascii_end()));
            io::Result::Ok(outbox)
        });
        SinkWriter::new(CopyToBytes::new(Box::pin(sink)))
    }
}
