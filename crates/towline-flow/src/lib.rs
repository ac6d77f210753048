//! Flows: graphs of steps, written in JavaScript or TypeScript, as acpx has them.
//!
//! - The graph, its deadlines, commands, agents and files are here. Only a flow's own callbacks run
//!   in Node, so nothing that they do can leave a run without a true status.
//! - A step is in the ledger before the next begins, and a resumed run repeats none that is.
//! - A flow that uses only what acpx has writes acpx's bundle. All that resuming needs is kept apart.

mod bundle;
mod command;
mod graph;
mod host;
mod ledger;
mod run;
mod runs;
mod state;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use graph::Graph;
pub use host::DECLARATIONS;
pub use ledger::Origin;
pub use run::Ended;
pub use runs::{Runs, Summary};
use serde::Serialize;
pub use state::{Outcome, State, Status, Step};
use towline_acp::Mode;
use towline_acp::json::JsonBuf;
use towline_model::Failure;
use towline_session::owner::{Job, OwnerSpec};
use towline_session::{Home, Observer, Person};

type Result<T, E = Failure> = std::result::Result<T, E>;

/// Gives the name and the owner of the agent that a node's `profile` means.
pub type Agents<'a> = dyn Fn(Option<&str>) -> Result<(String, OwnerSpec)> + 'a;

/// What a run takes from whoever starts or resumes it.
pub struct Settings<'a> {
    /// The sessions that its agents get.
    pub sessions: towline_session::Host,
    /// What agents' and commands' folders are relative to.
    pub cwd: PathBuf,
    /// For nodes with no limit of their own.
    pub timeout: Option<Duration>,
    /// In place of the flow's own.
    pub max_steps: Option<u64>,
    /// The permissions and limits of its prompts.
    pub job: Job,
    /// The permission mode was given, and is no default.
    pub explicit_mode: bool,
    /// Its agents.
    pub agents: &'a Agents<'a>,
    /// Answers their questions.
    pub person: Option<Person>,
    /// Is told how it goes.
    pub progress: Arc<dyn Progress>,
    /// Interrupts it.
    pub stop: tokio_util::sync::CancellationToken,
}

/// Follows a run.
pub trait Progress: Observer {
    /// A node is doing what `detail` says.
    fn working(&self, node: &str, detail: &str);
    /// A step has ended, after this long.
    fn finished(&self, step: &Step, took: Duration);
}

/// A flow's module, loaded in a Node of its own and checked.
pub struct Flow {
    host: host::Host,
    path: PathBuf,
    /// As a bundle has it.
    snapshot: JsonBuf,
    /// Its nodes and edges.
    pub graph: Graph,
}

impl Flow {
    /// Runs the module at `path`, which is absolute. Needs a Tokio runtime.
    pub async fn load(home: &Home, path: &Path) -> Result<Self> {
        #[derive(Serialize)]
        struct Load<'a> {
            path: &'a Path,
        }
        std::fs::File::open(path).map_err(|error| failed_at(path, error))?;
        let host = host::Host::start(home)?;
        let loading = async {
            let snapshot: JsonBuf = host.call("load", Load { path }).await?;
            Ok((Graph::read(&snapshot)?, snapshot))
        };
        match loading.await {
            Ok((graph, snapshot)) => Ok(Self { host, path: path.into(), snapshot, graph }),
            Err(failure) => {
                host.stop().await;
                Err(failure)
            }
        }
    }

    /// Ends its Node at once.
    pub async fn stop(self) {
        self.host.stop().await;
    }

    /// Waits for whatever the flow's code has left going, and gives Node's exit code.
    pub async fn linger(self) -> u8 {
        self.host.linger().await
    }

    fn check_permissions(&self, settings: &Settings<'_>) -> Result<()> {
        let Some(needs) = &self.graph.permissions else { return Ok(()) };
        let rank =
            |mode| [Mode::ApproveReads, Mode::ApproveAll].iter().position(|rung| *rung == mode);
        let mode = serde_json::json!(needs.required_mode);
        let mode = mode.as_str().unwrap_or_default();
        let lack = match needs.require_explicit_grant && !settings.explicit_mode {
            true => format!("an explicit {mode} grant"),
            false if rank(settings.job.mode) < rank(needs.required_mode) => {
                format!("permission mode {mode}")
            }
            false => return Ok(()),
        };
        let reason = needs.reason.as_ref().map_or_default(|reason| format!(" Reason: {reason}"));
        Err(Failure::usage(format_args!(
            "Flow \"{}\" requires {lack}. Rerun with --{mode}.{reason}",
            self.graph.name
        )))
    }
}

fn now() -> String {
    towline_model::time_text(jiff::Timestamp::now())
}

fn failed_at(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::runtime(format_args!("{}: {error}", path.display()))
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}
