//! Copies of the program's functions with inline probes. Facts in, bytes out.

use std::sync::Arc;

/// What the runs of an executor record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probes {
    /// Edge counters, which wrap at 256. Branch `b` has counter `2b` for falling through and
    /// `2b + 1` for jumping; function entries and switch cases follow.
    Coverage,
    /// As `Coverage`, but a counter is 1 if its edge was taken at all; and a hash of the whole
    /// sequence of edges.
    Path,
    /// One counter a block, 1 if it was entered.
    Blocks,
    /// The counters of `Path`, and the least and greatest value of every site reached.
    Values,
    /// A stream with one word for each conditional branch executed: the number of its counter.
    BranchTrace,
    /// A stream with one word for each block entered: its id.
    BlockTrace,
    /// A stream for chosen sites and branches; see [`Watched::decode`].
    Watch(Arc<Watched>),
}

/// The ids whose executions [`Probes::Watch`] reports.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Watched {
    pub sites: std::collections::BTreeSet<u32>,
    pub branches: std::collections::BTreeSet<u32>,
}

/// One execution of something watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    Value { site: u32, value: u64 },
    Edge { branch: u32, taken: bool },
}

impl Watched {
    /// Reads a piece of the stream. Pieces hold whole records.
    pub fn decode(words: &[u32]) -> impl Iterator<Item = Sighting> {
        std::iter::empty()
    }
}
