//! A run's state, as its bundle has it.

#![expect(missing_docs, reason = "the fields are acpx's keys; see docs/flows.md")]

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use towline_acp::json::JsonBuf;

/// All of `run.json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    #[serde(flatten)]
    pub live: Live,
    pub input: JsonBuf,
    /// Without those that are `undefined`.
    pub outputs: IndexMap<String, JsonBuf>,
    pub results: IndexMap<String, NodeResult>,
    pub steps: Vec<Step>,
    pub session_bindings: IndexMap<String, Binding>,
}

/// What stays small however long the run.
#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Live {
    pub run_id: String,
    pub flow_name: String,
    pub run_title: Option<String>,
    pub flow_path: PathBuf,
    pub started_at: String,
    pub finished_at: Option<String>,
    pub updated_at: String,
    pub status: Status,
    pub current_node: Option<String>,
    pub current_attempt_id: Option<String>,
    pub current_node_type: Option<String>,
    pub current_node_started_at: Option<String>,
    pub last_heartbeat_at: Option<String>,
    pub status_detail: Option<String>,
    pub waiting_on: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Waiting,
    Completed,
    Failed,
    TimedOut,
    /// Never in a bundle: it says `running`, and no process has the run.
    Killed,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Ok,
    Failed,
    TimedOut,
    Cancelled,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub attempt_id: String,
    pub node_id: String,
    pub node_type: String,
    pub outcome: Outcome,
    pub started_at: String,
    pub finished_at: String,
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub output: JsonBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One attempt at one node.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Step {
    pub attempt_id: String,
    pub node_id: String,
    pub node_type: String,
    pub outcome: Outcome,
    pub started_at: String,
    pub finished_at: String,
    pub prompt_text: Option<String>,
    pub raw_text: Option<String>,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub output: JsonBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub session: Option<Box<Binding>>,
    pub agent: Option<Box<Agent>>,
    #[serde(skip_serializing_if = "Trace::is_empty")]
    pub trace: Trace,
}

#[skip_serializing_none]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trace {
    pub session_id: Option<String>,
    pub prompt_artifact: Option<Box<Artifact>>,
    pub conversation: Option<Box<Value>>,
    pub raw_response_artifact: Option<Box<Artifact>>,
    pub action: Option<Box<Value>>,
    pub stdout_artifact: Option<Box<Artifact>>,
    pub stderr_artifact: Option<Box<Artifact>>,
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub output_inline: JsonBuf,
    pub output_artifact: Option<Box<Artifact>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub path: String,
    pub media_type: String,
    pub bytes: usize,
    pub sha256: String,
}

#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub agent_name: String,
    pub agent_command: String,
    pub agent_argv: Option<Vec<String>>,
    pub cwd: PathBuf,
}

/// A session of a run's.
#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub key: String,
    pub handle: String,
    pub bundle_id: String,
    pub name: String,
    pub profile: Option<String>,
    #[serde(flatten)]
    pub agent: Agent,
    pub acpx_record_id: String,
    pub acp_session_id: String,
    pub agent_session_id: Option<String>,
}

impl Status {
    /// As a bundle has it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

impl Outcome {
    /// As a bundle has it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

impl Trace {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Step {
    pub fn duration_ms(&self) -> u64 {
        let moment = |time: &str| time.parse().map_or(0, jiff::Timestamp::as_millisecond);
        (moment(&self.finished_at) - moment(&self.started_at)).max(0).unsigned_abs()
    }

    pub(crate) fn result(&self) -> NodeResult {
        NodeResult {
            attempt_id: self.attempt_id.clone(),
            node_id: self.node_id.clone(),
            node_type: self.node_type.clone(),
            outcome: self.outcome,
            started_at: self.started_at.clone(),
            finished_at: self.finished_at.clone(),
            duration_ms: self.duration_ms(),
            output: self.output.clone(),
            error: self.error.clone(),
        }
    }
}

impl Live {
    pub(crate) fn leave_node(&mut self) {
        (self.current_node, self.current_attempt_id, self.current_node_type) = Default::default();
        (self.current_node_started_at, self.last_heartbeat_at, self.status_detail) =
            Default::default();
    }
}

impl State {
    /// A branch's step is only part of the history.
    pub(crate) fn add(&mut self, step: Step, is_branch: bool) {
        if !is_branch {
            self.results.insert(step.node_id.clone(), step.result());
            if step.outcome == Outcome::Ok {
                self.set_output(&step.node_id, step.output.clone());
            }
        }
        self.steps.push(step);
    }

    pub(crate) fn set_output(&mut self, node: &str, output: JsonBuf) {
        match output.is_absent() {
            true => self.outputs.shift_remove(node),
            false => self.outputs.insert(node.into(), output),
        };
    }
}

/// The ASCII letters and digits of `text`, in lower case, with a dash for each run of the rest.
pub(crate) fn slug(text: &str) -> String {
    let words = text
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    // It is part of a file's name.
    towline_model::text::head(&words.collect::<Vec<_>>().join("-"), 160).to_ascii_lowercase()
}
