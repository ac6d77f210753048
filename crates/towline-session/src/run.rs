//! Turns with acpx's retries, and the one-shot run built on them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use towline_acp::wire::Tap;
use towline_acp::{
    Client, Error, Outcome, Permissions, Prompt, RpcError, Session, TurnError, TurnOptions,
};

use towline_model::{Failure, Report, Retry};

use crate::AgentSetup;
use crate::failure::explain;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
const FIRST_SILENCE_REPORT: Duration = Duration::from_secs(60);

/// Follows a run: its traffic, as a [`Tap`], and what is said beside it.
pub trait Observer: Tap {
    /// Something that the user should know.
    fn notice(&self, _text: &str) {}

    /// A prompt failed and will be sent again.
    fn retrying(&self, _retry: &Retry) {}

    /// What the agent wrote to its stderr.
    fn agent_stderr(&self, _bytes: &[u8]) {}
}

/// A prompt, with the limits and permissions of its turn.
#[derive(Clone, Debug)]
pub struct TurnPlan {
    /// What to send.
    pub prompt: Prompt,
    /// How to answer the agent.
    pub permissions: Permissions,
    /// The time for each attempt.
    pub timeout: Option<Duration>,
    /// How long the agent may send nothing.
    pub silence_limit: Option<Duration>,
    /// How often to try again after an internal error that came before any work.
    pub retries: u64,
}

/// What a turn did, and why it failed if it did.
#[derive(Debug, Default)]
pub struct Ran {
    /// Partial, after a failure. Its text is not collected: the observer has seen it.
    pub outcome: Outcome,
    /// Why the agent gave no answer.
    pub failure: Option<Failure>,
}

impl From<Failure> for Ran {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl Ran {
    /// What a caller is told of it.
    pub fn report(&self) -> Report {
        Report::new(&self.outcome, self.failure.clone())
    }
}

impl TurnPlan {
    /// `disposable` says that the agent has no further use, so need not be cancelled when late.
    pub(crate) async fn run(
        self,
        session: &Session,
        disposable: bool,
        cancel: &CancellationToken,
        observer: &dyn Observer,
    ) -> Ran {
        let options = TurnOptions {
            permissions: Some(self.permissions),
            timeout: self.timeout,
            silence_limit: self.silence_limit,
            stop_when_late: disposable,
            // What little follows is still read, while the agent is being stopped.
            wait_for_late_updates: !(disposable && session.client().family().answers_last()),
            keep_text: false,
            stream: false,
        };
        let (mut prompt, mut attempt, mut delay) = (self.prompt, 0, FIRST_RETRY);
        loop {
            let last = attempt == self.retries;
            let sent = if last { std::mem::take(&mut prompt) } else { prompt.clone() };
            let failed = match follow(session, sent, options.clone(), cancel, observer).await {
                Ok(outcome) => return Ran { outcome, failure: None },
                Err(failed) => failed,
            };
            if let Error::Agent { error, .. } = &failed.error
                && matches!(error.code, RpcError::INTERNAL | RpcError::PARSE)
                && !(last || failed.partial.acted || cancel.is_cancelled())
            {
                attempt += 1;
                let cause = error.message.clone();
                observer.retrying(&Retry {
                    cause,
                    delay_ms: delay.as_millis() as u64,
                    attempt,
                    of: self.retries,
                });
                if cancel.run_until_cancelled(sleep(delay)).await.is_some() {
                    delay = (delay * 2).min(LONGEST_RETRY);
                    continue;
                }
            }
            let failure = Some(explain(session.client(), failed.error));
            return Ran { outcome: *failed.partial, failure };
        }
    }
}

async fn follow(
    session: &Session,
    prompt: Prompt,
    options: TurnOptions,
    cancel: &CancellationToken,
    observer: &dyn Observer,
) -> Result<Outcome, TurnError> {
    let mut turn = session.run_with(prompt, options);
    let mut report_at = FIRST_SILENCE_REPORT;
    let mut cancelled = false;
    loop {
        let check_in = report_at.saturating_sub(session.silent_for()).min(FIRST_SILENCE_REPORT);
        tokio::select! {
            biased;
            () = cancel.cancelled(), if !cancelled => {
                cancelled = true;
                turn.cancel();
            }
            _ = turn.next() => return turn.await,
            () = sleep(check_in) => match session.silent_for() {
                silent if silent < FIRST_SILENCE_REPORT => report_at = FIRST_SILENCE_REPORT,
                silent if silent < report_at => {}
                silent => {
                    report_at = silent * 2;
                    if !turn.is_asking() {
                        observer.notice(&format!("the agent has sent nothing for {} s", silent.as_secs()));
                    }
                }
            },
        }
    }
}

/// One turn in a new session of a new agent, which is then stopped. Nothing is saved.
pub struct Exec {
    /// The agent.
    pub setup: AgentSetup,
    /// Config options to set first, in order.
    pub options: Vec<(String, String)>,
    /// The turn.
    pub plan: TurnPlan,
}

impl Exec {
    /// Runs it. Returns `None` if it was cancelled before the turn began.
    pub async fn run(self, observer: Arc<dyn Observer>, cancel: &CancellationToken) -> Option<Ran> {
        let own_mode = self.options.iter().any(|(id, _)| id == "mode");
        let launching = self.setup.launch(self.plan.permissions.clone(), own_mode, &observer);
        let client = match cancel.run_until_cancelled(launching).await? {
            Ok(client) => client,
            Err(failure) => return Some(failure.into()),
        };
        let ran = match cancel.run_until_cancelled(self.prepare(&client)).await {
            Some(Ok(session)) => Some(self.plan.run(&session, true, cancel, &*observer).await),
            Some(Err(error)) => Some(explain(&client, error).into()),
            None => None,
        };
        client.close().await;
        ran
    }

    async fn prepare(&self, client: &Client) -> Result<Session, Error> {
        let session = client.new_session().await?;
        if let Some(model) = &self.setup.tuning.model {
            session.confirm_model(model).await?;
        }
        for (id, value) in &self.options {
            session.set_config_option(id, value).await?;
        }
        Ok(session)
    }
}
