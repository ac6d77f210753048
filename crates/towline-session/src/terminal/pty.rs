//! A guest on a terminal that the host makes for it.

use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use tokio::time::timeout;
use towline_model::Failure;
use towline_model::terminal::Size;
use towline_process::{Keyboard, Pty};

use super::{Heard, Sink, Source};

/// For a program to take more of its input.
const PATIENCE: Duration = Duration::from_secs(5);
const PASTE: [&str; 2] = ["\x1b[200~", "\x1b[201~"];
/// They would describe the terminal that Towline was started from.
const OUTER_TERMINAL: [&str; 7] =
    ["COLUMNS", "LINES", "TERM_PROGRAM", "TMUX", "ZELLIJ", "ZELLIJ_PANE_ID", "ZELLIJ_SESSION_NAME"];

pub(super) struct Program {
    pty: Pty,
    decoder: Decoder,
    buffer: Box<[u8]>,
}

pub(super) fn start(words: &[String]) -> Result<(Program, Keyboard), Failure> {
    let (program, args) =
        words.split_first().ok_or_else(|| Failure::usage("There is no command"))?;
    let mut command = towline_process::command(program);
    command.args(args).env("TERM", "xterm-256color");
    OUTER_TERMINAL.iter().for_each(|name| _ = command.env_remove(name));
    let (pty, keyboard) = Pty::spawn(command, Size::USUAL.rows, Size::USUAL.cols)
        .map_err(|error| Failure::runtime(format_args!("Cannot start `{program}`: {error}")))?;
    let decoder = UTF_8.new_decoder_without_bom_handling();
    Ok((Program { pty, decoder, buffer: vec![0; 16 << 10].into() }, keyboard))
}

impl Source for Program {
    async fn next(&mut self) -> Heard {
        match self.pty.read(&mut self.buffer).await {
            Ok(count) => {
                let room = self.decoder.max_utf8_buffer_length(count).unwrap_or_default();
                let mut text = String::with_capacity(room);
                let _ = self.decoder.decode_to_string(&self.buffer[..count], &mut text, false);
                Heard::Data(text)
            }
            Err(exit) => Heard::Ended(exit),
        }
    }
}

impl Sink for Keyboard {
    async fn press(&mut self, keys: &[u8]) -> Result<(), Failure> {
        let longest = keys.split(|key| matches!(key, b'\r' | b'\n')).map(<[u8]>::len).max();
        if let Some(most) = self.longest_line().filter(|most| longest > Some(*most)) {
            return Err(Failure::usage(format_args!(
                "The program reads lines of up to {most} bytes; nothing was typed"
            )));
        }
        let mut typed = 0;
        while typed < keys.len() {
            match timeout(PATIENCE, self.write(&keys[typed..])).await {
                Ok(Ok(count @ 1..)) => typed += count,
                _ => {
                    return Err(Failure::runtime(format_args!(
                        "The program is not reading; only {typed} of {} bytes were typed",
                        keys.len()
                    )));
                }
            }
        }
        Ok(())
    }

    async fn paste(&mut self, text: &str, bracketed: bool) -> Result<(), Failure> {
        let [open, close] = if bracketed { PASTE } else { ["", ""] };
        self.press(format!("{open}{}{close}", text.replace('\n', "\r")).as_bytes()).await
    }

    fn resize(&mut self, size: Size) -> Result<bool, Failure> {
        let (rows, cols) = size.bounded();
        Self::resize(self, rows.get(), cols.get()).map(|()| true).map_err(Failure::runtime)
    }
}
