//! A session whose program has a terminal in place of ACP.
//!
//! Its output is journalled as it came, and now and then with the whole screen, so that the last
//! [`RECENT_EVENTS`] are enough to show it. Keys are never journalled, since they may be a password.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use serde_with::base64::Base64;
use towline_acp::wire::Frame;
use vt100::{Callbacks, Parser};

/// The notification whose parameters are an [`Output`].
pub const OUTPUT: &str = "_towline/terminal_output";
/// The request whose parameters are an [`Input`].
pub const INPUT: &str = "_towline/terminal_input";
/// How far back a viewer starts unless it says otherwise.
pub const RECENT_EVENTS: u64 = 200;
/// What Ctrl-C sends.
pub const INTERRUPT: u8 = 3;

/// A terminal's size. It is kept from 2 by 2 up to 500 columns by 200 rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Size {
    /// Columns.
    pub cols: u16,
    /// Rows.
    pub rows: u16,
}

/// What a person does at the terminal.
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Input {
    /// The size that it is to have, before the keys.
    pub size: Option<Size>,
    /// What was typed.
    #[serde_as(as = "Base64")]
    pub keys: Vec<u8>,
}

/// What the program wrote.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Output {
    /// With its escape sequences.
    pub data: String,
    /// It draws on the whole screen, and so cannot be read as lines.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drawn: bool,
    /// The screen after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen: Option<Picture>,
}

/// A whole screen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Picture {
    /// Its size.
    pub size: Size,
    /// What draws it on a terminal of that size.
    pub data: String,
}

/// What a viewer knows of the screen.
#[derive(Default)]
pub struct Screen(Option<Box<Parser>>);

impl Size {
    /// Until a viewer gives another.
    pub const USUAL: Self = Self { cols: 120, rows: 32 };

    /// Rows, then columns, within the limits.
    pub fn bounded(self) -> (NonZeroU16, NonZeroU16) {
        let within = |count: u16, most| NonZeroU16::MIN.saturating_add(count.clamp(2, most) - 1);
        (within(self.rows, 200), within(self.cols, 500))
    }

    /// That of `screen`.
    pub fn of(screen: &vt100::Screen) -> Self {
        let (rows, cols) = screen.size();
        Self { cols: cols.get(), rows: rows.get() }
    }

    /// A blank terminal of this size.
    pub fn emulator<C: Callbacks>(self, callbacks: C) -> Parser<C> {
        let (rows, cols) = self.bounded();
        Parser::new_with_callbacks(rows, cols, 0, callbacks)
    }
}

impl Input {
    /// With no change of size.
    pub fn keys(keys: impl Into<Vec<u8>>) -> Self {
        Self { size: None, keys: keys.into() }
    }
}

impl Output {
    /// The one in `frame`, if that holds any.
    pub fn of(frame: &Frame) -> Option<Self> {
        frame.is(OUTPUT).then(|| frame.params().decode())?
    }
}

/// A program's output as lines of text.
pub fn plain_text(data: &str) -> String {
    anstream::adapter::strip_str(data).to_string().replace('\r', "")
}

impl Picture {
    /// As `screen` is now.
    pub fn of(screen: &vt100::Screen) -> Self {
        let page = if screen.alternate_screen() { "\x1b[?1049h" } else { "\x1b[?1049l" };
        Self { size: Size::of(screen), data: format!("{page}{}", screen.state_formatted()) }
    }
}

impl Screen {
    /// `None` until a whole screen has been seen.
    pub fn get(&self) -> Option<&vt100::Screen> {
        self.0.as_deref().map(Parser::screen)
    }

    /// Returns whether it had to be drawn afresh, which the output alone would not have done.
    pub fn take(&mut self, output: &Output) -> bool {
        self.0.iter_mut().for_each(|parser| parser.process(output.data.as_bytes()));
        let Some(picture) = &output.screen else { return false };
        // A picture lacks some state, such as the scroll region, so one that agrees is passed over.
        if let Some(parser) = &mut self.0 {
            let ((rows, cols), before) = (picture.size.bounded(), parser.screen().size());
            if (rows, cols) != before {
                parser.set_size(rows, cols);
            }
            if Picture::of(parser.screen()) == *picture {
                return (rows, cols) != before;
            }
        }
        self.0.insert(picture.size.emulator(()).into()).process(picture.data.as_bytes());
        true
    }
}

impl std::fmt::Debug for Screen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.get().map(vt100::Screen::contents).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_viewer_has_the_hosts_screen_whatever_is_written_and_whenever_it_joins() {
        let words = "a|日本|e\u{301}|🚀|\r\n|\n|\t|\x08|\x1b7|\x1b8|\x1bM|\x1bc|\x1b[?1049h|\x1b[?1049l|\x1b[?6h|\x1b[31m|\x1b[44m";
        let (words, endings): (Vec<_>, _) = (words.split('|').collect(), b"@ABCDEFGHJKLMPSTXdr");
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut host, mut viewer) =
                (Size { cols: 9, rows: 4 }.emulator(()), Screen::default());
            for step in 0..200 {
                let data = match random.u8(..3) {
                    0 => {
                        let ending = char::from(endings[random.usize(..endings.len())]);
                        format!("\x1b[{};{}{ending}", random.u8(..12), random.u8(..12))
                    }
                    _ => words[random.usize(..words.len())].into(),
                };
                host.process(data.as_bytes());
                if step % 20 == 0 {
                    let (rows, cols) =
                        Size { cols: random.u16(..12), rows: random.u16(..6) }.bounded();
                    host.set_size(rows, cols);
                }
                let screen = (step % 20 == 0).then(|| Picture::of(host.screen()));
                let (pictured, output) = (screen.is_some(), Output { data, drawn: false, screen });
                if step >= seed % 100 {
                    viewer.take(&output);
                    let rows = |screen: &vt100::Screen| -> Vec<String> {
                        screen.rows(0, 99).map(|row| row.trim_end().to_owned()).collect()
                    };
                    if pictured || seed % 100 == 0 {
                        assert_eq!(
                            rows(viewer.get().unwrap()),
                            rows(host.screen()),
                            "seed {seed}, step {step}"
                        );
                    }
                }
            }
        }
    }
}
