//! Text for a person: colour, tables, times and progress.

mod page;

use std::borrow::Cow;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use jiff::Timestamp;
pub(super) use page::{Layout, Page};
use textwrap::core::display_width;
pub(super) use towline_model::money;
pub(super) use towline_model::shown::headline;
use towline_model::shown::{self, Line};
use towline_model::{Approval, State};

use crate::console::{harmless, harmless_line};

pub(super) const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain = 0,
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl From<State> for Tone {
    fn from(state: State) -> Self {
        match state {
            State::Waiting | State::Restarting => Self::Yellow,
            State::Failed => Self::Red,
            State::Working => Self::Green,
            State::Idle => Self::Plain,
            State::Stopped | State::Terminated => Self::Dim,
        }
    }
}

impl From<Line> for Tone {
    fn from(line: Line) -> Self {
        match line {
            Line::Command => Self::Bold,
            Line::Argument => Self::Plain,
            Line::Context => Self::Dim,
            Line::Removed => Self::Red,
            Line::Added => Self::Green,
        }
    }
}

/// A call's diffs, or else its output.
pub(super) fn details(call: &towline_acp::ToolCall) -> Vec<(Tone, String)> {
    shown::details(call).into_iter().map(|(kind, line)| (kind.into(), line)).collect()
}

/// All of what a question asks leave for, a painted line each.
pub(super) fn question(paint: Paint, approval: &Approval) -> Vec<String> {
    shown::question(approval).iter().map(|(kind, line)| paint.line((*kind).into(), line)).collect()
}

/// The only way that outside text reaches stdout, so that it cannot command a terminal.
#[derive(Clone, Copy)]
pub(super) struct Paint {
    terminal: bool,
    colour: bool,
}

impl Paint {
    pub(super) fn for_stdout() -> Self {
        let terminal = std::io::stdout().is_terminal();
        let unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { terminal, colour: terminal && !unwanted && !is_dumb() }
    }

    /// Text of any number of lines. A pipe gets it unchanged.
    pub(super) fn text(self, tone: Tone, text: &str) -> String {
        self.tint(tone, if self.terminal { harmless(text) } else { text.into() })
    }

    /// Text that must stay on one line and read in the order that it runs, in a pipe too.
    pub(super) fn line(self, tone: Tone, text: &str) -> String {
        self.tint(tone, harmless_line(text))
    }

    fn tint(self, tone: Tone, text: Cow<'_, str>) -> String {
        match self.colour && tone != Tone::Plain && !text.is_empty() {
            true => format!("\x1b[{}m{text}\x1b[0m", tone as u8),
            false => text.into_owned(),
        }
    }
}

pub(super) fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Aligns cells that have been painted. A heading that starts with `>` aligns its column right.
pub(super) fn table<const N: usize>(
    paint: Paint,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let top = headings.map(|heading| paint.line(Tone::Dim, heading.trim_start_matches('>')));
    let rows: Vec<_> = [top].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        for ((cell, width), heading) in row.iter().zip(widths).zip(headings) {
            let padding = " ".repeat(width - display_width(cell));
            text.extend(if heading.starts_with('>') {
                [&padding, cell, "  "]
            } else {
                [cell, &padding, "  "]
            });
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// Whole seconds from `time` to `now`.
pub(super) fn seconds_since(time: &str, now: Timestamp) -> Option<u64> {
    Some(now.duration_since(time.parse().ok()?).as_secs().max(0).unsigned_abs())
}

pub(super) fn span(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// A stored time, where the user is.
pub(super) fn local(time: &str) -> Option<jiff::ZonedDateTime> {
    static ZONE: std::sync::LazyLock<jiff::tz::TimeZone> =
        std::sync::LazyLock::new(jiff::tz::TimeZone::system);
    Some(time.parse::<Timestamp>().ok()?.to_zoned_datetime(ZONE.clone()))
}

/// The `cost` and `currency` of JSON output, which are null unless there is just one currency.
#[derive(serde::Serialize)]
pub(super) struct Price<'a> {
    cost: Option<f64>,
    currency: Option<&'a str>,
}

impl<'a> Price<'a> {
    pub(super) fn of(costs: impl IntoIterator<Item = (&'a String, &'a f64)>) -> Self {
        let mut costs = costs.into_iter();
        let only = costs.next().filter(|_| costs.next().is_none());
        let currency =
            only.map(|(currency, _)| &**currency).filter(|currency| !currency.is_empty());
        Self { cost: only.map(|(_, amount)| *amount), currency }
    }
}

/// `path`, with `~` for the home directory.
pub(super) fn place(path: &std::path::Path) -> String {
    static HOME: std::sync::LazyLock<Option<std::path::PathBuf>> =
        std::sync::LazyLock::new(std::env::home_dir);
    let within = HOME
        .as_ref()
        .filter(|home| home.parent().is_some())
        .and_then(|home| path.strip_prefix(home).ok());
    match within {
        Some(rest) if rest.as_os_str().is_empty() => "~".into(),
        Some(rest) => format!("~/{}", rest.display()),
        None => path.display().to_string(),
    }
}

/// As [`place`], or for a directory on a node as `scp` would name it.
pub(super) fn place_on(node: Option<&str>, path: &std::path::Path) -> String {
    node.map_or_else(|| place(path), |node| format!("{node}:{}", path.display()))
}

/// Shows that `doing` goes on, if stderr is a terminal, until it is dropped.
pub(super) async fn spin<T>(doing: &str) -> T {
    struct Wipe;
    impl Drop for Wipe {
        fn drop(&mut self) {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
    if !std::io::stderr().is_terminal() || is_dumb() {
        return std::future::pending().await;
    }
    let (since, doing) = (Instant::now(), harmless_line(doing));
    tokio::time::sleep(Duration::from_millis(400)).await;
    let (_wipe, mut turns) = (Wipe, SPINNER.into_iter().cycle());
    loop {
        let (mark, seconds) = (turns.next().unwrap_or(' '), since.elapsed().as_secs());
        let doing = towline_model::text::cut(&doing, 60);
        let _ = write!(std::io::stderr(), "\r{mark} {doing} ({})\x1b[K", span(seconds));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
