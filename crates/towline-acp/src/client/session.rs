use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::state::SessionState;
use super::{Client, Error, Prompt, Settings, Shared, Turn, TurnOptions};
use crate::json::{Json, JsonBuf};
use crate::wire::Frame;
use crate::{STEERING, Update};

/// One conversation with an agent. Clones share it.
#[derive(Clone)]
pub struct Session {
    membership: Arc<Membership>,
    opening: JsonBuf,
}

/// Keeps a session in its client's table.
pub(super) struct Membership {
    pub(super) client: Client,
    pub(super) state: Arc<SessionState>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.client.shared.sessions.lock().forget(&self.state);
    }
}

impl Session {
    pub(super) fn new(membership: Membership, opening: JsonBuf) -> Self {
        Self { membership: Arc::new(membership), opening }
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.membership.client.shared
    }

    pub(super) fn state(&self) -> &Arc<SessionState> {
        &self.membership.state
    }

    /// The client that it belongs to.
    pub fn client(&self) -> &Client {
        &self.membership.client
    }

    /// The agent's id for it.
    pub fn id(&self) -> &str {
        self.state().id.get().map_or("", |id| id)
    }

    /// Its directory.
    pub fn cwd(&self) -> &Path {
        &self.state().cwd
    }

    /// The agent's whole answer to the request that opened it.
    pub fn opening(&self) -> Json<'_> {
        self.opening.json()
    }

    /// Its modes, models, options and commands as they are now.
    pub fn settings(&self) -> Settings {
        self.state().inner.lock().settings.clone()
    }

    /// Replaces the client's permissions for this session, between turns too.
    pub fn set_permissions(&self, permissions: crate::Permissions) {
        self.state().inner.lock().permissions = Some(permissions);
    }

    /// Starts a turn. Read its updates with [`Turn::next`], or just await it for the outcome.
    pub fn run(&self, prompt: impl Into<Prompt>) -> Turn {
        self.run_with(prompt, TurnOptions::default())
    }

    /// As [`run`](Self::run), with limits or permissions of its own.
    pub fn run_with(&self, prompt: impl Into<Prompt>, options: TurnOptions) -> Turn {
        Turn::start(self, prompt.into(), options)
    }

    /// Asks the agent to end the running turn, and returns whether there was one. An agent that
    /// does not comply in time is stopped.
    pub fn cancel(&self) -> bool {
        let inner = self.state().inner.lock();
        inner.turn.iter().chain(&inner.next_turn).for_each(|turn| turn.cancel.cancel());
        inner.turn.is_some()
    }

    /// Puts `prompt` into the running turn, and returns whether the agent took it. It does not if
    /// it has no such means, or no turn is running; nothing has then reached its model.
    pub async fn steer(&self, prompt: impl Into<Prompt>) -> Result<bool, Error> {
        let (agent, prompt) = (self.client().agent(), prompt.into());
        let turn = self.state().inner.lock().turn.clone();
        let running =
            turn.is_some_and(|turn| !turn.cancel.is_cancelled() && !turn.progress.lock().replied);
        if !running || !agent.offers(STEERING) {
            return Ok(false);
        }
        prompt.check(agent)?;
        // Otherwise an agent whose turn has just ended would start one that no answer ends.
        let meta = json!({"steering": {"idleBehavior": "promptRequired"}});
        let params = json!({"sessionId": self.id(), "prompt": prompt, "_meta": meta});
        match self.client().request(STEERING, params).await {
            Ok(answer) => {
                let outcome = answer.json().get("outcome");
                Ok(outcome.is("injected") || outcome.is("startedNewTurn"))
            }
            Err(Error::Agent { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The time since the agent last sent anything about this session.
    pub fn silent_for(&self) -> Duration {
        self.state().inner.lock().last_heard.elapsed()
    }

    /// The updates that came while no turn was running: replayed history and background work.
    pub fn take_idle_updates(&self) -> Vec<Update> {
        let mut inner = self.state().inner.lock();
        std::iter::from_fn(|| inner.idle.pop()).collect()
    }

    /// Waits for the next update outside a turn. `None` means that the agent is gone.
    pub async fn next_idle_update(&self) -> Option<Update> {
        loop {
            let posted = self.state().idle_update.notified();
            if let Some(update) = self.state().inner.lock().idle.pop() {
                return Some(update);
            }
            tokio::select! {
                biased;
                () = posted => {}
                _ = self.client().ended() => return None,
            }
        }
    }

    /// Chooses the agent's mode. From now on it is not made to ask, except under deny-all.
    pub async fn set_mode(&self, mode: &str) -> Result<(), Error> {
        self.switch_mode(mode).await?;
        self.state().inner.lock().chosen_mode = Some(mode.to_owned());
        Ok(())
    }

    pub(super) async fn switch_mode(&self, mode: &str) -> Result<(), Error> {
        let settings = self.settings();
        if let Some(option) = settings.control("mode").filter(|_| !settings.has_plain_modes()) {
            return self.send_option(&option.id, mode.into()).await;
        }
        let params = json!({"sessionId": self.id(), "modeId": mode});
        let mode = mode.to_owned();
        self.change("session/set_mode", params, move |settings, _| settings.note_mode(&mode)).await
    }

    /// Chooses the model, in whichever way the session offers, unless it is chosen already.
    pub async fn set_model(&self, model: &str) -> Result<(), Error> {
        let id = self.model_id(model)?;
        if self.settings().models().and_then(|models| models.current).as_ref() == Some(&id) {
            return Ok(());
        }
        self.send_model(&id).await
    }

    /// The id that the session lists for `model`.
    pub fn model_id(&self, model: &str) -> Result<String, Error> {
        let family = self.shared().family();
        let models = self.settings().models().ok_or_else(|| Error::NoModelControl(model.into()))?;
        if models.has(model) || family.accepts_unlisted_models() {
            return Ok(model.to_owned());
        }
        let ids = models.offers.into_iter().map(|offer| offer.id);
        let abbreviates = |id: &String| {
            family.abbreviates_models()
                && id.strip_prefix(model).is_some_and(|s| s.starts_with('['))
        };
        let (mut meant, others): (Vec<_>, Vec<_>) = ids.partition(abbreviates);
        match meant.len() {
            1 => Ok(meant.remove(0)),
            0 => Err(Error::UnknownModel { wanted: model.into(), available: others }),
            _ => Err(Error::UnknownModel { wanted: model.into(), available: meant }),
        }
    }

    /// Sends a model id as it is, even if it is current or not listed.
    pub async fn send_model(&self, id: &str) -> Result<(), Error> {
        if let Some(option) = self.settings().control("model") {
            return self.send_option(&option.id, id.into()).await;
        }
        let params = json!({"sessionId": self.id(), "modelId": id});
        let id = id.to_owned();
        self.change("session/set_model", params, move |settings, _| settings.note_legacy_model(&id))
            .await
    }

    /// Makes sure that the model named in [`SessionOptions`](super::SessionOptions) is in use.
    pub async fn confirm_model(&self, model: &str) -> Result<(), Error> {
        let listed = self.settings().models().is_some_and(|models| models.has(model));
        if listed || !self.shared().family().accepts_unlisted_models() {
            return self.set_model(model).await;
        }
        let notice =
            format!("the agent does not list the model {model:?}; it was passed on as it is");
        self.shared().config.notify(&notice);
        Ok(())
    }

    /// Sets a config option. A switch takes `true` or `false`.
    pub async fn set_config_option(&self, id: &str, value: &str) -> Result<(), Error> {
        let id = self.shared().family().config_id(id);
        let settings = self.settings();
        let is_switch = settings.config_options().iter().any(|o| o.id == id && o.boolean);
        let typed = value.parse().ok().filter(|_| is_switch).map_or(value.into(), Value::Bool);
        self.send_option(id, typed).await?;
        if settings.control("mode").is_some_and(|option| option.id == id) {
            self.state().inner.lock().chosen_mode = Some(value.to_owned());
        }
        Ok(())
    }

    async fn send_option(&self, id: &str, value: Value) -> Result<(), Error> {
        let mut params = json!({"sessionId": self.id(), "configId": id, "value": value});
        if value.is_boolean() {
            params["type"] = "boolean".into();
        }
        let id = id.to_owned();
        let note =
            move |settings: &mut Settings, result: Json<'_>| match result.get("configOptions") {
                options if options.is_array() => settings.apply_result(result),
                _ => settings.note_option(&id, value),
            };
        self.change("session/set_config_option", params, note).await
    }

    async fn change(
        &self,
        method: &str,
        params: Value,
        note: impl FnOnce(&mut Settings, Json<'_>) + Send + 'static,
    ) -> Result<(), Error> {
        let state = Arc::clone(self.state());
        let apply = move |reply: &Frame| note(&mut state.inner.lock().settings, reply.result());
        self.shared().call(method, params, apply).await.map(drop)
    }

    /// Cancels any turn, ends the session's terminals, and tells the agent if it wants to know.
    pub async fn close(&self) -> Result<(), Error> {
        self.cancel();
        #[cfg(feature = "spawn")]
        self.shared().terminals.release_all(Some(self.id())).await;
        if self.client().agent().offers("session/close") {
            self.client().request("session/close", json!({"sessionId": self.id()})).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id()).finish_non_exhaustive()
    }
}
