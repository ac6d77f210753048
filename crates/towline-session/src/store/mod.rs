//! The sessions under `~/.acpx`.
//!
//! - A record is replaced whole or not at all, and only by whoever owns its session.
//! - A damaged record is repaired or named, never taken for a missing one.
//! - Finding the session of the very directory asked about reads two small files, however many
//!   sessions there are.

mod archive;
mod error;
mod files;
mod index;
mod ledger;
mod load;
mod projection;
mod prune;
mod record;
mod roster;
mod search;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use archive::Import;
pub(crate) use error::At;
pub use error::StoreError;
pub use files::Files;
pub(crate) use files::digest;
pub use index::Scope;
pub(crate) use index::lasting_identity;
pub use load::Loaded;
pub(crate) use load::Memory;
pub use prune::{Prune, Pruned};
pub use record::{Choices, EventLog, Head, Record, Tail};
pub use roster::{Summary, Work};
pub use search::{Found, Hit};

use crate::Home;

/// One user's sessions.
#[derive(Clone, Debug)]
pub struct Store {
    home: Home,
}

/// The sessions of one agent, most recently used first.
#[derive(Debug)]
pub struct Listing<T> {
    /// Those that could be read.
    pub sessions: Vec<T>,
    /// Those that could not, whichever agent they are for.
    pub unreadable: Vec<StoreError>,
}

impl Store {
    /// The store under `home`. Nothing is made until something is saved.
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone() }
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    /// Where the session with this record id is kept.
    pub fn files(&self, id: &str) -> Files {
        Files::new(&self.home, id)
    }

    /// The open session of the first of `scopes` that has one.
    pub fn find_open(&self, scopes: &[Scope]) -> Result<Option<Head>, StoreError> {
        self.find(scopes, false)
    }

    /// The session of exactly this scope: the open one, else the one used last.
    pub fn find_any(&self, scope: &Scope) -> Result<Option<Head>, StoreError> {
        self.find(std::slice::from_ref(scope), true)
    }

    fn find(&self, scopes: &[Scope], closed_too: bool) -> Result<Option<Head>, StoreError> {
        let Some(nearest) = scopes.first() else { return Ok(None) };
        if let Some(head) = self.recall(nearest)? {
            return Ok(Some(head));
        }
        let keys: Vec<String> =
            scopes.iter().map(Scope::key).chain([index::UNKNOWN.into()]).collect();
        let (mut heads, mut unreadable) = (Vec::new(), Vec::new());
        for (place, files) in self.in_scopes(&keys)? {
            match files.head() {
                Ok(head) => heads.extend(head.map(|head| (place, head))),
                Err(error) => unreadable.push((place, error)),
            }
        }
        heads.retain(|(place, head)| {
            (closed_too || !head.closed) && Scope::of(head).key() == keys[*place]
        });
        heads.sort_by(|(a, first), (b, second)| {
            (a, first.closed, &second.last_used_at).cmp(&(b, second.closed, &first.last_used_at))
        });
        let best = heads.into_iter().next();
        // A record that cannot be read may be the very one that is wanted.
        let could_be_better = |place: &usize| best.as_ref().is_none_or(|(best, _)| place < best);
        if let Some((_, error)) = unreadable.into_iter().find(|(place, _)| could_be_better(place)) {
            return Err(error);
        }
        if let Some((0, head)) = best.as_ref().filter(|(_, head)| !head.closed) {
            self.remember(head);
        }
        Ok(best.map(|(_, head)| head))
    }

    /// The heads of an agent's records; of every agent's, if `agent` is `None`.
    pub fn heads(&self, agent: Option<&str>) -> Result<Listing<Head>, StoreError> {
        self.list(|files| {
            let head = files.head()?.filter(|head| agent.is_none_or(|agent| head.is_for(agent)));
            Ok(head.map(|head| (head.last_used_at.clone(), head)))
        })
    }

    /// What `keep` makes of each of an agent's whole records.
    pub fn records<T: Send>(
        &self,
        agent: &str,
        keep: impl Fn(&Record) -> Option<T> + Sync,
    ) -> Result<Listing<T>, StoreError> {
        self.list(|files| {
            let record = files.load_if_there(Some(agent))?.map(|loaded| loaded.record);
            let record = record.filter(|record| record.head.is_for(agent));
            Ok(record.and_then(|record| Some((record.head.last_used_at.clone(), keep(&record)?))))
        })
    }

    /// `read` gives what to list, and when it was last used.
    fn list<T: Send>(
        &self,
        read: impl Fn(&Files) -> Result<Option<(String, T)>, StoreError> + Sync,
    ) -> Result<Listing<T>, StoreError> {
        let results =
            in_parallel(&self.record_entries()?, |(stem, _)| read(&self.files_named(stem)));
        let (mut dated, mut unreadable) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(found) => dated.extend(found),
                Err(error) => unreadable.push(error),
            }
        }
        dated.sort_by(|(a, _), (b, _)| b.cmp(a));
        Ok(Listing { sessions: dated.into_iter().map(|(_, found)| found).collect(), unreadable })
    }

    /// Saves a new record under `id`, or under an id of our own if that is taken or too long.
    /// `fill` completes the record, and may write its journal.
    pub(crate) fn create(
        &self,
        id: &str,
        memory: Memory,
        fill: impl FnOnce(&Files) -> Result<Record, StoreError>,
    ) -> Result<Record, StoreError> {
        let wanted = self.files(id);
        // Two scopes may be given one id at the same moment.
        let _creating = crate::lock::wait_blocking(&self.home.own("locks").join("create"))?;
        // A pruned session may have left its journal.
        let free =
            wanted.has_usable_id() && !wanted.record().exists() && !wanted.segment(0).exists();
        let files = if free { wanted } else { self.files(&uuid::Uuid::new_v4().to_string()) };
        std::fs::remove_dir_all(files.own_folder()).if_present(&files.own_folder())?;
        files.end_supervision();
        let _ = std::fs::remove_file(files.text_cache());
        let record = fill(&files).and_then(|record| files.save(&record).map(|_| record));
        let record = record.inspect_err(|_| drop(std::fs::remove_file(files.segment(0))))?;
        // Only a safeguard, which the first owner writes again.
        let _ = files.save_checkpoint(&record, Default::default(), memory);
        self.remember(&record.head);
        Ok(record)
    }
}

/// What `work` makes of each item, in order. Threads help only where there is enough to do.
pub(crate) fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take_on = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        places.map_while(|place| Some((place, work(items.get(place)?)))).collect::<Vec<_>>()
    };
    let threads = match items.len() {
        0..16 => 1,
        _ => std::thread::available_parallelism().map_or(1, |count| count.get().min(8)),
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(take_on)).collect();
        let mut results = take_on();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}
