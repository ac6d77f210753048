use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use mdns_sd::{ServiceDaemon, ServiceEvent};

use super::{Error, NAME, SERVICE};

/// A daemon that advertises itself on the network. Anyone can advertise anything, so send a token
/// only to one whose certificate is trusted.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Found {
    /// What it calls itself.
    pub instance: String,
    /// Its release and the fingerprint of its tools.
    pub version: String,
    /// Its machine's name.
    pub host: String,
    /// That machine's addresses.
    pub addresses: Vec<IpAddr>,
    /// Its port.
    pub port: u16,
    /// Whether it speaks TLS itself.
    pub tls: bool,
}

/// The daemons that answer by mDNS within `patience`.
pub async fn browse(patience: Duration) -> Result<Vec<Found>, Error> {
    let failed = |error| Error::Connect(std::io::Error::other(error));
    let responder = ServiceDaemon::new().map_err(failed)?;
    let (events, mut found) = (responder.browse(SERVICE).map_err(failed)?, BTreeMap::new());
    let listening = async {
        while let Ok(event) = events.recv_async().await {
            if let ServiceEvent::ServiceResolved(service) = event
                && service.get_property_val_str("name") == Some(NAME)
            {
                let mut addresses: Vec<_> =
                    service.addresses.iter().map(|a| a.to_ip_addr()).collect();
                addresses.sort();
                let daemon = Found {
                    instance: mdns_sd::instance_name_unescaped(&service.fullname),
                    version: service.get_property_val_str("ver").unwrap_or_default().into(),
                    host: service.host.trim_end_matches('.').into(),
                    addresses,
                    port: service.port,
                    tls: service.get_property_val_str("proto") == Some("https"),
                };
                found.insert(service.fullname, daemon);
            }
        }
    };
    let _ = tokio::time::timeout(patience, listening).await;
    let _ = responder.shutdown();
    Ok(found.into_values().collect())
}
