//! Showing a turn as it runs, and turning its end into an exit code.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use towline_acp::wire::{BoxFuture, Direction, Frame, Outbox, Tap};
use towline_model::{Code, Failure, Report, Retry};
use towline_process::{Interrupt, Interrupts};
use towline_session::Observer;
use towline_session::config::Format;

use super::context::Context;
use super::report::{self, INTERRUPTED, Reporter};
use crate::console;
use crate::print::{self, Printer};

/// After an interrupt: enough to cancel the turn and stop the agent, with a stalled reader too.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// Why a command was cut short.
pub(super) enum Cut {
    Interrupted(Interrupt),
    Unprintable(Arc<std::io::Error>),
}

impl Cut {
    pub(super) fn exit(self) -> Result<u8, Failure> {
        match self {
            Self::Interrupted(_) => Ok(INTERRUPTED),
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
        match self.until_cut(&mut work).await {
            Some(done) => Some(done),
            None => self.wind_down(cancel, work).await,
        }
    }

    /// As [`run`](Self::run), for a turn that can go on without us, and does unless we were told
    /// to stop it. A terminal or a reader that goes away is no such order.
    pub(super) async fn attend<T>(
        &mut self,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        match (self.until_cut(&mut work).await, &self.cut) {
            (None, Some(Cut::Interrupted(Interrupt::CtrlC | Interrupt::Terminate))) => {
                self.wind_down(cancel, work).await
            }
            (done, _) => done,
        }
    }

    /// Runs `work`, and drops it at a signal or a closed stdout.
    pub(super) async fn until_cut<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        self.cut = Some(tokio::select! {
            biased;
            signal = self.interrupts.next() => Cut::Interrupted(signal),
            done = work => return Some(done),
            Err(error) = self.stdout.ended() => Cut::Unprintable(error),
        });
        None
    }

    async fn wind_down<T>(
        &mut self,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Option<T> {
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
            signal = self.interrupts.next() => Some(Cut::Interrupted(signal)),
        };
        self.cut.or(ending)
    }
}

pub(super) struct View {
    printer: Mutex<Box<dyn Printer>>,
    stdout: Outbox,
    reporter: Reporter,
    /// The record's id, if the turn runs in a stored session.
    session: Option<String>,
}

impl View {
    pub(super) fn new(context: &Context, stage: &Stage, session: Option<&str>) -> Arc<Self> {
        let (reporter, stdout) = (context.reporter, stage.stdout.clone());
        let suppress_reads = context.args.global.has("--suppress-reads");
        let printer = Mutex::new(print::printer(reporter.format, suppress_reads, stdout.clone()));
        Arc::new(Self { printer, stdout, reporter, session: session.map(str::to_owned) })
    }

    pub(super) async fn conclude(
        &self,
        stage: Stage,
        report: Option<Report>,
    ) -> Result<u8, Failure> {
        self.printer.lock().finish();
        let failure = report.as_ref().and_then(|report| report.failure.as_ref());
        let shown = failure.is_some_and(|failure| {
            let mut printer = self.printer.lock();
            failure.agent_error.as_ref().is_some_and(|error| printer.has_shown(error))
                || self.session_that_sent(failure).is_some() && printer.show(failure)
        });
        let cut = stage.close().await;
        console::eprint(&self.printer.lock().epilogue());
        match (cut, report) {
            (Some(cut), _) => cut.exit(),
            (None, Some(report)) => Ok(self.judge(&report, shown)),
            (None, None) => Ok(INTERRUPTED),
        }
    }

    /// acpx prints an owner's failures as part of the turn, and the caller's own as any other.
    fn session_that_sent(&self, failure: &Failure) -> Option<&str> {
        let sent =
            failure.detail.as_ref().is_some_and(|code| !code.starts_with("QUEUE_DISCONNECTED"));
        self.session.as_deref().filter(|_| sent)
    }

    fn judge(&self, outcome: &Report, shown: bool) -> u8 {
        let reporter = &self.reporter;
        let trespass = outcome.trespass().map(|failure| reporter.fail(&failure));
        if let Some(failure) = &outcome.failure {
            let session = self.session_that_sent(failure);
            let code =
                if shown { reporter.conclude(failure) } else { reporter.fail_in(session, failure) };
            return trespass.unwrap_or(code);
        }
        if outcome.empty && !outcome.cancelled {
            reporter.notice("the agent ended the turn without saying or doing anything; its provider may have failed");
        }
        match outcome.stop_reason.as_str() {
            "cancelled" => {}
            reason if outcome.cancelled => {
                reporter.notice(&format!("the turn was cancelled, though the agent says {reason}"));
            }
            "end_turn" => {}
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

    fn retrying(&self, Retry { cause, delay_ms, attempt, of }: &Retry) {
        let line =
            format!("prompt failed ({cause}), retrying in {delay_ms}ms (attempt {attempt}/{of})");
        match self.reporter.format {
            Format::Text if self.session.is_some() => self.reporter.notice(&line),
            Format::Text => self.reporter.stderr(&format!("[acpx] {line}")),
            Format::Json | Format::Quiet => {}
        }
    }

    fn agent_stderr(&self, bytes: &[u8]) {
        self.reporter.agent_stderr(bytes);
    }
}
