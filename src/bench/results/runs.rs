//! Reads a folder of `explain --out` as the record of a trial.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::{STACK, rows};
use crate::base::digest::sha256;
use crate::base::stored;
use crate::bench::Error;
use crate::bench::metric::Metric;
use crate::bench::record::{BaselineResult, TrialRecord, UNKNOWN_NAME};
use crate::bench::scoring::{LinesOrigin, RecordedTruth, ScoringData};
use crate::methods::NO_CORPUS;
use crate::methods::rank::{Metrics, Ranking, Suspect};
use crate::program::SourceLine;
use crate::session::CrashSummary;
use crate::session::exploration::{self, CorpusHeader, JSON_REPORT, RUN_RECORD};
use crate::session::provenance::Provenance;
use crate::session::run_record::RunRecord;

/// What a record holds besides a trial's fields, if it was read from a run of `explain`.
#[derive(Debug)]
pub struct ExplainedRun {
    pub folder: PathBuf,
    pub ranking: Ranking,
    /// Whether `ranking` has its repeated lines. Older releases stored each line once.
    pub has_repeats: bool,
    pub scoring: ScoringData,
    /// A digest of the program and the input, if the crash is not one of a target's own. Only runs
    /// that share it can share accepted lines.
    pub own_digest: Option<String>,
    pub is_interrupted: bool,
}

/// The parts of `report.json` that are needed.
#[derive(Deserialize)]
struct RunReport {
    crash: CrashSummary,
    locations: Vec<ReportedLine>,
    truth: Option<ReportedTruth>,
    methods: ReportedMethods,
    stats: ReportedStats,
    #[serde(default)]
    interrupted: bool,
}

#[derive(Deserialize)]
struct ReportedLine {
    #[serde(flatten)]
    line: SourceLine,
    /// JSON has null for an infinite score.
    score: Option<f64>,
    #[serde(default)]
    whole_function: bool,
}

#[derive(Deserialize)]
struct ReportedTruth {
    #[serde(flatten)]
    metrics: Metrics,
    /// Older releases did not record the lines.
    lines: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ReportedMethods {
    extraction: String,
}

#[derive(Deserialize)]
struct ReportedStats {
    crashing: usize,
    passing: usize,
    extract_seconds: f64,
}

/// Returns the record of the run in `folder`, unless that holds a corpus with no ranking.
pub fn read(folder: &Path) -> Result<Option<TrialRecord>, Error> {
    let files = exploration::LAYOUT.at(folder).read(|| {
        let (report, record) = (folder.join(JSON_REPORT), folder.join(RUN_RECORD));
        if !report.exists() {
            return Ok::<_, stored::Error>(None);
        }
        let record = record.exists().then(|| stored::read(&record)).transpose()?;
        let header = CorpusHeader::read(folder)?;
        Ok(Some((stored::read(&report)?, record, header)))
    })?;
    let trial = files.map(|(report, record, header)| as_trial(folder, report, record, header));
    trial.transpose()
}

fn as_trial(
    folder: &Path,
    report: RunReport,
    record: Option<RunRecord>,
    header: CorpusHeader,
) -> Result<TrialRecord, Error> {
    let (origin, stats) = (header.origin.clone(), &report.stats);
    let fallback_da = match stats.crashing + stats.passing {
        0 | 1 => NO_CORPUS,
        _ => UNKNOWN_NAME,
    };
    let (metrics, lines) = match &report.truth {
        Some(truth) => (Some(truth.metrics), truth.lines.clone()),
        None => (None, None),
    };
    let mut run = ExplainedRun {
        folder: folder.to_owned(),
        ranking: report.locations.into_iter().map(as_suspect).collect(),
        has_repeats: record.is_some(),
        scoring: baselines(&report.crash),
        own_digest: None,
        is_interrupted: report.interrupted,
    };
    let not_scored = |name: &String| (name.clone(), BaselineResult::unknown());
    let mut trial = TrialRecord {
        da: (origin.as_ref()).map_or(fallback_da.to_owned(), |origin| origin.method.clone()),
        da_release: origin.as_ref().and_then(|origin| origin.release.clone()),
        fe: report.methods.extraction,
        metrics: metrics.unwrap_or_default(),
        unknown: metrics.map_or(Metric::all().to_vec(), |_| Vec::new()),
        baselines: run.scoring.baselines.keys().map(not_scored).collect(),
        rng_seed: origin.as_ref().map(|origin| origin.rng_seed),
        crashing: Some(stats.crashing),
        passing: Some(stats.passing),
        augment_seconds: origin.as_ref().map(|origin| origin.stats.seconds),
        extract_seconds: Some(stats.extract_seconds),
        provenance: header.into_provenance(),
        ..TrialRecord::default()
    };
    let (target, seed, is_targets_bug);
    match record {
        Some(record) => {
            let has_targets_lines = lines.as_ref() == Some(&record.facts.target_lines);
            is_targets_bug = record.seed.is_some() || has_targets_lines;
            (target, seed) = (record.target, record.seed);
            trial.accepted = lines.map(|lines| RecordedTruth {
                lines,
                folder: record.facts.target_folder,
                read_ms: record.finished_ms,
                origin: match has_targets_lines {
                    true => LinesOrigin::Target,
                    false => LinesOrigin::Explain,
                },
            });
            trial.project = record.facts.project;
            trial.time = record.time_limit.unwrap_or_default();
            trial.fe_release = record.fe_release;
            trial.provenance = record.provenance;
            run.ranking = record.ranking.unpack(&folder.join(RUN_RECORD))?;
            run.scoring.spans = record.functions.unpack();
        }
        None => {
            target = origin.as_ref().and_then(|origin| origin.target.clone());
            seed = origin.as_ref().and_then(|origin| origin.seed.clone());
            is_targets_bug = seed.is_some();
        }
    }
    let provenance = trial.provenance.as_ref();
    if target.is_none() || !is_targets_bug {
        run.own_digest = Some(own_digest(provenance, folder));
    }
    trial.build = provenance.and_then(|provenance| provenance.build.clone());
    trial.target = target.unwrap_or_else(|| program_name(provenance));
    trial.seed = seed.unwrap_or_else(|| crash_name(&report.crash));
    trial.augmentation = origin;
    trial.run = Some(Arc::new(run));
    Ok(trial)
}

fn as_suspect(reported: ReportedLine) -> Suspect {
    Suspect {
        whole_function: reported.whole_function,
        ..Suspect::bare(reported.line, reported.score.unwrap_or(f64::INFINITY))
    }
}

/// Makes the rankings of the baselines that need only the crash's stack.
fn baselines(crash: &CrashSummary) -> ScoringData {
    let rank = |frames: usize| Ranking::from_lines(crash.users_frames().take(frames));
    let baselines = [("CrashLine", rank(1)), (STACK, rank(usize::MAX))];
    ScoringData {
        baselines: BTreeMap::from(baselines.map(|(name, ranking)| (name.to_owned(), ranking))),
        spans: Vec::new(),
    }
}

fn own_digest(provenance: Option<&Provenance>, folder: &Path) -> String {
    let identity = match provenance {
        Some(known) => {
            let libraries = known.libraries_sha256.concat();
            format!("{}{libraries}{}", known.program_sha256, known.seed_sha256)
        }
        None => folder.display().to_string(),
    };
    sha256(identity.as_bytes())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn program_name(provenance: Option<&Provenance>) -> String {
    let path = provenance.and_then(|provenance| provenance.program.first());
    path.map_or(UNKNOWN_NAME, |path| file_name(path)).to_owned()
}

/// Names an input that has no name by where it crashes.
fn crash_name(crash: &CrashSummary) -> String {
    match crash.place() {
        Some(place) => format!("{}:{}", file_name(&place.file), place.line),
        None => crash.kind.to_string(),
    }
}

/// Numbers the runs of one method on one crash as its repeats, after those of any experiment.
pub fn number_repeats(records: &mut [TrialRecord]) {
    records.sort_by_key(|record| record.run.is_some());
    let mut next_repeat = HashMap::new();
    for record in records {
        // Every record has the baselines, so a run of one is no further repeat of a trial's.
        let is_apart = record.run.is_some() && rows::is_baseline(record);
        let method = (record.da.clone(), record.fe.clone(), is_apart);
        let key = (record.case(), record.time, method);
        let next: &mut u32 = next_repeat.entry(key).or_default();
        if record.run.is_some() {
            record.repeat = *next;
        }
        *next = (*next).max(record.repeat.saturating_add(1));
    }
}
