//! Callers' names for things that may be called off before they exist.

use indexmap::IndexMap;
use parking_lot::Mutex;

/// The oldest are forgotten.
const MOST: usize = 4096;

#[derive(Default)]
pub(crate) struct Tokens(Mutex<IndexMap<String, Entry>>);

#[derive(Default)]
struct Entry {
    id: Option<String>,
    called_off: bool,
}

impl Tokens {
    /// `token` now stands for the session or turn `id`. Returns whether it has been called off.
    pub(super) fn bind(&self, token: &str, id: &str) -> bool {
        self.change(token, |entry| {
            entry.id = Some(id.to_owned());
            entry.called_off
        })
    }

    /// Returns what `token` stands for, if that exists yet.
    pub(super) fn call_off(&self, token: &str) -> Option<String> {
        self.change(token, |entry| {
            entry.called_off = true;
            entry.id.clone()
        })
    }

    fn change<T>(&self, token: &str, change: impl FnOnce(&mut Entry) -> T) -> T {
        let mut tokens = self.0.lock();
        if tokens.len() >= MOST {
            tokens.shift_remove_index(0);
        }
        change(tokens.entry(towline_model::text::head(token, 1024).to_owned()).or_default())
    }
}
