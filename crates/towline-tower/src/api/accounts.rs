//! Signing in, and tokens.

use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use towline_model::Failure;
use towline_model::api::*;

use super::access::COOKIE;
use super::table::Table;
use super::{Call, User, unauthenticated};
use crate::bus::Topic;
use crate::store::TokenKind;
use crate::{Result, Tls, Tower};

pub(super) fn add(table: &mut Table) {
    table.raw("text/html", open_link);
    table.json(|Call { tower, .. }: Call<()>, SignIn { code, name }| async move {
        tower.db.sign_in(&code, TokenKind::User, &name).await?.ok_or_else(stale_link)
    });
    table.json(|Call { tower, caller }: Call<User>, CreateLink {}| async move {
        tower.db.issue(&caller.actor, TokenKind::Link, "sign-in link").await
    });
    table.json(|Call { tower, caller }: Call<User>, SignOut {}| async move {
        revoke(&tower, &caller, &caller.token_id).await
    });
    table.json(|Call { caller, .. }: Call<User>, Me {}| async move {
        Ok(Identity { user: caller.actor.owner, version: env!("CARGO_PKG_VERSION").into() })
    });
    table.json(|Call { tower, caller }: Call<User>, ListTokens {}| async move {
        tower.db.tokens(caller.owner()).await
    });
    table.json(|Call { tower, caller }: Call<User>, CreateToken { name }| async move {
        tower.db.issue(&caller.actor, TokenKind::User, &name).await
    });
    table.json(|Call { tower, caller }: Call<User>, RevokeToken { id }| async move {
        revoke(&tower, &caller, &id).await
    });
}

fn stale_link() -> Failure {
    let mut failure = unauthenticated();
    failure.message =
        "This sign-in link has been used or has expired; `towline login --link` prints another"
            .into();
    failure
}

async fn open_link(
    Call { tower, .. }: Call<()>,
    OpenLink { code }: OpenLink,
    _: Parts,
) -> Result<Response> {
    let issued =
        tower.db.sign_in(&code, TokenKind::Cookie, "browser").await?.ok_or_else(stale_link)?;
    // Lax, since a link that is followed from another site must arrive signed in.
    let cookie =
        Cookie::build((COOKIE, issued.token)).path("/").http_only(true).same_site(SameSite::Lax);
    let cookie = cookie.secure(!matches!(tower.options.tls, Tls::None));
    let cookie =
        cookie.max_age(cookie::time::Duration::seconds(TokenKind::Cookie.life().unwrap_or(0)));
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to("/")).into_response())
}

async fn revoke(tower: &Tower, user: &User, id: &str) -> Result<()> {
    tower.db.revoke(&user.actor, id).await.map(|()| tower.bus.publish(Topic::Access(user.owner())))
}
