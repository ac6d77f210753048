//! The MCP server.

mod catalogue;
mod events;
mod lane;
mod outlet;
mod request;
mod sessions;
mod tokens;
mod turns;

use std::sync::Arc;

pub use catalogue::version;
pub(crate) use lane::Lane;
use outlet::Outlet;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
pub(crate) use tokens::Tokens;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use towline_acp::daemon::{NAME, REVISION, marks};
use towline_model::Failure;
use towline_session::Host;

use crate::{LARGEST_MESSAGE, Options, Shared};

const MOST_CALLS: usize = 4096;
const INSTRUCTIONS: &str = "Delegates work to coding agents on this machine. Make a session with \
    newSession, then give it turns with runPrompt; a session remembers its conversation. For a long \
    turn, pass wait: false and call waitForTurn later. By default an agent may only read.";

/// Serves one MCP client on a pair of byte streams, such as stdin and stdout, until it leaves. This
/// takes no lock and restarts nothing, so any number can run beside the daemon.
pub async fn serve_mcp(
    host: Host,
    options: Options,
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
) {
    serve_lines(Shared::new(host, options), reader, writer, CancellationToken::new()).await;
}

pub(crate) async fn serve_lines(
    shared: Arc<Shared>,
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
    stop: CancellationToken,
) {
    let (lane, drain) = Lane::new(writer);
    let transport =
        AsyncRwTransport::new_server(reader, lane.writer()).with_max_line_length(LARGEST_MESSAGE);
    let (outbox, calls) = (lane.outbox.clone(), stop.child_token());
    let serving = async {
        let _calls_end = calls.drop_guard_ref();
        let tools = Tools { shared, lane: Some(lane) };
        if let Ok(running) = tools.serve_with_ct(transport, calls.clone()).await {
            let _ = running.waiting().await;
        }
        outbox.close();
        stop.cancelled().await;
    };
    tokio::select! {
        () = drain => {}
        () = serving => {}
    }
}

#[derive(Clone)]
pub(crate) struct Tools {
    pub(crate) shared: Arc<Shared>,
    pub(crate) lane: Option<Lane>,
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let capabilities = json!({"tools": {}, "logging": {}, "experimental": {marks::TOOLS: {"revision": REVISION}}});
        ServerConfig::new(serde_json::from_value(capabilities).unwrap_or_default())
            .with_server_info(rmcp::model::Implementation::new(NAME, version()))
            .with_instructions(INSTRUCTIONS)
    }

    /// A turn's events are no log, so no level holds them back.
    #[expect(deprecated, reason = "clients of the older daemon set a level")]
    async fn set_level(
        &self,
        _: rmcp::model::SetLevelRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalogue::TOOLS.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (shared, name) = (Arc::clone(&self.shared), request.name);
        let Some(tool) = catalogue::TOOLS.iter().find(|tool| tool.name == name) else {
            return Err(ErrorData::invalid_params(format!("there is no tool {name:?}"), None));
        };
        shared.trace(format_args!("{name} is called"));
        let outlet = Outlet::new(context, self.lane.as_ref())
            .ok_or_else(|| ErrorData::internal_error("the call came by no transport", None))?;
        let busy = shared.activity.begin();
        // A task, so that what was admitted is finished even if its caller leaves.
        let calling = tokio::spawn(async move {
            let _busy = busy;
            if shared.activity.calls() > MOST_CALLS {
                return Err(Failure::runtime(format_args!(
                    "acpxd is at its limit of {MOST_CALLS} open calls"
                ))
                .with_retryable(true));
            }
            catalogue::call(&shared, tool, request.arguments.unwrap_or_default(), outlet).await
        });
        let answer =
            calling.await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(answer.map_or_else(|failure| refusal(&failure), result).into())
    }
}

/// One text block, and for an object or a list its structure too.
pub(crate) fn result(answer: Value) -> CallToolResult {
    let text = match &answer {
        Value::String(text) => text.clone(),
        // A turn's text is its reply.
        Value::Object(turn) if turn.contains_key("text") => {
            turn["text"].as_str().unwrap_or_default().into()
        }
        other => other.to_string(),
    };
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = match answer {
        Value::Array(items) => Some(json!({"items": items})),
        other => Some(other).filter(Value::is_object),
    };
    result
}

pub(crate) fn refusal(failure: &Failure) -> CallToolResult {
    let context = failure.context.as_ref().map_or_default(|context| format!(" ({context})"));
    let meta = serde_json::from_value(json!({marks::ERROR: events::fault(failure)})).ok();
    CallToolResult::error(vec![ContentBlock::text(format!("{failure}{context}"))]).with_meta(meta)
}
