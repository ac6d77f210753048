//! A client and an agent in one process. The agent asks leave, and the client gives it.
//!
//! `cargo run -p towline-acp --example embedded`

use towline_acp::agent::{Agent, Result, Session};
use towline_acp::schema::{PromptRequest, PromptResponse, StopReason, ToolCall};
use towline_acp::{Client, Error, Permissions};

struct Polite;

impl Agent for Polite {
    async fn prompt(&self, _: PromptRequest, session: Session) -> Result<PromptResponse> {
        let allowed = session.ask(ToolCall::new("greet", "Say hello")).await?;
        session.text(if allowed { "Hello!" } else { "I was not allowed to." }).await?;
        Ok(PromptResponse::new(StopReason::EndTurn))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::builder().permissions(Permissions::approve_all()).embed(Polite).await?;
    println!("{}", client.new_session().await?.run("Greet me").await?.text);
    Ok(())
}
