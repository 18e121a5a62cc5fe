//! Builds a target that has a `target.toml`: unpacks its source, applies its edits and runs its
//! script.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::cache::{self, CacheKey};
use super::edit::{self, SourceEdit};
use super::manifest::RunTable;
use super::script::{self, PendingBuild};
use super::source::SourceArchive;
use super::toolchain::Toolchain;
use super::{Error, NO_EDITS, folder};
use crate::base::disk::IoContext;
use crate::engine::exec;

/// The folder, inside the source, that receives the script and its files.
pub const SCRIPT_FOLDER: &str = "rcabench";

/// The source, the script and the arguments with which a program is built and started.
#[derive(Debug, Default)]
pub struct NativeRecipe {
    /// The readable part of the build folder's name.
    pub name: String,
    pub source: Option<SourceArchive>,
    /// The name of the script among `files`.
    pub script: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// The system packages that the build needs. They are only listed in the error if it fails.
    pub needs: Vec<String>,
    pub run: RunTable,
    /// The edits that put the bug back into a version that had the fix.
    pub reintroduce: Vec<SourceEdit>,
    pub repair: Vec<SourceEdit>,
}

impl NativeRecipe {
    /// Builds the buggy program with `edits` on top, and returns its command.
    pub fn build(
        &self,
        id: &str,
        toolchain: &Toolchain,
        edits: &[SourceEdit],
    ) -> Result<exec::Command, Error> {
        let dir = cache::build_once(&self.name, self.key(toolchain, edits)?, id, |build| {
            if self.source.as_ref().is_some_and(SourceArchive::is_private) {
                folder::restrict(build.dir)?;
            }
            self.lay_out(&build.dir.join("source"), edits)?;
            self.compile(build, toolchain)
        })?;
        let program = dir.join("source").join(&self.run.program);
        Ok(exec::Command {
            program: program.components().collect(),
            args: self.run.args.iter().map(Into::into).collect(),
            input_name: self.run.input_name.as_ref().map(Into::into),
            ..Default::default()
        })
    }

    /// Returns the build's key in the cache. It leaves out the target's id and arguments, so that
    /// bugs in one program share its build.
    pub fn key(&self, toolchain: &Toolchain, edits: &[SourceEdit]) -> Result<CacheKey, Error> {
        let mut key = toolchain.key()?;
        self.add_archive_to(&mut key);
        key.add(&self.script);
        key.add(self.run.program.as_os_str().as_bytes());
        for (name, contents) in &self.files {
            key.add(name);
            key.add(contents);
        }
        add_edits_to(&mut key, &self.reintroduce);
        add_edits_to(&mut key, edits);
        Ok(key)
    }

    pub fn add_archive_to(&self, key: &mut CacheKey) {
        if let Some(source) = &self.source {
            key.add(&source.sha256);
            for path in source.inner.iter().chain([&source.folder]) {
                key.add(path.as_os_str().as_bytes());
            }
        }
    }

    /// Unpacks the buggy source in a temporary folder, and returns its code files by relative path.
    pub fn read_code(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>, Error> {
        let scratch = tempfile::tempdir().io_context("create a folder in", &env::temp_dir())?;
        folder::restrict(scratch.path())?;
        let root = scratch.path().join("source");
        self.lay_out(&root, NO_EDITS)?;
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
    fn lay_out(&self, root: &Path, edits: &[SourceEdit]) -> Result<(), Error> {
        if let Some(source) = &self.source {
            source.unpack(root)?;
        }
        let folder = root.join(SCRIPT_FOLDER);
        fs::create_dir_all(&folder).io_context("create", &folder)?;
        for (name, contents) in &self.files {
            let path = folder.join(name);
            fs::write(&path, contents).io_context("write", &path)?;
        }
        edit::apply(root, &self.reintroduce)?;
        edit::apply(root, edits)
    }

    fn compile(&self, build: &PendingBuild<'_>, toolchain: &Toolchain) -> Result<(), Error> {
        let root = build.dir.join("source");
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        let script = Path::new(SCRIPT_FOLDER).join(&self.script);
        let mut shell = script::shell("sh", "build scripts need a shell on PATH", &root)?;
        shell.arg("-e").arg(script).envs(toolchain.variables());
        let status = build.run(shell.env("JOBS", jobs.to_string()))?;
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
    }
}
