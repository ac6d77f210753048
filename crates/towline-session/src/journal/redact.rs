//! What may be stored of a frame: no secret, and nothing that acpx's reader would reject.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::Regex;
use serde_json::{Value, json};
use towline_acp::json::Json;
use towline_acp::wire::{Frame, Kind};
use towline_model::credential::AGENT_PREFIX;

const HIDDEN: &str = "[redacted]";

/// The frame to store in place of this one, if it cannot be stored as it is. `secrets` are
/// looked for in errors, which often quote what was refused.
#[inline]
pub(crate) fn storable(frame: &Frame, secrets: &[String]) -> Option<Frame> {
    match without_agent_tokens(frame) {
        Some(hidden) => Some(mended(&hidden, secrets).unwrap_or(hidden)),
        None => mended(frame, secrets),
    }
}

/// An agent that prints its environment shows its token.
#[inline]
fn without_agent_tokens(frame: &Frame) -> Option<Frame> {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(AGENT_PREFIX));
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(&format!("{AGENT_PREFIX}[0-9a-f]{{64}}")).ok());
    FINDER.find(frame.bytes())?;
    Frame::parse(TOKEN.as_ref()?.replace_all(frame.as_str(), HIDDEN).into_owned().into())
}

#[inline]
fn mended(frame: &Frame, secrets: &[String]) -> Option<Frame> {
    let (text, id) = (frame.as_str(), frame.id());
    // A frame must not pass for one of the journal's own markers.
    let sound = frame.json().get("jsonrpc").is("2.0") && !text.starts_with("{\"schema\"");
    let rewritten = match frame.kind() {
        Kind::Notification if sound && !id.exists() => return None,
        Kind::Request if sound && (id.is_string() || id.number::<f64>().is_some()) => {
            let servers = Some(frame.params().get("mcpServers")).filter(|s| s.items().next().is_some())?;
            let hidden: Vec<Value> = servers.items().map(without_secrets).collect();
            frame.replacing(&mut [(servers, json!(hidden).to_string())])
        }
        Kind::Notification => json!({"jsonrpc": "2.0", "method": frame.method(), "params": frame.params()}).to_string(),
        Kind::Request => {
            json!({"jsonrpc": "2.0", "id": plain_id(id), "method": frame.method(), "params": frame.params()}).to_string()
        }
        Kind::Response => match frame.error() {
            Some(error) => {
                let error = scrub(&json!(error).to_string(), secrets);
                format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, plain_id(id))
            }
            None if sound && frame.result().exists() && !frame.json().get("error").exists() => return None,
            None => json!({"jsonrpc": "2.0", "id": plain_id(id), "result": frame.result()}).to_string(),
        },
    };
    Frame::parse(rewritten.into())
}

fn plain_id(id: Json<'_>) -> Value {
    id.decode()
        .filter(|id: &Value| !id.is_object() && !id.is_array() && !id.is_boolean())
        .unwrap_or_default()
}

/// Any argument, value or part of a URL after its host may be a credential.
fn without_secrets(server: Json<'_>) -> Value {
    let members = server.members().filter(|(key, _)| *key != "_meta").map(|(key, value)| {
        let kept: Value = match key {
            "args" => value.items().map(|_| HIDDEN).collect(),
            "env" | "headers" => value
                .items()
                .map(|pair| json!({"name": pair.get("name").str(), "value": HIDDEN}))
                .collect(),
            "url" => origin(&value.str().unwrap_or_default()).into(),
            _ => value.decode().unwrap_or_default(),
        };
        (key, kept)
    });
    members.collect()
}

fn origin(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return HIDDEN.into() };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    if path.len() > 1 {
        format!("{scheme}://{host}/{HIDDEN}")
    } else {
        format!("{scheme}://{host}{path}")
    }
}

/// `text`, or JSON, without the `secrets` that stand in it.
pub(crate) fn scrub(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| {
        let quoted = json!(secret).to_string();
        text.replace(&quoted[1..quoted.len() - 1], HIDDEN).replace(secret, HIDDEN)
    })
}
