//! `approvals`, `approve` and `deny`.

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_model::{Approval, Decision, Failure, tool};

use super::show::{self, Tone};
use super::{Context, notice};

pub(super) async fn list(context: &Context, session: Option<String>) -> Result<u8, Failure> {
    let approvals = match session {
        Some(word) => context.host.files(&context.find(&word)?).approvals().await,
        None => context.host.approvals().await,
    };
    if approvals.is_empty() && !context.json {
        notice("no question is waiting");
    }
    context.answer(&as_json(context, &approvals), || as_text(context, &approvals))
}

fn session_name(context: &Context, approval: &Approval) -> Option<String> {
    context.host.store.files(&approval.session).head().ok()??.name
}

pub(super) fn as_json(context: &Context, approvals: &[Approval]) -> Vec<Value> {
    let each = approvals.iter().map(|approval| {
        let (question, request) = (approval.question(), approval.request.json());
        let diffs = tool::diffs(&question.call).into_iter();
        json!({
            "id": approval.id,
            "session": approval.session,
            "name": session_name(context, approval),
            "title": approval.title,
            "kind": question.kind(),
            "askedAt": approval.asked_at,
            "command": tool::command(question.call.input.json()),
            "diffs": diffs.map(|diff| json!({"path": diff.path, "oldText": diff.old, "newText": diff.new})).collect::<Vec<_>>(),
            "input": question.call.input,
            "options": request.get("options"),
        })
    });
    each.collect()
}

pub(super) fn as_text(context: &Context, approvals: &[Approval]) -> String {
    let (paint, now) = (context.paint, Timestamp::now());
    let each = approvals.iter().map(|approval| {
        let (id, name) =
            (&approval.id, session_name(context, approval).unwrap_or(approval.session.clone()));
        let age = show::span(show::seconds_since(&approval.asked_at, now).unwrap_or(0));
        let mut text = format!(
            "{}  {}  {}\n",
            paint.line(Tone::Yellow, id),
            paint.line(Tone::Bold, &approval.title),
            paint.line(Tone::Dim, &format!("({name}, {age} ago)"))
        );
        text.extend(show::question(paint, approval).iter().map(|line| format!("    {line}\n")));
        text + &paint.line(Tone::Dim, &format!("  towline approve {id} | towline deny {id}")) + "\n"
    });
    each.collect::<Vec<_>>().join("\n")
}

pub(super) async fn approve(
    context: &Context,
    id: &str,
    option: Option<String>,
) -> Result<u8, Failure> {
    answer(context, id, option.map_or(Decision::Approve, Decision::Choose)).await
}

pub(super) async fn deny(context: &Context, id: &str) -> Result<u8, Failure> {
    answer(context, id, Decision::Deny).await
}

async fn answer(context: &Context, id: &str, decision: Decision) -> Result<u8, Failure> {
    let approval = context.host.answer(id.trim(), &decision).await?;
    let done = match &decision {
        Decision::Approve => "approved".to_owned(),
        Decision::Deny => "denied".to_owned(),
        Decision::Choose(option) => format!("chose {option}"),
    };
    let json = json!({"id": approval.id, "session": approval.session, "title": approval.title, "decision": decision});
    context.answer(&json, || {
        context.paint.line(Tone::Plain, &format!("{done}: {}", approval.title)) + "\n"
    })
}
