//! The tools that make, describe, change and end sessions.

use std::time::Duration;

use towline_acp::daemon::*;
use towline_model::{Code, Failure};
use towline_session::config::mcp_servers;
use towline_session::owner::{Birth, Setting};
use towline_session::store::{Head, Prune, Store, StoreError};

use super::{request, turns};
use crate::Shared;

/// By record id, name or ACP session id. The start of an id is for people, who can see the rest.
pub(super) fn find(shared: &Shared, word: &str) -> Result<Head, Failure> {
    match shared.host.find(word, None) {
        Ok(head) if head.acpx_record_id == word || head.name.as_deref() == Some(word) => {
            return Ok(head);
        }
        Err(failure) if failure.detail.is_some() => return Err(failure),
        Ok(_) | Err(_) => {}
    }
    let heads = shared.host.store.heads(None)?.sessions;
    let namesakes = heads.iter().filter(|head| head.name.as_deref() == Some(word)).count();
    heads.into_iter().find(|head| head.acp_session_id == word).ok_or_else(|| match namesakes {
        0 => Failure::new(Code::NoSession, format_args!("No session is called {word:?}")),
        _ => Failure::usage(format_args!("{namesakes} sessions are called {word:?}; use an id")),
    })
}

/// Reading every record would hold up the other callers.
async fn aside<T: Send + 'static>(
    shared: &Shared,
    work: impl FnOnce(Store) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, Failure> {
    let store = shared.host.store.clone();
    Ok(tokio::task::spawn_blocking(|| work(store)).await.map_err(Failure::runtime)??)
}

fn identity(shared: &Shared, agent: Option<String>) -> Result<Option<String>, Failure> {
    let config = shared.host.config()?;
    Ok(agent.map(|agent| {
        config.agent_named(&agent, &shared.host.program).map_or(agent, |known| known.identity)
    }))
}

fn creation_token(token: &str) -> String {
    format!("creation {token}")
}

pub(super) async fn create(shared: &Shared, call: NewSession) -> Result<String, Failure> {
    let (_, mut plan) =
        shared.limits().plan_new(&shared.host, Some(&call.agent_command), call.cwd.as_ref())?;
    if call.agent_argv.is_some_and(|argv| plan.spec.setup.agent.words().ok() != Some(argv)) {
        let message = "agentArgv is not what the catalogue or the config starts for this agent, and remote callers can start no other";
        return Err(Failure::new(Code::PermissionDenied, message).with_detail("CALLER_LIMIT"));
    }
    request::apply_start(shared, &mut plan, call.start)?;
    request::apply_options(&mut plan, call.session_options)?;
    request::apply_permissions(
        shared,
        &mut plan,
        call.permission_mode,
        call.permission_policy.as_ref(),
    )?;
    if let Some(servers) = call.mcp_servers {
        plan.spec.setup.mcp_servers = mcp_servers(&servers.into())?;
    }
    plan.spec.transient = call.hold_agent != Some(true);
    let name = call.name.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    let id =
        shared.host.create(plan.spec, Birth { name, job: plan.job, ..Birth::default() }).await?.id;
    if call.creation_token.is_some_and(|token| shared.tokens.bind(&creation_token(&token), &id)) {
        shared.host.store.files(&id).close().await?;
        return Err(
            Failure::runtime("The creation was called off").with_detail("CREATION_CALLED_OFF")
        );
    }
    Ok(id)
}

pub(super) async fn call_off(shared: &Shared, call: CallOffCreation) -> Result<bool, Failure> {
    let Some(id) = shared.tokens.call_off(&creation_token(&call.creation_token)) else {
        return Ok(false);
    };
    let open = shared.host.store.files(&id).head()?.is_some_and(|head| !head.closed);
    Ok(open && close(shared, CloseSession { session_id: id }).await?)
}

pub(super) async fn set_mode(shared: &Shared, call: SetMode) -> Result<Changed, Failure> {
    change(shared, &call.session_id, Setting::Mode(call.mode_id), call.timeout_ms, call.start).await
}

pub(super) async fn set_model(shared: &Shared, call: SetModel) -> Result<Changed, Failure> {
    change(shared, &call.session_id, Setting::Model(call.model_id), call.timeout_ms, call.start)
        .await
}

pub(super) async fn set_option(shared: &Shared, call: SetConfigOption) -> Result<Changed, Failure> {
    change(
        shared,
        &call.session_id,
        Setting::Option(call.config_id, call.value),
        call.timeout_ms,
        call.start,
    )
    .await
}

async fn change(
    shared: &Shared,
    session: &str,
    setting: Setting,
    timeout_ms: Option<u64>,
    start: Start,
) -> Result<Changed, Failure> {
    let (host, head) = (&shared.host, find(shared, session)?);
    shared.limits().check_session(&host.files(&head), Some(&setting))?;
    let (mut plan, is_option) = (host.plan(&head)?, matches!(setting, Setting::Option(..)));
    request::apply_start(shared, &mut plan, start)?;
    if let Some(limit) = timeout_ms {
        plan.spec.setup.timeout =
            Some(request::time_limit(limit)?).filter(|limit| !limit.is_zero());
    }
    let changed = towline_session::change_setting(&plan.spec, &host.program, setting).await?;
    Ok(Changed {
        resumed: changed.resumed,
        config_options: changed.config_options.json().decode().filter(|_| is_option),
    })
}

pub(super) async fn status(shared: &Shared, call: SessionStatus) -> Result<Standing, Failure> {
    let status = shared.host.files(&find(shared, &call.session_id)?).status().await?;
    Ok(Standing {
        live: status.pid.is_some(),
        pid: status.pid,
        owned: status.owner_pid.is_some(),
        state: status.state.name().into(),
        queued: status.queued,
        request_id: status.turn,
    })
}

fn listed(head: &Head) -> Listed {
    Listed {
        id: head.acpx_record_id.clone(),
        session_id: head.acp_session_id.clone(),
        agent_command: head.agent_command.clone(),
        cwd: head.cwd.to_string_lossy().into(),
        name: head.name.clone(),
        closed: head.closed,
        last_used_at: head.last_used_at.clone(),
    }
}

pub(super) async fn list(shared: &Shared, call: ListSessions) -> Result<Vec<Listed>, Failure> {
    let agent = identity(shared, call.agent_command)?;
    let listing = aside(shared, move |store| store.heads(agent.as_deref())).await?;
    listing.unreadable.iter().for_each(|error| (shared.options.report)(&error.to_string()));
    Ok(listing.sessions.iter().map(listed).collect())
}

pub(super) async fn show(shared: &Shared, call: ShowSession) -> Result<Shown, Failure> {
    let record = shared.host.files(&find(shared, &call.session_id)?).load()?.record;
    let head = record.head;
    Ok(Shown {
        listed: listed(&head),
        agent_session_id: head.agent_session_id,
        created_at: head.created_at,
        last_prompt_at: head.last_prompt_at,
        closed_at: head.closed_at,
        pid: head.pid,
        agent_started_at: head.agent_started_at,
        last_agent_exit_code: head.last_agent_exit_code.json().number(),
        last_agent_exit_signal: head.last_agent_exit_signal.json().string(),
        last_agent_exit_at: head.last_agent_exit_at,
        last_agent_disconnect_reason: head.last_agent_disconnect_reason,
        history_entries: record.conversation.entries().len(),
    })
}

pub(super) async fn history(
    shared: &Shared,
    call: SessionHistory,
) -> Result<Vec<HistoryEntry>, Failure> {
    let record = shared.host.files(&find(shared, &call.session_id)?).load()?.record;
    let entries = record.conversation.entries();
    let skipped = call
        .limit
        .filter(|limit| *limit > 0)
        .map_or(0, |limit| (entries.len() as u64).saturating_sub(limit));
    let shown = entries.into_iter().skip(skipped as usize).map(|entry| HistoryEntry {
        role: entry.role.name().into(),
        timestamp: record.tail.updated_at.clone(),
        text_preview: entry.text,
    });
    Ok(shown.collect())
}

pub(super) async fn close(shared: &Shared, call: CloseSession) -> Result<bool, Failure> {
    match find(shared, &call.session_id) {
        Err(failure) if failure.code == Code::NoSession => Ok(false),
        Ok(head) if head.closed => Ok(true),
        head => shared.host.files(&head?).close().await.map(|()| true),
    }
}

pub(super) async fn release(shared: &Shared, call: ReleaseSession) -> Result<bool, Failure> {
    let files = shared.host.files(&find(shared, &call.session_id)?);
    if let Some(token) = &call.turn_token {
        turns::cancel_by_token(shared, &files, token).await?;
    }
    files.release().await
}

pub(super) async fn prune(shared: &Shared, call: PruneSessions) -> Result<Pruned, Failure> {
    let age =
        call.older_than_days.map(|days| Duration::try_from_secs_f64(days * 86_400.0)).transpose();
    let age = age
        .map_err(|_| Failure::usage("olderThanDays must be a number of days, and not negative"))?;
    let (agent, dry_run) = (identity(shared, call.agent_command)?, call.dry_run == Some(true));
    let prune = Prune {
        before: age
            .map(|age| jiff::Timestamp::now().checked_sub(age).unwrap_or(jiff::Timestamp::MIN)),
        with_history: call.include_history == Some(true),
        dry_run,
    };
    let pruned = aside(shared, move |store| store.prune(agent.as_deref(), &prune)).await?;
    let ids: Vec<_> = pruned.sessions.into_iter().map(|head| head.acpx_record_id).collect();
    Ok(Pruned { count: ids.len(), bytes_freed: pruned.bytes, dry_run, pruned: ids })
}
