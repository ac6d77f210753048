use std::io;

/// A request from outside to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// SIGHUP: the terminal went away.
    Hangup = 1,
    /// SIGINT: Ctrl-C.
    CtrlC = 2,
    /// SIGTERM.
    Terminate = 15,
}

impl Interrupt {
    /// The signal's usual name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hangup => "SIGHUP",
            Self::CtrlC => "SIGINT",
            Self::Terminate => "SIGTERM",
        }
    }
}

/// Catches every [`Interrupt`] for the rest of the process's life.
#[derive(Debug)]
pub struct Interrupts(crate::sys::Signals);

impl Interrupts {
    /// Starts catching. Needs a Tokio runtime.
    pub fn catch() -> io::Result<Self> {
        crate::sys::Signals::catch().map(Self)
    }

    /// Waits for the next one. Cancel-safe.
    pub async fn next(&mut self) -> Interrupt {
        self.0.next().await
    }
}
