use std::fmt;

use bytes::Bytes;

use super::RpcError;
use crate::json::{Json, canonicalise};

/// One JSON-RPC message, kept as compact text. Cloning shares the text.
#[derive(Clone)]
pub struct Frame {
    /// Always UTF-8.
    text: Bytes,
    kind: Kind,
    at: Offsets,
}

/// What a [`Frame`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Has a method and an id, and must be answered.
    Request,
    /// Has a method and no id.
    Notification,
    /// Has no method: the answer to a request that went the other way.
    Response,
}

/// Where each member's value starts; 0 if it is absent.
#[derive(Clone, Copy, Default)]
struct Offsets {
    version: usize,
    id: usize,
    method: usize,
    params: usize,
    result: usize,
    error: usize,
    foreign: usize,
}

impl Frame {
    /// Reads one line, without its line end. `None` means that it is not a JSON-RPC message.
    pub fn parse(line: Bytes) -> Option<Self> {
        let Ok(text) = simdutf8::basic::from_utf8(&line) else {
            return Self::parse(String::from_utf8_lossy(&line).into_owned().into());
        };
        let mut at = Offsets::default();
        let rewritten = canonicalise(text, |key, offset| match key {
            b"jsonrpc" => at.version = offset,
            b"id" => at.id = offset,
            b"method" => at.method = offset,
            b"params" => at.params = offset,
            b"result" => at.result = offset,
            b"error" => at.error = offset,
            _ => at.foreign = offset,
        });
        let text = rewritten.ok()?.map_or(line, Bytes::from);
        let mut frame = Self { text, kind: Kind::Response, at };
        // Without a version, only the members tell a careless agent from a JSON logger.
        if at.version == 0 && (at.foreign != 0 || at.method | at.result | at.error == 0) {
            return None;
        }
        frame.kind = match (frame.member(at.method).is_string(), frame.id().present()) {
            (true, Some(_)) => Kind::Request,
            (true, None) => Kind::Notification,
            (false, _) if at.method == 0 && at.id != 0 => Kind::Response,
            (false, _) => return None,
        };
        Some(frame)
    }

    /// The compact text.
    #[expect(unsafe_code, reason = "checking again would cost more than parsing did")]
    pub fn as_str(&self) -> &str {
        // SAFETY: `parse`, the only constructor, stores checked bytes or a `String`.
        unsafe { str::from_utf8_unchecked(&self.text) }
    }

    /// The compact text, to be shared.
    pub fn bytes(&self) -> &Bytes {
        &self.text
    }

    /// Request, notification or response.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The whole message.
    pub fn json(&self) -> Json<'_> {
        Json::at(self.as_str(), 0)
    }

    /// The id, a number or a string.
    pub fn id(&self) -> Json<'_> {
        self.member(self.at.id)
    }

    /// The method; empty for a response.
    pub fn method(&self) -> std::borrow::Cow<'_, str> {
        self.member(self.at.method).str().unwrap_or_default()
    }

    /// Whether this is a request or notification of `method`.
    #[inline]
    pub fn is(&self, method: &str) -> bool {
        self.member(self.at.method).is(method)
    }

    /// The parameters.
    pub fn params(&self) -> Json<'_> {
        self.member(self.at.params)
    }

    /// The result of a response.
    pub fn result(&self) -> Json<'_> {
        self.member(self.at.result)
    }

    /// The error of a response.
    pub fn error(&self) -> Option<RpcError> {
        self.member(self.at.error).present().map(RpcError::read)
    }

    /// The text with some of its values swapped for other JSON. Absent values stay absent.
    pub fn replacing(&self, changes: &mut [(Json<'_>, String)]) -> String {
        let text = self.as_str();
        changes.sort_by_key(|(value, _)| value.offset_in(text));
        let (mut result, mut copied) = (String::new(), 0);
        for (value, replacement) in changes {
            if let Some(start) = value.offset_in(text).filter(|start| *start >= copied) {
                result.extend([&text[copied..start], replacement]);
                copied = start + value.raw().len();
            }
        }
        result + &text[copied..]
    }

    #[inline]
    fn member(&self, offset: usize) -> Json<'_> {
        if offset == 0 { Json::default() } else { Json::at(self.as_str(), offset) }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
