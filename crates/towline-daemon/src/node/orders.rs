//! What a tower asks of its node. The node's own config decides, each time.

use serde_json::{Value, json};
use towline_acp::wire::Frame;
use towline_model::link::{self, Admit, Message, Start, Started, Tell};
use towline_model::{Code, Done, Failure, Order};
use towline_session::store::Files;
use towline_session::{Tie, Wish};

use super::Link;

impl Link {
    pub(super) async fn answer(&self, request: &Frame) -> Result<Value, Failure> {
        Ok(match &*request.method() {
            Tell::METHOD => json!(self.obey(link::read(request)?).await?),
            Start::METHOD => json!(self.start(link::read(request)?).await?),
            Admit::METHOD => self.admit(link::read(request)?).map(|()| Value::Null)?,
            other => {
                return Err(Failure::usage(format_args!(
                    "A node of this release has no method {other}"
                )));
            }
        })
    }

    /// Only a session that is shared can be named.
    fn shared(&self, id: &str) -> Result<Option<Files>, Failure> {
        Ok(self.host.home.shared(&self.membership.id, id)?.map(|(files, _)| files))
    }

    async fn obey(&self, Tell { session, order }: Tell) -> Result<Done, Failure> {
        let head = self.shared(&session)?.map(|files| files.head()).transpose()?.flatten();
        let head = head.ok_or_else(|| {
            Failure::new(Code::NoSession, "The node does not share that session, or no longer")
        })?;
        let (limits, ends) =
            (self.host.home.allowance(&self.membership)?.limits(), matches!(order, Order::Stop));
        // A repeated prompt may come while the first is still on its way, over an earlier link.
        let turn = match order {
            Order::Send(_) => Some(self.host.lock_name(&session).await?),
            _ => None,
        };
        let (sets, types) = (matches!(order, Order::Set(..)), matches!(order, Order::Input(_)));
        let done = self.host.obey(&head, order, &limits).await?;
        if sets {
            self.note_new_options(&session);
        }
        drop(turn);
        if !types {
            self.flush(&session, ends).await;
        }
        Ok(done)
    }

    async fn start(&self, start: Start) -> Result<Started, Failure> {
        let Start { id, agent, cwd, name, model, mode, rules, domain, profile, hosting } = start;
        let (allowance, _once) =
            (self.host.home.allowance(&self.membership)?, self.host.lock_name(&id).await?);
        let (files, notices) = match self.shared(&id)? {
            Some(files) => (files, Vec::new()),
            None => {
                let agent = towline_model::runtime::agent_name(&agent).to_lowercase();
                profile.iter().try_for_each(|profile| allowance.admit_profile(profile))?;
                let (any_cwd, cwd) =
                    (cwd.is_none(), allowance.admit(&self.host, &agent, cwd.as_deref())?);
                let tie = Some(Tie { id, node: self.membership.id.clone(), domain });
                let wish = Wish {
                    agent,
                    hosting,
                    cwd,
                    any_cwd,
                    name,
                    model,
                    mode,
                    rules,
                    mcp_config: None,
                    profile,
                    tie,
                };
                let running = self.host.run(wish, &allowance.limits()).await?;
                (self.host.files(&running.head), running.notices)
            }
        };
        let id = files.outfit()?.tie.map_or_default(|tie| tie.id);
        self.flush(&id, false).await;
        Ok(Started { id, notices })
    }

    fn admit(&self, Admit { session, ticket }: Admit) -> Result<(), Failure> {
        let (age, mut used) = (self.since.elapsed().as_secs(), self.used_tickets.lock());
        used.retain(|_, expiry| age < *expiry);
        match self.tickets.check(&ticket, &session, age) {
            Some(expiry) if used.insert(ticket, expiry).is_none() => Ok(()),
            _ => Err(Failure::new(Code::PermissionDenied, "The node refused the ticket")),
        }
    }
}
