//! JSON that is decoded only as far as it is read.
//!
//! A missing member, a `null` and a value of another type all read as "not there", which is how
//! agents' frames have to be read.

mod canonical;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

pub(crate) use canonical::canonicalise;
use canonical::plain_run_end;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

/// A value inside a checked JSON text, or the absence of one.
///
/// ```
/// # use towline_acp::json::JsonBuf;
/// let update = JsonBuf::parse(r#"{"content": {"text": "hi"}}"#).unwrap();
/// assert_eq!(update.json().get("content").get("text").str().as_deref(), Some("hi"));
/// assert_eq!(update.json().get("no").get("such").str(), None);
/// ```
#[derive(Clone, Copy, Default)]
pub struct Json<'a> {
    /// Canonical text from the value's start. It may run past the value's end, which is only
    /// looked for when needed.
    rest: &'a str,
}

impl<'a> Json<'a> {
    pub(crate) fn at(canonical: &'a str, offset: usize) -> Self {
        Self { rest: canonical.get(offset..).unwrap_or_default() }
    }

    /// Where the value starts, if it is part of `text`.
    pub(crate) fn offset_in(self, text: &str) -> Option<usize> {
        let same_end =
            self.rest.as_bytes().as_ptr_range().end == text.as_bytes().as_ptr_range().end;
        text.len().checked_sub(self.rest.len()).filter(|_| same_end && self.exists())
    }

    fn first(self) -> Option<u8> {
        self.rest.as_bytes().first().copied()
    }

    /// Whether there is a value here, be it `null`.
    pub fn exists(self) -> bool {
        !self.rest.is_empty()
    }

    /// The value, unless it is absent or `null`.
    pub fn present(self) -> Option<Self> {
        self.first().is_some_and(|byte| byte != b'n').then_some(self)
    }

    /// Whether this is an object.
    pub fn is_object(self) -> bool {
        self.first() == Some(b'{')
    }

    /// Whether this is an array.
    pub fn is_array(self) -> bool {
        self.first() == Some(b'[')
    }

    /// Whether this is a string.
    pub fn is_string(self) -> bool {
        self.first() == Some(b'"')
    }

    /// Whether this is `true`.
    pub fn is_true(self) -> bool {
        self.first() == Some(b't')
    }

    /// Whether this is the string `plain`, which must need no escaping.
    #[inline]
    pub fn is(self, plain: &str) -> bool {
        let inside = self.rest.as_bytes().strip_prefix(b"\"");
        inside.and_then(|s| s.strip_prefix(plain.as_bytes())).is_some_and(|s| s.starts_with(b"\""))
    }

    /// An object's member. `key` must need no escaping.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let mut rest = self.rest.strip_prefix("{\"");
        while let Some(member) = rest {
            if let Some(rest) = member.strip_prefix(key).and_then(|after| after.strip_prefix("\":"))
            {
                return Self { rest };
            }
            rest =
                Self::at(member, string_end(member.as_bytes(), 0) + 2).after().strip_prefix(",\"");
        }
        Self::default()
    }

    /// An object's members in order. The keys are as written, without their quotes.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut previous: Option<Self> = None;
        std::iter::from_fn(move || {
            let rest = match previous {
                None => self.rest.strip_prefix("{\"")?,
                Some(value) => value.after().strip_prefix(",\"")?,
            };
            let end = string_end(rest.as_bytes(), 0);
            let value = *previous.insert(Self::at(rest, end + 2));
            Some((rest.get(..end)?, value))
        })
    }

    /// An array's items.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut previous: Option<Self> = None;
        std::iter::from_fn(move || {
            let rest = match previous {
                None => self.rest.strip_prefix('[').filter(|rest| !rest.starts_with(']'))?,
                Some(item) => item.after().strip_prefix(',')?,
            };
            Some(*previous.insert(Self { rest }))
        })
    }

    /// The items of an object's array `key`, and the object with that array emptied. The items are
    /// passed over only once.
    pub fn take_items(self, key: &str) -> Option<(Vec<JsonBuf>, JsonBuf)> {
        let mut rest = self.get(key).rest.strip_prefix('[')?;
        let (before, mut items) = (&self.rest[..self.rest.len() - rest.len()], Vec::new());
        while !rest.is_empty() && !rest.starts_with(']') {
            let (item, after) = rest.split_at(Self { rest }.len());
            items.push(JsonBuf(item.into()));
            rest = after.strip_prefix(',').unwrap_or(after);
        }
        let after = &rest[..end_of_nesting(rest.as_bytes(), 2)];
        Some((items, JsonBuf([before, after].concat().into())))
    }

    /// A string's text.
    #[inline]
    pub fn str(self) -> Option<Cow<'a, str>> {
        let inside = self.rest.strip_prefix('"')?;
        let run = plain_run_end(inside.as_bytes(), 0);
        if inside.as_bytes().get(run) == Some(&b'"') {
            return inside.get(..run).map(Cow::Borrowed);
        }
        let mut text = String::with_capacity(inside.len().min(run + 256));
        self.push_to(&mut text);
        Some(Cow::Owned(text))
    }

    /// A string's text, owned.
    pub fn string(self) -> Option<String> {
        self.str().map(Cow::into_owned)
    }

    /// Appends a string's text to `out`, and nothing for any other value.
    pub fn push_to(self, out: &mut String) {
        self.push_up_to(usize::MAX, out);
    }

    /// As [`push_to`](Self::push_to), but may stop once `out` is longer than `enough` bytes.
    pub fn push_up_to(self, enough: usize, out: &mut String) {
        let Some(mut rest) = self.rest.strip_prefix('"') else { return };
        while out.len() <= enough {
            let (plain, after) = rest.split_at(plain_run_end(rest.as_bytes(), 0));
            out.push_str(plain);
            let (character, length) = match *after.as_bytes() {
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b'b', ..] => (8, 2),
                [b'\\', b'f', ..] => (12, 2),
                // In canonical text only control characters are written this way.
                [b'\\', b'u', ..] => (u8::from_str_radix(&after[4..6], 16).unwrap_or_default(), 6),
                [b'\\', escaped, ..] => (escaped, 2),
                _ => return,
            };
            out.push(char::from(character));
            rest = &after[length..];
        }
    }

    /// A number, if it fits `T`.
    pub fn number<T: std::str::FromStr>(self) -> Option<T> {
        matches!(self.first()?, b'-' | b'0'..=b'9').then(|| self.raw().parse().ok())?
    }

    /// The value as compact JSON; empty if absent.
    pub fn raw(self) -> &'a str {
        &self.rest[..self.len()]
    }

    /// The value as a `T`, if it has that shape.
    pub fn decode<T: DeserializeOwned>(self) -> Option<T> {
        self.try_decode().ok()
    }

    /// The value as a `T`, or what is wrong with it.
    pub fn try_decode<T: DeserializeOwned>(self) -> serde_json::Result<T> {
        let text = if self.exists() { self.rest } else { "null" };
        T::deserialize(&mut serde_json::Deserializer::from_str(text))
    }

    /// Writes the value as `JSON.stringify` does with an indent of two, as if `depth` levels in.
    pub fn write_indented(self, mut depth: usize, out: &mut Vec<u8>) {
        // Deeper than this, the indentation would outgrow the text.
        const DEEPEST: usize = 64;
        let new_line = |out: &mut Vec<u8>, depth: usize| {
            out.push(b'\n');
            out.resize(out.len() + 2 * depth.min(DEEPEST), b' ');
        };
        let (bytes, mut at) = (self.raw().as_bytes(), 0);
        while let Some(&byte) = bytes.get(at) {
            let start = at;
            match (byte, bytes.get(at + 1)) {
                (b'"', _) => at = string_end(bytes, at + 1),
                (b'{', Some(b'}')) | (b'[', Some(b']')) => at += 1,
                (b'{' | b'[', _) => depth += 1,
                (b'}' | b']', _) => {
                    depth -= 1;
                    new_line(out, depth);
                }
                _ => {}
            }
            out.extend_from_slice(&bytes[start..=at]);
            match bytes[at] {
                b'{' | b'[' | b',' => new_line(out, depth),
                b':' => out.push(b' '),
                _ => {}
            }
            at += 1;
        }
    }

    /// A copy that does not borrow.
    pub fn to_buf(self) -> JsonBuf {
        JsonBuf(self.raw().into())
    }

    fn after(self) -> &'a str {
        &self.rest[self.len()..]
    }

    #[inline]
    fn len(self) -> usize {
        let bytes = self.rest.as_bytes();
        match self.first() {
            Some(b'"') => string_end(bytes, 1) + 1,
            Some(b'{' | b'[') => end_of_nesting(bytes, 0),
            _ => bytes
                .iter()
                .position(|byte| matches!(byte, b',' | b'}' | b']'))
                .unwrap_or(bytes.len()),
        }
    }
}

/// The offset after the bracket that leaves nothing open, where `depth` were open at the start.
#[inline]
fn end_of_nesting(bytes: &[u8], mut depth: usize) -> usize {
    let mut at = 0;
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at = string_end(bytes, at + 1),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

/// The offset of the quote that ends the string in which `at` lies.
#[inline]
fn string_end(bytes: &[u8], mut at: usize) -> usize {
    loop {
        at = plain_run_end(bytes, at);
        if bytes.get(at) != Some(&b'\\') {
            return at;
        }
        at += 2;
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.raw())
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: Option<&serde_json::value::RawValue> = serde_json::from_str(self.raw()).ok();
        raw.serialize(serializer)
    }
}

/// An owned [`Json`]. The default is "absent".
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct JsonBuf(std::sync::Arc<str>);

impl JsonBuf {
    /// Checks `text`, and makes it compact.
    pub fn parse(text: &str) -> Option<Self> {
        let rewritten = canonicalise(text, |_, _| {}).ok()?;
        Some(Self(rewritten.as_deref().unwrap_or(text).into()))
    }

    /// `value` as JSON; absent if it cannot be serialised.
    pub fn of(value: &impl Serialize) -> Self {
        serde_json::to_string(value).ok().and_then(|text| Self::parse(&text)).unwrap_or_default()
    }

    /// Whether there is no value here.
    pub fn is_absent(&self) -> bool {
        self.0.is_empty()
    }

    /// The value, to be read.
    pub fn json(&self) -> Json<'_> {
        Json { rest: &self.0 }
    }

    /// The value as compact JSON; empty if absent.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for JsonBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for JsonBuf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for JsonBuf {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<serde_json::value::RawValue>::deserialize(deserializer)?;
        Self::parse(raw.get()).ok_or_else(|| serde::de::Error::custom("invalid JSON"))
    }
}
