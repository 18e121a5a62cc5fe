//! Building a target of our own format into the cache.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::{self, Key};
use super::edit::{self, Edit};
use super::error::Error;
use super::manifest::Run;
use super::source::Source;
use super::toolchain::Toolchain;
use super::{Built, folder, tool};
use crate::base::disk::Lock;
use crate::base::disk::{IoContext, ToolOutput};
use crate::base::progress;
use crate::engine::exec;

/// The folder, inside the source, that receives the script and its files.
pub const OUR_FILES: &str = "rcabench";

/// All that is needed to build and start a program.
#[derive(Debug)]
pub struct Recipe {
    /// The readable part of the build folder's name.
    pub name: String,
    pub source: Option<Source>,
    /// The name of the script among `files`.
    pub script: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// What must be installed, to tell someone whose build fails.
    pub needs: Vec<String>,
    pub run: Run,
    pub reintroduce: Vec<Edit>,
    pub repair: Vec<Edit>,
}

impl Recipe {
    /// Builds the buggy program, with `edits` on top.
    pub fn build(&self, id: &str, toolchain: &Toolchain, edits: &[Edit]) -> Result<Built, Error> {
        let key = self.key(toolchain, edits)?;
        let label = format!("building {id}");
        let dir = cache::build_once(&self.name, key, &label, |dir, lock| {
            if self.source.as_ref().is_some_and(Source::is_private) {
                folder::restrict(dir)?;
            }
            self.lay_out(&dir.join("source"), edits)?;
            self.compile(id, dir, toolchain, lock)
        })?;
        let source = dir.join("source");
        let command = exec::Command {
            program: source.join(&self.run.program).components().collect(),
            args: self.run.args.iter().map(Into::into).collect(),
            input_name: self.run.input_name.as_ref().map(Into::into),
            ..Default::default()
        };
        Ok(Built { command })
    }

    /// Leaves out the target's id and arguments, so that bugs in one program share its build.
    pub fn key(&self, toolchain: &Toolchain, edits: &[Edit]) -> Result<Key, Error> {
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

    /// Adds to `key` the source archive and the folder in it.
    pub fn add_archive_to(&self, key: &mut Key) {
        if let Some(source) = &self.source {
            key.add(&source.sha256);
            for path in source.inner.iter().chain([&source.folder]) {
                key.add(path.as_os_str().as_bytes());
            }
        }
    }

    /// Reads the files of source code that a build starts with, by their paths in it.
    pub fn read_code(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>, Error> {
        let scratch =
            tempfile::tempdir().io_context("create a folder in", &std::env::temp_dir())?;
        folder::restrict(scratch.path())?;
        let root = scratch.path().join("source");
        self.lay_out(&root, &[])?;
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

    fn lay_out(&self, root: &Path, edits: &[Edit]) -> Result<(), Error> {
        if let Some(source) = &self.source {
            source.unpack(root)?;
        }
        let ours = root.join(OUR_FILES);
        fs::create_dir_all(&ours).io_context("create", &ours)?;
        for (name, contents) in &self.files {
            let path = ours.join(name);
            fs::write(&path, contents).io_context("write", &path)?;
        }
        edit::apply(root, &self.reintroduce)?;
        edit::apply(root, edits)
    }

    fn compile(
        &self,
        id: &str,
        dir: &Path,
        toolchain: &Toolchain,
        lock: &Lock,
    ) -> Result<(), Error> {
        let root = dir.join("source");
        let log = dir.join("build.log");
        let label = format!("building {id}");
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        let mut script = Command::new(tool::find("sh", "build scripts need a shell on PATH")?);
        script
            .arg("-e")
            .arg(Path::new(OUR_FILES).join(&self.script))
            .envs(toolchain.variables())
            .env("JOBS", jobs.to_string());
        prepare_script(&mut script, &root);
        progress::note(&format!("{label} (once) in {}", dir.display()));
        let status = tool::run(&mut script, &log, lock, &label)?;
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
        Err(Error::Build {
            id: id.to_owned(),
            why,
            tail: ToolOutput(tool::tail(&log)),
            log,
            advice,
        })
    }
}

/// Adds to `key` the place and the texts of each edit.
pub fn add_edits_to(key: &mut Key, edits: &[Edit]) {
    for edit in edits {
        key.add(edit.file.as_os_str().as_bytes());
        key.add(edit.line.to_le_bytes());
        key.add(&edit.old);
        key.add(&edit.new);
    }
}

/// What every build script gets, whatever the target's format.
pub fn prepare_script(script: &mut Command, dir: &Path) {
    script.current_dir(dir).env("PWD", dir);
    // Builds run programs that they have just compiled, and a leak in one would fail them.
    script.env("ASAN_OPTIONS", "detect_leaks=0");
    // A script's `git checkout` must never find a repository that the cache happens to lie in.
    script.env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap_or(dir));
    // A script runs outside the terminal's process group, where a prompt would hang.
    script.env("GIT_TERMINAL_PROMPT", "0");
}
