//! The user's word that a project's settings may take effect.
//!
//! Each file is pinned by path and content, so a change to it withdraws the trust.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_acp::catalogue::project_settings;

use super::{ConfigError, Source};
use crate::text_file::LARGEST_SETTINGS;
use crate::{FORMAT, Home, write_private};

/// The store of pins.
#[derive(Debug)]
pub struct Trust {
    folder: PathBuf,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Pin {
    format: u32,
    path: String,
    sha256: String,
}

impl Trust {
    /// This user's.
    pub fn new(home: &Home) -> Self {
        Self { folder: home.own("trust") }
    }

    /// Whether agents may load their own settings from around `cwd`.
    pub fn covers_agent_settings(&self, cwd: &Path) -> bool {
        let pinned =
            |path: &PathBuf| digest(path).is_ok_and(|sha256| self.has(&Pin::new(path, sha256)));
        let files = project_settings(cwd);
        // Having no files is not trust: one that appears later has not been seen.
        trusts_everything() || !files.is_empty() && files.iter().all(pinned)
    }

    pub(super) fn covers_config(&self, config: &Source) -> bool {
        trusts_everything() || Pin::of_config(config).is_some_and(|pin| self.has(&pin))
    }

    /// Trusts the project's config as it was read. Returns whether there is one.
    pub fn grant_config(&self, config: &Source) -> Result<bool, ConfigError> {
        Pin::of_config(config).map_or(Ok(false), |pin| self.save(&pin).map(|()| true))
    }

    /// Trusts the agents' own settings around `cwd` as they are now, and returns them.
    pub fn grant_agent_settings(&self, cwd: &Path) -> Result<Vec<PathBuf>, ConfigError> {
        let files = project_settings(cwd);
        for path in &files {
            let sha256 =
                digest(path).map_err(|source| ConfigError::Io { path: path.clone(), source })?;
            self.save(&Pin::new(path, sha256))?;
        }
        Ok(files)
    }

    fn file(&self, pin: &Pin) -> PathBuf {
        self.folder.join(hex::encode(Sha256::digest(&pin.path)) + ".json")
    }

    fn has(&self, pin: &Pin) -> bool {
        let stored =
            fs::read(self.file(pin)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        stored.as_ref() == Some(pin)
    }

    fn save(&self, pin: &Pin) -> Result<(), ConfigError> {
        let path = self.file(pin);
        write_private(&path, format!("{}\n", serde_json::json!(pin)).as_bytes())
            .map_err(|source| ConfigError::Io { path, source })
    }
}

impl Pin {
    fn new(path: &Path, sha256: String) -> Self {
        // The folder's real path, since the same words run another program in another folder.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let real = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
        Self {
            format: FORMAT,
            path: real.as_deref().unwrap_or(path).to_string_lossy().into(),
            sha256,
        }
    }

    fn of_config(config: &Source) -> Option<Self> {
        Some(Self::new(&config.path, hex::encode(Sha256::digest(config.text.as_ref()?))))
    }
}

fn trusts_everything() -> bool {
    std::env::var_os("ACPX_TRUST_PROJECT").is_some_and(|value| value == "1")
}

/// Of a file, or of the names and contents of a folder's files.
fn digest(root: &Path) -> io::Result<String> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    // OpenCode installs packages into its project folder on every start.
    walk.filter_entry(|entry| entry.file_name() != "node_modules");
    let (mut hash, mut total) = (Sha256::new(), 0);
    for entry in walk.build() {
        let entry = entry.map_err(io::Error::other)?;
        let found = entry.path().metadata()?;
        total += found.len();
        if total > 8 * LARGEST_SETTINGS {
            return Err(io::Error::other("too large to be trusted by its content"));
        }
        if found.is_file() {
            let name = entry.path().strip_prefix(root).unwrap_or(entry.path());
            hash.update(Sha256::digest(name.as_os_str().as_encoded_bytes()));
            hash.update(Sha256::digest(fs::read(entry.path())?));
        }
    }
    Ok(hex::encode(hash.finalize()))
}
