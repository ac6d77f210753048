//! AgentRuns, folded from a session's events as they are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_model::api::{DailySpend, Run, Session};
use towline_model::{Batch, Cursor, Event, Meter, Note, Placed, Report, Spend};

use crate::db::{Db, Doc, Page, Tx, read, sql};
use crate::{DAY, Result, milliseconds, now, time_text};

/// What a session has spent, with only its latest turn still open to change.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ledger {
    earlier: Spend,
    meter: Meter,
    /// That latest turn.
    turn: Option<String>,
}

impl Ledger {
    pub(super) fn total(mut self) -> Spend {
        self.earlier.add(&self.meter.total());
        self.earlier
    }

    /// Gives the latest turn's spend, if `event` changed it.
    fn take(&mut self, turn: Option<&str>, event: &Event) -> Option<(String, Spend)> {
        let before = self.meter.charges.clone();
        self.meter.take(event);
        if self.meter.charges.len() > before.len() {
            self.meter
                .charges
                .drain(..before.len())
                .for_each(|charge| self.earlier.add(&charge.spend));
            self.turn = turn.map(str::to_owned);
        } else if self.meter.charges == before {
            return None;
        }
        self.turn.clone().zip(Some(self.meter.total()))
    }
}

/// The events of `batch` that can change a run.
pub(super) fn changes(batch: &Batch) -> Vec<Placed> {
    let matters = |placed: &Placed| !matches!(&placed.event, Event::Aside(aside) if aside.note == Note::Clock);
    batch.only(batch.after, Meter::may_need).filter(matters).collect()
}

fn end(run: &mut Run, report: &Report, time: String) {
    run.status = report.status().into();
    run.stop_reason = Some(report.stop_reason.clone()).filter(|reason| !reason.is_empty());
    (run.error, run.ended_at) = (report.fault().map(|fault| fault.message.clone()), Some(time));
}

impl Tx<'_> {
    pub(super) async fn fold_runs(
        &mut self,
        owner: &str,
        session: &str,
        changes: Vec<Placed>,
    ) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let ledger =
            self.doc(sql!("SELECT ledger FROM standings WHERE session = $1", session)).await?;
        let (mut ledger, mut runs): (Ledger, _) = (ledger.unwrap_or_default(), BTreeMap::new());
        for Placed { cursor, turn, event } in changes {
            if let Some((turn, spend)) = ledger.take(turn.as_deref(), &event) {
                self.turn_run(&mut runs, session, &turn, cursor).await?.0.spend = spend;
            }
            let (turn, time) = match &event {
                Event::Message(_) => continue,
                Event::Aside(aside) => (aside.request_id.as_deref(), aside.time.clone()),
                _ => (turn.as_deref(), time_text(now())),
            };
            let Some(turn) = turn else { continue };
            let (run, place) = self.turn_run(&mut runs, session, turn, cursor).await?;
            match event {
                Event::TurnStarted if run.ended_at.is_none() => {
                    (run.status, run.started_at, *place) =
                        ("running".into(), Some(time), cursor.sequence);
                }
                // The side log has told of it already, unless npm acpx ran it.
                Event::TurnResult(result) if run.ended_at.is_none() => {
                    end(run, &Report::from(&*result), time)
                }
                Event::Aside(aside) => match aside.note {
                    Note::Queued => run.created_at = time,
                    Note::Started => run.started_at = Some(time),
                    Note::Ended { report, .. } => end(run, &report, time),
                    _ => {}
                },
                _ => {}
            }
        }
        for (run, place) in runs.into_values() {
            self.save_run(owner, &run, place).await?;
        }
        self.run(sql!("UPDATE standings SET ledger = $2 WHERE session = $1", session, Doc(ledger)))
            .await
            .map(drop)
    }

    /// The run of `turn`, which is new if the event that ends at `cursor` is its first.
    async fn turn_run<'a>(
        &mut self,
        runs: &'a mut BTreeMap<String, (Run, u64)>,
        session: &str,
        turn: &str,
        cursor: Cursor,
    ) -> Result<&'a mut (Run, u64)> {
        let id = towline_model::text::head(turn, 256).replace('\0', "");
        let stored =
            if runs.contains_key(&id) { None } else { self.stored_run(session, &id).await? };
        let before = match cursor.asides {
            0 => Cursor { sequence: cursor.sequence.saturating_sub(1), asides: 0 },
            asides => Cursor { asides: asides - 1, ..cursor },
        };
        let new = || Run {
            id: id.clone(),
            session: session.into(),
            status: "queued".into(),
            cursor: Some(before.encode(session)),
            created_at: time_text(now()),
            ..Run::default()
        };
        Ok(runs.entry(id.clone()).or_insert_with(|| stored.unwrap_or_else(|| (new(), 0))))
    }

    pub(super) async fn stored_run(
        &mut self,
        session: &str,
        id: &str,
    ) -> Result<Option<(Run, u64)>> {
        let row = self.one::<(String, i64)>(sql!(
            "SELECT doc, place FROM runs WHERE session = $1 AND id = $2",
            session,
            id
        ));
        row.await?.map(|(doc, place)| Ok((read(&doc)?, place.unsigned_abs()))).transpose()
    }

    pub(super) async fn save_run(&mut self, owner: &str, run: &Run, place: u64) -> Result<()> {
        let upsert = "INSERT INTO runs (session, id, owner, created, place, doc) VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (session, id) DO UPDATE SET place = $5, doc = $6";
        self.run(sql!(
            upsert,
            run.session,
            run.id,
            owner,
            milliseconds(&run.created_at),
            place,
            Doc(run)
        ))
        .await
        .map(drop)
    }
}

impl Db {
    pub(crate) async fn runs(&self, session: &str, prefix: &str, page: Page) -> Result<Vec<Run>> {
        let query = "SELECT doc FROM runs WHERE session = $1 AND substr(id, 1, length($2)) = $2
            ORDER BY created DESC, place DESC, id LIMIT $3 OFFSET $4";
        let mut runs: Vec<Run> =
            self.docs(sql!(query, session, prefix, page.limit, page.offset)).await?;
        for claim in runs.iter_mut().filter(|run| run.task.is_some()) {
            claim.spend = self.spend_during(claim).await?;
        }
        Ok(runs)
    }

    async fn spend_during(&self, claim: &Run) -> Result<Spend> {
        let (start, end) = (&claim.created_at, claim.ended_at.clone().unwrap_or(time_text(now())));
        // Back to the last turn that was queued before it, and as many as may have been waiting then.
        let query = "SELECT doc FROM runs WHERE session = $1 AND place > 0 AND created <= $3 AND created >= COALESCE(
            (SELECT created FROM runs WHERE session = $1 AND created <= $2 ORDER BY created DESC LIMIT 1 OFFSET 64), 0)";
        let mut spend = Spend::default();
        for turn in self
            .docs::<Run>(sql!(query, claim.session, milliseconds(start), milliseconds(&end)))
            .await?
        {
            if turn.started_at.is_some_and(|began| began <= end)
                && turn.ended_at.is_none_or(|ended| ended >= *start)
            {
                spend.add(&turn.spend);
            }
        }
        Ok(spend)
    }

    /// Just before the start of the last `turns` turns.
    pub(crate) async fn turns_back(&self, session: &str, turns: u32) -> Result<Cursor> {
        let query = "SELECT place FROM runs WHERE session = $1 AND place > 0 ORDER BY place DESC LIMIT 1 OFFSET $2";
        let place =
            self.one::<(i64,)>(sql!(query, session, i64::from(turns.saturating_sub(1)))).await?;
        Ok(super::history::cursor(place.map_or(0, |(place,)| place - 1), 0))
    }

    /// The sequence numbers at which the last `most` turns up to `sequence` start, latest first.
    pub(crate) async fn turn_starts(
        &self,
        session: &str,
        sequence: u64,
        most: u64,
    ) -> Result<Vec<u64>> {
        let query = "SELECT place FROM runs WHERE session = $1 AND place BETWEEN 1 AND $2 ORDER BY place DESC LIMIT $3";
        let rows = self.all::<(i64,)>(sql!(query, session, sequence, most)).await?;
        Ok(rows.into_iter().map(|(place,)| place.unsigned_abs()).collect())
    }

    /// Of today and the days before it, `days` in all.
    pub(crate) async fn usage(&self, owner: &str, days: u16) -> Result<Vec<DailySpend>> {
        let since = (now() / DAY + 1 - i64::from(days)) * DAY;
        let query = "SELECT r.doc, s.doc FROM runs r JOIN sessions s ON s.id = r.session
            WHERE r.owner = $1 AND r.created >= $2 AND r.place > 0";
        let mut days = BTreeMap::<(String, String), Spend>::new();
        for (run, session) in self.all::<(String, String)>(sql!(query, owner, since)).await? {
            let (run, session): (Run, Session) = (read(&run)?, read(&session)?);
            let day = run.created_at.split('T').next().unwrap_or_default().to_owned();
            days.entry((day, session.runtime_kind)).or_default().add(&run.spend);
        }
        Ok(days.into_iter().map(|((day, agent), spend)| DailySpend { day, agent, spend }).collect())
    }
}
