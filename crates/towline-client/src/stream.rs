//! A session's batches from a tower, without gap or repeat across any number of connections.

use std::time::Duration;

use futures_util::StreamExt;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::Message;
use towline_model::api::{Attach, CreateTicket, Detail, Follow, Session, codes};
use towline_model::{Batch, Code, Cursor, Failure};

use crate::tower::{OUTAGE, Socket};
use crate::{Backoff, Tower};

/// A tower sends something every 15 seconds.
const SILENCE: Duration = Duration::from_secs(35);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) enum Piece {
    /// Those of its events that lie after the cursor.
    Events(Cursor, Batch),
    Standing(Box<Detail>),
    /// The connection was lost, and is being made again.
    Adrift,
    Over,
}

/// The fields of every frame that matters here.
#[derive(Deserialize)]
struct Frame {
    kind: String,
    cursor: Option<String>,
    batch: Option<Batch>,
    detail: Option<Box<serde_json::value::RawValue>>,
}

pub(crate) struct Stream {
    pub(crate) tower: Tower,
    pub(crate) session: Session,
    /// Known once the tower has said where it starts.
    pub(crate) cursor: Option<Cursor>,
    pub(crate) turns: Option<u32>,
    /// With a ticket, whenever the node is there to check one.
    pub(crate) attach: bool,
}

impl Stream {
    /// As [`open`](Self::open), and again through a short outage.
    pub(crate) async fn first(&self) -> Result<(Socket, bool), Failure> {
        let (deadline, mut backoff) = (Instant::now() + OUTAGE, Backoff::up_to(LONGEST_PAUSE));
        loop {
            match self.open().await {
                Err(failure) if failure.is_outage() && Instant::now() < deadline => {
                    backoff.pause().await
                }
                opened => return opened,
            }
        }
    }

    /// Also says whether it is attached.
    async fn open(&self) -> Result<(Socket, bool), Failure> {
        let (node_id, id) = (self.session.node_id.clone(), self.session.id.clone());
        let (cursor, turns) = (self.cursor.map(|cursor| cursor.encode(&id)), self.turns);
        let attaching = async {
            let ticket = Some(
                self.tower
                    .call(&CreateTicket { node_id: node_id.clone(), agent_id: id.clone() })
                    .await?
                    .token,
            );
            let call = Attach {
                node_id,
                agent_id: id.clone(),
                ticket,
                cursor: cursor.clone(),
                turns,
                batches: Some(true),
                html: None,
            };
            self.tower.with_token("").socket(&call).await
        };
        // Following shows the same, and says so if it is the user who is refused.
        if self.attach
            && let Ok(socket) = attaching.await
        {
            return Ok((socket, true));
        }
        Ok((
            self.tower
                .socket(&Follow { id: id.clone(), cursor: cursor.clone(), turns, html: None })
                .await?,
            false,
        ))
    }

    pub(crate) async fn run(
        mut self,
        mut opened: (Socket, bool),
        pieces: mpsc::Sender<Result<Piece, Failure>>,
    ) {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        while self.pass_on(opened, &pieces).await.is_none()
            && pieces.send(Ok(Piece::Adrift)).await.is_ok()
        {
            opened = loop {
                backoff.pause().await;
                match self.open().await {
                    Ok(opened) => break opened,
                    Err(failure) if failure.is_outage() => {}
                    Err(failure)
                        if failure.is(codes::UNAUTHENTICATED) || failure.code != Code::Runtime =>
                    {
                        return drop(pieces.send(Err(failure)).await);
                    }
                    Err(_) => {}
                }
            };
        }
    }

    /// `None` if another connection is needed.
    async fn pass_on(
        &mut self,
        (mut socket, attached): (Socket, bool),
        pieces: &mpsc::Sender<Result<Piece, Failure>>,
    ) -> Option<()> {
        let mut node_was_away = false;
        loop {
            let Message::Text(text) = timeout(SILENCE, socket.next()).await.ok()??.ok()? else {
                continue;
            };
            let Frame { kind, cursor, batch, detail } = serde_json::from_str(&text).ok()?;
            let piece = match (&*kind, batch) {
                ("hello", _) => {
                    self.cursor = Some(Cursor::decode(&cursor?, &self.session.id).ok()?);
                    continue;
                }
                ("batch", Some(batch)) => Piece::Events(self.cursor.replace(batch.end)?, batch),
                ("status", _) => {
                    let detail: Box<Detail> = serde_json::from_str(detail?.get()).ok()?;
                    if self.attach
                        && !attached
                        && std::mem::replace(&mut node_was_away, !detail.session.node_online)
                        && !node_was_away
                    {
                        return None;
                    }
                    Piece::Standing(detail)
                }
                ("terminated", _) => Piece::Over,
                _ => continue,
            };
            let over = matches!(piece, Piece::Over);
            if pieces.send(Ok(piece)).await.is_err() || over {
                return Some(());
            }
        }
    }
}
