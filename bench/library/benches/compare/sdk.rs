//! The same client and agent, written with the official SDK.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, InitializeRequest, NewSessionRequest, PermissionOptionKind,
    PromptRequest, PromptResponse, ReadTextFileRequest, ReadTextFileResponse,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    SelectedPermissionOutcome, SessionNotification, SessionUpdate, StopReason,
};
use agent_client_protocol::{
    Agent, ByteStreams, Client, Error, on_receive_notification, on_receive_request,
};
use futures::future::try_join_all;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};
use towline_acp::agent::{Pipe, prompt_text};

use crate::workload::{Result, STALL, Script, Seen, reply_to};

pub(crate) async fn drive(
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
    script: &Script,
) -> Result<(Seen, Duration)> {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let (counter, mut stalls) = (Arc::clone(&seen), script.stalls);
    let (turns_ended, time) = Client
        .v1()
        .on_receive_notification(
            async move |notification: SessionNotification, _| {
                if std::mem::take(&mut stalls) {
                    tokio::time::sleep(STALL).await;
                }
                count(&mut counter.lock().unwrap_or_else(PoisonError::into_inner), notification);
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async |request: RequestPermissionRequest, responder, _| {
                responder.respond(approve(request))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: ReadTextFileRequest, responder, _| {
                let text = std::fs::read_to_string(request.path);
                responder
                    .respond(ReadTextFileResponse::new(text.map_err(Error::into_internal_error)?))
            },
            on_receive_request!(),
        )
        .connect_with(
            ByteStreams::new(writer.compat_write(), reader.compat()),
            async |agent: ConnectionTo<Agent>| converse(&agent, script).await,
        )
        .await?;
    let mut seen = std::mem::take(&mut *seen.lock().unwrap_or_else(PoisonError::into_inner));
    seen.turns_ended = turns_ended;
    Ok((seen, time))
}

async fn converse(
    agent: &ConnectionTo<Agent>,
    script: &Script,
) -> std::result::Result<(usize, Duration), Error> {
    agent.send_request(InitializeRequest::new(ProtocolVersion::V1)).block_task().await?;
    let open = |_| agent.send_request(NewSessionRequest::new(&script.cwd)).block_task();
    let sessions = try_join_all((0..script.sessions).map(open)).await?;
    let start = Instant::now();
    let turns_ended = try_join_all(sessions.iter().map(async |session| {
        let mut ended = 0;
        for _ in 0..script.turns {
            let blocks = vec![script.prompt.as_str().into()];
            let prompt = PromptRequest::new(session.session_id.clone(), blocks);
            let reply = agent.send_request(prompt).block_task().await?;
            ended += usize::from(reply.stop_reason == StopReason::EndTurn);
        }
        Ok::<_, Error>(ended)
    }));
    Ok((turns_ended.await?.iter().sum(), start.elapsed()))
}

fn count(seen: &mut Seen, notification: SessionNotification) {
    match notification.update {
        SessionUpdate::AgentMessageChunk(ContentChunk {
            content: ContentBlock::Text(block),
            ..
        }) => seen.text(&block.text),
        SessionUpdate::AgentThoughtChunk(_) => seen.thoughts += 1,
        SessionUpdate::ToolCall(_) | SessionUpdate::ToolCallUpdate(_) => seen.tool_updates += 1,
        _ => {}
    }
}

fn approve(request: RequestPermissionRequest) -> RequestPermissionResponse {
    let mut options = request.options.into_iter();
    let once = options.find(|option| option.kind == PermissionOptionKind::AllowOnce);
    RequestPermissionResponse::new(once.map_or(RequestPermissionOutcome::Cancelled, |option| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id))
    }))
}

pub(crate) async fn serve((reader, writer): Pipe) {
    let _ = Agent
        .v1()
        .on_receive_request(
            async |request: PromptRequest, responder, client: ConnectionTo<Client>| {
                for chunk in reply_to(&prompt_text(&request)) {
                    let update = SessionUpdate::AgentMessageChunk(ContentChunk::new(chunk.into()));
                    let session = request.session_id.clone();
                    client.send_notification(SessionNotification::new(session, update))?;
                }
                responder.respond(PromptResponse::new(StopReason::EndTurn))
            },
            on_receive_request!(),
        )
        .connect_to(ByteStreams::new(writer.compat_write(), reader.compat()))
        .await;
}
