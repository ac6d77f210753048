//! The tower's HTTP API. Each route is one type, from which the tower makes its router and its
//! OpenAPI document, and a client its requests.

pub mod pages;
mod records;
mod routes;
mod socket;

pub use records::*;
pub use routes::*;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use socket::{FromViewer, ToViewer};

use crate::{Code, Failure};

/// Each owner has a domain of this name.
pub const DEFAULT_DOMAIN: &str = "default";
/// Starts a session's id on a tower.
pub const SESSION_PREFIX: &str = "ais_";
/// Starts the id of an agent's governance request.
pub const PETITION_PREFIX: &str = "gov_";
/// Starts the id of a turn that an ACP client sent, so that one which comes back is asked its questions.
pub const ACP_TURN_PREFIX: &str = "acp-";
/// The `_meta` key by which `session/prompt` names its turn, and so can be repeated.
pub const TURN_MARK: &str = "towline/turn";
/// The most bytes in a request, or in a viewer's frame.
pub const LARGEST_BODY: usize = 8 << 20;
/// The most bytes in an artifact.
pub const LARGEST_ARTIFACT: usize = 4 << 20;

/// A route, as the arguments that it takes. Those in braces in its path go there, and the rest in
/// the query of a `GET` or `DELETE`, or else in a JSON body.
pub trait Endpoint: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    /// Its HTTP method.
    const METHOD: &str;
    /// Its path.
    const PATH: &str;
    /// Who may call it.
    const ACCESS: Access;
    /// What it answers with.
    type Output;

    /// Whether its arguments are in a body.
    fn has_body() -> bool {
        matches!(Self::METHOD, "POST" | "PUT")
    }
}

/// Who may call a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Anyone: it tells nothing, or its arguments hold a credential.
    Public,
    /// A user, about their own things.
    User,
    /// A user, or whoever has a ticket.
    Viewer,
    /// A node, about itself.
    Node,
    /// An agent, about its session's domain.
    Agent,
}

/// The output of a route that is not JSON.
pub enum Raw {}

/// The finer codes of a tower's failures.
#[expect(missing_docs, reason = "each is the word that callers match")]
pub mod codes {
    pub const UNAUTHENTICATED: &str = "UNAUTHENTICATED";
    pub const CONFLICT: &str = "CONFLICT";
    pub const TOO_LARGE: &str = "TOO_LARGE";
    pub const RATE_LIMITED: &str = "RATE_LIMITED";
    /// Nothing was done.
    pub const NODE_AWAY: &str = "NODE_AWAY";
    /// Nothing was sent.
    pub const TOWER_AWAY: &str = "TOWER_AWAY";
    pub const DATABASE: &str = "DATABASE";
    /// It may have been done.
    pub const OUTCOME_UNKNOWN: &str = "OUTCOME_UNKNOWN";
}

/// The body of an error.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// What happened.
    pub detail: String,
    /// Its kind, as acpx names them: USAGE, NO_SESSION, PERMISSION_DENIED, TIMEOUT or RUNTIME.
    #[schemars(with = "String")]
    pub code: Code,
    /// A finer code, such as NODE_AWAY.
    pub reason: Option<String>,
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        Self { detail: failure.message.clone(), code: failure.code, reason: failure.detail.clone() }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let mut failure = Self::new(problem.code, problem.detail);
        failure.detail = problem.reason;
        failure
    }
}

impl Failure {
    /// Whether it comes of a node, a tower or a database that is out of reach for now.
    pub fn is_outage(&self) -> bool {
        self.left_nothing_done() || self.is(codes::DATABASE) || self.is(codes::OUTCOME_UNKNOWN)
    }

    /// Whether it is such a one, and came before anything could be done.
    pub fn left_nothing_done(&self) -> bool {
        [codes::NODE_AWAY, codes::TOWER_AWAY, codes::RATE_LIMITED]
            .into_iter()
            .any(|code| self.is(code))
    }
}

/// How a tower is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    /// Of its replicas, or of what balances them.
    pub urls: Vec<String>,
    /// The certificates to trust for it, in PEM, in place of the system's.
    pub authority: Option<String>,
    /// It is the one that `towline up` runs.
    pub local: bool,
}

/// Whether the question `id` is the tower's own, and not one in a session's inbox.
pub fn is_governance(id: &str) -> bool {
    id.starts_with(PETITION_PREFIX)
}

/// Checks the name of a user, node, domain or profile.
pub fn check_name(what: &str, name: &str) -> Result<(), Failure> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    match name.len() <= 63
        && name.starts_with(plain)
        && name.chars().all(|c| plain(c) || "_-.".contains(c))
    {
        true => Ok(()),
        false => Err(Failure::usage(format_args!(
            "A {what}'s name must be up to 63 of a-z, 0-9, _, - and ., and start with a letter or a digit; {:?} is not",
            crate::text::cut(name, 80)
        ))),
    }
}
