//! What a tower keeps and answers with. Times are UTC, as RFC 3339.
#![expect(
    missing_docs,
    reason = "the comments are the API's descriptions, and most fields need none"
)]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_acp::{Mode, Rules};

use crate::{Failure, Spend, Standing, Status};

macro_rules! records {
    ($($(#[$about:meta])* $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        $(#[$about])*
        pub struct $name { $($fields)* }
    )*};
}

records! {
    Identity {
        pub user: String,
        /// The tower's release.
        pub version: String,
    }

    /// A credential that has just been made. It is never shown again.
    Issued {
        pub id: String,
        pub token: String,
        pub expires_at: Option<String>,
    }

    Token {
        pub id: String,
        pub name: String,
        pub created_at: String,
        pub expires_at: Option<String>,
    }

    /// What a node's own config lets the tower start.
    Offer {
        /// Agents by name.
        pub agents: Vec<String>,
        /// The first is where a session works unless it says otherwise.
        pub directories: Vec<String>,
    }

    Node {
        pub id: String,
        pub name: String,
        pub hostname: String,
        pub labels: BTreeMap<String, String>,
        pub version: String,
        pub offer: Offer,
        pub online: bool,
        /// It is given no new sessions.
        pub draining: bool,
        /// How many of its sessions are open.
        pub sessions: u64,
        pub last_seen_at: Option<String>,
    }

    Registration {
        pub node: Node,
        pub node_token: String,
        pub attach_secret: String,
    }

    /// An AgentSession. It keeps its id whatever is restarted.
    Session {
        pub id: String,
        /// Its id on its node.
        pub record_id: String,
        pub title: Option<String>,
        pub runtime_kind: String,
        pub workspace_path: String,
        pub domain: String,
        pub profile: Option<String>,
        pub node_id: String,
        pub node_name: String,
        /// Without this, `status` is the last that was heard.
        pub node_online: bool,
        pub status: Status,
        /// Whether its agent is restarted when it dies.
        pub supervised: bool,
        /// Its program has a terminal, and speaks no ACP.
        pub terminal: bool,
        pub spend: Spend,
        pub created_at: String,
        pub last_event_at: String,
        pub ended_at: Option<String>,
    }

    /// A session, with its questions and its queue.
    Detail {
        pub session: Session,
        pub standing: Standing,
        /// The end of the history that the tower has.
        pub cursor: String,
        /// `standing` is that at `cursor`, and not an earlier or a later one.
        pub settled: bool,
    }

    Created {
        pub id: String,
        pub node_id: String,
        /// Of the first prompt.
        pub turn: Option<String>,
        pub notices: Vec<String>,
    }

    /// An AgentRun: one turn, or one claim of a task.
    Run {
        pub id: String,
        pub session: String,
        /// The task, if it is a claim.
        pub task: Option<String>,
        /// queued, running, completed, cancelled or failed; for a claim also released or expired.
        pub status: String,
        pub stop_reason: Option<String>,
        pub error: Option<String>,
        /// For a claim, that of the turns during it.
        pub spend: Spend,
        /// Just before a turn's first event.
        pub cursor: Option<String>,
        pub created_at: String,
        pub started_at: Option<String>,
        pub ended_at: Option<String>,
    }

    /// One day's turns of one agent.
    DailySpend {
        pub day: String,
        pub agent: String,
        pub spend: Spend,
    }

    Domain {
        pub name: String,
        pub context: String,
    }

    Task {
        pub id: String,
        pub domain: String,
        pub title: String,
        pub description: String,
        /// Higher comes first.
        pub priority: i32,
        /// open, claimed, completed, failed or cancelled.
        pub status: String,
        /// The session that holds or finished it.
        pub holder: Option<String>,
        /// The holder's run.
        pub run: Option<String>,
        pub lease_expires_at: Option<String>,
        pub progress: Option<String>,
        pub result: Option<String>,
        pub created_by: String,
        pub created_at: String,
    }

    Artifact {
        pub id: String,
        pub domain: String,
        pub name: String,
        pub media_type: String,
        pub size: u64,
        pub sha256: String,
        pub task: Option<String>,
        pub session: String,
        pub created_at: String,
    }

    /// An agent's request for its owner's leave to do something.
    Petition {
        pub id: String,
        pub session: String,
        pub domain: String,
        pub action: String,
        pub reason: String,
        /// pending, approved, rejected or expired.
        pub status: String,
        pub note: Option<String>,
        pub created_at: String,
        pub expires_at: String,
        pub decided_at: Option<String>,
    }

    AuditEntry {
        pub time: String,
        /// `user:NAME`, `node:ID` or `agent:SESSION`, as the tower knows them.
        pub actor: String,
        /// What an agent reported starts `reported:`.
        pub action: String,
        pub target: String,
        pub detail: String,
    }

    ProfileEntry {
        pub name: String,
        pub active: bool,
    }

    /// What a session that a node starts itself is given.
    Provisions {
        pub profile: Option<Profile>,
        /// Whether the tower has the node's link.
        pub linked: bool,
    }
}

/// How an owner wants their sessions set up.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    /// Given to every agent.
    pub instructions: Option<String>,
    pub model: Option<String>,
    /// approve-all, approve-reads or deny-all.
    #[schemars(with = "Option<String>")]
    pub permissions: Option<Mode>,
    /// Rules, as for `--policy`.
    pub policy: Option<Value>,
    /// As in acpx's config.
    #[serde(alias = "mcpServers", skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<Value>,
    /// Agents' config files by agent and path, such as `codex/config.toml`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

/// Reads a policy that a caller sent.
pub fn rules(policy: Option<&Value>) -> Result<Option<Rules>, Failure> {
    let rules = policy.map(Rules::from_json).transpose();
    rules.map_err(|problem| Failure::usage(format_args!("Invalid policy: {problem}")))
}

/// The reverse of [`rules`].
pub fn policy(rules: &Rules) -> Value {
    let mut policy = serde_json::json!(rules);
    policy
        .as_object_mut()
        .into_iter()
        .for_each(|policy| policy.retain(|_, value| !value.is_null()));
    policy
}

impl Profile {
    /// Both the tower and the node call this, since a node does not take the tower's word.
    pub fn check(&self) -> Result<(), Failure> {
        super::check_name("profile", &self.name)?;
        rules(self.policy.as_ref())?;
        let plain =
            |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['\\', '\0', ':']);
        match self.files.keys().find(|path| !path.contains('/') || !path.split('/').all(plain)) {
            Some(path) => Err(Failure::usage(format_args!(
                "A profile's file must be named AGENT/PATH, such as codex/config.toml, with no `..`; {path:?} is not"
            ))),
            None => Ok(()),
        }
    }
}
