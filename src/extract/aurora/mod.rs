//! AuroraFE: finds for each instruction the predicate that best tells crashes from passes, and
//! ranks the good ones by accuracy, then by how early they come true.

mod onset;
mod predicate;
mod wording;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::baselines;
use super::replay::{Observer, Replay};
use super::tally::Tally;
use super::values::{Accuracy, Collector, Pointers, Statistics};
use crate::corpus::Label;
use crate::exec::{Error, Executor};
use crate::probe::Probes;
use crate::program::Address;
use crate::progress;
use crate::rank::{Ranking, Suspect};
use predicate::{Predicate, Ways};

/// Only predicates more accurate than this are ranked.
const CUT_OFF: f64 = 0.9;

/// Under a deadline, the rest of the time goes to the second pass, which only breaks ties.
const FIRST_PASS_SHARE: f64 = 0.75;

/// A predicate with the runs in which it held.
type Finding = (Predicate, Tally);

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let (findings, all) = find(&replay.within_share(FIRST_PASS_SHARE))?;
    if all.passing == 0 {
        progress::warn("AuroraFE has no passing run to compare with, so it ranks as Recency does");
        return baselines::recency(replay);
    }
    if findings.is_empty() {
        progress::warn(&format!(
            "AuroraFE found no predicate more accurate than {CUT_OFF}; \
             explore for longer or try another extraction"
        ));
        return Ok(Ranking::default());
    }

    let predicates: Vec<Predicate> = findings.values().map(|it| it.0).collect();
    let onsets = onset::measure(replay, &predicates)?;
    let mut order: Vec<_> = findings.into_iter().zip(onsets).collect();
    order.sort_by_key(|&((_, (_, held)), onset)| (Reverse(Accuracy::of(held, all)), onset));

    let program = replay.subject.program();
    let pointers = Pointers(replay.subject.pointer_ranges());
    let suspects = order
        .into_iter()
        .filter_map(|((at, (predicate, held)), _)| {
            let claim = wording::describe(predicate, program, pointers);
            let why = format!("{claim} {}", held.out_of(all));
            Suspect::at(program, at, Accuracy::of(held, all).value(), why)
        });
    Ok(suspects.collect())
}

/// Each instruction's best predicate, where that makes the cut-off, and the number of runs.
fn find(replay: &Replay<'_>) -> Result<(BTreeMap<Address, Finding>, Tally), Error> {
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
        if let Some(finding) = finding.filter(|it| accuracy(it).value() > CUT_OFF) {
            let kept = best.entry(address).or_insert(finding);
            *kept = std::cmp::max_by_key(*kept, finding, accuracy);
        }
    };
    for (id, values) in statistics.into_sites() {
        let site = program.sites()[id as usize];
        offer(
            site.address,
            predicate::best_for_site(id, site.kind, &values, all),
        );
    }
    for ((id, ways), &address) in (0..).zip(&branches).zip(program.branches()) {
        offer(address, predicate::best_for_branch(id, ways, all));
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
