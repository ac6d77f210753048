//! The task that owns a connection and the agent behind it, from start to end.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Client, Config, Ending, Shared, dispatch};
use crate::catalogue::Family;
use crate::wire::{self, Closed, Inbox};

/// Where the agent runs.
pub(super) enum Host {
    Elsewhere,
    Embedded(JoinSet<()>),
    #[cfg(feature = "spawn")]
    Process(towline_process::ProcessTree, Option<tokio::process::ChildStderr>),
}

pub(super) fn start(
    config: Config,
    launched_as: Family,
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
    host: Host,
) -> Client {
    let (peer, inbox) = wire::connect(reader, writer, config.wire.clone());
    let shared = Arc::new(Shared {
        config,
        peer,
        pid: match &host {
            #[cfg(feature = "spawn")]
            Host::Process(tree, _) => Some(tree.pid()),
            Host::Elsewhere | Host::Embedded(_) => None,
        },
        launched_as,
        info: Default::default(),
        sessions: Default::default(),
        open_calls: Default::default(),
        open_turns: Default::default(),
        sends_late: Default::default(),
        stopping: CancellationToken::new(),
        ending: Default::default(),
        #[cfg(feature = "spawn")]
        terminals: Default::default(),
    });
    let mut driver = JoinSet::new();
    driver.spawn(drive(Farewell(Arc::clone(&shared)), inbox, host));
    Client { shared, _driver: Arc::new(driver) }
}

/// Wakes whoever waits for the end, even if the task is dropped or a callback panics.
struct Farewell(Arc<Shared>);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.stopping.cancel();
        let _ = self.0.ending.set(Ending::of(Closed::Ended));
    }
}

impl Ending {
    pub(super) fn of(cause: Closed) -> Self {
        Self {
            cause,
            #[cfg(feature = "spawn")]
            exit: None,
            asked: false,
            stopped: false,
            stderr: String::new(),
            noise: String::new(),
        }
    }
}

async fn drive(farewell: Farewell, mut inbox: Inbox, host: Host) {
    let shared = &farewell.0;
    let ending = match host {
        #[cfg(feature = "spawn")]
        Host::Process(tree, stderr) => super::child::run(shared, &mut inbox, tree, stderr).await,
        Host::Embedded(_serving) => run_connected(shared, &mut inbox).await,
        Host::Elsewhere => run_connected(shared, &mut inbox).await,
    };
    #[cfg(feature = "spawn")]
    shared.terminals.release_all(None).await;
    let noise = inbox.noise();
    drop(inbox);
    shared.stopping.cancel();
    let _ = shared.ending.set(Ending { noise, ..ending });
}

async fn run_connected(shared: &Arc<Shared>, inbox: &mut Inbox) -> Ending {
    let closing = async {
        shared.stopping.cancelled().await;
        shared.peer.outbox().close();
        sleep(shared.family().exit_wait()).await;
    };
    Ending::of(tokio::select! {
        cause = dispatch::run(shared, inbox) => cause,
        () = closing => Closed::Ended,
    })
}
