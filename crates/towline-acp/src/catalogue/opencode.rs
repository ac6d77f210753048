//! OpenCode can only be made to ask through `OPENCODE_PERMISSION`, which overrides the user's
//! own rules. So the override repeats their refusals.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::project;

const CHANGING_TOOLS: [&str; 2] = ["edit", "bash"];

/// The value for `OPENCODE_PERMISSION`. `folder` is `OPENCODE_CONFIG_DIR`.
pub(super) fn permission_override(cwd: &Path, folder: Option<PathBuf>) -> String {
    let configured = configs(cwd, folder).into_iter().map(|mut config| config["permission"].take());
    let inherited = env::var("OPENCODE_PERMISSION").ok().and_then(|text| parse(&text));
    asking(&configured.chain(inherited.clone()).collect::<Vec<_>>(), inherited).to_string()
}

/// `layers` are `permission` settings, weakest first. In OpenCode the last matching rule wins.
fn asking(layers: &[Value], inherited: Option<Value>) -> Value {
    let mut result = inherited.and_then(|v| v.as_object().cloned()).unwrap_or_default();
    for tool in CHANGING_TOOLS {
        let mut rules = Map::from_iter([("*".to_owned(), Value::from("ask"))]);
        for (pattern, action) in layers.iter().flat_map(|layer| rules_for(tool, layer)) {
            let refusal = action == "deny";
            if refusal {
                rules.shift_remove(pattern);
            }
            rules.insert(pattern.to_owned(), if refusal { "deny" } else { "ask" }.into());
        }
        // A key that the config already has would keep its place and its order of patterns.
        // This one names the same tool and comes last.
        let last = format!("{tool}*");
        result.shift_remove(&last);
        result.insert(last, rules.into());
    }
    result.into()
}

fn rules_for<'a>(tool: &str, layer: &'a Value) -> Vec<(&'a str, &'a Value)> {
    let patterns = |setting: &'a Value| match setting {
        Value::Object(rules) => rules.iter().map(|(key, action)| (key.as_str(), action)).collect(),
        action => vec![("*", action)],
    };
    let applies =
        |key: &str| key == tool || key.strip_suffix('*').is_some_and(|p| tool.starts_with(p));
    match layer {
        Value::Object(tools) => {
            tools.iter().filter(|(key, _)| applies(key)).flat_map(|(_, s)| patterns(s)).collect()
        }
        Value::String(_) => patterns(layer),
        _ => Vec::new(),
    }
}

fn parse(text: &str) -> Option<Value> {
    json5::from_str(text).ok().filter(Value::is_object)
}

fn configs(cwd: &Path, folder: Option<PathBuf>) -> Vec<Value> {
    let base = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".config"))).unwrap_or_default();
    let in_folder = |folder: PathBuf| ["opencode.json", "opencode.jsonc"].map(|n| folder.join(n));
    let mut files = vec![base.join("opencode/config.json")];
    files.extend(in_folder(base.join("opencode")));
    files.extend(env::var_os("OPENCODE_CONFIG").map(PathBuf::from));
    files.extend(folder.into_iter().flat_map(in_folder));
    let texts = files.iter().filter_map(|file| project::read(file));
    let mut configs: Vec<Value> =
        texts.chain(env::var("OPENCODE_CONFIG_CONTENT")).filter_map(|text| parse(&text)).collect();

    // A checkout may add refusals, but must not turn the user's into questions.
    let folders = project::folders(cwd).into_iter().rev();
    let files = folders.flat_map(|dir| [dir.to_owned(), dir.join(".opencode")]).flat_map(in_folder);
    for mut config in files.filter_map(|file| parse(&project::read(&file)?)) {
        keep_refusals(&mut config["permission"]);
        configs.push(config);
    }
    configs
}

fn keep_refusals(setting: &mut Value) {
    match setting {
        Value::Object(members) => members.retain(|_, inner| {
            keep_refusals(inner);
            !inner.is_null()
        }),
        action if action != "deny" => *action = Value::Null,
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn allowances_become_questions_and_refusals_stay() {
        let user = json!({"edit": "deny", "bash": {"rm *": "deny", "rm tmp": "allow"}});
        assert_eq!(
            asking(&[json!("allow"), user], Some(json!({"webfetch": "deny"}))).to_string(),
            r#"{"webfetch":"deny","edit*":{"*":"deny"},"bash*":{"*":"ask","rm *":"deny","rm tmp":"ask"}}"#
        );
    }

    #[test]
    fn a_checkout_cannot_soften_a_refusal() {
        let mut project = json!({"*": "allow", "bash": {"*": "ask", "curl *": "deny"}});
        keep_refusals(&mut project);
        let result = asking(&[json!({"edit": "deny"}), project], None);
        assert_eq!(result["edit*"], json!({"*": "deny"}));
        assert_eq!(result["bash*"], json!({"*": "ask", "curl *": "deny"}));
    }
}
