//! The ways of running a program that its findings need.
//!
//! A way is a name for the input file, the files and libraries within reach, and settings such as
//! halting at undefined behaviour. Those settings could put another fault in the place of an
//! ordinary crash, so each is used only for the findings that need it.

mod search;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::{Duration, Instant};

use super::reproduce::Run;
use crate::engine::exec::{RunRequirements, Runner};
pub use search::reproduce;

/// A runner for each way, by the number in [`Run::way`]. It is never empty.
pub struct Ways(Vec<Runner>);

impl Ways {
    pub fn usual(&self) -> &Runner {
        &self.0[0]
    }

    pub fn get(&self, way: usize) -> &Runner {
        &self.0[way]
    }

    pub fn all(&self) -> &[Runner] {
        &self.0
    }

    /// What it takes to repeat all of `runs`.
    pub fn needs<'a>(&self, runs: impl Iterator<Item = &'a Run>) -> Option<RunRequirements> {
        let mut slowest: BTreeMap<usize, Duration> = BTreeMap::new();
        for run in runs {
            let took = slowest.entry(run.way).or_default();
            *took = run.took.max(*took);
        }
        let needs = slowest
            .iter()
            .map(|(&way, &took)| self.0[way].requirements(took));
        needs.reduce(RunRequirements::merge)
    }

    /// From now on, any run that is still going at `end` times out.
    pub fn set_deadline(&mut self, end: Option<Instant>) {
        self.0
            .iter_mut()
            .for_each(|runner| runner.set_deadline(end));
    }

    fn add(&mut self, runner: Runner) -> usize {
        self.0.push(runner);
        self.0.len() - 1
    }

    /// The first way whose input file has this name, which is the usual way in all else.
    fn named(&mut self, name: Option<&OsStr>) -> usize {
        let known = self.0.iter().position(|runner| runner.input_name() == name);
        known.unwrap_or_else(|| self.add(self.usual().with_input_name(name.map(OsStr::to_owned))))
    }
}
