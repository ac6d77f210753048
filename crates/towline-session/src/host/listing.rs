//! How each session stands.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_model::{Failure, State, Status};

use super::Host;
use crate::journal;
use crate::launch::Launch;
use crate::link::Link;
use crate::owner::protocol;
use crate::store::{Files, Listing, Summary, Work};

/// An owner that is slower than this is described from its files.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// Fewer than the descriptors that any system allows.
const MOST_AT_ONCE: usize = 64;

/// A session among others.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// Its record's id.
    pub id: String,
    /// Its name.
    pub name: Option<String>,
    /// Its agent's name, else its command.
    pub agent: String,
    /// Its directory.
    pub cwd: PathBuf,
    /// What it is doing.
    #[serde(flatten)]
    pub status: Status,
    /// Whether its agent is restarted when it dies.
    pub supervised: bool,
    /// When its journal last grew, else when it was last used.
    pub last_frame_at: String,
    /// The tower's node that it is on, unless that is this machine.
    pub node: Option<String>,
    /// That node is not linked to the tower, so this is the last that was heard.
    pub node_away: bool,
    /// Money by currency; empty if its agent never said.
    #[serde(skip)]
    pub costs: Vec<(String, f64)>,
}

/// What `ask` gets of each of `sessions`, some at a time and in no order.
pub(super) async fn ask_each<T: Send + 'static, F>(
    sessions: Vec<Files>,
    ask: impl Fn(Files) -> F,
) -> Vec<T>
where
    F: Future<Output = T> + Send + 'static,
{
    let (mut asking, mut answers) = (JoinSet::new(), Vec::new());
    for files in sessions {
        if asking.len() >= MOST_AT_ONCE {
            answers.extend(asking.join_next().await.and_then(Result::ok));
        }
        asking.spawn(ask(files));
    }
    answers.extend(asking.join_all().await);
    answers
}

impl Host {
    /// The open sessions, or all, with those that need a look first.
    pub async fn list(&self, closed_too: bool) -> Result<Listing<Row>, Failure> {
        let Listing { sessions, mut unreadable } = self.store.summaries(true)?;
        let mut launches = HashMap::new();
        for (_, launch) in self.store.launches_but(|_| false) {
            match launch {
                Ok(launch) => drop(launches.insert(launch.record_id.clone(), launch)),
                Err(error) => unreadable.push(error),
            }
        }
        // What was noted of a session holds only while no owner has been at it since.
        let live = ask_each(self.store.leased(), |files| async move {
            (files.id().to_owned(), (files.owners_status().await, files.work().ok()))
        });
        let mut live: HashMap<_, _> = live.await.into_iter().collect();
        let mut name_of = self.agent_names()?;
        let rows =
            sessions.into_iter().filter(|session| closed_too || !session.closed).map(|session| {
                let Summary { id, name, agent, cwd, closed, last_used_at, work, .. } = session;
                let (status, fresh) = live.remove(&id).unwrap_or_default();
                let Work { last_frame_at, waiting, costs } = fresh.or(work).unwrap_or_default();
                let launch = launches.remove(&id);
                let (supervised, last_frame_at) =
                    (launch.is_some(), last_frame_at.unwrap_or(last_used_at));
                let status = status.unwrap_or_else(|| ownerless(closed, launch, waiting));
                Row {
                    id,
                    name,
                    agent: name_of(&agent),
                    cwd,
                    status,
                    supervised,
                    last_frame_at,
                    node: None,
                    node_away: false,
                    costs,
                }
            });
        let mut sessions: Vec<Row> = rows.collect();
        sessions.sort_by_cached_key(|row| row.status.state);
        Ok(Listing { sessions, unreadable })
    }

    /// Gives the name that users know an agent by, from its identity.
    pub fn agent_names(&self) -> Result<impl FnMut(&str) -> String, Failure> {
        let (config, mut known) = (self.config()?, HashMap::<String, String>::new());
        Ok(move |identity: &str| {
            if let Some(runtime) = crate::terminal::runtime_of(identity) {
                return runtime.into();
            }
            if let Some(name) = known.get(identity) {
                return name.clone();
            }
            let name = config
                .agent_known_as(identity, &self.program)
                .map_or(identity.into(), |(name, _)| name);
            known.entry(identity.into()).or_insert(name).clone()
        })
    }
}

fn ownerless(closed: bool, launch: Option<Launch>, queued: usize) -> Status {
    let (state, error) = match launch.map(|launch| (launch.failure, launch.obstacle)) {
        _ if closed => (State::Terminated, None),
        Some((Some(failure), _)) => (State::Failed, Some(failure)),
        Some((None, obstacle)) => (State::Stopped, obstacle),
        None => (State::Stopped, None),
    };
    Status { state, queued, error, ..Status::default() }
}

impl Files {
    /// How the session stands now.
    pub async fn status(&self) -> Result<Status, Failure> {
        if let Some(status) = self.owners_status().await {
            return Ok(status);
        }
        let closed = self.head()?.is_none_or(|head| head.closed);
        Ok(ownerless(closed, self.launch()?, self.waiting_prompts().len()))
    }

    /// `None` if it has no owner.
    async fn owners_status(&self) -> Option<Status> {
        if let Some(mut link) = Link::existing(self) {
            match timeout(PATIENCE, link.call(protocol::STATUS, &json!({}))).await {
                Ok(Some(Ok(status))) => return Some(status),
                Ok(None) => return None,
                Ok(Some(Err(failure))) if protocol::is_leaving(&failure) => return None,
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
        // npm acpx's, or one that cannot say.
        let holder = self.lease_holder()?;
        let (head, launch) = (self.head().ok()??, self.launch().ok().flatten());
        if head.closed || launch.is_some_and(|launch| launch.failure.is_some()) {
            return None;
        }
        let turn = journal::open_turn(self).ok().flatten();
        Some(Status {
            state: if turn.is_some() { State::Working } else { State::Idle },
            queued: self.waiting_prompts().len().max(holder.queue_depth),
            turn,
            pid: head.pid,
            owner_pid: Some(holder.pid),
            error: None,
        })
    }
}
