//! Where probes keep what they record, in memory shared with us.

use std::ops::Range;

use super::{Probes, SWITCH_SIZE};
use crate::program::{InstructionSummary, Program};

pub const PAGE: usize = 4096;

/// The next free address in the stream, and the one at which it must be emptied.
pub const CURSOR: usize = 0;
pub const LIMIT: usize = 8;
/// The hash of the branches so far.
pub const PATH_HASH_OFFSET: usize = 16;
/// No probe writes here, so a change shows that the program has.
pub const GUARD_OFFSET: usize = 24;
const HEADER: usize = 64;

/// Small enough to be read back from the cache.
const STREAM: usize = 512 << 10;
/// Records are written before the limit is checked, by every thread.
const STREAM_SLACK: usize = 64 << 10;

/// Offsets in the probes' data, each a multiple of 64.
#[derive(Clone, Debug)]
pub struct ProbeLayout {
    pub counters: Range<usize>,
    /// A byte for each site, set when it is reached.
    pub reached: Range<usize>,
    /// Sixteen bytes for each site: its least value, then its greatest.
    pub extremes: Range<usize>,
    pub switches: Range<usize>,
    /// Up to the limit; the slack follows.
    pub stream: Range<usize>,
    /// A whole number of pages.
    pub size: usize,
}

/// Whether an instruction that is not reached by a branch still has an edge counter.
pub fn has_entry_counter(step: &InstructionSummary) -> bool {
    step.is_entry || step.is_case
}

impl ProbeLayout {
    pub fn new(program: &Program, probes: &Probes) -> Self {
        let counters = match probes {
            Probes::Coverage | Probes::Path | Probes::Values => {
                let steps = program
                    .modules()
                    .iter()
                    .flat_map(|module| &module.code.instructions);
                2 * program.branches().len() + steps.filter(|step| has_entry_counter(step)).count()
            }
            Probes::Blocks => program.blocks().len(),
            Probes::Focus(_) => 2 * program.branches().len() + program.blocks().len(),
            _ => 0,
        };
        let sites = if matches!(probes, Probes::Values | Probes::Focus(_)) {
            program.sites().len()
        } else {
            0
        };
        let mut end = HEADER;
        let mut take = |size: usize| {
            let start = end;
            end += size.next_multiple_of(64);
            start..end
        };
        let (counters, reached, extremes) = (take(counters), take(sites), take(16 * sites));
        let switches = take(match probes {
            Probes::Force(switches) => SWITCH_SIZE * switches.0.len(),
            _ => 0,
        });
        let stream = take(if probes.streams() { STREAM } else { 0 });
        let slack = if probes.streams() { STREAM_SLACK } else { 0 };
        let size = (stream.end + slack).next_multiple_of(PAGE);
        Self {
            counters,
            reached,
            extremes,
            switches,
            stream,
            size,
        }
    }
}
