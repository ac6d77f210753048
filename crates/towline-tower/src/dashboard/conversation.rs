//! A session's events as the blocks of a page. No I/O.
//!
//! A block's id sorts as the event that began it does. So a page that comes back to some cursor can
//! tell which of its blocks are about to be sent again.

use std::collections::BTreeMap;

use maud::{Html, html};
use towline_acp::ToolCall;
use towline_model::shown::{self, Line};
use towline_model::text::{cut, head, inline};
use towline_model::{Cursor, Event, Happening, Note, Placed, Report, Step, Transcript};

use super::{markdown, widgets};

/// A growing block is sent whole each time, so text is cut at a paragraph about this often.
const PASSAGE: usize = 4 << 10;
/// And anywhere, if it has none.
const LONGEST_PASSAGE: usize = 64 << 10;
/// Of one prompt, or one piece of a reply.
const LONGEST_TEXT: usize = 1 << 20;
const MOST_LINES: usize = 400;
const LONGEST_LINE: usize = 2000;
/// A diff up to this long starts unfolded.
const SHORT_DIFF: usize = 40;

#[derive(Default)]
pub(super) struct Conversation {
    transcript: Transcript,
    /// Those that are new or have changed.
    blocks: BTreeMap<String, Html>,
    open: Option<Passage>,
    /// The block of this turn's plan, which later ones replace.
    plan: Option<String>,
    cursor: Cursor,
    /// How many blocks the latest event has begun.
    begun: usize,
    /// Reading from here gives the same blocks again.
    pub(super) resume: Cursor,
}

struct Passage {
    id: String,
    thought: bool,
    text: String,
    /// Its length when a place to cut it was last looked for.
    examined: usize,
    changed: bool,
}

/// Sorts after the id of every block that began up to `cursor`, and before all others.
pub(super) fn mark(cursor: Cursor) -> String {
    id(cursor, "~")
}

fn id(cursor: Cursor, rest: impl std::fmt::Display) -> String {
    format!("b{:012}-{:06}-{rest}", cursor.sequence, cursor.asides)
}

impl Conversation {
    pub(super) fn after(cursor: Cursor) -> Self {
        Self { cursor, resume: cursor, ..Self::default() }
    }

    pub(super) fn take(&mut self, Placed { cursor, turn, event }: Placed) {
        if matches!(event, Event::TurnStarted) {
            self.close();
            (self.plan, self.resume) = (None, self.cursor);
        }
        let resumed = matches!(&event, Event::Aside(aside) if matches!(aside.note, Note::AgentStarted { resumed: true, .. }));
        let mut told = Vec::new();
        (self.cursor, self.begun) = (cursor, 0);
        self.transcript.take(event, turn.as_deref(), &mut told);
        // The transcript tells of it only if it saw the death, which may be on an earlier page, or have been the owner's.
        if resumed {
            let step = Step::Notice("the agent was restarted, in the same ACP session".into());
            told = vec![Happening { time: None, turn: None, step }];
        }
        told.into_iter().for_each(|happening| self.add(happening));
    }

    /// The blocks that are new or have changed since this was last called.
    pub(super) fn changes(&mut self) -> Html {
        self.render_open();
        html! { @for block in std::mem::take(&mut self.blocks).into_values() { (block) } }
    }

    pub(super) fn running(&self) -> Html {
        html! {
            @for (index, call) in self.transcript.running().take(20).enumerate() { (tool(&format!("running-{index}"), call, true)) }
        }
    }

    fn next_id(&mut self) -> String {
        self.begun += 1;
        id(self.cursor, format_args!("{:04}", self.begun))
    }

    fn add(&mut self, Happening { time, step, .. }: Happening) {
        let id = match &step {
            Step::Reply(text) => return self.flow(text, false),
            Step::Thought(text) => return self.flow(text, true),
            // An open question is shown whole, and a settled one by its answer.
            Step::Asked(_) => return,
            Step::Plan(_) => {
                let id = self.plan.take().unwrap_or_else(|| self.next_id());
                self.plan.insert(id).clone()
            }
            _ => self.next_id(),
        };
        self.close();
        let block = html! {
            @match &step {
                Step::Prompt(text) | Step::Steer(text) => div.prompt id=(id) {
                    div.text { (cut(text, LONGEST_TEXT)) }
                    span.dim { @if matches!(step, Step::Steer(_)) { "steered " } @if let Some(time) = &time { (widgets::time(time)) } }
                },
                Step::Tool(call) => (tool(&id, call, false)),
                Step::Plan(items) => section.plan id=(id) {
                    h3 { "Plan" }
                    ul { @for item in items { li data-state=(item.status) { (item.text) } } }
                },
                Step::Answered { title, approved } => p.remark id=(id) data-state=(if *approved { "approved" } else { "failed" }) {
                    @if *approved { "Approved: " } @else { "Not approved: " } (inline(title, 300))
                },
                Step::Notice(text) => p.remark id=(id) data-state="restarting" { (cut(text, 4000)) },
                Step::Ended(report) => (ending(&id, report)),
                Step::Reply(_) | Step::Thought(_) | Step::Asked(_) => {}
            }
        };
        self.blocks.insert(id, block);
    }

    fn flow(&mut self, text: &str, thought: bool) {
        if self.open.as_ref().is_some_and(|open| open.thought != thought) {
            self.close();
        }
        let shown = head(text, LONGEST_TEXT);
        let mut rest = shown;
        while !rest.is_empty() {
            let piece = head(rest, PASSAGE);
            rest = &rest[piece.len()..];
            self.append(piece, thought);
        }
        if shown.len() < text.len() {
            self.append("\n\n… `towline logs` has the rest.\n\n", thought);
        }
    }

    fn append(&mut self, piece: &str, thought: bool) {
        let mut open = self.open.take().unwrap_or_else(|| self.passage(thought, String::new()));
        (open.text, open.changed) = (open.text + piece, true);
        let mut rest = None;
        if open.text.len() >= open.examined + PASSAGE {
            open.examined = open.text.len();
            rest = match markdown::last_break(&open.text) {
                (Some(at), _) if !thought => Some(open.text.split_off(at)),
                (_, fence) if open.text.len() > LONGEST_PASSAGE => {
                    let fence = fence.map_or_default(|fence| format!("{}\n", head(fence, 16)));
                    let line = open
                        .text
                        .rfind('\n')
                        .map(|at| at + 1)
                        .filter(|at| open.text.len() - at < PASSAGE);
                    Some(fence + &open.text.split_off(line.unwrap_or(open.text.len())))
                }
                _ => None,
            };
        }
        self.open = Some(open);
        if let Some(rest) = rest {
            self.close();
            self.open = Some(self.passage(thought, rest));
        }
    }

    fn passage(&mut self, thought: bool, text: String) -> Passage {
        Passage { id: self.next_id(), thought, examined: text.len(), text, changed: true }
    }

    fn close(&mut self) {
        self.render_open();
        self.open = None;
    }

    fn render_open(&mut self) {
        let Some(Passage { id, thought, text, changed: changed @ true, .. }) = &mut self.open
        else {
            return;
        };
        *changed = false;
        let block = html! {
            @if *thought {
                details.thought id=(id) { summary { "Thought" span.dim { (inline(text, 90)) } } div.prose { (markdown::render(text)) } }
            } @else {
                div.prose id=(id) { (markdown::render(text)) }
            }
        };
        self.blocks.insert(id.clone(), block);
    }
}

fn tool(id: &str, call: &ToolCall, running: bool) -> Html {
    let lines = shown::details(call);
    let count = |kind| lines.iter().filter(|(line, _)| *line == kind).count();
    let (added, removed) = (count(Line::Added), count(Line::Removed));
    let state = match call.raw_status.as_deref() {
        Some(state @ ("completed" | "failed")) => state,
        _ if running => "working",
        _ => "unfinished",
    };
    let headline = html! {
        code { (cut(&shown::headline(call), LONGEST_LINE)) }
        @if added + removed > 0 { span.added { "+" (added) } span.removed { "−" (removed) } }
        @if matches!(state, "failed" | "unfinished") { span.dim { (state) } }
    };
    let unfolded =
        state == "failed" || !running && added + removed > 0 && lines.len() <= SHORT_DIFF;
    html! {
        @if lines.is_empty() {
            div.tool id=(id) data-state=(state) { div.headline { (headline) } }
        } @else {
            details.tool id=(id) data-state=(state) open[unfolded] {
                summary.headline { (headline) }
                (widgets::lines(&lines, MOST_LINES, LONGEST_LINE))
            }
        }
    }
}

fn ending(id: &str, report: &Report) -> Html {
    html! {
        div.ending id=(id) data-state=(report.status()) {
            @if let Some(fault) = report.fault() {
                p.remark data-state="failed" { "Failed: " (cut(&fault.message, 4000)) }
            } @else if report.was_cancelled() {
                p.remark data-state="cancelled" { "Cancelled" }
            }
            @for doubt in report.doubts().filter(|_| report.failure.is_none()) { p.remark data-state="restarting" { (doubt) } }
        }
    }
}
