//! Our standard streams.
//!
//! What an agent wrote reaches a pipe unchanged, and a terminal with its control characters
//! made visible, so that it cannot set the title, write the clipboard or redraw a question.

use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
use towline_acp::wire::Outbox;
pub(crate) use towline_model::text::{harmless, harmless_line};

/// Stdout, written so that a stalled reader blocks no timer or signal.
pub(crate) fn open_stdout() -> io::Result<Outbox> {
    let (outbox, drain) = Outbox::new(towline_process::stdout_writer()?);
    tokio::spawn(drain);
    Ok(outbox)
}

/// Whether a failed write only means that the reader has seen enough.
pub(crate) fn reader_left(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Writes to stdout at once, for output that is complete.
pub(crate) fn print(text: &str) -> io::Result<()> {
    print_as_is(&if io::stdout().is_terminal() { harmless(text) } else { text.into() })
}

/// As [`print()`], for text that is known to be harmless.
pub(crate) fn print_as_is(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if text.len() > 32 << 10 {
        towline_process::widen_pipe(&stdout);
    }
    unless_reader_left(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Prints `value` as one line, which its reader can start on before the end is written.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    if io::stdout().is_terminal() {
        return print(&(serde_json::to_string(value)? + "\n"));
    }
    towline_process::widen_pipe(&io::stdout());
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let written = serde_json::to_writer(&mut stdout, value).map_err(io::Error::from);
    unless_reader_left(written.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()))
}

fn unless_reader_left(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if reader_left(&error) { Ok(()) } else { Err(error) })
}

/// Writes to stderr. There is nowhere to report a failure of that.
pub(crate) fn eprint(text: &str) {
    let mut stderr = io::stderr().lock();
    let text = if stderr.is_terminal() { harmless(text) } else { text.into() };
    let _ = stderr.write_all(text.as_bytes());
}
