//! The process that a tree starts with.
//!
//! It is not reaped until the tree is dropped, so neither its pid nor the id of its process
//! group can be given to a stranger while we may still signal them.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use command_fds::{CommandFdExt, FdMapping};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::signal::unix::{SignalKind, signal};

use super::sweep::Sweep;
use super::{Identity, MARKER, guard, table};
use crate::Exit;
use crate::tree::BlockingPipes;

#[derive(Debug)]
pub(crate) struct Tree {
    child: Child,
    identity: Identity,
    tag: String,
    swept: AtomicBool,
}

impl Tree {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<(Self, BlockingPipes)> {
        leave_the_terminal(command);
        Self::start(command)
    }

    pub(crate) fn spawn_in_front(command: &mut Command, shared: Vec<OwnedFd>) -> io::Result<Self> {
        let mappings = shared
            .into_iter()
            .zip(3..)
            .map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
        command.fd_mappings(mappings.collect()).map_err(io::Error::other)?;
        Ok(Self::start(command)?.0)
    }

    fn start(command: &mut Command) -> io::Result<(Self, BlockingPipes)> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let tag = format!("{}{}/", guard::process_tag(), SERIAL.fetch_add(1, Ordering::Relaxed));
        command.env(MARKER, std::env::var(MARKER).unwrap_or_default() + &tag);
        // An inherited SIG_IGN for SIGCHLD would make the kernel reap the child for us.
        drop(signal(SignalKind::child())?);

        let mut registry = guard::registry();
        let mut child = command.spawn()?;
        let pid = child.id();
        let identity = table::entry(pid).map_or(Identity { pid, started: 0 }, |row| row.identity);
        registry.enter(identity);
        let pipes = BlockingPipes::take(&mut child);
        Ok((Self { child, identity, tag, swept: AtomicBool::new(false) }, pipes))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.identity.pid
    }

    pub(crate) fn exit(&self) -> Option<Exit> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        match waitid(WaitId::Pid(Pid::from_child(&self.child)), options) {
            Ok(status) => status.map(|status| Exit {
                code: status.exit_status(),
                signal: status.terminating_signal(),
            }),
            // Some other part of the program reaped it.
            Err(_) => Some(Exit::default()),
        }
    }

    pub(crate) async fn exited(&self) -> Exit {
        let mut child_ended = signal(SignalKind::child()).ok();
        loop {
            if let Some(exit) = self.exit() {
                return exit;
            }
            match &mut child_ended {
                Some(signal) => drop(signal.recv().await),
                None => tokio::time::sleep(Duration::from_millis(25)).await,
            }
            guard::registry().reap_orphans();
        }
    }

    pub(crate) async fn stop(&self, grace: Duration) {
        let mut sweep = self.sweep(grace);
        while !self.known_empty()
            && let Some(pause) = sweep.step()
        {
            tokio::time::sleep(pause).await;
        }
        self.swept.store(true, Ordering::Relaxed);
    }

    pub(crate) fn release(self) {
        self.swept.store(self.exit().is_some(), Ordering::Relaxed);
    }

    fn sweep(&self, grace: Duration) -> Sweep {
        Sweep::new(vec![self.identity], &self.tag, grace)
    }

    /// Saves reading the whole process table in the usual case.
    fn known_empty(&self) -> bool {
        self.swept.load(Ordering::Relaxed)
            || self.exit().is_some() && guard::registry().has_no_orphans()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if !self.known_empty() {
            self.sweep(Duration::ZERO).run_blocking();
        }
        let mut registry = guard::registry();
        let _ = self.child.try_wait();
        registry.leave(self.identity);
    }
}

/// Makes `command` start a process that outlives ours, and the tree that ours is in. It holds
/// none of our descriptors, so nobody who waits for those to close waits for it.
#[expect(
    unsafe_code,
    reason = "the standard library cannot close descriptors that it did not open"
)]
pub fn make_independent(command: &mut Command) {
    leave_the_terminal(command.env(MARKER, super::INDEPENDENT).current_dir("/"));
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the closure only makes system calls, which are harmless on a closed descriptor.
    unsafe {
        command.pre_exec(move || {
            for &descriptor in open.iter().filter(|&&descriptor| descriptor > 2) {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    };
}

/// In a session of its own the child gets no Ctrl-C, and a prompt on `/dev/tty` fails at once
/// instead of stopping it for good.
#[expect(unsafe_code, reason = "`Command::setsid` is not stable")]
fn leave_the_terminal(command: &mut Command) {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| rustix::process::setsid().map(drop).map_err(Into::into)) };
}
