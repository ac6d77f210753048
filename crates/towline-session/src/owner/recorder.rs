//! Everything that an owner writes: the journal first, then the record that follows from it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use towline_acp::Prompt;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{BoxFuture, Direction, Frame, Kind, Tap};
use towline_model::{Failure, Note, Report, Retry, terminal};

use super::machine::outcome_is_unknown;
use super::protocol::Setting;
use crate::journal::{self, Position, Writer};
use crate::store::{At, Files, Memory, Record, StoreError};
use crate::{Observer, now};

/// A record up to this size is saved at the end of each turn, and twice a second during it. A
/// larger one is saved less often in proportion; readers take the rest from the journal.
const SMALL_RECORD: u64 = 256 << 10;
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// With this much that the disk has refused, the agent is no longer read.
const MOST_UNWRITTEN: usize = 4 << 20;
const MOST_STDERR: usize = 1 << 20;

pub(crate) struct Recorder {
    files: Files,
    secrets: Vec<String>,
    state: Mutex<State>,
    /// Changes when there is more to read; holds why there is not, if writing fails.
    advanced: watch::Sender<Option<Failure>>,
    unsaved: Notify,
}

struct State {
    record: Record,
    journal: Writer,
    memory: Memory,
    /// The live agent was not given the saved value of this setting, since it was to change.
    unrestored: Option<Setting>,
    dirty: bool,
    unannounced: bool,
    /// The next frame comes too long after the last aside to share its time.
    clock_due: bool,
    /// How much more of the agent's stderr the open turn keeps.
    stderr_room: usize,
    saved_size: u64,
    saved_seq: u64,
    checkpointed: Position,
    /// A session is being continued, so conversation updates are its replay.
    replaying: bool,
    /// The load or resume exchange, which is left out if a new session takes its place.
    held: Vec<Frame>,
    /// The ids of the requests that bring keys, and have not been answered.
    typing: Vec<JsonBuf>,
    /// For the next caller, since they arose in nobody's turn.
    unheard: Vec<String>,
}

impl Recorder {
    /// Takes over the files, and repairs what a crash left. `stored` are the waiting prompts.
    pub(crate) fn open(
        files: &Files,
        stored: &[String],
        secrets: Vec<String>,
    ) -> Result<Self, StoreError> {
        let loaded = files.load()?;
        let hint = loaded.checkpoint.as_ref().map(|checkpoint| &checkpoint.position);
        let (mut journal, mut notices) =
            Writer::open(files, loaded.record.head.event_log.max_segment_bytes, hint)?;
        if journal.open_turn().is_some_and(|id| outcome_is_unknown(id, stored))
            && let Some(report) = journal.noted_end()?
        {
            journal.end_turn(report.result());
        }
        if let Some(repair) = &loaded.repair {
            let copy = files.record().with_added_extension("damaged");
            std::fs::copy(files.record(), &copy).at(&copy)?;
            notices.push(format!("{repair}; the damaged file is now {}", copy.display()));
        }
        let state = State {
            saved_seq: loaded.record.head.last_seq,
            memory: loaded.memory(),
            record: loaded.record,

            checkpointed: journal.position(),
            journal,
            unrestored: None,
            dirty: false,
            unannounced: false,
            clock_due: false,
            stderr_room: 0,
            saved_size: 0,
            replaying: false,
            held: Vec::new(),
            typing: Vec::new(),
            unheard: Vec::new(),
        };
        let (advanced, unsaved) = (watch::Sender::new(None), Notify::new());
        let recorder =
            Self { files: files.clone(), secrets, state: Mutex::new(state), advanced, unsaved };
        if let Some(id) = recorder.open_turn().filter(|id| outcome_is_unknown(id, stored)) {
            notices.push(format!(
                "turn {id} was cut short by a crash; its outcome is unknown, and it is not repeated"
            ));
            recorder.settle(&id, Report::outcome_unknown(), None);
        }
        notices.iter().for_each(|notice| recorder.tell_next_caller(notice));
        recorder.edit(|record| record.head.pid = None)?;
        Ok(recorder)
    }

    pub(super) fn files(&self) -> &Files {
        &self.files
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.state.lock().record)
    }

    /// Changes what the journal does not tell, and saves it at once.
    pub(crate) fn edit(&self, change: impl FnOnce(&mut Record)) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        change(&mut state.record);
        self.mark_dirty(&mut state);
        self.save(&mut state, true)
    }

    /// As [`edit`](Self::edit), for what can wait for the next save.
    pub(super) fn amend(&self, change: impl FnOnce(&mut Record)) {
        let mut state = self.state.lock();
        change(&mut state.record);
        self.mark_dirty(&mut state);
    }

    pub(super) fn position(&self) -> Position {
        self.state.lock().journal.position()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Failure>> {
        self.advanced.subscribe()
    }

    pub(super) fn open_turn(&self) -> Option<String> {
        self.state.lock().journal.open_turn().map(str::to_owned)
    }

    pub(super) fn memory(&self) -> Memory {
        self.state.lock().memory
    }

    /// Takes effect on disk with the next [`edit`](Self::edit).
    pub(super) fn set_memory(&self, memory: Memory) {
        self.state.lock().memory = memory;
    }

    pub(super) fn unrestored(&self) -> Option<Setting> {
        self.state.lock().unrestored.clone()
    }

    pub(super) fn set_unrestored(&self, setting: Option<Setting>) {
        self.state.lock().unrestored = setting;
    }

    pub(super) fn note(&self, request_id: Option<&str>, note: Note) {
        let mut state = self.state.lock();
        let open = state.journal.open_turn().map(str::to_owned);
        state.journal.note(request_id.or(open.as_deref()), note);
        state.unannounced = true;
        self.flush(&mut state);
    }

    pub(crate) fn tell_next_caller(&self, text: &str) {
        let text = &*journal::scrub(text, &self.secrets);
        let mut state = self.state.lock();
        state.journal.note(None, Note::Notice { text: text.to_owned() });
        if state.unheard.len() < 64 {
            state.unheard.push(text.to_owned());
        }
        state.unannounced = true;
        self.flush(&mut state);
    }

    pub(crate) fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unheard)
    }

    pub(super) fn begin(&self, id: &str, keep_stderr: bool) {
        let mut state = self.state.lock();
        state.stderr_room = if keep_stderr { MOST_STDERR } else { 0 };
        // An earlier owner may have got this far.
        if state.journal.open_turn() != Some(id) {
            state.journal.start_turn(id);
        }
        let head = &mut state.record.head;
        (head.last_used_at, head.last_prompt_at) = (now(), Some(now()));
        self.mark_dirty(&mut state);
        drop(state);
        self.note(Some(id), Note::Started);
    }

    /// Records a prompt's end. Its caller leaves on seeing the result, so that goes last.
    pub(crate) fn settle(&self, id: &str, mut report: Report, unsent: Option<Prompt>) {
        report.failure = report.failure.map(|failure| self.without_secrets(&failure));
        let result = report.result();
        self.note(Some(id), Note::Ended { report, unsent });
        let mut state = self.state.lock();
        if state.journal.open_turn() != Some(id) {
            return;
        }
        state.record.head.last_used_at = now();
        self.mark_dirty(&mut state);
        if state.saved_size <= SMALL_RECORD
            && let Err(error) = self.save(&mut state, false)
        {
            let text =
                format!("{error}; the turn is in the journal, and saving will be tried again");
            state.journal.note(Some(id), Note::Notice { text });
        }
        state.journal.end_turn(result);
        state.unannounced = true;
        self.flush(&mut state);
    }

    pub(super) fn without_secrets(&self, failure: &Failure) -> Failure {
        let json = journal::scrub(&serde_json::json!(failure).to_string(), &self.secrets);
        let plain = || Failure::new(failure.code, journal::scrub(&failure.message, &self.secrets));
        serde_json::from_str(&json).unwrap_or_else(|_| plain())
    }

    /// Brackets the opening of a saved session.
    pub(super) fn start_replay(&self) {
        self.state.lock().replaying = true;
    }

    /// `keep` says whether a failed exchange is to be shown after all.
    pub(super) fn end_replay(&self, keep: bool) {
        let mut state = self.state.lock();
        state.replaying = false;
        for frame in std::mem::take(&mut state.held).iter().filter(|_| keep) {
            self.append(&mut state, frame);
        }
        self.flush(&mut state);
    }

    /// Saves the record whenever it has changed, retries what the disk refused, and puts turns that have
    /// ended on the device. Never ends.
    pub(super) async fn keep_saving(&self) {
        loop {
            self.unsaved.notified().await;
            let scale = 1 + (self.state.lock().saved_size / SMALL_RECORD).min(1000) as u32;
            tokio::time::sleep((SAVE_INTERVAL * scale).min(LONGEST_SAVE_INTERVAL)).await;
            if self.save(&mut self.state.lock(), false).is_err() {
                self.unsaved.notify_one();
            } else if self.open_turn().is_none() {
                // On another thread, so that the next turn does not wait for the device.
                let files = self.files.clone();
                if let Ok(Err(error)) = tokio::task::spawn_blocking(move || files.sync()).await {
                    self.tell_next_caller(&format!("{error}; it may not outlast a power cut"));
                }
            }
        }
    }

    /// Retries what the disk refused, and says whether it still does.
    pub(super) fn check_writable(&self) -> Result<(), Failure> {
        self.flush(&mut self.state.lock());
        self.advanced.borrow().clone().map_or(Ok(()), Err)
    }

    #[inline]
    fn append(&self, state: &mut State, frame: &Frame) {
        let stored = journal::storable(frame, &self.secrets);
        let frame = stored.as_ref().unwrap_or(frame);
        if std::mem::take(&mut state.clock_due) {
            state.journal.note(None, Note::Clock);
        }
        state.journal.message(frame);
        state.record.apply(frame, state.journal.open_turn());
        state.unannounced = true;
        self.mark_dirty(state);
    }

    #[inline]
    fn mark_dirty(&self, state: &mut State) {
        if !std::mem::replace(&mut state.dirty, true) {
            self.unsaved.notify_one();
        }
    }

    fn flush(&self, state: &mut State) {
        let failed = state.journal.flush().err();
        let failure =
            failed.map(|error| Failure::from(error).with_detail("SESSION_JOURNAL_WRITE_FAILED"));
        if failure.is_some() {
            self.unsaved.notify_one();
        }
        if std::mem::take(&mut state.unannounced) || *self.advanced.borrow() != failure {
            state.record.head.event_log.last_write_error =
                failure.as_ref().map(|f| f.message.clone());
            self.advanced.send_replace(failure);
        }
    }

    fn save(&self, state: &mut State, with_checkpoint: bool) -> Result<(), StoreError> {
        // A record must never count messages that the journal lacks.
        self.flush(state);
        state.journal.flush()?;
        if !state.dirty {
            return Ok(());
        }
        let position = state.journal.position();
        if state.record.head.last_seq > state.saved_seq {
            state.record.tail.updated_at = now();
            state.record.head.event_log.last_write_at = Some(now());
        }
        state.saved_size = self.files.save(&state.record)?;
        state.saved_seq = state.record.head.last_seq;
        if with_checkpoint || state.checkpointed.is_far_behind(&position) {
            self.files.save_checkpoint(&state.record, position.clone(), state.memory)?;
            state.checkpointed = position;
        }
        state.dirty = false;
        Ok(())
    }
}

/// Whether an update is one that a replay of history would bring.
pub(super) fn retells(frame: &Frame) -> bool {
    let kind = frame.params().get("update").get("sessionUpdate");
    let settings = [
        "available_commands_update",
        "config_option_update",
        "current_mode_update",
        "session_info_update",
        "usage_update",
    ];
    frame.is("session/update") && !settings.iter().any(|setting| kind.is(setting))
}

impl State {
    /// Whether a frame of an exchange that we began brings keys, or answers one that did.
    fn is_typing(&mut self, frame: &Frame) -> bool {
        if frame.is(terminal::INPUT) {
            self.typing.push(frame.id().to_buf());
            return true;
        }
        let answered =
            |id: &JsonBuf| frame.kind() == Kind::Response && id.as_str() == frame.id().raw();
        self.typing.iter().position(answered).map(|at| self.typing.swap_remove(at)).is_some()
    }
}

impl Tap for Recorder {
    fn frame(&self, direction: Direction, frame: &Frame) {
        let state = &mut *self.state.lock();
        let ours = (direction == Direction::Sent) != (frame.kind() == Kind::Response);
        if ours && state.is_typing(frame) {
            return;
        }
        // Between turns the journal takes what the agent starts, and not our housekeeping.
        let is_news = || frame.is("session/update") || frame.is(terminal::OUTPUT);
        if state.journal.open_turn().is_none()
            && (ours || frame.kind() == Kind::Notification && !is_news())
            || state.replaying && retells(frame)
        {
            return;
        }
        if state.replaying && ours {
            state.held.push(frame.clone());
            if frame.kind() == Kind::Request || frame.error().is_some() {
                return;
            }
            for frame in std::mem::take(&mut state.held) {
                self.append(state, &frame);
            }
        } else {
            self.append(state, frame);
        }
        if direction == Direction::Sent {
            self.flush(state);
        }
    }

    fn bytes(&self, _: &[u8]) {
        let mut state = self.state.lock();
        state.clock_due = state.journal.has_lost_the_time();
    }

    fn ready(&self) -> BoxFuture<'_, ()> {
        self.flush(&mut self.state.lock());
        Box::pin(async {
            while self.state.lock().journal.backlog() > MOST_UNWRITTEN {
                tokio::time::sleep(SAVE_INTERVAL).await;
            }
        })
    }
}

impl Observer for Recorder {
    fn notice(&self, text: &str) {
        match self.open_turn() {
            Some(_) => self.note(None, Note::Notice { text: journal::scrub(text, &self.secrets) }),
            None => self.tell_next_caller(text),
        }
    }

    fn agent_stderr(&self, bytes: &[u8]) {
        let mut state = self.state.lock();
        if state.stderr_room > 0 && state.journal.open_turn().is_some() {
            state.stderr_room = state.stderr_room.saturating_sub(bytes.len());
            drop(state);
            self.note(
                None,
                Note::Stderr {
                    text: journal::scrub(&String::from_utf8_lossy(bytes), &self.secrets),
                },
            );
        }
    }

    fn retrying(&self, retry: &Retry) {
        let cause = journal::scrub(&retry.cause, &self.secrets);
        self.note(None, Note::Retrying(Retry { cause, ..retry.clone() }));
    }
}
