//! A program on a terminal of its own, and the size of ours.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use pty_process::{OwnedReadPty, OwnedWritePty, Size};
use rustix::termios::{LocalModes, tcgetattr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Exit;

/// A terminal that edits lines drops what goes past this, and says nothing.
const LONGEST_EDITED_LINE: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

/// The program and its output. It stays in whatever tree this process is in.
#[derive(Debug)]
pub struct Pty {
    child: tokio::process::Child,
    output: OwnedReadPty,
}

/// The other half of a [`Pty`].
#[derive(Debug)]
pub struct Keyboard {
    input: OwnedWritePty,
    terminal: OwnedFd,
}

impl Pty {
    /// Starts `command` with so many rows and columns. Needs a Tokio runtime.
    pub fn spawn(command: Command, rows: u16, cols: u16) -> io::Result<(Self, Keyboard)> {
        let starting = || {
            let (ours, theirs) = pty_process::open()?;
            ours.resize(Size::new(rows, cols))?;
            let terminal = ours.as_fd().try_clone_to_owned()?;
            // Otherwise erasing a character would leave some of its bytes.
            let mut modes = tcgetattr(&theirs)?;
            modes.input_modes |= rustix::termios::InputModes::IUTF8;
            rustix::termios::tcsetattr(&theirs, rustix::termios::OptionalActions::Now, &modes)?;
            let command = pty_process::Command::from(tokio::process::Command::from(command));
            let (child, (output, input)) = (command.spawn(theirs)?, ours.into_split());
            Ok((Self { child, output }, Keyboard { input, terminal }))
        };
        starting().map_err(io::Error::other::<pty_process::Error>)
    }

    /// Reads some output, or says how the program ended once there is none left. Cancel-safe.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Exit> {
        let ended = async {
            let _ = self.child.wait().await;
            // What it left running may hold the terminal open, and its last words may be on their way.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        };
        tokio::select! {
            biased;
            read = self.output.read(buffer) => if let Ok(count @ 1..) = read { return Ok(count) },
            () = ended => {}
        }
        let status = self.child.wait().await.map_err(|_| Exit::default())?;
        Err(Exit { code: status.code(), signal: status.signal() })
    }
}

impl Keyboard {
    /// Writes some of `keys`, and returns how many. Waits while the program reads none. Cancel-safe.
    pub async fn write(&mut self, keys: &[u8]) -> io::Result<usize> {
        self.input.write(keys).await
    }

    /// The most bytes in a line, unless the program takes keys as they come.
    pub fn longest_line(&self) -> Option<usize> {
        let modes = tcgetattr(&self.terminal).ok()?.local_modes;
        modes.contains(LocalModes::ICANON).then_some(LONGEST_EDITED_LINE)
    }

    /// The program is told of it.
    pub fn resize(&self, rows: u16, cols: u16) -> io::Result<()> {
        self.input.resize(Size::new(rows, cols)).map_err(io::Error::other)
    }
}

/// The changes in size of this process's own terminal.
#[derive(Debug)]
pub struct Resizes(Signal);

impl Resizes {
    /// Needs a Tokio runtime.
    pub fn catch() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    /// Waits for one. Cancel-safe.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}
