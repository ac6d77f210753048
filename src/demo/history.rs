//! The demo's saved conversations, one file each.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_acp::RpcError;
use towline_acp::agent::Result;
use towline_acp::schema::{SessionId, SessionInfo};
use towline_session::{Home, write_private};
use uuid::Uuid;

use towline_model::text::cut;

const FORMAT: u32 = 1;
const EXCHANGES_KEPT: usize = 200;
const UNITS_KEPT: usize = 8000;

pub(super) struct History {
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Conversation {
    format: u32,
    pub(super) cwd: PathBuf,
    pub(super) exchanges: Vec<Exchange>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    pub(super) prompt: String,
    pub(super) reply: String,
}

impl History {
    pub(super) fn open() -> std::io::Result<Self> {
        Ok(Self { folder: Home::find()?.own("demo") })
    }

    pub(super) fn start(&self, cwd: PathBuf) -> Result<SessionId> {
        let id = SessionId::new(Uuid::new_v4().to_string());
        self.save(&id, &Conversation { format: FORMAT, cwd, exchanges: Vec::new() })?;
        Ok(id)
    }

    pub(super) fn reopen(&self, id: &SessionId, cwd: PathBuf) -> Result<Conversation> {
        let conversation = Conversation { cwd, ..self.read(id)? };
        self.save(id, &conversation)?;
        Ok(conversation)
    }

    pub(super) fn read(&self, id: &SessionId) -> Result<Conversation> {
        let path = self.file(id)?;
        let json = fs::read(&path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => RpcError::not_found(id),
            _ => about(&path, error),
        })?;
        serde_json::from_slice(&json).map_err(|error| about(&path, error))
    }

    pub(super) fn add(
        &self,
        id: &SessionId,
        mut conversation: Conversation,
        prompt: String,
        reply: String,
    ) -> Result<()> {
        let exchanges = &mut conversation.exchanges;
        exchanges.push(Exchange {
            prompt: cut(&prompt, UNITS_KEPT).into(),
            reply: cut(&reply, UNITS_KEPT).into(),
        });
        exchanges.drain(..exchanges.len().saturating_sub(EXCHANGES_KEPT));
        self.save(id, &conversation)
    }

    pub(super) fn list(&self, cwd: Option<&Path>) -> Vec<SessionInfo> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let sessions = files.filter_map(|file| {
            let id = SessionId::new(file.path().file_stem()?.to_str()?);
            let saved =
                self.read(&id).ok().filter(|saved| cwd.is_none_or(|cwd| cwd == saved.cwd))?;
            let title =
                saved.exchanges.first().map(|first| towline_model::text::inline(&first.prompt, 60));
            Some(SessionInfo::new(id, saved.cwd).title(title))
        });
        sessions.collect()
    }

    /// Parsing the id keeps it from being a path.
    fn file(&self, id: &SessionId) -> Result<PathBuf> {
        let id = Uuid::try_parse(&id.0).map_err(|_| RpcError::not_found(id))?;
        Ok(self.folder.join(format!("{id}.json")))
    }

    fn save(&self, id: &SessionId, conversation: &Conversation) -> Result<()> {
        let path = self.file(id)?;
        let json = serde_json::to_vec(conversation).map_err(RpcError::internal)?;
        write_private(&path, &json).map_err(|error| about(&path, error))
    }
}

fn about(path: &Path, error: impl std::fmt::Display) -> RpcError {
    RpcError::internal(format_args!("{}: {error}", path.display()))
}
