//! Waiting for a turn that somebody else may have sent.

use towline_model::{Approval, Failure, Happening, Report, Step};

use crate::{From, Session};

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

impl Session {
    /// Waits as `until` says. Prompts here that a crash left with no owner are given one.
    pub async fn wait(&self, until: &Until) -> Result<Awaited, Failure> {
        let (wanted, from) = match &until.turn {
            Some(word) => {
                self.find_turn(word).await.map(|(id, cursor)| (Some(id), From::Cursor(cursor)))?
            }
            None => (None, From::Turns(1)),
        };
        let mut feed = self.feed(from, false).await?;
        let (mut awaited, mut told, mut may_ask) = (Awaited::default(), Vec::new(), true);
        loop {
            // In this order: a prompt leaves the queue only after its turn has begun.
            let owned = feed.is_owned();
            let in_turn = owned && feed.open_turn().is_some();
            let waiting = if in_turn { None } else { feed.waiting_prompts() };
            let mut more = true;
            while more {
                more = feed.read(&mut told).await?;
                may_ask |= told.iter().any(|happening| matches!(happening.step, Step::Asked(_)));
                told.drain(..).for_each(|happening| awaited.take(happening, wanted.as_deref()));
                if wanted.is_some() && awaited.report.is_some() {
                    return Ok(awaited);
                }
                tokio::task::coop::consume_budget().await;
            }
            if until.approval
                && (std::mem::take(&mut may_ask) || feed.is_remote() || feed.may_petition())
            {
                awaited.approvals = feed.standing().await?.approvals;
                if !awaited.approvals.is_empty() {
                    return Ok(Awaited { report: None, ..awaited });
                }
            }
            match (waiting, feed.open_turn()) {
                (None, None) if in_turn => continue,
                (Some(waiting), open) if !owned => {
                    match wanted.as_deref().or(waiting.first().map(|id| &**id)).or(open) {
                        Some(turn) if feed.will_run(turn).await? => {}
                        Some(turn) => {
                            awaited.begin(turn).report = Some(Report::outcome_unknown());
                            return Ok(awaited);
                        }
                        None => return feed.check_not_failed().map(|()| awaited),
                    }
                }
                (Some(waiting), None) if waiting.is_empty() && wanted.is_none() => {
                    return Ok(awaited);
                }
                _ => {}
            }
            feed.changed().await;
        }
    }
}
