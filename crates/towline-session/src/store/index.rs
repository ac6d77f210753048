//! Finding a session without reading every record. These files are only a cache: what they say
//! is checked against the record, and they are rebuilt when missing or wrong.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use towline_acp::catalogue::Known;
use towline_process::local::entry_id;

use super::error::At;
use super::files::digest;
use super::{Files, Head, Store, StoreError};
use crate::write_private;

/// A record that changed is read again on each look-up, until this many make it worth noting.
const STALE_ENTRIES: usize = 32;
/// The key of a damaged record whose scope was never known.
pub(super) const UNKNOWN: &str = "?";

/// What a session belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The agent's identity.
    pub agent: String,
    /// The directory.
    pub cwd: PathBuf,
    /// The session's name.
    pub name: Option<String>,
}

/// A built-in agent keeps its sessions when the range of versions in its command changes.
pub(crate) fn lasting_identity(agent: &str) -> &str {
    agent
        .contains("@^")
        .then(|| Known::at_any_version(agent))
        .flatten()
        .map_or(agent, |known| known.identity)
}

impl Scope {
    pub(super) fn of(head: &Head) -> Self {
        Self { agent: head.agent_command.clone(), cwd: head.cwd.clone(), name: head.name.clone() }
    }

    pub(crate) fn key(&self) -> String {
        let parts = (lasting_identity(&self.agent), self.cwd.to_string_lossy(), &self.name);
        digest(&serde_json::json!(parts).to_string())
    }

    /// This scope, then the same in each directory above, up to the repository's root.
    pub fn outwards(&self) -> Vec<Self> {
        let levels = self.cwd.ancestors().position(|folder| folder.join(".git").exists());
        let folders = self.cwd.ancestors().take(levels.unwrap_or(0) + 1);
        folders.map(|folder| Self { cwd: folder.to_owned(), ..self.clone() }).collect()
    }
}

impl Store {
    fn pointer(&self, scope: &Scope) -> PathBuf {
        self.home.own("index").join(scope.key())
    }

    /// The open session that was last seen in `scope`, if it still is.
    pub(super) fn recall(&self, scope: &Scope) -> Result<Option<Head>, StoreError> {
        let Ok(id) = fs::read_to_string(self.pointer(scope)) else { return Ok(None) };
        let head = self.files(&id).head()?;
        Ok(head.filter(|head| !head.closed && Scope::of(head).key() == scope.key()))
    }

    pub(crate) fn remember(&self, head: &Head) {
        let _ = write_private(&self.pointer(&Scope::of(head)), head.acpx_record_id.as_bytes());
    }

    pub(super) fn forget(&self, head: &Head) {
        let _ = fs::remove_file(self.pointer(&Scope::of(head)));
    }

    /// Every record's file, with its name less the ending.
    pub(super) fn record_entries(&self) -> Result<Vec<(String, fs::DirEntry)>, StoreError> {
        let folder = self.home.sessions();
        let mut found = Vec::new();
        for entry in fs::read_dir(&folder).if_present(&folder)?.into_iter().flatten() {
            let entry = entry.at(&folder)?;
            if let Some(stem) =
                entry.file_name().to_str().and_then(|name| name.strip_suffix(".json"))
                && entry.file_type().is_ok_and(|kind| !kind.is_dir())
            {
                found.push((stem.to_owned(), entry));
            }
        }
        Ok(found)
    }

    pub(super) fn files_named(&self, stem: &str) -> Files {
        self.files(&id_of(stem))
    }

    /// The records whose scope has one of `keys`, each with the place of its key.
    pub(super) fn in_scopes(&self, keys: &[String]) -> Result<Vec<(usize, Files)>, StoreError> {
        let path = self.home.own("index").join("scopes");
        let text = fs::read_to_string(&path).unwrap_or_default();
        let known: HashMap<&str, (u64, &str)> = text.lines().filter_map(read_entry).collect();
        let (mut found, mut fresh, mut stale) = (Vec::new(), String::new(), 0);
        for (stem, entry) in self.record_entries()? {
            // It changes when the record is replaced.
            let version = entry_id(&entry);
            let read;
            let key = match known.get(&*stem) {
                Some(&(seen, key)) if seen == version && key != UNKNOWN => key,
                earlier => {
                    stale += 1;
                    read = match self.files_named(&stem).head() {
                        Ok(head) => head.map_or("-".into(), |head| Scope::of(&head).key()),
                        Err(_) => earlier.map_or(UNKNOWN, |(_, key)| key).to_owned(),
                    };
                    &read
                }
            };
            if let Some(place) = keys.iter().position(|wanted| wanted == key) {
                found.push((place, self.files_named(&stem)));
            }
            let _ = writeln!(fresh, "{version} {key} {stem}");
        }
        if stale >= STALE_ENTRIES {
            let _ = write_private(Path::new(&path), fresh.as_bytes());
        }
        Ok(found)
    }
}

pub(super) fn id_of(stem: &str) -> String {
    percent_encoding::percent_decode_str(stem).decode_utf8_lossy().into_owned()
}

fn read_entry(line: &str) -> Option<(&str, (u64, &str))> {
    let (version, rest) = line.split_once(' ')?;
    let (key, stem) = rest.split_once(' ')?;
    Some((stem, (version.parse().ok()?, key)))
}
