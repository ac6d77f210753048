//! ACP's agent side over all of an owner's sessions, as on acpxd.

mod follower;

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::Response;
use follower::{Follower, Prompts};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use towline_acp::json::Json;
use towline_acp::wire::{self, Frame, Inbox, Kind, Peer, Workers};
use towline_acp::{Mode, RpcError};
use towline_model::api::{
    ACP_TURN_PREFIX, CreateSession, Detail, LARGEST_BODY, OpenAcp, Session, TURN_MARK,
};
use towline_model::credential::new_id;
use towline_model::{CURSOR_MARK, Cursor, Failure, Order, Sending, acp_greeting};

use super::watch::Watch;
use crate::api::{Call, Upgrade, User};
use crate::db::Page;
use crate::{Result, Tower};

const BUFFER: usize = 16 << 10;
const PAGE: u32 = 100;
const MOST_SESSIONS: usize = 256;

pub(crate) async fn acp(
    Call { tower, caller: user }: Call<User>,
    mut wishes: OpenAcp,
    upgrade: Upgrade,
) -> Result<Response> {
    if let Some(word) = &wishes.session {
        wishes.session = Some(tower.db.session(user.owner(), word).await?.detail.session.id);
    }
    Ok(upgrade.accept(LARGEST_BODY, async move |socket| {
        let (reader, writer) = towline_http::as_lines(socket);
        let (client, inbox) = wire::connect(reader, writer, wire::Options { buffer: BUFFER, ..wire::Options::default() });
        let outbox = client.outbox().clone();
        let (joined, following, ordering) = Default::default();
        tokio::select! {
            () = Arc::new(Visit { tower, user, wishes, client, joined, following, ordering }).serve(inbox) => {}
            _ = outbox.ended() => {}
        }
    }))
}

struct Visit {
    tower: Arc<Tower>,
    user: User,
    wishes: OpenAcp,
    client: Peer,
    joined: Mutex<HashMap<String, Joined>>,
    following: Mutex<JoinSet<()>>,
    /// Held while an order is passed on, so that a cancel cannot overtake its prompt.
    ordering: tokio::sync::Mutex<()>,
}

struct Joined {
    session: Session,
    prompts: Prompts,
    /// Until the client has been told the session's id.
    unstarted: Option<Follower>,
    task: Option<AbortHandle>,
}

impl Visit {
    async fn serve(self: Arc<Self>, mut inbox: Inbox) {
        let (mut workers, mut cancels) = (Workers::new(self.client.clone()), JoinSet::new());
        while let Ok(frame) = inbox.next().await {
            let (visit, request) = (Arc::clone(&self), frame.clone());
            if frame.kind() == Kind::Request {
                let opened = Arc::clone(&self);
                let follow = move |result: &Value| {
                    opened.follow(result["sessionId"].as_str().unwrap_or_default())
                };
                workers
                    .answer_then(&frame, async move { visit.answer(&request).await }, follow)
                    .await;
            } else if frame.is("session/cancel") && cancels.len() < MOST_SESSIONS {
                cancels.spawn(async move { visit.cancel(request.params()).await });
            }
            // So that the handler has taken its place in the order before the next frame's.
            tokio::task::yield_now().await;
            while cancels.try_join_next().is_some() {}
        }
        cancels.join_all().await;
    }

    async fn answer(&self, request: &Frame) -> Result<Value, RpcError> {
        let (params, method) = (request.params(), request.method());
        let text = |key| params.get(key).string().unwrap_or_else(|| params.get(key).raw().into());
        self.user.check_rate(&self.tower)?;
        if method == "session/prompt" {
            return Ok(self.prompt(params).await?);
        }
        self.user.check_still_good(&self.tower).await?;
        Ok(match &*method {
            "initialize" => acp_greeting(
                json!({"image": true, "embeddedContext": true}),
                json!({"list": {}, "resume": {}, "close": {}}),
            ),
            "session/list" => self.list(params).await?,
            "session/new" => match &self.wishes.session {
                Some(only) => self.join(only, params, false).await?,
                None => self.join(&self.create(params).await?, params, false).await?,
            },
            "session/load" | "session/resume" => {
                self.join(&text("sessionId"), params, method == "session/load").await?
            }
            "session/close" => {
                self.leave(&self.joined(params)?.0.id);
                json!({})
            }
            "session/set_mode" => self.set(params, "mode".into(), text("modeId")).await?,
            "session/set_model" => self.set(params, "model".into(), text("modelId")).await?,
            "session/set_config_option" => {
                self.set(params, text("configId"), text("value")).await?
            }
            _ => return Err(RpcError::method_not_found(&method)),
        })
    }

    async fn list(&self, params: Json<'_>) -> Result<Value> {
        let start: u32 =
            params.get("cursor").str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let (owner, cwd) = (self.user.owner(), params.get("cwd").str());
        let sessions = match &self.wishes.session {
            Some(only) => vec![self.tower.db.session(owner, only).await?.detail.session],
            None => {
                self.tower.db.sessions(owner, false, Page::new(Some(PAGE), Some(start))?).await?
            }
        };
        let wanted = sessions.iter().filter(|session| {
            self.wishes.session.is_some()
                || cwd.as_ref().is_none_or(|cwd| *cwd == session.workspace_path)
        });
        let listed = wanted.map(|session| {
            json!({"sessionId": session.id, "cwd": session.workspace_path, "title": session.title, "updatedAt": session.last_event_at})
        });
        let next =
            (sessions.len() == PAGE as usize).then(|| start.saturating_add(PAGE).to_string());
        Ok(json!({"sessions": listed.collect::<Vec<_>>(), "nextCursor": next}))
    }

    async fn create(&self, params: Json<'_>) -> Result<String> {
        let wish =
            |key, usual: &Option<String>| params.get("_meta").get(key).string().or(usual.clone());
        if params.get("mcpServers").items().next().is_some() {
            return Err(Failure::usage(
                "A session on a node takes its MCP servers from a profile, and not from its client",
            ));
        }
        let nameless =
            || Failure::usage("Name an agent, as /acp?agent=NAME or in _meta[\"towline/agent\"]");
        let call = CreateSession {
            runtime_kind: wish("towline/agent", &self.wishes.agent).ok_or_else(nameless)?,
            node: wish("towline/node", &self.wishes.node),
            workspace_path: params.get("cwd").string(),
            ..CreateSession::default()
        };
        Ok(self.tower.create_session(&self.user.actor, call).await?.id)
    }

    /// Answers once the client has all after its cursor, or with `replay` all that there is.
    async fn join(&self, word: &str, params: Json<'_>, replay: bool) -> Result<Value> {
        let snapshot = self.tower.db.session(self.user.owner(), word).await?;
        let Detail { session, standing, cursor: end, .. } = snapshot.detail;
        if self.wishes.session.as_ref().is_some_and(|only| *only != session.id) {
            return Err(crate::no_such("session", word));
        }
        self.leave(&session.id);
        if self.joined.lock().len() >= MOST_SESSIONS {
            return Err(Failure::usage(format_args!(
                "A connection can have {MOST_SESSIONS} sessions open"
            )));
        }
        let given = params
            .get("_meta")
            .get(CURSOR_MARK)
            .str()
            .map(|text| Cursor::decode(&text, &session.id))
            .transpose()?;
        let start = given.unwrap_or(if replay { Cursor::default() } else { snapshot.end });
        let watch = Watch::new(Arc::clone(&self.tower), self.user.clone(), session.clone(), start);
        let mut follower = Follower::new(watch, self.client.clone(), given.is_some());
        while follower.watch.cursor < snapshot.end && follower.step().await? {}
        let (id, prompts) = (session.id.clone(), Arc::clone(&follower.prompts));
        self.joined
            .lock()
            .insert(id.clone(), Joined { session, prompts, unstarted: Some(follower), task: None });
        Ok(json!({"sessionId": id, "configOptions": standing.options, "_meta": {CURSOR_MARK: end}}))
    }

    fn follow(&self, id: &str) {
        let mut following = self.following.lock();
        while following.try_join_next().is_some() {}
        if let Some(joined) = self.joined.lock().get_mut(id)
            && let Some(follower) = joined.unstarted.take()
        {
            joined.task = Some(following.spawn(follower.run()));
        }
    }

    fn leave(&self, id: &str) {
        self.joined.lock().remove(id).and_then(|joined| joined.task).inspect(AbortHandle::abort);
    }

    fn joined(&self, params: Json<'_>) -> Result<(Session, Prompts)> {
        let id = params.get("sessionId").str().unwrap_or_default();
        let joined = self
            .joined
            .lock()
            .get(&*id)
            .map(|joined| (joined.session.clone(), Arc::clone(&joined.prompts)));
        joined.ok_or_else(|| crate::no_such("open session", &id))
    }

    async fn prompt(&self, params: Json<'_>) -> Result<Value> {
        let ordering = self.ordering.lock().await;
        self.user.check_still_good(&self.tower).await?;
        let ((session, prompts), (waiting, ended)) = (self.joined(params)?, oneshot::channel());
        let id =
            params.get("_meta").get(TURN_MARK).string().unwrap_or_else(|| new_id(ACP_TURN_PREFIX));
        let prompt = params.get("prompt").try_decode().map_err(Failure::usage)?;
        prompts.lock().insert(id.clone(), waiting);
        let sending = Sending {
            id: Some(id.clone()),
            prompt,
            mode: Some(Mode::AskAll),
            ..Sending::default()
        };
        self.tower
            .order(&self.user.actor, &session, Order::Send(sending))
            .await
            .inspect_err(|_| drop(prompts.lock().remove(&id)))?;
        drop((ordering, prompts));
        ended
            .await
            .map_err(|_| {
                Failure::runtime("The session was left before this turn ended; outcome unknown")
            })?
            .as_answer()
    }

    async fn cancel(&self, params: Json<'_>) {
        let _ordering = self.ordering.lock().await;
        let Ok((session, prompts)) = self.joined(params) else { return };
        let turns: Vec<String> = prompts.lock().keys().cloned().collect();
        for turn in turns {
            // A notification has no answer, and the turn's own shows whether it was cancelled.
            let _ = self.tower.order(&self.user.actor, &session, Order::Cancel(Some(turn))).await;
        }
    }

    async fn set(&self, params: Json<'_>, key: String, value: String) -> Result<Value> {
        let (session, _) = self.joined(params)?;
        self.tower.order(&self.user.actor, &session, Order::Set(key, value)).await?;
        Ok(
            json!({"configOptions": self.tower.db.session(self.user.owner(), &session.id).await?.detail.standing.options}),
        )
    }
}
