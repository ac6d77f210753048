//! Yes or no, from the person at the terminal.

use std::io::{self, IsTerminal};
use std::path::Path;

use towline_model::Failure;
use towline_session::Home;
use towline_session::config::{Config, Trust};

use crate::console::{eprint, harmless_line};

pub(crate) fn stdin_is_terminal() -> bool {
    io::stdin().is_terminal()
}

pub(crate) fn has_terminal() -> bool {
    stdin_is_terminal() && io::stderr().is_terminal()
}

pub(crate) fn read_yes() -> bool {
    let mut line = String::new();
    io::stdin().read_line(&mut line).is_ok() && matches!(&*line.trim().to_lowercase(), "y" | "yes")
}

/// `config` with nothing left out for want of trust. With a `prefix` for the question, a person at
/// the terminal is asked for that.
pub(crate) fn trusted(
    home: &Home,
    cwd: &Path,
    config: Config,
    prefix: Option<&str>,
) -> Result<Config, Failure> {
    if let Some((risk, prefix)) = config.risk().zip(prefix).filter(|_| has_terminal()) {
        towline_process::discard_typed_input();
        eprint(&harmless_line(&format!("{prefix}{risk} Trust this file until it changes? (y/N) ")));
        if read_yes() {
            Trust::new(home).grant_config(&config.project)?;
            return Config::load(home, cwd)?.trusted();
        }
    }
    config.trusted()
}
