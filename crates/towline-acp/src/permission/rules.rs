use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::{Question, Verdict};

/// Exceptions to a [`Mode`](super::Mode). Denials come first, then approvals, then escalations,
/// then the default action.
///
/// A rule is `*`, or equals (ignoring case) a call's kind, its title, the first word of its
/// title, or the tool name in its input. Approvals are read narrowly: `git` does not approve
/// `git log; rm x`, and `read` does not approve a call that declares another kind. Denials
/// and escalations are read widely: `rm` matches `ls; /bin/rm x`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    auto_deny: Vec<String>,
    auto_approve: Vec<String>,
    escalate: Vec<String>,
    default_action: Option<Action>,
}

/// What to do with a call that matches no rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Approve it.
    Approve,
    /// Refuse it.
    Deny,
    /// Ask a person.
    Escalate,
}

/// What is wrong with rules given as JSON.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRules {
    /// The whole is not an object.
    #[error("permission policy must be a JSON object")]
    NotAnObject,
    /// This key holds no list.
    #[error("permission policy {0} must be an array of strings")]
    NotAList(&'static str),
    /// This list holds something that is no rule.
    #[error("permission policy {0} must contain only non-empty strings")]
    NotARule(&'static str),
    /// `defaultAction` is unknown.
    #[error("permission policy defaultAction must be one of approve, deny, escalate")]
    UnknownAction,
    /// This key looks like a misspelling of the other, which would silently drop its rules.
    #[error("permission policy has the unknown key {0:?}; did you mean {1}?")]
    Misspelt(String, &'static str),
}

const KINDS: [&str; 8] = ["read", "edit", "delete", "move", "search", "execute", "think", "fetch"];
const KEYS: [&str; 4] = ["autoApprove", "autoDeny", "escalate", "defaultAction"];

impl Rules {
    /// Refuses what matches `rule`.
    pub fn deny(mut self, rule: impl Into<String>) -> Self {
        self.auto_deny.push(rule.into());
        self
    }

    /// Approves what matches `rule`.
    pub fn approve(mut self, rule: impl Into<String>) -> Self {
        self.auto_approve.push(rule.into());
        self
    }

    /// Asks a person about what matches `rule`.
    pub fn escalate(mut self, rule: impl Into<String>) -> Self {
        self.escalate.push(rule.into());
        self
    }

    /// Decides what matches no rule, in place of the mode.
    pub fn otherwise(self, action: Action) -> Self {
        Self { default_action: Some(action), ..self }
    }

    /// These rules, and whatever `other` denies or escalates.
    pub fn with_refusals_of(mut self, other: &Self) -> Self {
        self.auto_deny.extend_from_slice(&other.auto_deny);
        self.escalate.extend_from_slice(&other.escalate);
        let refusing = other.default_action.filter(|action| *action != Action::Approve);
        Self {
            default_action: refusing
                .filter(|_| self.default_action != Some(Action::Deny))
                .or(self.default_action),
            ..self
        }
    }

    /// Whether any request could get `action`.
    pub fn can(&self, action: Action) -> bool {
        let rules = match action {
            Action::Approve => &self.auto_approve,
            Action::Deny => &self.auto_deny,
            Action::Escalate => &self.escalate,
        };
        !rules.is_empty() || self.default_action == Some(action)
    }

    /// Reads `{autoApprove, autoDeny, escalate, defaultAction}`, each optional.
    pub fn from_json(policy: &Value) -> Result<Self, InvalidRules> {
        for key in policy.as_object().ok_or(InvalidRules::NotAnObject)?.keys() {
            let letters = key.replace(['_', '-', ' '], "").to_lowercase();
            let meant = KEYS.into_iter().find(|known| {
                let known = known.to_lowercase();
                known == letters || known.strip_prefix("auto") == Some(&letters)
            });
            if let Some(meant) = meant.filter(|meant| meant != key) {
                return Err(InvalidRules::Misspelt(key.clone(), meant));
            }
        }
        let list = |key: &'static str| match &policy[key] {
            Value::Null => Ok(Vec::new()),
            Value::Array(rules) => rules
                .iter()
                .map(|rule| rule.as_str().map(str::trim).filter(|rule| !rule.is_empty()))
                .map(|rule| rule.map(str::to_owned).ok_or(InvalidRules::NotARule(key)))
                .collect(),
            _ => Err(InvalidRules::NotAList(key)),
        };
        Ok(Self {
            auto_approve: list("autoApprove")?,
            auto_deny: list("autoDeny")?,
            escalate: list("escalate")?,
            default_action: Option::deserialize(&policy["defaultAction"])
                .map_err(|_| InvalidRules::UnknownAction)?,
        })
    }

    pub(super) fn verdict(&self, question: &Question) -> Option<Verdict> {
        if *self == Self::default() {
            return None;
        }
        let names = names_of(question);
        let matching = |rules: &[String], approving: bool| {
            let names = names.iter().filter(|name| name.may_approve || !approving);
            rules.iter().find(|rule| names.clone().any(|name| name.folded == fold(rule))).cloned()
        };
        if matching(&self.auto_deny, false).is_some() {
            return Some(Verdict::Refuse);
        }
        if matching(&self.auto_approve, true).is_some() {
            return Some(Verdict::Approve);
        }
        if let Some(rule) = matching(&self.escalate, false) {
            return Some(Verdict::Escalate(Some(rule)));
        }
        Some(match self.default_action? {
            Action::Approve => Verdict::Approve,
            Action::Deny => Verdict::Refuse,
            Action::Escalate => Verdict::Escalate(None),
        })
    }
}

/// Something that a rule can match.
struct Name {
    folded: String,
    /// It says enough of the call to approve it by.
    may_approve: bool,
}

fn names_of(question: &Question) -> Vec<Name> {
    let (call, declared) = (&question.call, question.declared_name());
    let kind = call.raw_kind.as_deref().filter(|kind| KINDS.contains(kind));
    let names = [
        (Some("*"), true),
        (Some(question.kind()), true),
        (declared.as_deref(), true),
        (call.title.as_deref(), !question.sets_variables),
        (call.first_word(), !question.sets_variables && !question.compound),
    ];
    let names = names.into_iter().filter_map(|(name, says_all)| {
        let folded = fold(name?);
        let is_other_kind = KINDS.contains(&&*folded) && kind.is_some_and(|kind| kind != folded);
        Some(Name { folded, may_approve: says_all && !is_other_kind })
    });
    // Any of a command line's programs is reason enough to refuse it or to ask.
    let line = call.title.as_deref().filter(|_| question.kind() == "execute").unwrap_or_default();
    let programs = line.split([';', '|', '&', '(', '`', '\n']).filter_map(|command| {
        let program =
            command.split_whitespace().next()?.trim_matches(['"', '\'', ')']).rsplit('/').next()?;
        Some(Name { folded: fold(program), may_approve: false })
    });
    names.chain(programs).collect()
}

/// Editors and file systems differ in how they write an accent, and a denial must hold in either way.
fn fold(name: &str) -> String {
    name.trim().to_lowercase().nfc().collect()
}
