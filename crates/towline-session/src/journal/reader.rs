use std::collections::VecDeque;
use std::fs::File;

use towline_acp::wire::Frame;
use towline_model::{Aside, Cursor, Event, InvalidCursor};
use towline_process::local::file_id;

use super::{FileLines, Marker, Position, segments};
use crate::store::{At, Files, StoreError};

/// Reads a session's journal and side log as one stream, and follows them as they grow.
#[derive(Debug)]
pub struct Reader {
    files: Files,
    journal: Option<FileLines>,
    at: Position,
    side: Side,
    cursor: Cursor,
    /// The turn of the event last returned.
    request_id: Option<String>,
    /// Events up to here are passed over.
    skip_to: Cursor,
    /// Which messages are worth parsing.
    filter: Option<fn(&[u8]) -> bool>,
}

#[derive(Debug, Default)]
struct Side {
    wanted: bool,
    lines: Option<FileLines>,
    next: Option<Box<Aside>>,
    /// It was at its end when the journal was last read, so has nothing that is due yet.
    dry: bool,
}

impl Reader {
    /// From a position that the session's owner gave.
    pub fn at(files: &Files, position: &Position) -> Self {
        Self {
            files: files.clone(),
            journal: None,
            at: position.clone(),
            side: Side { wanted: true, ..Side::default() },
            cursor: Cursor { sequence: position.sequence, asides: 0 },
            request_id: position.request_id.clone(),
            skip_to: Cursor::default(),
            filter: None,
        }
    }

    /// From just after `cursor`, or from the oldest event that is still stored.
    pub fn after(files: &Files, cursor: Option<Cursor>) -> Result<Self, StoreError> {
        let mut starts = anchored(files)?.into_iter().map(|(start, _)| start);
        let Some(cursor) = cursor else {
            let start = starts.next_back().unwrap_or_default();
            let skip_to = Cursor { sequence: start.sequence, asides: 0 };
            return Ok(Self { skip_to, ..Self::at(files, &start) });
        };
        let empty = (starts.len() == 0 && cursor.sequence == 0).then(Position::default);
        let start = empty.or_else(|| starts.find(|start| start.sequence <= cursor.sequence));
        let mut reader = Self::at(files, &start.ok_or(InvalidCursor::Expired)?);
        while reader.at.sequence < cursor.sequence {
            let line = reader.next_line()?.ok_or(InvalidCursor::Future)?;
            reader.at.pass(Marker::read(&line).as_ref(), line.len());
        }
        Ok(Self { cursor, skip_to: cursor, request_id: reader.at.request_id.clone(), ..reader })
    }

    /// From the start of the last `turns` turns, or of as many as the newest two files hold.
    pub fn recent(files: &Files, turns: usize) -> Result<Self, StoreError> {
        let (mut starts, mut oldest) = (Vec::new(), Position::default());
        for (mut at, mut lines) in anchored(files)?.into_iter().take(2) {
            let mut within = VecDeque::new();
            oldest = at.clone();
            while let Some(line) = lines.next().at(&files.segment(0))? {
                let marker = Marker::read(&line);
                if let Some(Marker::TurnStarted { .. }) = marker {
                    within.truncate(turns.saturating_sub(starts.len() + 1));
                    within.push_front(at.clone());
                }
                at.pass(marker.as_ref(), line.len());
            }
            starts.extend(within);
            if starts.len() >= turns {
                oldest = starts.pop().unwrap_or(oldest);
                break;
            }
        }
        Ok(Self {
            skip_to: Cursor { sequence: oldest.sequence, asides: 0 },
            ..Self::at(files, &oldest)
        })
    }

    /// From `count` events before the end, or from the oldest that is stored.
    pub fn last_events(files: &Files, count: u64) -> Result<Self, StoreError> {
        let mut stored = anchored(files)?;
        let oldest = stored.last().map_or(0, |(start, _)| start.sequence);
        let Some((at, lines)) = stored.first_mut() else { return Self::after(files, None) };
        while let Some(line) = lines.next().at(&files.segment(0))? {
            at.pass(Marker::read(&line).as_ref(), line.len());
        }
        Self::after(
            files,
            Some(Cursor { sequence: at.sequence.saturating_sub(count).max(oldest), asides: 0 }),
        )
    }

    /// The first turn from here that sent its prompt.
    pub(crate) fn first_prompted_turn(mut self) -> Option<String> {
        while !matches!(self.next().ok()??, Event::Message(frame) if frame.is("session/prompt")) {}
        self.request_id
    }

    /// Leaves out the messages whose lines `filter` rejects.
    pub(crate) fn only(self, filter: fn(&[u8]) -> bool) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// The session that it reads.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Where [`at`](Self::at) would carry on.
    pub(crate) fn position(&self) -> Position {
        self.at.clone()
    }

    /// Leaves out the side log.
    pub fn without_asides(self) -> Self {
        Self { side: Side::default(), ..self }
    }

    /// Just after the event last returned.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The turn that the last journal event belonged to.
    pub fn request_id(&self) -> Option<&str> {
        self.request_id.as_deref()
    }

    /// The turn that `event`, which it has just returned, belongs to.
    pub fn turn_of<'a>(&'a self, event: &'a Event) -> Option<&'a str> {
        match event {
            Event::Aside(aside) => aside.request_id.as_deref(),
            _ => self.request_id(),
        }
    }

    /// The turn that has started and, so far as has been read, not ended.
    pub fn open_turn(&self) -> Option<&str> {
        self.at.request_id.as_deref()
    }

    /// Whether the next journal event has been read already, so that taking it needs no I/O.
    pub fn has_event_in_hand(&mut self) -> bool {
        self.journal.as_mut().is_some_and(|lines| lines.line_end().is_some())
    }

    /// The next event, or `None` if there is none yet.
    #[expect(clippy::should_implement_trait, reason = "`None` is not the end")]
    pub fn next(&mut self) -> Result<Option<Event>, StoreError> {
        let line = loop {
            let has_line = self.has_line()?;
            if let Some(aside) = self.due_aside()? {
                self.cursor = Cursor { sequence: self.at.sequence, asides: aside.number };
                return Ok(Some(Event::Aside(aside)));
            }
            match self.journal.as_mut().filter(|_| has_line).and_then(FileLines::buffered) {
                None => return Ok(None),
                Some(line) if self.filter.is_none_or(|wanted| wanted(&line)) => break line,
                Some(line) => self.at.pass(None, line.len()),
            }
        };
        let (marker, offset) = (Marker::read(&line), self.at.offset);
        self.at.pass(marker.as_ref(), line.len());
        self.cursor = Cursor { sequence: self.at.sequence, asides: 0 };
        let event = match marker {
            Some(Marker::TurnStarted { request_id }) => {
                self.request_id = Some(request_id);
                Some(Event::TurnStarted)
            }
            Some(Marker::TurnResult { request_id, result }) => {
                self.request_id = Some(request_id);
                Some(Event::TurnResult(result))
            }
            Some(Marker::Segment { .. }) => None,
            None => {
                self.request_id.take_if(|_| self.at.request_id.is_none());
                Frame::parse(line).map(Event::Message)
            }
        };
        event.map(Some).ok_or_else(|| StoreError::Corrupt { path: self.current_path(), offset })
    }

    fn next_line(&mut self) -> Result<Option<bytes::Bytes>, StoreError> {
        Ok(if self.has_line()? {
            self.journal.as_mut().and_then(FileLines::buffered)
        } else {
            None
        })
    }

    #[inline]
    fn has_line(&mut self) -> Result<bool, StoreError> {
        if self.has_event_in_hand() {
            return Ok(true);
        }
        self.side.dry = false;

        let mut superseded = false;
        loop {
            if let Some(lines) = &mut self.journal {
                let failed = |error| Err(error).at(&self.files.segment(0));
                while lines.line_end().is_none() && lines.fill().or_else(failed)? {}
                if lines.line_end().is_some() {
                    return Ok(true);
                }
                if !superseded {
                    let active = self.files.segment(0);
                    let newest = active.metadata().if_present(&active)?.map(|file| file_id(&file));
                    if newest == Some(file_id(&lines.file().metadata().at(&active)?)) {
                        return Ok(false);
                    }
                    // It may have grown between our last read and its rotation.
                    superseded = true;
                    continue;
                }
            }
            if !self.open_segment()? {
                return Ok(false);
            }
            superseded = false;
        }
    }

    /// Opens the segment that holds the next event, and returns whether there is one.
    fn open_segment(&mut self) -> Result<bool, StoreError> {
        let moving_on = self.journal.is_some();
        let wanted = if moving_on { self.at.sequence } else { self.at.segment };
        let mut later = None;
        // A listing that races with a rotation can miss a file.
        for _ in 0..3 {
            let mut found = anchored(&self.files)?;
            found.retain(|(start, _)| {
                start.segment >= wanted && !(moving_on && start.segment == self.at.segment)
            });
            later = found.pop();
            if later.as_ref().is_none_or(|(start, _)| start.segment == wanted) {
                break;
            }
        }
        let Some((start, mut lines)) = later else { return Ok(false) };
        // If the lock cannot be had, the segment is being deleted, and our handle still reads it.
        let _ = lines.file().try_lock_shared();
        let missing = start.sequence.saturating_sub(self.at.sequence);
        if start.segment == self.at.segment && self.at.offset > 0 {
            lines.seek(self.at.offset);
        } else {
            self.at = Position { side_offset: self.at.side_offset, ..start };
            self.request_id.clone_from(&self.at.request_id);
        }
        self.journal = Some(lines);
        if missing > 0 {
            Err(StoreError::Gap { path: self.files.segment(0), missing })
        } else {
            Ok(true)
        }
    }

    fn current_path(&self) -> std::path::PathBuf {
        let id = |file: &File| file.metadata().ok().map(|file| file_id(&file));
        let ours = self.journal.as_ref().and_then(|lines| id(lines.file()));
        let all = segments(&self.files).unwrap_or_default();
        self.files.segment(all.iter().find(|(_, file)| id(file) == ours).map_or(0, |(age, _)| *age))
    }

    #[inline]
    fn due_aside(&mut self) -> Result<Option<Box<Aside>>, StoreError> {
        while self.side.wanted && !self.side.dry && self.side.next.is_none() {
            if self.side.lines.is_none() {
                let path = self.files.side_log();
                let file = File::open(&path).if_present(&path)?;
                self.side.lines = file.map(|file| FileLines::new(file, self.at.side_offset));
            }
            let line = self.side.lines.as_mut().map(FileLines::next).transpose();
            let line = line.or_else(|error| Err(error).at(&self.files.side_log()))?.flatten();
            self.side.dry = line.is_none();
            let Some(line) = line.filter(|line| is_after(line) >= Some(self.skip_to.sequence))
            else {
                continue;
            };
            let aside = serde_json::from_slice::<Box<Aside>>(&line).ok();
            self.side.next =
                aside.filter(|a| Cursor { sequence: a.after, asides: a.number } > self.skip_to);
        }
        let due = self.side.next.take_if(|aside| aside.after <= self.at.sequence);
        if let Some(lines) = self.side.lines.as_ref().filter(|_| self.side.next.is_none()) {
            self.at.side_offset = lines.offset();
        }
        Ok(due)
    }
}

/// An aside's `after`, which is quicker to read than all of it.
fn is_after(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(b"{\"after\":")?.split(|byte| *byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The segments that say where they begin, newest first, each read up to its first event.
fn anchored(files: &Files) -> Result<Vec<(Position, FileLines)>, StoreError> {
    let mut found = Vec::new();
    for (age, file) in segments(files)? {
        let mut lines = FileLines::new(file, 0);
        found.extend(
            Position::of_segment(&mut lines).at(&files.segment(age))?.map(|start| (start, lines)),
        );
    }
    Ok(found)
}
