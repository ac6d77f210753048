//! The pages of sessions, questions and nodes.

use std::collections::HashMap;

use axum::response::Response;
use maud::{Html, html};
use towline_model::api::pages::{Home, Inbox, Nodes};
use towline_model::api::{Node, Session};
use towline_model::text::inline;
use towline_model::{Approval, State};

use super::Visit;
use super::layout::listing;
use super::widgets::{self, action, badge, empty, time};
use crate::Result;
use crate::db::Page;

/// Those that need a person are shown whichever part of the list they are in.
const MOST_SESSIONS: u32 = 1000;

/// What waits, and the sessions that it is from.
async fn waiting(
    Visit { tower, caller }: &Visit,
) -> Result<(Vec<Approval>, HashMap<String, Session>)> {
    let (approvals, mut sessions) = (tower.approvals(caller.owner()).await?, HashMap::new());
    for approval in &approvals {
        if !sessions.contains_key(&approval.session) {
            let session = tower.db.session(caller.owner(), &approval.session).await?.detail.session;
            sessions.insert(session.id.clone(), session);
        }
    }
    Ok((approvals, sessions))
}

pub(super) async fn home(visit: Visit, Home { all, offset }: Home) -> Result<Response> {
    let (all, page) = (all == Some(true), Page::new(Some(MOST_SESSIONS), offset)?);
    let mut sessions = visit.tower.db.sessions(visit.caller.owner(), all, page).await?;
    let (listed, (approvals, asking)) = (sessions.len(), waiting(&visit).await?);
    sessions.retain(|session| !asking.contains_key(&session.id));
    sessions.extend(asking.into_values());
    let asked: HashMap<_, _> =
        approvals.iter().rev().map(|open| (&open.session, &open.title)).collect();
    // Not by activity, so that rows do not move under the pointer as agents work.
    let rank = |session: &Session| match session.status.state {
        _ if asked.contains_key(&session.id) => 0,
        _ if session.ended_at.is_some() => 3,
        State::Failed => 1,
        _ => 2,
    };
    sessions.sort_by(|a, b| (rank(a), &b.created_at, &a.id).cmp(&(rank(b), &a.created_at, &b.id)));
    let actions = html! {
        a.button.quiet href=(if all { "/" } else { "/?all=true" }) { @if all { "Hide ended" } @else { "Show ended" } }
        a.button.primary href="/start" { "Start a session" }
    };
    let content = html! {
        div #sessions .rows data-live {
            @for session in &sessions { (session_row(session, asked.get(&session.id).copied())) }
            @if sessions.is_empty() {
                (empty("No sessions are open", html! {
                    a href="/start" { "Start one here" } ", or run " code { "towline run claude" } " on a node."
                }))
            }
        }
        (widgets::pager(&format!("/?all={all}&"), page, listed))
    };
    Ok(listing(&visit.caller, "/", actions, content))
}

fn session_row(session: &Session, asks: Option<&String>) -> Html {
    html! {
        a.row id=(session.id) href={ "/sessions/" (session.id) } data-urgent[asks.is_some()] {
            div.what {
                strong { (widgets::title(session)) }
                span.dim { (session.runtime_kind) " · " (session.node_name) ":" (session.workspace_path) }
                @if let Some(title) = asks { span.asks { "Asks: " (inline(title, 160)) } }
                @if let Some(error) = &session.status.error { span.error { (inline(error, 160)) } }
            }
            div.facts {
                @if session.status.queued > 0 { span { (session.status.queued) " queued" } }
                @if let Some(cost) = widgets::cost(&session.spend) { span { (cost) } }
                (time(&session.last_event_at))
            }
            (badge(widgets::state(session, asks.is_some())))
        }
    }
}

pub(super) async fn inbox(visit: Visit, _: Inbox) -> Result<Response> {
    let (approvals, sessions) = waiting(&visit).await?;
    let content = html! {
        div #questions .stack data-live {
            @for approval in &approvals { (widgets::question(approval, sessions.get(&approval.session))) }
            @if approvals.is_empty() {
                (empty("Nothing waits for you", html! { "When an agent wants to change a file or run a command, it asks here." }))
            }
        }
    };
    let actions = html! { button #notify hidden { "Notify me in this browser" } };
    Ok(listing(&visit.caller, "/inbox", actions, content))
}

pub(super) async fn nodes(Visit { tower, caller }: Visit, _: Nodes) -> Result<Response> {
    let nodes = tower.db.nodes(caller.owner()).await?;
    let content = html! {
        section #joining .card hidden {
            h2 { "Run this on the machine" }
            pre.copy tabindex="0" {}
            div.actions {
                button data-copy { "Copy" }
                span.dim { "It works once, and for an hour. Change the agent and the directory to what the tower may start there." }
            }
        }
        div #nodes .rows data-live {
            @for node in &nodes { (node_row(node)) }
            @if nodes.is_empty() {
                (empty("No machine has joined", html! { "A node runs agents for this tower. It dials out, so it needs no open port." }))
            }
        }
    };
    let actions = html! { form data-call="POST /api/runtime/join-tokens" data-then="join" { button.primary { "Add a node" } } };
    Ok(listing(&caller, "/nodes", actions, content))
}

fn node_row(node: &Node) -> Html {
    let (route, offer) = (format!("/api/runtime/nodes/{}", node.id), &node.offer);
    let removal = format!(
        "Remove {}? Its sessions go on there, but can no longer be reached from here.",
        node.name
    );
    html! {
        div.row id=(node.id) {
            div.what {
                strong { (node.name) }
                span.dim {
                    (node.hostname) " · " (node.sessions) " open · Towline " (node.version)
                    @for (key, value) in &node.labels { " · " (key) @if !value.is_empty() { "=" (value) } }
                }
                span.dim {
                    @if offer.agents.is_empty() { "Lets the tower start nothing" } @else {
                        "Starts " (inline(&offer.agents.join(", "), 70)) " in " (offer.directories.join(", "))
                    }
                }
            }
            div.facts {
                @if let Some(seen) = node.last_seen_at.as_ref().filter(|_| !node.online) { (time(seen)) }
                form data-call={ "POST " (route) "/drain" } {
                    input type="hidden" name="undo" data-type="json" value=(node.draining);
                    button { @if node.draining { "Resume" } @else { "Drain" } }
                }
                (action(&format!("DELETE {route}"), "Remove", Some(&removal)))
            }
            (badge(if !node.online { "away" } else if node.draining { "draining" } else { "online" }))
        }
    }
}
