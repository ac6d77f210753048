//! Prompts that were accepted and have not been sent, one file each, named in order.

use std::fs::{self, File};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::protocol::Job;
use crate::FORMAT;
use crate::home::write_private_with;
use crate::store::{At, Files, StoreError};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stored {
    format: u32,
    /// Of the MCP servers that it was accepted under.
    pub(crate) mcp_fingerprint: String,
    pub(crate) job: Job,
    #[serde(skip)]
    path: PathBuf,
    /// Flushed to the device, so its removal must be too.
    #[serde(skip)]
    synced: bool,
}

#[derive(Debug)]
pub(crate) struct StoredQueue {
    folder: PathBuf,
    next: u64,
}

impl StoredQueue {
    /// Also returns what it holds, oldest first, and notices of files that cannot be read.
    pub(crate) fn open(files: &Files) -> Result<(Self, Vec<Stored>, Vec<String>), StoreError> {
        let folder = files.own("queue");
        let entries = fs::read_dir(&folder).if_present(&folder)?.into_iter().flatten().flatten();
        let numbered = entries.filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_suffix(".json")?.parse().ok()?, entry.path()))
        });
        let mut numbered: Vec<(u64, PathBuf)> = numbered.collect();
        numbered.sort();
        let next = numbered.last().map_or(0, |(number, _)| number + 1);
        let (mut stored, mut notices) = (Vec::new(), Vec::new());
        for (_, path) in numbered {
            let Some(json) = fs::read(&path).if_present(&path)? else { continue };
            match serde_json::from_slice::<Stored>(&json) {
                Ok(found) if found.format == FORMAT => {
                    stored.push(Stored { path, synced: true, ..found })
                }
                _ => notices.push(format!(
                    "a waiting prompt cannot be read, and has not run: {}",
                    path.display()
                )),
            }
        }
        Ok((Self { folder, next }, stored, notices))
    }

    /// With `sync`, it also survives a power cut.
    pub(crate) fn store(
        &mut self,
        job: Job,
        mcp_fingerprint: String,
        sync: bool,
    ) -> Result<Stored, StoreError> {
        let path = self.folder.join(format!("{:012}.json", self.next));
        let stored = Stored { format: FORMAT, mcp_fingerprint, job, path, synced: sync };
        let write = |file: &mut File| {
            std::io::Write::write_all(file, &serde_json::to_vec(&stored)?)?;
            if sync { file.sync_data() } else { Ok(()) }
        };
        write_private_with(&stored.path, write).at(&stored.path)?;
        stored.sync_folder();
        self.next += 1;
        Ok(stored)
    }
}

impl Stored {
    pub(crate) fn remove(&self) -> Result<(), StoreError> {
        fs::remove_file(&self.path).if_present(&self.path)?;
        self.sync_folder();
        Ok(())
    }

    fn sync_folder(&self) {
        // Not every file system can, and the change itself has been made.
        if let Some(folder) = self.path.parent().filter(|_| self.synced) {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
    }
}
