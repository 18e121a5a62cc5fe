//! The lines that a traced crash ran, and their blocks, branches and sites.

use std::collections::HashMap;
use std::ops::Range;

use crate::engine::exec::{Executor, Subject};
use crate::methods::extract::values::Pointers;
use crate::program::{Address, Program, SiteKind, SourceLine};
use crate::trace::Executed;

/// Values are recorded on so many lines, the nearest to the fault.
const LINES_IN_FOCUS: usize = 600;

/// What is watched in other runs: ids of the program's, each list ascending.
#[derive(Clone)]
pub struct Focus {
    pub blocks: Vec<u32>,
    pub branches: Vec<u32>,
    pub sites: Vec<u32>,
    /// The counter of the program's first block.
    first_block: usize,
    pointers: Vec<Range<u64>>,
}

/// A line that the traced crash ran. Its numbers are positions in the slice's and the focus's lists.
pub struct Line {
    pub source: SourceLine,
    pub executed: Vec<usize>,
    pub blocks: Vec<usize>,
    pub branches: Vec<usize>,
    pub sites: Vec<usize>,
}

/// Those of one line, in the order in which they first ran.
#[derive(Default)]
struct Ids {
    blocks: Vec<u32>,
    branches: Vec<u32>,
    sites: Vec<u32>,
}

impl Focus {
    /// Also gives the lines, the nearest to the fault first.
    pub fn on(subject: &Subject, executed: &[Executed]) -> (Self, Vec<Line>) {
        let program = subject.program();
        let mut groups = by_line(program, executed);
        let steps = |own: &[usize]| {
            let all = own.iter().flat_map(|&it| &executed[it].involvements);
            all.map(|it| it.steps).fold(f64::INFINITY, f64::min)
        };
        groups.sort_by(|a, b| steps(&a.1).total_cmp(&steps(&b.1)));

        let ids = groups.iter().enumerate().map(|(index, (_, own))| {
            let addresses = own.iter().map(|&it| executed[it].address);
            Ids::at(program, addresses, index < LINES_IN_FOCUS)
        });
        let ids: Vec<Ids> = ids.collect();
        let focus = Self {
            blocks: ascending(ids.iter().flat_map(|it| &it.blocks)),
            branches: ascending(ids.iter().flat_map(|it| &it.branches)),
            sites: ascending(ids.iter().flat_map(|it| &it.sites)),
            first_block: 2 * program.branches().len(),
            pointers: subject.pointer_ranges().to_vec(),
        };
        let lines = groups.into_iter().zip(ids);
        let lines = lines.map(|((source, executed), ids)| Line {
            source,
            executed,
            blocks: positions(&ids.blocks, &focus.blocks),
            branches: positions(&ids.branches, &focus.branches),
            sites: positions(&ids.sites, &focus.sites),
        });
        let lines = lines.collect();
        (focus, lines)
    }

    pub fn pointers(&self) -> Pointers<'_> {
        Pointers(&self.pointers)
    }

    /// Whether the last run entered the block with this id.
    pub fn entered(&self, run: &Executor<'_>, block: u32) -> bool {
        run.counters()[self.first_block + block as usize] != 0
    }
}

impl Ids {
    fn at(program: &Program, addresses: impl Iterator<Item = Address>, with_values: bool) -> Self {
        let mut ids = Self::default();
        let is_value = |&id: &usize| program.sites()[id].kind != SiteKind::Flags;
        for address in addresses {
            ids.blocks.extend(block_of(program, address));
            let branch = program.branches().binary_search(&address);
            ids.branches.extend(branch.map(|id| id as u32));
            if with_values {
                let sites = sites_of(program, address).filter(is_value);
                ids.sites.extend(sites.map(|id| id as u32));
            }
        }
        ids.blocks.dedup();
        ids
    }
}

fn ascending<'a>(ids: impl Iterator<Item = &'a u32>) -> Vec<u32> {
    let mut all: Vec<u32> = ids.copied().collect();
    all.sort_unstable();
    all.dedup();
    all
}

fn positions(ids: &[u32], among: &[u32]) -> Vec<usize> {
    let position = |id: &u32| among.partition_point(|other| other < id);
    ids.iter().map(position).collect()
}

/// In the order in which the lines first ran.
fn by_line(program: &Program, executed: &[Executed]) -> Vec<(SourceLine, Vec<usize>)> {
    let mut positions: HashMap<SourceLine, usize> = HashMap::new();
    let mut groups: Vec<(SourceLine, Vec<usize>)> = Vec::new();
    for (index, instruction) in executed.iter().enumerate() {
        if let Some(line) = program.line(instruction.address) {
            let position = *positions.entry(line.clone()).or_insert(groups.len());
            groups.extend((position == groups.len()).then(|| (line, Vec::new())));
            groups[position].1.push(index);
        }
    }
    groups
}

/// Blocks that follow a sanitizer's checks can lie between the instructions of an earlier one.
fn block_of(program: &Program, address: Address) -> Option<u32> {
    const MOST_BETWEEN: usize = 64;
    let blocks = program.blocks();
    let after = blocks.partition_point(|block| block.instructions[0] <= address);
    let mut earlier = (0..after).rev().take(MOST_BETWEEN);
    let found = earlier.find(|&id| blocks[id].instructions.contains(&address));
    found.map(|id| id as u32)
}

fn sites_of(program: &Program, address: Address) -> Range<usize> {
    let sites = program.sites();
    sites.partition_point(|it| it.address < address)
        ..sites.partition_point(|it| it.address <= address)
}
