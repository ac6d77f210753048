//! `acpx --skill`: the skill that teaches an agent to delegate through Towline.
//!
//! Its errors are plain text with exit code 1, whatever the format, as in acpx.

mod install;
mod places;
mod wizard;

use std::io::Write;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::console;

const ID: &str = "acpx";
const TEXT: &str = include_str!("SKILL.md");

const USAGE: &str = "Usage:
  acpx --skill list [--json]   The skill's name and summary
  acpx --skill show acpx       Its text
  acpx --skill export acpx     Its folder, as a tar archive
  acpx --skill install [acpx] [--agent <agent>] [--scope <scope>] [--force]
      --agent  codex, claude, portable, vscode, copilot, amp, goose, opencode, factory or cursor
      --scope  repo, user or cwd
      --force  Replace a copy that is already there
      Without --agent or --scope, it asks on the terminal.
";

pub(super) fn run(words: &[String]) -> u8 {
    let printed = output(words).and_then(|bytes| {
        match std::io::stdout().write_all(&bytes).and_then(|()| std::io::stdout().flush()) {
            Err(error) if !console::reader_left(&error) => {
                Err(format!("Cannot write to stdout: {error}"))
            }
            _ => Ok(()),
        }
    });
    u8::from(
        printed
            .inspect_err(|message| console::eprint(&format!("{}\n", message.trim_end())))
            .is_err(),
    )
}

fn with_usage(message: &str) -> String {
    format!("{message}\n{USAGE}")
}

fn output(words: &[String]) -> Result<Vec<u8>, String> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let summary =
        TEXT.lines().find_map(|line| line.strip_prefix("description: ")).unwrap_or_default();
    Ok(match words[..] {
        _ if words.first() == Some(&"help")
            || words.iter().any(|word| matches!(*word, "--help" | "-h")) =>
        {
            USAGE.into()
        }
        ["list", ..] if words.contains(&"--json") => {
            let digest = format!("sha256:{}", hex::encode(Sha256::digest(archive()?)));
            let skill = json!({"id": ID, "digest": digest, "files": 1, "summary": summary});
            json!({"skillflag_version": "0.1", "skills": [skill]}).to_string().into()
        }
        ["list", ..] => format!("{ID}\t{summary}\n").into(),
        [action @ ("show" | "export"), ref rest @ ..] => {
            let id = rest.first().filter(|id| !id.starts_with('-'));
            check_id(id.ok_or_else(|| with_usage("Missing skill id."))?)?;
            if action == "show" { TEXT.into() } else { archive()? }
        }
        ["install", ref rest @ ..] => install::run(rest).map(|()| Vec::new())?,
        [action, ..] if !action.starts_with('-') => {
            return Err(with_usage(&format!("Unknown --skill action: {action}.")));
        }
        _ => return Err(with_usage("Missing --skill action.")),
    })
}

fn check_id(id: &str) -> Result<(), String> {
    match id {
        ID => Ok(()),
        "" | "." | ".." => Err("Skill id is required.".into()),
        _ if id.contains(['/', '\\']) => Err(format!("Invalid skill id: {id}")),
        _ => Err(format!("Skill not found: {id}")),
    }
}

/// The same bytes on every machine, so that its digest names the skill.
fn archive() -> Result<Vec<u8>, String> {
    let mut tar = tar::Builder::new(Vec::new());
    let entries = [
        ("acpx/", tar::EntryType::Directory, 0o755, ""),
        ("acpx/SKILL.md", tar::EntryType::Regular, 0o644, TEXT),
    ];
    let built = entries.into_iter().try_for_each(|(path, kind, mode, content)| {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, path, content.as_bytes())
    });
    built.and_then(|()| tar.into_inner()).map_err(|error| error.to_string())
}
