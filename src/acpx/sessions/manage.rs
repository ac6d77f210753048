//! `sessions new`, `ensure`, `close`, `export`, `import` and `prune`.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use towline_model::Failure;
use towline_session::owner::Setting;
use towline_session::store::{Import, Prune, Pruned, Scope};
use towline_session::{Creation, Ensured};

use super::{Target, control, wait_for, wait_for_agent, with_ids};
use crate::acpx::args::values;

pub(super) fn create(target: &Target<'_>, reuse: bool) -> Result<u8, Failure> {
    let context = target.context;
    let setup = context.setup(target.agent.clone());
    let resume = context.args.local.read("--resume-session", values::resume_id);
    let creation = Creation { setup: &setup, name: target.scope.name.clone(), resume, reuse };
    wait_for_agent(async {
        let Ensured { mut head, created, replaced } =
            target.store.ensure(creation, Arc::new(context.reporter)).await?;
        let id = head.acpx_record_id.clone();
        if created {
            target.banner(&format!(
                "created session {} ({id})",
                head.name.as_deref().unwrap_or("cwd")
            ));
            target.banner(&format!(
                "agent: {}",
                target.agent_name().unwrap_or(&target.agent.identity)
            ));
            target.banner(&format!("cwd: {}", head.cwd.display()));
        } else if let Some(model) = &context.tuning.model {
            control::change(target, &head, Setting::Model(model.clone())).await?;
            head = target.files(&head).head()?.unwrap_or(head);
        }
        let text = match &replaced {
            _ if reuse => format!("{id}\t({})", if created { "created" } else { "existing" }),
            Some(replaced) => format!("{id}\t(replaced {replaced})"),
            None => id.clone(),
        };
        let more = json!({"name": head.name, "replacedSessionId": replaced});
        target.print(
            with_ids(json!({"action": "session_ensured", "created": created}), &head, more),
            &id,
            &text,
        )
    })
}

pub(super) fn close(target: &Target<'_>) -> Result<u8, Failure> {
    let head = target
        .store
        .find_open(std::slice::from_ref(&target.scope))?
        .ok_or_else(|| target.missing())?;
    wait_for(async {
        target.files(&head).close().await?;
        target.print(
            with_ids(json!({"action": "session_closed"}), &head, Value::Null),
            "",
            &head.acpx_record_id,
        )
    })
}

pub(super) fn export(target: &Target<'_>) -> Result<u8, Failure> {
    let local = &target.context.args.local;
    let output = local.get("--output").unwrap_or_default();
    let scope = Scope {
        cwd: target.context.path(local.get("--cwd").unwrap_or_default()),
        ..target.scope.clone()
    };
    target.store.find_any(&scope)?.inspect(|head| target.mention_stranded(head));
    target.store.export(&scope, target.agent_name(), Path::new(output))?;
    target.print(
        json!({"action": "session_exported", "output": output}),
        output,
        &format!("exported session to {output}"),
    )
}

pub(super) fn import(target: &Target<'_>) -> Result<u8, Failure> {
    let (context, archive) = (target.context, target.context.args.words.concat());
    let cwd = context.args.local.get("--cwd").map(|cwd| context.path(cwd));
    let import = Import {
        archive: Path::new(&archive),
        agent: &target.agent,
        name: target.scope.name.clone(),
        cwd,
    };
    wait_for(async {
        let (head, notice) = target.store.import(import).await?;
        notice.inspect(|notice| context.reporter.notice(notice));
        let (id, cwd) = (&head.acpx_record_id, head.cwd.to_string_lossy());
        let json = json!({"action": "session_imported", "record_id": id, "cwd": cwd});
        target.print(json, id, &format!("imported session {id} at {cwd}"))
    })
}

pub(super) fn prune(target: &Target<'_>) -> Result<u8, Failure> {
    let local = &target.context.args.local;
    let by_age = local.read("--older-than", values::days).map(|days| {
        let age = std::time::Duration::from_secs(days.saturating_mul(24 * 60 * 60));
        jiff::Timestamp::now().checked_sub(age).unwrap_or(jiff::Timestamp::MIN)
    });
    let dry_run = local.has("--dry-run");
    let prune = Prune {
        before: local.read("--before", values::date).or(by_age),
        with_history: local.has("--include-history"),
        dry_run,
    };
    let Pruned { sessions, bytes } = target.store.prune(Some(&target.agent.identity), &prune)?;

    let count = format!("{} session{}", sessions.len(), if sessions.len() == 1 { "" } else { "s" });
    let mut text = match (dry_run, sessions.is_empty()) {
        (true, true) => "[DRY RUN] No sessions to prune".to_owned(),
        (true, false) => format!("[DRY RUN] Would prune {count}"),
        (false, true) => "No sessions pruned".to_owned(),
        (false, false) => format!("Pruned {count}, freed {}", size(bytes)),
    };
    for head in &sessions {
        let name = head.name.as_ref().map_or_default(|name| format!(" ({name})"));
        let _ = write!(
            text,
            "\n  {}{name}\t{}",
            head.acpx_record_id,
            head.closed_at.as_ref().unwrap_or(&head.last_used_at)
        );
    }
    let ids: Vec<&str> = sessions.iter().map(|head| head.acpx_record_id.as_str()).collect();
    let action = if dry_run { "sessions_prune_dry_run" } else { "sessions_pruned" };
    let json = json!({"action": action, "dryRun": dry_run, "count": ids.len(), "bytesFreed": bytes, "pruned": ids});
    target.print(json, &ids.join("\n"), &text)
}

fn size(bytes: u64) -> String {
    let unit = [("GB", 30), ("MB", 20), ("KB", 10)].into_iter().find(|(_, bits)| bytes >> bits > 0);
    unit.map_or(format!("{bytes} B"), |(name, bits)| {
        format!("{:.1} {name}", bytes as f64 / (1_u64 << bits) as f64)
    })
}
