//! The library's errors in acpx's words, which scripts match.

use std::time::Duration;

use serde_json::Value;
use towline_acp::process::SpawnError;
use towline_acp::wire::Closed;
use towline_acp::{Blocker, Client, Disconnect, Error, RpcError};
use towline_model::{Code, Failure, Origin};

/// As [`classify`], and says how to log in where the agent wants that.
pub(crate) fn explain(client: &Client, error: Error) -> Failure {
    let failure = classify(error);
    if failure.agent_error.as_ref().is_none_or(|error| error.code != RpcError::AUTH_REQUIRED) {
        return failure;
    }
    let methods = client.agent().json().get("authMethods").items().filter_map(|method| {
        let id = method.get("id").string()?;
        let about = method.get("description").string().or(method.get("name").string());
        let variable = towline_acp::credential_variable(&id);
        Some(format!("{id} ({}; its credential goes in {variable})", about.as_ref().unwrap_or(&id)))
    });
    let advice = "if the agent needs a login, use its own command line to log in";
    match methods.collect::<Vec<_>>().join(", ").as_str() {
        "" if failure.detail.is_none() => failure,
        "" => failure.with_context(advice),
        methods => failure.with_context(format_args!("{advice}, or one of its methods: {methods}")),
    }
}

fn timeout(after: Duration) -> Failure {
    Failure::new(Code::Timeout, format_args!("Timed out after {}ms", after.as_millis()))
}

fn from_agent(error: RpcError) -> Failure {
    let code = if means_not_found(&error) { Code::NoSession } else { Code::Runtime };
    let mut failure = Failure::new(code, error.reason());
    if let Some(methods) = wanted_auth_methods(&error) {
        failure = failure.with_detail("AUTH_REQUIRED");
        failure.auth_methods = methods;
    }
    failure.agent_error = Some(error);
    failure
}

fn from_disconnect(disconnect: &Disconnect) -> Failure {
    let ending = &disconnect.ending;
    if let Closed::FrameTooLarge { limit } = ending.cause {
        return Failure::runtime(format_args!(
            "ACP message exceeded ACPX_MAX_ACP_MESSAGE_BYTES ({limit} bytes). Increase the \
                 limit or set it to 0 for unlimited input."
        ))
        .with_detail("ACP_MESSAGE_TOO_LARGE")
        .with_origin(Origin::Acp);
    }
    let exit = ending.exit.unwrap_or_default();
    let stderr = ending.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    let last_words = if stderr.is_empty() { stderr } else { format!(": {stderr}") };
    let (what, detail) = match disconnect.method.as_str() {
        "initialize" => ("exited before initialize completed".into(), "AGENT_STARTUP_FAILED"),
        method => (format!("disconnected during {method}"), "AGENT_DISCONNECTED"),
    };
    let failure = Failure::runtime(format_args!("ACP agent {what} ({exit}){last_words}"));
    let failure = failure.with_detail(detail).with_origin(Origin::Acp);
    match (&ending.cause, ending.noise.trim()) {
        (Closed::Ended, "") => failure,
        (Closed::Ended, noise) => failure.with_context(format_args!("its last output: {noise}")),
        (cause, _) => failure.with_context(cause),
    }
}

fn from_spawn(command: &str, source: &SpawnError) -> Failure {
    let start = format!("Failed to spawn agent command: {command}.");
    match source {
        SpawnError::NoDirectory(_) | SpawnError::NoProgram(_) => Failure::runtime(format_args!(
            "{start} The agent process could not start because a required executable, \
                 interpreter, working directory, or other launch path was not found. Check the \
                 command, effective PATH, and working directory, or verify the custom agent's \
                 configured argv."
        ))
        .with_detail("AGENT_SPAWN_ENOENT")
        .with_context(source),
        SpawnError::NotADirectory(_) | SpawnError::Io(_) => {
            Failure::runtime(format_args!("{start} {source}"))
        }
    }
}

pub(crate) fn classify(error: Error) -> Failure {
    let said = error.to_string();
    match error {
        Error::Command(problem) => {
            Failure::runtime(format_args!("Invalid --agent command: {problem}"))
        }
        Error::Spawn { command, source } => from_spawn(&command, &source),
        Error::CopilotTooOld => Failure::runtime(
            "GitHub Copilot CLI ACP stdio mode is not available in the installed copilot \
                 binary. acpx copilot expects a Copilot CLI release that supports --acp --stdio. \
                 Detected copilot --help output without --acp support. Upgrade GitHub Copilot CLI \
                 to a release with ACP stdio support, or use --agent with another ACP-compatible \
                 adapter in the meantime.",
        )
        .with_detail("COPILOT_ACP_UNSUPPORTED"),
        Error::Agent { error, .. } => from_agent(error),
        Error::Disconnected(disconnect) => from_disconnect(&disconnect),
        Error::Timeout { after, variable: None, .. } => timeout(after).with_context(said),
        Error::Timeout { method, variable: Some(variable), .. } => {
            let detail = match method.as_str() {
                "initialize" => "GEMINI_ACP_STARTUP_TIMEOUT",
                _ => "CLAUDE_ACP_SESSION_CREATE_TIMEOUT",
            };
            let message =
                format!("{said}; the agent may be waiting for a login. {variable} sets this limit");
            Failure::new(Code::Timeout, message).with_detail(detail).with_origin(Origin::Acp)
        }
        Error::Silent(_) => Failure::new(Code::Timeout, said).with_detail("AGENT_SILENT"),
        Error::CancelIgnored(_) => Failure::runtime(said).with_detail("CANCEL_IGNORED"),
        Error::NeedsPerson(blocker) => Failure::new(
            Code::PermissionPromptUnavailable,
            match blocker {
                Blocker::Permission => "Permission prompt unavailable in non-interactive mode",
                Blocker::Question => {
                    "Antigravity requested a user answer. acpx cannot answer Antigravity \
                         interaction questions; continue in an interactive client."
                }
            },
        ),
        Error::NoCredentials(methods) => {
            let mut failure = Failure::runtime(said).with_detail("AUTH_REQUIRED");
            failure.auth_methods = methods;
            failure.with_origin(Origin::Acp)
        }
        Error::UnsupportedContent { .. } => {
            Failure::usage(said).with_detail("UNSUPPORTED_PROMPT_CONTENT").with_origin(Origin::Acp)
        }
        Error::NoModelControl(model) => Failure::runtime(format_args!(
            "Cannot apply --model \"{model}\": the ACP agent did not advertise model support \
                 through a session config option or legacy models metadata, and the adapter does \
                 not support a startup model flag."
        )),
        Error::UnknownModel { wanted, available } => Failure::runtime(format_args!(
            "Cannot apply --model \"{wanted}\": the ACP agent did not advertise that model. \
                 Available models: {}.",
            available.join(", ")
        )),
        Error::Malformed { .. } | Error::Busy | Error::Overrun(_) | Error::Unsupported(_) => {
            Failure::runtime(said)
        }
    }
}

/// Agents have no one code for "no such session".
pub(crate) fn means_not_found(error: &RpcError) -> bool {
    fn says_so(text: &str) -> bool {
        let text = text.to_lowercase().replace('_', " ");
        let words: Vec<&str> = text.split_whitespace().collect();
        let names_it = |w: &[&str]| w[0] == "session" && w[2] == "not" && w[3].starts_with("found");
        ["resource not found", "session not found", "unknown session", "invalid session identifier"]
            .iter()
            .any(|phrase| text.contains(phrase))
            || words.windows(4).any(names_it)
    }
    fn holds_it(value: &Value) -> bool {
        match value {
            Value::String(text) => says_so(text),
            Value::Array(items) => items.iter().any(holds_it),
            Value::Object(members) => members.values().any(holds_it),
            _ => false,
        }
    }
    matches!(error.code, -32001 | RpcError::NOT_FOUND)
        || says_so(&error.message)
        || error.data.as_deref().is_some_and(holds_it)
}

/// The methods that an error asking for a login names; `None` if it asks for none.
fn wanted_auth_methods(error: &RpcError) -> Option<Vec<String>> {
    let data = error.data.as_deref().unwrap_or(&Value::Null);
    let listed =
        [&data["methodId"]].into_iter().chain(data["methods"].as_array().into_iter().flatten());
    let ids = listed.filter_map(|method| method.as_str().or(method["id"].as_str()));
    let methods: Vec<String> = ids.map(str::to_owned).collect();
    let message = error.message.to_lowercase();
    let asks =
        ["auth", "authentication", "authorization", "credential", "credentials", "token", "login"]
            .iter()
            .any(|what| message.contains(&format!("{what} required")));
    let wanted = asks || data["authRequired"] == true || !methods.is_empty();
    (error.code == RpcError::AUTH_REQUIRED && wanted).then_some(methods)
}
