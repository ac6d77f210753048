//! Reading and saving a record.
//!
//! The journal is the truth, and a record is a summary of it that may lag. A checkpoint says
//! where in the journal a saved record stood, so loading brings it up to date, and can rebuild
//! one that is damaged.

use std::fs::{self, File};
use std::io::{Read, Write};

use serde::{Deserialize, Serialize};
use towline_acp::json::JsonBuf;
use towline_model::{Conversation, Event};

use super::error::At;
use super::record::SCHEMA;
use super::{Files, Head, Record, StoreError, Tail};
use crate::home::write_private_with;
use crate::journal::{Position, Reader};
use crate::{FORMAT, write_private};

/// From this size, a record's head is worth a look before the rest is read.
const LARGE_RECORD: usize = 32 << 10;

/// What the agent's session knows of the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Memory {
    /// All of it, for all we know.
    Kept,
    /// It is the first session and has had no prompt, so there is nothing to know.
    Blank,
    /// None: it took a lost session's place, and is owed a recap.
    Lost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    format: u32,
    /// The journal's end when the record was as below.
    pub(crate) position: Position,
    memory: Memory,
    head: Head,
    tail: Tail,
}

/// A record as it stands now.
#[derive(Debug)]
pub struct Loaded {
    /// With all that the journal has added since it was saved.
    pub record: Record,
    /// What to tell the user, if the file was damaged.
    pub repair: Option<String>,
    pub(crate) checkpoint: Option<Checkpoint>,
}

impl Loaded {
    /// What we noted holds only if npm acpx has not prompted the session since.
    pub(crate) fn memory(&self) -> Memory {
        let head = &self.record.head;
        let current = self.checkpoint.as_ref().filter(|checkpoint| {
            checkpoint.head.last_request_id == head.last_request_id
                && checkpoint.head.acp_session_id == head.acp_session_id
        });
        current.map_or(Memory::Kept, |checkpoint| checkpoint.memory)
    }
}

/// What a file in the sessions folder turned out to be.
enum Found<T> {
    Record(T),
    /// Gone, or sound but no record.
    Nothing,
    Damaged(String),
}

impl Files {
    fn checkpoint_path(&self) -> std::path::PathBuf {
        self.own("checkpoint.json")
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        let checkpoint: Checkpoint =
            serde_json::from_slice(&fs::read(self.checkpoint_path()).ok()?).ok()?;
        (checkpoint.format == FORMAT).then_some(checkpoint)
    }

    pub(crate) fn save_checkpoint(
        &self,
        record: &Record,
        position: Position,
        memory: Memory,
    ) -> Result<(), StoreError> {
        let mut tail = record.tail.clone();
        (tail.acpx.config_options, tail.acpx.available_commands) = Default::default();
        let checkpoint =
            Checkpoint { format: FORMAT, position, memory, head: record.head.clone(), tail };
        let path = self.checkpoint_path();
        write_private(&path, JsonBuf::of(&checkpoint).as_str().as_bytes()).at(&path)
    }

    /// Returns the size of the file.
    pub(crate) fn save(&self, record: &Record) -> Result<u64, StoreError> {
        let write = |file: &mut File| record.write(0, file).and_then(|()| file.write_all(b"\n"));
        write_private_with(&self.record(), write).at(&self.record())
    }

    /// The record's head, without reading its messages. `None` if there is no record.
    pub fn head(&self) -> Result<Option<Head>, StoreError> {
        match self.read_head()? {
            Found::Record(head) => Ok(Some(head)),
            Found::Nothing => Ok(None),
            Found::Damaged(problem) => {
                Ok(Some(self.checkpoint().ok_or_else(|| self.damaged(problem))?.head))
            }
        }
    }

    /// The whole record.
    pub fn load(&self) -> Result<Loaded, StoreError> {
        self.load_if_there(None)?.ok_or(std::io::ErrorKind::NotFound.into()).at(&self.record())
    }

    /// A large record that is not for `agent` counts as not there.
    pub(super) fn load_if_there(&self, agent: Option<&str>) -> Result<Option<Loaded>, StoreError> {
        // Read first: a checkpoint is written after its record, so this one is not ahead of it.
        let checkpoint = self.checkpoint();
        let (mut record, repair) = match (self.read_record(agent)?, &checkpoint) {
            (Found::Record(record), _) => (record, None),
            (Found::Damaged(problem), Some(checkpoint)) => {
                let path = self.record();
                let notice = format!(
                    "{} is damaged ({problem}), and was rebuilt from its journal",
                    path.display()
                );
                (self.rebuild(checkpoint)?, Some(notice))
            }
            (Found::Damaged(problem), None) => return Err(self.damaged(problem)),
            (Found::Nothing, _) => return Ok(None),
        };
        let checkpoint =
            checkpoint.filter(|checkpoint| checkpoint.head.created_at == record.head.created_at);
        if let Some(checkpoint) = checkpoint.as_ref().filter(|_| repair.is_none())
            && let Some(applied) = record.head.last_seq.checked_sub(checkpoint.head.last_seq)
        {
            replay(Reader::at(self, &checkpoint.position).without_asides(), applied, &mut record)?;
        }
        Ok(Some(Loaded { record, repair, checkpoint }))
    }

    fn rebuild(&self, checkpoint: &Checkpoint) -> Result<Record, StoreError> {
        let head = match self.read_head()? {
            Found::Record(head) => head,
            Found::Nothing | Found::Damaged(_) => checkpoint.head.clone(),
        };
        let mut record = Record {
            head: head.clone(),
            conversation: Conversation::default(),
            tail: checkpoint.tail.clone(),
        };
        replay(Reader::after(self, None)?.without_asides(), 0, &mut record)?;
        if checkpoint.memory != Memory::Kept {
            record.head.acp_session_id = head.acp_session_id;
        }
        record.head.last_seq =
            record.head.last_seq.saturating_sub(head.last_seq).max(head.last_seq);
        Ok(record)
    }

    fn damaged(&self, problem: String) -> StoreError {
        StoreError::Damaged { path: self.record(), problem }
    }
}

fn replay(mut reader: Reader, mut applied: u64, record: &mut Record) -> Result<(), StoreError> {
    loop {
        match reader.next() {
            Ok(Some(Event::Message(_))) if applied > 0 => applied -= 1,
            Ok(Some(Event::Message(frame))) => record.apply(&frame, reader.request_id()),
            Ok(Some(_)) | Err(StoreError::Corrupt { .. }) => {}
            // Past a gap, acpx has been the writer, and its record is up to date.
            Ok(None) | Err(StoreError::Gap { .. }) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

impl Files {
    fn read_record(&self, agent: Option<&str>) -> Result<Found<Record>, StoreError> {
        let path = self.record();
        let Some(file) = File::open(&path).if_present(&path)? else { return Ok(Found::Nothing) };
        let mut bytes = start_of(&file, LARGE_RECORD).at(&path)?;
        if bytes.len() == LARGE_RECORD {
            if agent
                .is_some_and(|agent| self.head_in(&bytes).is_some_and(|head| !head.is_for(agent)))
            {
                return Ok(Found::Nothing);
            }
            (&file).read_to_end(&mut bytes).at(&path)?;
        }
        let Some(json) = simdutf8::basic::from_utf8(&bytes).ok().and_then(JsonBuf::parse) else {
            return Ok(Found::Damaged("it is not valid JSON".into()));
        };
        let json = json.json();
        let has_id = json.get("acpx_record_id").str().is_some_and(|id| id == self.id());
        Ok(if has_id && json.get("schema").is(SCHEMA) {
            Record::read(json).map_or_else(Found::Damaged, Found::Record)
        } else if has_id || self.checkpoint().is_some() {
            Found::Damaged("its schema or id is wrong".into())
        } else {
            Found::Nothing
        })
    }

    fn read_head(&self) -> Result<Found<Head>, StoreError> {
        let path = self.record();
        let Some(file) = File::open(&path).if_present(&path)? else { return Ok(Found::Nothing) };
        Ok(match self.head_in(&start_of(&file, 4096).at(&path)?) {
            Some(head) => Found::Record(head),
            None => match self.read_record(None)? {
                Found::Record(record) => Found::Record(record.head),
                Found::Nothing => Found::Nothing,
                Found::Damaged(problem) => Found::Damaged(problem),
            },
        })
    }

    /// The head at the start of a record that is laid out as acpx writes it.
    fn head_in(&self, start: &[u8]) -> Option<Head> {
        let end = memchr::memmem::find(start, b",\n  \"messages\":")?;
        let head: Head = serde_json::from_slice(&[&start[..end], b"}"].concat()).ok()?;
        (head.schema == SCHEMA && head.acpx_record_id == self.id()).then_some(head)
    }
}

fn start_of(file: &File, most: usize) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(most);
    file.take(most as u64).read_to_end(&mut start).map(|_| start)
}
