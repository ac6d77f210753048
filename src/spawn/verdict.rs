use std::io;
use std::sync::Arc;

use towline_process::{Exit, Interrupt, SpawnError};

/// Why a run was ended from outside.
pub(super) enum Cut {
    Timeout(u32),
    Signal(Interrupt),
    Unprintable(Arc<io::Error>),
}

impl Cut {
    pub(super) fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_))
    }
}

pub(super) enum Problem {
    NotStarted(SpawnError),
    Cut(Cut),
    /// The child ended badly by itself.
    Exit,
    /// The conversation failed, in these words.
    Protocol(String),
    /// The agent was refused all that it asked for, or edited without leave.
    Permissions(String),
}

/// How a run ended.
pub(super) struct Verdict {
    /// `None` is success.
    pub(super) problem: Option<Problem>,
    /// How the child ended, if it did so by itself.
    pub(super) exit: Option<Exit>,
}

impl Verdict {
    pub(super) fn cut(cut: Cut) -> Self {
        Self { problem: Some(Problem::Cut(cut)), exit: None }
    }

    pub(super) fn not_started(error: SpawnError) -> Self {
        Self { problem: Some(Problem::NotStarted(error)), exit: None }
    }

    pub(super) fn by_exit(exit: Option<Exit>) -> Self {
        Self { problem: exit.is_some_and(|exit| !exit.success()).then_some(Problem::Exit), exit }
    }

    pub(super) fn was_signalled(&self) -> bool {
        matches!(self.problem, Some(Problem::Cut(Cut::Signal(_))))
    }

    /// The child's own code where it has one, and otherwise those of `timeout` and the shell.
    pub(super) fn exit_code(&self) -> u8 {
        let childs =
            self.exit.and_then(|exit| exit.code.or(exit.signal.map(|signal| 128 + signal)));
        let childs = childs.and_then(|code| u8::try_from(code).ok()).filter(|code| *code != 0);
        match &self.problem {
            None => 0,
            Some(Problem::Cut(Cut::Timeout(_))) => 124,
            Some(Problem::Cut(Cut::Signal(signal))) => 128 + *signal as u8,
            Some(Problem::Cut(Cut::Unprintable(_)) | Problem::NotStarted(_)) => 1,
            Some(Problem::Permissions(_)) => 5,
            Some(Problem::Exit | Problem::Protocol(_)) => childs.unwrap_or(1),
        }
    }
}
