//! `fs/*`, confined to the session's directory.
//!
//! Links are resolved to give a clear refusal, and the file is then opened through a handle on
//! the directory, so that a link swapped in meanwhile cannot lead outside either.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions};
use path_clean::PathClean;
use serde::Serialize;
use serde_json::{Value, json};

use super::gate::Gate;
use crate::RpcError;
use crate::json::{Json, JsonBuf};
use crate::wire::Frame;

const LARGEST_FILE: u64 = 64 << 20;

#[derive(Serialize)]
pub(super) struct Contents {
    content: String,
}

pub(super) async fn read(gate: Gate, request: Frame) -> Result<Contents, RpcError> {
    let params = request.params();
    let target = Target::find(&gate, params)?;
    let question = gate.question("read", &format!("Read {}", target.shown), target.input());
    gate.admit("fs/read_text_file", &question, None).await?;
    let text = target.read().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            RpcError::not_found(format_args!("file://{}", target.shown))
        }
        _ => target.failure(&error),
    })?;
    let content = match (params.get("line").number::<usize>(), params.get("limit").number()) {
        (None, None) => text,
        (line, limit) => {
            let lines = text.split('\n').skip(line.unwrap_or(1).saturating_sub(1));
            lines.take(limit.unwrap_or(usize::MAX)).collect::<Vec<_>>().join("\n")
        }
    };
    Ok(Contents { content })
}

pub(super) async fn write(gate: Gate, request: Frame) -> Result<Value, RpcError> {
    let params = request.params();
    let target = Target::find(&gate, params)?;
    let content = params.get("content").str();
    let content = content.ok_or_else(|| RpcError::invalid_params("content must be a string"))?;
    let question = gate.question("edit", &format!("Write {}", target.shown), params.to_buf());
    gate.admit("fs/write_text_file", &question, Some(Path::new(&target.shown))).await?;
    target.write(&content).map_err(|error| target.failure(&error))?;
    Ok(json!({}))
}

struct Target {
    shown: String,
    root: Dir,
    relative: PathBuf,
}

impl Target {
    fn find(gate: &Gate, params: Json<'_>) -> Result<Self, RpcError> {
        let given = params.get("path").str();
        let given = given.ok_or_else(|| RpcError::invalid_params("path must be a string"))?;
        if !Path::new(&*given).is_absolute() {
            return Err(RpcError::internal(format_args!("Path must be absolute: {given}")));
        }
        let path = Path::new(&*given).clean();
        let shown = path.to_string_lossy().into_owned();
        let cwd = &gate.session()?.cwd;
        let root = Dir::open_ambient_dir(cwd, cap_std::ambient_authority())?;
        let look = |relative: &Path| root.metadata(Path::new(".").join(relative)).ok();
        let plain = path
            .strip_prefix(cwd)
            .ok()
            .and_then(|relative| Some((relative.to_owned(), Some(look(relative)?))));
        let resolved =
            || resolved_inside(&path, cwd).map(|relative| (relative.clone(), look(&relative)));
        let outside =
            || RpcError::internal(format_args!("Path is outside allowed cwd subtree: {shown}"));
        match plain.or_else(resolved).ok_or_else(outside)? {
            // Opening a FIFO or a device could block for ever.
            (_, Some(found)) if !found.is_file() => {
                Err(RpcError::internal(format_args!("{shown}: not a regular file")))
            }
            (relative, _) => Ok(Self { relative, shown, root }),
        }
    }

    fn input(&self) -> JsonBuf {
        JsonBuf::of(&std::collections::BTreeMap::from([("path", &self.shown)]))
    }

    fn read(&self) -> io::Result<String> {
        let file = self.root.open(&self.relative)?;
        let size = file.metadata()?.len();
        if size > LARGEST_FILE {
            return Err(io::Error::other(format!("larger than the limit of {LARGEST_FILE} bytes")));
        }
        let mut bytes = Vec::with_capacity(size as usize + 1);
        file.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy_owned(bytes))
    }

    fn write(&self, content: &str) -> io::Result<()> {
        let directory = &self.root;
        if let Some(parent) = self.relative.parent().filter(|parent| !parent.as_os_str().is_empty())
        {
            directory.create_dir_all(parent)?;
        }
        // In place, which keeps the mode and any links.
        let mut options = OpenOptions::new();
        let mut file = directory.open_with(&self.relative, options.write(true).create(true))?;
        // Growing it first means that a full disk refuses before the old text is touched.
        let old_length = file.metadata()?.len();
        if let Some(growth) = content.as_bytes().get(old_length as usize..) {
            io::Seek::seek(&mut file, io::SeekFrom::End(0))?;
            file.write_all(growth).inspect_err(|_| drop(file.set_len(old_length)))?;
            io::Seek::rewind(&mut file)?;
        }
        file.write_all(&content.as_bytes()[..content.len().min(old_length as usize)])?;
        file.set_len(content.len() as u64)
    }

    fn failure(&self, error: &io::Error) -> RpcError {
        RpcError::internal(format_args!("{}: {error}", self.shown))
    }
}

/// `path` relative to `cwd`, with the links in as much of it as exists resolved.
fn resolved_inside(path: &Path, cwd: &Path) -> Option<PathBuf> {
    let (existing, mut real) =
        path.ancestors().find_map(|start| Some((start, start.canonicalize().ok()?)))?;
    real.extend(path.strip_prefix(existing).ok()?);
    real.strip_prefix(cwd.canonicalize().ok()?).ok().map(Path::to_owned)
}
