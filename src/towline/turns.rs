//! `send`, `queue`, `cancel`, `stop` and `wait`.

use std::time::Duration;

use serde_json::json;
use towline_acp::Prompt;
use towline_acp::json::JsonBuf;
use towline_model::text::inline;
use towline_model::{Code, Failure, Report, prompt_text};
use towline_session::store::Head;
use towline_session::{Awaited, Host, Plan, Until};

use super::args::{Goal, Send, Wait};
use super::show::{self, Tone};
use super::{Context, inbox, label, notice, patiently, unless_interrupted};
use crate::exit::{self, INTERRUPTED};
use crate::prompt_input;

/// Where a prompt went.
pub(super) struct Sent {
    pub(super) turn: String,
    pub(super) steered: bool,
    pub(super) notices: Vec<String>,
}

/// With `steer`, into the running turn if it can be. Otherwise into the queue.
pub(super) async fn deliver(
    host: &Host,
    plan: &Plan,
    prompt: Prompt,
    steer: bool,
) -> Result<Sent, Failure> {
    if steer && let Some(turn) = host.store.files(&plan.spec.record_id).steer(&prompt).await? {
        return Ok(Sent { turn, steered: true, notices: Vec::new() });
    }
    let mut queued = host.send(plan, prompt).await?;
    queued.notices.extend(
        steer.then(|| "queued as a turn of its own, since no running turn could take it".into()),
    );
    Ok(Sent { turn: queued.id, steered: false, notices: queued.notices })
}

pub(super) async fn send(context: &Context, args: Send) -> Result<u8, Failure> {
    let head = context.find(&args.session)?;
    let prompt =
        prompt_input::read(&context.here, args.file.as_deref(), &args.text, &|text| notice(text))?;
    let mut plan = context.host.plan(&head)?;
    args.permissions.apply(&mut plan.job, &context.here)?;
    let Sent { turn, steered, notices } = deliver(&context.host, &plan, prompt, args.steer).await?;
    notices.iter().for_each(notice);
    context.answer(&json!({"id": turn, "session": head.acpx_record_id, "steered": steered}), || {
        format!("{turn}\n")
    })
}

pub(super) async fn queue(context: &Context, head: &Head) -> Result<u8, Failure> {
    let (paint, jobs) = (context.paint, context.host.files(head).waiting_jobs());
    let prompts: Vec<_> =
        jobs.iter().map(|job| (job, prompt_text(JsonBuf::of(&job.prompt).json()))).collect();
    let json = prompts
        .iter()
        .map(|(job, text)| json!({"id": job.request_id, "text": text, "permissions": job.mode}));
    context.answer(&json.collect::<Vec<_>>(), || {
        let rows = prompts.iter().map(|(job, text)| {
            [&job.request_id, &inline(text, 80)].map(|cell| paint.line(Tone::Plain, cell))
        });
        show::table(paint, ["TURN", "PROMPT"], rows)
    })
}

pub(super) async fn cancel(
    context: &Context,
    head: &Head,
    turn: Option<String>,
) -> Result<u8, Failure> {
    let files = context.host.files(head);
    let turn = turn.map(|word| files.find_turn(&word)).transpose()?.map(|(id, _)| id);
    let cancelled = files.cancel(turn.as_deref()).await?;
    if let Some(turn) = turn.as_ref().filter(|_| !cancelled) {
        return Err(Failure::runtime(format_args!("Turn {turn} has ended already")));
    }
    let line = if cancelled { "cancel requested\n" } else { "nothing to cancel\n" };
    context.answer(
        &json!({"session": head.acpx_record_id, "turn": turn, "cancelled": cancelled}),
        || line.into(),
    )
}

pub(super) async fn stop(context: &Context, head: &Head) -> Result<u8, Failure> {
    let files = context.host.files(head);
    let dropped = files.waiting_prompts().len();
    let closing = async { if head.closed { Ok(()) } else { files.close().await } };
    unless_interrupted(patiently("stopping", closing).await?, |()| {
        if dropped > 0 {
            notice(format_args!(
                "{dropped} waiting prompts did not run; `towline logs` has their text"
            ));
        }
        let json = json!({"id": head.acpx_record_id, "state": "terminated"});
        context.answer(&json, || {
            context.paint.line(Tone::Plain, &format!("stopped {}", label(head))) + "\n"
        })
    })
}

pub(super) async fn wait(context: &Context, args: Wait) -> Result<u8, Failure> {
    let head = context.find(&args.session)?;
    let until = Until { turn: args.turn, approval: args.until == Goal::Approval };
    let limit = args.timeout.unwrap_or(Duration::MAX);
    let waiting = async {
        let late = |_| {
            Failure::new(
                Code::Timeout,
                format_args!("Timed out after {}ms; the turn goes on", limit.as_millis()),
            )
        };
        tokio::time::timeout(limit, context.host.wait(&head, &until)).await.map_err(late)?
    };
    let awaited = patiently(&format!("waiting for {}", label(&head)), waiting).await?;
    unless_interrupted(awaited, |Awaited { turn, reply, report, approvals, earlier_faults }| {
        for (turn, fault) in earlier_faults {
            notice(format_args!("the earlier turn {turn} failed: {fault}"));
        }
        let status = report
            .as_ref()
            .map_or(if approvals.is_empty() { "idle" } else { "waiting" }, Report::status);
        let json = json!({
            "session": head.acpx_record_id,
            "turn": turn,
            "status": status,
            "stopReason": report.as_ref().map(|report| &report.stop_reason).filter(|reason| !reason.is_empty()),
            "error": report.as_ref().and_then(Report::fault).map(|fault| fault.message.clone()),
            "reply": reply,
            "approvals": inbox::as_json(context, &approvals),
        });
        context.answer(&json, || match reply.trim_end_matches('\n') {
            _ if !approvals.is_empty() => inbox::as_text(context, &approvals),
            "" => String::new(),
            reply => context.paint.text(Tone::Plain, reply) + "\n",
        })?;
        let Some(report) = report else { return Ok(0) };
        match report.fault() {
            Some(fault) => notice(fault),
            None if report.was_cancelled() => notice("the turn was cancelled"),
            None => report.doubts().for_each(notice),
        }
        Ok(exit_code(&report))
    })
}

/// A cancelled turn did not do what was asked, so it is no success.
pub(super) fn exit_code(report: &Report) -> u8 {
    let undone = if report.was_cancelled() { INTERRUPTED } else { 0 };
    report.fault().map_or(undone, |fault| exit::code_of(fault.code))
}
