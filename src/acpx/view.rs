//! Showing a turn as it runs, and turning its end into an exit code.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_acp::StopReason;
use towline_acp::wire::{BoxFuture, Direction, Frame, Outbox, Tap};
use towline_process::Interrupts;
use towline_session::config::Format;
use towline_session::{Code, Failure, Observer, Ran, Retry};

use super::context::Context;
use super::report::{self, INTERRUPTED, Reporter};
use crate::console;
use crate::print::{self, Printer};

/// After an interrupt: enough to cancel the turn and stop the agent, with a stalled reader too.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// Why a command was cut short.
pub(super) enum Cut {
    Interrupted,
    Unprintable(Arc<std::io::Error>),
}

impl Cut {
    pub(super) fn exit(self) -> Result<u8, Failure> {
        match self {
            Self::Interrupted => Ok(INTERRUPTED),
            Self::Unprintable(error) if console::reader_left(&error) => Ok(0),
            Self::Unprintable(error) => Err(report::cannot_print(error)),
        }
    }
}

/// The outside world of a command that runs turns: its stdout and its signals.
pub(super) struct Stage {
    pub(super) stdout: Outbox,
    interrupts: Interrupts,
    cut: Option<Cut>,
}

impl Stage {
    pub(super) fn open() -> Result<Self, Failure> {
        let stdout = console::open_stdout().map_err(report::cannot_print)?;
        Ok(Self { stdout, interrupts: Interrupts::catch().map_err(Failure::runtime)?, cut: None })
    }

    /// Runs `work`. A signal or a closed stdout cancels it; a second signal abandons it.
    pub(super) async fn run<T>(
        &mut self,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        self.cut = Some(tokio::select! {
            biased;
            _ = self.interrupts.next() => Cut::Interrupted,
            done = &mut work => return Some(done),
            Err(error) = self.stdout.ended() => Cut::Unprintable(error),
        });
        cancel.cancel();
        tokio::select! {
            done = tokio::time::timeout(WIND_DOWN, work) => done.ok(),
            _ = self.interrupts.next() => None,
        }
    }

    pub(super) fn is_cut(&self) -> bool {
        self.cut.is_some()
    }

    /// Waits for the output to be read.
    pub(super) async fn close(mut self) -> Option<Cut> {
        let patience = if self.is_cut() { Duration::from_secs(1) } else { Duration::MAX };
        let ending = tokio::select! {
            biased;
            flushed = tokio::time::timeout(patience, self.stdout.flushed()) => {
                flushed.ok().and_then(Result::err).map(Cut::Unprintable)
            }
            _ = self.interrupts.next() => Some(Cut::Interrupted),
        };
        self.cut.or(ending)
    }
}

pub(super) struct View {
    printer: Mutex<Box<dyn Printer>>,
    stdout: Outbox,
    reporter: Reporter,
}

impl View {
    pub(super) fn new(context: &Context, stage: &Stage) -> Arc<Self> {
        let (reporter, stdout) = (context.reporter, stage.stdout.clone());
        let suppress_reads = context.args.global.has("--suppress-reads");
        let printer = Mutex::new(print::printer(reporter.format, suppress_reads, stdout.clone()));
        Arc::new(Self { printer, stdout, reporter })
    }

    pub(super) async fn conclude(&self, stage: Stage, ran: Option<Ran>) -> Result<u8, Failure> {
        self.printer.lock().finish();
        let cut = stage.close().await;
        console::eprint(&self.printer.lock().epilogue());
        match (cut, ran) {
            (Some(cut), _) => cut.exit(),
            (None, Some(ran)) => Ok(self.judge(&ran)),
            (None, None) => Ok(INTERRUPTED),
        }
    }

    fn judge(&self, ran: &Ran) -> u8 {
        let (reporter, outcome) = (&self.reporter, &ran.outcome);
        let trespass = ran.trespass().map(|failure| reporter.fail(&failure));
        if let Some(failure) = &ran.failure {
            let shown =
                failure.agent_error.as_ref().is_some_and(|e| self.printer.lock().has_shown(e));
            let code = if shown { reporter.conclude(failure) } else { reporter.fail(failure) };
            return trespass.unwrap_or(code);
        }
        if outcome.empty && !outcome.cancelled {
            reporter.notice("the agent ended the turn without saying or doing anything; its provider may have failed");
        }
        match &outcome.stop_reason {
            StopReason::Cancelled => {}
            reason if outcome.cancelled => {
                reporter.notice(&format!("the turn was cancelled, though the agent says {reason}"));
            }
            StopReason::EndTurn => {}
            reason => reporter
                .notice(&format!("the agent may not have finished: its stop reason is {reason}")),
        }
        match trespass {
            Some(code) => code,
            None if !outcome.permissions.all_refused() => 0,
            None if reporter.format == Format::Quiet => reporter.fail(&Failure::new(
                Code::PermissionDenied,
                "Permission request denied or cancelled",
            )),
            None => report::exit_code(Code::PermissionDenied),
        }
    }
}

impl Tap for View {
    fn frame(&self, direction: Direction, frame: &Frame) {
        self.printer.lock().frame(direction, frame);
    }

    fn ready(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.stdout.room())
    }
}

impl Observer for View {
    fn notice(&self, text: &str) {
        self.reporter.notice(text);
    }

    fn retrying(&self, Retry { cause, delay, attempt, of }: &Retry) {
        if self.reporter.format == Format::Text {
            let delay = delay.as_millis();
            let line = format!(
                "[acpx] prompt failed ({cause}), retrying in {delay}ms (attempt {attempt}/{of})"
            );
            self.reporter.stderr(&line);
        }
    }

    fn agent_stderr(&self, bytes: &[u8]) {
        self.reporter.agent_stderr(bytes);
    }
}
