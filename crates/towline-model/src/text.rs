//! Text for a person: shortened as acpx does, which counts UTF-16 code units, and made harmless.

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

/// `text` with every control character but line feed and tab made visible.
pub fn harmless(text: &str) -> Cow<'_, str> {
    escape(text, |c| c.is_control() && !matches!(c, '\n' | '\t'))
}

/// As [`harmless`], for words that a person is to approve: one line, read in the order it runs.
pub fn harmless_line(text: &str) -> Cow<'_, str> {
    escape(text, |c| {
        c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    })
}

/// Uses JSON's escapes, so that JSON stays JSON.
fn escape(text: &str, dangerous: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(dangerous) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 16);
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            _ if !dangerous(character) => shown.push(character),
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            _ => shown.push_str(&format!("\\u{:04x}", u32::from(character))),
        }
    }
    shown.into()
}
