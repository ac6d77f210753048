//! Finding words in every session's whole history.
//!
//! A journal has a reply in pieces and in JSON's escapes, so each session's text is kept once more,
//! one happening a line. That copy is only a cache, brought up to date by the search itself.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use towline_model::{Failure, Happening, Step, tool};
use towline_process::local::{file_version, read_at};

use super::{At, Files, Store, StoreError, Summary, in_parallel};
use crate::journal::{History, Position, Reader};
use crate::{FORMAT, lock};

/// A file begins with its [`Header`], padded to this.
const HEADER_BYTES: usize = 512;
const BLOCK_BYTES: usize = 256 << 10;
const LONGEST_QUERY: usize = 1024;
/// Bytes shown on each side of a match.
const CONTEXT: usize = 60;

/// A happening that holds the words looked for.
#[derive(Clone, Debug, Serialize)]
pub struct Hit {
    /// The session's record id.
    pub session: String,
    /// Its name.
    pub name: Option<String>,
    /// When it happened, if that is known.
    pub time: Option<String>,
    /// The turn.
    pub turn: Option<String>,
    /// `prompt`, `reply`, `thought`, `tool` or `plan`.
    pub kind: String,
    /// The match and what is around it, on one line.
    pub text: String,
    /// Where in `text` the match is.
    #[serde(skip)]
    pub span: std::ops::Range<usize>,
}

/// What a search found.
#[derive(Debug, Default)]
pub struct Found {
    /// The sessions used last come first, each from its start.
    pub hits: Vec<Hit>,
    /// The limit left some out.
    pub more: bool,
    /// Sessions that could not be searched.
    pub unreadable: Vec<StoreError>,
}

#[derive(Default, Serialize, Deserialize)]
struct Header {
    format: u32,
    /// The journal's newest file, when it was read.
    journal: [u64; 2],
    length: u64,
    /// The end of the last whole turn, in the journal and in this file.
    settled: Option<(Position, u64)>,
}

impl Store {
    /// Finds `text`, in any case and across line ends, in at most `limit` happenings.
    pub fn search(&self, text: &str, limit: usize) -> Result<Found, Failure> {
        let words: Vec<&str> = text.split_whitespace().collect();
        if words.is_empty() || text.len() > LONGEST_QUERY {
            return Err(Failure::usage(format_args!(
                "Give 1 to {LONGEST_QUERY} bytes of text to search for"
            )));
        }
        let pattern = words.into_iter().map(regex::escape).collect::<Vec<_>>().join(" +");
        let pattern =
            RegexBuilder::new(&pattern).case_insensitive(true).build().map_err(Failure::usage)?;
        let all = self.summaries(false)?;
        let mut found = Found { unreadable: all.unreadable, ..Found::default() };
        let (mut rest, mut batch) = (&all.sessions[..], 16);
        // Few at first, since a common word fills the limit from the newest sessions.
        while !rest.is_empty() && found.hits.len() <= limit {
            let (some, later) = rest.split_at(batch.min(rest.len()));
            let wanted = (limit - found.hits.len()).saturating_add(1);
            for hits in in_parallel(some, |session| {
                self.files(&session.id).search(session, &pattern, wanted)
            }) {
                match hits {
                    Ok(hits) => found.hits.extend(hits),
                    Err(error) => found.unreadable.push(error),
                }
            }
            (rest, batch) = (later, (batch * 4).min(1024));
        }
        found.more = found.hits.len() > limit;
        found.hits.truncate(limit);
        self.forget_text_of_all_but(&all.sessions);
        Ok(found)
    }

    /// npm acpx deletes sessions without knowing of the copy.
    fn forget_text_of_all_but(&self, sessions: &[Summary]) {
        let kept: HashSet<String> =
            sessions.iter().map(|session| super::digest(&session.id)).collect();
        for entry in fs::read_dir(self.home.own("index/text")).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|name| !kept.contains(name)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Files {
    fn search(
        &self,
        session: &Summary,
        pattern: &Regex,
        most: usize,
    ) -> Result<Vec<Hit>, StoreError> {
        thread_local!(static BLOCK: RefCell<Vec<u8>> = RefCell::new(vec![0; BLOCK_BYTES]));
        let journal = self.segment(0);
        let Some(journal) = journal.metadata().if_present(&journal)? else { return Ok(Vec::new()) };
        let path = self.text_cache();
        let file = lock::wait_blocking(&path)?;
        let mut start = [0; HEADER_BYTES];
        read_at(&file, &mut start, 0).at(&path)?;
        let header = serde_json::from_slice(start.trim_ascii_end()).ok();
        let size = file.metadata().at(&path)?.len();
        let header: Header =
            header.filter(|h: &Header| h.format == FORMAT && h.length == size).unwrap_or_default();
        let length = match header.journal == file_version(&journal) {
            true => header.length,
            false => self.copy_text(&file, &path, header.settled, file_version(&journal))?,
        };
        let mut hits = Vec::new();
        let scanning = BLOCK.with_borrow_mut(|block| {
            each_block(&file, length, block, |lines| {
                hits.extend(matches(lines, pattern, session).take(most - hits.len()));
                hits.len() < most
            })
        });
        scanning.at(&path).map(|()| hits)
    }

    /// Adds what the journal has after `settled`, and returns the file's length.
    fn copy_text(
        &self,
        mut file: &File,
        path: &Path,
        mut settled: Option<(Position, u64)>,
        journal: [u64; 2],
    ) -> Result<u64, StoreError> {
        let (mut history, mut length) = match &settled {
            Some((position, length)) => (History::from(Reader::at(self, position)), *length),
            None => (History::whole(self)?, HEADER_BYTES as u64),
        };
        file.set_len(length).and_then(|()| file.seek(SeekFrom::End(0))).at(path)?;
        let (mut out, mut told, mut line) =
            (BufWriter::with_capacity(64 << 10, file), Vec::new(), Vec::new());
        let mut more = true;
        while more {
            more = history.read(&mut told)?;
            let between_turns = history.between_turns();
            if !more {
                history.transcript_mut().give_up_on_tools(&mut told);
            }
            let whole = told.len().saturating_sub(usize::from(more && between_turns.is_none()));
            for happening in told.drain(..whole) {
                write_line(&happening, &mut line);
                out.write_all(&line).at(path)?;
                length += line.len() as u64;
            }
            settled = between_turns.map(|position| (position, length)).or(settled);
        }
        let header =
            serde_json::json!(Header { format: FORMAT, journal, length, settled }).to_string();
        out.rewind().and_then(|()| writeln!(out, "{header:<0$}", HEADER_BYTES - 1)).at(path)?;
        out.flush().at(path).map(|()| length)
    }
}

/// `kind`, `time`, `turn` and text, between tabs. Empty for what is not searched.
fn write_line(happening: &Happening, line: &mut Vec<u8>) {
    line.clear();
    let joined;
    let (kind, text) = match &happening.step {
        Step::Prompt(text) | Step::Steer(text) => ("prompt", text),
        Step::Reply(text) => ("reply", text),
        Step::Thought(text) => ("thought", text),
        Step::Plan(items) => {
            joined = items.iter().map(|item| &*item.text).collect::<Vec<_>>().join(" · ");
            ("plan", &joined)
        }
        Step::Tool(call) => {
            let changes = tool::diffs(call).into_iter().flat_map(|diff| [diff.new, diff.old]);
            let given = call.input.json().members().filter_map(|(_, value)| value.string());
            let parts =
                [call.label().to_owned()].into_iter().chain(tool::command(call.input.json()));
            let parts = parts.chain(given).chain(tool::changed_files(call)).chain(changes);
            joined =
                tool::distinct(parts.chain([tool::output(call)]).filter(|part| !part.is_empty()))
                    .join(" · ");
            ("tool", &joined)
        }
        Step::Asked(_) | Step::Answered { .. } | Step::Ended(_) | Step::Notice(_) => return,
    };
    let (time, turn) = (happening.time.as_deref(), happening.turn.as_deref());
    for (field, end) in
        [(kind, b'\t'), (time.unwrap_or(""), b'\t'), (turn.unwrap_or(""), b'\t'), (text, b'\n')]
    {
        line.extend(field.bytes().map(|byte| byte.max(b' ')));
        line.push(end);
    }
}

/// Shows `take` whole lines, many at a time, for as long as it wants more.
fn each_block(
    file: &File,
    length: u64,
    block: &mut Vec<u8>,
    mut take: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let mut offset = HEADER_BYTES as u64;
    while offset < length {
        let count = read_at(file, block, offset)?;
        match memchr::memrchr(b'\n', &block[..count]) {
            Some(end) if take(&block[..=end]) => offset += end as u64 + 1,
            None if count == block.len() => block.resize(2 * count, 0),
            _ => break,
        }
    }
    Ok(())
}

fn matches(lines: &[u8], pattern: &Regex, session: &Summary) -> impl Iterator<Item = Hit> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let found = pattern.find_at(lines, from)?;
            let start = memchr::memrchr(b'\n', &lines[..found.start()]).map_or(0, |at| at + 1);
            let end = found.end() + memchr::memchr(b'\n', &lines[found.end()..])?;
            let fields: Vec<&[u8]> = lines[start..end].splitn(4, |byte| *byte == b'\t').collect();
            let [kind, time, turn, text] = fields[..] else { return None };
            let text_start = end - text.len();
            from = if found.start() < text_start { text_start } else { end };
            if from == text_start {
                continue;
            }
            let before =
                &lines[text_start.max(found.start().saturating_sub(CONTEXT))..found.start()];
            let after = &lines[found.end()..end.min(found.end() + CONTEXT)];
            let shown = |bytes| String::from_utf8_lossy(bytes).trim_matches('\u{fffd}').to_owned();
            let ellipsis = |cut: bool| if cut { "…" } else { "" };
            let lead =
                format!("{}{}", ellipsis(found.start() - before.len() > text_start), shown(before));
            let matched = shown(found.as_bytes());
            let optional = |bytes| Some(shown(bytes)).filter(|field| !field.is_empty());
            return Some(Hit {
                session: session.id.clone(),
                name: session.name.clone(),
                time: optional(time),
                turn: optional(turn),
                kind: shown(kind),
                span: lead.len()..lead.len() + matched.len(),
                text: format!(
                    "{lead}{matched}{}{}",
                    shown(after),
                    ellipsis(found.end() + after.len() < end)
                ),
            });
        }
    })
}
