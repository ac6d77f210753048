//! The parts that several pages have.

use maud::{Html, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use towline_model::api::{Session, is_governance};
use towline_model::shown::{self, Line};
use towline_model::text::{cut, harmless_line};
use towline_model::{Approval, Spend, money};

use crate::Result;
use crate::db::Page;

const PAGE_LENGTH: u32 = 100;

/// For a part of a path, which a node may have chosen.
pub(super) fn segment(word: &str) -> impl std::fmt::Display {
    utf8_percent_encode(word, NON_ALPHANUMERIC)
}

/// The script shows it in the reader's zone.
pub(super) fn time(moment: &str) -> Html {
    html! { time datetime=(moment) { (moment.replace('T', " ").get(..16).unwrap_or_default()) } }
}

pub(super) fn badge(word: &str) -> Html {
    html! { span.badge data-state=(word) { (word) } }
}

pub(super) fn title(session: &Session) -> &str {
    session.title.as_deref().unwrap_or(&session.id)
}

/// `asks` counts the tower's own questions, of which its node knows nothing.
pub(super) fn state(session: &Session, asks: bool) -> &'static str {
    match () {
        () if session.ended_at.is_some() => "terminated",
        () if !session.node_online => "away",
        () if asks => "waiting",
        () => session.status.state.name(),
    }
}

/// A sum that some turns are missing from is only the least that it can be.
pub(super) fn at_least(known: Option<String>, missing: u64) -> Option<String> {
    known.map(|sum| if missing > 0 { format!("≥{sum}") } else { sum })
}

pub(super) fn cost(spend: &Spend) -> Option<String> {
    at_least(money(&spend.costs), spend.turns_without_cost)
}

pub(super) fn empty(what: &str, help: Html) -> Html {
    html! { div #empty .empty { h2 { (what) } p { (help) } } }
}

/// A button that calls a route, after asking `question` if there is one.
pub(super) fn action(call: &str, label: &str, question: Option<&str>) -> Html {
    html! { form data-call=(call) data-confirm=[question] { button.danger[question.is_some()] { (label) } } }
}

pub(super) fn part(offset: Option<u32>) -> Result<Page> {
    Page::new(Some(PAGE_LENGTH), offset)
}

/// `start` ends in `?` or `&`.
pub(super) fn pager(start: &str, page: Page, shown: usize) -> Html {
    html! {
        div #pager .pager data-live {
            @if page.offset > 0 {
                a #previous .button href={ (start) "offset=" ((page.offset - page.limit).max(0)) } { "Previous" }
            }
            @if shown as i64 == page.limit {
                a #next .button href={ (start) "offset=" (page.offset + page.limit) } { "Next" }
            }
        }
    }
}

/// Up to `most` of them, each within `longest`.
pub(super) fn lines(lines: &[(Line, String)], most: usize, longest: usize) -> Html {
    let class = |line: Line| match line {
        Line::Command => "command",
        Line::Argument => "argument",
        Line::Context => "context",
        Line::Removed => "removed",
        Line::Added => "added",
    };
    html! {
        @if !lines.is_empty() {
            pre.lines tabindex="0" {
                @for (kind, text) in lines.iter().take(most) { span class=(class(*kind)) { (cut(text, longest)) "\n" } }
                @if lines.len() > most {
                    span.context { "… " (lines.len() - most) " more lines, which `towline logs --full` shows" }
                }
            }
        }
    }
}

/// All that it asks, with nothing cut. `from` is given where other sessions' are shown too.
pub(super) fn question(approval: &Approval, from: Option<&Session>) -> Html {
    let (route, asked) =
        (format!("POST /api/approvals/{}", segment(&approval.id)), approval.question());
    let is_command =
        towline_model::tool::command(asked.call.input.json()).as_ref() == Some(&approval.title);
    // The two buttons stand for the first of each of these kinds.
    let usual = ["allow_once", "reject_once"]
        .map(|kind| asked.options.iter().find(|option| option.kind == kind));
    let others = asked.options.iter().filter(|option| !usual.contains(&Some(option)));
    html! {
        article.question id={ "q-" (approval.id) } {
            header {
                h3 { @if is_command { "Run this command?" } @else { (harmless_line(&approval.title)) } }
                span.dim {
                    @if is_governance(&approval.id) { "request for approval · " }
                    @if let Some(session) = from { a href={ "/sessions/" (session.id) } { (title(session)) } " on " (session.node_name) " · " }
                    (time(&approval.asked_at))
                }
            }
            (lines(&shown::question(approval), usize::MAX, usize::MAX))
            div.actions {
                form data-call={ (route) "/approve" } { button.primary { "Approve" } }
                form data-call={ (route) "/reject" } { button { "Deny" } }
                @for option in others {
                    form data-call={ (route) "/approve" } {
                        input type="hidden" name="option" value=(option.id);
                        button { (harmless_line(&option.name)) }
                    }
                }
            }
        }
    }
}
