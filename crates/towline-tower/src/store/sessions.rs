//! AgentSessions: making them known, and looking them up.

use towline_model::api::{Detail, SESSION_PREFIX, Session, check_name};
use towline_model::link::Share;
use towline_model::{Approval, Cursor, Failure, Standing};

use super::domains::ensure_domain;
use super::history::cursor;
use super::nodes::lately;
use super::runs::Ledger;
use super::{Actor, Agent};
use crate::db::{Db, Doc, Keep, Page, read, sql};
use crate::{Result, conflict, no_such, now, time_text};

/// A session as it was at one moment.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) detail: Detail,
    pub(crate) end: Cursor,
    pub(crate) version: i64,
}

macro_rules! sessions_where {
    ($standing:literal, $condition:literal) => {
        concat!(
            "SELECT s.doc, s.created, s.touched, s.ended, s.sequence, s.asides, s.settled, s.version,
                n.name, n.replica, n.seen, t.status, t.ledger, ",
            $standing,
            " FROM sessions s JOIN nodes n ON n.id = s.node JOIN standings t ON t.session = s.id
            WHERE s.owner = $1 AND ",
            $condition
        )
    };
}

type Row = (String, i64, i64, i64, i64, i64, i64, i64, String, String, i64, String, String, String);

fn snapshot(row: Row) -> Result<Snapshot> {
    let (
        doc,
        created,
        touched,
        ended,
        sequence,
        asides,
        settled,
        version,
        node_name,
        replica,
        seen,
        status,
        ledger,
        standing,
    ) = row;
    let session = Session {
        node_name,
        node_online: !replica.is_empty() && seen > lately(),
        status: read(&status)?,
        spend: read::<Ledger>(&ledger)?.total(),
        created_at: time_text(created),
        last_event_at: time_text(touched),
        ended_at: (ended > 0).then(|| time_text(ended)),
        ..read(&doc)?
    };
    let (end, standing) =
        (cursor(sequence, asides), Standing { status: session.status.clone(), ..read(&standing)? });
    Ok(Snapshot {
        detail: Detail { cursor: end.encode(&session.id), session, standing, settled: settled > 0 },
        end,
        version,
    })
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    let digits = id.strip_prefix(SESSION_PREFIX).filter(|digits| digits.len() == 16);
    match digits.is_some_and(|digits| {
        digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    }) {
        true => Ok(()),
        false => Err(Failure::usage(format_args!(
            "A session's id is {SESSION_PREFIX} and 16 hex digits"
        ))),
    }
}

impl Db {
    /// Gives a node's session to `link`, and says how much of its history is here.
    pub(crate) async fn share(
        &self,
        owner: &str,
        [node, link]: [&str; 2],
        share: Share,
    ) -> Result<Cursor> {
        let Share {
            id,
            record_id,
            name,
            agent,
            cwd,
            domain,
            profile,
            supervised,
            terminal,
            agent_hash,
        } = share;
        check_id(&id).and(check_name("domain", &domain))?;
        let session = Session {
            id,
            record_id,
            title: name,
            runtime_kind: agent,
            workspace_path: cwd,
            domain,
            profile,
            supervised,
            terminal,
            node_id: node.into(),
            ..Session::default()
        };
        let (id, plain) = (&session.id, |text: &str| text.replace('\0', ""));
        let mut tx = self.begin(Keep::Quickly).await?;
        // The update holds off a rotation, which would otherwise miss this session's token.
        if tx
            .run(sql!("UPDATE nodes SET seen = $3 WHERE id = $1 AND link = $2", node, link, now()))
            .await?
            == 0
        {
            return Err(super::history::superseded());
        }
        let upsert = sql!(
            "INSERT INTO sessions (id, owner, node, record_id, name, domain, link, agent_hash, created, touched, doc)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9, $10)
            ON CONFLICT (id) DO UPDATE SET link = $7, agent_hash = $8, doc = $10 WHERE sessions.node = $3
            RETURNING sequence, asides",
            id, owner, node, plain(&session.record_id), plain(session.title.as_deref().unwrap_or_default()),
            session.domain, link, agent_hash, now(), Doc(&session)
        );
        let (sequence, asides) = tx
            .one(upsert)
            .await?
            .ok_or_else(|| conflict("Another node has a session of that id"))?;
        if tx
            .run(sql!("INSERT INTO standings (session) VALUES ($1) ON CONFLICT DO NOTHING", id))
            .await?
            > 0
        {
            // A node that could not reach the tower has not checked it.
            tx.run(ensure_domain(owner, &session.domain)).await?;
            tx.run(Actor::new(owner, "node", node).did(
                "session.register",
                id,
                &session.runtime_kind,
            ))
            .await?;
        }
        tx.commit().await.map(|()| cursor(sequence, asides))
    }

    pub(crate) async fn sessions(
        &self,
        owner: &str,
        ended_too: bool,
        page: Page,
    ) -> Result<Vec<Session>> {
        let query = sessions_where!(
            "'{}'",
            "(s.ended = 0 OR $2 > 0) ORDER BY s.created DESC, s.id LIMIT $3 OFFSET $4"
        );
        let rows = self.all(sql!(query, owner, ended_too, page.limit, page.offset)).await?;
        rows.into_iter().map(|row| Ok(snapshot(row)?.detail.session)).collect()
    }

    /// By id; else by its id on its node, its name, or the start of either id. An open one comes first.
    pub(crate) async fn session(&self, owner: &str, word: &str) -> Result<Snapshot> {
        let by_id = |id: &str| self.one(sql!(sessions_where!("t.doc", "s.id = $2"), owner, id));
        let id = if check_id(word).is_ok() {
            word.to_owned()
        } else {
            self.session_called(owner, word).await?
        };
        snapshot(by_id(&id).await?.ok_or_else(|| no_such("session", word))?)
    }

    async fn session_called(&self, owner: &str, word: &str) -> Result<String> {
        let query = "SELECT s.id, n.name, s.ended, CAST(CASE WHEN s.record_id = $2 OR s.name = $2 THEN 0 ELSE 1 END AS BIGINT) AS loose
            FROM sessions s JOIN nodes n ON n.id = s.node WHERE s.owner = $1 AND $2 <> ''
                AND (s.name = $2 OR substr(s.id, 1, length($2)) = $2 OR substr(s.record_id, 1, length($2)) = $2)
            ORDER BY loose, s.ended > 0, s.created DESC LIMIT 10";
        let mut meant: Vec<(String, String, i64, i64)> = self.all(sql!(query, owner, word)).await?;
        let (id, _, ended, loose) =
            meant.first().cloned().ok_or_else(|| no_such("session", word))?;
        // Nothing can be done to one that has ended, so of those with a name the latest will do.
        meant.retain(|other| other.3 == loose && (loose > 0 || other.2 == 0));
        if meant.len() == 1 || ended > 0 && loose == 0 {
            return Ok(id);
        }
        let lines: String =
            meant.iter().map(|(id, node, ..)| format!("\n  {id}  on {node}")).collect();
        Err(Failure::usage(format_args!("{word:?} could be several sessions; use an id:{lines}")))
    }

    /// The session whose agent has this token, if its node's secret was made after `fresh`.
    pub(crate) async fn agent_bearer(&self, token_hash: &str, fresh: i64) -> Result<Option<Agent>> {
        let query = "SELECT s.owner, s.id, s.domain FROM sessions s JOIN nodes n ON n.id = s.node
            WHERE s.agent_hash = $1 AND s.ended = 0 AND n.secret_made > $2";
        let row = self.one::<(String, String, String)>(sql!(query, token_hash, fresh)).await?;
        Ok(row.map(|(owner, session, domain)| Agent {
            actor: Actor::new(&owner, "agent", &session),
            session,
            domain,
        }))
    }

    /// Has its viewers look at it again.
    pub(crate) async fn touch(&self, session: &str) -> Result<()> {
        self.run(
            Keep::Quickly,
            sql!("UPDATE sessions SET version = version + 1 WHERE id = $1", session),
        )
        .await
        .map(drop)
    }

    /// The permission questions of all of an owner's sessions.
    pub(crate) async fn questions(&self, owner: &str) -> Result<Vec<Approval>> {
        let query = "SELECT t.doc FROM standings t JOIN sessions s ON s.id = t.session WHERE t.asking > 0 AND s.owner = $1";
        Ok(self
            .docs::<Standing>(sql!(query, owner))
            .await?
            .into_iter()
            .flat_map(|standing| standing.approvals)
            .collect())
    }
}
