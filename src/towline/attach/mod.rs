//! `attach`: a live conversation in the terminal.

mod editor;
mod screen;
mod terminal;

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use crossterm::event::Event;
use editor::{Action, Editor};
use screen::Screen;
use textwrap::core::display_width;
use towline_client::{Feed, From, Session};
use towline_model::text::inline;
use towline_model::{
    Approval, Decision, Failure, Happening, Order, Sending, Standing, State, Status, Step, tool,
};
use towline_process::Interrupts;

use super::Context;
use super::logs::{self, End, Printer};
use super::show::{self, Layout, Page, SPINNER, Tone};
use crate::consent;
use crate::exit::cannot_print;

const RECENT_TURNS: u32 = 5;
const RECENT_LINES: usize = 300;
const EDITOR_ROWS: usize = 6;
const FRAME: Duration = Duration::from_millis(100);

/// Without a terminal it prints as `logs -f` does, up to the end of `turn` if there is one.
pub(super) async fn run(
    context: &Context,
    session: &Session,
    turn: Option<String>,
) -> Result<u8, Failure> {
    if !consent::stdin_is_terminal()
        || !std::io::stdout().is_terminal()
        || show::is_dumb()
        || context.json
    {
        let from = match &turn {
            Some(turn) => From::Cursor(session.find_turn(turn).await?.1),
            None => From::Turns(RECENT_TURNS),
        };
        let end = turn.map_or(End::Session, End::Turn);
        return logs::print(session.feed(from, true).await?, Printer::new(context, false), end)
            .await;
    }
    if session.has_terminal() {
        return terminal::run(context, session).await;
    }
    let mut seat = Seat {
        context,
        session,
        feed: session.feed(From::Turns(RECENT_TURNS), true).await?,
        page: Page::new(context.paint, Layout::Screen { width: Screen::size().0 }),
        finished: String::new(),
        editor: Editor::default(),
        status: Status::default(),
        since: Instant::now(),
        questions: Vec::new(),
        shown: None,
        answering: None,
        hint: None,
    };
    let mut screen = Screen::open().map_err(cannot_print)?;
    let stayed = seat.stay(&mut screen).await;
    seat.page.end_flow(&mut seat.finished);
    let finished = seat.finished + &farewell(context, session, seat.status.state);
    let _ = screen.draw(&finished, &[], (0, 0));
    stayed.map(|()| 0)
}

fn farewell(context: &Context, session: &Session, state: State) -> String {
    let text = match state {
        State::Terminated => format!("{} has ended", session.label()),
        _ => format!("detached; `towline attach {}` returns", session.label()),
    };
    context.paint.line(Tone::Dim, &text) + "\n"
}

struct Seat<'a> {
    context: &'a Context,
    session: &'a Session,
    feed: Feed<'a>,
    page: Page,
    /// Lines that have yet to be drawn.
    finished: String,
    editor: Editor,
    status: Status,
    /// When the status last changed.
    since: Instant,
    questions: Vec<Approval>,
    /// The question that is on the screen.
    shown: Option<String>,
    /// The question that was showing when the line was begun. Only that one can it answer.
    answering: Option<String>,
    hint: Option<&'static str>,
}

impl Seat<'_> {
    async fn stay(&mut self, screen: &mut Screen) -> Result<(), Failure> {
        let mut interrupts = Interrupts::catch().map_err(Failure::runtime)?;
        self.introduce().await?;
        let (mut owned, mut stale) = (None, true);
        loop {
            let (over, before) = (self.feed.is_over(), self.feed.cursor());
            let mut told = Vec::new();
            let more = self.feed.read(&mut told).await?;
            told.iter().for_each(|happening| self.page.add(happening, &mut self.finished));
            let is_text =
                |happening: &Happening| matches!(happening.step, Step::Reply(_) | Step::Thought(_));
            let moved = self.feed.cursor() != before;
            stale |= moved
                && (told.is_empty() || !told.iter().all(is_text) || self.feed.cursor().asides > 0);
            stale |= owned.replace(self.feed.is_owned()) != owned || self.feed.is_remote();
            if stale && !more || over {
                self.refresh().await?;
                stale = false;
            }
            if over && !more {
                return Ok(());
            }
            // A burst of keys is drawn once.
            if screen.events.is_empty() {
                let (rows, cursor) = self.rows();
                screen
                    .draw(&std::mem::take(&mut self.finished), &rows, cursor)
                    .map_err(cannot_print)?;
                self.shown = self.questions.first().map(|question| question.id.clone());
            }
            let moving = matches!(self.status.state, State::Working | State::Restarting);
            tokio::select! {
                biased;
                _ = interrupts.next() => return Ok(()),
                event = screen.events.recv() => match event {
                    Some(event) if self.key(&event).await => stale |= self.editor.is_empty(),
                    _ => return Ok(()),
                },
                () = tokio::task::yield_now(), if more => {}
                () = self.news(owned == Some(true)) => {}
                () = tokio::time::sleep(FRAME), if moving => stale |= self.status.state == State::Restarting,
            }
        }
    }

    /// With no owner nothing is announced, and looking ten times a second should not redraw.
    async fn news(&mut self, was_owned: bool) {
        self.feed.changed().await;
        while !was_owned && !self.feed.is_announced() {
            self.feed.changed().await;
        }
    }

    /// A heading, and the end of what has happened so far.
    async fn introduce(&mut self) -> Result<(), Failure> {
        let (paint, mut lines, mut skipped) = (self.context.paint, VecDeque::new(), false);
        let (mut told, mut text, mut more) = (Vec::new(), String::new(), true);
        while more {
            more = self.feed.read(&mut told).await?;
            told.drain(..).for_each(|happening| self.page.add(&happening, &mut text));
            lines.extend(std::mem::take(&mut text).split_inclusive('\n').map(str::to_owned));
            skipped |= lines.drain(..lines.len().saturating_sub(RECENT_LINES)).count() > 0;
        }
        let agent = self.context.host.agent_names()?(&self.session.agent);
        let about = format!(
            " · {} · {}",
            inline(&agent, 40),
            show::place_on(self.session.node(), &self.session.cwd)
        );
        self.finished =
            paint.line(Tone::Bold, self.session.label()) + &paint.line(Tone::Dim, &about) + "\n";
        if skipped || self.feed.skipped_any() {
            self.finished += &(paint.line(
                Tone::Dim,
                &format!("… `towline logs {}` has the rest", self.session.label()),
            ) + "\n");
        }
        self.finished.push('\n');
        self.finished.extend(lines);
        Ok(())
    }

    async fn refresh(&mut self) -> Result<(), Failure> {
        let Standing { status, approvals: open, .. } = self.feed.standing().await?;
        if status.turn != self.status.turn {
            self.since = Instant::now();
        }
        if let Some(error) = status
            .error
            .as_ref()
            .filter(|_| status.error != self.status.error && status.state != State::Failed)
        {
            self.say(Tone::Yellow, error);
        }
        // One at a time, so that the one to be answered is the last on the screen.
        if let Some(first) = open
            .first()
            .filter(|first| self.questions.first().is_none_or(|shown| shown.id != first.id))
        {
            // A command that is its own title is shown once, below.
            let is_command =
                tool::command(first.question().call.input.json()).as_ref() == Some(&first.title);
            let title = crate::console::harmless_line(if is_command {
                "Run this command?"
            } else {
                &first.title
            });
            self.page.block(None, (Tone::Yellow, "?"), (Tone::Bold, &title), &mut self.finished);
            show::question(self.context.paint, first)
                .iter()
                .for_each(|line| self.page.under(line, &mut self.finished));
            self.page.previewed.insert(first.question().call.id);
        }
        (self.status, self.questions) = (status, open);
        Ok(())
    }

    fn say(&mut self, tone: Tone, text: &str) {
        self.page.block(None, (tone, "!"), (tone, text), &mut self.finished);
    }

    /// Returns whether to stay.
    async fn key(&mut self, event: &Event) -> bool {
        self.page.layout = Layout::Screen { width: Screen::size().0 };
        if self.editor.is_empty() {
            self.answering.clone_from(&self.shown);
        }
        self.hint = None;
        let done = match self.editor.handle(event) {
            None => Ok(()),
            Some(Action::Detach) => return false,
            Some(Action::Cancel) => self.session.order(Order::Cancel(None)).await.map(|done| {
                self.hint = Some(if done.cancelled {
                    "cancelling"
                } else {
                    "nothing to cancel; ^D detaches"
                });
            }),
            Some(Action::Send(text)) => match self.answering.take().zip(self.decision(&text)) {
                Some((id, decision)) => {
                    self.session.order(Order::Answer(id, decision)).await.map(drop)
                }
                None => self.send(text, false).await,
            },
            Some(Action::Steer(text)) => self.send(text, true).await,
        };
        done.unwrap_or_else(|failure| self.say(Tone::Red, &failure.message));
        true
    }

    fn decision(&self, text: &str) -> Option<Decision> {
        match &*text.to_lowercase() {
            "y" | "yes" => Some(Decision::Approve),
            "n" | "no" => Some(Decision::Deny),
            number => {
                let index = number.parse::<usize>().ok()?.checked_sub(1)?;
                let options =
                    self.questions.first().map_or_default(|first| first.question().options);
                Some(Decision::Choose(options.get(index)?.id.clone()))
            }
        }
    }

    async fn send(&mut self, text: String, steer: bool) -> Result<(), Failure> {
        let sending = Sending { prompt: text.as_str().into(), steer, ..Sending::default() };
        let sent = self
            .session
            .order(Order::Send(sending))
            .await
            .inspect_err(|_| self.editor.restore(text))?;
        if !sent.steered && self.status.turn.is_some() {
            self.hint = Some(if steer {
                "this turn cannot be steered, so that is queued"
            } else {
                "queued"
            });
        }
        Ok(())
    }

    /// What is redrawn, and where the cursor is in it.
    fn rows(&self) -> (Vec<String>, (usize, usize)) {
        let (paint, (width, _), state) = (self.context.paint, Screen::size(), self.status.state);
        let mut rows: Vec<String> = self.page.unfinished().lines().map(str::to_owned).collect();
        let spinner = SPINNER
            [(self.since.elapsed().as_millis() / FRAME.as_millis()) as usize % SPINNER.len()];
        for call in self.feed.transcript().running().take(3).filter(|_| state == State::Working) {
            rows.push(
                paint.line(
                    Tone::Dim,
                    &format!("{spinner} {}", inline(&show::headline(call), width)),
                ),
            );
        }
        if let Some(question) = self.questions.first() {
            rows.push(String::new());
            for (index, option) in question.question().options.iter().enumerate() {
                rows.push(
                    paint.line(Tone::Yellow, &format!("  {} ", index + 1))
                        + &paint.line(Tone::Plain, &option.name),
                );
            }
            let others = Some(self.questions.len() - 1)
                .filter(|count| *count > 0)
                .map(|count| format!(" ({count} more after this)"));
            rows.push(paint.line(
                Tone::Yellow,
                &format!(
                    "Allow this? Type y, n or a number, then Enter{}",
                    others.unwrap_or_default()
                ),
            ));
        }
        rows.push(paint.line(Tone::Dim, &"─".repeat(width)));

        let (typed, (row, column)) = self.editor.rows(width.saturating_sub(3).max(1));
        let first = (row + 1).saturating_sub(EDITOR_ROWS);
        let cursor = (rows.len() + row - first, column + 2);
        for (index, line) in typed.iter().enumerate().skip(first).take(EDITOR_ROWS) {
            rows.push(
                paint.line(Tone::Cyan, if index == 0 { "❯ " } else { "  " })
                    + &paint.text(Tone::Plain, line),
            );
        }

        let mut left = match state {
            State::Working => {
                format!("{spinner} working {}", show::span(self.since.elapsed().as_secs()))
            }
            State::Waiting => "waiting for you".into(),
            State::Restarting => format!("{spinner} restarting"),
            state => state.name().into(),
        };
        left.extend((self.status.queued > 0).then(|| format!(" · {} queued", self.status.queued)));
        let keys = if self.status.turn.is_some() {
            "Enter queue · ^S steer · Esc cancel · ^D detach"
        } else {
            "Enter send · ^J new line · ^D detach"
        };
        let right = self.feed.trouble().or(self.hint).unwrap_or(keys);
        let gap = " "
            .repeat(width.saturating_sub(display_width(&left) + display_width(right) + 1).max(2));
        rows.push(paint.line(state.into(), &left) + &gap + &paint.line(Tone::Dim, right));
        (rows, cursor)
    }
}
