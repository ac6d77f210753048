//! Where each agent looks for skills.

use std::env;
use std::path::PathBuf;

pub(super) const SCOPES: [&str; 3] = ["repo", "user", "cwd"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Agent {
    pub(super) name: &'static str,
    in_project: &'static str,
    for_user: Option<(Base, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    Home,
    Config,
    Codex,
}

const fn agent(
    name: &'static str,
    in_project: &'static str,
    for_user: Option<(Base, &'static str)>,
) -> Agent {
    Agent { name, in_project, for_user }
}

const SHARED: Option<(Base, &str)> = Some((Base::Config, "agents/skills"));

pub(super) const AGENTS: [Agent; 10] = [
    agent("codex", ".codex/skills", Some((Base::Codex, "skills"))),
    agent("claude", ".claude/skills", Some((Base::Home, ".claude/skills"))),
    agent("portable", ".agents/skills", SHARED),
    agent("vscode", ".github/skills", None),
    agent("copilot", ".github/skills", None),
    agent("amp", ".agents/skills", SHARED),
    agent("goose", ".agents/skills", SHARED),
    agent("opencode", ".opencode/skill", Some((Base::Config, "opencode/skill"))),
    agent("factory", ".factory/skills", Some((Base::Home, ".factory/skills"))),
    agent("cursor", ".cursor/skills", None),
];

impl Agent {
    pub(super) fn supports(&self, scope: &str) -> bool {
        match scope {
            "user" => self.for_user.is_some(),
            "cwd" => self.name == "codex",
            _ => true,
        }
    }

    /// The skill's own folder.
    pub(super) fn destination(&self, scope: &str) -> Result<PathBuf, String> {
        if !self.supports(scope) {
            return Err(format!("Unsupported agent/scope: {} {scope}", self.name));
        }
        let cwd = env::current_dir()
            .map_err(|error| format!("Cannot find the current directory: {error}"))?;
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = || env::home_dir().ok_or("HOME is not set");
        let folder = match (scope, self.for_user) {
            ("user", Some((Base::Home, path))) => home()?.join(path),
            ("user", Some((Base::Config, path))) => set("XDG_CONFIG_HOME")
                .map_or_else(|| home().map(|h| h.join(".config")), Ok)?
                .join(path),
            ("user", Some((Base::Codex, path))) => {
                set("CODEX_HOME").map_or_else(|| home().map(|h| h.join(".codex")), Ok)?.join(path)
            }
            ("repo", _) => cwd
                .ancestors()
                .find(|folder| folder.join(".git").exists())
                .unwrap_or(&cwd)
                .join(self.in_project),
            _ => self.in_project.into(),
        };
        Ok(cwd.join(folder).join(super::ID))
    }
}
