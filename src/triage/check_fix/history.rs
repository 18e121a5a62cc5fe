//! Loads what the folder of an earlier `explain` or `triage` knows of the program before its
//! repair: the inputs, the crashes, and how the program was run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::detector::Detector;
use super::record::CoverageRecord;
use crate::base::disk::IoContext;
use crate::base::{stored, text};
use crate::engine::exec::{MAX_INPUT, RunRequirements};
use crate::methods::corpus::{Corpus, Label};
use crate::program::Program;
use crate::session::CrashSummary;
use crate::session::exploration::{self, BEHAVIOUR, CorpusHeader, JSON_REPORT};
use crate::session::provenance::Provenance;
use crate::triage::behaviour::RecordedBehaviour;
use crate::triage::{Error, GROUP_INPUTS_FOLDER, GROUPS, LAYOUT};

/// The crash rate that is assumed for an input that is only known to be unreliable.
const UNRELIABLE_RATE: f64 = 0.05;

/// What an input did on the old build. Inputs are replayed and reported in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputRole {
    /// The crashing input that was explained, or that stands for a group.
    Analysed,
    Crashing,
    Passing,
    /// A passing mutant of the analysed input, from a coverage record. Only its coverage is used.
    Neighbour,
}

#[derive(Clone)]
pub struct OldInput {
    pub path: PathBuf,
    pub bytes: Arc<[u8]>,
    pub role: InputRole,
    /// The index of its analysis.
    pub analysis: usize,
    /// The file name under which the program got it, if not the default.
    pub name: Option<OsString>,
    /// The share of its runs that crashed.
    pub rate: f64,
}

/// One saved analysis: the output of `explain`, or one group of a triage.
pub struct OldAnalysis {
    /// The index of its analysed input.
    pub seed: usize,
    /// The crashes that its reports list, the explained one first.
    reported: Vec<CrashSummary>,
    pub behaviour: RecordedBehaviour,
    pub provenance: Option<Provenance>,
}

/// All the analyses in a folder, and their inputs. Other modules refer to both by index.
#[derive(Default)]
pub struct History {
    pub analyses: Vec<OldAnalysis>,
    pub inputs: Vec<OldInput>,
}

/// A group as `triage.json` lists it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredGroup {
    inputs: Vec<String>,
    sites: Vec<WithCrash>,
}

/// Any stored object that has a crash: an explanation, or a site of a group.
#[derive(Deserialize)]
struct WithCrash {
    crash: CrashSummary,
}

/// The part of `triage.json` that a check needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredTriage {
    groups: Vec<StoredGroup>,
    unreliable: Vec<String>,
}

impl InputRole {
    pub fn used_to_crash(self) -> bool {
        matches!(self, Self::Analysed | Self::Crashing)
    }
}

impl OldAnalysis {
    pub fn record(&self) -> Option<&CoverageRecord> {
        self.behaviour.coverage.as_ref()
    }

    /// Returns the names of the environment variables that its crash needs.
    pub fn variables(&self) -> &[String] {
        self.record().map_or(&[], |record| &record.variables)
    }

    /// Returns the old build's crashes, with that of the analysed input first.
    pub fn originals(&self) -> impl Iterator<Item = &CrashSummary> {
        let recorded = self.record().map(|record| &record.crash);
        recorded.into_iter().chain(&self.reported)
    }

    /// Returns each crash with the check that stopped the program there.
    pub fn detectors(&self) -> impl Iterator<Item = (&CrashSummary, Option<Detector>)> {
        let detector = |original: &CrashSummary| match self.record() {
            Some(record) if record.crash.kind == original.kind => record.detector.clone(),
            _ => Detector::from_crash(original),
        };
        (self.originals()).map(move |original| (original, detector(original)))
    }

    pub fn has_needs(&self) -> bool {
        (self.provenance.as_ref()).is_some_and(|provenance| provenance.needs.is_some())
    }

    /// Returns how `program` has to be run for these crashes to show.
    pub fn needs(&self, program: &Program) -> RunRequirements {
        let provenance = self.provenance.as_ref();
        let recorded = provenance.and_then(|provenance| provenance.needs.clone());
        let mut needs = recorded.unwrap_or_else(RunRequirements::assumed);
        if let Some(provenance) = provenance {
            needs.add_from_command_line(&provenance.command_line);
        }
        for (original, detector) in self.detectors() {
            let undefined = detector.filter(|check| matches!(check, Detector::Undefined(_)));
            let only_reports = undefined.is_some_and(|check| check.only_reports_in(program));
            needs.require_detection_of(&original.kind, only_reports);
        }
        needs
    }
}

impl History {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        // The folder may hold a triage or one analysis, and is reread if it is replaced meanwhile.
        let as_run = || exploration::LAYOUT.at(folder).read(|| Self::read(folder));
        LAYOUT.at(folder).read(as_run)
    }

    fn read(folder: &Path) -> Result<Self, Error> {
        let (mut history, runs) = (Self::default(), analysis_folders(folder)?);
        let triage = match triage_of(&runs[0])? {
            Some(root) => stored::read(&root.join(LAYOUT.marker))?,
            None => StoredTriage::default(),
        };
        for run in runs {
            history.read_analysis(&run, &triage)?;
        }
        Ok(history)
    }

    pub fn records(&self) -> impl Iterator<Item = &CoverageRecord> {
        self.analyses.iter().filter_map(OldAnalysis::record)
    }

    /// Returns the inputs of one analysis, each with its index.
    pub fn inputs_of(&self, analysis: usize) -> impl Iterator<Item = (usize, &OldInput)> {
        (self.inputs.iter().enumerate()).filter(move |(_, input)| input.analysis == analysis)
    }

    pub fn count(&self, roles: &[InputRole]) -> usize {
        let inputs = self.inputs.iter();
        inputs.filter(|input| roles.contains(&input.role)).count()
    }

    fn read_analysis(&mut self, run: &Path, triage: &StoredTriage) -> Result<(), Error> {
        let real_path = run.canonicalize().io_context("read", run)?;
        let group = || {
            let number: usize = real_path.file_name()?.to_str()?.parse().ok()?;
            triage.groups.get(number.checked_sub(1)?)
        };
        let no_group = StoredGroup::default();
        let group = group().unwrap_or(&no_group);
        let provenance = CorpusHeader::read(run)?.into_provenance();
        let name = provenance.as_ref().and_then(Provenance::input_file);
        let mut reported = Vec::new();
        if run.join(JSON_REPORT).exists() {
            reported.push(stored::read::<WithCrash>(&run.join(JSON_REPORT))?.crash);
        }
        reported.extend(group.sites.iter().map(|site| site.crash.clone()));
        let behaviour = RecordedBehaviour::load(run)?;
        let (seed, analysis) = (self.inputs.len(), self.analyses.len());
        let input = |path, bytes, role| OldInput {
            name: name.clone(),
            rate: 1.0,
            analysis,
            path,
            bytes,
            role,
        };

        let loaded = Corpus::load(run).map_err(crate::session::Error::from)?;
        for (index, (entry, path)) in loaded.corpus.entries().iter().zip(loaded.paths).enumerate() {
            let role = match entry.label {
                _ if index == 0 => InputRole::Analysed,
                Label::Crash => InputRole::Crashing,
                Label::Pass => InputRole::Passing,
            };
            self.inputs.push(input(path, entry.bytes.clone(), role));
        }
        let rate = reported.first().and_then(|crash| crash.reproduction_rate);
        self.inputs[seed].rate = rate.unwrap_or(1.0);
        // The copies of a group's inputs are numbered in the order in which it lists them.
        for (index, path) in group_input_copies(run)?.into_iter().enumerate() {
            let bytes =
                text::read_bytes(&path, MAX_INPUT as u64 >> 20).io_context("read", &path)?;
            let mut found = input(path, bytes.into(), InputRole::Crashing);
            found.name = name_of_copy(&found.path, found.name.take());
            if (group.inputs.get(index)).is_some_and(|listed| triage.unreliable.contains(listed)) {
                found.rate = rate.filter(|&rate| rate < 1.0).unwrap_or(UNRELIABLE_RATE);
            }
            // Without a provenance no input file name is recorded, so the first copy's stands in.
            if provenance.is_none() && index == 0 {
                (self.inputs[seed..].iter_mut()).for_each(|old| old.name.clone_from(&found.name));
            }
            self.inputs.push(found);
        }
        self.analyses.push(OldAnalysis {
            seed,
            reported,
            behaviour,
            provenance,
        });
        self.add_neighbours(analysis, &run.join(BEHAVIOUR));
        Ok(())
    }

    /// Adds the inputs that an analysis's coverage record holds. `path` is the record's file.
    pub fn add_neighbours(&mut self, analysis: usize, path: &Path) {
        let analysis = &self.analyses[analysis];
        for neighbour in (analysis.record().iter()).flat_map(|record| &record.neighbours) {
            self.inputs.push(OldInput {
                path: path.to_owned(),
                bytes: neighbour.0[..neighbour.0.len().min(MAX_INPUT)].into(),
                role: InputRole::Neighbour,
                rate: 1.0,
                ..self.inputs[analysis.seed].clone()
            });
        }
    }
}

/// Returns the paths of the copies of a group's inputs, in order.
fn group_input_copies(run: &Path) -> Result<Vec<PathBuf>, Error> {
    let folder = run.join(GROUP_INPUTS_FOLDER);
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let entries = folder.read_dir().io_context("read", &folder)?.flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

/// Returns the file name to run a copy under: `usual`, unless the copy has another extension.
fn name_of_copy(path: &Path, usual: Option<OsString>) -> Option<OsString> {
    let suffix_of = |path: &Path| Some(path.file_name()?.to_str()?.split_once('.')?.1.to_owned());
    let own = suffix_of(path);
    match own == usual.as_ref().and_then(|name| suffix_of(name.as_ref())) {
        true => usual,
        false => own.map(|suffix| format!("input.{suffix}").into()),
    }
}

/// Returns the folder of the triage that has the saved analysis `run` as a group, if there is one.
fn triage_of(run: &Path) -> Result<Option<PathBuf>, Error> {
    let run = run.canonicalize().io_context("read", run)?;
    let groups = run.parent().filter(|parent| parent.ends_with(GROUPS));
    let root = groups.and_then(Path::parent).map(Path::to_owned);
    Ok(root.filter(|root| LAYOUT.at(root).is_complete()))
}

/// Returns `folder` if it is a saved analysis, or a triage's group folders in numerical order.
fn analysis_folders(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    folder.metadata().io_context("read", folder)?;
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
