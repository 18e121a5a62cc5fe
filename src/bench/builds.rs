//! Builds the targets that a plan's trials need, before any of the trials starts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Error;
use super::plan::Trial;
use super::record::project_of;
use super::schedule::TrialFailure;
use super::scoring::RecordedTruth;
use super::target::{BuildOptions, Target};
use super::trial::{TrialRunner, TrialSettings, with_save_error};
use crate::console;
use crate::methods::external::ExternalMethod;
use crate::session::target::{TargetBuilds, TargetFacts};

/// The builds by target id. A target that failed to build is absent.
#[derive(Default, Serialize, Deserialize)]
pub struct PreparedBuilds {
    pub targets: BTreeMap<String, TargetBuilds>,
}

impl PreparedBuilds {
    /// Builds every target of `trials` in advance, since a compiler would take cores from timed
    /// work. The trials of a target that fails to build are recorded as failed.
    pub fn make(trials: &[Trial<'_>], settings: &TrialSettings) -> (Self, Vec<TrialFailure>) {
        let mut by_target: BTreeMap<&str, Vec<&Trial<'_>>> = BTreeMap::new();
        for trial in trials {
            by_target.entry(&trial.target.id).or_default().push(trial);
        }
        let (mut builds, mut failures) = (Self::default(), Vec::new());
        for (id, trials) in by_target {
            let methods = trials.iter().flat_map(|trial| trial.externals());
            match build_target(trials[0].target, methods) {
                _ if console::is_interrupted() => break,
                Ok(built) => drop(builds.targets.insert(id.to_owned(), built)),
                Err(error) => {
                    let build = trials[0].target.describe_build().ok();
                    let saved = trials.iter().try_for_each(|trial| {
                        let runner = TrialRunner::new(trial, settings, build.clone());
                        runner.record_failure(&trial.rankings, &error)
                    });
                    failures.extend(TrialFailure::each(id, with_save_error(saved, error)));
                }
            }
        }
        (builds, failures)
    }

    pub fn has(&self, trial: &Trial<'_>) -> bool {
        self.targets.contains_key(&trial.target.id)
    }
}

/// Builds a target's default program, and one for each external method that sets build variables.
pub fn build_target<'a>(
    target: &Target,
    methods: impl IntoIterator<Item = &'a ExternalMethod>,
) -> Result<TargetBuilds, Error> {
    let (usual, mut own) = (target.build()?, BTreeMap::new());
    for method in methods {
        if let Some(variables) = method.build() {
            own.entry(method.name.clone()).or_insert_with(|| {
                let built = target.build_with(&BuildOptions {
                    variables: variables.clone(),
                    ..BuildOptions::default()
                });
                built.map_err(|error| error.to_string())
            });
        }
    }
    Ok(TargetBuilds {
        id: target.id.clone(),
        usual,
        build: Some(target.describe_build()?),
        own,
        facts: TargetFacts {
            project: project_of(target),
            target_folder: RecordedTruth::from_target(target).folder,
            target_lines: target.accepted_lines.clone(),
        },
    })
}
