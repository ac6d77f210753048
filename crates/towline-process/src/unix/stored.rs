//! Processes known from a file, which may be long gone and their pids given to others.

use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::sweep::Sweep;
use super::{Identity, guard, table};

/// What tells a process from any other with its pid, in the form that acpx writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "linux-proc", rename_all = "camelCase")]
pub struct Birth {
    boot_id: String,
    pid_namespace: String,
    time_namespace: String,
    start_ticks: String,
}

/// Whether a stored pid still means the process that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It does.
    Alive,
    /// That process has ended.
    Gone,
    /// It may; there is no way to tell from here.
    Unverified,
}

fn boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

impl Birth {
    /// Of this process. Only Linux has one.
    pub fn own() -> Option<Self> {
        let namespace = |name| {
            std::fs::read_link(format!("/proc/self/ns/{name}"))
                .ok()?
                .into_os_string()
                .into_string()
                .ok()
        };
        Some(Self {
            boot_id: boot_id()?,
            pid_namespace: namespace("pid")?,
            time_namespace: namespace("time").unwrap_or_else(|| "unsupported".into()),
            start_ticks: table::entry(std::process::id())?.identity.started.to_string(),
        })
    }

    fn identity(&self, pid: u32) -> Option<Identity> {
        Some(Identity { pid, started: self.start_ticks.parse().ok()? })
    }
}

impl Liveness {
    /// Of the process that had `pid` and `birth`.
    pub fn of(pid: u32, birth: Option<&Birth>) -> Self {
        let running = table::entry(pid).filter(|row| !row.ended).map(|row| row.identity);
        match birth.zip(Birth::own()) {
            None if running.is_some() => Self::Unverified,
            None => Self::Gone,
            Some((theirs, ours)) if theirs.boot_id != ours.boot_id => Self::Gone,
            Some((theirs, ours)) if theirs.pid_namespace != ours.pid_namespace => Self::Unverified,
            Some(_) if running.is_none() => Self::Gone,
            Some((theirs, ours)) if theirs.time_namespace != ours.time_namespace => {
                Self::Unverified
            }
            Some((theirs, _)) if theirs.identity(pid) == running => Self::Alive,
            Some(_) => Self::Gone,
        }
    }
}

/// Asks the process to end and kills it after `grace`, but only if it is certainly that one.
/// Returns whether it is gone.
pub async fn retire(pid: u32, birth: &Birth, grace: Duration) -> bool {
    for signal in [Signal::TERM, Signal::KILL] {
        match (Liveness::of(pid, Some(birth)), birth.identity(pid)) {
            (Liveness::Alive, Some(identity)) => table::signal(identity, signal),
            _ => break,
        }
        let deadline = tokio::time::Instant::now() + grace;
        while Liveness::of(pid, Some(birth)) == Liveness::Alive
            && tokio::time::Instant::now() < deadline
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Liveness::of(pid, Some(birth)) == Liveness::Gone
}

/// How to find this process's trees again, should it and its [`Guard`](crate::Guard) both be killed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remains {
    tag: String,
    leaders: Vec<(u32, u64)>,
    /// Where the leaders' pids mean something.
    place: Option<(String, String)>,
}

fn place() -> Option<(String, String)> {
    Birth::own().map(|birth| (birth.boot_id, birth.pid_namespace))
}

impl Remains {
    /// The trees as they are now. Later ones are found too, unless they clear their environment.
    pub fn current() -> Self {
        let leaders =
            guard::registry().leaders().iter().map(|leader| (leader.pid, leader.started)).collect();
        Self { tag: guard::process_tag().to_owned(), leaders, place: place() }
    }

    /// Ends what is left of them.
    pub async fn sweep(&self, grace: Duration) {
        let same_place = self.place == place();
        let leaders = self.leaders.iter().map(|&(pid, started)| Identity { pid, started });
        // Once a leader has gone, its group's id may since have been a stranger's.
        let still_there =
            |leader: &Identity| table::entry(leader.pid).is_some_and(|row| row.identity == *leader);
        let leaders = leaders.filter(|leader| same_place && still_there(leader)).collect();
        // A tag is random, so only a damaged file holds a short one, which would match too much.
        if self.tag.len() >= guard::process_tag().len() {
            let mut sweep = Sweep::new(leaders, &self.tag, grace).of_any_age();
            while let Some(pause) = sweep.step() {
                tokio::time::sleep(pause).await;
            }
        }
    }
}
