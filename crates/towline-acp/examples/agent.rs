//! An agent that shouts each prompt back, for any ACP client to launch.
//!
//! `cargo build -p towline-acp --example agent`, then
//! `acpx --agent target/debug/examples/agent exec hello`

use towline_acp::agent::{self, Agent, Result, Session};
use towline_acp::schema::{PromptRequest, PromptResponse, StopReason};

struct Shouter;

impl Agent for Shouter {
    async fn prompt(&self, request: PromptRequest, session: Session) -> Result<PromptResponse> {
        session.text(agent::prompt_text(&request).to_uppercase()).await?;
        Ok(PromptResponse::new(StopReason::EndTurn))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    Ok(agent::serve_stdio(Shouter).await?)
}
