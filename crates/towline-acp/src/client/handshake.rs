use serde_json::json;

use super::{Client, Error, auth};
use crate::catalogue::Family;
use crate::json::{Json, JsonBuf};
use crate::schema::AgentCapabilities;

/// An agent that is running but not yet initialized.
#[derive(Debug)]
pub struct Starting(pub(super) Client);

impl Starting {
    /// The client to be, for its process id or to [`close`](Client::close) it early.
    pub fn client(&self) -> &Client {
        &self.0
    }

    /// Sends `initialize`, then `authenticate` if there is a credential.
    pub async fn initialize(self) -> Result<Client, Error> {
        self.greet().await?;
        self.sign_in().await
    }

    pub(super) async fn greet(&self) -> Result<(), Error> {
        let shared = &self.0.shared;
        let (files, (name, version)) = (shared.serves_files(), &shared.config.name);
        let mut capabilities = json!({
            "fs": {"readTextFile": files, "writeTextFile": files},
            "terminal": shared.serves_terminals(),
        });
        if let Some((capability, _)) = shared.family().required_extension() {
            capabilities["_meta"] = json!({capability: true});
        }
        let params = json!({
            "protocolVersion": 1,
            "clientCapabilities": capabilities,
            "clientInfo": {"name": name, "version": version},
        });
        let reply = shared.call("initialize", params, |_| {}).await?;
        if let Some(version @ 2..) = reply.result().get("protocolVersion").number::<u64>() {
            let problem = format!("it speaks only version {version} of ACP, and we speak 1");
            return Err(Error::Malformed { method: "initialize", problem });
        }
        let name = reply.result().get("agentInfo").get("name").string().unwrap_or_default();
        let info = AgentInfo { family: Family::of_name(&name), name, raw: reply.result().to_buf() };
        let _ = shared.info.set(info);
        Ok(())
    }

    pub(super) async fn sign_in(self) -> Result<Client, Error> {
        if let Some(method) = auth::method_to_use(&self.0.shared)? {
            self.0.authenticate(&method).await?;
        }
        Ok(self.0)
    }
}

/// What an agent said of itself when it was initialized.
#[derive(Clone, Debug, Default)]
pub struct AgentInfo {
    name: String,
    pub(super) family: Family,
    raw: JsonBuf,
}

impl AgentInfo {
    /// Its `agentInfo.name`; empty if it gave none.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole result of `initialize`.
    pub fn json(&self) -> Json<'_> {
        self.raw.json()
    }

    /// What it can do.
    pub fn capabilities(&self) -> AgentCapabilities {
        self.json().get("agentCapabilities").decode().unwrap_or_default()
    }

    /// The ids of its auth methods.
    pub fn auth_methods(&self) -> Vec<String> {
        self.json().get("authMethods").items().filter_map(|m| m.get("id").string()).collect()
    }

    /// Whether it advertises an optional method, such as `session/load` or `session/fork`.
    pub fn offers(&self, method: &str) -> bool {
        let capabilities = self.json().get("agentCapabilities");
        match method.strip_prefix("session/") {
            Some("load") => capabilities.get("loadSession").is_true(),
            Some(name) => {
                let advertised = capabilities.get("sessionCapabilities").get(name);
                advertised.is_object() || advertised.is_true()
            }
            None if method == crate::STEERING => {
                self.json().get("_meta").get("steering").get("supported").is_true()
            }
            None => false,
        }
    }
}
