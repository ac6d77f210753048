//! The `_towline/*` methods of an owner's socket. An owner can outlive an upgrade, so these only
//! ever gain optional fields.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use towline_acp::json::JsonBuf;
use towline_acp::wire::{self, Inbox, Peer};
use towline_acp::{Mode, Prompt, RpcError, Rules};
use towline_model::{Failure, Origin};
use towline_process::local::Stream;

use crate::AgentSetup;
use crate::journal::Position;

pub(crate) const VERSION: u32 = 1;
/// A prompt at its limit, with every character escaped.
pub(crate) const LARGEST_FRAME: usize = 512 << 20;

/// Asks which release and protocol the owner has.
pub(crate) const HELLO: &str = "_towline/hello";
pub(crate) const SUBMIT: &str = "_towline/submit";
pub(crate) const CANCEL: &str = "_towline/cancel";
pub(crate) const CONTROL: &str = "_towline/control";
pub(crate) const CLOSE: &str = "_towline/close";
pub(crate) const WATCH: &str = "_towline/watch";
/// To a watcher: the next event.
pub(crate) const EVENT: &str = "_towline/event";
/// To a submitter: there is more in the files.
pub(crate) const ADVANCED: &str = "_towline/advanced";
/// To a submitter: its prompt's end will not appear in the files, and why.
pub(crate) const DROPPED: &str = "_towline/dropped";

const LEAVING: &str = "QUEUE_OWNER_SHUTTING_DOWN";

/// What a new owner is told, on its stdin. It holds secrets, and is never stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnerSpec {
    /// The session's record id.
    pub record_id: String,
    /// Its agent.
    pub setup: AgentSetup,
    /// How long to stay when idle; `None` is for ever.
    pub ttl: Option<Duration>,
    /// How many prompts may wait.
    pub queue_depth: usize,
    /// The `--mcp-config` file that the servers came from.
    pub mcp_config: Option<std::path::PathBuf>,
    /// It is started to change a setting, takes no prompts, and leaves when that is done.
    pub transient: bool,
}

impl OwnerSpec {
    /// Stands for the MCP servers without revealing them.
    pub(crate) fn mcp_fingerprint(&self) -> String {
        let path = self.mcp_config.as_ref().map(|path| path.to_string_lossy());
        crate::store::digest(JsonBuf::of(&(path, &self.setup.mcp_servers)).as_str())
    }

    /// The same, if the caller named a file, which a live owner must then share.
    pub(crate) fn mcp_choice(&self) -> Option<String> {
        self.mcp_config.as_ref().map(|_| self.mcp_fingerprint())
    }
}

/// A prompt with all that it is to run under, whoever owns the session by then.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Job {
    /// The turn's id, chosen by the caller so that it can ask again without running twice.
    pub request_id: String,
    /// What to send.
    pub prompt: Prompt,
    /// The permission mode.
    pub mode: Mode,
    /// The permission rules.
    pub rules: Rules,
    /// Fail, rather than refuse, when a person is needed and there is none.
    pub fail_without_person: bool,
    /// The time for each step.
    pub timeout_ms: Option<u64>,
    /// How long the agent may send nothing.
    pub silence_limit_ms: Option<u64>,
    /// Retries after an internal error.
    pub retries: u64,
    /// Tools that the agent need not ask about, in place of the session's.
    pub allowed_tools: Option<Vec<String>>,
    /// The agent is not to be offered our file access.
    pub no_files: bool,
    /// The agent is not to be offered our terminals.
    pub no_terminals: bool,
    /// A model to change to first.
    pub model: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Submit {
    pub(crate) job: Job,
    pub(crate) mcp_choice: Option<String>,
    /// The caller takes whatever MCP servers the owner has.
    pub(crate) any_mcp: bool,
    /// The caller will not stay for the turn.
    pub(crate) detached: bool,
    /// The caller can put permission questions to a person.
    pub(crate) can_ask: bool,
    /// Only follow this prompt, which an earlier owner accepted.
    pub(crate) rejoin: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Accepted {
    /// The prompt's events all come after this.
    pub(crate) position: Position,
    pub(crate) notices: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Cancel {
    /// Without it, whichever turn is running.
    pub(crate) request_id: Option<String>,
}

/// A change of setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Setting {
    /// The agent's mode.
    Mode(String),
    /// The model.
    Model(String),
    /// A config option and its value.
    Option(String, String),
}

impl Setting {
    pub(crate) fn replaces(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Option(ours, _), Self::Option(theirs, _)) => ours == theirs,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Control {
    pub(crate) setting: Setting,
    #[serde(default)]
    pub(crate) timeout_ms: Option<u64>,
}

/// The session after a change of setting.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changed {
    /// An agent was started for it, and continued the earlier ACP session.
    pub resumed: bool,
    /// The config options now.
    pub config_options: JsonBuf,
    /// What to tell the user.
    pub notices: Vec<String>,
}

/// Either end of an owner's socket.
pub(crate) fn connect(stream: Stream) -> (Peer, Inbox) {
    let (reader, writer) = stream.into_split();
    let options = wire::Options { frame_limit: LARGEST_FRAME, ..wire::Options::default() };
    wire::connect(reader, writer, options)
}

pub(crate) fn queue_failure(detail: &str, message: impl ToString, retryable: bool) -> Failure {
    Failure::runtime(message)
        .with_detail(detail)
        .with_origin(Origin::Queue)
        .with_retryable(retryable)
}

pub(crate) fn leaving() -> Failure {
    queue_failure(LEAVING, "Queue owner is shutting down", true)
}

pub(crate) fn left_unsent() -> Failure {
    queue_failure(LEAVING, "Queue owner shutting down before prompt execution", true)
}

pub(crate) fn lost_before_ack() -> Failure {
    let message = "Queue owner disconnected before acknowledging request; outcome unknown";
    queue_failure("QUEUE_DISCONNECTED_BEFORE_ACK", message, false)
}

pub(crate) fn is_leaving(failure: &Failure) -> bool {
    failure.detail.as_deref() == Some(LEAVING)
}

pub(crate) fn to_rpc(failure: Failure) -> RpcError {
    let code = failure.agent_error.as_ref().map_or(RpcError::INTERNAL, |error| error.code);
    let data = Some(Box::new(serde_json::json!({"towline/failure": failure})));
    RpcError { code, message: failure.message.clone(), data }
}

pub(crate) fn from_rpc(error: &RpcError) -> Failure {
    let sent =
        error.data.as_ref().and_then(|data| Failure::deserialize(&data["towline/failure"]).ok());
    sent.unwrap_or_else(|| Failure::runtime(error).with_origin(Origin::Queue))
}
