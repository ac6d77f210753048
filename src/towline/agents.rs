//! `agents list`, `install` and `models`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use towline_acp::catalogue::{AGENTS, AgentCommand, Known, command};
use towline_acp::{STEERING, Selector, Session};
use towline_model::Failure;
use towline_session::config::Config;
use towline_session::{Limits, Observer, Program, sample_session};

use super::args::Agents;
use super::show::{self, Tone};
use super::{Context, notice, patiently, unless_interrupted};

/// Whether an agent can be started.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Presence {
    Installed,
    /// It is fetched or looked up at each start.
    Npx,
    Missing,
}

#[derive(Serialize)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) status: Presence,
    installed: bool,
    version: Option<String>,
    pub(super) configured: bool,
    /// `towline agents install` can fetch it.
    pub(super) installable: bool,
    pub(super) command: String,
}

pub(super) async fn run(context: &Context, command: Option<Agents>) -> Result<u8, Failure> {
    match command.unwrap_or(Agents::List) {
        Agents::List => list(context),
        Agents::Install { agents } => install(context, &agents).await,
        Agents::Models { agent } => {
            let opened = patiently("asking the agent", open(context, agent.as_deref())).await?;
            unless_interrupted(opened, |(name, session)| offers(context, &name, &session))
        }
    }
}

pub(super) fn entries(context: &Context, config: &Config) -> Vec<Entry> {
    let home = &context.host.home;
    let built_in = AGENTS.iter().map(|known| known.name).chain([Program::DEMO]);
    let names = config
        .agents
        .keys()
        .map(|name| &**name)
        .chain(built_in.filter(|name| !config.agents.contains_key(*name)));
    let entries = names.filter_map(|name| {
        let agent: AgentCommand = config.agent_named(name, &context.host.program)?;
        let (words, configured) =
            (home.startable(&agent).words().unwrap_or_default(), config.agents.contains_key(name));
        let known = Known::named(name).filter(|_| !configured);
        let status = match words.first().filter(|program| which::which(program).is_ok()) {
            None => Presence::Missing,
            Some(program) if program == "npx" => Presence::Npx,
            Some(_) => Presence::Installed,
        };
        Some(Entry {
            name: name.to_owned(),
            status,
            installed: status == Presence::Installed,
            version: known.and_then(|known| home.adapter(known)).map(|adapter| adapter.version),
            configured,
            installable: known.is_some_and(|known| known.package().is_some()),
            command: command::join(&words),
        })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.status);
    entries
}

fn list(context: &Context) -> Result<u8, Failure> {
    let (entries, paint) =
        (entries(context, &Config::load(&context.host.home, &context.here)?), context.paint);
    context.answer(&entries, || {
        let rows = entries.iter().map(|entry| {
            let (tone, status) = match entry.status {
                Presence::Installed => {
                    (Tone::Green, format!("installed {}", entry.version.as_deref().unwrap_or("")))
                }
                Presence::Npx => (Tone::Yellow, "through npx".into()),
                Presence::Missing => (Tone::Dim, "missing".into()),
            };
            [
                paint.line(Tone::Plain, &entry.name),
                paint.line(tone, status.trim_end()),
                paint.line(Tone::Dim, &entry.command),
            ]
        });
        show::table(paint, ["AGENT", "STATUS", "COMMAND"], rows)
    })
}

async fn install(context: &Context, names: &[String]) -> Result<u8, Failure> {
    let unknown = |name| {
        Failure::usage(format_args!("{name} is no built-in agent; `towline agents` lists them"))
    };
    let wanted: Vec<_> = names
        .iter()
        .map(|name| Known::named(name).ok_or_else(|| unknown(name)))
        .collect::<Result<_, _>>()?;
    let installing = async {
        let mut installed = Vec::new();
        for known in wanted {
            installed.push((known.name, context.host.home.install_adapter(known).await?));
        }
        Ok(installed)
    };
    unless_interrupted(
        patiently(&format!("installing {}", names.join(", ")), installing).await?,
        |installed| {
            let config = context.host.config()?;
            for (name, _) in installed.iter().filter(|(name, _)| config.agents.contains_key(*name))
            {
                notice(format_args!(
                    "the config has an agent called {name}, which is started in its place"
                ));
            }
            let json = installed.iter().map(|(name, adapter)| json!({"name": name, "version": adapter.version, "program": adapter.program}));
            context.answer(&json.collect::<Vec<_>>(), || {
                let line = |(name, adapter): &(&str, towline_session::Adapter)| {
                    context
                        .paint
                        .line(Tone::Plain, &format!("installed {name} {}", adapter.version))
                        + "\n"
                };
                installed.iter().map(line).collect()
            })
        },
    )
}

struct Notices;

impl towline_acp::wire::Tap for Notices {}

impl Observer for Notices {
    fn notice(&self, text: &str) {
        notice(text);
    }
}

/// Starts the agent, opens a session with it, and stops it again.
pub(super) async fn open(
    context: &Context,
    agent: Option<&str>,
) -> Result<(String, Session), Failure> {
    let (name, plan) = Limits::NONE.plan_new(&context.host, agent, &context.here)?;
    Ok((name, sample_session(&plan.spec.setup, Arc::new(Notices)).await?))
}

fn offers(context: &Context, name: &str, session: &Session) -> Result<u8, Failure> {
    let (settings, agent, paint) = (session.settings(), session.client().agent(), context.paint);
    let shown = ["model", "mode"].map(|what| settings.control(what).map(|option| option.id));
    let mut others = settings.config_options();
    others.retain(|option| !shown.contains(&Some(option.id.clone())));
    let effort =
        others.iter().position(|option| option.category.as_deref() == Some("thought_level"));
    let efforts = effort.map(|at| others.remove(at).values);
    let main = [("models", settings.models()), ("modes", settings.modes()), ("efforts", efforts)];
    let abilities = [
        ("load", "session/load"),
        ("resume", "session/resume"),
        ("fork", "session/fork"),
        ("steer", STEERING),
    ];
    let abilities: Vec<_> = abilities
        .into_iter()
        .filter(|(_, method)| agent.offers(method))
        .map(|(word, _)| word)
        .collect();

    let choices = |selector: &Selector| -> Value {
        let current = |id| selector.current.as_ref() == Some(id);
        selector
            .offers
            .iter()
            .map(|offer| json!({"id": offer.id, "name": offer.name, "current": current(&offer.id)}))
            .collect()
    };
    let mut json = json!({"agent": name, "abilities": abilities});
    for (what, selector) in &main {
        json[what] = selector.as_ref().map_or(json!([]), choices);
    }
    json["options"] = others.iter().map(|o| json!({"id": o.id, "name": o.name, "current": o.values.current, "choices": choices(&o.values)})).collect();
    context.answer(&json, || {
        let mut text = paint.line(Tone::Bold, name)
            + &paint.line(Tone::Dim, &format!("  can: {}", abilities.join(", ")))
            + "\n";
        let main = main.iter().filter_map(|(what, selector)| Some((*what, selector.as_ref()?)));
        for (what, Selector { current, offers }) in
            main.chain(others.iter().map(|option| (&*option.id, &option.values)))
        {
            let value = current.as_deref().filter(|_| offers.is_empty()).unwrap_or_default();
            text.extend([
                "\n",
                &paint.line(Tone::Bold, what),
                &paint.line(Tone::Plain, format!(": {value}").trim_end()),
                "\n",
            ]);
            for offer in offers {
                let mark = if current.as_ref() == Some(&offer.id) { "* " } else { "  " };
                let about = if offer.name == offer.id {
                    String::new()
                } else {
                    format!("  {}", offer.name)
                };
                text.extend([
                    mark,
                    &paint.line(Tone::Plain, &offer.id),
                    &paint.line(Tone::Dim, &about),
                    "\n",
                ]);
            }
        }
        text
    })
}
