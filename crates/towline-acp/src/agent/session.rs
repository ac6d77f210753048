use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Result;
use crate::RpcError;
use crate::json::JsonBuf;
use crate::schema::{
    ClientCapabilities, PermissionOption, PermissionOptionId, PermissionOptionKind, Plan,
    PlanEntry, ReadTextFileRequest, RequestPermissionRequest, SessionId, SessionUpdate, ToolCall,
    ToolCallId, ToolCallUpdate, ToolCallUpdateFields, WriteTextFileRequest,
};
use crate::wire::Peer;

/// An agent's way to its client, for one session. Clones share it.
///
/// Sending waits while the client is behind, and fails once it is gone.
#[derive(Clone, Debug)]
pub struct Session {
    pub(super) id: SessionId,
    pub(super) peer: Peer,
    pub(super) client: Arc<OnceLock<ClientCapabilities>>,
    pub(super) cancel: CancellationToken,
    /// The handler has been told of the cancellation, so may have left its work undone.
    pub(super) heard_cancel: Arc<AtomicBool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a, T> {
    session_id: &'a SessionId,
    update: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    session_update: &'static str,
    content: Text<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct Text<'a> {
    text: &'a str,
}

impl Session {
    /// The session's id.
    pub fn id(&self) -> &SessionId {
        &self.id
    }

    /// What the client said that it can do.
    pub fn client_capabilities(&self) -> ClientCapabilities {
        self.client.get().cloned().unwrap_or_default()
    }

    /// Whether the client has cancelled this turn, or gone.
    pub fn is_cancelled(&self) -> bool {
        let cancelled = self.cancel.is_cancelled();
        if cancelled {
            self.heard_cancel.store(true, Ordering::Relaxed);
        }
        cancelled
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
        self.heard_cancel.store(true, Ordering::Relaxed);
    }

    /// Sends the next piece of the reply.
    pub async fn text(&self, text: impl AsRef<str>) -> Result<()> {
        self.chunk("agent_message_chunk", text.as_ref()).await
    }

    /// Sends the next piece of reasoning.
    pub async fn thought(&self, text: impl AsRef<str>) -> Result<()> {
        self.chunk("agent_thought_chunk", text.as_ref()).await
    }

    /// Repeats something that the user said, when replaying history.
    pub async fn user_text(&self, text: impl AsRef<str>) -> Result<()> {
        self.chunk("user_message_chunk", text.as_ref()).await
    }

    /// Sends the whole plan, replacing any earlier one.
    pub async fn plan(&self, entries: Vec<PlanEntry>) -> Result<()> {
        self.update(SessionUpdate::Plan(Plan::new(entries))).await
    }

    /// Announces a tool call.
    pub async fn tool_call(&self, call: ToolCall) -> Result<()> {
        self.update(SessionUpdate::ToolCall(call)).await
    }

    /// Changes some fields of a tool call.
    pub async fn update_tool_call(
        &self,
        id: impl Into<ToolCallId>,
        fields: ToolCallUpdateFields,
    ) -> Result<()> {
        self.update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields))).await
    }

    /// Sends any update.
    pub async fn update(&self, update: SessionUpdate) -> Result<()> {
        self.send(update).await
    }

    /// Asks whether `call` may go ahead, this once. A cancelled turn is a no.
    pub async fn ask(&self, call: impl Into<ToolCallUpdate>) -> Result<bool> {
        let options = vec![
            PermissionOption::new("allow", "Allow", PermissionOptionKind::AllowOnce),
            PermissionOption::new("reject", "Reject", PermissionOptionKind::RejectOnce),
        ];
        Ok(self.request_permission(call, options).await?.is_some_and(|id| &*id.0 == "allow"))
    }

    /// Asks the client to choose among `options`. `None` means that the request was cancelled.
    pub async fn request_permission(
        &self,
        call: impl Into<ToolCallUpdate>,
        options: Vec<PermissionOption>,
    ) -> Result<Option<PermissionOptionId>> {
        let request = RequestPermissionRequest::new(self.id.clone(), call.into(), options);
        let asking = self.request("session/request_permission", request);
        let result = tokio::select! {
            biased;
            () = self.cancelled() => return Ok(None),
            result = asking => result?,
        };
        let outcome = result.json().get("outcome");
        let chosen = outcome.get("optionId").string();
        Ok(chosen.filter(|_| outcome.get("outcome").is("selected")).map(PermissionOptionId::new))
    }

    /// Reads a file through the client. The path must be absolute.
    pub async fn read_file(&self, path: impl Into<PathBuf>) -> Result<String> {
        let request = ReadTextFileRequest::new(self.id.clone(), path);
        let result = self.request("fs/read_text_file", request).await?;
        let content = result.json().get("content").string();
        content.ok_or_else(|| RpcError::internal("the client's answer has no content"))
    }

    /// Writes a file through the client. The path must be absolute.
    pub async fn write_file(
        &self,
        path: impl Into<PathBuf>,
        content: impl Into<String>,
    ) -> Result<()> {
        let request = WriteTextFileRequest::new(self.id.clone(), path, content);
        self.request("fs/write_text_file", request).await.map(drop)
    }

    /// Sends any other request, such as `terminal/create`, and returns its result.
    pub async fn request(&self, method: &str, params: impl Serialize) -> Result<JsonBuf> {
        let reply = self.peer.request(method, params).await?;
        reply.error().map_or_else(|| Ok(reply.result().to_buf()), Err)
    }

    pub(super) fn announce_commands(&self, commands: impl Serialize) {
        let update =
            json!({"sessionUpdate": "available_commands_update", "availableCommands": commands});
        let _ = self.peer.notify("session/update", Notification { session_id: &self.id, update });
    }

    async fn chunk(&self, session_update: &'static str, text: &str) -> Result<()> {
        self.send(Chunk { session_update, content: Text { text } }).await
    }

    async fn send(&self, update: impl Serialize) -> Result<()> {
        // A loop that only sends must still let a cancellation be read.
        tokio::task::coop::consume_budget().await;
        self.peer.room().await;
        if self.peer.outbox().has_ended() {
            return Err(crate::wire::Closed::Ended.into());
        }
        let notification = Notification { session_id: &self.id, update };
        self.peer.notify("session/update", notification).map_err(RpcError::internal)
    }
}
