//! The page of one session.

use axum::response::{IntoResponse, Response};
use maud::{Html, html};
use serde_json::Value;
use towline_model::api::pages::{self, Earlier};
use towline_model::api::{Detail, Session};
use towline_model::text::inline;
use towline_model::{Cursor, State};

use super::conversation::Conversation;
use super::widgets::{self, action, badge};
use super::{Visit, layout};
use crate::Result;
use crate::viewers::{Seen, Watch};

/// A part of a long history has whole turns, up to about so many of them and of events.
const TURNS: u64 = 20;
const EVENTS: u64 = 2000;
/// One turn is cut only if it has more events than this.
const LONGEST_TURN: u64 = 6000;

/// The part of the conversation that ends at `end`, and where it starts.
async fn part(visit: &Visit, session: &Session, end: Cursor) -> Result<(Conversation, Cursor)> {
    let starts = visit.tower.db.turn_starts(&session.id, end.sequence, TURNS).await?;
    let within = |most: u64| move |start: &&u64| end.sequence - **start <= most;
    let turn = starts.iter().rfind(within(EVENTS)).or(starts.first().filter(within(LONGEST_TURN)));
    let sequence = match turn {
        // What comes before the first turn is not worth a part of its own.
        Some(first) if *first < 100 && (starts.len() as u64) < TURNS && turn == starts.last() => 0,
        Some(start) => start - 1,
        None => end.sequence.saturating_sub(EVENTS),
    };
    let start = Cursor { sequence, asides: 0 };
    let mut conversation = Conversation::after(start);
    let mut watch = Watch::new(visit.tower.clone(), visit.caller.clone(), session.clone(), start);
    while watch.cursor < end {
        match watch.next().await? {
            Seen::Events(seen, batch) => {
                batch
                    .events(seen)
                    .take_while(|placed| placed.cursor <= end)
                    .for_each(|placed| conversation.take(placed));
            }
            Seen::Heartbeat => {}
            Seen::Standing(_) | Seen::Over => break,
        }
    }
    Ok((conversation, start))
}

fn more(session: &Session, start: Cursor) -> Html {
    html! {
        @if start.sequence > 0 {
            button #earlier .quiet data-path={ "/sessions/" (session.id) "/earlier?cursor=" (start.encode(&session.id)) } {
                "Show earlier"
            }
        }
    }
}

pub(super) async fn earlier(visit: Visit, Earlier { id, cursor }: Earlier) -> Result<Response> {
    let session = visit.tower.db.session(visit.caller.owner(), &id).await?.detail.session;
    let (mut conversation, start) =
        part(&visit, &session, Cursor::decode(&cursor, &session.id)?).await?;
    Ok(html! { (more(&session, start)) (conversation.changes()) }.into_response())
}

pub(super) async fn page(
    visit: Visit,
    pages::Conversation { id }: pages::Conversation,
) -> Result<Response> {
    let snapshot = visit.tower.snapshot(visit.caller.owner(), &id).await?;
    let (detail, session) = (&snapshot.detail, &snapshot.detail.session);
    let (body, resume) = if session.terminal {
        (terminal(), None)
    } else {
        let (mut conversation, start) = part(&visit, session, snapshot.end).await?;
        let body = html! {
            div.conversation {
                div #blocks role="log" aria-live="off" { (more(session, start)) (conversation.changes()) }
                p.unspoken.dim { "Nothing has been said yet." }
                div #running data-live { (conversation.running()) }
            }
        };
        (body, Some(conversation.resume.encode(&session.id)))
    };
    let main = html! {
        div #session .session.hosted[session.terminal] data-id=(session.id) data-node=(session.node_id) data-resume=[resume] {
            (status(detail))
            (body)
            (questions(detail))
            footer {
                form #composer {
                    textarea name="message" rows="1" aria-label="Prompt" enterkeyhint="send"
                        placeholder=(if session.terminal { "A line to type" } else { "Write to the agent" }) {}
                    div.actions {
                        button #send .primary { span.when-idle { "Send" } span.when-busy { "Queue" } }
                        @if !session.terminal {
                            button #steer .when-busy title="Put this into the running turn" { "Steer" }
                            button #cancel .when-busy type="button" title="Cancel the running turn" { "Cancel" }
                        }
                    }
                }
                (controls(detail))
            }
        }
    };
    Ok(layout::page(&visit.caller, "/", widgets::title(session), main))
}

fn terminal() -> Html {
    let keys = [
        ("Escape", "Esc"),
        ("Tab", "Tab"),
        ("Interrupt", "Ctrl-C"),
        ("ArrowUp", "↑"),
        ("ArrowDown", "↓"),
        ("ArrowLeft", "←"),
        ("ArrowRight", "→"),
    ];
    html! {
        div #terminal .terminal.f256.g257 {
            div #screen data-live {}
            textarea #keys aria-label="Terminal. Control and right bracket leaves it." autocapitalize="off" autocomplete="off" autocorrect="off" spellcheck="false" {}
        }
        div.actions.keypad {
            @for (key, label) in keys { button data-key=(key) aria-label=(key) { (label) } }
            span.dim { "Ctrl-] leaves the terminal" }
        }
    }
}

pub(super) fn status(Detail { session, standing, .. }: &Detail) -> Html {
    let (state, busy) =
        (widgets::state(session, !standing.approvals.is_empty()), session.status.turn.is_some());
    html! {
        header #status data-live {
            div #about data-busy[busy] data-turn=[&session.status.turn] data-ended[session.ended_at.is_some()] {
                a.back href="/" aria-label="All sessions" { "‹" }
                div.what {
                    h1 { (widgets::title(session)) }
                    span.dim {
                        (session.runtime_kind) " · " (session.node_name) ":" (session.workspace_path)
                        @if let Some(cost) = widgets::cost(&session.spend) { " · " (cost) }
                    }
                }
                (badge(state))
                @if session.ended_at.is_none() {
                    (action(&format!("POST /api/ai/sessions/{}/stop", session.id), "Stop", Some("End this session for good? Its history stays.")))
                }
            }
            @if state == "away" {
                p #away .remark data-state="restarting" { "Its node is not linked to the tower. This is the last that was heard." }
            }
            @if let Some(error) = &session.status.error {
                p #error .remark data-state=(if session.status.state == State::Failed { "failed" } else { "restarting" }) { (inline(error, 600)) }
            }
        }
    }
}

pub(super) fn questions(Detail { session, standing, .. }: &Detail) -> Html {
    html! {
        div #questions .stack data-live {
            @for approval in &standing.approvals { (widgets::question(approval, None)) }
            @for prompt in &standing.queue {
                form.queued id={ "t-" (prompt.id) } data-call={ "POST /api/ai/sessions/" (session.id) "/cancel" } {
                    (badge("queued"))
                    span.text { (inline(&prompt.text, 300)) }
                    input type="hidden" name="turn_id" value=(prompt.id);
                    button.quiet { "Remove" }
                }
            }
        }
    }
}

/// The agent's options. Choosing one does nothing until it is confirmed, since a mode can stop it asking.
pub(super) fn controls(Detail { session, standing, .. }: &Detail) -> Html {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let choices = |option: &Value| -> Vec<(String, String)> {
        if option["currentValue"].is_boolean() {
            return vec![("true".into(), "On".into()), ("false".into(), "Off".into())];
        }
        let flat = list(&option["options"]).into_iter().flat_map(|choice| {
            if choice["options"].is_array() { list(&choice["options"]) } else { vec![choice] }
        });
        flat.map(|choice| {
            (text(&choice["value"]), text(choice.get("name").unwrap_or(&choice["value"])))
        })
        .collect()
    };
    let mut options = list(&standing.options);
    options.sort_by_key(|option| (option["id"] != "mode", option["id"] != "model"));
    html! {
        div #controls data-live {
            @for option in options {
                @let (key, current, choices) = (text(&option["id"]), text(&option["currentValue"]), choices(&option));
                form.control id={ "o-" (key) } data-call={ "POST /api/ai/sessions/" (session.id) "/settings" } {
                    input type="hidden" name="key" value=(key);
                    label {
                        span.dim { (option["name"].as_str().unwrap_or(&key)) }
                        select name="value" {
                            @if choices.iter().all(|(value, _)| *value != current) { option value=(current) selected { (current) } }
                            @for (value, name) in &choices { option value=(value) selected[*value == current] { (name) } }
                        }
                    }
                    button.primary { "Apply" }
                }
            }
        }
    }
}
