//! Targets: real bugs with known root causes.
//!
//! A `Catalog` finds their folders, which are in our format (`manifest`, `native`) or RCABench's
//! (`classic`). `source` fetches a program's archive, and it is built once into the `cache`.
//! `check` verifies a target, and `draft` makes a new one.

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

/// The seed that is used when none is named.
pub const DEFAULT_SEED: &str = "default";

/// One bug in one program.
#[derive(Debug)]
pub struct Target {
    /// The name of its folder.
    pub id: String,
    /// The facts about the bug, which are mostly empty for a folder in RCABench's format.
    pub bug: Bug,
    /// The folder that the target was read from, unless it is bundled.
    pub folder: Option<PathBuf>,
    /// The accepted root-cause lines, each as `file:line`.
    pub locations: Vec<String>,
    seeds: BTreeMap<String, Vec<u8>>,
    recipe: Recipe,
}

/// The instructions for building a target, in our format or in RCABench's.
#[derive(Debug)]
enum Recipe {
    Native(Box<native::NativeRecipe>),
    Classic(classic::ClassicRecipe),
}

/// Parses the accepted `lines` of the target `id`.
pub fn parse_truth(id: &str, lines: &[String]) -> Result<GroundTruth, Error> {
    GroundTruth::parse(&lines.join("\n"))
        .map_err(|cause| Error::Invalid(format!("the accepted lines of {id}: {cause}")))
}

fn compile_regex(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(pattern).expect("the pattern is valid")
}

impl Target {
    /// Returns the crashing input called `name`, or the default one.
    pub fn seed(&self, name: Option<&str>) -> Result<Vec<u8>, Error> {
        let name = name.unwrap_or(DEFAULT_SEED);
        let seed = self.seeds.get(name).cloned();
        seed.ok_or_else(|| Error::UnknownSeed {
            id: self.id.clone(),
            name: name.to_owned(),
            known: self.seed_names().join(", "),
        })
    }

    /// Returns the target's own spelling of the name of one of its crashing inputs.
    pub fn find_seed_name(&self, name: &str) -> Result<String, UnknownName> {
        let valid = self.seed_names();
        let exact = valid.iter().find(|own| **own == name);
        let found = exact.or(valid.iter().find(|own| own.eq_ignore_ascii_case(name)));
        let unknown = || UnknownName::new(&format!("seed of {}:", self.id), name, &valid);
        found.map(ToString::to_string).ok_or_else(unknown)
    }

    /// Returns the names of the crashing inputs, sorted.
    pub fn seed_names(&self) -> Vec<&str> {
        self.seeds.keys().map(String::as_str).collect()
    }

    /// Parses the accepted lines, for scoring rankings.
    pub fn truth(&self) -> Result<GroundTruth, Error> {
        parse_truth(&self.id, &self.locations)
    }

    /// Builds the program, unless the cache already holds this build, and returns its command.
    pub fn build(&self) -> Result<exec::Command, Error> {
        self.build_with(&BuildVariables::new())
    }

    /// Builds the program with `variables` in the place of the environment's.
    pub fn build_with(&self, variables: &BuildVariables) -> Result<exec::Command, Error> {
        let toolchain = Toolchain::from_env(variables);
        match &self.recipe {
            Recipe::Native(recipe) => recipe.build(&self.id, &toolchain, &[]),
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
