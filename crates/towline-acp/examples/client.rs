//! Sends one prompt to an agent, which may only read, and prints the reply as it comes.
//!
//! `cargo run -p towline-acp --example client -- claude "Explain this project"`

use towline_acp::{Client, Update};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (agent, prompt) = args.next().zip(args.next()).ok_or("usage: client AGENT PROMPT")?;
    let client = Client::builder().launch(agent).await?;
    let mut turn = client.new_session().await?.run(prompt);
    while let Some(update) = turn.next().await {
        match update {
            Update::Text(text) => print!("{text}"),
            Update::ToolCall(call) if call.is_finished() => eprintln!("[{}]", call.label()),
            _ => {}
        }
    }
    println!("\n[{}]", turn.await?.stop_reason);
    client.close().await;
    Ok(())
}
