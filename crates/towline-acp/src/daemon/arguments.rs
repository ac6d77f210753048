//! The tools' arguments. Their comments are also the descriptions that MCP clients get.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Tool;
use super::results::{
    Cancelled, Changed, Events, HistoryEntry, Listed, Pruned, Question, Shown, Standing,
    TurnOutcome,
};

macro_rules! arguments {
    ($($(#[$about:meta])* $name:ident $(=> $tool:literal -> $output:ty)? { $($fields:tt)* })*) => {$(
        #[serde_with::skip_serializing_none]
        #[derive(Clone, Default, Serialize, Deserialize)]
        #[cfg_attr(feature = "daemon-schema", derive(schemars::JsonSchema))]
        #[serde(rename_all = "camelCase")]
        $(#[$about])*
        pub struct $name { $($fields)* }

        $(impl Tool for $name {
            const NAME: &str = $tool;
            type Output = $output;
        })?
    )*};
}

arguments! {
    /// Starts a session with a coding agent in a directory, and returns its sessionId.
    NewSession => "newSession" -> String {
        /// The agent: a name such as claude or codex, or the command that the config gives one.
        pub agent_command: String,
        /// The directory that it works in, as an absolute path.
        pub cwd: String,
        /// A name for the session.
        pub name: Option<String>,
        /// MCP servers for the agent that creates the session.
        pub mcp_servers: Option<Vec<Value>>,
        /// Must be what the agent is started with anyway.
        pub agent_argv: Option<Vec<String>>,
        /// The model and other choices, which the session keeps.
        pub session_options: Option<SessionOptions>,
        /// Keep that agent for the first prompt. By default it is stopped.
        pub hold_agent: Option<bool>,
        /// The permissions that a held agent is started for.
        pub permission_mode: Option<PermissionMode>,
        /// Rules that come before the mode.
        pub permission_policy: Option<Value>,
        /// By this, callOffCreation can take the session back.
        pub creation_token: Option<String>,
        /// How an agent is started, if one has to be.
        #[serde(flatten)]
        pub start: Start,
    }

    /// Runs one turn in a session, and returns the agent's reply. The turn goes on if the caller leaves.
    RunPrompt => "runPrompt" -> TurnOutcome {
        /// The session's record id, ACP session id or name.
        pub session_id: String,
        /// The prompt.
        pub text: String,
        /// More content: text, images (png, jpeg, gif or webp) and links.
        pub blocks: Option<Vec<Block>>,
        /// More content, as ACP content blocks.
        pub content: Option<Vec<Value>>,
        /// With false, return once the prompt is queued; waitForTurn then gives the reply.
        pub wait: Option<bool>,
        /// For this turn. By default approve-reads, and never more than the user allows callers.
        pub permission_mode: Option<PermissionMode>,
        /// Rules that come before the mode: autoApprove, autoDeny, escalate and defaultAction.
        pub permission_policy: Option<Value>,
        /// What needs a person waits in the inbox, in place of being refused.
        pub wait_for_approval: Option<bool>,
        /// Also stream every ACP message.
        pub stream_wire: Option<bool>,
        /// Change to this model first.
        pub model: Option<String>,
        /// Choices for an agent that is started for this turn.
        pub session_options: Option<SessionOptions>,
        /// Time limits and retries.
        pub limits: Option<TurnLimits>,
        /// Stop an agent that is started for this turn as soon as it is idle.
        pub direct: Option<bool>,
        /// By this, cancelSession can cancel the turn, even before it has begun.
        pub turn_token: Option<String>,
        /// The turn's id, in place of a random one.
        pub request_id: Option<String>,
        /// How an agent is started, if one has to be.
        #[serde(flatten)]
        pub start: Start,
    }

    /// Cancels a session's running turn, or the one with a token or an id.
    CancelSession => "cancelSession" -> Cancelled {
        /// The session.
        pub session_id: String,
        /// The token that runPrompt was, or will be, given.
        pub turn_token: Option<String>,
        /// The turn's id.
        pub request_id: Option<String>,
    }

    /// Chooses the agent's own mode.
    SetMode => "setMode" -> Changed {
        /// The session.
        pub session_id: String,
        /// The mode.
        pub mode_id: String,
        /// The time for each step.
        pub timeout_ms: Option<u64>,
        /// How an agent is started, if one has to be.
        #[serde(flatten)]
        pub start: Start,
    }

    /// Chooses the model.
    SetModel => "setModel" -> Changed {
        /// The session.
        pub session_id: String,
        /// The model.
        pub model_id: String,
        /// The time for each step.
        pub timeout_ms: Option<u64>,
        /// How an agent is started, if one has to be.
        #[serde(flatten)]
        pub start: Start,
    }

    /// Sets one of the agent's config options.
    SetConfigOption => "setConfigOption" -> Changed {
        /// The session.
        pub session_id: String,
        /// The option.
        pub config_id: String,
        /// Its value.
        pub value: String,
        /// The time for each step.
        pub timeout_ms: Option<u64>,
        /// How an agent is started, if one has to be.
        #[serde(flatten)]
        pub start: Start,
    }

    /// Says whether a session has a live agent, and what it is doing.
    SessionStatus => "sessionStatus" -> Standing {
        /// The session.
        pub session_id: String,
    }

    /// Lists this machine's sessions, newest first.
    ListSessions => "listSessions" -> Vec<Listed> {
        /// Only those of this agent.
        pub agent_command: Option<String>,
    }

    /// Describes one session.
    ShowSession => "showSession" -> Shown {
        /// The session.
        pub session_id: String,
    }

    /// Gives a session's latest messages, oldest first.
    SessionHistory => "sessionHistory" -> Vec<HistoryEntry> {
        /// The session.
        pub session_id: String,
        /// Only this many of the last; 0 is all that its record holds.
        pub limit: Option<u64>,
    }

    /// Ends a session's turn, its waiting prompts and its agent. False if there is no such session.
    CloseSession => "closeSession" -> bool {
        /// The session.
        pub session_id: String,
    }

    /// Stops a session's agent once it is idle, and leaves the session open. Says whether there was one.
    ReleaseSession => "releaseSession" -> bool {
        /// The session.
        pub session_id: String,
        /// First cancel the turn with this token.
        pub turn_token: Option<String>,
    }

    /// Deletes closed sessions.
    PruneSessions => "pruneSessions" -> Pruned {
        /// Only those of this agent.
        pub agent_command: Option<String>,
        /// Only those closed at least this long ago.
        pub older_than_days: Option<f64>,
        /// Their journals too.
        pub include_history: Option<bool>,
        /// Only say what would go.
        pub dry_run: Option<bool>,
    }

    /// Closes the session that newSession made, or is making, with a token. Says whether it had been made.
    CallOffCreation => "callOffCreation" -> bool {
        /// The token.
        pub creation_token: String,
    }

    /// Gives a session's events after a cursor, whoever sent the prompts, and the cursor to go on from.
    WatchSession => "watchSession" -> Events {
        /// The session.
        pub session_id: String,
        /// The last one that was seen. Without it, from the oldest event.
        pub cursor: Option<String>,
        /// If there is nothing yet, wait this long for something. By default not at all.
        pub wait_ms: Option<u64>,
        /// The most events. By default 1000.
        pub limit: Option<u64>,
    }

    /// Waits for a turn, streaming its events, and returns its reply as runPrompt does.
    WaitForTurn => "waitForTurn" -> TurnOutcome {
        /// The session.
        pub session_id: String,
        /// The turn. By default the last that was accepted.
        pub request_id: Option<String>,
        /// Stream only what follows this.
        pub cursor: Option<String>,
        /// Give up after this long. The turn goes on.
        pub timeout_ms: Option<u64>,
    }

    /// Lists the permission questions that wait for a person, oldest first.
    ListApprovals => "listApprovals" -> Vec<Question> {
        /// Only this session's.
        pub session_id: Option<String>,
    }

    /// Answers a permission question, if the user has allowed callers to.
    AnswerApproval => "answerApproval" -> Question {
        /// The question.
        pub id: String,
        /// True allows it this once, and false refuses it.
        pub approve: bool,
    }

    /// How an agent is started. A session that has a live owner keeps what that was given.
    Start {
        /// With nobody to ask: deny (the default), or fail the turn.
        pub non_interactive_permissions: Option<WithNobody>,
        /// With no credential for the agent: skip (the default), or fail.
        pub auth_policy: Option<AuthPolicy>,
        /// Whether to offer the agent file access through the client.
        pub fs: Option<bool>,
        /// Whether to offer it terminals.
        pub terminal: Option<bool>,
        /// The most bytes that are kept of a terminal's output.
        pub terminal_output_ceiling: Option<u64>,
        /// Credentials and MCP servers, in place of the config's.
        pub caller_config: Option<CallerConfig>,
        /// Variables to add to the agent's environment.
        pub environment: Option<BTreeMap<String, String>>,
        /// Stream what the agent writes to its stderr during a turn.
        pub verbose: Option<bool>,
    }

    /// A caller's own credentials and MCP servers.
    #[serde(deny_unknown_fields)]
    CallerConfig {
        /// Secrets by auth method.
        pub auth: Option<BTreeMap<String, String>>,
        /// Each has a name, and a command with args and env, or a type with a url and headers.
        pub mcp_servers: Option<Vec<Value>>,
        /// The file that they came from. A live owner must have been given the same, or both none.
        pub mcp_config_path: Option<String>,
    }

    /// Choices that are made when a session is opened.
    #[serde(deny_unknown_fields)]
    SessionOptions {
        /// The model.
        pub model: Option<String>,
        /// Tools that the agent need not ask about.
        pub allowed_tools: Option<Vec<String>>,
        /// The most model calls in a turn.
        pub max_turns: Option<u64>,
        /// In place of the agent's system prompt.
        pub system_prompt: Option<String>,
        /// Added to it.
        pub append_system_prompt: Option<String>,
    }

    /// A turn's limits.
    #[serde(deny_unknown_fields)]
    TurnLimits {
        /// The time for each step.
        pub timeout_ms: Option<u64>,
        /// Retries after an internal error that came before any work.
        pub prompt_retries: Option<u64>,
        /// How long an idle session keeps its agent; 0 is for ever.
        pub ttl_ms: Option<u64>,
    }

    /// A piece of a prompt.
    #[serde(deny_unknown_fields)]
    Block {
        /// text, image, audio, resource_link, or resource (which must be text).
        pub r#type: String,
        /// Of text or a resource.
        pub text: Option<String>,
        /// Of an image or audio, in base64.
        pub data: Option<String>,
        /// Its media type.
        pub mime_type: Option<String>,
        /// Of a link or a resource.
        pub uri: Option<String>,
        /// Of a link.
        pub name: Option<String>,
        /// Of a link.
        pub title: Option<String>,
    }
}

macro_rules! choices {
    ($($(#[$about:meta])* $name:ident { $($variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "daemon-schema", derive(schemars::JsonSchema))]
        #[serde(rename_all = "kebab-case")]
        #[expect(missing_docs, reason = "the variants are the words that callers send")]
        $(#[$about])*
        pub enum $name { $($variant),* }
    )*};
}

choices! {
    /// What is approved without a person.
    PermissionMode { ApproveAll, ApproveReads, DenyAll }
    /// What happens when something needs a person, and there is none.
    WithNobody { Deny, Fail }
    /// What happens when the agent lists auth methods, and none has a credential.
    AuthPolicy { Skip, Fail }
}

impl NewSession {
    /// With the defaults.
    pub fn new(agent: impl Into<String>, cwd: impl Into<String>) -> Self {
        Self { agent_command: agent.into(), cwd: cwd.into(), ..Self::default() }
    }
}

impl RunPrompt {
    /// With the defaults.
    pub fn new(session: impl Into<String>, text: impl Into<String>) -> Self {
        Self { session_id: session.into(), text: text.into(), ..Self::default() }
    }
}
