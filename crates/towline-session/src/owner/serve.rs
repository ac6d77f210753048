//! One client of an owner's socket.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use towline_acp::RpcError;
use towline_acp::wire::{self, Frame, Kind, Peer, Tap, Workers};
use towline_process::local::Stream;

use super::acp::Feed;
use super::protocol::{self, Cancel, Submit, to_rpc};
use super::recorder::Recorder;
use super::shell::{Reply, Request};

/// What a request's handler needs.
pub(super) struct Caller {
    pub(super) peer: Peer,
    pub(super) recorder: Arc<Recorder>,
    pub(super) feed: Feed,
    requests: mpsc::Sender<Request>,
}

impl Caller {
    pub(super) async fn ask<T>(
        &self,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T, RpcError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(request(reply)).await;
        answer.await.unwrap_or_else(|_| Err(protocol::leaving())).map_err(to_rpc)
    }
}

pub(super) async fn client(
    stream: Stream,
    recorder: Arc<Recorder>,
    requests: mpsc::Sender<Request>,
    leaving: CancellationToken,
) {
    let (peer, mut inbox) = protocol::connect(stream);
    peer.set_tap(Some(Arc::new(Doorman {
        outbox: peer.outbox().clone(),
        id: recorder.files().id().to_owned(),
        heard: Default::default(),
    })));
    let mut workers = Workers::new(peer.clone());
    let mut advanced = recorder.subscribe();
    let caller = Arc::new(Caller { peer: peer.clone(), recorder, feed: Feed::default(), requests });
    let mut feeding = std::pin::pin!(caller.feed.run(&caller, &leaving));
    let mut reads_files = false;
    loop {
        tokio::select! {
            biased;
            frame = inbox.next() => {
                let Ok(frame) = frame else { return };
                reads_files |= frame.is(protocol::SUBMIT);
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
