//! Requests to a node, whichever replica has its link.
//!
//! One for another replica is a row. Either that replica takes it or its sender withdraws it, never
//! both, so "the node is away" always means that nothing was done.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use towline_acp::json::JsonBuf;
use towline_model::Failure;
use towline_model::api::codes;
use towline_model::credential::new_id;
use towline_model::link::{self, IssueTicket, Message};

use super::Link;
use crate::bus::Topic;
use crate::db::{Doc, Keep, read, sql};
use crate::{Result, Tower, now};

/// Starting an agent can take minutes, if it has to be fetched.
const LONGEST_CALL: Duration = Duration::from_secs(330);
/// For another replica to take a request, and between looks at whether it still has the link.
const PICK_UP: Duration = Duration::from_secs(1);

fn away() -> Failure {
    Failure::runtime("The session's node is not linked to the tower now; nothing was done")
        .with_detail(codes::NODE_AWAY)
}

impl Link {
    async fn call(&self, method: &str, params: &JsonBuf) -> Result<JsonBuf> {
        if method == IssueTicket::METHOD {
            let IssueTicket { session, holder } = read(params.as_str())?;
            return Ok(JsonBuf::of(&self.tickets.issue(
                &session,
                &holder,
                self.since.elapsed().as_secs(),
            )));
        }
        if self.peer.closed().is_some() {
            return Err(away());
        }
        let reply = timeout(LONGEST_CALL, self.peer.request(method, params)).await;
        link::answer_of(&reply.map_err(|_| link::lost())?.map_err(|_| link::lost())?)
    }
}

impl Tower {
    /// The caller has checked whose node it is.
    pub(crate) async fn ask_node<M: Message>(&self, node: &str, message: &M) -> Result<M::Answer> {
        let (params, (replica, link)) =
            (JsonBuf::of(message), self.db.link_of(node).await?.ok_or_else(away)?);
        let answer = match replica == self.id {
            true => self.links.get(node).ok_or_else(away)?.call(M::METHOD, &params).await?,
            false => self.relay([&replica, &link], node, M::METHOD, &params).await?,
        };
        answer.json().try_decode().map_err(Failure::runtime)
    }

    async fn relay(
        &self,
        [replica, link]: [&str; 2],
        node: &str,
        method: &str,
        params: &JsonBuf,
    ) -> Result<JsonBuf> {
        let id = new_id("rel_");
        let mut answered = self.bus.subscribe(Topic::Row(&id));
        let insertion = "INSERT INTO relays (id, replica, node, method, created, params) VALUES ($1, $2, $3, $4, $5, $6)";
        self.db
            .run(Keep::Quickly, sql!(insertion, id, replica, node, method, now(), params.as_str()))
            .await?;
        self.bus.publish(Topic::Row(replica));
        let waiting = async {
            let mut relinked = false;
            loop {
                let woken = timeout(PICK_UP, answered.changed()).await.is_ok();
                let mut tx = self.db.begin(Keep::Surely).await?;
                let ending = "DELETE FROM relays WHERE id = $1 AND (answer <> '' OR taken = 0 AND $2 = 0) RETURNING answer";
                let row = tx.one::<(String,)>(sql!(ending, id, woken)).await?;
                tx.commit().await?;
                match row {
                    Some((answer,)) if answer.is_empty() => return Ok(Err(away())),
                    Some((answer,)) => return read(&answer),
                    None if relinked => return Err(link::lost()),
                    None => {
                        relinked = self.db.link_of(node).await?.is_none_or(|(_, now)| now != link)
                    }
                }
            }
        };
        let waited: Result<Result<Result<JsonBuf>>, _> =
            timeout_at(Instant::now() + LONGEST_CALL, waiting).await;
        waited.ok().and_then(Result::ok).unwrap_or_else(|| Err(link::lost()))
    }

    /// Serves the requests that other replicas leave for this one. Never ends.
    pub(crate) async fn take_relays(self: &Arc<Self>) {
        let (mut left, mut calls) = (self.bus.subscribe(Topic::Row(&self.id)), JoinSet::new());
        loop {
            left.changed().await;
            while calls.try_join_next().is_some() {}
            // If this fails, the senders withdraw them.
            for (id, node, method, params) in self.claim_relays().await.unwrap_or_default() {
                let tower = Arc::clone(self);
                calls.spawn(async move {
                    let answer = match tower.links.get(&node).zip(JsonBuf::parse(&params)) {
                        Some((link, params)) => link.call(&method, &params).await,
                        None => Err(away()),
                    };
                    let update = sql!(
                        "UPDATE relays SET answer = $2, params = '' WHERE id = $1",
                        id,
                        Doc(answer)
                    );
                    let _ = tower.db.run(Keep::Quickly, update).await;
                    tower.bus.publish(Topic::Row(&id));
                });
            }
        }
    }

    async fn claim_relays(&self) -> Result<Vec<(String, String, String, String)>> {
        let mut tx = self.db.begin(Keep::Surely).await?;
        let taking = "UPDATE relays SET taken = 1 WHERE replica = $1 AND taken = 0 RETURNING id, node, method, params";
        let rows = tx.all(sql!(taking, self.id)).await?;
        tx.commit().await.map(|()| rows)
    }
}
