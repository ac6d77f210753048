//! What an owner does with a connected agent: a turn, or a change of setting.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use towline_acp::wire::Peer;
use towline_acp::{Answer, Error, Permissions, Question, RpcError, Session};
use towline_model::{Failure, Note, RECAP_MARK, Report};

use super::protocol::{Control, Job, Setting};
use super::recorder::Recorder;
use crate::TurnPlan;
use crate::failure::explain;
use crate::setup::CANCEL_GRACE;
use crate::store::Memory;

/// The connection on which a prompt's permission questions can reach a person.
pub(super) type Asker = Arc<Mutex<Option<Peer>>>;

pub(super) async fn turn(
    session: &Session,
    job: Job,
    asker: Asker,
    recorder: &Arc<Recorder>,
    cancel: &CancellationToken,
) -> Report {
    let timeout = job.timeout_ms.map(Duration::from_millis);
    let permissions = permissions(&job, asker, recorder);
    // Work that the turn leaves running in the background goes on under its permissions.
    session.set_permissions(Permissions::new(job.mode).rules(job.rules.clone()));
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
    if let Some(text) = &recap {
        prompt.blocks.insert(0, json!({"type": "text", "text": text, "_meta": {RECAP_MARK: true}}));
    } else {
        note_prompted(recorder);
    }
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

fn permissions(job: &Job, asker: Asker, recorder: &Arc<Recorder>) -> Permissions {
    let permissions = Permissions::new(job.mode).rules(job.rules.clone());
    if asker.lock().is_none() && !job.fail_without_person {
        return permissions;
    }
    let nobody = if job.fail_without_person { Answer::Unavailable } else { Answer::Refuse };
    let recorder = Arc::clone(recorder);
    permissions.ask(move |question| {
        let (peer, recorder, nobody) =
            (asker.lock().clone(), Arc::clone(&recorder), nobody.clone());
        async move {
            let Some(peer) = peer.filter(|peer| peer.closed().is_none()) else { return nobody };
            let title = question.call.label().to_owned();
            recorder.note(None, Note::Asked { title: title.clone() });
            let session_id = recorder.read(|record| record.head.acpx_record_id.clone());
            let answer = ask(&peer, &session_id, &question).await;
            let approved = answer.as_ref().is_some_and(|(_, approved)| *approved);
            recorder.note(None, Note::Answered { title, approved });
            answer.map_or(nobody, |(answer, _)| answer)
        }
    })
}

/// Passes the question on as ACP's own request. Also says whether the answer allows the call.
async fn ask(peer: &Peer, session_id: &str, question: &Question) -> Option<(Answer, bool)> {
    let call = &question.call;
    let plain = [("allow", "Allow", "allow_once"), ("reject", "Reject", "reject_once")];
    let offered = question.options.iter().map(|option| (&*option.id, &*option.name, &*option.kind));
    let options: Vec<_> =
        if question.options.is_empty() { plain.into() } else { offered.collect() };
    let mut tool_call = json!({
        "toolCallId": call.id,
        "title": call.label(),
        "kind": question.kind(),
        "rawInput": call.input,
        "content": call.raw_content,
        "locations": call.raw_locations,
    });
    tool_call.as_object_mut()?.retain(|_, value| !value.is_null());
    let listed =
        options.iter().map(|(id, name, kind)| json!({"optionId": id, "name": name, "kind": kind}));
    let params = json!({"sessionId": session_id, "toolCall": tool_call, "options": listed.collect::<Vec<_>>()});
    let reply = peer
        .request("session/request_permission", params)
        .await
        .ok()
        .filter(|r| r.error().is_none())?;
    let outcome = reply.result().get("outcome");
    let chosen = outcome.get("optionId").str().filter(|_| outcome.get("outcome").is("selected"));
    Some(match options.iter().find(|(id, ..)| Some(*id) == chosen.as_deref()) {
        Some((.., kind)) if question.options.is_empty() && kind.starts_with("allow") => {
            (Answer::Approve, true)
        }
        Some((id, _, kind)) if !question.options.is_empty() => {
            (Answer::Choose((*id).into()), kind.starts_with("allow"))
        }
        _ => (Answer::Refuse, false),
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
