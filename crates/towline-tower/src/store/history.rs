//! The mirror of each session's journal.
//!
//! A batch is stored only if it starts where the last one ended, in the statement that moves that
//! end. So nothing is stored twice, and nothing is skipped.

use towline_model::api::codes;
use towline_model::link::Mirror;
use towline_model::{Batch, Cursor, Failure};

use super::runs;
use crate::db::{Db, Doc, Keep, sql};
use crate::{Result, now};

/// About the most that a viewer is read at once.
const PAGE_BYTES: i64 = 256 << 10;

pub(super) fn cursor(sequence: i64, asides: i64) -> Cursor {
    Cursor { sequence: sequence.unsigned_abs(), asides: asides.unsigned_abs() }
}

pub(super) fn superseded() -> Failure {
    Failure::runtime("This link is no longer the node's").with_detail(codes::NODE_AWAY)
}

pub(crate) enum Stored {
    /// The session now has this version.
    Whole(i64),
    /// The history ends here, which is not where the batch starts.
    Misplaced(Cursor),
}

impl Db {
    pub(crate) async fn mirror(
        &self,
        owner: &str,
        link: &str,
        mirror: &mut Mirror,
    ) -> Result<Stored> {
        let Mirror { session, batch, standing, settled, over } = mirror;
        let (after, end, grows) = (batch.after, batch.end, batch.end > batch.after);
        if end < after || i64::try_from(end.sequence.max(end.asides)).is_err() {
            return Err(Failure::usage("A batch must not end before it starts"));
        }
        let changes = runs::changes(batch);
        // A node forgets a session once its end is here.
        let mut tx = self.begin(if *over { Keep::Surely } else { Keep::Quickly }).await?;
        let advance = sql!(
            "UPDATE sessions SET sequence = $5, asides = $6, touched = CASE WHEN $7 > 0 THEN $7 ELSE touched END,
                version = version + CASE WHEN $8 > 0 OR settled <> $9 THEN 1 ELSE 0 END, settled = $9, ended = $10
            WHERE id = $1 AND link = $2 AND sequence = $3 AND asides = $4 RETURNING version",
            *session, link, after.sequence, after.asides, end.sequence, end.asides, if grows { now() } else { 0 },
            standing.is_some() || *over || !*settled, *settled, if *over { now() } else { 0 }
        );
        let Some((version,)) = tx.one(advance).await? else {
            let place = tx.one(sql!(
                "SELECT sequence, asides FROM sessions WHERE id = $1 AND link = $2",
                *session,
                link
            ));
            return place
                .await?
                .map(|(sequence, asides)| Stored::Misplaced(cursor(sequence, asides)))
                .ok_or_else(superseded);
        };
        if grows {
            let insertion = sql!(
                "INSERT INTO batches (session, sequence, asides, after_sequence, after_asides, created, size, lines)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                *session, end.sequence, end.asides, after.sequence, after.asides, now(), batch.lines.len() as u64,
                batch.lines.as_bytes()
            );
            tx.run(insertion).await?;
        }
        tx.fold_runs(owner, session, changes).await?;
        if let Some(standing) = standing {
            // Whatever the node says, a question is from the session that it came with.
            standing.approvals.retain(|approval| !towline_model::api::is_governance(&approval.id));
            standing.approvals.iter_mut().for_each(|approval| approval.session.clone_from(session));
            let update =
                "UPDATE standings SET asking = $2, status = $3, doc = $4 WHERE session = $1";
            tx.run(sql!(
                update,
                *session,
                standing.approvals.len() as u64,
                Doc(&standing.status),
                Doc(&*standing)
            ))
            .await?;
        }
        tx.commit().await.map(|()| Stored::Whole(version))
    }

    /// The next batches that end after `seen` and not after `end`, as one. It starts after `seen`
    /// only if what lay between has been deleted.
    pub(crate) async fn batches(
        &self,
        session: &str,
        seen: Cursor,
        end: Cursor,
    ) -> Result<Option<Batch>> {
        let query = sql!(
            "SELECT after_sequence, after_asides, sequence, asides, lines FROM batches
            WHERE session = $1 AND (sequence, asides) IN (
                SELECT sequence, asides FROM (
                    SELECT sequence, asides, SUM(size) OVER (ORDER BY sequence, asides) - size AS earlier FROM (
                        SELECT sequence, asides, size FROM batches
                        WHERE session = $1 AND (sequence, asides) > ($2, $3) AND (sequence, asides) <= ($4, $5)
                        ORDER BY sequence, asides LIMIT 256
                    ) AS candidates
                ) AS sized WHERE earlier < $6
            ) ORDER BY sequence, asides",
            session, seen.sequence, seen.asides, end.sequence, end.asides, PAGE_BYTES
        );
        let mut joined: Option<Batch> = None;
        for (after_sequence, after_asides, sequence, asides, lines) in
            self.all::<(i64, i64, i64, i64, Vec<u8>)>(query).await?
        {
            let (after, end) = (cursor(after_sequence, after_asides), cursor(sequence, asides));
            let next = Batch::of(after, end, String::from_utf8(lines).map_err(Failure::runtime)?);
            match &mut joined {
                None => joined = Some(next),
                Some(batch) if batch.end == after => batch.append(&next),
                Some(_) => break,
            }
        }
        Ok(joined)
    }

    /// Deletes the history from before `time`, and the sessions that had ended by then.
    pub(crate) async fn forget_history(&self, time: i64) -> Result<()> {
        // A little at a time, so that nodes are not held up.
        let some = "DELETE FROM batches WHERE (session, sequence, asides) IN (
            SELECT session, sequence, asides FROM batches WHERE created < $1 LIMIT 200)";
        while self.run(Keep::Quickly, sql!(some, time)).await? > 0 {}
        let mut tx = self.begin(Keep::Quickly).await?;
        for deletion in [
            "DELETE FROM runs WHERE session IN (SELECT id FROM sessions WHERE ended BETWEEN 1 AND $1)",
            "DELETE FROM standings WHERE session IN (SELECT id FROM sessions WHERE ended BETWEEN 1 AND $1)",
            "DELETE FROM sessions WHERE ended BETWEEN 1 AND $1",
        ] {
            tx.run(sql!(deletion, time - 1)).await?;
        }
        tx.commit().await
    }
}
