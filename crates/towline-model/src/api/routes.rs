//! Every route of the API. A session is named by its id, or as `towline` takes it.
#![expect(
    missing_docs,
    reason = "the comments are the API's descriptions, and most fields need none"
)]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_acp::Mode;

use super::records::*;
use super::{Access, Endpoint, Raw};
use crate::{Approval, Done};

macro_rules! routes {
    ($($(#[$about:meta])* $access:ident $method:ident $path:literal $name:ident -> $output:ty { $($fields:tt)* })*) => {$(
        #[serde_with::skip_serializing_none]
        #[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
        // An argument that was dropped in silence could be a limit that the caller relies on.
        #[serde(deny_unknown_fields)]
        $(#[$about])*
        pub struct $name { $($fields)* }

        route!($access $method $path $name -> $output);
    )*};
}

macro_rules! route {
    ($access:ident $method:ident $path:literal $name:ident -> $output:ty) => {
        impl Endpoint for $name {
            const METHOD: &str = stringify!($method);
            const PATH: &str = $path;
            const ACCESS: Access = Access::$access;
            type Output = $output;
        }
    };
}

pub(super) use {route, routes};

routes! {
    /// Says whether this replica can reach its database.
    Public GET "/healthz" Health -> Value {}
    /// This document.
    Public GET "/api/openapi.json" Describe -> Value {}
    /// This replica's metrics, in Prometheus's text format.
    User GET "/metrics" Metrics -> Raw {}

    /// Uses a sign-in link: sets a cookie, and leads to the dashboard.
    Public GET "/login" OpenLink -> Raw { pub code: String }
    /// Exchanges a sign-in link's code for a token.
    Public POST "/api/auth/sign-in" SignIn -> Issued { pub code: String, pub name: String }
    /// Makes the code of a sign-in link, good once and for ten minutes.
    User POST "/api/auth/links" CreateLink -> Issued {}
    /// Revokes the credential that it is called with.
    User POST "/api/auth/sign-out" SignOut -> () {}
    /// Says who the caller is.
    User GET "/api/me" Me -> Identity {}
    /// Lists the caller's tokens and signed-in browsers.
    User GET "/api/tokens" ListTokens -> Vec<Token> {}
    /// Makes a token.
    User POST "/api/tokens" CreateToken -> Issued { pub name: String }
    /// Revokes a token, and closes what is open under it.
    User DELETE "/api/tokens/{id}" RevokeToken -> () { pub id: String }

    /// Makes a join token, good once and for an hour.
    User POST "/api/runtime/join-tokens" CreateJoinToken -> Issued {}
    /// Lists the caller's nodes.
    User GET "/api/runtime/nodes" ListNodes -> Vec<Node> {}
    /// Gives a node no new sessions, or with `undo` gives it some again.
    User POST "/api/runtime/nodes/{node_id}/drain" DrainNode -> () { pub node_id: String, pub undo: Option<bool> }
    /// Replaces a node's attach secret, which closes its attachments.
    User POST "/api/runtime/nodes/{node_id}/rotate-secret" RotateSecret -> () { pub node_id: String }
    /// Revokes a node. Its sessions' history stays.
    User DELETE "/api/runtime/nodes/{node_id}" RemoveNode -> () { pub node_id: String }
    /// A node's link (WebSocket).
    Node GET "/api/runtime/link" OpenNodeLink -> Raw {}
    /// What a session that the node starts itself is given. Fails if there is no such domain.
    Node GET "/api/runtime/provisions" Provide -> Provisions { pub domain: Option<String>, pub profile: Option<String> }

    /// Makes a ticket to attach with, good once and for a minute.
    User POST "/api/runtime/nodes/{node_id}/agents/{agent_id}/tickets" CreateTicket -> Issued {
        pub node_id: String,
        pub agent_id: String,
    }
    /// Attaches to a session (WebSocket).
    Viewer GET "/api/runtime/nodes/{node_id}/agents/{agent_id}/attach" Attach -> Raw {
        pub node_id: String,
        /// The session.
        pub agent_id: String,
        pub ticket: Option<String>,
        /// Start after this, in place of 200 events back.
        pub cursor: Option<String>,
        /// Start this many turns back.
        pub turns: Option<u32>,
        /// Send every event as it is stored, in place of updates.
        pub batches: Option<bool>,
        /// Send the parts of the dashboard's page.
        pub html: Option<bool>,
    }
    /// ACP's own transport (WebSocket).
    User GET "/acp" OpenAcp -> Raw {
        /// The agent of new sessions.
        pub agent: Option<String>,
        /// Their node.
        pub node: Option<String>,
        /// The one session that `session/new` joins, in place of making another.
        pub session: Option<String>,
    }

    /// Starts a session on a node, or rejoins the one of that title there.
    User POST "/api/ai/sessions" CreateSession -> Created {
        /// The agent.
        pub runtime_kind: String,
        /// `ais_` and 16 hex digits. With it, and the node, the request can be repeated.
        pub id: Option<String>,
        pub title: Option<String>,
        /// By default, the least loaded of those that have the labels and offer the agent.
        pub node: Option<String>,
        pub labels: Option<BTreeMap<String, String>>,
        pub workspace_path: Option<String>,
        pub domain: Option<String>,
        /// By default the active one.
        pub profile: Option<String>,
        pub model: Option<String>,
        /// approve-all, approve-reads or deny-all.
        #[schemars(with = "Option<String>")]
        pub permissions: Option<Mode>,
        pub policy: Option<Value>,
        /// The first prompt.
        pub message: Option<String>,
        /// For `custom`: the program and its arguments.
        pub command: Option<Vec<String>>,
        /// For `custom`: give it a terminal, in place of speaking ACP.
        pub pty: Option<bool>,
        /// For `zellij`. By default the one that is running, or the one called `title`.
        pub zellij_session: Option<String>,
        /// For `zellij`: this pane alone, such as `terminal_3`.
        pub pane: Option<String>,
    }
    /// Lists open sessions, newest first.
    User GET "/api/ai/sessions" ListSessions -> Vec<Session> {
        /// Those that have ended too.
        pub all: Option<bool>,
        /// By default 100, and at most 1000, as on every list.
        pub limit: Option<u32>,
        pub offset: Option<u32>,
    }
    /// Describes a session.
    User GET "/api/ai/sessions/{id}" GetSession -> Detail { pub id: String }
    /// Queues a turn, and answers once it is on the node's disk.
    User POST "/api/ai/sessions/{id}/turns" SendTurn -> Done {
        pub id: String,
        pub message: Option<String>,
        /// ACP content blocks, after the message.
        pub content: Option<Vec<Value>>,
        /// With it, the request can be repeated and the turn still runs once.
        pub turn_id: Option<String>,
        /// Into the running turn, if the agent offers that.
        pub steer: Option<bool>,
        #[schemars(with = "Option<String>")]
        pub permissions: Option<Mode>,
        pub policy: Option<Value>,
    }
    /// Cancels a turn; by default the running one.
    User POST "/api/ai/sessions/{id}/cancel" CancelTurn -> Done { pub id: String, pub turn_id: Option<String> }
    /// Ends a session for good.
    User POST "/api/ai/sessions/{id}/stop" StopSession -> Done { pub id: String }
    /// Sets one of the agent's config options, such as `mode` or `model`.
    User POST "/api/ai/sessions/{id}/settings" SetOption -> Done { pub id: String, pub key: String, pub value: String }
    /// Types at a session's terminal, or resizes it. It must not be repeated after a failure.
    User POST "/api/ai/sessions/{id}/input" SendInput -> Done {
        pub id: String,
        /// Bytes, in base64.
        pub keys: Option<String>,
        pub size: Option<crate::terminal::Size>,
    }
    /// Lists a session's runs, newest first.
    User GET "/api/ai/sessions/{id}/runs" ListRuns -> Vec<Run> {
        pub id: String,
        /// Only those whose ids start with this.
        pub prefix: Option<String>,
        pub limit: Option<u32>,
        pub offset: Option<u32>,
    }
    /// A session's events (SSE), from the start or after `Last-Event-ID`.
    User GET "/api/ai/sessions/{id}/stream" StreamSession -> Raw {
        pub id: String,
        /// As `Last-Event-ID`, which wins.
        pub after_id: Option<String>,
    }
    /// A session's events as they are stored (WebSocket). It needs no node, and takes no input.
    User GET "/api/ai/sessions/{id}/follow" Follow -> Raw {
        pub id: String,
        pub cursor: Option<String>,
        /// Start this many turns back.
        pub turns: Option<u32>,
        /// Send the parts of the dashboard's page.
        pub html: Option<bool>,
    }
    /// Tokens and cost by UTC day and agent.
    User GET "/api/usage" Usage -> Vec<DailySpend> {
        /// By default 30.
        pub days: Option<u16>,
    }

    /// Lists the permission questions and governance requests that wait, oldest first.
    User GET "/api/approvals" ListApprovals -> Vec<Approval> { pub session: Option<String> }
    /// Allows what one asks.
    User POST "/api/approvals/{id}/approve" Approve -> Approval {
        pub id: String,
        /// Another of the agent's options than "this once".
        pub option: Option<String>,
        pub note: Option<String>,
    }
    /// Refuses it.
    User POST "/api/approvals/{id}/reject" Reject -> Approval { pub id: String, pub note: Option<String> }

    /// Lists the caller's profiles.
    User GET "/api/me/profiles" ListProfiles -> Vec<ProfileEntry> {}
    /// Gives a profile.
    User GET "/api/me/profiles/{name}" GetProfile -> Profile { pub name: String }
    /// Deletes a profile. Sessions that have it keep it.
    User DELETE "/api/me/profiles/{name}" DeleteProfile -> () { pub name: String }
    /// Makes a profile the one that new sessions get, or with `undo` leaves them none.
    User POST "/api/me/profiles/{name}/activate" ActivateProfile -> () { pub name: String, pub undo: Option<bool> }

    /// Lists the caller's domains.
    User GET "/api/domains" ListDomains -> Vec<Domain> {}
    /// Gives a domain.
    User GET "/api/domains/{name}" GetDomain -> Domain { pub name: String }
    /// Makes a domain, or changes its context.
    User PUT "/api/domains/{name}" PutDomain -> Domain { pub name: String, pub context: Option<String> }

    /// Lists tasks, by priority and then oldest first.
    User GET "/api/tasks" ListTasks -> Vec<Task> {
        pub domain: Option<String>,
        pub status: Option<String>,
        pub limit: Option<u32>,
        pub offset: Option<u32>,
    }
    /// Makes a task for agents to claim.
    User POST "/api/tasks" AddTask -> Task {
        pub domain: Option<String>,
        pub title: String,
        pub description: Option<String>,
        pub priority: Option<i32>,
    }
    /// Withdraws a task that is not finished.
    User POST "/api/tasks/{id}/cancel" CancelTask -> Task { pub id: String }
    /// Lists artifacts, newest first.
    User GET "/api/artifacts" ListArtifacts -> Vec<Artifact> {
        pub domain: Option<String>,
        pub limit: Option<u32>,
        pub offset: Option<u32>,
    }
    /// An artifact's bytes, as a download.
    User GET "/api/artifacts/{id}" Download -> Raw { pub id: String }
    /// Deletes an artifact.
    User DELETE "/api/artifacts/{id}" DeleteArtifact -> () { pub id: String }
    /// The audit log, newest first.
    User GET "/api/audit" ListAudit -> Vec<AuditEntry> { pub limit: Option<u32>, pub offset: Option<u32> }

    /// Calls one of an agent's MCP tools.
    Agent POST "/api/mcp/call" CallTool -> Value { pub tool: String, pub args: Value }
}

/// Makes a node of the join token's owner. If it has the name of one, it takes that one's place,
/// with a new token and a new attach secret.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RegisterNode {
    pub node_name: String,
    pub bootstrap_token: String,
    /// Tells a machine from another of the same name.
    #[serde(default)]
    pub machine_id: String,
    #[serde(default)]
    pub hostname: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

route!(Public POST "/api/runtime/nodes/register" RegisterNode -> Registration);
route!(User PUT "/api/me/profiles/{name}" Profile -> ());
