//! Ochiai: the classic spectrum formula, over the blocks that the seed executes.

use std::collections::HashSet;

use super::history;
use super::replay::{Observer, Replay};
use super::tally::Tally;
use crate::engine::exec::{Error, Executor};
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use crate::methods::rank::{Ranking, Suspect};

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let program = replay.subject.program();
    let executed = history::instructions(replay)?;
    let mut blocks: Vec<usize> = executed.iter().map(|&(block, _)| block).collect();
    blocks.sort_unstable();
    blocks.dedup();
    let (spectra, all) = replay.observe(&Probes::Blocks, || Spectrum {
        blocks: &blocks,
        ran: vec![Tally::default(); blocks.len()],
    })?;

    let mut listed = HashSet::new();
    let mut suspects = Vec::new();
    for (block, address) in executed {
        if listed.insert((block, program.line(address))) {
            let index = blocks.partition_point(|&other| other < block);
            let ran: Tally = spectra.iter().map(|it| it.ran[index]).sum();
            let why = format!("this code ran {}", ran.out_of(all));
            suspects.extend(Suspect::at(program, address, score(ran, all), why));
        }
    }
    // Stable, so that equal scores stay latest first.
    suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(Ranking::from_iter(suspects))
}

struct Spectrum<'a> {
    blocks: &'a [usize],
    ran: Vec<Tally>,
}

impl Observer for Spectrum<'_> {
    fn record(&mut self, label: Label, executor: &Executor<'_>) {
        let (run, counters) = (Tally::one(label), executor.counters());
        for (ran, &block) in self.ran.iter_mut().zip(self.blocks) {
            if counters[block] != 0 {
                *ran += run;
            }
        }
    }
}

fn score(ran: Tally, all: Tally) -> f64 {
    // One division of whole numbers, so that equal scores are equal to the last bit.
    let divisor = f64::from(all.crashing) * f64::from(ran.runs());
    (f64::from(ran.crashing).powi(2) / divisor.max(1.0)).sqrt()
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
