//! The daemon inside another program, and the typed client talking to it. `acpx` must be on PATH.

use tokio_util::sync::CancellationToken;
use towline_acp::daemon::{Daemon, NewSession, RunPrompt};
use towline_daemon::{Options, Server};
use towline_session::{Host, Program};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let host = Host::with_program(Program("acpx".into()))?;
    let options = Options::new(&host.config()?);
    let server = Server::bind(host, options).await?;
    let stop = CancellationToken::new();
    let serving = tokio::spawn(server.serve(stop.clone()));

    let daemon = Daemon::local().await?;
    let cwd = std::env::current_dir()?;
    let session = daemon.call(&NewSession::new("demo", cwd.to_string_lossy())).await?;
    let prompt = RunPrompt::new(session, "what is here?");
    daemon.stream(&prompt, |event| print!("{}", event.text().unwrap_or_default())).await?;
    println!();

    stop.cancel();
    Ok(serving.await?)
}
