//! A database of a test's own.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use crate::sandbox::{eventually, signal};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub(super) struct Database {
    folder: tempfile::TempDir,
    postgres: Option<PathBuf>,
    server: Option<Child>,
}

impl Database {
    pub(super) fn new() -> Self {
        let postgres = std::env::var_os("TOWLINE_TEST_POSTGRES").map(PathBuf::from);
        let mut database = Self { folder: tempfile::tempdir().unwrap(), postgres, server: None };
        if database.is_shared() {
            if rustix::process::geteuid().is_root() {
                std::os::unix::fs::chown(database.folder.path(), Some(NOBODY), Some(NOBODY))
                    .unwrap();
            }
            let made = database
                .command("initdb")
                .args([
                    "--no-sync",
                    "--auth=trust",
                    "--username=tower",
                    "--encoding=UTF8",
                    "--no-locale",
                    "data",
                ])
                .status();
            assert!(made.unwrap().success());
            database.start();
        }
        database
    }

    pub(super) fn is_shared(&self) -> bool {
        self.postgres.is_some()
    }

    pub(super) fn url(&self) -> String {
        match self.is_shared() {
            true => {
                format!("postgres://tower@localhost/postgres?host={}", self.folder.path().display())
            }
            false => format!("sqlite:{}/tower.db", self.folder.path().display()),
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.postgres.as_ref().unwrap().join(program));
        command
            .current_dir(self.folder.path())
            .env_clear()
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn start(&mut self) {
        let folder = self.folder.path().to_str().unwrap().to_owned();
        eventually("PostgreSQL is ready", || {
            // It refuses to start until the last of a killed one's processes has gone.
            if self.server.as_mut().is_none_or(|server| server.try_wait().unwrap().is_some()) {
                self.server = Some(
                    self.command("postgres")
                        .args(["-D", "data", "-h", "", "-k", &folder])
                        .spawn()
                        .unwrap(),
                );
            }
            self.command("pg_isready")
                .args(["-h", &folder, "-U", "tower"])
                .status()
                .unwrap()
                .success()
        });
    }

    /// As a crash would. SQLite lives in its tower, and dies with that.
    pub(super) fn kill_and_restart(&mut self) {
        if let Some(mut server) = self.server.take() {
            let children =
                std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", server.id()))
                    .unwrap_or_default();
            signal(server.id(), Signal::STOP);
            children.split_whitespace().for_each(|pid| signal(pid.parse().unwrap(), Signal::KILL));
            server.kill().unwrap();
            server.wait().unwrap();
            self.start();
        }
    }

    /// All the bytes in its files.
    pub(super) fn holds(&self, text: &str) -> bool {
        let files =
            ignore::WalkBuilder::new(self.folder.path()).standard_filters(false).build().flatten();
        files
            .filter_map(|file| std::fs::read(file.path()).ok())
            .any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            signal(server.id(), Signal::QUIT);
            let _ = server.wait();
        }
    }
}
