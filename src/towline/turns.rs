//! `send`, `queue`, `cancel`, `stop` and `wait`.

use std::time::Duration;

use serde_json::json;
use towline_client::{Awaited, Session, Until};
use towline_model::text::inline;
use towline_model::{Code, Done, Failure, Order, Report, Sending};

use super::args::{Goal, Send, Wait};
use super::show::{self, Tone};
use super::{Context, inbox, notice, patiently, unless_interrupted};
use crate::exit::{self, INTERRUPTED};
use crate::prompt_input;

pub(super) async fn send(context: &Context, args: Send) -> Result<u8, Failure> {
    let session = context.find(&args.session).await?;
    let prompt =
        prompt_input::read(&context.here, args.file.as_deref(), &args.text, &|text| notice(text))?;
    let (mode, rules) = args.permissions.read(&context.here)?;
    let sending = Sending { id: None, prompt, steer: args.steer, mode, rules };
    let Done { turn, steered, notices, .. } = session.order(Order::Send(sending)).await?;
    notices.iter().for_each(notice);
    let json = json!({"id": turn, "session": session.id, "steered": steered});
    context.answer(&json, || {
        context.paint.line(Tone::Plain, turn.as_deref().unwrap_or_default()) + "\n"
    })
}

pub(super) async fn queue(context: &Context, session: &Session) -> Result<u8, Failure> {
    let (paint, queue) = (context.paint, session.standing().await?.queue);
    context.answer(&queue, || {
        let rows = queue.iter().map(|prompt| {
            [&prompt.id, &inline(&prompt.text, 80)].map(|cell| paint.line(Tone::Plain, cell))
        });
        show::table(paint, ["TURN", "PROMPT"], rows)
    })
}

pub(super) async fn cancel(
    context: &Context,
    session: &Session,
    turn: Option<String>,
) -> Result<u8, Failure> {
    let Done { turn, cancelled, .. } = session.order(Order::Cancel(turn)).await?;
    if let Some(turn) = turn.as_ref().filter(|_| !cancelled) {
        return Err(Failure::runtime(format_args!("Turn {turn} has ended already")));
    }
    let line = if cancelled { "cancel requested\n" } else { "nothing to cancel\n" };
    context.answer(&json!({"session": session.id, "turn": turn, "cancelled": cancelled}), || {
        line.into()
    })
}

pub(super) async fn stop(context: &Context, session: &Session) -> Result<u8, Failure> {
    unless_interrupted(patiently("stopping", session.order(Order::Stop)).await?, |done| {
        done.notices.iter().for_each(notice);
        let json = json!({"id": session.id, "state": "terminated"});
        context.answer(&json, || {
            context.paint.line(Tone::Plain, &format!("stopped {}", session.label())) + "\n"
        })
    })
}

pub(super) async fn wait(context: &Context, args: Wait) -> Result<u8, Failure> {
    let session = context.find(&args.session).await?;
    let until = Until { turn: args.turn, approval: args.until == Goal::Approval };
    let limit = args.timeout.unwrap_or(Duration::MAX);
    let waiting = async {
        let late = |_| {
            Failure::new(
                Code::Timeout,
                format_args!("Timed out after {}ms; the turn goes on", limit.as_millis()),
            )
        };
        tokio::time::timeout(limit, session.wait(&until)).await.map_err(late)?
    };
    let awaited = patiently(&format!("waiting for {}", session.label()), waiting).await?;
    unless_interrupted(awaited, |Awaited { turn, reply, report, approvals, earlier_faults }| {
        for (turn, fault) in earlier_faults {
            notice(format_args!("the earlier turn {turn} failed: {fault}"));
        }
        let approvals: Vec<_> =
            approvals.into_iter().map(|approval| (approval, session.name.clone())).collect();
        let status = report
            .as_ref()
            .map_or(if approvals.is_empty() { "idle" } else { "waiting" }, Report::status);
        let json = json!({
            "session": session.id,
            "turn": turn,
            "status": status,
            "stopReason": report.as_ref().map(|report| &report.stop_reason).filter(|reason| !reason.is_empty()),
            "error": report.as_ref().and_then(Report::fault).map(|fault| fault.message.clone()),
            "reply": reply,
            "approvals": inbox::as_json(&approvals),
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
