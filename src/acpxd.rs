//! The `acpxd` program.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use tokio_util::sync::CancellationToken;
use towline_acp::Mode;
use towline_daemon::{Http, Options, Server, StartError, Tls};
use towline_model::Failure;
use towline_process::Interrupts;
use towline_session::Host;

use crate::exit::{self, cannot_print};
use crate::{console, roles, runtime};

const BROWSE_TIME: Duration = Duration::from_secs(3);
/// A connection can hold a socket to its client and one to an owner, and two files.
const DESCRIPTORS: u64 = 16_384;

/// Serve this machine's agent sessions over MCP and remote ACP, and restart supervised ones.
#[derive(Parser)]
#[command(name = "acpxd", version = towline_daemon::version())]
struct Cli {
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
    /// Speak TLS with this chain of certificates (PEM)
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "http_port"])]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front provides TLS
    #[arg(long, requires = "http_port", conflicts_with = "tls_cert")]
    behind_proxy: bool,
    /// Also accept this name in Host; may be repeated
    #[arg(long, value_name = "NAME", requires = "http_port")]
    allow_host: Vec<String>,
    /// Accept this web Origin; may be repeated
    #[arg(long, value_name = "ORIGIN", requires = "http_port")]
    allow_origin: Vec<String>,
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
    let mut interrupts = Interrupts::catch().map_err(Failure::runtime)?;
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
        Some(address) => format!(
            "listening at {}://{address}",
            if cli.tls_cert.is_some() { "https" } else { "http" }
        ),
        None => "listening on the local socket".into(),
    });
    let stop = CancellationToken::new();
    let mut serving = std::pin::pin!(server.serve(stop.clone()));
    tokio::select! {
        () = &mut serving => return Ok(()),
        _ = interrupts.next() => stop.cancel(),
    }
    serving.await;
    Ok(())
}

impl Cli {
    fn options(&self, host: &Host) -> Result<Options, Failure> {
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
        let found = (self.http_host.trim_matches(['[', ']']), port)
            .to_socket_addrs()
            .map(|mut all| all.next());
        let address = found.ok().flatten().ok_or_else(|| {
            Failure::usage(format_args!("--http-host {} is no address", self.http_host))
        })?;
        let tls = match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some((certificate, key)) => Tls::Files { certificate, key },
            None if self.behind_proxy => Tls::Proxy,
            None => Tls::None,
        };
        let hosts = self.allow_host.iter().chain([&self.http_host]).cloned().collect();
        Ok(Http { address, tls, hosts, origins: self.allow_origin.clone() })
    }
}
