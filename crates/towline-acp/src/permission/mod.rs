//! Who may approve what.
//!
//! One decision serves permission requests, file calls and terminals. It governs what an agent
//! asks for, and is no sandbox: an agent has its user's rights whether it asks or not.

mod question;
mod rules;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use question::{Answer, Choice, Question};
pub use rules::{Action, InvalidRules, Rules};

use crate::wire::BoxFuture;

/// What is approved when no rule applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Everything.
    ApproveAll,
    /// Reading and searching. Anything else needs a person.
    #[default]
    ApproveReads,
    /// Nothing.
    DenyAll,
    /// Nothing without a person, reads included.
    AskAll,
}

type Resolver = Arc<dyn Fn(Question) -> BoxFuture<'static, Answer> + Send + Sync>;

/// How an agent's requests are answered: by the rules, else by the mode, else by a person.
///
/// The default approves reads. What needs a person is refused unless there is a resolver.
///
/// ```
/// use towline_acp::{Answer, Permissions, Rules};
///
/// let permissions = Permissions::approve_reads()
///     .rules(Rules::default().deny("rm"))
///     .ask(|question| async move {
///         if question.call.label().starts_with("cargo ") { Answer::Approve } else { Answer::Refuse }
///     });
/// ```
#[derive(Clone, Default)]
pub struct Permissions {
    mode: Mode,
    rules: Arc<Rules>,
    resolver: Option<Resolver>,
}

/// What can be decided without a person.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Approve,
    Refuse,
    Ask,
    /// Ask, because this rule (or else the default action) says so.
    Escalate(Option<String>),
}

impl Permissions {
    /// Goes by `mode` alone.
    pub fn new(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Approves everything.
    pub fn approve_all() -> Self {
        Self::new(Mode::ApproveAll)
    }

    /// Approves reading and searching.
    pub fn approve_reads() -> Self {
        Self::new(Mode::ApproveReads)
    }

    /// Refuses everything.
    pub fn deny_all() -> Self {
        Self::new(Mode::DenyAll)
    }

    /// Leaves every request to `resolver`.
    pub fn custom<F>(resolver: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        Self::new(Mode::AskAll).ask(resolver)
    }

    /// Adds rules, which beat the mode in both directions.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules: Arc::new(rules), ..self }
    }

    /// Leaves what needs a person to `resolver`. Its future is dropped if the turn ends first.
    pub fn ask<F>(self, resolver: impl Fn(Question) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        Self { resolver: Some(Arc::new(move |question| Box::pin(resolver(question)))), ..self }
    }

    /// The mode.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn verdict(&self, question: &Question) -> Verdict {
        self.rules.verdict(question).unwrap_or(match self.mode {
            Mode::ApproveAll => Verdict::Approve,
            Mode::DenyAll => Verdict::Refuse,
            Mode::ApproveReads if matches!(question.kind(), "read" | "search") => Verdict::Approve,
            Mode::ApproveReads | Mode::AskAll => Verdict::Ask,
        })
    }

    pub(crate) fn resolve(&self, question: &Question) -> Option<BoxFuture<'static, Answer>> {
        Some(self.resolver.as_ref()?(question.clone()))
    }
}

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Permissions");
        fields.field("mode", &self.mode).field("rules", &self.rules).finish_non_exhaustive()
    }
}

/// How a turn's requests were answered. File calls and terminals count only when refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Approved.
    pub approved: u64,
    /// Refused, or cancelled for want of a way to refuse.
    pub refused: u64,
}

impl Tally {
    /// Whether the agent asked, and got nothing.
    pub fn all_refused(self) -> bool {
        self.refused > 0 && self.approved == 0
    }
}
