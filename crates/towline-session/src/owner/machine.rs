//! When an owner starts a turn, connects, stops its agent and leaves. No I/O and no clock.
//!
//! - Prompts begin one at a time, in the order that they were accepted.
//! - Each is settled once, or is still stored when the owner leaves.
//! - A prompt is sent at most once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::restarts::Restarts;

/// An owner that nobody has used yet waits at least this long for the client that started it.
const FIRST_CLIENT_WAIT: Duration = Duration::from_secs(10);

pub(super) type PromptId = String;
pub(super) type ControlId = u64;

#[derive(Debug)]
pub(super) enum Input {
    /// This prompt has been stored.
    Submit(PromptId),
    Cancel(PromptId),
    Control(ControlId),
    Connected,
    ConnectFailed,
    /// The agent was started for other permissions than this turn's, which was not sent.
    AgentUnfit,
    TurnOver,
    ControlOver,
    /// The agent has ended as asked.
    AgentGone,
    /// The agent has ended by itself.
    AgentDied {
        cleanly: bool,
    },
    /// The agent saw a turn through.
    AgentWorks,
    /// Close the session for good.
    Close,
    /// Leave, and keep what is waiting for the next owner.
    Shutdown,
    Tick,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// Open its turn in the journal.
    Begin(PromptId),
    Connect,
    /// Remove it from the stored queue, then send it.
    Send(PromptId),
    CancelTurn,
    Settle(PromptId, Fate),
    RunControl(ControlId),
    FailControl(ControlId),
    StopAgent,
    /// The agent is in a crash loop, and the owner is leaving.
    GiveUp,
    Retire {
        close: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// As the agent's turn ended.
    Ran,
    /// Cancelled before it was sent.
    Withdrawn,
    /// Still waiting when the session was closed, or the owner left.
    Closed,
    /// No agent could be had for it.
    NoAgent,
}

/// Why a prompt is not accepted.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Full(usize),
    Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Agent {
    Absent,
    Connecting,
    Ready,
    Stopping,
}

#[derive(Debug)]
struct Turn {
    id: PromptId,
    sent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Serving,
    Leaving { close: bool },
    Gone,
}

#[derive(Debug)]
pub(super) struct Machine {
    waiting: VecDeque<PromptId>,
    turn: Option<Turn>,
    controls_waiting: Vec<ControlId>,
    controls_running: usize,
    agent: Agent,
    life: Life,
    depth: usize,
    /// `None` is for ever.
    ttl: Option<Duration>,
    retire_at: Option<Instant>,
    /// A supervised session always wants an agent.
    restarts: Option<Restarts>,
}

/// What a new owner makes of the turn that its predecessor left open. A prompt leaves the stored
/// queue just before it is sent, so one that is still there was not.
pub(super) fn outcome_is_unknown(open_turn: &str, stored: &[PromptId]) -> bool {
    stored.first().is_none_or(|first| first != open_turn)
}

impl Machine {
    pub(super) fn new(
        now: Instant,
        depth: usize,
        ttl: Option<Duration>,
        stored: Vec<PromptId>,
    ) -> Self {
        Self {
            waiting: stored.into(),
            turn: None,
            controls_waiting: Vec::new(),
            controls_running: 0,
            agent: Agent::Absent,
            life: Life::Serving,
            depth,
            ttl,
            retire_at: ttl.map(|ttl| now + ttl.max(FIRST_CLIENT_WAIT)),
            restarts: None,
        }
    }

    /// From now on it has no time to live, and keeps an agent running.
    pub(super) fn supervise(&mut self, now: Instant, seed: u64) {
        (self.ttl, self.retire_at) = (None, None);
        let restarts = self.restarts.get_or_insert_with(|| Restarts::new(seed));
        if self.agent == Agent::Ready {
            restarts.came_up(now);
        }
    }

    /// From now on it leaves as soon as it is idle.
    pub(super) fn release(&mut self) {
        (self.ttl, self.retire_at) = (Some(Duration::ZERO), None);
    }

    /// Call before any input if there is an agent already, and then give [`Input::Connected`].
    pub(super) fn expect_agent(&mut self) {
        self.agent = Agent::Connecting;
    }

    pub(super) fn is_restarting(&self) -> bool {
        self.restart_due().is_some()
    }

    fn restart_due(&self) -> Option<Instant> {
        self.restarts.as_ref()?.due
    }

    /// When to send [`Input::Tick`].
    pub(super) fn deadline(&self) -> Option<Instant> {
        let can_connect = self.agent == Agent::Absent && !self.turn_is_out();
        let restart = self.restart_due().filter(|_| can_connect);
        self.retire_at.or(restart).filter(|_| self.life == Life::Serving)
    }

    fn turn_is_out(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.sent)
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn running(&self) -> Option<&PromptId> {
        self.turn.as_ref().map(|turn| &turn.id)
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.life != Life::Serving
    }

    /// Ask before storing a prompt.
    pub(super) fn admit(&self) -> Result<(), Refusal> {
        match self.waiting.len() {
            _ if self.is_leaving() => Err(Refusal::Leaving),
            waiting if waiting >= self.depth => Err(Refusal::Full(waiting)),
            _ => Ok(()),
        }
    }

    pub(super) fn handle(&mut self, now: Instant, input: Input) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.take_in(now, input, &mut effects);
        if self.life == Life::Serving {
            self.serve(now, &mut effects);
        }
        if let Life::Leaving { close } = self.life {
            self.leave(close, &mut effects);
        }
        effects
    }

    fn take_in(&mut self, now: Instant, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Submit(id) => self.waiting.push_back(id),
            Input::Cancel(id) => self.cancel(id, effects),
            Input::Control(id) => self.controls_waiting.push(id),
            Input::Connected if self.agent == Agent::Connecting => {
                self.agent = Agent::Ready;
                self.restarts.iter_mut().for_each(|restarts| restarts.came_up(now));
            }
            // It was asked to stop while it connected, and won the race.
            Input::Connected => effects.push(Effect::StopAgent),
            Input::ConnectFailed => {
                if std::mem::replace(&mut self.agent, Agent::Absent) == Agent::Connecting {
                    // Under supervision the turn waits for the next attempt.
                    let turn = self.turn.take_if(|_| self.restarts.is_none());
                    effects.extend(turn.map(|turn| Effect::Settle(turn.id, Fate::NoAgent)));
                    effects.extend(self.controls_waiting.drain(..).map(Effect::FailControl));
                    self.suffer_death(now, false, effects);
                }
            }
            Input::AgentUnfit => {
                self.turn.iter_mut().for_each(|turn| turn.sent = false);
                self.stop_agent(effects);
            }
            Input::TurnOver => {
                effects.extend(self.turn.take().map(|turn| Effect::Settle(turn.id, Fate::Ran)))
            }
            Input::ControlOver => self.controls_running = self.controls_running.saturating_sub(1),
            Input::AgentGone => self.agent = Agent::Absent,
            Input::AgentDied { cleanly } => {
                self.agent = Agent::Absent;
                self.suffer_death(now, cleanly, effects);
            }
            Input::AgentWorks => self.restarts.iter_mut().for_each(Restarts::proved_healthy),
            Input::Close | Input::Shutdown if self.life == Life::Gone => {}
            Input::Close | Input::Shutdown => {
                let close =
                    matches!(input, Input::Close) || self.life == Life::Leaving { close: true };
                self.life = Life::Leaving { close };
                if self.turn_is_out() {
                    effects.push(Effect::CancelTurn);
                }
            }
            Input::Tick => {}
        }
    }

    fn suffer_death(&mut self, now: Instant, cleanly: bool, effects: &mut Vec<Effect>) {
        let Some(restarts) = self.restarts.as_mut().filter(|_| self.life == Life::Serving) else {
            return;
        };
        if cleanly {
            self.life = Life::Leaving { close: true };
        } else if !restarts.died(now) {
            self.life = Life::Leaving { close: false };
            effects.push(Effect::GiveUp);
        }
    }

    fn cancel(&mut self, id: PromptId, effects: &mut Vec<Effect>) {
        let was_waiting = self
            .waiting
            .iter()
            .position(|other| *other == id)
            .and_then(|at| self.waiting.remove(at));
        if was_waiting.is_some() || self.turn.take_if(|turn| turn.id == id && !turn.sent).is_some()
        {
            effects.push(Effect::Settle(id, Fate::Withdrawn));
        } else if self.running() == Some(&id) {
            effects.push(Effect::CancelTurn);
        }
    }

    fn serve(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if self.turn.is_none()
            && let Some(id) = self.waiting.pop_front()
        {
            effects.push(Effect::Begin(id.clone()));
            self.turn = Some(Turn { id, sent: false });
        }
        // A turn whose agent has just died is about to end; its successor must not be mixed in.
        let may_connect = !self.turn_is_out() && self.restart_due().is_none_or(|due| due <= now);
        let unsent = self.turn.as_mut().filter(|turn| !turn.sent);
        let wanted =
            self.restarts.is_some() || unsent.is_some() || !self.controls_waiting.is_empty();
        match self.agent {
            Agent::Absent if wanted && may_connect => {
                self.agent = Agent::Connecting;
                effects.push(Effect::Connect);
            }
            Agent::Ready => {
                self.controls_running += self.controls_waiting.len();
                effects.extend(self.controls_waiting.drain(..).map(Effect::RunControl));
                // A setting that was asked for first applies to the turn.
                if let Some(turn) = unsent.filter(|_| self.controls_running == 0) {
                    turn.sent = true;
                    effects.push(Effect::Send(turn.id.clone()));
                }
            }
            // Whoever wanted it has gone, perhaps because it hangs.
            Agent::Connecting if !wanted => self.stop_agent(effects),
            Agent::Absent | Agent::Connecting | Agent::Stopping => {}
        }

        if self.turn.is_some() || !self.controls_waiting.is_empty() || self.controls_running > 0 {
            self.retire_at = None;
        } else if self.ttl.is_some_and(|ttl| now >= *self.retire_at.get_or_insert(now + ttl)) {
            self.life = Life::Leaving { close: false };
        }
    }

    fn leave(&mut self, close: bool, effects: &mut Vec<Effect>) {
        effects.extend(self.controls_waiting.drain(..).map(Effect::FailControl));
        if close {
            let unsent = self.turn.take_if(|turn| !turn.sent).map(|turn| turn.id);
            let all = unsent.into_iter().chain(self.waiting.drain(..));
            effects.extend(all.map(|id| Effect::Settle(id, Fate::Closed)));
        }
        if self.turn_is_out() {
            return;
        }
        self.stop_agent(effects);
        if self.agent == Agent::Absent && self.controls_running == 0 {
            self.life = Life::Gone;
            effects.push(Effect::Retire { close });
        }
    }

    fn stop_agent(&mut self, effects: &mut Vec<Effect>) {
        if matches!(self.agent, Agent::Connecting | Agent::Ready) {
            self.agent = Agent::Stopping;
            effects.push(Effect::StopAgent);
        }
    }
}

#[cfg(test)]
#[path = "machine_tests.rs"]
mod tests;
