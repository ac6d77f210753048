use base64::Engine;
use sha2::{Digest, Sha256};
use towline_model::Failure;
use towline_model::api::{Artifact, LARGEST_ARTIFACT};
use towline_model::credential::new_id;
use towline_model::tools::PublishArtifact;

use super::audit::stamp;
use super::{Actor, Agent};
use crate::db::{Db, Doc, Page, read, sql};
use crate::{Result, line, no_such, now, time_text, too_large};

impl Db {
    pub(crate) async fn publish(&self, agent: &Agent, call: PublishArtifact) -> Result<Artifact> {
        let invalid =
            |problem| Failure::usage(format_args!("content_base64 is not base64: {problem}"));
        let (content, usual_type) = match (call.content, call.content_base64) {
            (Some(text), None) => (text.into_bytes(), "text/plain"),
            (None, Some(text)) => (
                base64::prelude::BASE64_STANDARD.decode(text.trim()).map_err(invalid)?,
                "application/octet-stream",
            ),
            _ => return Err(Failure::usage("Give one of content and content_base64")),
        };
        if content.len() > LARGEST_ARTIFACT {
            return Err(too_large("The artifact", LARGEST_ARTIFACT));
        }
        if let Some(task) = &call.task_id {
            self.check_task(agent, task).await?;
        }
        let artifact = Artifact {
            id: new_id("art_"),
            domain: agent.domain.clone(),
            name: line("A name", call.name)?,
            media_type: line("A media type", call.media_type.unwrap_or(usual_type.into()))?,
            size: content.len() as u64,
            sha256: hex::encode(Sha256::digest(&content)),
            task: call.task_id,
            session: agent.session.clone(),
            created_at: time_text(now()),
        };
        let insertion = sql!(
            "INSERT INTO artifacts (id, owner, domain, name, created, doc, content) VALUES ($1, $2, $3, $4, $5, $6, $7)",
            artifact.id,
            agent.actor.owner,
            agent.domain,
            artifact.name,
            stamp(),
            Doc(&artifact),
            content[..]
        );
        self.change(insertion, agent.actor.did("artifact.publish", &artifact.id, &artifact.name))
            .await
            .map(|_| artifact)
    }

    pub(crate) async fn artifacts(
        &self,
        owner: &str,
        domain: Option<&str>,
        page: Page,
    ) -> Result<Vec<Artifact>> {
        let query = "SELECT doc FROM artifacts WHERE owner = $1 AND ($2 = '' OR domain = $2) ORDER BY created DESC LIMIT $3 OFFSET $4";
        self.docs(sql!(query, owner, domain.unwrap_or_default(), page.limit, page.offset)).await
    }

    /// By id; within a domain, also the newest of a name.
    pub(crate) async fn artifact(
        &self,
        owner: &str,
        domain: Option<&str>,
        word: &str,
    ) -> Result<(Artifact, Vec<u8>)> {
        let query = "SELECT doc, content FROM artifacts WHERE id = (
            SELECT id FROM artifacts WHERE owner = $1 AND (id = $3 AND $2 = '' OR domain = $2 AND $3 IN (id, name))
            ORDER BY id <> $3, created DESC LIMIT 1)";
        let row = self
            .one::<(String, Vec<u8>)>(sql!(query, owner, domain.unwrap_or_default(), word))
            .await?;
        let (doc, content) = row.ok_or_else(|| no_such("artifact", word))?;
        Ok((read(&doc)?, content))
    }

    pub(crate) async fn delete_artifact(&self, actor: &Actor, id: &str) -> Result<()> {
        let deletion = sql!("DELETE FROM artifacts WHERE owner = $1 AND id = $2", actor.owner, id);
        self.change(deletion, actor.did("artifact.delete", id, ""))
            .await?
            .ok_or_else(|| no_such("artifact", id))
    }
}
