//! What an agent reports while it works.

use std::fmt;

use serde::Serialize;

use crate::ToolCall;
use crate::json::{Json, JsonBuf};
use crate::schema::{PlanEntry, SessionUpdate};

/// One step of an agent's work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// The next piece of the reply.
    Text(String),
    /// The next piece of the agent's reasoning.
    Thought(String),
    /// A tool call began or changed. This is its whole state, not just the change.
    ToolCall(Box<ToolCall>),
    /// The whole plan, replacing any earlier one.
    Plan(Vec<PlanEntry>),
    /// Something that this client wants the user to know, such as a refusal that may end the turn.
    Notice(String),
    /// Any other update that ACP defines.
    Other(Box<SessionUpdate>),
    /// An update that ACP does not define, or one that breaks the definition, unchanged.
    Unknown(JsonBuf),
}

impl Update {
    /// Decodes any update but a tool call, which needs its earlier state.
    pub(crate) fn read(update: Json<'_>) -> Self {
        let (kind, text) = (update.get("sessionUpdate"), chunk_text(update));
        if let Some(text) = kind.is("agent_message_chunk").then(|| text.string()).flatten() {
            return Self::Text(text);
        }
        if let Some(text) = kind.is("agent_thought_chunk").then(|| text.string()).flatten() {
            return Self::Thought(text);
        }
        match update.decode() {
            Some(SessionUpdate::Plan(plan)) => Self::Plan(plan.entries),
            Some(known) => Self::Other(Box::new(known)),
            None => Self::Unknown(update.to_buf()),
        }
    }
}

/// The text of a message or thought chunk; absent for an image and the like.
#[inline]
pub fn chunk_text(update: Json<'_>) -> Json<'_> {
    update.get("content").get("text")
}

/// Why a turn ended, in the agent's words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum StopReason {
    /// It finished.
    EndTurn,
    /// It ran out of tokens.
    MaxTokens,
    /// It used all the model calls that a turn may.
    MaxTurnRequests,
    /// It would not go on.
    Refusal,
    /// It was cancelled.
    Cancelled,
    /// A reason that ACP does not define.
    Other(String),
    /// It gave no reason.
    #[default]
    Unknown,
}

impl StopReason {
    /// Reads the `stopReason` of a prompt's result.
    pub fn read(result: Json<'_>) -> Self {
        let Some(name) = result.get("stopReason").string() else { return Self::Unknown };
        [Self::EndTurn, Self::MaxTokens, Self::MaxTurnRequests, Self::Refusal, Self::Cancelled]
            .into_iter()
            .find(|known| known.as_str() == name)
            .unwrap_or(Self::Other(name))
    }

    /// The name on the wire.
    pub fn as_str(&self) -> &str {
        match self {
            Self::EndTurn => "end_turn",
            Self::MaxTokens => "max_tokens",
            Self::MaxTurnRequests => "max_turn_requests",
            Self::Refusal => "refusal",
            Self::Cancelled => "cancelled",
            Self::Other(name) => name,
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Tokens that a turn used. A count that the agent did not give is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Sent to the model.
    pub input: Option<u64>,
    /// Written by the model.
    pub output: Option<u64>,
    /// Read from the provider's cache.
    pub cache_read: Option<u64>,
    /// Written to the provider's cache.
    pub cache_write: Option<u64>,
    /// Spent on reasoning.
    pub thought: Option<u64>,
    /// In all.
    pub total: Option<u64>,
}

impl Usage {
    /// Finds counts in a prompt's result or a `usage_update`, wherever known agents put them.
    pub fn find(holder: Json<'_>) -> Option<Self> {
        let meta = holder.get("_meta");
        [holder.get("usage"), meta.get("usage"), meta.get("quota").get("token_count"), holder]
            .into_iter()
            .find_map(Self::read)
    }

    /// Reads an object of counts, in any of the spellings in use.
    pub fn read(counts: Json<'_>) -> Option<Self> {
        let mut usage = Self::default();
        for (key, value) in counts.members() {
            let field = match key.replace('_', "").to_ascii_lowercase().as_str() {
                "inputtokens" => &mut usage.input,
                "outputtokens" => &mut usage.output,
                "cachedreadtokens" | "cachereadinputtokens" | "cachedinputtokens" => {
                    &mut usage.cache_read
                }
                "cachedwritetokens" | "cachecreationinputtokens" => &mut usage.cache_write,
                "thoughttokens" | "reasoningoutputtokens" => &mut usage.thought,
                "totaltokens" => &mut usage.total,
                _ => continue,
            };
            *field = field.or(value.number());
        }
        (usage != Self::default()).then_some(usage)
    }
}

/// Money spent, as the agent reports it: usually the session's total so far.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cost {
    /// How much.
    pub amount: f64,
    /// An ISO 4217 code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
}

impl Cost {
    /// Finds the `cost` of a prompt's result or a `usage_update`.
    pub fn find(holder: Json<'_>) -> Option<Self> {
        let cost = holder.get("cost");
        let amount = cost.number().or_else(|| cost.get("amount").number())?;
        Some(Self { amount, currency: cost.get("currency").string() })
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.amount)?;
        self.currency.as_ref().map_or(Ok(()), |currency| write!(f, " {currency}"))
    }
}
