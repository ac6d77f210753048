//! Giving a stored session a live agent, with its conversation and its settings.

use std::sync::Arc;
use std::time::Duration;

use towline_acp::catalogue::Family;
use towline_acp::{Client, Error, Mode, Open, Permissions, RpcError, Session};
use towline_model::{Failure, Note};

use super::protocol::{Control, Job, Setting};
use super::recorder::Recorder;
use crate::failure::{explain, means_not_found};
use crate::store::{Choices, Memory};
use crate::{AgentSetup, Observer, now};

/// What an agent is started for.
pub(super) struct Purpose {
    /// The owner's, as the prompt in hand changes it.
    pub(super) setup: AgentSetup,
    pub(super) deny_all: bool,
    /// A setting that is about to be chosen anew, so that a stale one cannot stand in the way.
    pub(super) replacing: Option<Setting>,
}

impl Purpose {
    pub(super) fn new(owners: &AgentSetup, job: Option<&Job>, control: Option<&Control>) -> Self {
        let mut setup = owners.clone();
        let timeout =
            job.map_or(control.and_then(|control| control.timeout_ms), |job| job.timeout_ms);
        setup.timeout = timeout.map(Duration::from_millis);
        setup.tuning.allowed_tools = job.and_then(|job| job.allowed_tools.clone());
        if let Some(job) = job {
            (setup.files, setup.terminals) = (!job.no_files, !job.no_terminals);
        }
        let new_model = job.and_then(|job| job.model.clone()).map(Setting::Model);
        let replacing = control.map(|control| control.setting.clone()).or(new_model);
        setup.tuning.model = match &replacing {
            Some(Setting::Model(model)) => Some(model.clone()),
            _ => None,
        };
        Self { setup, deny_all: job.is_some_and(|job| job.mode == Mode::DenyAll), replacing }
    }

    /// Starts the agent. Also returns its setup, with the session's saved `choices` in it.
    pub(super) async fn launch(
        &self,
        choices: &Choices,
        observer: &Arc<dyn Observer>,
    ) -> Result<(Client, AgentSetup), Failure> {
        let mut setup = self.setup.clone();
        setup.tuning = setup.tuning.or(&choices.session_options);
        // Until a prompt brings its own, nothing is approved.
        let permissions =
            Permissions::new(if self.deny_all { Mode::DenyAll } else { Mode::AskAll });
        Ok((setup.launch(permissions, choices.has_mode(), observer).await?, setup))
    }

    pub(super) fn posture(&self, family: Family, choices: &Choices) -> Posture {
        let (setup, fixed) = (&self.setup, family.fixes_asking_at_open() && !self.deny_all);
        let tools =
            setup.tuning.allowed_tools.as_ref().or(choices.session_options.allowed_tools.as_ref());
        Posture {
            own_mode: fixed && choices.has_mode(),
            unasked_tools: tools.filter(|_| fixed).cloned().unwrap_or_default(),
            project_settings: !self.deny_all
                && family.has_settings_in(&setup.cwd)
                && setup.trusts_project(),
            files: setup.files,
            terminals: setup.terminals,
        }
    }
}

/// What about an agent's permissions is settled when it starts, and so takes a restart to change.
#[derive(Debug)]
pub(super) struct Posture {
    own_mode: bool,
    unasked_tools: Vec<String>,
    project_settings: bool,
    files: bool,
    terminals: bool,
}

impl Posture {
    /// An agent that was offered less than `needed` allows is kept, since it has its own tools.
    pub(super) fn serves(&self, needed: &Self) -> bool {
        (self.own_mode, &self.unasked_tools, self.project_settings)
            == (needed.own_mode, &needed.unasked_tools, needed.project_settings)
            && (needed.files || !self.files)
            && (needed.terminals || !self.terminals)
    }
}

pub(super) struct Connected {
    pub(super) session: Session,
    pub(super) posture: Posture,
    pub(super) resumed: bool,
    /// It has been given a turn or a control.
    pub(super) used: bool,
}

pub(super) async fn connect(
    recorder: &Arc<Recorder>,
    purpose: &Purpose,
) -> Result<Connected, Failure> {
    let choices = recorder.read(|record| record.tail.acpx.clone());
    let started_at = now();
    let observer: Arc<dyn Observer> = Arc::clone(recorder) as _;
    let (client, setup) = purpose.launch(&choices, &observer).await?;

    let opening = async {
        let (session, resumed) = reopen(&client, &setup, recorder, choices.has_mode()).await?;
        restore(&session, &choices, resumed, purpose.replacing.as_ref(), &**recorder).await?;
        recorder.set_unrestored(purpose.replacing.clone().filter(|setting| choices.has(setting)));
        if !resumed {
            recorder.set_memory(Memory::Lost);
        }
        recorder.amend(|record| record.adopt(&session, started_at));
        note_agent(recorder, &session, resumed)?;
        let posture = purpose.posture(client.family(), &choices);
        Ok(Connected { session, posture, resumed, used: false })
    };
    let connected = opening.await;
    if connected.is_err() {
        client.close().await;
    }
    connected
}

pub(super) fn note_agent(
    recorder: &Recorder,
    session: &Session,
    resumed: bool,
) -> Result<(), Failure> {
    let (pid, acp_session_id) = (session.client().pid(), session.id().to_owned());
    recorder.edit(|record| record.head.pid = pid)?;
    recorder.note(None, Note::AgentStarted { pid, acp_session_id, resumed });
    Ok(())
}

/// The stored ACP session if it can be had, else a new one where that is allowed.
async fn reopen(
    client: &Client,
    setup: &AgentSetup,
    recorder: &Recorder,
    own_mode: bool,
) -> Result<(Session, bool), Failure> {
    let (id, imported, has_reply) = recorder.read(|record| {
        (
            record.head.acp_session_id.clone(),
            !record.tail.imported_from.is_absent(),
            record.conversation.has_reply(),
        )
    });
    let mut options = setup.session_options(own_mode);
    options.has_history = recorder.memory() == Memory::Kept;
    let reason = match way_back(client, &id) {
        None => "agent does not support session/resume or session/load".to_owned(),
        Some(how) => {
            recorder.start_replay();
            let opened = client.open(how, &options).await;
            // A replacement that was never prompted holds nothing that the record lacks.
            let at_stake = has_reply && options.has_history;
            let lost =
                matches!(&opened, Err(Error::Agent { error, .. }) if is_lost(error, at_stake));
            recorder.end_replay(!lost);
            match opened {
                Ok(session) => return Ok((session, true)),
                Err(Error::Agent { error, .. }) if lost || imported => error.reason(),
                Err(error) => return Err(explain(client, error)),
            }
        }
    };
    if imported {
        let message = format!("Persistent ACP session {id} could not be resumed: {reason}");
        return Err(Failure::runtime(message).with_detail("SESSION_RESUME_REQUIRED"));
    }
    let session = client.open(Open::New, &options).await.map_err(|error| explain(client, error))?;
    if recorder.read(|record| record.conversation.messages().next().is_some()) {
        recorder.notice(&format!(
            "the agent could not continue session {id} ({reason}); a new one takes its place, and \
             its first prompt carries a recap of the stored conversation"
        ));
    }
    Ok((session, false))
}

impl Choices {
    /// Whether there is a saved choice that `setting` would replace.
    fn has(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Mode(_) => self.desired_mode_id.is_some(),
            Setting::Model(_) => self.session_options.model.is_some(),
            Setting::Option(key, _) => self.desired_config_options.contains_key(key),
        }
    }
}

/// How the agent can continue a session, if it can.
pub(crate) fn way_back<'a>(client: &Client, id: &'a str) -> Option<Open<'a>> {
    let offers = |method| client.agent().offers(method);
    offers("session/resume")
        .then_some(Open::Resume(id))
        .or(offers("session/load").then_some(Open::Load(id)))
}

/// Some agents do not save a session until its first turn, and then call it an internal error.
fn is_lost(error: &RpcError, history_at_stake: bool) -> bool {
    means_not_found(error)
        || matches!(error.code, RpcError::METHOD_NOT_FOUND | RpcError::INVALID_PARAMS)
        || error.code == RpcError::INTERNAL && !history_at_stake
}

pub(super) async fn restore(
    session: &Session,
    choices: &Choices,
    resumed: bool,
    replacing: Option<&Setting>,
    observer: &dyn Observer,
) -> Result<(), Failure> {
    let id = session.id();
    let failed = |detail: &'static str, what: String| {
        move |error| {
            let mut failure = explain(session.client(), error).with_detail(detail);
            failure.message = format!("Failed to replay saved session {what}: {}", failure.message);
            // The agent's error alone would not say what it was about.
            failure.agent_error = None;
            failure
        }
    };
    if let Some(mode) =
        choices.desired_mode_id.as_ref().filter(|_| !matches!(replacing, Some(Setting::Mode(_))))
    {
        let current = session.settings().modes().and_then(|modes| modes.current);
        let forgotten = current.is_some_and(|current| current != *mode);
        // A known agent is told too, since otherwise it would be made to ask.
        if !resumed || forgotten || !session.client().family().asking_modes().is_empty() {
            let place = if resumed { "" } else { "fresh " };
            let what = format!("mode {mode} on {place}ACP session {id}");
            session.set_mode(mode).await.map_err(failed("SESSION_MODE_REPLAY_FAILED", what))?;
        }
    }
    if let Some(model) = choices
        .session_options
        .model
        .as_ref()
        .filter(|_| !matches!(replacing, Some(Setting::Model(_))))
    {
        let listed = session.settings().models().is_some_and(|models| models.has(model));
        let restored = if listed {
            session.send_model(model).await
        } else {
            session.confirm_model(model).await
        };
        restored.map_err(failed(
            "SESSION_MODEL_REPLAY_FAILED",
            format!("model {model} on ACP session {id}"),
        ))?;
    }
    for (key, value) in &choices.desired_config_options {
        if matches!(replacing, Some(Setting::Option(replaced, _)) if replaced == key) {
            continue;
        }
        let options = session.settings().config_options();
        let option =
            options.iter().find(|option| option.id == session.client().family().config_id(key));
        // An agent that lists no options may still take them.
        if option
            .map_or(!options.is_empty(), |o| !o.values.offers.is_empty() && !o.values.has(value))
        {
            observer.notice(&format!(
                "the saved option {key}={value} is no longer on offer, and was not applied"
            ));
            continue;
        }
        let what = format!("config option {key} on ACP session {id}");
        session
            .set_config_option(key, value)
            .await
            .map_err(failed("SESSION_CONFIG_OPTION_REPLAY_FAILED", what))?;
    }
    Ok(())
}
