mod guard;
mod halves;
mod leader;
mod lineage;
pub mod local;
#[cfg(target_os = "linux")]
mod procfs;
#[cfg(any(not(target_os = "linux"), test))]
mod ps;
mod pty;
mod stored;
mod sweep;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::Command;

#[cfg(target_os = "linux")]
use procfs as table;
#[cfg(not(target_os = "linux"))]
use ps as table;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Interrupt;

pub use guard::Guard;
pub(crate) use leader::Tree;
pub use leader::make_independent;
pub use lineage::Lineage;
pub use pty::{Keyboard, Pty, Resizes};
pub(crate) use signal_hook::low_level::signal_name;
pub(crate) use std::os::fd::OwnedFd as Handle;
pub use stored::{Birth, Liveness, Remains, retire};

/// Holds the tags of the trees that a process is in, outermost first, each ended by `/`.
const MARKER: &str = "TOWLINE_TREE";

/// The [`MARKER`] of a process that has left the trees it was started in, since it owns itself.
const INDEPENDENT: &str = "free/";

/// A pid with the start time that tells it from any other process given that pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Identity {
    pid: u32,
    started: u64,
}

/// One row of the system's process table.
#[derive(Clone, Copy, Debug)]
struct Entry {
    identity: Identity,
    parent: u32,
    group: u32,
    ended: bool,
}

fn raw_pid(pid: u32) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.try_into().ok()?)
}

/// A command for `program`, found the way this platform's shell would find it.
pub fn command(program: &str) -> Command {
    Command::new(program)
}

/// Whether two names mean the same environment variable on this platform.
pub fn same_variable(a: &OsStr, b: &OsStr) -> bool {
    a == b
}

/// Makes a folder and any missing above it, for this user alone whatever the umask.
pub fn create_private_folder(path: &std::path::Path) -> io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700)
        .create(path)
}

/// Throws away what was typed at the terminal and has not been read.
pub fn discard_typed_input() {
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
}

/// This process's stdout, with no line buffering. Needs a Tokio runtime.
pub fn stdout_writer() -> io::Result<crate::Writer> {
    let shared = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    widen_pipe(&shared);
    // Opened anew, a pipe can be non-blocking without surprising whoever else writes to it.
    let is_pipe = std::os::unix::fs::FileTypeExt::is_fifo(&shared.metadata()?.file_type());
    let reopen = || tokio::net::unix::pipe::OpenOptions::new().open_sender("/proc/self/fd/1").ok();
    Ok(match is_pipe.then(reopen).flatten() {
        Some(pipe) => Box::new(pipe),
        None => Box::new(tokio::fs::File::from_std(shared)),
    })
}

/// Lets a pipe hold more, so that its two ends wake each other less often. Does nothing where
/// the system refuses or `pipe` is something else.
pub fn widen_pipe(pipe: &impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
    #[cfg(not(target_os = "linux"))]
    let _ = pipe;
}

#[derive(Debug)]
pub(crate) struct Signals {
    hangup: Signal,
    interrupt: Signal,
    terminate: Signal,
    /// `nohup` ignores SIGHUP so that the run goes on.
    hangup_ignored: bool,
}

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            hangup_ignored: hangup_ignored(),
            hangup: signal(SignalKind::hangup())?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub(crate) async fn next(&mut self) -> Interrupt {
        tokio::select! {
            _ = self.hangup.recv(), if !self.hangup_ignored => Interrupt::Hangup,
            _ = self.interrupt.recv() => Interrupt::CtrlC,
            _ = self.terminate.recv() => Interrupt::Terminate,
        }
    }
}

#[expect(unsafe_code, reason = "no safe call reads a signal's disposition")]
fn hangup_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
