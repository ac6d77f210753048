//! What each of the programs can also be: a session's owner, a terminal's host, or the demo agent.

use towline_session::Program;

use crate::{console, demo, runtime};

/// Plays the role that the command line asks for, if it does, and gives the exit code.
pub(crate) fn play() -> Option<u8> {
    let mut words = std::env::args_os().skip(1);
    let (flag, argument) = (words.next()?, words.next());
    match (flag.to_str()?, argument) {
        (Program::TERMINAL_FLAG, Some(guest)) => {
            let hosting = runtime::run(towline_session::terminal::host(guest.to_str()?));
            let hosted = hosting.map_err(towline_model::Failure::runtime).flatten();
            Some(
                hosted.inspect_err(|failure| console::eprint(&format!("{failure}\n"))).unwrap_or(1),
            )
        }
        (Program::OWNER_FLAG, None) => {
            let ended = runtime::run_guarded(towline_session::owner::run());
            Some(u8::from(!matches!(ended, Ok(Ok(())))))
        }
        (Program::DEMO_FLAG, None) => Some(be_demo()),
        _ => None,
    }
}

pub(crate) fn be_demo() -> u8 {
    let served = runtime::run(demo::serve()).and_then(|ended| ended.map_err(std::io::Error::other));
    u8::from(served.inspect_err(|error| console::eprint(&format!("{error}\n"))).is_err())
}
