//! This machine as a tower's node: who it is there, and what it lets the tower do here.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_acp::{Action, Mode};
use towline_model::api::{Address, Offer, Profile, rules};
use towline_model::runtime::{CUSTOM, ZELLIJ};
use towline_model::{Code, Failure};

use crate::store::{At, StoreError};
use crate::{Home, Host, Limits, read_json, text_file, write_json};

/// What joining a tower gave this machine.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    /// The tower.
    pub tower: Address,
    /// The node's id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its token.
    pub token: String,
}

/// `~/.acpx/node.json`: what a tower may start here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Allowance {
    /// By name. `*` is all in the catalogue and the config, but not `custom` or `zellij`, which run anything.
    pub agents: Vec<String>,
    /// These, and what is under them.
    pub directories: Vec<PathBuf>,
    /// The loosest mode that the tower or a profile may choose.
    pub permissions: Mode,
    /// A profile may bring programs as MCP servers, and config files, which can hold hooks.
    pub profile_commands: bool,
}

impl Home {
    fn node_file(&self, name: &str) -> PathBuf {
        self.own("node").join(name)
    }

    /// `None` if this machine has joined no tower.
    pub fn membership(&self) -> Result<Option<Membership>, StoreError> {
        read_json(&self.node_file("membership.json"))
    }

    /// Makes this machine that node.
    pub fn join(&self, membership: &Membership, attach_secret: &str) -> Result<(), StoreError> {
        self.save_attach_secret(attach_secret)?;
        write_json(&self.node_file("membership.json"), membership)
    }

    /// Makes it none.
    pub fn leave(&self) -> Result<(), StoreError> {
        let paths =
            ["membership.json", "secret.json", "profile.json"].map(|name| self.node_file(name));
        paths.iter().try_for_each(|path| std::fs::remove_file(path).if_present(path).map(drop))
    }

    /// Empty if there is none, in which case the tower gives the node another.
    pub fn attach_secret(&self) -> String {
        read_json(&self.node_file("secret.json")).ok().flatten().unwrap_or_default()
    }

    /// Keeps the one that the tower gave.
    pub fn save_attach_secret(&self, secret: &str) -> Result<(), StoreError> {
        write_json(&self.node_file("secret.json"), &secret)
    }

    /// Tells this machine from another of the same name. It is made the first time.
    pub fn machine_id(&self) -> Result<String, StoreError> {
        let path = self.node_file("machine");
        crate::create_private(&path, uuid::Uuid::new_v4().to_string().as_bytes()).at(&path)?;
        std::fs::read_to_string(&path).at(&path)
    }

    /// The owner's active profile as it was last fetched, for when the tower is out of reach.
    pub fn last_profile(&self) -> Result<Option<Profile>, StoreError> {
        Ok(read_json(&self.node_file("profile.json"))?.flatten())
    }

    /// Keeps that.
    pub fn save_last_profile(&self, profile: Option<&Profile>) -> Result<(), StoreError> {
        let unchanged = self.last_profile().is_ok_and(|last| last.as_ref() == profile);
        if unchanged { Ok(()) } else { write_json(&self.node_file("profile.json"), &profile) }
    }

    /// Where the [`Allowance`] is.
    pub fn allowance_file(&self) -> PathBuf {
        self.config().with_file_name("node.json")
    }

    /// With no file, nothing is allowed, unless the tower is this user's own on this machine.
    pub fn allowance(&self, membership: &Membership) -> Result<Allowance, Failure> {
        let (path, home) = (self.allowance_file(), self.user_home());
        let Some(text) = text_file::read_settings(&path).if_present(&path)? else {
            let (agents, directories) =
                (["*", CUSTOM, ZELLIJ].map(Into::into).into(), vec![home.into(), "/".into()]);
            let all = Allowance {
                agents,
                directories,
                permissions: Mode::ApproveAll,
                profile_commands: true,
            };
            return Ok(if membership.tower.local { all } else { Allowance::default() });
        };
        let invalid = |problem: &dyn std::fmt::Display| {
            Failure::runtime(format_args!("Invalid {}: {problem}", path.display()))
        };
        let mut allowance: Allowance =
            serde_json::from_str(&text).map_err(|problem| invalid(&problem))?;
        for directory in &mut allowance.directories {
            *directory = self
                .expand(directory)
                .ok_or_else(|| invalid(&format_args!("{} is not absolute", directory.display())))?;
        }
        Ok(allowance)
    }

    fn expand(&self, path: &Path) -> Option<PathBuf> {
        path.strip_prefix("~")
            .map(|rest| self.user_home().join(rest))
            .ok()
            .or(path.is_absolute().then(|| path.into()))
    }
}

pub(crate) fn not_allowed(what: impl std::fmt::Display, key: &str) -> Failure {
    let message = format!(
        "This node does not let its tower {what}; `{key}` in ~/.acpx/node.json there sets that"
    );
    Failure::new(Code::PermissionDenied, message).with_detail("NODE_LIMIT")
}

impl Allowance {
    /// For the tower's orders.
    pub fn limits(&self) -> Limits {
        Limits {
            mode: self.permissions,
            any_command: false,
            set_by: "`permissions` in the node's ~/.acpx/node.json",
        }
    }

    /// What the tower is told, so that it can choose among nodes.
    pub fn offer(&self, host: &Host) -> Result<Offer, Failure> {
        let mut agents: Vec<String> = self
            .agents
            .iter()
            .filter(|name| *name != "*")
            .map(|name| name.trim().to_lowercase())
            .collect();
        if agents.len() < self.agents.len() {
            let built_in = towline_acp::catalogue::AGENTS
                .iter()
                .map(|known| known.name)
                .chain([crate::Program::DEMO]);
            let configured = host
                .config()?
                .agents
                .into_keys()
                .filter(|name| ![CUSTOM, ZELLIJ].contains(&&**name));
            agents.extend(configured.chain(built_in.map(str::to_owned)));
        }
        let directories = self
            .directories
            .iter()
            .map(|directory| directory.to_string_lossy().into_owned())
            .collect();
        Ok(Offer { agents: towline_model::tool::distinct(agents.into_iter()), directories })
    }

    /// Where a session that the tower asks for works, with links resolved.
    pub fn admit(&self, host: &Host, agent: &str, cwd: Option<&str>) -> Result<PathBuf, Failure> {
        if !self.offer(host)?.agents.iter().any(|offered| offered == agent) {
            return Err(not_allowed(format_args!("start {agent:?}"), "agents"));
        }
        let usual = self
            .directories
            .first()
            .ok_or_else(|| not_allowed("work in any directory", "directories"))?;
        let wanted = cwd.map_or(usual.clone(), |cwd| {
            host.home.expand(cwd.as_ref()).unwrap_or_else(|| usual.join(cwd))
        });
        // One answer for both, so that the tower learns nothing of what is outside.
        let refusal = || {
            not_allowed(
                format_args!("work in {}, or there is no such directory", wanted.display()),
                "directories",
            )
        };
        let real = wanted.canonicalize().map_err(|_| refusal())?;
        let allowed = self
            .directories
            .iter()
            .flat_map(|directory| directory.canonicalize())
            .any(|root| real.starts_with(root));
        if allowed && real.is_dir() { Ok(real) } else { Err(refusal()) }
    }

    /// A profile comes from the tower, whoever starts the session.
    pub fn admit_profile(&self, profile: &Profile) -> Result<(), Failure> {
        profile.check()?;
        let servers = crate::config::mcp_servers(&profile.mcp_servers.clone().into())?;
        let runs_something = !profile.files.is_empty()
            || servers
                .iter()
                .any(|server| matches!(server, towline_acp::schema::McpServer::Stdio(_)));
        if runs_something && !self.profile_commands {
            return Err(not_allowed(
                format_args!("bring the commands or config files of profile {}", profile.name),
                "profileCommands",
            ));
        }
        let approves = profile.permissions == Some(Mode::ApproveAll)
            || rules(profile.policy.as_ref())?.is_some_and(|rules| rules.can(Action::Approve));
        if approves && self.permissions != Mode::ApproveAll {
            return Err(not_allowed(
                format_args!("approve what profile {} does", profile.name),
                "permissions",
            ));
        }
        Ok(())
    }
}
