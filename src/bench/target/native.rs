//! Builds a target that has a `target.toml`: unpacks its source, applies its edits and runs its
//! script.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use super::cache::{self, CacheKey};
use super::edit::{self, SourceEdit};
use super::manifest::RunTable;
use super::script::{self, BuildOptions, PendingBuild};
use super::seed::SourceSeed;
use super::source::Source;
use super::toolchain::Toolchain;
use super::{Error, folder, objects};
use crate::base::disk::IoContext;
use crate::engine::exec;

/// The folder, inside the source, that receives the script and its files.
pub const SCRIPT_FOLDER: &str = "rcabench";

/// The source, the script and the arguments with which a program is built and started.
#[derive(Debug, Default)]
pub struct NativeRecipe {
    /// The readable part of the build folder's name.
    pub name: String,
    pub source: Option<Source>,
    /// The name of the script among `files`.
    pub script: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// The system packages that the build needs. They are only listed in the error if it fails.
    pub needs: Vec<String>,
    /// Whether the compiler's object files are shared with other builds.
    pub cache_objects: bool,
    pub run: RunTable,
    /// The seeds that lie inside the source, by name.
    pub seeds: BTreeMap<String, SourceSeed>,
    /// The edits that put the bug back into a version that had the fix.
    pub reintroduce: Vec<SourceEdit>,
    pub repair: Vec<SourceEdit>,
}

/// Which of a target's two programs is built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BuildVariant {
    Buggy,
    Repaired,
}

/// A built program. If the build is new, the cache takes it only once it is kept.
pub struct NativeBuild<'a> {
    recipe: &'a NativeRecipe,
    /// The folder of the source, in which the script ran.
    pub root: PathBuf,
    pub command: exec::Command,
    pending: Option<PendingBuild<'a>>,
}

impl NativeBuild<'_> {
    /// Keeps the build in the cache.
    pub fn keep(&mut self) -> Result<(), Error> {
        let Some(build) = self.pending.take() else {
            return Ok(());
        };
        if let Some(Source::Stored(source)) = &self.recipe.source {
            source.share_unchanged_files(&self.root)?;
        }
        if self.recipe.cache_objects {
            objects::remove_intermediate_files(&self.root);
        }
        build.finish()
    }
}

impl Drop for NativeBuild<'_> {
    fn drop(&mut self) {
        if let Some(build) = &self.pending {
            // What cannot be removed is replaced by the next attempt at this build.
            drop(build.remove());
        }
    }
}

impl NativeRecipe {
    /// Builds the program, unless the cache has it.
    pub fn build<'a>(
        &'a self,
        id: &'a str,
        variant: BuildVariant,
        options: &'a BuildOptions,
    ) -> Result<NativeBuild<'a>, Error> {
        let toolchain = Toolchain::from_env(&options.variables);
        let key = self.key(&toolchain, variant)?;
        let (dir, pending) = cache::open_build(&self.name, key, id, options)?;
        let root = dir.join("source");
        if let Some(build) = &pending {
            if self.source.as_ref().is_some_and(Source::is_private) {
                folder::restrict(&dir)?;
            }
            let laid_out = self.lay_out(&root, variant);
            if let Err(error) = laid_out.and_then(|()| self.compile(build, &root, &toolchain)) {
                build.abandon()?;
                return Err(error);
            }
        }
        let command = exec::Command {
            program: root.join(&self.run.program).components().collect(),
            args: self.run.args.iter().map(Into::into).collect(),
            input_name: self.run.input_name.as_ref().map(Into::into),
            fail_if: self.run.fail_if.clone(),
            timeout: self
                .run
                .timeout_ms
                .map(|limit| Duration::from_millis(limit.into())),
            ..Default::default()
        };
        Ok(NativeBuild {
            recipe: self,
            root,
            command,
            pending,
        })
    }

    /// Returns whether the target says how to get a program without the bug.
    pub fn has_repair(&self) -> bool {
        !self.repair.is_empty() || !self.reintroduce.is_empty()
    }

    /// Returns the two lists of edits that are applied, one after the other. Without a repair of
    /// its own, a re-introduced bug is repaired by the source as it was released.
    fn edits(&self, variant: BuildVariant) -> [&[SourceEdit]; 2] {
        match variant {
            BuildVariant::Buggy => [&self.reintroduce, &[]],
            BuildVariant::Repaired if self.repair.is_empty() => [&[], &[]],
            BuildVariant::Repaired => [&self.reintroduce, &self.repair],
        }
    }

    /// Returns the build's key in the cache. It leaves out the target's id and arguments, so that
    /// bugs in one program share its build.
    pub fn key(&self, toolchain: &Toolchain, variant: BuildVariant) -> Result<CacheKey, Error> {
        let mut key = toolchain.key()?;
        self.source
            .iter()
            .for_each(|source| source.add_to(&mut key));
        key.add(&self.script);
        key.add(self.run.program.as_os_str().as_bytes());
        for (name, contents) in &self.files {
            key.add(name);
            key.add(contents);
        }
        for edits in self.edits(variant) {
            add_edits_to(&mut key, edits);
        }
        Ok(key)
    }

    /// Unpacks the buggy source in a temporary folder, and returns its code files by relative path.
    pub fn read_code(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>, Error> {
        let scratch = tempfile::tempdir().io_context("create a folder in", &env::temp_dir())?;
        folder::restrict(scratch.path())?;
        let root = scratch.path().join("source");
        self.lay_out(&root, BuildVariant::Buggy)?;
        let mut code = BTreeMap::new();
        let mut walk = ignore::WalkBuilder::new(&root);
        for entry in walk.standard_filters(false).build().flatten() {
            let path = entry.path();
            if folder::is_code(path) && path.is_file() {
                let name = path.strip_prefix(&root).unwrap_or(path).to_owned();
                code.insert(name, fs::read(path).io_context("read", path)?);
            }
        }
        Ok(code)
    }

    /// Creates the source tree `root`, with the script's files in it and all edits applied.
    fn lay_out(&self, root: &Path, variant: BuildVariant) -> Result<(), Error> {
        if let Some(source) = &self.source {
            source.unpack(root)?;
        }
        let folder = root.join(SCRIPT_FOLDER);
        fs::create_dir_all(&folder).io_context("create", &folder)?;
        for (name, contents) in &self.files {
            let path = folder.join(name);
            fs::write(&path, contents).io_context("write", &path)?;
        }
        let lists = self.edits(variant);
        lists.iter().try_for_each(|edits| edit::apply(root, edits))
    }

    fn compile(
        &self,
        build: &PendingBuild<'_>,
        root: &Path,
        toolchain: &Toolchain,
    ) -> Result<(), Error> {
        let script = Path::new(SCRIPT_FOLDER).join(&self.script);
        let mut shell = script::shell("sh", "build scripts need a shell on PATH", root)?;
        shell.arg("-e").arg(script).envs(toolchain.variables());
        // An external method's compiler may depend on more than its arguments and files.
        if self.cache_objects && build.options.variables.is_empty() {
            objects::intercept_compilers(&mut shell, &build.dir, toolchain)?;
        }
        let status = build.run(&mut shell)?;
        let why = if !status.success() {
            format!("its script ended with {status}")
        } else if !root.join(&self.run.program).is_file() {
            format!("its script made no {}", self.run.program.display())
        } else {
            return Ok(());
        };
        let advice = match self.needs.as_slice() {
            [] => String::new(),
            needs => format!("\nIt needs these installed: {}.", needs.join(", ")),
        };
        Err(build.failure(why, advice))
    }
}

pub fn add_edits_to(key: &mut CacheKey, edits: &[SourceEdit]) {
    for edit in edits {
        key.add(edit.file.as_os_str().as_bytes());
        key.add(edit.line.to_le_bytes());
        key.add(&edit.old);
        key.add(&edit.new);
        edit.last_line
            .iter()
            .for_each(|last| key.add(last.to_le_bytes()));
    }
}
