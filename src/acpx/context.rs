//! The command line and the config files, resolved once into what commands use.

use std::path::{Path, PathBuf};
use std::time::Duration;

use path_clean::PathClean;
use towline_acp::catalogue::AgentCommand;
use towline_acp::schema::McpServer;
use towline_acp::{Mode, Prompt, Rules, SystemPrompt};
use towline_model::Failure;
use towline_session::config::{Config, Format, is_built_in, read_mcp_config, read_policy};
use towline_session::owner::Job;
use towline_session::{AgentSetup, Home, Program, Tuning};

use super::args::{Args, Options, values};
use super::report::Reporter;
use crate::{consent, prompt_input};

pub(super) struct Context {
    pub(super) args: Args,
    pub(super) reporter: Reporter,
    pub(super) home: Home,
    pub(super) cwd: PathBuf,
    pub(super) config: Config,
    pub(super) mode: Mode,
    pub(super) rules: Rules,
    pub(super) timeout: Option<Duration>,
    pub(super) tuning: Tuning,
    mcp_servers: Vec<McpServer>,
}

/// `compare` repeats some global options as its own.
fn settings(args: &Args) -> Options {
    if args.path == ["compare"] {
        args.global.followed_by(&args.local)
    } else {
        args.global.clone()
    }
}

pub(super) fn load_config(args: &Args) -> Result<(Home, PathBuf, Config), Failure> {
    let home = Home::find().map_err(Failure::runtime)?;
    let cwd =
        std::path::absolute(settings(args).get("--cwd").filter(|d| !d.is_empty()).unwrap_or("."));
    let cwd = cwd
        .map_err(|e| Failure::runtime(format!("Cannot find the current directory: {e}")))?
        .clean();
    let config = Config::load(&home, &cwd)?;
    Ok((home, cwd, config))
}

impl Context {
    pub(super) fn resolve(args: Args, reporter: &mut Reporter) -> Result<Self, Failure> {
        let (home, cwd, mut config) = load_config(&args)?;
        reporter.adopt(&args, config.format);
        if reporter.strict
            && Reporter::chosen_format(&args).unwrap_or(config.format) != Format::Json
        {
            return Err(Failure::usage("--json-strict requires --format json"));
        }
        if reporter.strict && args.global.has("--verbose") {
            return Err(Failure::usage("--json-strict cannot be combined with --verbose"));
        }
        if !config.withheld.is_empty() && args.path.first() != Some(&"config") {
            config = consent::trusted(
                &home,
                &cwd,
                config,
                (!reporter.strict).then_some("[acpx] notice: "),
            )?;
            reporter.adopt(&args, config.format);
        }
        let options = settings(&args);
        let mcp_servers = match options.get("--mcp-config") {
            Some(path) => read_mcp_config(&cwd.join(path).clean())?,
            None => config.mcp_servers.clone(),
        };
        Ok(Self {
            reporter: *reporter,
            mode: mode(&options)?.unwrap_or(config.permissions),
            rules: rules(&options, &cwd)?,
            timeout: options.read("--timeout", values::timeout).or(config.timeout),
            tuning: tuning(&options)?,
            mcp_servers,
            args,
            home,
            cwd,
            config,
        })
    }

    pub(super) fn fails_without_person(&self) -> bool {
        let flag =
            self.args.global.read("--non-interactive-permissions", values::fails_without_person);
        flag.unwrap_or(self.config.fail_without_person)
    }

    pub(super) fn silence_limit(&self) -> Option<Duration> {
        self.args.global.read("--silence-timeout", values::timeout)
    }

    pub(super) fn retries(&self) -> u64 {
        self.args.global.read("--prompt-retries", values::retries).unwrap_or(0)
    }

    /// What prompts to a session run under.
    pub(super) fn job(&self) -> Job {
        let millis = |time: Duration| time.as_millis() as u64;
        Job {
            mode: self.mode,
            rules: self.rules.clone(),
            fail_without_person: self.fails_without_person(),
            timeout_ms: self.timeout.map(millis),
            silence_limit_ms: self.silence_limit().map(millis),
            retries: self.retries(),
            allowed_tools: self.tuning.allowed_tools.clone(),
            no_files: self.args.global.has("--no-fs"),
            no_terminals: self.args.global.has("--no-terminal"),
            model: self.tuning.model.clone(),
            wait_for_approval: self.args.global.has("--wait-for-approval"),
            ..Job::default()
        }
    }

    /// `path`, made absolute against the working directory.
    pub(super) fn path(&self, path: &str) -> PathBuf {
        self.cwd.join(path).clean()
    }

    /// The agent of this command.
    pub(super) fn agent(&self) -> Result<AgentCommand, Failure> {
        let Some(line) = self.args.global.get("--agent") else {
            return self
                .agent_named(self.args.agent.as_ref().unwrap_or(&self.config.default_agent));
        };
        let bare = self
            .args
            .words
            .first()
            .filter(|_| self.args.path.is_empty() && self.args.before_dashes.is_none());
        if bare.is_some_and(|word| is_built_in(word) || self.config.agents.contains_key(word)) {
            return Err(Failure::usage("Do not combine positional agent with --agent override"));
        }
        values::filled("Agent command", line)
            .map(|line| AgentCommand::line(&line))
            .map_err(Failure::usage)
    }

    pub(super) fn agent_named(&self, name: &str) -> Result<AgentCommand, Failure> {
        Ok(self
            .config
            .agent_named(name, &Program::current()?)
            .unwrap_or_else(|| AgentCommand::line(name)))
    }

    pub(super) fn prompt(&self, file: Option<&str>, words: &[String]) -> Result<Prompt, Failure> {
        prompt_input::read(&self.cwd, file, words, &|text| self.reporter.notice(text))
    }

    pub(super) fn setup(&self, agent: AgentCommand) -> AgentSetup {
        let flags = &self.args.global;
        let require_credentials = flags.read("--auth-policy", values::requires_credentials);
        AgentSetup {
            mcp_servers: self.mcp_servers.clone(),
            require_credentials: require_credentials.unwrap_or(self.config.require_credentials),
            files: !flags.has("--no-fs"),
            terminals: !flags.has("--no-terminal"),
            timeout: self.timeout,
            tuning: self.tuning.clone(),
            ..AgentSetup::new(&self.home, &self.config, agent, &self.cwd)
        }
    }
}

fn mode(options: &Options) -> Result<Option<Mode>, Failure> {
    let flags = [
        ("--approve-all", Mode::ApproveAll),
        ("--approve-reads", Mode::ApproveReads),
        ("--deny-all", Mode::DenyAll),
    ];
    let mut given = flags.into_iter().filter(|(flag, _)| options.has(flag)).map(|(_, mode)| mode);
    match (given.next(), given.next()) {
        (mode, None) => Ok(mode),
        _ => Err(Failure::usage(
            "Use only one permission mode: --approve-all, --approve-reads, or --deny-all",
        )),
    }
}

fn rules(options: &Options, cwd: &Path) -> Result<Rules, Failure> {
    let given = match (options.get("--permission-policy"), options.get("--policy")) {
        (Some(long), Some(short)) if long != short => {
            return Err(Failure::usage(
                "Use only one permission policy flag: --permission-policy or --policy",
            ));
        }
        (long, short) => long.or(short),
    };
    given.map_or(Ok(Rules::default()), |given| read_policy(given, cwd))
}

fn tuning(options: &Options) -> Result<Tuning, Failure> {
    let replaced =
        options.read("--system-prompt", values::system_prompt).map(SystemPrompt::Replace);
    let appended =
        options.read("--append-system-prompt", values::appended_prompt).map(SystemPrompt::Append);
    if replaced.is_some() && appended.is_some() {
        return Err(Failure::usage("Use only one of --system-prompt or --append-system-prompt"));
    }
    let model = options.get("--model").map(|model| values::filled("Model", model));
    Ok(Tuning {
        model: model.transpose().map_err(Failure::usage)?,
        allowed_tools: options.read("--allowed-tools", values::tools),
        max_turns: options.read("--max-turns", values::max_turns),
        system_prompt: replaced.or(appended),
    })
}
