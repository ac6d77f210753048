//! Every query, once, for REST routes and MCP tools alike.
//!
//! A change checks and writes in one statement, or in one transaction that writes first.

mod artifacts;
mod audit;
mod domains;
mod history;
mod nodes;
mod petitions;
mod profiles;
mod runs;
mod sessions;
mod tasks;
mod tokens;

pub(crate) use audit::Actor;
pub(crate) use history::Stored;
pub(crate) use nodes::NODE_PREFIX;
pub(crate) use petitions::as_approval;
pub(crate) use sessions::{Snapshot, check_id};
pub(crate) use tokens::TokenKind;

/// A session, as its agent's token shows it.
#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) actor: Actor,
    pub(crate) session: String,
    pub(crate) domain: String,
}
