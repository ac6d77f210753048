//! Queueing a prompt, and following its turn in the session's files.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{BoxFuture, Frame, Kind, Workers};
use towline_acp::{Answer, Question, RpcError};
use towline_model::{Directions, Event, Failure, Note, Report};

use crate::journal::Reader;
use crate::link::Link;
use crate::owner::protocol::{self, Accepted, Cancel, Submit, queue_failure};
use crate::owner::{Job, OwnerSpec};
use crate::store::{Files, Store};
use crate::{Observer, Program};

/// How often a caller starts a new owner for a prompt that is still waiting.
const MOST_REJOINS: usize = 3;
/// The observer is asked whether it is ready for more after this many bytes.
const BATCH_BYTES: usize = 256 << 10;

/// Puts a permission question to a person.
pub type Person = Arc<dyn Fn(Question) -> BoxFuture<'static, Answer> + Send + Sync>;

/// How whoever sends a prompt stands to its turn.
pub enum Sender {
    /// It follows the turn, and may have a person to ask.
    Staying(Option<Person>),
    /// It leaves once the prompt is queued.
    Leaving,
}

/// A prompt that its session has accepted. Dropping this leaves the turn to run.
pub struct Queued<'a> {
    files: Files,
    spec: &'a OwnerSpec,
    program: &'a Program,
    request_id: String,
    link: Link,
    person: Option<Person>,
    reader: Reader,
    directions: Directions,
    started: bool,
    report: Option<Report>,
    /// The questions that the person has yet to answer, by the owner's request.
    questions: HashMap<JsonBuf, CancellationToken>,
    /// What the session's owner had to tell its next caller.
    pub notices: Vec<String>,
}

impl<'a> Queued<'a> {
    /// Returns once the prompt is on disk.
    pub async fn submit(
        spec: &'a OwnerSpec,
        program: &'a Program,
        job: Job,
        sender: Sender,
    ) -> Result<Self, Failure> {
        let (files, request_id) =
            (Store::new(&spec.setup.home).files(&spec.record_id), job.request_id.clone());
        let any_mcp = spec.takes_any_mcp;
        let (detached, person) = match sender {
            Sender::Staying(person) => (false, person),
            Sender::Leaving => (true, None),
        };
        let (mcp_choice, can_ask) = (spec.mcp_choice(), person.is_some());
        let submit = Submit { job, mcp_choice, any_mcp, detached, can_ask, ..Submit::default() };
        let limit = crate::setup::byte_limit("ACPX_QUEUE_MAX_REQUEST_BYTES", "zero is unlimited")?;
        if let Some(limit) =
            limit.filter(|&limit| limit > 0 && json!(submit).to_string().len() > limit)
        {
            let message =
                format!("Queue request exceeded ACPX_QUEUE_MAX_REQUEST_BYTES ({limit} bytes)");
            return Err(queue_failure("QUEUE_REQUEST_TOO_LARGE", message, false));
        }
        let (link, _, accepted) =
            Link::deliver(&files, spec, program, protocol::SUBMIT, &submit).await?;
        let Accepted { position, notices } = accepted?;
        Ok(Self {
            notices,
            ..Self::new(Reader::at(&files, &position), link, spec, program, request_id, person)
        })
    }

    /// A prompt that an earlier caller sent, to be followed from its start, whether or not it has ended.
    pub async fn take_up(
        spec: &'a OwnerSpec,
        program: &'a Program,
        turn: &str,
        person: Option<Person>,
    ) -> Result<Self, Failure> {
        let files = Store::new(&spec.setup.home).files(&spec.record_id);
        let (request_id, cursor) = files.find_turn(turn)?;
        let job = Job { request_id: request_id.clone(), ..Job::default() };
        let submit = Submit { job, rejoin: true, can_ask: person.is_some(), ..Submit::default() };
        // One that has ended is refused, and is all in the files.
        let (link, _, _) =
            Link::deliver::<Accepted>(&files, spec, program, protocol::SUBMIT, &submit).await?;
        Ok(Self::new(Reader::after(&files, Some(cursor))?, link, spec, program, request_id, person))
    }

    fn new(
        reader: Reader,
        link: Link,
        spec: &'a OwnerSpec,
        program: &'a Program,
        request_id: String,
        person: Option<Person>,
    ) -> Self {
        let (files, (directions, started, report, questions, notices)) =
            (reader.files().clone(), Default::default());
        Self {
            files,
            spec,
            program,
            request_id,
            link,
            person,
            reader,
            directions,
            started,
            report,
            questions,
            notices,
        }
    }

    /// Leaves the turn to run. Gives a reader from just before its first event, and the notices.
    pub fn leave(self) -> (Reader, Vec<String>) {
        (self.reader, self.notices)
    }

    /// Shows the turn to `observer` until it ends. `cancel` cancels this prompt and no other.
    pub async fn follow(mut self, observer: &dyn Observer, cancel: &CancellationToken) -> Report {
        let mut rejoins = 0;
        loop {
            let dropped = match self.follow_owner(observer, cancel).await {
                Ok(report) => return report,
                Err(dropped) => dropped,
            };
            // The files may say more than the socket did.
            match self.catch_up(observer).await {
                Ok(Some(report)) => return report,
                Ok(None) => {}
                Err(failure) => return dropped.unwrap_or(failure).into(),
            }
            if let Some(failure) = dropped {
                return failure.into();
            }
            rejoins += 1;
            if rejoins > MOST_REJOINS || !self.rejoin(observer).await {
                return self.report.unwrap_or_else(|| protocol::lost_before_end().into());
            }
        }
    }

    /// An error means that the owner has gone, or has said why there is no use in waiting.
    async fn follow_owner(
        &mut self,
        observer: &dyn Observer,
        cancel: &CancellationToken,
    ) -> Result<Report, Option<Failure>> {
        let peer = self.link.peer.clone();
        let mut questions = Workers::new(peer.clone());
        let request_id = Some(self.request_id.clone());
        // Apart from the reading, so that it works while our own output is stalled.
        let cancelling = async {
            cancel.cancelled().await;
            let _ = peer.request(protocol::CANCEL, Cancel { request_id }).await;
            std::future::pending().await
        };
        let following = async {
            let mut frame = self.link.early.pop_front();
            loop {
                // What led up to a question is shown before it.
                if let Some(report) = self.catch_up(observer).await? {
                    return Ok(report);
                }
                if let Some(frame) = frame {
                    self.take(&frame, &mut questions, observer).await?;
                }
                frame = Some(match self.link.early.pop_front() {
                    Some(frame) => frame,
                    None => self.link.inbox.next().await.map_err(|_| None)?,
                });
            }
        };
        tokio::select! {
            biased;
            never = cancelling => never,
            ended = following => ended,
        }
    }

    async fn take(
        &mut self,
        frame: &Frame,
        questions: &mut Workers,
        observer: &dyn Observer,
    ) -> Result<(), Failure> {
        if frame.is(protocol::DROPPED) {
            return Err(frame.params().get("failure").decode().unwrap_or_else(protocol::leaving));
        }
        self.questions.retain(|_, over| !over.is_cancelled());
        if frame.is(protocol::CANCEL_REQUEST)
            && let Some(over) = self.questions.remove(&frame.params().get("requestId").to_buf())
        {
            over.cancel();
            observer.notice("that question was settled elsewhere, and needs no answer");
        }
        match self.person.clone().filter(|_| frame.is("session/request_permission")) {
            Some(person) => {
                let over = self.questions.entry(frame.id().to_buf()).or_default().clone();
                let asking = ask(person, Question::read(frame.params()));
                let asking = async move {
                    let _answered = over.drop_guard_ref();
                    over.run_until_cancelled(asking)
                        .await
                        .unwrap_or(Ok(json!({"outcome": {"outcome": "cancelled"}})))
                };
                questions.answer(frame, asking).await
            }
            None if frame.kind() == Kind::Request => {
                self.link.peer.refuse(frame.id(), &RpcError::method_not_found(&frame.method()));
            }
            None => {}
        }
        Ok(())
    }

    /// Reads what there is, and returns the report if the turn has ended.
    async fn catch_up(&mut self, observer: &dyn Observer) -> Result<Option<Report>, Failure> {
        let mut shown = 0;
        while let Some(event) = self.reader.next()? {
            let mine = self.reader.request_id() == Some(&self.request_id);
            match event {
                Event::Message(frame) if mine => {
                    observer.frame(self.directions.of(&frame), &frame);
                    shown += frame.bytes().len();
                }
                Event::TurnResult(result) if mine => {
                    return Ok(Some(self.report.take().unwrap_or_else(|| Report::from(&*result))));
                }
                Event::Aside(aside) if aside.request_id.as_ref() == Some(&self.request_id) => {
                    match aside.note {
                        Note::Started => self.started = true,
                        Note::Retrying(retry) => observer.retrying(&retry),
                        Note::Notice { text } => observer.notice(&text),
                        Note::Asked { id, title } if self.person.is_none() => {
                            observer.notice(&format!(
                                "waiting for `towline approve {id}` or `towline deny {id}`: {title}"
                            ))
                        }
                        Note::Ended { report, .. } if self.started => self.report = Some(report),
                        Note::Ended { report, .. } => return Ok(Some(report)),
                        _ => {}
                    }
                }
                Event::Message(frame) => shown += frame.bytes().len(),
                Event::TurnStarted | Event::TurnResult(_) | Event::Aside(_) => {}
            }
            // What is in hand goes out before the files are probed for more.
            if shown > BATCH_BYTES || shown > 0 && !self.reader.has_event_in_hand() {
                shown = 0;
                tokio::task::yield_now().await;
                observer.ready().await;
            }
        }
        observer.ready().await;
        Ok(None)
    }

    /// Finds the prompt a new owner, if the old one died before sending it.
    async fn rejoin(&mut self, observer: &dyn Observer) -> bool {
        let job = Job { request_id: self.request_id.clone(), ..Job::default() };
        let submit =
            Submit { job, rejoin: true, can_ask: self.person.is_some(), ..Submit::default() };
        let answered = if self.files.waiting_prompts().contains(&self.request_id) {
            let delivered =
                Link::deliver(&self.files, self.spec, self.program, protocol::SUBMIT, &submit)
                    .await;
            delivered.ok().map(|(link, _, answer)| (answer, link))
        } else {
            // Another caller's new owner may have begun it already. There is no cause to start one.
            let Some(mut link) = Link::existing(&self.files) else { return false };
            link.call(protocol::SUBMIT, &submit).await.zip(Some(link))
        };
        let Some((Ok(Accepted { notices, .. }), link)) = answered else { return false };
        notices.iter().for_each(|notice| observer.notice(notice));
        self.link = link;
        true
    }
}

/// Any answer but an offered way to allow is a refusal, for the owner to put in the agent's terms.
async fn ask(person: Person, question: Question) -> Result<serde_json::Value, RpcError> {
    let allowing =
        ["allow_once", "allow_always"].map(|kind| question.options.iter().find(|o| o.kind == kind));
    let allowing = allowing.into_iter().flatten().next().map(|option| option.id.clone());
    let chosen = match person(question).await {
        Answer::Approve => allowing,
        Answer::Choose(id) => Some(id),
        _ => None,
    };
    let outcome = chosen.map_or(
        json!({"outcome": "cancelled"}),
        |id| json!({"outcome": "selected", "optionId": id}),
    );
    Ok(json!({"outcome": outcome}))
}
