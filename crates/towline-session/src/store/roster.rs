//! A line about every stored session, without reading every record.
//!
//! The file is only a cache: a line counts while its record is the very file that it was made from.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use towline_model::time_text;
use towline_process::local::file_version;

use super::{Files, Head, Listing, Store, StoreError, in_parallel};
use crate::write_private;

/// A record that changed is read again each time, until this many make it worth noting.
const STALE_LINES: usize = 16;

/// What is shown of a session among others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The record's id.
    pub id: String,
    /// Its name.
    pub name: Option<String>,
    /// Its agent's identity.
    pub agent: String,
    /// Its directory.
    pub cwd: PathBuf,
    /// Whether it is closed.
    pub closed: bool,
    /// When it was last used.
    pub last_used_at: String,
    /// What takes more than its record's head to tell.
    pub work: Option<Work>,
    version: [u64; 2],
}

/// What a session has done, and has yet to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    /// When its journal last grew.
    pub last_frame_at: Option<String>,
    /// How many prompts are stored, unsent.
    pub waiting: usize,
    /// Money by currency.
    pub costs: Vec<(String, f64)>,
}

impl Summary {
    fn new(head: Head, version: [u64; 2]) -> Self {
        let Head {
            acpx_record_id: id, name, agent_command: agent, cwd, closed, last_used_at, ..
        } = head;
        Self { id, name, agent, cwd, closed, last_used_at, work: None, version }
    }
}

impl Files {
    pub(crate) fn work(&self) -> Result<Work, StoreError> {
        let grown = self.segment(0).metadata().and_then(|file| file.modified());
        Ok(Work {
            last_frame_at: grown.ok().and_then(|time| time.try_into().ok()).map(time_text),
            waiting: self.waiting_prompts().len(),
            costs: self.meter()?.total().costs.into_iter().collect(),
        })
    }
}

impl Store {
    /// Every session, most recently used first. Their [`Work`] takes a first look at each journal.
    pub fn summaries(&self, with_work: bool) -> Result<Listing<Summary>, StoreError> {
        let path = self.home.own("index").join("roster");
        let versions = || {
            let dated = in_parallel(&self.record_entries()?, |(stem, entry)| {
                Some((super::index::id_of(stem), file_version(&entry.metadata().ok()?)))
            });
            Ok::<HashMap<_, _>, StoreError>(dated.into_iter().flatten().collect())
        };
        let (versions, mut sessions) = std::thread::scope(|scope| {
            let known = scope.spawn(|| read_lines(&path));
            (versions(), known.join().unwrap_or_default())
        });
        let (mut unknown, mut any_gone) = (versions?, false);
        sessions.retain(|line| {
            let version = unknown.get(&line.id);
            any_gone |= version.is_none();
            let holds = version == Some(&line.version) && (line.work.is_some() || !with_work);
            holds && unknown.remove(&line.id).is_some()
        });
        let stale = Vec::from_iter(unknown);
        let fresh = in_parallel(&stale, |(id, version)| {
            let files = self.files(id);
            let Some(head) = files.head()? else { return Ok(None) };
            Ok(Some(Summary {
                work: with_work.then(|| files.work()).transpose()?,
                ..Summary::new(head, *version)
            }))
        });
        let mut unreadable = Vec::new();
        for line in fresh {
            sessions.extend(line.unwrap_or_else(|error| {
                unreadable.push(error);
                None
            }));
        }
        // The file is kept in this order, which leaves little to do.
        sessions.sort_by(|a, b| b.last_used_at.cmp(&a.last_used_at).then_with(|| a.id.cmp(&b.id)));
        if stale.len() >= STALE_LINES || any_gone {
            let lines = sessions.iter().filter_map(|line| serde_json::to_string(line).ok());
            let _ = write_private(&path, lines.collect::<Vec<_>>().join("\n").as_bytes());
        }
        Ok(Listing { sessions, unreadable })
    }
}

fn read_lines(path: &Path) -> Vec<Summary> {
    let Ok(file) = File::open(path) else { return Vec::new() };
    let lines = BufReader::with_capacity(64 << 10, file).lines().map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_str(&line).ok()).collect()
}
