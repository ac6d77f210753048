//! The course of a turn: prompt, wait, perhaps cancel, then gather what comes late.
//!
//! - A prompt is sent once. Only an answer to it makes the turn a success.
//! - Every wait here ends: by the answer, a limit, or the end of the connection.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::shared::Counted;
use super::state::{MOST_UNREAD, SessionState, TurnState};
use super::{Disconnect, Error, Prompt, Session, Shared, TurnOptions};
use crate::wire::{Frame, Reply};
use crate::{Cost, Mode, StopReason, Usage};

const METHOD: &str = "session/prompt";
pub(super) const SHORT_QUIET: Duration = Duration::from_millis(50);
const LONG_QUIET: Duration = Duration::from_secs(1);
const MOST_WAIT_FOR_QUIET: Duration = Duration::from_secs(5);

pub(super) async fn run(
    session: Session,
    turn: Arc<TurnState>,
    prompt: Prompt,
    options: TurnOptions,
) {
    turn.may_start.notified().await;
    let open = Counted::new(&session.shared().open_turns);
    let result = converse(&session, &turn, prompt, &options).await;
    drop(open);
    turn.over.cancel();
    session.state().inner.lock().advance();
    let mut progress = turn.progress.lock();
    progress.end = Some(match (result, progress.blocker) {
        _ if progress.overrun => Err(Error::Overrun(MOST_UNREAD)),
        (Ok(()) | Err(Error::Agent { .. }), Some(blocker)) => Err(Error::NeedsPerson(blocker)),
        (result, _) => result,
    });
    turn.changed.notify_one();
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    session_id: &'a str,
    prompt: Prompt,
}

async fn converse(
    session: &Session,
    turn: &Arc<TurnState>,
    prompt: Prompt,
    options: &TurnOptions,
) -> Result<(), Error> {
    let shared = session.shared();
    prompt.check(shared.info())?;
    let Some(ready) = turn.cancel.run_until_cancelled(make_it_ask(session, turn)).await else {
        let outcome = &mut turn.progress.lock().outcome;
        (outcome.cancelled, outcome.stop_reason) = (true, StopReason::Cancelled);
        return Ok(());
    };
    ready?;
    if shared.stopping.is_cancelled() {
        // An agent that is being stopped might begin the work and never finish it.
        let ending = shared.ending().await;
        return Err(Error::Disconnected(Box::new(Disconnect { method: METHOD.into(), ending })));
    }

    session.state().inner.lock().last_heard = Instant::now();
    let answered = Arc::clone(turn);
    let params = Params { session_id: session.id(), prompt };
    let mut reply = shared.peer.start(METHOD, params, move |reply| note_reply(&answered, reply));
    let answer = tokio::select! {
        biased;
        answer = &mut reply => shared.checked(METHOD, answer).await,
        () = turn.cancel.cancelled() => cancel(session, turn, reply).await,
        overdue = overdue(session, turn, options) => {
            if options.stop_when_late {
                shared.stopping.cancel();
            } else {
                turn.cancel.cancel();
                let _ = cancel(session, turn, reply).await;
            }
            return Err(overdue);
        }
    };

    if options.wait_for_late_updates && turn.progress.lock().replied {
        let finished_early = answer.is_err();
        wait_for_quiet(shared, session.state(), || quiet_needed(shared, turn, finished_early))
            .await;
        shared.sends_late.fetch_or(turn.progress.lock().late, Ordering::Relaxed);
    }
    answer.map(drop)
}

fn note_reply(turn: &TurnState, reply: &Frame) {
    let result = reply.result();
    let mut progress = turn.progress.lock();
    progress.replied = true;
    let outcome = &mut progress.outcome;
    outcome.stop_reason = StopReason::read(result);
    outcome.usage = Usage::find(result).or(outcome.usage);
    outcome.cost = Cost::find(result).or(outcome.cost.take());
    outcome.result = result.to_buf();
}

/// Puts a known agent in a mode in which it asks, or back in the one that the user chose.
async fn make_it_ask(session: &Session, turn: &TurnState) -> Result<(), Error> {
    let asking = session.shared().family().asking_modes();
    let Some(first_choice) = asking.first() else { return Ok(()) };
    let Some(modes) = session.settings().modes() else { return Ok(()) };
    let current = modes.current.as_deref().unwrap_or_default();
    let chosen = session.state().inner.lock().chosen_mode.clone();
    let looser_choice = chosen
        .as_deref()
        .filter(|mode| !asking.contains(mode) && turn.permissions.mode() != Mode::DenyAll);
    let wanted = match looser_choice {
        // A stricter mode, such as `plan`, is left for the agent to leave.
        _ if asking[1..].contains(&current) => current,
        Some(chosen) => chosen,
        None => first_choice,
    };
    if wanted != current && modes.has(wanted) { session.switch_mode(wanted).await } else { Ok(()) }
}

async fn cancel(session: &Session, turn: &TurnState, reply: Reply) -> Result<Frame, Error> {
    let shared = session.shared();
    turn.progress.lock().outcome.cancelled = true;
    let _ = shared.peer.notify("session/cancel", json!({"sessionId": session.id()}));
    let grace = shared.config.cancel_grace;
    match timeout(grace, reply).await {
        Ok(answer) => shared.checked(METHOD, answer).await,
        Err(_) => {
            // It may still be at work, and would take the next prompt for part of this one.
            shared.stopping.cancel();
            Err(Error::CancelIgnored(grace))
        }
    }
}

async fn overdue(session: &Session, turn: &TurnState, options: &TurnOptions) -> Error {
    let too_long = async {
        let Some(after) = options.timeout else { return pending().await };
        sleep(after).await;
        Error::Timeout { method: METHOD.into(), after, variable: None }
    };
    let too_quiet = async {
        let Some(limit) = options.silence_limit else { return pending().await };
        let mut since = Instant::now();
        loop {
            sleep_until(since + limit).await;
            session.shared().peer.caught_up().await;
            let heard = session.state().inner.lock().last_heard;
            if turn.progress.lock().questions_open > 0 {
                since = Instant::now();
            } else if heard > since {
                since = heard;
            } else {
                return Error::Silent(limit);
            }
        }
    };
    tokio::select! {
        error = too_long => error,
        error = too_quiet => error,
    }
}

fn quiet_needed(shared: &Shared, turn: &TurnState, failed: bool) -> Duration {
    let progress = turn.progress.lock();
    let cut_short = failed || progress.outcome.stop_reason == StopReason::Cancelled;
    let looks_unfinished = !cut_short && (!progress.has_text || !progress.open_calls.is_empty());
    let sends_late = progress.late || shared.sends_late.load(Ordering::Relaxed);
    if looks_unfinished || sends_late { LONG_QUIET } else { SHORT_QUIET }
}

/// Waits until the agent has sent nothing about the session for as long as `needed` says.
pub(super) async fn wait_for_quiet(
    shared: &Shared,
    session: &SessionState,
    needed: impl Fn() -> Duration,
) {
    let answered = shared.peer.last_read();
    let give_up = Instant::now() + MOST_WAIT_FOR_QUIET;
    let quiet_at = || (session.inner.lock().last_heard.max(answered) + needed()).min(give_up);
    let waiting = async {
        loop {
            let deadline = quiet_at();
            // In short steps, since what is needed shrinks when a tool call ends.
            sleep_until(deadline.min(Instant::now() + SHORT_QUIET)).await;
            if Instant::now() >= give_up {
                return;
            }
            let _ = tokio::time::timeout_at(give_up, shared.peer.caught_up()).await;
            if Instant::now() >= quiet_at() {
                return;
            }
        }
    };
    tokio::select! {
        () = waiting => {}
        _ = shared.ending() => {}
    }
}
