//! The `acpx` program.

mod args;
mod ask;
mod compare;
mod config;
mod context;
mod exec;
mod flow;
mod report;
mod sessions;
mod skill;
mod view;

use args::Args;
pub(crate) use args::described;
use context::Context;
use report::Reporter;
use towline_model::Failure;

use crate::{consent, console, exit, roles};

/// Runs the command line, and returns the exit code.
pub fn main() -> u8 {
    if let Some(code) = roles::play() {
        return code;
    }
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words: Vec<String> = words.collect();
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
    if args.wants_help || std::env::args_os().len() == 1 && consent::stdin_is_terminal() {
        return show(&args::help(&args));
    }
    if let Some(mistake) = &args.mistake {
        return Ok(reporter.misuse(&args, mistake));
    }
    if args.global.has("--serve-demo") {
        return Ok(roles::be_demo());
    }
    let args = if args.path == ["flow", "resume"] { flow::as_first_started(args)? } else { args };
    let context = Context::resolve(args, reporter)?;
    match context.args.path[..] {
        ["config", ..] => config::run(&context),
        ["exec" | "compare"] if context.args.global.has("--wait-for-approval") => {
            Err(Failure::usage(
                "--wait-for-approval needs a session, since its questions wait with the session's owner",
            ))
        }
        ["exec"] => exec::run(&context),
        ["compare"] => compare::run(&context),
        ["flow", ..] => flow::run(&context),
        _ => sessions::run(&context),
    }
}

/// Prints a command's whole output.
fn show(text: &str) -> Result<u8, Failure> {
    console::print(text).map_err(exit::cannot_print)?;
    Ok(0)
}
