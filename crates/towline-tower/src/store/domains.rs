use towline_model::api::{DEFAULT_DOMAIN, Domain, check_name};

use super::Actor;
use crate::db::{Db, Sql, sql};
use crate::{Result, no_such, text};

pub(super) fn ensure_domain(owner: &str, name: &str) -> Sql {
    sql!(
        "INSERT INTO domains (owner, name, context) VALUES ($1, $2, '') ON CONFLICT DO NOTHING",
        owner,
        name
    )
}

impl Db {
    pub(crate) async fn domains(&self, owner: &str) -> Result<Vec<Domain>> {
        let rows = self
            .all(sql!("SELECT name, context FROM domains WHERE owner = $1 ORDER BY name", owner))
            .await?;
        Ok(rows.into_iter().map(|(name, context)| Domain { name, context }).collect())
    }

    /// With no name, the default one.
    pub(crate) async fn domain(&self, owner: &str, name: Option<&str>) -> Result<Domain> {
        let name = name.unwrap_or(DEFAULT_DOMAIN);
        let row = self
            .one(sql!("SELECT context FROM domains WHERE owner = $1 AND name = $2", owner, name))
            .await?;
        row.map(|(context,)| Domain { name: name.into(), context })
            .ok_or_else(|| no_such("domain", name))
    }

    /// With no context, one that exists keeps its own.
    pub(crate) async fn put_domain(
        &self,
        actor: &Actor,
        name: &str,
        context: Option<String>,
    ) -> Result<Domain> {
        check_name("domain", name)?;
        let upsert = "INSERT INTO domains (owner, name, context) VALUES ($1, $2, $3) ON CONFLICT (owner, name) DO UPDATE SET context = $3";
        let change = match text("A context", context)? {
            Some(context) => sql!(upsert, actor.owner, name, context),
            None => ensure_domain(&actor.owner, name),
        };
        self.change(change, actor.did("domain.set", name, "")).await?;
        self.domain(&actor.owner, Some(name)).await
    }
}
