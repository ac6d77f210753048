use std::net::SocketAddr;
use std::time::Duration;

use mdns_sd::{ServiceDaemon, ServiceInfo};
use towline_acp::daemon::{NAME, SERVICE};

/// The daemon's record in mDNS.
pub(crate) struct Advert {
    responder: ServiceDaemon,
    name: String,
}

/// This machine's name, without a domain.
pub(crate) fn machine() -> String {
    gethostname::gethostname()
        .to_string_lossy()
        .split('.')
        .next()
        .unwrap_or_default()
        .to_lowercase()
}

impl Advert {
    pub(crate) fn publish(address: SocketAddr, tls: bool) -> mdns_sd::Result<Self> {
        let (user, machine, port) =
            (std::env::var("USER").unwrap_or("user".into()), machine(), address.port());
        let mut instance = format!("{NAME} ({user} on {machine})");
        // The longest label in DNS.
        instance.truncate(instance.floor_char_boundary(63));
        let facts = [
            ("txtvers", "1".into()),
            ("name", NAME.into()),
            ("ver", crate::version().to_owned()),
            ("proto", if tls { "https" } else { "http" }.into()),
            ("pid", std::process::id().to_string()),
            ("http", port.to_string()),
        ];
        let addresses: Vec<_> =
            Some(address.ip()).filter(|ip| !ip.is_unspecified()).into_iter().collect();
        let service = ServiceInfo::new(
            SERVICE,
            &instance,
            &format!("{machine}.local."),
            &addresses[..],
            port,
            &facts[..],
        )?;
        let service = if addresses.is_empty() { service.enable_addr_auto() } else { service };
        let advert =
            Self { responder: ServiceDaemon::new()?, name: service.get_fullname().to_owned() };
        advert.responder.register(service).map(|()| advert)
    }

    /// Tells the network that it is gone.
    pub(crate) async fn withdraw(self) {
        if let Ok(done) = self.responder.unregister(&self.name) {
            let _ = tokio::time::timeout(Duration::from_secs(1), done.recv_async()).await;
        }
    }
}

impl Drop for Advert {
    fn drop(&mut self) {
        let _ = self.responder.shutdown();
    }
}
