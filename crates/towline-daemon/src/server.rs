//! The daemon's life: its lock, its listeners, and its end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use towline_http::Port;
use towline_model::Failure;
use towline_process::local::{self, Listener};
use towline_session::Host;

use crate::advert::Advert;
use crate::http::{self, Guard};
use crate::singleton::Singleton;
use crate::{MOST_CONNECTIONS, Options, Shared, mcp};

const QUIET: Duration = Duration::from_secs(10);
/// Out of descriptors, most likely, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Why a daemon did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The user has one.
    #[error("acpxd is already running, as process {pid}")]
    Running {
        /// Its process.
        pid: u32,
        /// Its HTTP port.
        port: Option<u16>,
    },
    /// Anything else.
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// A daemon that has its lock and is listening.
pub struct Server {
    shared: Arc<Shared>,
    socket: Listener,
    port: Option<Port>,
    guard: Option<Arc<Guard>>,
    lock: Singleton,
}

impl Server {
    /// Needs a Tokio runtime.
    pub async fn bind(host: Host, options: Options) -> Result<Self, StartError> {
        options.http.as_ref().map(|http| http.tls.check(http.address)).transpose()?;
        let lock = Singleton::take(&host.home, options.on_demand).await?;
        let (guard, port) = match &options.http {
            Some(http) => {
                let guard = Guard::new(http, crate::token(&host.home)?);
                (Some(Arc::new(guard)), Some(Port::bind(http.address, &http.tls).await?))
            }
            None => (None, None),
        };
        let path = host.home.daemon_socket();
        let listening =
            towline_process::create_private_folder(&host.home.own("daemon")).and_then(|()| {
                let _ = std::fs::remove_file(&path);
                local::listen(&path)
            });
        let socket = listening.map_err(|e| {
            Failure::runtime(format_args!("Cannot listen at {}: {e}", path.display()))
        })?;
        lock.publish(port.as_ref().map(|port| port.address.port()), options.on_demand);
        Ok(Self { shared: Shared::new(host, options), socket, port, guard, lock })
    }

    /// Where it serves HTTP, if it does.
    pub fn address(&self) -> Option<SocketAddr> {
        self.port.as_ref().map(|port| port.address)
    }

    /// Serves until `stop`, or until an on-demand daemon has had nothing to do. Owners stay.
    pub async fn serve(self, stop: CancellationToken) {
        let (shared, stop) = (&self.shared, stop.child_token());
        let (options, _ending) = (&shared.options, stop.drop_guard_ref());
        let beyond_loopback = self.port.as_ref().filter(|port| !port.address.ip().is_loopback());
        let advert = beyond_loopback.and_then(|port| {
            let published = Advert::publish(port.address, port.has_tls());
            published
                .inspect_err(|error| {
                    (options.report)(&format!("cannot advertise by mDNS: {error}"))
                })
                .ok()
        });
        let http = async {
            match self.port.as_ref().zip(self.guard.as_ref()) {
                Some((port, guard)) => {
                    port.serve(
                        http::routes(shared, guard, &stop),
                        MOST_CONNECTIONS,
                        http::too_many(),
                    )
                    .await
                }
                None => std::future::pending().await,
            }
        };
        let unneeded = async {
            loop {
                shared.activity.lapse(QUIET).await;
                // Whoever has just made a session may have seen us running.
                if !shared.host.has_supervised()
                    && !matches!(shared.host.home.membership(), Ok(Some(_)))
                {
                    return;
                }
            }
        };
        tokio::select! {
            () = stop.cancelled() => {}
            () = unneeded, if options.on_demand => {}
            () = shared.host.supervise_all(&shared.activity.sessions, options.report) => {}
            () = self.serve_socket(&stop) => {}
            () = http => {}
            () = crate::node::stay_linked(shared) => {}
        }
        let _ = std::fs::remove_file(shared.host.home.daemon_socket());
        drop((self.socket, self.port, self.lock));
        if let Some(advert) = advert {
            advert.withdraw().await;
        }
    }

    async fn serve_socket(&self, stop: &CancellationToken) {
        let mut clients = JoinSet::new();
        loop {
            let Ok((mut stream, _)) = self.socket.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            self.shared.knocks.send_replace(());
            while clients.try_join_next().is_some() {}
            if clients.len() < MOST_CONNECTIONS {
                let (reader, writer) = stream.into_split();
                clients.spawn(mcp::serve_lines(
                    Arc::clone(&self.shared),
                    reader,
                    writer,
                    stop.child_token(),
                ));
            } else {
                // The answer to the `initialize` that is coming.
                let error = serde_json::json!({"code": -32000, "message": http::too_many()});
                let _ = stream
                    .write_all(
                        format!(
                            "{}\n",
                            serde_json::json!({"jsonrpc": "2.0", "id": 0, "error": error})
                        )
                        .as_bytes(),
                    )
                    .await;
            }
        }
    }
}
