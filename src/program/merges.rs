//! Finds the *ways* that lead to an instruction whose own line cannot be trusted.
//!
//! An optimiser lets several checks share one abort, trap or call, and gives that the line of one
//! of them, or line 0. The way that a run took, which is a branch or the last instruction that has
//! a line, then tells where in the source it failed.

use std::collections::{BTreeSet, HashMap};

use super::endings::Endings;
use super::{Address, Flow, Module, Program};

/// A search for the ways to an instruction gives up after this many instructions.
const MAX_SEARCHED: usize = 256;

/// An instruction at which a run may fail, and to which several ways lead.
pub struct MergedSite {
    pub site: Address,
    /// The instructions of which the last to run has led to the site, in ascending order.
    pub ways: Vec<Address>,
}

impl Program {
    /// Returns the merged sites, which are found on first use. A site's index is its id.
    pub fn merged_sites(&self) -> &[MergedSite] {
        self.merged_sites.get_or_init(|| {
            let mut all = Vec::new();
            for module in &self.modules {
                for index in 0..module.code.len() {
                    let ways = module.ways_to(index);
                    all.extend((ways.len() > 1).then(|| MergedSite {
                        site: module.address_of(index),
                        ways: ways.into_iter().map(|way| module.address_of(way)).collect(),
                    }));
                }
            }
            all
        })
    }

    /// Returns the index of the way to the merged site with this id that a run took last, given only
    /// the last time at which it was at each branch, and at each place that a branch led to.
    pub fn last_way(&self, site: usize, entered: &HashMap<Address, u64>) -> Option<usize> {
        let ways = &self.merged_sites()[site].ways;
        let last_in_stretch = |(&start, &time): (&Address, &u64)| {
            let (module, start) = self.locate(start)?;
            let onward = |&at: &usize| {
                (module.code.successors(at).next())
                    .filter(|_| !module.code[at].is_own_branch() && !module.endings.stops(at))
            };
            let stretch = std::iter::successors(Some(start), onward).take(MAX_SEARCHED);
            Some((
                time,
                stretch
                    .flat_map(|at| ways.binary_search(&module.address_of(at)))
                    .last()?,
            ))
        };
        Some(entered.iter().filter_map(last_in_stretch).max()?.1)
    }

    /// Returns an instruction whose line stands for each way to `site`, in the order of
    /// [`MergedSite::ways`]. The list is empty if the site's own line is right.
    pub fn stand_ins_for(&self, site: Address) -> Vec<Address> {
        let Some((module, index)) = self.locate(site) else {
            return Vec::new();
        };
        let with_line = |way: usize| {
            let earlier = (module.code.function_of(way).indices.start..=way).rev();
            let mut own = (earlier.take(MAX_SEARCHED)).filter(|&at| !module.code[at].ignored);
            module.address_of(own.find(|&at| !module.has_line_zero(at)).unwrap_or(way))
        };
        let ways = Vec::from_iter(module.ways_to(index).into_iter().map(with_line));
        // clang marks what it has merged with line 0, where gcc keeps one of the lines.
        let may_be_merged = || {
            let lines = BTreeSet::from_iter(ways.iter().map(|&way| self.users_frames(way)));
            lines.len() > 1 && module.is_optimised_by_gcc() && !module.is_one_assertion(index)
        };
        let lacks_line = (module.all_frames(site.offset).iter()).any(|frame| frame.line == 0);
        match lacks_line || may_be_merged() {
            true => ways,
            false => Vec::new(),
        }
    }
}

impl Module {
    /// Returns the ways to the instruction at `index`, if it aborts or if it can fail at line 0.
    pub(super) fn ways_to(&self, index: usize) -> BTreeSet<usize> {
        let (summary, own) = (&self.code[index], self.endings.at(index));
        let can_fail = match summary.flow {
            // An ignored call that does not return is a sanitizer's report.
            Flow::Call => !summary.ignored || !summary.falls_through,
            Flow::Next => !summary.ignored && !summary.pure && !summary.reads.is_empty(),
            _ => false,
        };
        let aborts = self.endings.stops(index) && own.intersects(Endings::ABORT | Endings::THROW);
        if (can_fail || aborts) && self.has_line_zero(index) {
            self.search_back(index, |at| self.code[at].ignored || self.has_line_zero(at))
        } else if aborts {
            self.search_back(index, |at| own.contains(self.endings.at(at)))
        } else {
            BTreeSet::new()
        }
    }

    /// Returns the last instruction on each path to `start` that `is_passed` does not accept.
    fn search_back(&self, start: usize, is_passed: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let (mut seen, mut ways) = (BTreeSet::from([start]), BTreeSet::new());
        let mut pending = vec![start];
        while let Some(index) = pending.pop() {
            if seen.len() > MAX_SEARCHED {
                return BTreeSet::new();
            }
            for before in self.endings.predecessors(&self.code, index) {
                match is_passed(before) {
                    true => pending.extend(seen.insert(before).then_some(before)),
                    false => drop(ways.insert(before)),
                }
            }
        }
        ways
    }

    /// Returns whether all ways to a call of `__assert_fail` pass the same arguments. One of those
    /// is the line, so the ways are then the parts of one condition.
    fn is_one_assertion(&self, index: usize) -> bool {
        let code = &self.code;
        let entered = self
            .ways_to(index)
            .into_iter()
            .flat_map(|way| code.successors(way));
        let entered = entered.filter(|&next| self.endings.at(next) == Endings::ABORT);
        self.calls_assert_fail(index) && BTreeSet::from_iter(entered).len() == 1
    }

    /// Returns whether the instruction runs only once an exception has landed in its function.
    pub fn follows_landing_pad(&self, index: usize) -> bool {
        let (mut seen, mut pending) = (BTreeSet::from([index]), vec![index]);
        while let Some(at) = pending.pop() {
            if self.code[at].is_entry {
                return false;
            }
            let before = self.endings.predecessors(&self.code, at);
            pending.extend(before.filter(|&before| seen.insert(before)));
        }
        true
    }
}
