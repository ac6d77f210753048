//! Letting a viewer in to a session's WebSocket: attached, which its node must allow, or only following.

use std::sync::Arc;

use axum::response::Response;
use towline_model::api::{Attach, Follow, Session, codes};
use towline_model::credential::Tickets;
use towline_model::link::Admit;
use towline_model::terminal::RECENT_EVENTS;
use towline_model::{Cursor, Failure};

use super::forms::{Form, Frames};
use super::seat::Seat;
use super::watch::Watch;
use crate::Result;
use crate::api::{Call, Upgrade, User, unauthenticated};
use crate::dashboard::Live;

pub(crate) async fn attach(
    Call { tower, caller }: Call<Option<User>>,
    call: Attach,
    upgrade: Upgrade,
) -> Result<Response> {
    let user = match (&call.ticket, &caller) {
        (Some(ticket), _) => {
            User::with_token(&tower, Tickets::holder(ticket).unwrap_or_default()).await?
        }
        (None, user) => user.clone().ok_or_else(unauthenticated)?,
    };
    // Until the node has spoken, a ticket is only a claim, whose maker must learn nothing.
    let unproven = |failure: Failure| {
        if call.ticket.is_some() && !failure.is(codes::NODE_AWAY) {
            unauthenticated()
        } else {
            failure
        }
    };
    let session =
        tower.session_on(user.owner(), &call.node_id, &call.agent_id).await.map_err(unproven)?;
    let mut watch =
        Watch::new(Arc::clone(&tower), user.clone(), session.clone(), Cursor::default());
    watch.end_with_secret().await?;
    let ticket = match &call.ticket {
        Some(ticket) => ticket.clone(),
        None => tower.issue_ticket(&user, &session).await?,
    };
    tower
        .ask_node(&session.node_id, &Admit { session: session.id.clone(), ticket })
        .await
        .map_err(unproven)?;
    let replays = call.cursor.is_some();
    watch.cursor = match (call.cursor, call.turns) {
        (None, None) => recent(&watch).await?,
        (cursor, turns) => start(&watch, cursor, turns).await?,
    };
    let form = match (call.html, call.batches) {
        (Some(true), _) => page(&watch).await?,
        (_, Some(true)) => Form::Batches,
        _ => Form::Frames(Frames::new(&session, watch.cursor, replays).into()),
    };
    Ok(Seat::new(watch, form, true).take(upgrade))
}

pub(crate) async fn follow(
    Call { tower, caller }: Call<User>,
    call: Follow,
    upgrade: Upgrade,
) -> Result<Response> {
    let session = tower.db.session(caller.owner(), &call.id).await?.detail.session;
    let mut watch = Watch::new(tower, caller, session, Cursor::default());
    watch.cursor = start(&watch, call.cursor, call.turns).await?;
    let form = if call.html == Some(true) { page(&watch).await? } else { Form::Batches };
    Ok(Seat::new(watch, form, false).take(upgrade))
}

async fn page(watch: &Watch) -> Result<Form> {
    Ok(Form::Page(Live::new(&watch.session, watch.cursor, watch.end().await?).into()))
}

async fn recent(watch: &Watch) -> Result<Cursor> {
    Ok(Cursor { sequence: watch.end().await?.sequence.saturating_sub(RECENT_EVENTS), asides: 0 })
}

async fn start(watch: &Watch, cursor: Option<String>, turns: Option<u32>) -> Result<Cursor> {
    let Session { id, terminal, .. } = &watch.session;
    match (cursor, turns) {
        (Some(cursor), _) => Ok(Cursor::decode(&cursor, id)?),
        (None, Some(_)) if *terminal => recent(watch).await,
        (None, Some(turns)) => watch.tower.db.turns_back(id, turns).await,
        (None, None) => Ok(Cursor::default()),
    }
}
