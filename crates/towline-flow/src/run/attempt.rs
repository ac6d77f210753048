//! One visit to a node: its attempts, each with a deadline and a heartbeat, and their records.

use std::cell::RefCell;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_acp::json::JsonBuf;
use towline_model::{Code, Failure};

use super::{Books, INTERRUPTED, Run, interrupted, is_fatal};
use crate::bundle::{Content, Subject};
use crate::command::limit;
use crate::graph::{Kind, Node};
use crate::host::GONE;
use crate::ledger::{Changes, Entry, Exact, Finished};
use crate::state::{Live, Outcome, Step, Trace};
use crate::{Result, now};

const USUAL_TIMEOUT_MS: f64 = 900_000.0;
const USUAL_HEARTBEAT_MS: f64 = 5000.0;
const USUAL_RETRY_DELAY_MS: f64 = 1000.0;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
/// For code that was cut short to yield, before any more of it is called.
const YIELD_PATIENCE: Duration = Duration::from_secs(10);
/// A step that took longer than this is worth waiting for the device.
const COSTLY: Duration = Duration::from_millis(100);
/// The most UTF-16 units of an output that is written in its step.
const LONGEST_INLINE: usize = 200;

/// A node, or one branch of a fan-out.
pub(super) struct Place<'a> {
    pub(super) id: String,
    pub(super) node: &'a Node,
    pub(super) branch: Option<Branch<'a>>,
}

#[derive(Serialize)]
pub(super) struct Branch<'a> {
    /// The fan-out's node, and its attempt.
    pub(super) of: (&'a str, &'a str),
    pub(super) key: Option<&'a str>,
    pub(super) index: usize,
    /// Of its item.
    #[serde(skip)]
    pub(super) digest: &'a str,
}

pub(super) struct Attempt<'a> {
    pub(super) place: &'a Place<'a>,
    pub(super) id: String,
    pub(super) stop: CancellationToken,
    /// Filled in as it goes, so that one which fails keeps what it had.
    pub(super) step: RefCell<Step>,
    pub(super) detail: RefCell<String>,
}

/// What the host says of an output.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Yield {
    json: JsonBuf,
    exact: Option<Exact>,
    probed: JsonBuf,
    changes: Option<Changes>,
}

impl<'a> Place<'a> {
    pub(super) fn of(id: &str, node: &'a Node) -> Self {
        Self { id: id.into(), node, branch: None }
    }
}

impl Attempt<'_> {
    pub(super) fn subject(&self) -> Subject<'_> {
        Subject { node_id: Some(&self.place.id), attempt_id: Some(&self.id), session_id: None }
    }
}

/// An agent's error is told in its own words.
pub(super) fn words(failure: &Failure) -> &str {
    failure.agent_error.as_ref().map_or(&failure.message, |error| &error.message)
}

pub(super) fn timed_out(milliseconds: f64) -> Failure {
    Failure::new(Code::Timeout, format_args!("Timed out after {milliseconds}ms"))
}

impl Run<'_> {
    /// Gives what the node's switch looks at.
    pub(super) async fn visit(
        &self,
        place: &Place<'_>,
        stop: &CancellationToken,
    ) -> Result<JsonBuf> {
        let mut delay =
            limit(place.node.retry_delay_ms.unwrap_or(USUAL_RETRY_DELAY_MS)).unwrap_or_default();
        for left in (0..=place.node.retries).rev() {
            let failure = match self.attempt(place, stop, left > 0).await {
                Err(failure) if left > 0 && !is_fatal(&failure) => failure,
                done => return done,
            };
            self.settings.progress.notice(&format!(
                "{} failed, and is tried again: {}",
                place.id,
                words(&failure)
            ));
            stop.run_until_cancelled(sleep(delay)).await.ok_or_else(interrupted)?;
            delay = delay.max(delay.saturating_mul(2).min(LONGEST_RETRY_DELAY));
        }
        Err(interrupted())
    }

    async fn attempt(
        &self,
        place: &Place<'_>,
        stop: &CancellationToken,
        has_retries: bool,
    ) -> Result<JsonBuf> {
        if stop.is_cancelled() {
            return Err(interrupted());
        }
        let (node, start) = (place.node, Instant::now());
        // A fan-out's branches have limits of their own.
        let usual =
            self.settings.timeout.map_or(USUAL_TIMEOUT_MS, |limit| limit.as_millis() as f64);
        let timeout_ms =
            node.timeout_ms.unwrap_or(if node.kind() == Kind::FanOut { 0.0 } else { usual });
        let attempt = self.change(|books| books.begin(place, stop, timeout_ms))?;
        if node.kind() == Kind::Function {
            self.settings.progress.working(&place.id, &attempt.detail.borrow());
        }
        let (done, cut_short) = self.supervise(&attempt, stop, timeout_ms).await;
        let again = has_retries && done.as_ref().is_err_and(|failure| !is_fatal(failure));
        let done = self.record(&attempt, done, again, start.elapsed());
        let goes_on = again || place.branch.is_some() || self.flow.graph.has_recovery(&place.id);
        if cut_short && goes_on && done.as_ref().is_err_and(|failure| !is_fatal(failure)) {
            let yielding = stop.run_until_cancelled(timeout(
                YIELD_PATIENCE,
                self.flow.host.call::<()>("ping", ()),
            ));
            if matches!(yielding.await, Some(Err(_))) {
                return done.map_err(|failure| {
                    failure
                        .with_detail(GONE)
                        .with_context("the flow's code is still busy, so the run cannot go on")
                });
            }
        }
        done
    }

    /// Also says whether it had to be stopped.
    async fn supervise(
        &self,
        attempt: &Attempt<'_>,
        stop: &CancellationToken,
        timeout_ms: f64,
    ) -> (Result<Yield>, bool) {
        let (node, host) = (attempt.place.node, &self.flow.host);
        let beating = async {
            let pause = limit(node.heartbeat_ms.unwrap_or(USUAL_HEARTBEAT_MS).round())
                .unwrap_or(Duration::MAX);
            loop {
                sleep(pause).await;
                // What cannot be written fails the step at its end.
                let _ = self.books(|books| books.beat(attempt));
            }
        };
        let mut executing = std::pin::pin!(self.execute(attempt));
        let reason = tokio::select! {
            biased;
            () = stop.cancelled() => interrupted(),
            () = sleep(limit(timeout_ms).unwrap_or(Duration::MAX)) => timed_out(timeout_ms),
            done = &mut executing => {
                if let Err(failure) = &done {
                    host.tell("abort", (&attempt.id, "Error", words(failure)));
                }
                return (done, false);
            }
            gone = host.gone() => gone,
            never = beating => never,
        };
        let name = if reason.code == Code::Timeout { "TimeoutError" } else { "InterruptedError" };
        host.tell("abort", (&attempt.id, name, &reason.message));
        attempt.stop.cancel();
        let _ = executing.await;
        (Err(reason), true)
    }

    /// Says what the attempt is doing now.
    pub(super) fn describe(&self, attempt: &Attempt<'_>, detail: String) -> Result<()> {
        self.settings.progress.working(&attempt.place.id, &detail);
        self.change(|books| {
            if attempt.place.branch.is_none() {
                books.state.live.status_detail = Some(detail.clone());
            }
            books.bundle.trace("node_heartbeat", attempt.subject(), json!({"statusDetail": detail}))
        })?;
        attempt.detail.replace(detail);
        Ok(())
    }

    /// Has the host run one of the node's callbacks.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        attempt: &Attempt<'_>,
        callback: &str,
        argument: impl Serialize,
    ) -> Result<T> {
        #[derive(Serialize)]
        struct Call<'a, T> {
            attempt: &'a str,
            node: &'a str,
            branch: &'a Option<Branch<'a>>,
            argument: T,
            probe: Option<Vec<&'a str>>,
            live: Live,
        }
        let (place, live) = (attempt.place, self.books(|books| books.state.live.clone()));
        let probe = self.flow.graph.probe(&place.id).filter(|_| place.branch.is_none());
        let call = Call {
            attempt: &attempt.id,
            node: &place.id,
            branch: &place.branch,
            argument,
            probe,
            live,
        };
        attempt
            .stop
            .run_until_cancelled(self.flow.host.call(callback, call))
            .await
            .ok_or_else(interrupted)?
    }

    fn record(
        &self,
        attempt: &Attempt<'_>,
        done: Result<Yield>,
        again: bool,
        took: Duration,
    ) -> Result<JsonBuf> {
        let (place, mut step) = (attempt.place, attempt.step.take());
        let done = done.and_then(|given| {
            self.books(|books| books.trace_output(attempt, &given.json, &mut step.trace))?;
            Ok(given)
        });
        let (Yield { json, exact, probed, changes }, failure) =
            done.map_or_else(|failure| (Yield::default(), Some(failure)), |given| (given, None));
        (step.output, step.finished_at, step.error) =
            (json, now(), failure.as_ref().map(|failure| words(failure).into()));
        step.outcome = match &failure {
            None => Outcome::Ok,
            Some(failure) if failure.code == Code::Timeout => Outcome::TimedOut,
            Some(failure) if failure.is(INTERRUPTED) => Outcome::Cancelled,
            Some(_) => Outcome::Failed,
        };
        let branch = place.branch.as_ref().map(|branch| branch.digest.to_owned());
        // After a crash of the host, the step is to be run again, whatever its edge says of failures.
        let again = again || failure.as_ref().is_some_and(is_fatal);
        let entry = Entry::Finished(Finished { step, exact, changes, branch, again }.into());
        // Nothing may follow a step that is not on record.
        self.books(|books| books.ledger.add(&entry, took > COSTLY))
            .map_err(|failure| failure.with_detail(GONE))?;
        if let Entry::Finished(finished) = entry {
            self.settings.progress.finished(&finished.step, took);
            self.tell_step(&finished, None);
            self.change(|books| {
                books.trace_outcome(attempt, &finished.step).map(|()| books.take(*finished))
            })?;
        }
        failure.map_or(Ok(probed), Err)
    }

    /// The host has the output already, unless it is `restored`.
    pub(super) fn tell_step(
        &self,
        Finished { step, branch, .. }: &Finished,
        restored: Option<&crate::ledger::Kept>,
    ) {
        let trace = Trace { output_inline: JsonBuf::default(), ..step.trace.clone() };
        let bare = Step { output: JsonBuf::default(), trace, ..step.clone() };
        self.flow.host.tell(
            "step",
            (bare, branch.is_some(), !step.trace.output_inline.is_absent(), restored),
        );
    }
}

impl Books {
    fn begin<'a>(
        &mut self,
        place: &'a Place<'a>,
        stop: &CancellationToken,
        timeout_ms: f64,
    ) -> Result<Attempt<'a>> {
        let (node, count) = (place.node, self.attempts.entry(place.id.clone()).or_default());
        *count += 1;
        let (id, started_at) = (format!("{}#{count}", place.id), now());
        self.ledger.add(&Entry::Started { node: place.id.clone(), attempt: *count }, false)?;
        let detail = node
            .status_detail
            .clone()
            .unwrap_or_else(|| format!("Running {} node {}", node.node_type, place.id));
        if place.branch.is_none() {
            let live = &mut self.state.live;
            (live.current_node, live.current_attempt_id) =
                (Some(place.id.clone()), Some(id.clone()));
            (live.current_node_type, live.status_detail) =
                (Some(node.node_type.clone()), Some(detail.clone()));
            (live.current_node_started_at, live.last_heartbeat_at) =
                (Some(started_at.clone()), Some(started_at.clone()));
        }
        // Written as JavaScript would, with no fraction unless it has one.
        let limit =
            if timeout_ms.fract() == 0.0 { json!(timeout_ms as u64) } else { json!(timeout_ms) };
        let payload =
            json!({"nodeType": node.node_type, "timeoutMs": limit, "statusDetail": detail});
        let step = Step {
            attempt_id: id.clone(),
            node_id: place.id.clone(),
            node_type: node.node_type.clone(),
            started_at,
            ..Step::default()
        };
        let attempt = Attempt {
            place,
            id,
            stop: stop.child_token(),
            step: step.into(),
            detail: detail.into(),
        };
        self.bundle.trace("node_started", attempt.subject(), payload).map(|()| attempt)
    }

    fn beat(&mut self, attempt: &Attempt<'_>) -> Result<()> {
        (self.state.live.updated_at, self.state.live.last_heartbeat_at) = (now(), Some(now()));
        if attempt.place.branch.is_none() {
            self.bundle.project_live(&self.state)?;
        }
        self.bundle.trace(
            "node_heartbeat",
            attempt.subject(),
            json!({"statusDetail": *attempt.detail.borrow()}),
        )
    }

    fn trace_output(
        &mut self,
        attempt: &Attempt<'_>,
        output: &JsonBuf,
        trace: &mut Trace,
    ) -> Result<()> {
        let text = output.json().str();
        let written = text.as_deref().unwrap_or(output.as_str());
        if towline_model::text::head(written, LONGEST_INLINE).len() == written.len()
            && !written.contains('\n')
        {
            trace.output_inline = output.clone();
        } else {
            let content = text.as_deref().map_or(Content::Json(output), Content::Text);
            trace.output_artifact = Some(self.bundle.artifact(content, Some(attempt.subject()))?);
        }
        Ok(())
    }

    fn trace_outcome(&mut self, attempt: &Attempt<'_>, step: &Step) -> Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Payload<'a> {
            node_type: &'a str,
            outcome: Outcome,
            duration_ms: u64,
            error: &'a Option<String>,
            #[serde(flatten)]
            trace: &'a Trace,
        }
        let Step { node_type, outcome, error, trace, .. } = step;
        let payload =
            Payload { node_type, outcome: *outcome, duration_ms: step.duration_ms(), error, trace };
        self.bundle.trace("node_outcome", attempt.subject(), payload)
    }

    /// Takes in a step, new or from the ledger.
    pub(super) fn take(&mut self, Finished { step, changes, branch, .. }: Finished) {
        changes.iter().for_each(|changes| self.apply(changes));
        self.unheard.remove(&step.node_id);
        match (&branch, step.outcome) {
            (Some(digest), Outcome::Ok) => drop(
                self.branches
                    .insert(step.node_id.clone(), (digest.clone(), step.attempt_id.clone())),
            ),
            (Some(_), _) => {}
            // Those of one that failed stand, in case it is retried or resumed.
            (None, outcome) => {
                self.branches.retain(|_, _| outcome != Outcome::Ok && step.node_type == "fanOut")
            }
        }
        if branch.is_none() {
            self.steps_taken += 1;
            self.state.live.leave_node();
        }
        self.state.add(step, branch.is_some());
    }

    pub(super) fn apply(&mut self, changes: &Changes) {
        changes
            .outputs
            .iter()
            .for_each(|(node, kept)| self.state.set_output(node, kept.json.clone()));
        changes.input.iter().for_each(|kept| self.state.input = kept.json.clone());
    }
}
