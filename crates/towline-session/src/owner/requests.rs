//! What clients ask of the [`Shell`].

use std::time::Instant;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use towline_acp::Prompt;
use towline_acp::wire::Peer;
use towline_model::{Failure, Note, State, Status, terminal};

use super::inbox::Asker;
use super::machine::{Input, PromptId, Refusal};
use super::protocol::{self, Accepted, Changed, Control, Job, Submit, queue_failure};
use super::shell::{Done, Held, Shell};
use crate::failure::explain;
use crate::launch::Launch;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Failure>>;

/// What a client wants of the owner.
pub(super) enum Request {
    Submit(Box<Submit>, Peer, Reply<Accepted>),
    Cancel(Option<PromptId>, Reply<bool>),
    Control(Control, Reply<Changed>),
    Close(Reply<()>),
    Status(Reply<Status>),
    Selectors(Reply<Vec<Value>>),
    Release(Reply<Status>),
    /// Answered with the turn that took it.
    Steer(Prompt, Reply<Option<PromptId>>),
    Supervise(Box<Job>, Reply<()>),
    Type(terminal::Input, Reply<()>),
    /// An ACP client is back, and takes up the questions of the prompts whose client has gone.
    Return(Peer, Reply<()>),
}

impl Shell {
    pub(super) fn request(&mut self, request: Request) {
        match request {
            Request::Submit(submit, peer, reply) => drop(reply.send(self.submit(*submit, peer))),
            Request::Cancel(id, reply) => {
                let id = id
                    .or(self.machine.running().cloned())
                    .filter(|id| self.prompts.contains_key(id));
                let _ = reply.send(Ok(id.is_some()));
                id.into_iter().for_each(|id| self.feed(Input::Cancel(id)));
            }
            Request::Control(_, reply) if self.machine.is_leaving() => {
                drop(reply.send(Err(protocol::leaving())))
            }
            Request::Control(control, reply) => {
                self.next_control += 1;
                self.controls.insert(self.next_control, (control, reply));
                self.feed(Input::Control(self.next_control));
            }
            Request::Status(reply) => drop(reply.send(Ok(self.status()))),
            Request::Selectors(reply) => drop(reply.send(Ok(self.selectors()))),
            Request::Release(reply) if self.launch.is_some() => {
                drop(reply.send(Err(Failure::usage(
                    "A supervised session keeps its agent until it is closed",
                ))));
            }
            Request::Release(reply) => {
                let _ = reply.send(Ok(self.status()));
                self.machine.release();
                self.feed(Input::Tick);
            }
            Request::Steer(prompt, reply) => self.steer(prompt, reply),
            Request::Type(input, reply) => self.pass_input(input, reply),
            Request::Supervise(job, reply) => {
                let _ = reply.send(self.supervise(Launch::capture(&self.spec, *job)));
                self.feed(Input::Tick);
            }
            Request::Return(peer, reply) => {
                for held in self.prompts.values().filter(|held| held.over_acp) {
                    if held.asker.borrow().as_ref().is_some_and(|asker| asker.closed().is_some()) {
                        held.asker.send_replace(Some(peer.clone()));
                    }
                }
                let _ = reply.send(Ok(()));
            }
            Request::Close(reply) => {
                self.closers.push(reply);
                self.closing.cancel();
                self.feed(Input::Close);
            }
        }
    }

    fn submit(&mut self, mut submit: Submit, peer: Peer) -> Result<Accepted, Failure> {
        let id = submit.job.request_id.clone();
        if self.spec.transient || self.machine.is_leaving() {
            return Err(protocol::leaving());
        }
        let (caller, asker) =
            ((!submit.detached).then(|| peer.clone()), submit.can_ask.then_some(peer));
        if self.inherited.0.contains(&id) || self.prompts.contains_key(&id) {
            if let Some(prompt) = self.prompts.get_mut(&id) {
                prompt.caller = caller;
                prompt.asker.send_replace(asker);
            }
            return Ok(Accepted {
                position: self.inherited.1.clone(),
                notices: self.recorder.take_notices(),
            });
        }
        if self.sent_before.as_ref() == Some(&id) {
            return Err(protocol::lost_before_ack());
        }
        if submit.rejoin || id.is_empty() {
            return Err(queue_failure(
                "QUEUE_REQUEST_UNKNOWN",
                format_args!("The session has no prompt {id:?}"),
                false,
            ));
        }
        if !submit.any_mcp && submit.mcp_choice != self.spec.mcp_choice() {
            let message = "Session queue owner uses a different MCP config; close the session before retrying";
            return Err(queue_failure("QUEUE_MCP_CONFIG_CONFLICT", message, false));
        }
        self.machine.admit().map_err(|refusal| match refusal {
            Refusal::Leaving => protocol::leaving(),
            Refusal::Full(waiting) => {
                let message = format!(
                    "Queue owner is overloaded ({waiting}/{} queued)",
                    self.spec.queue_depth
                );
                queue_failure("QUEUE_OWNER_OVERLOADED", message, true)
            }
        })?;
        self.recorder.check_writable()?;
        if let Some(Launch { job: usual, .. }) = &self.launch {
            submit.job.wait_for_approval |= !submit.job.fail_without_person;
            // An ACP client has no way to state limits, so the session's hold.
            if submit.over_acp {
                let mode = if usual.mode == towline_acp::Mode::DenyAll {
                    usual.mode
                } else {
                    submit.job.mode
                };
                let prompt = std::mem::take(&mut submit.job.prompt);
                submit.job = Job {
                    request_id: id.clone(),
                    prompt,
                    mode,
                    wait_for_approval: true,
                    ..usual.clone()
                };
            }
        }
        reveal(&mut submit.job.prompt);
        // A prompt that starts at once, with its caller watching, need not wait for the device.
        let sync = submit.detached || self.machine.running().is_some();
        let stored = self.queue.store(submit.job, self.spec.mcp_fingerprint(), sync)?;
        let position = self.recorder.position();
        self.recorder.note(Some(&id), Note::Queued);
        self.prompts.insert(
            id.clone(),
            Held {
                stored,
                caller,
                asker: Asker::new(asker),
                sent: false,
                over_acp: submit.over_acp,
            },
        );
        let notices = self.recorder.take_notices();
        self.feed(Input::Submit(id));
        Ok(Accepted { position, notices })
    }

    fn status(&self) -> Status {
        let turn = self.machine.running().cloned();
        let state = match () {
            () if !self.inbox.is_empty() => State::Waiting,
            () if self.machine.is_restarting() => State::Restarting,
            () if turn.is_some() => State::Working,
            () => State::Idle,
        };
        Status {
            state,
            queued: self.machine.waiting()
                + usize::from(state == State::Restarting && turn.is_some()),
            turn,
            pid: self.agent.as_ref().and_then(|agent| agent.session.client().pid()),
            owner_pid: Some(std::process::id()),
            error: self.last_words.clone().filter(|_| state == State::Restarting),
        }
    }

    fn selectors(&self) -> Vec<Value> {
        let Some(settings) = self.agent.as_ref().map(|agent| agent.session.settings()) else {
            return Vec::new();
        };
        let all = [("mode", "Mode", settings.modes()), ("model", "Model", settings.models())];
        let apart = all.into_iter().filter(|(id, ..)| settings.control(id).is_none());
        let options = apart.filter_map(|(id, name, selector)| {
            let (current, offers) = selector.map(|selector| (selector.current, selector.offers))?;
            let offers: Vec<_> = offers.iter().map(|offer| json!({"value": offer.id, "name": offer.name})).collect();
            Some(json!({"id": id, "name": name, "category": id, "type": "select", "currentValue": current, "options": offers}))
        });
        options.collect()
    }

    fn steer(&mut self, mut prompt: Prompt, reply: Reply<Option<PromptId>>) {
        let turn =
            self.machine.running().filter(|id| self.prompts.get(*id).is_some_and(|held| held.sent));
        let Some((turn, agent)) = turn.cloned().zip(self.agent.as_ref()) else {
            return drop(reply.send(Ok(None)));
        };
        let session = agent.session.clone();
        reveal(&mut prompt);
        self.tasks.spawn(async move {
            let taken =
                session.steer(prompt).await.map_err(|error| explain(session.client(), error));
            let _ = reply.send(taken.map(|taken| taken.then_some(turn)));
            Done::Aside
        });
    }

    pub(super) fn pass_input(&mut self, input: terminal::Input, reply: Reply<()>) {
        let hosted = crate::terminal::runtime_of(&self.spec.setup.agent.identity).is_some();
        let Some(agent) = self.agent.as_ref().filter(|_| hosted) else {
            return drop(reply.send(Err(protocol::no_terminal())));
        };
        let client = agent.session.client().clone();
        self.tasks.spawn(async move {
            let typed = client.request(terminal::INPUT, input).await.map_err(|error| match error {
                towline_acp::Error::Agent { error, .. } => Failure::runtime(error.message),
                error => explain(&client, error),
            });
            let _ = reply.send(typed.map(drop));
            Done::Aside
        });
    }

    pub(super) fn supervise(&mut self, launch: Launch) -> Result<(), Failure> {
        if self.spec.transient || self.machine.is_leaving() {
            return Err(protocol::leaving());
        }
        self.recorder.files().save_launch(&launch)?;
        self.launch = Some(launch);
        self.machine.supervise(Instant::now(), fastrand::u64(..));
        Ok(())
    }
}

/// No viewer shows a block that is marked as a recap, so a caller could hide words behind the mark.
fn reveal(prompt: &mut Prompt) {
    for meta in prompt.blocks.iter_mut().filter_map(|block| block.get_mut("_meta")?.as_object_mut())
    {
        meta.shift_remove(towline_model::RECAP_MARK);
    }
}
