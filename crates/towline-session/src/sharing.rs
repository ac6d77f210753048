//! The sessions that the tower has yet to get the end of, and how much of each it has.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::store::{Files, StoreError};
use crate::{Home, Outfit, Tie, read_json, write_json};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mark {
    record_id: String,
    /// The tower has at least the journal's events up to this one. `None` until it knows the session.
    mirrored: Option<u64>,
}

impl Home {
    fn mark_path(&self, id: &str) -> PathBuf {
        self.own("shared").join(id.replace(['/', '.'], "_"))
    }

    /// Their ids on the tower.
    pub fn shared_ids(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.own("shared")).into_iter().flatten().flatten();
        entries
            .flat_map(|entry| entry.file_name().into_string())
            .filter(|name| !name.starts_with('.'))
            .collect()
    }

    /// The session that has this id on the tower, if it is shared as part of `node`.
    pub fn shared(&self, node: &str, id: &str) -> Result<Option<(Files, Tie)>, StoreError> {
        let Some(Mark { record_id, .. }) = read_json(&self.mark_path(id))? else { return Ok(None) };
        let files = Files::new(self, &record_id);
        Ok(files
            .outfit()?
            .tie
            .filter(|tie| tie.id == id && tie.node == node)
            .map(|tie| (files, tie)))
    }

    /// Once the tower has all of it.
    pub fn end_sharing(&self, id: &str) {
        // One that stays is only sent again.
        let _ = std::fs::remove_file(self.mark_path(id));
    }
}

impl Files {
    /// Has the session's whole history, and all that follows, go to the tower.
    pub fn share(&self, tie: Tie) -> Result<(), StoreError> {
        let outfit = self.outfit()?;
        outfit
            .tie
            .as_ref()
            .filter(|earlier| earlier.id != tie.id)
            .inspect(|earlier| self.home().end_sharing(&earlier.id));
        self.save_outfit(&Outfit { tie: Some(tie.clone()), ..outfit })?;
        self.mark_mirrored(&tie, None)
    }

    /// Lets the journal delete what lies before `sequence`.
    pub fn mark_mirrored(&self, tie: &Tie, sequence: Option<u64>) -> Result<(), StoreError> {
        write_json(
            &self.home().mark_path(&tie.id),
            &Mark { record_id: self.id().into(), mirrored: sequence },
        )
    }

    fn mark(&self) -> Option<Mark> {
        read_json(&self.home().mark_path(&self.outfit().ok()?.tie?.id)).ok()?
    }

    /// Whether a tower has yet to hear of it.
    pub fn awaits_tower(&self) -> bool {
        self.mark().is_some_and(|mark| mark.mirrored.is_none())
    }

    /// The last journal event that no tower is waiting for.
    pub(crate) fn mirrored(&self) -> u64 {
        self.mark().map_or(u64::MAX, |mark| mark.mirrored.unwrap_or(0))
    }
}
