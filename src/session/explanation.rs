//! The answer to one crash, in the form that its JSON has and every other format draws on.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::warnings;
use crate::engine::exec::Subject;
use crate::failure::{self, FailureKind};
use crate::methods::augment;
use crate::methods::corpus::{Corpus, Label};
use crate::methods::rank::evidence::Evidence;
use crate::methods::rank::{Metrics, Ranking, Suspect};
use crate::program::{Address, Program, SourceLine};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Explanation {
    schema: u32,
    pub crash: Crash,
    /// The whole ranking, one entry a source line.
    pub locations: Vec<Location>,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// How the ranking fares against known root causes, if any were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truth: Option<Metrics>,
    pub methods: Methods,
    pub stats: Stats,
    pub interrupted: bool,
    /// Reasons to trust the ranking less, each with the next step.
    pub warnings: Vec<String>,
}

/// The place is absent when no frame lies in the user's code.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub kind: FailureKind,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub function: Option<Arc<str>>,
    /// Innermost first, inlined calls included.
    pub stack: Vec<SourceLine>,
    /// The share of fresh runs in which the input gave this crash, if that was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reproduction_rate: Option<f64>,
    /// For formats that cannot show a crash without a line: the last line known to have run.
    #[serde(skip)]
    pub nearest_line: Option<SourceLine>,
}

#[derive(Serialize)]
pub struct Location {
    pub rank: usize,
    #[serde(flatten)]
    pub suspect: Suspect,
}

#[derive(Serialize)]
pub struct Methods {
    /// `None` when nothing was explored in this run.
    pub augmentation: Option<&'static str>,
    pub extraction: &'static str,
    pub rng_seed: Option<u64>,
}

#[derive(Serialize)]
pub struct Stats {
    pub executions: u64,
    /// Inputs kept, the seed among them.
    pub crashing: usize,
    pub passing: usize,
    pub other_crashes: u64,
    pub timeouts: u64,
    pub out_of_memory: u64,
    pub explore_seconds: f64,
    pub extract_seconds: f64,
    pub seconds: f64,
}

/// All that an analysis produced.
pub struct Results<'a> {
    pub subject: &'a Subject,
    pub corpus: &'a Corpus,
    pub exploration: augment::Stats,
    pub ranking: &'a Ranking,
    pub truth: Option<Metrics>,
    pub methods: Methods,
    /// Whether the ranking rests on a comparison of the corpus's inputs.
    pub compares_inputs: bool,
    pub out_of_time: bool,
    pub interrupted: bool,
    pub extraction_time: Duration,
    pub total_time: Duration,
}

impl Explanation {
    pub fn of(results: Results<'_>) -> Self {
        let lines = results.ranking.lines().into_iter().zip(1..);
        let mut explanation = Self {
            schema: SCHEMA,
            crash: Crash::of(results.subject),
            locations: lines
                .map(|(suspect, rank)| Location { rank, suspect })
                .collect(),
            evidence: results.ranking.evidence.clone(),
            truth: results.truth,
            methods: results.methods,
            stats: Stats {
                executions: results.exploration.executions,
                crashing: results.corpus.count(Label::Crash),
                passing: results.corpus.count(Label::Pass),
                other_crashes: results.exploration.other_crashes,
                timeouts: results.exploration.timeouts,
                out_of_memory: results.exploration.out_of_memory,
                explore_seconds: results.exploration.seconds,
                extract_seconds: results.extraction_time.as_secs_f64(),
                seconds: results.total_time.as_secs_f64(),
            },
            interrupted: results.interrupted,
            warnings: Vec::new(),
        };
        let mut all = Vec::new();
        if results.compares_inputs {
            all.extend(warnings::of_haste(results.interrupted, results.out_of_time));
            all.extend(warnings::of_comparison(&explanation));
            all.extend(warnings::of_lost_runs(&explanation.stats));
        }
        let (reproduction, baseline) = (
            results.subject.reproduction(),
            results.subject.seed_profile(),
        );
        all.extend(warnings::of_flakiness(
            reproduction,
            baseline.is_nondeterministic,
        ));
        all.extend(explanation.evidence.doubts.iter().cloned());
        explanation.warnings = all;
        explanation
    }
}

impl Crash {
    fn of(subject: &Subject) -> Self {
        Self {
            reproduction_rate: Some(subject.reproduction().rate()),
            ..Self::new(subject.crash(), subject.program())
        }
    }

    pub fn new(crash: &failure::Crash, program: &Program) -> Self {
        let place = crash.place.as_ref();
        let frames = crash.stack.iter();
        Self {
            kind: crash.kind.clone(),
            file: place.map(|place| place.file.clone()),
            line: place.map(|place| place.line),
            function: place.map(|place| place.function.clone()),
            stack: frames.flat_map(|&at| program.frames(at)).collect(),
            reproduction_rate: None,
            nearest_line: place.cloned().or_else(|| first_line(program)),
        }
    }

    /// The stack without the frames in the system's headers.
    pub fn users_frames(&self) -> impl Iterator<Item = &SourceLine> {
        self.stack.iter().filter(|line| !line.in_system_header())
    }

    pub fn place(&self) -> Option<SourceLine> {
        Some(SourceLine {
            file: self.file.clone()?,
            line: self.line?,
            function: self.function.clone()?,
        })
    }
}

/// Where the user's code starts: at its entry point if that has a line, or else anywhere.
fn first_line(program: &Program) -> Option<SourceLine> {
    let elf = &program.modules()[0].elf;
    let entries = ["LLVMFuzzerTestOneInput", "main"].map(|name| elf.function_named(name));
    let entries = (entries.into_iter().flatten()).map(|offset| Address { module: 0, offset });
    let steps = program
        .modules()
        .iter()
        .flat_map(|module| (0..module.code.len()).map(|index| module.address_of(index)));
    entries
        .chain(steps)
        .find_map(|address| program.line(address))
}
