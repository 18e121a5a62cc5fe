//! The result of a session. It has the shape of its JSON, and every other report is made from it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Session;
use super::exploration::Exploration;
use super::import::CorpusImport;
use crate::failure::{self, FailureKind};
use crate::methods::corpus::Label;
use crate::methods::rank::evidence::Evidence;
use crate::methods::rank::{Ranking, Suspect, TruthScore};
use crate::program::{Address, Program, SourceLine};

/// The version of the JSON, which rises only when the meaning of a key changes.
const SCHEMA: u32 = 1;

/// A crash, the ranked lines that may cause it, and how they were found.
#[derive(Serialize)]
pub struct Explanation {
    pub schema: u32,
    pub crash: CrashSummary,
    /// The whole ranking, with one entry for each source line.
    pub locations: Vec<RankedLine>,
    /// The ranking as the method gave it, in which a line may be repeated.
    #[serde(skip)]
    pub(super) ranking: Ranking,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The input whose run is diagnosed, unless the program takes none.
    #[serde(skip)]
    pub seed: Option<SeedInput>,
    /// The shell command that makes the program fail, if a file holds a failing input.
    pub reproduce: Option<String>,
    /// How the ranking fares against known root causes, if any were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truth: Option<TruthScore>,
    pub methods: MethodsUsed,
    pub stats: AnalysisStats,
    /// The account of the folders whose files were labelled, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corpus: Option<CorpusImport>,
    pub interrupted: bool,
    /// The reasons to trust the ranking less, each with the next step.
    pub warnings: Vec<String>,
}

pub struct SeedInput {
    pub bytes: Vec<u8>,
    /// The end of its file's name from the first dot, by which a program may tell the format.
    pub suffix: String,
}

/// A crash in terms of source lines, as it is reported and stored. The file, line and
/// function are absent if no frame lies in the user's code.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CrashSummary {
    pub kind: FailureKind,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub function: Option<Arc<str>>,
    /// The stack frames, innermost first, with inlined calls included.
    pub stack: Vec<SourceLine>,
    /// The frames of the program's own failure handler, which the innermost frame has called.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub handler: Vec<SourceLine>,
    /// The stack of the other access, if this is a data race.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub races_with: Vec<SourceLine>,
    /// The share of fresh runs in which the input gave this crash, if that was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reproduction_rate: Option<f64>,
    /// The crash's line or else the program's first, for formats that require a location.
    #[serde(skip)]
    pub nearest_line: Option<SourceLine>,
}

/// A suspect line with its rank, which counts from 1.
#[derive(Serialize)]
pub struct RankedLine {
    pub rank: usize,
    #[serde(flatten)]
    pub suspect: Suspect,
}

#[derive(Serialize)]
pub struct MethodsUsed {
    /// The augmentation, or `None` if this session explored nothing.
    pub augmentation: Option<&'static str>,
    pub extraction: &'static str,
    pub rng_seed: Option<u64>,
}

#[derive(Serialize)]
pub struct AnalysisStats {
    pub executions: u64,
    /// The number of crashing inputs that were kept, the seed among them.
    pub crashing: usize,
    pub passing: usize,
    pub other_crashes: u64,
    pub timeouts: u64,
    pub out_of_memory: u64,
    /// The time of one run of the seed on the untouched program.
    pub plain_run_seconds: f64,
    /// The part of `explore_seconds` in which the seed was traced and diagnosed.
    pub trace_seconds: f64,
    pub explore_seconds: f64,
    pub extract_seconds: f64,
    pub seconds: f64,
}

impl Explanation {
    /// Assembles what the methods found. The session then adds the score, warnings and total time.
    pub(super) fn new(
        session: &Session,
        exploration: &Exploration,
        ranking: &Ranking,
        ranking_time: Duration,
    ) -> Self {
        let subject = &session.subject;
        let origin = exploration.origin.as_ref().filter(|_| exploration.is_fresh);
        let labelled = exploration.import.as_ref().map(|import| import.stats);
        let explored = (origin.map(|origin| origin.stats).or(labelled)).unwrap_or_default();
        let lines = ranking.lines().into_iter().zip(1..);
        let locations = lines.map(|(suspect, rank)| RankedLine { rank, suspect });
        Self {
            schema: SCHEMA,
            crash: CrashSummary {
                reproduction_rate: Some(subject.reproduction().rate()),
                ..CrashSummary::new(subject.crash(), subject.program())
            },
            locations: locations.collect(),
            ranking: Ranking::default(),
            evidence: ranking.evidence.clone(),
            seed: (!subject.command().has_no_input).then(|| SeedInput {
                bytes: subject.seed().to_vec(),
                suffix: subject.command().input_suffix(),
            }),
            reproduce: None,
            truth: None,
            methods: MethodsUsed {
                augmentation: origin.map(|_| session.config.augmentation.name()),
                extraction: session.extraction().name(),
                rng_seed: origin.map(|origin| origin.rng_seed),
            },
            stats: AnalysisStats {
                executions: explored.executions,
                crashing: exploration.corpus.count(Label::Crash),
                passing: exploration.corpus.count(Label::Pass),
                other_crashes: explored.other_crashes,
                timeouts: explored.timeouts,
                out_of_memory: explored.out_of_memory,
                plain_run_seconds: subject.seed_profile().plain_time.as_secs_f64(),
                trace_seconds: 0.0,
                explore_seconds: explored.seconds,
                extract_seconds: ranking_time.as_secs_f64(),
                seconds: 0.0,
            },
            corpus: exploration.import.clone(),
            interrupted: false,
            warnings: Vec::new(),
        }
    }
}

impl CrashSummary {
    /// Looks up the source lines of a crash's addresses.
    pub fn new(crash: &failure::Crash, program: &Program) -> Self {
        let place = crash.place.as_ref();
        Self {
            kind: crash.kind.clone(),
            file: place.map(|place| place.file.clone()),
            line: place.map(|place| place.line),
            function: place.map(|place| place.function.clone()),
            stack: crash.lines(program).collect(),
            handler: crash.handler().to_vec(),
            races_with: (crash.race.iter().flat_map(|race| &race.accesses[1].stack))
                .flat_map(|&frame| program.frames(frame))
                .collect(),
            reproduction_rate: None,
            nearest_line: place.cloned().or_else(|| first_line(program)),
        }
    }

    /// Returns this crash placed inside its failure handler, where a stored run or another build
    /// may have it.
    pub fn placed_in_handler(&self) -> Option<Self> {
        let place = self.handler.first()?;
        Some(Self {
            file: Some(place.file.clone()),
            line: Some(place.line),
            function: Some(place.function.clone()),
            stack: [&self.handler[..], &self.stack].concat(),
            handler: Vec::new(),
            ..self.clone()
        })
    }

    /// Returns the stack without the frames in the system's headers.
    pub fn users_frames(&self) -> impl Iterator<Item = &SourceLine> {
        self.stack.iter().filter(|line| !line.in_system_header())
    }

    /// Returns the innermost line in the user's code, if any frame lies there.
    pub fn place(&self) -> Option<SourceLine> {
        Some(SourceLine {
            file: self.file.clone()?,
            line: self.line?,
            function: self.function.clone()?,
        })
    }
}

/// Finds the line at which the user's code starts: that of its entry point, or else any line.
fn first_line(program: &Program) -> Option<SourceLine> {
    let elf = &program.modules()[0].elf;
    let entries = ["LLVMFuzzerTestOneInput", "main"].map(|name| elf.function_named(name));
    let entries = (entries.into_iter().flatten()).map(|offset| Address { module: 0, offset });
    let instructions = (program.modules().iter())
        .flat_map(|module| (0..module.code.len()).map(|index| module.address_of(index)));
    let mut addresses = entries.chain(instructions);
    addresses.find_map(|address| program.line(address))
}
