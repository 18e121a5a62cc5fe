//! Real bugs with known root causes: finding their folders, getting their sources, building them.

mod archive;
mod build;
mod cache;
mod catalog;
mod check;
mod classic;
mod download;
mod draft;
mod edit;
mod error;
mod folder;
mod identity;
mod ingredients;
mod manifest;
mod mirror;
mod reach;
mod sample;
mod source;
mod tool;
mod toolchain;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use crate::base::paths::split_build;
pub use cache::{key_in as cache_key_in, root as cache_root};
pub use catalog::Catalog;
pub use check::Verdict;
pub use draft::Draft;
pub use error::Error;
pub use identity::Build;
pub use manifest::Bug;
pub use source::import_archive;
pub use tool::tail;
pub use toolchain::compilers;
#[cfg(any(test, feature = "fuzzing"))]
pub use {folder::Folder, manifest::load as load_manifest};

use crate::base::names::UnknownName;
use crate::engine::exec;
use crate::methods::external::BuildVariables;
use toolchain::Toolchain;

/// The seed that is used when none is named.
pub const DEFAULT_SEED: &str = "default";

/// One bug in one program.
#[derive(Debug)]
pub struct Target {
    /// The name of its folder.
    pub id: String,
    /// What is known about the bug. Mostly empty for a folder in RCABench's format.
    pub bug: Bug,
    /// Where it was read from, unless it is bundled.
    pub folder: Option<PathBuf>,
    locations: Vec<String>,
    seeds: BTreeMap<String, Vec<u8>>,
    recipe: Recipe,
}

#[derive(Debug)]
enum Recipe {
    Native(Box<build::Recipe>),
    Classic(classic::Recipe),
}

/// A target that is ready to run.
#[derive(Clone, Debug)]
pub struct Built {
    /// The program and its arguments.
    pub command: exec::Command,
}

impl Target {
    /// The crashing input called `name`, or the default one.
    pub fn seed(&self, name: Option<&str>) -> Result<Vec<u8>, Error> {
        let name = name.unwrap_or(DEFAULT_SEED);
        self.seeds
            .get(name)
            .cloned()
            .ok_or_else(|| Error::UnknownSeed {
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

    /// The names of the crashing inputs, sorted.
    pub fn seed_names(&self) -> Vec<&str> {
        self.seeds.keys().map(String::as_str).collect()
    }

    /// The accepted root-cause lines, each as `file:line`.
    pub fn locations(&self) -> &[String] {
        &self.locations
    }

    /// Builds the program, unless the cache already holds this very build.
    pub fn build(&self) -> Result<Built, Error> {
        self.build_with(&BuildVariables::new())
    }

    /// As `build`, with `variables` in the place of the environment's.
    pub fn build_with(&self, variables: &BuildVariables) -> Result<Built, Error> {
        let toolchain = Toolchain::from_env(variables);
        match &self.recipe {
            Recipe::Native(recipe) => recipe.build(&self.id, &toolchain, &[]),
            Recipe::Classic(recipe) => recipe.build(&self.id, toolchain),
        }
    }

    /// Builds the program with its bug repaired, if the target says how.
    pub fn build_repaired(&self) -> Result<Option<Built>, Error> {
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
