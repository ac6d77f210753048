//! Showing a turn as it runs, and turning its end into an exit code.

use std::sync::Arc;

use parking_lot::Mutex;
use towline_acp::wire::{BoxFuture, Direction, Frame, Outbox, Tap};
use towline_model::{Failure, Report, Retry};
use towline_session::Observer;
use towline_session::config::Format;

use super::context::Context;
use super::report::Reporter;
use crate::console;
use crate::exit::{INTERRUPTED, code_of};
use crate::print::{self, Printer};
use crate::stage::Stage;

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
        outcome.doubts().for_each(|doubt| reporter.notice(&doubt));
        trespass.unwrap_or_else(|| match outcome.fault() {
            Some(refused) if reporter.format == Format::Quiet => reporter.fail(&refused),
            refused => refused.map_or(0, |refused| code_of(refused.code)),
        })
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

    fn retrying(&self, retry: &Retry) {
        let line = retry.to_string();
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
