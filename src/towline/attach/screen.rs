//! The terminal: finished lines scroll away above a few that are redrawn.

use std::io::{self, Write};

use crossterm::cursor::{MoveToColumn, MoveUp};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, Event};
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap,
    EndSynchronizedUpdate,
};
use crossterm::{execute, queue};
use tokio::sync::mpsc;

/// In raw mode until it is dropped.
pub(super) struct Screen {
    /// How far the cursor is below the first redrawn row.
    depth: u16,
    pub(super) events: mpsc::Receiver<Event>,
}

impl Screen {
    pub(super) fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let (sender, events) = mpsc::channel(64);
        let screen = Self { depth: 0, events };
        execute!(io::stdout(), EnableBracketedPaste)?;
        // Not joined: a read of the terminal cannot be withdrawn, and the process ends with it.
        std::thread::spawn(move || {
            while crossterm::event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
        });
        Ok(screen)
    }

    /// Columns and rows.
    pub(super) fn size() -> (usize, usize) {
        let (columns, rows) =
            terminal::size().ok().filter(|size| size.0 > 0 && size.1 > 0).unwrap_or((80, 24));
        (columns.into(), rows.into())
    }

    /// Adds `finished` for good, and shows `rows` below it with the cursor at this row and column.
    pub(super) fn draw(
        &mut self,
        finished: &str,
        rows: &[String],
        cursor: (usize, usize),
    ) -> io::Result<()> {
        let small = |number: usize| u16::try_from(number).unwrap_or(u16::MAX);
        // Rows that scrolled away could not be wiped.
        let hidden = rows.len().saturating_sub(Self::size().1).min(cursor.0);
        let mut out = Vec::new();
        queue!(out, BeginSynchronizedUpdate)?;
        move_up(&mut out, self.depth)?;
        queue!(out, MoveToColumn(0), Clear(ClearType::FromCursorDown))?;
        out.extend(finished.replace('\n', "\r\n").bytes());
        queue!(out, DisableLineWrap)?;
        out.extend(rows[hidden..].join("\r\n").bytes());
        move_up(&mut out, small(rows.len().saturating_sub(cursor.0 + 1)))?;
        queue!(out, EnableLineWrap, MoveToColumn(small(cursor.1)), EndSynchronizedUpdate)?;
        self.depth = small(cursor.0 - hidden);
        let mut stdout = io::stdout().lock();
        stdout.write_all(&out).and_then(|()| stdout.flush())
    }
}

/// To a terminal, up by none is up by one.
fn move_up(out: &mut Vec<u8>, rows: u16) -> io::Result<()> {
    if rows > 0 { queue!(out, MoveUp(rows)) } else { Ok(()) }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.draw("", &[], (0, 0));
        let _ = execute!(io::stdout(), DisableBracketedPaste);
        let _ = terminal::disable_raw_mode();
    }
}
