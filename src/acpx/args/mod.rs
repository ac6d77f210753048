//! `acpx [global options] [agent] [command] [its options] [words]`, recorded as typed.
//!
//! The grammar and the messages are those of acpx's own parser, which scripts depend on: an
//! unknown word is an agent, and after a prompt's first word nothing is an option.

mod help;
mod spec;
pub(crate) mod values;

use std::collections::VecDeque;

pub(crate) use help::{described, help};
use spec::{AGENT, Command, Opt, ROOT};

#[derive(Default)]
pub(crate) struct Args {
    /// The agent, if it was named before the command.
    pub(crate) agent: Option<String>,
    /// The commands entered, outermost first.
    pub(crate) path: Vec<&'static str>,
    pub(crate) global: Options,
    /// Those of the agent and the commands; the last is nearest the command.
    pub(crate) local: Options,
    pub(crate) words: Vec<String>,
    /// How many words came before `--`.
    pub(crate) before_dashes: Option<usize>,
    pub(crate) wants_help: bool,
    /// What follows `--skill`, which has a grammar of its own.
    pub(crate) skill: Option<Vec<String>>,
    /// The first mistake. Parsing goes on, to learn the format in which to report it.
    pub(crate) mistake: Option<String>,
    level: Option<&'static Command>,
}

#[derive(Clone, Default)]
pub(crate) struct Options(Vec<(&'static str, String)>);

impl Options {
    pub(crate) fn has(&self, long: &str) -> bool {
        self.get(long).is_some()
    }

    /// The last repeat wins.
    pub(crate) fn get(&self, long: &str) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| *name == long).map(|(_, value)| value.as_str())
    }

    pub(crate) fn all(&self, long: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| *name == long).map(|(_, value)| value.as_str())
    }

    /// A value that the parser has already checked with the same function.
    pub(crate) fn read<T>(&self, long: &str, read: fn(&str) -> Result<T, String>) -> Option<T> {
        read(self.get(long)?).ok()
    }

    /// Each as the words that would give it again.
    pub(crate) fn as_words(&self) -> impl Iterator<Item = Vec<String>> {
        let takes_value =
            |long: &str| ROOT.options.iter().all(|opt| opt.long() != long || opt.takes_value());
        self.0.iter().map(move |(long, value)| {
            [long.to_string()].into_iter().chain(takes_value(long).then(|| value.clone())).collect()
        })
    }

    /// These options, then `nearer` ones.
    pub(crate) fn followed_by(&self, nearer: &Self) -> Self {
        Self([&self.0[..], &nearer.0].concat())
    }
}

impl Args {
    pub(crate) fn parse(words: impl IntoIterator<Item = String>) -> Self {
        let mut args = Self::default();
        let mut rest: VecDeque<String> = words.into_iter().collect();
        while let Some(word) = rest.pop_front() {
            if word == "--" {
                args.before_dashes = Some(args.words.len());
                args.words.extend(rest.drain(..));
            } else if word == "--skill" {
                args.skill = Some(rest.drain(..).collect());
            } else if is_option(&word) {
                args.option(&word, &mut rest);
            } else {
                args.bare_word(word, &mut rest);
            }
        }
        args.check_arguments();
        args
    }

    fn level(&self) -> &'static Command {
        self.level.unwrap_or(&ROOT)
    }

    fn fail(&mut self, mistake: std::fmt::Arguments<'_>) {
        self.mistake.get_or_insert_with(|| format!("error: {mistake}"));
    }

    fn bare_word(&mut self, word: String, rest: &mut VecDeque<String>) {
        let level = self.level();
        let named = level.commands.iter().find(|command| command.name == word);
        if let Some(command) = named.filter(|_| self.words.is_empty()) {
            self.path.push(command.name);
            self.level = Some(command);
        } else if !self.path.is_empty() {
            self.words.push(word);
        } else if self.level.is_none() && word == "help" && self.names_commands(rest) {
            self.wants_help = true;
        } else if self.level.is_none() && !self.global.has("--agent") {
            (self.agent, self.level) = (Some(word), Some(&AGENT));
        } else {
            self.words.push(word);
            self.words.extend(rest.drain(..));
        }
    }

    /// `help sessions` asks for help; `help me fix this` is a prompt.
    fn names_commands(&self, rest: &VecDeque<String>) -> bool {
        rest.front().is_none_or(|next| ROOT.commands.iter().any(|command| command.name == next))
    }

    fn option(&mut self, word: &str, rest: &mut VecDeque<String>) {
        if word == "-h" || word == "--help" {
            self.wants_help = true;
            return;
        }
        let (name, attached) = match word.split_once('=') {
            Some((name, value)) if word.starts_with("--") => (name, Some(value)),
            _ if !word.starts_with("--") && word.len() > 2 && word.is_char_boundary(2) => {
                (&word[..2], Some(&word[2..]))
            }
            _ => (word, None),
        };
        let known = |opt: &&Opt| {
            opt.names().any(|n| n == name) && (opt.takes_value() || attached.is_none())
        };
        let Some(opt) = self.level().options.iter().find(known) else {
            return self.fail(format_args!("unknown option '{word}'"));
        };
        let flags = opt.flags;
        let value = match attached.map(str::to_owned) {
            _ if !opt.takes_value() => Some(String::new()),
            attached => attached.or_else(|| rest.pop_front()),
        };
        let Some(value) = value else {
            return self.fail(format_args!("option '{flags}' argument missing"));
        };
        if let Err(problem) = (opt.check)(&value) {
            return self
                .fail(format_args!("option '{flags}' argument '{value}' is invalid. {problem}"));
        }
        let options = if self.level.is_none() { &mut self.global } else { &mut self.local };
        options.0.push((opt.long(), value));
    }

    fn check_arguments(&mut self) {
        let Command { name, arguments, options, .. } = self.level();
        if let Some(opt) = options.iter().find(|opt| opt.required && !self.local.has(opt.long())) {
            self.fail(format_args!("required option '{}' not specified", opt.flags));
        }
        let (wanted, given) = (arguments.len(), self.words.len());
        if let Some(missing) = arguments.get(given).filter(|argument| argument.starts_with('<')) {
            self.fail(format_args!(
                "missing required argument '{}'",
                missing.trim_matches(['<', '>', '.'])
            ));
        }
        if given > wanted && !arguments.last().is_some_and(|last| last.contains("...")) {
            let (plural, words) = (if wanted == 1 { "" } else { "s" }, self.words.join(", "));
            self.fail(format_args!(
                "too many arguments for '{name}'. Expected {wanted} argument{plural} but got {given}: {words}."
            ));
        }
    }
}

/// `-` alone is stdin, and a negative number is a value.
fn is_option(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|rest| {
        !rest.is_empty() && !rest.chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}
