use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use towline_process::create_private_folder;
use towline_process::local::{private_file, read_at};

use crate::store::{At, StoreError};

const WORTH_WRITING_DIRECTLY: usize = 256 << 10;

/// Adds lines to a file. What a full disk refuses is kept, and goes out with a later flush.
#[derive(Debug)]
pub(super) struct Appender {
    path: PathBuf,
    /// Made by the first flush that has something to write.
    file: Option<File>,
    pending: Vec<u8>,
}

impl Appender {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, file: None, pending: Vec::new() }
    }

    #[inline]
    pub(super) fn push(&mut self, mut line: &[u8]) {
        if line.len() > WORTH_WRITING_DIRECTLY && self.flush().is_ok() {
            // What is left after a failure waits for the next flush, which will report it.
            let _ = Self::write(&self.path, &mut self.file, &mut line);
        }
        self.pending.extend_from_slice(line);
        self.pending.push(b'\n');
    }

    pub(super) fn backlog(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn flush(&mut self) -> Result<(), StoreError> {
        let mut rest = &self.pending[..];
        let result = Self::write(&self.path, &mut self.file, &mut rest);
        self.pending.drain(..self.pending.len() - rest.len());
        self.pending.shrink_to(2 * WORTH_WRITING_DIRECTLY);
        result.at(&self.path)
    }

    fn write(path: &Path, file: &mut Option<File>, rest: &mut &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            let file = match file {
                Some(file) => file,
                None => {
                    create_private_folder(path.parent().unwrap_or(path))?;
                    file.insert(private_file().append(true).create(true).open(path)?)
                }
            };
            match file.write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => *rest = &rest[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The offset just after the last line feed before `end`.
pub(super) fn line_start(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = vec![0; 8 << 10];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let count = read_at(file, &mut block[..(end - start) as usize], start)?;
        if let Some(at) = memchr::memrchr(b'\n', &block[..count]) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Moves an unfinished last line of `path` to the end of `keep`. Returns whether there was one.
pub(super) fn set_aside_torn_line(path: &Path, keep: &Path) -> Result<bool, StoreError> {
    let opened = File::options().read(true).write(true).open(path);
    let Some(mut file) = opened.if_present(path)? else { return Ok(false) };
    let length = file.metadata().at(path)?.len();
    let whole = line_start(&file, length).at(path)?;
    if whole == length {
        return Ok(false);
    }
    io::Seek::seek(&mut file, io::SeekFrom::Start(whole)).at(path)?;
    let mut kept = private_file().append(true).create(true).open(keep).at(keep)?;
    io::copy(&mut file, &mut kept).and_then(|_| kept.write_all(b"\n")).at(keep)?;
    file.set_len(whole).at(path)?;
    Ok(true)
}
