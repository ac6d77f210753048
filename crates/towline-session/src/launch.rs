//! What a supervised session keeps, so that any process can start its owner again.
//!
//! It holds the names of the session's secrets, and never their values. It is written only under the
//! session's lock.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use towline_acp::catalogue::AgentCommand;
use towline_model::Failure;

use crate::owner::{Job, OwnerSpec};
use crate::store::{Files, Store, StoreError};
use crate::{FORMAT, lock, read_json, write_json};

/// Variables that say where programs and their settings are, or how they behave.
const PLAIN: [&str; 13] = [
    "PATH",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "OPENCODE_CONFIG",
    "OPENCODE_CONFIG_DIR",
    "OPENCLAW_STATE_DIR",
    "XDG_RUNTIME_DIR",
    "ZELLIJ_SOCKET_DIR",
    "INITIAL_AGENT_MODE",
    "ACPX_TRUST_PROJECT",
];
/// The ends of the names of variables that hold a credential, or say where one is sent.
const SECRET_ENDINGS: [&str; 7] =
    ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD", "_CREDENTIALS", "_KEY_ID", "_BASE_URL"];

/// How a supervised session was started.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Launch {
    format: u32,
    pub(crate) record_id: String,
    pub(crate) agent: AgentCommand,
    pub(crate) mcp_config: Option<PathBuf>,
    /// What its prompts run under unless they say otherwise.
    pub(crate) job: Job,
    variables: BTreeMap<String, String>,
    secrets: Vec<String>,
    /// Why restarting was given up.
    #[serde(default)]
    pub(crate) failure: Option<String>,
    /// Why its owner could not be started again.
    #[serde(default)]
    pub(crate) obstacle: Option<String>,
}

fn secret_variables() -> impl Iterator<Item = String> {
    let set = std::env::vars_os().filter(|(_, value)| !value.is_empty());
    set.filter_map(|(name, _)| name.into_string().ok()).filter(|name| {
        name.starts_with("ACPX_AUTH_") || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
    })
}

fn secrets(spec: &OwnerSpec) -> Vec<String> {
    let configured = spec.setup.credentials.keys().map(|method| format!("auth.{method}"));
    secret_variables().chain(configured).collect()
}

impl Launch {
    /// Of this process, which is the owner of `spec`.
    pub(crate) fn capture(spec: &OwnerSpec, job: Job) -> Self {
        let value = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        Self {
            format: FORMAT,
            record_id: spec.record_id.clone(),
            agent: spec.setup.agent.clone(),
            mcp_config: spec.mcp_config.clone(),
            job,
            variables: PLAIN.into_iter().filter_map(value).collect(),
            secrets: secrets(spec),
            failure: None,
            obstacle: None,
        }
    }

    pub(crate) fn failed(&self) -> Option<Failure> {
        Some(Failure::runtime(self.failure.as_ref()?).with_detail("SESSION_FAILED"))
    }

    /// For a new owner, which tries afresh.
    pub(crate) fn revived(self) -> Self {
        Self { failure: None, obstacle: None, ..self }
    }

    /// Whether it was started with every project trusted.
    pub(crate) fn trusts_projects(&self) -> bool {
        self.variables.get("ACPX_TRUST_PROJECT").is_some_and(|value| value == "1")
    }

    /// Has the owner of `spec` start as the first did, or says which secrets this process lacks.
    pub(crate) fn apply(&self, spec: &mut OwnerSpec) -> Result<(), Failure> {
        let at_hand = secrets(spec);
        let missing: Vec<&str> = self
            .secrets
            .iter()
            .filter(|name| !at_hand.contains(name))
            .map(|name| &**name)
            .collect();
        if !missing.is_empty() {
            return Err(Failure::runtime(format_args!(
                "Session {} was started with {}, not set here. It waits to be restarted from where \
                 that is set, or without it by `towline run` with its name",
                self.record_id,
                missing.join(", ")
            ))
            .with_detail("SECRETS_MISSING"));
        }
        // Another session's credentials are not for this agent.
        let foreign = secret_variables().filter(|name| !self.secrets.contains(name));
        let plain = PLAIN.map(|name| (name.to_owned(), self.variables.get(name).cloned()));
        spec.environment.extend(foreign.map(|name| (name, None)).chain(plain));
        Ok(())
    }
}

impl Files {
    /// `None` if the session is not supervised.
    pub(crate) fn launch(&self) -> Result<Option<Launch>, StoreError> {
        read_json(&self.launch_path())
    }

    pub(crate) fn save_launch(&self, launch: &Launch) -> Result<(), StoreError> {
        write_json(&self.launch_path(), launch)
    }

    /// Fails if restarting its agent has been given up.
    pub fn check_not_failed(&self) -> Result<(), Failure> {
        self.launch()?.and_then(|launch| launch.failed()).map_or(Ok(()), Err)
    }

    /// Leaves word of why no owner could be started, unless one has been since.
    pub(crate) fn note_obstacle(&self, why: &str) {
        if let Ok(Some(_owning)) = lock::try_take(&self.own("owner.lock"))
            && let Ok(Some(launch)) = self.launch()
        {
            let _ = self.save_launch(&Launch { obstacle: Some(why.to_owned()), ..launch });
        }
    }

    pub(crate) fn end_supervision(&self) {
        // One that stays does no harm, since a closed session is never restarted.
        let _ = fs::remove_file(self.launch_path());
    }
}

impl Store {
    /// Of every supervised session, by the name of its file, unless that is `known`.
    pub(crate) fn launches_but(
        &self,
        known: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (String, Result<Launch, StoreError>)> {
        let listed = fs::read_dir(self.home().own("supervised")).into_iter().flatten().flatten();
        listed.filter_map(move |entry| {
            let name = entry
                .file_name()
                .into_string()
                .ok()
                .filter(|name| name.ends_with(".json") && !known(name))?;
            Some((name, read_json(&entry.path()).transpose()?))
        })
    }
}
