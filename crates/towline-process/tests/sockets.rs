//! The halves of a local socket.
#![cfg(unix)]

use std::os::unix::net::UnixStream;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_process::local::halves;

#[tokio::test]
async fn more_than_a_socket_holds_goes_both_ways_at_once() {
    let sent: Vec<u8> = (0..4_000_000_u32).map(|at| (at % 251) as u8).collect();
    let exchange = async |socket| {
        let (mut incoming, mut outgoing) = halves(socket).unwrap();
        let mut received = Vec::new();
        let sending = async {
            outgoing.write_all(&sent).await.unwrap();
            drop(outgoing);
        };
        tokio::join!(sending, incoming.read_to_end(&mut received)).1.unwrap();
        received
    };
    let (one, other) = UnixStream::pair().unwrap();
    let (first, second) = tokio::join!(exchange(one), exchange(other));
    assert!(first == sent && second == sent);
}

#[tokio::test]
async fn a_write_that_waits_for_room_fails_when_the_reader_leaves() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (_incoming, mut outgoing) = halves(ours).unwrap();
    let bytes = vec![0; 4 << 20];
    let (written, ()) = tokio::join!(biased; outgoing.write_all(&bytes), async { drop(theirs) });
    assert!(written.is_err());
}
