use std::path::PathBuf;

use base64::prelude::*;
use towline_model::api::{
    self, CancelTurn, GetSession, ListApprovals, ListRuns, SendTurn, SetOption, StopSession, codes,
};
use towline_model::credential::new_id;
use towline_model::terminal::Input;
use towline_model::{Approval, Code, Cursor, Done, Failure, Order, Sending, Standing};
use towline_session::store::Head;
use towline_session::{Host, Limits};

use crate::{Backoff, Tower};

/// One session, here or on a node.
pub struct Session {
    /// Its record's id if it is here, and otherwise its id on the tower.
    pub id: String,
    /// Its name.
    pub name: Option<String>,
    /// Its agent's command if it is here, and otherwise its agent's name.
    pub agent: String,
    /// Its directory.
    pub cwd: PathBuf,
    /// When it last did anything.
    pub last_used_at: String,
    pub(crate) place: Place,
}

pub(crate) enum Place {
    Here {
        host: Host,
        head: Box<Head>,
        /// With its id there.
        tower: Option<(Tower, String)>,
    },
    Away(Tower, Box<api::Session>),
}

impl Session {
    /// What a person calls it.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    /// The node that it is on, unless that is this machine.
    pub fn node(&self) -> Option<&str> {
        match &self.place {
            Place::Here { .. } => None,
            Place::Away(_, session) => Some(&session.node_name),
        }
    }

    /// Whether its program has a terminal, and speaks no ACP.
    pub fn has_terminal(&self) -> bool {
        match &self.place {
            Place::Here { head, .. } => head.has_terminal(),
            Place::Away(_, session) => session.terminal,
        }
    }

    /// Its id on the tower, if it has one.
    pub fn tower_id(&self) -> Option<String> {
        match &self.place {
            Place::Here { host, head, .. } => Some(host.files(head).outfit().ok()?.tie?.id),
            Place::Away(..) => Some(self.id.clone()),
        }
    }

    /// Its record, for what can only be done on its own machine.
    pub fn head(&self) -> Result<&Head, Failure> {
        match &self.place {
            Place::Here { head, .. } => Ok(head),
            Place::Away(_, session) => Err(Failure::usage(format_args!(
                "{} is on {}; do this there",
                self.label(),
                session.node_name
            ))),
        }
    }

    /// Has it do as `order` says.
    pub async fn order(&self, order: Order) -> Result<Done, Failure> {
        let answered = |approval| Done { approval: Some(approval), ..Done::default() };
        let (tower, id) = match (&self.place, &order) {
            (Place::Here { tower: Some((tower, _)), .. }, Order::Answer(id, _))
                if api::is_governance(id) =>
            {
                (tower, self.id.clone())
            }
            (Place::Here { host, .. }, _) => {
                return host.obey(&host.find(&self.id, None)?, order, &Limits::NONE).await;
            }
            (Place::Away(tower, _), _) => (tower, self.id.clone()),
        };
        match order {
            Order::Send(sending) => send(tower, id, sending).await,
            Order::Cancel(turn_id) => tower.insist(&CancelTurn { id, turn_id }, false).await,
            Order::Stop => tower.insist(&StopSession { id }, true).await,
            Order::Answer(question, decision) => {
                tower.answer(&question, &decision).await.map(answered)
            }
            // Keys that came late could do anything.
            Order::Input(Input { size, keys }) => {
                tower
                    .call(&api::SendInput { id, keys: Some(BASE64_STANDARD.encode(keys)), size })
                    .await
            }
            Order::Set(key, value) => tower.insist(&SetOption { id, key, value }, true).await,
        }
    }

    /// How it stands now.
    pub async fn standing(&self) -> Result<Standing, Failure> {
        match &self.place {
            Place::Here { host, head, .. } => {
                let mut standing = host.files(head).standing().await?;
                standing.approvals.extend(self.petitions().await);
                Ok(standing)
            }
            Place::Away(tower, _) => {
                Ok(tower.insist(&GetSession { id: self.id.clone() }, true).await?.standing)
            }
        }
    }

    /// The governance requests of a session that is here. Its own work does not hang on the tower.
    pub(crate) async fn petitions(&self) -> Vec<Approval> {
        let Place::Here { tower: Some((tower, id)), .. } = &self.place else { return Vec::new() };
        let asking = ListApprovals { session: Some(id.clone()) };
        let listed =
            tokio::time::timeout(std::time::Duration::from_secs(2), tower.call(&asking)).await;
        listed
            .into_iter()
            .flatten()
            .flatten()
            .filter(|approval| api::is_governance(&approval.id))
            .collect()
    }

    /// The turn whose id is, or starts with, `word`, and the place just before it.
    pub async fn find_turn(&self, word: &str) -> Result<(String, Cursor), Failure> {
        let tower = match &self.place {
            Place::Here { host, head, .. } => return host.files(head).find_turn(word),
            Place::Away(tower, _) => tower,
        };
        let (mut backoff, mut behind) = (Backoff::up_to(std::time::Duration::from_secs(1)), true);
        loop {
            let listing =
                ListRuns { id: self.id.clone(), prefix: Some(word.into()), ..ListRuns::default() };
            let mut runs = tower.insist(&listing, true).await?;
            runs.retain(|run| run.task.is_none());
            match runs.iter().find(|run| run.id == word || runs.len() == 1) {
                Some(run) => {
                    return Ok((
                        run.id.clone(),
                        Cursor::decode(run.cursor.as_deref().unwrap_or_default(), &self.id)?,
                    ));
                }
                None if runs.len() > 1 => {
                    return Err(Failure::usage(format_args!(
                        "{word:?} could be several turns; give more of the id"
                    )));
                }
                None if !behind => {
                    return Err(Failure::new(
                        Code::NoSession,
                        format_args!("The session has no turn {word:?}"),
                    ));
                }
                // Its node may have it, and be catching up.
                None => {
                    behind = !tower.insist(&GetSession { id: self.id.clone() }, true).await?.settled
                }
            }
            backoff.pause().await;
        }
    }
}

async fn send(tower: &Tower, id: String, sending: Sending) -> Result<Done, Failure> {
    let Sending { id: turn, prompt, steer, mode: permissions, rules } = sending;
    let (turn, policy) = (turn.unwrap_or_else(|| new_id("")), rules.as_ref().map(api::policy));
    let call = SendTurn {
        id,
        message: None,
        content: Some(prompt.blocks),
        turn_id: Some(turn.clone()),
        steer: Some(steer),
        permissions,
        policy,
    };
    // Words that were put into a turn have no id, and so could be put in twice.
    tower.insist(&call, !steer).await.map_err(|failure| match failure.is(codes::OUTCOME_UNKNOWN) || failure.is(codes::DATABASE) {
        true => failure.with_context(format_args!("it may have been accepted, as turn {turn}; look at `towline logs` before sending it again")),
        false => failure,
    })
}
