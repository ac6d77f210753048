//! What a tool call runs, changes and prints, wherever its agent put that.

use std::borrow::Cow;

use towline_acp::ToolCall;
use towline_acp::json::Json;

const OUTPUT_DEPTH: usize = 4;
const OUTPUT_KEYS: [&str; 9] =
    ["stdout", "stderr", "output", "content", "text", "message", "result", "response", "value"];

/// A change to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diff {
    /// Which.
    pub path: String,
    /// The text before; empty for a new file.
    pub old: String,
    /// The text after.
    pub new: String,
}

/// The first of `keys` that holds more than white space.
pub fn first_text<'a>(object: Json<'a>, keys: &[&str]) -> Option<Cow<'a, str>> {
    keys.iter().find_map(|key| object.get(key).str().filter(|text| !text.trim().is_empty()))
}

/// The command line in a call's input.
pub fn command(input: Json<'_>) -> Option<String> {
    let words = |list: Json<'_>| list.items().filter_map(Json::string).collect::<Vec<_>>();
    let program = match first_text(input, &["command", "cmd", "program"]) {
        Some(program) => program.into_owned(),
        None => Some(words(input.get("command")).join(" ")).filter(|line| !line.is_empty())?,
    };
    let args = ["args", "arguments"].map(|key| input.get(key)).into_iter().find(|a| a.is_array());
    Some(words(args.unwrap_or_default()).iter().fold(program, |line, arg| line + " " + arg))
}

/// The changes that a call shows.
pub fn diffs(call: &ToolCall) -> Vec<Diff> {
    let shown = call.raw_content.json().items().filter(|item| item.get("type").is("diff"));
    let read = shown.map(|item| {
        let field = |key| item.get(key).string().unwrap_or_default();
        Diff { path: field("path"), old: field("oldText"), new: field("newText") }
    });
    read.collect()
}

/// The files that a call changes, or would.
pub fn changed_files(call: &ToolCall) -> Vec<String> {
    let changes = matches!(call.raw_kind.as_deref(), Some("edit" | "delete" | "move"));
    let places = call.raw_locations.json().items().filter(|_| changes);
    let diffs = call.raw_content.json().items().filter(|item| item.get("type").is("diff"));
    distinct(diffs.chain(places).filter_map(|item| item.get("path").string()))
}

/// Each of `texts` once, in order.
pub fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<String> = texts.collect();
    if texts.len() > 1 {
        let mut seen = std::collections::HashSet::new();
        texts.retain(|text| seen.insert(text.clone()));
    }
    texts
}

/// What a call printed: its own result, else the text that it shows.
pub fn output(call: &ToolCall) -> String {
    let shown = || {
        let items = call.raw_content.json().items();
        let texts = items.filter_map(|item| item.get("content").get("text").string());
        texts.collect::<Vec<_>>().join("\n")
    };
    let printed = call.output.json().get("formatted_output").string();
    printed.or_else(|| raw_output(call.output.json())).unwrap_or_else(shown).trim_end().to_owned()
}

/// The text in a tool's own result.
pub fn raw_output(value: Json<'_>) -> Option<String> {
    text_within(value, 0)
}

fn text_within(value: Json<'_>, depth: usize) -> Option<String> {
    value.present()?;
    if let Some(text) = value.str() {
        return Some(text.trim_end().to_owned()).filter(|text| !text.is_empty());
    }
    if !value.is_array() && !value.is_object() {
        return Some(value.raw().to_owned());
    }
    if depth >= OUTPUT_DEPTH {
        return None;
    }
    let inner = value.items().chain(OUTPUT_KEYS.iter().map(|key| value.get(key)));
    let parts = distinct(inner.filter_map(|inner| text_within(inner, depth + 1)));
    if parts.is_empty() && value.members().next().is_some() {
        let indented = value.decode::<serde_json::Value>().map(|value| format!("{value:#}"));
        return Some(indented.unwrap_or_else(|| value.raw().to_owned()));
    }
    (!parts.is_empty()).then(|| parts.join("\n"))
}
