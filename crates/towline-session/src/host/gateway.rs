//! ACP's agent side over all sessions: what an editor or a remote client talks to.
//!
//! It keeps no state but its connections, so a client's leaving, or its own end, disturbs no turn.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::{AbortHandle, JoinSet};
use towline_acp::json::{Json, JsonBuf};
use towline_acp::wire::{Frame, Inbox, Kind, Peer, Workers};
use towline_acp::{Mode, RpcError};
use towline_model::{CURSOR_MARK, Failure, acp_greeting};

use super::Host;
use super::relay::{Place, Relay};
use crate::Limits;
use crate::config::mcp_servers;
use crate::owner::protocol::{self, DENY_ALL_MARK, to_rpc};
use crate::owner::{Birth, Setting};
use crate::store::Head;

const FAREWELL: std::time::Duration = std::time::Duration::from_secs(1);
const PAGE: usize = 100;
const MOST_SESSIONS: usize = 256;
/// The `_meta` key by which `session/new` names its agent.
const AGENT_MARK: &str = "towline/agent";

/// What one ACP client is offered.
#[derive(Clone, Debug)]
pub struct Gateway {
    /// Whose sessions.
    pub host: Host,
    /// The one session that `session/new` joins, in place of making another.
    pub session: Option<String>,
    /// The agent of new sessions, in place of the config's default.
    pub agent: Option<String>,
    /// What the client may ask for.
    pub limits: Limits,
}

/// A session that the client has open, and the task that follows it from owner to owner.
type Joined = (Arc<Relay>, Option<AbortHandle>);

struct Visit {
    gateway: Gateway,
    client: Peer,
    relays: Mutex<HashMap<String, Joined>>,
    following: Mutex<JoinSet<()>>,
}

impl Gateway {
    /// Serves one client until its input ends.
    pub async fn serve(self, client: Peer, mut inbox: Inbox) {
        let mut workers = Workers::new(client.clone());
        let visit = Arc::new(Visit {
            gateway: self,
            client,
            relays: Mutex::default(),
            following: Mutex::default(),
        });
        let mut cancels = JoinSet::new();
        while let Ok(frame) = inbox.next().await {
            let (visit, request) = (Arc::clone(&visit), frame.clone());
            if frame.kind() == Kind::Request {
                let opened = Arc::clone(&visit);
                // A client must know a session's id before it gets that session's updates.
                let follow = move |result: &JsonBuf| opened.follow(result.json().get("sessionId"));
                workers
                    .answer_then(&frame, async move { visit.answer(&request).await }, follow)
                    .await;
            } else if frame.is("session/cancel") {
                while cancels.try_join_next().is_some() {}
                // A task, so that it queues for the owner behind the prompt that it is about.
                cancels.spawn(async move {
                    if let Ok(relay) = visit.relay(request.params())
                        && let Ok(Some(owner)) = relay.owner(false).await
                    {
                        owner.outbox().push_line(request.bytes());
                    }
                });
            }
        }
        // A script that has closed its end still gets the answers that are quick.
        let _ = tokio::time::timeout(FAREWELL, async {
            tokio::join!(workers.finish(), cancels.join_all());
            visit.client.outbox().flushed().await
        })
        .await;
    }
}

impl Visit {
    async fn answer(&self, request: &Frame) -> Result<JsonBuf, RpcError> {
        let (params, method) = (request.params(), request.method());
        let result = match &*method {
            "initialize" => self.greet().map_err(to_rpc)?,
            "session/list" => self.list(params).map_err(to_rpc)?,
            "session/new" => match &self.gateway.session {
                Some(id) => self.join(id, params, "session/resume", true).await?,
                None => {
                    self.join(
                        &self.create(params).await.map_err(to_rpc)?,
                        params,
                        "session/load",
                        false,
                    )
                    .await?
                }
            },
            "session/load" | "session/resume" => {
                let id = params.get("sessionId").str().unwrap_or_default();
                if self.gateway.session.as_ref().is_some_and(|only| *only != id) {
                    return Err(RpcError::not_found(id));
                }
                self.join(
                    &id,
                    params,
                    if method == "session/load" { "session/load" } else { "session/resume" },
                    true,
                )
                .await?
            }
            "session/close" => {
                self.leave(self.relay(params)?.files.id());
                json!({})
            }
            "session/prompt"
            | "session/set_mode"
            | "session/set_model"
            | "session/set_config_option" => {
                return self.pass_on(request).await;
            }
            _ => return Err(RpcError::method_not_found(&method)),
        };
        Ok(JsonBuf::of(&result))
    }

    fn greet(&self) -> Result<Value, Failure> {
        let head =
            self.gateway.session.as_ref().map(|id| self.gateway.host.find(id, None)).transpose()?;
        // With no agent yet, a prompt that its agent cannot take fails then, and says why.
        let usual = || json!({"image": true, "embeddedContext": true});
        let accepted = head.as_ref().map_or_else(usual, Head::prompt_capabilities);
        Ok(acp_greeting(accepted, json!({"list": {}, "resume": {}, "close": {}})))
    }

    fn list(&self, params: Json<'_>) -> Result<Value, Failure> {
        let cwd = params.get("cwd").string().map(PathBuf::from);
        let mut sessions = self.gateway.host.store.summaries(false)?.sessions;
        sessions.retain(|session| match &self.gateway.session {
            Some(only) => *only == session.id,
            None => !session.closed && cwd.as_ref().is_none_or(|cwd| *cwd == session.cwd),
        });
        let start: usize =
            params.get("cursor").str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let page = sessions.iter().skip(start).take(PAGE).map(|session| {
            json!({"sessionId": session.id, "cwd": session.cwd, "title": session.name, "updatedAt": session.last_used_at})
        });
        let mut result = json!({"sessions": page.collect::<Vec<_>>()});
        if sessions.len().saturating_sub(start) > PAGE {
            result["nextCursor"] = (start + PAGE).to_string().into();
        }
        Ok(result)
    }

    async fn create(&self, params: Json<'_>) -> Result<String, Failure> {
        let Gateway { host, agent, limits, .. } = &self.gateway;
        let named = params.get("_meta").get(AGENT_MARK).string().or(agent.clone());
        let (name, mut plan) = limits.plan_new(
            host,
            named.as_deref(),
            params.get("cwd").string().unwrap_or_default().as_ref(),
        )?;
        plan.spec.add_servers(&servers(params)?);
        plan.job.mode = if limits.mode == Mode::DenyAll { Mode::DenyAll } else { Mode::AskAll };
        let (name, _naming) = host.fresh_name(&name)?;
        Ok(host
            .create(plan.spec, Birth { name: Some(name), job: plan.job, ..Birth::default() })
            .await?
            .id)
    }

    async fn join(
        &self,
        id: &str,
        params: Json<'_>,
        method: &'static str,
        now: bool,
    ) -> Result<Value, RpcError> {
        let files = self.gateway.host.store.files(id);
        if !files.has_usable_id() || files.head().map_err(|error| to_rpc(error.into()))?.is_none() {
            return Err(RpcError::not_found(id));
        }
        self.leave(id);
        if self.relays.lock().len() >= MOST_SESSIONS {
            return Err(RpcError::invalid_params(format_args!(
                "a connection can have {MOST_SESSIONS} sessions open"
            )));
        }
        let place = Place { method, cursor: params.get("_meta").get(CURSOR_MARK).string() };
        let relay = Relay::new(
            &self.gateway.host,
            files,
            &self.client,
            servers(params).map_err(to_rpc)?,
            place,
        );
        if now {
            relay.owner(true).await?;
        }
        let options =
            relay.files.load().map_err(|error| to_rpc(error.into()))?.record.config_options();
        let cursor = relay.cursor().unwrap_or_else(|| towline_model::Cursor::default().encode(id));
        self.relays.lock().insert(id.to_owned(), (relay, None));
        Ok(json!({"sessionId": id, "configOptions": options, "_meta": {CURSOR_MARK: cursor}}))
    }

    fn follow(&self, id: Json<'_>) {
        let mut following = self.following.lock();
        while following.try_join_next().is_some() {}
        if let Some((relay, task)) = self.relays.lock().get_mut(&*id.str().unwrap_or_default()) {
            task.get_or_insert_with(|| following.spawn(Arc::clone(relay).keep_following()));
        }
    }

    fn leave(&self, id: &str) {
        self.relays.lock().remove(id).and_then(|(_, task)| task).inspect(AbortHandle::abort);
    }

    fn relay(&self, params: Json<'_>) -> Result<Arc<Relay>, RpcError> {
        let id = params.get("sessionId").str().unwrap_or_default();
        self.relays
            .lock()
            .get(&*id)
            .map(|(relay, _)| Arc::clone(relay))
            .ok_or_else(|| RpcError::not_found(id))
    }

    async fn pass_on(&self, request: &Frame) -> Result<JsonBuf, RpcError> {
        let (params, limits) = (request.params(), &self.gateway.limits);
        let relay = self.relay(params)?;
        let text = |key| params.get(key).string().unwrap_or_default();
        let setting = match &*request.method() {
            "session/set_mode" => Some(Setting::Mode(text("modeId"))),
            "session/set_config_option" => Some(Setting::Option(text("configId"), text("value"))),
            _ => None,
        };
        limits.check_session(&relay.files, setting.as_ref()).map_err(to_rpc)?;
        let owner = relay.owner(true).await?.ok_or_else(|| to_rpc(protocol::leaving()))?;
        let reply = if request.is("session/prompt") {
            let meta = json!({DENY_ALL_MARK: limits.mode == Mode::DenyAll});
            owner.start("session/prompt", json!({"sessionId": relay.files.id(), "prompt": params.get("prompt"), "_meta": meta}), |_| {})
        } else {
            owner.start(&request.method(), params, |_| {})
        };
        let reply = reply.await.map_err(|_| to_rpc(protocol::lost_before_end()))?;
        reply.error().map_or_else(|| Ok(reply.result().to_buf()), Err)
    }
}

fn servers(params: Json<'_>) -> Result<Vec<towline_acp::schema::McpServer>, Failure> {
    mcp_servers(&params.get("mcpServers").decode().unwrap_or_default())
}
