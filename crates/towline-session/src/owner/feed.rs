//! Sends one client of an owner's socket the session's events, as fast as it reads them.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use towline_acp::STEERING;
use towline_model::{Cursor, Event, Failure, Note, Report, Updates};

use super::protocol;
use super::serve::Caller;
use crate::journal::Reader;
use crate::store::StoreError;

/// How events are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Each as `_towline/event`.
    Events,
    /// The conversation as `session/update`.
    Updates,
    /// The same, and the end of each turn that the client has no request open for.
    UpdatesAndEnds,
}

#[derive(Default)]
pub(super) struct Feed {
    state: Mutex<State>,
    started: Notify,
}

#[derive(Default)]
struct State {
    /// Handed to [`Feed::run`] once.
    start: Option<Start>,
    running: bool,
    /// This client's prompts, answered once their updates have been sent.
    prompts: HashMap<String, oneshot::Sender<Report>>,
}

struct Start {
    reader: Reader,
    form: Form,
    /// Dropped once all that had happened by this sequence number has been sent.
    backlog: Option<(u64, oneshot::Sender<()>)>,
}

impl Feed {
    /// `None` if it is running already. Otherwise a future that ends when `reader` has reached
    /// the journal event `end`.
    pub(super) fn start(
        &self,
        reader: Reader,
        form: Form,
        end: u64,
    ) -> Option<oneshot::Receiver<()>> {
        let mut state = self.state.lock();
        let (caught_up, waiting) = oneshot::channel();
        (!std::mem::replace(&mut state.running, true)).then(|| {
            state.start = Some(Start { reader, form, backlog: Some((end, caught_up)) });
            self.started.notify_one();
            waiting
        })
    }

    /// The report of the client's prompt `id`, to come after its updates.
    pub(super) fn expect(&self, id: &str) -> oneshot::Receiver<Report> {
        let (waiting, ended) = oneshot::channel();
        self.state.lock().prompts.insert(id.to_owned(), waiting);
        ended
    }

    pub(super) fn forget(&self, id: &str) {
        self.state.lock().prompts.remove(id);
    }

    pub(super) fn own_prompts(&self) -> Vec<String> {
        self.state.lock().prompts.keys().cloned().collect()
    }

    /// Ends once the owner is leaving and all has been sent.
    pub(super) async fn run(&self, caller: &Caller, leaving: &CancellationToken) {
        let mut advanced = caller.recorder.subscribe();
        leaving.run_until_cancelled(self.started.notified()).await;
        let Some(Start { mut reader, form, mut backlog }) = self.state.lock().start.take() else {
            return;
        };
        let updates = Updates::new(&caller.peer, caller.recorder.files().id());
        loop {
            let (last_round, before) = (leaving.is_cancelled(), reader.cursor());
            backlog.take_if(|(end, _)| before.sequence >= *end);
            match reader.next() {
                Ok(Some(event)) => {
                    tokio::task::coop::consume_budget().await;
                    caller.peer.room().await;
                    self.send(caller, &updates, form, &reader, before, &event);
                }
                Ok(None) if last_round => break,
                Ok(None) => {
                    backlog = None;
                    leaving.run_until_cancelled(advanced.changed()).await;
                }
                Err(error) => {
                    let fatal = matches!(error, StoreError::Io { .. });
                    let _ = caller
                        .peer
                        .notify(protocol::DROPPED, json!({"failure": Failure::from(error)}));
                    if fatal {
                        break;
                    }
                }
            }
        }
        self.state.lock().prompts.clear();
    }

    fn send(
        &self,
        caller: &Caller,
        updates: &Updates<'_>,
        form: Form,
        reader: &Reader,
        before: Cursor,
        event: &Event,
    ) {
        let (peer, id) = (&caller.peer, caller.recorder.files().id());
        let is_mine =
            || reader.request_id().is_some_and(|turn| self.state.lock().prompts.contains_key(turn));
        match event {
            _ if form == Form::Events => {
                let _ = peer.notify(
                    protocol::EVENT,
                    event.view(&reader.cursor().encode(id), reader.request_id()),
                );
            }
            Event::Message(frame) if frame.is("session/update") => {
                let update = frame.params().get("update").present();
                update.inspect(|update| updates.send(reader.cursor(), update.raw()));
            }
            Event::Message(frame)
                if frame.is(STEERING) || frame.is("session/prompt") && !is_mine() =>
            {
                updates.echo(frame, before, reader.cursor());
            }
            _ => {}
        }
        let Event::Aside(aside) = event else { return };
        let (Note::Ended { report, .. }, Some(turn)) = (&aside.note, &aside.request_id) else {
            return;
        };
        match self.state.lock().prompts.remove(turn) {
            Some(waiting) => drop(waiting.send(report.clone())),
            None if form == Form::UpdatesAndEnds => updates.end_turn(reader.cursor(), turn, report),
            None => {}
        }
    }
}
