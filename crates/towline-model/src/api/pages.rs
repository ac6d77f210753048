//! The dashboard's routes. Its pages change things only through the rest of the API.

#![expect(
    missing_docs,
    reason = "the comments are the API's descriptions, and the fields need none"
)]

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::routes::{route, routes};
use super::{Access, Endpoint, Raw};

routes! {
    /// The dashboard's styles and scripts.
    Public GET "/assets/{edition}/{file}" Asset -> Raw { pub edition: String, pub file: String }
    /// Tells a page when to look again, and what waits for its user (WebSocket).
    User GET "/live" Changes -> Raw {}
    /// Page: every session.
    User GET "/" Home -> Raw { pub all: Option<bool>, pub offset: Option<u32> }
    /// Page: one session.
    User GET "/sessions/{id}" Conversation -> Raw { pub id: String }
    /// The part of that page's conversation that ends at `cursor`.
    User GET "/sessions/{id}/earlier" Earlier -> Raw { pub id: String, pub cursor: String }
    /// Page: starting a session.
    User GET "/start" Start -> Raw {}
    /// Page: what waits for approval.
    User GET "/inbox" Inbox -> Raw {}
    /// Page: nodes.
    User GET "/nodes" Nodes -> Raw {}
    /// Page: tasks.
    User GET "/tasks" Tasks -> Raw { pub status: Option<String>, pub offset: Option<u32> }
    /// Page: artifacts.
    User GET "/artifacts" Artifacts -> Raw { pub offset: Option<u32> }
    /// Page: the audit log.
    User GET "/audit" Audit -> Raw { pub offset: Option<u32> }
    /// Page: profiles.
    User GET "/profiles" Profiles -> Raw {}
    /// Page: tokens and cost.
    User GET "/usage" Spending -> Raw { pub days: Option<u16> }
}
