//! `node` and `share`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use towline_acp::Mode;
use towline_client::Tower;
use towline_model::Failure;
use towline_model::api::{
    CreateJoinToken, DEFAULT_DOMAIN, DrainNode, ListNodes, Provide, RegisterNode, RemoveNode,
    RotateSecret,
};
use towline_session::Tie;
use towline_session::node::{Allowance, Membership};

use super::access::{Reach, print_issued, read_secret};
use super::when;
use crate::towline::args::label;
use crate::towline::{Context, notice, run};

const LINKING: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub(in crate::towline) enum Command {
    /// List your nodes (the default)
    List,
    /// Make this machine a node; by default of the tower that you are signed in to
    Join(Box<Join>),
    /// Print a join token for another machine, good once and for an hour
    Token,
    /// Give a node no new sessions
    Drain {
        node: String,
        /// Give it some again
        #[arg(long)]
        undo: bool,
    },
    /// Replace a node's attach secret, which closes its attachments
    Rotate { node: String },
    /// Revoke a node. Its sessions' history stays
    Remove { node: String },
    /// Stop being a node. Sessions go on here
    Leave,
}

#[derive(Args)]
pub(in crate::towline) struct Join {
    #[command(flatten)]
    reach: Reach,
    /// The join token [default: from stdin, or made with your login]
    #[arg(long, env = "TOWLINE_JOIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The node's name [default: the machine's]
    #[arg(long)]
    name: Option<String>,
    /// KEY or KEY=VALUE; may be repeated
    #[arg(long, value_parser = label)]
    label: Vec<(String, String)>,
    /// Let the tower start this agent, or with * any known one; may be repeated
    #[arg(long, value_name = "AGENT", requires = "allow_dir")]
    allow_agent: Vec<String>,
    /// Let it do so in and under this directory; may be repeated
    #[arg(long, value_name = "DIR", requires = "allow_agent")]
    allow_dir: Vec<PathBuf>,
    /// Let it, and profiles, approve requests with nobody asked
    #[arg(long)]
    allow_approve_all: bool,
    /// Let profiles bring programs and config files
    #[arg(long)]
    allow_profile_commands: bool,
}

pub(super) async fn run(context: &Context, command: Command) -> Result<u8, Failure> {
    let tower = || context.fleet.tower();
    match command {
        Command::Join(args) => join(context, *args).await,
        Command::Leave => {
            let membership = context
                .host
                .home
                .membership()?
                .ok_or_else(|| Failure::usage("This machine is no node"))?;
            context.host.home.leave()?;
            // Which has it look again.
            context.host.home.has_daemon();
            context.confirm(format_args!(
                "left; the tower lists {0} until `towline node remove {0}`",
                membership.name
            ))
        }
        Command::Token => print_issued(context, &tower()?.call(&CreateJoinToken {}).await?),
        Command::Drain { node, undo } => {
            tower()?.call(&DrainNode { node_id: node.clone(), undo: Some(undo) }).await?;
            context.confirm(format_args!(
                "{node} {}",
                if undo { "takes new sessions again" } else { "takes no new sessions" }
            ))
        }
        Command::Rotate { node } => {
            tower()?.call(&RotateSecret { node_id: node.clone() }).await?;
            context.confirm(format_args!("replaced the secret of {node}"))
        }
        Command::Remove { node } => {
            tower()?.call(&RemoveNode { node_id: node.clone() }).await?;
            context.confirm(format_args!("removed {node}"))
        }
        Command::List => context.list(
            &tower()?.call(&ListNodes {}).await?,
            ["NAME", "STATE", ">SESSIONS", "LABELS", "MAY START", "SEEN"],
            |node| {
                let state = [
                    if node.online { "online" } else { "away" },
                    if node.draining { ", draining" } else { "" },
                ]
                .concat();
                let labels: Vec<_> = node
                    .labels
                    .iter()
                    .map(|(key, value)| format!("{key}={value}").trim_end_matches('=').to_owned())
                    .collect();
                let agents =
                    towline_model::text::cut(&node.offer.agents.join(","), 30).into_owned();
                [
                    node.name.clone(),
                    state,
                    node.sessions.to_string(),
                    labels.join(","),
                    agents,
                    when(node.last_seen_at.as_deref()),
                ]
            },
        ),
    }
}

/// This machine's, as a name can have it.
pub(super) fn hostname() -> String {
    let name = gethostname::gethostname().to_string_lossy().to_lowercase();
    let plain = name
        .split('.')
        .next()
        .unwrap_or_default()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    Some(plain.trim_matches('-'))
        .filter(|name| !name.is_empty())
        .unwrap_or("node")
        .chars()
        .take(63)
        .collect()
}

async fn join(context: &Context, args: Join) -> Result<u8, Failure> {
    let (home, allowance) = (&context.host.home, args.allowance()?);
    let (tower, token) = match (args.reach.read()?, args.token) {
        (Some((address, _)), token) => (
            Tower::new(home, &address, "")?,
            token.map_or_else(|| read_secret("A join token"), Ok)?,
        ),
        (None, Some(token)) => (context.fleet.tower()?.clone(), token),
        (None, None) => (
            context.fleet.tower()?.clone(),
            context.fleet.tower()?.call(&CreateJoinToken {}).await?.token,
        ),
    };
    let earlier = home
        .membership()
        .ok()
        .flatten()
        .filter(|earlier| earlier.tower.urls == tower.address().urls);
    let membership = register(
        context,
        &tower,
        token,
        args.name.or(earlier.map(|earlier| earlier.name)),
        args.label,
    )
    .await?;
    if let Some(allowance) = allowance {
        let (path, text) = (home.allowance_file(), format!("{:#}\n", serde_json::json!(allowance)));
        towline_session::write_private(&path, text.as_bytes())
            .map_err(|e| Failure::runtime(format_args!("Cannot write {}: {e}", path.display())))?;
    }
    home.join(&membership, &home.attach_secret())?;
    await_link(context, &tower, &membership).await?;
    let offer = home.allowance(&membership)?;
    notice(match offer.agents.is_empty() {
        true => "the tower can start nothing here; --allow-agent and --allow-dir, or ~/.acpx/node.json, let it".into(),
        false => format!("the tower can start {} here, as ~/.acpx/node.json says", offer.agents.join(", ")),
    });
    context.answer(&serde_json::json!({"id": membership.id, "name": membership.name}), || {
        format!("joined as {}\n", membership.name)
    })
}

impl Join {
    /// `None` leaves the file as it is.
    fn allowance(&self) -> Result<Option<Allowance>, Failure> {
        let real = |path: &PathBuf| {
            path.canonicalize().map_err(|error| {
                Failure::usage(format_args!("--allow-dir {}: {error}", path.display()))
            })
        };
        let allowance = Allowance {
            agents: self.allow_agent.clone(),
            directories: self.allow_dir.iter().map(real).collect::<Result<_, _>>()?,
            permissions: if self.allow_approve_all { Mode::ApproveAll } else { Mode::ApproveReads },
            profile_commands: self.allow_profile_commands,
        };
        Ok((!self.allow_agent.is_empty() || self.allow_approve_all || self.allow_profile_commands)
            .then_some(allowance))
    }
}

/// Keeps the node's secret and its owner's profile, but does not make this machine the node yet.
pub(super) async fn register(
    context: &Context,
    tower: &Tower,
    bootstrap_token: String,
    name: Option<String>,
    labels: Vec<(String, String)>,
) -> Result<Membership, Failure> {
    let (home, node_name) = (&context.host.home, name.unwrap_or_else(hostname));
    let call = RegisterNode {
        node_name,
        bootstrap_token,
        machine_id: home.machine_id()?,
        hostname: hostname(),
        labels: labels.into_iter().collect(),
    };
    let registered = tower.call(&call).await?;
    home.save_attach_secret(&registered.attach_secret)?;
    home.save_last_profile(
        tower
            .with_token(&registered.node_token)
            .insist(&Provide::default(), true)
            .await?
            .profile
            .as_ref(),
    )?;
    Ok(Membership {
        tower: tower.address().clone(),
        id: registered.node.id,
        name: registered.node.name,
        token: registered.node_token,
    })
}

/// Starts acpxd, and waits until the tower has its link.
pub(super) async fn await_link(
    context: &Context,
    tower: &Tower,
    membership: &Membership,
) -> Result<(), Failure> {
    context.host.ensure_daemon().map_err(|error| {
        Failure::runtime(format_args!("Cannot start acpxd, which links to the tower: {error}"))
    })?;
    let (node, mut backoff) = (
        tower.with_token(&membership.token),
        towline_client::Backoff::up_to(Duration::from_millis(200)),
    );
    let linking = async {
        while !node.call(&Provide::default()).await.is_ok_and(|provisions| provisions.linked) {
            backoff.pause().await;
        }
    };
    let late = |_| {
        Failure::runtime(
            "This machine has joined, but acpxd has not linked to the tower; stop it, and run `acpxd` to see why",
        )
    };
    tokio::time::timeout(LINKING, linking).await.map_err(late)
}

pub(super) async fn share(
    context: &Context,
    word: &str,
    domain: Option<String>,
) -> Result<u8, Failure> {
    let (home, session) = (&context.host.home, context.find(word).await?);
    let membership = home.membership()?.ok_or_else(|| {
        Failure::usage("This machine is no node; `towline up` or `towline node join` makes it one")
    })?;
    let files = context.host.files(session.head()?);
    if files.outfit()?.tie.is_none_or(|tie| tie.node != membership.id) {
        Tower::new(home, &membership.tower, &membership.token)?
            .call(&Provide { domain: domain.clone(), profile: None })
            .await?;
        files.share(Tie::new(&membership.id, domain.as_deref().unwrap_or(DEFAULT_DOMAIN)))?;
    }
    run::keep_watch(context, session.head()?, true).await;
    let id = session.tower_id().unwrap_or_default();
    context.answer(&serde_json::json!({"id": session.id, "towerId": id}), || format!("{id}\n"))
}
