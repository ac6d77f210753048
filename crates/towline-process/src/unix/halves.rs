//! A local socket that wakes its thread only for what it waits for.
//!
//! Tokio's sockets always listen for room to write too, which Linux announces each time the other
//! end reads. That wakes the writer once more for every message, and the reader pays for it. Tokio's
//! pipes listen one way, so the socket is handed to it as a pipe.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

/// The half of a local socket that is read.
#[derive(Debug)]
pub struct Incoming(Arc<Receiver>);

/// The half of a local socket that is written. Dropping it ends that direction.
#[derive(Debug)]
pub struct Outgoing {
    socket: Arc<Receiver>,
    /// Listens for room while the socket is full.
    waiting: Option<Sender>,
}

/// Splits a connected socket. Needs a Tokio runtime.
pub fn halves(socket: UnixStream) -> io::Result<(Incoming, Outgoing)> {
    socket.set_nonblocking(true)?;
    let socket = Arc::new(Receiver::from_owned_fd_unchecked(socket.into())?);
    Ok((Incoming(Arc::clone(&socket)), Outgoing { socket, waiting: None }))
}

impl AsyncRead for Incoming {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(cx))?;
            match self.0.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(drop)),
            }
        }
    }
}

impl AsyncWrite for Outgoing {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut waiting = match self.waiting.take() {
            Some(waiting) => waiting,
            None => match rustix::io::write(&self.socket, bytes) {
                Err(Errno::AGAIN) => {
                    Sender::from_owned_fd_unchecked(self.socket.as_fd().try_clone_to_owned()?)?
                }
                written => return Poll::Ready(Ok(written?)),
            },
        };
        let written = Pin::new(&mut waiting).poll_write(cx, bytes);
        self.waiting = written.is_pending().then_some(waiting);
        written
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(&self.socket, Shutdown::Write)?))
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        let _ = shutdown(&self.socket, Shutdown::Write);
    }
}
