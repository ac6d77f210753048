//! Finding a turn that somebody else may have sent.

use std::collections::BTreeMap;

use towline_model::{Aside, Code, Cursor, Failure};

use super::Host;
use crate::journal;
use crate::store::Files;

impl Files {
    /// The accepted prompt whose id is, or starts with, `word`, and the place just before it.
    pub fn find_turn(&self, word: &str) -> Result<(String, Cursor), Failure> {
        let mut meant = BTreeMap::new();
        journal::for_each_aside_with(self, word, |Aside { after, number, request_id, .. }| {
            if let Some(id) = request_id.filter(|id| id.starts_with(word)) {
                meant
                    .entry(id)
                    .or_insert(Cursor { sequence: after, asides: number.saturating_sub(1) });
            }
        })?;
        match (meant.remove_entry(word), meant.pop_first()) {
            (Some(exact), _) => Ok(exact),
            (None, Some(only)) if meant.is_empty() => Ok(only),
            (None, Some(_)) => Err(Failure::usage(format_args!(
                "{word:?} could be several turns; give more of the id"
            ))),
            (None, None) => {
                Err(Failure::new(Code::NoSession, format_args!("The session has no turn {word:?}")))
            }
        }
    }

    /// As [`find_turn`](Self::find_turn), for the prompt that was accepted last.
    pub fn last_turn(&self) -> Result<(String, Cursor), Failure> {
        let mut last = None;
        journal::for_each_aside_with(self, r#"{"type":"queued"}"#, |aside| {
            last = aside.request_id
        })?;
        self.find_turn(
            &last.ok_or_else(|| Failure::new(Code::NoSession, "The session has had no turn"))?,
        )
    }
}

impl Host {
    /// For a session with no owner: whether the prompt `turn` is still stored, in which case an
    /// owner is started to run it.
    pub async fn will_run(&self, files: &Files, turn: &str) -> Result<bool, Failure> {
        if !files.waiting_prompts().iter().any(|id| id == turn) {
            // Another caller's new owner may have begun it already.
            return Ok(files.lease_holder().is_some());
        }
        files.check_not_failed()?;
        self.revive(&self.find(files.id(), None)?).await.map(|()| true)
    }
}
