use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode, header};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use towline_model::Failure;

/// For a client to read what it was sent, to finish a handshake, or to send a request's head.
const PATIENCE: Duration = Duration::from_secs(10);
/// Left to itself the system holds megabytes for a reader, which would hide both a stall and slow progress.
const SEND_BUFFER: usize = 128 << 10;
/// Connections over the limit that are kept long enough to be told so.
const MOST_REFUSALS: usize = 64;
/// Out of descriptors, most likely, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A connection's place under the limit, which a WebSocket keeps after the request has ended.
pub(crate) type Slot = Arc<OwnedSemaphorePermit>;

/// Who provides TLS.
#[derive(Clone, Debug)]
pub enum Tls {
    /// Nobody, which is allowed only on loopback.
    None,
    /// A proxy in front of the port.
    Proxy,
    /// The port, with these PEM files.
    Files {
        /// The chain of certificates.
        certificate: PathBuf,
        /// The private key.
        key: PathBuf,
    },
}

impl Tls {
    /// Refuses to let credentials cross a network in the clear.
    pub fn check(&self, address: SocketAddr) -> Result<(), Failure> {
        match self {
            Self::None if !address.ip().is_loopback() => Err(Failure::usage(format_args!(
                "{} is beyond loopback, where tokens would travel in the clear; give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS",
                address.ip()
            ))),
            _ => Ok(()),
        }
    }
}

/// A port that is listening.
pub struct Port {
    listener: TcpListener,
    /// Where.
    pub address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Port {
    /// With port 0, any that is free.
    pub async fn bind(address: SocketAddr, tls: &Tls) -> Result<Self, Failure> {
        tls.check(address)?;
        let tls = match tls {
            Tls::Files { certificate, key } => Some(acceptor(certificate, key)?),
            Tls::None | Tls::Proxy => None,
        };
        let failed = |error| Failure::runtime(format_args!("Cannot listen at {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, tls })
    }

    /// Whether it speaks TLS itself.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Serves up to `most` connections, and tells more of them `full`. Never ends.
    pub async fn serve(&self, routes: Router, most: usize, full: String) {
        let refusal = (StatusCode::SERVICE_UNAVAILABLE, [(header::CONNECTION, "close")], full);
        let refusing = Router::new().fallback(async || refusal);
        let (slots, mut connections) = (Arc::new(Semaphore::new(most)), JoinSet::new());
        loop {
            let Ok((stream, from)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let visit = match Arc::clone(&slots).try_acquire_owned() {
                Ok(slot) => Visit { routes: routes.clone(), from, slot: Some(slot.into()) },
                Err(_) if connections.len() < most + MOST_REFUSALS => {
                    Visit { routes: refusing.clone(), from, slot: None }
                }
                Err(_) => continue,
            };
            let (stream, tls) = (impatient(stream), self.tls.clone());
            connections.spawn(async move {
                let Some(tls) = tls else { return visit.converse(stream).await };
                // Boxed, so that a connection in the clear does not pay for its size.
                Box::pin(async {
                    if let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(stream)).await
                    {
                        visit.converse(stream).await;
                    }
                })
                .await;
            });
        }
    }
}

struct Visit {
    routes: Router,
    from: SocketAddr,
    slot: Option<Slot>,
}

impl Visit {
    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let routes = TowerToHyperService::new(self.routes);
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(self.slot.clone());
            request.extensions_mut().insert(ConnectInfo(self.from));
            routes.call(request)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(32 << 10);
        let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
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
