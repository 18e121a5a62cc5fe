//! Instruments a program without rebuilding it, by making copies of its functions with inline
//! probes. This module only produces the bytes; `exec` maps them into the process.
//!
//! Each function is copied whole, with its jumps and calls retargeted, and its original entry is
//! patched to jump to the copy. The original bodies stay in place, so code that is missed still
//! runs, without probes.

#[macro_use]
mod assembler;
mod edge_map;
mod flow;
mod flow_reader;
mod force;
mod hooks;
mod indirect;
mod layout;
mod outputs;
mod patches;
mod placer;
mod reach;
mod record;
mod rewrite;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use edge_map::EdgeMap;
pub use flow::{Recorded, returns_string, undecorated};
pub use flow_reader::{FlowReader, FlowVisitor, Operation, count_instructions};
pub use force::{SWITCH_SIZE, SwitchSetting, Switches};
pub use layout::{GUARD_OFFSET, PATH_HASH_OFFSET, ProbeLayout, ROUNDS_OFFSET};
pub use outputs::{InstructionOutput, outputs};
pub use reach::covered_functions_and_callees;
pub use record::extend_path_hash;
pub use rewrite::{Image, rewrite};

/// What the runs of an executor record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probes {
    /// A counter for each edge, which wraps at 256. Branch `b` has counter `2b` for falling through
    /// and `2b + 1` for jumping. The counters of function entries and switch cases follow.
    Coverage,
    /// The counters of `Coverage`, but only 0 or 1, and a hash of the sequence of branches.
    Path,
    /// A counter for each block, which is 1 if the block was entered.
    Blocks,
    /// The counters of `Path`, and the minimum and maximum value of every site that is reached.
    Values,
    /// The values of these sites alone, with the counters of branches and then those of `Blocks`.
    /// The start-up that all runs share is left out, as it would hide what the input does.
    Focus(Arc<BTreeSet<u32>>),
    /// Switches that change what a run does. Nothing is recorded.
    Force(Arc<Switches>),
    /// A stream with one word for each conditional branch executed: the number of its counter.
    BranchTrace,
    /// A stream with one word for each block entered: its id.
    BlockTrace,
    /// A stream of blocks and of the addresses that they use; see [`FlowReader`].
    Flow,
    /// The stream of `Flow`, with the values that the instructions produce.
    FlowWithValues,
    /// A stream for chosen sites and branches; see [`WatchList::decode`].
    Watch(Arc<WatchList>),
}

impl Probes {
    /// Returns whether the probes write a stream of records, and not only counters and bounds.
    pub fn streams(&self) -> bool {
        use Probes::{BlockTrace, BranchTrace, Flow, FlowWithValues, Watch};
        matches!(
            self,
            BranchTrace | BlockTrace | Flow | FlowWithValues | Watch(_)
        )
    }
}

/// The ids of the sites and branches whose executions [`Probes::Watch`] reports.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct WatchList {
    pub sites: BTreeSet<u32>,
    pub branches: BTreeSet<u32>,
}

/// One execution of a watched site or branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    Value { site: u32, value: u64 },
    Edge { branch: u32, taken: bool },
}

impl WatchList {
    /// This bit marks a record as an edge's counter. Any other is a site's id, then its value.
    const EDGE: u32 = 1 << 31;

    /// Decodes a piece of the stream, which always holds whole records.
    pub fn decode(words: &[u32]) -> impl Iterator<Item = WatchEvent> {
        let mut words = words.iter().copied();
        std::iter::from_fn(move || {
            let first = words.next()?;
            if first & Self::EDGE != 0 {
                let (branch, taken) = ((first & !Self::EDGE) / 2, first % 2 == 1);
                return Some(WatchEvent::Edge { branch, taken });
            }
            let value = u64::from(words.next()?) | u64::from(words.next()?) << 32;
            Some(WatchEvent::Value { site: first, value })
        })
    }
}
