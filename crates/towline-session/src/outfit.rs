//! What a session from `run` has beyond its config: a profile, a home for its agent, a tower.
//!
//! It is kept with the session, and read at each start of its agent, whoever starts that.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use towline_acp::schema::{EnvVariable, McpServer, McpServerStdio};
use towline_model::api::Profile;
use towline_model::credential::agent_token;
use towline_model::tools;

use crate::store::{Files, StoreError};
use crate::{Home, Program, config, read_json, write_json};

/// The default is a session with none of these.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outfit {
    /// As it was when the session was made.
    pub profile: Option<Profile>,
    /// Names the folder of its agent's own home.
    pub instance: Option<String>,
    /// Who it is on a tower.
    pub tie: Option<Tie>,
    /// Its runtime is `custom`.
    pub custom: bool,
}

/// A session's place on a tower.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tie {
    /// Its id there.
    pub id: String,
    /// The node that it is shared as part of. Joining another tower does not take it along.
    pub node: String,
    /// Its domain.
    pub domain: String,
}

impl Outfit {
    /// Set for an agent whose session is on a tower: its id there, the tower's URL, and its token.
    pub const VARIABLES: [&str; 3] = ["TOWLINE_SESSION", "TOWLINE_TOWER", "TOWLINE_AGENT_TOKEN"];

    pub(crate) fn instructions(&self) -> Option<&str> {
        self.profile.as_ref()?.instructions.as_deref().filter(|text| !text.trim().is_empty())
    }

    /// The profile's, and the tower's own.
    pub(crate) fn servers(&self, home: &Home) -> Vec<McpServer> {
        // They were checked when the session was made.
        let listed = self
            .profile
            .iter()
            .flat_map(|profile| config::mcp_servers(&profile.mcp_servers.clone().into()))
            .flatten();
        let ours = self.tie.as_ref().zip(Program::current().ok()).map(|(tie, program)| {
            let server = McpServerStdio::new(tools::SERVER, program.0.with_file_name("towline"));
            let home = EnvVariable::new("HOME", home.user_home().to_string_lossy());
            McpServer::Stdio(server.args(vec!["mcp".into(), tie.id.clone()]).env(vec![home]))
        });
        listed.chain(ours).collect()
    }

    /// Derived from the node's secret as it is now.
    pub(crate) fn tower_variables(&self, home: &Home) -> Vec<(&'static str, OsString)> {
        let membership = self.tie.as_ref().and_then(|tie| Some((tie, home.membership().ok()??)));
        let Some((tie, membership)) =
            membership.filter(|(tie, membership)| tie.node == membership.id)
        else {
            return Vec::new();
        };
        let values = [
            tie.id.clone(),
            membership.tower.urls.join(","),
            agent_token(&home.attach_secret(), &tie.id),
        ];
        Self::VARIABLES.into_iter().zip(values.map(Into::into)).collect()
    }
}

impl Files {
    fn outfit_path(&self) -> PathBuf {
        self.own("outfit.json")
    }

    /// What the session was given.
    pub fn outfit(&self) -> Result<Outfit, StoreError> {
        Ok(read_json(&self.outfit_path())?.unwrap_or_default())
    }

    pub(crate) fn save_outfit(&self, outfit: &Outfit) -> Result<(), StoreError> {
        if *outfit == Outfit::default() { Ok(()) } else { write_json(&self.outfit_path(), outfit) }
    }

    /// Deletes its agent's home, and its copy of the profile.
    pub(crate) fn discard_outfit(&self) -> Result<(), StoreError> {
        use crate::store::At;
        let outfit = self.outfit()?;
        outfit.discard_instance(self.home());
        outfit.tie.inspect(|tie| self.home().end_sharing(&tie.id));
        std::fs::remove_file(self.outfit_path()).if_present(&self.outfit_path()).map(drop)
    }
}
