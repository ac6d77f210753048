use std::io::{self, Write};
use std::path::{Path, PathBuf};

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

    /// A folder of Towline's own.
    pub fn own(&self, folder: &str) -> PathBuf {
        self.0.join("towline").join(folder)
    }
}

/// Replaces `path` whole or not at all. It, and any folders made for it, are the user's alone.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    staged(path, content)?.persist(path).map(drop).map_err(|failed| failed.error)
}

/// As [`write_private`], unless `path` exists. Returns whether it was made.
pub(crate) fn create_private(path: &Path, content: &[u8]) -> io::Result<bool> {
    match staged(path, content)?.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failed) => Err(failed.error),
    }
}

fn staged(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    towline_process::create_private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file_mut().write_all(content)?;
    Ok(file)
}
