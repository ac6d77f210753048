//! Advice to follow an error in text output. The lines are acpx's, since scripts match them.

use towline_acp::RpcError;
use towline_model::{Code, Failure, Origin};

pub(crate) fn for_failure(failure: &Failure) -> Vec<String> {
    let hints: &[&str] = match failure.code {
        _ if failure.detail.as_deref() == Some("AUTH_REQUIRED") => {
            return vec![credential_hint(&failure.auth_methods)];
        }
        Code::Timeout if failure.message.starts_with("Timed out") => &[
            "increase `--timeout <seconds>` for long-running prompts, or check whether the agent/provider is stalled.",
        ],
        Code::NoSession if failure.message.contains("Create one:") => &[],
        Code::NoSession => &[
            "the saved ACP session is missing or stale; start a fresh session with `acpx <agent> sessions new`, then retry.",
        ],
        Code::Runtime if failure.detail.as_deref() == Some("AGENT_DISCONNECTED") => &[],
        Code::Runtime => {
            let from_agent = failure.agent_error.as_ref().filter(|_| failure.origin == Origin::Acp);
            let generic =
                |e: &RpcError| matches!(e.code, RpcError::INTERNAL | RpcError::INVALID_PARAMS);
            by_wording(&failure.message, from_agent.is_some_and(generic))
        }
        Code::Timeout
        | Code::ExecDisabled
        | Code::Usage
        | Code::PermissionDenied
        | Code::PermissionPromptUnavailable => &[],
    };
    hints.iter().map(|hint| format!("hint: {hint}")).collect()
}

/// For an error shown in the stream.
pub(super) fn for_reason(reason: &str) -> impl Iterator<Item = String> {
    let generic = reason.to_lowercase().contains("internal error");
    by_wording(reason, generic).iter().map(|hint| format!("hint: {hint}"))
}

/// Providers' errors reach us as prose with no code of their own.
fn by_wording(message: &str, generic: bool) -> &'static [&'static str] {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let status_429 = message.split(|c: char| !c.is_alphanumeric()).any(|word| word == "429");
    if says(&["does not support session/resume", "does not support session/load"]) {
        &[
            "this adapter cannot resume saved ACP sessions; create a fresh one with `acpx <agent> sessions new` instead of reusing `--resume-session`.",
        ]
    } else if says(&["failed to resume acp session", "session/resume", "session/load"]) {
        &[
            "rerun with `--verbose` to capture the ACP load failure details.",
            "if you do not need the old backend session, start a fresh one with `acpx <agent> sessions new` and retry.",
        ]
    } else if status_429 || says(&["rate limit", "quota exceeded"]) {
        &[
            "the provider appears rate-limited; retry later, switch model, or check provider quota/billing.",
        ]
    } else if says(&["model not found", "unknown model", "invalid model"]) {
        &[
            "check the configured model name for this agent, then retry with `--model <model>` or `sessions set-model <model>`.",
        ]
    } else if says(&["session/set_mode", "session/set_config_option"]) {
        &["rerun with `--verbose` to capture the ACP method/error details before retrying."]
    } else if generic {
        &["rerun with `--verbose` to capture the underlying ACP error details."]
    } else {
        &[]
    }
}

fn credential_hint(methods: &[String]) -> String {
    let keys: Vec<String> = methods.iter().map(|method| format!("`auth.{method}`")).collect();
    let what = match &keys[..] {
        [] => "the required credential under `auth`".to_owned(),
        [first @ .., last] if first.len() > 1 => format!("{}, or {last}", first.join(", ")),
        few => few.join(" or "),
    };
    format!("hint: run `acpx config show` to locate the active config, then add {what} and retry.")
}
