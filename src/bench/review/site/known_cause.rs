//! Finds a target's known cause and its sources on this machine, for showing beside the findings.

use std::path::{Path, PathBuf};

use crate::base::paths::split_build;
use crate::bench::review::{Error, FindingLocation, ReviewFinding};
use crate::bench::scoring::RecordedTruth;
use crate::bench::target::{Bug, Target, parse_truth};
use crate::console;
use crate::engine::exec::{Options, Subject};
use crate::methods::rank::{AcceptedLine, GroundTruth};
use crate::program::SourceLine;

/// A target's bug and accepted lines, as far as they are known on this machine.
#[derive(Default)]
pub struct KnownCause {
    pub bug: Bug,
    pub truth: Option<GroundTruth>,
    /// The folder of the target's built sources on this machine.
    build: Option<PathBuf>,
    /// The findings that name a whole function in which an accepted line lies.
    functions: Vec<FindingLocation>,
}

impl KnownCause {
    /// Describes the target `id`. Without `target`, only what the results record is known.
    pub fn load(
        id: &str,
        target: Option<&Target>,
        accepted: Option<&RecordedTruth>,
        findings: &[ReviewFinding],
    ) -> Result<Self, Error> {
        let files = (findings.iter()).map(|finding| Path::new(&*finding.best().suspect.line.file));
        let recorded_builds: Vec<_> = files.filter_map(build_of).collect();
        let truth = accepted.map(|accepted| parse_truth(id, &accepted.lines));
        let mut known = Self {
            truth: truth.or(target.map(Target::truth)).transpose()?,
            build: recorded_builds
                .iter()
                .find(|folder| folder.is_dir())
                .cloned(),
            ..Self::default()
        };
        let (Some(target), Some(truth)) = (target, &known.truth) else {
            console::warn(&format!(
                "only what the results record of {id} can be shown; give the --targets-dir that they were made with"
            ));
            return Ok(known);
        };
        // Results from another machine refer to its cache, so we build to get the sources here.
        if known.build.is_none() && !recorded_builds.is_empty() {
            match target.build() {
                Ok(command) => known.build = build_of(&command.program),
                Err(error) => console::warn(&format!("{id} is shown without sources: {error}")),
            }
        }
        match functions_at_fault(target, truth, findings) {
            Ok(functions) => known.functions = functions,
            Err(error) => console::warn(&format!(
                "cannot tell which functions hold the cause of {id}: {error}"
            )),
        }
        known.bug = target.bug.clone();
        Ok(known)
    }

    /// Returns a finding's line with the path that its file has on this machine.
    pub fn local_line(&self, finding: &ReviewFinding) -> SourceLine {
        let line = finding.best().suspect.line.clone();
        match &self.build {
            Some(build) if !Path::new(&*line.file).exists() => SourceLine {
                file: build.join(&finding.place.file).to_string_lossy().into(),
                ..line
            },
            _ => line,
        }
    }

    /// Returns whether a finding is an accepted line, or a function that holds one.
    pub fn is_found_by(&self, finding: &ReviewFinding) -> bool {
        let suspect = &finding.best().suspect;
        match suspect.whole_function {
            true => self.functions.contains(&finding.place),
            false => self.accepts(&suspect.line),
        }
    }

    pub fn accepts(&self, line: &SourceLine) -> bool {
        self.truth.as_ref().is_some_and(|truth| truth.accepts(line))
    }

    /// Returns the accepted lines whose files can be found, preferably among those of `findings`.
    pub fn accepted_lines(&self, findings: &[ReviewFinding]) -> Vec<SourceLine> {
        let named = findings.iter().map(|finding| self.local_line(finding).file);
        let built = self.build.iter().flat_map(|build| files_below(build));
        let files = Vec::from_iter(named.chain(built.map(|path| path.to_string_lossy().into())));
        let find = |accepted: &AcceptedLine| {
            Some(SourceLine {
                file: files.iter().find(|file| accepted.is_in(file))?.clone(),
                line: accepted.line,
                function: "".into(),
            })
        };
        let locations = self.truth.iter().flat_map(GroundTruth::locations);
        locations.filter_map(find).collect()
    }
}

/// Returns the top of the built sources in which `path` lies, in any machine's cache.
fn build_of(path: &Path) -> Option<PathBuf> {
    Some(split_build(path)?.0.to_owned())
}

/// Returns the findings that name a function with an accepted line. Only the program knows which
/// lines a function has, so it is built if any finding names a whole function.
fn functions_at_fault(
    target: &Target,
    truth: &GroundTruth,
    findings: &[ReviewFinding],
) -> Result<Vec<FindingLocation>, Error> {
    let is_whole = |finding: &&ReviewFinding| finding.best().suspect.whole_function;
    let whole: Vec<&ReviewFinding> = findings.iter().filter(is_whole).collect();
    if whole.is_empty() {
        return Ok(Vec::new());
    }
    let command = target.build()?;
    let build = build_of(&command.program);
    let options = Options {
        monitor: console::monitor().clone(),
        ..Options::default()
    };
    let subject = Subject::prepare(command, target.seed(None)?, options)?;
    let mut truth = truth.clone();
    truth.locate(subject.program());
    let is_found = |finding: &&ReviewFinding| {
        let mut suspect = finding.best().suspect.clone();
        if let Some(build) = &build {
            suspect.line.file = build.join(&finding.place.file).to_string_lossy().into();
        }
        truth.is_found_by(&suspect)
    };
    let found = whole.into_iter().filter(is_found);
    Ok(found.map(|finding| finding.place.clone()).collect())
}

/// Lists every file below `folder`, in a fixed order.
fn files_below(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    let paths = walk.build().flatten().map(ignore::DirEntry::into_path);
    paths.filter(|path| !path.is_dir())
}
