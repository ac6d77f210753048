use serde_json::json;
use tokio_util::sync::CancellationToken;
use towline_model::Failure;
use towline_session::store::Head;
use towline_session::{Program, Queued, Sender};

use super::Target;
use crate::acpx::ask::Person;
use crate::acpx::view::View;
use crate::runtime;
use crate::stage::Stage;

pub(super) fn run(target: &Target<'_>) -> Result<u8, Failure> {
    let context = target.context;
    let prompt = context.prompt(context.args.local.get("--file"), &context.args.words)?;
    let head = target.nearest()?;
    announce(target, &head);
    let job = context.job().with_prompt(prompt);
    let request_id = job.request_id.clone();
    let (spec, program) = (target.owner_spec(&head), Program::current()?);
    let detached = context.args.local.has("--no-wait");
    let work = async {
        let mut stage = Stage::open()?;
        let view = View::new(context, &stage, Some(&head.acpx_record_id));
        let person = Person::for_session(context, &stage.stdout);
        let sender = if detached { Sender::Leaving } else { Sender::Staying(person) };
        let cancel = CancellationToken::new();
        let turn = async {
            let queued = match Queued::submit(&spec, &program, job, sender).await {
                Err(full) if full.detail.as_deref() == Some("QUEUE_OWNER_OVERLOADED") => {
                    return Ok(Some(full.into()));
                }
                queued => queued?,
            };
            queued.notices.iter().for_each(|notice| context.reporter.notice(notice));
            // Interrupted while it was being queued, it is withdrawn like any other.
            let stays = !detached || cancel.is_cancelled();
            Ok::<_, Failure>(if stays { Some(queued.follow(&*view, &cancel).await) } else { None })
        };
        match stage.attend(&cancel, turn).await.transpose()? {
            Some(None) => {
                let json = json!({"action": "prompt_queued", "acpxRecordId": head.acpx_record_id, "requestId": request_id});
                target.print(json, "", &format!("[queued] {request_id}"))
            }
            report => view.conclude(stage, report.flatten()).await,
        }
    };
    runtime::run(work).map_err(Failure::runtime)?
}

fn announce(target: &Target<'_>, head: &Head) {
    let state = match target.files(head).lease_holder() {
        None => "starting",
        Some(holder) if holder.is_healthy() => "connected",
        Some(_) => "needs reconnect",
    };
    let below =
        target.scope.cwd.strip_prefix(&head.cwd).ok().filter(|below| !below.as_os_str().is_empty());
    let routed = below.map_or_default(|below| format!(" (routed from ./{})", below.display()));
    let (name, id, cwd) =
        (head.name.as_deref().unwrap_or("cwd"), &head.acpx_record_id, head.cwd.display());
    target.banner(&format!("session {name} ({id}) · {cwd}{routed} · agent {state}"));
}
