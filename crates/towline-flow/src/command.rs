//! A command of a flow's, run to its end or stopped with all that it started.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use path_clean::PathClean;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use towline_process::{ProcessTree, SpawnError};

const GRACE: Duration = Duration::from_secs(1);
/// For the pipes to close once the command has ended, since something that it left may hold them.
const DRAIN: Duration = Duration::from_millis(100);
/// Of each stream. Both together must fit in one JavaScript string.
const MOST_OUTPUT: usize = 128 << 20;

/// As the host passes it on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Command {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    #[serde(default)]
    pub(crate) cwd: PathBuf,
    /// All of it.
    env: BTreeMap<String, String>,
    stdin: Option<String>,
    #[serde(default)]
    shell: Value,
    pub(crate) timeout_ms: Option<f64>,
    max_buffer_bytes: Option<usize>,
    pub(crate) allow_non_zero_exit: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ran {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) exit_code: Option<i32>,
    pub(crate) signal: Option<String>,
    pub(crate) duration_ms: u64,
    pub(crate) timed_out: bool,
    pub(crate) cwd: PathBuf,
}

/// Why there is no result, as Node would say it.
#[derive(Serialize)]
pub(crate) struct Refusal {
    pub(crate) message: String,
    code: Option<&'static str>,
}

/// `None` for zero, which is no limit.
pub(crate) fn limit(milliseconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(milliseconds / 1000.0).ok().filter(|limit| !limit.is_zero())
}

impl Command {
    pub(crate) fn place_in(&mut self, base: &Path) {
        self.cwd = base.join(&self.cwd).clean();
    }

    /// For a person.
    pub(crate) fn line(&self) -> String {
        self.args
            .iter()
            .fold(self.command.clone(), |line, arg| format!("{line} {}", Value::from(&**arg)))
    }

    fn spawn(&self) -> Result<(ProcessTree, towline_process::Pipes), Refusal> {
        let shell = self
            .shell
            .as_str()
            .filter(|name| !name.is_empty())
            .or((self.shell == true).then_some("/bin/sh"));
        let program = shell.unwrap_or(&self.command);
        let mut command = towline_process::command(program);
        match shell {
            Some(_) => command
                .arg("-c")
                .arg([std::slice::from_ref(&self.command), &self.args].concat().join(" ")),
            None => command.args(&self.args),
        };
        command.current_dir(&self.cwd).env_clear().envs(&self.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        ProcessTree::spawn(command).map_err(|error| {
            let (code, why) = match &error {
                SpawnError::NoProgram(_) => (Some("ENOENT"), String::new()),
                SpawnError::NoDirectory(_) => (Some("ENOENT"), format!(" ({error})")),
                SpawnError::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    (Some("EACCES"), String::new())
                }
                _ => (None, error.to_string()),
            };
            Refusal { message: format!("spawn {program} {}{why}", code.unwrap_or_default()), code }
        })
    }

    /// With `to_close`, it lasts until its pipes are closed, and not just until it exits. What it leaves
    /// running goes on, unless it was stopped.
    pub(crate) async fn run(
        &self,
        to_close: bool,
        stop: &CancellationToken,
    ) -> Result<Ran, Refusal> {
        let (start, (tree, mut pipes)) = (Instant::now(), self.spawn()?);
        let (most, input) =
            (self.max_buffer_bytes.unwrap_or(usize::MAX).min(MOST_OUTPUT), pipes.stdin.take());
        let (mut stdout, mut stderr, mut timed_out, mut overflow) =
            (Vec::new(), Vec::new(), false, None);
        let feeding = async {
            if let Some((mut pipe, text)) = input.zip(self.stdin.as_ref()) {
                // A command need not read it.
                let _ = pipe.write_all(text.as_bytes()).await;
            }
            std::future::pending().await
        };
        let finishing = async {
            let reading = async {
                tokio::try_join!(
                    read(&mut pipes.stdout, &mut stdout, most, "stdout"),
                    read(&mut pipes.stderr, &mut stderr, most, "stderr")
                )
            };
            let abandoned = async {
                tree.exited().await;
                sleep(DRAIN).await;
            };
            tokio::select! {
                biased;
                read = reading => drop(read?),
                () = abandoned, if !to_close => {}
            }
            Ok(tree.exited().await)
        };
        let exit = tokio::select! {
            never = feeding => never,
            finished = finishing => finished.inspect_err(|stream| overflow = Some(*stream)).ok(),
            () = sleep(self.timeout_ms.and_then(limit).unwrap_or(Duration::MAX)) => {
                timed_out = true;
                None
            }
            () = stop.cancelled() => None,
        };
        let exit = match exit {
            Some(exit) => {
                tree.release();
                exit
            }
            None => {
                // Its last words may be more than a pipe holds.
                let reading = async {
                    tokio::join!(
                        read(&mut pipes.stdout, &mut stdout, most, ""),
                        read(&mut pipes.stderr, &mut stderr, most, "")
                    )
                };
                tokio::join!(tree.stop(GRACE), tokio::time::timeout(GRACE + DRAIN, reading)).0
            }
        };
        // Otherwise what it left would die at its next write.
        tokio::spawn(async { tokio::join!(discard(pipes.stdout), discard(pipes.stderr)) });
        if let Some::<&str>(stream) = overflow {
            return Err(Refusal {
                message: format!("Shell action exceeded maxBuffer ({most} bytes) on {stream}"),
                code: None,
            });
        }
        let [stdout, stderr] = [stdout, stderr].map(String::from_utf8_lossy_owned);
        let (exit_code, signal, duration_ms) =
            (exit.code, exit.signal_name(), start.elapsed().as_millis() as u64);
        Ok(Ran { stdout, stderr, exit_code, signal, duration_ms, timed_out, cwd: self.cwd.clone() })
    }
}

/// Fails with `name` past `most` bytes. Cancel-safe.
async fn read(
    pipe: &mut Option<impl AsyncRead + Unpin>,
    into: &mut Vec<u8>,
    most: usize,
    name: &'static str,
) -> Result<(), &'static str> {
    while let Some(open) = pipe.as_mut().filter(|_| into.len() <= most) {
        into.reserve(64 << 10);
        if !matches!(open.read_buf(into).await, Ok(1..)) {
            *pipe = None;
        }
    }
    if into.len() > most { Err(name) } else { Ok(()) }
}

async fn discard(pipe: Option<impl AsyncRead + Unpin>) {
    if let Some(mut pipe) = pipe {
        let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
}
