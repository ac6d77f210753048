//! The prompt: from a file, the words, or stdin.

use std::io::{self, Read};
use std::path::Path;

use base64::Engine;
use serde_json::Value;
use towline_acp::Prompt;
use towline_model::Failure;
use towline_session::text_file;

use crate::consent;

const LARGEST_PROMPT: u64 = 64 << 20;

pub(crate) fn read(
    cwd: &Path,
    file: Option<&str>,
    words: &[String],
    notice: &dyn Fn(&str),
) -> Result<Prompt, Failure> {
    let words = words.join(" ");
    let words = words.trim();
    let (source, mut prompt) = match file {
        Some("-") => ("--file", parse(notice, "stdin", Ok(io::stdin()))?),
        Some(file) => {
            let path = cwd.join(file);
            ("--file", parse(notice, &path.to_string_lossy(), std::fs::File::open(&path))?)
        }
        None if !words.is_empty() => return Ok(words.into()),
        None if consent::stdin_is_terminal() => {
            return Err(Failure::usage(
                "Prompt is required (pass as argument, --file, or pipe via stdin)",
            ));
        }
        None => ("stdin", parse(notice, "stdin", Ok(io::stdin()))?),
    };
    if !words.is_empty() {
        prompt.push_text(words);
    }
    if prompt.blocks.is_empty() {
        return Err(Failure::usage(format_args!("Prompt from {source} is empty")));
    }
    Ok(prompt)
}

fn parse(
    notice: &dyn Fn(&str),
    name: &str,
    source: io::Result<impl Read>,
) -> Result<Prompt, Failure> {
    let read = source.and_then(|source| text_file::read(source, LARGEST_PROMPT));
    let read =
        read.map_err(|e| Failure::runtime(format!("Cannot read the prompt from {name}: {e}")))?;
    if read.damaged {
        notice(&format!("{name} is not all UTF-8; the rest is sent as U+FFFD"));
    }
    let text = read.text.trim();
    let Ok(blocks) = serde_json::from_str::<Vec<Value>>(text) else {
        return Ok(if text.is_empty() { Prompt::default() } else { text.into() });
    };
    for (index, block) in blocks.iter().enumerate() {
        check(block)
            .map_err(|problem| Failure::usage(format_args!("prompt[{index}] {problem}")))?;
    }
    Ok(Prompt { blocks })
}

fn check(block: &Value) -> Result<(), String> {
    let kind = block["type"].as_str().ok_or("must be an ACP content block object")?;
    let filled = |value: &Value| value.as_str().is_some_and(|text| !text.trim().is_empty());
    let require = |holds: bool, problem: &str| {
        holds.then_some(()).ok_or_else(|| format!("{kind} block {problem}"))
    };
    match kind {
        "text" => require(block["text"].is_string(), "must include a string text field"),
        "image" | "audio" => {
            require(filled(&block["mimeType"]), "must include a non-empty mimeType")?;
            let family = block["mimeType"].as_str().and_then(|mime| mime.split_once('/'));
            let fits = family.is_some_and(|(family, _)| family.eq_ignore_ascii_case(kind));
            require(fits, &format!("mimeType must start with {kind}/"))?;
            require(filled(&block["data"]), "must include non-empty base64 data")?;
            let data = block["data"].as_str().unwrap_or_default();
            require(
                base64::prelude::BASE64_STANDARD.decode(data).is_ok(),
                "data must be valid base64",
            )
        }
        "resource_link" => {
            require(filled(&block["uri"]), "must include a non-empty uri")?;
            let title = &block["title"];
            require(
                title.is_null() || title.is_string(),
                "title must be a string or null when present",
            )?;
            require(block["name"].is_string(), "must include a string name")
        }
        "resource" => {
            let resource = &block["resource"];
            require(resource.is_object(), "must include a resource object")?;
            require(
                filled(&resource["uri"])
                    && (resource["text"].is_string() || resource["blob"].is_string()),
                "resource must include a non-empty uri and a string text or blob field",
            )
        }
        _ => Err(format!("has unsupported content block type {}", block["type"])),
    }
}
