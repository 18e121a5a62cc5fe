//! Ochiai: classic spectrum-based fault localisation, over the blocks that the seed executes.

use std::collections::BTreeSet;

use super::history;
use super::replay::Replay;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Tally;
use crate::methods::rank::{Ranking, Suspect};

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let executed = history::seed_order(replay)?;
    let blocks = BTreeSet::from_iter(executed.iter().map(|executed| executed.block));
    let blocks = Vec::from_iter(blocks);
    // Each worker fills one spectrum, which tallies the runs that entered each block.
    let zeros = || vec![Tally::default(); blocks.len()];
    let (spectra, all) = replay.observe(&Probes::Blocks, zeros, |spectrum, label, run| {
        let (one, counters) = (Tally::one(label), run.counters());
        for (runs, &block) in spectrum.iter_mut().zip(&blocks) {
            if counters[block] != 0 {
                *runs += one;
            }
        }
    })?;

    let describe = |executed: history::SeedLine| {
        let index = blocks.partition_point(|&other| other < executed.block);
        let entered: Tally = spectra.iter().map(|spectrum| spectrum[index]).sum();
        let why = format!("this code ran {}", entered.out_of(all));
        Suspect {
            inlined_at: executed.inlined_at,
            ..Suspect::new(executed.line, score(entered, all), why)
        }
    };
    let mut suspects = Vec::from_iter(executed.into_iter().map(describe));
    // The sort is stable, so among equal scores the line that ran last still comes first.
    suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(Ranking::from_iter(suspects))
}

fn score(entered: Tally, all: Tally) -> f64 {
    // A single division of whole numbers makes equal scores equal to the last bit.
    let divisor = f64::from(all.crashing) * f64::from(entered.total());
    (f64::from(entered.crashing).powi(2) / divisor.max(1.0)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_match_cases_worked_out_here() {
        let all = Tally::new(4, 20);
        assert_eq!(score(Tally::new(4, 0), all), 1.0);
        assert_eq!(score(Tally::new(4, 12), all), 0.5); // 4 / sqrt(4 * 16)
        assert_eq!(score(Tally::new(1, 3), all), 0.25); // 1 / sqrt(4 * 4)
        assert_eq!(score(Tally::new(0, 0), all), 0.0);
    }
}
