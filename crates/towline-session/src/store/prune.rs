use std::fs;
use std::path::Path;

use jiff::Timestamp;

use super::error::At;
use super::{Head, Store, StoreError};
use crate::journal;

/// Which closed sessions to delete.
#[derive(Clone, Debug, Default)]
pub struct Prune {
    /// Only those closed before this.
    pub before: Option<Timestamp>,
    /// Their journals too.
    pub with_history: bool,
    /// Delete nothing.
    pub dry_run: bool,
}

/// What was, or would be, deleted.
#[derive(Debug, Default)]
pub struct Pruned {
    /// The sessions.
    pub sessions: Vec<Head>,
    /// The size of their files.
    pub bytes: u64,
}

impl Store {
    /// Deletes an agent's closed sessions, or every agent's.
    pub fn prune(&self, agent: Option<&str>, prune: &Prune) -> Result<Pruned, StoreError> {
        let old_enough = |head: &Head| {
            let ended = head.closed_at.as_ref().unwrap_or(&head.last_used_at).parse::<Timestamp>();
            prune.before.is_none_or(|before| ended.is_ok_and(|ended| ended < before))
        };
        let mut sessions = self.heads(agent)?.sessions;
        sessions.retain(|head| head.closed && old_enough(head));
        let mut bytes = 0;
        for head in sessions.iter().filter(|_| !prune.dry_run) {
            bytes += self.delete(head, prune.with_history)?;
        }
        Ok(Pruned { sessions, bytes })
    }

    /// Deletes one closed session, and returns the size of its files.
    pub fn delete(&self, head: &Head, with_history: bool) -> Result<u64, StoreError> {
        let mut bytes = 0;
        let files = self.files(&head.acpx_record_id);
        // The record goes last, so that a failure leaves the session to be pruned again.
        if with_history {
            for (age, _) in journal::segments(&files)?.into_iter().rev() {
                bytes += remove(&files.segment(age))?;
            }
            bytes += remove(&files.side_log())?;
        }
        files.discard_outfit()?;
        if files.side_log().exists() {
            remove(&files.own("checkpoint.json"))?;
        } else {
            fs::remove_dir_all(files.own_folder()).if_present(&files.own_folder())?;
        }
        remove(&files.text_cache())?;
        files.end_supervision();
        bytes += remove(&files.record())?;
        self.forget(head);
        Ok(bytes)
    }
}

fn remove(path: &Path) -> Result<u64, StoreError> {
    let size = path.metadata().map_or(0, |file| file.len());
    fs::remove_file(path).if_present(path)?;
    Ok(size)
}
