//! Waiting for a turn that somebody else may have sent.

use std::collections::BTreeMap;

use towline_model::{Approval, Aside, Code, Cursor, Failure, Happening, Report, Step};

use super::{Follower, Host};
use crate::journal::{self, History, Reader};
use crate::store::{Files, Head};

/// What to wait for.
#[derive(Clone, Debug, Default)]
pub struct Until {
    /// The end of this turn, given by its id or the start of that. Otherwise, until no turn is
    /// running or queued.
    pub turn: Option<String>,
    /// Or a permission question, if that comes first.
    pub approval: bool,
}

/// How a wait ended.
#[derive(Debug, Default)]
pub struct Awaited {
    /// The turn that was waited for, or else the last one.
    pub turn: Option<String>,
    /// What the agent said in it.
    pub reply: String,
    /// How it ended. `None` if it has not, or the session has had no turn.
    pub report: Option<Report>,
    /// The questions that ended the wait.
    pub approvals: Vec<Approval>,
    /// The other turns that failed during the wait, and why.
    pub earlier_faults: Vec<(String, Failure)>,
}

impl Awaited {
    fn take(&mut self, happening: Happening, wanted: Option<&str>) {
        let Some(turn) =
            happening.turn.filter(|turn| wanted.is_none_or(|wanted| wanted == &**turn))
        else {
            return;
        };
        match happening.step {
            Step::Reply(text) if self.turn.as_deref() == Some(&turn) => self.reply.push_str(&text),
            Step::Reply(text) => (self.begin(&turn).reply, self.report) = (text, None),
            Step::Tool(_) if !self.reply.is_empty() && !self.reply.ends_with('\n') => {
                self.reply.push('\n')
            }
            // A prompt that was taken back is not the session's last word.
            Step::Ended(report)
                if wanted.is_some()
                    || self.turn.as_deref() == Some(&turn)
                    || *report != Report::withdrawn() =>
            {
                self.begin(&turn).report = Some(*report);
            }
            _ => {}
        }
    }

    fn begin(&mut self, turn: &str) -> &mut Self {
        if self.turn.as_deref() != Some(turn) {
            let fault = self.report.take().and_then(|report| report.fault());
            self.earlier_faults.extend(self.turn.replace(turn.to_owned()).zip(fault));
            self.reply.clear();
        }
        self
    }
}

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

    /// Waits as `until` says. Prompts that a crash left with no owner are given one.
    pub async fn wait(&self, head: &Head, until: &Until) -> Result<Awaited, Failure> {
        let files = self.files(head);
        let (wanted, reader) =
            match until.turn.as_deref().map(|word| files.find_turn(word)).transpose()? {
                Some((id, cursor)) => (Some(id), Reader::after(&files, Some(cursor))?),
                None => (None, Reader::recent(&files, 1)?),
            };
        let (mut history, mut follower) = (History::from(reader), Follower::new(&files));
        let (mut awaited, mut told, mut may_ask) = (Awaited::default(), Vec::new(), true);
        loop {
            // In this order: a prompt leaves the queue only after its turn has begun.
            let owned = follower.is_owned();
            let in_turn = owned && history.reader().open_turn().is_some();
            let waiting = (!in_turn).then(|| files.waiting_prompts());
            let mut more = true;
            while more {
                more = history.read(&mut told)?;
                may_ask |= told.iter().any(|happening| matches!(happening.step, Step::Asked(_)));
                told.drain(..).for_each(|happening| awaited.take(happening, wanted.as_deref()));
                if wanted.is_some() && awaited.report.is_some() {
                    return Ok(awaited);
                }
                tokio::task::coop::consume_budget().await;
            }
            if until.approval && std::mem::take(&mut may_ask) {
                awaited.approvals = files.approvals().await;
                if !awaited.approvals.is_empty() {
                    return Ok(Awaited { report: None, ..awaited });
                }
            }
            match (waiting, history.reader().open_turn()) {
                (None, None) => continue,
                (Some(waiting), open) if !owned => {
                    match wanted.as_deref().or(waiting.first().map(|id| &**id)).or(open) {
                        Some(turn) if self.will_run(&files, turn).await? => {}
                        Some(turn) => {
                            awaited.begin(turn).report = Some(Report::outcome_unknown());
                            return Ok(awaited);
                        }
                        None => return files.check_not_failed().map(|()| awaited),
                    }
                }
                (Some(waiting), None) if waiting.is_empty() && wanted.is_none() => {
                    return Ok(awaited);
                }
                _ => {}
            }
            follower.changed().await;
        }
    }
}
