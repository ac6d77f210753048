//! The tools that run, follow and cancel turns, and those of the inbox.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use towline_acp::daemon::*;
use towline_model::{Approval, Code, Cursor, Decision, Failure, Note, Report};
use towline_session::store::{Files, StoreError};
use towline_session::{Follower, Queued, Reader, Sender};

use super::events::Translator;
use super::outlet::Outlet;
use super::request;
use super::sessions::find;
use crate::Shared;

/// Of a reply in a result, and of the events in one.
const LARGEST_RESULT: usize = 4 << 20;
/// A longer reply is read again once its turn is over, so that hundreds of turns do not each hold one.
const LARGEST_HELD: usize = 8 << 10;

fn turn_token(session: &str, token: &str) -> String {
    format!("turn {session} {token}")
}

pub(super) async fn run(
    shared: &Shared,
    mut call: RunPrompt,
    outlet: Outlet,
) -> Result<TurnOutcome, Failure> {
    let (host, head) = (&shared.host, find(shared, &call.session_id)?);
    let (files, prompt, mut plan) =
        (host.files(&head), request::prompt(&mut call)?, host.plan(&head)?);
    shared.limits().check_session(&files, None)?;
    request::apply_start(shared, &mut plan, call.start)?;
    request::apply_options(&mut plan, call.session_options)?;
    request::apply_permissions(
        shared,
        &mut plan,
        call.permission_mode,
        call.permission_policy.as_ref(),
    )?;
    let (mut spec, mut job, limits) =
        (plan.spec, plan.job.with_prompt(prompt), call.limits.unwrap_or_default());
    job.model = call.model.or(spec.setup.tuning.model.take());
    job.wait_for_approval = call.wait_for_approval == Some(true);
    job.retries = limits.prompt_retries.unwrap_or(job.retries);
    if let Some(limit) = limits.timeout_ms {
        job.timeout_ms =
            Some(request::time_limit(limit)?.as_millis() as u64).filter(|limit| *limit > 0);
    }
    if let Some(ttl) = limits.ttl_ms.or(call.direct.filter(|direct| *direct).map(|_| 1)) {
        spec.ttl = Some(request::time_limit(ttl)?).filter(|ttl| !ttl.is_zero());
    }
    if let Some(id) = call.request_id {
        if files.has_had_turn(&id)? {
            let message = format!(
                "The session has had a turn {id}, which is not run again; waitForTurn gives its result"
            );
            return Err(Failure::usage(message).with_detail("DUPLICATE_REQUEST_ID"));
        }
        job.request_id = id;
    }

    let (id, waits) = (job.request_id.clone(), call.wait != Some(false));
    let called_off = || {
        call.turn_token
            .as_ref()
            .is_some_and(|token| shared.tokens.bind(&turn_token(files.id(), token), &id))
    };
    let outcome = |status: &str| TurnOutcome {
        status: status.into(),
        request_id: id.clone(),
        ..TurnOutcome::default()
    };
    if called_off() {
        return Ok(TurnOutcome { stop_reason: Some("cancelled".into()), ..outcome("cancelled") });
    }
    let sender = if waits { Sender::Staying(None) } else { Sender::Leaving };
    let (reader, notices) = Queued::submit(&spec, &host.program, job, sender).await?.leave();
    // A cancellation that came meanwhile found no such prompt.
    if called_off() {
        files.cancel(Some(&id)).await?;
    }
    if !waits {
        return Ok(TurnOutcome {
            cursor: reader.cursor().encode(files.id()),
            notices,
            ..outcome("queued")
        });
    }
    let mut translator = Translator::new(files.id());
    translator.wire = call.stream_wire == Some(true);
    follow(shared, reader, translator, TurnOutcome { notices, ..outcome("") }, None, outlet).await
}

pub(super) async fn wait(
    shared: &Shared,
    call: WaitForTurn,
    outlet: Outlet,
) -> Result<TurnOutcome, Failure> {
    let files = shared.host.files(&find(shared, &call.session_id)?);
    let seen = call.cursor.map(|cursor| Cursor::decode(&cursor, files.id())).transpose()?;
    let (request_id, start) =
        call.request_id.map_or_else(|| files.last_turn(), |word| files.find_turn(&word))?;
    let (reader, outcome) =
        (Reader::after(&files, Some(start))?, TurnOutcome { request_id, ..TurnOutcome::default() });
    let following = follow(shared, reader, Translator::new(files.id()), outcome, seen, outlet);
    let limit = call.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
    let late = |_| {
        Failure::new(
            Code::Timeout,
            format_args!("Timed out after {}ms; the turn goes on", limit.as_millis()),
        )
    };
    timeout(limit, following).await.map_err(late)?
}

/// Streams the events of `outcome`'s turn that lie after `seen`, and completes it.
async fn follow(
    shared: &Shared,
    mut reader: Reader,
    mut translator: Translator,
    mut outcome: TurnOutcome,
    seen: Option<Cursor>,
    mut outlet: Outlet,
) -> Result<TurnOutcome, Failure> {
    let (files, id) = (reader.files().clone(), outcome.request_id.clone());
    let (mut follower, mut ownerless) = (Follower::new(&files), false);
    let (start, mut reply_size) = (reader.cursor(), 0);
    let report = loop {
        let before = reader.cursor();
        let event = match reader.next() {
            Ok(Some(event)) => event,
            Ok(None) if ownerless && !shared.host.will_run(&files, &id).await? => {
                let (report, cursor) = (Report::outcome_unknown(), before.encode(files.id()));
                outlet
                    .send(
                        files.id(),
                        &Event { kind: translator.ending(&report), request_id: Some(id), cursor },
                    )
                    .await?;
                break report;
            }
            Ok(None) => {
                outlet.while_wanted(follower.changed()).await?;
                ownerless = !follower.is_owned();
                continue;
            }
            Err(corrupt @ StoreError::Corrupt { .. }) => {
                outcome.notices.push(corrupt.to_string());
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        tokio::task::coop::consume_budget().await;
        if reader.turn_of(&event) != Some(&id) {
            continue;
        }
        for told in translator.take(&event, Some(&id), [before, reader.cursor()]) {
            match (&told.kind, told.text()) {
                (_, Some(text)) => {
                    reply_size += text.len();
                    outcome.text.push_str(if reply_size <= LARGEST_HELD { text } else { "" });
                }
                (EventKind::Notice { notice }, _) => outcome.notices.push(notice.clone()),
                _ => {}
            }
            if seen.is_none_or(|seen| reader.cursor() > seen) {
                outlet.send(files.id(), &told).await?;
            }
        }
        if let towline_model::Event::Aside(aside) = event {
            match aside.note {
                Note::Ended { report, .. } => break report,
                Note::Stderr { text } => {
                    shared.trace(format_args!("{}: {}", files.id(), text.trim_end()))
                }
                _ => {}
            }
        }
    };
    if let Some(failure) = report.trespass().or(report.failure.clone()) {
        return Err(failure);
    }
    if reply_size > LARGEST_HELD {
        outlet.caught_up().await?;
        let _alone = shared.long_replies.lock().await;
        read_reply(Reader::after(&files, Some(start))?, reader.cursor(), &mut outcome).await?;
    }
    outcome.status = if report.fault().is_some() { "denied" } else { report.status() }.into();
    outcome.notices.extend(report.doubts());
    (outcome.cursor, outcome.permissions) =
        (reader.cursor().encode(files.id()), Some(translator.counts(&report)));
    Ok(TurnOutcome { stop_reason: Some(report.stop_reason), ..outcome })
}

/// Gives `outcome` its turn's reply, which lies before `end`.
async fn read_reply(
    mut reader: Reader,
    end: Cursor,
    outcome: &mut TurnOutcome,
) -> Result<(), Failure> {
    outcome.text.clear();
    while reader.cursor() < end {
        let frame = match reader.next() {
            Ok(Some(towline_model::Event::Message(frame))) => frame,
            Ok(Some(_)) | Err(StoreError::Corrupt { .. }) => continue,
            Ok(None) => break,
            Err(error) => return Err(error.into()),
        };
        let (update, before) = (frame.params().get("update"), outcome.text.len());
        if reader.request_id() == Some(&outcome.request_id)
            && update.get("sessionUpdate").is("agent_message_chunk")
        {
            update.get("content").get("text").push_to(&mut outcome.text);
        }
        if outcome.text.len() > LARGEST_RESULT {
            outcome.text.truncate(before);
            outcome.truncated = Some(true);
            break;
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

pub(super) async fn watch(
    shared: &Shared,
    call: WatchSession,
    outlet: Outlet,
) -> Result<Events, Failure> {
    let files = shared.host.files(&find(shared, &call.session_id)?);
    let cursor = call.cursor.map(|cursor| Cursor::decode(&cursor, files.id())).transpose()?;
    let (mut reader, mut follower) = (Reader::after(&files, cursor)?, Follower::new(&files));
    let mut translator = Translator::resuming(files.id(), cursor);
    let deadline = Instant::now() + request::time_limit(call.wait_ms.unwrap_or(0))?;
    let (mut events, mut size, most) = (Vec::new(), 0, call.limit.unwrap_or(1000).max(1));
    let mut over = follower.is_over();
    let ended = loop {
        if events.len() as u64 >= most || size > LARGEST_RESULT {
            break false;
        }
        let before = reader.cursor();
        match reader.next() {
            Ok(Some(event)) => {
                if let towline_model::Event::Message(frame) = &event {
                    size += frame.bytes().len();
                }
                events.extend(translator.take(
                    &event,
                    reader.turn_of(&event),
                    [before, reader.cursor()],
                ));
            }
            Ok(None) if over || !events.is_empty() => break over,
            Ok(None) => {
                match outlet.while_wanted(timeout_at(deadline, follower.changed())).await? {
                    Ok(()) => over = follower.is_over(),
                    Err(_) => break false,
                }
            }
            Err(damage @ (StoreError::Corrupt { .. } | StoreError::Gap { .. })) => {
                let kind = EventKind::Notice { notice: damage.to_string() };
                events.push(Event {
                    kind,
                    request_id: None,
                    cursor: reader.cursor().encode(files.id()),
                });
            }
            Err(error) => return Err(error.into()),
        }
    };
    Ok(Events { events, cursor: reader.cursor().encode(files.id()), ended })
}

pub(super) async fn cancel(shared: &Shared, call: CancelSession) -> Result<Cancelled, Failure> {
    let files = shared.host.files(&find(shared, &call.session_id)?);
    let cancelled = match (&call.turn_token, &call.request_id) {
        (Some(token), _) => cancel_by_token(shared, &files, token).await?,
        (None, turn) => files.cancel(turn.as_deref()).await?,
    };
    Ok(Cancelled { cancelled, owner_pid: files.lease_holder().map(|holder| holder.pid) })
}

pub(super) async fn cancel_by_token(
    shared: &Shared,
    files: &Files,
    token: &str,
) -> Result<bool, Failure> {
    match shared.tokens.call_off(&turn_token(files.id(), token)) {
        Some(turn) => files.cancel(Some(&turn)).await,
        None => Ok(true),
    }
}

fn question(approval: Approval) -> Question {
    let Approval { id, session, title, asked_at, request } = approval;
    let (tool_call, options) =
        (request.json().get("toolCall").decode(), request.json().get("options").decode());
    Question {
        id,
        session,
        title,
        asked_at,
        tool_call: tool_call.unwrap_or_default(),
        options: options.unwrap_or_default(),
    }
}

pub(super) async fn approvals(
    shared: &Shared,
    call: ListApprovals,
) -> Result<Vec<Question>, Failure> {
    let approvals = match call.session_id {
        Some(word) => shared.host.files(&find(shared, &word)?).approvals().await,
        None => shared.host.approvals().await,
    };
    Ok(approvals.into_iter().map(question).collect())
}

pub(super) async fn answer(shared: &Shared, call: AnswerApproval) -> Result<Question, Failure> {
    if !shared.options.approvals {
        let message = "Answering over MCP is off; a person can use `towline approve`, or set remoteApprovals in ~/.acpx/config.json";
        return Err(Failure::new(Code::PermissionDenied, message).with_detail("CALLER_LIMIT"));
    }
    shared
        .host
        .answer(&call.id, if call.approve { &Decision::Approve } else { &Decision::Deny })
        .await
        .map(question)
}
