use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use super::state::TurnState;
use super::{Error, Prompt, Session, TurnError, turn_engine};
use crate::json::JsonBuf;
use crate::wire::BoxFuture;
use crate::{Cost, Permissions, StopReason, Tally, Update, Usage};

/// Limits and permissions of one turn.
#[derive(Clone, Debug)]
pub struct TurnOptions {
    /// In place of the client's.
    pub permissions: Option<Permissions>,
    /// How long the agent has to answer. The turn is then cancelled, and fails.
    pub timeout: Option<Duration>,
    /// How long the agent may send nothing, not counting time spent waiting for a person or for
    /// the reader of its updates. Healthy tools can be silent for minutes.
    pub silence_limit: Option<Duration>,
    /// When either runs out, stop the agent without first cancelling the turn.
    pub stop_when_late: bool,
    /// Wait briefly for updates that follow the agent's answer. On by default.
    pub wait_for_late_updates: bool,
    /// Collect [`Outcome::text`]. On by default; without it, memory does not grow with the reply.
    pub keep_text: bool,
    /// Queue updates for [`Turn::next`]. On by default.
    pub stream: bool,
}

impl Default for TurnOptions {
    fn default() -> Self {
        Self {
            permissions: None,
            timeout: None,
            silence_limit: None,
            stop_when_late: false,
            wait_for_late_updates: true,
            keep_text: true,
            stream: true,
        }
    }
}

/// What came of a turn.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The whole reply.
    pub text: String,
    /// Why the agent says it ended.
    pub stop_reason: StopReason,
    /// Tokens used, if the agent said.
    pub usage: Option<Usage>,
    /// Money spent, if the agent said.
    pub cost: Option<Cost>,
    /// We cancelled it. Some agents give `end_turn` all the same.
    pub cancelled: bool,
    /// The agent said and did nothing, which is how some report a provider's error.
    pub empty: bool,
    /// The agent sent an update or a request, so sending the prompt again could repeat work.
    pub acted: bool,
    /// How its requests were answered.
    pub permissions: Tally,
    /// Titles of edits that it reported as done under deny-all, though none was approved.
    pub unapproved_edits: Vec<String>,
    /// The whole result of `session/prompt`.
    pub result: JsonBuf,
}

/// A running turn. Await it for its [`Outcome`]; dropping it cancels it.
///
/// If its updates are left unread the agent is paused, along with the client's other sessions,
/// so memory stays flat. Calls on the session and the client still get their answers, and a turn
/// that has yet to be read at all holds up no other.
///
/// A session runs one turn at a time. A second fails as [`Error::Busy`], unless the first has
/// been cancelled or dropped: it then waits for that to end.
#[must_use = "dropping a turn cancels it"]
pub struct Turn {
    state: Arc<TurnState>,
}

impl Turn {
    pub(super) fn start(session: &Session, prompt: Prompt, mut options: TurnOptions) -> Self {
        let permissions = options.permissions.take();
        let permissions = permissions.unwrap_or_else(|| {
            session.state().permissions_or(&session.shared().config.permissions)
        });
        let state = Arc::new(TurnState::new(permissions, options.keep_text, options.stream));
        let sessions = session.shared().sessions.lock();
        let namesake_is_busy = sessions.namesake_is_busy(session.state());
        let mut inner = session.state().inner.lock();
        let running = inner.turn.as_ref().is_some_and(|turn| !turn.cancel.is_cancelled());
        if running || namesake_is_busy || inner.next_turn.is_some() {
            state.progress.lock().end = Some(Err(Error::Busy));
        } else {
            inner.next_turn = Some(Arc::clone(&state));
            if inner.turn.is_none() {
                inner.advance();
            }
            drop((inner, sessions));
            // Not joined: it outlives a dropped turn to see the cancellation through, in bounded time.
            tokio::spawn(turn_engine::run(session.clone(), Arc::clone(&state), prompt, options));
        }
        Self { state }
    }

    /// The next update, or `None` once the turn has ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<Update> {
        loop {
            {
                let mut progress = self.state.progress.lock();
                progress.being_read = true;
                let update = progress.mailbox.pop();
                if progress.mailbox.bytes() == 0 {
                    self.state.drained.notify_one();
                }
                if update.is_some() || progress.end.is_some() {
                    return update;
                }
            }
            self.state.changed.notified().await;
        }
    }

    /// Asks the agent to end this turn. It can never reach a later one.
    pub fn cancel(&self) {
        self.state.cancel.cancel();
    }

    /// Whether a person is being asked something.
    pub fn is_asking(&self) -> bool {
        self.state.progress.lock().questions_open > 0
    }

    fn stop_streaming(&self) {
        let mut progress = self.state.progress.lock();
        progress.streaming = false;
        mem::take(&mut progress.mailbox);
        self.state.drained.notify_one();
    }
}

impl IntoFuture for Turn {
    type Output = Result<Outcome, TurnError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(mut self) -> Self::IntoFuture {
        self.stop_streaming();
        Box::pin(async move {
            while self.next().await.is_some() {}
            let mut progress = self.state.progress.lock();
            let outcome = mem::take(&mut progress.outcome);
            match progress.end.take() {
                Some(Err(error)) => Err(TurnError { error, partial: Box::new(outcome) }),
                _ => Ok(outcome),
            }
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.cancel();
        self.stop_streaming();
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn").finish_non_exhaustive()
    }
}
