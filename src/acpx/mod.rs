//! The `acpx` program.

mod args;
mod ask;
mod compare;
mod config;
mod context;
mod exec;
mod prompt_input;
mod report;
mod sessions;
mod skill;
mod view;

use args::Args;
use context::Context;
use report::Reporter;
use towline_model::Failure;

use crate::{console, demo, runtime};

/// Makes this program a session's owner. Not for people to type.
const OWNER_FLAG: &str = "--session-owner";

/// Runs the command line, and returns the exit code.
pub fn main() -> u8 {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words: Vec<String> = words.collect();
    if words == [OWNER_FLAG] {
        return u8::from(!matches!(
            runtime::run_guarded(towline_session::owner::run()),
            Ok(Ok(()))
        ));
    }
    let args = Args::parse(words);
    if let Some(words) = args.skill.as_ref().filter(|_| !args.global.has("--version")) {
        return skill::run(words);
    }
    let mut reporter = Reporter::new(&args);
    run(args, &mut reporter).unwrap_or_else(|failure| reporter.fail(&failure))
}

fn run(args: Args, reporter: &mut Reporter) -> Result<u8, Failure> {
    if args.global.has("--version") {
        return show(concat!(env!("CARGO_PKG_VERSION"), "\n"));
    }
    if args.wants_help || std::env::args_os().len() == 1 && ask::stdin_is_terminal() {
        return show(&args::help(&args));
    }
    if let Some(mistake) = &args.mistake {
        return Ok(reporter.misuse(&args, mistake));
    }
    if args.global.has("--serve-demo") {
        runtime::run(demo::serve()).map_err(Failure::runtime)?.map_err(Failure::runtime)?;
        return Ok(0);
    }
    let context = Context::resolve(args, reporter)?;
    match context.args.path[..] {
        ["config", ..] => config::run(&context),
        ["exec"] => exec::run(&context),
        ["compare"] => compare::run(&context),
        ["flow"] => Err(Failure::usage("This release cannot run flows")),
        _ => sessions::run(&context),
    }
}

/// Prints a command's whole output.
fn show(text: &str) -> Result<u8, Failure> {
    console::print(text).map_err(report::cannot_print)?;
    Ok(0)
}
