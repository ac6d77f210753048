//! Users, and the credentials that stand for them. Only hashes are stored.

use base64::Engine;
use towline_model::Failure;
use towline_model::api::{DEFAULT_DOMAIN, Issued, Token, check_name};
use towline_model::credential::{hash, new_id};

use super::Actor;
use super::domains::ensure_domain;
use crate::db::{Db, Keep, Tx, sql};
use crate::{Result, line, no_such, now, time_text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenKind {
    User,
    Cookie,
    /// The code of a sign-in link.
    Link,
    Join,
}

impl TokenKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::User => "twu_",
            Self::Cookie => "twc_",
            Self::Link => "twl_",
            Self::Join => "twj_",
        }
    }

    /// In seconds. No caller has a say in it.
    pub(crate) fn life(self) -> Option<i64> {
        match self {
            Self::User => None,
            Self::Cookie => Some(30 * 86_400),
            Self::Link => Some(600),
            Self::Join => Some(3600),
        }
    }
}

pub(super) fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(Failure::runtime)
}

pub(super) fn new_token(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}{}", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(random()?)))
}

impl Db {
    pub(crate) async fn ensure_user(&self, name: &str) -> Result<()> {
        check_name("user", name)?;
        let mut tx = self.begin(Keep::Surely).await?;
        tx.run(sql!("INSERT INTO users (name) VALUES ($1) ON CONFLICT DO NOTHING", name)).await?;
        tx.run(ensure_domain(name, DEFAULT_DOMAIN)).await?;
        tx.commit().await
    }

    pub(crate) async fn issue(&self, actor: &Actor, kind: TokenKind, name: &str) -> Result<Issued> {
        let mut tx = self.begin(Keep::Surely).await?;
        let issued = tx.issue(actor, kind, name).await?;
        tx.commit().await.map(|()| issued)
    }

    /// Uses up a sign-in link's code, for a credential of `kind`.
    pub(crate) async fn sign_in(
        &self,
        code: &str,
        kind: TokenKind,
        name: &str,
    ) -> Result<Option<Issued>> {
        let mut tx = self.begin(Keep::Surely).await?;
        let Some(owner) = tx.redeem(TokenKind::Link, code).await? else { return Ok(None) };
        let issued = tx.issue(&Actor::user(&owner), kind, name).await?;
        tx.commit().await.map(|()| Some(issued))
    }

    /// The owner and the id of a token that is still good.
    pub(crate) async fn bearer(
        &self,
        kind: TokenKind,
        token_hash: &str,
    ) -> Result<Option<(String, String)>> {
        let query = "SELECT owner, id FROM tokens WHERE hash = $1 AND kind = $2 AND (expires = 0 OR expires > $3)";
        self.one(sql!(query, token_hash, kind.prefix(), now())).await
    }

    pub(crate) async fn token_owner(&self, id: &str) -> Result<Option<String>> {
        let query = sql!(
            "SELECT owner FROM tokens WHERE id = $1 AND (expires = 0 OR expires > $2)",
            id,
            now()
        );
        Ok(self.one(query).await?.map(|(owner,)| owner))
    }

    pub(crate) async fn tokens(&self, owner: &str) -> Result<Vec<Token>> {
        let query = "SELECT id, name, created, expires FROM tokens
            WHERE owner = $1 AND (expires = 0 OR expires > $2) ORDER BY created";
        let rows = self.all::<(String, String, i64, i64)>(sql!(query, owner, now())).await?;
        let token = |(id, name, created, expires)| Token {
            id,
            name,
            created_at: time_text(created),
            expires_at: (expires > 0).then(|| time_text(expires)),
        };
        Ok(rows.into_iter().map(token).collect())
    }

    pub(crate) async fn revoke(&self, actor: &Actor, id: &str) -> Result<()> {
        let deletion = sql!("DELETE FROM tokens WHERE owner = $1 AND id = $2", actor.owner, id);
        let found = self.change(deletion, actor.did("token.revoke", id, "")).await?;
        found.ok_or_else(|| no_such("token", id))
    }
}

impl Tx<'_> {
    async fn issue(&mut self, actor: &Actor, kind: TokenKind, name: &str) -> Result<Issued> {
        let (id, token, name) =
            (new_id("tok_"), new_token(kind.prefix())?, line("A token's name", name.into())?);
        let expires = kind.life().map(|seconds| now() + seconds * 1000);
        let insertion = "INSERT INTO tokens (hash, id, owner, kind, name, created, expires) VALUES ($1, $2, $3, $4, $5, $6, $7)";
        self.run(sql!(
            insertion,
            hash(&token),
            id,
            actor.owner,
            kind.prefix(),
            name,
            now(),
            expires.unwrap_or(0)
        ))
        .await?;
        self.run(actor.did("token.create", &id, &name)).await?;
        Ok(Issued { id, token, expires_at: expires.map(time_text) })
    }

    /// Uses up a single-use token, and gives its owner.
    pub(super) async fn redeem(&mut self, kind: TokenKind, token: &str) -> Result<Option<String>> {
        let deletion =
            "DELETE FROM tokens WHERE hash = $1 AND kind = $2 AND expires > $3 RETURNING owner";
        Ok(self
            .one(sql!(deletion, hash(token.trim()), kind.prefix(), now()))
            .await?
            .map(|(owner,)| owner))
    }
}
