use std::fmt::Write;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::{At, StoreError};
use crate::Home;

/// Where one session's state is.
#[derive(Clone, Debug)]
pub struct Files {
    home: Home,
    id: String,
    /// The id as JavaScript's `encodeURIComponent` writes it.
    stem: String,
}

/// A short name for `text` that is safe in a path.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}

impl Files {
    pub(crate) fn new(home: &Home, id: &str) -> Self {
        let mut stem = String::new();
        for byte in id.bytes() {
            match byte.is_ascii_alphanumeric() || b"-_.!~*'()".contains(&byte) {
                true => stem.push(char::from(byte)),
                false => drop(write!(stem, "%{byte:02X}")),
            }
        }
        Self { home: home.clone(), id: id.to_owned(), stem }
    }

    /// The record's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    /// Whether every file name made from the id fits, acpx's temporary ones too.
    pub(crate) fn has_usable_id(&self) -> bool {
        (1..=160).contains(&self.stem.len())
    }

    fn shared(&self, ending: &str) -> PathBuf {
        self.home.sessions().join(format!("{}.{ending}", self.stem))
    }

    pub(crate) fn record(&self) -> PathBuf {
        self.shared("json")
    }

    /// The journal's active file is 0, and older ones count up.
    pub(crate) fn segment(&self, age: usize) -> PathBuf {
        if age == 0 {
            self.shared("stream.ndjson")
        } else {
            self.shared(&format!("stream.{age}.ndjson"))
        }
    }

    /// Waits until the session's history is on the device.
    pub(crate) fn sync(&self) -> Result<(), StoreError> {
        let folders = [self.home.sessions(), self.own_folder()];
        let files = [self.segment(1), self.segment(0), self.side_log(), self.record()];
        files.iter().chain(&folders).try_for_each(|path| {
            std::fs::File::open(path).and_then(|file| file.sync_all()).if_present(path).map(drop)
        })
    }

    pub(crate) fn turn_lock(&self) -> PathBuf {
        self.shared("stream.lock")
    }

    pub(crate) fn lease(&self) -> PathBuf {
        self.home.queues().join(digest(&self.id) + ".lock")
    }

    /// The folder of what only Towline knows.
    pub(crate) fn own_folder(&self) -> PathBuf {
        self.home.own("sessions").join(digest(&self.id))
    }

    pub(crate) fn own(&self, name: &str) -> PathBuf {
        self.own_folder().join(name)
    }

    pub(crate) fn side_log(&self) -> PathBuf {
        self.own("side.ndjson")
    }

    pub(crate) fn launch_path(&self) -> PathBuf {
        self.home.own("supervised").join(digest(&self.id) + ".json")
    }

    pub(crate) fn text_cache(&self) -> PathBuf {
        self.home.own("index/text").join(digest(&self.id))
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.own("socket")
    }
}
