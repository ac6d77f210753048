use towline_model::api::{Profile, ProfileEntry};

use super::Actor;
use crate::db::{Db, Doc, Keep, sql};
use crate::{Result, no_such};

impl Db {
    pub(crate) async fn profiles(&self, owner: &str) -> Result<Vec<ProfileEntry>> {
        let query =
            "SELECT p.name, u.active_profile FROM profiles p JOIN users u ON u.name = p.owner
            WHERE p.owner = $1 ORDER BY p.name";
        let rows = self.all::<(String, String)>(sql!(query, owner)).await?;
        Ok(rows
            .into_iter()
            .map(|(name, active)| ProfileEntry { active: name == active, name })
            .collect())
    }

    pub(crate) async fn profile(&self, owner: &str, name: &str) -> Result<Profile> {
        let found = self
            .docs(sql!("SELECT doc FROM profiles WHERE owner = $1 AND name = $2", owner, name))
            .await?
            .pop();
        found.ok_or_else(|| no_such("profile", name))
    }

    /// The one of this name, or else the active one if there is any.
    pub(crate) async fn profile_for_session(
        &self,
        owner: &str,
        name: Option<&str>,
    ) -> Result<Option<Profile>> {
        let active = "SELECT p.doc FROM profiles p JOIN users u ON u.name = p.owner AND u.active_profile = p.name WHERE p.owner = $1";
        match name {
            Some(name) => self.profile(owner, name).await.map(Some),
            None => Ok(self.docs(sql!(active, owner)).await?.pop()),
        }
    }

    pub(crate) async fn put_profile(&self, actor: &Actor, profile: &Profile) -> Result<()> {
        profile.check()?;
        let upsert = "INSERT INTO profiles (owner, name, doc) VALUES ($1, $2, $3) ON CONFLICT (owner, name) DO UPDATE SET doc = $3";
        let upsert = sql!(upsert, actor.owner, profile.name, Doc(profile));
        self.change(upsert, actor.did("profile.set", &profile.name, "")).await.map(drop)
    }

    pub(crate) async fn delete_profile(&self, actor: &Actor, name: &str) -> Result<()> {
        let mut tx = self.begin(Keep::Surely).await?;
        if tx
            .run(sql!("DELETE FROM profiles WHERE owner = $1 AND name = $2", actor.owner, name))
            .await?
            == 0
        {
            return Err(no_such("profile", name));
        }
        tx.run(sql!(
            "UPDATE users SET active_profile = '' WHERE name = $1 AND active_profile = $2",
            actor.owner,
            name
        ))
        .await?;
        tx.run(actor.did("profile.delete", name, "")).await?;
        tx.commit().await
    }

    pub(crate) async fn activate_profile(
        &self,
        actor: &Actor,
        name: &str,
        active: bool,
    ) -> Result<()> {
        let update = "UPDATE users SET active_profile = CASE WHEN $3 > 0 THEN $2 WHEN active_profile = $2 THEN '' ELSE active_profile END
            WHERE name = $1 AND EXISTS (SELECT 1 FROM profiles WHERE owner = $1 AND name = $2)";
        let entry =
            actor.did(if active { "profile.activate" } else { "profile.deactivate" }, name, "");
        self.change(sql!(update, actor.owner, name, active), entry)
            .await?
            .ok_or_else(|| no_such("profile", name))
    }
}
