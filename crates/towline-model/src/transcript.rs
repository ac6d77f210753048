//! The fold from a session's events to what a person reads: who said and did what, and when.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use towline_acp::json::Json;
use towline_acp::wire::Frame;
use towline_acp::{STEERING, ToolCall, ToolCalls};

use crate::conversation::shown_text;
use crate::terminal::{Output, Screen, plain_text};
use crate::{Aside, Event, Note, RECAP_MARK, Report};

/// An agent that never finishes its calls must not fill the memory with them.
const MOST_RUNNING: usize = 1024;

/// Something that happened in a session.
#[derive(Clone, Debug)]
pub struct Happening {
    /// When it was told, to the second. Unknown for turns that npm acpx ran.
    pub time: Option<Arc<str>>,
    /// The turn that it is part of.
    pub turn: Option<Arc<str>>,
    /// What it was.
    pub step: Step,
}

/// The kinds of [`Happening`].
#[derive(Clone, Debug)]
pub enum Step {
    /// What a turn was asked.
    Prompt(String),
    /// Words put into a running turn.
    Steer(String),
    /// What the agent said, or the next piece of it.
    Reply(String),
    /// What it thought, or the next piece of that.
    Thought(String),
    /// A tool call that finished, or whose turn ended first.
    Tool(Box<ToolCall>),
    /// The agent's whole plan.
    Plan(Vec<PlanItem>),
    /// A person was asked for permission, for what has this title.
    Asked(String),
    /// That question was settled.
    Answered {
        /// What it was about.
        title: String,
        /// Whether it was allowed.
        approved: bool,
    },
    /// The turn's end.
    Ended(Box<Report>),
    /// A restart, a retry or another remark of ours.
    Notice(String),
}

/// One item of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PlanItem {
    /// What is to be done.
    pub text: String,
    /// `pending`, `in_progress` or `completed`.
    pub status: String,
}

/// Follows one session's events, in order.
#[derive(Debug, Default)]
pub struct Transcript {
    /// Whether each has been told of.
    tools: ToolCalls<bool>,
    running: IndexMap<Arc<str>, ToolCall>,
    time: Option<Arc<str>>,
    turn: Option<Arc<str>>,
    /// A retry sends the prompt again.
    prompted: bool,
    /// The side log's account of the open turn, which says more than the journal's.
    report: Option<Report>,
    agent_died: bool,
    /// Kept up only if a viewer has set it.
    pub screen: Option<Screen>,
}

impl Transcript {
    /// The tool calls that have begun and not finished.
    pub fn running(&self) -> impl Iterator<Item = &ToolCall> {
        self.running.values()
    }

    /// Adds what `event`, which is part of `turn`, tells. Text joins the last of `told` if it
    /// continues that, so take everything out to stream, or all but the last to get it whole.
    pub fn take(&mut self, event: Event, turn: Option<&str>, told: &mut Vec<Happening>) {
        if !matches!(event, Event::Aside(_)) && self.turn.as_deref() != turn {
            self.turn = turn.map(Arc::from);
        }
        match event {
            Event::TurnStarted => (self.time, self.prompted) = (None, false),
            Event::Message(frame) => self.take_frame(&frame, told),
            Event::TurnResult(result) => {
                self.give_up_on_tools(told);
                let report = self.report.take().unwrap_or_else(|| Report::from(&*result));
                self.tell(Step::Ended(Box::new(report)), told);
                self.turn = None;
            }
            Event::Aside(aside) => self.take_aside(*aside, told),
        }
    }

    /// Tells of the calls that are still open.
    pub fn give_up_on_tools(&mut self, told: &mut Vec<Happening>) {
        for call in std::mem::take(&mut self.running).into_values() {
            self.tell(Step::Tool(call.into()), told);
        }
    }

    fn tell(&self, step: Step, told: &mut Vec<Happening>) {
        told.push(Happening { time: self.time.clone(), turn: self.turn.clone(), step });
    }

    fn take_frame(&mut self, frame: &Frame, told: &mut Vec<Happening>) {
        let params = frame.params();
        if frame.is("session/update") {
            self.take_update(params.get("update"), told);
        } else if frame.is("session/prompt") {
            // An import's history has no markers between its turns.
            if !std::mem::replace(&mut self.prompted, true) || self.turn.is_none() {
                self.tell(Step::Prompt(prompt_text(params.get("prompt"))), told);
            }
        } else if frame.is(STEERING) {
            self.tell(Step::Steer(prompt_text(params.get("prompt"))), told);
        } else if let Some(output) = Output::of(frame) {
            self.take_output(&output, told);
        }
    }

    fn take_output(&mut self, output: &Output, told: &mut Vec<Happening>) {
        match &mut self.screen {
            Some(screen) => drop(screen.take(output)),
            // What a program writes in a turn is also that turn's reply.
            None if self.turn.is_some() || output.drawn || output.data.is_empty() => {}
            None => match (told.last_mut(), plain_text(&output.data)) {
                (Some(Happening { step: Step::Reply(text), turn: None, .. }), more) => {
                    *text += &more
                }
                (_, text) => self.tell(Step::Reply(text), told),
            },
        }
    }

    #[inline]
    fn take_update(&mut self, update: Json<'_>, told: &mut Vec<Happening>) {
        let kind = update.get("sessionUpdate");
        let thinking = kind.is("agent_thought_chunk");
        if thinking || kind.is("agent_message_chunk") {
            let content = update.get("content");
            let last = told.last_mut().filter(|last| last.turn == self.turn);
            match (last.map(|last| &mut last.step), thinking) {
                (Some(Step::Reply(text)), false) | (Some(Step::Thought(text)), true) => {
                    push_block(content, text);
                }
                _ => {
                    let mut text = String::new();
                    push_block(content, &mut text);
                    if !text.is_empty() {
                        self.tell(
                            if thinking { Step::Thought(text) } else { Step::Reply(text) },
                            told,
                        );
                    }
                }
            }
        } else if kind.is("tool_call") || kind.is("tool_call_update") {
            self.take_tool(update, kind.is("tool_call"), told);
        } else if kind.is("plan") {
            let items = update.get("entries").items().map(|entry| {
                let field = |key| entry.get(key).string().unwrap_or_default();
                PlanItem { text: field("content"), status: field("status") }
            });
            self.tell(Step::Plan(items.collect()), told);
        }
    }

    fn take_tool(&mut self, update: Json<'_>, announced: bool, told: &mut Vec<Happening>) {
        // Some agents use an id again once its call is over.
        let (call, was_told) =
            if announced { self.tools.apply_request(update) } else { self.tools.apply(update) };
        if *was_told {
            return;
        }
        if call.is_finished() {
            *was_told = true;
            self.running.shift_remove(&call.id);
            let step = Step::Tool(Box::new(call.clone()));
            self.tell(step, told);
        } else {
            self.running.insert(call.id.clone(), call.clone());
            if self.running.len() > MOST_RUNNING {
                self.give_up_on_tools(told);
            }
        }
    }

    fn take_aside(&mut self, aside: Aside, told: &mut Vec<Happening>) {
        self.time = Some(aside.time.into());
        let step = match aside.note {
            Note::Asked { title, .. } => Step::Asked(title),
            Note::Answered { title, approved, .. } => Step::Answered { title, approved },
            Note::Notice { text } => Step::Notice(text),
            Note::Retrying(retry) => Step::Notice(retry.to_string()),
            Note::Ended { report, unsent } => {
                let turn: Option<Arc<str>> = aside.request_id.map(Arc::from);
                let mut tell = |step| {
                    told.push(Happening { time: self.time.clone(), turn: turn.clone(), step });
                };
                if let Some(prompt) = unsent {
                    tell(Step::Prompt(prompt_text(towline_acp::json::JsonBuf::of(&prompt).json())));
                }
                match turn == self.turn {
                    true => self.report = Some(report),
                    false => tell(Step::Ended(Box::new(report))),
                }
                return;
            }
            Note::AgentEnded { code, signal, expected: false } => {
                self.agent_died = true;
                Step::Notice(match (signal, code) {
                    (Some(signal), _) => format!("the agent was ended by {signal}"),
                    (None, Some(code)) => format!("the agent exited with code {code}"),
                    (None, None) => "the agent went away".into(),
                })
            }
            Note::AgentStarted { resumed, .. } if std::mem::take(&mut self.agent_died) => {
                let session = if resumed { "the same" } else { "a new" };
                Step::Notice(format!("the agent was restarted, in {session} ACP session"))
            }
            _ => return,
        };
        self.tell(step, told);
    }
}

/// A prompt's content blocks as text, without a recap.
pub fn prompt_text(blocks: Json<'_>) -> String {
    let mut text = String::new();
    for block in blocks.items().filter(|block| !block.get("_meta").get(RECAP_MARK).exists()) {
        text.push_str(if text.is_empty() { "" } else { "\n" });
        push_block(block, &mut text);
    }
    text
}

#[inline]
fn push_block(block: Json<'_>, out: &mut String) {
    match block.get("text").present().or_else(|| shown_text(block)) {
        Some(text) => text.push_to(out),
        None => out.extend(block.get("type").str().map(|kind| format!("[{kind}]"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn update(update: Value) -> Event {
        let frame =
            json!({"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}});
        Event::Message(Frame::parse(frame.to_string().into()).unwrap())
    }

    fn say(text: &str) -> Event {
        update(json!({"sessionUpdate": "agent_message_chunk", "content": {"text": text}}))
    }

    fn tool(kind: &str, title: Option<&str>, status: &str) -> Event {
        update(json!({"sessionUpdate": kind, "toolCallId": "1", "title": title, "status": status}))
    }

    #[test]
    fn chunks_are_joined_and_each_call_is_told_once() {
        let events = [
            say("hal"),
            say("yard"),
            tool("tool_call", Some("first"), "pending"),
            tool("tool_call_update", None, "completed"),
            tool("tool_call_update", None, "completed"),
            tool("tool_call", Some("second"), "pending"),
            Event::TurnResult(Box::new(Report::withdrawn().result())),
        ];
        let (mut transcript, mut told) = (Transcript::default(), Vec::new());
        events.into_iter().for_each(|event| transcript.take(event, Some("t"), &mut told));
        let words = told.iter().map(|happening| match &happening.step {
            Step::Reply(text) => text.clone(),
            Step::Tool(call) => format!("{} {}", call.label(), call.is_finished()),
            Step::Ended(report) => report.stop_reason.clone(),
            other => panic!("{other:?}"),
        });
        assert_eq!(
            words.collect::<Vec<_>>(),
            ["halyard", "first true", "second false", "cancelled"]
        );
    }
}
