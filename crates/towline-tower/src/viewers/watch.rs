//! One viewer's place in one session.
//!
//! It reads the database from its cursor, so it gets each event once and in order, whichever replica
//! it is on, and a slow one costs no memory and holds up nobody.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use towline_model::api::{Detail, Session, codes};
use towline_model::{Batch, Cursor, Failure};

use crate::api::User;
use crate::bus::{Subscription, Topic};
use crate::store::Snapshot;
use crate::{Result, Tower};

const HEARTBEAT: Duration = Duration::from_secs(15);
const DATABASE_PAUSE: Duration = Duration::from_millis(200);

pub(crate) enum Seen {
    /// Those of the batch's events that lie after the cursor.
    Events(Cursor, Arc<Batch>),
    /// How the session stands, once the events up to there have been seen.
    Standing(Box<Detail>),
    Heartbeat,
    /// The session has ended, and all has been seen.
    Over,
}

pub(crate) struct Watch {
    pub(crate) tower: Arc<Tower>,
    pub(crate) user: User,
    pub(crate) session: Session,
    pub(crate) cursor: Cursor,
    /// That of the node's secret, for an attachment, which ends when it changes.
    secret_hash: Option<(String,)>,
    subscriptions: [Subscription; 3],
    /// What is being caught up with.
    goal: Option<Snapshot>,
    told: Option<Snapshot>,
    stale: bool,
    access_in_doubt: bool,
    heartbeat: Instant,
    _counted: Arc<()>,
}

impl Watch {
    pub(crate) fn new(tower: Arc<Tower>, user: User, session: Session, cursor: Cursor) -> Self {
        let topics = [
            Topic::Session(&session.id),
            Topic::Node(&session.node_id),
            Topic::Access(user.owner()),
        ];
        Self {
            subscriptions: topics.map(|topic| tower.bus.subscribe(topic)),
            _counted: Arc::clone(&tower.metrics.viewers),
            tower,
            user,
            session,
            cursor,
            secret_hash: None,
            goal: None,
            told: None,
            stale: true,
            access_in_doubt: true,
            heartbeat: Instant::now() + HEARTBEAT,
        }
    }

    pub(crate) async fn end_with_secret(&mut self) -> Result<()> {
        self.secret_hash = self.tower.db.secret_hash(&self.session.node_id).await?;
        Ok(())
    }

    /// How far the session's history goes now.
    pub(crate) async fn end(&self) -> Result<Cursor> {
        Ok(self.tower.db.session(self.user.owner(), &self.session.id).await?.end)
    }

    /// Cancel-safe. It waits out a database that is down.
    pub(crate) async fn next(&mut self) -> Result<Seen> {
        loop {
            match self.step().await {
                Ok(Some(seen)) => return Ok(seen),
                Ok(None) => {}
                Err(failure) if failure.is(codes::DATABASE) => {
                    (self.goal, self.stale) = (None, true);
                    sleep(DATABASE_PAUSE).await;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Seen>> {
        if Instant::now() >= self.heartbeat {
            // Also makes up for any wake-up that was lost.
            (self.heartbeat, self.stale, self.access_in_doubt) =
                (Instant::now() + HEARTBEAT, true, true);
            return Ok(Some(Seen::Heartbeat));
        }
        if self.access_in_doubt {
            self.check_access().await?;
            self.access_in_doubt = false;
        }
        if let Some(end) = self.goal.as_ref().map(|goal| goal.end).filter(|end| *end > self.cursor)
        {
            return self.catch_up(end).await.map(Some);
        }
        if let Some(goal) = self.goal.take() {
            let facts =
                |snapshot: &Snapshot| (snapshot.version, snapshot.detail.session.node_online);
            let same = self.told.as_ref().is_some_and(|told| {
                facts(told) == facts(&goal) && told.detail.standing == goal.detail.standing
            });
            let detail = &self.told.insert(goal).detail;
            return Ok((!same).then(|| Seen::Standing(detail.clone().into())));
        }
        if self.told.as_ref().is_some_and(|told| told.detail.session.ended_at.is_some()) {
            return Ok(Some(Seen::Over));
        }
        if self.stale {
            self.goal = Some(self.tower.snapshot(self.user.owner(), &self.session.id).await?);
            self.stale = false;
            return Ok(None);
        }
        Ok(self.wait().await)
    }

    async fn wait(&mut self) -> Option<Seen> {
        let [session, node, access] = &mut self.subscriptions;
        tokio::select! {
            biased;
            _ = access.changed() => self.access_in_doubt = true,
            _ = node.changed() => (self.stale, self.access_in_doubt) = (true, self.secret_hash.is_some()),
            news = session.changed() => match news {
                Some((batch, version)) if batch.after == self.cursor && batch.end > self.cursor => {
                    self.stale = self.told.as_ref().is_none_or(|told| told.version != version);
                    return Some(Seen::Events(std::mem::replace(&mut self.cursor, batch.end), batch));
                }
                _ => self.stale = true,
            },
            () = sleep_until(self.heartbeat) => {}
        }
        None
    }

    async fn catch_up(&mut self, end: Cursor) -> Result<Seen> {
        let found = self.tower.db.batches(&self.session.id, self.cursor, end).await?;
        let batch = match found {
            Some(batch) if batch.after <= self.cursor => batch,
            // A database that has crashed may have less now than it had.
            None if self.end().await? < end => {
                return Err(crate::db::failed("it lost history, which the node sends again"));
            }
            later => {
                let mut gap = Batch::after(self.cursor);
                gap.push_loss(
                    later.map_or(end, |batch| batch.after),
                    "earlier history has passed the tower's retention".into(),
                );
                gap
            }
        };
        Ok(Seen::Events(std::mem::replace(&mut self.cursor, batch.end), batch.into()))
    }

    async fn check_access(&self) -> Result<()> {
        self.user.check_still_good(&self.tower).await?;
        if self.secret_hash.is_some()
            && self.secret_hash != self.tower.db.secret_hash(&self.session.node_id).await?
        {
            let message = "The node's attach secret has changed; attach again with a new ticket";
            return Err(Failure::runtime(message).with_detail("SECRET_ROTATED"));
        }
        Ok(())
    }
}
