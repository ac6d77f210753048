//! Does what the [`Machine`] decides, and tells it what came of that.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use towline_acp::Ending;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{Closed, Peer};
use towline_model::{Failure, Note, Origin, Report};

use super::connect::{Connected, Purpose, connect};
use super::hook::Hook;
use super::inbox::{Asker, Inbox};
use super::machine::{ControlId, Effect, Fate, Input, Machine, PromptId};
use super::protocol::{self, Changed, Control, OwnerSpec, Setting, queue_failure};
use super::recorder::Recorder;
use super::requests::Reply;
use super::stored_queue::{Stored, StoredQueue};
use super::work;
use crate::journal::Position;
use crate::launch::Launch;
use crate::lease::Ownership;
use crate::now;

const CLOSE_WAIT: Duration = Duration::from_secs(5);

/// The end of something that the shell began.
pub(super) enum Done {
    Connect(Result<Connected, Failure>),
    Turn(Report),
    Control,
    Agent(Ending),
    /// Nothing that the machine waits for.
    Aside,
}

/// A prompt that was accepted and has not ended.
pub(super) struct Held {
    pub(super) stored: Stored,
    pub(super) caller: Option<Peer>,
    pub(super) asker: Asker,
    pub(super) sent: bool,
    pub(super) over_acp: bool,
}

pub(super) struct Shell {
    pub(super) machine: Machine,
    pub(super) ownership: Ownership,
    pub(super) tasks: JoinSet<Done>,
    pub(super) closers: Vec<Reply<()>>,
    /// Set once the machine has retired: whether the session is to be closed.
    pub(super) retired: Option<bool>,
    pub(super) spec: OwnerSpec,
    pub(super) recorder: Arc<Recorder>,
    pub(super) queue: StoredQueue,
    pub(super) prompts: HashMap<PromptId, Held>,
    /// Prompts from an earlier owner, whose callers may come back for them, and where they begin.
    pub(super) inherited: (HashSet<PromptId>, Position),
    /// An earlier owner's last turn, whose caller may never have been acknowledged.
    pub(super) sent_before: Option<PromptId>,
    pub(super) controls: HashMap<ControlId, (Control, Reply<Changed>)>,
    pub(super) next_control: ControlId,
    pub(super) agent: Option<Connected>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) hook: Arc<Hook>,
    /// Of a supervised session.
    pub(super) launch: Option<Launch>,
    /// How the agent last died, with the end of its stderr.
    pub(super) last_words: Option<String>,
    /// Cancels the connecting, or stops the agent that it gave.
    stop_agent: CancellationToken,
    /// Cancelled once the session is to be closed, which the agent is then told.
    pub(super) closing: CancellationToken,
    cancel_turn: CancellationToken,
    /// Why the latest connecting failed, or how the latest turn went, for the effect that follows.
    news: Report,
}

impl Shell {
    pub(super) fn new(
        spec: OwnerSpec,
        ownership: Ownership,
        recorder: Arc<Recorder>,
        queue: StoredQueue,
        stored: Vec<Stored>,
    ) -> Self {
        let position = recorder.position();
        let ids = stored.iter().map(|stored| stored.job.request_id.clone());
        let inherited = (ids.collect(), position);
        let sent_before = recorder.read(|record| record.head.last_request_id.clone());
        let (mut order, mut prompts) = (Vec::new(), HashMap::new());
        for stored in stored.into_iter().filter(|_| !spec.transient) {
            let id = stored.job.request_id.clone();
            if stored.mcp_fingerprint == spec.mcp_fingerprint() {
                order.push(id.clone());
                prompts.insert(
                    id,
                    Held {
                        stored,
                        caller: None,
                        asker: Asker::default(),
                        sent: false,
                        over_acp: false,
                    },
                );
            } else if stored.remove().is_ok() {
                let why = "was accepted under another MCP config, and has not run";
                let failure = queue_failure(
                    "QUEUE_MCP_CONFIG_CONFLICT",
                    format_args!("The prompt {why}"),
                    false,
                );
                recorder.settle(&id, failure.into(), Some(stored.job.prompt));
                let log = recorder.files().side_log();
                recorder.tell_next_caller(&format!(
                    "waiting prompt {id} {why}; its text is in {}",
                    log.display()
                ));
            }
        }
        let ttl = if spec.transient { Some(Duration::ZERO) } else { spec.ttl };
        let hook = Hook::new(spec.notify_command.clone(), &recorder);
        Self {
            inbox: Inbox::new(&recorder, &hook),
            hook,
            launch: None,
            last_words: None,
            machine: Machine::new(Instant::now(), spec.queue_depth, ttl, order),
            ownership,
            tasks: JoinSet::new(),
            closers: Vec::new(),
            retired: None,
            spec,
            recorder,
            queue,
            prompts,
            inherited,
            sent_before,
            controls: HashMap::new(),
            next_control: 0,
            agent: None,
            stop_agent: CancellationToken::new(),
            closing: CancellationToken::new(),
            cancel_turn: CancellationToken::new(),
            news: Report::default(),
        }
    }

    pub(super) fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for effect in self.machine.handle(Instant::now(), input) {
                inputs.extend(self.perform(effect));
            }
        }
    }

    pub(super) fn finished(&mut self, done: Done) {
        let input = match done {
            Done::Connect(Ok(connected)) => {
                self.ownership.an_agent_runs();
                self.watch_agent(&connected);
                self.agent = Some(connected);
                // A terminal's host holds its output back until it hears from us.
                self.pass_input(Default::default(), tokio::sync::oneshot::channel().0);
                Input::Connected
            }
            Done::Connect(Err(failure)) => {
                self.ownership.no_agent_runs();
                self.last_words = Some(self.recorder.without_secrets(&failure).message.clone());
                self.news = failure.into();
                Input::ConnectFailed
            }
            Done::Turn(mut report) => {
                // Nobody asked for this turn to end, so its caller must not take it for done.
                if self.machine.is_leaving()
                    && !self.closing.is_cancelled()
                    && report.was_cancelled()
                {
                    let message =
                        "The turn was cancelled because the session's owner was told to stop";
                    report.failure = Some(queue_failure("QUEUE_OWNER_STOPPED", message, false));
                }
                if report.failure.is_none() {
                    self.feed(Input::AgentWorks);
                }
                self.news = report;
                Input::TurnOver
            }
            Done::Control => Input::ControlOver,
            Done::Agent(ending) => {
                self.agent = None;
                self.ownership.no_agent_runs();
                self.note_ending(&ending)
            }
            Done::Aside => return,
        };
        self.feed(input);
    }

    /// A turn that cannot be recorded must not go on, and its caller will never read why.
    pub(super) fn cannot_record(&mut self, failure: &Failure) {
        if let Some(id) = self.machine.running().cloned() {
            self.drop_caller(&id, failure);
            self.feed(Input::Cancel(id));
        }
    }

    /// A caller that is still waiting is told that its prompt failed, so that one must not run.
    /// The others stay stored for the next owner.
    pub(super) fn dismiss_callers(&mut self) {
        let awaited =
            |prompt: &Held| prompt.caller.as_ref().is_some_and(|peer| peer.closed().is_none());
        let ids =
            self.prompts.iter().filter(|(_, prompt)| awaited(prompt)).map(|(id, _)| id.clone());
        for id in ids.collect::<Vec<_>>() {
            self.settle(&id, Fate::Closed);
        }
    }

    fn drop_caller(&mut self, id: &str, failure: &Failure) {
        if let Some(caller) = self.prompts.get_mut(id).and_then(|prompt| prompt.caller.take()) {
            let _ = caller.notify(protocol::DROPPED, json!({"requestId": id, "failure": failure}));
        }
    }

    fn perform(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Begin(id) => {
                self.recorder.begin(
                    &id,
                    self.prompts.get(&id).is_some_and(|held| held.stored.job.keep_stderr),
                );
            }
            Effect::Connect => self.connect(),
            Effect::Send(id) => return self.send(&id),
            Effect::CancelTurn => self.cancel_turn.cancel(),
            Effect::Settle(id, fate) => self.settle(&id, fate),
            Effect::RunControl(id) => return self.run_control(id),
            Effect::FailControl(id) => {
                let failure = self.news.failure.clone().filter(|_| !self.machine.is_leaving());
                let (_, reply) = self.controls.remove(&id)?;
                let _ = reply.send(Err(failure.unwrap_or_else(protocol::leaving)));
            }
            Effect::StopAgent => self.stop_agent.cancel(),
            Effect::GiveUp => self.give_up(),
            Effect::Retire { close } => self.retired = Some(close),
        }
        None
    }

    fn connect(&mut self) {
        // It may have been shared since the last agent started.
        if let Ok(outfit) = self.recorder.files().outfit() {
            self.spec.setup.outfit = outfit;
        }
        let job = self.machine.running().and_then(|id| self.prompts.get(id)).map(|p| &p.stored.job);
        let control =
            self.controls.iter().min_by_key(|(id, _)| **id).map(|(_, (control, _))| control);
        let usual = self.launch.as_ref().map(|launch| &launch.job).filter(|_| control.is_none());
        let purpose = Purpose::new(&self.spec.setup, job.or(usual), control);
        self.stop_agent = CancellationToken::new();
        self.ownership.an_agent_runs();
        let (recorder, stop) = (Arc::clone(&self.recorder), self.stop_agent.clone());
        self.tasks.spawn(async move {
            let connected = stop.run_until_cancelled(connect(&recorder, &purpose)).await;
            recorder.end_replay(true);
            Done::Connect(connected.unwrap_or_else(|| Err(protocol::leaving())))
        });
    }

    fn watch_agent(&mut self, connected: &Connected) {
        let (session, stop, closing) =
            (connected.session.clone(), self.stop_agent.clone(), self.closing.clone());
        self.tasks.spawn(async move {
            let client = session.client();
            if stop.run_until_cancelled(client.ended()).await.is_none() && closing.is_cancelled() {
                // The session is closed here whatever the agent makes of it.
                let _ = tokio::time::timeout(CLOSE_WAIT, session.close()).await;
            }
            Done::Agent(client.close().await)
        });
    }

    fn note_ending(&mut self, ending: &Ending) -> Input {
        // An exit that we caused says nothing about the agent's health.
        let expected = self.stop_agent.is_cancelled() || ending.stopped;
        let exit = ending.exit.filter(|exit| !expected || exit.success()).unwrap_or_default();
        let (code, signal) = (exit.code, exit.signal_name());
        self.recorder.amend(|record| {
            let head = &mut record.head;
            (head.pid, head.last_agent_exit_at) = (None, Some(now()));
            (head.last_agent_exit_code, head.last_agent_exit_signal) =
                (JsonBuf::of(&code), JsonBuf::of(&signal));
            head.last_agent_disconnect_reason =
                Some(if expected { "connection_close" } else { "process_exit" }.into());
        });
        self.recorder.note(None, Note::AgentEnded { code, signal, expected });
        if self.stop_agent.is_cancelled() {
            return Input::AgentGone;
        }
        let words = format!("The agent ended ({exit}). {}", ending.stderr.trim());
        self.last_words =
            Some(self.recorder.without_secrets(&Failure::runtime(words.trim())).message.clone());
        Input::AgentDied {
            cleanly: exit.success() && !ending.asked && matches!(ending.cause, Closed::Ended),
        }
    }

    fn give_up(&mut self) {
        let Some(launch) = &mut self.launch else { return };
        let why = format!(
            "The agent keeps dying, and is no longer restarted. {}",
            self.last_words.as_deref().unwrap_or_default()
        );
        self.recorder.note(None, Note::Notice { text: why.clone() });
        launch.failure = Some(why);
        if let Err(error) = self.recorder.files().save_launch(launch) {
            self.recorder.tell_next_caller(&error.to_string());
        }
        self.hook.tell("session_failed", || json!({"error": launch.failure}));
    }

    fn send(&mut self, id: &str) -> Option<Input> {
        let (prompt, agent) = (self.prompts.get_mut(id)?, self.agent.as_mut()?);
        let (client, purpose) = (
            agent.session.client(),
            Purpose::new(&self.spec.setup, Some(&prompt.stored.job), None),
        );
        let needed =
            self.recorder.read(|record| purpose.posture(client.family(), &record.tail.acpx));
        let replaced =
            |owed: &Setting| purpose.replacing.as_ref().is_some_and(|new| new.replaces(owed));
        let lacks_setting = self.recorder.unrestored().is_some_and(|owed| !replaced(&owed));
        // A fresh agent that is dead already fails the turn, so that it cannot make a loop.
        if agent.used && client.is_closed() || lacks_setting || !agent.posture.serves(&needed) {
            return Some(Input::AgentUnfit);
        }
        agent.used = true;
        let removed = self.recorder.check_writable().and_then(|()| Ok(prompt.stored.remove()?));
        if let Err(failure) = removed {
            self.news = failure.into();
            return Some(Input::TurnOver);
        }
        prompt.sent = true;
        self.cancel_turn = CancellationToken::new();
        let (job, people) = (
            std::mem::take(&mut prompt.stored.job),
            (Arc::clone(&self.inbox), prompt.asker.clone()),
        );
        let (session, recorder, cancel) =
            (agent.session.clone(), Arc::clone(&self.recorder), self.cancel_turn.clone());
        let briefing = self.spec.setup.briefing();
        self.tasks.spawn(async move {
            Done::Turn(work::turn(&session, job, briefing, people, &recorder, &cancel).await)
        });
        None
    }

    fn settle(&mut self, id: &str, fate: Fate) {
        let mut report = match fate {
            Fate::Ran | Fate::NoAgent => self.news.clone(),
            Fate::Withdrawn => Report::withdrawn(),
            Fate::Closed => self
                .launch
                .as_ref()
                .and_then(Launch::failed)
                .unwrap_or_else(protocol::left_unsent)
                .into(),
        };
        if let Some(failure) = &mut report.failure {
            failure.detail.get_or_insert_with(|| "QUEUE_RUNTIME_PROMPT_FAILED".into());
            failure.origin =
                if failure.origin == Origin::Cli { Origin::Runtime } else { failure.origin };
        }
        let Some(prompt) = self.prompts.get_mut(id) else { return };
        let unsent = (!prompt.sent).then(|| std::mem::take(&mut prompt.stored.job.prompt));
        if let Some(Err(error)) = unsent.is_some().then(|| prompt.stored.remove()) {
            self.recorder.tell_next_caller(&format!(
                "{error}; until it is removed, that prompt may yet run"
            ));
        }
        if let Some(prompt) = unsent.as_ref().filter(|_| fate == Fate::NoAgent) {
            // As in acpx, it is part of the history. The side log has it even if this fails.
            let params = JsonBuf::of(&json!({"prompt": prompt}));
            let _ = self.recorder.edit(|record| record.apply_prompt(params.json(), Some(id)));
        }
        if fate != Fate::Withdrawn {
            self.hook.tell("turn_ended", || {
                let error = report.fault().map(|fault| self.recorder.without_secrets(&fault).message.clone());
                json!({"turn": id, "status": report.status(), "stopReason": report.stop_reason, "error": error})
            });
        }
        self.recorder.settle(id, report, unsent);
        if let Err(failure) = self.recorder.check_writable() {
            self.drop_caller(id, &failure);
        }
        self.prompts.remove(id);
    }

    fn run_control(&mut self, id: ControlId) -> Option<Input> {
        let (Some((control, mut reply)), Some(agent)) =
            (self.controls.remove(&id), &mut self.agent)
        else {
            return Some(Input::ControlOver);
        };
        let resumed = agent.resumed && !std::mem::replace(&mut agent.used, true);
        let (session, recorder) = (agent.session.clone(), Arc::clone(&self.recorder));
        let in_turn = self.prompts.values().any(|prompt| prompt.sent);
        self.tasks.spawn(async move {
            let changed =
                work::control(&session, &control, in_turn, reply.closed(), &recorder).await;
            let _ = reply.send(changed.map(|()| Changed {
                resumed,
                config_options: session.settings().raw_config_options().clone(),
                notices: recorder.take_notices(),
            }));
            Done::Control
        });
        None
    }
}
