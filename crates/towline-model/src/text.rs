//! Shortening text as acpx does, which counts UTF-16 code units.

use std::borrow::Cow;

/// The longest start of `text` that has at most `units`.
pub fn head(text: &str, units: usize) -> &str {
    if text.len() <= units {
        return text;
    }
    let mut used = 0;
    let end = text.char_indices().find(|(_, character)| {
        used += character.len_utf16();
        used > units
    });
    end.map_or(text, |(at, _)| &text[..at])
}

/// `text` within `units`, ending in `...` if it had to be cut.
pub fn cut(text: &str, units: usize) -> Cow<'_, str> {
    match head(text, units) {
        whole if whole.len() == text.len() => whole.into(),
        _ => format!("{}...", head(text, units.saturating_sub(3))).into(),
    }
}

/// As [`cut`], on one line with single spaces.
pub fn inline(text: &str, units: usize) -> String {
    let mut line = String::new();
    for word in text.split_whitespace() {
        if line.len() > 3 * units {
            break;
        }
        line.push_str(if line.is_empty() { "" } else { " " });
        line.push_str(head(word, units + 2));
    }
    cut(&line, units).into_owned()
}

/// The longest end of `text` that has at most `units`.
pub fn tail(text: &str, units: usize) -> &str {
    let mut used = 0;
    let fitting = text.char_indices().rev().take_while(|(_, character)| {
        used += character.len_utf16();
        used <= units
    });
    &text[fitting.last().map_or(text.len(), |(at, _)| at)..]
}
