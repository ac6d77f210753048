//! `doctor`

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;
use towline_model::text::inline;
use towline_model::{Failure, State};
use towline_session::config::Config;
use towline_session::write_private;

use super::agents::{self, Presence};
use super::show::{self, Tone};
use super::{Context, patiently, unless_interrupted};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn good(&mut self, check: &'static str, message: impl ToString) {
        self.0.push(Finding { check, level: Level::Ok, message: message.to_string(), fix: None });
    }

    fn bad(
        &mut self,
        level: Level,
        check: &'static str,
        message: impl ToString,
        fix: impl ToString,
    ) {
        self.0.push(Finding {
            check,
            level,
            message: message.to_string(),
            fix: Some(fix.to_string()),
        });
    }
}

pub(super) async fn run(context: &Context, agent: Option<String>) -> Result<u8, Failure> {
    let examining = async {
        let mut found = Findings::default();
        storage(context, &mut found);
        programs(&mut found);
        match Config::load(&context.host.home, &context.here) {
            Err(error) => {
                found.bad(Level::Problem, "config", error, "correct that file, or remove it")
            }
            Ok(config) => {
                settings(context, &config, &mut found);
                sessions(context, &mut found).await?;
            }
        }
        if let Some(agent) = &agent {
            match agents::open(context, Some(agent)).await {
                Ok(_) => found.good("agent", format_args!("{agent} starts and opens a session")),
                Err(failure) => {
                    let fix = failure
                        .context
                        .as_deref()
                        .unwrap_or("run the agent's own program, and log in if it asks");
                    found.bad(Level::Problem, "agent", format_args!("{agent}: {failure}"), fix);
                }
            }
        }
        Ok(found.0)
    };
    unless_interrupted(patiently("examining", examining).await?, |findings| {
        let paint = context.paint;
        context.answer(&findings, || {
            let lines = findings.iter().map(|Finding { check, level, message, fix }| {
                let mark = match level {
                    Level::Ok => paint.line(Tone::Green, "ok     "),
                    Level::Warning => paint.line(Tone::Yellow, "warning"),
                    Level::Problem => paint.line(Tone::Red, "problem"),
                };
                let fix = fix.as_ref().map(|fix| {
                    format!("{:19}{}\n", "", paint.line(Tone::Cyan, &format!("fix: {fix}")))
                });
                format!(
                    "{mark}  {check:8}  {}\n{}",
                    paint.line(Tone::Plain, &inline(message, 600)),
                    fix.unwrap_or_default()
                )
            });
            lines.collect()
        })?;
        Ok(u8::from(findings.iter().any(|finding| finding.level == Level::Problem)))
    })
}

fn storage(context: &Context, found: &mut Findings) {
    let probe = context.host.home.own("index").join("probe");
    let config = context.host.home.config();
    let root = config.parent().unwrap_or(&config);
    let shown = show::place(root);
    match write_private(&probe, &[0; 64 << 10]).and_then(|()| std::fs::remove_file(&probe)) {
        Err(error) => found.bad(
            Level::Problem,
            "storage",
            format_args!("cannot write in {shown}: {error}"),
            "free some space, or make it yours again",
        ),
        Ok(()) if root.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o077 != 0) => {
            found.bad(
                Level::Warning,
                "storage",
                format_args!("other users can look into {shown}"),
                format_args!("chmod 700 {shown}"),
            );
        }
        Ok(()) => found.good("storage", format_args!("{shown} is private, and can be written")),
    }
}

fn programs(found: &mut Findings) {
    let is_npm = |path: &Path| {
        path.canonicalize().is_ok_and(|real| real.iter().any(|part| part == "node_modules"))
    };
    if let Some(theirs) = which::which("acpx").ok().filter(|path| is_npm(path)) {
        let message = format!(
            "the acpx on PATH is npm's ({}), whose live sessions cannot be steered or approved",
            theirs.display()
        );
        found.bad(Level::Warning, "acpx", message, "put Towline's directory ahead of it on PATH");
    }
    match which::which("node") {
        Ok(node) => found.good("node", node.display()),
        Err(_) => found.bad(
            Level::Warning,
            "node",
            "not on PATH; the adapters of Claude, Codex and others need it",
            "install Node.js 26 or later",
        ),
    }
}

fn settings(context: &Context, config: &Config, found: &mut Findings) {
    match config.risk() {
        Some(risk) => found.bad(
            Level::Problem,
            "config",
            format_args!("{risk} It is not trusted."),
            "read it, then run `acpx config trust` here",
        ),
        None if config.global.text.is_some() => {
            found.good("config", show::place(&config.global.path))
        }
        None => found.good("config", "the defaults"),
    }
    if let Some(program) =
        config.notify_command.first().filter(|program| which::which(program).is_err())
    {
        found.bad(
            Level::Problem,
            "config",
            format_args!("notifyCommand's program {program} was not found"),
            "correct it, or put it on PATH",
        );
    }
    let entries = agents::entries(context, config);
    let ready: Vec<_> = entries
        .iter()
        .filter(|entry| entry.status == Presence::Installed)
        .map(|entry| &*entry.name)
        .collect();
    found.good("agents", format_args!("installed: {}", ready.join(", ")));
    for entry in
        entries.iter().filter(|entry| entry.configured || entry.name == config.default_agent)
    {
        let (name, install) = (&entry.name, format!("towline agents install {}", entry.name));
        match entry.status {
            Presence::Missing => {
                let fix = if entry.installable {
                    format!("install Node.js, then run `{install}`")
                } else {
                    "install it, or correct the config".into()
                };
                let level = if entry.configured { Level::Problem } else { Level::Warning };
                found.bad(
                    level,
                    "agents",
                    format_args!("{name} cannot be started: `{}` was not found", entry.command),
                    fix,
                );
            }
            Presence::Npx if entry.installable => found.bad(
                Level::Warning,
                "agents",
                format_args!("{name} goes through npx at each start, which is slow"),
                install,
            ),
            Presence::Npx | Presence::Installed => {}
        }
    }
}

async fn sessions(context: &Context, found: &mut Findings) -> Result<(), Failure> {
    let (listing, before) = (context.host.list(false).await?, found.0.len());
    for error in &listing.unreadable {
        found.bad(Level::Problem, "sessions", error, "restore that file, or remove it");
    }
    for row in &listing.sessions {
        let (name, status) = (row.name.as_ref().unwrap_or(&row.id), &row.status);
        let error = status.error.as_deref().unwrap_or("its owner is not running");
        let rerun = format!(
            "towline run {} --name {name}",
            towline_acp::catalogue::command::join(std::slice::from_ref(&row.agent))
        );
        match status.state {
            State::Failed => found.bad(
                Level::Problem,
                "sessions",
                format_args!("{name}: {error}"),
                format_args!("remove the cause, then run `{rerun}`"),
            ),
            State::Stopped if row.supervised => {
                found.bad(Level::Warning, "sessions", format_args!("{name}: {error}"), rerun)
            }
            State::Stopped if status.queued > 0 => {
                found.bad(
                    Level::Warning,
                    "sessions",
                    format_args!("{name} has {} prompts that have yet to run", status.queued),
                    format_args!("towline wait {name}"),
                );
            }
            State::Waiting => found.bad(
                Level::Warning,
                "sessions",
                format_args!("{name} waits for a person"),
                "towline approvals",
            ),
            _ => {}
        }
    }
    if found.0.len() == before {
        found.good("sessions", format_args!("{} open", listing.sessions.len()));
    }
    Ok(())
}
