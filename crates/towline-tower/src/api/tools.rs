//! An agent's MCP tools, which reach only its own session's domain.

use std::time::Duration;

use base64::Engine;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use towline_model::api::{CallTool, Petition};
use towline_model::tools::{AwaitApproval, Call as Tool};

use super::Call;
use crate::bus::Topic;
use crate::db::{Keep, Page};
use crate::store::Agent;
use crate::{Result, Tower, line, milliseconds, no_such, now, text};

/// Agents give up on a tool after a minute.
const LONGEST_WAIT: u32 = 50;

pub(super) async fn call(
    Call { tower, caller: agent }: Call<Agent>,
    CallTool { tool, args }: CallTool,
) -> Result<Value> {
    let (db, owner, domain) = (&tower.db, &agent.actor.owner, Some(&*agent.domain));
    let answer = match Tool::read(&tool, if args.is_null() { json!({}) } else { args })? {
        Tool::GetDomainContext(_) => json!(db.domain(owner, domain).await?),
        Tool::CreateTask(call) => json!(db.create_task(&agent.actor, &agent.domain, call).await?),
        Tool::ListTasks(call) => json!(
            db.tasks(owner, domain, call.status.as_deref(), Page::new(call.limit, call.offset)?)
                .await?
        ),
        Tool::ClaimTask(call) => {
            json!(db.claim_task(&agent, &call.task_id, call.lease_seconds).await?)
        }
        Tool::UpdateTask(call) => json!(db.update_task(&agent, call).await?),
        Tool::CompleteTask(call) => json!(db.complete_task(&agent, call).await?),
        Tool::PublishArtifact(call) => json!(db.publish(&agent, call).await?),
        Tool::ListArtifacts(call) => {
            json!(db.artifacts(owner, domain, Page::new(call.limit, call.offset)?).await?)
        }
        Tool::FetchArtifact(call) => {
            let (artifact, content) = db.artifact(owner, domain, &call.artifact).await?;
            let mut fetched = json!(artifact);
            match String::from_utf8(content) {
                Ok(text) => fetched["content"] = text.into(),
                Err(binary) => {
                    fetched["content_base64"] =
                        base64::prelude::BASE64_STANDARD.encode(binary.as_bytes()).into()
                }
            }
            fetched
        }
        Tool::RequestApproval(call) => {
            let petition = db.petition(&agent, call).await?;
            tower.announce_petition(owner, &petition).await;
            json!(petition)
        }
        Tool::AwaitApproval(call) => json!(await_approval(&tower, &agent, call).await?),
        Tool::ReportAction(call) => {
            let action = format!("reported:{}", line("An action", call.action)?);
            let [target, detail] = [text("A target", call.target)?, text("A detail", call.detail)?]
                .map(Option::unwrap_or_default);
            db.run(Keep::Surely, agent.actor.did(&action, &target, &detail)).await?;
            json!({"recorded": true})
        }
    };
    // The dashboard lists what most of them change.
    tower.bus.publish(Topic::Fleet(owner));
    Ok(answer)
}

async fn await_approval(tower: &Tower, agent: &Agent, call: AwaitApproval) -> Result<Petition> {
    let seconds = call.timeout_seconds.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT);
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let mut decided = tower.bus.subscribe(Topic::Row(&call.approval_id));
    loop {
        let petition = tower.db.find_petition(&agent.actor.owner, &call.approval_id).await?;
        if petition.session != agent.session {
            return Err(no_such("request", &call.approval_id));
        }
        if petition.status != "pending" || Instant::now() >= deadline {
            return Ok(petition);
        }
        let left = Duration::from_millis(
            (milliseconds(&petition.expires_at) - now()).max(1).unsigned_abs(),
        );
        let _ = timeout_at(deadline.min(Instant::now() + left), decided.changed()).await;
    }
}
