//! Tasks, and the leases under which one agent at a time holds each.

use towline_model::Failure;
use towline_model::api::{Run, Task};
use towline_model::credential::new_id;
use towline_model::tools::{CompleteTask, CreateTask, UpdateTask};

use super::audit::stamp;
use super::{Actor, Agent};
use crate::db::{Db, Doc, Keep, Page, Tx, sql};
use crate::{Result, conflict, line, milliseconds, no_such, now, text, time_text};

const STATUSES: [&str; 5] = ["open", "claimed", "completed", "failed", "cancelled"];

/// When something that is to last `seconds`, or a quarter of an hour, ends.
pub(super) fn deadline(what: &str, seconds: Option<u32>) -> Result<i64> {
    match seconds.unwrap_or(900) {
        seconds @ 1..=86_400 => Ok(now() + i64::from(seconds) * 1000),
        _ => Err(Failure::usage(format_args!("{what} must be from 1 to 86400"))),
    }
}

/// A task that no other transaction can change meanwhile.
struct Held<'a> {
    tx: Tx<'a>,
    owner: String,
    task: Task,
}

impl Held<'_> {
    /// Ends any claim, whose run gets `how`.
    async fn let_go(&mut self, status: &str, how: &str) -> Result<()> {
        let Self { tx, owner, task } = self;
        let lease = task.lease_expires_at.take();
        if let Some((holder, id)) = task.holder.as_ref().zip(task.run.as_ref())
            && let Some((run, _)) = tx.stored_run(holder, id).await?
        {
            let ended_at = lease.filter(|_| how == "expired").or(Some(time_text(now())));
            tx.save_run(owner, &Run { status: how.into(), ended_at, ..run }, 0).await?;
        }
        if status == "open" {
            (task.holder, task.run) = (None, None);
        }
        task.status = status.into();
        Ok(())
    }

    fn check_holder(&self, agent: &Agent) -> Result<()> {
        match self.task.status == "claimed" && self.task.holder.as_ref() == Some(&agent.session) {
            true => Ok(()),
            false => Err(conflict(format_args!(
                "You do not hold task {}: it is {}",
                self.task.id, self.task.status
            ))),
        }
    }

    async fn save(mut self, by: Option<(&Actor, &str)>) -> Result<Task> {
        let (task, lease) =
            (&self.task, self.task.lease_expires_at.as_deref().map_or(0, milliseconds));
        let update = "UPDATE tasks SET status = $2, lease = $3, doc = $4 WHERE id = $1";
        self.tx.run(sql!(update, task.id, task.status, lease, Doc(task))).await?;
        if let Some((actor, action)) = by {
            self.tx.run(actor.did(action, &task.id, &task.title)).await?;
        }
        self.tx.commit().await.map(|()| self.task)
    }
}

impl Db {
    pub(crate) async fn create_task(
        &self,
        actor: &Actor,
        domain: &str,
        call: CreateTask,
    ) -> Result<Task> {
        let task = Task {
            id: new_id("task_"),
            domain: domain.into(),
            title: line("A title", call.title)?,
            description: text("A description", call.description)?.unwrap_or_default(),
            priority: call.priority.unwrap_or(0),
            status: "open".into(),
            created_by: actor.name.clone(),
            created_at: time_text(now()),
            ..Task::default()
        };
        let insertion = "INSERT INTO tasks (id, owner, domain, status, priority, created, doc) VALUES ($1, $2, $3, 'open', $4, $5, $6)";
        let insertion = sql!(
            insertion,
            task.id,
            actor.owner,
            domain,
            i64::from(task.priority),
            stamp(),
            Doc(&task)
        );
        self.change(insertion, actor.did("task.create", &task.id, &task.title)).await.map(|_| task)
    }

    pub(crate) async fn tasks(
        &self,
        owner: &str,
        domain: Option<&str>,
        status: Option<&str>,
        page: Page,
    ) -> Result<Vec<Task>> {
        if status.is_some_and(|status| !STATUSES.contains(&status)) {
            return Err(Failure::usage(format_args!(
                "status must be one of {}",
                STATUSES.join(", ")
            )));
        }
        self.reopen_lapsed_tasks().await?;
        let query = "SELECT doc FROM tasks WHERE owner = $1 AND ($2 = '' OR domain = $2) AND ($3 = '' OR status = $3)
            ORDER BY status NOT IN ('open', 'claimed'), priority DESC, created LIMIT $4 OFFSET $5";
        self.docs(sql!(
            query,
            owner,
            domain.unwrap_or_default(),
            status.unwrap_or_default(),
            page.limit,
            page.offset
        ))
        .await
    }

    /// With no domain, from any of the owner's.
    async fn hold(&self, owner: &str, domain: Option<&str>, id: &str) -> Result<Held<'_>> {
        let mut tx = self.begin(Keep::Surely).await?;
        let locking = "UPDATE tasks SET lease = lease WHERE owner = $1 AND ($2 = '' OR domain = $2) AND id = $3 RETURNING doc";
        let task = tx
            .doc(sql!(locking, owner, domain.unwrap_or_default(), id))
            .await?
            .ok_or_else(|| no_such("task", id))?;
        let mut held = Held { tx, owner: owner.into(), task };
        if held.task.lease_expires_at.as_deref().is_some_and(|end| milliseconds(end) <= now()) {
            held.let_go("open", "expired").await?;
        }
        Ok(held)
    }

    pub(crate) async fn reopen_lapsed_tasks(&self) -> Result<()> {
        let lapsed = sql!("SELECT owner, id FROM tasks WHERE lease > 0 AND lease <= $1", now());
        for (owner, id) in self.all::<(String, String)>(lapsed).await? {
            self.hold(&owner, None, &id).await?.save(None).await?;
        }
        Ok(())
    }

    pub(crate) async fn claim_task(
        &self,
        agent: &Agent,
        id: &str,
        seconds: Option<u32>,
    ) -> Result<Task> {
        let lease = deadline("lease_seconds", seconds)?;
        let mut held = self.hold(&agent.actor.owner, Some(&agent.domain), id).await?;
        if held.task.status == "open" {
            let (began, task) = (time_text(now()), Some(id.to_owned()));
            let (id, session, status) = (new_id("run_"), agent.session.clone(), "running".into());
            let run = Run {
                id,
                session,
                task,
                status,
                started_at: Some(began.clone()),
                created_at: began,
                ..Run::default()
            };
            held.tx.save_run(&held.owner, &run, 0).await?;
            (held.task.status, held.task.holder, held.task.run) =
                ("claimed".into(), Some(run.session), Some(run.id));
        }
        held.check_holder(agent)?;
        held.task.lease_expires_at = Some(time_text(lease));
        held.save(Some((&agent.actor, "task.claim"))).await
    }

    pub(crate) async fn update_task(&self, agent: &Agent, call: UpdateTask) -> Result<Task> {
        let (lease, progress) =
            (deadline("lease_seconds", call.lease_seconds)?, text("Progress", call.progress)?);
        let mut held = self.hold(&agent.actor.owner, Some(&agent.domain), &call.task_id).await?;
        held.check_holder(agent)?;
        held.task.progress = progress.or(held.task.progress);
        if call.release == Some(true) {
            held.let_go("open", "released").await?;
            return held.save(Some((&agent.actor, "task.release"))).await;
        }
        held.task.lease_expires_at = Some(time_text(lease));
        held.save(None).await
    }

    pub(crate) async fn complete_task(&self, agent: &Agent, call: CompleteTask) -> Result<Task> {
        let (status, action) = if call.failed == Some(true) {
            ("failed", "task.fail")
        } else {
            ("completed", "task.complete")
        };
        let result = text("A result", call.result)?;
        let mut held = self.hold(&agent.actor.owner, Some(&agent.domain), &call.task_id).await?;
        held.check_holder(agent)?;
        held.task.result = result;
        held.let_go(status, status).await?;
        held.save(Some((&agent.actor, action))).await
    }

    pub(crate) async fn cancel_task(&self, actor: &Actor, id: &str) -> Result<Task> {
        let mut held = self.hold(&actor.owner, None, id).await?;
        if !matches!(&*held.task.status, "open" | "claimed") {
            return Err(conflict(format_args!("Task {id} is {} already", held.task.status)));
        }
        held.let_go("cancelled", "cancelled").await?;
        held.save(Some((actor, "task.cancel"))).await
    }

    pub(super) async fn check_task(&self, agent: &Agent, id: &str) -> Result<()> {
        let query = sql!(
            "SELECT id FROM tasks WHERE owner = $1 AND domain = $2 AND id = $3",
            agent.actor.owner,
            agent.domain,
            id
        );
        self.one::<(String,)>(query).await?.map(drop).ok_or_else(|| no_such("task", id))
    }
}
