//! The lines of one traced crash, and the probes that watch them in other runs.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::observations::{Focus, Observations};
use super::score::Leader;
use super::trace::{self, Executed, Slice, Untraced};
use crate::exec::{Error, Executor, Subject};
use crate::extract::values::Pointers;
use crate::probe::Probes;
use crate::program::{Address, Program, SiteKind, SourceLine};
use crate::progress;

/// Values are recorded on so many lines, the nearest to the fault.
const LINES_IN_FOCUS: usize = 600;

pub struct Inquiry<'a> {
    pub(super) subject: &'a Subject,
    pub(super) slice: Slice,
    /// The nearest to the fault first.
    pub(super) lines: Vec<Line>,
    pub(super) focus: Focus,
}

/// A line that the traced crash ran. Its numbers are positions in the slice's and the focus's lists.
pub struct Line {
    pub source: SourceLine,
    pub executed: Vec<usize>,
    pub blocks: Vec<usize>,
    pub branches: Vec<usize>,
    pub sites: Vec<usize>,
}

/// What one run did on a leader's line.
pub struct Sighting {
    pub reached: bool,
    /// Whether the leader's condition held.
    pub holds: bool,
    /// The least and greatest value of the condition's site, each with a key of its own.
    pub values: Vec<(u32, u64)>,
}

impl<'a> Inquiry<'a> {
    /// Traces the seed within `deadline`, unless an earlier inquiry has handed its trace on.
    pub fn open(
        subject: &'a Subject,
        deadline: Option<Instant>,
    ) -> Result<Result<Self, Untraced>, Error> {
        let slice = match subject.take_handed_on() {
            Some(slice) => slice,
            None => trace::follow(subject, deadline)?,
        };
        Ok(slice.map(|slice| Self::of(subject, slice)))
    }

    /// Saves the next inquiry the seconds that tracing takes, or the finding that it fails.
    pub fn hand_on(subject: &Subject, inquiry: Result<Self, Untraced>) {
        subject.hand_on(inquiry.map(|it| it.slice));
    }

    fn of(subject: &'a Subject, slice: Slice) -> Self {
        let program = subject.program();
        let mut groups = by_line(program, &slice.executed);
        let steps = |executed: &[usize]| {
            let all = executed
                .iter()
                .flat_map(|&it| &slice.executed[it].involvements);
            all.map(|it| it.steps).fold(f64::INFINITY, f64::min)
        };
        groups.sort_by(|a, b| steps(&a.1).total_cmp(&steps(&b.1)));

        let ids = |(index, (_, executed)): (usize, &(SourceLine, Vec<usize>))| {
            let mut ids: [Vec<u32>; 3] = Default::default();
            for address in executed.iter().map(|&it| slice.executed[it].address) {
                ids[0].extend(block_of(program, address));
                ids[1].extend(
                    program
                        .branches()
                        .binary_search(&address)
                        .map(|it| it as u32),
                );
                if index < LINES_IN_FOCUS {
                    let is_value = |&id: &usize| program.sites()[id].kind != SiteKind::Flags;
                    ids[2].extend(
                        sites_of(program, address)
                            .filter(is_value)
                            .map(|it| it as u32),
                    );
                }
            }
            ids[0].dedup();
            ids
        };
        let ids: Vec<[Vec<u32>; 3]> = groups.iter().enumerate().map(ids).collect();
        let all = [0, 1, 2].map(|kind| {
            let mut all: Vec<u32> = ids.iter().flat_map(|it| &it[kind]).copied().collect();
            all.sort_unstable();
            all.dedup();
            all
        });
        let lines = groups
            .into_iter()
            .zip(&ids)
            .map(|((source, executed), ids)| {
                let [blocks, branches, sites] = [0, 1, 2].map(|kind| {
                    let position = |id: &u32| all[kind].partition_point(|other| other < id);
                    ids[kind].iter().map(position).collect()
                });
                Line {
                    source,
                    executed,
                    blocks,
                    branches,
                    sites,
                }
            });
        let lines = lines.collect();
        let [blocks, branches, sites] = all;
        let focus = Focus {
            sites,
            branches,
            blocks,
            first_block: 2 * program.branches().len(),
            pointers: subject.pointer_ranges().to_vec(),
        };
        Self {
            subject,
            slice,
            lines,
            focus,
        }
    }

    pub fn probes(&self) -> Probes {
        Probes::Focus(Arc::new(self.focus.sites.iter().copied().collect()))
    }

    pub fn no_observations(&self) -> Observations {
        Observations::new(&self.focus)
    }

    /// Tells the user of the first ranking, which rests on the one run.
    pub fn announce(&self) {
        let leaders = self.leaders(&self.no_observations());
        let name = |leader: &Leader| super::wording::place(&self.lines[leader.id].source);
        let first: Vec<String> = leaders.iter().take(3).map(name).collect();
        progress::detail(&format!(
            "first suspects, from one run: {}",
            first.join(", ")
        ));
    }

    /// Looks at the last run of an executor that has these probes.
    pub fn sight(&self, leader: &Leader, run: &Executor<'_>) -> Sighting {
        let entered = |&block: &usize| {
            run.counters()[self.focus.first_block + self.focus.blocks[block] as usize] != 0
        };
        let reached = self.lines[leader.id].blocks.iter().any(entered);
        let pointers = Pointers(&self.focus.pointers);
        let predicate = leader.finding.map(|(predicate, _)| predicate);
        let seen = predicate.and_then(|it| it.extremes(run, pointers));
        let keyed = seen.map(|it| [(2 * it.site, it.min), (2 * it.site + 1, it.max)]);
        Sighting {
            reached,
            holds: predicate.map_or(reached, |it| it.holds(run, pointers)),
            values: keyed.into_iter().flatten().collect(),
        }
    }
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
