//! A replica's life, and what its operator can do with the database alone.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use towline_http::Port;
use towline_model::Failure;
use towline_model::api::{Issued, Token};
use towline_model::credential::new_id;
use towline_model::link::HEARTBEAT;

use crate::bus::Bus;
use crate::db::{Db, Keep, private_file, sql};
use crate::store::{Actor, TokenKind};
use crate::{Options, Result, Tower, api, now};

const MOST_CONNECTIONS: usize = 16_384;
const SWEEP: Duration = Duration::from_secs(10);

/// A replica that has its database and is listening.
pub struct Server {
    tower: Arc<Tower>,
    port: Port,
    _lock: Option<File>,
}

impl Server {
    /// Needs a Tokio runtime.
    pub async fn bind(options: Options) -> Result<Self> {
        let port = Port::bind(options.listen, &options.tls).await?;
        let db = Db::open(&options.database).await?;
        let lock = db.file.as_deref().map(lock).transpose()?;
        if lock.is_some() {
            db.run(Keep::Quickly, sql!("UPDATE nodes SET replica = '', link = ''")).await?;
        }
        let tower = Tower {
            id: new_id("rep_"),
            bus: Bus::new(db.file.is_none()),
            db,
            options,
            links: Default::default(),
            limiter: Default::default(),
            metrics: Default::default(),
            stop: CancellationToken::new(),
        };
        Ok(Self { tower: tower.into(), port, _lock: lock })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Serves until `stop`.
    pub async fn serve(self, stop: CancellationToken) {
        let (tower, full) =
            (&self.tower, format!("The tower is at its limit of {MOST_CONNECTIONS} connections"));
        let _ending = tower.stop.drop_guard_ref();
        tokio::select! {
            () = stop.cancelled() => {}
            () = self.port.serve(api::router(tower), MOST_CONNECTIONS, full) => {}
            () = tower.gossip() => {}
            () = tower.take_relays() => {}
            () = tower.every(HEARTBEAT, || tower.db.vouch_for_links(&tower.id)) => {}
            () = tower.every(SWEEP, || tower.sweep()) => {}
        }
    }
}

/// Replicas hear of each other through PostgreSQL, so on SQLite there can be only one.
fn lock(database: &std::path::Path) -> Result<File> {
    let lock = private_file(&database.with_added_extension("lock")).map_err(Failure::runtime)?;
    let taken = format!("Another tower is using {}; replicas need PostgreSQL", database.display());
    lock.try_lock().map(|()| lock).map_err(|_| Failure::runtime(taken))
}

impl Tower {
    async fn every<F: Future<Output = Result<()>>>(&self, pause: Duration, chore: impl Fn() -> F) {
        loop {
            chore().await.unwrap_or_else(|failure| (self.options.report)(&failure.message));
            tokio::time::sleep(pause).await;
        }
    }

    /// Removes what has had its time. Any number of replicas may do so at once.
    async fn sweep(&self) -> Result<()> {
        self.limiter.forget_idle();
        self.db
            .run(Keep::Quickly, sql!("DELETE FROM tokens WHERE expires BETWEEN 1 AND $1", now()))
            .await?;
        self.db
            .run(Keep::Quickly, sql!("DELETE FROM relays WHERE created < $1", now() - 600_000))
            .await?;
        self.db.reopen_lapsed_tasks().await?;
        match self.options.retention {
            Some(kept) => {
                self.db.forget_history(now().saturating_sub_unsigned(kept.as_millis() as u64)).await
            }
            None => Ok(()),
        }
    }
}

/// Whoever can open the database. This is the only way that a user comes to be.
pub struct Admin(Db);

impl Admin {
    /// Of the database at `url`, which is made if it is new.
    pub async fn open(url: &str) -> Result<Self> {
        Db::open(url).await.map(Self)
    }

    /// A token for `user`, who is made if they are new.
    pub async fn create_token(&self, user: &str, name: &str) -> Result<Issued> {
        self.0.ensure_user(user).await?;
        self.0.issue(&Actor::operator(user), TokenKind::User, name).await
    }

    /// The user's tokens.
    pub async fn tokens(&self, user: &str) -> Result<Vec<Token>> {
        self.0.tokens(user).await
    }

    /// Streams that are open under it close within a quarter of a minute.
    pub async fn revoke(&self, user: &str, id: &str) -> Result<()> {
        self.0.revoke(&Actor::operator(user), id).await
    }
}
