use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use crate::{Exit, sys};

/// A child process and everything that it starts.
///
/// The child is out of reach of the terminal's Ctrl-C. Dropping the tree kills it at once;
/// [`stop`](Self::stop) asks first.
#[derive(Debug)]
pub struct ProcessTree(sys::Tree);

/// Our ends of the streams that the command asked to be piped.
#[derive(Debug)]
#[expect(missing_docs, reason = "the fields are the three standard streams")]
pub struct Pipes {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
}

pub(crate) struct BlockingPipes(
    Option<std::process::ChildStdin>,
    Option<std::process::ChildStdout>,
    Option<std::process::ChildStderr>,
);

impl BlockingPipes {
    pub(crate) fn take(child: &mut std::process::Child) -> Self {
        Self(child.stdin.take(), child.stdout.take(), child.stderr.take())
    }
}

/// Why a program could not be started.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    /// The working directory is missing.
    #[error("working directory does not exist: {}", .0.display())]
    NoDirectory(PathBuf),
    /// The working directory is something else.
    #[error("working directory is not a directory: {}", .0.display())]
    NotADirectory(PathBuf),
    /// The program, or the interpreter that it names, is missing.
    #[error("program `{0}`, or the interpreter that it names, was not found")]
    NoProgram(String),
    /// Any other refusal by the system.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ProcessTree {
    /// Starts `command`. Needs a Tokio runtime with I/O enabled.
    pub fn spawn(mut command: Command) -> Result<(Self, Pipes), SpawnError> {
        let (tree, child) = sys::Tree::spawn(&mut command).map_err(|e| explain(&command, e))?;
        let pipes = Pipes {
            stdin: child.0.map(ChildStdin::from_std).transpose()?,
            stdout: child.1.map(ChildStdout::from_std).transpose()?,
            stderr: child.2.map(ChildStderr::from_std).transpose()?,
        };
        Ok((Self(tree), pipes))
    }

    /// Starts `command` with its stdout and stderr on one pipe, which keeps their order.
    pub fn spawn_merged(mut command: Command) -> Result<(Self, ChildStdout), SpawnError> {
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let output = ChildStdout::from_std(sys::Handle::from(reader).into())?;
        Ok((Self::spawn(command)?.0, output))
    }

    /// Starts `command` on our terminal, whose Ctrl-C it then gets too, with `shared` as its
    /// descriptors from 3 on.
    #[cfg(unix)]
    pub fn spawn_in_front(
        mut command: Command,
        shared: Vec<std::os::fd::OwnedFd>,
    ) -> Result<Self, SpawnError> {
        sys::Tree::spawn_in_front(&mut command, shared).map(Self).map_err(|e| explain(&command, e))
    }

    /// Leaves what a process that has ended left running. Only a [`Guard`](crate::Guard) ends that.
    #[cfg(unix)]
    pub fn release(self) {
        self.0.release();
    }

    /// The id of the process that was started.
    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// How that process ended, if it has. Its descendants may live on.
    pub fn exit(&self) -> Option<Exit> {
        self.0.exit()
    }

    /// Waits for that process to end. Cancel-safe.
    pub async fn exited(&self) -> Exit {
        self.0.exited().await
    }

    /// Asks every process of the tree to end, kills those left after `grace`, and waits for all.
    pub async fn stop(&self, grace: Duration) -> Exit {
        self.0.stop(grace).await;
        self.exit().unwrap_or_default()
    }
}

/// The system says "not found" for the directory and the program alike.
fn explain(command: &Command, error: io::Error) -> SpawnError {
    match command.get_current_dir() {
        Some(dir) if dir.try_exists().is_ok_and(|exists| !exists) => {
            SpawnError::NoDirectory(dir.to_owned())
        }
        Some(dir) if dir.metadata().is_ok_and(|found| !found.is_dir()) => {
            SpawnError::NotADirectory(dir.to_owned())
        }
        _ if error.kind() == io::ErrorKind::NotFound => {
            SpawnError::NoProgram(command.get_program().to_string_lossy().into_owned())
        }
        _ => SpawnError::Io(error),
    }
}
