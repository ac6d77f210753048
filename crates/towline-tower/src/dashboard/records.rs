//! The pages of what agents have left: tasks, artifacts and the audit log.

use axum::response::Response;
use maud::{Html, html};
use towline_model::api::pages::{Artifacts, Audit, Tasks};
use towline_model::api::{DEFAULT_DOMAIN, SESSION_PREFIX, Task};
use towline_model::credential::hash;
use towline_model::text::harmless_line;

use super::Visit;
use super::layout::listing;
use super::widgets::{action, badge, empty, pager, part, segment, time};
use crate::Result;

/// Linked, if it names a session.
fn mention(word: &str) -> Html {
    let id = word.trim_start_matches("agent:");
    html! { @if id.starts_with(SESSION_PREFIX) { a href={ "/sessions/" (segment(id)) } { (word) } } @else { (word) } }
}

pub(super) async fn tasks(
    Visit { tower, caller }: Visit,
    Tasks { status, offset }: Tasks,
) -> Result<Response> {
    let (page, status) = (part(offset)?, status.as_deref());
    let tasks = tower.db.tasks(caller.owner(), None, status, page).await?;
    let domains = tower.db.domains(caller.owner()).await?;
    let filters = html! {
        a.button.quiet href="/tasks" aria-current=[status.is_none().then_some("true")] { "all" }
        @for filter in ["open", "claimed", "completed", "failed"] {
            a.button.quiet href={ "/tasks?status=" (filter) } aria-current=[(status == Some(filter)).then_some("true")] { (filter) }
        }
    };
    let content = html! {
        form.inline data-call="POST /api/tasks" data-then="clear" {
            input name="title" required placeholder="A task for agents to claim" aria-label="A new task";
            select name="domain" aria-label="Its domain" {
                @for domain in &domains { option selected[domain.name == DEFAULT_DOMAIN] { (domain.name) } }
            }
            button.primary { "Add" }
        }
        div #tasks .rows data-live {
            @for task in &tasks { (task_row(task)) }
            @if tasks.is_empty() {
                (empty("No tasks here", html! { "Agents make, claim and complete tasks with Towline's tools. You can add one above." }))
            }
        }
        (pager(&status.map_or("/tasks?".into(), |status| format!("/tasks?status={status}&")), page, tasks.len()))
    };
    Ok(listing(&caller, "/tasks", filters, content))
}

fn task_row(task: &Task) -> Html {
    html! {
        div.row id=(task.id) {
            div.what {
                strong { (task.title) }
                @if !task.description.is_empty() { span.text { (task.description) } }
                @if let Some(news) = task.result.as_ref().or(task.progress.as_ref()) { span.text { "→ " (news) } }
                span.dim {
                    (task.domain) " · from " (mention(&task.created_by))
                    @if task.priority != 0 { " · priority " (task.priority) }
                    @if let Some(holder) = &task.holder { " · taken by " (mention(holder)) }
                }
            }
            div.facts {
                (time(&task.created_at))
                @if matches!(&*task.status, "open" | "claimed") {
                    (action(&format!("POST /api/tasks/{}/cancel", task.id), "Cancel", Some("Withdraw this task?")))
                }
            }
            (badge(&task.status))
        }
    }
}

pub(super) async fn artifacts(
    Visit { tower, caller }: Visit,
    Artifacts { offset }: Artifacts,
) -> Result<Response> {
    let page = part(offset)?;
    let artifacts = tower.db.artifacts(caller.owner(), None, page).await?;
    let size = |bytes: u64| {
        if bytes < 1024 { format!("{bytes} B") } else { format!("{} KiB", bytes.div_ceil(1024)) }
    };
    let content = html! {
        div #artifacts .rows data-live {
            @for artifact in &artifacts {
                div.row id=(artifact.id) {
                    div.what {
                        strong { (harmless_line(&artifact.name)) }
                        span.dim { (artifact.domain) " · " (size(artifact.size)) " · from " (mention(&artifact.session)) }
                    }
                    div.facts {
                        (time(&artifact.created_at))
                        a.button href={ "/api/artifacts/" (artifact.id) } download { "Download" }
                        (action(&format!("DELETE /api/artifacts/{}", artifact.id), "Delete", Some("Delete this artifact for good?")))
                    }
                }
            }
            @if artifacts.is_empty() {
                (empty("No artifacts yet", html! { "Ask an agent to publish a report or a patch, and it can be downloaded here." }))
            }
        }
        (pager("/artifacts?", page, artifacts.len()))
    };
    Ok(listing(&caller, "/artifacts", html! {}, content))
}

pub(super) async fn audit(
    Visit { tower, caller }: Visit,
    Audit { offset }: Audit,
) -> Result<Response> {
    let page = part(offset)?;
    let entries = tower.db.audit(caller.owner(), page).await?;
    let content = html! {
        div #audit .rows data-live {
            @for entry in &entries {
                div.row id={ "e" (hash(&format!("{entry:?}"))[..12]) } {
                    div.what {
                        span { strong { (entry.action) } " " span.text { (entry.detail) } }
                        span.dim { (mention(&entry.actor)) @if !entry.target.is_empty() { " · " (mention(&entry.target)) } }
                    }
                    div.facts { (time(&entry.time)) }
                }
            }
            @if entries.is_empty() { (empty("No entries here", html! { "Approvals, sign-ins and what agents report are listed here." })) }
        }
        (pager("/audit?", page, entries.len()))
    };
    Ok(listing(&caller, "/audit", html! {}, content))
}
