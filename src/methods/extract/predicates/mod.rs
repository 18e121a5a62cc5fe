//! For each instruction, the claim about a run that best tells crashes from passes.

mod choice;
mod claims;
mod condition;
mod wording;

use std::collections::BTreeMap;

pub use choice::{best_witnessed_value, best_witnessed_way};
#[cfg(test)]
pub use claims::{BranchTest, Flag, ValueTest};
pub use claims::{Predicate, Ways, ways_taken};
pub use condition::{Seen, condition};
pub use wording::{REACHED, describe};

use super::replay::{Observer, Replay};
use super::tally::Tally;
use super::values::{Accuracy, Collector, Pointers, Statistics};
use crate::engine::exec::{Error, Executor};
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use crate::program::Address;

/// A predicate with the runs in which it held.
pub type Finding = (Predicate, Tally);

/// Each instruction's best predicate, where that is more accurate than `cut_off`, and the number
/// of runs.
pub fn find(
    replay: &Replay<'_>,
    cut_off: f64,
) -> Result<(BTreeMap<Address, Finding>, Tally), Error> {
    let program = replay.subject.program();
    let pointers = Pointers(replay.subject.pointer_ranges());
    let statistics = Statistics::new(program.sites().len(), pointers);
    let (recorders, all) = replay.observe(&Probes::Values, || Recorder {
        values: statistics.collector(),
        branches: vec![Ways::default(); program.branches().len()],
    })?;
    let mut branches = vec![Ways::default(); program.branches().len()];
    for recorder in recorders {
        recorder.values.finish();
        (branches.iter_mut().zip(&recorder.branches)).for_each(|(sum, ways)| sum.absorb(ways));
    }

    let mut best: BTreeMap<Address, Finding> = BTreeMap::new();
    let mut offer = |address: Address, finding: Option<Finding>| {
        let accuracy = |finding: &Finding| Accuracy::of(finding.1, all);
        if let Some(finding) = finding.filter(|it| accuracy(it).value() > cut_off) {
            let kept = best.entry(address).or_insert(finding);
            *kept = std::cmp::max_by_key(*kept, finding, accuracy);
        }
    };
    for (id, values) in statistics.into_sites() {
        let site = program.sites()[id as usize];
        offer(
            site.address,
            choice::best_for_site(id, site.kind, &values, all),
        );
    }
    for ((id, ways), &address) in (0..).zip(&branches).zip(program.branches()) {
        offer(address, choice::best_for_branch(id, ways, all));
    }
    Ok((best, all))
}

struct Recorder<'a> {
    values: Collector<'a>,
    branches: Vec<Ways>,
}

impl Observer for Recorder<'_> {
    fn record(&mut self, label: Label, executor: &Executor<'_>) {
        self.values.add_run(label, executor.values());
        let run = Tally::one(label);
        let (chunks, _) = executor.counters().as_chunks::<64>();
        for (chunk, branches) in chunks.iter().zip(self.branches.chunks_mut(32)) {
            if *chunk != [0; 64] {
                for (&[fell, jumped], ways) in chunk.as_chunks().0.iter().zip(branches) {
                    ways.add(fell != 0, jumped != 0, run);
                }
            }
        }
    }
}
