//! How failures and notices are shown.

use towline_model::Failure;
use towline_session::config::Format;

use super::args::{Args, values};
use super::context;
use crate::console;
use crate::exit::{as_json, code_of};
use crate::print::hints;

#[derive(Clone, Copy)]
pub(super) struct Reporter {
    pub(super) format: Format,
    /// Nothing may go to stderr.
    pub(super) strict: bool,
    pub(super) verbose: bool,
}

impl Reporter {
    pub(super) fn new(args: &Args) -> Self {
        let strict = args.global.has("--json-strict");
        let format = Self::chosen_format(args).filter(|_| !strict);
        let otherwise = if strict { Format::Json } else { Format::Text };
        Self {
            format: format.unwrap_or(otherwise),
            strict,
            verbose: args.global.has("--verbose") && !strict,
        }
    }

    pub(super) fn chosen_format(args: &Args) -> Option<Format> {
        let json = args.local.has("--json").then_some(Format::Json);
        json.or(args.global.followed_by(&args.local).read("--format", values::format))
    }

    /// Uses the configured format, unless the command line chose one.
    pub(super) fn adopt(&mut self, args: &Args, configured: Format) {
        if !self.strict && Self::chosen_format(args).is_none() {
            self.format = configured;
        }
    }

    /// Says something that acpx would not.
    pub(super) fn notice(&self, text: &str) {
        self.stderr(&format!("[acpx] notice: {}", one_line(text)));
    }

    pub(super) fn debug(&self, text: &str) {
        if self.verbose {
            self.stderr(&format!("[acpx] {text}"));
        }
    }

    pub(super) fn agent_stderr(&self, bytes: &[u8]) {
        if self.verbose {
            console::eprint(&String::from_utf8_lossy(bytes));
        }
    }

    pub(super) fn stderr(&self, line: &str) {
        if !self.strict {
            console::eprint(&format!("{line}\n"));
        }
    }

    /// Reports a mistake in the command line.
    pub(super) fn misuse(&mut self, args: &Args, mistake: &str) -> u8 {
        if let Ok((_, _, config)) = context::load_config(args) {
            self.adopt(args, config.format);
        }
        if self.format == Format::Json {
            self.stderr(mistake);
        }
        self.fail(&Failure::usage(mistake))
    }

    pub(super) fn fail(&self, failure: &Failure) -> u8 {
        self.fail_in(None, failure)
    }

    pub(super) fn fail_in(&self, session: Option<&str>, failure: &Failure) -> u8 {
        match self.format {
            Format::Text => {
                self.stderr(&failure.message);
                hints::for_failure(failure).iter().for_each(|hint| self.stderr(hint));
            }
            Format::Quiet => {
                let detail = failure.detail.as_ref().map_or_default(|d| format!(" {d}"));

                let (code, message) = (failure.code.name(), one_line(&failure.message));
                self.stderr(&format!("[acpx] error: {code}{detail} {message}"));
            }
            Format::Json => {
                if console::print(&format!("{}\n", as_json(failure, session))).is_err() {
                    self.stderr(&failure.message);
                }
            }
        }
        self.conclude(failure)
    }

    /// For a failure whose message has been shown.
    pub(super) fn conclude(&self, failure: &Failure) -> u8 {
        if let Some(context) = &failure.context {
            self.notice(context);
        }
        code_of(failure.code)
    }
}

fn one_line(text: &str) -> String {
    text.replace("\r\n", " ").replace(['\r', '\n'], " ")
}

/// For runs whose traffic is not shown.
impl towline_acp::wire::Tap for Reporter {}

impl towline_session::Observer for Reporter {
    fn notice(&self, text: &str) {
        Self::notice(self, text);
    }

    fn agent_stderr(&self, bytes: &[u8]) {
        Self::agent_stderr(self, bytes);
    }
}
