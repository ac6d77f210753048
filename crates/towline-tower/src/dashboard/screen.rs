//! A terminal's screen as rows of markup.

use std::fmt::Write;

use maud::{Html, html};
use vt100::{Cell, Color, Screen};

/// Beyond the 256 that a program can name.
const USUAL_TEXT: u16 = 256;
const USUAL_GROUND: u16 = 257;
const NAMED: [u32; 16] = [
    0x1c2128, 0xf47067, 0x57ab5a, 0xc69026, 0x539bf5, 0xb083f0, 0x39c5cf, 0xb7c0ca, 0x636e7b,
    0xff938a, 0x6bc46d, 0xdaaa3f, 0x6cb6ff, 0xdcbdfb, 0x56d4dd, 0xf0f3f6,
];

/// The classes of all colours, since the pages' policy forbids inline styles.
pub(super) fn palette() -> String {
    let level = |step: u32| if step == 0 { 0 } else { 55 + 40 * step };
    let cube = (0..216)
        .map(|index| level(index / 36) << 16 | level(index / 6 % 6) << 8 | level(index % 6));
    let greys = (0..24).map(|step| (8 + 10 * step) * 0x01_0101);
    let all = NAMED.into_iter().chain(cube).chain(greys).chain([0xd5dbe3, 0x10151c]);
    all.enumerate().fold(String::new(), |mut sheet, (index, colour)| {
        let _ = writeln!(
            sheet,
            ".f{index}{{color:#{colour:06x}}}.g{index}{{background:#{colour:06x}}}"
        );
        sheet
    })
}

fn index(colour: Color, usual: u16) -> u16 {
    let step = |level: u8| u16::from(level).saturating_sub(35) / 40;
    match colour {
        Color::Default => usual,
        Color::Idx(index) => index.into(),
        Color::Rgb(red, green, blue)
            if red.max(green).max(blue) - red.min(green).min(blue) < 24 =>
        {
            232 + (u16::from(green).saturating_sub(3) / 10).min(23)
        }
        Color::Rgb(red, green, blue) => 16 + 36 * step(red) + 6 * step(green) + step(blue),
    }
}

fn classes(cell: &Cell, under_cursor: bool) -> String {
    let (mut text, mut ground) =
        (index(cell.fgcolor(), USUAL_TEXT), index(cell.bgcolor(), USUAL_GROUND));
    if cell.inverse() {
        std::mem::swap(&mut text, &mut ground);
    }
    let mut classes = String::new();
    classes.extend((text != USUAL_TEXT).then(|| format!("f{text} ")));
    classes.extend((ground != USUAL_GROUND).then(|| format!("g{ground} ")));
    let marks = [
        (cell.bold(), "bold "),
        (cell.dim(), "faint "),
        (cell.italic(), "italic "),
        (cell.underline(), "underline "),
        (cell.is_wide(), "double "),
        (under_cursor, "cursor "),
    ];
    classes.extend(marks.into_iter().filter_map(|(has, class)| has.then_some(class)));
    classes
}

/// With the modes that say what keys are to send.
pub(super) fn render(screen: &Screen) -> Html {
    let ((rows, cols), cursor) =
        (screen.size(), (!screen.hide_cursor()).then(|| screen.cursor_position()));
    let runs = |row: u16| {
        let mut runs: Vec<(String, String)> = Vec::new();
        for (col, cell) in (0..cols.get()).filter_map(|col| Some((col, screen.cell(row, col)?))) {
            let (classes, text) = (
                classes(cell, cursor == Some((row, col))),
                if cell.has_contents() { cell.contents() } else { " " },
            );
            match runs.last_mut() {
                _ if cell.is_wide_continuation() => {}
                Some((last, run)) if *last == classes && !cell.is_wide() => *run += text,
                _ => runs.push((classes, text.into())),
            }
        }
        if let Some((_, run)) = runs.last_mut().filter(|(classes, _)| classes.is_empty()) {
            run.truncate(run.trim_end_matches(' ').len());
        }
        runs
    };
    html! {
        span #modes hidden data-cols=(cols.get()) data-rows=(rows.get())
            data-cursor-keys[screen.application_cursor()] data-bracketed[screen.bracketed_paste()] {}
        @for row in 0..rows.get() {
            div id={ "r" (row) } {
                @for (classes, text) in runs(row) { @if classes.is_empty() { (text) } @else { span class=(classes) { (text) } } }
            }
        }
    }
}
