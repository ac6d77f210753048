//! Keeps descendants owned whatever happens to this process.
//!
//! A forked *warden* reads a pipe on which we list our trees. The pipe closes when we die, by
//! SIGKILL too, and the warden then sweeps them.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::sweep::Sweep;
use super::{Identity, raw_pid, table};

const GRACE: Duration = Duration::from_millis(1500);

/// Ends every [`ProcessTree`](crate::ProcessTree) of this process when it exits or is killed.
///
/// On Linux it also adopts orphans, so that even a descendant that cleared its environment and
/// left its session is ended when the guard is dropped.
#[derive(Debug)]
pub struct Guard {
    warden: Pid,
    released: bool,
}

impl Guard {
    /// Starts guarding. From now on, start children only as process trees: any other child is
    /// taken for an orphan.
    ///
    /// # Safety
    ///
    /// This forks, so the process must have a single thread. Call it first in `main`.
    #[expect(unsafe_code, reason = "a fork costs a tenth of starting a second program")]
    pub unsafe fn install() -> io::Result<Self> {
        let tag = process_tag();
        // A shell hands on its children when it execs: the `tee` of `> >(tee log)` is not ours.
        let childless = table::own_children().is_some_and(|children| children.is_empty());
        let (reader, writer) = io::pipe()?;
        // SAFETY: with one thread, no lock can be held in the copy of the process.
        let forked = unsafe { libc::fork() };
        if forked < 0 {
            return Err(io::Error::last_os_error());
        }
        let Some(warden) = Pid::from_raw(forked) else {
            drop(writer);
            keep_watch(reader, tag);
            // SAFETY: ends the copy without running the original's exit handlers.
            unsafe { libc::_exit(0) }
        };
        let mut registry = registry();
        registry.warden = Some((forked.unsigned_abs(), writer));
        registry.adopting = childless && table::adopt_orphans();
        Ok(Self { warden, released: false })
    }

    /// Stops guarding, and leaves running whatever still is.
    pub fn release(mut self) {
        self.released = true;
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut registry = registry();
        let clean = registry.leaders.is_empty() && registry.has_no_orphans();
        // The warden is our unreaped child, so its pid is still its own.
        let _ = kill_process(self.warden, Signal::KILL);
        if !clean && !self.released {
            let adopter = registry.adopting.then(std::process::id);
            let sweep = Sweep::new(registry.leaders.clone(), process_tag(), GRACE);
            sweep.with_descendants_of(adopter).run_blocking();
            registry.reap_orphans();
        }
        let _ = waitpid(Some(self.warden), WaitOptions::empty());
        registry.warden = None;
    }
}

fn keep_watch(mut list: PipeReader, tag: &str) {
    // Whatever is aimed at our group, or waits for our streams to close, must not involve it.
    let _ = rustix::process::setsid();
    let _ = std::env::set_current_dir("/");
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
        let _ = rustix::stdio::dup2_stderr(&null);
    }
    let mut leaders: Vec<Identity> = Vec::new();
    let (mut pid, mut started) = ([0; 4], [0; 8]);
    while list.read_exact(&mut pid).and_then(|()| list.read_exact(&mut started)).is_ok() {
        let leader =
            Identity { pid: u32::from_ne_bytes(pid), started: u64::from_ne_bytes(started) };
        match leaders.iter().position(|known| *known == leader) {
            Some(index) => drop(leaders.swap_remove(index)),
            None => leaders.push(leader),
        }
    }
    Sweep::new(leaders, tag, GRACE).of_any_age().run_blocking();
}

/// How the tags of all this process's trees begin.
pub(super) fn process_tag() -> &'static str {
    static TAG: LazyLock<String> = LazyLock::new(|| format!("{}.", uuid::Uuid::new_v4().simple()));
    &TAG
}

/// The children that we started ourselves.
pub(super) struct Registry {
    leaders: Vec<Identity>,
    warden: Option<(u32, PipeWriter)>,
    adopting: bool,
}

pub(super) fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { leaders: Vec::new(), warden: None, adopting: false });
    REGISTRY.lock()
}

impl Registry {
    pub(super) fn leaders(&self) -> &[Identity] {
        &self.leaders
    }

    pub(super) fn enter(&mut self, leader: Identity) {
        self.leaders.push(leader);
        self.tell_warden(leader);
    }

    pub(super) fn leave(&mut self, leader: Identity) {
        self.leaders.retain(|known| *known != leader);
        self.tell_warden(leader);
    }

    /// The first mention of a leader lists it, and the second strikes it off.
    fn tell_warden(&mut self, leader: Identity) {
        if let Some((_, list)) = &mut self.warden {
            let _ = list.write_all(
                &[&leader.pid.to_ne_bytes()[..], &leader.started.to_ne_bytes()].concat(),
            );
        }
    }

    /// Reaps the adopted processes that have ended, and returns how many there were in all.
    pub(super) fn reap_orphans(&mut self) -> Option<usize> {
        if !self.adopting {
            return None;
        }
        let mut orphans = table::own_children()?;
        orphans.retain(|&pid| {
            self.warden.as_ref().is_none_or(|(warden, _)| *warden != pid)
                && self.leaders.iter().all(|leader| leader.pid != pid)
        });
        for &pid in &orphans {
            let _ = raw_pid(pid).map(|pid| waitpid(Some(pid), WaitOptions::NOHANG));
        }
        Some(orphans.len())
    }

    /// If true, a tree whose leader has ended is empty.
    pub(super) fn has_no_orphans(&mut self) -> bool {
        self.reap_orphans() == Some(0)
    }
}
