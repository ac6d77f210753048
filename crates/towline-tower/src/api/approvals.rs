//! One inbox for sessions' permission questions and agents' governance requests.

use towline_model::api::{Approve, ListApprovals, Petition, Reject, is_governance};
use towline_model::{Approval, Code, Decision, Failure, Order};

use super::table::Table;
use super::{Call, User};
use crate::bus::Topic;
use crate::store::{Actor, Snapshot, as_approval};
use crate::{Result, Tower};

pub(super) fn add(table: &mut Table) {
    table.json(|Call { tower, caller }: Call<User>, ListApprovals { session }| async move {
        match session {
            Some(word) => {
                Ok(tower.snapshot(caller.owner(), &word).await?.detail.standing.approvals)
            }
            None => tower.approvals(caller.owner()).await,
        }
    });
    table.json(|Call { tower, caller }: Call<User>, Approve { id, option, note }| async move {
        tower
            .answer(
                &caller.actor,
                None,
                &id,
                option.map_or(Decision::Approve, Decision::Choose),
                note,
            )
            .await
    });
    table.json(|Call { tower, caller }: Call<User>, Reject { id, note }| async move {
        tower.answer(&caller.actor, None, &id, Decision::Deny, note).await
    });
}

fn not_waiting(id: &str) -> Failure {
    Failure::new(Code::NoSession, format_args!("No question {id:?} is waiting"))
        .with_detail("APPROVAL_UNKNOWN")
}

impl Tower {
    /// A session, with its agent's governance requests among its questions.
    pub(crate) async fn snapshot(&self, owner: &str, word: &str) -> Result<Snapshot> {
        let mut snapshot = self.db.session(owner, word).await?;
        let petitions = self.db.pending_petitions(owner, Some(&snapshot.detail.session.id)).await?;
        snapshot.detail.standing.approvals.extend(petitions);
        Ok(snapshot)
    }

    pub(crate) async fn approvals(&self, owner: &str) -> Result<Vec<Approval>> {
        let mut all =
            [self.db.questions(owner).await?, self.db.pending_petitions(owner, None).await?]
                .concat();
        all.sort_by(|a, b| a.asked_at.cmp(&b.asked_at));
        Ok(all)
    }

    /// With `within`, only a question of that session.
    pub(crate) async fn answer(
        &self,
        actor: &Actor,
        within: Option<&str>,
        id: &str,
        decision: Decision,
        note: Option<String>,
    ) -> Result<Approval> {
        if is_governance(id) {
            return self.answer_petition(actor, within, id, &decision, note).await;
        }
        let asking = match within {
            Some(session) => vec![session.to_owned()],
            None => self
                .db
                .questions(&actor.owner)
                .await?
                .into_iter()
                .filter(|open| open.id == id)
                .map(|open| open.session)
                .collect(),
        };
        let [session] = &asking[..] else {
            // Nodes choose these ids, so one could pass its question off as another's.
            return Err(if asking.is_empty() {
                not_waiting(id)
            } else {
                crate::conflict("Two sessions have a question of that id")
            });
        };
        let session = self.db.session(&actor.owner, session).await?.detail.session;
        self.order(actor, &session, Order::Answer(id.into(), decision))
            .await?
            .approval
            .ok_or_else(|| not_waiting(id))
    }

    async fn answer_petition(
        &self,
        actor: &Actor,
        within: Option<&str>,
        id: &str,
        decision: &Decision,
        note: Option<String>,
    ) -> Result<Approval> {
        let session = self.db.find_petition(&actor.owner, id).await?.session;
        let approved = match decision {
            _ if within.is_some_and(|only| only != session) => return Err(not_waiting(id)),
            Decision::Choose(option) if !matches!(&**option, "allow" | "reject") => {
                return Err(Failure::usage("The options are: allow, reject"));
            }
            Decision::Choose(option) => option == "allow",
            plain => *plain == Decision::Approve,
        };
        let petition = self.db.decide(actor, id, approved, note).await?;
        self.announce_petition(&actor.owner, &petition).await;
        Ok(as_approval(petition))
    }

    pub(super) async fn announce_petition(&self, owner: &str, petition: &Petition) {
        // At worst, viewers see it at their next heartbeat.
        let _ = self.db.touch(&petition.session).await;
        for topic in
            [Topic::Row(&petition.id), Topic::Session(&petition.session), Topic::Fleet(owner)]
        {
            self.bus.publish(topic);
        }
    }
}
