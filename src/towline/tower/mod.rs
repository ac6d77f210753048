//! The commands about a tower.

mod access;
mod local;
mod nodes;
mod records;
mod serve;

use clap::Subcommand;
use serde_json::json;
use towline_model::Failure;

use super::Context;
use super::show::{self, Tone};
use crate::exit::cannot_print;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Start a tower on this machine, join it, and print a sign-in link
    Up(local::Up),
    /// Stop that tower. Sessions go on, and it catches up when it is started again
    Down,
    /// Run a tower
    Tower(serve::Serve),
    /// Sign in to a tower, or say who is signed in
    Login(access::SignIn),
    /// Sign out, and revoke this machine's token
    Logout,
    /// List, create and revoke tokens
    Token(access::Tokens),
    /// Join, list, drain and remove the tower's machines
    Node {
        #[command(subcommand)]
        command: Option<nodes::Command>,
    },
    /// Let the tower have a session that `run` did not start
    Share {
        session: String,
        #[arg(long)]
        domain: Option<String>,
    },
    /// List, set and activate what new sessions are given
    Profile {
        #[command(subcommand)]
        command: Option<records::Profiles>,
    },
    /// List and set the scopes that hold tasks and artifacts
    Domain {
        #[command(subcommand)]
        command: Option<records::Domains>,
    },
    /// List, add and cancel tasks for agents
    Task {
        #[command(subcommand)]
        command: Option<records::Tasks>,
    },
    /// List and fetch what agents have published
    Artifact {
        #[command(subcommand)]
        command: Option<records::Artifacts>,
    },
    /// Show the tower's audit log, newest first
    Audit(records::Paging),
    /// Be the MCP server of an agent on a tower
    #[command(hide = true)]
    Mcp { session: String },
}

pub(super) async fn run(context: &Context, command: Command) -> Result<u8, Failure> {
    match command {
        Command::Up(args) => local::up(context, args).await,
        Command::Down => local::down(context).await,
        Command::Tower(args) => serve::run(context, args).await,
        Command::Login(args) => access::login(context, args).await,
        Command::Logout => access::logout(context).await,
        Command::Token(args) => access::tokens(context, args).await,
        Command::Node { command } => {
            nodes::run(context, command.unwrap_or(nodes::Command::List)).await
        }
        Command::Share { session, domain } => nodes::share(context, &session, domain).await,
        Command::Profile { command } => {
            records::profiles(context, command.unwrap_or(records::Profiles::List)).await
        }
        Command::Domain { command } => {
            records::domains(context, command.unwrap_or(records::Domains::List)).await
        }
        Command::Task { command } => {
            records::tasks(context, command.unwrap_or(records::Tasks::List(Default::default())))
                .await
        }
        Command::Artifact { command } => {
            records::artifacts(
                context,
                command.unwrap_or(records::Artifacts::List(Default::default())),
            )
            .await
        }
        Command::Audit(paging) => records::audit(context, paging).await,
        Command::Mcp { session } => {
            let stdout = towline_process::stdout_writer().map_err(cannot_print)?;
            towline_daemon::serve_agent_tools(
                context.host.home.clone(),
                session,
                tokio::io::stdin(),
                stdout,
            )
            .await;
            Ok(0)
        }
    }
}

impl Context {
    /// Says that something was done.
    fn confirm(&self, what: impl std::fmt::Display) -> Result<u8, Failure> {
        self.answer(&json!({"done": what.to_string()}), || {
            self.paint.line(Tone::Plain, &what.to_string()) + "\n"
        })
    }

    /// Prints `items` as JSON, or as a table of plain cells.
    fn list<T: serde::Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> Result<u8, Failure> {
        let painted = |item| {
            cells(item)
                .map(|cell| self.paint.line(Tone::Plain, if cell.is_empty() { "-" } else { &cell }))
        };
        self.answer(&items, || show::table(self.paint, headings, items.iter().map(painted)))
    }
}

/// A stored time, to the minute, where the user is.
fn when(time: Option<&str>) -> String {
    time.and_then(show::local).map_or_default(|time| time.strftime("%F %R").to_string())
}
