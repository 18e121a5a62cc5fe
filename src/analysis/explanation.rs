//! The answer to one crash, in the form that its JSON has and every other format draws on.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::augment;
use crate::corpus::{Corpus, Label};
use crate::exec::{self, Reproduction, Subject};
use crate::program::{Program, SourceLine};
use crate::rank::evidence::Evidence;
use crate::rank::{Metrics, Ranking, Suspect};

const SCHEMA: u32 = 1;

/// With more lines than this at the top score, their order says little.
const MANY_TIED: usize = 10;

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
#[derive(Serialize)]
pub struct Crash {
    pub kind: String,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub function: Option<Arc<str>>,
    /// Innermost first, inlined calls included.
    pub stack: Vec<SourceLine>,
    /// The share of fresh runs in which the input gave this crash, if that was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reproduction_rate: Option<f64>,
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
pub struct Analysis<'a> {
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
    pub fn of(analysis: Analysis<'_>) -> Self {
        let lines = analysis.ranking.lines().into_iter().zip(1..);
        let mut explanation = Self {
            schema: SCHEMA,
            crash: Crash::of(analysis.subject),
            locations: lines
                .map(|(suspect, rank)| Location { rank, suspect })
                .collect(),
            evidence: analysis.ranking.evidence.clone(),
            truth: analysis.truth,
            methods: analysis.methods,
            stats: Stats {
                executions: analysis.exploration.executions,
                crashing: analysis.corpus.count(Label::Crash),
                passing: analysis.corpus.count(Label::Pass),
                other_crashes: analysis.exploration.other_crashes,
                timeouts: analysis.exploration.timeouts,
                out_of_memory: analysis.exploration.out_of_memory,
                explore_seconds: analysis.exploration.seconds,
                extract_seconds: analysis.extraction_time.as_secs_f64(),
                seconds: analysis.total_time.as_secs_f64(),
            },
            interrupted: analysis.interrupted,
            warnings: Vec::new(),
        };
        if analysis.compares_inputs {
            explanation.warnings = explanation.doubts(analysis.out_of_time);
        }
        let flaky = Some(analysis.subject.reproduction()).filter(|it| it.is_flaky());
        explanation.warnings.extend(flaky.map(flakiness));
        let doubts = explanation.evidence.doubts.iter().cloned();
        explanation.warnings.extend(doubts);
        explanation
    }

    fn doubts(&self, out_of_time: bool) -> Vec<String> {
        let stats = &self.stats;
        let mut doubts = Vec::new();
        let mut doubt = |text: &str| doubts.push(text.to_owned());
        if self.interrupted {
            doubt("the analysis was interrupted, so the ranking rests on few inputs");
        } else if out_of_time {
            doubt("time ran out while ranking, so some inputs may be left out; raise --time");
        }
        let top = self.locations.first().map(|first| first.suspect.score);
        let tied = self.locations.iter();
        let tied = tied.take_while(|it| Some(it.suspect.score) == top).count();
        if stats.passing == 0 {
            doubt(
                "no passing input was found, so there is nothing to compare the crash with and \
                 the ranking is a guess. Check that the program reads this input (@@ stands for \
                 its path; without @@ it goes to standard input) and that some input runs \
                 cleanly; then raise --time",
            );
        } else if top.is_none() {
            doubt(
                "no line tells the crashing runs from the passing ones; raise --time, or try \
                 another --fe (see `rcabench method list`)",
            );
        } else if stats.crashing == 1 {
            doubt(
                "no other crashing input was found, so lines that this input merely happens to \
                 run may rank high; raise --time, or try another --da (see `rcabench method list`)",
            );
        } else if tied > MANY_TIED {
            doubt(&format!(
                "{tied} lines share the top score, so their order says little; raise --time, or \
                 try another --fe (see `rcabench method list`)"
            ));
        }
        for (count, fate, flag) in [
            (stats.timeouts, "timed out", "--timeout"),
            (stats.out_of_memory, "ran out of memory", "--memory-limit"),
        ] {
            if count * 4 > stats.executions {
                let all = stats.executions;
                doubt(&format!(
                    "{count} of {all} runs {fate} and were left out; raise {flag}"
                ));
            }
        }
        doubts
    }
}

fn flakiness(Reproduction { crashes, runs }: Reproduction) -> String {
    format!(
        "the crash reproduces only sometimes, in {crashes} of {runs} runs, so some inputs that \
         passed could have crashed. Fix the program's random seed, clock or threads if you can"
    )
}

impl Crash {
    fn of(subject: &Subject) -> Self {
        Self {
            reproduction_rate: Some(subject.reproduction().rate()),
            ..Self::new(subject.crash(), subject.program())
        }
    }

    pub fn new(crash: &exec::Crash, program: &Program) -> Self {
        let place = crash.place.as_ref();
        let frames = crash.stack.iter();
        Self {
            kind: crash.kind.to_string(),
            file: place.map(|place| place.file.clone()),
            line: place.map(|place| place.line),
            function: place.map(|place| place.function.clone()),
            stack: frames.flat_map(|&at| program.frames(at)).collect(),
            reproduction_rate: None,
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
