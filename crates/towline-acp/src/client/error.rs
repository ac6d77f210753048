use std::fmt;
use std::time::Duration;

use crate::catalogue::command::InvalidCommand;
use crate::wire::Closed;
use crate::{Outcome, RpcError};

/// Why a client could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The agent's command line cannot be split.
    #[error("invalid agent command: {0}")]
    Command(#[from] InvalidCommand),

    /// The agent could not be started.
    #[cfg(feature = "spawn")]
    #[error("could not start `{command}`: {source}")]
    Spawn {
        /// The agent's command.
        command: String,
        /// Why not.
        source: towline_process::SpawnError,
    },

    /// The installed Copilot does not speak ACP.
    #[error("the installed copilot has no --acp flag")]
    CopilotTooOld,

    /// The agent answered with an error.
    #[error("{method} failed: {error}")]
    Agent {
        /// What was asked.
        method: String,
        /// Its answer.
        error: RpcError,
    },

    /// The agent's answer lacks what cannot be done without.
    #[error("the agent's answer to {method} is unusable: {problem}")]
    Malformed {
        /// What was asked.
        method: &'static str,
        /// What is wrong.
        problem: String,
    },

    /// The agent died, or the connection to it ended, before it answered.
    #[error("{0}")]
    Disconnected(Box<Disconnect>),

    /// The agent took too long.
    #[error("{method} got no answer within {} ms", after.as_millis())]
    Timeout {
        /// The step that ran out of time.
        method: String,
        /// How long it had.
        after: Duration,
        /// The environment variable that sets this limit, if one does.
        variable: Option<&'static str>,
    },

    /// The agent was quiet for longer than [`TurnOptions::silence_limit`](super::TurnOptions).
    #[error("the agent sent nothing for {} ms", .0.as_millis())]
    Silent(Duration),

    /// The agent did not end a cancelled turn in time, and was stopped.
    #[error("the agent ignored the cancellation for {} ms and was stopped", .0.as_millis())]
    CancelIgnored(Duration),

    /// The session is running another turn.
    #[error("the session is already running a turn")]
    Busy,

    /// Updates piled up unread while the client had to keep reading for an answer.
    #[error("more than {0} bytes of updates were left unread while waiting for the agent")]
    Overrun(usize),

    /// Something needed a person, and none could be asked.
    #[error("{0}")]
    NeedsPerson(Blocker),

    /// The agent lists auth methods, none has a credential, and one was required.
    #[error("agent advertised auth methods [{}] but no matching credentials found", .0.join(", "))]
    NoCredentials(Vec<String>),

    /// The agent does not advertise this method.
    #[error("the agent does not offer {0}")]
    Unsupported(&'static str),

    /// The prompt has content that the agent does not advertise.
    #[error(
        "prompt[{index}] {kind} content requires agentCapabilities.promptCapabilities.{capability}"
    )]
    UnsupportedContent {
        /// Which block.
        index: usize,
        /// Its type.
        kind: &'static str,
        /// What the agent would have to advertise.
        capability: &'static str,
    },

    /// The session has no way to choose a model.
    #[error("cannot use model {0:?}: the agent offers no choice of model")]
    NoModelControl(String),

    /// The session lists no such model, or several that the name could mean.
    #[error("cannot use model {wanted:?}: the agent offers {}", available.join(", "))]
    UnknownModel {
        /// What was asked for.
        wanted: String,
        /// What it could be.
        available: Vec<String>,
    },
}

/// What needed a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    /// A permission request, to which the resolver said [`Unavailable`](crate::Answer).
    #[error("a permission request needed a person, and none could be asked")]
    Permission,
    /// A question about the work itself, which no policy can answer.
    #[error("the agent asked the user a question, and nobody could answer it")]
    Question,
}

/// How a connection ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ending {
    /// What ended the stream.
    pub cause: Closed,
    /// How the agent's process ended, if it was launched.
    #[cfg(feature = "spawn")]
    pub exit: Option<towline_process::Exit>,
    /// Whether we had begun to close the connection before the agent did.
    pub asked: bool,
    /// Whether it had to be signalled.
    pub stopped: bool,
    /// The last 8 KiB of its stderr.
    pub stderr: String,
    /// The last lines on its stdout that were not JSON-RPC.
    pub noise: String,
}

/// A request that the end of the connection left unanswered.
#[derive(Clone, Debug)]
pub struct Disconnect {
    /// What was asked.
    pub method: String,
    /// What happened instead.
    pub ending: Ending,
}

impl fmt::Display for Disconnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, ending } = self;
        match ending.cause {
            Closed::Ended => write!(f, "the agent went away before it answered {method}")?,
            _ => write!(f, "{method} was cut short: {}", ending.cause)?,
        }
        #[cfg(feature = "spawn")]
        if let Some(exit) = ending.exit.filter(|_| !ending.stopped) {
            write!(f, " ({exit})")?;
        }
        let last_words = [ending.stderr.trim(), ending.noise.trim()];
        last_words.iter().find(|text| !text.is_empty()).map_or(Ok(()), |text| write!(f, ": {text}"))
    }
}

/// A turn that failed, with what it had done by then.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct TurnError {
    /// Why it failed.
    pub error: Error,
    /// Its text and counts so far.
    pub partial: Box<Outcome>,
}

impl From<TurnError> for Error {
    fn from(failed: TurnError) -> Self {
        failed.error
    }
}
