//! From a caller's arguments to a [`Plan`], within what the user allows callers.

use std::time::Duration;

use serde_json::{Value, json};
use towline_acp::daemon::{
    AuthPolicy, Block, PermissionMode, RunPrompt, SessionOptions, Start, WithNobody,
};
use towline_acp::{Mode, Prompt, Rules, SystemPrompt};
use towline_model::Failure;
use towline_session::config::mcp_servers;
use towline_session::{Plan, Tuning, check_block};

use crate::Shared;

const LARGEST_BLOCKS: usize = 4 << 20;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(super) fn apply_start(shared: &Shared, plan: &mut Plan, start: Start) -> Result<(), Failure> {
    let Plan { spec, job } = plan;
    let setup = &mut spec.setup;
    job.fail_without_person = start
        .non_interactive_permissions
        .map_or(job.fail_without_person, |policy| policy == WithNobody::Fail);
    setup.require_credentials =
        start.auth_policy.map_or(setup.require_credentials, |policy| policy == AuthPolicy::Fail);
    job.no_files |= start.fs == Some(false);
    job.no_terminals |= start.terminal == Some(false);
    (setup.files, setup.terminals) = (!job.no_files, !job.no_terminals);
    job.keep_stderr = start.verbose == Some(true) || shared.options.verbose;
    if let Some(config) = start.caller_config {
        setup.credentials = config.auth.unwrap_or_default().into_iter().collect();
        setup.mcp_servers = mcp_servers(&config.mcp_servers.into())?;
        (spec.mcp_config, spec.takes_any_mcp) = (config.mcp_config_path.map(Into::into), false);
    }
    for (name, value) in start.environment.unwrap_or_default() {
        shared.limits().check_variable(&name, &value)?;
        spec.environment.push((name, Some(value)));
    }
    let ceiling = start.terminal_output_ceiling.map(|bytes| bytes.to_string());
    spec.environment
        .extend(ceiling.map(|bytes| ("ACPX_TERMINAL_MAX_OUTPUT_BYTES".into(), Some(bytes))));
    Ok(())
}

pub(super) fn apply_options(
    plan: &mut Plan,
    options: Option<SessionOptions>,
) -> Result<(), Failure> {
    let SessionOptions { model, allowed_tools, max_turns, system_prompt, append_system_prompt } =
        options.unwrap_or_default();
    if system_prompt.is_some() && append_system_prompt.is_some() {
        return Err(Failure::usage("Use only one of systemPrompt and appendSystemPrompt"));
    }
    let system_prompt =
        system_prompt.map(SystemPrompt::Replace).or(append_system_prompt.map(SystemPrompt::Append));
    plan.job.allowed_tools.clone_from(&allowed_tools);
    plan.spec.setup.tuning = Tuning { model, allowed_tools, max_turns, system_prompt };
    Ok(())
}

/// What the user allowed their own prompts does not carry over to a caller's. What they refused does.
pub(super) fn apply_permissions(
    shared: &Shared,
    plan: &mut Plan,
    mode: Option<PermissionMode>,
    policy: Option<&Value>,
) -> Result<(), Failure> {
    let (job, limits) = (&mut plan.job, shared.limits());
    job.mode = match mode {
        Some(PermissionMode::ApproveAll) => Mode::ApproveAll,
        Some(PermissionMode::ApproveReads) => Mode::ApproveReads,
        None if job.mode != Mode::DenyAll && limits.mode != Mode::DenyAll => Mode::ApproveReads,
        Some(PermissionMode::DenyAll) | None => Mode::DenyAll,
    };
    let asked = policy.map(Rules::from_json).transpose();
    let asked = asked
        .map_err(|problem| Failure::usage(format_args!("Invalid permissionPolicy: {problem}")))?;
    let usual = std::mem::replace(&mut job.rules, asked.unwrap_or_default());
    limits.check_job(job)?;
    job.rules = std::mem::take(&mut job.rules).with_refusals_of(&usual);
    Ok(())
}

pub(super) fn time_limit(milliseconds: u64) -> Result<Duration, Failure> {
    let limit = towline_session::config::duration(milliseconds as f64 / 1000.0);
    limit.ok_or_else(|| Failure::usage("A time limit can be at most about 24 days"))
}

pub(super) fn prompt(call: &mut RunPrompt) -> Result<Prompt, Failure> {
    let mut prompt = if call.text.trim().is_empty() {
        Prompt::default()
    } else {
        std::mem::take(&mut call.text).into()
    };
    let blocks = call.blocks.take().unwrap_or_default();
    let size = |block: &Block| block.text.iter().chain(&block.data).map(String::len).sum::<usize>();
    if blocks.iter().map(size).sum::<usize>() > LARGEST_BLOCKS {
        return Err(Failure::usage(format_args!(
            "blocks can hold {} MiB in all",
            LARGEST_BLOCKS >> 20
        )));
    }
    let blocks = blocks
        .into_iter()
        .map(content_block)
        .enumerate()
        .map(|(index, block)| ("blocks", index, block));
    let content = call
        .content
        .take()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, block)| ("content", index, Ok(block)));
    for (list, index, block) in blocks.chain(content) {
        let checked = block.and_then(|block| check_block(&block).map(|()| block));
        prompt.blocks.push(
            checked.map_err(|problem| Failure::usage(format_args!("{list}[{index}] {problem}")))?,
        );
    }
    if prompt.blocks.is_empty() { Err(Failure::usage("The prompt is empty")) } else { Ok(prompt) }
}

fn content_block(mut block: Block) -> Result<Value, String> {
    match &*block.r#type {
        "image" if !block.mime_type.as_deref().is_some_and(|kind| IMAGE_TYPES.contains(&kind)) => {
            Err(format!("must have one of the types {}", IMAGE_TYPES.join(", ")))
        }
        "resource" if block.data.is_some() => Err("must be text, not data".into()),
        "resource" => {
            let mut resource = json!({"uri": block.uri, "text": block.text});
            block.mime_type.into_iter().for_each(|kind| resource["mimeType"] = kind.into());
            Ok(json!({"type": "resource", "resource": resource}))
        }
        kind => {
            block.name = block.name.or(block.uri.clone().filter(|_| kind == "resource_link"));
            Ok(json!(block))
        }
    }
}
