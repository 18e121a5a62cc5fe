//! Decides when Contrast has done enough, which is usually long before its budget is spent.
//!
//! The effort is that of one worker, so further cores add runs and take no more time.

use std::time::{Duration, Instant};

use crate::engine::exec::{Engine, Options};
use crate::methods::augment::Budget;

/// The planned effort ends with this many runs or this time, whichever comes first. On real bugs,
/// several times as much gives the same ranks.
const PLANNED_RUNS: f64 = 2000.0;
const PLANNED_TIME: Duration = Duration::from_millis(1300);
/// The plan grows with a time limit beyond this, which is more than a default analysis has.
const USUAL_BUDGET: Duration = Duration::from_secs(50);
/// A user who gives a number of runs gets them, up to this many.
const MAX_PLANNED_RUNS: u64 = 15_000;
/// The multiples of the plan at which exploring ends even if the ranking still moves, and even if
/// one label has hardly been seen.
const UNSTABLE_LIMIT: f64 = 2.5;
const RARE_LABEL_LIMIT: f64 = 6.0;

pub struct Effort {
    planned_runs: f64,
    planned_time: Option<Duration>,
    start: Instant,
    runs: u64,
    /// The part of the effort so far that is not held against the plan.
    excused: f64,
}

impl Effort {
    pub fn new(budget: &Budget, options: &Options) -> Self {
        let scale = budget
            .time
            .map_or(1.0, |time| time.div_duration_f64(USUAL_BUDGET).max(1.0));
        // Under ptrace, the planned time would hold only a handful of runs.
        let is_timed = budget.executions.is_none() && options.engine == Engine::Probe;
        Self {
            planned_runs: (budget.executions).map_or(scale * PLANNED_RUNS, |runs| {
                runs.min(MAX_PLANNED_RUNS) as f64
            }),
            planned_time: is_timed.then(|| PLANNED_TIME.mul_f64(scale)),
            start: Instant::now(),
            runs: 0,
            excused: 0.0,
        }
    }

    pub fn count_run(&mut self) {
        self.runs += 1;
    }

    /// Returns the effort so far, as a multiple of the plan.
    pub fn spent(&self) -> f64 {
        let of_time =
            (self.planned_time).map_or(0.0, |time| self.start.elapsed().div_duration_f64(time));
        of_time.max(self.runs as f64 / self.planned_runs) - self.excused
    }

    /// Counts the effort so far as at most `share`, so that a long step leaves the later ones theirs.
    pub fn count_as_at_most(&mut self, share: f64) {
        self.excused += (self.spent() - share).max(0.0);
    }

    pub fn is_enough(&self, is_stable: bool, has_rare_label: bool) -> bool {
        self.spent()
            >= match (has_rare_label, is_stable) {
                (true, _) => RARE_LABEL_LIMIT,
                (false, false) => UNSTABLE_LIMIT,
                (false, true) => 1.0,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_and_a_long_time_limit_each_buy_more_runs() {
        let runs = |seconds, is_stable, has_rare_label| {
            let time = Some(Duration::from_secs(seconds));
            let budget = Budget {
                time,
                executions: None,
                rng_seed: 0,
            };
            let mut effort = Effort {
                planned_time: None,
                ..Effort::new(&budget, &Options::default())
            };
            while !effort.is_enough(is_stable, has_rare_label) {
                effort.count_run();
            }
            effort.runs
        };
        assert_eq!([runs(5, true, false), runs(48, true, false)], [2000; 2]);
        assert_eq!(runs(48, false, false), 5000);
        assert_eq!(runs(48, true, true), 12_000);
        assert_eq!(runs(500, true, false), 20_000);
    }
}
