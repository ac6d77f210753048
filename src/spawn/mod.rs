//! The `acp-spawn` program: one run of an agent as JSON lines.
//!
//! - The child's output passes through byte for byte, as it arrives.
//! - Every run ends with exactly one event, on a line of its own, and no process left.
//! - The time limit and signals apply at every step, with a stalled reader too.

mod events;
mod plain;
mod prompted;
mod verdict;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use events::Output;
use tokio::time::{Instant, sleep_until};
use towline_acp::Mode;
use towline_process::Interrupts;
use verdict::{Cut, Verdict};

use crate::{console, runtime};

/// Between SIGTERM and SIGKILL, and for an answer to `session/cancel`.
const GRACE: Duration = Duration::from_millis(500);

/// Run an ACP agent, and pass its output through between lifecycle events.
#[derive(Parser)]
#[command(name = "acp-spawn", version)]
pub(crate) enum Cli {
    /// Start the agent, give it a prompt if there is one, and report as JSON lines.
    Run(Run),
}

#[derive(clap::Args)]
pub(crate) struct Run {
    /// Send this over ACP. Without it, the program is only started and watched.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The agent's working directory.
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// The time allowed for the whole run.
    #[arg(long, value_name = "MS", default_value_t = 300_000, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_ms: u32,
    /// Approve everything that the agent asks for.
    #[arg(long, group = "permissions")]
    approve_all: bool,
    /// Approve reads and searches, and refuse the rest (default).
    #[arg(long, group = "permissions")]
    approve_reads: bool,
    /// Refuse everything.
    #[arg(long, group = "permissions")]
    deny_all: bool,
    /// The agent's program and its arguments.
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Run {
    fn mode(&self) -> Mode {
        match (self.approve_all, self.deny_all) {
            (true, _) => Mode::ApproveAll,
            (_, true) => Mode::DenyAll,
            _ => Mode::ApproveReads,
        }
    }

    fn directory(&self) -> PathBuf {
        let here = std::env::current_dir().unwrap_or_else(|_| ".".into());
        self.cwd.as_ref().map_or(here.clone(), |cwd| here.join(cwd))
    }
}

/// Everything that can end a run from outside.
struct Limits {
    deadline: Instant,
    timeout_ms: u32,
    interrupts: Interrupts,
    output: Arc<Output>,
}

impl Limits {
    async fn reached(&mut self) -> Cut {
        tokio::select! {
            biased;
            signal = self.interrupts.next() => Cut::Signal(signal),
            Err(error) = self.output.stdout.ended() => Cut::Unprintable(error),
            () = sleep_until(self.deadline) => Cut::Timeout(self.timeout_ms),
        }
    }

    /// `work`'s result, unless a limit is reached first.
    async fn allow<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Cut> {
        tokio::select! {
            biased;
            cut = self.reached() => Err(cut),
            done = work => Ok(done),
        }
    }
}

/// Runs the command line, and returns the exit code.
pub fn main() -> u8 {
    let Cli::Run(run) = Cli::parse();
    runtime::run_guarded(supervise(&run)).flatten().unwrap_or_else(|error| {
        console::eprint(&format!("error: {error}\n"));
        1
    })
}

async fn supervise(run: &Run) -> std::io::Result<u8> {
    let output = Arc::new(Output::new(console::open_stdout()?));
    let mut limits = Limits {
        deadline: Instant::now() + Duration::from_millis(run.timeout_ms.into()),
        timeout_ms: run.timeout_ms,
        interrupts: Interrupts::catch()?,
        output: Arc::clone(&output),
    };
    let mut verdict = match &run.prompt {
        Some(prompt) => prompted::run(run, prompt, &output, &mut limits).await,
        None => plain::run(run, &output, &mut limits).await,
    };
    output.finished(run, &verdict);
    // Nothing runs any more, so a slow reader may take its time, unless we were told to go.
    let patience = if verdict.was_signalled() { 2 * GRACE } else { Duration::MAX };
    tokio::select! {
        flushed = tokio::time::timeout(patience, output.stdout.flushed()) => {
            if let Ok(Err(error)) = flushed {
                verdict = Verdict::cut(Cut::Unprintable(error));
            }
        }
        signal = limits.interrupts.next() => verdict = Verdict::cut(Cut::Signal(signal)),
    }
    if let Some(reason) = output.reason(run, &verdict) {
        console::eprint(&format!("error: {reason}\n"));
    }
    Ok(verdict.exit_code())
}
