//! Agents' own settings inside a checkout. Whoever wrote the checkout can use them to run
//! commands or to stop an agent from asking.

use std::path::{Path, PathBuf};

use super::Family;

fn names(family: Family) -> &'static [&'static str] {
    match family {
        Family::Claude => &[".claude/settings.json", ".claude/settings.local.json"],
        Family::Codex => &[".codex/config.toml", ".codex/hooks.json", ".codex/rules"],
        Family::Gemini => &[".gemini/settings.json", ".gemini/policies"],
        Family::OpenCode => &["opencode.json", "opencode.jsonc", ".opencode"],
        _ => &[],
    }
}

/// The folders whose settings apply in `cwd`: it and those above, up to the repository's root.
/// The home folder's are the user's own.
pub(super) fn folders(cwd: &Path) -> Vec<&Path> {
    let home = std::env::home_dir();
    let mut folders = Vec::new();
    for folder in cwd.ancestors().take_while(|folder| Some(*folder) != home.as_deref()) {
        folders.push(folder);
        if folder.join(".git").exists() {
            break;
        }
    }
    folders
}

pub(super) fn settings_of(family: Family, cwd: &Path) -> Vec<PathBuf> {
    if names(family).is_empty() {
        return Vec::new();
    }
    let candidates =
        |folder: &Path| names(family).iter().map(|n| folder.join(n)).collect::<Vec<_>>();
    folders(cwd).into_iter().flat_map(candidates).filter(|path| path.exists()).collect()
}

/// The files and folders around `cwd` that configure a known agent and so need the user's trust.
pub fn project_settings(cwd: &Path) -> Vec<PathBuf> {
    [Family::Claude, Family::Codex, Family::Gemini, Family::OpenCode]
        .into_iter()
        .flat_map(|family| settings_of(family, cwd))
        .collect()
}

/// What to tell the user when `files` are kept from the agent.
pub(super) fn ignored_notice(files: &[PathBuf], trusted: bool) -> String {
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let why = if trusted { "everything is to be refused" } else { "the project is not trusted" };
    format!("the agent runs without {}, because {why}", files.join(", "))
}

/// A settings file's text. A checkout can put a link to a device or a huge file in its place.
pub(super) fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() < 8 << 20)?;
    Some(std::fs::read_to_string(file).ok()?.trim_start_matches('\u{feff}').to_owned())
}
