//! `profile`, `domain`, `task`, `artifact` and `audit`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use towline_model::Failure;
use towline_model::api::*;
use towline_model::text::inline;
use towline_session::text_file;

use super::when;
use crate::exit::cannot_print;
use crate::towline::args::Permissions;
use crate::towline::show::Tone;
use crate::towline::{Context, notice};

#[derive(Subcommand)]
pub(in crate::towline) enum Profiles {
    /// List profiles (the default)
    List,
    /// Print one as JSON
    Show { name: String },
    /// Make one, or change what is given of it
    Set(Box<SetProfile>),
    /// Give it to new sessions
    Activate { name: String },
    /// Give them none
    Deactivate { name: String },
    /// Delete one. Sessions that have it keep it
    Delete { name: String },
}

#[derive(Args)]
pub(in crate::towline) struct SetProfile {
    name: String,
    /// Start from this file, as `show` prints it, in place of what the profile has; - is stdin
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// For every agent; empty is none
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Empty is the agent's own
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    permissions: Permissions,
    /// Take the MCP servers from this file
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
    /// Add an agent's config file, such as codex/config.toml=./mine.toml; may be repeated
    #[arg(long, value_name = "AGENT/PATH=FILE")]
    add_file: Vec<String>,
    /// Activate it too
    #[arg(long)]
    activate: bool,
}

#[derive(Subcommand)]
pub(in crate::towline) enum Domains {
    /// List domains (the default)
    List,
    /// Print a domain's context
    Show { name: String },
    /// Make a domain, or change the context that its agents read
    #[command(alias = "create")]
    Set {
        name: String,
        context: Option<String>,
        /// Read the context from a file; - is stdin
        #[arg(short, long, conflicts_with = "context")]
        file: Option<PathBuf>,
    },
}

#[derive(Args, Default)]
pub(in crate::towline) struct Paging {
    /// The most to show, up to 1000 [default: 100]
    #[arg(short = 'n', long)]
    limit: Option<u32>,
    /// Leave out this many first
    #[arg(long)]
    offset: Option<u32>,
}

#[derive(Args, Default)]
pub(in crate::towline) struct Selection {
    /// Only this domain's
    #[arg(long)]
    domain: Option<String>,
    #[command(flatten)]
    paging: Paging,
}

#[derive(Subcommand)]
pub(in crate::towline) enum Tasks {
    /// List tasks, the unfinished first (the default)
    List(Selection),
    /// Add one, and print its id
    Add {
        title: String,
        description: Option<String>,
        #[arg(long)]
        domain: Option<String>,
        /// Higher comes first
        #[arg(long, allow_negative_numbers = true)]
        priority: Option<i32>,
    },
    /// Withdraw one
    Cancel { id: String },
}

#[derive(Subcommand)]
pub(in crate::towline) enum Artifacts {
    /// List artifacts, newest first (the default)
    List(Selection),
    /// Write one to stdout
    Get { id: String },
    /// Delete one
    Delete { id: String },
}

fn read_text(path: &Path) -> Result<String, Failure> {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    text_file::read_settings(path)
        .map_err(|error| Failure::usage(format_args!("Cannot read {}: {error}", path.display())))
}

impl Paging {
    fn mention_more(&self, count: usize) {
        if count == self.limit.unwrap_or(100) as usize {
            notice(format_args!(
                "there may be more, after --offset {}",
                count + self.offset.unwrap_or(0) as usize
            ));
        }
    }
}

pub(super) async fn profiles(context: &Context, command: Profiles) -> Result<u8, Failure> {
    let tower = context.fleet.tower()?;
    let activate = async |name: &str, undo| {
        tower.call(&ActivateProfile { name: name.into(), undo: Some(undo) }).await
    };
    match command {
        Profiles::List => {
            context.list(&tower.call(&ListProfiles {}).await?, ["NAME", "ACTIVE"], |profile| {
                [profile.name.clone(), if profile.active { "yes" } else { "" }.into()]
            })
        }
        Profiles::Show { name } => {
            let profile = serde_json::json!(tower.call(&GetProfile { name }).await?);
            context.answer(&profile, || context.paint.text(Tone::Plain, &format!("{profile:#}\n")))
        }
        Profiles::Set(args) => {
            let invalid = |path: &Path, problem| {
                Failure::usage(format_args!("Invalid profile in {}: {problem}", path.display()))
            };
            let base = match &args.file {
                Some(path) => serde_json::from_str(&read_text(path)?)
                    .map_err(|problem| invalid(path, problem))?,
                None => match tower.call(&GetProfile { name: args.name.clone() }).await {
                    Err(failure) if failure.code == towline_model::Code::NoSession => {
                        Profile::default()
                    }
                    found => found?,
                },
            };
            tower.call(&args.apply(base, &context.here)?).await?;
            if args.activate {
                activate(&args.name, false).await?;
            }
            context.confirm(format_args!("saved {}", args.name))
        }
        Profiles::Activate { name } => activate(&name, false)
            .await
            .and_then(|()| context.confirm(format_args!("new sessions get {name}"))),
        Profiles::Deactivate { name } => activate(&name, true)
            .await
            .and_then(|()| context.confirm(format_args!("{name} is not active"))),
        Profiles::Delete { name } => tower
            .call(&DeleteProfile { name: name.clone() })
            .await
            .and_then(|()| context.confirm(format_args!("deleted {name}"))),
    }
}

impl SetProfile {
    fn apply(&self, mut profile: Profile, here: &Path) -> Result<Profile, Failure> {
        let (mode, rules) = self.permissions.read(here)?;
        let given = |new: &Option<String>, old: Option<String>| {
            new.clone().or(old).filter(|text| !text.is_empty())
        };
        profile.name.clone_from(&self.name);
        (profile.instructions, profile.model) =
            (given(&self.instructions, profile.instructions), given(&self.model, profile.model));
        (profile.permissions, profile.policy) =
            (mode.or(profile.permissions), rules.as_ref().map(policy).or(profile.policy));
        if let Some(path) = &self.mcp_config {
            profile.mcp_servers = towline_session::config::read_mcp_config(path)?
                .iter()
                .map(|server| serde_json::json!(server))
                .collect();
        }
        for pair in &self.add_file {
            let (name, path) = pair
                .split_once('=')
                .ok_or_else(|| Failure::usage("--add-file takes AGENT/PATH=FILE"))?;
            profile.files.insert(name.into(), read_text(path.as_ref())?);
        }
        towline_session::config::mcp_servers(&profile.mcp_servers.clone().into())?;
        profile.check().map(|()| profile)
    }
}

pub(super) async fn domains(context: &Context, command: Domains) -> Result<u8, Failure> {
    let tower = context.fleet.tower()?;
    match command {
        Domains::List => {
            context.list(&tower.call(&ListDomains {}).await?, ["NAME", "CONTEXT"], |domain| {
                [domain.name.clone(), inline(&domain.context, 70)]
            })
        }
        Domains::Show { name } => {
            let domain = tower.call(&GetDomain { name }).await?;
            context.answer(&domain, || {
                context.paint.text(Tone::Plain, domain.context.trim_end()) + "\n"
            })
        }
        Domains::Set { name, context: text, file } => {
            let domain = tower
                .call(&PutDomain {
                    name,
                    context: text.or(file.as_deref().map(read_text).transpose()?),
                })
                .await?;
            context.confirm(format_args!("saved {}", domain.name))
        }
    }
}

pub(super) async fn tasks(context: &Context, command: Tasks) -> Result<u8, Failure> {
    let tower = context.fleet.tower()?;
    match command {
        Tasks::List(Selection { domain, paging }) => {
            let tasks = tower
                .call(&ListTasks {
                    domain,
                    status: None,
                    limit: paging.limit,
                    offset: paging.offset,
                })
                .await?;
            paging.mention_more(tasks.len());
            context.list(&tasks, ["ID", "DOMAIN", "STATUS", "HOLDER", "TITLE"], |task| {
                [
                    task.id.clone(),
                    task.domain.clone(),
                    task.status.clone(),
                    task.holder.clone().unwrap_or_default(),
                    inline(&task.title, 60),
                ]
            })
        }
        Tasks::Add { title, description, domain, priority } => {
            let task = tower.call(&AddTask { domain, title, description, priority }).await?;
            context.answer(&task, || context.paint.line(Tone::Plain, &task.id) + "\n")
        }
        Tasks::Cancel { id } => {
            context.confirm(format_args!("cancelled {}", tower.call(&CancelTask { id }).await?.id))
        }
    }
}

pub(super) async fn artifacts(context: &Context, command: Artifacts) -> Result<u8, Failure> {
    let tower = context.fleet.tower()?;
    match command {
        Artifacts::List(Selection { domain, paging }) => {
            let artifacts = tower
                .call(&ListArtifacts { domain, limit: paging.limit, offset: paging.offset })
                .await?;
            paging.mention_more(artifacts.len());
            context.list(&artifacts, ["ID", "DOMAIN", ">BYTES", "PUBLISHED", "NAME"], |artifact| {
                [
                    artifact.id.clone(),
                    artifact.domain.clone(),
                    artifact.size.to_string(),
                    when(Some(&artifact.created_at)),
                    artifact.name.clone(),
                ]
            })
        }
        Artifacts::Get { id } => match tower.download(&Download { id }).await? {
            bytes if std::io::stdout().is_terminal() => {
                context.print(&context.paint.text(Tone::Plain, &String::from_utf8_lossy(&bytes)))
            }
            bytes => std::io::stdout()
                .write_all(&bytes)
                .and_then(|()| std::io::stdout().flush())
                .map(|()| 0)
                .map_err(cannot_print),
        },
        Artifacts::Delete { id } => tower
            .call(&DeleteArtifact { id: id.clone() })
            .await
            .and_then(|()| context.confirm(format_args!("deleted {id}"))),
    }
}

pub(super) async fn audit(context: &Context, paging: Paging) -> Result<u8, Failure> {
    let entries = context
        .fleet
        .tower()?
        .call(&ListAudit { limit: paging.limit, offset: paging.offset })
        .await?;
    paging.mention_more(entries.len());
    context.list(&entries, ["TIME", "ACTOR", "ACTION", "TARGET", "DETAIL"], |entry| {
        [
            when(Some(&entry.time)),
            entry.actor.clone(),
            inline(&entry.action, 40),
            inline(&entry.target, 30),
            inline(&entry.detail, 60),
        ]
    })
}
