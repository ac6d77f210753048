//! The Node process that runs a flow's own code.
//!
//! It has our terminal and our standard streams. Descriptor 3 is for our calls. On 4 and 5 its two
//! threads ask for modules, and wait for the answer.

mod modules;
mod typescript;

use std::collections::{BTreeMap, HashMap};
use std::hash::Hasher;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use modules::Modules;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_acp::RpcError;
use towline_acp::wire::{self, Inbox, Peer};
use towline_model::Failure;
use towline_process::{ProcessTree, SpawnError};
use towline_session::{Home, write_private};

use crate::command::Command;
use crate::{Result, failed_at};

/// The types of `acpx/flows`, for an editor or a type checker.
pub const DECLARATIONS: &str = include_str!("../../host/flows.d.ts");

macro_rules! scripts {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../host/", $name)))),*] };
}

/// The entry point is last, so that finding it means that all have been written.
const SCRIPTS: [(&str, &str); 10] = scripts!(
    "answers.cjs",
    "callbacks.cjs",
    "channel.cjs",
    "flows.cjs",
    "hooks.cjs",
    "loader.cjs",
    "shapes.cjs",
    "snapshot.cjs",
    "values.cjs",
    "main.cjs"
);
/// For Node to put the terminal back as it was.
const FAREWELL: Duration = Duration::from_millis(300);
/// The detail of a failure after which the flow's code can do no more.
pub(crate) const GONE: &str = "FLOW_HOST_GONE";

pub(crate) struct Host {
    tree: ProcessTree,
    peer: Peer,
    shared: Arc<Shared>,
    modules: Arc<Modules>,
    _serving: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    /// The attempts whose code may run commands.
    errands: Mutex<HashMap<String, Errands>>,
    last_words: Mutex<Option<String>>,
    ended: CancellationToken,
}

/// The commands that one attempt's code runs.
#[derive(Clone)]
pub(crate) struct Errands {
    pub(crate) base: PathBuf,
    pub(crate) stop: CancellationToken,
    pub(crate) running: TaskTracker,
}

fn install(home: &Home) -> Result<PathBuf> {
    let mut hasher = fnv::FnvHasher::default();
    SCRIPTS.iter().for_each(|(_, text)| hasher.write(text.as_bytes()));
    let folder = home.own("flow-host").join(format!("{:016x}", hasher.finish()));
    if !folder.join("main.cjs").exists() {
        for (name, text) in SCRIPTS {
            write_private(&folder.join(name), text.as_bytes())
                .map_err(|error| failed_at(&folder, error))?;
        }
    }
    Ok(folder.join("main.cjs"))
}

fn channel() -> std::io::Result<((Peer, Inbox), std::os::fd::OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    let (reader, writer) = towline_process::local::halves(ours)?;
    Ok((
        wire::connect(
            reader,
            writer,
            wire::Options { frame_limit: usize::MAX, ..wire::Options::default() },
        ),
        theirs.into(),
    ))
}

impl Host {
    pub(crate) fn start(home: &Home) -> Result<Self> {
        let (shared, modules, mut serving) =
            (Arc::<Shared>::default(), Arc::new(Modules::new()), JoinSet::new());
        let ((peer, inbox), control) = channel().map_err(Failure::runtime)?;
        serving.spawn(serve(peer.clone(), inbox, Arc::clone(&shared)));
        let ((loader, questions), loading) = channel().map_err(Failure::runtime)?;
        serving.spawn(Arc::clone(&modules).serve(loader, questions));
        let mut node = towline_process::command("node");
        node.arg(install(home)?);
        let tree = ProcessTree::spawn_in_front(node, vec![control, loading]).map_err(|error| match error {
            SpawnError::NoProgram(_) => Failure::runtime("A flow's code runs in Node.js, and there is no `node` on PATH. Install Node.js 26 or later, from nodejs.org or your package manager"),
            error => Failure::runtime(format_args!("Cannot start `node`: {error}")),
        })?;
        Ok(Self { tree, peer, shared, modules, _serving: serving })
    }

    /// A failure is what the flow's code threw, or has the detail [`GONE`].
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T> {
        let Ok(reply) = self.peer.request(method, params).await else {
            return Err(self.gone().await);
        };
        match reply.error() {
            Some(error) => Err(Failure::runtime(error.message)),
            None => reply.result().try_decode().map_err(|problem| {
                Failure::runtime(format_args!("The flow gave an invalid value: {problem}"))
            }),
        }
    }

    pub(crate) fn tell(&self, method: &str, params: impl Serialize) {
        let _ = self.peer.notify(method, params);
    }

    /// Waits until the process can answer no more, and says why.
    pub(crate) async fn gone(&self) -> Failure {
        self.shared.ended.cancelled().await;
        let exit = timeout(FAREWELL * 4, self.tree.exited()).await.unwrap_or_default();
        let how = match (self.shared.last_words.lock().clone(), exit.signal_name(), exit.code) {
            (Some(words), ..) => format!("threw outside any callback: {words}"),
            (_, Some(signal), _) => format!("was ended by {signal}"),
            (_, _, Some(code)) => format!("exited with code {code} before the run had ended"),
            _ => "closed its link to the runner".into(),
        };
        Failure::runtime(format_args!("The flow's code {how}")).with_detail(GONE)
    }

    /// With `None`, that attempt can run no more commands.
    pub(crate) fn allow_commands(&self, attempt: &str, errands: Option<Errands>) {
        let mut all = self.shared.errands.lock();
        match errands {
            Some(errands) => all.insert(attempt.into(), errands),
            None => all.remove(attempt),
        };
    }

    /// The flow's own files that have been loaded, with their hashes.
    pub(crate) fn sources(&self) -> BTreeMap<PathBuf, String> {
        self.modules.sources.lock().clone()
    }

    pub(crate) async fn stop(self) {
        self.tell("exit", ());
        if timeout(FAREWELL, self.tree.exited()).await.is_ok() {
            self.tree.release();
        }
    }

    pub(crate) async fn linger(self) -> u8 {
        self.tell("leave", ());
        let exit = self.tree.exited().await;
        self.tree.release();
        exit.code.and_then(|code| code.try_into().ok()).unwrap_or(1)
    }
}

async fn serve(peer: Peer, mut inbox: Inbox, shared: Arc<Shared>) {
    #[derive(Deserialize)]
    struct Errand {
        attempt: String,
        command: Command,
    }
    while let Ok(frame) = inbox.next().await {
        if frame.is("crashed") {
            *shared.last_words.lock() = frame.params().get("message").string();
            continue;
        }
        let errand = frame
            .params()
            .try_decode::<Errand>()
            .map_err(|problem| format!("Invalid command: {problem}"));
        let allowed = errand.and_then(|Errand { attempt, command }| {
            let errands = shared.errands.lock().get(&attempt).cloned();
            errands
                .map(|errands| (command, errands))
                .ok_or_else(|| format!("Step {attempt} has ended, and can run no command"))
        });
        match allowed {
            Err(why) => peer.refuse(frame.id(), &RpcError::new(RpcError::INVALID_PARAMS, why)),
            Ok((mut command, Errands { base, stop, running })) => {
                let peer = peer.clone();
                command.place_in(&base);
                running.spawn(async move {
                    peer.respond(frame.id(), Ok(command.run(true, &stop).await))
                });
            }
        }
    }
    shared.ended.cancel();
}
