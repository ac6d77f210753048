//! The tower: agents on many machines, reachable from anywhere.
//!
//! - A replica keeps nothing but its connections, so any can be killed. All else is in the database.
//! - A node's journal is the truth. The tower has a copy up to some cursor, and says which.
//! - Everything belongs to an owner, and every query about a thing names its owner.
//!
//! It starts no process, and knows nothing of `~/.acpx`.

mod api;
mod bus;
mod dashboard;
mod db;
mod links;
mod metrics;
mod server;
mod store;
mod viewers;

use std::net::SocketAddr;
use std::time::Duration;

pub use server::{Admin, Server};
use tokio_util::sync::CancellationToken;
pub use towline_http::Tls;
use towline_model::api::codes;
use towline_model::{Code, Failure};

type Result<T, E = Failure> = std::result::Result<T, E>;

/// How a replica runs.
#[derive(Clone)]
pub struct Options {
    /// `sqlite:PATH` or `postgres://...`.
    pub database: String,
    /// With port 0, any that is free.
    pub listen: SocketAddr,
    /// What protects credentials on their way.
    pub tls: Tls,
    /// Web origins to accept beside its own.
    pub origins: Vec<String>,
    /// How long history is kept; `None` is for ever.
    pub retention: Option<Duration>,
    /// How long a node's attach secret lasts. It is renewed when half of that has passed.
    pub secret_life: Duration,
    /// Is told of what its operator may care about.
    pub report: fn(&str),
}

impl Options {
    /// With the defaults.
    pub fn new(database: impl Into<String>, listen: SocketAddr) -> Self {
        let (database, secret_life) = (database.into(), Duration::from_secs(12 * 3600));
        Self {
            database,
            listen,
            tls: Tls::None,
            origins: Vec::new(),
            retention: None,
            secret_life,
            report: |_| {},
        }
    }
}

/// What all of a replica's connections share.
struct Tower {
    /// This replica's, for as long as it runs.
    id: String,
    options: Options,
    db: db::Db,
    bus: bus::Bus,
    links: links::Links,
    limiter: api::Limiter,
    metrics: metrics::Metrics,
    stop: CancellationToken,
}

/// In milliseconds.
const DAY: i64 = 86_400_000;

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn time_text(milliseconds: i64) -> String {
    towline_model::time_text(jiff::Timestamp::from_millisecond(milliseconds).unwrap_or_default())
}

fn milliseconds(time: &str) -> i64 {
    time.parse().map_or(0, jiff::Timestamp::as_millisecond)
}

/// Another owner's things get this too.
fn no_such(what: &str, word: &str) -> Failure {
    Failure::new(
        Code::NoSession,
        format_args!("No {what} is called {:?}", towline_model::text::cut(word, 80)),
    )
}

fn conflict(message: impl ToString) -> Failure {
    Failure::runtime(message).with_detail(codes::CONFLICT)
}

fn too_large(what: &str, most: usize) -> Failure {
    let limit = match most {
        ..1024 => format!("{most} bytes"),
        1024..0x10_0000 => format!("{} KiB", most >> 10),
        _ => format!("{} MiB", most >> 20),
    };
    Failure::usage(format_args!("{what} is larger than the limit of {limit}"))
        .with_detail(codes::TOO_LARGE)
}

/// For titles and names.
const LONGEST_LINE: usize = 500;
/// For descriptions, results and contexts.
const LONGEST_TEXT: usize = 64 << 10;

fn line(what: &str, text: String) -> Result<String> {
    match text.trim() {
        "" => Err(Failure::usage(format_args!("{what} must not be blank"))),
        line if line.len() > LONGEST_LINE => Err(too_large(what, LONGEST_LINE)),
        line => Ok(line.to_owned()),
    }
}

fn text(what: &str, text: Option<String>) -> Result<Option<String>> {
    match text {
        Some(text) if text.len() > LONGEST_TEXT => Err(too_large(what, LONGEST_TEXT)),
        text => Ok(text),
    }
}
