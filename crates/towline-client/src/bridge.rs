//! One ACP client's connection to one session, here or on a node.
//!
//! For one on a node this outlasts connections to the tower: it resumes from the last cursor, and
//! repeats open requests. A prompt keeps its turn's id, so it is not run again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use towline_acp::RpcError;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{Frame, Inbox, Kind, Peer, Workers};
use towline_model::api::{ACP_TURN_PREFIX, OpenAcp, TURN_MARK};
use towline_model::credential::new_id;
use towline_model::{CURSOR_MARK, Failure, Report, TurnResult, Updates};
use towline_session::{Gateway, Limits, Relayed};

use crate::session::Place;
use crate::tower::OUTAGE;
use crate::{Backoff, Session, Tower};

const FAREWELL: Duration = Duration::from_secs(1);

struct Bridge {
    client: Peer,
    /// The connection, once it has caught up.
    tower: watch::Sender<Option<Peer>>,
    /// Set once the client has joined.
    cursor: Mutex<Option<String>>,
    /// For turns that end while no request for them is open.
    prompts: Mutex<HashMap<String, oneshot::Sender<Report>>>,
}

impl Session {
    /// Serves an ACP client until its input ends.
    pub async fn bridge(&self, client: Peer, inbox: Inbox) -> Result<(), Failure> {
        let tower = match &self.place {
            Place::Away(tower, _) => tower,
            Place::Here { host, .. } => {
                let gateway = Gateway {
                    host: host.clone(),
                    session: Some(self.id.clone()),
                    agent: None,
                    limits: Limits::NONE,
                };
                gateway.serve(client, inbox).await;
                return Ok(());
            }
        };
        let (tower_peer, cursor, prompts) = Default::default();
        let bridge = Arc::new(Bridge { client, tower: tower_peer, cursor, prompts });
        tokio::select! {
            failed = bridge.stay_connected(tower, &self.id) => failed,
            () = bridge.hear_client(inbox) => Ok(()),
        }
    }
}

impl Bridge {
    async fn stay_connected(&self, tower: &Tower, id: &str) -> Result<(), Failure> {
        let (call, mut backoff) = (
            OpenAcp { session: Some(id.into()), ..OpenAcp::default() },
            Backoff::up_to(Duration::from_secs(1)),
        );
        loop {
            match tower.connect(&call).await {
                Ok((peer, inbox)) => {
                    _ = tokio::join!(self.hear_tower(&peer, inbox), self.resume(&peer, id))
                }
                Err(failure) if failure.is_outage() => {}
                Err(failure) => return Err(failure),
            }
            self.tower.send_replace(None);
            backoff.pause().await;
        }
    }

    async fn resume(&self, peer: &Peer, id: &str) {
        let cursor = self.cursor.lock().clone();
        let resuming = json!({"sessionId": id, "_meta": {CURSOR_MARK: cursor}});
        if cursor.is_none()
            || peer
                .request("session/resume", resuming)
                .await
                .is_ok_and(|reply| reply.error().is_none())
        {
            self.tower.send_replace(Some(peer.clone()));
        } else {
            peer.outbox().close();
        }
    }

    async fn hear_tower(&self, peer: &Peer, mut inbox: Inbox) {
        let mut relayed = Relayed::new(peer.clone(), self.client.clone());
        while let Ok(frame) = inbox.next().await {
            let params = frame.params();
            if let Some(cursor) = params.get("_meta").get(CURSOR_MARK).string() {
                *self.cursor.lock() = Some(cursor);
            }
            if !frame.is(Updates::TURN_ENDED) {
                relayed.pass_on(&frame).await;
            } else if let Some(waiting) =
                params.get("requestId").str().and_then(|turn| self.prompts.lock().remove(&*turn))
            {
                let result = params.get("result").decode::<TurnResult>();
                let _ = waiting
                    .send(result.as_ref().map_or_else(Report::outcome_unknown, Report::from));
            }
        }
    }

    async fn hear_client(self: &Arc<Self>, mut inbox: Inbox) {
        let (mut workers, mut notifying) = (Workers::new(self.client.clone()), JoinSet::new());
        while let Ok(frame) = inbox.next().await {
            let (bridge, message) = (Arc::clone(self), frame.clone());
            if frame.kind() == Kind::Request {
                workers.answer(&frame, async move { bridge.answer(&message).await }).await;
            } else if frame.is("session/cancel") {
                while notifying.try_join_next().is_some() {}
                notifying.spawn(async move {
                    let peer = bridge.connection().await;
                    // After the prompts that are being sent again.
                    tokio::task::yield_now().await;
                    peer.outbox().push_line(message.bytes());
                });
            }
        }
        let _ = tokio::time::timeout(FAREWELL, async {
            tokio::join!(workers.finish(), notifying.join_all());
            self.client.outbox().flushed().await
        })
        .await;
    }

    async fn connection(&self) -> Peer {
        let mut changes = self.tower.subscribe();
        loop {
            if let Some(peer) =
                changes.borrow_and_update().clone().filter(|peer| peer.closed().is_none())
            {
                return peer;
            }
            let _ = changes.changed().await;
        }
    }

    async fn answer(&self, request: &Frame) -> Result<JsonBuf, RpcError> {
        let mut params: Value =
            request.params().decode().filter(Value::is_object).unwrap_or(json!({}));
        let (turn, (waiting, mut ended)) = (new_id(ACP_TURN_PREFIX), oneshot::channel());
        if request.is("session/prompt") {
            params["_meta"] = json!({TURN_MARK: turn});
            self.prompts.lock().insert(turn.clone(), waiting);
        }
        let asking = async {
            let (mut backoff, deadline) =
                (Backoff::up_to(Duration::from_secs(1)), Instant::now() + OUTAGE);
            // A prompt that may be running must not be called a failure.
            let mut in_doubt = false;
            loop {
                match self.connection().await.request(&request.method(), &params).await {
                    Ok(reply) => match reply
                        .error()
                        .as_ref()
                        .and_then(Failure::within)
                        .filter(Failure::is_outage)
                    {
                        Some(failure) if in_doubt || Instant::now() < deadline => {
                            in_doubt |= !failure.left_nothing_done()
                        }
                        _ => break reply,
                    },
                    Err(_) => in_doubt = true,
                }
                backoff.pause().await;
            }
        };
        let reply = tokio::select! {
            reply = asking => reply,
            Ok(report) = &mut ended => return Ok(JsonBuf::of(&report.as_answer()?)),
        };
        self.prompts.lock().remove(&turn);
        if let Some(cursor) = reply.result().get("_meta").get(CURSOR_MARK).string() {
            self.cursor.lock().get_or_insert(cursor);
        }
        reply.error().map_or_else(|| Ok(reply.result().to_buf()), Err)
    }
}
