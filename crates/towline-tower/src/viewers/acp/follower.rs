//! Sends an ACP client one session's updates, and its own turns' questions.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use towline_acp::json::JsonBuf;
use towline_acp::wire::Peer;
use towline_model::api::{ACP_TURN_PREFIX, Detail};
use towline_model::{APPROVAL_MARK, Approval, Decision, Failure, Report, Updates};

use crate::Result;
use crate::viewers::telling::{Teller, Told};
use crate::viewers::watch::{Seen, Watch};

/// The client's turns, answered once their updates have been sent.
pub(super) type Prompts = Arc<Mutex<HashMap<String, oneshot::Sender<Report>>>>;

pub(super) struct Follower {
    pub(super) watch: Watch,
    teller: Teller,
    client: Peer,
    pub(super) prompts: Prompts,
    /// It came with a cursor, so it may have sent turns on an earlier connection.
    returned: bool,
    /// The id of the request that each open question was put in.
    questions: HashMap<String, u64>,
    asking: JoinSet<()>,
}

impl Follower {
    pub(super) fn new(watch: Watch, client: Peer, returned: bool) -> Self {
        let (prompts, questions, asking) = Default::default();
        Self {
            teller: Teller::after(watch.cursor),
            watch,
            client,
            prompts,
            returned,
            questions,
            asking,
        }
    }

    pub(super) async fn run(mut self) {
        let why = loop {
            match self.step().await {
                Ok(true) => {}
                Ok(false) => break Failure::runtime("The session ended before this turn did"),
                Err(failure) => {
                    self.client.outbox().close();
                    break failure;
                }
            }
        };
        self.prompts.lock().drain().for_each(|(_, waiting)| drop(waiting.send(why.clone().into())));
    }

    /// Returns whether there will be more.
    pub(super) async fn step(&mut self) -> Result<bool> {
        match self.watch.next().await? {
            Seen::Events(mut before, batch) => {
                let updates = Updates::new(&self.client, &self.watch.session.id);
                for placed in batch.events(before) {
                    self.client.room().await;
                    let is_mine = |turn: Option<&str>| {
                        turn.is_some_and(|turn| self.prompts.lock().contains_key(turn))
                    };
                    match self.teller.take(&placed) {
                        Some((Told::Update(update), _)) => {
                            updates.send(placed.cursor, update.raw())
                        }
                        Some((Told::Prompt(frame), turn))
                            if !frame.is("session/prompt") || !is_mine(turn) =>
                        {
                            updates.echo(frame, before, placed.cursor);
                        }
                        Some((Told::Ended(report), Some(turn))) => {
                            match self.prompts.lock().remove(turn) {
                                Some(waiting) => drop(waiting.send(report)),
                                None if self.returned => {
                                    updates.end_turn(placed.cursor, turn, &report)
                                }
                                None => {}
                            }
                        }
                        _ => {}
                    }
                    before = placed.cursor;
                }
            }
            Seen::Standing(detail) => self.ask(&detail),
            Seen::Heartbeat => {}
            Seen::Over => return Ok(false),
        }
        Ok(true)
    }

    fn ask(&mut self, detail: &Detail) {
        let (open, turn) = (
            &detail.standing.approvals,
            detail.standing.status.turn.as_deref().unwrap_or_default(),
        );
        for (_, request) in
            self.questions.extract_if(|id, _| open.iter().all(|approval| approval.id != *id))
        {
            let _ = self.client.notify("$/cancel_request", json!({"requestId": request}));
        }
        while self.asking.try_join_next().is_some() {}
        if self.prompts.lock().contains_key(turn)
            || self.returned && turn.starts_with(ACP_TURN_PREFIX)
        {
            open.iter().for_each(|approval| self.put(approval));
        }
    }

    fn put(&mut self, Approval { id, session, request, .. }: &Approval) {
        if self.questions.contains_key(id) {
            return;
        }
        let field = |key| request.json().get(key);
        let params = json!({"sessionId": session, "toolCall": field("toolCall"), "options": field("options"), "_meta": {APPROVAL_MARK: id}});
        let reply = self.client.start("session/request_permission", JsonBuf::of(&params), |_| {});
        self.questions.insert(id.clone(), reply.id());
        let (tower, user, id, session) =
            (Arc::clone(&self.watch.tower), self.watch.user.clone(), id.clone(), session.clone());
        self.asking.spawn(async move {
            let Some(decision) = reply.await.ok().as_ref().and_then(Decision::of_reply) else {
                return;
            };
            let answer = |decision| tower.answer(&user.actor, Some(&session), &id, decision, None);
            // An option that is not on offer is a refusal. After any other failure it stays in the inbox.
            if answer(decision)
                .await
                .is_err_and(|failure| failure.code == towline_model::Code::Usage)
            {
                let _ = answer(Decision::Deny).await;
            }
        });
    }
}
