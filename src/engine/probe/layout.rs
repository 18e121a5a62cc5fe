//! The layout of the probes' data: the memory, shared between the program and rcabench, in which
//! probes record what they see.

use std::ops::Range;

use super::{Probes, SWITCH_SIZE};
use crate::program::{InstructionSummary, Program};

pub const PAGE: usize = 4096;

/// The offset of the stream's next free address.
pub const CURSOR_OFFSET: usize = 0;
/// The offset of the address at which the stream must be flushed.
pub const LIMIT_OFFSET: usize = 8;
/// The offset of the hash of the branches so far.
pub const PATH_HASH_OFFSET: usize = 16;
/// The offset of a word that no probe writes, so that a change shows a stray write by the program.
pub const GUARD_OFFSET: usize = 24;
/// The offset of a word in which a probe keeps an argument until the call has returned.
pub const ARGUMENT_OFFSET: usize = 32;
/// The offset of the number of rounds of loops and recursions that a run may still make.
pub const ROUNDS_OFFSET: usize = 40;
const HEADER_BYTES: usize = 64;

/// The stream's size, which is small enough to be read back from the processor's cache.
const STREAM_BYTES: usize = 512 << 10;
/// The room past the limit. Every thread writes its record before it checks the limit.
const SLACK_BYTES: usize = 64 << 10;

/// The parts of the probes' data, as ranges of offsets that start at multiples of 64.
#[derive(Clone, Debug)]
pub struct ProbeLayout {
    pub counters: Range<usize>,
    /// A byte for each site, which is set when the site is reached.
    pub reached: Range<usize>,
    /// Sixteen bytes for each site: its minimum value, then its maximum.
    pub extremes: Range<usize>,
    pub switches: Range<usize>,
    /// Eight bytes for each merged site: the index of the latest way to it, plus 1.
    pub ways: Range<usize>,
    /// The stream up to its limit. The slack follows.
    pub stream: Range<usize>,
    /// The total size, which is a whole number of pages.
    pub size: usize,
}

/// Returns whether an instruction needs its own counter, since a call or indirect jump leads to it.
pub fn has_entry_counter(summary: &InstructionSummary) -> bool {
    summary.is_entry || summary.is_case
}

impl ProbeLayout {
    pub fn new(program: &Program, probes: &Probes) -> Self {
        let counters = match probes {
            Probes::Coverage | Probes::Path | Probes::Values => {
                let summaries = program.modules().iter().flat_map(|module| &*module.code);
                let entries = summaries.filter(|summary| has_entry_counter(summary));
                2 * program.branches().len() + entries.count()
            }
            Probes::Blocks => program.blocks().len(),
            Probes::Focus(_) => 2 * program.branches().len() + program.blocks().len(),
            _ => 0,
        };
        let sites = match probes {
            Probes::Values | Probes::Focus(_) => program.sites().len(),
            _ => 0,
        };
        let mut end = HEADER_BYTES;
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
        let ways = take(8 * program.merged_sites().len());
        let stream = take(if probes.streams() { STREAM_BYTES } else { 0 });
        let slack = if probes.streams() { SLACK_BYTES } else { 0 };
        let size = (stream.end + slack).next_multiple_of(PAGE);
        Self {
            counters,
            reached,
            extremes,
            switches,
            ways,
            stream,
            size,
        }
    }
}
