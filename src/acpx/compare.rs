//! One prompt with several agents, one after the other, since they share a directory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{Direction, Frame, Tap};
use towline_acp::{StopReason, chunk_text};
use towline_model::{Code, Failure};
use towline_session::config::Format;
use towline_session::{Observer, Ran};

use super::ask::{self, Person};
use super::context::Context;
use super::exec;
use super::report::Reporter;
use crate::exit::code_of;
use crate::runtime;
use crate::stage::Stage;
use towline_model::text::inline;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const PREVIEW_UNITS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Cancelled,
    PermissionDenied,
    Error,
}

#[derive(Serialize)]
struct Row {
    agent: String,
    status: Status,
    stop_reason: Option<String>,
    wall_ms: u128,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    final_message: String,
    error: Option<String>,
    permission_requests: u64,
    permission_denied: u64,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<JsonBuf>,
}

pub(super) fn run(context: &Context) -> Result<u8, Failure> {
    exec::check_allowed(context, "compare")?;
    let (names, file, words) = split_arguments(context)?;
    let prompt = context.prompt(file, words)?;
    let work = async {
        let mut stage = Stage::open()?;
        let permissions = ask::permissions(context, Person::at_terminal(context, &stage.stdout));
        let (cancel, mut rows) = (CancellationToken::new(), Vec::new());
        for name in names {
            let mut exec = exec::plan(
                context,
                context.agent_named(name)?,
                prompt.clone(),
                permissions.clone(),
            );
            let timeout = context.timeout.or(Some(DEFAULT_TIMEOUT));
            (exec.setup.timeout, exec.plan.timeout) = (timeout, timeout);
            let preview = Arc::new(Preview { text: Mutex::default(), reporter: context.reporter });
            let started = Instant::now();
            let ran = stage.run(&cancel, exec.run(preview.clone(), &cancel)).await.flatten();
            rows.extend(ran.map(|ran| Row::new(name, &ran, &preview.text.lock(), started)));
            if stage.is_cut() {
                break;
            }
        }
        super::show(&render(context.reporter.format, &rows))?;
        if let Some(cut) = stage.close().await {
            return cut.exit();
        }
        Ok(match rows.iter().map(|row| row.status).max() {
            None | Some(Status::Ok) => 0,
            Some(Status::Cancelled) => code_of(Code::Timeout),
            Some(Status::PermissionDenied) => code_of(Code::PermissionDenied),
            Some(Status::Error) => code_of(Code::Runtime),
        })
    };
    runtime::run_guarded(work).map_err(Failure::runtime)?
}

type Arguments<'a> = (&'a [String], Option<&'a str>, &'a [String]);

/// The agents, the prompt's file, and its words.
fn split_arguments(context: &Context) -> Result<Arguments<'_>, Failure> {
    let args = &context.args;
    if args.global.has("--agent") {
        return Err(Failure::usage("Do not combine compare with --agent; pass agent names"));
    }
    let file = match (args.local.get("--file"), args.local.get("--prompt-file")) {
        (Some(short), Some(long)) if short != long => {
            return Err(Failure::usage("Use only one prompt file flag: --file or --prompt-file"));
        }
        (short, long) => short.or(long),
    };
    let agents =
        args.before_dashes.unwrap_or(args.words.len().saturating_sub(usize::from(file.is_none())));
    match args.words.split_at(agents) {
        ([], _) => Err(Failure::usage("Usage: acpx compare <agent>... '<prompt>'")),
        (names, words) => Ok((names, file, words)),
    }
}

impl Row {
    fn new(agent: &str, ran: &Ran, text: &str, started: Instant) -> Self {
        let (outcome, failure) = (&ran.outcome, ran.report().trespass().or(ran.failure.clone()));
        let status = match failure.as_ref().map(|failure| failure.code) {
            Some(Code::Timeout) => Status::Cancelled,
            Some(Code::PermissionDenied | Code::PermissionPromptUnavailable) => {
                Status::PermissionDenied
            }
            Some(Code::Runtime | Code::ExecDisabled | Code::Usage | Code::NoSession) => {
                Status::Error
            }
            None if outcome.permissions.refused > 0 => Status::PermissionDenied,
            None if outcome.cancelled || outcome.stop_reason == StopReason::Cancelled => {
                Status::Cancelled
            }
            None => Status::Ok,
        };
        let usage = outcome.usage.unwrap_or_default();
        Self {
            agent: agent.to_owned(),
            status,
            stop_reason: ran.failure.is_none().then(|| outcome.stop_reason.to_string()),
            wall_ms: started.elapsed().as_millis(),
            input_tokens: usage.input,
            output_tokens: usage.output,
            total_tokens: usage.total,
            final_message: inline(text, PREVIEW_UNITS),
            error: failure.map(|failure| inline(&failure.message, PREVIEW_UNITS)),
            permission_requests: outcome.permissions.approved + outcome.permissions.refused,
            permission_denied: outcome.permissions.refused,
            meta: outcome.result.json().get("_meta").present().map(|meta| meta.to_buf()),
        }
    }

    fn cells(&self) -> [String; 10] {
        let or_dash =
            |cell: Option<String>| cell.filter(|cell| !cell.is_empty()).unwrap_or("-".into());
        let count = |count: Option<u64>| or_dash(count.map(|count| count.to_string()));
        [
            self.agent.clone(),
            serde_json::json!(self.status).as_str().unwrap_or_default().to_owned(),
            self.wall_ms.to_string(),
            count(self.input_tokens),
            count(self.output_tokens),
            count(self.total_tokens),
            format!("{}/{}", self.permission_denied, self.permission_requests),
            or_dash(self.stop_reason.clone()),
            or_dash(Some(self.final_message.clone())),
            or_dash(self.error.clone()),
        ]
    }
}

fn render(format: Format, rows: &[Row]) -> String {
    let cells = rows.iter().map(Row::cells);
    match format {
        Format::Json => serde_json::to_string(rows).unwrap_or_default() + "\n",
        Format::Quiet => cells.map(|[agent, status, ..]| format!("{agent}\t{status}\n")).collect(),
        Format::Text => {
            let headings = [
                "agent",
                "status",
                "wall_ms",
                "input",
                "output",
                "total",
                "permissions",
                "stop_reason",
                "final_message",
                "error",
            ];
            let mut lines: Vec<_> =
                [headings.map(str::to_owned)].into_iter().chain(cells).collect();
            let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
            let widths: [usize; 10] = std::array::from_fn(|column| width(column).unwrap_or(0));
            lines.insert(1, widths.map(|width| "-".repeat(width)));
            let padded = lines.iter().map(|line| {
                let cells = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
                cells.collect::<String>().trim_end().to_owned() + "\n"
            });
            padded.collect()
        }
    }
}

/// Keeps the start of the reply.
struct Preview {
    text: Mutex<String>,
    reporter: Reporter,
}

impl Tap for Preview {
    fn frame(&self, _: Direction, frame: &Frame) {
        let update = frame.params().get("update");
        if frame.is("session/update") && update.get("sessionUpdate").is("agent_message_chunk") {
            chunk_text(update).push_up_to(64 << 10, &mut self.text.lock());
        }
    }
}

impl Observer for Preview {
    fn notice(&self, text: &str) {
        self.reporter.notice(text);
    }

    fn agent_stderr(&self, bytes: &[u8]) {
        self.reporter.agent_stderr(bytes);
    }
}
