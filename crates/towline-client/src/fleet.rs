//! All of a user's sessions: this machine's, and those that their tower knows.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::Path;

use towline_model::api::{self, Approve, GetSession, ListApprovals, ListSessions, Reject, codes};
use towline_model::{Approval, Code, Decision, Failure};
use towline_session::store::Head;
use towline_session::{Host, Row};

use crate::session::Place;
use crate::{LocalTower, Login, Session, Tower};

const PAGE: u32 = 1000;

/// The way to the sessions.
pub struct Fleet {
    /// This machine's.
    pub host: Host,
    tower: OnceCell<Result<Option<Tower>, Failure>>,
}

/// A list, and why it may lack something.
pub struct Partial<T> {
    /// What could be had.
    pub items: Vec<T>,
    /// What could not.
    pub problems: Vec<String>,
}

impl Fleet {
    /// Reads nothing yet.
    pub fn new(host: Host) -> Self {
        Self { host, tower: OnceCell::new() }
    }

    /// The tower that the user is signed in to.
    pub fn tower(&self) -> Result<&Tower, Failure> {
        self.any_tower()?.ok_or_else(|| match Login::is_withheld() {
            true => Failure::new(Code::PermissionDenied, "An agent does not get its user's login; it has the tower's MCP tools"),
            false => Failure::usage("There is no tower; `towline up` starts one here, and `towline login` signs in to another"),
        })
    }

    fn any_tower(&self) -> Result<Option<&Tower>, Failure> {
        let home = &self.host.home;
        let found = self.tower.get_or_init(|| {
            Login::find(home)?.map(|login| Tower::new(home, &login.tower, &login.token)).transpose()
        });
        found.as_ref().map(Option::as_ref).map_err(Failure::clone)
    }

    /// A local tower that was stopped is no news.
    fn wanted_tower(&self) -> Result<Option<&Tower>, Failure> {
        Ok(self.any_tower()?.filter(|tower| {
            !tower.address().local || LocalTower::running(&self.host.home).is_some()
        }))
    }

    /// A session of this machine's.
    pub fn here(&self, head: Head) -> Result<Session, Failure> {
        let tie = self.host.files(&head).outfit()?.tie;
        let tower = tie.and_then(|tie| Some((self.wanted_tower().ok()??.clone(), tie.id)));
        Ok(Session {
            id: head.acpx_record_id.clone(),
            name: head.name.clone(),
            agent: head.agent_command.clone(),
            cwd: head.cwd.clone(),
            last_used_at: head.last_used_at.clone(),
            place: Place::Here { host: self.host.clone(), head: head.into(), tower },
        })
    }

    /// The session that `word` means. An open one of this machine's comes first.
    pub async fn find(&self, word: &str, here: &Path) -> Result<Session, Failure> {
        let local = self.host.find(word, Some(here));
        let tower = match &local {
            Ok(head) if !head.closed || head.acpx_record_id == word => None,
            Ok(_) => self.wanted_tower().ok().flatten(),
            Err(failure) if failure.code == Code::NoSession => self.wanted_tower()?,
            Err(_) => None,
        };
        let Some(tower) = tower else { return self.here(local?) };
        let asking = GetSession { id: word.into() };
        match (
            if local.is_ok() {
                tower.call(&asking).await
            } else {
                tower.insist(&asking, true).await
            },
            local,
        ) {
            (Ok(detail), local) if local.is_err() || detail.session.ended_at.is_none() => {
                self.on_tower(tower, detail.session)
            }
            (Err(failure), Err(_)) => Err(failure),
            (_, local) => self.here(local?),
        }
    }

    /// One that is this machine's after all is reached without the tower.
    pub fn on_tower(&self, tower: &Tower, session: api::Session) -> Result<Session, Failure> {
        if let Some(membership) = self.host.home.membership()?
            && let Some((files, _)) = self.host.home.shared(&membership.id, &session.id)?
            && let Some(head) = files.head()?
        {
            return self.here(head);
        }
        Ok(Session {
            id: session.id.clone(),
            name: session.title.clone(),
            agent: session.runtime_kind.clone(),
            cwd: session.workspace_path.clone().into(),
            last_used_at: session.last_event_at.clone(),
            place: Place::Away(tower.clone(), session.into()),
        })
    }

    /// The open sessions, or all, with those that need a look first.
    pub async fn list(&self, closed_too: bool) -> Result<Partial<Row>, Failure> {
        let (local, remote) =
            tokio::join!(self.host.list(closed_too), self.remote_rows(closed_too));
        let local = local?;
        let mut listing = Partial {
            items: local.sessions,
            problems: local.unreadable.iter().map(ToString::to_string).collect(),
        };
        listing.add(remote, "sessions");
        listing.items.sort_by_key(|row| row.status.state);
        Ok(listing)
    }

    async fn remote_rows(&self, closed_too: bool) -> Result<Vec<Row>, Failure> {
        let Some(tower) = self.wanted_tower()? else { return Ok(Vec::new()) };
        let (own, mut rows, mut seen) = (
            self.host.home.membership()?.map(|membership| membership.id),
            Vec::new(),
            HashSet::new(),
        );
        for offset in (0..).step_by(PAGE as usize) {
            let page = tower
                .call(&ListSessions {
                    all: Some(closed_too),
                    limit: Some(PAGE),
                    offset: Some(offset),
                })
                .await?;
            let last = page.len() < PAGE as usize;
            rows.extend(
                page.into_iter()
                    .filter(|session| {
                        own.as_ref() != Some(&session.node_id) && seen.insert(session.id.clone())
                    })
                    .map(row),
            );
            if last {
                break;
            }
        }
        Ok(rows)
    }

    /// Every question that waits for this user, oldest first.
    pub async fn approvals(&self) -> Partial<Approval> {
        let remote = async {
            let Some(tower) = self.wanted_tower()? else { return Ok(Vec::new()) };
            let (mut all, ours) =
                (tower.call(&ListApprovals::default()).await?, self.host.home.shared_ids());
            all.retain(|approval| {
                api::is_governance(&approval.id) || !ours.contains(&approval.session)
            });
            Ok(all)
        };
        let (items, remote) = tokio::join!(self.host.approvals(), remote);
        let mut listing = Partial { items, problems: Vec::new() };
        listing.add(remote, "questions");
        listing.items.sort_by(|a, b| a.asked_at.cmp(&b.asked_at));
        listing
    }

    /// Answers the question `id`, wherever it is from. What an owner here refuses is not tried elsewhere.
    pub async fn answer(&self, id: &str, decision: &Decision) -> Result<Approval, Failure> {
        match self.host.answer(id, decision).await {
            Err(_) if api::is_governance(id) => self.tower()?.answer(id, decision).await,
            Err(unknown) if unknown.is("APPROVAL_UNKNOWN") => {
                self.wanted_tower()?.ok_or(unknown)?.answer(id, decision).await
            }
            answered => answered,
        }
    }

    /// What a person calls the session that a question is from.
    pub async fn name_of(&self, session: &str) -> Option<String> {
        match self.host.store.files(session).head().ok()? {
            Some(head) => head.name,
            None => {
                self.wanted_tower()
                    .ok()??
                    .call(&GetSession { id: session.into() })
                    .await
                    .ok()?
                    .session
                    .title
            }
        }
    }
}

impl Tower {
    pub(crate) async fn answer(&self, id: &str, decision: &Decision) -> Result<Approval, Failure> {
        let (id, note) = (id.to_owned(), None);
        match decision.clone() {
            Decision::Deny => self.insist(&Reject { id, note }, false).await,
            Decision::Approve => self.insist(&Approve { id, option: None, note }, false).await,
            Decision::Choose(option) => {
                self.insist(&Approve { id, option: Some(option), note }, false).await
            }
        }
    }
}

impl<T> Partial<T> {
    fn add(&mut self, remote: Result<Vec<T>, Failure>, what: &str) {
        match remote {
            Ok(items) => self.items.extend(items),
            Err(failure) if failure.is(codes::UNAUTHENTICATED) => {
                self.problems.push(format!("the tower's {what} are left out, since its token is no longer good; see `towline login`"));
            }
            Err(failure) => {
                self.problems.push(format!("the tower's {what} are left out: {failure}"))
            }
        }
    }
}

fn row(session: api::Session) -> Row {
    Row {
        id: session.id,
        name: session.title,
        agent: session.runtime_kind,
        cwd: session.workspace_path.into(),
        status: session.status,
        supervised: session.supervised,
        last_frame_at: session.last_event_at,
        node: Some(session.node_name),
        node_away: !session.node_online && session.ended_at.is_none(),
        costs: session.spend.costs.into_iter().collect(),
    }
}
