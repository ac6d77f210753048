use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::store::{At, StoreError};

/// `~/.acpx`. What acpx also reads is at its top; what only Towline does is under `towline/`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Home(PathBuf);

impl Home {
    /// This user's.
    pub fn find() -> io::Result<Self> {
        let home = std::env::home_dir().ok_or_else(|| io::Error::other("HOME is not set"))?;
        Ok(Self(std::path::absolute(home)?.join(".acpx")))
    }

    /// The global config file.
    pub fn config(&self) -> PathBuf {
        self.0.join("config.json")
    }

    pub(crate) fn user_home(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub(crate) fn sessions(&self) -> PathBuf {
        self.0.join("sessions")
    }

    pub(crate) fn queues(&self) -> PathBuf {
        self.0.join("queues")
    }

    /// Where flows' run bundles are.
    pub fn flow_runs(&self) -> PathBuf {
        self.0.join("flows/runs")
    }

    /// A folder of Towline's own.
    pub fn own(&self, folder: &str) -> PathBuf {
        self.0.join("towline").join(folder)
    }
}

/// Replaces `path` whole or not at all. It, and any folders made for it, are the user's alone.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    write_private_with(path, |file| file.write_all(content)).map(drop)
}

/// As [`write_private`], with what `write` writes. Returns the size.
pub(crate) fn write_private_with(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<u64> {
    let mut file = staged(path)?;
    write(file.as_file_mut())?;
    file.persist(path).map_err(|failed| failed.error)?.metadata().map(|file| file.len())
}

/// As [`write_private`], unless `path` exists. Returns whether it was made.
pub fn create_private(path: &Path, content: &[u8]) -> io::Result<bool> {
    let mut file = staged(path)?;
    file.as_file_mut().write_all(content)?;
    match file.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failed) => Err(failed.error),
    }
}

fn staged(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    towline_process::create_private_folder(folder)?;
    tempfile::NamedTempFile::new_in(folder)
}

/// One of our own JSON files, if it is there.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, StoreError> {
    let Some(json) = std::fs::read(path).if_present(path)? else { return Ok(None) };
    serde_json::from_slice(&json).map_err(io::Error::other).at(path)
}

/// As [`write_private`], for [`read_json`].
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<(), StoreError> {
    serde_json::to_vec(value)
        .map_err(Into::into)
        .and_then(|json| write_private(path, &json))
        .at(path)
}
