//! Owning a session, in a way that npm acpx also honours.
//!
//! Among Towline's processes a system lock decides. For acpx's sake the owner also publishes
//! acpx's lease and holds its turn lock, for as long as it owns the session.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};
use towline_model::{Failure, Origin};
use towline_process::local::write_at;
use towline_process::{Birth, Liveness, Remains};

use crate::home::create_private;
use crate::store::{At, Files, Store};
use crate::{FORMAT, lock, now, write_private};

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);
const STALE_AFTER: Duration = Duration::from_secs(15);
const GUARD_WAIT: Duration = Duration::from_secs(2);
const TURN_LOCK_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(15);
const STOP_GRACE: Duration = Duration::from_millis(1500);

/// Who holds one of acpx's lock files.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// Its process id.
    pub pid: u32,
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    process_identity: serde_json::Value,
    /// Our format version, if it is one of ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    towline: Option<u32>,
    #[serde(skip_serializing)]
    socket_path: Option<PathBuf>,
    #[serde(skip_serializing)]
    heartbeat_at: Option<String>,
    #[serde(skip_serializing)]
    owner_generation: Option<u64>,
    #[serde(skip_serializing)]
    session_id: Option<String>,
    #[serde(default, skip_serializing)]
    pub(crate) queue_depth: usize,
}

impl Holder {
    fn us() -> Self {
        Self {
            pid: std::process::id(),
            process_identity: json!(Birth::own()),
            towline: Some(FORMAT),
            socket_path: None,
            heartbeat_at: None,
            owner_generation: None,
            session_id: None,
            queue_depth: 0,
        }
    }

    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    fn birth(&self) -> Option<Birth> {
        Birth::deserialize(&self.process_identity).ok()
    }

    fn is_gone(&self) -> bool {
        Liveness::of(self.pid, self.birth().as_ref()) == Liveness::Gone
    }

    /// Whether it is a Towline owner, rather than npm acpx's.
    pub fn is_ours(&self) -> bool {
        self.towline.is_some()
    }

    /// Whether it is fit to take requests.
    pub fn is_healthy(&self) -> bool {
        let beat = self.heartbeat_at.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let fresh = beat.is_some_and(|beat| {
            jiff::Timestamp::now().duration_since(beat).as_secs_f64() < STALE_AFTER.as_secs_f64()
        });
        let listens = |path: &PathBuf| std::os::unix::net::UnixStream::connect(path).is_ok();
        self.is_ours() || fresh && self.socket_path.as_ref().is_some_and(listens)
    }

    /// Ends an owner that cannot be asked to, as acpx would.
    pub(crate) async fn retire(&self) -> Result<(), Failure> {
        let Some(birth) = self.birth() else { return Err(self.unverified()) };
        let gone = towline_process::retire(self.pid, &birth, Duration::from_secs(12)).await;
        if gone { Ok(()) } else { Err(self.unverified()) }
    }

    fn unverified(&self) -> Failure {
        let message = format!(
            "Process {} holds the session, and cannot be verified or stopped from here",
            self.pid
        );
        Failure::runtime(message)
            .with_detail("QUEUE_OWNER_IDENTITY_UNVERIFIED")
            .with_origin(Origin::Queue)
    }

    /// The answer to a request for a session that npm acpx owns.
    pub(crate) fn refusal(&self) -> Failure {
        Failure::runtime("Session queue owner is running but not accepting queue requests")
            .with_detail("QUEUE_NOT_ACCEPTING_REQUESTS")
            .with_origin(Origin::Queue)
            .with_retryable(true)
            .with_context(format_args!(
                "npm acpx (process {}) owns this session; use it, or wait until its --ttl runs out",
                self.pid
            ))
    }
}

impl Files {
    /// The process that owns the session, unless it is certainly gone.
    pub fn lease_holder(&self) -> Option<Holder> {
        Holder::read(&self.lease()).filter(|holder| !holder.is_gone())
    }
}

impl Store {
    /// The sessions that have an owner, or had one that crashed.
    pub(crate) fn leased(&self) -> Vec<Files> {
        let listed = fs::read_dir(self.home().queues()).into_iter().flatten().flatten();
        let leases = listed
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|e| e == "lock"));
        leases.filter_map(|path| Some(self.files(&Holder::read(&path)?.session_id?))).collect()
    }
}

/// One of acpx's lock files, removed when this is dropped.
#[derive(Debug)]
struct Claim(PathBuf);

impl Drop for Claim {
    fn drop(&mut self) {
        if Holder::read(&self.0)
            .is_some_and(|holder| holder.is_ours() && holder.pid == std::process::id())
        {
            let _ = fs::remove_file(&self.0);
        }
    }
}

impl Claim {
    /// Call only with the system lock, which proves any other Towline holder dead.
    async fn take(
        path: PathBuf,
        content: &serde_json::Value,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let deadline = Instant::now() + patience;
        loop {
            if create_private(&path, format!("{content:#}\n").as_bytes()).at(&path)? {
                return Ok(Self(path));
            }
            let holder = Holder::read(&path);
            let age = path.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
            let abandoned = match &holder {
                Some(holder) => holder.is_ours() || holder.is_gone(),
                None => age.is_ok_and(|age| age.is_ok_and(|age| age > STALE_AFTER)),
            };
            if abandoned {
                fs::remove_file(&path).if_present(&path)?;
            } else if Instant::now() < deadline {
                sleep(POLL).await;
            } else {
                let unknown = || {
                    Failure::runtime(format_args!(
                        "{} is held by another program; try again",
                        path.display()
                    ))
                };
                return Err(holder.map_or_else(unknown, |holder| holder.refusal()));
            }
        }
    }

    async fn guard(of: &Path, patience: Duration) -> Result<Self, Failure> {
        Self::take(of.with_added_extension("guard"), &json!(Holder::us()), patience).await
    }
}

/// The sole right to run a session's agent and to write its files.
#[derive(Debug)]
pub(crate) struct Ownership {
    files: Files,
    lease: serde_json::Value,
    /// Dropped in this order: the turn lock, its guard, the lease, the system lock.
    _claims: [Claim; 3],
    _lock: File,
}

impl Ownership {
    /// `None` if another Towline process has the session.
    pub(crate) async fn take(files: &Files) -> Result<Option<Self>, Failure> {
        let Some(lock) = lock::try_take(&files.own("owner.lock"))? else { return Ok(None) };
        let mut lease = json!({
            "sessionId": files.id(),
            "socketPath": files.socket().to_string_lossy(),
            "createdAt": now(),
            "heartbeatAt": now(),
            "ownerGeneration": uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 47) + 1,
            "queueDepth": 0,
            "sharedRuntime": true,
            "sessionWatch": true,
            "persistsControlState": true,
        });
        let mut turn = json!({"created_at": now()});
        for (key, value) in json!(Holder::us()).as_object().into_iter().flatten() {
            (lease[key], turn[key]) = (value.clone(), value.clone());
        }
        let changing = Claim::guard(&files.lease(), GUARD_WAIT).await?;
        let leased = Claim::take(files.lease(), &lease, Duration::ZERO).await?;
        drop(changing);
        let guard = Claim::guard(&files.turn_lock(), TURN_LOCK_WAIT).await?;
        let turn = Claim::take(files.turn_lock(), &turn, TURN_LOCK_WAIT).await?;

        let ownership =
            Self { files: files.clone(), lease, _claims: [turn, guard, leased], _lock: lock };
        let left = fs::read(ownership.remains()).ok();
        if let Some(remains) = left.and_then(|json| serde_json::from_slice::<Remains>(&json).ok()) {
            remains.sweep(STOP_GRACE).await;
        }
        ownership.no_agent_runs();
        Ok(Some(ownership))
    }

    fn remains(&self) -> PathBuf {
        self.files.own("agent.json")
    }

    /// Lets the next owner end our agent, should we and our guard both be killed.
    pub(crate) fn an_agent_runs(&self) {
        // Without it there is still the guard, and a full disk is reported by the journal.
        let _ = write_private(&self.remains(), json!(Remains::current()).to_string().as_bytes());
    }

    pub(crate) fn no_agent_runs(&self) {
        let _ = fs::remove_file(self.remains());
    }

    /// Shows acpx that we are alive. Returns whether the lease is still ours.
    pub(crate) async fn beat(&mut self, queue_depth: usize) -> bool {
        let path = self.files.lease();
        let mut stored = Vec::with_capacity(1024);
        let opened = File::options().read(true).write(true).open(&path);
        let file = match opened.and_then(|mut file| file.read_to_end(&mut stored).map(|_| file)) {
            Ok(file) => file,
            Err(error) => return error.kind() != std::io::ErrorKind::NotFound,
        };
        let generation = self.lease["ownerGeneration"].as_u64();
        if !serde_json::from_slice::<Holder>(&stored)
            .is_ok_and(|h| h.owner_generation == generation)
        {
            return false;
        }
        (self.lease["heartbeatAt"], self.lease["queueDepth"]) = (now().into(), queue_depth.into());
        let text = format!("{:#}\n", self.lease);
        // Changing digits in place shows no reader half a file, and costs an idle owner far less.
        if text.len() == stored.len() {
            let _ = write_at(&file, text.as_bytes(), 0);
        } else if let Ok(_changing) = Claim::guard(&path, Duration::ZERO).await {
            let _ = write_private(&path, text.as_bytes());
        }
        true
    }
}
