//! The page of profiles.

use axum::response::Response;
use maud::{Html, html};
use serde_json::json;
use towline_model::api::Profile;
use towline_model::api::pages::Profiles;

use super::Visit;
use super::layout::listing;
use super::widgets::{action, badge, empty};
use crate::Result;

pub(super) async fn page(Visit { tower, caller }: Visit, _: Profiles) -> Result<Response> {
    let mut profiles = Vec::new();
    for entry in tower.db.profiles(caller.owner()).await? {
        profiles.push((tower.db.profile(caller.owner(), &entry.name).await?, entry.active));
    }
    let content = html! {
        div #profiles .stack data-live {
            @for (profile, active) in &profiles { (card(profile, *active)) }
            @if profiles.is_empty() {
                (empty("No profiles yet", html! {
                    "A profile gives each new session its instructions, model, permissions, MCP servers and config files."
                }))
            }
        }
        details.card { summary { strong { "New profile" } } (form(&Profile::default())) }
    };
    Ok(listing(&caller, "/profiles", html! {}, content))
}

fn card(profile: &Profile, active: bool) -> Html {
    let route = format!("/api/me/profiles/{}", profile.name);
    html! {
        details.card id={ "p-" (profile.name) } {
            summary { strong { (profile.name) } @if active { (badge("active")) } span.dim { (profile.model.as_deref().unwrap_or_default()) } }
            (form(profile))
            div.actions {
                form data-call={ "POST " (route) "/activate" } {
                    input type="hidden" name="undo" data-type="json" value=(active);
                    button { @if active { "Deactivate" } @else { "Use for new sessions" } }
                }
                (action(&format!("DELETE {route}"), "Delete", Some("Delete this profile? Sessions that have it keep it.")))
            }
        }
    }
}

fn form(profile: &Profile) -> Html {
    let (stored, is_new) = (json!(profile), profile.name.is_empty());
    let documents = [
        ("policy", "Rules, as JSON", r#"{"autoApprove": ["edit"], "autoDeny": ["rm"]}"#),
        (
            "mcp_servers",
            "MCP servers, as JSON",
            r#"[{"name": "docs", "type": "http", "url": "https://…"}]"#,
        ),
        ("files", "Agents' config files, as JSON", r#"{"codex/AGENTS.md": "…"}"#),
    ];
    html! {
        form.fields data-call="PUT /api/me/profiles/{name}" data-then=(if is_new { "clear" } else { "saved" }) data-new[is_new] {
            @if is_new {
                label.wide { "Name" input name="name" required autocapitalize="off" placeholder="work"; }
            } @else {
                input type="hidden" name="name" value=(profile.name);
            }
            // A line end straight after the tag is dropped, so the text's own first one needs another before it.
            label.wide { "Instructions" textarea name="instructions" rows="4" { "\n" (profile.instructions.as_deref().unwrap_or_default()) } }
            label { "Model" input name="model" value=[&profile.model] placeholder="The agent's own"; }
            (super::start::permissions("The node's", stored["permissions"].as_str()))
            @for (name, label, example) in documents {
                label.wide { (label) textarea.code name=(name) data-type="json" rows="3" spellcheck="false" placeholder=(example) {
                    @if !stored[name].is_null() { (format!("{:#}", stored[name])) }
                } }
            }
            div.wide.actions { button.primary { "Save" } }
        }
    }
}
