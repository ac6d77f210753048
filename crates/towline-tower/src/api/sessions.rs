//! Starting sessions, and passing orders on to their nodes.

use base64::prelude::*;
use towline_acp::Prompt;
use towline_model::api::*;
use towline_model::credential::new_id;
use towline_model::link::{IssueTicket, Start, Started, Tell};
use towline_model::runtime::Hosting;
use towline_model::terminal::Input;
use towline_model::{Decision, Done, Failure, Order, Sending};

use super::table::Table;
use super::{Call, User};
use crate::db::{Keep, Page};
use crate::store::{Actor, check_id};
use crate::{Result, Tower, conflict, line, no_such, now, time_text};

pub(super) fn add(table: &mut Table) {
    table.json(|Call { tower, caller }: Call<User>, call: CreateSession| async move {
        tower.create_session(&caller.actor, call).await
    });
    table.json(
        |Call { tower, caller }: Call<User>, ListSessions { all, limit, offset }| async move {
            tower.db.sessions(caller.owner(), all == Some(true), Page::new(limit, offset)?).await
        },
    );
    table.json(|Call { tower, caller }: Call<User>, GetSession { id }| async move {
        Ok(tower.snapshot(caller.owner(), &id).await?.detail)
    });
    table.json(
        |call: Call<User>,
         SendTurn { id, message, content, turn_id, steer, permissions: mode, policy }| async move {
            let mut prompt =
                message.filter(|text| !text.trim().is_empty()).map_or_default(Prompt::from);
            prompt.blocks.extend(content.into_iter().flatten());
            let sending = Sending {
                id: turn_id,
                prompt,
                steer: steer == Some(true),
                mode,
                rules: rules(policy.as_ref())?,
            };
            order(call, id, Order::Send(sending)).await
        },
    );
    table.json(|call, CancelTurn { id, turn_id }| order(call, id, Order::Cancel(turn_id)));
    table.json(|call, StopSession { id }| order(call, id, Order::Stop));
    table.json(|call, SendInput { id, keys, size }| async move {
        let keys = BASE64_STANDARD.decode(keys.unwrap_or_default());
        let keys =
            keys.map_err(|problem| Failure::usage(format_args!("keys is not base64: {problem}")))?;
        order(call, id, Order::Input(Input { size, keys })).await
    });
    table.json(|call, SetOption { id, key, value }| order(call, id, Order::Set(key, value)));
    table.json(
        |Call { tower, caller }: Call<User>, ListRuns { id, prefix, limit, offset }| async move {
            let session = tower.db.session(caller.owner(), &id).await?.detail.session;
            tower
                .db
                .runs(&session.id, prefix.as_deref().unwrap_or_default(), Page::new(limit, offset)?)
                .await
        },
    );
    table.json(|Call { tower, caller }: Call<User>, Usage { days }| async move {
        tower.db.usage(caller.owner(), days.unwrap_or(30)).await
    });
    table.json(
        |Call { tower, caller }: Call<User>, CreateTicket { node_id, agent_id }| async move {
            let session = tower.session_on(caller.owner(), &node_id, &agent_id).await?;
            let token = tower.issue_ticket(&caller, &session).await?;
            let expires = now() + 1000 * towline_model::credential::TICKET_SECONDS as i64;
            Ok(Issued { token, id: session.id, expires_at: Some(time_text(expires)) })
        },
    );
}

async fn order(Call { tower, caller }: Call<User>, word: String, order: Order) -> Result<Done> {
    let session = tower.db.session(caller.owner(), &word).await?.detail.session;
    tower.order(&caller.actor, &session, order).await
}

impl Tower {
    /// It names the token that asked for it, so that revoking that one closes the attachment.
    pub(crate) async fn issue_ticket(&self, user: &User, session: &Session) -> Result<String> {
        self.ask_node(
            &session.node_id,
            &IssueTicket { session: session.id.clone(), holder: user.token_id.clone() },
        )
        .await
    }

    pub(crate) async fn session_on(&self, owner: &str, node: &str, word: &str) -> Result<Session> {
        let session = self.db.session(owner, word).await?.detail.session;
        if node == session.node_id || node == session.node_name {
            Ok(session)
        } else {
            Err(no_such("session", word))
        }
    }

    /// The caller has checked that `session` is the actor's.
    pub(crate) async fn order(
        &self,
        actor: &Actor,
        session: &Session,
        order: Order,
    ) -> Result<Done> {
        let action = match &order {
            Order::Send(sending) if sending.prompt.blocks.is_empty() => {
                return Err(Failure::usage("The prompt is empty"));
            }
            Order::Stop | Order::Cancel(None) if session.ended_at.is_some() => {
                return Ok(Done::default());
            }
            _ if session.ended_at.is_some() => {
                let name = session.title.as_ref().unwrap_or(&session.id);
                return Err(Failure::new(
                    towline_model::Code::NoSession,
                    format_args!("Session {name} has ended"),
                ));
            }
            Order::Send(_) | Order::Cancel(_) | Order::Input(_) => None,
            Order::Stop => Some(("session.stop".into(), String::new())),
            Order::Set(key, value) => Some(("session.set".into(), format!("{key}={value}"))),
            Order::Answer(_, Decision::Approve) => {
                Some(("permission.approve".into(), String::new()))
            }
            Order::Answer(_, Decision::Deny) => Some(("permission.deny".into(), String::new())),
            Order::Answer(_, Decision::Choose(option)) => {
                Some((format!("permission.choose:{option}"), String::new()))
            }
        };
        let mut done =
            self.ask_node(&session.node_id, &Tell { session: session.id.clone(), order }).await?;
        done.approval.iter_mut().for_each(|approval| approval.session.clone_from(&session.id));
        if let Some((action, detail)) = action {
            let detail = done.approval.as_ref().map_or(&detail, |approval| &approval.title);
            let logged = self.db.run(Keep::Surely, actor.did(&action, &session.id, detail)).await;
            done.notices.extend(
                logged.err().map(|failure| format!("done, but not in the audit log: {failure}")),
            );
        }
        Ok(done)
    }

    pub(crate) async fn create_session(
        &self,
        actor: &Actor,
        call: CreateSession,
    ) -> Result<Created> {
        let (owner, node) = (&actor.owner, self.place(&actor.owner, &call).await?);
        let start = Start {
            id: call
                .id
                .map_or_else(|| Ok(new_id(SESSION_PREFIX)), |id| check_id(&id).map(|()| id))?,
            agent: call.runtime_kind,
            cwd: call.workspace_path,
            name: call.title.map(|title| line("A title", title)).transpose()?,
            model: call.model,
            mode: call.permissions,
            hosting: Hosting {
                command: call.command.unwrap_or_default(),
                pty: call.pty == Some(true),
                zellij_session: call.zellij_session,
                pane: call.pane,
            },
            rules: rules(call.policy.as_ref())?,
            domain: self.db.domain(owner, call.domain.as_deref()).await?.name,
            profile: self.db.profile_for_session(owner, call.profile.as_deref()).await?,
        };
        let Started { id, mut notices } = self.ask_node(&node.id, &start).await?;
        let (session, mut turn) = (self.session_on(owner, &node.id, &id).await?, None);
        if let Some(text) = call.message.filter(|text| !text.trim().is_empty()) {
            // Named after the request, so that repeating that does not repeat the turn.
            let id = Some(start.id.replace(SESSION_PREFIX, "first-"));
            let done = self
                .order(
                    actor,
                    &session,
                    Order::Send(Sending { id, prompt: text.into(), ..Sending::default() }),
                )
                .await?;
            turn = done.turn;
            notices.extend(done.notices);
        }
        Ok(Created { id, node_id: node.id, turn, notices })
    }

    /// The node that was named, or else the least loaded one that will do.
    async fn place(&self, owner: &str, call: &CreateSession) -> Result<Node> {
        let labelled = |node: &Node| {
            call.labels.iter().flatten().all(|(key, value)| {
                node.labels.get(key).is_some_and(|has| value.is_empty() || has == value)
            })
        };
        if let Some(word) = &call.node {
            return match self.db.node(owner, word).await? {
                node if node.draining => {
                    Err(conflict(format_args!("Node {} is draining", node.name)))
                }
                node if !labelled(&node) => {
                    Err(conflict(format_args!("Node {} lacks those labels", node.name)))
                }
                node => Ok(node),
            };
        }
        let mut nodes = self.db.nodes(owner).await?;
        nodes.retain(|node| node.online && !node.draining && labelled(node));
        let (available, agent) =
            (nodes.len(), towline_model::runtime::agent_name(&call.runtime_kind));
        nodes.retain(|node| node.offer.agents.iter().any(|offered| offered == agent));
        nodes.into_iter().min_by_key(|node| node.sessions).ok_or_else(|| match available {
            0 => conflict(
                "No node that matches is online and taking sessions; see `towline node list`",
            ),
            _ => conflict(format_args!(
                "No node that matches lets the tower start {agent}; see ~/.acpx/node.json there"
            )),
        })
    }
}
