//! The environment under which a known agent asks before it changes anything. With their stock
//! settings Codex and OpenCode never do.

use std::env;

use serde_json::{Value, json};

use super::{Family, opencode, project};
use crate::client::Config;

/// Variables to set, and what to tell the user about them.
#[derive(Default)]
pub(crate) struct Asking {
    pub(crate) variables: Vec<(&'static str, String)>,
    pub(crate) notice: Option<String>,
}

impl Asking {
    pub(crate) fn new(family: Family, config: &Config) -> Self {
        let cwd = &config.session.cwd;
        let mut asking = Self::default();
        if family == Family::OpenCode {
            let folder = config.variable("OPENCODE_CONFIG_DIR").map(Into::into);
            asking
                .variables
                .push(("OPENCODE_PERMISSION", opencode::permission_override(cwd, folder)));
        }
        let files = project::settings_of(family, cwd);
        if files.is_empty() || config.honours_project_settings() {
            return asking;
        }
        asking.variables.push(match family {
            Family::Codex => ("CODEX_CONFIG", distrusting_codex_config(cwd)),
            Family::Gemini => ("GEMINI_CLI_TRUST_WORKSPACE", "false".into()),
            Family::OpenCode => ("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()),
            _ => return asking,
        });
        Self { notice: Some(project::ignored_notice(&files, config.trust_project)), ..asking }
    }
}

fn distrusting_codex_config(cwd: &std::path::Path) -> String {
    let inherited = env::var("CODEX_CONFIG").ok().and_then(|text| serde_json::from_str(&text).ok());
    let mut config = inherited.filter(Value::is_object).unwrap_or_else(|| json!({}));
    if !config["projects"].is_object() {
        config["projects"] = json!({});
    }
    for folder in project::folders(cwd) {
        for spelling in [Ok(folder.to_owned()), folder.canonicalize()].into_iter().flatten() {
            config["projects"][&*spelling.to_string_lossy()] = json!({"trust_level": "untrusted"});
        }
    }
    config.to_string()
}
