use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AgentInfo, Error};
use crate::schema::ContentBlock;

/// What a turn begins with: text, or a list of content blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Prompt {
    /// ACP content blocks, sent exactly as they are.
    pub blocks: Vec<Value>,
}

impl Prompt {
    /// Adds a text block.
    pub fn push_text(&mut self, text: impl Into<String>) {
        self.blocks.push(json!({"type": "text", "text": Value::String(text.into())}));
    }

    pub(super) fn check(&self, agent: &AgentInfo) -> Result<(), Error> {
        let accepted = agent.json().get("agentCapabilities").get("promptCapabilities");
        let optional = [("image", "image"), ("audio", "audio"), ("resource", "embeddedContext")];
        for (index, block) in self.blocks.iter().enumerate() {
            for (kind, capability) in optional {
                if block["type"] == kind && !accepted.get(capability).is_true() {
                    return Err(Error::UnsupportedContent { index, kind, capability });
                }
            }
        }
        Ok(())
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        let mut prompt = Self::default();
        prompt.push_text(text);
        prompt
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<Vec<ContentBlock>> for Prompt {
    fn from(blocks: Vec<ContentBlock>) -> Self {
        Self { blocks: blocks.iter().map(|block| json!(block)).collect() }
    }
}
