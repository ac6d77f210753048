//! Starting an agent as a child process.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::time::Duration;

use towline_process::{Pipes, ProcessTree, SpawnError, same_variable};

use super::driver::{self, Host};
use super::{Builder, Client, Config, Error, Starting, auth};
use crate::catalogue::asking::Asking;
use crate::catalogue::{AgentCommand, Family, startup};

/// Set by Claude Code for what it runs. A Claude that inherits it refuses to start.
const NESTING_MARKERS: [&str; 1] = ["CLAUDECODE"];

/// Where an agent's stderr goes.
#[derive(Clone, Default)]
pub enum Stderr {
    /// Only its end is kept, for error messages.
    #[default]
    Keep,
    /// Its end is kept, and all of it is shown to this function.
    Watch(super::Listener<[u8]>),
    /// Straight to ours.
    Inherit,
}

#[derive(Clone)]
pub(super) struct ProcessConfig {
    pub(super) terminals: bool,
    pub(super) terminal_output_limit: Option<usize>,
    pub(super) stop_grace: Duration,
    pub(super) stderr: Stderr,
    pub(super) variables: Vec<(OsString, OsString)>,
    blocked: Vec<String>,
}

impl Default for ProcessConfig {
    fn default() -> Self {
        Self {
            terminals: true,
            terminal_output_limit: None,
            stop_grace: Duration::from_millis(1500),
            stderr: Stderr::Keep,
            variables: Vec::new(),
            blocked: NESTING_MARKERS.map(str::to_owned).into(),
        }
    }
}

impl Config {
    /// A command with the directory and environment that agents and their terminals get.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = towline_process::command(program);
        for (name, _) in std::env::vars_os().filter(|(name, _)| self.blocks(name)) {
            command.env_remove(name);
        }
        command.current_dir(&self.session.cwd).envs(self.process.variables.iter().cloned());
        command
    }

    pub(super) fn blocks(&self, name: &std::ffi::OsStr) -> bool {
        self.process.blocked.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => (name.to_string_lossy().get(..prefix.len()))
                .is_some_and(|start| same_variable(start.as_ref(), prefix.as_ref())),
            None => same_variable(name, pattern.as_ref()),
        })
    }
}

impl Builder {
    /// Whether to serve `terminal/*`. On by default.
    pub fn terminals(mut self, offered: bool) -> Self {
        self.0.process.terminals = offered;
        self
    }

    /// The most output that is kept of a terminal, whatever the agent asks. By default 64 MiB.
    pub fn terminal_output_limit(mut self, bytes: Option<usize>) -> Self {
        self.0.process.terminal_output_limit = bytes;
        self
    }

    /// Sets a variable for the agent and its terminals, which otherwise get our environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.0.process.variables.push((name.into(), value.into()));
        self
    }

    /// Keeps a variable from the agent and its terminals. A final `*` matches any ending.
    pub fn block_env(mut self, name: impl Into<String>) -> Self {
        self.0.process.blocked.push(name.into());
        self
    }

    /// Where the agent's stderr goes.
    pub fn stderr(mut self, stderr: Stderr) -> Self {
        self.0.process.stderr = stderr;
        self
    }

    /// The time between SIGTERM and SIGKILL when the agent is stopped. By default 1.5 s.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.0.process.stop_grace = grace;
        self
    }

    /// Starts and initializes an agent, given by its name in the
    /// [catalogue](crate::catalogue::AGENTS), a command line, or a list of arguments.
    ///
    /// If its answer shows that it should have been started otherwise (it takes a credential, or
    /// is a known agent behind a wrapper), it is started once more, unseen by the tap.
    pub async fn launch(self, agent: impl Into<AgentCommand>) -> Result<Client, Error> {
        let (agent, mut config) = (agent.into(), self.0);
        let mut argv = agent.words()?;
        let expected = Family::of_command(&argv);
        startup::adjust(expected, &mut argv, &config).await?;
        let first = start(&agent, &argv, expected, config.clone(), &[])?;
        first.greet().await?;

        let shared = &first.0.shared;
        let (family, secret) = (shared.family(), auth::variables_to_add(shared));
        let misjudged = family != expected
            && (!Asking::new(family, &config).variables.is_empty()
                || config.files && !family.may_use_client_files());
        if !misjudged && secret.is_empty() {
            return first.sign_in().await;
        }
        shared.peer.set_tap(None);
        first.0.close().await;
        let tap = config.wire.tap.take();
        let second = start(&agent, &argv, family, config, &secret)?;
        second.greet().await?;
        second.0.shared.peer.set_tap(tap);
        second.sign_in().await
    }

    /// Starts an agent exactly once, and sends it nothing yet. Prefer [`launch`](Self::launch)
    /// unless the process must be known before it answers.
    pub fn spawn(self, agent: impl Into<AgentCommand>) -> Result<Starting, Error> {
        let agent = agent.into();
        let argv = agent.words()?;
        start(&agent, &argv, Family::of_command(&argv), self.0, &[])
    }
}

fn start(
    agent: &AgentCommand,
    argv: &[String],
    family: Family,
    config: Config,
    secret: &[(String, String)],
) -> Result<Starting, Error> {
    let asking = Asking::new(family, &config);
    if let Some(notice) = &asking.notice {
        config.notify(notice);
    }
    let mut command = config.command(&argv[0]);
    let stderr = match config.process.stderr {
        Stderr::Inherit => Stdio::inherit(),
        Stderr::Keep | Stderr::Watch(_) => Stdio::piped(),
    };
    command.args(&argv[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
    command.envs(auth::promoted_variables(&config)).envs(secret.iter().cloned());
    command.envs(asking.variables);

    let failed = |source| Error::Spawn { command: agent.identity.clone(), source };
    let (tree, pipes) = ProcessTree::spawn(command).map_err(failed)?;
    let Pipes { stdin: Some(stdin), stdout: Some(stdout), stderr } = pipes else {
        return Err(failed(SpawnError::Io(std::io::ErrorKind::BrokenPipe.into())));
    };
    towline_process::widen_pipe(&stdout);
    Ok(Starting(driver::start(config, family, stdout, stdin, Host::Process(tree, stderr))))
}
