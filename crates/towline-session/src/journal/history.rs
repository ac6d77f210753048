use towline_acp::wire::Frame;
use towline_model::{Event, Happening, Step, Transcript};

use super::{FileLines, Position, Reader, segments};
use crate::store::{At, Files, StoreError};

/// [`History::read`] returns after about this many bytes, so that its caller can pass them on.
const BATCH_BYTES: usize = 256 << 10;

/// Reads what happened in a session, and follows it as more does.
#[derive(Debug)]
pub struct History {
    /// An import's files, which have no markers; the oldest is last.
    imported: Vec<FileLines>,
    reader: Reader,
    transcript: Transcript,
    preface: Option<String>,
}

impl From<Reader> for History {
    fn from(reader: Reader) -> Self {
        Self { imported: Vec::new(), reader, transcript: Transcript::default(), preface: None }
    }
}

impl History {
    /// All that is still stored.
    pub fn whole(files: &Files) -> Result<Self, StoreError> {
        let mut history = Self::from(Reader::after(files, None)?);
        for (age, file) in segments(files)? {
            let mut lines = FileLines::new(file, 0);
            if Position::of_segment(&mut lines).at(&files.segment(age))?.is_none()
                && lines.offset() > 0
            {
                lines.seek(0);
                history.imported.push(lines);
            }
        }
        let deleted = history.reader.cursor().sequence;
        history.preface = (deleted > 0).then(|| {
            format!("the first {deleted} events were deleted as the journal grew past its limit")
        });
        Ok(history)
    }

    /// Adds to `told` as [`Transcript::take`] does, and returns whether there may be more at once.
    /// It returns at the end of each turn.
    pub fn read(&mut self, told: &mut Vec<Happening>) -> Result<bool, StoreError> {
        let notice = |text| Happening { time: None, turn: None, step: Step::Notice(text) };
        told.extend(self.preface.take().map(notice));
        let mut taken = 0;
        while taken < BATCH_BYTES {
            let event = match self.next() {
                Ok(Some(event)) => event,
                Ok(None) => return Ok(false),
                Err(damage @ (StoreError::Corrupt { .. } | StoreError::Gap { .. })) => {
                    told.push(notice(damage.to_string()));
                    return Ok(true);
                }
                Err(error) => return Err(error),
            };
            taken += match &event {
                Event::Message(frame) => frame.bytes().len(),
                Event::TurnResult(_) => BATCH_BYTES,
                Event::TurnStarted | Event::Aside(_) => 256,
            };
            let turn = self.reader.request_id().filter(|_| self.imported.is_empty());
            self.transcript.take(event, turn, told);
        }
        Ok(true)
    }

    fn next(&mut self) -> Result<Option<Event>, StoreError> {
        while let Some(lines) = self.imported.last_mut() {
            match lines.next().or_else(|error| Err(error).at(&self.reader.files().segment(0)))? {
                Some(line) => match Frame::parse(line) {
                    Some(frame) => return Ok(Some(Event::Message(frame))),
                    None => continue,
                },
                None => drop(self.imported.pop()),
            }
        }
        self.reader.next()
    }

    /// What it reads with.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// What it folds events with.
    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    /// The same, to change.
    pub fn transcript_mut(&mut self) -> &mut Transcript {
        &mut self.transcript
    }

    /// Where it stands, if a new reader could carry on from there with nothing lost.
    pub(crate) fn between_turns(&self) -> Option<Position> {
        let clear = self.imported.is_empty() && self.reader.open_turn().is_none();
        (clear && self.transcript.running().next().is_none()).then(|| self.reader.position())
    }
}
