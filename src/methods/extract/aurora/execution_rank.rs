//! AuroraFE's execution rank: how early in the crashing runs each predicate first comes true. It
//! breaks ties between equally accurate predicates.

use std::sync::Arc;

use crate::engine::exec::Error;
use crate::engine::probe::{Probes, WatchEvent, WatchList};
use crate::methods::extract::predicates::Predicate;
use crate::methods::extract::replay::Replay;
use crate::methods::extract::values::Pointers;

/// The fixed-point 1.0. Ranks are not floats, since a sum of floats depends on its order.
const ONE: u64 = 1 << 32;
/// The rank of a predicate that never comes true in a run. All other ranks are below `ONE`.
const ABSENT: u64 = 2 * ONE;

/// Returns, for each predicate, the sum of its ranks over the crashing runs. Lower is earlier.
pub fn measure(replay: &Replay<'_>, predicates: &[Predicate]) -> Result<Vec<u64>, Error> {
    let empty = RankSums::new(predicates, Pointers::new(replay.subject));
    let observed = replay.crashes_only().observe_with(
        &Probes::Watch(Arc::new(empty.watched())),
        || empty.clone(),
        |ranks, executor, (_, input)| {
            ranks.begin_run();
            executor.trace(input, &mut |words| {
                WatchList::decode(words).for_each(|event| ranks.record(event));
            })
        },
        |ranks, _, _| ranks.end_run(),
    );
    let workers = match observed {
        // The scores are known by now, and worth having even with their ties unbroken.
        Err(Error::Interrupted) => Vec::new(),
        observed => observed?.0,
    };
    let sum = |index: usize| workers.iter().map(|ranks| ranks.sums[index]).sum();
    Ok((0..predicates.len()).map(sum).collect())
}

/// One worker's sums of ranks, and the state of its current run.
#[derive(Clone)]
struct RankSums<'a> {
    predicates: &'a [Predicate],
    pointers: Pointers<'a>,
    /// The index of the predicate on each site and branch, by id.
    by_site: Vec<Option<u32>>,
    by_branch: Vec<Option<u32>>,
    /// For each predicate that has come true in this run, the number that did so before it.
    places: Vec<Option<u32>>,
    true_count: u32,
    sums: Vec<u64>,
}

impl<'a> RankSums<'a> {
    fn new(predicates: &'a [Predicate], pointers: Pointers<'a>) -> Self {
        let (mut by_site, mut by_branch) = (Vec::new(), Vec::new());
        for (index, predicate) in (0..).zip(predicates) {
            let (table, id) = match *predicate {
                Predicate::Value { site, .. } => (&mut by_site, site as usize),
                Predicate::Branch { branch, .. } => (&mut by_branch, branch as usize),
            };
            table.resize(table.len().max(id + 1), None);
            table[id] = Some(index);
        }
        Self {
            predicates,
            pointers,
            by_site,
            by_branch,
            places: vec![None; predicates.len()],
            true_count: 0,
            sums: vec![0; predicates.len()],
        }
    }

    /// Returns the sites and branches that have a predicate.
    fn watched(&self) -> WatchList {
        let ids = |table: &[Option<u32>]| {
            let used = (0..).zip(table).filter(|(_, index)| index.is_some());
            used.map(|(id, _)| id).collect()
        };
        WatchList {
            sites: ids(&self.by_site),
            branches: ids(&self.by_branch),
        }
    }

    fn begin_run(&mut self) {
        self.places.fill(None);
        self.true_count = 0;
    }

    /// Gives a predicate its place if this execution is the first to make it true.
    fn record(&mut self, event: WatchEvent) {
        let index = match event {
            WatchEvent::Value { site, .. } => self.by_site.get(site as usize),
            WatchEvent::Edge { branch, .. } => self.by_branch.get(branch as usize),
        };
        if let Some(&Some(index)) = index
            && self.places[index as usize].is_none()
            && self.is_met(self.predicates[index as usize], event)
        {
            self.places[index as usize] = Some(self.true_count);
            self.true_count += 1;
        }
    }

    fn is_met(&self, predicate: Predicate, event: WatchEvent) -> bool {
        match (predicate, event) {
            (Predicate::Value { test, .. }, WatchEvent::Value { value, .. }) => {
                test.is_met_by(self.pointers.fold(value))
            }
            (Predicate::Branch { test, .. }, WatchEvent::Edge { taken, .. }) => {
                test.is_met_by(taken)
            }
            _ => false,
        }
    }

    /// Adds the run's ranks. If nothing came true, every sum grows alike and no order changes.
    fn end_run(&mut self) {
        let rank = |place: u32| u64::from(place) * ONE / u64::from(self.true_count);
        for (sum, place) in self.sums.iter_mut().zip(&self.places) {
            *sum += place.map_or(ABSENT, rank);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::extract::predicates::{BranchTest, Flag, ValueTest};

    #[test]
    fn ranks_match_a_case_worked_out_here() {
        let test = ValueTest::Flag(Flag::Zero);
        let zero = Predicate::Value { site: 5, test };
        let test = BranchTest::WentOnly { taken: true };
        let predicates = [zero, Predicate::Branch { branch: 5, test }];
        let value = |value| WatchEvent::Value { site: 5, value };
        let edge = |branch, taken| WatchEvent::Edge { branch, taken };
        let mut ranks = RankSums::new(&predicates, Pointers(&[]));
        for run in [
            // The branch is first of two (0) and the flag second (1/2); repeats do not count.
            &[value(0), edge(5, true), value(0x40), edge(5, true)][..],
            // The flag is first of one (0) and the branch is absent (2).
            &[edge(5, false), edge(999, true), value(0x40)],
        ] {
            ranks.begin_run();
            run.iter().for_each(|&event| ranks.record(event));
            ranks.end_run();
        }
        assert_eq!(ranks.sums, [ONE / 2, 2 * ONE]);
    }
}
