//! What a run keeps so that it can be resumed: one line for each thing that has happened for good.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use towline_acp::json::JsonBuf;
use towline_model::Failure;
use towline_session::{Home, lock};

use crate::state::{Binding, Live, Step};
use crate::{Result, failed_at};

const FORMAT: u32 = 1;

pub(crate) struct Ledger {
    file: File,
    path: PathBuf,
    _lock: File,
}

/// How a run was started, for whoever resumes it to start it alike.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The flow's module.
    pub flow: PathBuf,
    /// Where its code ran.
    pub directory: PathBuf,
    /// The caller's options, each with any value.
    pub options: Vec<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Entry {
    /// The first line. `sources` are the flow's own files, with their hashes.
    Began {
        format: u32,
        origin: Origin,
        live: Box<Live>,
        input: JsonBuf,
        sources: BTreeMap<PathBuf, String>,
    },
    /// A run was taken up again, from these sources, with these changes to its input and outputs.
    Resumed {
        sources: BTreeMap<PathBuf, String>,
        changes: Changes,
    },
    /// An attempt is about to have effects. After a crash, its id is not used again.
    Started {
        node: String,
        attempt: u64,
    },
    /// With the model that its agent had before any node chose one.
    Bound {
        binding: Box<Binding>,
        model: Option<String>,
    },
    Sent(Box<Sent>),
    Finished(Box<Finished>),
    Completed,
}

/// A prompt that is about to go to a session.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub(crate) node: String,
    pub(crate) session: Binding,
    pub(crate) turn: String,
    pub(crate) digest: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Finished {
    pub(crate) step: Step,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exact: Option<Exact>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) changes: Option<Changes>,
    /// For a branch of a fan-out: the digest of its item, or empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) branch: Option<String>,
    /// It failed, and has retries left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) again: bool,
}

/// How to restore a value that its JSON does not do justice to.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Exact {
    /// From this, which V8 wrote.
    Clone(String),
    /// It cannot be, since it holds this.
    Obstacle(String),
}

/// A value of the flow's, as the host gives and takes it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Kept {
    #[serde(skip_serializing_if = "JsonBuf::is_absent")]
    pub(crate) json: JsonBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exact: Option<Exact>,
}

/// What callbacks have changed in place since the host last looked.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Changes {
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub(crate) outputs: IndexMap<String, Kept>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) input: Option<Kept>,
    /// The names alone, since the values may be secrets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) variables: Vec<String>,
}

/// Opens a file of lines to append to, and gives its lines. A last one that a crash tore is cut off.
pub(crate) fn open_log(path: &Path) -> Result<(File, String)> {
    let opening = || {
        let mut file = towline_process::local::private_file()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?;
        let mut bytes = Vec::new();
        if file.read_to_end(&mut bytes)? > 0 {
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
            file.set_len(bytes.len() as u64)?;
        }
        Ok((file, String::from_utf8(bytes).map_err(io::Error::other)?))
    };
    opening().map_err(|error: io::Error| failed_at(path, error))
}

/// In one write.
pub(crate) fn append(file: &mut File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}

fn file(home: &Home, run: &str, name: &str) -> PathBuf {
    home.own("flows").join(run).join(name)
}

impl Entry {
    pub(crate) fn began(
        origin: Origin,
        live: &Live,
        input: &JsonBuf,
        sources: BTreeMap<PathBuf, String>,
    ) -> Self {
        Self::Began {
            format: FORMAT,
            origin,
            live: live.clone().into(),
            input: input.clone(),
            sources,
        }
    }
}

impl Ledger {
    /// Takes the run for this process, and gives what has happened in it so far.
    pub(crate) fn open(home: &Home, run: &str) -> Result<(Self, Vec<Entry>)> {
        let running = || Failure::runtime(format_args!("Run {run} is still running"));
        let (_lock, path) = (
            lock::try_take(&file(home, run, "lock"))?.ok_or_else(running)?,
            file(home, run, "ledger.ndjson"),
        );
        let (file, lines) = open_log(&path)?;
        let damaged = |(index, problem)| {
            failed_at(&path, format_args!("line {} is damaged: {problem}", index + 1))
        };
        let entries = lines.lines().enumerate().map(|(index, line)| {
            serde_json::from_str(line).map_err(|problem| damaged((index, problem)))
        });
        let entries = entries.collect::<Result<_>>()?;
        Ok((Self { file, path, _lock }, entries))
    }

    /// `None` for a run that npm acpx made.
    pub(crate) fn origin(home: &Home, run: &str) -> Result<Option<Origin>> {
        let path = file(home, run, "ledger.ndjson");
        let Ok(file) = File::open(&path) else { return Ok(None) };
        let first = BufReader::new(file)
            .lines()
            .next()
            .transpose()
            .map_err(|error| failed_at(&path, error))?;
        match serde_json::from_str(&first.unwrap_or_default()) {
            Ok(Entry::Began { format: FORMAT, origin, .. }) => Ok(Some(origin)),
            _ => Err(failed_at(&path, "it is damaged, or from a later release")),
        }
    }

    /// Whether it is one of ours, and no process has it.
    pub(crate) fn is_abandoned(home: &Home, run: &str) -> bool {
        File::open(file(home, run, "lock")).is_ok_and(|lock| lock.try_lock_shared().is_ok())
    }

    /// With `surely`, it is on the device before this returns.
    pub(crate) fn add(&mut self, entry: &Entry, surely: bool) -> Result<()> {
        let written = append(&mut self.file, entry)
            .and_then(|()| if surely { self.file.sync_data() } else { Ok(()) });
        written.map_err(|error| failed_at(&self.path, error))
    }
}
