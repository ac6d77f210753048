//! The form that starts a session.

use axum::response::Response;
use maud::{Html, html};
use towline_model::api::pages::Start;
use towline_model::api::{DEFAULT_DOMAIN, SESSION_PREFIX};
use towline_model::credential::new_id;
use towline_model::runtime::{CUSTOM, ZELLIJ};

use super::widgets::empty;
use super::{Visit, layout};
use crate::Result;

pub(super) fn permissions(usual: &str, chosen: Option<&str>) -> Html {
    let modes = [
        ("approve-reads", "Approve reads, and ask about the rest"),
        ("approve-all", "Approve everything"),
        ("deny-all", "Refuse everything"),
    ];
    html! {
        label { "Permissions" select name="permissions" {
            option value="" { (usual) }
            @for (mode, about) in modes { option value=(mode) selected[chosen == Some(mode)] { (about) } }
        } }
    }
}

pub(super) async fn page(Visit { tower, caller }: Visit, _: Start) -> Result<Response> {
    let (db, owner) = (&tower.db, caller.owner());
    let (mut nodes, profiles, domains) =
        (db.nodes(owner).await?, db.profiles(owner).await?, db.domains(owner).await?);
    nodes.retain(|node| node.online && !node.draining && !node.offer.agents.is_empty());
    nodes.sort_by_key(|node| node.sessions);
    let active = profiles.iter().any(|profile| profile.active);
    let main = html! {
        div.page {
            div.heading { h1 { "Start a session" } }
            @if nodes.is_empty() {
                (empty("No node can start one", html! {
                    "It takes a " a href="/nodes" { "node" } " that is online, and that allows an agent and a directory in its "
                    code { "~/.acpx/node.json" } "."
                }))
            } @else {
                form #start .card.fields data-call="POST /api/ai/sessions" data-then="session" {
                    // With it, pressing Start again after a failure cannot make a second session.
                    input type="hidden" name="id" value=(new_id(SESSION_PREFIX));
                    label { "Node" select name="node" {
                        @for node in &nodes {
                            option value=(node.name) data-offer=(serde_json::json!(node.offer).to_string()) { (node.name) }
                        }
                    } }
                    label { "Runtime" select name="runtime_kind" required {} }
                    label.wide data-for=(CUSTOM) { "Command" input name="command" data-type="shell" required autocapitalize="off" spellcheck="false"; }
                    label.wide.check data-for=(CUSTOM) {
                        input type="checkbox" name="pty" checked; "Give it a terminal, since it speaks no ACP"
                    }
                    label data-for=(ZELLIJ) { "Zellij session" input name="zellij_session" placeholder="The only one that is running"; }
                    label data-for=(ZELLIJ) { "Pane" input name="pane" placeholder="The whole session"; }
                    label { "Directory" input name="workspace_path" list="directories" autocapitalize="off" spellcheck="false"; }
                    datalist #directories {}
                    label { "Name" input name="title" placeholder="The runtime's, with a number"; }
                    label { "Profile" select name="profile" {
                        @if !active { option value="" { "None" } }
                        @for profile in &profiles { option selected[profile.active] { (profile.name) } }
                    } }
                    label { "Domain" select name="domain" {
                        @for domain in &domains { option selected[domain.name == DEFAULT_DOMAIN] { (domain.name) } }
                    } }
                    (permissions("The profile's, or else the node's", None))
                    label { "Model" input name="model" placeholder="The profile's, or else the agent's"; }
                    label.wide { "First prompt" textarea name="message" rows="4" {} }
                    div.wide.actions { button.primary { "Start" } }
                }
            }
        }
    };
    Ok(layout::page(&caller, "/", "Start a session", main))
}
