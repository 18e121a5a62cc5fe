//! What is known of a target's bug, and where its sources lie on this machine.

use std::path::{Path, PathBuf};

use crate::base::progress;
use crate::bench;
use crate::bench::review::{Finding, Place};
use crate::bench::scoring::Accepted;
use crate::bench::target::{self, Bug, Target};
use crate::engine::exec::{Options, Subject};
use crate::methods::rank::{AcceptedLine, GroundTruth, Suspect};
use crate::program::SourceLine;

#[derive(Default)]
pub struct Known {
    pub bug: Bug,
    pub truth: Option<GroundTruth>,
    /// The folder of its build on this machine.
    build: Option<PathBuf>,
    /// The findings that name a whole function in which an accepted line lies.
    functions: Vec<Place>,
}

impl Known {
    /// Takes what the results themselves hold, for a target that the catalog lacks or has with
    /// another source.
    pub fn recorded(
        id: &str,
        accepted: Option<&Accepted>,
        findings: &[Finding],
    ) -> Result<Self, bench::Error> {
        Ok(Self {
            truth: accepted.map(|lines| lines.truth(id)).transpose()?,
            build: builds_named_by(findings)
                .into_iter()
                .find(|folder| folder.is_dir()),
            ..Self::default()
        })
    }

    /// Results from another machine name sources that only a build can bring here.
    pub fn of(
        target: &Target,
        accepted: Option<&Accepted>,
        findings: &[Finding],
    ) -> Result<Self, bench::Error> {
        let named = builds_named_by(findings);
        let mut build = named.iter().find(|it| it.is_dir()).cloned();
        if build.is_none() && !named.is_empty() {
            match target.build() {
                Ok(built) => build = build_of(&built.command.program),
                Err(error) => {
                    progress::warn(&format!("{} is shown without sources: {error}", target.id));
                }
            }
        }
        let truth =
            accepted.map_or_else(|| bench::truth(target), |lines| lines.truth(&target.id))?;
        let functions = functions_at_fault(target, &truth, findings).unwrap_or_else(|error| {
            let id = &target.id;
            progress::warn(&format!(
                "cannot tell which functions hold the cause of {id}: {error}"
            ));
            Vec::new()
        });
        Ok(Self {
            bug: target.bug.clone(),
            truth: Some(truth),
            build,
            functions,
        })
    }

    /// A finding's line, where it lies on this machine.
    pub fn here(&self, finding: &Finding) -> SourceLine {
        let line = finding.best().suspect.line.clone();
        match &self.build {
            Some(build) if !Path::new(&*line.file).exists() => SourceLine {
                file: build.join(&finding.place.file).to_string_lossy().into(),
                ..line
            },
            _ => line,
        }
    }

    pub fn is_found_by(&self, finding: &Finding) -> bool {
        let suspect = &finding.best().suspect;
        match suspect.whole_function {
            true => self.functions.contains(&finding.place),
            false => self.accepts(&suspect.line),
        }
    }

    pub fn accepts(&self, line: &SourceLine) -> bool {
        self.truth.as_ref().is_some_and(|truth| truth.accepts(line))
    }

    /// The accepted lines whose files can be found, among those of `findings` if possible.
    pub fn accepted_lines(&self, findings: &[Finding]) -> Vec<SourceLine> {
        let mut files: Vec<_> = findings.iter().map(|it| self.here(it).file).collect();
        let below = self.build.iter().flat_map(|it| files_below(it));
        files.extend(below.map(|it| it.to_string_lossy().into()));
        let find = |location: &AcceptedLine| {
            let mut lines = files.iter().map(|file| SourceLine {
                file: file.clone(),
                line: location.line,
                function: "".into(),
            });
            lines.find(|it| location.matches(it))
        };
        let locations = self.truth.iter().flat_map(GroundTruth::locations);
        locations.filter_map(find).collect()
    }
}

fn build_of(path: &Path) -> Option<PathBuf> {
    Some(target::split_build(path)?.0.to_owned())
}

fn builds_named_by(findings: &[Finding]) -> Vec<PathBuf> {
    let files = findings
        .iter()
        .map(|finding| &finding.best().suspect.line.file);
    files
        .filter_map(|file| build_of(Path::new(&**file)))
        .collect()
}

/// Only the program knows which lines a function has, so it is opened if a finding names one.
fn functions_at_fault(
    target: &Target,
    truth: &GroundTruth,
    findings: &[Finding],
) -> Result<Vec<Place>, bench::Error> {
    let is_whole = |it: &&Finding| it.best().suspect.whole_function;
    let whole: Vec<&Finding> = findings.iter().filter(is_whole).collect();
    if whole.is_empty() {
        return Ok(Vec::new());
    }
    let command = target.build()?.command;
    let build = build_of(&command.program);
    let options = Options {
        monitor: progress::monitor().clone(),
        ..Options::default()
    };
    let subject = Subject::prepare(command, target.seed(None)?, options)?;
    let mut truth = truth.clone();
    truth.locate(subject.program());
    let is_found = |finding: &&Finding| {
        let mut here: Suspect = finding.best().suspect.clone();
        if let Some(build) = &build {
            here.line.file = build.join(&finding.place.file).to_string_lossy().into();
        }
        truth.is_found_by(&here)
    };
    let found = whole.into_iter().filter(is_found);
    Ok(found.map(|it| it.place.clone()).collect())
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
    entries.sort_by_key(|it| it.file_name());
    let files = entries.iter().flat_map(|entry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_below(&entry.path()),
        _ => vec![entry.path()],
    });
    files.collect()
}
