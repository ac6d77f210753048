//! What the TCP port serves, and to whom.

mod guard;
mod routes;
mod sse;
mod streamable;

use std::net::SocketAddr;

pub(crate) use guard::Guard;
pub(crate) use routes::all as routes;
use towline_http::Tls;

use crate::MOST_CONNECTIONS;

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

pub(crate) fn too_many() -> String {
    format!("acpxd is at its limit of {MOST_CONNECTIONS} connections")
}
