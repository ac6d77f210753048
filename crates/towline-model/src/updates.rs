//! A session as an ACP client is shown it, by an owner or by a tower.

use std::io::Write;

use serde_json::{Value, json};
use towline_acp::wire::{Frame, Peer};

use crate::{Cursor, RECAP_MARK, Report};

/// The `_meta` key of a place in the history.
pub const CURSOR_MARK: &str = "towline/cursor";
/// The `_meta` key of a question's id in the inbox.
pub const APPROVAL_MARK: &str = "towline/approval";

/// The answer to ACP's `initialize`, with these capabilities.
pub fn acp_greeting(prompts: Value, sessions: Value) -> Value {
    json!({
        "protocolVersion": 1,
        "agentCapabilities": {"loadSession": true, "promptCapabilities": prompts, "sessionCapabilities": sessions},
        "agentInfo": {"name": "towline", "version": env!("CARGO_PKG_VERSION")},
        "authMethods": [],
        "_meta": {"towline/protocol": 1},
    })
}

/// Writes one session's `session/update`s by hand, since the updates in them are JSON already.
pub struct Updates<'a> {
    peer: &'a Peer,
    session: &'a str,
    opening: String,
}

impl<'a> Updates<'a> {
    /// To a client that has no request to be answered: a turn's result.
    pub const TURN_ENDED: &'static str = "_towline/turn_ended";

    /// For the client `peer`.
    pub fn new(peer: &'a Peer, session: &'a str) -> Self {
        let id = json!(session);
        let opening = format!(
            r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":{id},"update":"#
        );
        Self { peer, session, opening }
    }

    /// `update` is JSON.
    #[inline]
    pub fn send(&self, cursor: Cursor, update: &str) {
        let cursor = cursor.encode(self.session);
        self.peer.outbox().append(|line| {
            let _ = writeln!(
                line,
                r#"{}{update},"_meta":{{"{CURSOR_MARK}":"{cursor}"}}}}}}"#,
                self.opening
            );
        });
    }

    /// Another client's words. Only the last block is past the prompt, so that none can be missed.
    pub fn echo(&self, prompt: &Frame, before: Cursor, after: Cursor) {
        let blocks = prompt.params().get("prompt").items();
        let mut blocks =
            blocks.filter(|block| !block.get("_meta").get(RECAP_MARK).exists()).peekable();
        while let Some(block) = blocks.next() {
            let update =
                format!(r#"{{"sessionUpdate":"user_message_chunk","content":{}}}"#, block.raw());
            self.send(if blocks.peek().is_some() { before } else { after }, &update);
        }
    }

    /// Sends [`TURN_ENDED`](Self::TURN_ENDED).
    pub fn end_turn(&self, cursor: Cursor, turn: &str, report: &Report) {
        let meta = json!({CURSOR_MARK: cursor.encode(self.session)});
        let ended = json!({"sessionId": self.session, "requestId": turn, "result": report.result(), "_meta": meta});
        let _ = self.peer.notify(Self::TURN_ENDED, ended);
    }
}

impl Report {
    /// The answer to the `session/prompt` of this turn.
    pub fn as_answer(&self) -> Result<Value, crate::Failure> {
        let stop_reason = if self.was_cancelled() { "cancelled" } else { &self.stop_reason };
        self.trespass()
            .or(self.failure.clone())
            .map_or_else(|| Ok(json!({"stopReason": stop_reason})), Err)
    }
}

impl crate::Decision {
    /// What a client's answer to `session/request_permission` means. `None` if it was an error.
    pub fn of_reply(reply: &Frame) -> Option<Self> {
        let outcome = reply.result().get("outcome");
        let chosen =
            outcome.get("optionId").string().filter(|_| outcome.get("outcome").is("selected"));
        reply.error().is_none().then(|| chosen.map_or(Self::Deny, Self::Choose))
    }
}
