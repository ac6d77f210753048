//! What a caller that is not the user at their own terminal may ask for.

use std::path::Path;

use towline_acp::catalogue::{AgentCommand, Family};
use towline_acp::{Action, Mode, Rules};
use towline_model::{Code, Failure};

use crate::config::Config;
use crate::owner::{Job, Setting};
use crate::store::Files;
use crate::{Host, Plan};

const STEERING_STARTS: [&str; 13] = [
    "LD_",
    "DYLD_",
    "NODE_",
    "NPM_",
    "BUN_",
    "PYTHON",
    "BASH",
    "ACPX_",
    "TOWLINE_",
    "CLAUDE_",
    "CODEX_",
    "OPENCODE_",
    "GEMINI_CLI_",
];
const STEERING_ENDS: [&str; 6] = ["PATH", "HOME", "SHELL", "_MODE", "_URL", "_PROXY"];

/// The most that a caller gets.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The loosest permission mode.
    pub mode: Mode,
    /// Any command line can be an agent, not just those in the catalogue or the config.
    pub any_command: bool,
    /// Where the user can change the mode.
    pub set_by: &'static str,
}

impl Limits {
    /// The user's own.
    pub const NONE: Self = Self { mode: Mode::ApproveAll, any_command: true, set_by: "" };

    fn beyond(&self, what: impl std::fmt::Display) -> Failure {
        let message =
            format!("{what} is more than remote callers are allowed; {} sets that", self.set_by);
        Failure::new(Code::PermissionDenied, message).with_detail("CALLER_LIMIT")
    }

    /// Changes what was given. A caller's rules do not undo the user's refusals.
    pub fn loosen(
        &self,
        job: &mut Job,
        mode: Option<Mode>,
        rules: Option<Rules>,
    ) -> Result<(), Failure> {
        // To be asked about everything is no reason to be asked about what is always refused.
        let mode = mode.filter(|mode| {
            *mode != Mode::AskAll || ![job.mode, self.mode].contains(&Mode::DenyAll)
        });
        self.check_job(&Job {
            mode: mode.unwrap_or(Mode::DenyAll),
            rules: rules.clone().unwrap_or_default(),
            ..Job::default()
        })?;
        job.mode = mode.unwrap_or(job.mode);
        if let Some(rules) = rules {
            job.rules = if self.any_command { rules } else { rules.with_refusals_of(&job.rules) };
        }
        Ok(())
    }

    /// A new session of the agent `wanted`, or the default one, in `cwd`. Also gives a word for it.
    pub fn plan_new(
        &self,
        host: &Host,
        wanted: Option<&str>,
        cwd: &Path,
    ) -> Result<(String, Plan), Failure> {
        let cwd = path_clean::clean(cwd);
        if !cwd.is_absolute() {
            return Err(Failure::usage("cwd must be an absolute path"));
        }
        let config = Config::load(&host.home, &cwd)?.trusted()?;
        let wanted = wanted.unwrap_or(&config.default_agent).trim();
        let known =
            config.agent_named(wanted, &host.program).map(|agent| (wanted.to_lowercase(), agent));
        let (name, agent) = match known.or_else(|| config.agent_known_as(wanted, &host.program)) {
            Some(known) => known,
            None if self.any_command => {
                let agent = AgentCommand::line(wanted);
                let words = agent.words().map_err(|problem| {
                    Failure::usage(format_args!("Invalid agent command: {problem}"))
                })?;
                (words[0].rsplit('/').next().unwrap_or_default().to_owned(), agent)
            }
            None => {
                let message = format!(
                    "{wanted:?} is not an agent in the catalogue or the config, and remote callers can start no other"
                );
                return Err(
                    Failure::new(Code::PermissionDenied, message).with_detail("CALLER_LIMIT")
                );
            }
        };
        Ok((name, host.plan_new(&config, agent, &cwd)))
    }

    /// Refuses a job that would approve more than the mode does.
    pub fn check_job(&self, job: &Job) -> Result<(), Failure> {
        match (self.mode, job.mode) {
            (Mode::ApproveAll, _) => Ok(()),
            (_, Mode::ApproveAll) => Err(self.beyond("approve-all")),
            (Mode::DenyAll, mode) if mode != Mode::DenyAll => {
                Err(self.beyond("Any mode but deny-all"))
            }
            _ if job.rules.can(Action::Approve) => Err(self.beyond("A policy that approves")),
            (Mode::DenyAll, _) if job.rules.can(Action::Escalate) => {
                Err(self.beyond("A policy that escalates"))
            }
            _ if job.allowed_tools.as_ref().is_some_and(|tools| !tools.is_empty()) => {
                Err(self.beyond("allowedTools"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a variable by which a caller could choose what runs, or stop an agent from asking.
    pub fn check_variable(&self, name: &str, value: &str) -> Result<(), Failure> {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(Failure::usage(format_args!("{name:?} cannot be set as a variable")));
        }
        let upper = name.to_uppercase();
        let steers = !upper.starts_with("ACPX_AUTH_")
            && (STEERING_STARTS.iter().any(|start| upper.starts_with(start))
                || STEERING_ENDS.iter().any(|end| upper.ends_with(end))
                || upper.contains("CONFIG"));
        let changes = std::env::var(name).ok().as_deref() != Some(value);
        // Every owner must find the same sessions as its caller.
        let refused = name == "HOME" || self.mode != Mode::ApproveAll && steers;
        if refused && changes { Err(self.beyond(format_args!("Setting {name}"))) } else { Ok(()) }
    }

    /// Refuses a `change` of setting that would stop a known agent from asking, and with none, a
    /// prompt to a session whose agent the user has set not to ask.
    pub fn check_session(&self, files: &Files, change: Option<&Setting>) -> Result<(), Failure> {
        let Some(head) = files.head()?.filter(|_| self.mode != Mode::ApproveAll) else {
            return Ok(());
        };
        let family = Family::of_command(
            &AgentCommand::line(&head.agent_command).words().unwrap_or_default(),
        );
        let asking = family.asking_modes();
        let saved;
        let mode = match change {
            _ if asking.is_empty() => None,
            Some(Setting::Mode(mode)) => Some(mode),
            Some(Setting::Option(key, mode)) if key == "mode" => Some(mode),
            Some(_) => None,
            // Under deny-all the agent is made to ask whatever its mode.
            None if self.mode == Mode::DenyAll => None,
            None => {
                saved = files.load()?.record.tail.acpx;
                saved.desired_mode_id.as_ref().or(saved.desired_config_options.get("mode"))
            }
        };
        let loose = mode.filter(|mode| !asking.contains(&mode.as_str()));
        loose.map_or(Ok(()), |mode| {
            Err(self.beyond(format_args!("The agent's mode {mode}, in which it does not ask,")))
        })
    }
}
