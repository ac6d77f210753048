//! Profiles, domains, and what agents have left in those.

use axum::http::header;
use axum::response::IntoResponse;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use towline_model::api::*;
use towline_model::tools::CreateTask;

use super::table::Table;
use super::{Call, User};
use crate::db::Page;

pub(super) fn add(table: &mut Table) {
    table.json(|Call { tower, caller }: Call<User>, ListProfiles {}| async move {
        tower.db.profiles(caller.owner()).await
    });
    table.json(|Call { tower, caller }: Call<User>, GetProfile { name }| async move {
        tower.db.profile(caller.owner(), &name).await
    });
    table.json(|Call { tower, caller }: Call<User>, profile: Profile| async move {
        tower.db.put_profile(&caller.actor, &profile).await
    });
    table.json(|Call { tower, caller }: Call<User>, DeleteProfile { name }| async move {
        tower.db.delete_profile(&caller.actor, &name).await
    });
    table.json(|Call { tower, caller }: Call<User>, ActivateProfile { name, undo }| async move {
        tower.db.activate_profile(&caller.actor, &name, undo != Some(true)).await
    });

    table.json(|Call { tower, caller }: Call<User>, ListDomains {}| async move {
        tower.db.domains(caller.owner()).await
    });
    table.json(|Call { tower, caller }: Call<User>, GetDomain { name }| async move {
        tower.db.domain(caller.owner(), Some(&name)).await
    });
    table.json(|Call { tower, caller }: Call<User>, PutDomain { name, context }| async move {
        tower.db.put_domain(&caller.actor, &name, context).await
    });

    table.json(|Call { tower, caller }: Call<User>, ListTasks { domain, status, limit, offset }| async move {
        tower.db.domain(caller.owner(), domain.as_deref()).await?;
        tower.db.tasks(caller.owner(), domain.as_deref(), status.as_deref(), Page::new(limit, offset)?).await
    });
    table.json(|Call { tower, caller }: Call<User>, AddTask { domain, title, description, priority }| async move {
        let domain = tower.db.domain(caller.owner(), domain.as_deref()).await?.name;
        tower.db.create_task(&caller.actor, &domain, CreateTask { title, description, priority }).await
    });
    table.json(|Call { tower, caller }: Call<User>, CancelTask { id }| async move {
        tower.db.cancel_task(&caller.actor, &id).await
    });

    table.json(
        |Call { tower, caller }: Call<User>, ListArtifacts { domain, limit, offset }| async move {
            tower.db.domain(caller.owner(), domain.as_deref()).await?;
            tower.db.artifacts(caller.owner(), domain.as_deref(), Page::new(limit, offset)?).await
        },
    );
    // Never under the type that an agent gave it, which a browser might run.
    table.raw(
        "application/octet-stream",
        |Call { tower, caller }: Call<User>, Download { id }, _| async move {
            let (artifact, content) = tower.db.artifact(caller.owner(), None, &id).await?;
            let disposition = format!(
                "attachment; filename*=UTF-8''{}",
                utf8_percent_encode(&artifact.name, NON_ALPHANUMERIC)
            );
            Ok(([(header::CONTENT_DISPOSITION, disposition)], content).into_response())
        },
    );
    table.json(|Call { tower, caller }: Call<User>, DeleteArtifact { id }| async move {
        tower.db.delete_artifact(&caller.actor, &id).await
    });
    table.json(|Call { tower, caller }: Call<User>, ListAudit { limit, offset }| async move {
        tower.db.audit(caller.owner(), Page::new(limit, offset)?).await
    });
}
