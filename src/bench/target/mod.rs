//! Targets: real bugs with known root causes.
//!
//! A `Catalog` finds the targets' folders. A *native* folder has a `target.toml` (`manifest`,
//! `native`), and a *classic* one has the original RCABench's shell scripts (`classic`). `source`
//! fetches a program's archive, and `cache` keeps each build for reuse. Targets of one project can
//! share their source files (`store`) and their object files (`objects`). `check` verifies a
//! target, `draft` creates one from a user's crash and fix, and `mine` many from a git history.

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
pub mod mine;
mod mirror;
mod native;
mod objects;
mod sample;
mod script;
mod seed;
mod source;
mod store;
mod toolchain;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use crate::session::target::BuildIdentity;
pub use cache::root as cache_root;
pub use catalog::Catalog;
pub use check::StepStatus;
pub use draft::TargetDraft;
pub use error::Error;
pub use manifest::Bug;
pub use objects::{COMPILER_FLAG, run_compiler};
pub use script::{BuildOptions, log_tail};
pub use source::import_archive;
pub use toolchain::compilers;
#[cfg(any(test, feature = "fuzzing"))]
pub use {folder::TargetFolder, manifest::load as load_manifest};

use crate::base::names::UnknownName;
use crate::engine::exec;
use crate::failure::Rule;
use crate::methods::rank::GroundTruth;
use native::{BuildVariant, NativeBuild};
#[cfg(any(test, feature = "fuzzing"))]
pub use {objects::CompilerCall, objects::parse_dependencies, store::StoredEntry};

/// The name of the seed (an input that crashes the target) that is used when none is chosen.
pub const DEFAULT_SEED: &str = "default";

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
    /// The seeds in the target's folder. The recipe may name others, inside the source.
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
        if let Recipe::Native(recipe) = &self.recipe
            && let (Some(seed), Some(source)) = (recipe.seeds.get(name), &recipe.source)
        {
            return seed.read(source);
        }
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
        let mut names = Vec::from_iter(self.seeds.keys().map(String::as_str));
        if let Recipe::Native(recipe) = &self.recipe {
            names.extend(recipe.seeds.keys().map(String::as_str));
        }
        names.sort_unstable();
        names
    }

    pub fn truth(&self) -> Result<GroundTruth, Error> {
        parse_truth(&self.id, &self.accepted_lines)
    }

    /// Builds the program, unless the cache already holds this build, and returns its command.
    pub fn build(&self) -> Result<exec::Command, Error> {
        self.build_with(&BuildOptions::default())
    }

    pub fn build_with(&self, options: &BuildOptions) -> Result<exec::Command, Error> {
        match &self.recipe {
            Recipe::Native(recipe) => {
                let command = kept(recipe.build(&self.id, BuildVariant::Buggy, options)?)?;
                let needs_repair = command.fail_if.contains(&Rule::Differs(None));
                Ok(
                    match needs_repair
                        .then(|| self.build_repaired(options))
                        .transpose()?
                        .flatten()
                    {
                        Some(repaired) => comparing_with(command, &repaired.program),
                        None => command,
                    },
                )
            }
            Recipe::Classic(recipe) => recipe.build(&self.id, options),
        }
    }

    /// Builds the program with its bug repaired, if the target says how.
    pub fn build_repaired(&self, options: &BuildOptions) -> Result<Option<exec::Command>, Error> {
        match &self.recipe {
            Recipe::Native(recipe) if recipe.has_repair() => {
                let label = format!("{} (repaired)", self.id);
                let command = kept(recipe.build(&label, BuildVariant::Repaired, options)?)?;
                Ok(Some(comparing_with(command.clone(), &command.program)))
            }
            _ => Ok(None),
        }
    }
}

fn kept(mut build: NativeBuild<'_>) -> Result<exec::Command, Error> {
    build.keep()?;
    Ok(build.command.clone())
}

/// Returns `command` with `repaired` as the program that its rule `differs` compares with.
fn comparing_with(mut command: exec::Command, repaired: &Path) -> exec::Command {
    for rule in command
        .fail_if
        .iter_mut()
        .filter(|rule| **rule == Rule::Differs(None))
    {
        *rule = Rule::Differs(Some(repaired.to_owned()));
    }
    command
}
