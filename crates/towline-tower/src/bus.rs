//! Wakes whoever waits on a topic, on any replica. It carries no state: they look in the database.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::PgListener;
use tokio::sync::{Notify, watch};
use towline_model::Batch;

use crate::db::{Keep, failed, sql};
use crate::{Result, Tower};

const CHANNEL: &str = "towline";
/// Under PostgreSQL's 8000 bytes by more than any one topic.
const FULL_NOTICE: usize = 7000;
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(crate) enum Topic<'a> {
    /// Its history or its standing.
    Session(&'a str),
    /// Its link or its secret.
    Node(&'a str),
    /// An owner's tokens.
    Access(&'a str),
    /// How an owner's sessions stand, and what waits for that owner.
    Fleet(&'a str),
    /// The requests for a replica, one of those, or a petition.
    Row(&'a str),
}

impl Topic<'_> {
    fn key(self) -> String {
        let (kind, id) = match self {
            Self::Session(id) => ('s', id),
            Self::Node(id) => ('n', id),
            Self::Access(owner) => ('a', owner),
            Self::Fleet(owner) => ('f', owner),
            Self::Row(id) => ('r', id),
        };
        format!("{kind}{id}")
    }
}

/// A session's latest batch and its version then, which saves this replica's viewers a query.
pub(crate) type News = Option<(Arc<Batch>, i64)>;
type Topics = Arc<Mutex<HashMap<String, watch::Sender<News>>>>;

pub(crate) struct Bus {
    topics: Topics,
    /// What other replicas have yet to be told, if there can be any.
    untold: Option<Mutex<BTreeSet<String>>>,
    published: Notify,
}

pub(crate) struct Subscription {
    topics: Topics,
    key: String,
    receiver: watch::Receiver<News>,
}

impl Subscription {
    /// Waits for the topic to be published since this last returned. Cancel-safe.
    pub(crate) async fn changed(&mut self) -> News {
        let _ = self.receiver.changed().await;
        self.receiver.borrow_and_update().clone()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.topics.lock();
        // Replaced here, under the lock, so that the count is exact.
        self.receiver = watch::Sender::new(None).subscribe();
        if topics.get(&self.key).is_some_and(watch::Sender::is_closed) {
            topics.remove(&self.key);
        }
    }
}

impl Bus {
    pub(crate) fn new(shared: bool) -> Self {
        Self {
            topics: Topics::default(),
            untold: shared.then(Mutex::default),
            published: Notify::new(),
        }
    }

    /// Subscribe first, then read.
    pub(crate) fn subscribe(&self, topic: Topic<'_>) -> Subscription {
        let key = topic.key();
        let receiver = self.topics.lock().entry(key.clone()).or_default().subscribe();
        Subscription { topics: Arc::clone(&self.topics), key, receiver }
    }

    /// Commit first, then publish.
    pub(crate) fn publish(&self, topic: Topic<'_>) {
        self.publish_with(topic, None);
    }

    pub(crate) fn publish_with(&self, topic: Topic<'_>, news: News) {
        let key = topic.key();
        self.wake(&key, news);
        if let Some(untold) = &self.untold {
            untold.lock().insert(key);
            self.published.notify_one();
        }
    }

    fn wake(&self, key: &str, news: News) {
        self.topics.lock().get(key).map(|topic| topic.send_replace(news));
    }
}

impl Tower {
    /// Passes topics to and from the other replicas. Never ends.
    pub(crate) async fn gossip(&self) {
        let Some(untold) = &self.bus.untold else { return std::future::pending().await };
        let hearing = async {
            let mut heard_before = false;
            loop {
                if let Err(failure) = self.hear(&mut heard_before).await {
                    (self.options.report)(&failure.message);
                    tokio::time::sleep(PAUSE).await;
                }
            }
        };
        tokio::join!(self.tell(untold), hearing);
    }

    async fn tell(&self, untold: &Mutex<BTreeSet<String>>) {
        loop {
            let mut notice = self.id.clone();
            while notice.len() < FULL_NOTICE
                && let Some(key) = { untold.lock().pop_first() }
            {
                notice.extend([" ", &key]);
            }
            if notice == self.id {
                self.bus.published.notified().await;
                continue;
            }
            let telling = || sql!("SELECT 1 FROM pg_notify($1, $2)", CHANNEL, notice);
            while self.db.run(Keep::Quickly, telling()).await.is_err() {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// Ends when the connection does.
    async fn hear(&self, heard_before: &mut bool) -> Result<()> {
        let mut listener = PgListener::connect(&self.options.database).await.map_err(failed)?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).await.map_err(failed)?;
        if std::mem::replace(heard_before, true) {
            // A database that crashed may have lost the last batches. Nodes ask again when they relink.
            self.links.drop_all();
        }
        self.bus.topics.lock().values().for_each(|topic| drop(topic.send_replace(None)));
        while let Some(notice) = listener.try_recv().await.map_err(failed)? {
            let mut words = notice.payload().split(' ');
            if words.next() != Some(&self.id) {
                words.for_each(|key| self.bus.wake(key, None));
            }
        }
        Ok(())
    }
}
