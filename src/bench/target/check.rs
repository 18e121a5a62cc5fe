//! Proving a target: its seeds crash, its accepted lines are real, and its repair works.

use std::collections::BTreeSet;

use super::error::Error;
use super::reach::{self, Reach};
use super::{Built, Recipe, Target};
use crate::engine::exec::{self, Options, Subject};
use crate::failure::{Crash, Outcome};
use crate::methods::rank::GroundTruth;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// Worth knowing, but the target can be used.
    Warning,
    Failed,
}

/// The result of one step of a check.
#[derive(Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub text: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, verdict: Verdict, text: String) {
        self.0.push(Finding { verdict, text });
    }
}

impl Target {
    /// Builds the target and tries every claim that it makes. Only what stops that is an error.
    pub fn check(&self, options: &Options) -> Result<Vec<Finding>, Error> {
        let built = self.build()?;
        let mut findings = Findings::default();
        findings.add(Verdict::Ok, "it builds".into());
        let truth = GroundTruth::parse(&self.locations.join("\n"))
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let mut crashing = Vec::new();
        for (name, seed) in &self.seeds {
            let command = built.command.clone();
            let subject = match Subject::prepare(command, seed.clone(), options.clone()) {
                Err(exec::Error::NoCrash(how)) => {
                    findings.add(Verdict::Failed, format!("seed {name}: {how}"));
                    continue;
                }
                prepared => prepared?,
            };
            let reach = reach::of_seed(&subject)?;
            if crashing.is_empty() {
                self.check_lines(&truth, &reach, &mut findings);
            }
            check_seed(name, subject.crash(), &truth, &reach, &mut findings);
            crashing.push((name.as_str(), seed.as_slice()));
        }
        if !crashing.is_empty()
            && let Some(repaired) = self.build_repaired()?
        {
            check_repair(&repaired, &crashing, options, &mut findings)?;
        }
        Ok(findings.0)
    }

    fn check_lines(&self, truth: &GroundTruth, reach: &Reach, findings: &mut Findings) {
        let before = findings.0.len();
        for location in truth.locations() {
            let lines = reach.keys().filter(|line| location.matches(line));
            let files: BTreeSet<&str> = lines.map(|line| &*line.file).collect();
            if files.is_empty() {
                // RCABench's own lists hold such lines, and its folders are not ours to correct.
                let verdict = match self.recipe {
                    Recipe::Classic(_) => Verdict::Warning,
                    Recipe::Native(_) => Verdict::Failed,
                };
                let text =
                    format!("{location} has no code in this build, so no method can rank it");
                findings.add(verdict, text);
            } else if files.len() > 1 {
                let files = Vec::from_iter(files).join(" and ");
                let text = format!("{location} matches {files}; add its folder");
                findings.add(Verdict::Warning, text);
            }
        }
        if findings.0.len() == before {
            findings.add(Verdict::Ok, "every accepted line has code".into());
        }
    }
}

fn check_seed(
    name: &str,
    crash: &Crash,
    truth: &GroundTruth,
    reach: &Reach,
    findings: &mut Findings,
) {
    findings.add(
        Verdict::Ok,
        format!("seed {name} crashes: {}", describe(crash)),
    );
    let executed: Vec<String> = (truth.locations().iter())
        .filter(|location| {
            reach
                .iter()
                .any(|(line, &ran)| ran && location.matches(line))
        })
        .map(ToString::to_string)
        .collect();
    if executed.is_empty() {
        findings.add(
            Verdict::Failed,
            format!("seed {name} executes no accepted line"),
        );
    } else {
        findings.add(
            Verdict::Ok,
            format!("seed {name} executes {}", executed.join(" ")),
        );
    }
}

fn check_repair(
    repaired: &Built,
    seeds: &[(&str, &[u8])],
    options: &Options,
    findings: &mut Findings,
) -> Result<(), Error> {
    for (name, seed) in seeds {
        let (verdict, end) = match exec::run_plain(&repaired.command, seed, options)?.outcome {
            Outcome::Pass(_) => (Verdict::Ok, "no longer crashes".into()),
            Outcome::Crash(crash) => (
                Verdict::Failed,
                format!("still crashes: {}", describe(&crash)),
            ),
            Outcome::Lost => (Verdict::Failed, "is killed from outside".into()),
            Outcome::Timeout => (Verdict::Failed, "times out".into()),
            Outcome::OutOfMemory => (Verdict::Failed, "runs out of memory".into()),
        };
        findings.add(verdict, format!("with the repair, seed {name} {end}"));
    }
    Ok(())
}

fn describe(crash: &Crash) -> String {
    match &crash.place {
        Some(place) => {
            let file = place.file.rsplit('/').next().unwrap_or_default();
            format!("{} at {file}:{}", crash.kind, place.line)
        }
        None => crash.kind.to_string(),
    }
}
