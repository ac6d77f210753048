//! What is measured, against which peer, and what must come of it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;

use crate::{bare, ours, sdk};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub(crate) const CHUNK_BYTES: usize = 64;
pub(crate) const STALL: Duration = Duration::from_secs(2);
const PARALLEL_SESSIONS: usize = 16;
const FILE: &str = "notes.txt";

#[derive(Clone, Copy)]
pub(crate) enum Library {
    Ours,
    Sdk,
    /// As a client only.
    None,
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    /// The library's client drives `bench/agent.rs`, a process, over pipes.
    Client,
    /// A bare client drives the library's agent, in memory.
    Agent,
}

#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// One turn of this many text chunks.
    Text(usize),
    /// As `Text`, with a consumer that stops for a while at the first chunk.
    Stalled(usize),
    /// One turn of this many steps, each of three thoughts, three tool updates and four chunks.
    Mixed(usize),
    /// This many turns of one chunk, one after another.
    Prompts(usize),
    /// As `Prompts`, shared among sessions that run at the same time.
    ParallelPrompts(usize),
    /// One turn in which the agent makes this many requests: permissions and file reads.
    Callbacks(usize),
}

/// What a client is to do.
pub(crate) struct Script {
    pub(crate) cwd: PathBuf,
    pub(crate) prompt: String,
    pub(crate) sessions: usize,
    /// In each session.
    pub(crate) turns: usize,
    pub(crate) stalls: bool,
}

/// What a client saw.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Seen {
    texts: usize,
    text_bytes: usize,
    pub(crate) thoughts: usize,
    pub(crate) tool_updates: usize,
    pub(crate) turns_ended: usize,
}

impl Seen {
    pub(crate) fn text(&mut self, text: &str) {
        self.texts += 1;
        self.text_bytes += text.len();
    }
}

impl Workload {
    pub(crate) fn operations(self) -> usize {
        match self {
            Self::Mixed(steps) => 10 * steps,
            Self::Text(n) | Self::Stalled(n) | Self::Callbacks(n) => n,
            Self::Prompts(n) | Self::ParallelPrompts(n) => n,
        }
    }

    pub(crate) fn run(self, library: Library, side: Side, peer: &Peer) -> Result<Duration> {
        let folder = folder_with_a_file()?;
        let script = self.script(folder.path());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (seen, time) = runtime.block_on(async {
            match side {
                Side::Client => peer.drive(library, &script).await,
                Side::Agent => serve(library, &script).await,
            }
        })?;
        let expected = self.expected();
        if seen != expected {
            return Err(format!("expected {expected:?}, but saw {seen:?}").into());
        }
        Ok(time)
    }

    fn script(self, cwd: &Path) -> Script {
        let (prompt, turns) = match self {
            Self::Text(n) | Self::Stalled(n) => (format!("stream {n} {CHUNK_BYTES}"), 1),
            Self::Mixed(steps) => (format!("mixed {steps}"), 1),
            Self::Prompts(n) | Self::ParallelPrompts(n) => ("hi".to_owned(), n),
            Self::Callbacks(n) => (format!("roundtrips {n} {}", cwd.join(FILE).display()), 1),
        };
        let sessions = if let Self::ParallelPrompts(_) = self { PARALLEL_SESSIONS } else { 1 };
        let stalls = matches!(self, Self::Stalled(_));
        Script { cwd: cwd.to_owned(), prompt, sessions, turns: turns / sessions, stalls }
    }

    fn expected(self) -> Seen {
        let texts = |texts, each: usize| Seen {
            texts,
            text_bytes: texts * each,
            turns_ended: 1,
            ..Seen::default()
        };
        match self {
            Self::Text(n) | Self::Stalled(n) => texts(n, CHUNK_BYTES),
            Self::Mixed(n) => Seen { thoughts: 3 * n, tool_updates: 3 * n, ..texts(4 * n, 56) },
            Self::Prompts(n) | Self::ParallelPrompts(n) => {
                Seen { turns_ended: n, ..texts(n, "echo: hi".len()) }
            }
            Self::Callbacks(n) => texts(1, format!("answered {n} of {n}").len()),
        }
    }
}

/// The chunks with which either library's agent answers, as many and as long as the peer's.
pub(crate) fn reply_to(prompt: &str) -> impl Iterator<Item = String> + use<> {
    match prompt.split(' ').nth(1).and_then(|count| count.parse().ok()) {
        Some(count) => std::iter::repeat_n("x".repeat(CHUNK_BYTES), count),
        None => std::iter::repeat_n(format!("echo: {prompt}"), 1),
    }
}

fn folder_with_a_file() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(FILE), "A line of notes.\n".repeat(20) + "end-of-file")?;
    Ok(folder)
}

async fn serve(library: Library, script: &Script) -> Result<(Seen, Duration)> {
    let ((reader, writer), agent_end) = towline_acp::agent::pair();
    let _serving = match library {
        Library::Ours => tokio::spawn(ours::serve(agent_end)),
        Library::Sdk => tokio::spawn(sdk::serve(agent_end)),
        Library::None => return Err("there is no agent without a library".into()),
    };
    bare::drive(reader, writer, script).await
}

/// The program built from `bench/agent.rs`.
pub(crate) struct Peer(PathBuf);

impl Peer {
    pub(crate) fn built() -> Self {
        Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-agent"))
    }

    pub(crate) fn build() -> Result<Self> {
        let peer = Self::built();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../agent.rs");
        let mut rustc = std::process::Command::new("rustc");
        let built = rustc.args(["-O", "--edition=2021", source, "-o"]).arg(&peer.0).status()?;
        if built.success() { Ok(peer) } else { Err("could not build the peer".into()) }
    }

    async fn drive(&self, library: Library, script: &Script) -> Result<(Seen, Duration)> {
        let mut command = Command::new(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let (reader, writer) = child.stdout.take().zip(child.stdin.take()).ok_or("no pipes")?;
        let measured = match library {
            Library::Ours => ours::drive(reader, writer, script).await,
            Library::Sdk => sdk::drive(reader, writer, script).await,
            Library::None => bare::drive(reader, writer, script).await,
        };
        child.kill().await?;
        measured
    }
}
