//! The host's own copy of the screen, and what the journal is told of it. No I/O.

use std::fmt::Write;

use towline_model::terminal::{Output, Picture, RECENT_EVENTS, Size, plain_text};
use vt100::{Callbacks, Parser, Screen};

/// A picture is due after this many events, which leaves room for those of the owner's own.
const MOST_EVENTS: u64 = RECENT_EVENTS / 2;
/// What a turn adds to the journal at most, beside its output.
const EVENTS_OF_TURN: u64 = 8;
/// With less output than this since the last picture, falling quiet is not worth another.
const WORTH_A_PICTURE: usize = 1024;
/// The most text in a turn's reply. The rest is in the journal all the same.
const LONGEST_REPLY: usize = 1 << 20;

pub(super) struct Display {
    parser: Parser<Answers>,
    events: u64,
    bytes: usize,
    /// What has been written since the running turn began.
    reply: Option<String>,
    drawn: bool,
}

/// What a terminal says when a program asks. Only the host answers, so that it is said once.
#[derive(Default)]
struct Answers(String);

impl Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        first: Option<u8>,
        _: Option<u8>,
        params: &[&[u16]],
        ending: char,
    ) {
        let ((row, col), Size { cols, rows }) = (screen.cursor_position(), Size::of(screen));
        let _ = match (first, params.first().and_then(|param| param.first()).unwrap_or(&0), ending)
        {
            (None, 0, 'c') => write!(self.0, "\x1b[?62;22c"),
            (None, 5, 'n') => write!(self.0, "\x1b[0n"),
            (None, 6, 'n') => write!(self.0, "\x1b[{};{}R", row + 1, (col + 1).min(cols)),
            (None, 18, 't') => write!(self.0, "\x1b[8;{rows};{cols}t"),
            _ => Ok(()),
        };
    }
}

impl Display {
    pub(super) fn new() -> Self {
        let parser = Size::USUAL.emulator(Answers::default());
        Self { parser, events: 0, bytes: 0, reply: None, drawn: false }
    }

    pub(super) fn screen(&self) -> &Screen {
        self.parser.screen()
    }

    pub(super) fn write(&mut self, data: String) -> Output {
        self.parser.process(data.as_bytes());
        self.reply
            .iter_mut()
            .filter(|reply| reply.len() < LONGEST_REPLY)
            .for_each(|reply| *reply += &data);
        (self.events, self.bytes) = (self.events + 1, self.bytes + data.len());
        let screen = if self.events >= MOST_EVENTS { self.picture().screen } else { None };
        Output { data, drawn: self.is_drawn(), screen }
    }

    /// Replaces all that is shown.
    pub(super) fn draw(&mut self, size: Size, data: String) -> Output {
        let (before, resized) = (self.screen().clone(), self.resize(size));
        self.parser.process(data.as_bytes());
        self.drawn = true;
        if resized {
            return self.picture();
        }
        let changes = self.screen().state_diff(&before);
        *self.parser.screen_mut() = before;
        self.write(changes)
    }

    /// Returns whether that is another size.
    pub(super) fn resize(&mut self, size: Size) -> bool {
        let ((rows, cols), before) = (size.bounded(), self.screen().size());
        if (rows, cols) != before {
            self.parser.set_size(rows, cols);
        }
        (rows, cols) != before
    }

    pub(super) fn picture(&mut self) -> Output {
        (self.events, self.bytes) = (0, 0);
        Output { screen: Some(Picture::of(self.screen())), ..Output::default() }
    }

    /// One taken when all is quiet cannot fall in the middle of an escape sequence.
    pub(super) fn wants_picture(&self) -> bool {
        self.bytes >= WORTH_A_PICTURE
    }

    pub(super) fn take_answers(&mut self) -> String {
        std::mem::take(&mut self.parser.callbacks_mut().0)
    }

    /// Gives a picture if one is due.
    pub(super) fn begin_turn(&mut self) -> Option<Output> {
        (self.reply, self.events) = (Some(String::new()), self.events + EVENTS_OF_TURN);
        (self.events >= MOST_EVENTS).then(|| self.picture())
    }

    /// What the program wrote since the turn began, or its screen if it draws.
    pub(super) fn end_turn(&mut self) -> String {
        let written = self.reply.take().unwrap_or_default();
        if self.is_drawn() { self.screen().contents() } else { plain_text(&written) }
    }

    fn is_drawn(&self) -> bool {
        self.drawn || self.screen().alternate_screen()
    }
}
