//! What the client knows of a session, and how an update changes it. No I/O.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::mailbox::Mailbox;
use super::{Blocker, Error, Outcome, Settings};
use crate::json::Json;
use crate::permission::Verdict;
use crate::{Cost, Mode, Permissions, Question, ToolCall, ToolCalls, Update, Usage, chunk_text};

/// Reading pauses while a turn's consumer is this far behind.
const CONSUMER_LAG: usize = 256 << 10;
/// If reading may not pause, the turn fails at this.
pub(super) const MOST_UNREAD: usize = 128 << 20;

pub(super) struct SessionState {
    pub(super) id: OnceLock<Arc<str>>,
    pub(super) cwd: PathBuf,
    pub(super) inner: Mutex<SessionInner>,
    pub(super) idle_update: Notify,
}

pub(super) struct SessionInner {
    pub(super) settings: Settings,
    /// The agent's mode, if the user chose it.
    pub(super) chosen_mode: Option<String>,
    /// In place of the client's.
    pub(super) permissions: Option<Permissions>,
    pub(super) tools: ToolCalls<CallNote>,
    pub(super) turn: Option<Arc<TurnState>>,
    /// Starts once `turn`, which is cancelled, has ended.
    pub(super) next_turn: Option<Arc<TurnState>>,
    pub(super) idle: Mailbox,
    idle_limit: usize,
    pub(super) last_heard: Instant,
}

impl SessionInner {
    /// Makes the next turn, if there is one, the running one.
    pub(super) fn advance(&mut self) {
        self.turn = self.next_turn.take();
        if let Some(turn) = &self.turn {
            // Agents number their tool calls afresh in each turn.
            self.tools = ToolCalls::default();
            turn.may_start.notify_one();
        }
    }
}

#[derive(Default)]
pub(super) struct CallNote {
    /// Approved, or already reported as not.
    pub(super) accounted_for: bool,
}

impl SessionState {
    pub(super) fn new(cwd: PathBuf, chosen_mode: Option<String>, idle_limit: usize) -> Self {
        let inner = SessionInner {
            settings: Settings::default(),
            chosen_mode,
            permissions: None,
            tools: ToolCalls::default(),
            turn: None,
            next_turn: None,
            idle: Mailbox::default(),
            idle_limit,
            last_heard: Instant::now(),
        };
        Self { id: OnceLock::new(), cwd, inner: Mutex::new(inner), idle_update: Notify::new() }
    }

    pub(super) fn id(&self) -> Arc<str> {
        self.id.get().cloned().unwrap_or_default()
    }

    pub(super) fn permissions_or(&self, of_client: &Permissions) -> Permissions {
        self.inner.lock().permissions.as_ref().unwrap_or(of_client).clone()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.inner.lock().turn.is_some()
    }

    pub(super) fn apply(
        &self,
        update: Json<'_>,
        size: usize,
        arrived: Instant,
    ) -> Option<Arc<TurnState>> {
        let inner = &mut *self.inner.lock();
        inner.last_heard = arrived;
        let kind = update.get("sessionUpdate");
        let mut call = None;
        if kind.is("tool_call") || kind.is("tool_call_update") {
            call = Some(inner.tools.apply(update));
        } else if !kind.is("agent_message_chunk") {
            inner.settings.apply_update(update);
        }
        let typed = |call: Option<(&ToolCall, _)>| match call {
            Some((call, _)) => (Update::ToolCall(Box::new(call.clone())), size.max(call.size())),
            None => (Update::read(update), size),
        };

        let Some(turn) = &inner.turn else {
            if inner.idle_limit > 0 {
                let (update, size) = typed(call);
                inner.idle.push(update, size);
                while inner.idle.bytes() > inner.idle_limit && inner.idle.pop().is_some() {}
                self.idle_update.notify_waiters();
            }
            return None;
        };
        let mut progress = turn.progress.lock();
        progress.outcome.acted = true;
        match &mut call {
            Some((call, note)) => progress.note_call(call, note, &turn.permissions),
            None => progress.note_update(kind, update),
        }
        if !progress.streaming {
            return None;
        }
        let (update, size) = typed(call);
        turn.post(&mut progress, update, size).then(|| Arc::clone(turn))
    }
}

/// One turn, as seen by its engine, its consumer and the reading task.
pub(super) struct TurnState {
    pub(super) permissions: Permissions,
    pub(super) progress: Mutex<Progress>,
    /// There is an update to take, or the turn has ended.
    pub(super) changed: Notify,
    pub(super) drained: Notify,
    pub(super) may_start: Notify,
    pub(super) cancel: CancellationToken,
    /// A child of `cancel`, also cancelled when the turn ends. Closes open questions.
    pub(super) over: CancellationToken,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) outcome: Outcome,
    pub(super) keeps_text: bool,
    pub(super) streaming: bool,
    /// Its consumer has asked for an update.
    pub(super) being_read: bool,
    pub(super) mailbox: Mailbox,
    pub(super) overrun: bool,
    pub(super) has_text: bool,
    pub(super) open_calls: HashSet<Arc<str>>,
    /// Files of approved edits, which some agents go on to write through the client.
    pub(super) approved_paths: HashSet<PathBuf>,
    pub(super) questions_open: usize,
    pub(super) blocker: Option<Blocker>,
    pub(super) replied: bool,
    /// Text or a tool update came after the reply.
    pub(super) late: bool,
    pub(super) end: Option<Result<(), Error>>,
}

impl TurnState {
    pub(super) fn new(permissions: Permissions, keeps_text: bool, streaming: bool) -> Self {
        let cancel = CancellationToken::new();
        let outcome = Outcome { empty: true, ..Outcome::default() };
        Self {
            permissions,
            progress: Mutex::new(Progress {
                outcome,
                keeps_text,
                streaming,
                ..Progress::default()
            }),
            changed: Notify::new(),
            drained: Notify::new(),
            may_start: Notify::new(),
            over: cancel.child_token(),
            cancel,
        }
    }

    /// Returns whether the consumer is too far behind.
    pub(super) fn post(&self, progress: &mut Progress, update: Update, size: usize) -> bool {
        if progress.mailbox.bytes() > MOST_UNREAD {
            (progress.overrun, progress.streaming) = (true, false);
            self.cancel.cancel();
            return false;
        }
        if progress.mailbox.bytes() == 0 {
            self.changed.notify_one();
        }
        progress.mailbox.push(update, size);
        progress.mailbox.bytes() > CONSUMER_LAG
    }

    pub(super) async fn room(&self) {
        while self.progress.lock().mailbox.bytes() > 0 {
            self.drained.notified().await;
        }
    }
}

impl Progress {
    fn note_update(&mut self, kind: Json<'_>, update: Json<'_>) {
        if kind.is("agent_message_chunk") {
            if self.has_text && !self.keeps_text && !self.replied {
                return;
            }
            let text = chunk_text(update);
            if self.keeps_text {
                text.push_to(&mut self.outcome.text);
            }
            if !text.is("") {
                (self.has_text, self.outcome.empty) = (true, false);
                self.late |= self.replied;
            }
        } else if kind.is("agent_thought_chunk") || kind.is("plan") {
            self.outcome.empty = false;
        } else if kind.is("usage_update") {
            self.outcome.usage = Usage::find(update).or(self.outcome.usage);
            self.outcome.cost = Cost::find(update).or(self.outcome.cost.take());
        }
    }

    fn note_call(&mut self, call: &ToolCall, note: &mut CallNote, permissions: &Permissions) {
        self.outcome.empty = false;
        self.late |= self.replied;
        if call.is_finished() {
            self.open_calls.remove(&call.id);
        } else {
            self.open_calls.insert(Arc::clone(&call.id));
        }
        if permissions.mode() != Mode::DenyAll
            || note.accounted_for
            || call.raw_status.as_deref() != Some("completed")
        {
            return;
        }
        let question = Question::new(Arc::default(), call.clone(), Json::default());
        let has_diff = call.raw_content.json().items().any(|item| item.get("type").is("diff"));
        if (matches!(question.kind(), "edit" | "delete" | "move") || has_diff)
            && permissions.verdict(&question) != Verdict::Approve
        {
            note.accounted_for = true;
            self.outcome.unapproved_edits.push(call.label().to_owned());
        }
    }
}
