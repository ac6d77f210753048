//! A client and an agent written with `towline-acp`.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::io::{AsyncRead, AsyncWrite};
use towline_acp::agent::{self, Agent, Pipe};
use towline_acp::schema::{self, PromptRequest, PromptResponse};
use towline_acp::{Client, Permissions, Session, StopReason, TurnOptions, Update};

use crate::workload::{Result, STALL, Script, Seen, reply_to};

pub(crate) async fn drive(
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
    script: &Script,
) -> Result<(Seen, Duration)> {
    let builder = Client::builder().cwd(&script.cwd).permissions(Permissions::approve_all());
    let client = builder.connect(reader, writer).await?;
    let sessions = try_join_all((0..script.sessions).map(|_| client.new_session())).await?;
    let (seen, start) = (RefCell::default(), Instant::now());
    try_join_all(sessions.iter().map(|session| converse(session, script, &seen))).await?;
    Ok((seen.take(), start.elapsed()))
}

async fn converse(session: &Session, script: &Script, seen: &RefCell<Seen>) -> Result<()> {
    let mut stalls = script.stalls;
    for _ in 0..script.turns {
        // The SDK neither keeps the reply nor waits for late updates.
        let options =
            TurnOptions { keep_text: false, wait_for_late_updates: false, ..Default::default() };
        let mut turn = session.run_with(&script.prompt, options);
        while let Some(update) = turn.next().await {
            if std::mem::take(&mut stalls) {
                tokio::time::sleep(STALL).await;
            }
            match update {
                Update::Text(text) => seen.borrow_mut().text(&text),
                Update::Thought(_) => seen.borrow_mut().thoughts += 1,
                Update::ToolCall(_) => seen.borrow_mut().tool_updates += 1,
                _ => {}
            }
        }
        let ended = turn.await?.stop_reason == StopReason::EndTurn;
        seen.borrow_mut().turns_ended += usize::from(ended);
    }
    Ok(())
}

pub(crate) async fn serve((reader, writer): Pipe) {
    let _ = agent::serve(Streamer, reader, writer).await;
}

struct Streamer;

impl Agent for Streamer {
    async fn prompt(
        &self,
        request: PromptRequest,
        to: agent::Session,
    ) -> agent::Result<PromptResponse> {
        for chunk in reply_to(&agent::prompt_text(&request)) {
            to.text(chunk).await?;
        }
        Ok(PromptResponse::new(schema::StopReason::EndTurn))
    }
}
