//! The TCP port of acpxd and of the tower: connections, TLS, WebSockets, and dropping readers that
//! have stalled. What is served there, and to whom, is theirs to say.

mod port;
mod socket;

pub use port::{Port, Tls};
pub use socket::{Socket, as_lines, upgrade};

/// Whether a page from `origin` may call `host`: it is that host's own, or one of `allowed`.
pub fn accepts_origin(origin: &str, host: &str, allowed: &[String]) -> bool {
    origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
        || allowed.iter().any(|known| known.trim_end_matches('/').eq_ignore_ascii_case(origin))
}
