//! The `acpxd` program.

use std::time::Duration;

use clap::{Parser, ValueEnum};
use towline_acp::Mode;
use towline_daemon::{Http, Options, Server, StartError};
use towline_model::Failure;
use towline_session::Host;

use crate::exit::{self, cannot_print};
use crate::listening::{Exposure, resolve, stop_signal};
use crate::{console, roles, runtime};

const BROWSE_TIME: Duration = Duration::from_secs(3);
/// A connection can hold a socket to its client and one to an owner, and two files.
const DESCRIPTORS: u64 = 16_384;

/// Serve this machine's agent sessions over MCP and remote ACP, and restart supervised ones.
#[derive(Parser)]
#[command(name = "acpxd", version = towline_daemon::version())]
pub(crate) struct Cli {
    /// Serve one MCP client on stdin and stdout
    #[arg(long, group = "job", conflicts_with_all = ["http_port", "on_demand"])]
    stdio: bool,
    /// Print the bearer token that HTTP clients need
    #[arg(long, group = "job")]
    print_token: bool,
    /// List the daemons that advertise themselves on this network, as JSON lines
    #[arg(long, group = "job")]
    browse: bool,
    /// Also serve /mcp, /sse and /acp on this port; 0 is any that is free
    #[arg(long, value_name = "N")]
    http_port: Option<u16>,
    /// Listen at this address
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", requires = "http_port")]
    http_host: String,
    #[command(flatten)]
    exposure: Exposure,
    /// Also accept this name in Host; may be repeated
    #[arg(long, value_name = "NAME", requires = "http_port")]
    allow_host: Vec<String>,
    /// The most that callers get [default: remotePermissions in the config, else approve-reads]
    #[arg(long, value_enum, value_name = "MODE")]
    permissions: Option<Permissions>,
    /// Let MCP callers answer permission questions
    #[arg(long)]
    allow_approvals: bool,
    /// Exit after ten seconds with no supervised session and no call
    #[arg(long)]
    on_demand: bool,
    /// Report each call, and what agents write to their stderr
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Permissions {
    ApproveAll,
    ApproveReads,
    DenyAll,
}

/// Runs the command line, and returns the exit code.
pub fn main() -> u8 {
    if let Some(code) = roles::play() {
        return code;
    }
    match runtime::run(run(Cli::parse())).map_err(Failure::runtime).flatten() {
        Ok(()) => 0,
        Err(failure) => {
            report(&failure.message);
            exit::code_of(failure.code)
        }
    }
}

fn report(text: &str) {
    console::eprint(&format!("acpxd: {text}\n"));
}

async fn run(cli: Cli) -> Result<(), Failure> {
    let host = Host::local()?;
    let print = |text: String| console::print(&text).map_err(cannot_print);
    if cli.print_token {
        return print(towline_daemon::token(&host.home)? + "\n");
    }
    if cli.browse {
        let found = towline_acp::daemon::browse(BROWSE_TIME).await.map_err(Failure::runtime)?;
        return print(
            found.iter().map(|daemon| format!("{}\n", serde_json::json!(daemon))).collect(),
        );
    }
    let options = cli.options(&host)?;
    if cli.stdio {
        let stdout = towline_process::stdout_writer().map_err(cannot_print)?;
        towline_daemon::serve_mcp(host, options, tokio::io::stdin(), stdout).await;
        return Ok(());
    }
    towline_process::local::allow_descriptors(DESCRIPTORS);
    let stop = stop_signal()?;
    let server = match Server::bind(host, options).await {
        Ok(server) => server,
        Err(StartError::Failed(failure)) => return Err(failure),
        Err(running @ StartError::Running { port, .. })
            if cli.http_port.is_none_or(|wanted| port == Some(wanted)) =>
        {
            report(&running.to_string());
            return Ok(());
        }
        Err(running) => {
            return Err(Failure::runtime(format_args!(
                "{running}, and not on that port; stop it first"
            )));
        }
    };
    report(&match server.address() {
        Some(address) => format!("listening at {}", cli.exposure.url(address)),
        None => "listening on the local socket".into(),
    });
    server.serve(stop).await;
    Ok(())
}

impl Cli {
    fn options(&self, host: &Host) -> Result<Options, Failure> {
        if self.http_port.is_none() && self.exposure != Exposure::default() {
            return Err(Failure::usage("TLS, proxies and origins need --http-port"));
        }
        let configured = Options::new(&host.config()?);
        let permissions = self.permissions.map(|mode| match mode {
            Permissions::ApproveAll => Mode::ApproveAll,
            Permissions::ApproveReads => Mode::ApproveReads,
            Permissions::DenyAll => Mode::DenyAll,
        });
        Ok(Options {
            permissions: permissions.unwrap_or(configured.permissions),
            approvals: self.allow_approvals || configured.approvals,
            on_demand: self.on_demand,
            http: self.http_port.map(|port| self.http(port)).transpose()?,
            report,
            verbose: self.verbose,
        })
    }

    fn http(&self, port: u16) -> Result<Http, Failure> {
        let address = resolve((self.http_host.trim_matches(['[', ']']), port));
        let address = address.ok_or_else(|| {
            Failure::usage(format_args!("--http-host {} is no address", self.http_host))
        })?;
        let hosts = self.allow_host.iter().chain([&self.http_host]).cloned().collect();
        Ok(Http {
            address,
            tls: self.exposure.tls(),
            hosts,
            origins: self.exposure.allow_origin.clone(),
        })
    }
}
