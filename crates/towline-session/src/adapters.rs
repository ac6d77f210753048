//! Adapters that are installed once, so that starting them does not go through `npx`.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_acp::catalogue::{AGENTS, AgentCommand, Known};
use towline_model::Failure;

use crate::store::At;
use crate::{FORMAT, Home, lock, write_private};

/// An installed adapter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adapter {
    format: u32,
    /// What was asked of npm.
    package: String,
    /// What npm gave.
    pub version: String,
    /// Its program.
    pub program: PathBuf,
}

impl Home {
    fn adapter_note(&self, known: &Known) -> PathBuf {
        self.own("agents").join(format!("{}.json", known.name))
    }

    /// `known`'s adapter, if the one that this release asks for is installed.
    pub fn adapter(&self, known: &Known) -> Option<Adapter> {
        let adapter: Adapter =
            serde_json::from_slice(&fs::read(self.adapter_note(known)).ok()?).ok()?;
        (adapter.package == known.package()?.0 && adapter.program.exists()).then_some(adapter)
    }

    /// What to start for `agent`. Its identity stays, and with it its sessions.
    pub fn startable(&self, agent: &AgentCommand) -> AgentCommand {
        let known =
            AGENTS.iter().find(|k| k.identity == agent.identity && agent.argv == Some(k.argv()));
        let direct = known.and_then(|known| {
            let program = self.adapter(known)?.program.into_os_string().into_string().ok()?;
            Some([vec![program], known.package()?.1].concat())
        });
        AgentCommand { identity: agent.identity.clone(), argv: direct.or(agent.argv.clone()) }
    }

    /// Installs or updates `known`'s adapter with npm. A failure leaves an earlier one in use.
    pub async fn install_adapter(&self, known: &Known) -> Result<Adapter, Failure> {
        let Some((package, _)) = known.package() else {
            return Err(Failure::usage(format_args!(
                "{} is not an npm package; install `{}` as its makers describe",
                known.name,
                known.argv()[0]
            )));
        };
        let agents = self.own("agents");
        let _installing = lock::wait(&agents.join(format!("{}.lock", known.name))).await?;
        let staging = tempfile::tempdir_in(&agents).at(&agents)?;
        let mut npm = tokio::process::Command::from(towline_process::command("npm"));
        npm.args(["install", "--no-audit", "--no-fund", "--prefix"])
            .arg(staging.path())
            .arg(package);
        // Not in a checkout, whose `.npmrc` could name another registry.
        npm.current_dir(staging.path()).stdin(Stdio::null()).kill_on_drop(true);
        let ran = npm.output().await.map_err(|error| {
            Failure::runtime(format_args!(
                "Cannot run npm ({error}); install Node.js, which has it"
            ))
        })?;
        if !ran.status.success() {
            let said = String::from_utf8_lossy(&ran.stderr);
            return Err(Failure::runtime(format_args!(
                "npm could not install {package}:\n{}",
                said.trim()
            )));
        }

        let name = package.rfind('@').filter(|at| *at > 0).map_or(package, |at| &package[..at]);
        let manifest = staging.path().join("node_modules").join(name).join("package.json");
        let about: Value = serde_json::from_slice(&fs::read(&manifest).at(&manifest)?)
            .map_err(Failure::runtime)?;
        let short_name = name.rsplit('/').next().unwrap_or(name);
        let programs = about["bin"].as_object().filter(|all| !all.contains_key(short_name));
        let program = programs.and_then(|all| all.keys().next()).map_or(short_name, |first| first);
        let version = about["version"].as_str().unwrap_or_default().to_owned();
        // A folder for each version, since a running agent still loads files from its own.
        let folder = agents.join(format!("{}-{}", known.name, version.replace('/', "-")));
        let program = folder.join("node_modules/.bin").join(program);
        if !program.exists() {
            fs::remove_dir_all(&folder).if_present(&folder)?;
            fs::rename(staging.path(), &folder).at(&folder)?;
        }
        program.metadata().at(&program)?;
        let (adapter, note) = (
            Adapter { format: FORMAT, package: package.into(), version, program },
            self.adapter_note(known),
        );
        write_private(&note, &serde_json::to_vec(&adapter).map_err(Failure::runtime)?).at(&note)?;
        Ok(adapter)
    }
}
