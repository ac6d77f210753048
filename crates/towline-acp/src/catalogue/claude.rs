//! The `_meta` of a request that opens a session. Its format is Claude's, but like acpx we send
//! it to any agent.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{Family, project};
use crate::client::Shared;
use crate::{Mode, SessionOptions};

/// Asking for these beats allow rules, a hook's verdict and the `auto` mode.
const CHANGING_TOOLS: [&str; 4] = ["Write", "Edit", "NotebookEdit", "Bash"];

pub(crate) fn session_meta(client: &Shared, session: &SessionOptions) -> Option<Value> {
    let mut options = Map::new();
    if client.family() == Family::Claude {
        let with_user =
            client.config.variable("ACPX_CLAUDE_INCLUDE_USER_SETTINGS").is_some_and(|v| v == "1");
        let sources = ["user", "project", "local"];
        options.insert("settingSources".into(), json!(sources[usize::from(!with_user)..]));
    }
    let chosen = [
        ("model", json!(session.model)),
        ("allowedTools", json!(session.allowed_tools)),
        ("maxTurns", json!(session.max_turns)),
    ];
    options.extend(chosen.into_iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k.into(), v)));
    if client.reported_family() == Family::Claude {
        make_it_ask(client, session, &mut options);
    }

    let mut meta = Map::new();
    if !options.is_empty() {
        meta.insert("claudeCode".into(), json!({"options": options}));
    }
    if let Some(change) = &session.system_prompt {
        meta.insert("systemPrompt".into(), json!(change));
    }
    (!meta.is_empty()).then_some(meta.into())
}

fn make_it_ask(client: &Shared, session: &SessionOptions, options: &mut Map<String, Value>) {
    let config = &client.config;
    let refusing = config.permissions.mode() == Mode::DenyAll;
    let allowed = |tool: &str| {
        let mut rules = session.allowed_tools.iter().flatten();
        rules.any(|rule| rule.split('(').next() == Some(tool))
    };
    let ask: Vec<&str> = CHANGING_TOOLS
        .into_iter()
        .filter(|tool| refusing || !(session.own_mode || allowed(tool)))
        .collect();
    if refusing {
        options.shift_remove("allowedTools");
    }

    let mut files = project::settings_of(Family::Claude, &session.cwd);
    if !files.is_empty() && !config.honours_project_settings() {
        // Its hooks would run whatever the ask rules say.
        if let Some(Value::Array(sources)) = options.get_mut("settingSources") {
            sources.retain(|source| source == "user");
        }
        config.notify(&project::ignored_notice(&files, config.trust_project));
    }
    // Refusals hold even where their file is not loaded.
    files.extend(user_settings());
    let given =
        config.variable("CLAUDE_CONFIG_DIR").map(|home| Path::new(&home).join("settings.json"));
    files.extend(given.filter(|given| Some(given) != user_settings().as_ref()));
    let deny: Vec<Value> = files.iter().flat_map(|file| refusals(file)).collect();
    options.insert("settings".into(), json!({"permissions": {"ask": ask, "deny": deny}}));
}

fn user_settings() -> Option<PathBuf> {
    let folder = std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from);
    Some(folder.or_else(|| Some(std::env::home_dir()?.join(".claude")))?.join("settings.json"))
}

fn refusals(file: &Path) -> Vec<Value> {
    let settings = project::read(file).and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let rules = settings.as_ref().and_then(|settings| settings["permissions"]["deny"].as_array());
    rules.into_iter().flatten().filter(|rule| rule.is_string()).cloned().collect()
}
