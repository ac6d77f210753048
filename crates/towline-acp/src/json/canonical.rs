//! Checks a JSON text and brings it to the form that JavaScript's `JSON.stringify` writes.
//!
//! That form is what acpx prints and stores. Most agents already write it, so the usual result
//! is "unchanged", found in one pass with no allocation. It also has one spelling for each
//! string, which lets [`Json`](super::Json) compare keys as bytes.
//!
//! Beyond JSON, half of a surrogate pair becomes U+FFFD and a raw control character in a string
//! is escaped. Depth costs a byte a level and no stack.

use std::fmt::Write;

pub(crate) struct Invalid;

/// Returns the rewritten text, or `None` if it is canonical already. If the text is an object,
/// `member` is given each of its keys and the offset of the value in the result.
pub(crate) fn canonicalise(
    text: &str,
    mut member: impl FnMut(&[u8], usize),
) -> Result<Option<String>, Invalid> {
    let mut scan = Scan { text, at: 0, rewritten: String::new(), copied: 0 };
    let mut open = Nesting::default();
    let mut wants_key = false;
    loop {
        if wants_key {
            let key = scan.key()?;
            if open.depth == 1 {
                member(key, scan.rewritten.len() + scan.at - scan.copied);
            }
        }
        match scan.token()? {
            b'"' => scan.string()?,
            b'{' if scan.takes(b'}') => {}
            b'[' if scan.takes(b']') => {}
            opener @ (b'{' | b'[') => {
                wants_key = opener == b'{';
                open.push(wants_key);
                continue;
            }
            b't' => scan.word(b"rue")?,
            b'f' => scan.word(b"alse")?,
            b'n' => scan.word(b"ull")?,
            b'-' | b'0'..=b'9' => scan.number()?,
            _ => return Err(Invalid),
        }
        loop {
            let Some(in_object) = open.innermost_is_object() else { return scan.finish() };
            match (scan.token()?, in_object) {
                (b',', _) => break wants_key = in_object,
                (b'}', true) | (b']', false) => open.pop(),
                _ => return Err(Invalid),
            }
        }
    }
}

/// A stack of "is an object", whose first 64 levels need no heap.
#[derive(Default)]
struct Nesting {
    depth: usize,
    shallow: u64,
    deep: Vec<bool>,
}

impl Nesting {
    fn push(&mut self, is_object: bool) {
        match self.depth {
            0..64 => self.shallow = self.shallow << 1 | u64::from(is_object),
            _ => self.deep.push(is_object),
        }
        self.depth += 1;
    }

    fn pop(&mut self) {
        if self.deep.pop().is_none() {
            self.shallow >>= 1;
        }
        self.depth -= 1;
    }

    fn innermost_is_object(&self) -> Option<bool> {
        (self.depth > 0).then(|| self.deep.last().copied().unwrap_or(self.shallow & 1 == 1))
    }
}

struct Scan<'a> {
    text: &'a str,
    at: usize,
    /// The result for `text[..copied]`.
    rewritten: String,
    copied: usize,
}

impl<'a> Scan<'a> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Drops `text[start..at]` from the result, and returns where to write its replacement.
    fn replace_from(&mut self, start: usize) -> &mut String {
        if self.copied == 0 {
            self.rewritten.reserve(self.text.len());
        }
        self.rewritten.push_str(&self.text[self.copied..start]);
        self.copied = self.at;
        &mut self.rewritten
    }

    #[inline]
    fn skip_space(&mut self) {
        let start = self.at;
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
            // A line's indentation, up to sixteen spaces at a time.
            if let Some(next) = self.text.as_bytes()[self.at..].first_chunk() {
                let differences = u128::from_le_bytes(*next) ^ u128::from_le_bytes([b' '; 16]);
                self.at += differences.trailing_zeros() as usize / 8;
            }
        }
        if self.at > start {
            self.replace_from(start);
        }
    }

    #[inline]
    fn token(&mut self) -> Result<u8, Invalid> {
        if self.peek().is_some_and(|byte| byte <= b' ') {
            self.skip_space();
        }
        let byte = self.peek().ok_or(Invalid)?;
        self.at += 1;
        Ok(byte)
    }

    #[inline]
    fn takes(&mut self, byte: u8) -> bool {
        self.skip_space();
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn word(&mut self, rest: &[u8]) -> Result<(), Invalid> {
        let found = self.text.as_bytes()[self.at..].starts_with(rest);
        self.at += rest.len();
        if found { Ok(()) } else { Err(Invalid) }
    }

    #[inline(always)]
    fn key(&mut self) -> Result<&'a [u8], Invalid> {
        if self.token()? != b'"' {
            return Err(Invalid);
        }
        let start = self.at;
        self.string()?;
        let key = &self.text.as_bytes()[start..self.at - 1];
        if self.token()? == b':' { Ok(key) } else { Err(Invalid) }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), Invalid> {
        let bytes = self.text.as_bytes();
        loop {
            self.at = plain_run_end(bytes, self.at);
            match bytes[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(());
                }
                [b'\\', b'"' | b'\\' | b'n' | b't' | b'r' | b'b' | b'f', ..] => self.at += 2,
                _ => self.respell_character()?,
            }
        }
    }

    #[inline(never)]
    fn respell_character(&mut self) -> Result<(), Invalid> {
        let start = self.at;
        let (character, length) = match self.text.as_bytes()[start..] {
            [b'\\', b'/', ..] => ('/', 2),
            [control @ ..b' ', ..] => (char::from(control), 1),
            _ => {
                let first = self.code_unit(start).ok_or(Invalid)?;
                let units = [Some(first), self.code_unit(start + 6)].into_iter().flatten();
                let decoded = char::decode_utf16(units).next().and_then(Result::ok);
                decoded.map_or((char::REPLACEMENT_CHARACTER, 6), |c| (c, 6 * c.len_utf16()))
            }
        };
        self.at += length;
        let out = self.replace_from(start);
        match character {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            '\r' => out.push_str("\\r"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            ..' ' => drop(write!(out, "\\u{:04x}", u32::from(character))),
            _ => out.push(character),
        }
        Ok(())
    }

    fn code_unit(&self, at: usize) -> Option<u16> {
        let digits = self.text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
    }

    fn digits(&mut self) -> Result<(), Invalid> {
        let start = self.at;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(Invalid) }
    }

    fn number(&mut self) -> Result<(), Invalid> {
        let start = self.at - 1;
        self.at = start + usize::from(self.text.as_bytes()[start] == b'-');
        match self.peek() {
            Some(b'0') => self.at += 1,
            _ => self.digits()?,
        }
        let integer_end = self.at;
        if self.peek() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.peek(), Some(b'e' | b'E')) {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            self.digits()?;
        }
        // Integers keep every digit, unlike in JavaScript, because ids must be echoed exactly.
        if self.at > integer_end {
            let value: f64 = self.text[start..self.at].parse().map_err(|_| Invalid)?;
            let mut buffer = ryu_js::Buffer::new();
            let spelling = if value.is_finite() { buffer.format_finite(value) } else { "null" };
            if spelling != &self.text[start..self.at] {
                self.replace_from(start).push_str(spelling);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Option<String>, Invalid> {
        self.skip_space();
        if self.at < self.text.len() {
            return Err(Invalid);
        }
        Ok((self.copied > 0).then(|| self.rewritten + &self.text[self.copied..]))
    }
}

/// The offset of the next quote, backslash or control character, else the length.
#[inline]
pub(super) fn plain_run_end(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let below = |word: u64, byte: u8| word.wrapping_sub(ONES * u64::from(byte)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    // Eight bytes at a time: most strings are too short to repay a call to `memchr`.
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let hits = (equal(word, b'"') | equal(word, b'\\') | below(word, b' ')) & (ONES << 7);
        if hits != 0 {
            return at + hits.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')) {
        at += 1;
    }
    at
}
