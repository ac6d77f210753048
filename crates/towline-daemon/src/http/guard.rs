//! The one check that every request passes, whatever its route.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Http;
use crate::advert::machine;

pub(crate) struct Guard {
    token: String,
    hosts: Vec<String>,
    origins: Vec<String>,
    loopback: bool,
}

impl Guard {
    pub(crate) fn new(http: &Http, token: String) -> Self {
        let loopback = http.address.ip().is_loopback();
        let own = [machine(), machine() + ".local"].into_iter().filter(|_| !loopback);
        let hosts = http.hosts.iter().cloned().chain(own).chain(["localhost".into()]).collect();
        Self { token, hosts, origins: http.origins.clone(), loopback }
    }

    /// A page can have its own name point here, but cannot pass for an address.
    fn knows_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || !self.loopback)
            || self
                .hosts
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(host))
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let text =
            |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        if !self.knows_host(host) {
            return Some(
                (StatusCode::FORBIDDEN, "This Host is not accepted; see acpxd --allow-host\n")
                    .into_response(),
            );
        }
        if text(header::ORIGIN)
            .is_some_and(|origin| !towline_http::accepts_origin(origin, host, &self.origins))
        {
            return Some(
                (StatusCode::FORBIDDEN, "This Origin is not accepted; see acpxd --allow-origin\n")
                    .into_response(),
            );
        }
        let (scheme, token) =
            text(header::AUTHORIZATION).and_then(|value| value.split_once(' ')).unwrap_or_default();
        let right = scheme.eq_ignore_ascii_case("bearer")
            && token.trim().as_bytes().ct_eq(self.token.as_bytes()).into();
        let advice =
            "Send the token that acpxd --print-token gives, as Authorization: Bearer TOKEN\n";
        (!right).then(|| {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], advice)
                .into_response()
        })
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    match guard.refusal(request.headers()) {
        Some(refusal) => ([(header::CONNECTION, "close")], refusal).into_response(),
        None => next.run(request).await,
    }
}
