//! Nodes, their credentials, and which replica has each one's link.

use std::time::Duration;

use towline_model::api::{Node, RegisterNode, Registration, check_name};
use towline_model::credential::{hash, new_id};
use towline_model::link::{HEARTBEAT, Hello};
use towline_model::{State, Status};

use super::tokens::{new_token, random};
use super::{Actor, TokenKind};
use crate::db::{Db, Doc, Keep, Tx, read, sql};
use crate::{LONGEST_TEXT, Result, conflict, no_such, now, time_text, too_large};

pub(crate) const NODE_PREFIX: &str = "twn_";

/// A node that its replica has not vouched for since then is taken to be away.
pub(super) fn lately() -> i64 {
    now() - 3 * HEARTBEAT.as_millis() as i64
}

macro_rules! nodes_where {
    ($condition:literal) => {
        concat!(
            "SELECT id, doc, draining, replica, seen,
                (SELECT COUNT(*) FROM sessions WHERE node = nodes.id AND ended = 0)
            FROM nodes WHERE owner = $1 AND token_hash <> '' ",
            $condition
        )
    };
}

fn node(
    (id, doc, draining, replica, seen, sessions): (String, String, i64, String, i64, i64),
) -> Result<Node> {
    Ok(Node {
        id,
        online: !replica.is_empty() && seen > lately(),
        draining: draining > 0,
        sessions: sessions.unsigned_abs(),
        last_seen_at: (seen > 0).then(|| time_text(seen)),
        ..read(&doc)?
    })
}

fn bounded(node: &Node) -> Result<Doc<&Node>> {
    let size = serde_json::json!(node).to_string().len();
    if size > LONGEST_TEXT {
        Err(too_large("A node's description", LONGEST_TEXT))
    } else {
        Ok(Doc(node))
    }
}

impl Db {
    /// `None` if the join token is no good.
    pub(crate) async fn register(&self, call: RegisterNode) -> Result<Option<Registration>> {
        let RegisterNode { node_name: name, bootstrap_token, machine_id, hostname, labels } = call;
        check_name("node", &name)?;
        let mut tx = self.begin(Keep::Surely).await?;
        let Some(owner) = tx.redeem(TokenKind::Join, &bootstrap_token).await? else {
            return Ok(None);
        };
        let (node_token, attach_secret) = (new_token(NODE_PREFIX)?, hex::encode(random()?));
        let node = Node { name, hostname, labels, ..Node::default() };
        let upsert = sql!(
            "INSERT INTO nodes (id, owner, name, machine, token_hash, secret_hash, secret_made, doc)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
            ON CONFLICT (owner, name) WHERE token_hash <> ''
            DO UPDATE SET token_hash = $5, secret_hash = $6, secret_made = $7, doc = $8 WHERE nodes.machine = $4
            RETURNING id",
            new_id("node_"), owner, node.name, hash(&machine_id), hash(&node_token), hash(&attach_secret), now(), bounded(&node)?
        );
        let taken = || {
            conflict(format_args!(
                "Another machine is the node {}; choose another name, or remove that one",
                node.name
            ))
        };
        let (id,): (String,) = tx.one(upsert).await?.ok_or_else(taken)?;
        tx.cut_off(&id).await?;
        tx.run(Actor::new(&owner, "node", &id).did("node.register", &id, &node.name)).await?;
        tx.commit().await?;
        Ok(Some(Registration { node: Node { id, ..node }, node_token, attach_secret }))
    }

    /// The owner and the id of the node whose token this is.
    pub(crate) async fn node_bearer(&self, token_hash: &str) -> Result<Option<(String, String)>> {
        self.one(sql!("SELECT owner, id FROM nodes WHERE token_hash = $1", token_hash)).await
    }

    pub(crate) async fn nodes(&self, owner: &str) -> Result<Vec<Node>> {
        self.all(sql!(nodes_where!("ORDER BY name"), owner)).await?.into_iter().map(node).collect()
    }

    /// By id or name.
    pub(crate) async fn node(&self, owner: &str, word: &str) -> Result<Node> {
        let row = self.one(sql!(nodes_where!("AND (id = $2 OR name = $2)"), owner, word)).await?;
        node(row.ok_or_else(|| no_such("node", word))?)
    }

    pub(crate) async fn drain(&self, actor: &Actor, node: &str, draining: bool) -> Result<()> {
        let change = sql!(
            "UPDATE nodes SET draining = $3 WHERE owner = $1 AND id = $2",
            actor.owner,
            node,
            draining
        );
        self.change(
            change,
            actor.did(if draining { "node.drain" } else { "node.undrain" }, node, ""),
        )
        .await
        .map(drop)
    }

    /// The node is given a new secret when it links again. With `remove`, it never can.
    pub(crate) async fn revoke_node(&self, actor: &Actor, node: &str, remove: bool) -> Result<()> {
        let mut tx = self.begin(Keep::Surely).await?;
        let change = "UPDATE nodes SET secret_hash = '', token_hash = CASE WHEN $3 > 0 THEN '' ELSE token_hash END
            WHERE owner = $1 AND id = $2";
        tx.run(sql!(change, actor.owner, node, remove)).await?;
        tx.cut_off(node).await?;
        if remove {
            let error =
                Some("Its node was removed from the tower, and may still be running it".into());
            let status = Status { state: State::Terminated, error, ..Status::default() };
            let last_word = "UPDATE standings SET asking = 0, status = $2, doc = '{}'
                WHERE session IN (SELECT id FROM sessions WHERE node = $1 AND ended = 0)";
            tx.run(sql!(last_word, node, Doc(status))).await?;
            let ending = "UPDATE sessions SET ended = $2, settled = 1, version = version + 1 WHERE node = $1 AND ended = 0";
            tx.run(sql!(ending, node, now())).await?;
        }
        tx.run(actor.did(if remove { "node.remove" } else { "node.rotate-secret" }, node, ""))
            .await?;
        tx.commit().await
    }

    /// Makes `link` the node's only one. Gives its secret, and how long until that is to be renewed.
    pub(crate) async fn link_node(
        &self,
        token_hash: &str,
        [replica, link]: [&str; 2],
        hello: Hello,
        secret_life: Duration,
    ) -> Result<Option<(String, Duration)>> {
        let mut tx = self.begin(Keep::Surely).await?;
        let linking = "UPDATE nodes SET replica = $2, link = $3, seen = $4 WHERE token_hash = $1
            RETURNING id, secret_hash, secret_made, doc";
        let row = tx
            .one::<(String, String, i64, String)>(sql!(linking, token_hash, replica, link, now()))
            .await?;
        let Some((id, secret_hash, mut made, doc)) = row else { return Ok(None) };
        let (mut secret, half_life) = (hello.secret, secret_life.as_millis() as i64 / 2);
        if hash(&secret) != secret_hash || now() >= made + half_life {
            (secret, made) = (hex::encode(random()?), now());
            tx.run(sql!("UPDATE sessions SET agent_hash = '' WHERE node = $1 AND ended = 0", id))
                .await?;
        }
        let node = Node { version: hello.version, offer: hello.offer, ..read(&doc)? };
        let update = "UPDATE nodes SET secret_hash = $2, secret_made = $3, doc = $4 WHERE id = $1";
        tx.run(sql!(update, id, hash(&secret), made, bounded(&node)?)).await?;
        tx.commit().await?;
        Ok(Some((secret, Duration::from_millis((made + half_life - now()).max(0).unsigned_abs()))))
    }

    pub(crate) async fn unlink_node(&self, node: &str, link: &str) -> Result<()> {
        let update = sql!(
            "UPDATE nodes SET replica = '', link = '' WHERE id = $1 AND link = $2",
            node,
            link
        );
        self.run(Keep::Quickly, update).await.map(drop)
    }

    pub(crate) async fn vouch_for_links(&self, replica: &str) -> Result<()> {
        self.run(
            Keep::Quickly,
            sql!("UPDATE nodes SET seen = $2 WHERE replica = $1", replica, now()),
        )
        .await
        .map(drop)
    }

    /// The replica that has the node, and the link's id.
    pub(crate) async fn link_of(&self, node: &str) -> Result<Option<(String, String)>> {
        self.one(sql!(
            "SELECT replica, link FROM nodes WHERE id = $1 AND link <> '' AND seen > $2",
            node,
            lately()
        ))
        .await
    }

    pub(crate) async fn secret_hash(&self, node: &str) -> Result<Option<(String,)>> {
        self.one(sql!("SELECT secret_hash FROM nodes WHERE id = $1", node)).await
    }
}

impl Tx<'_> {
    /// Ends the node's link, and all that came of its secret.
    async fn cut_off(&mut self, node: &str) -> Result<()> {
        self.run(sql!("UPDATE nodes SET replica = '', link = '' WHERE id = $1", node)).await?;
        self.run(sql!(
            "UPDATE sessions SET link = '', agent_hash = '' WHERE node = $1 AND ended = 0",
            node
        ))
        .await
        .map(drop)
    }
}
