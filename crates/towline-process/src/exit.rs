use std::fmt;

/// How a process ended. Both fields are `None` if that could not be learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// The exit code, if it exited by itself.
    pub code: Option<i32>,
    /// The number of the signal that ended it.
    pub signal: Option<i32>,
}

impl Exit {
    /// Whether it exited with code 0.
    pub fn success(self) -> bool {
        self.code == Some(0)
    }

    /// The signal as `SIGKILL` and the like.
    pub fn signal_name(self) -> Option<String> {
        let number = self.signal?;
        Some(crate::sys::signal_name(number).map_or_else(|| format!("SIG{number}"), str::to_owned))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let null = || "null".to_owned();
        let code = self.code.map_or_else(null, |code| code.to_string());
        write!(f, "exit={code}, signal={}", self.signal_name().unwrap_or_else(null))
    }
}
