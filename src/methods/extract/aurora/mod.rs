//! AuroraFE, the feature extraction (FE) of the Aurora paper, finds each instruction's predicate
//! that best tells crashes from passes, and ranks them by accuracy, then by how early they hold.

mod execution_rank;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::baselines;
use super::predicates::{self, BranchCounts, Fitted};
use super::replay::Replay;
use super::values::{Pointers, SiteStatistics};
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Tally;
use crate::methods::rank::{Ranking, Suspect};
use crate::program::Address;

/// Only predicates more accurate than this are ranked.
const MIN_ACCURACY: f64 = 0.9;

/// The share of the remaining time for fitting predicates. The second pass only breaks ties.
const FIRST_PASS_SHARE: f64 = 0.75;

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let (mut fitted, all) = fit_predicates(&replay.within_share(FIRST_PASS_SHARE))?;
    // Code that only crashing runs reach is the consequence of an earlier decision.
    fitted.retain(|_, best| !best.predicate.is_reached() || best.held.passing > 0);
    let monitor = replay.subject.monitor();
    if all.passing == 0 {
        monitor.warn("AuroraFE has no passing run to compare with, so it ranks as Recency does");
        return baselines::recency(replay);
    }
    if fitted.is_empty() {
        monitor.warn(&format!(
            "AuroraFE found no predicate more accurate than {MIN_ACCURACY}; \
             explore for longer or try another extraction"
        ));
        return Ok(Ranking::default());
    }

    let predicates = Vec::from_iter(fitted.values().map(|best| best.predicate));
    let ranks = execution_rank::measure(replay, &predicates)?;
    let mut order: Vec<_> = fitted.into_iter().zip(ranks).collect();
    order.sort_by_key(|&((_, best), rank)| (Reverse(best.held.accuracy(all)), rank));

    let suspect = |((at, Fitted { predicate, held }), _)| {
        let claim = predicates::describe(predicate, replay.subject, None);
        let (score, runs) = (held.accuracy(all).value(), held.out_of(all));
        let why = format!("{claim} {runs}");
        Suspect::at(replay.subject.program(), at, score, why)
    };
    Ok(order.into_iter().filter_map(suspect).collect())
}

/// Returns each instruction's best predicate if it is accurate enough, and the tally of all runs.
fn fit_predicates(replay: &Replay<'_>) -> Result<(BTreeMap<Address, Fitted>, Tally), Error> {
    let program = replay.subject.program();
    let statistics = SiteStatistics::new(program.sites().len(), Pointers::new(replay.subject));
    let mut branches = vec![BranchCounts::default(); program.branches().len()];
    let new_state = || (statistics.collector(), branches.clone());
    let (states, all) = replay.observe(&Probes::Values, new_state, |state, label, run| {
        let (values, branches) = state;
        values.add_run(label, run.values());
        // Most branches never run, so zeros are skipped 64 counters (32 branches) at a time.
        let (chunks, _) = run.counters().as_chunks::<64>();
        for (chunk, branches) in chunks.iter().zip(branches.chunks_mut(32)) {
            if *chunk != [0; 64] {
                for (&[fell, jumped], counts) in chunk.as_chunks().0.iter().zip(branches) {
                    counts.add((fell != 0, jumped != 0), Tally::one(label));
                }
            }
        }
    })?;
    for (values, worker_branches) in states {
        values.finish();
        for (sum, counts) in branches.iter_mut().zip(worker_branches) {
            counts.iter().for_each(|(went, runs)| sum.add(went, runs));
        }
    }

    let mut best = BTreeMap::new();
    let mut offer = |address: Address, fitted: Option<Fitted>| {
        let accuracy = |fitted: &Fitted| fitted.held.accuracy(all);
        if let Some(fitted) = fitted.filter(|fitted| accuracy(fitted).value() > MIN_ACCURACY) {
            let kept = best.entry(address).or_insert(fitted);
            *kept = std::cmp::max_by_key(*kept, fitted, accuracy);
        }
    };
    for (id, values) in statistics.into_sites() {
        let site = program.sites()[id as usize];
        let fitted = predicates::best_for_site(id, site.kind, &values, all);
        offer(site.address, fitted);
    }
    for ((id, counts), &address) in (0..).zip(&branches).zip(program.branches()) {
        offer(address, predicates::best_for_branch(id, counts, all));
    }
    Ok((best, all))
}
