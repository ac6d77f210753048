//! A run's bundle. The trace is appended at once. The projections are rewritten less often the longer
//! that takes, so a run's cost is linear in its steps.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_acp::json::JsonBuf;
use towline_acp::wire::{Direction, Frame};
use towline_process::create_private_folder;
use towline_session::store::Record;
use towline_session::write_private;

use crate::ledger::open_log;
use crate::state::{Artifact, Binding, Live, State};
use crate::{Result, failed_at, now, sha256};

pub(crate) const RUN: &str = "projections/run.json";
pub(crate) const LIVE: &str = "projections/live.json";
const STEPS: &str = "projections/steps.json";
const TRACE: &str = "trace.ndjson";
const SHORTEST_LAG: Duration = Duration::from_millis(40);
/// The projections take at most one part in this many of a run's time.
const THRIFT: u32 = 25;

pub(crate) struct Bundle {
    pub(crate) folder: PathBuf,
    run_id: String,
    trace: File,
    events: u64,
    /// The manifest's entries.
    sessions: IndexMap<String, Value>,
    /// The last event of each session.
    session_ends: HashMap<String, u64>,
    lag: Duration,
    /// When the projections are next to be written, if they are behind.
    pub(crate) due: Option<Instant>,
}

/// What an event of the trace is about.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subject<'a> {
    pub(crate) node_id: Option<&'a str>,
    pub(crate) attempt_id: Option<&'a str>,
    pub(crate) session_id: Option<&'a str>,
}

pub(crate) enum Content<'a> {
    Text(&'a str),
    Json(&'a JsonBuf),
}

/// One session's `events.ndjson`, for one turn.
pub(crate) struct WireLog {
    file: BufWriter<File>,
    path: PathBuf,
    pub(crate) first: u64,
    pub(crate) last: u64,
    failure: Option<std::io::Error>,
}

fn indented(value: &JsonBuf) -> Vec<u8> {
    let mut text = Vec::new();
    value.json().write_indented(0, &mut text);
    text.push(b'\n');
    text
}

fn session_file(id: &str, name: &str) -> String {
    format!("sessions/{id}/{name}")
}

impl Bundle {
    /// Makes it, or carries on the one that is there.
    pub(crate) fn open(folder: PathBuf, run_id: &str) -> Result<Self> {
        for part in ["artifacts", "projections", "sessions"] {
            create_private_folder(&folder.join(part)).map_err(|error| failed_at(&folder, error))?;
        }
        let (trace, earlier) = open_log(&folder.join(TRACE))?;
        let (events, (sessions, session_ends, due)) =
            (earlier.lines().count() as u64, Default::default());
        Ok(Self {
            folder,
            run_id: run_id.into(),
            trace,
            events,
            sessions,
            session_ends,
            lag: SHORTEST_LAG,
            due,
        })
    }

    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.folder.join(name);
        write_private(&path, &indented(&JsonBuf::of(value)))
            .map_err(|error| failed_at(&path, error))
    }

    /// `kind` starts with its scope.
    pub(crate) fn trace(
        &mut self,
        kind: &str,
        subject: Subject<'_>,
        payload: impl Serialize,
    ) -> Result<()> {
        self.append(kind, subject, None, payload)
    }

    fn append<T: Serialize>(
        &mut self,
        kind: &str,
        subject: Subject<'_>,
        artifact: Option<&Artifact>,
        payload: T,
    ) -> Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Event<'a, T> {
            seq: u64,
            at: String,
            run_id: &'a str,
            scope: &'a str,
            r#type: &'a str,
            #[serde(flatten)]
            subject: Subject<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            artifact: Option<&'a Artifact>,
            payload: T,
        }
        let (seq, scope) = (self.events + 1, kind.split('_').next().unwrap_or(kind));
        let event = Event {
            seq,
            at: now(),
            run_id: &self.run_id,
            scope,
            r#type: kind,
            subject,
            artifact,
            payload,
        };
        crate::ledger::append(&mut self.trace, &event)
            .map_err(|error| failed_at(&self.folder.join(TRACE), error))?;
        self.events = seq;
        Ok(())
    }

    /// With a `subject`, the trace tells of it.
    pub(crate) fn artifact(
        &mut self,
        content: Content<'_>,
        subject: Option<Subject<'_>>,
    ) -> Result<Box<Artifact>> {
        let (bytes, media_type, ending): (std::borrow::Cow<'_, [u8]>, _, _) = match content {
            Content::Text(text) => (text.as_bytes().into(), "text/plain", "txt"),
            Content::Json(json) => (indented(json).into(), "application/json", "json"),
        };
        let sha256 = sha256(&bytes);
        let name = format!("artifacts/sha256-{sha256}.{ending}");
        let path = self.folder.join(&name);
        if !path.exists() {
            write_private(&path, &bytes).map_err(|error| failed_at(&path, error))?;
        }
        let artifact =
            Artifact { path: name, media_type: media_type.into(), bytes: bytes.len(), sha256 };
        if let Some(subject) = subject {
            self.append(
                "artifact_written",
                subject,
                Some(&artifact),
                json!({"artifact": artifact}),
            )?;
        }
        Ok(artifact.into())
    }

    /// Returns whether they were up to date until now.
    pub(crate) fn outdate_projections(&mut self) -> bool {
        let fresh = self.due.is_none();
        self.due.get_or_insert_with(|| Instant::now() + self.lag);
        fresh
    }

    pub(crate) fn project(&mut self, state: &State) -> Result<()> {
        let (start, live) = (Instant::now(), &state.live);
        self.due = None;
        let mut manifest = json!({
            "schema": "acpx.flow-run-bundle.v1",
            "runId": live.run_id,
            "flowName": live.flow_name,
            "runTitle": live.run_title,
            "flowPath": live.flow_path.to_string_lossy(),
            "startedAt": live.started_at,
            "finishedAt": live.finished_at,
            "status": live.status,
            "traceSchema": "acpx.flow-trace-event.v1",
            "paths": {
                "flow": "flow.json",
                "trace": TRACE,
                "runProjection": RUN,
                "liveProjection": LIVE,
                "stepsProjection": STEPS,
                "sessionsDir": "sessions",
                "artifactsDir": "artifacts",
            },
            "sessions": self.sessions.values().collect::<Vec<_>>(),
        });
        manifest
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        // The small ones last, so that whoever sees a status in them finds the steps that led to it.
        self.write(STEPS, &state.steps)?;
        self.write(RUN, state)?;
        self.project_live(state)?;
        self.write("manifest.json", &manifest)?;
        self.lag = (start.elapsed() * THRIFT).max(SHORTEST_LAG);
        Ok(())
    }

    pub(crate) fn project_live(&self, state: &State) -> Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Projection<'a> {
            #[serde(flatten)]
            live: &'a Live,
            session_bindings: &'a IndexMap<String, Binding>,
        }
        self.write(
            LIVE,
            &Projection { live: &state.live, session_bindings: &state.session_bindings },
        )
    }

    /// Lists a session in the manifest, and returns whether it is new.
    pub(crate) fn list_session(&mut self, Binding { bundle_id: id, handle, .. }: &Binding) -> bool {
        let [binding, record, events] =
            ["binding.json", "record.json", "events.ndjson"].map(|name| session_file(id, name));
        let entry = json!({"id": id, "handle": handle, "bindingPath": binding, "recordPath": record, "eventsPath": events});
        self.sessions.insert(id.clone(), entry).is_none()
    }

    pub(crate) fn save_session(&mut self, binding: &Binding, record: &Record) -> Result<()> {
        let id = &binding.bundle_id;
        let mut view: Value =
            serde_json::from_str(&record.view()).map_err(|error| failed_at(&self.folder, error))?;
        view["lastSeq"] = self.session_ends.get(id).copied().unwrap_or(0).into();
        let log = &mut view["eventLog"];
        (log["active_path"], log["segment_count"], log["max_segments"]) =
            (session_file(id, "events.ndjson").into(), 1.into(), 1.into());
        self.write(&session_file(id, "binding.json"), binding)?;
        self.write(&session_file(id, "record.json"), &view)?;
        if self.list_session(binding) {
            let artifact = self.artifact(Content::Json(&JsonBuf::of(binding)), None)?;
            let payload =
                json!({"sessionId": id, "handle": binding.handle, "bindingArtifact": artifact});
            self.trace(
                "session_bound",
                Subject { session_id: Some(id), ..Subject::default() },
                payload,
            )?;
        }
        Ok(())
    }

    pub(crate) fn open_wire_log(&self, id: &str) -> Result<WireLog> {
        let path = self.folder.join(session_file(id, "events.ndjson"));
        let (file, last) = match self.session_ends.get(id) {
            Some(last) => (
                File::options()
                    .append(true)
                    .open(&path)
                    .map_err(|error| failed_at(&path, error))?,
                *last,
            ),
            None => {
                open_log(&path).map(|(file, earlier)| (file, earlier.lines().count() as u64))?
            }
        };
        Ok(WireLog {
            file: BufWriter::with_capacity(64 << 10, file),
            path,
            first: last + 1,
            last,
            failure: None,
        })
    }

    pub(crate) fn close_wire_log(&mut self, id: &str, log: &mut WireLog) -> Result<()> {
        log.flush();
        self.session_ends.insert(id.into(), log.last);
        log.failure.take().map_or(Ok(()), |error| Err(failed_at(&log.path, error)))
    }
}

impl WireLog {
    pub(crate) fn add(&mut self, direction: Direction, frame: &Frame) {
        self.last += 1;
        let (seq, direction) =
            (self.last, if direction == Direction::Sent { "outbound" } else { "inbound" });
        let written = writeln!(
            self.file,
            r#"{{"seq":{seq},"at":"{}","direction":"{direction}","message":{}}}"#,
            now(),
            frame.as_str()
        );
        self.failure = self.failure.take().or(written.err());
    }

    pub(crate) fn flush(&mut self) {
        self.failure = self.failure.take().or(self.file.flush().err());
    }
}

/// One of a bundle's JSON files.
pub(crate) fn read(folder: &Path, name: &str) -> Result<JsonBuf> {
    let path = folder.join(name);
    let text = std::fs::read_to_string(&path).map_err(|error| failed_at(&path, error))?;
    JsonBuf::parse(&text).ok_or_else(|| failed_at(&path, "it is not JSON"))
}
