use std::path::Path;

use path_clean::PathClean;
use towline_acp::Rules;
use towline_model::Failure;

use crate::text_file;

/// Reads permission rules, which are `given` as JSON or as a path from `cwd`.
pub fn read_policy(given: &str, cwd: &Path) -> Result<Rules, Failure> {
    let given = given.trim();
    let (source, text) = if given.starts_with('{') {
        ("--permission-policy".to_owned(), Ok(given.to_owned()))
    } else {
        let path = cwd.join(given).clean();
        (path.display().to_string(), text_file::read_settings(&path))
    };
    let invalid = |problem: &dyn std::error::Error| {
        Failure::usage(format_args!("Invalid permission policy: {source}: {problem}"))
    };
    let json = serde_json::from_str(&text.map_err(|e| invalid(&e))?).map_err(|e| invalid(&e))?;
    Rules::from_json(&json).map_err(|e| invalid(&e))
}
