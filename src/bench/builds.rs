//! The builds of the targets that some trials need, made before any of them starts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Error;
use super::plan::Trial;
use super::schedule::Failure;
use super::target::Target;
use super::trial::{Run, Settings};
use crate::base::interrupt;
use crate::methods::external::ExternalMethod;
use crate::session::target::TargetBuilds;

/// By the target's id. One that failed to build is absent.
#[derive(Default, Serialize, Deserialize)]
pub struct Builds {
    pub targets: BTreeMap<String, TargetBuilds>,
}

impl Builds {
    /// A compiler would take cores from timed work, so all are made first. The trials of a
    /// target that fails to build are recorded as failed.
    pub fn make(trials: &[Trial<'_>], settings: &Settings) -> (Self, Vec<Failure>) {
        let mut by_target: BTreeMap<&str, Vec<&Trial<'_>>> = BTreeMap::new();
        for trial in trials {
            by_target.entry(&trial.target.id).or_default().push(trial);
        }
        let (mut builds, mut failures) = (Self::default(), Vec::new());
        for (id, trials) in by_target {
            let methods = trials.iter().flat_map(|trial| trial.externals());
            match build_target(trials[0].target, methods) {
                _ if interrupt::requested() => break,
                Ok(programs) => drop(builds.targets.insert(id.to_owned(), programs)),
                Err(error) => {
                    let build = trials[0].target.describe_build().ok();
                    let record =
                        |trial: &&Trial<'_>| Run::new(trial, settings, build.clone()).fail(&error);
                    let errors = trials.iter().try_for_each(record).err();
                    failures.extend(errors.into_iter().chain([error]).map(|error| Failure {
                        what: id.to_owned(),
                        error,
                    }));
                }
            }
        }
        (builds, failures)
    }

    pub fn has(&self, trial: &Trial<'_>) -> bool {
        self.targets.contains_key(&trial.target.id)
    }
}

/// Builds a target's usual program, and those that the external `methods` want for themselves.
pub fn build_target<'a>(
    target: &Target,
    methods: impl IntoIterator<Item = &'a ExternalMethod>,
) -> Result<TargetBuilds, Error> {
    let (usual, mut own) = (target.build()?, BTreeMap::new());
    for method in methods {
        if let Some(variables) = method.build() {
            own.entry(method.name().to_owned()).or_insert_with(|| {
                let built = target.build_with(variables);
                built.map_err(|error| error.to_string())
            });
        }
    }
    Ok(TargetBuilds {
        id: target.id.clone(),
        usual,
        build: Some(target.describe_build()?),
        own,
    })
}
