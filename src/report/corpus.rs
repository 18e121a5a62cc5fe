//! Describes where a corpus came from, for the reports of `explain` with or without a ranking.

use std::path::Path;

use serde::Serialize;

use super::sources::Sources;
use super::{caller, count, terminal};
use crate::program::SourceLine;
use crate::session::import::CorpusImport;
use crate::session::{AnalysisStats, CrashSummary, Explanation, MethodsUsed};

const OTHER_CRASHES_SHOWN: usize = 10;

/// The report of `explain --no-rank`. Its keys mean what they do in an explanation.
#[derive(Serialize)]
pub struct CorpusReport<'a> {
    schema: u32,
    crash: &'a CrashSummary,
    methods: AugmentationUsed,
    stats: &'a AnalysisStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    corpus: Option<&'a CorpusImport>,
    interrupted: bool,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct AugmentationUsed {
    augmentation: Option<&'static str>,
    rng_seed: Option<u64>,
}

impl<'a> CorpusReport<'a> {
    pub fn new(unranked: &'a Explanation) -> Self {
        Self {
            schema: unranked.schema,
            crash: &unranked.crash,
            methods: AugmentationUsed {
                augmentation: unranked.methods.augmentation,
                rng_seed: unranked.methods.rng_seed,
            },
            stats: &unranked.stats,
            corpus: unranked.corpus.as_ref(),
            interrupted: unranked.interrupted,
            warnings: &unranked.warnings,
        }
    }
}

/// Renders the text of `explain --no-rank`. `folder` is where the corpus is, if it was stored.
pub fn unranked_text(unranked: &Explanation, folder: Option<&Path>) -> String {
    let (crash, stats) = (&unranked.crash, &unranked.stats);
    let own = crash.place().into_iter().chain(caller(crash).cloned());
    let sources = Sources::read(&Vec::from_iter(own.chain(mentioned(unranked))));
    let headline = format!("Crash: {}", terminal::headline(crash, &sources));
    let mut lines = vec![headline, String::new()];
    lines.extend(other_crashes(unranked, &sources));
    lines.extend(origin(unranked));
    lines.extend(folder.map(|folder| {
        format!(
            "{} has {} crashing and {}; `rcabench explain --corpus` ranks them.",
            folder.display(),
            stats.crashing,
            count(stats.passing, "passing input"),
        )
    }));
    lines.extend(terminal::root_note(&sources));
    terminal::join(&lines)
}

/// Returns the source lines that [`other_crashes`] names.
pub(super) fn mentioned(explanation: &Explanation) -> Vec<SourceLine> {
    let others = (explanation.corpus.iter()).flat_map(|import| &import.other_crashes);
    let lines = others.flat_map(|other| [other.crash.place(), caller(&other.crash).cloned()]);
    lines.flatten().collect()
}

/// Returns a paragraph on the corpus's other crashes, or nothing if it has none.
pub(super) fn other_crashes(explanation: &Explanation, sources: &Sources) -> Vec<String> {
    let others = (explanation.corpus.as_ref()).map_or(&[][..], |import| &import.other_crashes);
    if others.is_empty() {
        return Vec::new();
    }
    let mut lines = vec!["Other crashes, which are left out (-i explains one):".to_owned()];
    for other in others.iter().take(OTHER_CRASHES_SHOWN) {
        let headline = terminal::headline(&other.crash, sources);
        lines.push(format!("    {}: {headline}", count(other.count, "input")));
        lines.push(format!("        such as {}", other.example));
    }
    if others.len() > OTHER_CRASHES_SHOWN {
        let more = others.len() - OTHER_CRASHES_SHOWN;
        lines.push(format!("    and {more} more, which --format json lists"));
    }
    lines.push(String::new());
    lines
}

/// Returns the sentences that say how the inputs were got, unless they come from a stored run.
pub(super) fn origin(explanation: &Explanation) -> Vec<String> {
    let Explanation { stats, methods, .. } = explanation;
    match &explanation.corpus {
        Some(import) => labelled(import, stats),
        None => Vec::from_iter(explored(methods, stats)),
    }
}

fn labelled(import: &CorpusImport, stats: &AnalysisStats) -> Vec<String> {
    let (files, folders) = (count(import.files, "file"), import.folders.join(", "));
    let seconds = stats.explore_seconds;
    let mut lines = vec![
        format!("The crash is that of {}", import.seed),
        format!("Found {files} in {folders}; labelling took {seconds:.1} s."),
    ];
    let labelled = [
        (import.duplicates, "the same as another"),
        (stats.other_crashes as usize, "crashed elsewhere"),
    ];
    let unlabelled = (import.left_out.iter()).map(|files| (files.count, &*files.reason));
    for (files, reason) in (labelled.into_iter().chain(unlabelled)).filter(|&(files, _)| files > 0)
    {
        lines.push(format!("    {} left out: {reason}", count(files, "file")));
    }
    lines
}

fn explored(methods: &MethodsUsed, stats: &AnalysisStats) -> Option<String> {
    let (method, rng_seed) = methods.augmentation.zip(methods.rng_seed)?;
    let discarded = [
        (stats.other_crashes, "crashed elsewhere"),
        (stats.timeouts, "timed out"),
        (stats.out_of_memory, "ran out of memory"),
    ];
    let discarded: String = (discarded.iter().filter(|(runs, _)| *runs > 0))
        .map(|(runs, fate)| format!("; {runs} {fate}"))
        .collect();
    let (runs, seconds) = (count(stats.executions, "run"), stats.explore_seconds);
    Some(format!(
        "{method} made {runs} in {seconds:.1} s (--rng-seed {rng_seed}){discarded}."
    ))
}
