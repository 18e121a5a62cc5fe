//! The execution rank: how early in the crashing runs each predicate first comes true.

use std::sync::Arc;

use crate::engine::exec::{Error, Executor};
use crate::engine::probe::{Probes, WatchEvent, WatchList};
use crate::failure::Outcome;
use crate::methods::corpus::Label;
use crate::methods::extract::predicates::Predicate;
use crate::methods::extract::replay::{Observer, Replay};
use crate::methods::extract::values::Pointers;

/// Ranks are summed in fixed point, since sums of floats depend on their order.
const ONE: u64 = 1 << 32;
const ABSENT: u64 = 2 * ONE;

/// For each predicate, the sum of its ranks over the crashing runs. Less is earlier.
pub fn measure(replay: &Replay<'_>, predicates: &[Predicate]) -> Result<Vec<u64>, Error> {
    let watch = Watch::new(predicates, Pointers(replay.subject.pointer_ranges()));
    let probes = Probes::Watch(Arc::new(watch.watched()));
    let crashes = replay.only(Label::Crash);
    let observers = match crashes.observe(&probes, || Onsets::new(&watch)) {
        Ok((observers, _)) => observers,
        // The scores are known by now, and worth having even with their ties unbroken.
        Err(Error::Interrupted) => Vec::new(),
        Err(error) => return Err(error),
    };
    let sum = |index: usize| observers.iter().map(|it| it.sums[index]).sum();
    Ok((0..predicates.len()).map(sum).collect())
}

/// The predicates, found by the ids of their sites and branches.
struct Watch<'a> {
    predicates: &'a [Predicate],
    pointers: Pointers<'a>,
    by_site: Vec<Option<u32>>,
    by_branch: Vec<Option<u32>>,
}

impl<'a> Watch<'a> {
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
        }
    }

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

    /// The index of the predicate that a sighting bears on.
    fn concerned(&self, sighting: WatchEvent) -> Option<usize> {
        let index = match sighting {
            WatchEvent::Value { site, .. } => self.by_site.get(site as usize),
            WatchEvent::Edge { branch, .. } => self.by_branch.get(branch as usize),
        };
        index?.map(|index| index as usize)
    }

    fn is_met(&self, index: usize, sighting: WatchEvent) -> bool {
        match (self.predicates[index], sighting) {
            (Predicate::Value { test, .. }, WatchEvent::Value { value, .. }) => {
                test.is_met_by(self.pointers.fold(value))
            }
            (Predicate::Branch { test, .. }, WatchEvent::Edge { taken, .. }) => {
                test.is_met_by(taken)
            }
            _ => false,
        }
    }
}

struct Onsets<'a> {
    watch: &'a Watch<'a>,
    /// For each predicate, how many others came true before it in this run.
    places: Vec<Option<u32>>,
    met: u32,
    sums: Vec<u64>,
}

impl<'a> Onsets<'a> {
    fn new(watch: &'a Watch<'a>) -> Self {
        Self {
            watch,
            places: vec![None; watch.predicates.len()],
            met: 0,
            sums: vec![0; watch.predicates.len()],
        }
    }

    fn begin_run(&mut self) {
        self.places.fill(None);
        self.met = 0;
    }

    fn see(&mut self, sighting: WatchEvent) {
        if let Some(index) = self.watch.concerned(sighting)
            && self.places[index].is_none()
            && self.watch.is_met(index, sighting)
        {
            self.places[index] = Some(self.met);
            self.met += 1;
        }
    }

    /// A run in which nothing came true adds the same to every sum, and so changes no order.
    fn end_run(&mut self) {
        for (sum, place) in self.sums.iter_mut().zip(&self.places) {
            *sum += place.map_or(ABSENT, |it| u64::from(it) * ONE / u64::from(self.met));
        }
    }
}

impl Observer for Onsets<'_> {
    fn run(&mut self, executor: &mut Executor<'_>, input: &[u8]) -> Result<Outcome, Error> {
        self.begin_run();
        executor.trace(input, &mut |words| {
            WatchList::decode(words).for_each(|sighting| self.see(sighting));
        })
    }

    fn record(&mut self, _: Label, _: &Executor<'_>) {
        self.end_run();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::extract::predicates::{BranchTest, Flag, ValueTest};

    #[test]
    fn ranks_match_a_case_worked_out_here() {
        let zero = ValueTest::Flag(Flag::Zero);
        let jumped = BranchTest::WentOnly { taken: true };
        let predicates = [
            Predicate::Value {
                site: 5,
                test: zero,
            },
            Predicate::Branch {
                branch: 5,
                test: jumped,
            },
        ];
        let watch = Watch::new(&predicates, Pointers(&[]));
        let value = |value| WatchEvent::Value { site: 5, value };
        let edge = |branch, taken| WatchEvent::Edge { branch, taken };
        let mut onsets = Onsets::new(&watch);
        for run in [
            // The branch is first of two (0) and the flag second (1/2); repeats do not count.
            &[value(0), edge(5, true), value(0x40), edge(5, true)][..],
            // The flag is first of one (0) and the branch is absent (2).
            &[edge(5, false), edge(999, true), value(0x40)],
        ] {
            onsets.begin_run();
            run.iter().for_each(|&sighting| onsets.see(sighting));
            onsets.end_run();
        }
        assert_eq!(onsets.sums, [ONE / 2, 2 * ONE]);
    }
}
