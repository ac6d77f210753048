//! The user's command that is told when a session needs a person or a turn ends.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_process::ProcessTree;

use super::recorder::Recorder;
use crate::{Observer, now};

const MOST_RUNNING: usize = 8;
const MOST_PENDING: usize = 1024;
/// Long enough for one that waits for a person's reply and passes it on.
const LONGEST_RUN: Duration = Duration::from_secs(600);
const FAREWELL: Duration = Duration::from_secs(5);

pub(super) struct Hook {
    argv: Vec<String>,
    cwd: PathBuf,
    recorder: Arc<Recorder>,
    slots: Semaphore,
    pids: Mutex<HashSet<u32>>,
    runs: Mutex<JoinSet<()>>,
}

impl Hook {
    /// With an empty `argv` it does nothing.
    pub(super) fn new(argv: Vec<String>, recorder: &Arc<Recorder>) -> Arc<Self> {
        Arc::new(Self {
            argv,
            cwd: recorder.read(|record| record.head.cwd.clone()),
            recorder: Arc::clone(recorder),
            slots: Semaphore::new(MOST_RUNNING),
            pids: Mutex::default(),
            runs: Mutex::default(),
        })
    }

    /// Whether this child of ours is the user's command, and so not the agent.
    pub(super) fn is_running_as(&self, pid: u32) -> bool {
        self.pids.lock().contains(&pid)
    }

    /// Runs the command for `event`, and does not wait for it.
    pub(super) fn tell(self: &Arc<Self>, event: &str, details: impl FnOnce() -> Value) {
        let mut runs = self.runs.lock();
        while runs.try_join_next().is_some() {}
        if self.argv.is_empty() || runs.len() >= MOST_PENDING {
            return;
        }
        let mut message = self.recorder.read(|record| {
            let head = &record.head;
            json!({"event": event, "time": now(), "session": head.acpx_record_id, "name": head.name, "cwd": head.cwd.to_string_lossy()})
        });
        if let (Some(message), Value::Object(details)) = (message.as_object_mut(), details()) {
            message.extend(details);
        }
        let hook = Arc::clone(self);
        runs.spawn(async move {
            let _slot = hook.slots.acquire().await;
            if let Err(problem) = hook.run(&message).await {
                hook.recorder.notice(&format!("notifyCommand `{}` {problem}", hook.argv[0]));
            }
        });
    }

    async fn run(&self, message: &Value) -> Result<(), String> {
        let mut command = towline_process::command(&self.argv[0]);
        command.args(&self.argv[1..]).current_dir(&self.cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (tree, pipes) =
            ProcessTree::spawn(command).map_err(|e| format!("did not start: {e}"))?;
        self.pids.lock().insert(tree.pid());
        let running = async {
            // It need not read what it is told.
            if let Some(mut stdin) = pipes.stdin {
                let _ = stdin.write_all(format!("{message}\n").as_bytes()).await;
            }
            tree.exited().await
        };
        let exit = timeout(LONGEST_RUN, running).await;
        tree.stop(Duration::from_secs(1)).await;
        self.pids.lock().remove(&tree.pid());
        match exit {
            Ok(exit) if exit.success() => Ok(()),
            Ok(exit) => Err(format!("failed ({exit})")),
            Err(_) => Err(format!("was stopped after {} s", LONGEST_RUN.as_secs())),
        }
    }

    /// Gives the commands that are still running a moment to finish.
    pub(super) async fn finish(&self) {
        let runs = std::mem::take(&mut *self.runs.lock());
        let _ = timeout(FAREWELL, runs.join_all()).await;
    }
}
