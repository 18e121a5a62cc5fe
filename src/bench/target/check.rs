//! Verifies a target for `target check`: its seeds crash, its accepted lines have code, and its
//! repair works.

use std::collections::BTreeSet;

use super::coverage::{self, LineCoverage};
use super::{BuildOptions, Error, Recipe, Target};
use crate::engine::exec::{self, Options, Subject};
use crate::failure::{Crash, FailureKind, Outcome};
use crate::methods::rank::GroundTruth;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepStatus {
    Ok,
    /// The user should know, but the target can be used.
    Warning,
    Failed,
}

type CheckSteps = Vec<(StepStatus, String)>;

impl Target {
    /// Builds the target and tests every claim that it makes. A false claim is a failed step, and
    /// only what prevents the check is an error.
    pub fn check(&self, options: &Options) -> Result<CheckSteps, Error> {
        let building = BuildOptions {
            jobs: options.jobs,
            ..BuildOptions::default()
        };
        let command = self.build_with(&building)?;
        let mut steps = vec![(StepStatus::Ok, "it builds".to_owned())];
        let truth = self.truth()?;
        let mut crashing = Vec::new();
        for name in self.seed_names() {
            let seed = self.seed(Some(name))?;
            let subject = match Subject::prepare(command.clone(), seed.clone(), options.clone()) {
                Err(exec::Error::NoCrash(how)) => {
                    steps.push((StepStatus::Failed, format!("seed {name}: {how}")));
                    continue;
                }
                prepared => prepared?,
            };
            let coverage = coverage::measure(&subject)?;
            if crashing.is_empty() {
                steps.extend(self.check_lines(&truth, &coverage));
            }
            let crash = describe(subject.crash());
            steps.push((
                StepStatus::Ok,
                format!("seed {name} {}: {crash}", verb(subject.crash())),
            ));
            let (status, lines) = check_execution(&truth, &coverage);
            steps.push((status, format!("seed {name} executes {lines}")));
            crashing.push((name, seed, subject.crash().clone()));
        }
        if !crashing.is_empty()
            && let Some(repaired) = self.build_repaired(&building)?
        {
            for (name, seed, failure) in crashing {
                let still_leaks = failure.kind == FailureKind::MemoryLeak
                    && exec::leaks(&repaired, &seed, options)?;
                let (status, end) = match exec::run_plain(&repaired, &seed, options)?.outcome {
                    _ if still_leaks => (StepStatus::Failed, "still leaks".to_owned()),
                    outcome => check_repair(outcome, &failure),
                };
                steps.push((status, format!("with the repair, seed {name} {end}")));
            }
        }
        let doubts = self.bug.doubts.iter();
        steps.extend(doubts.map(|doubt| (StepStatus::Warning, format!("doubtful label: {doubt}"))));
        Ok(steps)
    }

    /// Checks that each accepted line has code, and in one file only.
    fn check_lines(&self, truth: &GroundTruth, coverage: &LineCoverage) -> CheckSteps {
        let mut steps = Vec::new();
        for location in truth.locations() {
            let lines = coverage.keys().filter(|line| location.matches(line));
            let files: BTreeSet<&str> = lines.map(|line| &*line.file).collect();
            if files.is_empty() {
                // The original RCABench's targets list such lines, and must work unchanged.
                let status = match self.recipe {
                    Recipe::Classic(_) => StepStatus::Warning,
                    Recipe::Native(_) => StepStatus::Failed,
                };
                let why = "has no code in this build, so no method can rank it";
                steps.push((status, format!("{location} {why}")));
            } else if files.len() > 1 {
                let files = Vec::from_iter(files).join(" and ");
                let text = format!("{location} matches {files}; add its folder");
                steps.push((StepStatus::Warning, text));
            }
        }
        if steps.is_empty() {
            steps.push((StepStatus::Ok, "every accepted line has code".into()));
        }
        steps
    }
}

/// Checks that a seed executes an accepted line, and lists those that it executes.
fn check_execution(truth: &GroundTruth, coverage: &LineCoverage) -> (StepStatus, String) {
    let executed: Vec<String> = (truth.locations().iter())
        .filter(|location| (coverage.iter()).any(|(line, &ran)| ran && location.matches(line)))
        .map(ToString::to_string)
        .collect();
    match executed.is_empty() {
        true => (StepStatus::Failed, "no accepted line".into()),
        false => (StepStatus::Ok, executed.join(" ")),
    }
}

/// Checks that a seed's run of the repaired program passed, and says how it ended.
fn check_repair(outcome: Outcome, old: &Crash) -> (StepStatus, String) {
    let failure = match outcome {
        Outcome::Pass(_) => return (StepStatus::Ok, format!("no longer {}", verb(old))),
        Outcome::Crash(crash) => format!("still {}: {}", verb(&crash), describe(&crash)),
        Outcome::Lost => "is killed from outside".into(),
        Outcome::Timeout => "times out".into(),
        Outcome::OutOfMemory => "runs out of memory".into(),
    };
    (StepStatus::Failed, failure)
}

fn verb(failure: &Crash) -> &'static str {
    if failure.kind.is_crash() {
        "crashes"
    } else {
        "fails"
    }
}

pub fn describe(crash: &Crash) -> String {
    match &crash.place {
        Some(place) => {
            let file = place.file.rsplit('/').next().unwrap_or_default();
            format!("{} at {file}:{}", crash.kind, place.line)
        }
        None => crash.kind.to_string(),
    }
}
