use std::sync::atomic::AtomicBool;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{SetOnce, watch};
use tokio_util::sync::CancellationToken;

use super::sessions::Sessions;
use super::{AgentInfo, Config, Disconnect, Ending, Error};
use crate::catalogue::Family;
use crate::wire::{Closed, Frame, Peer};

const GENEROUS_STEP: Duration = Duration::from_secs(300);

/// What a client's handles and its tasks have in common.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(super) peer: Peer,
    pub(super) pid: Option<u32>,
    pub(super) launched_as: Family,
    pub(super) info: OnceLock<AgentInfo>,
    pub(super) sessions: Mutex<Sessions>,
    /// How many requests other than prompts await an answer. Reading must not pause for a slow
    /// consumer while there is one, since the consumer may be who is waiting.
    pub(super) open_calls: watch::Sender<usize>,
    /// How many turns are running, in all sessions.
    pub(super) open_turns: watch::Sender<usize>,
    /// The agent has been seen to send text or tool updates after ending a turn.
    pub(super) sends_late: AtomicBool,
    pub(super) stopping: CancellationToken,
    pub(super) ending: SetOnce<Ending>,
    #[cfg(feature = "spawn")]
    pub(super) terminals: super::terminals::Terminals,
}

/// Adds one to a count for as long as it lives.
pub(super) struct Counted<'a>(&'a watch::Sender<usize>);

impl<'a> Counted<'a> {
    pub(super) fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Shared {
    pub(super) fn info(&self) -> &AgentInfo {
        static NOT_YET: LazyLock<AgentInfo> = LazyLock::new(AgentInfo::default);
        self.info.get().unwrap_or_else(|| &NOT_YET)
    }

    pub(crate) fn reported_family(&self) -> Family {
        self.info().family
    }

    pub(crate) fn family(&self) -> Family {
        self.reported_family().or(self.launched_as)
    }

    pub(super) fn serves_files(&self) -> bool {
        self.config.files && self.launched_as.may_use_client_files()
    }

    pub(super) fn serves_terminals(&self) -> bool {
        #[cfg(feature = "spawn")]
        return self.config.process.terminals;
        #[cfg(not(feature = "spawn"))]
        false
    }

    pub(super) fn require(&self, method: &'static str) -> Result<(), Error> {
        if self.info().offers(method) { Ok(()) } else { Err(Error::Unsupported(method)) }
    }

    /// A request with a deadline. `inspect` sees a successful reply before any later frame.
    pub(super) async fn call(
        &self,
        method: &str,
        params: impl Serialize,
        inspect: impl FnOnce(&Frame) + Send + 'static,
    ) -> Result<Frame, Error> {
        let _open = Counted::new(&self.open_calls);
        let (after, variable) = self.step_limit(method);
        let exchange = async {
            self.peer.room().await;
            let inspect = |reply: &Frame| {
                if reply.error().is_none() {
                    inspect(reply);
                }
            };
            self.peer.start(method, params, inspect).await
        };
        match tokio::time::timeout(after, exchange).await {
            Ok(reply) => self.checked(method, reply).await,
            Err(_) => Err(Error::Timeout { method: method.into(), after, variable }),
        }
    }

    pub(super) async fn checked(
        &self,
        method: &str,
        reply: Result<Frame, Closed>,
    ) -> Result<Frame, Error> {
        let method = method.to_owned();
        match reply.map(|reply| (reply.error(), reply)) {
            Ok((None, reply)) => Ok(reply),
            Ok((Some(error), _)) => Err(Error::Agent { method, error }),
            // The connection is whole, so it is the request that could not be written as JSON.
            Err(unsendable) if self.peer.closed().is_none() => {
                Err(Error::Agent { method, error: crate::RpcError::invalid_params(unsendable) })
            }
            Err(_) => Err(Error::Disconnected(Box::new(Disconnect {
                method,
                ending: self.ending().await,
            }))),
        }
    }

    pub(super) async fn ending(&self) -> Ending {
        self.ending.wait().await.clone()
    }

    /// A limit that the caller set beats an agent's own, unless the user has set that too.
    fn step_limit(&self, method: &str) -> (Duration, Option<&'static str>) {
        let own = self.launched_as.step_limit(method).and_then(|limit| {
            let set = std::env::var(limit.variable).ok().and_then(|ms| ms.trim().parse().ok());
            let set = set.filter(|&ms| ms > 0).map(Duration::from_millis);
            let after = set.or(self.config.step_timeout.is_none().then_some(limit.default))?;
            Some((after, Some(limit.variable)))
        });
        let general = self.config.step_timeout.map(|after| (after, None));
        own.into_iter().chain(general).min().unwrap_or((GENEROUS_STEP, None))
    }
}
