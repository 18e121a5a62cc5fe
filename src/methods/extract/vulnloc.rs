//! VulnLocFE, the feature extraction (FE) of the VulnLoc paper, ranks the branches that the seed
//! executes by two measures. *Necessity* is the share of crashing paths that execute the branch.
//! *Sufficiency* is the share of the paths through the branch that crash.

use std::collections::HashSet;
use std::sync::Mutex;

use super::history;
use super::replay::Replay;
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Tally;
use crate::methods::rank::{Ranking, Suspect};

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let candidates = history::branches(replay)?;
    // Runs with the same path and the same label (crashing or passing) count once, so the tally of
    // runs that `observe` returns is of no use. Each worker fills one spectrum, a tally per branch.
    let paths = Mutex::new(HashSet::new());
    let new_spectrum = || vec![Tally::default(); candidates.len()];
    let (spectra, _) = replay.observe(&Probes::Path, new_spectrum, |spectrum, label, run| {
        if lock(&paths).insert((run.path_hash(), label)) {
            // Each branch has two counters, for falling through and for jumping.
            let (edges, _) = run.counters().as_chunks::<2>();
            for (tally, &branch) in spectrum.iter_mut().zip(&candidates) {
                if edges[branch] != [0, 0] {
                    *tally += Tally::one(label);
                }
            }
        }
    })?;
    let paths = into_inner(paths).into_iter();
    let all_paths = paths.map(|(_, label)| Tally::one(label)).sum();
    let paths_by_branch: Vec<Tally> = (0..candidates.len())
        .map(|index| spectra.iter().map(|spectrum| spectrum[index]).sum())
        .collect();

    let program = replay.subject.program();
    let ranked = order(&paths_by_branch, all_paths).into_iter();
    let suspects = ranked.filter_map(|(index, score)| {
        let paths = paths_by_branch[index].out_of(all_paths);
        let why = format!("this branch ran {paths}");
        Suspect::at(program, program.branches()[candidates[index]], score, why)
    });
    Ok(suspects.collect())
}

/// Returns each branch's index and score, best first. The branches are given latest first and the
/// sort is stable, so a tie goes to the branch that ran last.
fn order(branches: &[Tally], all: Tally) -> Vec<(usize, f64)> {
    let ratio = |part: u32, whole: u32| f64::from(part) / f64::from(whole.max(1));
    let necessity = rescaled(branches.iter().map(|t| ratio(t.crashing, all.crashing)));
    let sufficiency = rescaled(branches.iter().map(|t| ratio(t.crashing, t.total())));
    let l2_norm = |(x, y): (f64, f64)| (x * x + y * y).sqrt();
    let scores = necessity.zip(sufficiency).map(l2_norm);
    let mut order: Vec<(usize, f64)> = scores.enumerate().collect();
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    order
}

/// Applies min-max normalisation. If all values are equal, they stay as they are.
fn rescaled(values: impl Iterator<Item = f64> + Clone) -> impl Iterator<Item = f64> {
    let min = values.clone().fold(f64::INFINITY, f64::min);
    let span = values.clone().fold(min, f64::max) - min;
    let (min, span) = if span > 0.0 { (min, span) } else { (0.0, 1.0) };
    values.map(move |value| (value - min) / span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_match_a_case_worked_out_here() {
        // Of 4 crashes and 12 passes:      necessity  sufficiency  rescaled
        let ran = [
            Tally::new(4, 12), //           1          1/4          1    0
            Tally::new(2, 0),  //           1/2        1            0    1
            Tally::new(3, 3),  //           3/4        1/2          1/2  1/3
            Tally::new(4, 0),  //           1          1            1    1
        ];
        let order = order(&ran, Tally::new(4, 12));
        assert_eq!(order[..3], [(3, 2.0_f64.sqrt()), (0, 1.0), (1, 1.0)]);
        assert!((order[3].1 - 13.0_f64.sqrt() / 6.0).abs() < 1e-12);
    }

    #[test]
    fn with_only_the_seed_the_latest_branch_leads() {
        let seed = Tally::new(1, 0);
        let best = 2.0_f64.sqrt();
        assert_eq!(order(&[seed; 2], seed), [(0, best), (1, best)]);
    }
}
