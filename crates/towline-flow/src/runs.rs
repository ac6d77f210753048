//! The runs that are stored, npm acpx's too.

use std::path::PathBuf;

use serde::Serialize;
use towline_acp::json::JsonBuf;
use towline_model::{Code, Failure};
use towline_session::Home;

use crate::ledger::{Ledger, Origin};
use crate::state::{Live, Status};
use crate::{Result, bundle, failed_at};

/// The way to them.
pub struct Runs(pub Home);

/// How one stands.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// As its bundle says, unless that says `running` of one that was killed.
    #[serde(flatten)]
    pub live: Live,
    /// Its bundle.
    pub run_dir: PathBuf,
}

impl Runs {
    /// Newest first.
    pub fn ids(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.flow_runs()).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut ids: Vec<String> =
            folders.flat_map(|entry| entry.file_name().into_string()).collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids
    }

    /// The run that `word` means: by its id, either end of that, or its folder.
    pub fn find(&self, word: &str) -> Result<String> {
        let word = word.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let mut ids = self.ids();
        ids.retain(|id| !word.is_empty() && (id.starts_with(word) || id.ends_with(word)));
        match &ids[..] {
            [only] => Ok(only.clone()),
            [] => Err(Failure::new(
                Code::NoSession,
                format_args!("No run is called {word:?}; `acpx flow list` shows them"),
            )),
            _ => Err(Failure::usage(format_args!(
                "{word:?} could be {} runs; give more of the id",
                ids.len()
            ))),
        }
    }

    /// How the run `id` stands.
    pub fn summary(&self, id: &str) -> Result<Summary> {
        let (run_dir, abandoned) = (self.0.flow_runs().join(id), Ledger::is_abandoned(&self.0, id));
        let mut live: Live = bundle::read(&run_dir, bundle::LIVE)?
            .json()
            .try_decode()
            .map_err(|problem| failed_at(&run_dir, problem))?;
        if abandoned && live.status == Status::Running {
            live.status = Status::Killed;
        }
        Ok(Summary { live, run_dir })
    }

    /// Its `run.json`.
    pub fn state(&self, id: &str) -> Result<JsonBuf> {
        bundle::read(&self.0.flow_runs().join(id), bundle::RUN)
    }

    /// How it was started.
    pub fn origin(&self, id: &str) -> Result<Origin> {
        let foreign = || {
            Failure::runtime(format_args!(
                "Run {id} was made by npm acpx, which keeps too little to resume from"
            ))
        };
        Ledger::origin(&self.0, id)?.ok_or_else(foreign)
    }
}
