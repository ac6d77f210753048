use std::time::Duration;

use crate::{Choice, Question};

/// Which agent this is, as far as that changes how it must be treated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants are product names")]
pub enum Family {
    Antigravity,
    Claude,
    Codex,
    /// The Codex adapter that Zed published before the present one.
    CodexByZed,
    Copilot,
    Cursor,
    Devin,
    Gemini,
    Grok,
    OpenClaw,
    OpenCode,
    Qoder,
    /// Any agent with no special case.
    #[default]
    Other,
}

/// A limit on one set-up step that the user can change with an environment variable.
#[derive(Clone, Copy)]
pub(crate) struct StepLimit {
    pub(crate) variable: &'static str,
    pub(crate) default: Duration,
}

impl Family {
    /// Goes by the program and its arguments.
    pub fn of_command(argv: &[String]) -> Self {
        let Some((program, args)) = argv.split_first() else { return Self::Other };
        let program = program.rsplit(['/', '\\']).next().unwrap_or(program).to_lowercase();
        let program = [".cmd", ".exe", ".bat"]
            .into_iter()
            .find_map(|ending| program.strip_suffix(ending))
            .unwrap_or(&program);
        let has = |word: &str| args.iter().any(|arg| arg == word);
        let mentions = |part: &str| program == part || args.iter().any(|arg| arg.contains(part));
        match program {
            "gemini" if has("--acp") || has("--experimental-acp") => Self::Gemini,
            "copilot" if has("--acp") => Self::Copilot,
            "qodercli" if has("--acp") => Self::Qoder,
            "cursor-agent" => Self::Cursor,
            "agent" if has("acp") => Self::Cursor,
            "devin" if has("acp") || has("--acp") || has("--experimental-acp") => Self::Devin,
            "grok" if has("agent") && has("stdio") => Self::Grok,
            "openclaw" => Self::OpenClaw,
            "opencode" => Self::OpenCode,
            _ if mentions("claude-agent-acp") => Self::Claude,
            _ if mentions("@zed-industries/codex-acp") => Self::CodexByZed,
            _ if mentions("codex-acp") => Self::Codex,
            _ if mentions("opencode-ai") => Self::OpenCode,
            _ => Self::Other,
        }
    }

    /// Goes by the `agentInfo.name` that the agent reports.
    pub fn of_name(name: &str) -> Self {
        match name {
            "@agentclientprotocol/claude-agent-acp" => Self::Claude,
            "@agentclientprotocol/codex-acp" => Self::Codex,
            "OpenCode" => Self::OpenCode,
            "gemini-cli" => Self::Gemini,
            "antigravity-acp" => Self::Antigravity,
            _ => Self::Other,
        }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        if self == Self::Other { other } else { self }
    }

    /// The modes in which it asks before it changes anything. The first is the one to choose.
    pub fn asking_modes(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["default", "plan", "dontAsk"],
            Self::Codex => &["read-only"],
            Self::Gemini => &["default", "plan"],
            _ => &[],
        }
    }

    /// Whether a mode that the user chooses takes effect only once the session is opened anew.
    pub fn fixes_asking_at_open(self) -> bool {
        self == Self::Claude
    }

    /// Whether it honours a change to its system prompt.
    pub fn takes_system_prompt(self) -> bool {
        self == Self::Claude
    }

    /// Whether it is known to send all of a turn's text and tool calls before its answer.
    pub fn answers_last(self) -> bool {
        self == Self::Claude
    }

    /// Whether the running cost that it reports for a fork includes the parent's.
    pub fn forks_its_cost(self) -> bool {
        self == Self::OpenCode
    }

    /// Whether the checkout around `cwd` has settings that it would load when it starts.
    pub fn has_settings_in(self, cwd: &std::path::Path) -> bool {
        !super::project::settings_of(self, cwd).is_empty()
    }

    /// The variable by which a user chooses the mode that it starts in.
    pub(crate) fn mode_variable(self) -> Option<&'static str> {
        (self == Self::Codex).then_some("INITIAL_AGENT_MODE")
    }

    /// Gemini reads a file before it creates it, and takes the client's "not found" as fatal.
    pub(crate) fn may_use_client_files(self) -> bool {
        self != Self::Gemini
    }

    /// An extension that it insists on: the capability, and the request to answer with `{}`.
    pub(crate) fn required_extension(self) -> Option<(&'static str, &'static str)> {
        (self == Self::Devin)
            .then_some(("cognition.ai/requestDiagnostics", "_cognition.ai/request_diagnostics"))
    }

    pub(crate) fn step_limit(self, method: &str) -> Option<StepLimit> {
        let (variable, seconds) = match (self, method) {
            (Self::Gemini, "initialize") => ("ACPX_GEMINI_ACP_STARTUP_TIMEOUT_MS", 15),
            (Self::Claude, "session/new") => ("ACPX_CLAUDE_ACP_SESSION_CREATE_TIMEOUT_MS", 60),
            _ => return None,
        };
        Some(StepLimit { variable, default: Duration::from_secs(seconds) })
    }

    /// How long it gets to exit by itself once its input is closed.
    pub(crate) fn exit_wait(self) -> Duration {
        Duration::from_millis(if self == Self::Qoder { 750 } else { 100 })
    }

    /// A variable of the agent's own that counts as the credential for an auth method.
    pub(crate) fn credential_variable(self, method: &str) -> Option<&'static str> {
        (self == Self::Grok && method == "xai.api_key").then_some("XAI_API_KEY")
    }

    /// An auth method that needs no credential from us.
    pub(crate) fn saved_login(self) -> Option<&'static str> {
        (self == Self::Grok).then_some("cached_token")
    }

    /// Claude takes any model id when the session is made, not only those that it lists.
    pub(crate) fn accepts_unlisted_models(self) -> bool {
        self == Self::Claude
    }

    /// Cursor lists `name[settings]`, and users write `name`.
    pub(crate) fn abbreviates_models(self) -> bool {
        self == Self::Cursor
    }

    /// The id under which it offers the option that users call `id`.
    pub fn config_id(self, id: &str) -> &str {
        if self == Self::CodexByZed && id == "thought_level" { "reasoning_effort" } else { id }
    }

    /// Antigravity puts its questions to the user as permission requests. No policy can answer.
    pub(crate) fn is_question_for_user(self, question: &Question) -> bool {
        self == Self::Antigravity && question.call.id.starts_with("interaction_")
    }

    /// The refusal least likely to end the turn. Codex offers one that aborts and one that does
    /// not under the same kind.
    pub(crate) fn refusal(self, question: &Question) -> Option<&Choice> {
        let gentle = question.options.iter().find(|option| {
            self == Self::Codex
                && option.kind == "reject_once"
                && matches!(option.id.as_str(), "decline" | "reject_permissions")
        });
        gentle.or_else(|| question.first_of(["reject_once", "reject_always"]))
    }

    /// What to tell the user if refusing with `choice` (`None` is "cancelled") may end the turn.
    pub(crate) fn refusal_notice(self, choice: Option<&Choice>) -> Option<&'static str> {
        match choice.map(|choice| choice.id.as_str()) {
            _ if self != Self::Codex => None,
            Some("cancel") => Some(
                "Permission refused using Codex's cancellation option; this can end the current \
                 turn. The operation was not approved.",
            ),
            Some(_) => None,
            None => Some(
                "Codex offered no way to refuse, so the request was cancelled; this can end the \
                 current turn. The operation was not approved.",
            ),
        }
    }
}
