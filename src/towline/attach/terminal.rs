//! `attach` to a session whose program has a terminal.
//!
//! The program's output never reaches ours. We draw its screen from a copy, so it cannot write the
//! clipboard or make our terminal answer it.

use std::cell::{Cell, RefCell};
use std::io::{self, Read};

use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use tokio::sync::{Notify, mpsc};
use towline_client::{Feed, From, Session};
use towline_model::terminal::{Input, Screen as Copy, Size};
use towline_model::text::inline;
use towline_model::{Failure, Order, State};
use towline_process::{Interrupts, Resizes};

use super::screen::Screen;
use crate::console;
use crate::exit::cannot_print;
use crate::towline::Context;
use crate::towline::show::Tone;

/// Ctrl-], which few programs use.
const DETACH: u8 = 0x1d;

pub(super) async fn run(context: &Context, session: &Session) -> Result<u8, Failure> {
    let mut feed = session.feed(From::Turns(1), true).await?;
    feed.transcript_mut().screen = Some(Copy::default());
    let mut interrupts = Interrupts::catch().map_err(Failure::runtime)?;
    let (state, theirs, refusal, redraw) = Default::default();
    let seat = Seat { context, session, state, theirs, refusal, redraw };
    let raw = Raw::enter().map_err(cannot_print)?;
    let stayed = tokio::select! {
        stayed = seat.watch(&mut feed) => stayed,
        stayed = seat.pass_keys() => stayed,
        _ = interrupts.next() => Ok(()),
    };
    drop(raw);
    if let Some(last) = screen_of(&feed).filter(|_| seat.state.get() == State::Terminated) {
        context.print(&(context.paint.text(Tone::Plain, last.contents().trim_end()) + "\n"))?;
    }
    stayed.and_then(|()| context.print(&super::farewell(context, session, seat.state.get())))
}

fn screen_of<'a>(feed: &'a Feed<'_>) -> Option<&'a vt100::Screen> {
    feed.transcript().screen.as_ref()?.get()
}

/// All of our terminal but the status line.
fn room() -> Size {
    let ((cols, rows), small) =
        (Screen::size(), |count: usize| u16::try_from(count).unwrap_or(u16::MAX));
    let (rows, cols) = Size { cols: small(cols), rows: small(rows - 1) }.bounded();
    Size { cols: cols.get(), rows: rows.get() }
}

/// Raw mode and the alternate screen, until it is dropped.
struct Raw;

impl Raw {
    fn enter() -> io::Result<Self> {
        enable_raw_mode()?;
        let raw = Self;
        console::print_as_is("\x1b[?1049h").map(|()| raw)
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let modes = "\x1b[m\x1b>\x1b[0 q\x1b[?25h\x1b[?1;9;1000;1002;1003;1005;1006;2004l";
        let _ = console::print_as_is(&format!("{modes}\x1b[?1049l"));
        let _ = disable_raw_mode();
    }
}

struct Seat<'a> {
    context: &'a Context,
    session: &'a Session,
    state: Cell<State>,
    /// The size of the program's screen. Whoever typed last chose it.
    theirs: Cell<Option<Size>>,
    /// Why the last keys were not typed.
    refusal: RefCell<Option<String>>,
    redraw: Notify,
}

impl Seat<'_> {
    async fn watch(&self, feed: &mut Feed<'_>) -> Result<(), Failure> {
        let (mut shown, mut status, mut owned) = (None::<vt100::Screen>, String::new(), None);
        loop {
            let (over, mut told, since) = (feed.is_over(), Vec::new(), std::time::Instant::now());
            // A flood of output is still drawn now and then.
            let mut more = true;
            while more && since.elapsed() < super::FRAME {
                more = feed.read(&mut told).await?;
            }
            let changed = owned.replace(feed.is_owned()) != owned
                || feed.is_remote()
                || feed.cursor().asides > 0;
            if over || changed || !told.is_empty() {
                self.state.set(feed.standing().await?.status.state);
            }
            if over && !more {
                return Ok(());
            }
            let ((rows, cols), mut out) = (room().bounded(), String::new());
            self.theirs.set(screen_of(feed).map(Size::of));
            let mut now =
                screen_of(feed).cloned().unwrap_or_else(|| room().emulator(()).screen().clone());
            now.set_size(rows, cols);
            match shown.as_ref().filter(|shown| shown.size() == now.size()) {
                Some(shown) => out += &now.state_diff(shown),
                None => (out, status) = (now.state_formatted(), String::new()),
            }
            let line = self.status_line(feed, cols.get().into());
            if line != status {
                out += &format!("\x1b7\x1b[{};1H\x1b[m\x1b[2K{line}\x1b8", rows.get() + 1);
            }
            (shown, status) = (Some(now), line);
            console::print_as_is(&out).map_err(cannot_print)?;
            tokio::select! {
                () = tokio::task::yield_now(), if more => {}
                () = feed.changed() => {}
                () = self.redraw.notified() => {}
            }
        }
    }

    fn status_line(&self, feed: &Feed<'_>, width: usize) -> String {
        let (refusal, state) = (self.refusal.borrow(), self.state.get());
        let usual =
            if matches!(state, State::Idle | State::Working) { "live" } else { state.name() };
        let (tone, news) = refusal
            .as_deref()
            .or(feed.trouble())
            .map_or((Tone::Dim, usual), |news| (Tone::Yellow, news));
        let line = inline(&format!("^] detach · {} · {news}", self.session.label()), width - 1);
        format!("\x1b[?7l{}\x1b[?7h", self.context.paint.line(tone, &line))
    }

    /// Ends when the user detaches.
    async fn pass_keys(&self) -> Result<(), Failure> {
        let (sender, mut typed) = mpsc::channel(64);
        // Not joined: a read of the terminal cannot be withdrawn, and the process ends with it.
        std::thread::spawn(move || {
            let mut block = [0; 1024];
            while let Ok(count @ 1..) = io::stdin().read(&mut block)
                && sender.blocking_send(block[..count].to_vec()).is_ok()
            {}
        });
        let mut resizes = Resizes::catch().map_err(Failure::runtime)?;
        let (mut input, mut leaving) = (Input { size: Some(room()), keys: Vec::new() }, false);
        loop {
            if input.size.is_some() || !input.keys.is_empty() {
                let refusal = self.session.order(Order::Input(input)).await.err();
                if self
                    .refusal
                    .replace(refusal.as_ref().map(|failure| failure.message.clone()))
                    .is_some()
                    || refusal.is_some()
                {
                    // What was typed meanwhile followed keys that may not have arrived.
                    while refusal.is_some()
                        && let Ok(keys) = typed.try_recv()
                    {
                        leaving |= keys.contains(&DETACH);
                    }
                    self.redraw.notify_one();
                }
            }
            if leaving {
                return Ok(());
            }
            let mut blocks = Vec::new();
            tokio::select! {
                count = typed.recv_many(&mut blocks, 16) => leaving = count == 0,
                () = resizes.next() => self.redraw.notify_one(),
            }
            let mut keys = blocks.concat();
            if let Some(at) = keys.iter().position(|key| *key == DETACH) {
                keys.truncate(at);
                leaving = true;
            }
            input = Input {
                size: Some(room()).filter(|ours| !leaving && Some(*ours) != self.theirs.get()),
                keys,
            };
        }
    }
}
