//! Text that people save and pipe.

use std::io::{self, Read};
use std::path::Path;

/// The most bytes in a config, policy or MCP file.
pub const LARGEST_SETTINGS: u64 = 8 << 20;

/// Decoded text.
#[derive(Debug)]
pub struct Text {
    /// With U+FFFD for what could not be decoded.
    pub text: String,
    /// Whether there was any such thing.
    pub damaged: bool,
}

/// Reads at most `limit` bytes as UTF-8, or as the UTF-16 that a byte order mark announces.
pub fn read(source: impl Read, limit: u64) -> io::Result<Text> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large(limit));
    }
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Text { text: text.into_owned(), damaged })
}

/// As [`read`]. A file that is known to be too large is refused unread.
pub fn read_file(path: &Path, limit: u64) -> io::Result<Text> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() > limit { Err(too_large(limit)) } else { read(file, limit) }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("larger than the limit of {} MiB", limit >> 20),
    )
}

/// Reads a file of settings, in which a wrong character could change a path or a secret.
pub fn read_settings(path: &Path) -> io::Result<String> {
    match read_file(path, LARGEST_SETTINGS)? {
        Text { damaged: true, .. } => {
            Err(io::Error::new(io::ErrorKind::InvalidData, "not UTF-8 text; save it as UTF-8"))
        }
        Text { text, .. } => Ok(text),
    }
}
