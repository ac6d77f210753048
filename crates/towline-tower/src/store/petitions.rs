//! Governance approvals: what an agent asks its owner's leave for. Each is decided once, in time.

use serde_json::json;
use towline_acp::json::JsonBuf;
use towline_model::Approval;
use towline_model::api::{PETITION_PREFIX, Petition};
use towline_model::credential::new_id;
use towline_model::tools::RequestApproval;

use super::tasks::deadline;
use super::{Actor, Agent};
use crate::db::{Db, Doc, sql};
use crate::{Result, conflict, line, milliseconds, no_such, now, text, time_text};

/// As the inbox shows it, beside permission questions.
pub(crate) fn as_approval(petition: Petition) -> Approval {
    let Petition { id, session, action: title, reason, created_at: asked_at, expires_at, .. } =
        petition;
    let call = json!({"toolCallId": id, "title": title, "kind": "other", "rawInput": {"reason": reason, "expires": expires_at}});
    let options = json!([
        {"optionId": "allow", "name": "Approve", "kind": "allow_once"},
        {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
    ]);
    let request = JsonBuf::of(&json!({"sessionId": session, "toolCall": call, "options": options}));
    Approval { id, session, title, asked_at, request }
}

impl Db {
    pub(crate) async fn petition(&self, agent: &Agent, call: RequestApproval) -> Result<Petition> {
        let expires = deadline("expires_in_seconds", call.expires_in_seconds)?;
        let petition = Petition {
            id: new_id(PETITION_PREFIX),
            session: agent.session.clone(),
            domain: agent.domain.clone(),
            action: line("An action", call.action)?,
            reason: text("A reason", call.reason)?.unwrap_or_default(),
            status: "pending".into(),
            created_at: time_text(now()),
            expires_at: time_text(expires),
            ..Petition::default()
        };
        let insertion =
            "INSERT INTO petitions (id, owner, session, expires, doc) VALUES ($1, $2, $3, $4, $5)";
        let insertion =
            sql!(insertion, petition.id, agent.actor.owner, agent.session, expires, Doc(&petition));
        self.change(insertion, agent.actor.did("approval.request", &petition.id, &petition.action))
            .await
            .map(|_| petition)
    }

    pub(crate) async fn find_petition(&self, owner: &str, id: &str) -> Result<Petition> {
        let found = self
            .docs(sql!("SELECT doc FROM petitions WHERE owner = $1 AND id = $2", owner, id))
            .await?
            .pop();
        let mut petition: Petition = found.ok_or_else(|| no_such("request", id))?;
        if petition.status == "pending" && milliseconds(&petition.expires_at) <= now() {
            petition.status = "expired".into();
        }
        Ok(petition)
    }

    /// Of one session, or with `None` of all.
    pub(crate) async fn pending_petitions(
        &self,
        owner: &str,
        session: Option<&str>,
    ) -> Result<Vec<Approval>> {
        let query = "SELECT doc FROM petitions WHERE owner = $1 AND expires > $2 AND ($3 = '' OR session = $3)";
        Ok(self
            .docs(sql!(query, owner, now(), session.unwrap_or_default()))
            .await?
            .into_iter()
            .map(as_approval)
            .collect())
    }

    pub(crate) async fn decide(
        &self,
        actor: &Actor,
        id: &str,
        approved: bool,
        note: Option<String>,
    ) -> Result<Petition> {
        let (status, action) = if approved {
            ("approved", "approval.approve")
        } else {
            ("rejected", "approval.reject")
        };
        let (status, note, decided_at) =
            (status.into(), text("A note", note)?, Some(time_text(now())));
        let decided =
            Petition { status, note, decided_at, ..self.find_petition(&actor.owner, id).await? };
        let update = sql!(
            "UPDATE petitions SET expires = 0, doc = $3 WHERE id = $1 AND expires > $2",
            id,
            now(),
            Doc(&decided)
        );
        if self.change(update, actor.did(action, id, &decided.action)).await? {
            return Ok(decided);
        }
        Err(conflict(format_args!(
            "Request {id} was already {}",
            self.find_petition(&actor.owner, id).await?.status
        )))
    }
}
