//! The prompt: from a file, the words, or stdin.

use std::io::{self, Read};
use std::path::Path;

use serde_json::Value;
use towline_acp::Prompt;
use towline_model::Failure;
use towline_session::{check_block, text_file};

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
        check_block(block)
            .map_err(|problem| Failure::usage(format_args!("prompt[{index}] {problem}")))?;
    }
    Ok(Prompt { blocks })
}
