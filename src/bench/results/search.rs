//! Walks a folder for results, whether this tool or the original RCABench wrote them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{VERDICTS, runs};
use crate::base::disk::IoContext;
use crate::base::stored;
use crate::bench::Error;
use crate::bench::metric::Metric;
use crate::bench::plan::{MANIFEST, PlanManifest};
use crate::bench::record::{self, TrialRecord};
use crate::bench::target::DEFAULT_SEED;
use crate::methods::external;
use crate::session::exploration;

#[derive(Default)]
pub struct ResultSearch {
    seen: BTreeSet<PathBuf>,
    /// Whether the folders of `explain --out` count as results.
    takes_runs: bool,
    pub records: Vec<TrialRecord>,
    /// The first result of the original RCABench, which has only `loc_uniq` and `loc_dup`.
    pub ranks_only: Option<PathBuf>,
    /// The number of planned rankings that have neither a result nor a failure.
    pub unfinished: usize,
    pub verdicts: Vec<PathBuf>,
}

impl ResultSearch {
    pub fn with_runs() -> Self {
        Self {
            takes_runs: true,
            ..Self::default()
        }
    }

    /// Collects the results in and below `folder`, unless it has been visited already.
    pub fn visit(&mut self, folder: &Path) -> Result<(), Error> {
        if !self.seen.insert(folder.to_owned()) {
            return Ok(());
        }
        if let Some(record) = TrialRecord::read(folder)? {
            self.records.push(record);
        } else if record::LAYOUT.at(folder).is_complete() {
            self.records.push(ranks_only_record(folder)?);
            self.ranks_only.get_or_insert_with(|| folder.to_owned());
        }
        let verdicts = folder.join(VERDICTS);
        self.verdicts.extend(verdicts.exists().then_some(verdicts));
        if folder.join(MANIFEST).exists() {
            let manifest: PlanManifest = stored::read(&folder.join(MANIFEST))?;
            let planned = manifest.results.iter().map(|path| folder.join(path));
            self.unfinished += planned.filter(|path| !TrialRecord::exists(path)).count();
        }
        let is_corpus = exploration::LAYOUT.at(folder).is_complete();
        if is_corpus && self.takes_runs {
            self.records.extend(runs::read(folder)?);
        }
        let mut children = Vec::new();
        for entry in folder.read_dir().io_context("read", folder)? {
            let entry = entry.io_context("read", folder)?;
            let name = entry.file_name();
            let skipped = name.as_encoded_bytes().starts_with(b".")
                || name == external::OUTPUT_FOLDER
                || (is_corpus && name == "inputs");
            if !skipped && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                children.push(entry.path());
            }
        }
        children.sort();
        children.iter().try_for_each(|child| self.visit(child))
    }
}

/// Reads a result of the original RCABench, which only its path describes:
/// `FE/<fe>/<da>/<target>/<repeat>/<time>`.
fn ranks_only_record(folder: &Path) -> Result<TrialRecord, Error> {
    let parts: Vec<_> = folder.iter().map(|part| part.to_string_lossy()).collect();
    if let [.., top, fe, da, case, repeat, time] = &parts[..]
        && top == "FE"
        && let (Ok(repeat), Ok(time)) = (repeat.parse(), time.parse())
    {
        let (target, seed) = case.split_once('@').unwrap_or((case, DEFAULT_SEED));
        let fe_time = stored::read_text(&folder.join("fe_time")).ok();
        let seconds = fe_time.and_then(|text| text.trim().parse::<u32>().ok());
        return Ok(TrialRecord {
            target: target.to_owned(),
            seed: seed.to_owned(),
            repeat,
            da: da.to_string(),
            fe: fe.to_string(),
            time,
            metrics: record::read_ranks(folder)?,
            unknown: vec![Metric::LocTies, Metric::FunctionRank],
            augment_seconds: Some(time as f64),
            extract_seconds: seconds.map(f64::from),
            ..TrialRecord::default()
        });
    }
    Err(Error::Unplaced(folder.to_owned()))
}
