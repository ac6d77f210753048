use std::io;
use std::path::{Path, PathBuf};

use towline_model::{Failure, InvalidCursor};

/// What is wrong with stored state. Each message names the file.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// A file cannot be read or written.
    #[error("Cannot use {}: {source}", path.display())]
    Io {
        /// Which.
        path: PathBuf,
        /// Why not.
        source: io::Error,
    },
    /// A record is damaged beyond repair, and was left as it is.
    #[error("Session record {} is damaged ({problem}). It was left as it is; restore or remove it, or start afresh with `sessions new`", path.display())]
    Damaged {
        /// Which.
        path: PathBuf,
        /// How.
        problem: String,
    },
    /// A line of a journal cannot be read. Reading can go on after it.
    #[error("Invalid record in session journal {}, at byte {offset}", path.display())]
    Corrupt {
        /// Which file.
        path: PathBuf,
        /// Where.
        offset: u64,
    },
    /// A reader fell so far behind that what it had yet to read was deleted.
    #[error("{missing} events of {} were deleted before they could be read", path.display())]
    Gap {
        /// The journal.
        path: PathBuf,
        /// How many.
        missing: u64,
    },
    /// A cursor cannot be used.
    #[error(transparent)]
    Cursor(#[from] InvalidCursor),
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;

    /// As `at`, with `None` for a file that is not there.
    fn if_present(self, path: &Path) -> Result<Option<T>, StoreError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|source| StoreError::Io { path: path.to_owned(), source })
    }

    fn if_present(self, path: &Path) -> Result<Option<T>, StoreError> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).at(path),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Io { .. } => Self::runtime(error),
            StoreError::Damaged { .. } => {
                Self::runtime(error).with_detail("SESSION_RECORD_DAMAGED")
            }
            StoreError::Corrupt { .. } => Self::runtime(error).with_detail("WATCH_JOURNAL_CORRUPT"),
            StoreError::Gap { .. } => Self::runtime(error).with_detail("WATCH_CURSOR_EXPIRED"),
            StoreError::Cursor(problem) => problem.into(),
        }
    }
}
