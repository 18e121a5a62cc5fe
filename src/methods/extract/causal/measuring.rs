//! Measures the lines of a traced crash: what its one run shows of each, and what other runs did.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::features::{Cue, Features, FunctionFeatures, LineFeatures};
use super::statistics::{LineCounts, LineStatistics};
use super::traced::TracedCrash;
use crate::diagnosis::{DiagnosisKind, Share};
use crate::engine::exec::Executor;
use crate::methods::corpus::Label;
use crate::program::SourceLine;

/// A passing run is near the fault if it reaches this share of so many of the nearest lines.
const NEAR_LINES: usize = 40;
const NEAR_SHARE: f64 = 0.8;

/// All that has been seen of a crash's lines.
pub struct Observations<'a> {
    pub all: LineStatistics<'a>,
    /// The same without the passing runs that never came near the fault, which differ from the
    /// crashes in every condition alike.
    near: LineStatistics<'a>,
    cues: Vec<BTreeSet<Cue>>,
    callee_callers: HashMap<usize, u32>,
    /// The lines of each function, in the order of the source.
    functions: Vec<Vec<usize>>,
}

/// What runs have added to [`Observations`]: to those of all runs, and to those of the near ones.
pub struct RunCounts([LineCounts; 2]);

impl<'a> Observations<'a> {
    pub fn new(crash: &'a TracedCrash<'a>) -> Self {
        let sources = || crash.lines.iter().map(|line| &line.source).zip(0..);
        let mut functions: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (source, line) in BTreeSet::from_iter(sources()) {
            functions
                .entry((&source.file, &source.function))
                .or_default()
                .push(line);
        }
        let (functions, indices) = (Vec::from_iter(functions.into_values()), sources().collect());
        Self {
            all: LineStatistics::new(crash),
            near: LineStatistics::new(crash),
            cues: find_cues(crash, &indices, &functions),
            callee_callers: count_callee_callers(crash, &indices),
            functions,
        }
    }

    pub fn into_counts(self) -> RunCounts {
        RunCounts([self.all, self.near].map(LineStatistics::into_counts))
    }

    /// Takes over what earlier observations of the same crash have counted.
    pub fn with_counts(self, RunCounts(counts): RunCounts) -> Self {
        let [all, near] = counts.map(|counts| LineStatistics::from_counts(self.all.crash, counts));
        Self { all, near, ..self }
    }

    /// Adds the last run of an executor that has the crash's probes.
    pub fn add(&mut self, label: Label, run: &Executor<'_>) {
        let crash = self.all.crash;
        let (nearest, entered) = (
            &crash.lines[..crash.lines.len().min(NEAR_LINES)],
            crash.block_counters(run),
        );
        let reached = nearest
            .iter()
            .filter(|line| line.blocks.iter().any(|&id| entered[id as usize] != 0));
        if label == Label::Crash || reached.count() as f64 >= NEAR_SHARE * nearest.len() as f64 {
            self.near.add(label, run);
        }
        self.all.add(label, run);
    }

    /// Measures every line. Forcing adds its runs later.
    pub fn features(&self) -> Features {
        let crash = self.all.crash;
        let mut measured = BTreeMap::new();
        for (id, lines) in self.functions.iter().enumerate() {
            let entered = self.all.reached(lines[0]);
            for &line in lines {
                let callers = crash.first_instruction(line).callers;
                let features = LineFeatures {
                    distance: crash.nearest_path(line).map(|(_, path)| path.steps),
                    cues: self.cues[line].clone(),
                    function: FunctionFeatures {
                        id,
                        lines: lines.len(),
                        callers,
                        entered,
                    },
                    callee_callers: self.callee_callers.get(&line).copied(),
                    reached: self.all.reached(line),
                    held: self.all.held(line),
                    held_near: self.near.held(line),
                    is_chosen_for_forcing: false,
                    forced_runs: Vec::new(),
                };
                measured.insert(line, features);
            }
        }
        let kind = crash
            .analysis
            .diagnosis
            .as_ref()
            .map(|diagnosis| diagnosis.kind);
        Features {
            runs: self.all.runs,
            near_passing: self.near.runs.passing,
            is_bad_operand: matches!(
                kind,
                Some(
                    DiagnosisKind::NullPointer
                        | DiagnosisKind::DivisionByZero
                        | DiagnosisKind::IntegerOverflow
                        | DiagnosisKind::UndefinedBehaviour
                )
            ),
            is_wrong_result: crash.subject.crash().kind.breaks_rule()
                && !crash.subject.command().has_no_input,
            lines: measured.into_values().collect(),
            sources: Vec::from_iter(crash.lines.iter().map(|line| line.source.clone())),
        }
    }
}

fn find_cues(
    crash: &TracedCrash<'_>,
    indices: &HashMap<&SourceLine, usize>,
    functions: &[Vec<usize>],
) -> Vec<BTreeSet<Cue>> {
    let mut shares = vec![BTreeSet::new(); crash.lines.len()];
    for &(address, share) in BTreeSet::from_iter(&crash.analysis.involved) {
        if let Some(&line) = crash.line_at(address).and_then(|line| indices.get(&line)) {
            shares[line].insert(share);
        }
    }
    let kind = crash
        .analysis
        .diagnosis
        .as_ref()
        .map(|diagnosis| diagnosis.kind);
    let mut cues = vec![BTreeSet::new(); crash.lines.len()];
    for lines in functions {
        for (position, &line) in lines.iter().enumerate() {
            let before = position
                .checked_sub(1)
                .map(|position| &shares[lines[position]]);
            let after = lines.get(position + 1).map(|&next| &shares[next]);
            let fails = crash.subject.crash().place.as_ref() == Some(&crash.lines[line].source);
            let found = [
                (Cue::Fails, fails),
                (
                    Cue::FailedCheck,
                    fails && kind == Some(DiagnosisKind::FailedAssertion),
                ),
                (Cue::Involved, !shares[line].is_empty()),
                (Cue::Releases, shares[line].contains(&Share::Releases)),
                (Cue::Leaves, shares[line].contains(&Share::Leaves)),
                (
                    Cue::BeforeKeyLine,
                    after.is_some_and(|shares| {
                        shares.contains(&Share::Key) || shares.contains(&Share::Receives)
                    }),
                ),
                (
                    Cue::AfterReceiving,
                    before.is_some_and(|shares| shares.contains(&Share::Receives)),
                ),
                (
                    Cue::RanOnce,
                    crash
                        .instructions(line)
                        .all(|instruction| instruction.nearest.is_only),
                ),
            ];
            cues[line].extend(
                found
                    .into_iter()
                    .filter_map(|(cue, holds)| holds.then_some(cue)),
            );
        }
    }
    cues
}

/// Returns, for each call on the crash's stack, the number of places that called its callee.
fn count_callee_callers(
    crash: &TracedCrash<'_>,
    indices: &HashMap<&SourceLine, usize>,
) -> HashMap<usize, u32> {
    let stack = crash.subject.crash().lines(crash.subject.program());
    let stack = Vec::from_iter(stack.filter_map(|line| indices.get(&line).copied()));
    // Of a line that recurs, the innermost call counts, and so it is inserted last.
    let calls = stack.windows(2).rev().filter(|pair| pair[1] != stack[0]);
    calls
        .map(|pair| (pair[1], crash.first_instruction(pair[0]).callers))
        .collect()
}
