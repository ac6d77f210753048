//! When a supervised agent is started again, and when that is given up. No I/O and no clock.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// This many short lives in a row are a crash loop.
const MOST_SHORT_LIVES: u32 = 5;
const SHORT_LIFE: Duration = Duration::from_secs(30);
/// After a life this long, or a turn that was answered, the pauses begin again from the first.
const HEALTHY_LIFE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Restarts {
    /// So that agents which die together do not all come back together.
    jitter: fastrand::Rng,
    deaths: u32,
    short_lives: u32,
    alive_since: Option<Instant>,
    /// Set from a death until the next agent is up.
    pub(super) due: Option<Instant>,
}

impl Restarts {
    pub(super) fn new(seed: u64) -> Self {
        let jitter = fastrand::Rng::with_seed(seed);
        Self { jitter, deaths: 0, short_lives: 0, alive_since: None, due: None }
    }

    pub(super) fn came_up(&mut self, now: Instant) {
        (self.alive_since, self.due) = (Some(now), None);
    }

    pub(super) fn proved_healthy(&mut self) {
        (self.deaths, self.short_lives) = (0, 0);
    }

    /// The agent died, or could not be started. Returns whether to try again.
    pub(super) fn died(&mut self, now: Instant) -> bool {
        let life = self.alive_since.take().map_or(Duration::ZERO, |since| now - since);
        if life >= HEALTHY_LIFE {
            self.proved_healthy();
        }
        self.short_lives = if life < SHORT_LIFE { self.short_lives + 1 } else { 0 };
        let pause = (FIRST_PAUSE * (1 << self.deaths.min(6))).min(LONGEST_PAUSE.div_f64(1.25));
        self.due = Some(now + pause.mul_f64(1.0 + self.jitter.f64() / 4.0));
        self.deaths = self.deaths.saturating_add(1);
        self.short_lives < MOST_SHORT_LIVES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_from_a_second_to_a_minute() {
        let (mut restarts, mut now) = (Restarts::new(1), Instant::now());
        for least in [1, 2, 4, 8, 16, 32, 48, 48] {
            restarts.came_up(now);
            now += SHORT_LIFE;
            assert!(restarts.died(now));
            let pause = (restarts.due.unwrap() - now).as_secs_f64();
            assert!((f64::from(least)..=f64::from(least) * 1.25).contains(&pause), "{pause}");
        }
    }

    #[test]
    fn only_short_lives_in_a_row_are_a_loop() {
        let (mut restarts, now) = (Restarts::new(1), Instant::now());
        assert!((1..MOST_SHORT_LIVES).all(|_| restarts.died(now)));
        restarts.proved_healthy();
        assert!((1..MOST_SHORT_LIVES).all(|_| restarts.died(now)));
        assert!(!restarts.died(now));
    }
}
