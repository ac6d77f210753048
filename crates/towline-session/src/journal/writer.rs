use std::fs::{self, File};
use std::time::{Duration, Instant};

use towline_acp::wire::Frame;
use towline_model::{Aside, Note, Report, TurnResult};

use super::appender::{Appender, line_start, set_aside_torn_line};
use super::{FileLines, KEPT_SEGMENTS, MOST_SEGMENTS, Marker, Position, segments};
use crate::store::{At, Files, StoreError};
use crate::{FORMAT, now};

/// Appends to a session's journal and side log. Nothing is on disk until [`flush`](Self::flush).
#[derive(Debug)]
pub(crate) struct Writer {
    files: Files,
    journal: Appender,
    side: Appender,
    end: Position,
    segment_bytes: u64,
    /// The `after` and `number` of the newest aside.
    last_aside: (u64, u64),
    last_noted: Option<Instant>,
}

impl Writer {
    /// Carries on where the files end. `hint` is an earlier end, which saves reading up to it.
    /// Also returns what to tell the user about repairs.
    pub(crate) fn open(
        files: &Files,
        segment_bytes: u64,
        hint: Option<&Position>,
    ) -> Result<(Self, Vec<String>), StoreError> {
        let mut notices = Vec::new();
        let torn = files.own("torn-lines");
        for path in [files.segment(0), files.side_log()] {
            if set_aside_torn_line(&path, &torn)? {
                notices.push(format!(
                    "the last line of {} was cut short; it was moved to {}",
                    path.display(),
                    torn.display()
                ));
            }
        }
        let mut writer = Self {
            files: files.clone(),
            journal: Appender::new(files.segment(0)),
            side: Appender::new(files.side_log()),
            end: Position::default(),
            segment_bytes,
            last_aside: (0, 0),
            last_noted: None,
        };
        writer.find_journal_end(hint)?;
        writer.find_side_end()?;
        Ok((writer, notices))
    }

    fn find_journal_end(&mut self, hint: Option<&Position>) -> Result<(), StoreError> {
        let mut active_is_usable = true;
        for (age, file) in segments(&self.files)? {
            let path = self.files.segment(age);
            let length = file.metadata().at(&path)?.len();
            let mut lines = FileLines::new(file, 0);
            let Some(start) = Position::of_segment(&mut lines).at(&path)? else {
                // An import's history has no markers, and none may be added to it.
                active_is_usable &= age > 0 || length == 0;
                continue;
            };
            let fits = |hint: &&Position| {
                hint.segment == start.segment
                    && (start.offset..=length).contains(&hint.offset)
                    && line_start(lines.file(), hint.offset).is_ok_and(|at| at == hint.offset)
            };
            self.end = hint.filter(fits).cloned().unwrap_or(start);
            lines.seek(self.end.offset);
            self.end.pass_all(&mut lines).at(&path)?;
            if age > 0 {
                (self.end.segment, self.end.offset) = (self.end.sequence, 0);
            }
            break;
        }
        if active_is_usable { Ok(()) } else { self.rotate() }
    }

    fn find_side_end(&mut self) -> Result<(), StoreError> {
        let path = self.files.side_log();
        self.end.side_offset = 0;
        let Some(file) = File::open(&path).if_present(&path)? else { return Ok(()) };
        self.end.side_offset = file.metadata().at(&path)?.len();
        let start = line_start(&file, self.end.side_offset.saturating_sub(1)).at(&path)?;
        let line = FileLines::new(file, start).next().at(&path)?;
        if let Some(last) = line.and_then(|line| serde_json::from_slice::<Aside>(&line).ok()) {
            self.last_aside = (last.after, last.number);
        }
        Ok(())
    }

    /// How the open turn ended, if a crash came after that was noted and before its result.
    pub(crate) fn noted_end(&self) -> Result<Option<Report>, StoreError> {
        let path = self.files.side_log();
        let Some(file) = File::open(&path).if_present(&path)? else { return Ok(None) };
        let (mut lines, mut start) = (FileLines::new(file, 0), self.end.side_offset);
        while start > 0 {
            start = line_start(lines.file(), start - 1).at(&path)?;
            lines.seek(start);
            let line = lines.next().at(&path)?;
            let aside = line.and_then(|line| serde_json::from_slice::<Aside>(&line).ok());
            let Some(aside) = aside.filter(|aside| aside.after >= self.end.sequence) else { break };
            if let Note::Ended { report, .. } = aside.note
                && aside.request_id == self.end.request_id
            {
                return Ok(Some(report));
            }
        }
        Ok(None)
    }

    /// Just after all that has been appended.
    pub(crate) fn position(&self) -> Position {
        self.end.clone()
    }

    /// The turn that has started and has no result.
    pub(crate) fn open_turn(&self) -> Option<&str> {
        self.end.request_id.as_deref()
    }

    /// Whether the newest aside is too old to tell the time of the next event.
    pub(crate) fn has_lost_the_time(&self) -> bool {
        self.last_noted.is_none_or(|noted| noted.elapsed() >= Duration::from_secs(1))
    }

    /// How many bytes a failed flush has left in memory.
    pub(crate) fn backlog(&self) -> usize {
        self.journal.backlog() + self.side.backlog()
    }

    #[inline]
    pub(crate) fn message(&mut self, frame: &Frame) {
        self.append(frame.bytes(), None);
    }

    pub(crate) fn start_turn(&mut self, id: &str) {
        let marker = Marker::TurnStarted { request_id: id.to_owned() };
        self.append(&marker.line(), Some(&marker));
    }

    pub(crate) fn end_turn(&mut self, result: TurnResult) {
        if let Some(request_id) = self.end.request_id.clone() {
            let marker = Marker::TurnResult { request_id, result: Box::new(result) };
            self.append(&marker.line(), Some(&marker));
        }
    }

    pub(crate) fn note(&mut self, request_id: Option<&str>, note: Note) {
        let after = self.end.sequence;
        let number = if self.last_aside.0 == after { self.last_aside.1 + 1 } else { 1 };
        (self.last_aside, self.last_noted) = ((after, number), Some(Instant::now()));
        let aside =
            Aside { after, number, time: now(), request_id: request_id.map(str::to_owned), note };
        let header = (self.end.side_offset == 0)
            .then(|| serde_json::json!({"format": FORMAT, "recordId": self.files.id()}));
        for line in
            header.into_iter().chain([serde_json::json!(aside)]).map(|json| json.to_string())
        {
            self.side.push(line.as_bytes());
            self.end.side_offset += line.len() as u64 + 1;
        }
        // A failure is reported by the caller's flush.
        let _ = self.flush();
    }

    #[inline]
    fn append(&mut self, line: &[u8], marker: Option<&Marker>) {
        // If this fails the segment only grows, and flushing reports whatever is wrong.
        if self.end.offset + line.len() as u64 >= self.segment_bytes
            && self.end.sequence > self.end.segment
        {
            let _ = self.journal.flush().and_then(|()| self.rotate());
        }
        if self.end.offset == 0 {
            let Position { sequence, messages: message_sequence, .. } = self.end;
            let (record_id, request_id) = (self.files.id().to_owned(), self.end.request_id.clone());
            let anchor =
                Marker::Segment { record_id, sequence, message_sequence, request_id }.line();
            self.journal.push(&anchor);
            self.end.offset = anchor.len() as u64 + 1;
        }
        self.journal.push(line);
        self.end.pass(marker, line.len());
    }

    /// The side log goes first: a reader that sees a journal event must find the asides before it.
    pub(crate) fn flush(&mut self) -> Result<(), StoreError> {
        self.side.flush()?;
        self.journal.flush()
    }

    fn rotate(&mut self) -> Result<(), StoreError> {
        if self.files.segment(KEPT_SEGMENTS - 1).exists() {
            // Counts what is about to be deleted.
            let _ = self.files.meter();
        }
        let mut kept = segments(&self.files)?;
        let mirrored = self.files.mirrored();
        let is_mirrored = |next: &File| {
            let start = next
                .try_clone()
                .and_then(|file| Position::of_segment(&mut FileLines::new(file, 0)));
            start.ok().flatten().is_none_or(|start| start.sequence <= mirrored)
        };
        // A reader holds a shared lock on the segment that it is in.
        while let [.., (_, next), (age, file)] = &kept[..]
            && age + 1 >= KEPT_SEGMENTS
            && (age + 1 >= MOST_SEGMENTS || is_mirrored(next) && file.try_lock().is_ok())
        {
            fs::remove_file(self.files.segment(*age)).at(&self.files.segment(*age))?;
            kept.pop();
        }
        for (age, _) in kept.iter().rev() {
            fs::rename(self.files.segment(*age), self.files.segment(age + 1))
                .at(&self.files.segment(*age))?;
        }
        self.journal = Appender::new(self.files.segment(0));
        (self.end.segment, self.end.offset) = (self.end.sequence, 0);
        Ok(())
    }
}
