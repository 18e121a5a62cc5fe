//! Copies of the program's functions with inline probes. Facts in, bytes out.
//!
//! Each function is copied whole, with its jumps and calls retargeted, and its original entry is
//! patched to jump to the copy. Original bodies stay in place, so what is missed runs unprobed.

mod assembler;
mod edge_map;
mod flow;
mod force;
mod hooks;
mod indirect;
mod layout;
mod patches;
mod placer;
mod reach;
mod record;
mod rewrite;
mod walker;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use edge_map::EdgeMap;
pub use flow::{Recorded, undecorated};
pub use force::{SWITCH_SIZE, SwitchSetting, Switches};
pub use layout::{GUARD_OFFSET, PATH_HASH_OFFSET, ProbeLayout};
pub use reach::covered_functions_and_callees;
pub use record::extend_path_hash;
pub use rewrite::{Image, rewrite};
pub use walker::{Follower, Operation, Walker};

/// What the runs of an executor record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probes {
    /// Edge counters, which wrap at 256. Branch `b` has counter `2b` for falling through and
    /// `2b + 1` for jumping; function entries and switch cases follow.
    Coverage,
    /// As `Coverage`, but a counter is 1 if its edge was taken at all; and a hash of the whole
    /// sequence of branches.
    Path,
    /// One counter a block, 1 if it was entered.
    Blocks,
    /// The counters of `Path`, and the least and greatest value of every site reached.
    Values,
    /// As `Values`, for these sites alone. After the branches' counters come those of `Blocks`.
    /// The start-up that all runs share is left out, as it would hide what the input does.
    Focus(Arc<BTreeSet<u32>>),
    /// No record, but switches that change what a run does.
    Force(Arc<Switches>),
    /// A stream with one word for each conditional branch executed: the number of its counter.
    BranchTrace,
    /// A stream with one word for each block entered: its id.
    BlockTrace,
    /// A stream of blocks and of the addresses that they use; see [`Walker`].
    Flow,
    /// A stream for chosen sites and branches; see [`WatchList::decode`].
    Watch(Arc<WatchList>),
}

impl Probes {
    pub fn streams(&self) -> bool {
        matches!(
            self,
            Self::BranchTrace | Self::BlockTrace | Self::Flow | Self::Watch(_)
        )
    }
}

/// The ids whose executions [`Probes::Watch`] reports.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct WatchList {
    pub sites: BTreeSet<u32>,
    pub branches: BTreeSet<u32>,
}

/// One execution of something watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    Value { site: u32, value: u64 },
    Edge { branch: u32, taken: bool },
}

impl WatchList {
    /// Marks a record as an edge's counter. Any other is a site's id and two words of value.
    const EDGE: u32 = 1 << 31;

    /// Reads a piece of the stream. Pieces hold whole records.
    pub fn decode(words: &[u32]) -> impl Iterator<Item = WatchEvent> {
        let mut words = words.iter().copied();
        std::iter::from_fn(move || {
            let first = words.next()?;
            if first & Self::EDGE != 0 {
                return Some(WatchEvent::Edge {
                    branch: (first & !Self::EDGE) / 2,
                    taken: first % 2 == 1,
                });
            }
            let value = u64::from(words.next()?) | u64::from(words.next()?) << 32;
            Some(WatchEvent::Value { site: first, value })
        })
    }
}
