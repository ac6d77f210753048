//! ACP nodes. Each session has an owner, as any other does, so it can be seen, approved and taken up again.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use path_clean::PathClean;
use serde::Deserialize;
use serde_json::json;
use sha1::{Digest, Sha1};
use towline_acp::wire::{BoxFuture, Direction, Frame, Tap};
use towline_acp::{Prompt, chunk_text};
use towline_model::text::cut;
use towline_model::{Failure, Origin, Report};
use towline_session::owner::{Birth, Job, OwnerSpec};
use towline_session::store::{Files, Record};
use towline_session::{Observer, Queued, Sender, check_block};

use super::attempt::{Attempt, Yield};
use super::{Books, Run, interrupted};
use crate::bundle::{Content, Subject, WireLog};
use crate::ledger::{Entry, Sent};
use crate::state::{Agent, Binding, slug};
use crate::{Progress, Result, sha256};

/// An agent whose run was killed leaves after this. One that is needed later is started again.
const IDLE_LIFE: Duration = Duration::from_secs(1800);
const ISOLATED: &str = "isolated";

#[derive(Default)]
pub(super) struct Sessions {
    /// By key: held for a turn, since branches may share a session.
    turns: HashMap<String, Rc<tokio::sync::Mutex<()>>>,
    /// By key: the model that its agent had before any node chose one.
    usual_models: HashMap<String, String>,
    /// The records of isolated sessions that have yet to be deleted.
    pub(super) scratch: Vec<String>,
}

/// What the node's callbacks gave.
#[derive(Deserialize)]
struct Prepared {
    cwd: PathBuf,
    prompt: Prompt,
    text: String,
    /// What the flow's code has changed.
    env: BTreeMap<String, Option<String>>,
}

/// Takes down one turn.
struct Capture {
    heard: Mutex<(WireLog, String)>,
    node: String,
    progress: Arc<dyn Progress>,
}

impl Tap for Capture {
    fn frame(&self, direction: Direction, frame: &Frame) {
        let ((log, text), update) = (&mut *self.heard.lock(), frame.params().get("update"));
        log.add(direction, frame);
        if frame.is("session/update") && update.get("sessionUpdate").is("agent_message_chunk") {
            chunk_text(update).push_to(text);
        }
    }

    fn ready(&self) -> BoxFuture<'_, ()> {
        self.heard.lock().0.flush();
        Box::pin(async {})
    }
}

impl Observer for Capture {
    fn notice(&self, text: &str) {
        self.progress.notice(&format!("{}: {text}", self.node));
    }
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha1::digest(text)[..4])
}

/// As the command's own, since a flow's caller knows of no queue.
fn plain(mut failure: Failure) -> Failure {
    failure.detail.take_if(|detail| detail == "QUEUE_RUNTIME_PROMPT_FAILED");
    failure.with_origin(Origin::Cli)
}

/// A refusal is the agent's to deal with, and the flow's to read.
fn failure_of(report: &Report) -> Option<Failure> {
    let cancelled = report.was_cancelled().then(|| Failure::runtime("The turn was cancelled"));
    report.trespass().or(report.failure.clone()).or(cancelled).map(plain)
}

impl Books {
    pub(super) fn bind(&mut self, binding: Binding, model: Option<String>) {
        self.sessions.usual_models.extend(model.map(|model| (binding.key.clone(), model)));
        match binding.is_isolated() {
            true => self.sessions.scratch.push(binding.acpx_record_id),
            false => drop(self.state.session_bindings.insert(binding.key.clone(), binding)),
        }
    }
}

impl Binding {
    fn is_isolated(&self) -> bool {
        self.key.starts_with(ISOLATED)
    }

    fn follow(&mut self, record: &Record) {
        (self.acpx_record_id, self.acp_session_id) =
            (record.head.acpx_record_id.clone(), record.head.acp_session_id.clone());
        self.agent_session_id.clone_from(&record.head.agent_session_id);
    }
}

impl Run<'_> {
    fn files(&self, record_id: &str) -> Files {
        self.settings.sessions.store.files(record_id)
    }

    pub(super) async fn prompt(&self, attempt: &Attempt<'_>) -> Result<Yield> {
        let node = attempt.place.node;
        let (agent_name, mut spec) = (self.settings.agents)(node.profile.as_deref())?;
        let Prepared { cwd, prompt, text, env } = self.ask(attempt, "prompt", ()).await?;
        for (index, block) in prompt.blocks.iter().enumerate() {
            check_block(block)
                .map_err(|problem| Failure::runtime(format_args!("prompt[{index}] {problem}")))?;
        }
        (spec.setup.cwd, spec.environment) =
            (spec.setup.cwd.join(cwd).clean(), env.into_iter().collect());
        // The node's own limit covers all of it.
        (spec.ttl, spec.setup.timeout) = (Some(IDLE_LIFE), None);
        let (agent_command, agent_argv) =
            (spec.setup.agent.identity.clone(), spec.setup.agent.argv.clone());
        let agent = Agent { agent_name, agent_command, agent_argv, cwd: spec.setup.cwd.clone() };

        let first_line = text.lines().map(str::trim).find(|line| !line.is_empty());
        let detail = first_line
            .map_or("Running ACP prompt".into(), |line| format!("ACP: {}", cut(line, 120)));
        self.describe(attempt, node.status_detail.clone().unwrap_or(detail))?;
        let artifact = self
            .books(|books| books.bundle.artifact(Content::Text(&text), Some(attempt.subject())))?;
        let wanted = self.binding(attempt, agent.clone());
        {
            let mut step = attempt.step.borrow_mut();
            (step.prompt_text, step.agent, step.trace.prompt_artifact) =
                (Some(text), Some(agent.into()), Some(artifact));
        }

        let turns = self
            .books(|books| Rc::clone(books.sessions.turns.entry(wanted.key.clone()).or_default()));
        let turn = attempt.stop.run_until_cancelled(turns.lock()).await.ok_or_else(interrupted)?;
        let reply = self.converse(attempt, wanted, spec, prompt).await;
        let session = attempt.step.borrow().session.clone();
        match session {
            Some(session) if session.is_isolated() => self.discard(&session.acpx_record_id).await,
            // Otherwise a long list would keep an agent running for each item.
            Some(session)
                if session.handle == attempt.place.id
                    && attempt.place.branch.as_ref().is_some_and(|branch| branch.key.is_none()) =>
            {
                let _ = self.files(&session.acpx_record_id).release().await;
            }
            _ => {}
        }
        drop(turn);
        self.ask(attempt, "parseReply", reply?).await
    }

    /// The session that the attempt is to have, without its ids.
    fn binding(&self, attempt: &Attempt<'_>, agent: Agent) -> Binding {
        let (place, flow, cwd) =
            (attempt.place, &self.flow.graph.name, agent.cwd.to_string_lossy().into_owned());
        let run = self.books(|books| {
            books.state.live.run_id.rsplit('-').next().unwrap_or_default().to_owned()
        });
        let bundle_id = |stem: &str, hashed: &str| {
            format!(
                "{}-{}",
                Some(slug(stem)).filter(|slug| !slug.is_empty()).as_deref().unwrap_or("session"),
                short_hash(hashed)
            )
        };
        let usual = Binding { profile: place.node.profile.clone(), agent, ..Binding::default() };
        if place.node.session.isolated {
            let (id, key) = (&attempt.id, format!("{ISOLATED}::{}", attempt.id));
            let bundle_id = bundle_id(&format!("{ISOLATED}-{id}"), &format!("{key}::{cwd}"));
            return Binding {
                key,
                handle: ISOLATED.into(),
                bundle_id,
                name: format!("{flow}-{id}-{run}"),
                ..usual
            };
        }
        // Branches that shared one would have to take turns.
        let handle = place.node.session.handle.clone().unwrap_or_else(|| {
            if place.branch.is_some() { place.id.clone() } else { "main".into() }
        });
        let key =
            json!([usual.agent.agent_command, usual.agent.agent_argv, cwd, handle]).to_string();
        Binding {
            bundle_id: bundle_id(&handle, &key),
            name: format!("{flow}-{handle}-{}-{run}", short_hash(&cwd)),
            key,
            handle,
            ..usual
        }
    }

    /// Gives the agent's reply.
    async fn converse(
        &self,
        attempt: &Attempt<'_>,
        wanted: Binding,
        mut spec: OwnerSpec,
        prompt: Prompt,
    ) -> Result<String> {
        let (node, digest) = (
            &attempt.place.id,
            sha256(
                json!([wanted.agent.agent_command, wanted.agent.cwd.to_string_lossy(), prompt])
                    .to_string(),
            ),
        );
        if let Some(sent) = self.books(|books| books.unheard.remove(node)) {
            spec.record_id.clone_from(&sent.session.acpx_record_id);
            let earlier = match sent.digest == digest {
                true => Queued::take_up(
                    &spec,
                    &self.settings.sessions.program,
                    &sent.turn,
                    self.settings.person.clone(),
                )
                .await
                .ok(),
                false => self.files(&spec.record_id).cancel(Some(&sent.turn)).await.ok().and(None),
            };
            if let Some(queued) = earlier {
                self.settings
                    .progress
                    .notice(&format!("{node}: taking up the turn that was under way"));
                match self.hear(attempt, sent.session, queued).await {
                    Err(_) if !attempt.stop.is_cancelled() => {}
                    heard => return heard,
                }
            }
        }
        let binding =
            match self.books(|books| books.state.session_bindings.get(&wanted.key).cloned()) {
                Some(binding) => binding,
                None => self.open_session(attempt, wanted, &spec).await?,
            };
        spec.record_id.clone_from(&binding.acpx_record_id);
        // A node's model is for that node alone.
        let usual = || {
            self.settings.job.model.clone().or_else(|| {
                self.books(|books| books.sessions.usual_models.get(&binding.key).cloned())
            })
        };
        let model = attempt
            .place
            .node
            .model
            .clone()
            .or_else(|| usual().filter(|_| self.flow.graph.chooses_models()));
        let job = Job { model, ..self.settings.job.clone() }.with_prompt(prompt);
        let sent = Sent {
            node: node.clone(),
            session: binding.clone(),
            turn: job.request_id.clone(),
            digest,
        };
        self.books(|books| books.ledger.add(&Entry::Sent(sent.into()), false))?;
        attempt.step.borrow_mut().session = Some(binding.clone().into());
        let queued = Queued::submit(
            &spec,
            &self.settings.sessions.program,
            job,
            Sender::Staying(self.settings.person.clone()),
        )
        .await;
        self.hear(attempt, binding, queued.map_err(plain)?).await
    }

    async fn open_session(
        &self,
        attempt: &Attempt<'_>,
        mut binding: Binding,
        spec: &OwnerSpec,
    ) -> Result<Binding> {
        let birth = Birth {
            name: Some(binding.name.clone()),
            job: self.settings.job.clone(),
            ..Birth::default()
        };
        let creating =
            attempt.stop.run_until_cancelled(self.settings.sessions.create(spec.clone(), birth));
        let made = creating.await.ok_or_else(interrupted)?.map_err(plain)?;
        made.notices.iter().for_each(|notice| self.settings.progress.notice(notice));
        let record = self.files(&made.id).load()?.record;
        binding.follow(&record);
        let model = record.tail.acpx.current_model_id.clone();
        self.change(|books| {
            books.bind(binding.clone(), model.clone());
            books.ledger.add(&Entry::Bound { binding: binding.clone().into(), model }, false)?;
            books.bundle.save_session(&binding, &record)
        })?;
        Ok(binding)
    }

    async fn hear(
        &self,
        attempt: &Attempt<'_>,
        mut binding: Binding,
        queued: Queued<'_>,
    ) -> Result<String> {
        let id = binding.bundle_id.clone();
        let (subject, prompt) = (
            Subject { session_id: Some(&id), ..attempt.subject() },
            attempt.step.borrow().trace.prompt_artifact.clone(),
        );
        let log = self.books(|books| {
            books.bundle.trace(
                "acp_prompt_prepared",
                subject,
                json!({"sessionId": id, "promptArtifact": prompt}),
            )?;
            books.bundle.open_wire_log(&id)
        })?;
        let capture = Capture {
            heard: (log, String::new()).into(),
            node: attempt.place.id.clone(),
            progress: Arc::clone(&self.settings.progress),
        };
        queued.notices.iter().for_each(|notice| capture.notice(notice));
        let report = queued.follow(&capture, &attempt.stop).await;
        report
            .doubts()
            .filter(|_| failure_of(&report).is_none())
            .for_each(|doubt| capture.notice(&doubt));

        let ((mut log, text), record) =
            (capture.heard.into_inner(), self.files(&binding.acpx_record_id).load()?.record);
        binding.follow(&record);
        let prompts: Vec<bool> = record
            .conversation
            .messages()
            .map(|message| message.json().get("User").exists())
            .collect();
        let (start, end) = (
            prompts.iter().rposition(|is_prompt| *is_prompt).unwrap_or(0),
            prompts.len().saturating_sub(1),
        );
        let range = json!({"sessionId": id, "messageStart": start, "messageEnd": end, "eventStartSeq": log.first, "eventEndSeq": log.last});
        let (text, step) = (text.trim().to_owned(), &mut *attempt.step.borrow_mut());
        (step.raw_text, step.session) = (Some(text.clone()), Some(binding.clone().into()));
        (step.trace.session_id, step.trace.conversation) =
            (Some(id.clone()), (log.last >= log.first).then(|| range.into()));
        self.change(|books| {
            books.state.session_bindings.get_mut(&binding.key).into_iter().for_each(|known| known.clone_from(&binding));
            books.bundle.close_wire_log(&id, &mut log)?;
            books.bundle.save_session(&binding, &record)?;
            let reply = step.trace.raw_response_artifact.insert(books.bundle.artifact(Content::Text(&text), Some(subject))?);
            failure_of(&report).map_or(Ok(()), Err)?;
            let payload = json!({"sessionId": id, "conversation": step.trace.conversation, "rawResponseArtifact": reply});
            books.bundle.trace("acp_response_parsed", subject, payload)
        })?;
        Ok(text)
    }

    /// An isolated session is kept only in the bundle.
    async fn discard(&self, record_id: &str) {
        let (files, store) = (self.files(record_id), &self.settings.sessions.store);
        if let Ok(Some(head)) = files.head()
            && let Err(failure) = files.close().await.and_then(|()| Ok(store.delete(&head, true)?))
        {
            self.settings.progress.notice(&format!("session {record_id} is left over: {failure}"));
        }
        self.books(|books| books.sessions.scratch.retain(|other| other != record_id));
    }

    /// The sessions of a run that may be resumed stay open, with no agent.
    pub(super) async fn dismiss_agents(&self, for_good: bool) {
        let (shared, scratch) = self
            .books(|books| (books.state.session_bindings.clone(), books.sessions.scratch.clone()));
        let leaving = shared.values().map(async |binding| {
            let files = self.files(&binding.acpx_record_id);
            let left = if for_good { files.close().await } else { files.release().await.map(drop) };
            left.unwrap_or_else(|failure| {
                self.settings.progress.notice(&format!("session {}: {failure}", binding.name))
            });
        });
        futures_util::StreamExt::for_each_concurrent(
            futures_util::stream::iter(leaving),
            16,
            |leaving| leaving,
        )
        .await;
        for record_id in scratch {
            self.discard(&record_id).await;
        }
    }
}
