//! The permission questions that wait for a person.
//!
//! A question is settled once. Whoever answers after that is told how it went.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{oneshot, watch};
use towline_acp::json::JsonBuf;
use towline_acp::wire::Peer;
use towline_acp::{Answer, Question};
use towline_model::{APPROVAL_MARK, Approval, Decision, Failure, Note};

use super::hook::Hook;
use super::protocol;
use super::recorder::Recorder;
use crate::now;

const MOST_SETTLED: usize = 256;
/// What is offered for a file call or a terminal, for which the agent offers nothing.
const PLAIN_OPTIONS: [(&str, &str, &str); 2] =
    [("allow", "Allow", "allow_once"), ("reject", "Reject", "reject_once")];

/// The connection on which a prompt's questions reach whoever sent it.
pub(super) type Asker = watch::Sender<Option<Peer>>;

pub(super) struct Inbox {
    recorder: Arc<Recorder>,
    hook: Arc<Hook>,
    open: Mutex<IndexMap<String, Open>>,
    /// The latest ids, each with how it went.
    settled: Mutex<VecDeque<(String, &'static str)>>,
}

struct Open {
    approval: Approval,
    question: Question,
    answer: oneshot::Sender<Answer>,
}

/// Takes a question out of the inbox however the wait for its answer ends.
struct Lapse<'a>(&'a Inbox, &'a str);

impl Drop for Lapse<'_> {
    fn drop(&mut self) {
        self.0.settle(self.1, false, "withdrawn");
    }
}

impl Inbox {
    pub(super) fn new(recorder: &Arc<Recorder>, hook: &Arc<Hook>) -> Arc<Self> {
        let (recorder, hook) = (Arc::clone(recorder), Arc::clone(hook));
        Arc::new(Self { recorder, hook, open: Mutex::default(), settled: Mutex::default() })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.lock().is_empty()
    }

    /// Oldest first.
    pub(super) fn list(&self) -> Vec<Approval> {
        self.open.lock().values().map(|open| open.approval.clone()).collect()
    }

    /// Waits for the first answer, from `asker` or from anyone else. Unless `patient`, the
    /// question lasts only as long as `asker` is there, and `None` says that it is not.
    pub(super) async fn ask(
        &self,
        question: Question,
        asker: &Asker,
        patient: bool,
    ) -> Option<Answer> {
        let mut asker = asker.subscribe();
        if !patient && asker.borrow().as_ref().is_none_or(|peer| peer.closed().is_some()) {
            return None;
        }
        let approval = self.approval(&question);
        let (id, request) = (approval.id.clone(), approval.request.clone());
        self.recorder.note(None, Note::Asked { id: id.clone(), title: approval.title.clone() });
        self.hook.tell("approval_needed", || json!({"approval": approval}));
        let (answer, mut answered) = oneshot::channel();
        self.open.lock().insert(id.clone(), Open { approval, question, answer });
        let _lapse = Lapse(self, &id);
        let asking = async {
            loop {
                let peer = asker.borrow_and_update().clone();
                if let Some(decision) = put_to(peer, &request).await {
                    // An option that is not on offer is a refusal.
                    let _ =
                        self.answer(&id, decision).or_else(|_| self.answer(&id, Decision::Deny));
                    return;
                }
                if !patient || asker.changed().await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            answer = &mut answered => answer.ok(),
            () = asking => answered.try_recv().ok(),
        }
    }

    fn approval(&self, question: &Question) -> Approval {
        let (call, session) = (&question.call, self.recorder.files().id());
        let id = uuid::Uuid::new_v4().simple().to_string()[..8].to_owned();
        let mut tool_call = json!({
            "toolCallId": call.id,
            "title": call.label(),
            "kind": question.kind(),
            "rawInput": call.input,
            "content": call.raw_content,
            "locations": call.raw_locations,
        });
        tool_call.as_object_mut().into_iter().for_each(|call| call.retain(|_, v| !v.is_null()));
        let options = offered(question)
            .map(|(id, name, kind)| json!({"optionId": id, "name": name, "kind": kind}));
        let request = JsonBuf::of(&json!({
            "sessionId": session,
            "toolCall": tool_call,
            "options": options.collect::<Vec<_>>(),
            "_meta": {APPROVAL_MARK: id},
        }));
        Approval {
            id,
            session: session.into(),
            title: call.label().into(),
            asked_at: now(),
            request,
        }
    }

    /// Gives `decision` to the agent, and returns the question if it is one of this session's.
    pub(super) fn answer(&self, id: &str, decision: Decision) -> Result<Option<Approval>, Failure> {
        let Some(question) = self.open.lock().get(id).map(|open| open.question.clone()) else {
            let settled = self.settled.lock();
            return match settled.iter().find(|(other, _)| other == id) {
                Some((_, how)) => Err(protocol::already_settled(id, how)),
                None => Ok(None),
            };
        };
        let allows = |kind: &str| kind.starts_with("allow");
        let ids = || offered(&question).map(|(id, ..)| id).collect::<Vec<_>>().join(", ");
        let (answer, approved) = match decision {
            Decision::Deny => (Answer::Refuse, false),
            Decision::Approve if offered(&question).any(|(.., kind)| allows(kind)) => {
                (Answer::Approve, true)
            }
            Decision::Approve => {
                return Err(Failure::usage(format_args!(
                    "The agent offers no way to allow this, only: {}",
                    ids()
                )));
            }
            Decision::Choose(chosen) => match offered(&question).find(|(id, ..)| *id == chosen) {
                Some((.., kind)) if !question.options.is_empty() => {
                    (Answer::Choose(chosen.clone()), allows(kind))
                }
                Some((.., kind)) if allows(kind) => (Answer::Approve, true),
                Some(_) => (Answer::Refuse, false),
                None => return Err(Failure::usage(format_args!("The options are: {}", ids()))),
            },
        };
        let open = self.settle(id, approved, if approved { "approved" } else { "denied" });
        Ok(open.map(|open| {
            let _ = open.answer.send(answer);
            open.approval
        }))
    }

    fn settle(&self, id: &str, approved: bool, how: &'static str) -> Option<Open> {
        let open = self.open.lock().shift_remove(id)?;
        let mut settled = self.settled.lock();
        settled.truncate(MOST_SETTLED - 1);
        settled.push_front((id.to_owned(), how));
        let title = open.approval.title.clone();
        self.recorder.note(None, Note::Answered { id: id.to_owned(), title, approved });
        Some(open)
    }
}

/// Each option's id, name and kind.
fn offered(question: &Question) -> impl Iterator<Item = (&str, &str, &str)> {
    let own = question.options.iter().map(|option| (&*option.id, &*option.name, &*option.kind));
    own.chain(PLAIN_OPTIONS.into_iter().filter(|_| question.options.is_empty()))
}

/// Tells a client that its answer is no longer wanted, unless it has given it.
struct Retraction<'a>(Option<(&'a Peer, u64)>);

impl Drop for Retraction<'_> {
    fn drop(&mut self) {
        if let Some((peer, id)) = self.0 {
            let _ = peer.notify(protocol::CANCEL_REQUEST, json!({"requestId": id}));
        }
    }
}

/// Passes the question on as ACP's own request.
async fn put_to(peer: Option<Peer>, request: &JsonBuf) -> Option<Decision> {
    let peer = peer?;
    let reply = peer.start("session/request_permission", request, |_| {});
    let mut retraction = Retraction(Some((&peer, reply.id())));
    let reply = reply.await;
    retraction.0 = None;
    Decision::of_reply(&reply.ok()?)
}
