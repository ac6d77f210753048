//! The owner: the one process that holds a live session's agent and writes its files.
//!
//! - A prompt is on disk before it is acknowledged, and runs once or is reported.
//! - A turn that a crash cut short is marked "outcome unknown", and is never sent again.
//! - No client can hold up a turn, and no client's leaving ends one.
//!
//! A pure state machine decides; the shell around it does the I/O.

mod acp;
mod birth;
pub(crate) mod connect;
mod feed;
mod hook;
mod inbox;
mod machine;
pub(crate) mod protocol;
pub(crate) mod recorder;
mod requests;
mod restarts;
mod serve;
mod shell;
pub(crate) mod stored_queue;
mod work;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

pub use birth::Birth;
use birth::Midwife;
use machine::Input;
pub use protocol::{Changed, Job, OwnerSpec, Setting};
use recorder::Recorder;
use serde::{Deserialize, Serialize};
use serve::Lobby;
use shell::{Done, Shell};
use stored_queue::StoredQueue;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use towline_model::{Code, Failure};
use towline_process::Interrupts;
use towline_process::local::{self, Listener};

use crate::launch::Launch;
use crate::lease::{HEARTBEAT, Ownership};
use crate::store::{At, Store};

const MOST_CLIENTS: usize = 512;
/// For clients to take their last answers.
const FAREWELL: Duration = Duration::from_secs(1);

/// The one line that a new owner writes to its stdout.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Started {
    Ready,
    /// It has made the session with this record id, and has this to tell.
    Created(String, Vec<String>),
    /// Another Towline process has the session.
    Busy,
    Failed(Failure),
}

/// Is the owner described on stdin, until it retires. The program that calls this should hold a
/// [`Guard`](towline_process::Guard), so that its agent cannot outlive it.
pub async fn run() -> Result<(), Failure> {
    let (owner, started) = match Owner::start().await {
        Ok(Some(owner)) if owner.shell.spec.birth.is_some() => {
            let made =
                Started::Created(owner.shell.spec.record_id.clone(), owner.recorder.take_notices());
            (Some(owner), made)
        }
        Ok(Some(owner)) => (Some(owner), Started::Ready),
        Ok(None) => (None, Started::Busy),
        Err(failure) => (None, Started::Failed(failure)),
    };
    // Whoever started us may be gone already, and there may be waiting prompts all the same.
    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(started));
    match owner {
        Some(owner) => owner.serve().await,
        None => Ok(()),
    }
}

struct Owner {
    shell: Shell,
    recorder: Arc<Recorder>,
    listener: Listener,
    interrupts: Interrupts,
}

impl Owner {
    async fn start() -> Result<Option<Self>, Failure> {
        let mut interrupts = Interrupts::catch().map_err(Failure::runtime)?;
        let mut spec: OwnerSpec =
            serde_json::from_reader(std::io::stdin().lock()).map_err(Failure::runtime)?;
        let midwife = Arc::<Midwife>::default();
        let (files, born) = match &spec.birth {
            None => (Store::new(&spec.setup.home).files(&spec.record_id), None),
            Some(birth) => tokio::select! {
                made = midwife.deliver(&spec, birth) => made.map(|(files, agent)| (files, Some(agent)))?,
                _ = interrupts.next() => return Err(protocol::leaving()),
            },
        };
        files.id().clone_into(&mut spec.record_id);
        spec.setup.outfit = files.outfit()?;
        let Some(ownership) = Ownership::take(&files).await? else { return Ok(None) };
        if files.head()?.is_none_or(|head| head.closed) {
            return Err(Failure::new(
                Code::NoSession,
                format_args!("Session {} is closed", files.id()),
            ));
        }
        let (queue, stored, notices) = StoredQueue::open(&files)?;
        let ids: Vec<String> = stored.iter().map(|stored| stored.job.request_id.clone()).collect();
        let recorder = Arc::new(Recorder::open(&files, &ids, spec.setup.secrets())?);
        notices.iter().for_each(|notice| recorder.tell_next_caller(notice));
        let socket = files.socket();
        std::fs::remove_file(&socket).if_present(&socket)?;
        let listener = local::listen(&socket).at(&socket)?;
        let launch = match &spec.birth {
            _ if spec.transient => None,
            Some(birth) => birth.supervised.then(|| Launch::capture(&spec, birth.job.clone())),
            None => files.launch()?.map(Launch::revived),
        };
        let mut shell = Shell::new(spec, ownership, Arc::clone(&recorder), queue, stored);
        launch.map(|launch| shell.supervise(launch)).transpose()?;
        if let Some(agent) = born {
            midwife.hand_over(&recorder);
            connect::note_agent(&recorder, &agent.session, false)?;
            shell.machine.expect_agent();
            shell.finished(Done::Connect(Ok(agent)));
            if shell.spec.transient {
                shell.feed(Input::Shutdown);
            }
        }
        Ok(Some(Self { shell, recorder, listener, interrupts }))
    }

    async fn serve(self) -> Result<(), Failure> {
        let Self { mut shell, recorder, listener, mut interrupts } = self;
        let (requests, mut inbox) = mpsc::channel(64);
        let (mut clients, leaving) = (JoinSet::new(), CancellationToken::new());
        let hook = Arc::clone(&shell.hook);
        let lobby = Arc::new(Lobby {
            recorder: Arc::clone(&recorder),
            inbox: Arc::clone(&shell.inbox),
            hook: Arc::clone(&hook),
            requests,
        });
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut saving = std::pin::pin!(recorder.keep_saving());
        let mut advanced = recorder.subscribe();

        shell.feed(Input::Tick);
        let close = loop {
            if let Some(close) = shell.retired {
                break close;
            }
            let deadline = shell.machine.deadline().map(Instant::from_std);
            tokio::select! {
                biased;
                _ = interrupts.next() => shell.feed(Input::Shutdown),
                Some(done) = shell.tasks.join_next() => shell.finished(done.map_err(Failure::runtime)?),
                Some(request) = inbox.recv() => shell.request(request),
                Some(_) = clients.join_next() => {}
                accepted = listener.accept(), if clients.len() < MOST_CLIENTS => match accepted {
                    Ok((stream, _)) => drop(clients.spawn(serve::client(stream, Arc::clone(&lobby), leaving.clone()))),
                    // Out of descriptors, most likely, which trying again at once would not cure.
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                },
                _ = heartbeat.tick() => {
                    if !shell.ownership.beat(shell.machine.waiting()).await {
                        shell.feed(Input::Shutdown);
                    }
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => shell.feed(Input::Tick),
                () = &mut saving => {}
                Ok(()) = advanced.changed() => {
                    let failure = advanced.borrow_and_update().clone();
                    failure.iter().for_each(|failure| shell.cannot_record(failure));
                }
            }
        };

        drop((listener, inbox));
        let _ = std::fs::remove_file(recorder.files().socket());
        shell.dismiss_callers();
        // If the record was deleted meanwhile, saving would bring it back.
        let saved = match recorder.files().record().exists() {
            true => recorder
                .edit(|record| {
                    if close {
                        record.close()
                    }
                })
                .map_err(Failure::from),
            false => Ok(()),
        };
        if close && saved.is_ok() {
            recorder.files().end_supervision();
        }
        // The commands may yet write to the files, which takes owning them.
        hook.finish().await;
        let closers = std::mem::take(&mut shell.closers);
        drop(shell);
        for closer in closers {
            let _ = closer.send(saved.clone());
        }
        leaving.cancel();
        let _ = timeout(FAREWELL, async { while clients.join_next().await.is_some() {} }).await;
        saved
    }
}
