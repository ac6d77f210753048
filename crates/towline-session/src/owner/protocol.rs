//! The `_towline/*` methods of an owner's socket. An owner can outlive an upgrade, so these only
//! ever gain optional fields.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_acp::json::JsonBuf;
use towline_acp::schema::McpServer;
use towline_acp::wire::{self, Inbox, Peer};
use towline_acp::{Mode, Prompt, RpcError, Rules};
use towline_model::{Code, Decision, Failure, Origin};
use towline_process::local::{Incoming, Outgoing};

use super::Birth;
use crate::AgentSetup;
use crate::config::Config;
use crate::journal::Position;

pub(crate) const VERSION: u32 = 1;
/// A prompt at its limit, with every character escaped.
pub(crate) const LARGEST_FRAME: usize = 512 << 20;

/// Both an owner and a daemon may have hundreds of these connections.
const BUFFER: usize = 16 << 10;

/// Asks which release and protocol the owner has.
pub(crate) const HELLO: &str = "_towline/hello";
pub(crate) const SUBMIT: &str = "_towline/submit";
pub(crate) const CANCEL: &str = "_towline/cancel";
pub(crate) const CONTROL: &str = "_towline/control";
pub(crate) const CLOSE: &str = "_towline/close";
pub(crate) const WATCH: &str = "_towline/watch";
/// Asks for the session's [`Status`](towline_model::Status).
pub(crate) const STATUS: &str = "_towline/status";
/// Asks for [`ADVANCED`] from now on.
pub(crate) const FOLLOW: &str = "_towline/follow";
pub(crate) const APPROVALS: &str = "_towline/approvals";
pub(crate) const ANSWER: &str = "_towline/answer";
/// Asks for the modes and models that the agent offers apart from its config options, in their form.
pub(crate) const SELECTORS: &str = "_towline/selectors";
pub(crate) const STEER: &str = "_towline/steer";
/// Asks the owner to leave once it is idle.
pub(crate) const RELEASE: &str = "_towline/release";
pub(crate) const SUPERVISE: &str = "_towline/supervise";
/// To a client that was asked a question: it has been settled otherwise.
pub(crate) const CANCEL_REQUEST: &str = "$/cancel_request";
/// To a watcher: the next event.
pub(crate) const EVENT: &str = "_towline/event";
/// To a submitter: there is more in the files.
pub(crate) const ADVANCED: &str = "_towline/advanced";
/// To a submitter: its prompt's end will not appear in the files, and why.
pub(crate) const DROPPED: &str = "_towline/dropped";

/// The `_meta` key of a prompt's wish to be refused everything.
pub(crate) const DENY_ALL_MARK: &str = "towline/denyAll";

const OUTDATED: &str = "QUEUE_OWNER_OUTDATED";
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
    /// The user's command to tell when the session needs a person or a turn ends.
    #[serde(default)]
    pub notify_command: Vec<String>,
    /// It is to make the session first, and the record id is not known yet.
    #[serde(default)]
    pub(crate) birth: Option<Birth>,
    /// A live owner is used whatever MCP servers it has.
    #[serde(skip)]
    pub takes_any_mcp: bool,
    /// Variables to set or remove for it and its agent.
    #[serde(skip)]
    pub environment: Vec<(String, Option<String>)>,
}

impl OwnerSpec {
    /// An owner of the session `record_id`, as `config` has it.
    pub fn new(record_id: &str, setup: AgentSetup, config: &Config) -> Self {
        Self {
            record_id: record_id.to_owned(),
            setup,
            ttl: Some(config.ttl).filter(|ttl| !ttl.is_zero()),
            queue_depth: config.queue_depth.try_into().unwrap_or(usize::MAX),
            mcp_config: None,
            transient: false,
            notify_command: config.notify_command.clone(),
            birth: None,
            takes_any_mcp: false,
            environment: Vec::new(),
        }
    }

    /// Adds a client's MCP servers, which replace any of the same name.
    pub(crate) fn add_servers(&mut self, servers: &[McpServer]) {
        let name = |server: &McpServer| json!(server)["name"].take();
        self.setup
            .mcp_servers
            .retain(|ours| servers.iter().all(|theirs| name(theirs) != name(ours)));
        self.setup.mcp_servers.extend_from_slice(servers);
    }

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
    /// What needs a person waits in the inbox, if the caller cannot ask one.
    pub wait_for_approval: bool,
    /// What the agent writes to its stderr goes in the side log.
    pub keep_stderr: bool,
}

impl Job {
    /// With no prompt yet, under the permissions and limits of `config`.
    pub fn new(config: &Config) -> Self {
        Self {
            mode: config.permissions,
            fail_without_person: config.fail_without_person,
            timeout_ms: config.timeout.map(|limit| limit.as_millis() as u64),
            ..Self::default()
        }
    }

    /// A new turn under the same permissions and limits.
    pub fn with_prompt(self, prompt: Prompt) -> Self {
        Self { request_id: uuid::Uuid::new_v4().to_string(), prompt, ..self }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answering {
    pub(crate) id: String,
    pub(crate) decision: Decision,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Supervise {
    /// What its prompts are to run under from now on.
    pub(crate) job: Job,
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
    /// It came as ACP's own `session/prompt`.
    pub(crate) over_acp: bool,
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
pub(crate) fn connect((reader, writer): (Incoming, Outgoing)) -> (Peer, Inbox) {
    let options =
        wire::Options { frame_limit: LARGEST_FRAME, buffer: BUFFER, ..wire::Options::default() };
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

pub(crate) fn already_settled(id: &str, how: &str) -> Failure {
    Failure::runtime(format_args!("Question {id} was already {how}"))
        .with_detail("APPROVAL_SETTLED")
}

pub(crate) fn from_own_agent() -> Failure {
    let message = "A session takes no approvals, prompts or settings from its own agent";
    Failure::new(Code::PermissionDenied, message).with_detail("AGENT_SELF_APPROVAL")
}

pub(crate) fn no_terminal() -> Failure {
    Failure::runtime("The session has no program on a terminal now; nothing was typed")
        .with_detail(towline_model::api::codes::CONFLICT)
}

pub(crate) fn lost_before_end() -> Failure {
    let message = "Queue owner disconnected before prompt completion; outcome unknown";
    queue_failure("QUEUE_DISCONNECTED_BEFORE_COMPLETION", message, false)
}

pub(crate) fn is_outdated(failure: &Failure) -> bool {
    failure.detail.as_deref() == Some(OUTDATED)
}

pub(crate) fn is_leaving(failure: &Failure) -> bool {
    failure.detail.as_deref() == Some(LEAVING)
}

pub(crate) fn to_rpc(failure: Failure) -> RpcError {
    failure.into()
}

pub(crate) fn from_rpc(error: &RpcError) -> Failure {
    Failure::within(error).unwrap_or_else(|| match error.code {
        RpcError::METHOD_NOT_FOUND => {
            let message = "The session's owner is from an earlier release, which cannot do this; wait until its --ttl runs out";
            queue_failure(OUTDATED, message, true)
        }
        _ => Failure::runtime(error).with_origin(Origin::Queue),
    })
}
