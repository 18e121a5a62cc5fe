//! Reads the accepted lines that `report --truth` is given, and finds the bugs that they are for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::versions::{SourceId, source_id};
use crate::base::names::UnknownName;
use crate::bench::Error;
use crate::bench::plan::case_name;
use crate::bench::record::TrialRecord;
use crate::bench::scoring::{LinesOrigin, RecordedTruth};
use crate::methods::rank::GroundTruth;

const MAX_LISTED: usize = 4;
const HOW_TO_NAME: &str = "give --truth TARGET=FILE for each, or one table with the columns \
                           target, file and line";

/// The lines of all the `--truth` flags.
#[derive(Default)]
pub struct GivenLines {
    /// The lines that name no target.
    unnamed: Vec<String>,
    /// The lines of each name, which is that of a target, a crash or a folder of results.
    named: BTreeMap<String, Vec<String>>,
    /// The names that were typed in a flag. A table may well list more targets than were run.
    typed: Vec<String>,
}

impl GivenLines {
    /// Reads the files of `arguments`, each of which is `FILE` or `NAME=FILE`.
    pub fn read(arguments: &[PathBuf]) -> Result<Self, Error> {
        let mut given = Self::default();
        for argument in arguments {
            let pair = argument.to_str().and_then(|text| text.split_once('='));
            let (name, path) = match pair.filter(|_| !argument.exists()) {
                Some(("", _) | (_, "")) => {
                    let argument = argument.display();
                    return refuse(format!(
                        "--truth takes FILE or TARGET=FILE, not `{argument}`"
                    ));
                }
                Some((name, path)) => (Some(name.to_owned()), Path::new(path)),
                None => (None, argument.as_path()),
            };
            if path.is_dir() {
                let path = path.display();
                return refuse(format!(
                    "{path} is a folder, not a list of lines; {HOW_TO_NAME}"
                ));
            }
            let rows = GroundTruth::read_rows(path).or_else(|error| refuse(error.to_string()))?;
            for (target, line) in rows {
                let lines = match target.or_else(|| name.clone()) {
                    Some(name) => given.named.entry(name).or_default(),
                    None => &mut given.unnamed,
                };
                lines.push(line.to_string());
            }
            given.typed.extend(name);
        }
        Ok(given)
    }

    /// Returns the lines for each source that has any. The most specific name of a source wins.
    pub fn assign(
        &self,
        records: &[TrialRecord],
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<SourceId, RecordedTruth>, Error> {
        if records.is_empty() || (self.named.is_empty() && self.unnamed.is_empty()) {
            return Ok(BTreeMap::new());
        }
        let mut assigned = self.assign_named(records, warnings)?;
        let others = (records.iter()).filter(|record| !assigned.contains_key(&source_id(record)));
        let others = Vec::from_iter(others);
        let targets = BTreeSet::from_iter(others.iter().map(|record| record.target.clone()));
        if self.unnamed.is_empty() {
            let scored = others.iter().filter(|record| record.is_scored());
            let kept = BTreeSet::from_iter(scored.map(|record| record.case()));
            if !kept.is_empty() {
                let kept = list(&kept);
                warnings.push(format!(
                    "--truth gives no lines for {kept}; their own are used"
                ));
            }
        } else if targets.len() > 1 {
            let (count, targets) = (targets.len(), list(&targets));
            return refuse(format!(
                "--truth does not say which of {count} targets its lines are for ({targets}); \
                 {HOW_TO_NAME}"
            ));
        } else if targets.is_empty() {
            warnings.push("the lines of --truth that name no target are not used".to_owned());
        } else {
            let own = others.iter().filter(|record| record.own_digest().is_some());
            let crashes = BTreeSet::from_iter(own.map(|record| record.case()));
            if crashes.len() > 1 {
                warnings.push(format!(
                    "the same lines are accepted for {}; if those are different bugs, give \
                     --truth RUN_DIR=FILE for each",
                    list(&crashes)
                ));
            }
            let sources = others.iter().map(|record| source_id(record));
            assigned.extend(sources.map(|source| (source, self.unnamed.clone())));
        }
        let mut ranks_only = records.iter().filter(|record| record.has_ranks_only());
        if let Some(record) = ranks_only.find(|record| assigned.contains_key(&source_id(record))) {
            return refuse(format!(
                "RCABench's results of {} hold no ranking to score against --truth; leave out \
                 their folders, or rank their corpora with `rcabench run`",
                record.target
            ));
        }
        let as_truth = |lines| RecordedTruth {
            lines,
            folder: None,
            read_ms: 0,
            origin: LinesOrigin::Report,
        };
        let assigned = assigned.into_iter();
        Ok(assigned
            .map(|(source, lines)| (source, as_truth(lines)))
            .collect())
    }

    fn assign_named(
        &self,
        records: &[TrialRecord],
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<SourceId, Vec<String>>, Error> {
        let mut best: BTreeMap<SourceId, (usize, &str, &Vec<String>)> = BTreeMap::new();
        let mut conflicts = BTreeMap::new();
        let mut unused = BTreeSet::new();
        let names_of_records = Vec::from_iter(records.iter().map(names_of));
        for (name, lines) in &self.named {
            let folder = Path::new(name).canonicalize().ok();
            let mut sources = BTreeMap::new();
            for (record, names) in records.iter().zip(&names_of_records) {
                let stored_in = record.stored_in().zip(folder.as_deref());
                let specificity = (stored_in.filter(|(own, folder)| own.starts_with(folder)))
                    .map(|(_, folder)| names.len() + folder.iter().count())
                    .or_else(|| names.iter().position(|own| own.eq_ignore_ascii_case(name)));
                sources.extend(specificity.map(|specificity| (source_id(record), specificity)));
            }
            if sources.is_empty() {
                unused.insert(name.clone());
            }
            for (source, specificity) in sources {
                let known = best
                    .entry(source.clone())
                    .or_insert((specificity, name, lines));
                if specificity > known.0 {
                    *known = (specificity, name, lines);
                    conflicts.remove(&source);
                } else if specificity == known.0
                    && BTreeSet::from_iter(lines) != BTreeSet::from_iter(known.2)
                {
                    conflicts.insert(source, (known.1, name));
                }
            }
        }
        if let Some((first, second)) = conflicts.values().next() {
            return refuse(format!(
                "{first} and {second} are the same bug, but --truth gives them different lines; \
                 keep one of the two"
            ));
        }
        let is_fatal = |name: &&String| best.is_empty() || self.typed.contains(name);
        if let Some(name) = unused.iter().find(is_fatal) {
            let cases = Vec::from_iter(BTreeSet::from_iter(records.iter().map(TrialRecord::case)));
            return refuse(UnknownName::new("target in --truth:", name, &cases).to_string());
        }
        if !unused.is_empty() {
            let unused = list(&unused);
            warnings.push(format!(
                "--truth lists {unused}, of which there are no results"
            ));
        }
        let best = best.into_iter();
        Ok(best
            .map(|(source, (.., lines))| (source, lines.clone()))
            .collect())
    }
}

/// Returns the names by which a record's bug can be called, the least specific first.
fn names_of(record: &TrialRecord) -> [String; 3] {
    let with_seed = case_name(&record.target, &record.seed);
    [record.target.clone(), with_seed, record.case()]
}

fn refuse<T>(why: String) -> Result<T, Error> {
    Err(Error::GivenLines(why))
}

/// Joins the first few of `names`.
pub fn list(names: &BTreeSet<String>) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_LISTED).map(String::as_str)).join(", ");
    match names.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
