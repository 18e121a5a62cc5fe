//! Which code the analysed input and the passing inputs ran, kept for the check of a repair.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::detector::Detector;
use super::flags::Flags;
use super::outline::{Function, Outline, Symbol, edges_of};
use super::surroundings::Surroundings;
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::{EdgeMap, Probes};
use crate::failure::{Crash, FailureKind, Outcome};
use crate::methods::augment::search::neighbours;
use crate::program::Address;
use crate::session::CrashSummary;

/// With fewer passing inputs than this, more are made from the analysed one.
const FEW_INPUTS: usize = 16;
const NEIGHBOURS: usize = 400;
/// The most bytes of those that a record holds.
const NEIGHBOUR_BYTES: usize = 1 << 20;
/// How many inputs are kept for each line, to tell whether the results of its users have changed.
const WITNESSES: usize = 3;
/// Passing inputs get so much time, however long it took to start the program.
const LEAST_TIME: Duration = Duration::from_millis(100);
/// And each worker makes so many runs.
const LEAST_RUNS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub crash: CrashSummary,
    /// What stopped the program, if it did not die by itself.
    pub detector: Option<Detector>,
    /// How many of the user's innermost lines tell this crash from another at the same place.
    pub telling_lines: usize,
    pub flags: Flags,
    pub surroundings: Surroundings,
    /// The symbols on the crash's stack.
    pub stack: BTreeSet<String>,
    /// The names of the variables that the crash needs, but never their values.
    pub variables: Vec<String>,
    /// Those of them for which not just any value will do.
    pub values_needed: Vec<String>,
    /// The functions of the binary that the analysed input entered.
    pub symbols: Vec<Symbol>,
    /// The SHA-256 of each passing input that was run.
    pub inputs: Vec<String>,
    /// So many of the first of them exited with status 0.
    pub accepted: usize,
    /// Those of them that were made for this record, and are in no file.
    pub neighbours: Vec<Neighbour>,
    /// The functions that any input entered.
    pub functions: Vec<Function>,
}

#[derive(Serialize, Deserialize)]
pub struct Neighbour(#[serde(with = "hex")] pub Vec<u8>);

/// The passing inputs that took one edge.
#[derive(Default)]
struct Takers {
    count: u32,
    /// The first few, as indices into the record's inputs.
    first: Vec<u32>,
}

impl Record {
    /// `None` if `seed` does not crash the program.
    pub fn make(
        subject: &Subject,
        seed: &[u8],
        passing: &[&[u8]],
        reads_sources: bool,
        deadline: Deadline,
    ) -> Result<Option<Self>, Error> {
        let (program, edges) = (subject.program(), edges_of(subject));
        let mut executor = subject.executor(&Probes::Path)?;
        let Outcome::Crash(found) = executor.run(seed)? else {
            return Ok(None);
        };
        let crashing = edges.taken(executor.counters());
        drop(executor);
        // An executor stops unwinding at the place of a crash that is known.
        let crash = Some(subject.crash()).filter(|known| known.same_failure(&found));
        let mut record = Self::of_crash(subject, crash.unwrap_or(&found));
        let end = deadline.share(0.3).end(3 * LEAST_TIME);
        record.variables = subject.variables_needed(seed, end);
        record.values_needed = subject.values_needed(seed, &record.variables, end);

        let made = match passing.len() < FEW_INPUTS {
            true => neighbours(seed, NEIGHBOURS),
            false => Vec::new(),
        };
        let inputs: Vec<&[u8]> = (passing.iter().copied())
            .chain(made.iter().map(Vec::as_slice))
            .collect();
        let mut takers: BTreeMap<u32, Takers> = BTreeMap::new();
        let mut room = NEIGHBOUR_BYTES;
        for ((is_rejected, index), taken) in
            run_passing(subject, &edges, &inputs, deadline.share(0.5))?
        {
            let input = inputs[index];
            if index >= passing.len() {
                let is_new = taken.iter().any(|counter| !takers.contains_key(counter));
                if !is_new || input.len() > room {
                    continue;
                }
                room -= input.len();
                record.neighbours.push(Neighbour(input.to_vec()));
            }
            for counter in taken {
                let takers = takers.entry(counter).or_default();
                takers.count += 1;
                if takers.first.len() < WITNESSES {
                    takers.first.push(record.inputs.len() as u32);
                }
            }
            record.inputs.push(sha256(input));
            record.accepted += usize::from(!is_rejected);
        }

        let all = crashing.iter().chain(takers.keys()).copied().collect();
        let outline = Outline::new(program, &edges, &all, &HashSet::new(), reads_sources);
        record.symbols = outline.symbols_entered(crashing.iter().copied());
        record.functions = outline.functions.clone();
        for ((function, line), mask) in outline.masks(crashing) {
            record.functions[function].lines[line].crashing = mask;
        }
        for (counter, takers) in takers {
            for ((function, line), mask) in outline.masks([counter]) {
                let line = &mut record.functions[function].lines[line];
                let wanted = match (line.passing, mask & !line.passing) {
                    (0, _) => WITNESSES,
                    (_, added) => usize::from(added != 0),
                };
                line.witnesses.extend(takers.first.iter().take(wanted));
                line.witnesses.sort_unstable();
                line.witnesses.dedup();
                line.passing |= mask;
                line.runs = line.runs.max(takers.count);
            }
        }
        Ok(Some(record))
    }

    fn of_crash(subject: &Subject, crash: &Crash) -> Self {
        let program = subject.program();
        let frames = |frame: &Address| program.frames(*frame);
        let telling = crash
            .stack
            .iter()
            .take(crash.compared_frames)
            .flat_map(frames);
        let symbol = |frame: &Address| {
            let elf = &program.modules()[frame.module as usize].elf;
            elf.function_containing(frame.offset).map(str::to_owned)
        };
        let innermost = crash.stack.first();
        let called = || match crash.kind {
            FailureKind::ABRT => Detector::of_callee(program.callee(*innermost?)?),
            _ => None,
        };
        Self {
            crash: CrashSummary::new(crash, program),
            detector: Detector::of_kind(&crash.kind).or_else(called),
            telling_lines: telling.filter(|line| !line.in_system_header()).count(),
            stack: crash.stack.iter().filter_map(symbol).collect(),
            flags: Flags::of(program),
            surroundings: Surroundings::of(subject),
            ..Self::default()
        }
    }
}

/// The counters of each of `inputs` that passes, as far as there is time, by whether its exit
/// status is other than 0 and then by its index.
fn run_passing(
    subject: &Subject,
    edges: &EdgeMap<'_>,
    inputs: &[&[u8]],
    deadline: Deadline,
) -> Result<BTreeMap<(bool, usize), Vec<u32>>, Error> {
    // Each worker's time starts once its executor is ready, so the pool itself has no time limit.
    let pool = Pool::without_progress(inputs, deadline.with_time(None));
    let passed = Mutex::new(BTreeMap::new());
    let time = deadline.left().map(|left| left.max(LEAST_TIME));
    let work = |_, executor: &mut Executor<'_>| {
        let deadline = deadline.with_time(time);
        executor.set_deadline(deadline.end(3 * LEAST_TIME));
        let mut slowest = Duration::ZERO;
        for (run, (index, input)) in pool.take().enumerate() {
            if run >= LEAST_RUNS && deadline.has_passed() {
                break;
            }
            if let Outcome::Pass(status) = executor.run(input)? {
                // A neighbour may hang.
                slowest = slowest.max(executor.elapsed());
                executor.set_timeout(
                    (10 * slowest)
                        .max(LEAST_TIME)
                        .min(subject.generous_timeout()),
                );
                let taken = edges.taken(executor.counters());
                lock(&passed).insert((status != 0, index), taken);
            }
        }
        Ok(())
    };
    subject.on_workers(&Probes::Path, work)?;
    Ok(std::mem::take(&mut *lock(&passed)))
}
