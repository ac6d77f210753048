//! Locks between Towline's processes. The system releases them when their holder dies.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use towline_process::{create_private_folder, local::private_file};

use crate::store::{At, StoreError};

fn open(path: &Path) -> Result<File, StoreError> {
    let open = || private_file().read(true).write(true).create(true).truncate(false).open(path);
    open()
        .or_else(|_| create_private_folder(path.parent().unwrap_or(path)).and_then(|()| open()))
        .at(path)
}

/// `None` if another process has it.
pub fn try_take(path: &Path) -> Result<Option<File>, StoreError> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).at(path),
    }
}

/// Polls, so that a signal can end the wait.
pub(crate) async fn wait(path: &Path) -> Result<File, StoreError> {
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(lock) = try_take(path)? {
            return Ok(lock);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

/// For a lock that is held only for a few writes.
pub(crate) fn wait_blocking(path: &Path) -> Result<File, StoreError> {
    let file = open(path)?;
    file.lock().at(path)?;
    Ok(file)
}
