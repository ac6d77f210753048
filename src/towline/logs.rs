//! `logs`, and what `attach` prints where there is no terminal.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_client::{Feed, From};
use towline_model::{Failure, Happening, Report, Step, time_text, tool};

use super::args::Logs;
use super::show::{self, Layout, Page, Paint, Tone};
use super::{Context, turns};
use crate::console::harmless_line;
use crate::exit::INTERRUPTED;
use crate::stage::{Cut, Stage};

/// When to stop printing.
pub(super) enum End {
    /// At the end of what there is now.
    Now,
    /// When the session ends.
    Session,
    /// When this turn ends, with its status.
    Turn(String),
}

pub(super) struct Printer {
    form: Form,
    paint: Paint,
    /// The earliest time to show, and whether to show what has no time.
    since: Option<(String, bool)>,
}

enum Form {
    Text(Page),
    /// An array, with whether it has an item yet; or with `None`, one object a line.
    Json(Option<bool>),
    Markdown {
        full: bool,
    },
}

pub(super) async fn run(context: &Context, args: Logs) -> Result<u8, Failure> {
    let session = context.find(&args.session).await?;
    let mut printer = Printer::new(context, args.full);
    // A turn with no time was over by the time that its session was last used.
    let since = |time: Timestamp| (time_text(time), session.last_used_at >= time_text(time));
    printer.since = args.since.map(since);
    if args.markdown {
        printer.form = Form::Markdown { full: args.full };
        let (name, cwd) = (
            harmless_line(session.label()),
            harmless_line(&session.cwd.to_string_lossy()).into_owned(),
        );
        context.print(&format!("# {name}\n\nIn {}.\n", code(&cwd)))?;
    } else if context.json && !args.follow {
        printer.form = Form::Json(Some(false));
    }
    let feed = session.feed(From::Start, false).await?;
    print(feed, printer, if args.follow { End::Session } else { End::Now }).await
}

pub(super) async fn print(
    mut feed: Feed<'_>,
    mut printer: Printer,
    end: End,
) -> Result<u8, Failure> {
    let mut stage = Stage::open()?;
    let stdout = stage.stdout.clone();
    let (mut told, mut text) = (Vec::new(), String::new());
    let printing = async {
        loop {
            let last_round = matches!(end, End::Now) || feed.is_over();
            let owned = matches!(end, End::Turn(_)) && feed.is_owned();
            let more = feed.read(&mut told).await?;
            if last_round && !more {
                feed.transcript_mut().give_up_on_tools(&mut told);
            }
            let ended = told.iter().find_map(|happening| match (&happening.step, &end) {
                (Step::Ended(report), End::Turn(id)) if happening.turn.as_deref() == Some(id) => {
                    Some(turns::exit_code(report))
                }
                _ => None,
            });
            // A document has each reply whole, so the last may have to wait for its rest.
            let streams = matches!(printer.form, Form::Text(_) | Form::Json(None));
            let ready = told.len().saturating_sub(usize::from(more && !streams));
            told.drain(..ready).for_each(|happening| printer.add(&happening, &mut text));
            stdout.push(std::mem::take(&mut text).as_bytes());
            stdout.room().await;
            match (ended, &end) {
                (Some(code), _) => return Ok(code),
                _ if more => tokio::task::yield_now().await,
                (_, End::Turn(id)) if !owned && !feed.will_run(id).await? => {
                    return Report::outcome_unknown().fault().map_or(Ok(1), Err);
                }
                _ if last_round => {
                    feed.trouble().inspect(|trouble| {
                        super::notice(format_args!("there may be more, since {trouble}"))
                    });
                    return Ok(0);
                }
                _ => feed.changed().await,
            }
        }
    };
    let printed = stage.until_cut(printing).await;
    printer.finish(&mut text);
    stdout.push(text.as_bytes());
    match stage.close().await {
        Some(Cut::Interrupted(_)) if matches!(end, End::Session) => Ok(0),
        Some(cut) => cut.exit(),
        None => printed.unwrap_or(Ok(INTERRUPTED)),
    }
}

impl Printer {
    pub(super) fn new(context: &Context, full: bool) -> Self {
        let form = if context.json {
            Form::Json(None)
        } else {
            Form::Text(Page::new(context.paint, Layout::Log { full }))
        };
        Self { form, paint: context.paint, since: None }
    }

    fn add(&mut self, happening: &Happening, out: &mut String) {
        if let Some((since, timeless)) = &self.since
            && !happening.time.as_deref().map_or(*timeless, |time| *time >= **since)
        {
            return;
        }
        let text = match &mut self.form {
            Form::Text(page) => return page.add(happening, out),
            Form::Json(None) => format!("{}\n", as_json(happening)),
            Form::Json(Some(any)) => format!(
                "{}{}",
                if std::mem::replace(any, true) { ",\n" } else { "[" },
                as_json(happening)
            ),
            Form::Markdown { full } => as_markdown(happening, *full),
        };
        out.push_str(&self.paint.text(Tone::Plain, &text));
    }

    fn finish(&mut self, out: &mut String) {
        match &mut self.form {
            Form::Text(page) => page.end_flow(out),
            Form::Json(Some(any)) => out.push_str(if *any { "]\n" } else { "[]\n" }),
            Form::Json(None) | Form::Markdown { .. } => {}
        }
    }
}

fn as_json(Happening { time, turn, step }: &Happening) -> Value {
    let (kind, mut json) = match step {
        Step::Prompt(text) => ("prompt", json!({"text": text})),
        Step::Steer(text) => ("steer", json!({"text": text})),
        Step::Reply(text) => ("reply", json!({"text": text})),
        Step::Thought(text) => ("thought", json!({"text": text})),
        Step::Notice(text) => ("notice", json!({"text": text})),
        Step::Plan(items) => ("plan", json!({"items": items})),
        Step::Asked(title) => ("asked", json!({"title": title})),
        Step::Answered { title, approved } => {
            ("answered", json!({"title": title, "approved": approved}))
        }
        Step::Tool(call) => (
            "tool",
            json!({
                "title": call.label(),
                "kind": call.raw_kind,
                "status": call.raw_status,
                "command": tool::command(call.input.json()),
                "files": tool::changed_files(call),
                "output": tool::output(call),
            }),
        ),
        Step::Ended(report) => {
            let error = report.fault().map(|fault| fault.message.clone());
            (
                "ended",
                json!({"status": report.status(), "stopReason": report.stop_reason, "error": error}),
            )
        }
    };
    let mut line = json!({"time": time, "turn": turn, "type": kind});
    if let (Some(line), Some(fields)) = (line.as_object_mut(), json.as_object_mut()) {
        line.append(fields);
    }
    line
}

fn as_markdown(happening: &Happening, full: bool) -> String {
    let quoted =
        |text: &str| text.trim().lines().map(|line| format!("> {line}\n")).collect::<String>();
    let remark = |what: &str, text: &str| format!("\n*{what}* {}\n", code(&harmless_line(text)));
    match &happening.step {
        Step::Prompt(text) => {
            let time = happening.time.as_deref().and_then(show::local);
            format!(
                "\n## {}\n\n{}",
                time.map_or("Turn".into(), |time| time.strftime("%F %T %Z").to_string()),
                quoted(text)
            )
        }
        Step::Steer(text) => format!("\n*Steered:*\n\n{}", quoted(text)),
        Step::Reply(text) => {
            // A reply that was cut short must not turn the rest of the document into code.
            let fences = text.lines().filter(|line| line.trim_start().starts_with("```")).count();
            format!("\n{}\n{}", text.trim(), if fences % 2 == 1 { "```\n" } else { "" })
        }
        Step::Thought(text) if full => format!("\n*Thought:*\n\n{}", quoted(text)),
        Step::Thought(_) | Step::Asked(_) => String::new(),
        Step::Plan(items) => items.iter().fold("\n".to_owned(), |mut list, item| {
            let _ = writeln!(
                list,
                "- [{}] {}",
                if item.status == "completed" { 'x' } else { ' ' },
                harmless_line(&item.text)
            );
            list
        }),
        Step::Tool(call) => {
            let outcome = match call.raw_status.as_deref() {
                Some("completed") => "Tool:",
                Some("failed") => "Tool failed:",
                _ => "Tool not finished:",
            };
            let lines = show::details(call);
            let is_diff = lines.iter().any(|(tone, _)| *tone != Tone::Dim);
            let body = lines.into_iter().map(|(_, line)| line + "\n").collect::<String>();
            let (fence, language) = (backticks(&body, 3), if is_diff { "diff" } else { "" });
            let shown = (is_diff || full && !body.is_empty())
                .then(|| format!("\n{fence}{language}\n{body}{fence}\n"));
            remark(outcome, &show::headline(call)) + &shown.unwrap_or_default()
        }
        Step::Answered { title, approved } => {
            remark(if *approved { "Approved:" } else { "Not approved:" }, title)
        }
        Step::Notice(text) => remark("Notice:", text),
        Step::Ended(report) => match report.fault() {
            Some(fault) => remark("Failed:", &fault.message),
            None if report.was_cancelled() => "\n*Cancelled.*\n".into(),
            None => String::new(),
        },
    }
}

fn code(line: &str) -> String {
    let fence = backticks(line, 1);
    let space = if line.contains('`') { " " } else { "" };
    format!("{fence}{space}{line}{space}{fence}")
}

/// More of them in a row than `text` has.
fn backticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(least - 1) + 1)
}
