//! Finding the processes of a tree and ending them.
//!
//! A process belongs if it is in a leader's group, carries the tree's tag in its environment, or
//! descends from one that does. Each way alone can be escaped: by `setsid`, by `env -i`, by
//! outliving a parent. An independent process, and all below it, is spared.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Entry, INDEPENDENT, Identity, table};

/// A process stuck in the kernel survives SIGKILL; waiting longer will not help.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Sweep {
    leaders: Vec<Identity>,
    tag: String,
    /// Nothing older can belong, which saves reading its environment.
    since: u64,
    /// Also take every descendant of this process.
    ancestor: Option<u32>,
    asked: HashSet<Identity>,
    kill_at: Instant,
    pause: Duration,
}

impl Sweep {
    pub(super) fn new(leaders: Vec<Identity>, tag: &str, grace: Duration) -> Self {
        Self {
            since: leaders.iter().map(|leader| leader.started).min().unwrap_or(0),
            leaders,
            tag: tag.to_owned(),
            ancestor: None,
            asked: HashSet::new(),
            kill_at: Instant::now() + grace,
            pause: Duration::from_micros(500),
        }
    }

    pub(super) fn with_descendants_of(self, ancestor: Option<u32>) -> Self {
        Self { ancestor, ..self.of_any_age() }
    }

    pub(super) fn of_any_age(self) -> Self {
        Self { since: 0, ..self }
    }

    /// Signals whatever is left, and says how long to wait before the next step.
    pub(super) fn step(&mut self) -> Option<Duration> {
        let members = self.members(&table::all());
        let now = Instant::now();
        if members.is_empty() || now > self.kill_at + PATIENCE_AFTER_KILL {
            return None;
        }
        for member in members {
            let first_time = self.asked.insert(member);
            if now >= self.kill_at {
                table::signal(member, Signal::KILL);
            } else if first_time {
                table::signal(member, Signal::TERM);
                table::signal(member, Signal::CONT);
            }
        }
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Some(self.pause)
    }

    pub(super) fn run_blocking(mut self) {
        while let Some(pause) = self.step() {
            std::thread::sleep(pause);
        }
    }

    fn members(&self, rows: &[Entry]) -> Vec<Identity> {
        let reused = |leader: &Identity| {
            rows.iter().any(|row| row.identity.pid == leader.pid && row.identity != *leader)
        };
        let groups: Vec<u32> = self.leaders.iter().filter(|l| !reused(l)).map(|l| l.pid).collect();
        let mut children: HashMap<u32, Vec<&Entry>> = HashMap::new();
        let mut found = Vec::new();
        for row in rows.iter().filter(|row| !row.ended && row.identity.started >= self.since) {
            let tags = table::marker(row.identity.pid).unwrap_or_default();
            let tagged = tags.contains(&self.tag);
            if tags.starts_with(INDEPENDENT) && !tagged {
                continue;
            }
            if tagged
                || groups.contains(&row.group)
                || self.asked.contains(&row.identity)
                || self.ancestor == Some(row.parent)
            {
                found.push(row.identity);
            } else {
                children.entry(row.parent).or_default().push(row);
            }
        }
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            let more = children.remove(&parent.pid).unwrap_or_default();
            found.extend(more.iter().map(|row| row.identity));
            next += 1;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_reused_pid_is_left_alone() {
        let mut stranger = Command::new("cat");
        let mut stranger = stranger.stdin(Stdio::piped()).process_group(0).spawn().unwrap();
        let now = table::entry(stranger.id()).unwrap().identity;
        let earlier_holder = Identity { started: now.started - 1, ..now };

        table::signal(earlier_holder, Signal::KILL);
        Sweep::new(vec![earlier_holder], "no-such-tag", Duration::ZERO).run_blocking();

        assert!(stranger.wait().unwrap().success(), "it ended by a signal, not by end of input");
    }
}
