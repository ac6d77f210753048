//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use towline_acp::{Mode, Rules};
use towline_model::Failure;
use towline_model::runtime::{CUSTOM, Hosting, ZELLIJ, agent_name};
use towline_session::config::read_policy;

/// See, steer and approve every coding agent on this machine, and on a tower's nodes.
///
/// A SESSION is a name, an id, or the start of an id. Sessions that acpx made count too.
#[derive(Parser)]
#[command(name = "towline", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(super) command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start a supervised session, or rejoin the one of that name, and attach
    Run(Box<Run>),
    /// List sessions (the default)
    Ps {
        /// Terminated ones too, and every stopped one
        #[arg(short, long)]
        all: bool,
    },
    /// Join a session's conversation
    Attach { session: String },
    /// Queue a turn, and print its id
    Send(Send),
    /// List a session's waiting prompts
    Queue { session: String },
    /// Cancel the running turn, or remove a waiting prompt
    Cancel { session: String, turn: Option<String> },
    /// End a session and its agent for good. Its history stays
    Stop { session: String },
    /// Wait for a turn, print its reply, and exit with its status
    Wait(Wait),
    /// List the permission questions that wait for a person
    Approvals { session: Option<String> },
    /// Allow what a question asks
    Approve {
        id: String,
        /// Pick this one of the agent's options, in place of "this once"
        #[arg(long, value_name = "ID")]
        option: Option<String>,
    },
    /// Refuse what a question asks
    Deny { id: String },
    /// Show a session's prompts, replies, changes and commands
    Logs(Logs),
    /// Find text, in any case, in every session's whole history
    Search {
        #[arg(required = true)]
        text: Vec<String>,
        /// The most matches to show; 0 is all
        #[arg(short = 'n', long, default_value_t = 100)]
        limit: usize,
    },
    /// Sum tokens and cost
    Usage(Usage),
    /// Start a session that remembers another's conversation, and print its id
    Fork(Fork),
    /// List agents, install one, or show what it offers
    Agents {
        #[command(subcommand)]
        command: Option<Agents>,
    },
    /// Say what is wrong with the set-up, and how to fix it
    Doctor {
        /// Also start this agent and open a session
        agent: Option<String>,
    },
    /// Speak ACP on stdin and stdout, for an editor
    Acp {
        /// Join this session
        session: Option<String>,
        /// Make sessions with this agent, in place of the default one
        #[arg(long, conflicts_with = "session")]
        agent: Option<String>,
    },
    #[command(flatten)]
    Tower(super::tower::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages of all four programs into a folder, such as ~/.local/share/man/man1
    Man { folder: PathBuf },
}

#[derive(Args)]
pub(super) struct Run {
    /// An agent's name, a command line, `custom` or `zellij`
    pub(super) agent: String,
    /// The first prompt
    pub(super) prompt: Vec<String>,
    /// Read the prompt from a file; - is stdin
    #[arg(short, long)]
    pub(super) file: Option<String>,
    /// The session's name [default: the agent's, with a number]
    #[arg(short, long, value_parser = name)]
    pub(super) name: Option<String>,
    /// Work in this directory
    #[arg(long, value_name = "DIR")]
    pub(super) cwd: Option<PathBuf>,
    /// Print the session's id, and do not attach
    #[arg(short, long)]
    pub(super) detach: bool,
    /// Use this model
    #[arg(long)]
    pub(super) model: Option<String>,
    /// Take the MCP servers from this file
    #[arg(long, value_name = "FILE")]
    pub(super) mcp_config: Option<PathBuf>,
    /// Run on this node of the tower
    #[arg(long, conflicts_with = "mcp_config")]
    pub(super) node: Option<String>,
    /// Run on the least loaded node with this label, KEY or KEY=VALUE; may be repeated
    #[arg(long, value_parser = label, conflicts_with = "mcp_config")]
    pub(super) label: Vec<(String, String)>,
    /// The tower's domain for it [default: default]
    #[arg(long)]
    pub(super) domain: Option<String>,
    /// The tower's profile for it [default: the active one]
    #[arg(short, long)]
    pub(super) profile: Option<String>,
    /// Keep it from the tower
    #[arg(long, conflicts_with_all = ["node", "label", "domain", "profile"])]
    pub(super) local: bool,
    /// With `custom`: give the command a terminal, since it speaks no ACP
    #[arg(long)]
    pub(super) pty: bool,
    /// With `zellij`: its session [default: the one called --name, else the only one]
    #[arg(long, value_name = "NAME")]
    pub(super) session: Option<String>,
    /// With `zellij`: use this pane alone, such as terminal_3, and move no focus
    #[arg(long)]
    pub(super) pane: Option<String>,
    /// With `custom`: the program and its arguments
    #[arg(last = true)]
    pub(super) command: Vec<String>,
    #[command(flatten)]
    pub(super) permissions: Permissions,
}

impl Run {
    /// After `--` comes a command for `custom`, a session for `zellij`, and otherwise more of the prompt.
    pub(super) fn take_hosting(&mut self) -> Hosting {
        match &*agent_name(&self.agent).to_lowercase() {
            CUSTOM => {}
            ZELLIJ if self.session.is_none() && self.command.len() == 1 => {
                self.session = self.command.pop()
            }
            _ => self.prompt.append(&mut self.command),
        }
        let (command, zellij_session) = (std::mem::take(&mut self.command), self.session.take());
        Hosting { command, pty: self.pty, zellij_session, pane: self.pane.take() }
    }
}

#[derive(Args)]
pub(super) struct Fork {
    pub(super) session: String,
    /// The new session's name [default: the old one's, with a number]
    #[arg(short, long, value_parser = name)]
    pub(super) name: Option<String>,
    #[command(flatten)]
    pub(super) permissions: Permissions,
}

#[derive(Args)]
pub(super) struct Send {
    pub(super) session: String,
    /// The prompt [default: stdin]
    pub(super) text: Vec<String>,
    /// Read the prompt from a file; - is stdin
    #[arg(short, long)]
    pub(super) file: Option<String>,
    /// Put it into the running turn, if the agent offers that
    #[arg(long, conflicts_with_all = ["mode", "policy"])]
    pub(super) steer: bool,
    #[command(flatten)]
    pub(super) permissions: Permissions,
}

#[derive(Args)]
pub(super) struct Permissions {
    /// Approve everything that the agent asks for
    #[arg(long, group = "mode")]
    approve_all: bool,
    /// Approve reads and searches, and ask about the rest
    #[arg(long, group = "mode")]
    approve_reads: bool,
    /// Refuse everything
    #[arg(long, group = "mode")]
    deny_all: bool,
    /// Rules that approve, deny or escalate by tool
    #[arg(long, alias = "permission-policy", value_name = "JSON_OR_FILE")]
    policy: Option<String>,
}

impl Permissions {
    /// What was given.
    pub(super) fn read(&self, here: &Path) -> Result<(Option<Mode>, Option<Rules>), Failure> {
        let modes = [
            (self.approve_all, Mode::ApproveAll),
            (self.approve_reads, Mode::ApproveReads),
            (self.deny_all, Mode::DenyAll),
        ];
        let rules = self.policy.as_ref().map(|policy| read_policy(policy, here)).transpose()?;
        Ok((modes.into_iter().find(|(given, _)| *given).map(|(_, mode)| mode), rules))
    }
}

#[derive(Args)]
pub(super) struct Wait {
    pub(super) session: String,
    /// A turn's id, or its start [default: until nothing is running or queued]
    pub(super) turn: Option<String>,
    /// With `approval`, also stop at a permission question
    #[arg(long, value_enum, default_value_t = Goal::Idle)]
    pub(super) until: Goal,
    /// Give up after this long, with exit code 3: seconds, or a span such as 10m
    #[arg(long, value_parser = duration)]
    pub(super) timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Goal {
    Idle,
    Approval,
}

#[derive(Args)]
pub(super) struct Logs {
    pub(super) session: String,
    /// Go on printing until the session ends
    #[arg(short, long)]
    pub(super) follow: bool,
    /// Only from this time: a span such as 2h, a date, a time, `today` or `yesterday`
    #[arg(long, value_parser = moment)]
    pub(super) since: Option<Timestamp>,
    /// Print a Markdown document
    #[arg(long, conflicts_with_all = ["json", "follow"])]
    pub(super) markdown: bool,
    /// Show thoughts, diffs and the output of tools in full
    #[arg(long)]
    pub(super) full: bool,
}

#[derive(Args)]
pub(super) struct Usage {
    /// Only this session
    pub(super) session: Option<String>,
    /// Only turns from this time: a span such as 7d, a date, a time, `today` or `yesterday`
    #[arg(long, value_parser = moment)]
    pub(super) since: Option<Timestamp>,
    /// What each row is
    #[arg(long, value_enum, default_value_t = Grouping::Agent)]
    pub(super) by: Grouping,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Grouping {
    Agent,
    Session,
    Day,
}

#[derive(Subcommand)]
pub(super) enum Agents {
    /// Show which agents can be started, and how (the default)
    List,
    /// Install or update an adapter, so that it starts without npx
    Install {
        #[arg(required = true)]
        agents: Vec<String>,
    },
    /// Start an agent, and show its models, modes and other options
    Models { agent: Option<String> },
}

fn name(value: &str) -> Result<String, &'static str> {
    match value.trim() {
        "" => Err("a name must not be empty"),
        name if name.contains(char::is_control) => Err("a name must not hold control characters"),
        name => Ok(name.to_owned()),
    }
}

pub(super) fn label(value: &str) -> Result<(String, String), &'static str> {
    let (key, value) = value.split_once('=').unwrap_or((value, ""));
    Ok((name(key)?, value.trim().to_owned()))
}

pub(super) fn duration(value: &str) -> Result<Duration, &'static str> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let span = || value.trim().parse::<Span>().ok()?.total((jiff::Unit::Second, days)).ok();
    let seconds = value.trim().parse().ok().or_else(span);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give seconds, or a span such as 90s, 10m or 30d")
}

/// A date or a time with no offset is local.
fn moment(value: &str) -> Result<Timestamp, &'static str> {
    let (value, now) = (value.trim(), ZonedDateTime::now());
    let local = match &*value.to_lowercase() {
        "today" => now.start_of_day(),
        "yesterday" => now.yesterday().and_then(|day| day.start_of_day()),
        clock if clock.contains(':') && !clock.contains('-') => {
            civil::Time::strptime("%H:%M", clock)
                .or(clock.parse())
                .and_then(|time| now.with().time(time).build())
        }
        _ => (value
            .parse::<Timestamp>()
            .map(|time| time.to_zoned_datetime(now.time_zone().clone())))
        .or_else(|_| value.parse::<civil::DateTime>()?.to_zoned_datetime(now.time_zone().clone()))
        .or_else(|_| now.checked_sub(value.parse::<Span>()?.abs())),
    };
    local.map(|time| time.timestamp()).map_err(|_| "give a span such as 2h or 3d, a date such as 2027-01-31, a time such as 14:30, `today` or `yesterday`")
}
