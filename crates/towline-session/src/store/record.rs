//! A session's record, in acpx's format and key order.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_acp::json::{Json, JsonBuf};
use towline_model::Conversation;

use super::{Files, lasting_identity};
use crate::journal::{KEPT_SEGMENTS, SEGMENT_BYTES};
use crate::{Tuning, now};

pub(super) const SCHEMA: &str = "acpx.session.v1";

/// All that acpx stores about a session, its journal aside.
#[derive(Clone, Debug)]
pub struct Record {
    /// What comes before the messages, and is enough to find a session.
    pub head: Head,
    /// The newest messages.
    pub conversation: Conversation,
    /// What comes after them.
    pub tail: Tail,
}

/// A record's identity and life so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are acpx's keys; see docs/formats.md")]
pub struct Head {
    pub schema: String,
    pub acpx_record_id: String,
    pub acp_session_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_session_id: Option<String>,
    pub agent_command: String,
    /// For acpx only. What we start is always the caller's own idea of the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_argv: Option<Vec<String>>,
    pub cwd: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub created_at: String,
    pub last_used_at: String,
    pub last_seq: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request_id: Option<String>,
    #[serde(default)]
    pub event_log: EventLog,
    #[serde(default)]
    pub closed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_started_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_prompt_at: Option<String>,
    #[serde(default, skip_serializing_if = "JsonBuf::is_absent")]
    pub last_agent_exit_code: JsonBuf,
    #[serde(default, skip_serializing_if = "JsonBuf::is_absent")]
    pub last_agent_exit_signal: JsonBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_agent_exit_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_agent_disconnect_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_version: Option<u64>,
    #[serde(default, skip_serializing_if = "JsonBuf::is_absent")]
    pub agent_capabilities: JsonBuf,
    pub title: Option<String>,
}

/// Where acpx finds the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct EventLog {
    pub(crate) active_path: PathBuf,
    segment_count: usize,
    pub(crate) max_segment_bytes: u64,
    max_segments: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_write_at: Option<String>,
    pub(crate) last_write_error: Option<String>,
}

impl Default for EventLog {
    fn default() -> Self {
        Self {
            active_path: PathBuf::new(),
            segment_count: KEPT_SEGMENTS,
            max_segment_bytes: SEGMENT_BYTES,
            max_segments: KEPT_SEGMENTS,
            last_write_at: None,
            last_write_error: None,
        }
    }
}

/// A record's usage and settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are acpx's keys; see docs/formats.md")]
pub struct Tail {
    pub updated_at: String,
    pub cumulative_token_usage: serde_json::Map<String, Value>,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub cumulative_cost: JsonBuf,
    pub request_token_usage: IndexMap<String, Value>,
    pub acpx: Choices,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub imported_from: JsonBuf,
}

/// What the agent offers, and what the user chose of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are acpx's keys; see docs/formats.md")]
pub struct Choices {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_mode_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_mode_id: Option<String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub desired_config_options: IndexMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_model_names: Option<IndexMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_model_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_models: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_control: Option<String>,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub config_options: JsonBuf,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub available_commands: JsonBuf,
    #[serde(skip_serializing_if = "Tuning::is_empty")]
    pub session_options: Tuning,
}

impl Choices {
    /// Whether the user chose the agent's own mode.
    pub(crate) fn has_mode(&self) -> bool {
        self.desired_mode_id.is_some() || self.desired_config_options.contains_key("mode")
    }
}

impl Head {
    /// Forgets how the last agent process ended.
    pub(crate) fn clear_exit(&mut self) {
        (self.last_agent_exit_code, self.last_agent_exit_signal) = Default::default();
        (self.last_agent_exit_at, self.last_agent_disconnect_reason) = (None, None);
    }

    /// Whether it is a session of the agent with this identity.
    pub fn is_for(&self, agent: &str) -> bool {
        self.agent_command == agent
            || lasting_identity(&self.agent_command) == lasting_identity(agent)
    }

    /// The kinds of content that the agent takes in a prompt.
    pub(crate) fn prompt_capabilities(&self) -> Value {
        let accepted = self.agent_capabilities.json().get("promptCapabilities").decode();
        accepted.filter(Value::is_object).unwrap_or_else(|| json!({}))
    }

    /// Whether the last agent process ended badly.
    pub fn agent_failed(&self) -> bool {
        self.last_agent_exit_signal.json().is_string()
            || self.last_agent_exit_code.json().number::<i64>().is_some_and(|code| code != 0)
    }
}

impl Record {
    pub(crate) fn new(files: &Files, cwd: &Path) -> Self {
        let now = now();
        let head = Head {
            schema: SCHEMA.into(),
            acpx_record_id: files.id().into(),
            cwd: cwd.to_owned(),
            created_at: now.clone(),
            last_used_at: now.clone(),
            event_log: EventLog { active_path: files.segment(0), ..EventLog::default() },
            ..Head::default()
        };
        Self {
            head,
            conversation: Conversation::default(),
            tail: Tail { updated_at: now, ..Tail::default() },
        }
    }

    pub(crate) fn close(&mut self) {
        let head = &mut self.head;
        (head.closed, head.closed_at, head.pid) = (true, Some(now()), None);
    }

    pub(crate) fn read(json: Json<'_>) -> Result<Self, String> {
        let (messages, rest) = json.take_items("messages").ok_or("it has no messages")?;
        Ok(Self {
            head: rest.json().try_decode().map_err(|error| error.to_string())?,
            tail: rest.json().try_decode().map_err(|error| error.to_string())?,
            conversation: Conversation::of(messages),
        })
    }

    /// As it is stored, `depth` levels into a document.
    pub(crate) fn write(&self, depth: usize, out: &mut impl std::io::Write) -> std::io::Result<()> {
        let indent = |levels: usize| format!("\n{}", "  ".repeat(depth + levels));
        let mut text = Vec::new();
        JsonBuf::of(&self.head).json().write_indented(depth, &mut text);
        text.truncate(text.len().saturating_sub(indent(0).len() + 1));
        text.extend(format!(",{}\"messages\": [", indent(1)).bytes());
        let mut any = false;
        for message in self.conversation.messages() {
            text.extend(if any { "," } else { "" }.bytes().chain(indent(2).bytes()));
            message.json().write_indented(depth + 2, &mut text);
            any = true;
            if text.len() > 64 << 10 {
                out.write_all(&text)?;
                text.clear();
            }
        }
        text.extend(if any { indent(1) + "]" } else { "]".into() }.bytes());
        let brace = text.len();
        JsonBuf::of(&self.tail).json().write_indented(depth, &mut text);
        text[brace] = b',';
        out.write_all(&text)
    }

    /// As acpx prints it: compact, with some keys in camel case.
    pub fn view(&self) -> String {
        let mut out = String::with_capacity(4096);
        out.push('{');
        for (key, value) in JsonBuf::of(&self.head).json().members() {
            out.push('"');
            out.extend(camel_case(key));
            out.extend(["\":", value.raw(), ","]);
        }
        out.push_str("\"messages\":[");
        for (index, message) in self.conversation.messages().enumerate() {
            out.extend([if index > 0 { "," } else { "" }, message.as_str()]);
        }
        out.push(']');
        for (key, value) in JsonBuf::of(&self.tail).json().members() {
            if key == "imported_from" {
                let origin: IndexMap<_, _> =
                    value.members().map(|(k, v)| (camel_case(k).collect::<String>(), v)).collect();
                out.extend([",\"importedFrom\":", &json!(origin).to_string()]);
            } else {
                out.extend([",\"", key, "\":", value.raw()]);
            }
        }
        out + "}"
    }
}

fn camel_case(key: &str) -> impl Iterator<Item = char> {
    let mut starts_word = false;
    key.chars().filter_map(move |letter| match std::mem::replace(&mut starts_word, letter == '_') {
        _ if starts_word => None,
        true => Some(letter.to_ascii_uppercase()),
        false => Some(letter),
    })
}
