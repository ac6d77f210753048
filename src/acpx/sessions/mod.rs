//! The commands that work on persistent sessions.

mod control;
mod inspect;
mod manage;
mod prompt;
mod status;
mod watch;

use serde_json::Value;
use towline_acp::catalogue::{AgentCommand, command};
use towline_model::{Code, Failure};
use towline_session::config::Format;
use towline_session::owner::OwnerSpec;
use towline_session::store::{Files, Head, Record, Scope, Store};

use super::args::values;
use super::context::Context;
use super::show;
use crate::exit::INTERRUPTED;
use crate::runtime;
use crate::stage::Stage;

pub(super) fn run(context: &Context) -> Result<u8, Failure> {
    let agent = context.agent()?;
    let local = &context.args.local;
    let positional = context.args.words.first().filter(|_| {
        matches!(
            context.args.path[..],
            ["sessions", "close" | "show" | "history" | "read" | "export"]
        )
    });
    let name = positional.map(String::as_str).or(local.get("--name")).or(local.get("--session"));
    let name = name.map(values::session_name).transpose().map_err(Failure::usage)?;
    let scope = Scope { agent: agent.identity.clone(), cwd: context.cwd.clone(), name };
    let target = Target { context, store: Store::new(&context.home), agent, scope };
    match context.args.path[..] {
        ["cancel"] => control::cancel(&target),
        ["set-mode"] | ["set"] => control::set(&target),
        ["status"] => status::run(&target),
        ["sessions", "new"] => manage::create(&target, false),
        ["sessions", "ensure"] => manage::create(&target, true),
        ["sessions", "close"] => manage::close(&target),
        ["sessions", "export"] => manage::export(&target),
        ["sessions", "import"] => manage::import(&target),
        ["sessions", "prune"] => manage::prune(&target),
        ["sessions", "show"] => inspect::show_record(&target),
        ["sessions", "history"] => {
            inspect::history(&target, local.read("--limit", values::limit).unwrap_or(20))
        }
        ["sessions", "read"] => {
            inspect::history(&target, local.read("--tail", values::limit).unwrap_or(0))
        }
        ["sessions", "watch"] => watch::run(&target),
        ["sessions", ..] => inspect::list(&target),
        _ => prompt::run(&target),
    }
}

/// The session that a command line is about.
struct Target<'a> {
    context: &'a Context,
    store: Store,
    agent: AgentCommand,
    scope: Scope,
}

impl Target<'_> {
    fn format(&self) -> Format {
        self.context.reporter.format
    }

    /// What the user calls the agent; `None` under `--agent`.
    fn agent_name(&self) -> Option<&str> {
        let (args, config) = (&self.context.args, &self.context.config);
        (!args.global.has("--agent"))
            .then(|| args.agent.as_deref().unwrap_or(&config.default_agent))
    }

    fn files(&self, head: &Head) -> Files {
        self.store.files(&head.acpx_record_id)
    }

    /// The open session here or in a directory above.
    fn nearest(&self) -> Result<Head, Failure> {
        let scopes = self.scope.outwards();
        self.store.find_open(&scopes)?.ok_or_else(|| {
            let outermost = scopes.last().unwrap_or(&self.scope).cwd.display();
            let by_command = || format!("--agent {}", command::join(std::slice::from_ref(&self.agent.identity)));
            let agent = self.agent_name().map_or_else(by_command, str::to_owned);
            let name = self.scope.name.as_ref().map_or_default(|name| format!(" --name {name}"));
            let message = format!("⚠ No acpx session found (searched up to {outermost}).\nCreate one: acpx {agent} sessions new{name}");
            Failure::new(Code::NoSession, message)
        })
    }

    /// The session of exactly this directory, open or closed.
    fn exact(&self) -> Result<Head, Failure> {
        self.store.find_any(&self.scope)?.ok_or_else(|| self.missing())
    }

    fn missing(&self) -> Failure {
        let (cwd, agent) =
            (self.scope.cwd.display(), self.agent_name().unwrap_or(&self.agent.identity));
        Failure::runtime(match &self.scope.name {
            Some(name) => format!("No named session \"{name}\" for cwd {cwd} and agent {agent}"),
            None => format!("No cwd session for {cwd} and agent {agent}"),
        })
    }

    fn load(&self, head: &Head) -> Result<Record, Failure> {
        let loaded = self.files(head).load()?;
        loaded.repair.inspect(|notice| self.context.reporter.notice(notice));
        Ok(loaded.record)
    }

    /// Prompts that a crash left with no owner show nowhere else.
    fn mention_stranded(&self, head: &Head) {
        let files = self.files(head);
        let waiting =
            if files.lease_holder().is_none() { files.waiting_prompts() } else { Vec::new() };
        if !waiting.is_empty() {
            self.context.reporter.notice(&format!(
                "accepted prompts have yet to run ({}); the next prompt runs them first, and `sessions close` drops them",
                waiting.join(", ")
            ));
        }
    }

    /// What an owner would be started with.
    fn owner_spec(&self, head: &Head) -> OwnerSpec {
        let (flags, config) = (&self.context.args.global, &self.context.config);
        let mut setup = self.context.setup(self.agent.clone());
        setup.cwd.clone_from(&head.cwd);
        let mut spec = OwnerSpec::new(&head.acpx_record_id, setup, config);
        spec.ttl = flags.read("--ttl", values::ttl).or(spec.ttl).filter(|ttl| !ttl.is_zero());
        spec.mcp_config = flags.get("--mcp-config").map(|path| self.context.path(path));
        spec
    }

    /// Prints a command's result. An empty line is left out, as are nulls in the JSON.
    fn print(&self, mut json: Value, quiet: &str, text: &str) -> Result<u8, Failure> {
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        match self.format() {
            Format::Json => show(&format!("{json}\n")),
            Format::Quiet if quiet.is_empty() => Ok(0),
            Format::Quiet => show(&format!("{quiet}\n")),
            Format::Text => show(&format!("{text}\n")),
        }
    }

    /// A line about the session on stderr.
    fn banner(&self, text: &str) {
        if self.format() != Format::Quiet {
            self.context.reporter.stderr(&format!("[acpx] {text}"));
        }
    }
}

/// `fields`, then the session's ids, then `more`.
fn with_ids(mut fields: Value, head: &Head, more: Value) -> Value {
    fields["acpxRecordId"] = head.acpx_record_id.as_str().into();
    fields["acpxSessionId"] = head.acp_session_id.as_str().into();
    fields["agentSessionId"] = head.agent_session_id.as_deref().into();
    if let (Some(fields), Value::Object(more)) = (fields.as_object_mut(), more) {
        fields.extend(more);
    }
    fields
}

/// `key: value` lines, with `-` for what is absent.
fn listing<const N: usize>(rows: [(&str, Option<String>); N]) -> String {
    rows.map(|(key, value)| format!("{key}: {}", value.as_deref().unwrap_or("-"))).join("\n")
}

/// Runs `work` until it is done or a signal comes.
async fn interruptible(work: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    Stage::open()?.until_cut(work).await.unwrap_or(Ok(INTERRUPTED))
}

fn wait_for(work: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    runtime::run(interruptible(work)).map_err(Failure::runtime)?
}

/// For work that starts an agent in this process.
fn wait_for_agent(work: impl Future<Output = Result<u8, Failure>>) -> Result<u8, Failure> {
    runtime::run_guarded(interruptible(work)).map_err(Failure::runtime)?
}
