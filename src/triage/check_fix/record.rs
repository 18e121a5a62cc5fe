//! Records which code the analysed input and the passing inputs run on the old build, and what its
//! crash depends on. `check-fix` compares the repaired build with this record.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::detector::Detector;
use super::environment::Environment;
use super::flags::CompilerFlags;
use super::outline::{BuildOutline, FunctionLines, SymbolHash, edges_of};
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::{EdgeMap, Probes};
use crate::failure::{Crash, FailureKind, Outcome};
use crate::methods::augment::search::neighbours;
use crate::program::Address;
use crate::session::CrashSummary;
use crate::triage::timeout::brief_timeout;

/// With fewer passing inputs than this, `NEIGHBOURS` mutants of the analysed input are tried too.
const FEW_INPUTS: usize = 16;
const NEIGHBOURS: usize = 400;
/// The limit on the total size of the mutants that a record holds.
const MAX_NEIGHBOUR_BYTES: usize = 1 << 20;
/// How many inputs are noted as witnesses that a line ran, to see later what became of them.
const WITNESSES: usize = 3;
/// The passing inputs get at least this long, even if starting the program used up the time.
const MIN_TIME: Duration = Duration::from_millis(100);
/// Each worker makes at least this many runs, even past the deadline.
const MIN_RUNS: usize = 8;

/// The `coverage` entry of a saved analysis's `behaviour.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CoverageRecord {
    pub crash: CrashSummary,
    /// The check that stopped the program, if it did not die by itself.
    pub detector: Option<Detector>,
    /// How many of the user's innermost lines distinguish this crash from others at its place.
    #[serde(rename = "telling_lines")]
    pub compared_lines: usize,
    pub flags: CompilerFlags,
    #[serde(rename = "surroundings")]
    pub environment: Environment,
    /// The symbols on the crash's stack.
    pub stack: BTreeSet<String>,
    /// The names of the environment variables that the crash needs, but never their values.
    pub variables: Vec<String>,
    /// The `variables` for which an arbitrary value will not do.
    pub values_needed: Vec<String>,
    /// The functions of the binary that the analysed input entered.
    pub symbols: Vec<SymbolHash>,
    /// The SHA-256 of each passing input that was run.
    pub inputs: Vec<String>,
    /// How many of `inputs` exited with status 0. Those come first.
    pub accepted: usize,
    /// The passing mutants of the analysed input, which are stored only in this record.
    pub neighbours: Vec<StoredInput>,
    /// The functions that any input entered.
    pub functions: Vec<FunctionLines>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredInput(#[serde(with = "hex")] pub Vec<u8>);

/// The passing inputs that took one edge.
#[derive(Default)]
struct EdgeInputs {
    count: u32,
    /// The first few, as indices into the record's inputs.
    first: Vec<u32>,
}

impl CoverageRecord {
    /// Runs the inputs and records their coverage. Returns `None` if `seed` does not crash.
    pub fn new(
        subject: &Subject,
        seed: &[u8],
        passing: &[&[u8]],
        reads_sources: bool,
        deadline: Deadline<'_>,
    ) -> Result<Option<Self>, Error> {
        let (program, edges) = (subject.program(), edges_of(subject));
        let mut executor = subject.executor(&Probes::Path)?;
        let Outcome::Crash(found) = executor.run(seed)? else {
            return Ok(None);
        };
        let crashing = edges.taken(executor.counters());
        drop(executor);
        // Prefer the subject's crash, since an executor stops unwinding at a known crash's place.
        let crash = Some(subject.crash()).filter(|known| known.same_failure(&found));
        let mut record = Self::from_crash(subject, crash.unwrap_or(&found));
        let end = deadline.share(0.3).end(3 * MIN_TIME);
        record.variables = subject.variables_needed(seed, end);
        record.values_needed = subject.values_needed(seed, &record.variables, end);

        let mutants = match passing.len() < FEW_INPUTS {
            true => neighbours(seed, NEIGHBOURS),
            false => Vec::new(),
        };
        let mut inputs = passing.to_vec();
        inputs.extend(mutants.iter().map(Vec::as_slice));
        // A mutant is kept only if it takes an edge that no input before it did.
        let mut by_edge: BTreeMap<u32, EdgeInputs> = BTreeMap::new();
        let mut room = MAX_NEIGHBOUR_BYTES;
        let passed = run_passing(subject, &edges, &inputs, deadline.share(0.5))?;
        for ((is_rejected, index), taken) in passed {
            let input = inputs[index];
            if index >= passing.len() {
                let is_new = taken.iter().any(|counter| !by_edge.contains_key(counter));
                if !is_new || input.len() > room {
                    continue;
                }
                room -= input.len();
                record.neighbours.push(StoredInput(input.to_vec()));
            }
            for counter in taken {
                let takers = by_edge.entry(counter).or_default();
                takers.count += 1;
                if takers.first.len() < WITNESSES {
                    takers.first.push(record.inputs.len() as u32);
                }
            }
            record.inputs.push(sha256(input));
            record.accepted += usize::from(!is_rejected);
        }

        let all = crashing.iter().chain(by_edge.keys()).copied().collect();
        let outline = BuildOutline::new(program, &edges, &all, &HashSet::new(), reads_sources);
        record.symbols = outline.symbols_entered(crashing.iter().copied());
        record.functions = outline.functions.clone();
        for ((function, line), mask) in outline.masks(crashing) {
            record.functions[function].lines[line].crashing = mask;
        }
        for (counter, takers) in by_edge {
            for ((function, line), mask) in outline.masks([counter]) {
                let line = &mut record.functions[function].lines[line];
                // A line gets a few witnesses at first, and one more for each edge that adds to it.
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

    fn from_crash(subject: &Subject, crash: &Crash) -> Self {
        let program = subject.program();
        let frames = |frame: &Address| program.frames(*frame);
        let compared = (crash.stack.iter().take(crash.compared_frames)).flat_map(frames);
        let symbol = |frame: &Address| {
            let elf = &program.modules()[frame.module as usize].elf;
            elf.function_containing(frame.offset).map(str::to_owned)
        };
        let innermost = crash.faulting_instruction();
        let called = || match crash.kind {
            FailureKind::ABRT => Detector::from_callee(program.callee(innermost?)?),
            _ => None,
        };
        Self {
            crash: CrashSummary::new(crash, program),
            detector: Detector::from_kind(&crash.kind).or_else(called),
            compared_lines: compared.filter(|line| !line.in_system_header()).count(),
            stack: crash.stack.iter().filter_map(symbol).collect(),
            flags: CompilerFlags::from_program(program),
            environment: Environment::capture(subject),
            ..Self::default()
        }
    }
}

/// Returns the counters of each of `inputs` that passes, as far as there is time. The key is
/// whether its exit status is nonzero and then its index, so that accepted inputs sort first.
fn run_passing(
    subject: &Subject,
    edges: &EdgeMap<'_>,
    inputs: &[&[u8]],
    deadline: Deadline<'_>,
) -> Result<BTreeMap<(bool, usize), Vec<u32>>, Error> {
    // Each worker's time starts once its executor is ready, so the pool itself has no time limit.
    let pool = Pool::without_progress(inputs, deadline.with_time(None));
    let passed = Mutex::new(BTreeMap::new());
    let time = deadline.left().map(|left| left.max(MIN_TIME));
    let work = |_, executor: &mut Executor<'_>| {
        let deadline = deadline.with_time(time);
        executor.set_deadline(deadline.end(3 * MIN_TIME));
        let mut slowest = Duration::ZERO;
        for (run, (index, input)) in pool.take().enumerate() {
            if run >= MIN_RUNS && deadline.has_passed() {
                break;
            }
            if let Outcome::Pass(status) = executor.run(input)? {
                // A mutant may hang, so fit the timeout to the runs so far.
                slowest = slowest.max(executor.elapsed());
                executor.set_timeout(brief_timeout(slowest, subject.generous_timeout()));
                let taken = edges.taken(executor.counters());
                lock(&passed).insert((status != 0, index), taken);
            }
        }
        Ok(())
    };
    subject.on_workers(&Probes::Path, work)?;
    Ok(std::mem::take(&mut *lock(&passed)))
}
