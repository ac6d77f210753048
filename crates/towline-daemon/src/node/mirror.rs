//! Sending each shared session's history to the tower, from wherever the tower says that it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_client::Backoff;
use towline_model::credential::{agent_token, hash};
use towline_model::link::{self, LARGEST_EVENT, Mirror, Share};
use towline_model::{Batch, Cursor, Event, Failure, InvalidCursor, Note, Standing};
use towline_session::store::{Files, StoreError};
use towline_session::{Follower, Reader, Tie};

use super::{Link, RESCAN};

const FULL_BATCH: usize = 256 << 10;
/// Batches on their way at once, which is what bounds the memory.
const MOST_IN_FLIGHT: usize = 16;
const LONGEST_QUEUED_TEXT: usize = 4000;
/// How many events the note of what the tower has may fall behind.
const MARK_EVERY: u64 = 10_000;
const DELETED: &str = "earlier events were deleted on the node, as its journal grew past its limit";
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Mirrors {
    rounds: Mutex<HashMap<String, Arc<Rounds>>>,
    wanted: Notify,
    in_flight: Semaphore,
}

impl Default for Mirrors {
    fn default() -> Self {
        Self {
            rounds: Mutex::default(),
            wanted: Notify::new(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
        }
    }
}

/// Counts the times that a fresh standing was asked for, and that one reached the tower.
#[derive(Default)]
struct Rounds {
    asked: watch::Sender<u64>,
    done: watch::Sender<u64>,
    options_changed: AtomicBool,
}

impl Link {
    /// Keeps a task for each shared session. Never ends.
    pub(super) async fn mirror_all(self: &Arc<Self>, mut knocks: watch::Receiver<()>) {
        let (mut tasks, mut known) = (JoinSet::new(), std::collections::HashSet::new());
        loop {
            while let Some(Ok(id)) = tasks.try_join_next() {
                known.remove(&id);
                self.mirrors.rounds.lock().remove(&id);
            }
            for id in self.host.home.shared_ids() {
                if !known.contains(&id)
                    && let Ok(shared) = self.host.home.shared(&self.membership.id, &id)
                {
                    shared.map(|(files, tie)| {
                        tasks.spawn(Arc::clone(self).keep_mirroring(files, tie))
                    });
                    known.insert(id);
                }
            }
            tokio::select! {
                _ = timeout(RESCAN, knocks.changed()) => {}
                () = self.mirrors.wanted.notified() => {}
            }
        }
    }

    /// Waits a little for the tower to hear how the session stands now, or with `to_end` that it is over.
    pub(super) async fn flush(&self, id: &str, to_end: bool) {
        let rounds = self.rounds(id);
        rounds.asked.send_modify(|asked| *asked += 1);
        self.mirrors.wanted.notify_one();
        let goal = if to_end { u64::MAX } else { *rounds.asked.borrow() };
        let _ = timeout(FLUSH_PATIENCE, rounds.done.subscribe().wait_for(|done| *done >= goal))
            .await
            .map(drop);
    }

    pub(super) fn note_new_options(&self, id: &str) {
        self.rounds(id).options_changed.store(true, Ordering::Relaxed);
    }

    fn rounds(&self, id: &str) -> Arc<Rounds> {
        Arc::clone(self.mirrors.rounds.lock().entry(id.to_owned()).or_default())
    }

    async fn keep_mirroring(self: Arc<Self>, files: Files, tie: Tie) -> String {
        let (rounds, mut backoff, mut last_said) =
            (self.rounds(&tie.id), Backoff::up_to(5 * RESCAN), String::new());
        loop {
            match self.mirror(&files, &tie, &rounds).await {
                Ok(true) => break,
                Ok(false) => {}
                Err(failure) if failure.is_outage() || failure.message == last_said => {}
                Err(failure) => {
                    (self.report)(&format!("cannot mirror session {}: {failure}", files.id()));
                    last_said.clone_from(&failure.message);
                }
            }
            backoff.pause().await;
        }
        self.host.home.end_sharing(&tie.id);
        rounds.done.send_replace(u64::MAX);
        tie.id
    }

    /// Returns whether the session is over, and the tower has all of it. Otherwise it is to start afresh.
    async fn mirror(&self, files: &Files, tie: &Tie, rounds: &Rounds) -> Result<bool, Failure> {
        let mut sent = link::ask(&self.peer, &self.describe(files, tie).await?).await?;
        let (mut source, mut follower, mut asked) =
            (Source { files, reader: None }, Follower::new(files), rounds.asked.subscribe());
        let (mut stale, mut was_owned, mut marked, mut told) = (true, None, None, (None, false));
        let mut options = None;
        loop {
            let (round, owned, ending) =
                (*asked.borrow_and_update(), follower.is_owned(), follower.is_over());
            stale |=
                ending || round > *rounds.done.borrow() || was_owned.replace(owned) != Some(owned);
            options.take_if(|_| rounds.options_changed.swap(false, Ordering::Relaxed));
            // Before reading, so that it holds for the batch's end unless the batch says otherwise.
            let standing = if stale { Some(standing(files, &mut options).await?) } else { None };
            let slot = self.mirrors.in_flight.acquire().await;
            let (batch, Read { changes_standing, to_end }) = source.read(sent)?;
            // They are in the record, which is too large to read at every step.
            options.take_if(|_| {
                [r#""configOptions":"#, r#""currentModeId":"#, r#""agent_started""#]
                    .iter()
                    .any(|mark| batch.lines.contains(mark))
            });
            stale = changes_standing || options.is_none() || stale && !to_end;
            let (over, standing) =
                (ending && !stale, standing.filter(|now| told.0.as_ref() != Some(now)));
            if batch.end > sent || standing.is_some() || over || told.1 == stale {
                told = (standing.clone().or(told.0), !stale);
                let message =
                    Mirror { session: tie.id.clone(), batch, standing, settled: !stale, over };
                sent = link::ask(&self.peer, &message).await?;
                if sent != message.batch.end || over {
                    return Ok(sent == message.batch.end);
                }
            }
            drop(slot);
            rounds.done.send_replace(round);
            if marked.is_none_or(|marked| sent.sequence >= marked + MARK_EVERY) {
                files.mark_mirrored(tie, Some(*marked.insert(sent.sequence)))?;
            }
            if to_end && !stale {
                tokio::select! {
                    () = follower.changed() => {}
                    _ = asked.changed() => {}
                }
            }
        }
    }

    async fn describe(&self, files: &Files, tie: &Tie) -> Result<Share, Failure> {
        let head = files.head()?.unwrap_or_default();
        let (outfit, terminal) = (files.outfit()?, head.has_terminal());
        let agent = if outfit.custom {
            towline_model::runtime::CUSTOM.into()
        } else {
            self.host.agent_names()?(&head.agent_command)
        };
        Ok(Share {
            id: tie.id.clone(),
            record_id: files.id().into(),
            name: head.name,
            // A command line may hold a secret.
            agent: agent.split(' ').next().unwrap_or_default().into(),
            cwd: head.cwd.to_string_lossy().into(),
            domain: tie.domain.clone(),
            profile: outfit.profile.map(|profile| profile.name),
            terminal,
            supervised: files.standing().await?.supervised,
            agent_hash: hash(&agent_token(&self.tickets.secret, &tie.id)),
        })
    }
}

async fn standing(files: &Files, options: &mut Option<Value>) -> Result<Standing, Failure> {
    let mut standing = files.standing().await?;
    for prompt in &mut standing.queue {
        prompt.text = towline_model::text::cut(&prompt.text, LONGEST_QUEUED_TEXT).into_owned();
    }
    standing.options = match options {
        Some(known) => known.clone(),
        None => options.insert(files.options().await.into()).clone(),
    };
    Ok(standing)
}

struct Source<'a> {
    files: &'a Files,
    reader: Option<Reader>,
}

#[derive(Default)]
struct Read {
    changes_standing: bool,
    to_end: bool,
}

impl Source<'_> {
    /// The events that follow `sent`, which is where the last batch ended.
    fn read(&mut self, sent: Cursor) -> Result<(Batch, Read), Failure> {
        let (mut batch, mut read) = (Batch::after(sent), Read::default());
        let reader =
            match self.reader.take().map_or_else(|| Reader::after(self.files, Some(sent)), Ok) {
                Ok(reader) => self.reader.insert(reader),
                Err(StoreError::Cursor(InvalidCursor::Expired)) => {
                    let oldest = self.reader.insert(Reader::after(self.files, None)?);
                    batch.push_loss(oldest.cursor(), DELETED.into());
                    oldest
                }
                // A power cut took the journal's end, which the tower has.
                Err(StoreError::Cursor(InvalidCursor::Future)) => {
                    return Ok((batch, Read { to_end: true, ..read }));
                }
                Err(error) => return Err(error.into()),
            };
        while batch.lines.len() < FULL_BATCH && !read.to_end {
            match reader.next() {
                Ok(Some(Event::Message(frame))) if frame.bytes().len() > LARGEST_EVENT => {
                    batch.push_loss(
                        reader.cursor(),
                        format!(
                            "a message of {} MiB is only on the node",
                            frame.bytes().len() >> 20
                        ),
                    );
                }
                Ok(Some(event)) => {
                    read.changes_standing |= match &event {
                        Event::Message(_) => false,
                        Event::Aside(aside) => {
                            !matches!(aside.note, Note::Clock | Note::Stderr { .. })
                        }
                        Event::TurnStarted | Event::TurnResult(_) => true,
                    };
                    batch.push(reader.cursor(), reader.request_id(), &event);
                }
                Ok(None) => read.to_end = true,
                Err(damage @ StoreError::Corrupt { .. }) => {
                    batch.push_loss(reader.cursor(), damage.to_string())
                }
                Err(StoreError::Gap { missing, .. }) => {
                    let end = Cursor { sequence: reader.cursor().sequence + missing, asides: 0 };
                    batch.push_loss(end, DELETED.into());
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok((batch, read))
    }
}
