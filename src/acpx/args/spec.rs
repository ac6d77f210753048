//! Every command and option of `acpx`, as data for the parser and the help.

use super::values;

pub(crate) struct Command {
    pub(crate) name: &'static str,
    /// `<required>`, `[optional]`, and `...` for any number.
    pub(crate) arguments: &'static [&'static str],
    pub(crate) about: &'static str,
    pub(crate) options: &'static [Opt],
    pub(crate) commands: &'static [Command],
}

pub(crate) struct Opt {
    /// As errors and help show it: `-s, --session <name>`.
    pub(crate) flags: &'static str,
    pub(crate) about: &'static str,
    pub(crate) check: fn(&str) -> Result<(), String>,
    pub(crate) required: bool,
}

impl Opt {
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.flags.split([',', ' ']).filter(|part| part.starts_with('-'))
    }

    pub(crate) fn long(&self) -> &'static str {
        self.names().last().unwrap_or_default()
    }

    pub(crate) fn takes_value(&self) -> bool {
        self.flags.ends_with('>')
    }
}

const fn opt(flags: &'static str, about: &'static str) -> Opt {
    Opt { flags, about, check: |_| Ok(()), required: false }
}

macro_rules! checked {
    ($flags:literal, $about:literal, $read:expr) => {
        Opt { check: |value| $read(value).map(drop), ..opt($flags, $about) }
    };
}

const fn command(
    name: &'static str,
    arguments: &'static [&'static str],
    about: &'static str,
    options: &'static [Opt],
) -> Command {
    Command { name, arguments, about, options, commands: &[] }
}

const APPROVE_ALL: Opt = opt("--approve-all", "Approve everything that the agent asks for");
const APPROVE_READS: Opt =
    opt("--approve-reads", "Approve reads and searches, and ask about the rest (default)");
const DENY_ALL: Opt = opt("--deny-all", "Refuse everything");
const CWD: Opt = opt("--cwd <dir>", "Work in this directory");
const FORMAT: Opt = checked!("--format <fmt>", "text (default), json or quiet", values::format);
const TIMEOUT: Opt = checked!("--timeout <seconds>", "Time allowed for each step", values::timeout);
const FILE: Opt = opt("-f, --file <path>", "Read the prompt from a file; - is stdin");
const SESSION: Opt =
    checked!("-s, --session <name>", "Use the session of this name", values::session_name);
const NAME: Opt = checked!("-s, --name <name>", "The session's name", values::session_name);
const PROMPT_OPTIONS: &[Opt] =
    &[SESSION, opt("--no-wait", "Return once the prompt is queued"), FILE];

const CREATE_OPTIONS: &[Opt] = &[
    NAME,
    checked!(
        "--resume-session <id>",
        "Adopt a session that the agent already has",
        values::resume_id
    ),
];
const LIST_OPTIONS: &[Opt] = &[
    opt("--local", "List the records on this machine, without asking the agent"),
    checked!("--cursor <cursor>", "The page to show", values::cursor),
    opt("--filter-cwd <dir>", "Only sessions in this directory"),
];

const PROMPT: Command =
    command("prompt", &["[prompt...]"], "Run a turn in this directory's session", PROMPT_OPTIONS);
const EXEC: Command = command(
    "exec",
    &["[prompt...]"],
    "Run one prompt in a fresh agent, and save nothing",
    &[
        FILE,
        checked!(
            "--config-option <key=value>",
            "Set a session option first; may be repeated",
            values::config_option
        ),
    ],
);
const CANCEL: Command = command("cancel", &[], "Cancel the running turn", &[SESSION]);
const SET_MODE: Command = command("set-mode", &["<mode>"], "Choose the agent's mode", &[SESSION]);
const SET: Command =
    command("set", &["<key>", "<value>"], "Set a session option, or the model", &[SESSION]);
const STATUS: Command = command("status", &[], "Show whether the session is live", &[SESSION]);

const SESSIONS: Command = Command {
    commands: &[
        command("list", &[], "List sessions (default)", LIST_OPTIONS),
        command("new", &[], "Start a session here, closing the one it replaces", CREATE_OPTIONS),
        command("ensure", &[], "Start a session unless there is one", CREATE_OPTIONS),
        command("close", &["[name]"], "Stop the agent and close the session", &[]),
        command("show", &["[name]"], "Show the session's record", &[]),
        command(
            "history",
            &["[name]"],
            "Show the latest messages",
            &[checked!("--limit <count>", "How many (default 20)", values::limit)],
        ),
        command(
            "read",
            &["[name]"],
            "Show the stored conversation",
            &[checked!("--tail <count>", "Only this many of the latest", values::limit)],
        ),
        command(
            "watch",
            &[],
            "Replay the session's events, and follow new ones",
            &[NAME, opt("--cursor <cursor>", "Start after this event")],
        ),
        command(
            "export",
            &["[name]"],
            "Write the session to an archive",
            &[
                Opt { required: true, ..opt("--output <path>", "The archive to write") },
                opt("--cwd <cwd>", "The session's directory"),
            ],
        ),
        command(
            "import",
            &["<archive-path>"],
            "Make a session from an archive",
            &[
                checked!("--name <name>", "Its name here", values::session_name),
                opt("--cwd <cwd>", "Its directory here"),
            ],
        ),
        command(
            "prune",
            &[],
            "Delete closed sessions",
            &[
                opt("--dry-run", "Only say what would go"),
                checked!("--before <date>", "Only those closed before this date", values::date),
                checked!("--older-than <days>", "Only those closed this long ago", values::days),
                opt("--include-history", "Delete their journals too"),
            ],
        ),
    ],
    ..command("sessions", &[], "List, start, inspect and close sessions", LIST_OPTIONS)
};

const INPUT_JSON: Opt = opt("--input-json <json>", "The input");
const INPUT_FILE: Opt = opt("--input-file <path>", "Read the input from a file; - is stdin");
const MAX_STEPS: Opt =
    checked!("--max-steps <count>", "Fail before the run would take more", values::max_steps);
const DEFAULT_AGENT: Opt = checked!(
    "--default-agent <name>",
    "For ACP nodes with no profile",
    |name| values::filled("Default agent", name)
);

const FLOW: Command = Command {
    commands: &[
        command(
            "run",
            &["<file>"],
            "Run a flow",
            &[INPUT_JSON, INPUT_FILE, DEFAULT_AGENT, MAX_STEPS],
        ),
        command(
            "resume",
            &["<run>"],
            "Go on from a checkpoint, a failure or a kill. The input is merged into the run's, and into the checkpoint's output",
            &[
                INPUT_JSON,
                INPUT_FILE,
                MAX_STEPS,
                opt("--force", "Even if its files have changed, or a value cannot be restored"),
            ],
        ),
        command(
            "list",
            &[],
            "List runs, newest first (default)",
            &[FORMAT, checked!("--limit <count>", "How many (default 20)", values::limit)],
        ),
        command("show", &["<run>"], "Show a run's steps and outputs", &[FORMAT]),
        command(
            "validate",
            &["<file>"],
            "Load a flow and check it, without running a node",
            &[FORMAT],
        ),
        command("graph", &["<file>"], "Print a flow as a Mermaid chart", &[]),
        command("types", &[], "Print the TypeScript declarations of acpx/flows", &[]),
    ],
    ..command("flow", &[], "Run, resume and inspect flows", &[FORMAT])
};

/// What follows an agent's name.
pub(crate) static AGENT: Command = Command {
    commands: &[PROMPT, EXEC, CANCEL, SET_MODE, SET, STATUS, SESSIONS],
    ..command(
        "<agent>",
        &["[prompt...]"],
        "Use this agent. With no command, the words are a prompt.",
        PROMPT_OPTIONS,
    )
};

pub(crate) static ROOT: Command = Command {
    name: "acpx",
    arguments: &["[agent]", "[prompt...]"],
    about: "Run coding agents over the Agent Client Protocol.",
    options: &[
        opt("-V, --version", "Print the version"),
        opt("--agent <command>", "Start this command as the agent"),
        CWD,
        APPROVE_ALL,
        APPROVE_READS,
        DENY_ALL,
        checked!(
            "--non-interactive-permissions <policy>",
            "With nobody to ask: deny (default), or fail the run",
            values::fails_without_person
        ),
        opt(
            "--wait-for-approval",
            "Let what needs a person wait for `towline approve` or `towline deny`",
        ),
        opt("--permission-policy <json-or-file>", "Rules that approve, deny or escalate by tool"),
        opt("--policy <json-or-file>", "The same, shorter"),
        checked!(
            "--auth-policy <policy>",
            "With no credential for the agent: skip (default) or fail",
            values::requires_credentials
        ),
        FORMAT,
        opt("--json-strict", "With --format json: nothing but JSON, and nothing on stderr"),
        opt("--suppress-reads", "Leave the contents of files that were read out of the output"),
        opt("--model <id>", "Use this model"),
        checked!(
            "--allowed-tools <list>",
            "Tools that the agent may use, separated by commas",
            values::tools
        ),
        checked!("--max-turns <count>", "The most model calls in a turn", values::max_turns),
        checked!(
            "--system-prompt <text>",
            "Replace the agent's system prompt",
            values::system_prompt
        ),
        checked!(
            "--append-system-prompt <text>",
            "Add to the agent's system prompt",
            values::appended_prompt
        ),
        checked!(
            "--prompt-retries <count>",
            "Retries after an internal error that came before any work",
            values::retries
        ),
        opt("--no-fs", "Do not offer the agent file access through acpx"),
        opt("--no-terminal", "Do not offer the agent terminals through acpx"),
        TIMEOUT,
        checked!(
            "--silence-timeout <seconds>",
            "Fail a turn in which the agent sends nothing for this long",
            values::timeout
        ),
        checked!(
            "--ttl <seconds>",
            "How long an idle session keeps its agent (default 300; 0 is for ever)",
            values::ttl
        ),
        opt("--mcp-config <path>", "Take the MCP servers from this file"),
        opt("--verbose", "Show the agent's stderr and debugging lines"),
        opt(
            "--skill <action>",
            "The skill that teaches agents to use acpx: list, show, export or install",
        ),
        opt("--serve-demo", "Be the demo agent, on stdin and stdout"),
    ],
    commands: &[
        PROMPT,
        EXEC,
        CANCEL,
        SET_MODE,
        SET,
        STATUS,
        SESSIONS,
        Command {
            commands: &[
                command("show", &[], "Show the settings in force (default)", &[FORMAT]),
                command("init", &[], "Write a global config file, unless there is one", &[FORMAT]),
                command(
                    "trust",
                    &[],
                    "Let this project's settings take effect, until they change",
                    &[FORMAT],
                ),
            ],
            ..command("config", &[], "Show, start or trust configuration", &[FORMAT])
        },
        command(
            "compare",
            &["<args...>"],
            "Run one prompt with several agents: compare <agent>... <prompt>",
            &[
                CWD,
                APPROVE_ALL,
                APPROVE_READS,
                DENY_ALL,
                TIMEOUT,
                FORMAT,
                opt("--json", "The same as --format json"),
                FILE,
                opt("--prompt-file <path>", "The same as --file"),
            ],
        ),
        FLOW,
    ],
};
