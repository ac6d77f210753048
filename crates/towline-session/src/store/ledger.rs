//! What a session has spent: the journal's reports, summed.
//!
//! The sum is saved with its place in the journal. So the journal is read once, and what rotation
//! deletes has been counted.

use std::fs;

use serde::{Deserialize, Serialize};
use towline_model::Meter;

use super::{At, Files, Listing, Store, StoreError, Summary, in_parallel};
use crate::journal::{Position, Reader};
use crate::{FORMAT, write_private};

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    format: u32,
    position: Option<Position>,
    meter: Meter,
}

impl Store {
    /// What each of the `wanted` sessions has used.
    pub fn meters(
        &self,
        wanted: impl Fn(&Summary) -> bool,
    ) -> Result<Listing<(Summary, Meter)>, StoreError> {
        let Listing { mut sessions, unreadable } = self.summaries(false)?;
        sessions.retain(wanted);
        let meters = in_parallel(&sessions, |session| self.files(&session.id).meter());
        let mut listing = Listing { sessions: Vec::new(), unreadable };
        for (session, meter) in sessions.into_iter().zip(meters) {
            match meter {
                Ok(meter) => listing.sessions.push((session, meter)),
                Err(error) => listing.unreadable.push(error),
            }
        }
        Ok(listing)
    }
}

impl Files {
    /// What each of the session's turns has used, up to now.
    pub fn meter(&self) -> Result<Meter, StoreError> {
        let saved = fs::read(self.own("usage.json")).ok();
        let saved = saved.and_then(|json| serde_json::from_slice::<Ledger>(&json).ok());
        let Ledger { position, mut meter, .. } = saved.unwrap_or_default();
        let reader =
            position.map_or_else(|| Reader::after(self, None), |at| Ok(Reader::at(self, &at)));
        let mut reader = reader?.only(Meter::may_need);
        let start = reader.position();
        loop {
            match reader.next() {
                Ok(Some(event)) => meter.take(&event),
                Ok(None) => break,
                Err(StoreError::Corrupt { .. } | StoreError::Gap { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let ledger = Ledger { format: FORMAT, position: Some(reader.position()), meter };
        if start.is_far_behind(&reader.position()) {
            // The journal still has it all, short of a rotation on a full disk.
            let _ = self.save_ledger(&ledger);
        }
        Ok(ledger.meter)
    }

    /// For a session whose agent counts on from what another has cost.
    pub(crate) fn start_meter_at(&self, reading: f64) -> Result<(), StoreError> {
        let mut ledger = Ledger { format: FORMAT, ..Ledger::default() };
        ledger.meter.reading = reading;
        self.save_ledger(&ledger)
    }

    fn save_ledger(&self, ledger: &Ledger) -> Result<(), StoreError> {
        let path = self.own("usage.json");
        write_private(&path, serde_json::json!(ledger).to_string().as_bytes()).at(&path)
    }
}
