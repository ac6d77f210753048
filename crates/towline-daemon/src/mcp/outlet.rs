//! Notifications go straight into a caller's outbox. Through rmcp, each would cost a tree of values,
//! a task and a write.

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::service::RequestContext;
use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use towline_acp::daemon::{Event, marks};
use towline_model::Failure;

use super::Lane;

/// The way to a caller while its call is open.
pub(super) struct Outlet {
    lane: Lane,
    call_ended: CancellationToken,
    progress_token: Option<Value>,
    logs: bool,
    sent: u64,
}

#[derive(Serialize)]
struct Notification<P> {
    jsonrpc: &'static str,
    method: &'static str,
    params: P,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    progress_token: &'a Value,
    progress: u64,
    #[serde(rename = "_meta", serialize_with = "under_its_mark")]
    event: &'a Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

fn under_its_mark<S: serde::Serializer>(event: &Event, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map([(marks::EVENT, event)])
}

#[derive(Serialize)]
struct Log<'a> {
    level: &'static str,
    logger: &'a str,
    data: &'a Event,
}

fn left() -> Failure {
    Failure::runtime("The caller left; its turn goes on")
}

impl Outlet {
    /// A call over streamable HTTP has no connection's `lane`, and brings its own.
    pub(super) fn new(context: RequestContext<RoleServer>, lane: Option<&Lane>) -> Option<Self> {
        let meta = json!(context.meta);
        Some(Self {
            lane: lane.or_else(|| context.extensions.get::<Parts>()?.extensions.get())?.clone(),
            call_ended: context.ct,
            progress_token: meta.get("progressToken").cloned(),
            logs: meta[marks::NO_LOGS] != true,
            sent: 0,
        })
    }

    /// Awaits `work`, unless the caller leaves first.
    pub(super) async fn while_wanted<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        self.call_ended.run_until_cancelled(work).await.ok_or_else(left)
    }

    /// Waits until the caller has taken what was sent.
    pub(super) async fn caught_up(&self) -> Result<(), Failure> {
        self.while_wanted(self.lane.outbox.flushed()).await?.map_err(|_| left())
    }

    /// As progress if the caller asked for that, and as a log message unless it declined.
    pub(super) async fn send(&mut self, session: &str, event: &Event) -> Result<(), Failure> {
        self.sent += 1;
        if let Some(progress_token) = &self.progress_token {
            let message = event.text().filter(|_| self.logs);
            let progress = Progress { progress_token, progress: self.sent, event, message };
            self.notify("notifications/progress", progress).await?;
        }
        if self.logs {
            let log = Log { level: "info", logger: session, data: event };
            self.notify("notifications/message", log).await?;
        }
        Ok(())
    }

    async fn notify(&self, method: &'static str, params: impl Serialize) -> Result<(), Failure> {
        let Lane { outbox, used } = &self.lane;
        used.cancel();
        self.while_wanted(outbox.room()).await?;
        outbox.append(|buffer| {
            // Neither a vector nor these types can fail.
            let _ = serde_json::to_writer(
                &mut *buffer,
                &Notification { jsonrpc: "2.0", method, params },
            );
            buffer.push(b'\n');
        });
        Ok(())
    }
}
