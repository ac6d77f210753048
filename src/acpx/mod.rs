//! The `acpx` program.

mod args;
mod ask;
mod compare;
mod config;
mod context;
mod exec;
mod prompt_input;
mod report;
mod view;

use args::Args;
use context::Context;
use report::Reporter;
use towline_session::Failure;

use crate::{console, demo, runtime};

/// Runs the command line, and returns the exit code.
pub fn main() -> u8 {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let args = Args::parse(words);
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
        _ => Err(Failure::usage("This release has no persistent sessions or flows; use `exec`")),
    }
}

/// Prints a command's whole output.
fn show(text: &str) -> Result<u8, Failure> {
    console::print(text).map_err(report::cannot_print)?;
    Ok(0)
}
