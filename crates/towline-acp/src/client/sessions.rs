//! A client's sessions by id, and which of them a frame is about.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::state::{SessionState, TurnState};
use crate::json::Json;
use crate::wire::Frame;

const MOST_EARLY: usize = 256;
const MOST_EARLY_BYTES: usize = 4 << 20;
const MOST_FORMER: usize = 1024;

#[derive(Default)]
pub(super) struct Sessions {
    /// Oldest first. There are several if the agent reuses an id, or one is opened twice.
    open: BTreeMap<Arc<str>, Vec<Arc<SessionState>>>,
    /// The ids of the latest sessions to be dropped.
    former: VecDeque<Arc<str>>,
    /// Sessions that were asked for, and whose ids the agent has yet to say.
    unnamed: Vec<Arc<SessionState>>,
    /// Updates that may be theirs.
    early: VecDeque<Frame>,
}

impl Sessions {
    pub(super) fn expect(&mut self, session: &Arc<SessionState>) {
        self.unnamed.push(Arc::clone(session));
    }

    pub(super) fn name(&mut self, session: &Arc<SessionState>, id: &str) {
        let id = Arc::clone(session.id.get_or_init(|| id.into()));
        self.unnamed.retain(|other| !Arc::ptr_eq(other, session));
        let namesakes = self.open.entry(id).or_default();
        if !namesakes.iter().any(|other| Arc::ptr_eq(other, session)) {
            namesakes.push(Arc::clone(session));
        }
        for frame in std::mem::take(&mut self.early) {
            self.deliver(&frame, Instant::now());
        }
    }

    pub(super) fn forget(&mut self, session: &Arc<SessionState>) {
        self.unnamed.retain(|other| !Arc::ptr_eq(other, session));
        let Some(id) = session.id.get() else { return };
        let Some(namesakes) = self.open.get_mut(id) else { return };
        namesakes.retain(|other| !Arc::ptr_eq(other, session));
        if namesakes.is_empty() {
            self.open.remove(id);
            self.former.truncate(MOST_FORMER - 1);
            self.former.push_front(Arc::clone(id));
        }
    }

    /// Whether another session of the same id has a turn. Their frames could not be told apart.
    pub(super) fn namesake_is_busy(&self, session: &Arc<SessionState>) -> bool {
        let mut namesakes = self.open.get(&session.id()).into_iter().flatten();
        namesakes.any(|other| !Arc::ptr_eq(other, session) && other.is_busy())
    }

    /// The session that a request is about. An id that is missing or wrong is forgiven only
    /// where there is no other session that it could mean.
    pub(super) fn asking(&self, params: Json<'_>) -> Option<Arc<SessionState>> {
        let id = params.get("sessionId").str().unwrap_or_default();
        if let Some(namesakes) = self.open.get(&*id) {
            return speaker(namesakes).cloned();
        }
        if self.former.iter().any(|former| **former == *id) {
            return None;
        }
        let mut all = self.open.values().flatten().chain(&self.unnamed);
        all.next().filter(|_| all.next().is_none()).cloned()
    }

    /// Applies a `session/update`. Returns the turn if its consumer should be waited for.
    pub(super) fn deliver(&mut self, frame: &Frame, arrived: Instant) -> Option<Arc<TurnState>> {
        let (id, update) = (frame.params().get("sessionId").str(), frame.params().get("update"));
        let namesakes = match id {
            Some(id) => self.open.get(&*id),
            None => self.open.values().next().filter(|_| self.open.len() == 1),
        };
        if let Some(session) = namesakes.and_then(|namesakes| speaker(namesakes)) {
            return session.apply(update.present()?, frame.bytes().len(), arrived);
        }
        let held: usize = self.early.iter().map(|frame| frame.bytes().len()).sum();
        if !self.unnamed.is_empty() && self.early.len() < MOST_EARLY && held < MOST_EARLY_BYTES {
            self.early.push_back(frame.clone());
        }
        None
    }
}

/// The session whose turn is running, else the newest.
fn speaker(namesakes: &[Arc<SessionState>]) -> Option<&Arc<SessionState>> {
    let (newest, older) = namesakes.split_last()?;
    Some(older.iter().find(|session| session.is_busy()).unwrap_or(newest))
}
