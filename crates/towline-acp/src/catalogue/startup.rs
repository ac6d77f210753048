//! Changes to an agent's arguments that depend on which release is installed, or on the session.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use towline_process::ProcessTree;

use super::Family;
use crate::client::Config;
use crate::{Error, SessionOptions};

const PROBE_TIME: Duration = Duration::from_secs(2);
const FIRST_GEMINI_WITH_ACP_FLAG: [u64; 3] = [0, 33, 0];

pub(crate) async fn adjust(
    family: Family,
    argv: &mut Vec<String>,
    config: &Config,
) -> Result<(), Error> {
    match family {
        Family::Gemini => {
            let version = match packaged_gemini_version(&argv[0]) {
                Some(version) => Some(version),
                None => probe(&argv[0], "--version", config).await,
            };
            if version.and_then(|v| numbers(&v)).is_some_and(|v| v < FIRST_GEMINI_WITH_ACP_FLAG) {
                let flags = argv.iter_mut().filter(|arg| *arg == "--acp");
                flags.for_each(|flag| *flag = "--experimental-acp".into());
            }
        }
        Family::Copilot => {
            let help = probe(&argv[0], "--help", config).await;
            if help.is_some_and(|help| !help.contains("--acp")) {
                return Err(Error::CopilotTooOld);
            }
        }
        Family::Qoder => add_qoder_limits(argv, &config.session),
        _ => {}
    }
    Ok(())
}

async fn probe(program: &str, flag: &str, config: &Config) -> Option<String> {
    let mut command = config.command(program);
    command.arg(flag).stdin(Stdio::null());
    let (_tree, output) = ProcessTree::spawn_merged(command).ok()?;
    let (mut output, mut bytes) = (output.take(1 << 20), Vec::new());
    tokio::time::timeout(PROBE_TIME, output.read_to_end(&mut bytes)).await.ok()?.ok()?;
    Some(String::from_utf8_lossy_owned(bytes))
}

/// Asking Gemini for its version takes seconds; its npm package says it at once.
fn packaged_gemini_version(program: &str) -> Option<String> {
    let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH")?).collect();
    let script = folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file())?;
    script.canonicalize().ok()?.ancestors().skip(1).take(3).find_map(|folder: &Path| {
        let text = super::project::read(&folder.join("package.json"))?;
        let package: serde_json::Value = serde_json::from_str(&text).ok()?;
        (package["name"] == "@google/gemini-cli").then(|| package["version"].to_string())
    })
}

fn numbers(text: &str) -> Option<[u64; 3]> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
        let parts: Option<Vec<u64>> = word.split('.').map(|part| part.parse().ok()).collect();
        parts?.try_into().ok()
    })
}

fn add_qoder_limits(argv: &mut Vec<String>, session: &SessionOptions) {
    let builtin = ["bash", "glob", "grep", "ls", "read", "write"];
    let spell = |tool: &String| match builtin.contains(&tool.to_lowercase().as_str()) {
        true => tool.to_uppercase(),
        false => tool.clone(),
    };
    let tools =
        session.allowed_tools.as_ref().map(|tools| tools.iter().map(spell).collect::<Vec<_>>());
    let limits = [
        ("--max-turns", session.max_turns.map(|turns| turns.to_string())),
        ("--allowed-tools", tools.map(|tools| tools.join(","))),
    ];
    for (flag, value) in limits {
        let given = argv.iter().any(|arg| arg.split('=').next() == Some(flag));
        argv.extend(value.filter(|_| !given).map(|value| format!("{flag}={value}")));
    }
}
