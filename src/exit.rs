//! How a failure ends a program: acpx's exit codes, and its JSON.

use serde_json::{Value, json};
use towline_model::{Code, Failure};

pub(crate) const INTERRUPTED: u8 = 130;

/// The exit code and the JSON-RPC code.
fn codes(code: Code) -> (u8, i64) {
    match code {
        Code::Runtime | Code::ExecDisabled => (1, -32603),
        Code::Usage => (2, -32602),
        Code::Timeout => (3, -32070),
        Code::NoSession => (4, -32002),
        Code::PermissionDenied => (5, -32071),
        Code::PermissionPromptUnavailable => (5, -32072),
    }
}

pub(crate) fn code_of(code: Code) -> u8 {
    codes(code).0
}

pub(crate) fn cannot_print(error: impl std::fmt::Display) -> Failure {
    Failure::runtime(format_args!("Cannot write to stdout: {error}"))
}

pub(crate) fn as_json(failure: &Failure, session: Option<&str>) -> Value {
    let mut data = json!({
        "acpxCode": failure.code,
        "detailCode": failure.detail,
        "origin": failure.origin,
        "retryable": failure.retryable,
        "sessionId": session.unwrap_or("unknown"),
    });
    let agent = failure.agent_error.as_ref();
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        match agent.and_then(|error| error.data.as_deref()) {
            Some(Value::Object(theirs)) => fields.extend(theirs.clone()),
            Some(other) => drop(fields.insert("details".into(), other.clone())),
            None => {}
        }
    }
    let (code, message) =
        agent.map_or((codes(failure.code).1, &failure.message), |e| (e.code, &e.message));
    json!({"jsonrpc": "2.0", "id": null, "error": {"code": code, "message": message, "data": data}})
}
