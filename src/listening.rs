//! What `acpxd` and `towline tower` share: their options for TLS, and running until a signal.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;
use towline_daemon::Tls;
use towline_model::Failure;
use towline_process::Interrupts;

#[derive(clap::Args, Default, PartialEq)]
pub(crate) struct Exposure {
    /// Speak TLS with this chain of certificates (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front provides TLS
    #[arg(long, conflicts_with = "tls_cert")]
    behind_proxy: bool,
    /// Accept this web Origin; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    pub(crate) allow_origin: Vec<String>,
}

impl Exposure {
    pub(crate) fn tls(&self) -> Tls {
        match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some((certificate, key)) => Tls::Files { certificate, key },
            None if self.behind_proxy => Tls::Proxy,
            None => Tls::None,
        }
    }

    pub(crate) fn url(&self, address: SocketAddr) -> String {
        format!("{}://{address}", if self.tls_cert.is_some() { "https" } else { "http" })
    }
}

pub(crate) fn resolve(address: impl ToSocketAddrs) -> Option<SocketAddr> {
    address.to_socket_addrs().ok()?.next()
}

/// Catches signals from now on, and gives a token that the first one cancels.
pub(crate) fn stop_signal() -> Result<CancellationToken, Failure> {
    let (mut interrupts, stop) =
        (Interrupts::catch().map_err(Failure::runtime)?, CancellationToken::new());
    let stopping = stop.clone();
    // Not joined: it ends with the program.
    tokio::spawn(async move {
        interrupts.next().await;
        stopping.cancel();
    });
    Ok(stop)
}
