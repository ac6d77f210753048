use std::fmt::Write;

use clap::{Arg, ArgAction};
use towline_acp::catalogue::AGENTS;

use super::Args;
use super::spec::{Command, ROOT};

const WIDTH: usize = 100;

const EXAMPLES: &str = "
Examples:
  acpx demo exec \"what is here?\"            Try it, with no account
  acpx claude exec \"explain this project\"   One prompt, nothing saved
  acpx codex sessions new                   Start a conversation in this directory
  acpx codex \"fix the failing test\"         A turn in it
  git diff | acpx --format quiet codex exec -f - \"review this\"
";

/// The help of the command that `args` ends at.
pub(crate) fn help(args: &Args) -> String {
    let command = args.level();
    let at_top = args.level.is_none();
    let mut usage = vec!["acpx"];
    usage.extend(args.agent.as_deref().into_iter().chain(args.path.iter().copied()));
    usage.push("[options]");
    if at_top {
        usage.extend(["[agent]", "[command]", "[prompt...]"]);
    } else {
        usage.extend((!command.commands.is_empty()).then_some("[command]"));
        usage.extend(command.arguments);
    }
    let mut text = format!("Usage: {}\n\n{}\n", usage.join(" "), command.about);

    let commands =
        command.commands.iter().map(|c| ([&[c.name], c.arguments].concat().join(" "), c.about));
    table(&mut text, "Commands", commands.collect());
    let options = command.options.iter().map(|opt| (opt.flags.to_owned(), opt.about));
    let title = if at_top { "Options, before the agent and the command" } else { "Options" };
    table(&mut text, title, options.chain([("-h, --help".to_owned(), "Show this help")]).collect());
    if at_top {
        text.push_str("\nAgents (any other word is run as a command):\n ");
        for name in ["demo"].into_iter().chain(AGENTS.iter().map(|agent| agent.name)) {
            let full =
                text.rsplit('\n').next().is_some_and(|line| line.len() + name.len() >= WIDTH);
            text.extend([if full { "\n  " } else { " " }, name]);
        }
        text.extend(["\n", EXAMPLES]);
    }
    text
}

/// As clap would have it, for the man pages alone.
pub(crate) fn described() -> clap::Command {
    fn describe(command: &'static Command) -> clap::Command {
        let options = command.options.iter().map(|opt| {
            let (long, value) = (&opt.long()[2..], opt.flags.split(['<', '>']).nth(1));
            let short =
                opt.names().find(|name| name.len() == 2).and_then(|name| name.chars().last());
            let action = if opt.takes_value() { ArgAction::Set } else { ArgAction::SetTrue };
            Arg::new(opt.flags)
                .long(long)
                .short(short)
                .help(opt.about)
                .action(action)
                .value_names(value)
        });
        let words = command.arguments.iter().map(|word| {
            Arg::new(word.trim_matches(['<', '>', '[', ']', '.'])).required(word.starts_with('<'))
        });
        clap::Command::new(command.name)
            .about(command.about)
            .args(options.chain(words))
            .subcommands(command.commands.iter().map(describe))
    }
    describe(&ROOT)
        .name("acpx")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_version_flag(true)
        .after_help(EXAMPLES)
}

fn table(text: &mut String, title: &str, rows: Vec<(String, &str)>) {
    let Some(width) = rows.iter().map(|(left, _)| left.len()).max() else { return };
    let _ = writeln!(text, "\n{title}:");
    for (left, right) in rows {
        let _ = writeln!(text, "  {left:width$}  {right}");
    }
}
