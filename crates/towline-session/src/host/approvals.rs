//! The inbox: every owner's open questions.

use serde_json::json;
use tokio::time::timeout;
use towline_model::{Approval, Code, Decision, Failure};

use super::Host;
use super::listing::{PATIENCE, ask_each};
use crate::link::{Link, not_accepting};
use crate::owner::protocol::{self, Answering};
use crate::sessions::ANSWER_PATIENCE;
use crate::store::Files;

impl Host {
    /// Every question that waits for a person, oldest first.
    pub async fn approvals(&self) -> Vec<Approval> {
        let lists = ask_each(self.store.leased(), |files| async move { files.approvals().await });
        let mut all = lists.await.concat();
        all.sort_by(|a, b| a.asked_at.cmp(&b.asked_at));
        all
    }

    /// Answers the question `id`, whichever session it is from, and returns it.
    pub async fn answer(&self, id: &str, decision: &Decision) -> Result<Approval, Failure> {
        let answers = ask_each(self.store.leased(), |files| {
            let (id, decision) = (id.to_owned(), decision.clone());
            async move { files.answer(&id, decision).await }
        });
        let mut answers: Vec<_> = answers.await.into_iter().filter_map(Result::transpose).collect();
        // An owner that did not reply matters only if no other knows the question.
        answers.sort_by_key(|answer| {
            answer.as_ref().is_err_and(|failure| failure.retryable == Some(true))
        });
        answers.into_iter().next().unwrap_or_else(|| {
            Err(Failure::new(Code::NoSession, format_args!("No question {id:?} is waiting"))
                .with_detail("APPROVAL_UNKNOWN"))
        })
    }
}

impl Files {
    /// This session's open questions, oldest first.
    pub async fn approvals(&self) -> Vec<Approval> {
        let Some(mut link) = Link::existing(self) else { return Vec::new() };
        let listed = timeout(PATIENCE, link.call(protocol::APPROVALS, &json!({}))).await;
        listed.ok().flatten().and_then(Result::ok).unwrap_or_default()
    }

    /// Answers the question `id`, and returns it if it is this session's.
    pub async fn answer(&self, id: &str, decision: Decision) -> Result<Option<Approval>, Failure> {
        let Some(mut link) = Link::existing(self) else { return Ok(None) };
        let answering = Answering { id: id.to_owned(), decision };
        match timeout(ANSWER_PATIENCE, link.call(protocol::ANSWER, &answering)).await {
            Ok(Some(Err(failure))) if protocol::is_outdated(&failure) => Ok(None),
            Ok(answer) => answer.unwrap_or(Ok(None)),
            Err(_) => Err(not_accepting()),
        }
    }
}
