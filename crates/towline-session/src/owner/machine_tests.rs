//! Drives the machine through random lives, with a disk that outlasts its crashes.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
enum Step {
    Submit,
    Cancel(usize),
    Control,
    /// One of the things under way finishes, well or badly.
    Finish(usize, bool),
    AgentDies(bool),
    Supervise,
    Wait,
    Shutdown,
    Close,
    /// The owner is killed after this many more effects.
    Crash(usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => Just(Step::Submit),
        3 => (0..8_usize).prop_map(Step::Cancel),
        2 => Just(Step::Control),
        16 => (0..4_usize, prop::bool::weighted(0.8)).prop_map(|(which, well)| Step::Finish(which, well)),
        4 => prop::bool::weighted(0.1).prop_map(Step::AgentDies),
        2 => Just(Step::Supervise),
        4 => Just(Step::Wait),
        1 => Just(Step::Shutdown),
        1 => Just(Step::Close),
        3 => (0..4_usize).prop_map(Step::Crash),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Connect,
    Turn,
    Control,
    Stop,
}

/// What survives an owner.
#[derive(Default)]
struct Disk {
    stored: Vec<PromptId>,
    open_turn: Option<PromptId>,
    accepted: Vec<PromptId>,
    sent: Vec<PromptId>,
    endings: HashMap<PromptId, usize>,
}

struct World {
    disk: Disk,
    now: Instant,
    machine: Machine,
    under_way: Vec<Work>,
    agent_lives: bool,
    open_controls: usize,
    crash_in: Option<usize>,
}

impl World {
    fn start(mut disk: Disk, now: Instant) -> Self {
        if let Some(id) = disk.open_turn.take_if(|id| outcome_is_unknown(id, &disk.stored)) {
            *disk.endings.entry(id).or_default() += 1;
        }
        let machine = Machine::new(now, 3, Some(TTL), disk.stored.clone());
        let mut world = Self {
            disk,
            now,
            machine,
            under_way: Vec::new(),
            agent_lives: false,
            open_controls: 0,
            crash_in: None,
        };
        world.feed(Input::Tick);
        world
    }

    fn restart(&mut self) {
        *self = Self::start(std::mem::take(&mut self.disk), self.now);
    }

    fn feed(&mut self, input: Input) {
        for effect in self.machine.handle(self.now, input) {
            if self.crash_in == Some(0) {
                return self.restart();
            }
            self.crash_in = self.crash_in.map(|left| left - 1);
            if let Effect::Retire { close } = effect {
                assert!(
                    self.under_way.is_empty() && !self.agent_lives,
                    "it left work or an agent behind"
                );
                assert_eq!(self.open_controls, 0, "a control was never answered");
                assert!(!close || self.disk.stored.is_empty(), "a closed session keeps a prompt");
                return self.restart();
            }
            self.perform(effect);
        }
    }

    fn perform(&mut self, effect: Effect) {
        let disk = &mut self.disk;
        match effect {
            Effect::Begin(id) => {
                assert!(disk.open_turn.as_ref().is_none_or(|open| *open == id), "turns overlap");
                disk.open_turn = Some(id);
            }
            Effect::Connect => {
                assert!(
                    !self.agent_lives && !self.under_way.contains(&Work::Connect),
                    "two agents"
                );
                self.under_way.push(Work::Connect);
            }
            Effect::Send(id) => {
                assert_eq!(
                    (disk.stored.remove(0), disk.open_turn.as_ref()),
                    (id.clone(), Some(&id))
                );
                disk.sent.push(id);
                self.under_way.push(Work::Turn);
            }
            Effect::CancelTurn => {
                assert!(self.under_way.contains(&Work::Turn), "a cancel with no turn")
            }
            Effect::Settle(id, fate) => {
                assert_eq!(disk.sent.contains(&id), fate == Fate::Ran);
                disk.stored.retain(|other| *other != id);
                disk.open_turn.take_if(|open| *open == id);
                *disk.endings.entry(id).or_default() += 1;
            }
            Effect::RunControl(_) => self.under_way.push(Work::Control),
            Effect::FailControl(_) => self.open_controls -= 1,
            Effect::StopAgent if self.agent_lives => self.under_way.push(Work::Stop),
            Effect::StopAgent | Effect::GiveUp | Effect::Retire { .. } => {}
        }
    }

    fn finish(&mut self, which: usize, well: bool) {
        if self.under_way.is_empty() {
            return;
        }
        let input = match self.under_way.remove(which % self.under_way.len()) {
            Work::Connect if well => {
                self.agent_lives = true;
                Input::Connected
            }
            Work::Connect => Input::ConnectFailed,
            Work::Turn => Input::TurnOver,
            Work::Control => {
                self.open_controls -= 1;
                Input::ControlOver
            }
            Work::Stop => return self.lose_agent(Input::AgentGone),
        };
        self.feed(input);
    }

    fn lose_agent(&mut self, how: Input) {
        if std::mem::take(&mut self.agent_lives) {
            self.under_way.retain(|work| *work != Work::Stop);
            self.feed(how);
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Submit if self.machine.admit().is_ok() => {
                let id = format!("{:04}", self.disk.accepted.len());
                self.disk.stored.push(id.clone());
                self.disk.accepted.push(id.clone());
                self.feed(Input::Submit(id));
            }
            Step::Submit => {}
            Step::Cancel(back) => {
                let id = self.disk.accepted.iter().rev().nth(back).cloned();
                self.feed(Input::Cancel(id.unwrap_or_default()));
            }
            Step::Control => {
                self.open_controls += 1;
                self.feed(Input::Control(0));
            }
            Step::Finish(which, well) => self.finish(which, well),
            Step::AgentDies(cleanly) => self.lose_agent(Input::AgentDied { cleanly }),
            Step::Supervise => {
                self.machine.supervise(self.now, 7);
                self.feed(Input::Tick);
            }
            Step::Wait => {
                self.now += TTL;
                self.feed(Input::Tick);
            }
            Step::Shutdown => self.feed(Input::Shutdown),
            Step::Close => self.feed(Input::Close),
            Step::Crash(0) => self.restart(),
            Step::Crash(effects) => self.crash_in = Some(effects - 1),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        cases: 3000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_accepted_prompt_ends_exactly_once(steps in prop::collection::vec(step(), 0..80)) {
        let mut world = World::start(Disk::default(), Instant::now());
        steps.into_iter().for_each(|step| world.take(step));
        world.crash_in = None;
        while !world.under_way.is_empty() || world.machine.is_restarting() {
            world.take(Step::Wait);
            world.finish(0, true);
        }

        let disk = &world.disk;
        prop_assert_eq!(world.open_controls, 0);
        prop_assert!(disk.sent.is_sorted_by(|a, b| a < b), "sent twice or out of order: {:?}", disk.sent);
        for id in &disk.accepted {
            prop_assert_eq!(disk.endings.get(id), Some(&1), "prompt {}", id);
        }
    }
}

#[test]
fn idle_time_starts_when_the_turn_ends() {
    let start = Instant::now();
    let mut machine = Machine::new(start, 1, Some(TTL), vec!["a".into()]);
    machine.handle(start, Input::Tick);
    machine.handle(start, Input::Connected);
    assert_eq!(machine.handle(start + 2 * TTL, Input::Tick), []);
    machine.handle(start + 2 * TTL, Input::TurnOver);
    assert_eq!(machine.deadline(), Some(start + 3 * TTL));
    assert_eq!(machine.handle(start + 3 * TTL, Input::Tick), [Effect::StopAgent]);
    assert_eq!(machine.admit(), Err(Refusal::Leaving));
}

#[test]
fn a_turn_that_needs_another_agent_is_sent_to_that_one() {
    let now = Instant::now();
    let mut machine = Machine::new(now, 1, None, vec!["a".into()]);
    machine.handle(now, Input::Tick);
    machine.handle(now, Input::Connected);
    assert_eq!(machine.handle(now, Input::AgentUnfit), [Effect::StopAgent]);
    assert_eq!(machine.handle(now, Input::AgentGone), [Effect::Connect]);
    assert_eq!(machine.handle(now, Input::Connected), [Effect::Send("a".into())]);
}
