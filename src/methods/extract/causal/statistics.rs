//! Statistics of what a corpus's runs did on a traced crash's lines.

use std::collections::BTreeMap;

use super::traced::TracedCrash;
use crate::engine::exec::Executor;
use crate::methods::corpus::{Label, Tally};
use crate::methods::extract::predicates::{self, BranchCounts, Fitted};
use crate::methods::extract::values::{Pointers, SiteValues};

/// A predicate whose separation is this close to a line's best is equally good to show or force.
const SEPARATION_TOLERANCE: f64 = 0.03;

/// The counts for each site, branch and block of the lines, by id. They do not depend on the order
/// in which runs are added.
pub struct LineStatistics<'a> {
    pub crash: &'a TracedCrash<'a>,
    pub sites: BTreeMap<u32, SiteValues>,
    pub branches: BTreeMap<u32, BranchCounts>,
    blocks: BTreeMap<u32, Tally>,
    pub runs: Tally,
}

/// The counts of a [`LineStatistics`], apart from their crash.
pub struct LineCounts {
    sites: BTreeMap<u32, SiteValues>,
    branches: BTreeMap<u32, BranchCounts>,
    blocks: BTreeMap<u32, Tally>,
    runs: Tally,
}

impl<'a> LineStatistics<'a> {
    pub fn into_counts(self) -> LineCounts {
        let Self {
            sites,
            branches,
            blocks,
            runs,
            ..
        } = self;
        LineCounts {
            sites,
            branches,
            blocks,
            runs,
        }
    }

    pub fn from_counts(crash: &'a TracedCrash<'a>, counts: LineCounts) -> Self {
        let LineCounts {
            sites,
            branches,
            blocks,
            runs,
        } = counts;
        Self {
            crash,
            sites,
            branches,
            blocks,
            runs,
        }
    }

    pub fn new(crash: &'a TracedCrash<'a>) -> Self {
        fn empty<'a, T: Default>(ids: impl Iterator<Item = &'a u32>) -> BTreeMap<u32, T> {
            ids.map(|&id| (id, T::default())).collect()
        }
        Self {
            crash,
            sites: empty(crash.lines.iter().flat_map(|line| &line.sites)),
            branches: empty(crash.lines.iter().flat_map(|line| &line.branches)),
            blocks: empty(crash.lines.iter().flat_map(|line| &line.blocks)),
            runs: Tally::default(),
        }
    }

    /// Adds the last run of an executor that has the crash's probes.
    pub fn add(&mut self, label: Label, run: &Executor<'_>) {
        let one = Tally::one(label);
        self.runs += one;
        let (counters, entered) = (run.counters(), self.crash.block_counters(run));
        for (&block, runs) in &mut self.blocks {
            if entered[block as usize] != 0 {
                *runs += one;
            }
        }
        for (&branch, counts) in &mut self.branches {
            counts.add(predicates::directions(counters, branch), one);
        }
        let pointers = Pointers::new(self.crash.subject);
        // Both are in the order of their sites, so one pass pairs them.
        let mut reached = run.values().iter().peekable();
        for (&site, values) in &mut self.sites {
            while let Some(&extremes) = reached.next_if(|extremes| extremes.site <= site) {
                if extremes.site == site {
                    values.add(pointers.fold_extremes(extremes), one);
                }
            }
        }
    }

    /// Returns the runs in which a line's best condition held, which may be just that it ran.
    pub fn held(&self, line: usize) -> Tally {
        self.best_predicate(line)
            .map_or_else(|| self.reached(line), |best| best.held)
    }

    /// Returns a line's most accurate predicate, if that is more accurate than reaching the line.
    pub fn best_predicate(&self, line: usize) -> Option<Fitted> {
        let accuracy = |fitted: &Fitted| fitted.held.accuracy(self.runs);
        let best = self.predicates(line).max_by_key(accuracy);
        best.filter(|best| accuracy(best) > self.reached(line).accuracy(self.runs))
    }

    /// Returns a line's predicates that are about as good as its best, or none if it has no best.
    pub fn good_predicates(&self, line: usize) -> Vec<Fitted> {
        let separation = |fitted: Fitted| fitted.held.separation(self.runs);
        let best = self.best_predicate(line).map_or(f64::INFINITY, separation);
        let is_good = |&fitted: &Fitted| separation(fitted) >= best - SEPARATION_TOLERANCE;
        self.predicates(line).filter(is_good).collect()
    }

    /// Returns the runs that reached a line, going by its block that best separates the labels.
    pub fn reached(&self, line: usize) -> Tally {
        let (line, all) = (&self.crash.lines[line], self.runs);
        let blocks = line.blocks.iter().map(|block| self.blocks[block]);
        let reached = match self.crash.subject.crash().place.as_ref() == Some(&line.source) {
            // Every crashing run reached the faulting line, even if a sanitizer's check failed
            // before the block of the access was entered.
            true => blocks
                .map(|runs| Tally::new(all.crashing, runs.passing))
                .min_by_key(|runs| runs.accuracy(all)),
            false => blocks.max_by_key(|runs| (runs.accuracy(all), runs.crashing)),
        };
        reached.unwrap_or_default()
    }

    /// Returns the runs that entered the block of a line that most passing runs entered.
    pub fn most_reached(&self, line: usize) -> Tally {
        let blocks = self.crash.lines[line]
            .blocks
            .iter()
            .map(|block| self.blocks[block]);
        blocks.max_by_key(|runs| runs.passing).unwrap_or_default()
    }

    /// Returns the best predicate of each of a line's sites and branches, other than "it ran".
    fn predicates(&self, line: usize) -> impl Iterator<Item = Fitted> {
        let (line, all) = (&self.crash.lines[line], self.runs);
        let values = (line.sites.iter())
            .filter_map(move |&id| predicates::best_witnessed_value(id, &self.sites[&id], all));
        let branches = (line.branches.iter())
            .filter_map(move |&id| predicates::best_witnessed_branch(id, &self.branches[&id], all));
        let fitted = values.chain(branches);
        fitted.filter(|fitted| !fitted.predicate.is_reached())
    }
}
