use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

/// A place in a session's history, just after some event.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Cursor {
    /// How many journal events lie before it.
    pub sequence: u64,
    /// How many side-log events lie between the last of those and it.
    pub asides: u64,
}

/// Why a cursor cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCursor {
    /// It is no cursor.
    #[error("Invalid session watch cursor")]
    Malformed,
    /// It is another session's.
    #[error("Cursor belongs to another session")]
    Foreign,
    /// The history has not come that far.
    #[error("Cursor is beyond the available session journal")]
    Future,
    /// What follows it has been deleted.
    #[error("Cursor is older than retained session history")]
    Expired,
}

impl Cursor {
    /// As users see it. At a journal event it is also acpx's cursor.
    pub fn encode(self, session: &str) -> String {
        let parts = match self.asides {
            0 => serde_json::to_vec(&(session, self.sequence)),
            asides => serde_json::to_vec(&(session, self.sequence, asides)),
        };
        BASE64_URL_SAFE_NO_PAD.encode(parts.unwrap_or_default())
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(text: &str, session: &str) -> Result<Self, InvalidCursor> {
        #[derive(serde::Deserialize)]
        struct Parts(String, u64, #[serde(default)] u64);

        let json = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| InvalidCursor::Malformed)?;
        match serde_json::from_slice(&json).map_err(|_| InvalidCursor::Malformed)? {
            Parts(id, sequence, asides) if id == session => Ok(Self { sequence, asides }),
            _ => Err(InvalidCursor::Foreign),
        }
    }
}

impl From<InvalidCursor> for crate::Failure {
    fn from(problem: InvalidCursor) -> Self {
        Self::usage(problem).with_detail(match problem {
            InvalidCursor::Malformed => "WATCH_CURSOR_INVALID",
            InvalidCursor::Foreign => "WATCH_CURSOR_FOREIGN",
            InvalidCursor::Future => "WATCH_CURSOR_FUTURE",
            InvalidCursor::Expired => "WATCH_CURSOR_EXPIRED",
        })
    }
}
