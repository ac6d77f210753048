//! `tower`

use std::time::Duration;

use towline_client::LocalTower;
use towline_model::Failure;
use towline_tower::{Options, Server};

use crate::listening::{Exposure, resolve, stop_signal};
use crate::towline::args::duration;
use crate::towline::{Context, notice};

pub(super) const USUAL_ADDRESS: &str = "127.0.0.1:7433";
/// Twice its limit of connections.
const DESCRIPTORS: u64 = 32_768;

#[derive(clap::Args)]
pub(in crate::towline) struct Serve {
    /// sqlite:PATH, or postgres://USER@HOST/NAME
    #[arg(long, value_name = "URL", env = "TOWLINE_DATABASE", hide_env_values = true)]
    database: String,
    /// Listen at this address; port 0 is any that is free
    #[arg(long, value_name = "HOST:PORT", default_value = USUAL_ADDRESS)]
    listen: String,
    #[command(flatten)]
    exposure: Exposure,
    /// Delete history older than this, such as 90d [default: never]
    #[arg(long, value_name = "SPAN", value_parser = duration)]
    retention: Option<Duration>,
    /// How long a node's attach secret lasts; it is renewed at half of that [default: 12h]
    #[arg(long, value_name = "SPAN", value_parser = duration)]
    secret_life: Option<Duration>,
    /// Be the one that `up` started
    #[arg(long, hide = true)]
    local: bool,
}

pub(super) async fn run(context: &Context, args: Serve) -> Result<u8, Failure> {
    let address = resolve(&args.listen)
        .ok_or_else(|| Failure::usage(format_args!("--listen {} is no HOST:PORT", args.listen)))?;
    if [args.retention, args.secret_life]
        .into_iter()
        .flatten()
        .any(|span| span < Duration::from_secs(2))
    {
        return Err(Failure::usage("--retention and --secret-life must be 2s or more"));
    }
    let usual = Options::new(args.database, address);
    let options = Options {
        tls: args.exposure.tls(),
        origins: args.exposure.allow_origin.clone(),
        retention: args.retention,
        secret_life: args.secret_life.unwrap_or(usual.secret_life),
        report: |text| notice(text),
        ..usual
    };
    towline_process::local::allow_descriptors(DESCRIPTORS);
    let (stop, server) = (stop_signal()?, Server::bind(options).await?);
    if args.local {
        LocalTower::announce(&context.host.home, server.address())?;
    }
    notice(format_args!("listening at {}", args.exposure.url(server.address())));
    server.serve(stop).await;
    Ok(0)
}
