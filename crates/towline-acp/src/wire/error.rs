use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::Json;

/// A JSON-RPC error, received or to be sent. It displays as its [`reason`](Self::reason).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RpcError {
    /// One of the constants below, or the peer's own.
    pub code: i64,
    /// Often generic, with the cause in `data`.
    pub message: String,
    /// Whatever else the peer said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

impl RpcError {
    /// The peer could not read the message.
    pub const PARSE: i64 = -32700;
    /// The method is not offered.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The parameters are wrong.
    pub const INVALID_PARAMS: i64 = -32602;
    /// Any other failure.
    pub const INTERNAL: i64 = -32603;
    /// The user must log in first.
    pub const AUTH_REQUIRED: i64 = -32000;
    /// No such file or session.
    pub const NOT_FOUND: i64 = -32002;

    /// An error with no data.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    /// A failure with its cause.
    pub fn internal(details: impl fmt::Display) -> Self {
        Self::new(Self::INTERNAL, "Internal error").with(json!({"details": details.to_string()}))
    }

    /// A refusal of the parameters, with what is wrong.
    pub fn invalid_params(details: impl fmt::Display) -> Self {
        Self {
            code: Self::INVALID_PARAMS,
            message: "Invalid params".into(),
            ..Self::internal(details)
        }
    }

    /// The answer to a request that is not offered.
    pub fn method_not_found(method: &str) -> Self {
        Self::new(Self::METHOD_NOT_FOUND, format!("\"Method not found\": {method}"))
            .with(json!({"method": method}))
    }

    /// The answer for a missing file or session. Some agents go by this wording.
    pub fn not_found(uri: impl fmt::Display) -> Self {
        Self::new(Self::NOT_FOUND, format!("Resource not found: {uri}"))
            .with(json!({"uri": uri.to_string()}))
    }

    fn with(self, data: Value) -> Self {
        Self { data: Some(Box::new(data)), ..self }
    }

    pub(crate) fn read(error: Json<'_>) -> Self {
        let message = error.get("message").string().or_else(|| error.string());
        Self {
            code: error.get("code").number().unwrap_or(Self::INTERNAL),
            message: message.unwrap_or_else(|| error.raw().to_owned()),
            data: error.get("data").decode::<Option<Box<Value>>>().flatten(),
        }
    }

    /// The most telling words in the error, wherever the peer put them.
    pub fn reason(&self) -> String {
        let Some(data) = &self.data else { return self.message.clone() };
        match (words(&data["details"]), words(data)) {
            (Some(details), _) => details.to_owned(),
            (None, Some(cause)) if !self.message.contains(cause) => {
                format!("{}: {cause}", self.message)
            }
            _ => self.message.clone(),
        }
    }
}

fn words(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text.trim()).filter(|text| !text.is_empty()),
        Value::Object(members) => ["details", "detail", "message", "error", "reason", "cause"]
            .into_iter()
            .find_map(|key| words(members.get(key)?)),
        _ => None,
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason())
    }
}

impl std::error::Error for RpcError {}

impl From<std::io::Error> for RpcError {
    fn from(error: std::io::Error) -> Self {
        Self::internal(error)
    }
}

impl From<super::Closed> for RpcError {
    fn from(closed: super::Closed) -> Self {
        Self::internal(closed)
    }
}
