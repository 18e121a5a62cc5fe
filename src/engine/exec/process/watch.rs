//! The failures other than crashes that runs are watched for, without a rule of the user's.
//!
//! None of them is looked for until an input has shown it, since most programs leak or hang on some
//! input, and that says nothing about a crash.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::launch::Launcher;
use crate::engine::exec::Harness;
use crate::failure::FailureKind;

/// Once an input is known to hang, a run that takes this long is taken to hang too.
pub const HANG_TIME: Duration = Duration::from_secs(4);

/// What counts as a failure beside a crash. It is stored with a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// The time after which a run hangs, if hanging and running out of memory are failures.
    #[serde(rename = "hang_after_ms", with = "milliseconds")]
    pub hang_after: Option<Duration>,
    pub leaks: bool,
    /// Whether a fuzz target fails by calling `exit`, or by writing to its input.
    pub target_exit: bool,
    pub input_writes: bool,
    /// How often a fuzz target is given each input in one process. 0 stands for once.
    pub repeats: u32,
}

/// What ends a run that has the seed's hang long before its time limit. It holds for one build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cutoff {
    pub budget: Option<RoundBudget>,
    /// A smaller budget for a traced run, so that the trace still holds how the loop began.
    pub traced_budget: Option<RoundBudget>,
    /// The only loop in which a run is stopped, as the runtime names it.
    pub wanted_loop: Option<u64>,
    /// The time for which a run may sleep without a break.
    pub max_idle: Option<Duration>,
    /// The failure that such a run is taken to have.
    pub kind: Option<FailureKind>,
}

/// The rounds of loops and recursions after which a run is stopped in its outermost loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoundBudget {
    pub rounds: u64,
    /// The further rounds in which that loop is looked for.
    pub window: u64,
}

impl RoundBudget {
    pub fn new(rounds: u64) -> Self {
        let window = rounds;
        Self { rounds, window }
    }
}

impl Watch {
    pub fn merge(self, other: Self) -> Self {
        Self {
            hang_after: self.hang_after.max(other.hang_after),
            leaks: self.leaks || other.leaks,
            target_exit: self.target_exit || other.target_exit,
            input_writes: self.input_writes || other.input_writes,
            repeats: self.repeats.max(other.repeats),
        }
    }
}

impl Launcher {
    /// Also watches for what `watch` does. The user's `--timeout` decides what a hang is.
    pub fn add_watch(&mut self, watch: Watch) {
        self.watch = self.watch.merge(watch);
        self.watch.hang_after =
            (self.watch.hang_after).map(|time| self.options.timeout.unwrap_or(time));
        if watch.repeats > 1
            && self.options.harness == Harness::Libfuzzer
            && self.runs_asked().is_none()
        {
            self.command
                .args
                .insert(0, format!("-runs={}", watch.repeats).into());
        }
    }

    /// Returns the value of libFuzzer's flag `-runs`, if the command has one.
    pub fn runs_asked(&self) -> Option<u32> {
        let mut words = self
            .command
            .args
            .iter()
            .rev()
            .filter_map(|word| word.to_str());
        words.find_map(|word| word.strip_prefix("-runs=")?.parse().ok())
    }

    /// Returns whether every run needs a process of its own, since a sanitizer starts a thread.
    pub fn needs_fork_server(&self) -> bool {
        self.watch.leaks || self.has_thread_sanitizer
    }

    /// Returns whether only a crash is a failure.
    pub fn watches_only_crashes(&self) -> bool {
        self.watch == Watch::default() && self.command.fail_if.is_empty()
    }
}

mod milliseconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        time.map(|time| time.as_millis() as u64).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        let milliseconds = Option::<u32>::deserialize(from)?;
        Ok(milliseconds.map(|milliseconds| Duration::from_millis(milliseconds.into())))
    }
}
