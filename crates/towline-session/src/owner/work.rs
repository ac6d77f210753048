//! What an owner does with a connected agent: a turn, or a change of setting.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use towline_acp::{Answer, Error, Permissions, RpcError, Session};
use towline_model::{Failure, RECAP_MARK, Report};

use super::inbox::{Asker, Inbox};
use super::protocol::{Control, Job, Setting};
use super::recorder::Recorder;
use crate::TurnPlan;
use crate::failure::explain;
use crate::setup::CANCEL_GRACE;
use crate::store::Memory;

pub(super) async fn turn(
    session: &Session,
    job: Job,
    briefing: Option<String>,
    (inbox, asker): (Arc<Inbox>, Asker),
    recorder: &Arc<Recorder>,
    cancel: &CancellationToken,
) -> Report {
    let timeout = job.timeout_ms.map(Duration::from_millis);
    let permissions = permissions(&job, inbox, asker);
    // Work that the turn leaves running in the background goes on under its permissions.
    session.set_permissions(permissions.clone());
    if let Some(model) = &job.model {
        let choosing = limited(session, timeout, false, session.confirm_model(model));
        match cancel.run_until_cancelled(choosing).await {
            None => return Report::withdrawn(),
            Some(Err(error)) => return explain(session.client(), error).into(),
            Some(Ok(())) => {}
        }
        if let Err(failure) = remember(session, &Setting::Model(model.clone()), recorder) {
            return failure.into();
        }
    }
    let mut prompt = job.prompt;
    let recap = (recorder.memory() == Memory::Lost)
        .then(|| recorder.read(|record| record.conversation.recap()))
        .flatten();
    // Both are marked as ours, so that neither is shown or stored as the user's words.
    let preface: Vec<_> =
        briefing.filter(|_| recorder.memory() != Memory::Kept).into_iter().chain(recap).collect();
    if preface.is_empty() {
        note_prompted(recorder);
    }
    let preface = preface
        .iter()
        .map(|text| json!({"type": "text", "text": text, "_meta": {RECAP_MARK: true}}));
    prompt.blocks.splice(..0, preface);
    let silence_limit = job.silence_limit_ms.map(Duration::from_millis);
    let plan = TurnPlan { prompt, permissions, timeout, silence_limit, retries: job.retries };
    let ran = plan.run(session, false, cancel, &**recorder).await;
    recorder.amend(|record| record.note_settings(session));
    if ran.outcome.acted || !ran.outcome.result.is_absent() {
        note_prompted(recorder);
    }
    ran.report()
}

fn note_prompted(recorder: &Recorder) {
    if recorder.memory() != Memory::Kept {
        recorder.set_memory(Memory::Kept);
        // If this cannot be saved, the worst is a second recap.
        let _ = recorder.edit(|_| {});
    }
}

fn permissions(job: &Job, inbox: Arc<Inbox>, asker: Asker) -> Permissions {
    let permissions = Permissions::new(job.mode).rules(job.rules.clone());
    let patient = job.wait_for_approval;
    if asker.borrow().is_none() && !patient && !job.fail_without_person {
        return permissions;
    }
    let nobody = if job.fail_without_person { Answer::Unavailable } else { Answer::Refuse };
    permissions.ask(move |question| {
        let (inbox, asker, nobody) = (Arc::clone(&inbox), asker.clone(), nobody.clone());
        async move { inbox.ask(question, &asker, patient).await.unwrap_or(nobody) }
    })
}

/// `abandoned` ends when whoever asked has gone, after which the agent gets little more time.
pub(super) async fn control(
    session: &Session,
    control: &Control,
    in_turn: bool,
    abandoned: impl Future<Output = ()>,
    recorder: &Recorder,
) -> Result<(), Failure> {
    let (setting, timeout) = (&control.setting, control.timeout_ms.map(Duration::from_millis));
    let changing = async {
        match setting {
            Setting::Mode(mode) => session.set_mode(mode).await,
            Setting::Model(model) => session.send_model(&session.model_id(model)?).await,
            Setting::Option(key, value) => session.set_config_option(key, value).await,
        }
    };
    let changing = async {
        let mut changing = std::pin::pin!(changing);
        tokio::select! {
            changed = &mut changing => changed,
            () = abandoned => within(Some(CANCEL_GRACE), changing).await,
        }
    };
    match limited(session, timeout, in_turn, changing).await {
        Ok(()) => remember(session, setting, recorder),
        Err(Error::Agent { method, error }) => Err(rejection(&method, setting, error)),
        Err(error) => Err(explain(session.client(), error)),
    }
}

/// After a change that timed out, nobody knows what the agent is set to, so it is replaced,
/// unless it is in the middle of a turn.
async fn limited(
    session: &Session,
    timeout: Option<Duration>,
    in_turn: bool,
    change: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let result = within(timeout, change).await;
    if matches!(result, Err(Error::Timeout { .. })) && !in_turn {
        session.client().close().await;
    }
    result
}

async fn within(
    timeout: Option<Duration>,
    change: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let after = timeout.unwrap_or(Duration::MAX);
    let late =
        |_| Err(Error::Timeout { method: "the change of setting".into(), after, variable: None });
    tokio::time::timeout(after, change).await.unwrap_or_else(late)
}

fn remember(session: &Session, setting: &Setting, recorder: &Recorder) -> Result<(), Failure> {
    recorder.set_unrestored(recorder.unrestored().filter(|owed| !setting.replaces(owed)));
    let settings = session.settings();
    let controls = |what, key: &str| settings.control(what).is_some_and(|option| option.id == key);
    let edited = recorder.edit(|record| {
        record.note_settings(session);
        record.head.last_used_at = crate::now();
        let choices = &mut record.tail.acpx;
        match setting {
            Setting::Mode(mode) => {
                choices.desired_config_options.retain(|key, _| !controls("mode", key));
                choices.desired_mode_id = Some(mode.clone());
            }
            Setting::Option(key, value) if !controls("model", key) => {
                choices.desired_mode_id.take_if(|_| controls("mode", key));
                choices.desired_config_options.insert(key.clone(), value.clone());
            }
            Setting::Model(model) | Setting::Option(_, model) => {
                choices.session_options.model =
                    Some(session.model_id(model).unwrap_or(model.clone()));
            }
        }
    });
    Ok(edited?)
}

fn rejection(method: &str, setting: &Setting, error: RpcError) -> Failure {
    let what = match setting {
        Setting::Mode(mode) => format!("mode \"{mode}\""),
        Setting::Model(model) => format!("model \"{model}\""),
        Setting::Option(key, value) => format!("\"{key}\"=\"{value}\""),
    };
    let (reason, code) = (error.reason(), error.code);
    let summary = match reason == error.message {
        true => format!("{reason} (ACP {code})"),
        false => format!("{reason} (ACP {code}, adapter reported \"{}\")", error.message),
    };
    let mut failure = Failure::runtime(match code {
        RpcError::METHOD_NOT_FOUND | RpcError::INVALID_PARAMS => format!(
            "Agent rejected {method} for {what}: {summary}. The adapter may not implement {method}, or the requested value is not supported."
        ),
        _ => format!("Failed {method} for {what}: {summary}"),
    });
    failure.agent_error = Some(error);
    failure
}
