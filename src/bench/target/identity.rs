//! Describes a target's build in a way that is the same on any machine and in any cache folder.

use std::path::Path;

use super::build_inputs::BuildInputs;
use super::cache::CacheKey;
use super::native::BuildVariant;
use super::toolchain::Toolchain;
use super::{Error, Recipe, Target};
use crate::base::paths::split_build;
use crate::methods::external::BuildVariables;
use crate::session::target::BuildIdentity;

impl BuildIdentity {
    pub fn digest(&self) -> String {
        let mut key = CacheKey::default();
        for (_, value) in self.fields() {
            key.add(value);
        }
        key.finish()
    }
}

impl Target {
    /// Describes the build that `build` would give, without making it. This needs the compiler.
    pub fn describe_build(&self) -> Result<BuildIdentity, Error> {
        let toolchain = Toolchain::from_env(&BuildVariables::new());
        let inputs = BuildInputs::new(&self.recipe)?;
        Ok(BuildIdentity {
            source: inputs.source_digest(),
            script: inputs.script_digest(),
            compiler: toolchain.compiler_version()?,
            flags: toolchain.flags(),
            arguments: match &self.recipe {
                Recipe::Native(recipe) => recipe.run.describe(),
                Recipe::Classic(_) => String::new(),
            },
        })
    }

    /// Returns [`BuildIdentity::source`]. Line numbers mean the same in builds that share it.
    pub fn source_digest(&self) -> Result<String, Error> {
        Ok(BuildInputs::new(&self.recipe)?.source_digest())
    }

    /// Returns whether `program`, which lies in a cache, was built from this target's source.
    pub fn is_source_of(&self, program: &Path) -> Result<bool, Error> {
        match split_build(program) {
            Some((built, _)) => BuildInputs::new(&self.recipe)?.is_source_of(built),
            None => Ok(false),
        }
    }

    /// Returns the hash that ends the name of the build's cache folder. Older rcabench versions
    /// recorded nothing else about a build.
    pub fn cache_key(&self) -> Result<String, Error> {
        let mut toolchain = Toolchain::from_env(&BuildVariables::new());
        let key = match &self.recipe {
            Recipe::Native(recipe) => recipe.key(&toolchain, BuildVariant::Buggy)?,
            Recipe::Classic(recipe) => super::classic::key(&mut toolchain, &recipe.files()?)?,
        };
        Ok(key.finish())
    }
}
