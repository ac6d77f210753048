//! On Windows a tree is a job object, which the system ends when its last handle closes.
#![expect(unsafe_code, reason = "job objects have no safe interface")]

use std::ffi::OsStr;
use std::fs::File;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, io, ptr};

use parking_lot::Mutex;
use tokio::signal::windows::{CtrlC, CtrlClose, ctrl_c, ctrl_close};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

use crate::tree::BlockingPipes;
use crate::{Exit, Interrupt};

pub(crate) use std::os::windows::io::OwnedHandle as Handle;

#[derive(Debug)]
pub(crate) struct Tree {
    child: Mutex<Child>,
    job: Handle,
}

fn check(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn new_job() -> io::Result<Handle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
    // SAFETY: the handle is checked and then has one owner; the size given is that of `limits`.
    unsafe {
        let raw = CreateJobObjectW(ptr::null(), ptr::null());
        check(!raw.is_null())?;
        let job = Handle::from_raw_handle(raw);
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        check(SetInformationJobObject(raw, class, (&raw const limits).cast(), size) != 0)?;
        Ok(job)
    }
}

impl Tree {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<(Self, BlockingPipes)> {
        let job = new_job()?;
        let mut child = command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        // SAFETY: both handles are open for the length of the call.
        let joined =
            unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) };
        check(joined != 0).inspect_err(|_| drop(child.kill()))?;
        let pipes = BlockingPipes::take(&mut child);
        Ok((Self { child: Mutex::new(child), job }, pipes))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub(crate) fn exit(&self) -> Option<Exit> {
        let status = self.child.lock().try_wait().transpose()?;
        Some(Exit { code: status.ok().and_then(|status| status.code()), signal: None })
    }

    pub(crate) async fn exited(&self) -> Exit {
        loop {
            if let Some(exit) = self.exit() {
                return exit;
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    /// Windows has no way to ask a whole tree to end, so there is nothing to wait for.
    pub(crate) async fn stop(&self, _grace: Duration) {
        // SAFETY: the handle is open for the length of the call.
        if unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) } != 0 {
            self.exited().await;
        }
    }
}

/// Ends every [`ProcessTree`](crate::ProcessTree) of this process when it exits or is killed.
#[derive(Debug)]
pub struct Guard(());

impl Guard {
    /// Does nothing, since job objects end with their owner.
    ///
    /// # Safety
    ///
    /// On Unix this forks, so the process must have a single thread. Call it first in `main`.
    pub unsafe fn install() -> io::Result<Self> {
        Ok(Self(()))
    }
}

/// A command for `program`, found the way this platform's shell would find it.
pub fn command(program: &str) -> Command {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let extensions = env::var("PATHEXT").unwrap_or_else(|_| ".COM;.EXE;.BAT;.CMD".to_owned());
    Command::new(crate::pathext::resolve(program, &folders, &extensions).unwrap_or(program.into()))
}

/// Whether two names mean the same environment variable on this platform.
pub fn same_variable(a: &OsStr, b: &OsStr) -> bool {
    a.eq_ignore_ascii_case(b)
}

/// Makes a folder and any missing above it. In a user's profile it inherits being private.
pub fn create_private_folder(path: &std::path::Path) -> io::Result<()> {
    std::fs::create_dir_all(path)
}

/// Throws away what was typed at the terminal and has not been read.
pub fn discard_typed_input() {
    // SAFETY: the call checks the handle, and fails if it is no console's.
    unsafe {
        windows_sys::Win32::System::Console::FlushConsoleInputBuffer(io::stdin().as_raw_handle())
    };
}

/// This process's stdout, with no line buffering. Needs a Tokio runtime.
pub fn stdout_writer() -> io::Result<crate::Writer> {
    let shared = File::from(io::stdout().as_handle().try_clone_to_owned()?);
    Ok(Box::new(tokio::fs::File::from_std(shared)))
}

/// Does nothing: a Windows pipe's size is fixed when it is made.
pub fn widen_pipe(_pipe: &impl AsHandle) {}

pub(crate) fn signal_name(_number: i32) -> Option<&'static str> {
    None
}

#[derive(Debug)]
pub(crate) struct Signals(CtrlC, CtrlClose);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_close()?))
    }

    pub(crate) async fn next(&mut self) -> Interrupt {
        tokio::select! {
            _ = self.0.recv() => Interrupt::CtrlC,
            _ = self.1.recv() => Interrupt::Hangup,
        }
    }
}
