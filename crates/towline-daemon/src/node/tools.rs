//! The MCP server that an agent is given. It passes each call on to the tower.

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use towline_client::{Backoff, Tower};
use towline_model::api::{CallTool, LARGEST_BODY, codes};
use towline_model::credential::agent_token;
use towline_model::{Failure, tools};
use towline_session::Home;

use crate::mcp::{refusal, result};

/// For the node to tell the tower of a new session, or of a new secret.
const REGISTRATION: Duration = Duration::from_secs(5);
const INSTRUCTIONS: &str = "Your owner's tower. Call get_domain_context first. Claim a task before you work on it, \
    publish what others need as artifacts, and use request_approval before anything that your owner should decide.";

/// Serves the agent of the session that has the id `session` on the tower, until it leaves.
pub async fn serve_agent_tools(
    home: Home,
    session: String,
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
) {
    let transport = AsyncRwTransport::new_server(reader, writer).with_max_line_length(LARGEST_BODY);
    if let Ok(running) = (AgentTools { home, session }).serve(transport).await {
        let _ = running.waiting().await;
    }
}

struct AgentTools {
    home: Home,
    session: String,
}

impl AgentTools {
    /// The token is derived each time, so that an agent which runs for days outlives any one secret.
    async fn call(&self, call: CallTool) -> Result<Value, Failure> {
        let membership = self
            .home
            .membership()?
            .ok_or_else(|| Failure::runtime("This machine has left its tower"))?;
        let (tower, repeatable) = (
            Tower::new(&self.home, &membership.tower, "")?,
            tools::all().iter().any(|tool| tool.name == call.tool && tool.read_only),
        );
        let (deadline, mut backoff) =
            (Instant::now() + REGISTRATION, Backoff::up_to(Duration::from_millis(500)));
        loop {
            match tower
                .with_token(&agent_token(&self.home.attach_secret(), &self.session))
                .insist(&call, repeatable)
                .await
            {
                Err(failure) if failure.is(codes::UNAUTHENTICATED) && Instant::now() < deadline => {
                    backoff.pause().await
                }
                done => return done,
            }
        }
    }
}

impl ServerHandler for AgentTools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(tools::SERVER, env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let described = tools::all().into_iter().map(|tool| {
            Tool::new(tool.name, tool.about, tool.schema)
                .with_annotations(ToolAnnotations::new().read_only(tool.read_only))
        });
        Ok(ListToolsResult::with_all_items(described.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = CallTool {
            tool: request.name.into(),
            args: request.arguments.unwrap_or_default().into(),
        };
        Ok(self.call(call).await.map_or_else(|failure| refusal(&failure), result).into())
    }
}
