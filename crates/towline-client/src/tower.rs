//! A typed client for a tower's API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use towline_acp::wire::{self, Inbox, Peer, WebSocketLines, websocket_config};
use towline_model::api::{Address, Endpoint, Problem, Raw, codes};
use towline_model::{Failure, link};
use towline_session::Home;

use crate::LocalTower;

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
/// A change may wait for an agent to start, or for a person.
const CHANGE_PATIENCE: Duration = Duration::from_secs(360);
const READ_PATIENCE: Duration = Duration::from_secs(15);
/// Long enough for a node to link again, or a replica to be restarted.
pub(crate) const OUTAGE: Duration = Duration::from_secs(10);

pub(crate) type Socket = WebSocketStream<reqwest::Upgraded>;

/// A tower, and one credential for it. Clones share their connections.
#[derive(Clone)]
pub struct Tower {
    home: Home,
    address: Arc<Address>,
    token: Arc<str>,
    http: reqwest::Client,
    /// The URL that answered last.
    preferred: Arc<AtomicUsize>,
}

/// Pauses between attempts, which double and are jittered.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// From 50 ms up to `longest`.
    pub fn up_to(longest: Duration) -> Self {
        Self { next: Duration::from_millis(50), longest }
    }

    /// Waits.
    pub async fn pause(&mut self) {
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.longest);
        sleep(pause).await;
    }
}

fn causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map_or_default(ToString::to_string)
}

fn cut_short(error: reqwest::Error) -> Failure {
    let message =
        format!("The tower did not answer ({}); outcome unknown", causes(&error.without_url()));
    Failure::runtime(message).with_detail(codes::OUTCOME_UNKNOWN)
}

impl Tower {
    /// Sends nothing yet. An empty `token` is none.
    pub fn new(home: &Home, address: &Address, token: &str) -> Result<Self, Failure> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but the alternative doubles the build"
        )]
        let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
        let invalid = |error: reqwest::Error| {
            Failure::usage(format_args!("Cannot set up TLS for the tower: {}", causes(&error)))
        };
        let builder = reqwest::Client::builder()
            .connect_timeout(CONNECT_PATIENCE)
            .redirect(reqwest::redirect::Policy::none());
        let builder = match &address.authority {
            Some(pem) => builder
                .tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(invalid)?),
            None if address.urls.iter().any(|url| url.starts_with("https:")) => builder,
            // Reading the system's certificates takes longer than most commands, and a proxy would see the token.
            None => builder.tls_certs_only([]).no_proxy(),
        };
        let http = builder.build().map_err(invalid)?;
        Ok(Self {
            home: home.clone(),
            address: address.clone().into(),
            token: token.trim().into(),
            http,
            preferred: Arc::default(),
        })
    }

    /// The same tower, with another credential.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.trim().into(), ..self.clone() }
    }

    /// Where it is.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The URL that answered last, or else the first.
    pub fn url(&self) -> &str {
        let urls = &self.address.urls;
        urls.get(self.preferred.load(Ordering::Relaxed) % urls.len().max(1)).map_or("", |url| url)
    }

    /// Calls a route once.
    pub async fn call<E: Endpoint<Output: DeserializeOwned>>(
        &self,
        call: &E,
    ) -> Result<E::Output, Failure> {
        let patience = if E::METHOD == "GET" { READ_PATIENCE } else { CHANGE_PATIENCE };
        let body = self
            .send(call, |request| request.timeout(patience))
            .await?
            .bytes()
            .await
            .map_err(cut_short)?;
        serde_json::from_slice(&body).map_err(|problem| {
            Failure::runtime(format_args!("That is no tower, or one of another release: {problem}"))
        })
    }

    /// Calls a route, and again through a short outage. Unless it is `repeatable`, only while it is
    /// sure that nothing was done.
    pub async fn insist<E: Endpoint<Output: DeserializeOwned>>(
        &self,
        call: &E,
        repeatable: bool,
    ) -> Result<E::Output, Failure> {
        let (mut deadline, mut backoff, mut doubt) =
            (None, Backoff::up_to(Duration::from_secs(1)), None);
        loop {
            let failure = match self.call(call).await {
                Err(failure) if failure.is_outage() => failure,
                done => return done,
            };
            let undone = failure.left_nothing_done();
            doubt = doubt.or((!undone).then(|| failure.clone()));
            if !undone && !repeatable
                || Instant::now() > *deadline.get_or_insert(Instant::now() + OUTAGE)
            {
                return Err(doubt.unwrap_or(failure));
            }
            backoff.pause().await;
        }
    }

    /// The bytes that a route answers with.
    pub async fn download<E: Endpoint<Output = Raw>>(&self, call: &E) -> Result<Vec<u8>, Failure> {
        Ok(self
            .send(call, |request| request.timeout(CHANGE_PATIENCE))
            .await?
            .bytes()
            .await
            .map_err(cut_short)?
            .into())
    }

    pub(crate) async fn socket<E: Endpoint<Output = Raw>>(
        &self,
        call: &E,
    ) -> Result<Socket, Failure> {
        let opening = self.send(call, |request| {
            let request =
                request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "websocket");
            request
                .header(header::SEC_WEBSOCKET_VERSION, "13")
                .header(header::SEC_WEBSOCKET_KEY, generate_key())
                .timeout(READ_PATIENCE)
        });
        let stream = opening.await?.upgrade().await.map_err(cut_short)?;
        Ok(Socket::from_raw_socket(
            stream,
            Role::Client,
            Some(websocket_config(link::LARGEST_MESSAGE)),
        )
        .await)
    }

    /// Opens a route that speaks JSON-RPC on a WebSocket.
    pub async fn connect<E: Endpoint<Output = Raw>>(
        &self,
        call: &E,
    ) -> Result<(Peer, Inbox), Failure> {
        let (reader, writer) = tokio::io::split(WebSocketLines::from(self.socket(call).await?));
        Ok(wire::connect(
            reader,
            writer,
            wire::Options { frame_limit: link::LARGEST_MESSAGE, ..wire::Options::default() },
        ))
    }

    /// Tries each URL until one takes the connection.
    async fn send<E: Endpoint>(
        &self,
        call: &E,
        adjust: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let away = |message: String| Failure::runtime(message).with_detail(codes::TOWER_AWAY);
        // Anybody could have its port by now.
        if self.address.local && LocalTower::running(&self.home).is_none() {
            return Err(away("The local tower is not running; `towline up` starts it".into()));
        }
        let ((target, body), urls) = (target(call)?, &self.address.urls);
        let (first, mut failure) =
            (self.preferred.load(Ordering::Relaxed), away("The tower has no URL".into()));
        for index in (0..urls.len()).map(|index| (first + index) % urls.len()) {
            let method = Method::from_bytes(E::METHOD.as_bytes()).map_err(Failure::runtime)?;
            let mut request = adjust(self.http.request(method, format!("{}{target}", urls[index])));
            request =
                if self.token.is_empty() { request } else { request.bearer_auth(&self.token) };
            request = if E::has_body() { request.json(&body) } else { request };
            let sent = request.send().await;
            self.preferred.store(index + usize::from(sent.is_err()), Ordering::Relaxed);
            match sent {
                Ok(response) => return checked(response).await,
                Err(error) if error.is_builder() => {
                    return Err(Failure::usage(format_args!(
                        "Invalid URL or token: {}",
                        causes(&error.without_url())
                    )));
                }
                Err(error) if error.is_connect() || E::METHOD == "GET" => {
                    failure = away(format!(
                        "Cannot reach the tower at {}: {}",
                        urls[index],
                        causes(&error.without_url())
                    ));
                }
                Err(error) => return Err(cut_short(error)),
            }
        }
        Err(failure)
    }
}

/// The path with any query, and the arguments that are left for a body.
fn target<E: Endpoint>(call: &E) -> Result<(String, Value), Failure> {
    let (mut path, mut arguments) = (E::PATH.to_owned(), json!(call));
    if let Some(arguments) = arguments.as_object_mut() {
        arguments.retain(|name, value| {
            let place = format!("{{{name}}}");
            let found = path.contains(&place);
            path = path.replace(
                &place,
                &utf8_percent_encode(
                    value.as_str().filter(|_| found).unwrap_or_default(),
                    NON_ALPHANUMERIC,
                )
                .to_string(),
            );
            !found
        });
    }
    if !E::has_body() {
        path =
            format!("{path}?{}", serde_urlencoded::to_string(&arguments).map_err(Failure::usage)?);
    }
    Ok((path, arguments))
}

async fn checked(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response);
    }
    let body = response.bytes().await.map_err(cut_short)?;
    Err(serde_json::from_slice::<Problem>(&body).map(Failure::from).unwrap_or_else(|_| {
        // From a proxy, most likely, which may have passed the request on.
        let failure = Failure::runtime(format_args!(
            "The tower answered {status}: {}",
            towline_model::text::inline(&String::from_utf8_lossy(&body), 200)
        ));
        if status.is_server_error() { failure.with_detail(codes::OUTCOME_UNKNOWN) } else { failure }
    }))
}
