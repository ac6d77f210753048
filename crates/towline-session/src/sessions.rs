//! Making, changing and closing sessions.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use towline_acp::json::JsonBuf;
use towline_acp::{Client, Error, Mode, Open, Permissions, Session};
use towline_model::{Failure, Report};

use crate::failure::explain;
use crate::lease::Ownership;
use crate::link::{Link, not_accepting};
use crate::owner::connect::way_back;
use crate::owner::protocol::{self, Cancel, Control};
use crate::owner::recorder::Recorder;
use crate::owner::stored_queue::StoredQueue;
use crate::owner::{Changed, Job, OwnerSpec, Setting};
use crate::store::{Files, Head, Memory, Record, Scope, Store, StoreError};
use crate::{AgentSetup, Observer, Program, lock, now};

/// Longer than an owner takes to cancel a turn, tell its agent and stop it.
pub(crate) const CLOSE_PATIENCE: Duration = Duration::from_secs(20);
pub(crate) const ANSWER_PATIENCE: Duration = Duration::from_secs(10);

/// A session to be made.
pub struct Creation<'a> {
    /// Its agent and directory.
    pub setup: &'a AgentSetup,
    /// Its name.
    pub name: Option<String>,
    /// An ACP session to adopt, in place of a new one.
    pub resume: Option<String>,
    /// Use the nearest open session, if there is one.
    pub reuse: bool,
}

/// What came of a [`Creation`].
#[derive(Debug)]
pub struct Ensured {
    /// The session.
    pub head: Head,
    /// Whether it is new.
    pub created: bool,
    /// The session that was closed to make way for it.
    pub replaced: Option<String>,
}

impl Store {
    /// Makes a session. One that it replaces is closed only once the new one exists.
    pub async fn ensure(
        &self,
        creation: Creation<'_>,
        observer: Arc<dyn Observer>,
    ) -> Result<Ensured, Failure> {
        let setup = creation.setup;
        let scope = Scope {
            agent: setup.agent.identity.clone(),
            cwd: setup.cwd.clone(),
            name: creation.name,
        };
        let _scope = lock::wait(&self.scope_lock(&scope)).await?;
        let scopes = if creation.reuse { scope.outwards() } else { vec![scope.clone()] };
        let earlier = match self.find_open(&scopes) {
            Ok(Some(head)) if creation.reuse => {
                return Ok(Ensured { head, created: false, replaced: None });
            }
            // Starting afresh is the way out that the error offers.
            Err(damaged @ StoreError::Damaged { .. }) if !creation.reuse => {
                observer.notice(&damaged.to_string());
                None
            }
            earlier => earlier?,
        };

        // Two agents must never hold one ACP session.
        let holders =
            creation.resume.as_ref().map(|_| self.heads(Some(&scope.agent))).transpose()?;
        let holder = holders.and_then(|all| {
            all.sessions.into_iter().find(|h| Some(&h.acp_session_id) == creation.resume.as_ref())
        });
        let held = match &holder {
            Some(head) => Some(self.files(&head.acpx_record_id).seize_if_idle(head).await?),
            None => None,
        };
        let started_at = now();
        let session = open_and_stop(setup, creation.resume.as_deref(), &observer).await?;

        let fill =
            |record: &mut Record| record.describe(setup, scope.name.clone(), &session, started_at);
        let head = match held {
            Some(held) => {
                held.recorder.edit(fill)?;
                held.recorder.read(|record| record.head.clone())
            }
            None => {
                let memory = if creation.resume.is_some() { Memory::Kept } else { Memory::Blank };
                let made = self.create(session.id(), memory, |files| {
                    let mut record = Record::new(files, &scope.cwd);
                    fill(&mut record);
                    Ok(record)
                });
                made?.head
            }
        };
        self.remember(&head);

        let replaced =
            earlier.map(|head| head.acpx_record_id).filter(|id| *id != head.acpx_record_id);
        if let Some(id) = &replaced
            && let Err(failure) = self.files(id).close().await
        {
            observer
                .notice(&format!("the session that this replaces could not be closed: {failure}"));
        }
        Ok(Ensured { head, created: true, replaced })
    }
}

/// A session whose agent has been stopped again, for what it offers. Nothing is stored.
pub async fn sample_session(
    setup: &AgentSetup,
    observer: Arc<dyn Observer>,
) -> Result<Session, Failure> {
    open_and_stop(setup, None, &observer).await
}

async fn open_and_stop(
    setup: &AgentSetup,
    resume: Option<&str>,
    observer: &Arc<dyn Observer>,
) -> Result<Session, Failure> {
    let client = setup.launch(Permissions::new(Mode::AskAll), false, observer).await?;
    let opened = open(&client, setup, resume).await;
    client.close().await;
    opened
}

async fn open(
    client: &Client,
    setup: &AgentSetup,
    resume: Option<&str>,
) -> Result<Session, Failure> {
    let how = match resume {
        None => Open::New,
        Some(id) => way_back(client, id).ok_or_else(|| {
            Failure::runtime(format_args!(
                "Agent command \"{}\" does not support session/resume or session/load; cannot resume session {id}",
                setup.agent.identity
            ))
        })?,
    };
    let session = client.open(how, &setup.session_options(false)).await.map_err(|error| {
        let mut failure = explain(client, error);
        if let Some(id) = resume {
            failure.message = format!("Failed to resume ACP session {id}: {}", failure.message);
        }
        failure
    })?;
    if let Some(model) = &setup.tuning.model {
        session.confirm_model(model).await.map_err(|error| explain(client, error))?;
    }
    Ok(session)
}

/// A session that this process owns for a moment, with no agent.
struct Held {
    recorder: Recorder,
    waiting: Vec<crate::owner::stored_queue::Stored>,
    _ownership: Ownership,
}

impl Held {
    /// Of all prompts, or of the one that is `withdrawn`.
    fn drop_waiting(&mut self, withdrawn: Option<&str>) -> Result<(), Failure> {
        let report = withdrawn.map_or_else(|| protocol::leaving().into(), |_| Report::withdrawn());
        for stored in
            self.waiting.extract_if(.., |s| withdrawn.is_none_or(|id| id == s.job.request_id))
        {
            stored.remove()?;
            self.recorder.settle(&stored.job.request_id, report.clone(), Some(stored.job.prompt));
        }
        Ok(())
    }
}

impl Files {
    /// Cancels the prompt `turn`, or else the running turn, and returns whether there was one.
    pub async fn cancel(&self, turn: Option<&str>) -> Result<bool, Failure> {
        let Some(mut link) = Link::existing(self) else {
            if let Some(holder) = self.lease_holder().filter(|holder| !holder.is_ours()) {
                return Err(holder.refusal());
            }
            if !self.waiting_prompts().iter().any(|id| Some(&**id) == turn) {
                return Ok(false);
            }
            let mut held = self.hold(Ownership::take(self).await?.ok_or_else(not_accepting)?)?;
            let stored = held.waiting.len();
            held.drop_waiting(turn)?;
            held.recorder.edit(|_| {})?;
            return Ok(held.waiting.len() < stored);
        };
        let cancel = Cancel { request_id: turn.map(str::to_owned) };
        let asking = timeout(ANSWER_PATIENCE, link.call::<Value>(protocol::CANCEL, &cancel));
        match asking.await.map_err(|_| not_accepting())? {
            Some(Ok(answer)) => Ok(answer["cancelled"] == true),
            Some(Err(failure)) if !protocol::is_leaving(&failure) => Err(failure),
            Some(Err(_)) | None => Ok(false),
        }
    }

    /// Ends the session's turn, its waiting prompts and its agent, and marks it closed.
    pub async fn close(&self) -> Result<(), Failure> {
        if let Some(mut link) = Link::existing(self)
            && let Ok(Some(Ok(_))) =
                timeout(CLOSE_PATIENCE, link.call::<Value>(protocol::CLOSE, &json!({}))).await
        {
            return Ok(());
        }
        let mut held = self.seize().await?;
        held.drop_waiting(None)?;
        held.recorder.edit(Record::close)?;
        self.end_supervision();
        Ok(())
    }

    /// The ids of the prompts that were accepted and have not been sent.
    pub fn waiting_prompts(&self) -> Vec<String> {
        self.waiting_jobs().into_iter().map(|job| job.request_id).collect()
    }

    /// Those prompts, oldest first.
    pub fn waiting_jobs(&self) -> Vec<Job> {
        let stored = StoredQueue::open(self).map_or_default(|(_, stored, _)| stored);
        stored.into_iter().map(|stored| stored.job).collect()
    }

    /// Takes the session unless that would end or hijack somebody's work.
    async fn seize_if_idle(&self, head: &Head) -> Result<Held, Failure> {
        let in_turn = self.lease_holder().is_some() && crate::journal::open_turn(self)?.is_some();
        if !head.closed && (in_turn || !self.waiting_prompts().is_empty()) {
            return Err(Failure::runtime(format_args!(
                "ACP session {} has work under way in {}; wait for it, or close that session first",
                head.acp_session_id,
                head.cwd.display()
            )));
        }
        let mut held = self.seize().await?;
        // npm acpx closes a session without knowing of these.
        if head.closed {
            held.drop_waiting(None)?;
        }
        Ok(held)
    }

    /// Takes the session from whoever has it.
    async fn seize(&self) -> Result<Held, Failure> {
        let deadline = Instant::now() + CLOSE_PATIENCE;
        let ownership = loop {
            // One of ours with no socket is starting, leaving, or doing just what we are.
            let listens = || Link::existing(self).is_some();
            if let Some(holder) =
                self.lease_holder().filter(|holder| !holder.is_ours() || listens())
            {
                holder.retire().await?;
            }
            match Ownership::take(self).await? {
                Some(ownership) => break ownership,
                None if Instant::now() > deadline => return Err(not_accepting()),
                None => sleep(Duration::from_millis(15)).await,
            }
        };
        self.hold(ownership)
    }

    fn hold(&self, ownership: Ownership) -> Result<Held, Failure> {
        let (_, waiting, _) = StoredQueue::open(self)?;
        let ids: Vec<String> = waiting.iter().map(|stored| stored.job.request_id.clone()).collect();
        Ok(Held {
            recorder: Recorder::open(self, &ids, Vec::new())?,
            waiting,
            _ownership: ownership,
        })
    }
}

/// Changes a setting now, in mid-turn too. With no owner, one is started for just this.
pub async fn change_setting(
    spec: &OwnerSpec,
    program: &Program,
    setting: Setting,
) -> Result<Changed, Failure> {
    let files = Store::new(&spec.setup.home).files(&spec.record_id);
    let control =
        Control { setting, timeout_ms: spec.setup.timeout.map(|limit| limit.as_millis() as u64) };
    let spec = OwnerSpec { transient: true, ..spec.clone() };
    let (mut link, started, changed) =
        Link::deliver(&files, &spec, program, protocol::CONTROL, &control).await?;
    if started {
        link.ended().await;
    }
    changed
}

/// Why an agent gave no list of its sessions.
#[derive(Debug)]
pub enum Unlisted {
    /// It could not be started.
    NoAgent(Failure),
    /// It does not keep one.
    Unsupported,
    /// It tried.
    Failed(Failure),
}

/// One page of the sessions that the agent itself has saved, as it wrote it.
pub async fn list_from_agent(
    setup: &AgentSetup,
    params: Value,
    observer: Arc<dyn Observer>,
) -> Result<JsonBuf, Unlisted> {
    let launched = setup.launch(Permissions::new(Mode::AskAll), false, &observer).await;
    let client = launched.map_err(Unlisted::NoAgent)?;
    let method = "session/list";
    let page = if client.agent().offers(method) {
        client.request(method, params).await
    } else {
        Err(Error::Unsupported(method))
    };
    client.close().await;
    page.map_err(|error| match error {
        Error::Unsupported(_) => Unlisted::Unsupported,
        error => Unlisted::Failed(explain(&client, error)),
    })
}
