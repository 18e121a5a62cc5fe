//! What the folder of an earlier `explain` or `triage` knows of the program before its repair.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::behaviour::Baseline;
use super::findings::{Claim, Finding, Findings};
use super::{Error, FOUND, GROUPS, LAYOUT, unreadable};
use crate::bench::exploration::{self, Header, JSON_REPORT};
use crate::bench::provenance::Provenance;
use crate::bench::{self, stored};
use crate::corpus::{Corpus, Label};

/// A crash that was analysed. Its line is left out, since the repair may have moved it.
#[derive(Deserialize)]
pub struct Original {
    pub kind: String,
    pub function: Option<String>,
}

#[derive(Default)]
pub struct History {
    /// The analysed inputs, the other crashing ones, then those that passed.
    pub inputs: Vec<Finding>,
    /// The bytes of each.
    pub contents: Vec<Arc<[u8]>>,
    pub originals: Vec<Original>,
    pub baseline: Baseline,
    pub provenance: Option<Provenance>,
    /// What the input file was called, if not the usual.
    pub input_name: Option<OsString>,
}

impl History {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let mut history = Self::default();
        let mut inputs = Vec::new();
        for run in runs(folder)? {
            history.read_run(&run, &mut inputs)?;
        }
        // A folder from someone else must not name a file outside the scratch folder.
        let recorded = history
            .provenance
            .as_ref()
            .and_then(|it| it.input_name.as_ref());
        let recorded = recorded.and_then(|name| Some(Path::new(name).file_name()?.to_owned()));
        history.input_name = recorded.or(history.input_name.take());
        inputs.sort_by_key(|(is_seed, finding, _)| (finding.claim, !is_seed));
        (history.inputs, history.contents) = inputs.into_iter().map(|it| (it.1, it.2)).unzip();
        Ok(history)
    }

    /// How many inputs used to crash.
    pub fn crashing(&self) -> usize {
        self.inputs.partition_point(|it| it.claim == Claim::Crash)
    }

    fn read_run(
        &mut self,
        run: &Path,
        inputs: &mut Vec<(bool, Finding, Arc<[u8]>)>,
    ) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Report {
            crash: Original,
        }

        let mut add = |is_seed, path, claim, bytes: Arc<[u8]>| {
            let length = bytes.len() as u64;
            let finding = Finding {
                path,
                claim,
                length,
            };
            inputs.push((is_seed, finding, bytes));
        };
        if run.join(FOUND).is_dir() {
            let findings = Findings::gather(&run.join(FOUND), &[])?;
            self.input_name = findings.input_name();
            for found in findings.inputs {
                let bytes = found.read()?.into();
                add(false, found.path, Claim::Crash, bytes);
            }
        }
        let kept = Corpus::load(run).map_err(bench::Error::from)?;
        for (index, (entry, path)) in kept.corpus.entries().iter().zip(kept.paths).enumerate() {
            let claim = match entry.label {
                Label::Crash => Claim::Crash,
                Label::Pass => Claim::Pass,
            };
            add(index == 0, path, claim, entry.bytes.clone());
        }
        if run.join(JSON_REPORT).exists() {
            let report: Report = stored::read(&run.join(JSON_REPORT))?;
            self.originals.push(report.crash);
        }
        self.baseline.inputs.extend(Baseline::load(run)?.inputs);
        let provenance = Header::read(run)?.origin.and_then(|it| it.provenance);
        self.provenance = self.provenance.take().or(provenance);
        Ok(())
    }
}

/// The folder itself, or the runs of all the groups of a triage.
fn runs(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    folder.metadata().map_err(unreadable(folder))?;
    let is_run = |path: &PathBuf| exploration::LAYOUT.at(path).is_complete();
    let mut runs = vec![folder.to_owned()];
    if LAYOUT.at(folder).is_complete() {
        let groups = folder.join(GROUPS).read_dir().into_iter().flatten();
        runs.extend(groups.flatten().map(|entry| entry.path()));
    }
    runs.retain(is_run);
    runs.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    match runs.is_empty() {
        true => Err(Error::NoRun(folder.to_owned())),
        false => Ok(runs),
    }
}
