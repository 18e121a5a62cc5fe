//! Lists what the seed's run executed, latest first. Several methods take their candidates, and
//! their order among equal scores, from it.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::Serialize;

use super::replay::Replay;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::program::{Address, SourceLine};

/// The code of one line in one block, which the seed executes.
#[derive(Serialize)]
pub struct SeedLine {
    pub block: usize,
    #[serde(flatten)]
    pub line: SourceLine,
    /// The calls through which the line was inlined, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inlined_at: Vec<SourceLine>,
}

/// The logical times of each id's last two visits, latest first. Times count from 1; 0 is never.
struct Visits {
    times: Vec<[u64; 2]>,
    now: u64,
}

impl Visits {
    fn new(ids: usize) -> Self {
        let times = vec![[0; 2]; ids];
        Self { times, now: 0 }
    }

    fn record(&mut self, id: u32) {
        if let Some(times) = self.times.get_mut(id as usize) {
            self.now += 1;
            *times = [self.now, times[0]];
        }
    }

    fn latest_first(&self) -> Vec<usize> {
        let seen = (0..self.times.len()).filter(|&id| self.times[id][0] > 0);
        let mut ids: Vec<usize> = seen.collect();
        ids.sort_by_key(|&id| Reverse(self.times[id][0]));
        ids
    }
}

/// Returns the ids of the conditional branches that the seed executes, latest first.
pub fn branches(replay: &Replay<'_>) -> Result<Vec<usize>, Error> {
    let mut visits = Visits::new(replay.subject.program().branches().len());
    let mut executor = replay.subject.executor(&Probes::BranchTrace)?;
    executor.trace(replay.corpus.seed(), &mut |counters| {
        // The stream holds counter numbers, and branch `b` has the counters `2b` and `2b + 1`.
        counters.iter().for_each(|id| visits.record(id / 2));
    })?;
    Ok(visits.latest_first())
}

/// Returns the lines that the seed executes, latest first. A line is listed for each of its blocks.
pub fn seed_order(replay: &Replay<'_>) -> Result<Vec<SeedLine>, Error> {
    let (program, mut listed) = (replay.subject.program(), HashSet::new());
    let describe = |(block, address)| {
        let line = program.line(address)?;
        listed.insert((block, line.clone())).then(|| {
            let frames = program.frames(address).into_iter();
            let inlined_at = frames.skip_while(|frame| *frame != line).skip(1).collect();
            SeedLine {
                block,
                line,
                inlined_at,
            }
        })
    };
    Ok(instructions(replay)?
        .into_iter()
        .filter_map(describe)
        .collect())
}

/// Returns the instructions that the seed executes, latest first, each with its block's id.
fn instructions(replay: &Replay<'_>) -> Result<Vec<(usize, Address)>, Error> {
    let blocks = replay.subject.program().blocks();
    let mut visits = Visits::new(blocks.len());
    let mut executor = replay.subject.executor(&Probes::BlockTrace)?;
    executor.trace(replay.corpus.seed(), &mut |ids| {
        ids.iter().for_each(|&id| visits.record(id));
    })?;
    // A sanitizer's report lies outside the blocks, so take the access that it was checking.
    let access = |at| {
        replay
            .subject
            .program()
            .after_sanitizer_check(at)
            .unwrap_or(at)
    };
    let fault = replay.subject.crash().faulting_instruction().map(access);
    Ok(expand_blocks(&visits, |id| &blocks[id].instructions, fault))
}

/// Expands visited blocks into their instructions, latest first.
fn expand_blocks<'a>(
    visits: &Visits,
    instructions_of: impl Fn(usize) -> &'a [Address],
    fault: Option<Address>,
) -> Vec<(usize, Address)> {
    let mut timed = Vec::new();
    for block in visits.latest_first() {
        let [last, before] = visits.times[block];
        let instructions = instructions_of(block);
        // What follows the fault in its block ran only on an earlier visit, if there was one.
        let faulting = instructions.iter().position(|&at| Some(at) == fault);
        let is_latest = last == visits.now;
        let end = faulting.filter(|_| is_latest).unwrap_or(usize::MAX);
        for (index, &address) in instructions.iter().enumerate().rev() {
            timed.push((if index <= end { last } else { before }, block, address));
        }
    }
    timed.retain(|&(time, ..)| time > 0);
    timed.sort_by_key(|&(time, ..)| Reverse(time));
    Vec::from_iter(timed.into_iter().map(|(_, block, at)| (block, at)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the offsets executed, latest first, when block `b` holds `10b..=10b + 2`.
    fn executed(stream: &[u32], fault: u64) -> Vec<u64> {
        let at = |offset| Address { module: 0, offset };
        let blocks = [0, 10, 20].map(|start| [start, start + 1, start + 2].map(at));
        let mut visits = Visits::new(blocks.len());
        stream.iter().for_each(|&id| visits.record(id));
        let order = expand_blocks(&visits, |id| &blocks[id], Some(at(fault)));
        order.iter().map(|(_, address)| address.offset).collect()
    }

    #[test]
    fn the_crashing_block_counts_only_up_to_the_fault() {
        assert_eq!(executed(&[0, 1], 11), [11, 10, 2, 1, 0]);
    }

    #[test]
    fn the_rest_of_it_dates_from_its_previous_visit() {
        let expected = [10, 22, 21, 20, 12, 11, 2, 1, 0];
        assert_eq!(executed(&[0, 1, 2, 1], 10), expected);
    }

    #[test]
    fn scribbled_ids_are_ignored() {
        assert_eq!(executed(&[0, u32::MAX], 1), [1, 0]);
    }
}
