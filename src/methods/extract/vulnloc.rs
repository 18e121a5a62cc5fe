//! VulnLocFE: ranks the seed's branches by how necessary and how sufficient they are for a crash.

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
    // Runs with the same path and label count once.
    let paths = Mutex::new(HashSet::new());
    let new_spectrum = || vec![Tally::default(); candidates.len()];
    let (spectra, _) = replay.observe(&Probes::Path, new_spectrum, |spectrum, label, run| {
        if lock(&paths).insert((run.path_hash(), label)) {
            let (one, (edges, _)) = (Tally::one(label), run.counters().as_chunks::<2>());
            for (ran, &branch) in spectrum.iter_mut().zip(&candidates) {
                if edges[branch] != [0, 0] {
                    *ran += one;
                }
            }
        }
    })?;
    let paths = into_inner(paths).into_iter();
    let all = paths.map(|(_, label)| Tally::one(label)).sum();
    let ran: Vec<Tally> = (0..candidates.len())
        .map(|index| spectra.iter().map(|spectrum| spectrum[index]).sum())
        .collect();

    let program = replay.subject.program();
    let suspects = order(&ran, all).into_iter().filter_map(|(index, score)| {
        let why = format!("this branch ran {}", ran[index].out_of(all));
        Suspect::at(program, program.branches()[candidates[index]], score, why)
    });
    Ok(suspects.collect())
}

/// Returns the indices of `ran` with their scores, best first. Ties stay latest first.
fn order(ran: &[Tally], all: Tally) -> Vec<(usize, f64)> {
    let ratio = |part: u32, whole: u32| f64::from(part) / f64::from(whole.max(1));
    let necessity = rescaled(ran.iter().map(|ran| ratio(ran.crashing, all.crashing)));
    let sufficiency = rescaled(ran.iter().map(|ran| ratio(ran.crashing, ran.total())));
    let length = |(x, y): (f64, f64)| (x * x + y * y).sqrt();
    let scores = necessity.zip(sufficiency).map(length);
    let mut order: Vec<(usize, f64)> = scores.enumerate().collect();
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    order
}

/// Rescales values to run from 0 to 1, unless all are equal.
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
