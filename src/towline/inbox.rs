//! `approvals`, `approve` and `deny`.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_model::{Approval, Decision, Failure, tool};

use super::show::{self, Tone};
use super::{Context, notice};

/// A question, with its session's name.
type Named = (Approval, Option<String>);

pub(super) async fn list(context: &Context, session: Option<String>) -> Result<u8, Failure> {
    let mut approvals = Vec::new();
    if let Some(word) = session {
        let session = context.find(&word).await?;
        approvals.extend(
            session
                .standing()
                .await?
                .approvals
                .into_iter()
                .map(|approval| (approval, session.name.clone())),
        );
    } else {
        let (listing, mut names) = (context.fleet.approvals().await, HashMap::new());
        listing.problems.iter().for_each(notice);
        for approval in listing.items {
            if !names.contains_key(&approval.session) {
                names.insert(
                    approval.session.clone(),
                    context.fleet.name_of(&approval.session).await,
                );
            }
            let name = names[&approval.session].clone();
            approvals.push((approval, name));
        }
    }
    if approvals.is_empty() && !context.json {
        notice("no question is waiting");
    }
    context.answer(&as_json(&approvals), || as_text(context, &approvals))
}

pub(super) fn as_json(approvals: &[Named]) -> Vec<Value> {
    let each = approvals.iter().map(|(approval, name)| {
        let (question, request) = (approval.question(), approval.request.json());
        let diffs = tool::diffs(&question.call).into_iter();
        json!({
            "id": approval.id,
            "session": approval.session,
            "name": name,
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

pub(super) fn as_text(context: &Context, approvals: &[Named]) -> String {
    let (paint, now) = (context.paint, Timestamp::now());
    let each = approvals.iter().map(|(approval, name)| {
        let (id, name) = (&approval.id, name.as_ref().unwrap_or(&approval.session));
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
    let approval = context.fleet.answer(id.trim(), &decision).await?;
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
