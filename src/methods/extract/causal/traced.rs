//! The backward slice of a traced crash (what the fault depends on), grouped by source line.
//!
//! It says which blocks, branches and values to watch in other runs. Contrast and Causal both
//! start from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::Handover;
use crate::diagnosis::SeedAnalysis;
use crate::engine::exec::{Executor, Subject};
use crate::engine::probe::Probes;
use crate::program::{Address, Program, SiteKind, SourceLine};
use crate::trace::{Part, PathToFault, SliceError, SlicedInstruction};

/// Values are recorded only on this many lines, the nearest to the fault.
const LINES_WITH_VALUES: usize = 600;

/// The seed's crash with the lines that it executed.
pub struct TracedCrash<'a> {
    pub subject: &'a Subject,
    pub analysis: SeedAnalysis,
    /// The lines, nearest to the fault first. Features and scores refer to them by index.
    pub lines: Vec<TracedLine>,
}

/// A line that the crashing run executed. Its lists are in the order of first execution.
pub struct TracedLine {
    pub source: SourceLine,
    /// The indices of the line's instructions in the slice.
    executed: Vec<usize>,
    /// The program's ids of the line's blocks, branches and value sites.
    pub blocks: Vec<u32>,
    pub branches: Vec<u32>,
    pub sites: Vec<u32>,
}

impl<'a> TracedCrash<'a> {
    /// Takes the seed's analysis from `handover`, or else traces the seed within `deadline`.
    pub fn open(
        subject: &'a Subject,
        handover: Option<&Handover>,
        deadline: Option<Instant>,
    ) -> Result<Self, SliceError> {
        let made = handover.and_then(Handover::take_analysis);
        let analysis = made.unwrap_or_else(|| SeedAnalysis::new(subject, deadline))?;
        let slice = &analysis.slice;
        let mut lines = group_by_line(subject, &slice.instructions);
        lines.retain(|line| subject.options().ranked_paths.keeps(&line.source.file));
        let distance = |line: &TracedLine| {
            let paths = (line.executed.iter()).flat_map(|&index| &slice.instructions[index].paths);
            paths.fold(f64::INFINITY, |min, path| min.min(path.steps))
        };
        lines.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        for line in lines.iter_mut().skip(LINES_WITH_VALUES) {
            line.sites.clear();
        }
        Ok(Self {
            subject,
            analysis,
            lines,
        })
    }

    /// Returns the line that an instruction has in this crash.
    pub fn line_at(&self, address: Address) -> Option<SourceLine> {
        self.subject
            .crash()
            .line_of(self.subject.program(), address)
    }

    /// Returns the probes that record all branches and blocks, and the lines' values.
    pub fn probes(&self) -> Probes {
        let sites = self.lines.iter().flat_map(|line| &line.sites);
        Probes::Focus(Arc::new(sites.copied().collect()))
    }

    /// Returns each block's counter, by its id, from the last run under these probes.
    pub fn block_counters<'r>(&self, run: &'r Executor<'_>) -> &'r [u8] {
        // The blocks' counters come after the two of each branch.
        &run.counters()[2 * self.subject.program().branches().len()..]
    }

    pub fn instructions(&self, line: usize) -> impl Iterator<Item = &SlicedInstruction> {
        (self.lines[line].executed.iter()).map(|&index| &self.analysis.slice.instructions[index])
    }

    pub fn first_instruction(&self, line: usize) -> &SlicedInstruction {
        &self.analysis.slice.instructions[self.lines[line].executed[0]]
    }

    /// Returns the instruction of a line that is nearest to the fault, with its path there.
    pub fn nearest_path(&self, line: usize) -> Option<(Address, &PathToFault)> {
        let paths = self.instructions(line).flat_map(|instruction| {
            // A function's opening line only receives its arguments, and so plays no part.
            let plays_part =
                |path: &&PathToFault| !instruction.is_opening || path.part == Part::Faults;
            (instruction.paths.iter().filter(plays_part)).map(|path| (instruction.address, path))
        });
        // A release is also a call, and says more.
        let order = |path: &PathToFault| (path.part != Part::Releases, path.part);
        paths.min_by(|(_, a), (_, b)| a.steps.total_cmp(&b.steps).then(order(a).cmp(&order(b))))
    }
}

/// Groups instructions by their line, in the order in which the lines first ran.
fn group_by_line(subject: &Subject, executed: &[SlicedInstruction]) -> Vec<TracedLine> {
    let program = subject.program();
    let mut positions = HashMap::new();
    let mut lines = Vec::new();
    for (index, &SlicedInstruction { address, .. }) in executed.iter().enumerate() {
        let Some(source) = subject.crash().line_of(program, address) else {
            continue;
        };
        let position = *positions.entry(source.clone()).or_insert_with(|| {
            lines.push(TracedLine {
                source,
                executed: Vec::new(),
                blocks: Vec::new(),
                branches: Vec::new(),
                sites: Vec::new(),
            });
            lines.len() - 1
        });
        let line = &mut lines[position];
        line.executed.push(index);
        line.blocks.extend(find_block(program, address));
        line.blocks.dedup();
        let branch = program.branches().binary_search(&address);
        line.branches.extend(branch.map(|id| id as u32));
        let sites = program.sites();
        let first = sites.partition_point(|site| site.address < address);
        let here = (first..sites.len()).take_while(|&id| sites[id].address == address);
        let values = here.filter(|&id| sites[id].kind != SiteKind::Flags);
        line.sites.extend(values.map(|id| id as u32));
    }
    lines
}

/// Returns the id of the block that holds an instruction. It need not be the last block to start
/// before it, because blocks that follow a sanitizer's checks can lie inside an earlier block.
fn find_block(program: &Program, address: Address) -> Option<u32> {
    const MAX_BLOCKS_SEARCHED: usize = 64;
    let blocks = program.blocks();
    let after = blocks.partition_point(|block| block.instructions[0] <= address);
    let mut earlier = (0..after).rev().take(MAX_BLOCKS_SEARCHED);
    let found = earlier.find(|&id| blocks[id].instructions.contains(&address));
    found.map(|id| id as u32)
}
