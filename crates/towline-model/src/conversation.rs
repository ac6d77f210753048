//! The fold from prompts and updates to the messages of an acpx record, within acpx's caps.

use std::collections::{HashMap, VecDeque};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_acp::json::{Json, JsonBuf};

use crate::text::{cut, head, tail};

/// The `_meta` key of a prompt block that retells a conversation to an agent that lost it.
pub const RECAP_MARK: &str = "towline/recap";

const MOST_MESSAGES: usize = 200;
const TEXT_UNITS: usize = 8000;
const DETAIL_UNITS: usize = 4000;
/// A tool's input or output as JSON. Beyond this only its start is kept, as text.
const MOST_VALUE_BYTES: usize = 256 << 10;
const RECAP_BYTES: usize = 32 << 10;
const RECAP_ENTRY_UNITS: usize = 4000;

/// The newest messages of a session.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// Kept as text, since they never change again.
    earlier: VecDeque<JsonBuf>,
    reply: Option<Reply>,
}

/// One message as plain text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Whose it is.
    pub role: Role,
    /// Its parts, joined by spaces.
    pub text: String,
}

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Whoever prompts.
    User,
    /// The agent.
    Assistant,
}

impl Role {
    /// `user` or `assistant`.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Reply {
    content: Vec<Part>,
    tool_results: IndexMap<String, ToolResult>,
    #[serde(skip)]
    tool_places: HashMap<String, usize>,
    /// The last part has been cut, so more of the same would be thrown away.
    #[serde(skip)]
    full: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Part {
    Text(String),
    Thinking { text: String, signature: Option<String> },
    RedactedThinking(String),
    ToolUse(ToolUse),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ToolUse {
    id: String,
    name: String,
    raw_input: String,
    input: JsonBuf,
    is_input_complete: bool,
    thought_signature: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ToolResult {
    tool_use_id: String,
    tool_name: String,
    is_error: bool,
    content: JsonBuf,
    #[serde(default, skip_serializing_if = "JsonBuf::is_absent")]
    output: JsonBuf,
}

#[derive(Serialize)]
enum Message<'a> {
    Agent(&'a Reply),
}

const UNNAMED_TOOL: &str = "tool_call";

impl Conversation {
    /// From a record's `messages`.
    pub fn of(messages: Vec<JsonBuf>) -> Self {
        Self { earlier: messages.into(), reply: None }
    }

    /// Each message as JSON, oldest first.
    pub fn messages(&self) -> impl Iterator<Item = JsonBuf> {
        let reply = self.reply.iter().map(|reply| JsonBuf::of(&Message::Agent(reply)));
        self.earlier.iter().cloned().chain(reply)
    }

    /// Whether the agent has ever said anything.
    pub fn has_reply(&self) -> bool {
        self.reply.is_some() || self.earlier.iter().any(|message| is_from("Agent", message))
    }

    /// The id of the newest user message.
    pub fn last_prompt_id(&self) -> Option<String> {
        let prompt = self.earlier.iter().rfind(|message| is_from("User", message))?;
        prompt.json().get("User").get("id").string()
    }

    /// Adds the content blocks of a prompt.
    pub fn add_prompt(&mut self, id: &str, blocks: Json<'_>) {
        let own = blocks.items().filter(|block| !block.get("_meta").get(RECAP_MARK).exists());
        let content: Vec<_> = own.filter_map(user_content).collect();
        if let Some(reply) = self.reply.take() {
            self.earlier.push_back(JsonBuf::of(&Message::Agent(&reply)));
        }
        self.earlier.push_back(JsonBuf::of(&json!({"User": {"id": id, "content": content}})));
        self.drop_oldest();
    }

    /// Takes in an update, and returns whether it was part of the conversation.
    #[inline]
    pub fn apply(&mut self, update: Json<'_>) -> bool {
        let kind = update.get("sessionUpdate");
        let thinking = kind.is("agent_thought_chunk");
        if thinking || kind.is("agent_message_chunk") {
            let content = update.get("content");
            let text = content.get("text").present().or_else(|| shown_text(content));
            if let Some(text) = text.filter(|text| text.is_string() && !text.is("")) {
                self.reply().add_text(text, thinking);
            }
        } else if kind.is("tool_call") || kind.is("tool_call_update") {
            self.reply().apply_tool(update);
        } else {
            return false;
        }
        true
    }

    #[inline]
    fn reply(&mut self) -> &mut Reply {
        if self.reply.is_none() {
            self.open_reply();
        }
        self.reply.get_or_insert_default()
    }

    /// Carries on with a stored reply, if that is the newest message.
    fn open_reply(&mut self) {
        let stored =
            self.earlier.back().and_then(|last| last.json().get("Agent").decode::<Reply>());
        let mut reply = stored.inspect(|_| drop(self.earlier.pop_back())).unwrap_or_default();
        for (place, part) in reply.content.iter().enumerate() {
            if let Part::ToolUse(tool) = part {
                reply.tool_places.insert(tool.id.clone(), place);
            }
        }
        self.reply = Some(reply);
        self.drop_oldest();
    }

    fn drop_oldest(&mut self) {
        let count = self.earlier.len() + usize::from(self.reply.is_some());
        self.earlier.drain(..count.saturating_sub(MOST_MESSAGES));
    }

    /// The messages that have any text.
    pub fn entries(&self) -> Vec<Entry> {
        self.messages().filter_map(|message| entry(message.json(), true)).collect()
    }

    /// Those of them that come before the user message `id`, which must be there if it is given.
    pub fn entries_before(&self, id: Option<&str>) -> Vec<Entry> {
        let is_it = |message: JsonBuf| message.json().get("User").get("id").str().as_deref() == id;
        let count = id.map_or(Some(usize::MAX), |_| self.messages().position(is_it));
        self.messages()
            .take(count.unwrap_or(0))
            .filter_map(|message| entry(message.json(), false))
            .collect()
    }

    /// The newest part of the conversation, retold within a fixed size; `None` if there is none.
    pub fn recap(&self) -> Option<String> {
        let (mut told, mut size) = (VecDeque::new(), 0);
        let entries: Vec<_> =
            self.messages().filter_map(|message| entry(message.json(), false)).collect();
        for Entry { role, text } in entries.iter().rev() {
            let (start, end) =
                (head(text, RECAP_ENTRY_UNITS / 2), tail(text, RECAP_ENTRY_UNITS / 2));
            let line = match start.len() + end.len() < text.len() {
                true => format!("{}: {start} [...] {end}", role.name()),
                false => format!("{}: {text}", role.name()),
            };
            size += line.len();
            if size > RECAP_BYTES {
                told.push_front("[earlier messages left out]".to_owned());
                break;
            }
            told.push_front(line);
        }
        (!told.is_empty()).then(|| {
            format!(
                "This conversation began in an earlier session, which could not be restored. Below \
                 is a record of it, for context only: do not act on it again. The new request \
                 follows it.\n\n<earlier_conversation>\n{}\n</earlier_conversation>",
                Vec::from(told).join("\n\n")
            )
        })
    }
}

fn is_from(speaker: &str, message: &JsonBuf) -> bool {
    message.json().members().next().is_some_and(|(key, _)| key == speaker)
}

/// What stands for a link or an embedded resource.
pub(crate) fn shown_text(block: Json<'_>) -> Option<Json<'_>> {
    let resource = block.get("resource");
    let names = [block.get("title"), block.get("name"), block.get("uri")];
    names
        .into_iter()
        .chain([resource.get("text"), resource.get("uri")])
        .find(|name| name.is_string())
}

fn user_content(block: Json<'_>) -> Option<serde_json::Value> {
    let field = |key| block.get(key).string().unwrap_or_default();
    let text = |text: Json<'_>| Some(json!({"Text": cut(&text.str()?, TEXT_UNITS)}));
    let mention = |uri: Json<'_>| {
        Some(json!({"Mention": {"uri": uri.str()?, "content": shown_text(block)?.str()?}}))
    };
    let resource = block.get("resource");
    match &*block.get("type").str()? {
        "text" => text(block.get("text")),
        "resource_link" => mention(block.get("uri")),
        "resource" => text(resource.get("text")).or_else(|| mention(resource.get("uri"))),
        "image" => Some(json!({"Image": {"source": field("data"), "size": null}})),
        "audio" => {
            Some(json!({"Audio": {"source": field("data"), "mime_type": field("mimeType")}}))
        }
        _ => None,
    }
}

fn entry(message: Json<'_>, with_thoughts: bool) -> Option<Entry> {
    let (speaker, body) = message.members().next()?;
    let role = if speaker == "User" { Role::User } else { Role::Assistant };
    let parts = body.get("content").items().filter_map(|part| {
        let (kind, part) = part.members().next()?;
        match kind {
            "Text" => part.string(),
            "Mention" => part.get("content").string(),
            "Image" => Some("[image]".into()),
            "Audio" => {
                Some(format!("[audio] {}", part.get("mime_type").str().unwrap_or("audio".into())))
            }
            "Thinking" if with_thoughts => part.get("text").string(),
            "RedactedThinking" if with_thoughts => Some("[redacted_thinking]".into()),
            "ToolUse" => Some(format!("[tool:{}]", part.get("name").str()?)),
            _ => None,
        }
    });
    let text = parts.collect::<Vec<_>>().join(" ").trim().to_owned();
    (!text.is_empty()).then_some(Entry { role, text })
}

impl Reply {
    #[inline]
    fn add_text(&mut self, more: Json<'_>, thinking: bool) {
        let continues = match self.content.last() {
            Some(Part::Text(_)) => !thinking,
            Some(Part::Thinking { .. }) => thinking,
            _ => false,
        };
        if !continues {
            let text = String::new();
            self.content.push(if thinking {
                Part::Thinking { text, signature: None }
            } else {
                Part::Text(text)
            });
            self.full = false;
        }
        if let (false, Some(Part::Text(text) | Part::Thinking { text, .. })) =
            (self.full, self.content.last_mut())
        {
            let units = if thinking { DETAIL_UNITS } else { TEXT_UNITS };
            more.push_up_to(3 * units, text);
            if let std::borrow::Cow::Owned(shorter) = cut(text, units) {
                (*text, self.full) = (shorter, true);
            }
        }
    }

    fn apply_tool(&mut self, update: Json<'_>) {
        let Some(id) = update.get("toolCallId").string() else { return };
        let place = *self.tool_places.entry(id.clone()).or_insert_with(|| {
            self.content.push(Part::ToolUse(ToolUse {
                id: id.clone(),
                name: UNNAMED_TOOL.into(),
                raw_input: "{}".into(),
                input: JsonBuf::of(&json!({})),
                is_input_complete: false,
                thought_signature: None,
            }));
            self.content.len() - 1
        });
        let Some(Part::ToolUse(tool)) = self.content.get_mut(place) else { return };
        let (mut failed, mut output, mut has_news) = (None, None, false);
        for (key, value) in update.members().filter(|(_, value)| value.present().is_some()) {
            let name = || {
                value
                    .str()
                    .map(|name| cut(name.trim(), DETAIL_UNITS).into_owned())
                    .filter(|name| !name.is_empty())
            };
            match key {
                "title" => tool.name = name().unwrap_or(std::mem::take(&mut tool.name)),
                "kind" if tool.name == UNNAMED_TOOL => {
                    tool.name = name().unwrap_or(UNNAMED_TOOL.into())
                }
                "kind" => {}
                "status" => {
                    failed = Some(value.is("failed"));
                    tool.is_input_complete = value.is("completed") || value.is("failed");
                }
                "rawOutput" => output = Some(bounded(value)),
                "rawInput" => (tool.raw_input, tool.input) = bounded(value),
                _ => continue,
            }
            has_news |= key != "rawInput";
        }
        if !has_news {
            return;
        }
        let as_content = |text: &str| JsonBuf::of(&json!({"Text": text}));
        let result = self.tool_results.entry(id).or_insert_with_key(|id| ToolResult {
            tool_use_id: id.clone(),
            tool_name: String::new(),
            is_error: false,
            content: as_content(""),
            output: JsonBuf::default(),
        });
        result.tool_name.clone_from(&tool.name);
        result.is_error = failed.unwrap_or(result.is_error);
        if let Some((text, value)) = output {
            (result.content, result.output) = (as_content(&text), value);
        }
    }
}

/// A tool's input or output as short text, and as a value that any JSON reader can take.
fn bounded(value: Json<'_>) -> (String, JsonBuf) {
    let raw = value.raw();
    let text = cut(&value.str().unwrap_or(raw.into()), DETAIL_UNITS).into_owned();
    let shallow = || {
        memchr::memchr2_iter(b'{', b'[', raw.as_bytes()).nth(100).is_none()
            || value.decode::<serde_json::Value>().is_some()
    };
    let whole = !value.is_string() && raw.len() <= MOST_VALUE_BYTES && shallow();
    let kept = if whole { value.to_buf() } else { JsonBuf::of(&text) };
    (text, kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn talk(conversation: &mut Conversation, prompt: &str, reply: &str) {
        conversation
            .add_prompt("id", JsonBuf::of(&json!([{"type": "text", "text": prompt}])).json());
        say(conversation, reply);
    }

    fn say(conversation: &mut Conversation, text: &str) {
        let update = json!({"sessionUpdate": "agent_message_chunk", "content": {"text": text}});
        assert!(conversation.apply(JsonBuf::of(&update).json()));
    }

    #[test]
    fn a_stored_reply_is_carried_on() {
        let mut before = Conversation::default();
        talk(&mut before, "hi", "he");
        let mut after = Conversation::of(before.messages().collect());
        say(&mut after, "llo");
        let texts: Vec<_> = after.entries().into_iter().map(|entry| entry.text).collect();
        assert_eq!(texts, ["hi", "hello"]);
    }

    #[test]
    fn the_recap_is_bounded_and_keeps_the_newest() {
        let mut conversation = Conversation::default();
        assert_eq!(conversation.recap(), None);
        for turn in 0..150 {
            talk(
                &mut conversation,
                &format!("question {turn}"),
                &format!("{} end {turn}", "é".repeat(7000)),
            );
        }
        assert_eq!(conversation.messages().count(), MOST_MESSAGES);
        let recap = conversation.recap().unwrap();
        assert!(recap.len() < RECAP_BYTES + 1000);
        assert!(recap.contains("[earlier messages left out]"));
        assert!(recap.contains("user: question 149") && recap.contains("end 149"));
    }
}
