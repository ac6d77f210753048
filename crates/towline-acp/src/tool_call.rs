//! Tool calls, merged from their partial updates.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::json::{Json, JsonBuf};
use crate::schema::{ToolCallContent, ToolCallLocation, ToolCallStatus, ToolKind};

/// Past this much, the calls that were first seen longest ago are forgotten.
const REMEMBERED_BYTES: usize = 8 << 20;

/// All that is known of one tool call. Cloning is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ToolCall {
    /// The agent's id for it.
    pub id: Arc<str>,
    /// What it does, for a person.
    pub title: Option<Arc<str>>,
    /// The kind as the agent wrote it; see [`kind`](Self::kind).
    pub raw_kind: Option<Arc<str>>,
    /// The status as the agent wrote it; see [`status`](Self::status).
    pub raw_status: Option<Arc<str>>,
    /// The tool's arguments.
    pub input: JsonBuf,
    /// The tool's own result.
    pub output: JsonBuf,
    /// What to show; see [`content`](Self::content).
    pub raw_content: JsonBuf,
    /// The files it touches; see [`locations`](Self::locations).
    pub raw_locations: JsonBuf,
}

impl ToolCall {
    /// The declared kind. One that is missing or unknown is [`ToolKind::Other`].
    pub fn kind(&self) -> ToolKind {
        self.raw_kind.as_deref().and_then(wire_enum).unwrap_or_default()
    }

    /// The status, unless it is missing or unknown.
    pub fn status(&self) -> Option<ToolCallStatus> {
        self.raw_status.as_deref().and_then(wire_enum)
    }

    /// Whether it has completed or failed.
    pub fn is_finished(&self) -> bool {
        matches!(self.raw_status.as_deref(), Some("completed" | "failed"))
    }

    /// The items of its content that ACP defines.
    pub fn content(&self) -> Vec<ToolCallContent> {
        self.raw_content.json().items().filter_map(Json::decode).collect()
    }

    /// The files that it touches.
    pub fn locations(&self) -> Vec<ToolCallLocation> {
        self.raw_locations.json().items().filter_map(Json::decode).collect()
    }

    /// The title, else the id.
    pub fn label(&self) -> &str {
        self.title.as_deref().unwrap_or(&self.id)
    }

    /// The title up to its first space or colon, which is often the tool's name.
    pub fn first_word(&self) -> Option<&str> {
        let title = self.title.as_deref()?.trim_start();
        title.split(|c: char| c.is_whitespace() || c == ':').next().filter(|word| !word.is_empty())
    }

    fn merge(&mut self, update: Json<'_>) {
        for (key, value) in update.members().filter(|(_, value)| value.present().is_some()) {
            let text = || value.str().filter(|text| !text.trim().is_empty()).map(Arc::from);
            match key {
                "title" => self.title = text().or(self.title.take()),
                "kind" => self.raw_kind = text().or(self.raw_kind.take()),
                "status" => self.raw_status = text().or(self.raw_status.take()),
                "rawInput" => self.input = value.to_buf(),
                "rawOutput" => self.output = value.to_buf(),
                "content" => self.raw_content = value.to_buf(),
                "locations" => self.raw_locations = value.to_buf(),
                _ => {}
            }
        }
    }

    pub(crate) fn size(&self) -> usize {
        let parts = [&self.input, &self.output, &self.raw_content, &self.raw_locations];
        let names = [&self.title, &self.raw_kind, &self.raw_status];
        size_of::<Self>()
            + self.id.len()
            + names.into_iter().flatten().map(|name| name.len()).sum::<usize>()
            + parts.iter().map(|part| part.as_str().len()).sum::<usize>()
    }
}

fn wire_enum<T: serde::de::DeserializeOwned>(name: &str) -> Option<T> {
    T::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).ok()
}

/// One merged record for each recent tool call, with a note of the holder's own beside it.
#[derive(Debug, Default)]
pub struct ToolCalls<Note> {
    calls: HashMap<Arc<str>, (ToolCall, Note)>,
    oldest_first: VecDeque<Arc<str>>,
    bytes: usize,
}

impl<Note: Default> ToolCalls<Note> {
    /// Merges a `tool_call` or `tool_call_update`. A field that it leaves out keeps its value,
    /// and an id never announced starts a record.
    pub fn apply(&mut self, update: Json<'_>) -> (&ToolCall, &mut Note) {
        self.merge(update, |_| false)
    }

    /// Merges the call in a permission request. Nobody asks leave for what is over, so the id of
    /// a finished call now means another.
    pub fn apply_request(&mut self, call: Json<'_>) -> (&ToolCall, &mut Note) {
        self.merge(call, ToolCall::is_finished)
    }

    fn merge(&mut self, update: Json<'_>, stale: fn(&ToolCall) -> bool) -> (&ToolCall, &mut Note) {
        let id = update.get("toolCallId");
        let id = id.str().unwrap_or_else(|| id.raw().into());
        while self.bytes > REMEMBERED_BYTES
            && self.oldest_first.front().is_some_and(|oldest| **oldest != *id)
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.calls.remove(&oldest).map_or(0, |(call, _)| call.size());
        }
        let id: Arc<str> = id.into();
        let (call, note) = self.calls.entry(id).or_insert_with_key(|id| {
            let call = ToolCall { id: Arc::clone(id), ..ToolCall::default() };
            self.oldest_first.push_back(Arc::clone(id));
            self.bytes += call.size();
            (call, Note::default())
        });
        self.bytes -= call.size();
        // Calls with no id have nothing to do with each other.
        if call.id.is_empty() || stale(call) {
            *call = ToolCall { id: Arc::clone(&call.id), ..ToolCall::default() };
            *note = Note::default();
        }
        call.merge(update);
        self.bytes += call.size();
        (call, note)
    }

    /// The note on a call, if it is still remembered.
    pub fn note(&mut self, id: &str) -> Option<&mut Note> {
        self.calls.get_mut(id).map(|(_, note)| note)
    }
}
