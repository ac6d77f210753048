//! Where `acpxd` is found, and starting it when it is needed.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use towline_model::Failure;

use crate::{Home, Host, lock};

impl Home {
    /// The file whose lock the daemon holds.
    pub fn daemon_lock(&self) -> PathBuf {
        self.config().with_file_name("acpxd.lock")
    }

    /// Its local socket.
    pub fn daemon_socket(&self) -> PathBuf {
        self.own("daemon").join("socket")
    }

    /// `None` if a daemon has it.
    pub fn try_daemon_lock(&self) -> Result<Option<File>, Failure> {
        Ok(lock::try_take(&self.daemon_lock())?)
    }

    /// Whether one is listening.
    pub fn has_daemon(&self) -> bool {
        towline_process::local::connect(&self.daemon_socket()).is_ok()
    }
}

impl Host {
    /// Starts the `acpxd` that is beside our program, unless a daemon is running. Does not wait for it.
    pub fn ensure_daemon(&self) -> std::io::Result<()> {
        if self.home.has_daemon() {
            return Ok(());
        }
        let mut command = Command::new(self.program.0.with_file_name("acpxd"));
        command.arg("--on-demand").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        towline_process::make_independent(&mut command);
        tokio::process::Command::from(command).spawn().map(drop)
    }
}
