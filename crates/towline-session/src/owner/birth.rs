//! An owner that makes its session itself, and so keeps the agent that it started for that.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use towline_acp::wire::{BoxFuture, Direction, Frame, Tap};
use towline_acp::{Client, Error, Open, Session};
use towline_model::{Failure, Retry};

use super::connect::{Connected, Purpose, restore};
use super::protocol::{Job, OwnerSpec};
use super::recorder::{Recorder, retells};
use crate::failure::explain;
use crate::store::{Files, Loaded, Memory, Record, Store};
use crate::{AgentSetup, Observer, now};

const MOST_EARLY: usize = 64;

/// A session for an owner to make.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Birth {
    /// Its name.
    pub name: Option<String>,
    /// The record id of a session whose conversation it starts with.
    pub fork_of: Option<String>,
    /// What its prompts will run under, so that the agent is started fit for them.
    pub job: Job,
    /// Restart its agent when that dies.
    pub supervised: bool,
}

/// Stands in for the recorder until there is a record.
#[derive(Default)]
pub(super) struct Midwife {
    recorder: OnceLock<Arc<Recorder>>,
    early: Mutex<(Vec<Frame>, Vec<String>)>,
}

impl Midwife {
    /// Starts the agent, opens its session and saves the record.
    pub(super) async fn deliver(
        self: &Arc<Self>,
        spec: &OwnerSpec,
        birth: &Birth,
    ) -> Result<(Files, Connected), Failure> {
        let store = Store::new(&spec.setup.home);
        let parent = birth.fork_of.as_ref().map(|id| store.files(id).load()).transpose()?;
        let mut choices = parent.as_ref().map_or_default(|p| p.record.tail.acpx.clone());
        choices.session_options = spec.setup.tuning.clone().or(&choices.session_options);
        let purpose = Purpose::new(&spec.setup, Some(&birth.job), None);
        let (started_at, observer): (_, Arc<dyn Observer>) = (now(), Arc::clone(self) as _);
        let (client, setup) = purpose.launch(&choices, &observer).await?;

        let (session, memory) =
            self.open(&client, &setup, parent.as_ref(), choices.has_mode()).await?;
        if parent.is_some() {
            restore(&session, &choices, false, None, &**self).await?;
        } else if let Some(model) = &setup.tuning.model {
            session.confirm_model(model).await.map_err(|error| explain(&client, error))?;
        }
        let posture = purpose.posture(client.family(), &choices);
        let record = store.create(session.id(), memory, |files| {
            files.save_outfit(&setup.outfit)?;
            let mut record = Record::new(files, &setup.cwd);
            record.tail.acpx = choices;
            record.describe(&spec.setup, birth.name.clone(), &session, started_at);
            if let Some(parent) = parent {
                record.conversation = parent.record.conversation;
                if memory != Memory::Lost && client.family().forks_its_cost() {
                    files.start_meter_at(
                        store.files(&parent.record.head.acpx_record_id).meter()?.reading,
                    )?;
                }
            }
            Ok(record)
        })?;
        let connected = Connected { session, posture, resumed: false, used: false };
        let files = store.files(&record.head.acpx_record_id);
        setup.outfit.tie.map(|tie| files.share(tie)).transpose()?;
        Ok((files, connected))
    }

    async fn open(
        &self,
        client: &Client,
        setup: &AgentSetup,
        parent: Option<&Loaded>,
        own_mode: bool,
    ) -> Result<(Session, Memory), Failure> {
        let (options, mut memory) = (setup.session_options(own_mode), Memory::Blank);
        if let Some(parent) = parent.filter(|parent| parent.memory() != Memory::Blank) {
            let head = &parent.record.head;
            let source = head.name.as_ref().unwrap_or(&head.acpx_record_id);
            match client.open(Open::Fork(&head.acp_session_id), &options).await {
                Ok(session) => {
                    self.notice(&format!("forked from {source} by the agent"));
                    return Ok((session, parent.memory()));
                }
                Err(error @ (Error::Unsupported(_) | Error::Agent { .. })) => {
                    self.notice(&format!(
                        "forked from {source} with a recap of its conversation, since {error}"
                    ))
                }
                Err(error) => return Err(explain(client, error)),
            }
            memory = Memory::Lost;
        }
        let session = client.open(Open::New, &options).await;
        Ok((session.map_err(|error| explain(client, error))?, memory))
    }

    /// From now on, all goes to `recorder`.
    pub(super) fn hand_over(&self, recorder: &Arc<Recorder>) {
        let (frames, notices) = std::mem::take(&mut *self.early.lock());
        frames.iter().for_each(|frame| recorder.frame(Direction::Received, frame));
        notices.iter().for_each(|notice| recorder.notice(notice));
        let _ = self.recorder.set(Arc::clone(recorder));
    }
}

impl Tap for Midwife {
    fn frame(&self, direction: Direction, frame: &Frame) {
        if let Some(recorder) = self.recorder.get() {
            return recorder.frame(direction, frame);
        }
        let (frames, _) = &mut *self.early.lock();
        if frame.is("session/update") && !retells(frame) && frames.len() < MOST_EARLY {
            frames.push(frame.clone());
        }
    }

    fn bytes(&self, bytes: &[u8]) {
        self.recorder.get().inspect(|recorder| recorder.bytes(bytes));
    }

    fn ready(&self) -> BoxFuture<'_, ()> {
        self.recorder.get().map_or_else(|| Box::pin(async {}) as _, |recorder| recorder.ready())
    }
}

impl Observer for Midwife {
    fn notice(&self, text: &str) {
        match self.recorder.get() {
            Some(recorder) => recorder.notice(text),
            None => self.early.lock().1.push(text.to_owned()),
        }
    }

    fn agent_stderr(&self, bytes: &[u8]) {
        self.recorder.get().inspect(|recorder| recorder.agent_stderr(bytes));
    }

    fn retrying(&self, retry: &Retry) {
        self.recorder.get().inspect(|recorder| recorder.retrying(retry));
    }
}
