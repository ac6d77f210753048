use std::fs;
use std::path::{Path, PathBuf};

use super::places::{AGENTS, Agent, SCOPES};
use super::{TEXT, check_id, with_usage, wizard};
use crate::console;

/// What the command line says.
#[derive(Default)]
pub(super) struct Wishes {
    pub(super) agent: Option<Agent>,
    pub(super) scope: Option<&'static str>,
    pub(super) force: bool,
}

/// One folder to write, and the `agent/scope` pairs that it serves.
pub(super) struct Destination {
    pub(super) folder: PathBuf,
    pub(super) serves: Vec<String>,
}

pub(super) fn run(words: &[&str]) -> Result<(), String> {
    let wishes = read(words)?;
    let (destinations, force) = match (wishes.agent, wishes.scope) {
        (Some(agent), Some(scope)) => (destinations(&[agent], &[scope])?, wishes.force),
        _ => towline_process::local::on_terminal(|| wizard::ask(&wishes))
            .map_err(|_| with_usage("Missing required flags."))??,
    };
    // All are checked first, so that a refusal leaves nothing half done.
    if let Some(taken) =
        destinations.iter().find(|to| !force && to.folder.symlink_metadata().is_ok())
    {
        return Err(format!("Destination already exists: {}", taken.folder.display()));
    }
    for Destination { folder, serves } in destinations {
        write(&folder).map_err(|error| format!("Cannot write {}: {error}", folder.display()))?;
        console::eprint(&format!(
            "Installed {} to {} ({})\n",
            super::ID,
            folder.display(),
            serves.join(", ")
        ));
    }
    Ok(())
}

/// Agents that share a folder share a copy.
pub(super) fn destinations(agents: &[Agent], scopes: &[&str]) -> Result<Vec<Destination>, String> {
    let mut all: Vec<Destination> = Vec::new();
    for (agent, scope) in
        agents.iter().flat_map(|agent| scopes.iter().map(move |scope| (agent, scope)))
    {
        let (folder, pair) = (agent.destination(scope)?, format!("{}/{scope}", agent.name));
        match all.iter_mut().find(|known| known.folder == folder) {
            Some(known) => known.serves.push(pair),
            None => all.push(Destination { folder, serves: vec![pair] }),
        }
    }
    Ok(all)
}

fn write(folder: &Path) -> std::io::Result<()> {
    match folder.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(folder)?,
        Ok(_) => fs::remove_file(folder)?,
        Err(_) => {}
    }
    fs::create_dir_all(folder)?;
    fs::write(folder.join("SKILL.md"), TEXT)
}

fn read(words: &[&str]) -> Result<Wishes, String> {
    let (ids, flags) =
        words.split_at(words.iter().take_while(|word| !word.starts_with('-')).count());
    ids.iter()
        .flat_map(|ids| ids.split(','))
        .map(str::trim)
        .filter(|id| !id.is_empty())
        .try_for_each(check_id)?;
    let (mut agent, mut scope, mut force) = (None, None, false);
    let mut flags = flags.iter().copied();
    while let Some(flag) = flags.next() {
        let slot = match flag {
            "--agent" => &mut agent,
            "--scope" => &mut scope,
            "--force" => {
                force = true;
                continue;
            }
            _ if flag.starts_with('-') => return Err(format!("Unknown option: {flag}")),
            _ => return Err("PATH cannot be used when install input is preset.".into()),
        };
        let value = flags.next().filter(|value| !value.starts_with('-'));
        let value = value.ok_or_else(|| format!("Missing value for {flag}."))?;
        if slot.replace(value).is_some() {
            return Err(format!("Only one {flag} flag is allowed."));
        }
        if value.contains(',') {
            return Err(format!(
                "Only one value is allowed for {flag}. Comma-separated values are not supported."
            ));
        }
    }
    let agent = agent.map(|name| {
        AGENTS.into_iter().find(|a| a.name == name).ok_or(format!("Unsupported agent: {name}"))
    });
    let scope = scope.map(|name| {
        SCOPES.into_iter().find(|s| *s == name).ok_or(format!("Unsupported scope: {name}"))
    });
    Ok(Wishes { agent: agent.transpose()?, scope: scope.transpose()?, force })
}
