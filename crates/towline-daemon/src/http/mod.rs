//! The TCP port: connections, TLS, and dropping readers that have stalled.

mod guard;
mod routes;
mod sse;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use guard::Guard;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_util::sync::CancellationToken;
use towline_model::Failure;

use crate::server::ACCEPT_PAUSE;
use crate::{MOST_CONNECTIONS, Shared};

/// For a client to read what it was sent, to finish a handshake, or to send a request's head.
const PATIENCE: Duration = Duration::from_secs(10);
/// Left to itself the system holds megabytes for a reader, which would hide both a stall and slow progress.
const SEND_BUFFER: usize = 128 << 10;
/// Connections over the limit that are kept long enough to be told so.
const MOST_REFUSALS: usize = 64;

/// Where and how to serve HTTP.
#[derive(Clone, Debug)]
pub struct Http {
    /// With port 0, any that is free.
    pub address: SocketAddr,
    /// What protects the token on its way.
    pub tls: Tls,
    /// Names in `Host` to accept beside `localhost`, addresses and this machine's own.
    pub hosts: Vec<String>,
    /// Web origins to accept.
    pub origins: Vec<String>,
}

/// Who provides TLS.
#[derive(Clone, Debug)]
pub enum Tls {
    /// Nobody, which is allowed only on loopback.
    None,
    /// A proxy in front of the daemon.
    Proxy,
    /// The daemon, with these PEM files.
    Files {
        /// The chain of certificates.
        certificate: PathBuf,
        /// The private key.
        key: PathBuf,
    },
}

impl Http {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match self.tls {
            Tls::None if !self.address.ip().is_loopback() => Err(Failure::usage(format_args!(
                "{} is beyond loopback, where the token would travel in the clear; give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS",
                self.address.ip()
            ))),
            _ => Ok(()),
        }
    }
}

pub(crate) fn too_many() -> String {
    format!("acpxd is at its limit of {MOST_CONNECTIONS} connections")
}

pub(crate) struct Port {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
    tls: Option<TlsAcceptor>,
    guard: Arc<Guard>,
}

impl Port {
    pub(crate) async fn bind(http: &Http, token: String) -> Result<Self, Failure> {
        let tls = match &http.tls {
            Tls::Files { certificate, key } => Some(acceptor(certificate, key)?),
            Tls::None | Tls::Proxy => None,
        };
        let failed =
            |error| Failure::runtime(format_args!("Cannot listen at {}: {error}", http.address));
        let listener = TcpListener::bind(http.address).await.map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            listener,
            tls,
            guard: Arc::new(Guard::new(http, token)),
        })
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(crate) async fn serve(&self, shared: &Arc<Shared>, stop: &CancellationToken) {
        let (routes, slots) =
            (routes::all(shared, &self.guard, stop), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let routes = match Arc::clone(&slots).try_acquire_owned() {
                Ok(slot) => routes::holding(&routes, slot),
                Err(_) if connections.len() < MOST_CONNECTIONS + MOST_REFUSALS => routes::none(),
                Err(_) => continue,
            };
            let (stream, tls) = (impatient(stream), self.tls.clone());
            connections.spawn(async move {
                let Some(tls) = tls else { return converse(stream, routes).await };
                if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(stream)).await {
                    converse(stream, routes).await;
                }
            });
        }
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative doubles the build"
)]
fn acceptor(certificate: &PathBuf, key: &PathBuf) -> Result<TlsAcceptor, Failure> {
    let unusable = |path: &PathBuf, error: &dyn std::error::Error| {
        Failure::usage(format_args!("Cannot use {}: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|e| unusable(certificate, &e))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|e| unusable(key, &e))?;
    let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(|e| unusable(certificate, &e))?).into())
}

/// Writing fails once the peer has read nothing for [`PATIENCE`], and a peer that vanished is noticed.
fn impatient(stream: TcpStream) -> impl AsyncRead + AsyncWrite + Send + Unpin {
    let socket = socket2::SockRef::from(&stream);
    // Without any of these the connection still works.
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket.set_send_buffer_size(SEND_BUFFER);
    let _ = socket.set_tcp_keepalive(
        &socket2::TcpKeepalive::new().with_time(3 * PATIENCE).with_interval(PATIENCE),
    );
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(PATIENCE));
    Box::pin(stream)
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, routes: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(32 << 10);
    let _ = http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .with_upgrades()
        .await;
}
