//! Measures which source lines have code, and which of them a crashing input executes.

use std::collections::BTreeMap;

use crate::engine::exec::{self, Subject};
use crate::engine::probe::Probes;
use crate::program::SourceLine;

/// Every line that has code, and whether it was executed.
pub type LineCoverage = BTreeMap<SourceLine, bool>;

/// Runs the seed. A block that it enters counts as executed to its end, even the one that crashed.
pub fn measure(subject: &Subject) -> Result<LineCoverage, exec::Error> {
    let mut executor = subject.executor(&Probes::Blocks)?;
    executor.run(subject.seed())?;
    let program = subject.program();
    let mut coverage = LineCoverage::new();
    for (block, &entered) in program.blocks().iter().zip(executor.counters()) {
        for &address in &block.instructions {
            for line in program.frames(address) {
                *coverage.entry(line).or_default() |= entered != 0;
            }
        }
    }
    Ok(coverage)
}
