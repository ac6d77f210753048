//! A command's stdout and signals, while it waits on something else.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use towline_acp::wire::Outbox;
use towline_model::Failure;
use towline_process::{Interrupt, Interrupts};

use crate::console;
use crate::exit::{INTERRUPTED, cannot_print};

/// After an interrupt: enough to cancel the turn and stop the agent, with a stalled reader too.
const WIND_DOWN: Duration = Duration::from_secs(5);

/// Why a command was cut short.
pub(crate) enum Cut {
    Interrupted(Interrupt),
    Unprintable(Arc<std::io::Error>),
}

impl Cut {
    pub(crate) fn exit(self) -> Result<u8, Failure> {
        match self {
            Self::Interrupted(_) => Ok(INTERRUPTED),
            Self::Unprintable(error) if console::reader_left(&error) => Ok(0),
            Self::Unprintable(error) => Err(cannot_print(error)),
        }
    }
}

/// The outside world of a command that runs turns: its stdout and its signals.
pub(crate) struct Stage {
    pub(crate) stdout: Outbox,
    interrupts: Interrupts,
    cut: Option<Cut>,
}

impl Stage {
    pub(crate) fn open() -> Result<Self, Failure> {
        let stdout = console::open_stdout().map_err(cannot_print)?;
        Ok(Self { stdout, interrupts: Interrupts::catch().map_err(Failure::runtime)?, cut: None })
    }

    /// Runs `work`. A signal or a closed stdout cancels it; a second signal abandons it.
    pub(crate) async fn run<T>(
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
    pub(crate) async fn attend<T>(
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
    pub(crate) async fn until_cut<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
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

    pub(crate) fn is_cut(&self) -> bool {
        self.cut.is_some()
    }

    /// Waits for the output to be read.
    pub(crate) async fn close(mut self) -> Option<Cut> {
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
