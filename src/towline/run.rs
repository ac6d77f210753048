//! `run` and `fork`: the commands that start sessions.

use std::path::{Path, PathBuf};

use path_clean::PathClean;
use serde_json::json;
use towline_acp::Prompt;
use towline_model::Failure;
use towline_session::config::{Config, read_mcp_config};
use towline_session::owner::{Birth, Setting};
use towline_session::store::Head;
use towline_session::{Limits, Plan, Receipt, change_setting};

use super::args::{Fork, Run};
use super::{Context, PREFIX, attach, label, notice, patiently, show, unless_interrupted};
use crate::exit::INTERRUPTED;
use crate::{consent, prompt_input};

pub(super) async fn run(context: &Context, args: Run) -> Result<u8, Failure> {
    let given = args.file.is_some() || !args.prompt.is_empty();
    let read = || {
        prompt_input::read(&context.here, args.file.as_deref(), &args.prompt, &|text| notice(text))
    };
    let prompt = given.then(read).transpose()?;
    let cwd = std::path::absolute(args.cwd.as_deref().unwrap_or(Path::new(".")));
    let cwd = cwd
        .map_err(|e| Failure::runtime(format_args!("Cannot find the current directory: {e}")))?
        .clean();
    consent::trusted(
        &context.host.home,
        &cwd,
        Config::load(&context.host.home, &cwd)?,
        Some(PREFIX),
    )?;

    let doing = format!("starting {}", args.agent);
    let Some((head, turn)) = patiently(&doing, start(context, &args, cwd, prompt)).await? else {
        return Ok(INTERRUPTED);
    };
    if args.detach {
        announce(context, &head, turn)
    } else {
        attach::run(context, &head, turn).await
    }
}

/// The session, and the turn of `prompt`.
async fn start(
    context: &Context,
    args: &Run,
    cwd: PathBuf,
    prompt: Option<Prompt>,
) -> Result<(Head, Option<String>), Failure> {
    let host = &context.host;
    let (stem, mut plan) = Limits::NONE.plan_new(host, Some(&args.agent), &cwd)?;
    let (name, _naming) = claim_name(context, args.name.as_deref(), &stem).await?;
    let earlier = host.find_open(&name, &cwd)?;
    if let Some(head) = &earlier {
        check_same(head, &plan, args)?;
        plan = host.plan_afresh(head)?;
    }
    args.permissions.apply(&mut plan.job, &context.here)?;
    if let Some(path) = &args.mcp_config {
        let path = context.here.join(path).clean();
        if earlier.as_ref().is_some_and(|head| host.files(head).lease_holder().is_some())
            && plan.spec.mcp_config.as_ref() != Some(&path)
        {
            return Err(Failure::usage(format_args!(
                "Session {name} is live, and keeps the MCP servers that it has"
            )));
        }
        (plan.spec.setup.mcp_servers, plan.spec.mcp_config) = (read_mcp_config(&path)?, Some(path));
    }
    let head = match earlier {
        Some(head) => {
            notice(format_args!("rejoined {name} in {}", show::place(&head.cwd)));
            host.supervise(&plan).await?;
            keep_watch(context);
            if let Some(model) = &args.model {
                change_setting(&plan.spec, &host.program, Setting::Model(model.clone())).await?;
            }
            head
        }
        None => {
            plan.spec.setup.tuning.model.clone_from(&args.model);
            create(context, &mut plan, name, None).await?
        }
    };
    let Some(prompt) = prompt else { return Ok((head, None)) };
    let Receipt { id, notices } = host.send(&plan, prompt).await?;
    notices.iter().for_each(notice);
    Ok((head, Some(id)))
}

/// Work that was meant for one agent or directory must not go to another.
fn check_same(head: &Head, wanted: &Plan, args: &Run) -> Result<(), Failure> {
    let same_place = args.cwd.is_none() || head.cwd == wanted.spec.setup.cwd;
    if same_place && head.is_for(&wanted.spec.setup.agent.identity) {
        return Ok(());
    }
    Err(Failure::usage(format_args!(
        "{} is a session of `{}` in {}; attach to it, stop it, or choose another name",
        label(head),
        head.agent_command,
        head.cwd.display()
    )))
}

async fn claim_name(
    context: &Context,
    chosen: Option<&str>,
    stem: &str,
) -> Result<(String, std::fs::File), Failure> {
    match chosen {
        Some(name) => Ok((name.to_owned(), context.host.lock_name(name).await?)),
        None => context.host.fresh_name(stem),
    }
}

async fn create(
    context: &Context,
    plan: &mut Plan,
    name: String,
    fork_of: Option<String>,
) -> Result<Head, Failure> {
    let birth = Birth { name: Some(name), fork_of, job: plan.job.clone(), supervised: true };
    let Receipt { id, notices } = context.host.create(plan.spec.clone(), birth).await?;
    notices.iter().for_each(notice);
    keep_watch(context);
    plan.spec.record_id = id;
    context.find(&plan.spec.record_id)
}

fn keep_watch(context: &Context) {
    if let Err(error) = context.host.ensure_daemon() {
        notice(format_args!(
            "cannot start acpxd ({error}), so nothing restarts this session's owner if that is killed"
        ));
    }
}

fn announce(context: &Context, head: &Head, turn: Option<String>) -> Result<u8, Failure> {
    let id = &head.acpx_record_id;
    context.answer(&json!({"id": id, "name": head.name, "turn": turn}), || {
        context.paint.line(show::Tone::Plain, id) + "\n"
    })
}

pub(super) async fn fork(context: &Context, args: Fork) -> Result<u8, Failure> {
    let parent = context.find(&args.session)?;
    let forking = async {
        let mut plan = context.host.plan_afresh(&parent)?;
        args.permissions.apply(&mut plan.job, &context.here)?;
        let stem = format!("{}-fork", parent.name.as_deref().unwrap_or("session"));
        let (name, _naming) = claim_name(context, args.name.as_deref(), &stem).await?;
        if context.host.find_open(&name, &parent.cwd)?.is_some() {
            return Err(Failure::usage(format_args!("There is a session called {name} already")));
        }
        create(context, &mut plan, name, Some(parent.acpx_record_id.clone())).await
    };
    unless_interrupted(patiently("forking", forking).await?, |head| announce(context, &head, None))
}
