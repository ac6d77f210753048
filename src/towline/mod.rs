//! The `towline` program.

mod agents;
mod args;
mod attach;
mod doctor;
mod inbox;
mod logs;
mod ps;
mod run;
mod search;
mod show;
mod tower;
mod turns;
mod usage;

use std::path::PathBuf;

pub(crate) use args::Cli;
use args::Command;
use clap::{CommandFactory, Parser};
use serde::Serialize;
use show::Paint;
use towline_acp::wire;
use towline_client::{Fleet, Session};
use towline_model::Failure;
use towline_session::store::StoreError;
use towline_session::{Gateway, Host, Limits};

use crate::exit::{self, INTERRUPTED, cannot_print};
use crate::{console, roles, runtime};

const PREFIX: &str = "towline: ";

/// Runs the command line, and returns the exit code.
pub fn main() -> u8 {
    if let Some(code) = roles::play() {
        return code;
    }
    let Cli { command, json } = Cli::parse();
    let command = command.unwrap_or(Command::Ps { all: false });
    let starts_agent = matches!(command, Command::Agents { .. } | Command::Doctor { .. });
    let serves = matches!(command, Command::Tower(tower::Command::Tower(_)));
    let work = async { dispatch(&Context::new(json)?, command).await };
    let ended = match () {
        () if starts_agent => runtime::run_guarded(work),
        () if serves => runtime::run_parallel(work),
        () => runtime::run(work),
    };
    ended.map_err(Failure::runtime).flatten().unwrap_or_else(|failure| fail(&failure, json))
}

async fn dispatch(context: &Context, command: Command) -> Result<u8, Failure> {
    match command {
        Command::Run(args) => run::run(context, *args).await,
        Command::Fork(args) => run::fork(context, args).await,
        Command::Ps { all } => ps::run(context, all).await,
        Command::Attach { session } => {
            attach::run(context, &context.find(&session).await?, None).await
        }
        Command::Send(args) => turns::send(context, args).await,
        Command::Queue { session } => turns::queue(context, &context.find(&session).await?).await,
        Command::Cancel { session, turn } => {
            turns::cancel(context, &context.find(&session).await?, turn).await
        }
        Command::Stop { session } => turns::stop(context, &context.find(&session).await?).await,
        Command::Wait(args) => turns::wait(context, args).await,
        Command::Approvals { session } => inbox::list(context, session).await,
        Command::Approve { id, option } => inbox::approve(context, &id, option).await,
        Command::Deny { id } => inbox::deny(context, &id).await,
        Command::Logs(args) => logs::run(context, args).await,
        Command::Search { text, limit } => search::run(context, &text.join(" "), limit),
        Command::Usage(args) => usage::run(context, &args).await,
        Command::Agents { command } => agents::run(context, command).await,
        Command::Doctor { agent } => doctor::run(context, agent).await,
        Command::Acp { session, agent } => bridge(context, session, agent).await,
        Command::Tower(command) => tower::run(context, command).await,
        Command::Man { folder } => crate::manual::write(&folder)
            .map(|()| 0)
            .map_err(|error| Failure::runtime(format_args!("{}: {error}", folder.display()))),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "towline", &mut script);
            context.print(&String::from_utf8_lossy(&script))
        }
    }
}

async fn bridge(
    context: &Context,
    session: Option<String>,
    agent: Option<String>,
) -> Result<u8, Failure> {
    let stdout = towline_process::stdout_writer().map_err(cannot_print)?;
    let (client, inbox) = wire::connect(tokio::io::stdin(), stdout, wire::Options::default());
    match session {
        Some(word) => context.find(&word).await?.bridge(client, inbox).await?,
        None => {
            Gateway { host: context.host.clone(), session: None, agent, limits: Limits::NONE }
                .serve(client, inbox)
                .await
        }
    }
    Ok(0)
}

/// What every command has.
struct Context {
    host: Host,
    fleet: Fleet,
    here: PathBuf,
    json: bool,
    paint: Paint,
}

impl Context {
    fn new(json: bool) -> Result<Self, Failure> {
        // Only `run` needs a directory that still exists.
        let here = std::env::current_dir().unwrap_or_default();
        let host = Host::local()?;
        Ok(Self { fleet: Fleet::new(host.clone()), host, here, json, paint: Paint::for_stdout() })
    }

    async fn find(&self, word: &str) -> Result<Session, Failure> {
        self.fleet.find(word, &self.here).await
    }

    /// Prints text in which whatever came from outside has been through [`Paint`].
    fn print(&self, text: &str) -> Result<u8, Failure> {
        console::print_as_is(text).map_err(cannot_print).map(|()| 0)
    }

    /// Prints `json` under `--json`, and otherwise `text`.
    fn answer(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<u8, Failure> {
        if !self.json {
            return self.print(&text());
        }
        console::print_json(json).map_err(cannot_print).map(|()| 0)
    }
}

fn notice(text: impl std::fmt::Display) {
    console::eprint(&format!("{PREFIX}{text}\n"));
}

fn mention(unreadable: &[StoreError]) {
    unreadable.iter().for_each(notice);
}

fn fail(failure: &Failure, json: bool) -> u8 {
    if !json || console::print(&format!("{}\n", exit::as_json(failure, None))).is_err() {
        notice(&failure.message);
        failure.context.iter().for_each(notice);
    }
    exit::code_of(failure.code)
}

/// Awaits `work`, with a spinner on a terminal once that has taken a while. Ctrl-C gives up on it.
async fn patiently<T>(
    doing: &str,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<Option<T>, Failure> {
    let mut interrupts = towline_process::Interrupts::catch().map_err(Failure::runtime)?;
    tokio::select! {
        done = work => done.map(Some),
        _ = interrupts.next() => Ok(None),
        never = show::spin(doing) => never,
    }
}

/// The exit code of what [`patiently`] gave.
fn unless_interrupted<T>(
    done: Option<T>,
    then: impl FnOnce(T) -> Result<u8, Failure>,
) -> Result<u8, Failure> {
    done.map_or(Ok(INTERRUPTED), then)
}
