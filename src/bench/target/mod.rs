//! Targets: real bugs with known root causes.
//!
//! A `Catalog` finds the targets' folders. A *native* folder has a `target.toml` (`manifest`,
//! `native`), and a *classic* one has the original RCABench's shell scripts (`classic`). `source`
//! fetches a program's archive, and `cache` keeps each build for reuse. `check` verifies a target,
//! and `draft` creates a target from a user's crash and fix.

mod archive;
mod build_inputs;
mod cache;
mod catalog;
mod check;
mod classic;
mod coverage;
mod download;
mod draft;
mod edit;
mod error;
mod folder;
mod identity;
mod manifest;
mod mirror;
mod native;
mod sample;
mod script;
mod source;
mod toolchain;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use crate::session::target::BuildIdentity;
pub use cache::root as cache_root;
pub use catalog::Catalog;
pub use check::StepStatus;
pub use draft::TargetDraft;
pub use error::Error;
pub use manifest::Bug;
pub use script::log_tail;
pub use source::import_archive;
pub use toolchain::compilers;
#[cfg(any(test, feature = "fuzzing"))]
pub use {folder::TargetFolder, manifest::load as load_manifest};

use crate::base::names::UnknownName;
use crate::engine::exec;
use crate::methods::external::BuildVariables;
use crate::methods::rank::GroundTruth;
use toolchain::Toolchain;

/// The name of the seed (an input that crashes the target) that is used when none is chosen.
pub const DEFAULT_SEED: &str = "default";
const NO_EDITS: &[edit::SourceEdit] = &[];

/// One bug in one program.
#[derive(Debug)]
pub struct Target {
    /// The name of its folder.
    pub id: String,
    /// The facts about the bug, which are empty for a classic folder.
    pub bug: Bug,
    /// The target's folder on disk. It is `None` for a *bundled* target, embedded in our binary.
    pub folder: Option<PathBuf>,
    /// The lines that count as the root cause (the ground truth), each as `file:line`.
    pub accepted_lines: Vec<String>,
    seeds: BTreeMap<String, Vec<u8>>,
    recipe: Recipe,
}

/// How to build a target: from a `target.toml`, or with the original RCABench's scripts.
#[derive(Debug)]
enum Recipe {
    Native(Box<native::NativeRecipe>),
    Classic(classic::ClassicRecipe),
}

/// Parses accepted lines into the form that scores rankings. `id` names the target in errors.
pub fn parse_truth(id: &str, lines: &[String]) -> Result<GroundTruth, Error> {
    GroundTruth::parse(&lines.join("\n"))
        .map_err(|cause| Error::Invalid(format!("the accepted lines of {id}: {cause}")))
}

fn compile_regex(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(pattern).expect("the pattern is valid")
}

impl Target {
    /// Returns the bytes of the seed called `name`, or of the default seed.
    pub fn seed(&self, name: Option<&str>) -> Result<Vec<u8>, Error> {
        let name = name.unwrap_or(DEFAULT_SEED);
        let seed = self.seeds.get(name).cloned();
        seed.ok_or_else(|| Error::UnknownSeed {
            id: self.id.clone(),
            name: name.to_owned(),
            known: self.seed_names().join(", "),
        })
    }

    /// Looks up a seed's name, ignoring case if need be, and returns it as the target spells it.
    pub fn find_seed_name(&self, name: &str) -> Result<String, UnknownName> {
        let valid = self.seed_names();
        let exact = valid.iter().find(|known| **known == name);
        let found = exact.or(valid.iter().find(|known| known.eq_ignore_ascii_case(name)));
        let unknown = || UnknownName::new(&format!("seed of {}:", self.id), name, &valid);
        found.map(ToString::to_string).ok_or_else(unknown)
    }

    pub fn seed_names(&self) -> Vec<&str> {
        self.seeds.keys().map(String::as_str).collect()
    }

    pub fn truth(&self) -> Result<GroundTruth, Error> {
        parse_truth(&self.id, &self.accepted_lines)
    }

    /// Builds the program, unless the cache already holds this build, and returns its command.
    pub fn build(&self) -> Result<exec::Command, Error> {
        self.build_with(&BuildVariables::new())
    }

    /// Like `build`, but `variables` (such as `CFLAGS`) override the environment variables.
    pub fn build_with(&self, variables: &BuildVariables) -> Result<exec::Command, Error> {
        let toolchain = Toolchain::from_env(variables);
        match &self.recipe {
            Recipe::Native(recipe) => recipe.build(&self.id, &toolchain, NO_EDITS),
            Recipe::Classic(recipe) => recipe.build(&self.id, toolchain),
        }
    }

    /// Builds the program with its bug repaired, if the target says how.
    pub fn build_repaired(&self) -> Result<Option<exec::Command>, Error> {
        match &self.recipe {
            Recipe::Native(recipe) if !recipe.repair.is_empty() => {
                let label = format!("{} (repaired)", self.id);
                let toolchain = Toolchain::from_env(&BuildVariables::new());
                recipe.build(&label, &toolchain, &recipe.repair).map(Some)
            }
            _ => Ok(None),
        }
    }
}
