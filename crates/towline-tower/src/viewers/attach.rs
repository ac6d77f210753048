//! A session on a WebSocket: attached, which its node must allow, or only followed.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use axum::response::Response;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_http::Socket;
use towline_model::api::{Attach, Follow, FromViewer, LARGEST_BODY, Session, ToViewer, codes};
use towline_model::credential::Tickets;
use towline_model::link::Admit;
use towline_model::{Batch, Cursor, Decision, Done, Failure, Order, Sending};

use super::telling::{Teller, Told};
use super::watch::{Seen, Watch};
use crate::api::{Call, Upgrade, User, unauthenticated};
use crate::{Result, Tower, too_large};

const RECENT_EVENTS: u64 = 200;
/// With this many unanswered, the viewer is no longer read.
const MOST_ORDERS: usize = 64;

pub(crate) async fn attach(
    Call { tower, caller }: Call<Option<User>>,
    call: Attach,
    upgrade: Upgrade,
) -> Result<Response> {
    let user = match (&call.ticket, &caller) {
        (Some(ticket), _) => {
            User::with_token(&tower, Tickets::holder(ticket).unwrap_or_default()).await?
        }
        (None, user) => user.clone().ok_or_else(unauthenticated)?,
    };
    // Until the node has spoken, a ticket is only a claim, whose maker must learn nothing.
    let unproven = |failure: Failure| {
        if call.ticket.is_some() && !failure.is(codes::NODE_AWAY) {
            unauthenticated()
        } else {
            failure
        }
    };
    let session =
        tower.session_on(user.owner(), &call.node_id, &call.agent_id).await.map_err(unproven)?;
    let mut watch =
        Watch::new(Arc::clone(&tower), user.clone(), session.clone(), Cursor::default());
    watch.end_with_secret().await?;
    let ticket = match &call.ticket {
        Some(ticket) => ticket.clone(),
        None => tower.issue_ticket(&user, &session).await?,
    };
    tower
        .ask_node(&session.node_id, &Admit { session: session.id.clone(), ticket })
        .await
        .map_err(unproven)?;
    let recent = call.cursor.is_none() && call.turns.is_none();
    let start = match recent {
        true => Cursor {
            sequence: tower
                .db
                .session(user.owner(), &session.id)
                .await?
                .end
                .sequence
                .saturating_sub(RECENT_EVENTS),
            asides: 0,
        },
        false => start(&tower, &session, call.cursor, call.turns).await?,
    };
    Ok(Seat::new(watch, start, call.batches == Some(true), true).take(upgrade))
}

pub(crate) async fn follow(
    Call { tower, caller }: Call<User>,
    call: Follow,
    upgrade: Upgrade,
) -> Result<Response> {
    let session = tower.db.session(caller.owner(), &call.id).await?.detail.session;
    let start = start(&tower, &session, call.cursor, call.turns).await?;
    Ok(Seat::new(Watch::new(tower, caller, session, start), start, true, false).take(upgrade))
}

async fn start(
    tower: &Tower,
    session: &Session,
    cursor: Option<String>,
    turns: Option<u32>,
) -> Result<Cursor> {
    match (cursor, turns) {
        (Some(cursor), _) => Ok(Cursor::decode(&cursor, &session.id)?),
        (None, Some(turns)) => tower.db.turns_back(&session.id, turns).await,
        (None, None) => Ok(Cursor::default()),
    }
}

struct Seat {
    watch: Watch,
    start: Cursor,
    /// `None` sends batches as they are.
    teller: Option<Teller>,
    takes_orders: bool,
    /// The questions that the viewer has been sent.
    asked: HashSet<String>,
    /// Carried out one at a time, so that prompts keep their order.
    orders: VecDeque<(Value, BoxFuture<'static, Result<Done>>)>,
}

async fn send(socket: &mut Socket, frame: &ToViewer<'_>) -> Result<(), Error> {
    socket.feed(Message::text(serde_json::to_string(frame).unwrap_or_default())).await
}

impl Seat {
    fn new(mut watch: Watch, start: Cursor, batches: bool, takes_orders: bool) -> Self {
        watch.cursor = start;
        let teller = (!batches).then(|| Teller::after(start));
        Self { watch, start, teller, takes_orders, asked: HashSet::new(), orders: VecDeque::new() }
    }

    fn take(mut self, upgrade: Upgrade) -> Response {
        upgrade.accept(LARGEST_BODY, async move |mut socket| {
            if let Ok(Some(failure)) = self.serve(&mut socket).await {
                let _ = send(
                    &mut socket,
                    &ToViewer::Error { id: &Value::Null, problem: (&failure).into() },
                )
                .await;
            }
            let _ = socket.close(None).await;
            // What a viewer sent before it left was meant.
            for (_, order) in self.orders {
                let _ = order.await;
            }
        })
    }

    /// Gives the failure that ends it, if one does.
    async fn serve(&mut self, socket: &mut Socket) -> Result<Option<Failure>, Error> {
        let id = self.watch.session.id.clone();
        send(
            socket,
            &ToViewer::Hello { protocol: "acp/1", session: &id, cursor: &self.start.encode(&id) },
        )
        .await?;
        loop {
            socket.flush().await?;
            let (has_room, first) = (self.orders.len() < MOST_ORDERS, self.orders.front_mut());
            tokio::select! {
                seen = self.watch.next() => match seen {
                    Ok(Seen::Over) => return send(socket, &ToViewer::Terminated).await.map(|()| None),
                    Ok(seen) => self.show(socket, seen).await?,
                    Err(failure) => return Ok(Some(failure)),
                },
                message = socket.next(), if has_room => match message {
                    Some(Ok(Message::Text(text))) => self.hear(&text),
                    Some(Ok(_)) => {}
                    Some(Err(Error::Capacity(_))) => return Ok(Some(too_large("A frame", LARGEST_BODY))),
                    Some(Err(_)) | None => return Ok(None),
                },
                Some(done) = async { Some((&mut first?.1).await) } => {
                    let id = &self.orders.pop_front().map(|(id, _)| id).unwrap_or_default();
                    match done {
                        Ok(result) => send(socket, &ToViewer::Done { id, result: &result }).await?,
                        Err(failure) => send(socket, &ToViewer::Error { id, problem: (&failure).into() }).await?,
                    }
                }
            }
        }
    }

    async fn show(&mut self, socket: &mut Socket, seen: Seen) -> Result<(), Error> {
        match seen {
            Seen::Events(_, batch) if self.teller.is_none() => {
                send(socket, &ToViewer::Batch { batch: &batch }).await
            }
            Seen::Events(seen, batch) => {
                let frames = self.frames(seen, &batch);
                socket
                    .send_all(
                        &mut futures_util::stream::iter(frames)
                            .map(|frame| Ok(Message::text(frame))),
                    )
                    .await
            }
            Seen::Standing(detail) => {
                send(socket, &ToViewer::Status { detail: &detail }).await?;
                let open = &detail.standing.approvals;
                let earlier = std::mem::replace(
                    &mut self.asked,
                    open.iter().map(|approval| approval.id.clone()).collect(),
                );
                for approval in open
                    .iter()
                    .filter(|approval| self.teller.is_some() && !earlier.contains(&approval.id))
                {
                    send(socket, &ToViewer::Permission { approval }).await?;
                }
                Ok(())
            }
            Seen::Heartbeat | Seen::Over => send(socket, &ToViewer::Heartbeat).await,
        }
    }

    fn frames(&mut self, seen: Cursor, batch: &Batch) -> Vec<String> {
        let id = &self.watch.session.id;
        let frames = batch.events(seen).filter_map(|placed| {
            let ((told, turn), cursor) =
                (self.teller.as_mut()?.take(&placed)?, placed.cursor.encode(id));
            if let Told::Update(update) = told {
                return Some(format!(
                    r#"{{"sessionId":"{id}","update":{},"cursor":"{cursor}"}}"#,
                    update.raw()
                ));
            }
            let (kind, mut frame) = told.into_parts();
            (frame["kind"], frame["turn_id"], frame["cursor"]) =
                (kind.into(), json!(turn), cursor.into());
            Some(frame.to_string())
        });
        frames.collect()
    }

    fn hear(&mut self, text: &str) {
        let frame: Value = serde_json::from_str(text).unwrap_or_default();
        let order = FromViewer::deserialize(&frame)
            .map_err(|problem| Failure::usage(format_args!("Invalid frame: {problem}")));
        let order = match order {
            _ if !self.takes_orders => return,
            Ok(FromViewer::Unknown) => return,
            Ok(FromViewer::Prompt { text, .. }) if text.trim().is_empty() => {
                Err(Failure::usage("The prompt is empty"))
            }
            Ok(FromViewer::Prompt { text, turn_id: id, steer }) => {
                Ok(Order::Send(Sending { id, prompt: text.into(), steer, ..Sending::default() }))
            }
            Ok(FromViewer::Cancel { turn_id }) => Ok(Order::Cancel(turn_id)),
            Ok(FromViewer::Answer { approval, approve: false, .. }) => {
                Ok(Order::Answer(approval, Decision::Deny))
            }
            Ok(FromViewer::Answer { approval, option, .. }) => {
                Ok(Order::Answer(approval, option.map_or(Decision::Approve, Decision::Choose)))
            }
            Ok(FromViewer::Set { key, value }) => Ok(Order::Set(key, value)),
            Err(failure) => Err(failure),
        };
        let (tower, user, session) =
            (Arc::clone(&self.watch.tower), self.watch.user.clone(), self.watch.session.clone());
        let doing = async move {
            match user.check_rate(&tower).and(order)? {
                Order::Answer(id, decision) => {
                    let approval =
                        tower.answer(&user.actor, Some(&session.id), &id, decision, None).await?;
                    Ok(Done { approval: Some(approval), ..Done::default() })
                }
                order => tower.order(&user.actor, &session, order).await,
            }
        };
        // Spawned at its first poll, so that it never holds the database while the viewer is written to.
        let doing = async { tokio::spawn(doing).await.map_err(Failure::runtime)? };
        self.orders.push_back((frame["id"].clone(), Box::pin(doing)));
    }
}
