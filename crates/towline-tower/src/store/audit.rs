use std::sync::atomic::{AtomicI64, Ordering};

use towline_model::api::AuditEntry;

use crate::db::{Db, Doc, Keep, Page, Sql, sql};
use crate::{Result, now, time_text};

/// Who does something, as the tower knows them and never as they say.
#[derive(Clone)]
pub(crate) struct Actor {
    pub(crate) owner: String,
    pub(crate) name: String,
}

/// Microseconds, and never the same twice, so that rows keep the order in which they were made.
pub(super) fn stamp() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(jiff::Timestamp::now().as_microsecond(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl Actor {
    pub(crate) fn new(owner: &str, kind: &str, id: &str) -> Self {
        Self { owner: owner.to_owned(), name: format!("{kind}:{id}") }
    }

    pub(crate) fn user(owner: &str) -> Self {
        Self::new(owner, "user", owner)
    }

    pub(crate) fn operator(owner: &str) -> Self {
        Self { owner: owner.to_owned(), name: "operator".into() }
    }

    /// The statement that logs an action.
    pub(crate) fn did(&self, action: &str, target: &str, detail: &str) -> Sql {
        let (actor, action, target, detail) =
            (self.name.clone(), action.into(), target.into(), detail.into());
        let entry = AuditEntry { time: time_text(now()), actor, action, target, detail };
        sql!(
            "INSERT INTO audit (owner, created, doc) VALUES ($1, $2, $3)",
            self.owner,
            stamp(),
            Doc(entry)
        )
    }
}

impl Db {
    /// Makes a change and logs it, or does neither. Returns whether it found anything to change.
    pub(super) async fn change(&self, change: Sql, entry: Sql) -> Result<bool> {
        let mut tx = self.begin(Keep::Surely).await?;
        if tx.run(change).await? == 0 {
            return Ok(false);
        }
        tx.run(entry).await?;
        tx.commit().await.map(|()| true)
    }

    pub(crate) async fn audit(&self, owner: &str, page: Page) -> Result<Vec<AuditEntry>> {
        let query =
            "SELECT doc FROM audit WHERE owner = $1 ORDER BY created DESC LIMIT $2 OFFSET $3";
        self.docs(sql!(query, owner, page.limit, page.offset)).await
    }
}
