//! One ACP client's connection to one session, which outlasts the session's owners.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use towline_acp::RpcError;
use towline_acp::json::JsonBuf;
use towline_acp::schema::McpServer;
use towline_acp::wire::{Frame, Inbox, Kind, Peer, Workers};
use towline_model::{CURSOR_MARK, Failure, Updates};

use super::Host;
use crate::link::Link;
use crate::owner::protocol::{self, to_rpc};
use crate::store::Files;

const POLL: Duration = Duration::from_millis(250);

pub(super) struct Relay {
    host: Host,
    pub(super) files: Files,
    client: Peer,
    /// The client's own, for any owner that is started for it.
    servers: Vec<McpServer>,
    /// The client knows of cursors, and so of `_towline/turn_ended`.
    pub(super) knows_cursors: bool,
    owner: tokio::sync::Mutex<Option<Connection>>,
    place: Mutex<Place>,
}

struct Connection {
    peer: Peer,
    forwarding: JoinSet<Option<Frame>>,
}

/// How the next owner is joined.
pub(super) struct Place {
    pub(super) method: &'static str,
    pub(super) cursor: Option<String>,
}

impl Relay {
    pub(super) fn new(
        host: &Host,
        files: Files,
        client: &Peer,
        servers: Vec<McpServer>,
        place: Place,
    ) -> Arc<Self> {
        Arc::new(Self {
            host: host.clone(),
            files,
            client: client.clone(),
            servers,
            knows_cursors: place.cursor.is_some(),
            owner: tokio::sync::Mutex::new(None),
            place: Mutex::new(place),
        })
    }

    /// Joins each owner that somebody else starts. Never ends.
    pub(super) async fn keep_following(self: Arc<Self>) {
        loop {
            let _ = self.owner(false).await;
            tokio::time::sleep(POLL).await;
        }
    }

    /// The connection to the owner, which with `start` is started if there is none. The client has
    /// by then been sent all that it had missed.
    pub(super) async fn owner(&self, start: bool) -> Result<Option<Peer>, RpcError> {
        let mut owner = self.owner.lock().await;
        if let Some(mut ended) = owner.take_if(|owner| owner.peer.closed().is_some())
            && let Some(Ok(Some(last))) = ended.forwarding.join_next().await
        {
            self.advance(last.params().get("_meta").get(CURSOR_MARK).string());
        }
        if let Some(owner) = &*owner {
            return Ok(Some(owner.peer.clone()));
        }
        let link = match Link::existing(&self.files) {
            Some(link) => link,
            None if start => self.start_owner().await.map_err(to_rpc)?,
            None => return Ok(None),
        };
        let mut forwarding = JoinSet::new();
        forwarding.spawn(forward(
            link.inbox,
            link.peer.clone(),
            self.client.clone(),
            self.knows_cursors,
        ));
        let joining = {
            let Place { method, cursor } = &*self.place.lock();
            link.peer.start(
                method,
                json!({"sessionId": self.files.id(), "_meta": {CURSOR_MARK: cursor}}),
                |_| {},
            )
        };
        *owner = Some(Connection { peer: link.peer.clone(), forwarding });
        let joined = joining.await.map_err(|_| to_rpc(protocol::leaving()))?;
        if let Some(error) = joined.error() {
            *owner = None;
            return Err(error);
        }
        self.advance(joined.result().get("_meta").get(CURSOR_MARK).string());
        Ok(Some(link.peer))
    }

    pub(super) fn cursor(&self) -> Option<String> {
        self.place.lock().cursor.clone()
    }

    fn advance(&self, cursor: Option<String>) {
        let mut place = self.place.lock();
        let order = |text: &Option<String>| {
            towline_model::Cursor::decode(text.as_ref()?, self.files.id()).ok()
        };
        place.method = "session/resume";
        if order(&cursor) > order(&place.cursor) {
            place.cursor = cursor;
        }
    }

    async fn start_owner(&self) -> Result<Link, Failure> {
        let head = self.host.find(self.files.id(), None)?;
        let mut spec = self.host.plan(&head)?.spec;
        // A supervised session keeps the servers that it was started with.
        if self.files.launch()?.is_none() {
            spec.add_servers(&self.servers);
        }
        let (link, _, greeted) = Link::deliver::<Value>(
            &self.files,
            &spec,
            &self.host.program,
            protocol::HELLO,
            &json!({}),
        )
        .await?;
        greeted.map(|_| link)
    }
}

/// Passes on what the owner sends, and returns the last of it that had a cursor.
async fn forward(
    mut inbox: Inbox,
    owner: Peer,
    client: Peer,
    knows_cursors: bool,
) -> Option<Frame> {
    let (mut relayed, mut last) = (Relayed::new(owner, client), None);
    while let Ok(frame) = inbox.next().await {
        if knows_cursors || !frame.is(Updates::TURN_ENDED) {
            relayed.pass_on(&frame).await;
        }
        if frame.is("session/update") || frame.is(Updates::TURN_ENDED) {
            last = Some(frame);
        }
    }
    last
}

/// Passes what an ACP agent sends on to a client. Dropping it takes back the open questions.
pub struct Relayed {
    client: Peer,
    workers: Workers,
    /// The client's id for each of the agent's requests.
    questions: Arc<Mutex<HashMap<JsonBuf, u64>>>,
}

impl Relayed {
    /// The client's answers go to `agent`.
    pub fn new(agent: Peer, client: Peer) -> Self {
        Self { client, workers: Workers::new(agent), questions: Arc::default() }
    }

    /// Takes the agent's next frame.
    pub async fn pass_on(&mut self, frame: &Frame) {
        if frame.kind() == Kind::Request {
            let (reply, questions) = (
                self.client.start(&frame.method(), frame.params(), |_| {}),
                Arc::clone(&self.questions),
            );
            let id = frame.id().to_buf();
            questions.lock().insert(id.clone(), reply.id());
            let answering = async move {
                let reply = reply.await?;
                questions.lock().remove(&id);
                reply.error().map_or_else(|| Ok(reply.result().to_buf()), Err)
            };
            self.workers.answer(frame, answering).await;
        } else if frame.is(protocol::CANCEL_REQUEST) {
            let ours = self.questions.lock().remove(&frame.params().get("requestId").to_buf());
            ours.inspect(|id| self.retract(*id));
        } else {
            self.client.room().await;
            self.client.outbox().push_line(frame.bytes());
        }
    }

    fn retract(&self, id: u64) {
        let _ = self.client.notify(protocol::CANCEL_REQUEST, json!({"requestId": id}));
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        self.questions.lock().values().for_each(|id| self.retract(*id));
    }
}
