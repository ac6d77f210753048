//! Asks for what `--skill install` was not told.

use std::io;

use super::install::{Destination, Wishes, destinations};
use super::places::{AGENTS, SCOPES};

/// Where to install, and whether to replace what is there.
type Plan = (Vec<Destination>, bool);

pub(super) fn ask(wishes: &Wishes) -> Result<Plan, String> {
    match questions(wishes) {
        Ok(Some(plan)) => Ok(plan),
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error.to_string()),
        Ok(None) | Err(_) => Err("Install cancelled.".into()),
    }
}

fn questions(wishes: &Wishes) -> io::Result<Option<Plan>> {
    cliclack::intro("Install the acpx skill")?;
    let agents = match wishes.agent {
        Some(agent) => vec![agent],
        None => {
            let items = AGENTS.map(|agent| (agent, agent.name, ""));
            cliclack::multiselect("For which agents? Space picks, Enter goes on")
                .items(&items)
                .interact()?
        }
    };
    let hints = ["this repository", "all your projects", "this directory"];
    let possible =
        SCOPES.into_iter().zip(hints).filter(|(scope, _)| agents.iter().all(|a| a.supports(scope)));
    let items: Vec<_> = possible.map(|(scope, hint)| (scope, scope, hint)).collect();
    let scopes = match items[..] {
        [(only, ..)] => vec![only],
        _ => cliclack::multiselect("Where?")
            .items(&items)
            .initial_values(wishes.scope.into_iter().collect())
            .interact()?,
    };
    let force = cliclack::confirm("Replace a copy that is already there?")
        .initial_value(wishes.force)
        .interact()?;
    let destinations = destinations(&agents, &scopes).map_err(io::Error::other)?;
    let lines =
        destinations.iter().map(|to| format!("{} ({})", to.folder.display(), to.serves.join(", ")));
    cliclack::note(
        "It will go to",
        crate::console::harmless(&lines.collect::<Vec<_>>().join("\n")),
    )?;
    Ok(cliclack::confirm("Install it?")
        .initial_value(true)
        .interact()?
        .then_some((destinations, force)))
}
