use rmcp::RoleServer;
use rmcp::model::{CustomNotification, ServerNotification};
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use towline_acp::daemon::{Event, marks};
use towline_model::Failure;

/// The way to a caller while its call is open.
pub(super) struct Outlet {
    context: RequestContext<RoleServer>,
    progress_token: Option<Value>,
    logs: bool,
    sent: u64,
}

fn left() -> Failure {
    Failure::runtime("The caller left; its turn goes on")
}

impl Outlet {
    pub(super) fn new(context: RequestContext<RoleServer>) -> Self {
        let meta = json!(context.meta);
        Self {
            progress_token: meta.get("progressToken").cloned(),
            logs: meta[marks::NO_LOGS] != true,
            sent: 0,
            context,
        }
    }

    /// Awaits `work`, unless the caller leaves first.
    pub(super) async fn while_wanted<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        self.context.ct.run_until_cancelled(work).await.ok_or_else(left)
    }

    /// As progress if the caller asked for that, and as a log message unless it declined.
    pub(super) async fn send(&mut self, session: &str, event: &Event) -> Result<(), Failure> {
        self.sent += 1;
        if let Some(token) = &self.progress_token {
            let mut progress = json!({"progressToken": token, "progress": self.sent, "_meta": {marks::EVENT: event}});
            if let Some(text) = event.text().filter(|_| self.logs) {
                progress["message"] = text.into();
            }
            self.notify("notifications/progress", progress).await?;
        }
        if self.logs {
            self.notify(
                "notifications/message",
                json!({"level": "info", "logger": session, "data": event}),
            )
            .await?;
        }
        Ok(())
    }

    async fn notify(&self, method: &str, params: Value) -> Result<(), Failure> {
        let notification =
            ServerNotification::CustomNotification(CustomNotification::new(method, Some(params)));
        self.while_wanted(self.context.peer.send_notification(notification))
            .await?
            .map_err(|_| left())
    }
}
