//! The lines that `acp-spawn` adds to the child's.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use serde_json::{Value, json};
use towline_acp::wire::{BoxFuture, Outbox, Tap};
use towline_process::SpawnError;

use super::Run;
use super::verdict::{Cut, Problem, Verdict};

pub(super) struct Output {
    pub(super) stdout: Outbox,
    run_id: String,
    parent_run_id: Option<String>,
    spawn_id: String,
    started: Instant,
    mid_line: AtomicBool,
    passed: AtomicUsize,
}

impl Output {
    pub(super) fn new(stdout: Outbox) -> Self {
        let id = |kind: &str, serial: u32| {
            let now = jiff::Timestamp::now().as_nanosecond();
            format!("{kind}-{:08x}-{now:032x}-{serial:08x}", std::process::id())
        };
        Self {
            stdout,
            run_id: id("run", 1),
            parent_run_id: std::env::var("RUN_ID").ok().filter(|id| !id.is_empty()),
            spawn_id: id("spawn", 2),
            started: Instant::now(),
            mid_line: AtomicBool::new(false),
            passed: AtomicUsize::new(0),
        }
    }

    /// What the child is told of its place among runs.
    pub(super) fn variables(&self) -> [(&'static str, &str); 3] {
        let parent = self.parent_run_id.as_deref().unwrap_or_default();
        [("RUN_ID", &self.run_id), ("PARENT_RUN_ID", parent), ("SPAWN_ID", &self.spawn_id)]
    }

    /// How many of the child's bytes have come through.
    pub(super) fn passed(&self) -> usize {
        self.passed.load(Ordering::Relaxed)
    }

    pub(super) fn started(&self, run: &Run, pid: u32) {
        let data = json!({
            "spawn_id": self.spawn_id,
            "agent": run.command[0],
            "command": run.command,
            "cwd": run.directory().to_string_lossy(),
            "timeout_ms": run.timeout_ms,
            "pid": pid,
        });
        self.event("spawn_started", data);
    }

    pub(super) fn finished(&self, run: &Run, verdict: &Verdict) {
        let (spawn_id, run_id) = (&self.spawn_id, &self.run_id);
        let duration_ms = self.started.elapsed().as_millis() as u64;
        let Some(reason) = self.reason(run, verdict) else {
            let summary = format!("agent '{}' completed successfully", run.command[0]);
            let result =
                json!({"status": "success", "summary": summary, "run_id": run_id, "exit_code": 0});
            let mut data = json!({"spawn_id": spawn_id, "duration_ms": duration_ms, "exit_code": 0, "result": result});
            if verdict.exit.is_none() {
                data["stopped"] = true.into();
            }
            return self.event("spawn_completed", data);
        };
        let exit_code = verdict.exit.and_then(|exit| exit.code);
        let mut result =
            json!({"status": "failed", "summary": reason, "run_id": run_id, "error": reason});
        if let Some(code) = exit_code {
            result["exit_code"] = code.into();
        }
        let data = json!({
            "spawn_id": spawn_id,
            "duration_ms": duration_ms,
            "reason": reason,
            "exit_code": exit_code,
            "result": result,
        });
        self.event("spawn_failed", data);
    }

    /// Why the run failed, if it did.
    pub(super) fn reason(&self, run: &Run, verdict: &Verdict) -> Option<String> {
        let agent = &run.command[0];
        Some(match verdict.problem.as_ref()? {
            Problem::NotStarted(
                error @ (SpawnError::NoDirectory(_) | SpawnError::NotADirectory(_)),
            ) => error.to_string(),
            Problem::NotStarted(error) => {
                format!("failed to spawn child process '{agent}': {error}")
            }
            Problem::Cut(Cut::Timeout(ms)) => format!("child process timed out after {ms}ms"),
            Problem::Cut(Cut::Signal(signal)) => format!("received {}", signal.name()),
            Problem::Cut(Cut::Unprintable(error)) => format!("failed to write to stdout: {error}"),
            Problem::Protocol(reason) | Problem::Permissions(reason) => reason.clone(),
            Problem::Exit => {
                let ending = match verdict.exit.and_then(|exit| exit.code) {
                    Some(code) => format!("exited with code {code}"),
                    None => "terminated without an exit code".to_owned(),
                };
                format!(
                    "child agent '{agent}' {ending} (run_id={}, spawn_id={})",
                    self.run_id, self.spawn_id
                )
            }
        })
    }

    fn event(&self, name: &str, data: Value) {
        let mut event = json!({"run_id": self.run_id});
        if let Some(parent) = &self.parent_run_id {
            event["parent_run_id"] = parent.as_str().into();
        }
        event["timestamp"] = jiff::Timestamp::now().to_string().into();
        event["event"] = name.into();
        event["data"] = data;
        let fresh_line = if self.mid_line.swap(false, Ordering::Relaxed) { "\n" } else { "" };
        self.stdout.push(format!("{fresh_line}{event}\n").as_bytes());
    }
}

impl Tap for Output {
    fn bytes(&self, bytes: &[u8]) {
        if let Some(last) = bytes.last() {
            self.mid_line.store(*last != b'\n', Ordering::Relaxed);
            self.passed.fetch_add(bytes.len(), Ordering::Relaxed);
            self.stdout.push(bytes);
        }
    }

    fn ready(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.stdout.room())
    }
}
