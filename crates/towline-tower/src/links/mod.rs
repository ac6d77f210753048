//! The nodes that are linked to this replica.

mod relay;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_acp::wire::{self, Frame, Inbox, Kind, Peer, Workers};
use towline_http::{Socket, as_lines};
use towline_model::credential::{Tickets, new_id};
use towline_model::link::{self, Hello, Message, Mirror, Ping, SILENCE, Share, Welcome};
use towline_model::{Cursor, Failure};

use crate::api::{NodeCaller, unauthenticated};
use crate::bus::Topic;
use crate::metrics::count;
use crate::store::Stored;
use crate::{Result, Tower};

/// Thousands of links may be open.
const BUFFER: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Links(Mutex<HashMap<String, Arc<Link>>>);

struct Link {
    node: NodeCaller,
    peer: Peer,
    /// The only place in the tower where the node's secret is.
    tickets: Tickets,
    since: Instant,
    cut: CancellationToken,
}

impl Links {
    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(crate) fn drop_all(&self) {
        self.0.lock().values().for_each(|link| link.cut.cancel());
    }

    fn get(&self, node: &str) -> Option<Arc<Link>> {
        self.0.lock().get(node).cloned()
    }
}

impl Tower {
    pub(crate) async fn serve_node(self: Arc<Self>, node: NodeCaller, socket: Socket) {
        let (reader, writer) = as_lines(socket);
        let options = wire::Options {
            frame_limit: link::LARGEST_MESSAGE,
            buffer: BUFFER,
            ..wire::Options::default()
        };
        let ((peer, mut inbox), id) = (wire::connect(reader, writer, options), new_id("link_"));
        let Ok(Ok(first)) = timeout(SILENCE, inbox.next()).await else { return };
        let mut changes = self.bus.subscribe(Topic::Node(&node.id));
        let linking = async {
            let hello: Hello = link::read(&first)?;
            self.db
                .link_node(&node.token_hash, [&self.id, &id], hello, self.options.secret_life)
                .await?
                .ok_or_else(unauthenticated)
        };
        let (secret, renewal) = match linking.await {
            Ok(linked) => linked,
            Err(failure) => {
                peer.refuse(first.id(), &failure.into());
                let _ = timeout(SILENCE, peer.outbox().flushed()).await;
                return;
            }
        };
        peer.respond(first.id(), Ok(Welcome { link: id.clone(), secret: secret.clone() }));
        let (tickets, cut) = (Tickets { secret, link: id.clone() }, CancellationToken::new());
        let link = Arc::new(Link { node, peer, tickets, since: Instant::now(), cut });
        let node = &link.node;
        self.links
            .0
            .lock()
            .insert(node.id.clone(), Arc::clone(&link))
            .inspect(|earlier| earlier.cut.cancel());
        self.announce_node(&node.owner, &node.id);
        let superseded = async {
            while self
                .db
                .link_of(&node.id)
                .await
                .is_ok_and(|now| now.is_some_and(|(_, link)| link == id))
            {
                changes.changed().await;
            }
        };
        tokio::select! {
            () = self.answer_node(&link, &mut inbox) => {}
            _ = link.peer.outbox().ended() => {}
            () = link::silence(&link.peer) => {}
            () = link.cut.cancelled() => {}
            () = superseded => {}
            // The node links again at once, and is then given a new secret.
            () = sleep(renewal) => {}
        }
        drop(inbox);
        self.links.0.lock().retain(|_, other| !Arc::ptr_eq(other, &link));
        // Otherwise this replica would go on vouching for it.
        while self.db.unlink_node(&node.id, &id).await.is_err() {
            sleep(link::HEARTBEAT).await;
        }
        self.announce_node(&node.owner, &node.id);
    }

    pub(crate) fn announce_node(&self, owner: &str, node: &str) {
        self.bus.publish(Topic::Node(node));
        self.bus.publish(Topic::Fleet(owner));
    }

    async fn answer_node(self: &Arc<Self>, link: &Arc<Link>, inbox: &mut Inbox) {
        let mut workers = Workers::new(link.peer.clone());
        while let Ok(frame) = inbox.next().await {
            if frame.is(Ping::METHOD) {
                link.peer.respond(frame.id(), Ok(()));
            } else if frame.kind() == Kind::Request {
                let (tower, link, request) = (Arc::clone(self), Arc::clone(link), frame.clone());
                workers
                    .answer(&frame, async move { Ok(tower.hear_node(&link, request).await?) })
                    .await;
            }
        }
    }

    async fn hear_node(&self, link: &Link, request: Frame) -> Result<Value> {
        let (node, id) = (&link.node, &link.tickets.link);
        if request.is(Share::METHOD) {
            let share: Share = link::read(&request)?;
            let session = share.id.clone();
            let end = self.db.share(&node.owner, [&node.id, id], share).await?;
            // A replica that died may have stored a batch, and told nobody.
            self.bus.publish(Topic::Session(&session));
            Ok(json!(end))
        } else if request.is(Mirror::METHOD) {
            let mirror = link::read(&request)?;
            drop(request);
            Ok(json!(self.mirror(link, mirror).await?))
        } else {
            Err(Failure::usage(format_args!(
                "A tower of this release has no method {}",
                request.method()
            )))
        }
    }

    async fn mirror(&self, link: &Link, mut mirror: Mirror) -> Result<Cursor> {
        let version =
            match self.db.mirror(&link.node.owner, &link.tickets.link, &mut mirror).await? {
                Stored::Whole(version) => version,
                Stored::Misplaced(end) => return Ok(end),
            };
        let (Mirror { session, batch, standing, .. }, metrics) = (mirror, &self.metrics);
        let end = batch.end;
        count(&metrics.events, end.sequence - batch.after.sequence);
        count(&metrics.bytes, batch.lines.len() as u64);
        self.bus.publish_with(Topic::Session(&session), Some((Arc::new(batch), version)));
        if standing.is_some() {
            self.bus.publish(Topic::Fleet(&link.node.owner));
        }
        Ok(end)
    }
}
