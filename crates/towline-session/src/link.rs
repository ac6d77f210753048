//! A connection to a session's owner, which is started if there is none.

use std::process::Stdio;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep, timeout_at};
use towline_acp::wire::{Frame, Inbox, Peer};
use towline_model::Failure;

use crate::owner::Started;
use crate::owner::protocol::{self, OwnerSpec, queue_failure};
use crate::store::Files;
use crate::{Program, lock};

/// For an owner to start, or for one that is leaving to make way.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(15);

pub(crate) struct Link {
    pub(crate) peer: Peer,
    pub(crate) inbox: Inbox,
    /// What the owner sent while an answer was awaited.
    pub(crate) early: std::collections::VecDeque<Frame>,
}

impl Link {
    /// To the owner that is running now, if one of ours is.
    pub(crate) fn existing(files: &Files) -> Option<Self> {
        let (peer, inbox) =
            protocol::connect(towline_process::local::connect(&files.socket()).ok()?);
        Some(Self { peer, inbox, early: Default::default() })
    }

    /// The answer, or `None` if the owner went away without giving one.
    pub(crate) async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: &impl Serialize,
    ) -> Option<Result<T, Failure>> {
        let mut reply = self.peer.start(method, params, |_| {});
        let reply = loop {
            tokio::select! {
                biased;
                reply = &mut reply => break reply.ok()?,
                frame = self.inbox.next() => self.early.extend(frame.ok().filter(|f| !f.is(protocol::ADVANCED))),
            }
        };
        Some(match reply.error() {
            Some(error) => Err(protocol::from_rpc(&error)),
            None => reply.result().try_decode().map_err(|problem| {
                queue_failure(
                    "QUEUE_PROTOCOL_UNEXPECTED_RESPONSE",
                    format_args!(
                        "Queue owner returned unexpected response ({problem}); outcome unknown"
                    ),
                    false,
                )
            }),
        })
    }

    /// Waits for an owner that is leaving to stop its agent and let go of the session.
    pub(crate) async fn ended(&mut self) {
        let closing = async { while self.inbox.next().await.is_ok() {} };
        let _ = tokio::time::timeout(crate::sessions::CLOSE_PATIENCE, closing).await;
    }

    /// Has some owner answer a request that is safe to repeat. Also says whether we started it.
    pub(crate) async fn deliver<T: DeserializeOwned>(
        files: &Files,
        spec: &OwnerSpec,
        program: &Program,
        method: &str,
        params: &impl Serialize,
    ) -> Result<(Self, bool, Result<T, Failure>), Failure> {
        let deadline = Instant::now() + PATIENCE;
        let mut losses = 0;
        loop {
            let reaching = timeout_at(deadline, Self::reach(files, spec, program)).await;
            let (mut link, started) = reaching.map_err(|_| not_accepting())??;
            match link.call(method, params).await {
                Some(Err(failure))
                    if protocol::is_leaving(&failure) && Instant::now() < deadline => {}
                Some(answer) => return Ok((link, started, answer)),
                None if losses < 5 => losses += 1,
                None => return Err(protocol::lost_before_ack()),
            }
            sleep(POLL).await;
        }
    }

    async fn reach(
        files: &Files,
        spec: &OwnerSpec,
        program: &Program,
    ) -> Result<(Self, bool), Failure> {
        let (mut starting, mut started) = (None, false);
        loop {
            if let Some(link) = Self::existing(files) {
                return Ok((link, started));
            }
            if let Some(holder) = files.lease_holder().filter(|holder| !holder.is_ours()) {
                return Err(holder.refusal());
            }
            // One caller starts it, and the others then find it there.
            if starting.is_none() {
                starting = Some(lock::wait(&files.own("start.lock")).await?);
                continue;
            }
            match start(spec, program).await? {
                Started::Ready | Started::Created(..) => started = true,
                Started::Busy => sleep(2 * POLL).await,
                Started::Failed(failure) => return Err(failure),
            }
        }
    }
}

pub(crate) fn not_accepting() -> Failure {
    queue_failure(
        "QUEUE_NOT_ACCEPTING_REQUESTS",
        "Session queue owner is running but not accepting queue requests",
        true,
    )
}

/// An owner, and whether to end it if its caller gives up, since nobody would know of its new session.
struct Starting(tokio::process::Child, bool);

impl Drop for Starting {
    fn drop(&mut self) {
        if self.1 {
            let _ = self.0.start_kill();
        }
    }
}

pub(crate) async fn start(spec: &OwnerSpec, program: &Program) -> Result<Started, Failure> {
    let starting = async {
        let mut command = std::process::Command::new(&program.0);
        // They are one agent's, and that agent may be our caller.
        crate::Outfit::VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        for (name, value) in &spec.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
            .arg(Program::OWNER_FLAG)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        towline_process::make_independent(&mut command);
        let mut starting =
            Starting(tokio::process::Command::from(command).spawn()?, spec.birth.is_some());
        let Starting(owner, unwanted) = &mut starting;
        let (mut stdin, stdout) =
            owner.stdin.take().zip(owner.stdout.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&serde_json::to_vec(spec)?).await?;
        drop(stdin);
        let mut line = String::new();
        if BufReader::new(stdout).read_line(&mut line).await? == 0 {
            return Err(std::io::Error::other(format!(
                "it ended at once ({})",
                owner.wait().await?
            )));
        }
        *unwanted = false;
        Ok(serde_json::from_str(&line)?)
    };
    starting.await.map_err(|error: std::io::Error| {
        queue_failure(
            "QUEUE_OWNER_START_FAILED",
            format_args!("Cannot start the session's owner: {error}"),
            false,
        )
    })
}
