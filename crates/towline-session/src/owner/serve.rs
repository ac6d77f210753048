//! One client of an owner's socket.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use towline_acp::RpcError;
use towline_acp::wire::{self, Frame, Kind, Peer, Tap, Workers};
use towline_process::Lineage;
use towline_process::local::{Stream, halves};

use super::feed::Feed;
use super::hook::Hook;
use super::inbox::Inbox;
use super::protocol::{self, Answering, Cancel, Submit, Supervise, to_rpc};
use super::recorder::Recorder;
use super::requests::{Reply, Request};

/// What all of an owner's clients share.
pub(super) struct Lobby {
    pub(super) recorder: Arc<Recorder>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) hook: Arc<Hook>,
    pub(super) requests: mpsc::Sender<Request>,
}

/// What a request's handler needs.
pub(super) struct Caller {
    pub(super) peer: Peer,
    pub(super) recorder: Arc<Recorder>,
    pub(super) feed: Feed,
    lobby: Arc<Lobby>,
    /// The process that connected. It has none if it is in an outer pid namespace.
    pid: Option<u32>,
}

impl Caller {
    pub(super) async fn ask<T>(
        &self,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T, RpcError> {
        let (reply, answer) = oneshot::channel();
        let request = request(reply);
        // Each of these could get the agent more than the user allowed it.
        if !matches!(
            request,
            Request::Status(_) | Request::Selectors(_) | Request::Cancel(..) | Request::Close(_)
        ) {
            self.refuse_own_agent()?;
        }
        let _ = self.lobby.requests.send(request).await;
        answer.await.unwrap_or_else(|_| Err(protocol::leaving())).map_err(to_rpc)
    }

    fn refuse_own_agent(&self) -> Result<(), RpcError> {
        match self.pid.map_or(Lineage::Stranger, Lineage::of) {
            Lineage::Stranger => Ok(()),
            Lineage::Under(child) if self.lobby.hook.is_running_as(child) => Ok(()),
            Lineage::Under(_) | Lineage::Unknown => Err(to_rpc(protocol::from_own_agent())),
        }
    }
}

pub(super) async fn client(stream: Stream, lobby: Arc<Lobby>, leaving: CancellationToken) {
    let Ok(credentials) = stream.peer_cred() else { return };
    let pid = credentials.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|pid| *pid > 0);
    let recorder = Arc::clone(&lobby.recorder);
    let Ok((peer, mut inbox)) = stream.into_std().and_then(halves).map(protocol::connect) else {
        return;
    };
    peer.set_tap(Some(Arc::new(Doorman {
        outbox: peer.outbox().clone(),
        id: recorder.files().id().to_owned(),
        heard: Default::default(),
    })));
    let mut workers = Workers::new(peer.clone());
    let mut advanced = recorder.subscribe();
    let caller =
        Arc::new(Caller { peer: peer.clone(), recorder, feed: Feed::default(), lobby, pid });
    let mut feeding = std::pin::pin!(caller.feed.run(&caller, &leaving));
    let mut reads_files = false;
    loop {
        tokio::select! {
            biased;
            frame = inbox.next() => {
                let Ok(frame) = frame else { return };
                reads_files |= frame.is(protocol::SUBMIT) || frame.is(protocol::FOLLOW);
                if frame.kind() == Kind::Request {
                    workers.answer(&frame, answer(Arc::clone(&caller), frame.clone())).await;
                } else if frame.is("session/cancel") {
                    // After the handlers of earlier requests have run, so that it finds their prompts.
                    tokio::task::yield_now().await;
                    for id in caller.feed.own_prompts() {
                        let _ = caller.ask(|reply| Request::Cancel(Some(id), reply)).await;
                    }
                }
            }
            // One unread wake-up is as good as many.
            Ok(()) = advanced.changed(), if reads_files => if peer.outbox().backlog() == 0 {
                let _ = peer.notify(protocol::ADVANCED, json!({}));
            },
            () = &mut feeding => break,
        }
    }
    workers.finish().await;
    peer.outbox().close();
    let _ = peer.outbox().ended().await;
}

pub(super) fn params<T: DeserializeOwned>(request: &Frame) -> Result<T, RpcError> {
    let params =
        request.params().present().map_or_else(|| serde_json::from_str("{}"), |p| p.try_decode());
    params.map_err(RpcError::invalid_params)
}

async fn answer(caller: Arc<Caller>, request: Frame) -> Result<Value, RpcError> {
    Ok(match &*request.method() {
        protocol::HELLO => json!({
            "protocol": protocol::VERSION,
            "version": env!("CARGO_PKG_VERSION"),
            "pid": std::process::id(),
            "recordId": caller.recorder.files().id(),
        }),
        protocol::SUBMIT => {
            let submit: Box<Submit> = params(&request)?;
            json!(caller.ask(|reply| Request::Submit(submit, caller.peer.clone(), reply)).await?)
        }
        protocol::CANCEL => {
            let Cancel { request_id } = params(&request)?;
            json!({"cancelled": caller.ask(|reply| Request::Cancel(request_id, reply)).await?})
        }
        protocol::CONTROL => {
            let control = params(&request)?;
            json!(caller.ask(|reply| Request::Control(control, reply)).await?)
        }
        protocol::FOLLOW => json!({}),
        protocol::STATUS => json!(caller.ask(Request::Status).await?),
        protocol::SELECTORS => json!(caller.ask(Request::Selectors).await?),
        protocol::RELEASE => json!(caller.ask(Request::Release).await?),
        protocol::APPROVALS => json!(caller.lobby.inbox.list()),
        protocol::ANSWER => {
            let Answering { id, decision } = params(&request)?;
            if caller.lobby.inbox.list().iter().any(|open| open.id == id) {
                caller.refuse_own_agent()?;
            }
            json!(caller.lobby.inbox.answer(&id, decision).map_err(to_rpc)?)
        }
        protocol::STEER => {
            let prompt =
                request.params().get("prompt").try_decode().map_err(RpcError::invalid_params)?;
            json!(caller.ask(|reply| Request::Steer(prompt, reply)).await?)
        }
        towline_model::terminal::INPUT => {
            let input = params(&request)?;
            json!(caller.ask(|reply| Request::Type(input, reply)).await?)
        }
        protocol::SUPERVISE => {
            let Supervise { job } = params(&request)?;
            json!(caller.ask(|reply| Request::Supervise(job.into(), reply)).await?)
        }
        protocol::CLOSE => caller.ask(Request::Close).await.map(|()| json!({}))?,
        _ => super::acp::answer(&caller, &request).await?,
    })
}

/// npm acpx finds this socket in the lease, and speaks its private protocol to it. Unanswered it
/// would wait for ever, and cut off it would say that its prompt might have run.
struct Doorman {
    outbox: wire::Outbox,
    id: String,
    heard: std::sync::atomic::AtomicBool,
}

impl Tap for Doorman {
    fn bytes(&self, bytes: &[u8]) {
        let first = !self.heard.swap(true, std::sync::atomic::Ordering::Relaxed);
        if !first || !bytes.starts_with(b"{\"type\":") {
            return;
        }
        let text = String::from_utf8_lossy(bytes);
        let request_id =
            text.split_once("\"requestId\":\"").and_then(|(_, rest)| rest.split('"').next());
        let refusal = json!({
            "type": "error",
            "requestId": request_id.unwrap_or("unknown"),
            "code": "RUNTIME",
            "detailCode": "QUEUE_NOT_ACCEPTING_REQUESTS",
            "origin": "queue",
            "retryable": true,
            "message": format!("Towline's acpx owns session {}; use it, or wait until its --ttl runs out", self.id),
        });
        self.outbox.push(format!("{refusal}\n").as_bytes());
        self.outbox.close();
    }
}
