//! The lines under a `[tool]` heading.

use std::borrow::Cow;
use std::fmt::Write;

use towline_acp::ToolCall;
use towline_acp::json::Json;

use super::SUPPRESSED;
use towline_model::text::{cut, head, inline};
use towline_model::tool::{command, distinct, first_text, raw_output};

const INLINE_UNITS: usize = 220;
const MOST_FILES: usize = 5;
const MOST_LINES: usize = 28;
const BLOCK_UNITS: usize = 2000;

pub(super) fn details(call: &ToolCall, suppress_reads: bool) -> String {
    let mut lines = String::new();
    let kind = call.raw_kind.as_deref().filter(|_| call.is_finished()).map(str::to_owned);
    let input = input_summary(call.input.json());
    for (label, value) in [("kind", kind), ("input", input), ("files", files(call))] {
        if let Some(value) = value {
            let _ = writeln!(lines, "  {label}: {value}");
        }
    }
    let output = match call.is_finished() {
        true if suppress_reads && is_read(call) => SUPPRESSED.to_owned(),
        true => output(call),
        false => String::new(),
    };
    if !output.is_empty() {
        lines.push_str("  output:\n");
        for line in limited(&output).split('\n') {
            lines.extend(["    ", line, "\n"]);
        }
    }
    lines
}

pub(super) fn is_read(call: &ToolCall) -> bool {
    let named =
        |word: &str| ["read", "cat", "open", "view"].iter().any(|w| word.eq_ignore_ascii_case(w));
    call.raw_kind.as_deref() == Some("read") || call.first_word().is_some_and(named)
}

pub(crate) fn input_summary(input: Json<'_>) -> Option<String> {
    input.present()?;
    let place = ["path", "file", "filePath", "filepath", "target", "uri", "url"];
    let text = command(input)
        .map(Cow::from)
        .or_else(|| first_text(input, &place))
        .or_else(|| first_text(input, &["query", "pattern", "text", "search"]))
        .or_else(|| input.str())
        .unwrap_or_else(|| input.raw().into());
    Some(inline(&text, INLINE_UNITS)).filter(|summary| !summary.is_empty())
}

fn files(call: &ToolCall) -> Option<String> {
    let places = call.raw_locations.json().items().filter_map(|place| {
        let path = first_text(place, &["path"])?;
        Some(match place.get("line").number::<f64>() {
            Some(line) => format!("{}:{}", path.trim(), line.max(1.0) as u64),
            None => path.trim().to_owned(),
        })
    });
    let places = distinct(places);
    let more = places.len().saturating_sub(MOST_FILES);
    let shown = places[..places.len() - more].join(", ");
    match more {
        0 => Some(shown).filter(|shown| !shown.is_empty()),
        more => Some(format!("{shown}, +{more} more")),
    }
}

fn output(call: &ToolCall) -> String {
    let content = distinct(call.raw_content.json().items().filter_map(content_item)).join("\n\n");
    let parts = [raw_output(call.output.json()), Some(content)].into_iter().flatten();
    distinct(parts.map(|part| part.trim().to_owned()).filter(|part| !part.is_empty())).join("\n\n")
}

fn content_item(item: Json<'_>) -> Option<String> {
    let text = match &*item.get("type").str()? {
        "content" => content_block(item.get("content"))?,
        "terminal" => format!("[terminal] {}", item.get("terminalId").str()?),
        "diff" => {
            let lines = |key| {
                item.get(key).str().filter(|t| !t.is_empty()).map_or(0, |t| t.split('\n').count())
            };
            let change = match lines("newText") as isize - lines("oldText") as isize {
                0 => "line count unchanged".to_owned(),
                change => format!("{change:+} lines"),
            };
            format!("diff {} ({change})", item.get("path").str()?)
        }
        _ => return None,
    };
    Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
}

fn content_block(block: Json<'_>) -> Option<String> {
    let resource = block.get("resource");
    match &*block.get("type").str()? {
        "text" => block.get("text").string(),
        "resource_link" => first_text(block, &["title", "name", "uri"]).map(Cow::into_owned),
        "resource" => resource.get("text").string().or_else(|| {
            let kind = resource.get("mimeType").str().map(|kind| format!(" ({kind})"));
            Some(format!("[resource] {}{}", resource.get("uri").str()?, kind.unwrap_or_default()))
        }),
        kind @ ("image" | "audio") => Some(format!("[{kind}] {}", block.get("mimeType").str()?)),
        _ => None,
    }
}

fn limited(output: &str) -> String {
    let mut breaks = memchr::memchr_iter(b'\n', output.as_bytes());
    let (shown, more) = match breaks.nth(MOST_LINES - 1) {
        Some(end) => (output[..end].trim_end_matches('\r'), 1 + breaks.count()),
        None => (output, 0),
    };
    let mut shown = head(shown, 2 * BLOCK_UNITS).replace("\r\n", "\n");
    if more > 0 {
        let _ = write!(shown, "\n... ({more} more lines)");
    }
    cut(&shown, BLOCK_UNITS).into_owned()
}
