//! All of this user's sessions on this machine, whichever agent or directory they are for.
//!
//! These are views of the owners and their files. There is no daemon to ask.

mod approvals;
mod follow;
mod gateway;
mod listing;
mod orders;
mod relay;
mod running;
mod supervisor;
mod turns;

use std::path::Path;

pub use follow::Follower;
pub use gateway::Gateway;
pub use listing::Row;
pub use relay::Relayed;
pub use running::{Running, Wish};
use serde_json::{Value, json};
use towline_acp::Prompt;
use towline_acp::catalogue::AgentCommand;
use towline_model::{Code, Failure, Status};

use crate::config::{Config, read_mcp_config};
use crate::link::{self, Link};
use crate::owner::protocol::{self, Supervise};
use crate::owner::{Birth, Job, OwnerSpec, Started};
use crate::store::{Files, Head, Store, Summary};
use crate::{AgentSetup, Home, Program, lock};

/// The way to the sessions.
#[derive(Clone, Debug)]
pub struct Host {
    /// Where they are kept.
    pub home: Home,
    /// Their records.
    pub store: Store,
    /// What their owners are started from.
    pub program: Program,
}

/// How to reach a stored session, and what its prompts run under unless they say otherwise.
#[derive(Clone)]
pub struct Plan {
    /// Its owner, should one have to be started.
    pub spec: OwnerSpec,
    /// The permissions and limits.
    pub job: Job,
}

/// A session that has just been made.
#[derive(Debug)]
pub struct Receipt {
    /// Its id.
    pub id: String,
    /// What the user should know.
    pub notices: Vec<String>,
}

impl Host {
    /// This user's, with owners started from this very program.
    pub fn local() -> Result<Self, Failure> {
        Self::with_program(Program::current()?)
    }

    /// This user's, with owners started from `program`.
    pub fn with_program(program: Program) -> Result<Self, Failure> {
        let home = Home::find().map_err(Failure::runtime)?;
        Ok(Self { store: Store::new(&home), home, program })
    }

    /// The files of the session `head`.
    pub fn files(&self, head: &Head) -> Files {
        self.store.files(&head.acpx_record_id)
    }

    /// The user's own config, with no project's.
    pub fn config(&self) -> Result<Config, Failure> {
        Ok(Config::load(&self.home, &self.home.own(""))?)
    }

    /// The session that `word` means: by id, by name, or by the start of an id. Of those with one
    /// name, an open one comes first, then one whose directory holds `here`.
    pub fn find(&self, word: &str, here: Option<&Path>) -> Result<Head, Failure> {
        let files = self.store.files(word);
        if let Some(head) = files.has_usable_id().then(|| files.head()).transpose()?.flatten() {
            return Ok(head);
        }
        let all = self.store.summaries(false)?;
        let mut meant = named(&all.sessions, word, here);
        if meant.is_empty() && !word.is_empty() {
            meant = all.sessions.iter().filter(|session| session.id.starts_with(word)).collect();
        }
        let missing =
            || Failure::new(Code::NoSession, format_args!("No session is called {word:?}"));
        match meant[..] {
            [only] => self.store.files(&only.id).head()?.ok_or_else(missing),
            // A record that cannot be read may be the one.
            [] => Err(all.unreadable.into_iter().next().map_or_else(missing, |damage| {
                Failure::from(damage)
                    .with_context(format_args!("no record that can be read is called {word:?}"))
            })),
            _ => Err(ambiguous(word, &meant)),
        }
    }

    /// The open session of this name, if there is one.
    pub fn find_open(&self, name: &str, here: &Path) -> Result<Option<Head>, Failure> {
        let all = self.store.summaries(false)?.sessions;
        match named(&all, name, Some(here))[..] {
            [only] if !only.closed => Ok(self.store.files(&only.id).head()?),
            [] | [_] => Ok(None),
            ref several => Err(ambiguous(name, several)),
        }
    }

    /// Held from looking for a name until a session has it.
    pub async fn lock_name(&self, name: &str) -> Result<std::fs::File, Failure> {
        Ok(lock::wait(&self.name_lock(name)).await?)
    }

    fn name_lock(&self, name: &str) -> std::path::PathBuf {
        self.home.own("locks").join(format!("name-{}", crate::store::digest(name)))
    }

    /// A name of the form `stem-1` that no session has, and its lock.
    pub fn fresh_name(&self, stem: &str) -> Result<(String, std::fs::File), Failure> {
        let taken = || -> Result<std::collections::HashSet<String>, Failure> {
            Ok(self
                .store
                .summaries(false)?
                .sessions
                .into_iter()
                .filter_map(|session| session.name)
                .collect())
        };
        let (before, mut number) = (taken()?, 0);
        loop {
            number += 1;
            let name = format!("{stem}-{number}");
            if !before.contains(&name)
                && let Some(lock) = lock::try_take(&self.name_lock(&name))?
                && !taken()?.contains(&name)
            {
                return Ok((name, lock));
            }
        }
    }

    /// What a new session of `agent` in `cwd` would have, by `config`.
    pub fn plan_new(&self, config: &Config, agent: AgentCommand, cwd: &Path) -> Plan {
        let spec = OwnerSpec::new("", AgentSetup::new(&self.home, config, agent, cwd), config);
        Plan { spec, job: Job::new(config) }
    }

    /// Starts an owner that makes a session, and keeps the agent that it made it with.
    pub async fn create(&self, mut spec: OwnerSpec, birth: Birth) -> Result<Receipt, Failure> {
        spec.birth = Some(birth);
        match link::start(&spec, &self.program).await? {
            Started::Created(id, notices) => {
                if let Some(mut link) =
                    Link::existing(&self.store.files(&id)).filter(|_| spec.transient)
                {
                    link.ended().await;
                }
                Ok(Receipt { id, notices })
            }
            Started::Failed(failure) => Err(failure),
            Started::Ready | Started::Busy => Err(link::not_accepting()),
        }
    }

    /// How the session `head` is reached from here, in this process's environment.
    pub fn plan_afresh(&self, head: &Head) -> Result<Plan, Failure> {
        let (files, id) = (self.files(head), &head.acpx_record_id);
        let launch = files.launch()?;
        let config = Config::load_trusting(
            &self.home,
            &head.cwd,
            launch.as_ref().is_some_and(|l| l.trusts_projects()),
        )?;
        // A live owner has its agent and its servers already.
        let owned = files.lease_holder().is_some();
        let config = if owned { config } else { config.trusted()? };
        let known =
            config.agent_known_as(&head.agent_command, &self.program).map(|(_, agent)| agent);
        let agent = match known.or(launch.as_ref().map(|launch| launch.agent.clone())) {
            Some(agent) => agent,
            None if owned || files.load()?.record.tail.imported_from.is_absent() => {
                AgentCommand::line(&head.agent_command)
            }
            None => {
                return Err(Failure::usage(format_args!(
                    "Session {id} was imported, and its agent is in no config; prompt it with `acpx --agent`"
                )));
            }
        };
        let mut plan = self.plan_new(&config, agent, &head.cwd);
        plan.spec.record_id.clone_from(id);
        if let Some(launch) = launch {
            if let Some(path) = launch.mcp_config.as_ref().filter(|_| !owned) {
                plan.spec.setup.mcp_servers = read_mcp_config(path)?;
            }
            (plan.spec.mcp_config, plan.spec.takes_any_mcp, plan.job) =
                (launch.mcp_config, true, launch.job);
        }
        Ok(plan)
    }

    /// As [`plan_afresh`](Self::plan_afresh), for an open session. A supervised one is started as
    /// it first was, or not at all.
    pub fn plan(&self, head: &Head) -> Result<Plan, Failure> {
        let files = self.files(head);
        if head.closed {
            let message = format!(
                "Session {} has ended; `towline fork` carries its conversation on",
                files.id()
            );
            return Err(Failure::new(Code::NoSession, message));
        }
        let mut plan = self.plan_afresh(head)?;
        if let Some(launch) = files.launch()?.filter(|_| files.lease_holder().is_none()) {
            launch.apply(&mut plan.spec)?;
        }
        Ok(plan)
    }

    /// Puts a stored session under supervision, with `plan`'s permissions from now on.
    pub async fn supervise(&self, plan: &Plan) -> Result<(), Failure> {
        let supervise = Supervise { job: plan.job.clone() };
        self.deliver::<Value>(&plan.spec, protocol::SUPERVISE, &supervise).await.map(drop)
    }

    /// Starts the session's owner unless there is one, which runs what is waiting.
    pub async fn revive(&self, head: &Head) -> Result<(), Failure> {
        self.deliver::<Value>(&self.plan(head)?.spec, protocol::HELLO, &json!({})).await.map(drop)
    }

    async fn deliver<T: serde::de::DeserializeOwned>(
        &self,
        spec: &OwnerSpec,
        method: &str,
        params: &impl serde::Serialize,
    ) -> Result<T, Failure> {
        Link::deliver(&self.store.files(&spec.record_id), spec, &self.program, method, params)
            .await?
            .2
    }
}

impl Files {
    /// Has the owner leave once it is idle, and returns whether it had an agent. If it is idle now,
    /// it has left by then.
    pub async fn release(&self) -> Result<bool, Failure> {
        let Some(mut link) = Link::existing(self) else { return Ok(false) };
        let before: Status = match link.call(protocol::RELEASE, &json!({})).await {
            Some(Err(failure)) if !protocol::is_leaving(&failure) => return Err(failure),
            answer => answer.and_then(Result::ok).unwrap_or_default(),
        };
        if before.turn.is_none() {
            link.ended().await;
        }
        Ok(before.pid.is_some())
    }

    /// Puts `prompt` into the running turn, and returns that turn if its agent took it.
    pub async fn steer(&self, prompt: &Prompt) -> Result<Option<String>, Failure> {
        let Some(mut link) = Link::existing(self) else { return Ok(None) };
        match link.call(protocol::STEER, &json!({"prompt": prompt})).await {
            Some(Err(failure))
                if protocol::is_leaving(&failure) || protocol::is_outdated(&failure) =>
            {
                Ok(None)
            }
            answer => answer.unwrap_or_else(|| Err(protocol::lost_before_ack())),
        }
    }
}

fn named<'a>(sessions: &'a [Summary], name: &str, here: Option<&Path>) -> Vec<&'a Summary> {
    let mut meant: Vec<_> =
        sessions.iter().filter(|session| session.name.as_deref() == Some(name)).collect();
    let rank = |session: &Summary| {
        let holds_here = here.is_some_and(|here| here.starts_with(&session.cwd));
        (!session.closed, holds_here.then(|| session.cwd.components().count()))
    };
    let best = meant.iter().map(|session| rank(session)).max();
    meant.retain(|session| Some(rank(session)) == best);
    // Nothing can be done to a closed one, so the latest will do.
    meant.truncate(if meant.first().is_some_and(|first| first.closed) { 1 } else { usize::MAX });
    meant
}

fn ambiguous(word: &str, meant: &[&Summary]) -> Failure {
    let lines = meant
        .iter()
        .take(10)
        .map(|session| format!("\n  {}  {}", session.id, session.cwd.display()));
    Failure::usage(format_args!(
        "{word:?} could be {} sessions; use an id:{}",
        meant.len(),
        lines.collect::<String>()
    ))
}
