//! How a record follows from the journal and from the live session.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use towline_acp::json::{Json, JsonBuf};
use towline_acp::wire::{Frame, Kind};
use towline_acp::{Cost, STEERING, Session, Usage};

use towline_model::Entry;

use super::Record;
use crate::{AgentSetup, now};

const MOST_USAGE_ENTRIES: usize = 100;

/// Derived, so that a retry is known for one and every replay gives the same record.
fn message_id(seed: &str) -> String {
    let bytes = Sha256::digest(seed).first_chunk().copied().unwrap_or_default();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

impl Record {
    /// Takes in the journal's next message, which is part of the turn `request_id`.
    #[inline]
    pub(crate) fn apply(&mut self, frame: &Frame, request_id: Option<&str>) {
        self.head.last_seq += 1;
        if frame.is("session/update") {
            let update = frame.params().get("update");
            if !self.conversation.apply(update) {
                self.apply_other(update);
            }
        } else if frame.is("session/prompt") {
            self.apply_prompt(frame.params(), request_id);
        } else if frame.is(STEERING) {
            self.conversation.add_prompt(
                &message_id(&self.head.last_seq.to_string()),
                frame.params().get("prompt"),
            );
        } else if frame.kind() == Kind::Response && frame.result().get("stopReason").exists() {
            self.apply_usage(frame.result());
        }
    }

    pub(crate) fn apply_prompt(&mut self, params: Json<'_>, request_id: Option<&str>) {
        let id =
            message_id(&request_id.map_or_else(|| self.head.last_seq.to_string(), str::to_owned));
        if self.conversation.last_prompt_id().as_ref() != Some(&id) {
            self.conversation.add_prompt(&id, params.get("prompt"));
        }
        self.head.last_request_id = request_id.map(str::to_owned);
        if let Some(session) = params.get("sessionId").string() {
            self.head.acp_session_id = session;
        }
    }

    fn apply_other(&mut self, update: Json<'_>) {
        let choices = &mut self.tail.acpx;
        match &*update.get("sessionUpdate").str().unwrap_or_default() {
            "usage_update" => self.apply_usage(update),
            "session_info_update" if update.get("title").exists() => {
                self.head.title = update.get("title").string()
            }
            "current_mode_update" => choices.current_mode_id = update.get("currentModeId").string(),
            "available_commands_update" => {
                let commands = update.get("availableCommands").items().filter_map(|command| {
                    let mut entry = json!({"name": command.get("name").str()?.trim()});
                    if let Some(about) =
                        command.get("description").str().filter(|a| !a.trim().is_empty())
                    {
                        entry["description"] = about.trim().into();
                    }
                    entry["has_input"] = command.get("input").present().is_some().into();
                    Some(entry)
                });
                choices.available_commands = JsonBuf::of(&commands.collect::<Vec<_>>());
            }
            _ => {}
        }
    }

    fn apply_usage(&mut self, holder: Json<'_>) {
        if let Some(cost) = Cost::find(holder).filter(|cost| cost.amount >= 0.0) {
            self.tail.cumulative_cost = JsonBuf::of(&cost);
        }
        let Some(usage) = Usage::find(holder) else { return };
        let counts = [
            ("input_tokens", usage.input),
            ("output_tokens", usage.output),
            ("cache_creation_input_tokens", usage.cache_write),
            ("cache_read_input_tokens", usage.cache_read),
            ("thought_tokens", usage.thought),
            ("total_tokens", usage.total),
        ];
        let known =
            counts.into_iter().filter_map(|(key, count)| Some((key.to_owned(), count?.into())));
        let known: Map<String, Value> = known.collect();
        let by_prompt = &mut self.tail.request_token_usage;
        by_prompt.extend(self.conversation.last_prompt_id().map(|id| (id, known.clone().into())));
        by_prompt.drain(..by_prompt.len().saturating_sub(MOST_USAGE_ENTRIES));
        self.tail.cumulative_token_usage = known;
    }

    /// The conversation up to the turn `request_id`, or all of it.
    pub(crate) fn entries_before(&self, request_id: Option<&str>) -> Vec<Entry> {
        self.conversation.entries_before(request_id.map(message_id).as_deref())
    }

    /// What the agent last offered, as ACP has it.
    pub fn config_options(&self) -> Vec<Value> {
        self.tail.acpx.config_options.json().decode().unwrap_or_default()
    }

    /// Makes this the open record of `session`, which `setup` has just made or adopted.
    pub(crate) fn describe(
        &mut self,
        setup: &AgentSetup,
        name: Option<String>,
        session: &Session,
        started_at: String,
    ) {
        self.adopt(session, started_at);
        let head = &mut self.head;
        (head.agent_command, head.agent_argv) =
            (setup.agent.identity.clone(), setup.agent.argv.clone());
        (head.cwd, head.name) = (setup.cwd.clone(), name);
        (head.closed, head.closed_at, head.last_used_at) = (false, None, now());
        let options = &mut self.tail.acpx.session_options;
        *options = setup.tuning.clone().or(options);
    }

    /// Notes that an agent has just opened the session.
    pub(crate) fn adopt(&mut self, session: &Session, started_at: String) {
        let (head, agent) = (&mut self.head, session.client().agent().json());
        let meta = session.opening().get("_meta");
        let native = meta.get("agentSessionId").string().or(meta.get("sessionId").string());
        let kept = head.agent_session_id.take().filter(|_| head.acp_session_id == session.id());
        head.agent_session_id = native.filter(|id| !id.trim().is_empty()).or(kept);
        head.acp_session_id = session.id().to_owned();
        head.protocol_version = agent.get("protocolVersion").number();
        let capabilities = Some(agent.get("agentCapabilities")).filter(|found| found.is_object());
        head.agent_capabilities = capabilities.unwrap_or_default().to_buf();
        head.agent_started_at = Some(started_at);
        head.clear_exit();
        self.note_settings(session);
    }

    /// Notes what the session now offers. What the agent has not said again stays known.
    pub(crate) fn note_settings(&mut self, session: &Session) {
        let (choices, settings) = (&mut self.tail.acpx, session.settings());
        if !settings.raw_config_options().is_absent() {
            choices.config_options = settings.raw_config_options().clone();
        }
        if let Some(models) = settings.models() {
            let control = if settings.control("model").is_some() {
                "config_option"
            } else {
                "legacy_set_model"
            };
            choices.model_control = Some(control.into());
            choices.current_model_id = models.current;
            choices.available_models =
                Some(models.offers.iter().map(|offer| offer.id.clone()).collect());
            choices.available_model_names =
                Some(models.offers.into_iter().map(|o| (o.id, o.name)).collect());
        }
    }
}
