//! `flow`

mod inspect;
mod progress;
mod running;

use std::path::PathBuf;

use path_clean::PathClean;
pub(super) use running::as_first_started;
use serde::Serialize;
use towline_acp::json::JsonBuf;
use towline_model::Failure;

use super::context::Context;

pub(super) fn run(context: &Context) -> Result<u8, Failure> {
    let subject = context.args.words.first().map_or("", |word| word);
    match context.args.path[1..] {
        ["run"] => running::start(context, subject),
        ["resume"] => running::resume(context, subject),
        ["show"] => inspect::show_run(context, subject),
        ["validate"] => inspect::validate(context, subject),
        ["graph"] => inspect::graph(context, subject),
        ["types"] => super::show(towline_flow::DECLARATIONS),
        _ => inspect::list(context),
    }
}

/// From this process's directory, whatever `--cwd` says.
fn absolute(path: &str) -> Result<PathBuf, Failure> {
    std::path::absolute(path)
        .map(|path| path.clean())
        .map_err(|error| Failure::runtime(format_args!("{path:?}: {error}")))
}

fn compact(value: &impl Serialize) -> String {
    format!("{}\n", JsonBuf::of(value).as_str())
}

fn indented(value: &impl Serialize) -> String {
    let mut text = Vec::new();
    JsonBuf::of(value).json().write_indented(0, &mut text);
    format!("{}\n", String::from_utf8_lossy(&text))
}

/// A `key: value` line for each that has a value.
fn fields<const N: usize>(rows: [(&str, Option<&str>); N]) -> String {
    rows.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}\n", value?))).collect()
}
