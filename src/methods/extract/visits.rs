//! Records how often and in what order each run of a corpus entered its blocks, for external and
//! library methods.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hasher};

use serde::Serialize;

use super::replay::Replay;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;

/// A run's visits to one block. Time counts the blocks that the run has entered, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct VisitedBlock {
    #[serde(rename = "id")]
    pub block: u32,
    pub count: u64,
    pub first: u64,
    pub last: u64,
}

/// What one input made the program do.
pub struct RunVisits {
    /// The input's index in the corpus.
    pub input: usize,
    pub label: Label,
    /// A hash of the whole sequence of blocks.
    pub path: u64,
    /// The blocks that the run entered, the one that it entered last first.
    pub blocks: Vec<VisitedBlock>,
}

/// One worker's record of its current run.
struct VisitCounter {
    input: usize,
    by_block: Vec<VisitedBlock>,
    entered: Vec<u32>,
    now: u64,
    path: DefaultHasher,
}

impl VisitCounter {
    fn new(blocks: usize) -> Self {
        Self {
            input: 0,
            by_block: vec![VisitedBlock::default(); blocks],
            entered: Vec::new(),
            now: 0,
            path: DefaultHasher::new(),
        }
    }

    fn begin_run(&mut self, input: usize) {
        for block in self.entered.drain(..) {
            self.by_block[block as usize].count = 0;
        }
        (self.input, self.now, self.path) = (input, 0, DefaultHasher::new());
    }

    /// Counts a visit, unless the program has overwritten the id with one that no block has.
    fn record(&mut self, block: u32) {
        let Some(visits) = self.by_block.get_mut(block as usize) else {
            return;
        };
        self.now += 1;
        self.path.write_u32(block);
        if visits.count == 0 {
            (visits.block, visits.first) = (block, self.now);
            self.entered.push(block);
        }
        (visits.count, visits.last) = (visits.count + 1, self.now);
    }

    fn end_run(&self, label: Label) -> RunVisits {
        let visits = |&block: &u32| self.by_block[block as usize];
        let mut blocks = Vec::from_iter(self.entered.iter().map(visits));
        blocks.sort_unstable_by_key(|visits| Reverse(visits.last));
        RunVisits {
            input: self.input,
            label,
            path: self.path.finish(),
            blocks,
        }
    }
}

/// Runs the corpus on all workers, and passes each run that ends as its label says to `record`.
pub fn observe_visits(replay: &Replay<'_>, record: impl Fn(RunVisits) + Sync) -> Result<(), Error> {
    let blocks = replay.subject.program().blocks().len();
    let observed = replay.observe_with(
        &Probes::BlockTrace,
        || VisitCounter::new(blocks),
        |counter, executor, (index, input)| {
            counter.begin_run(index);
            executor.trace(input, &mut |ids| {
                ids.iter().for_each(|&id| counter.record(id))
            })
        },
        |counter, label, _| record(counter.end_run(label)),
    );
    observed.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_gets_its_own_counts_times_and_path() {
        let mut counter = VisitCounter::new(3);
        let mut run = |stream: &[u32]| {
            counter.begin_run(0);
            stream.iter().for_each(|&id| counter.record(id));
            let run = counter.end_run(Label::Pass);
            let facts = |seen: &VisitedBlock| (seen.block, seen.count, seen.first, seen.last);
            (Vec::from_iter(run.blocks.iter().map(facts)), run.path)
        };
        let (blocks, path) = run(&[0, 1, 2, u32::MAX, 1]);
        assert_eq!(blocks, [(1, 2, 2, 4), (2, 1, 3, 3), (0, 1, 1, 1)]);
        assert_eq!(run(&[2]).0, [(2, 1, 1, 1)]);
        assert_ne!(run(&[0, 1, 1, 2]).1, path);
        assert_eq!(run(&[0, 1, 2, 1]), (blocks, path));
    }
}
