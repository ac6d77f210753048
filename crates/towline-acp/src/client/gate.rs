//! Answers a session's requests by the permissions in force, and keeps the score.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::state::{Progress, SessionState, TurnState};
use super::{Blocker, Shared};
use crate::catalogue::Family;
use crate::json::{Json, JsonBuf};
use crate::permission::Verdict;
use crate::schema::{RequestPermissionOutcome, SelectedPermissionOutcome};
use crate::{Answer, Choice, Mode, Permissions, Question, RpcError, Update};

/// A request's circumstances, fixed when it arrived.
pub(super) struct Gate {
    family: Family,
    session: Option<Arc<SessionState>>,
    turn: Option<Arc<TurnState>>,
    permissions: Permissions,
}

enum Decision {
    Answered(Answer),
    /// This rule wanted a person, and there is none.
    Escalated(Option<String>),
    TurnOver,
}

/// Counts a question as open for as long as it lives.
struct Asking<'a>(&'a Gate);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        if let Some(session) = &self.0.session {
            session.inner.lock().last_heard = Instant::now();
        }
        self.0.record(|progress| progress.questions_open -= 1);
    }
}

impl Gate {
    pub(super) fn new(shared: &Shared, params: Json<'_>) -> Self {
        let session = shared.sessions.lock().asking(params);
        let turn = session.as_ref().and_then(|session| {
            let mut inner = session.inner.lock();
            inner.last_heard = Instant::now();
            inner.turn.clone()
        });
        let permissions = match (&turn, &session) {
            (Some(turn), _) => turn.permissions.clone(),
            (None, Some(session)) => session.permissions_or(&shared.config.permissions),
            (None, None) => Permissions::deny_all(),
        };
        let gate = Self { family: shared.family(), session, turn, permissions };
        gate.record(|progress| (progress.outcome.acted, progress.outcome.empty) = (true, false));
        gate
    }

    pub(super) fn session(&self) -> Result<&SessionState, RpcError> {
        self.session.as_deref().ok_or_else(|| RpcError::invalid_params("unknown session"))
    }

    /// The question behind a file call or a terminal.
    pub(super) fn question(&self, kind: &str, title: &str, input: JsonBuf) -> Question {
        Question::implied(self.session().map_or_default(SessionState::id), kind, title, input)
    }

    /// Lets `method` go ahead, or gives the error to answer it with.
    pub(super) async fn admit(
        &self,
        method: &str,
        question: &Question,
        writes: Option<&Path>,
    ) -> Result<(), RpcError> {
        let verdict = self.permissions.verdict(question);
        let just_approved = |path| self.record(|progress| progress.approved_paths.remove(path));
        if verdict != Verdict::Refuse && writes.and_then(just_approved) == Some(true) {
            return Ok(());
        }
        let decision = self.decide(question, verdict).await;
        if let Decision::Answered(Answer::Approve) = decision {
            return Ok(());
        }
        self.count_refusal(&decision);
        Err(RpcError::internal(match decision {
            Decision::Answered(Answer::Unavailable) => {
                "Permission prompt unavailable in non-interactive mode".to_owned()
            }
            _ if question.kind() == "read" && self.permissions.mode() == Mode::DenyAll => {
                format!("Permission denied for {method} (--deny-all)")
            }
            _ => format!("Permission denied for {method}"),
        }))
    }

    /// Answers `session/request_permission`. The call is merged now, in wire order.
    pub(super) fn answer_request(
        self,
        params: Json<'_>,
    ) -> impl Future<Output = Result<Response, RpcError>> + use<> {
        let question = match &self.session {
            Some(session) => {
                let call =
                    session.inner.lock().tools.apply_request(params.get("toolCall")).0.clone();
                Question::new(session.id(), call, params.get("options"))
            }
            None => Question::read(params),
        };
        async move { Ok(self.answer(&question).await) }
    }

    async fn answer(&self, question: &Question) -> Response {
        if self.family.is_question_for_user(question) {
            return self.pass_to_user(question).await;
        }
        let decision = if self.turn.as_ref().is_some_and(|turn| turn.cancel.is_cancelled()) {
            Decision::TurnOver
        } else if question.options.is_empty() {
            Decision::Answered(Answer::Refuse)
        } else {
            self.decide(question, self.permissions.verdict(question)).await
        };
        let chosen = match &decision {
            Decision::TurnOver => return response(None, Map::new()),
            Decision::Answered(Answer::Unavailable) => None,
            Decision::Answered(Answer::Approve) => {
                question.first_of(["allow_once", "allow_always"]).or(self.family.refusal(question))
            }
            Decision::Answered(Answer::Choose(id)) => {
                let offered = question.options.iter().find(|option| option.id == *id);
                offered.or(self.family.refusal(question))
            }
            Decision::Answered(Answer::Refuse) | Decision::Escalated(_) => {
                self.family.refusal(question)
            }
        };
        let mut notes = Map::new();
        if chosen.is_some_and(|choice| choice.kind.starts_with("allow")) {
            self.count_approval(question);
            return response(chosen, notes);
        }
        self.count_refusal(&decision);
        // Some agents never report the end of a refused call.
        self.record(|progress| progress.open_calls.remove(&question.call.id));
        if let Decision::Escalated(rule) = &decision {
            let report = escalation(question, rule.as_deref());
            self.tell(report["message"].as_str().unwrap_or_default());
            notes.insert("permissionEscalation".into(), report);
        }
        if let Some(notice) = self.family.refusal_notice(chosen) {
            self.tell(notice);
            notes.insert("permissionNotice".into(), notice.into());
        }
        response(chosen, notes)
    }

    /// Only the exact choice of a resolver that takes every request answers such a question.
    async fn pass_to_user(&self, question: &Question) -> Response {
        if self.permissions.mode() == Mode::AskAll
            && let Decision::Answered(Answer::Choose(id)) =
                self.decide(question, Verdict::Ask).await
            && let Some(chosen) = question.options.iter().find(|option| option.id == id)
        {
            return response(Some(chosen), Map::new());
        }
        self.record(|progress| {
            progress.outcome.permissions.refused += 1;
            progress.blocker = Some(Blocker::Question);
        });
        response(None, Map::new())
    }

    async fn decide(&self, question: &Question, verdict: Verdict) -> Decision {
        let escalated = match verdict {
            Verdict::Approve => return Decision::Answered(Answer::Approve),
            Verdict::Refuse => return Decision::Answered(Answer::Refuse),
            Verdict::Ask => None,
            Verdict::Escalate(rule) => Some(Decision::Escalated(rule)),
        };
        let Some(answer) = self.permissions.resolve(question) else {
            return escalated.unwrap_or(Decision::Answered(Answer::Refuse));
        };
        self.record(|progress| progress.questions_open += 1);
        let _asking = Asking(self);
        let answer = match &self.turn {
            Some(turn) => turn.over.run_until_cancelled(answer).await,
            None => Some(answer.await),
        };
        match (answer, escalated) {
            (None, _) => Decision::TurnOver,
            (Some(Answer::Unavailable), Some(escalated)) => escalated,
            (Some(answer), _) => Decision::Answered(answer),
        }
    }

    fn count_approval(&self, question: &Question) {
        if let Some(session) = &self.session
            && let Some(note) = session.inner.lock().tools.note(&question.call.id)
        {
            note.accounted_for = true;
        }
        self.record(|progress| {
            progress.outcome.permissions.approved += 1;
            if question.kind() == "edit" {
                let places = question.call.raw_locations.json().items();
                let paths = places.filter_map(|place| place.get("path").string());
                progress.approved_paths.extend(paths.map(PathBuf::from));
            }
        });
    }

    fn count_refusal(&self, decision: &Decision) {
        self.record(|progress| {
            progress.outcome.permissions.refused +=
                u64::from(!matches!(decision, Decision::TurnOver));
            if let Decision::Answered(Answer::Unavailable) = decision {
                progress.blocker.get_or_insert(Blocker::Permission);
            }
        });
    }

    fn tell(&self, notice: &str) {
        if let Some(turn) = &self.turn {
            let mut progress = turn.progress.lock();
            if progress.streaming {
                turn.post(&mut progress, Update::Notice(notice.to_owned()), notice.len());
            }
        }
    }

    fn record<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        Some(change(&mut self.turn.as_ref()?.progress.lock()))
    }
}

#[derive(serde::Serialize)]
pub(super) struct Response {
    outcome: RequestPermissionOutcome,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

fn response(chosen: Option<&Choice>, notes: Map<String, Value>) -> Response {
    let outcome = chosen.map_or(RequestPermissionOutcome::Cancelled, |choice| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(choice.id.clone()))
    });
    Response { outcome, meta: (!notes.is_empty()).then(|| json!({"acpx": notes})) }
}

fn escalation(question: &Question, rule: Option<&str>) -> Value {
    let call = &question.call;
    let mut report = json!({
        "type": "permission_escalation",
        "sessionId": question.session_id,
        "toolCallId": call.id,
        "toolName": question.declared_name().or(call.first_word().map(str::to_owned)),
        "toolTitle": call.label(),
        "toolInput": call.input.json().decode::<Value>(),
        "toolKind": question.kind(),
        "action": "escalate",
        "matchedRule": rule,
        "message": format!("Permission escalation required for {}", call.label()),
        "timestamp": format!("{:.3}", jiff::Timestamp::now()),
    });
    if let Some(fields) = report.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    report
}
