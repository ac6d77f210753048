use std::sync::Arc;

use crate::ToolCall;
use crate::json::{Json, JsonBuf};

/// What lets a command line run or change more than its first word says.
const SHELL_SYNTAX: [char; 8] = [';', '|', '&', '<', '>', '`', '$', '\n'];
const FIND_ACTIONS: [&str; 5] = ["-delete", "-exec", "-ok", "-fprint", "-fls"];

/// Something that an agent wants to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// The ACP session that asks.
    pub session_id: Arc<str>,
    /// All that is known of the call, earlier updates included.
    pub call: ToolCall,
    /// The answers on offer. A file call or a terminal has none: it is approved or refused.
    pub options: Vec<Choice>,
    /// The title is a command line whose first word does not say all that it will run.
    pub(crate) compound: bool,
    /// The command sets variables, such as `PATH`, that its title does not show.
    pub(crate) sets_variables: bool,
    /// It stands for a file call or a terminal, whose parameters name no tool.
    implied: bool,
}

/// One answer that an agent offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Arbitrary, and different for every agent.
    pub id: String,
    /// For a person.
    pub name: String,
    /// `allow_once`, `allow_always`, `reject_once`, `reject_always`, or something unknown.
    pub kind: String,
}

/// A resolver's decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Allow it, this once if the agent offers that.
    Approve,
    /// Refuse it, in the way least likely to end the turn.
    Refuse,
    /// Pick the option with this id. An id that is not on offer is a refusal.
    Choose(String),
    /// Nobody can be asked. The request is cancelled, and the turn fails when it ends.
    Unavailable,
}

impl Question {
    /// Reads the parameters of `session/request_permission`, with no knowledge of earlier updates.
    pub fn read(params: Json<'_>) -> Self {
        let call = crate::ToolCalls::<()>::default().apply(params.get("toolCall")).0.clone();
        Self::new(
            params.get("sessionId").str().unwrap_or_default().into(),
            call,
            params.get("options"),
        )
    }

    pub(crate) fn new(session_id: Arc<str>, call: ToolCall, options: Json<'_>) -> Self {
        let options = options.items().filter_map(|option| {
            let text = |key| option.get(key).string();
            Some(Choice {
                id: text("optionId")?,
                name: text("name").unwrap_or_default(),
                kind: text("kind").unwrap_or_default(),
            })
        });
        let compound = is_compound(call.title.as_deref().unwrap_or_default());
        Self {
            session_id,
            call,
            options: options.collect(),
            compound,
            sets_variables: false,
            implied: false,
        }
    }

    /// The question behind a file call or a terminal.
    pub(crate) fn implied(session_id: Arc<str>, kind: &str, title: &str, input: JsonBuf) -> Self {
        let call = ToolCall {
            title: Some(title.into()),
            raw_kind: Some(kind.into()),
            input,
            ..ToolCall::default()
        };
        let options = Vec::new();
        Self { session_id, call, options, compound: false, sets_variables: false, implied: true }
    }

    /// The call's kind, guessed from its title's first word if the agent gave none.
    pub fn kind(&self) -> &str {
        if let Some(kind) = &self.call.raw_kind {
            return kind;
        }
        // `cat a > b`, `find . | xargs rm` and `find . -delete` are no reads.
        let title = self.call.label();
        let acts = |word: &str| FIND_ACTIONS.iter().any(|action| word.starts_with(action));
        let only_looks = !title.contains(SHELL_SYNTAX)
            && !title.split_whitespace().any(|word| acts(word.trim_matches(['"', '\'', '\\'])));
        match self.call.first_word().unwrap_or_default().to_ascii_lowercase().as_str() {
            "read" | "cat" if only_looks => "read",
            "search" | "find" | "grep" if only_looks => "search",
            "write" | "edit" | "patch" => "edit",
            "delete" | "remove" => "delete",
            "move" | "rename" => "move",
            "run" | "execute" | "bash" => "execute",
            "fetch" | "http" | "url" => "fetch",
            "think" => "think",
            _ => "other",
        }
    }

    /// The tool's name in the call's input, if it is there.
    pub(crate) fn declared_name(&self) -> Option<String> {
        let input = (!self.implied).then(|| self.call.input.json())?;
        ["name", "tool", "toolName"].into_iter().find_map(|key| input.get(key).string())
    }

    pub(crate) fn first_of(&self, kinds: [&str; 2]) -> Option<&Choice> {
        kinds.into_iter().find_map(|kind| self.options.iter().find(|option| option.kind == kind))
    }
}

/// In `Bash: a | b` the first word is the tool that runs all of the line, not its first program.
fn is_compound(title: &str) -> bool {
    let names_tool = title.split_once(": ").is_some_and(|(name, _)| {
        name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
    });
    !names_tool && title.contains(SHELL_SYNTAX)
}
