//! One viewer's WebSocket: what it is shown, and what it orders.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::response::Response;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite::{Error, Message};
use towline_http::Socket;
use towline_model::api::{FromViewer, LARGEST_BODY, ToViewer};
use towline_model::terminal::Input;
use towline_model::{Decision, Done, Failure, Order, Sending};

use super::forms::{Form, message};
use super::watch::{Seen, Watch};
use crate::api::Upgrade;
use crate::{Result, too_large};

/// With this many unanswered, the viewer is no longer read.
const MOST_ORDERS: usize = 64;
/// Keys that wait are sent on together, up to about this many.
const MOST_KEYS: usize = 1024;

pub(super) struct Seat {
    watch: Watch,
    form: Form,
    takes_orders: bool,
    /// Each with the id of its answer; keys get none unless they fail.
    orders: VecDeque<(Option<Value>, Result<Order>)>,
    /// One at a time, so that prompts and keys keep their order.
    doing: Option<(Option<Value>, BoxFuture<'static, Result<Done>>)>,
}

impl Seat {
    pub(super) fn new(watch: Watch, form: Form, takes_orders: bool) -> Self {
        Self { watch, form, takes_orders, orders: VecDeque::new(), doing: None }
    }

    pub(super) fn take(mut self, upgrade: Upgrade) -> Response {
        upgrade.accept(LARGEST_BODY, async move |mut socket| {
            if let Ok(Some(failure)) = self.serve(&mut socket).await {
                let _ = socket
                    .feed(message(&ToViewer::Error {
                        id: &Value::Null,
                        problem: (&failure).into(),
                    }))
                    .await;
            }
            let _ = socket.close(None).await;
            // What a viewer sent before it left was meant.
            while let Some((_, doing)) = self.doing.take() {
                let _ = doing.await;
                self.begin_next();
            }
        })
    }

    /// Gives the failure that ends it, if one does.
    async fn serve(&mut self, socket: &mut Socket) -> Result<Option<Failure>, Error> {
        let (session, mut over) = (&self.watch.session, false);
        let (protocol, cursor) = (
            if session.terminal { "pty/1" } else { "acp/1" },
            self.watch.cursor.encode(&session.id),
        );
        let mut out =
            vec![message(&ToViewer::Hello { protocol, session: &session.id, cursor: &cursor })];
        loop {
            socket
                .send_all(&mut futures_util::stream::iter(std::mem::take(&mut out)).map(Ok))
                .await?;
            if over {
                return Ok(None);
            }
            let (due, doing) = (self.form.due(), self.doing.as_mut());
            if due.is_some_and(|due| due <= Instant::now()) {
                out.extend(self.form.paint());
                continue;
            }
            tokio::select! {
                seen = self.watch.next() => match seen {
                    Ok(seen) => {
                        over = matches!(seen, Seen::Over);
                        self.form.show(seen, &mut out);
                    }
                    Err(failure) => return Ok(Some(failure)),
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                heard = socket.next(), if self.orders.len() < MOST_ORDERS => match heard {
                    Some(Ok(heard)) => self.hear(heard),
                    Some(Err(Error::Capacity(_))) => return Ok(Some(too_large("A frame", LARGEST_BODY))),
                    Some(Err(_)) | None => return Ok(None),
                },
                Some(done) = async { Some((&mut doing?.1).await) } => {
                    out.extend(match (self.doing.take().and_then(|(id, _)| id), done) {
                        (id, Ok(result)) => id.map(|id| message(&ToViewer::Done { id: &id, result: &result })),
                        (id, Err(failure)) => Some(message(&ToViewer::Error { id: &id.unwrap_or_default(), problem: (&failure).into() })),
                    });
                    self.begin_next();
                }
            }
        }
    }

    fn hear(&mut self, heard: Message) {
        match (heard, self.orders.back_mut()) {
            _ if !self.takes_orders => {}
            (Message::Binary(_), _) if !self.watch.session.terminal => {}
            (Message::Binary(keys), Some((None, Ok(Order::Input(waiting)))))
                if waiting.keys.len() < MOST_KEYS =>
            {
                waiting.keys.extend(keys)
            }
            (Message::Binary(keys), _) => {
                self.orders.push_back((None, Ok(Order::Input(Input::keys(keys)))))
            }
            (Message::Text(text), _) => {
                let frame: Value = serde_json::from_str(&text).unwrap_or_default();
                self.orders.extend(
                    read(&frame).transpose().map(|order| (Some(frame["id"].clone()), order)),
                );
            }
            _ => {}
        }
        self.begin_next();
    }

    fn begin_next(&mut self) {
        let Some((id, order)) = self.orders.pop_front_if(|_| self.doing.is_none()) else { return };
        let (tower, user, session) =
            (Arc::clone(&self.watch.tower), self.watch.user.clone(), self.watch.session.clone());
        // A task, so that it never holds the database while the viewer is written to.
        let doing = tokio::spawn(async move {
            match user.check_rate(&tower).and(order)? {
                Order::Answer(id, decision) => {
                    let approval =
                        tower.answer(&user.actor, Some(&session.id), &id, decision, None).await?;
                    Ok(Done { approval: Some(approval), ..Done::default() })
                }
                order => tower.order(&user.actor, &session, order).await,
            }
        });
        self.doing = Some((id, Box::pin(async { doing.await.map_err(Failure::runtime)? })));
    }
}

/// `None` for a kind of frame that this release does not know.
fn read(frame: &Value) -> Result<Option<Order>> {
    let invalid = |problem| Failure::usage(format_args!("Invalid frame: {problem}"));
    Ok(Some(match FromViewer::deserialize(frame).map_err(invalid)? {
        FromViewer::Unknown => return Ok(None),
        FromViewer::Prompt { text, .. } if text.trim().is_empty() => {
            return Err(Failure::usage("The prompt is empty"));
        }
        FromViewer::Prompt { text, turn_id: id, steer } => {
            Order::Send(Sending { id, prompt: text.into(), steer, ..Sending::default() })
        }
        FromViewer::Cancel { turn_id } => Order::Cancel(turn_id),
        FromViewer::Answer { approval, approve: false, .. } => {
            Order::Answer(approval, Decision::Deny)
        }
        FromViewer::Answer { approval, option, .. } => {
            Order::Answer(approval, option.map_or(Decision::Approve, Decision::Choose))
        }
        FromViewer::Set { key, value } => Order::Set(key, value),
        FromViewer::Resize(size) => Order::Input(Input { size: Some(size), keys: Vec::new() }),
    }))
}
