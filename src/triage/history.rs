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
use crate::exec::Needs;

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
    /// How many of them were analysed, or stand for a group.
    pub seeds: usize,
    pub originals: Vec<Original>,
    pub baseline: Baseline,
    pub provenance: Option<Provenance>,
    /// `None` if no run has recorded them.
    pub needs: Option<Needs>,
    /// What the input file was called, if not the usual.
    pub input_name: Option<OsString>,
}

impl Original {
    pub fn needs_asan(&self) -> bool {
        let kinds = ["buffer", "use-after", "double-free"];
        kinds.iter().any(|it| self.kind.contains(it))
    }

    /// Whether UndefinedBehaviorSanitizer may have ended the run.
    fn may_be_undefined(&self) -> bool {
        !self.needs_asan() && !["SEGV", "BUS", "FPE", "stack-overflow"].contains(&&*self.kind)
    }
}

impl History {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let as_run = || exploration::LAYOUT.at(folder).read(|| Self::read(folder));
        LAYOUT.at(folder).read(as_run)
    }

    fn read(folder: &Path) -> Result<Self, Error> {
        let mut history = Self::default();
        let mut inputs = Vec::new();
        for run in runs(folder)? {
            history.read_run(&run, &mut inputs)?;
        }
        history.originals.extend(grouped_crashes(folder)?);
        history.seeds = inputs.iter().filter(|it| it.0).count();
        let recorded = history.provenance.as_ref().and_then(Provenance::input_file);
        history.input_name = recorded.or(history.input_name.take());
        inputs.sort_by_key(|(is_seed, finding, _)| (finding.claim, !is_seed));
        (history.inputs, history.contents) = inputs.into_iter().map(|it| (it.1, it.2)).unzip();
        Ok(history)
    }

    /// How the program is to be run. A repair may leave no input that could show it.
    pub fn needs_or_assumed(&self) -> Needs {
        let is_unknown = self.originals.is_empty();
        let may_be_undefined = is_unknown || self.originals.iter().any(Original::may_be_undefined);
        (self.needs.clone()).unwrap_or_else(|| Needs::assumed(may_be_undefined))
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
        let provenance = Header::read(run)?.into_provenance();
        let needs = provenance.as_ref().and_then(|it| it.needs.clone());
        self.needs = self
            .needs
            .take()
            .into_iter()
            .chain(needs)
            .reduce(Needs::and);
        self.provenance = self.provenance.take().or(provenance);
        Ok(())
    }
}

/// The crashes that a triage lists, explained or not, if `folder` is its own or a group's.
fn grouped_crashes(folder: &Path) -> Result<Vec<Original>, Error> {
    #[derive(Deserialize)]
    struct Triage {
        groups: Vec<Group>,
    }
    #[derive(Deserialize)]
    struct Group {
        sites: Vec<Site>,
    }
    #[derive(Deserialize)]
    struct Site {
        crash: Original,
    }

    let folder = folder.canonicalize().map_err(unreadable(folder))?;
    let as_group = || {
        let number: usize = folder.file_name()?.to_str()?.parse().ok()?;
        let groups = folder.parent().filter(|it| it.ends_with(GROUPS))?;
        Some((groups.parent()?, Some(number)))
    };
    let mut places = [(&*folder, None)].into_iter().chain(as_group());
    let Some((root, wanted)) = places.find(|it| LAYOUT.at(it.0).is_complete()) else {
        return Ok(Vec::new());
    };
    let triage: Triage = stored::read(&root.join(LAYOUT.marker))?;
    let groups = (1..).zip(triage.groups);
    let groups = groups.filter(|(number, _)| wanted.is_none_or(|it| it == *number));
    Ok(groups
        .flat_map(|it| it.1.sites)
        .map(|it| it.crash)
        .collect())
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
