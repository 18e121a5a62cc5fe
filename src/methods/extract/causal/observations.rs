//! What the runs of a corpus did at the instructions in focus.

use super::focus::Focus;
use crate::engine::exec::Executor;
use crate::methods::corpus::Label;
use crate::methods::extract::predicates::{Ways, ways_taken};
use crate::methods::extract::tally::Tally;
use crate::methods::extract::values::SiteValues;

/// Each list follows that of the focus. The order in which runs are added does not matter.
pub struct Observations {
    focus: Focus,
    pub(super) sites: Vec<SiteValues>,
    pub(super) branches: Vec<Ways>,
    pub(super) blocks: Vec<Tally>,
    runs: Tally,
}

impl Observations {
    pub(super) fn new(focus: &Focus) -> Self {
        Self {
            sites: focus.sites.iter().map(|_| SiteValues::default()).collect(),
            branches: vec![Ways::default(); focus.branches.len()],
            blocks: vec![Tally::default(); focus.blocks.len()],
            runs: Tally::default(),
            focus: focus.clone(),
        }
    }

    pub fn runs(&self) -> Tally {
        self.runs
    }

    /// Takes in the last run of an executor that has the focus's probes.
    pub fn add(&mut self, label: Label, run: &Executor<'_>) {
        let (one, focus) = (Tally::one(label), &self.focus);
        self.runs += one;
        for (runs, &block) in self.blocks.iter_mut().zip(&focus.blocks) {
            if focus.entered(run, block) {
                *runs += one;
            }
        }
        for (ways, &branch) in self.branches.iter_mut().zip(&focus.branches) {
            let (fell, jumped) = ways_taken(run, branch);
            ways.add(fell, jumped, one);
        }
        let pointers = focus.pointers();
        for seen in run.values() {
            if let Ok(index) = focus.sites.binary_search(&seen.site) {
                self.sites[index].add([seen.min, seen.max].map(|it| pointers.fold(it)), one);
            }
        }
    }
}
