//! `run` and `fork`: the commands that start sessions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use path_clean::PathClean;
use serde_json::json;
use towline_acp::Prompt;
use towline_client::{Session, Tower};
use towline_model::api::{
    self, CreateSession, DEFAULT_DOMAIN, GetSession, Provide, SESSION_PREFIX,
};
use towline_model::credential::new_id;
use towline_model::runtime::Hosting;
use towline_model::{Failure, Order, Sending};
use towline_session::config::Config;
use towline_session::store::Head;
use towline_session::{Limits, Running, Tie, Wish};

use super::args::{Fork, Run};
use super::{Context, PREFIX, attach, notice, patiently, show, unless_interrupted};
use crate::exit::INTERRUPTED;
use crate::{consent, prompt_input};

const REGISTRATION: Duration = Duration::from_secs(3);

pub(super) async fn run(context: &Context, mut args: Run) -> Result<u8, Failure> {
    let hosting = args.take_hosting();
    let given = args.file.is_some() || !args.prompt.is_empty();
    let read = || {
        prompt_input::read(&context.here, args.file.as_deref(), &args.prompt, &|text| notice(text))
    };
    let prompt = given.then(read).transpose()?;
    let cwd = (args.node.is_none() && args.label.is_empty())
        .then(|| trusted_directory(context, &args))
        .transpose()?;
    let starting = async {
        let session = match cwd {
            Some(cwd) => start_here(context, &args, hosting, cwd).await?,
            None => start_on_node(context, &args, hosting).await?,
        };
        let turn = prompt_first(&session, prompt).await?;
        Ok((session, turn))
    };
    let Some((session, turn)) = patiently(&format!("starting {}", args.agent), starting).await?
    else {
        return Ok(INTERRUPTED);
    };
    if args.detach {
        announce(context, &session, turn)
    } else {
        attach::run(context, &session, turn).await
    }
}

fn trusted_directory(context: &Context, args: &Run) -> Result<PathBuf, Failure> {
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
    Ok(cwd)
}

async fn prompt_first(
    session: &Session,
    prompt: Option<Prompt>,
) -> Result<Option<String>, Failure> {
    let Some(prompt) = prompt else { return Ok(None) };
    let done = session.order(Order::Send(Sending { prompt, ..Sending::default() })).await;
    let done = done.map_err(|failure| match failure.context {
        Some(_) => failure,
        None => {
            failure.with_context(format_args!("the session was started, as {}", session.label()))
        }
    })?;
    done.notices.iter().for_each(notice);
    Ok(done.turn)
}

async fn start_here(
    context: &Context,
    args: &Run,
    hosting: Hosting,
    cwd: PathBuf,
) -> Result<Session, Failure> {
    let (mode, rules) = args.permissions.read(&context.here)?;
    let mut wish = Wish {
        agent: towline_model::runtime::agent_name(&args.agent).into(),
        hosting,
        cwd,
        any_cwd: args.cwd.is_none(),
        name: args.name.clone(),
        model: args.model.clone(),
        mode,
        rules,
        mcp_config: args.mcp_config.as_ref().map(|path| context.here.join(path).clean()),
        ..Wish::default()
    };
    let reached = !args.local && provide(context, args, &mut wish).await?;
    let running = context.host.run(wish, &Limits::NONE).await?;
    if running.rejoined {
        notice(format_args!(
            "rejoined {} in {}",
            running.head.name.as_deref().unwrap_or_default(),
            show::place(&running.head.cwd)
        ));
    }
    adopt(context, running, reached).await
}

/// Gives `wish` a place on the tower and its owner's profile. Returns whether the tower answered.
async fn provide(context: &Context, args: &Run, wish: &mut Wish) -> Result<bool, Failure> {
    let home = &context.host.home;
    let Some(membership) = home.membership()? else {
        const WHY: &str =
            "this machine is no node; `towline up` or `towline node join` makes it one";
        if args.domain.is_some() || args.profile.is_some() {
            return Err(Failure::usage(format_args!(
                "Domains and profiles are a tower's, and {WHY}"
            )));
        } else if context.fleet.tower().is_ok() {
            notice(format_args!("the session stays off the tower, since {WHY}"));
        }
        return Ok(false);
    };
    let domain = args.domain.as_deref().unwrap_or(DEFAULT_DOMAIN);
    api::check_name("domain", domain)?;
    let asking = Provide { domain: args.domain.clone(), profile: args.profile.clone() };
    let provided = Tower::new(home, &membership.tower, &membership.token)?.call(&asking).await;
    wish.profile = match &provided {
        Ok(provisions) if args.profile.is_some() => provisions.profile.clone(),
        Ok(provisions) => home
            .save_last_profile(provisions.profile.as_ref())
            .map(|()| provisions.profile.clone())?,
        Err(failure) if failure.is(api::codes::UNAUTHENTICATED) => {
            return Err(failure.clone().with_context(
                "the tower no longer knows this node; join again, or run `towline node leave`",
            ));
        }
        Err(failure) if failure.is_outage() => {
            let last = home.last_profile()?;
            if args.profile.is_some()
                && args.profile.as_ref() != last.as_ref().map(|profile| &profile.name)
            {
                return Err(failure.clone());
            }
            let with = last
                .as_ref()
                .map(|profile| format!(", with profile {} as it was last fetched", profile.name));
            notice(format_args!(
                "{failure}. The session starts anyway{}, and the tower hears of it later",
                with.unwrap_or_default()
            ));
            last
        }
        Err(failure) => return Err(failure.clone()),
    };
    if let Some(profile) = &wish.profile {
        home.allowance(&membership)?.admit_profile(profile)?;
    }
    wish.tie = Some(Tie::new(&membership.id, domain));
    Ok(provided.is_ok())
}

async fn adopt(
    context: &Context,
    running: Running,
    expect_tower: bool,
) -> Result<Session, Failure> {
    running.notices.iter().for_each(notice);
    keep_watch(context, &running.head, expect_tower).await;
    context.fleet.here(running.head)
}

/// Has acpxd look after the session. With `expect_tower`, waits until other machines can see it.
pub(super) async fn keep_watch(context: &Context, head: &Head, expect_tower: bool) {
    if let Err(error) = context.host.ensure_daemon() {
        return notice(format_args!(
            "cannot start acpxd ({error}), which restarts a killed owner and links to the tower"
        ));
    }
    let files = context.host.files(head);
    let registering = async {
        while expect_tower && files.awaits_tower() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    if tokio::time::timeout(REGISTRATION, registering).await.is_err() {
        notice("the tower has yet to hear of this session; acpxd goes on trying");
    }
}

async fn start_on_node(
    context: &Context,
    args: &Run,
    hosting: Hosting,
) -> Result<Session, Failure> {
    let (tower, (permissions, rules)) =
        (context.fleet.tower()?, args.permissions.read(&context.here)?);
    let call = CreateSession {
        runtime_kind: args.agent.clone(),
        id: Some(new_id(SESSION_PREFIX)),
        title: args.name.clone(),
        node: args.node.clone(),
        labels: Some(args.label.iter().cloned().collect()),
        workspace_path: args.cwd.as_ref().map(|cwd| cwd.to_string_lossy().into_owned()),
        domain: args.domain.clone(),
        profile: args.profile.clone(),
        model: args.model.clone(),
        permissions,
        policy: rules.as_ref().map(api::policy),
        message: None,
        command: Some(hosting.command),
        pty: Some(hosting.pty),
        zellij_session: hosting.zellij_session,
        pane: hosting.pane,
    };
    // By label, a second attempt could choose another node.
    let created = tower.insist(&call, args.node.is_some()).await?;
    created.notices.iter().for_each(notice);
    context.fleet.on_tower(tower, tower.insist(&GetSession { id: created.id }, true).await?.session)
}

fn announce(context: &Context, session: &Session, turn: Option<String>) -> Result<u8, Failure> {
    let json = json!({"id": session.id, "name": session.name, "turn": turn, "node": session.node(), "towerId": session.tower_id()});
    context.answer(&json, || context.paint.line(show::Tone::Plain, &session.id) + "\n")
}

pub(super) async fn fork(context: &Context, args: Fork) -> Result<u8, Failure> {
    let (parent, (mode, rules)) =
        (context.find(&args.session).await?, args.permissions.read(&context.here)?);
    let forking = async {
        adopt(
            context,
            context.host.fork(parent.head()?, args.name.as_deref(), mode, rules).await?,
            false,
        )
        .await
    };
    unless_interrupted(patiently("forking", forking).await?, |session| {
        announce(context, &session, None)
    })
}
