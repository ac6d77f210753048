//! The append-only history of one session: acpx's journal, and our side log beside it.
//!
//! - Only the session's owner writes, so sequence numbers have no gaps.
//! - An event is appended before it is announced. Readers take it from the file, so one that
//!   falls behind costs no memory and holds up nobody.
//! - A crash may tear the last line. Readers ignore it, and the next writer sets it aside.
//! - A segment is not deleted while a reader or a tower has yet to finish it, up to [`MOST_SEGMENTS`].

mod appender;
mod history;
mod lines;
mod reader;
mod redact;
mod writer;

use std::fs::File;
use std::io;

pub use history::History;
use lines::FileLines;
pub use reader::Reader;
pub(crate) use redact::{scrub, storable};
use serde::{Deserialize, Serialize};
use towline_acp::wire::Frame;
use towline_model::{Aside, TurnResult};
pub(crate) use writer::Writer;

use crate::store::{At, Files, StoreError};

pub(crate) const SEGMENT_BYTES: u64 = 64 << 20;
pub(crate) const KEPT_SEGMENTS: usize = 5;
/// With a stalled reader, 4 GiB.
const MOST_SEGMENTS: usize = 64;
const MARKER_START: &[u8] = br#"{"schema":"acpx.session.journal.v1","#;

/// A place in the files, from which reading can begin at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    /// The sequence number at which its segment begins.
    segment: u64,
    /// Into that segment; 0 if it does not exist yet.
    offset: u64,
    sequence: u64,
    messages: u64,
    /// The turn that is open here.
    request_id: Option<String>,
    side_offset: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Marker {
    Segment { record_id: String, sequence: u64, message_sequence: u64, request_id: Option<String> },
    TurnStarted { request_id: String },
    TurnResult { request_id: String, result: Box<TurnResult> },
}

impl Marker {
    #[inline]
    fn read(line: &[u8]) -> Option<Self> {
        // Through `JsonBuf`, which mends the broken surrogates that acpx can write.
        let line = line.starts_with(MARKER_START).then(|| String::from_utf8_lossy(line))?;
        towline_acp::json::JsonBuf::parse(&line)?.json().decode()
    }

    fn line(&self) -> Vec<u8> {
        [MARKER_START, &serde_json::json!(self).to_string().as_bytes()[1..]].concat()
    }
}

impl Position {
    /// Where a segment's events begin, if its first line says.
    fn of_segment(lines: &mut FileLines) -> io::Result<Option<Self>> {
        Ok(match lines.next()?.and_then(|line| Marker::read(&line)) {
            Some(Marker::Segment { sequence, message_sequence: messages, request_id, .. }) => {
                Some(Self {
                    segment: sequence,
                    offset: lines.offset(),
                    sequence,
                    messages,
                    request_id,
                    side_offset: 0,
                })
            }
            _ => None,
        })
    }

    /// Moves past one line, which is `marker` or else a message.
    #[inline]
    fn pass(&mut self, marker: Option<&Marker>, length: usize) {
        self.offset += length as u64 + 1;
        self.sequence += 1;
        match marker {
            None => self.messages += 1,
            Some(Marker::TurnStarted { request_id }) => self.request_id = Some(request_id.clone()),
            Some(Marker::TurnResult { .. }) => self.request_id = None,
            Some(Marker::Segment { .. }) => {}
        }
    }

    fn pass_all(&mut self, lines: &mut FileLines) -> io::Result<()> {
        while let Some(line) = lines.next()? {
            self.pass(Marker::read(&line).as_ref(), line.len());
        }
        Ok(())
    }

    /// Whether `later` is far enough on that starting from here would be slow.
    pub(crate) fn is_far_behind(&self, later: &Self) -> bool {
        self.segment != later.segment || later.offset.saturating_sub(self.offset) > 1 << 20
    }
}

/// The journal's files with their ages, newest first.
pub(crate) fn segments(files: &Files) -> Result<Vec<(usize, File)>, StoreError> {
    let mut found: Vec<(usize, File)> = Vec::new();
    for age in 0.. {
        let path = files.segment(age);
        match File::open(&path).if_present(&path)? {
            Some(file) => found.push((age, file)),
            // One hole may be a rotation under way.
            None if age > found.last().map_or(0, |(last, _)| last + 1) => break,
            None => {}
        }
    }
    Ok(found)
}

/// The turn that the journal ends inside.
pub(crate) fn open_turn(files: &Files) -> Result<Option<String>, StoreError> {
    let Some((age, file)) = segments(files)?.into_iter().next() else { return Ok(None) };
    let (path, mut lines) = (files.segment(age), FileLines::new(file, 0));
    let mut end = Position::of_segment(&mut lines).at(&path)?.unwrap_or_default();
    end.pass_all(&mut lines).at(&path)?;
    Ok(end.request_id)
}

/// The asides whose lines hold `text`, oldest first.
pub(crate) fn for_each_aside_with(
    files: &Files,
    text: &str,
    mut take: impl FnMut(Aside),
) -> Result<(), StoreError> {
    let (path, finder) = (files.side_log(), memchr::memmem::Finder::new(text));
    let Some(file) = File::open(&path).if_present(&path)? else { return Ok(()) };
    let mut lines = FileLines::new(file, 0);
    while let Some(line) = lines.next().at(&path)? {
        finder
            .find(&line)
            .and_then(|_| serde_json::from_slice(&line).ok())
            .into_iter()
            .for_each(&mut take);
    }
    Ok(())
}

/// Every ACP message that is still stored, oldest first, those of an import too.
pub(crate) fn for_each_message(
    files: &Files,
    mut take: impl FnMut(&Frame) -> io::Result<()>,
) -> io::Result<()> {
    for (_, file) in segments(files).map_err(io::Error::other)?.into_iter().rev() {
        let mut lines = FileLines::new(file, 0);
        while let Some(line) = lines.next()? {
            if let Some(frame) =
                Some(line).filter(|line| !line.starts_with(MARKER_START)).and_then(Frame::parse)
            {
                take(&frame)?;
            }
        }
    }
    Ok(())
}
