//! Loads and builds a target folder in the original RCABench's format, without converting it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::cache::{self, CacheKey};
use super::folder::{self, MAX_FILE_MIB, TargetFolder};
use super::script::{self, BuildOptions, PendingBuild};
use super::toolchain::Toolchain;
use super::{Error, manifest};
use crate::base::disk::{IoContext, IoError};
use crate::console;
use crate::engine::exec;

pub const CONFIG: &str = "config.sh";
const BUILD: &str = "build.sh";
pub const PREINSTALL: &str = "preinstall.sh";
const LOCATIONS: &str = "root_causes/locations";

/// The folder name that `build.sh` is called with.
const BUILD_DIR: &str = "source";
const MAX_FILES: usize = 100_000;

/// A folder whose `build.sh` builds the program, and whose `config.sh` says how to run it.
#[derive(Debug)]
pub struct ClassicRecipe {
    folder: PathBuf,
}

/// Reads the accepted lines, and checks that the scripts can be read. No script runs yet.
pub fn load(folder: &TargetFolder) -> Result<(Vec<String>, ClassicRecipe), Error> {
    for script in [CONFIG, BUILD] {
        folder.read_script(script)?;
    }
    let locations = manifest::parse_locations(&folder.read_text(LOCATIONS)?)
        .map_err(|why| folder.invalid(LOCATIONS, why))?;
    let folder = folder.path().to_owned();
    Ok((locations, ClassicRecipe { folder }))
}

impl ClassicRecipe {
    pub fn build(&self, id: &str, options: &BuildOptions) -> Result<exec::Command, Error> {
        let mut toolchain = Toolchain::from_env(&options.variables);
        let files = self.files()?;
        let key = key(&mut toolchain, &files)?;
        let (dir, pending) = cache::open_build(id, key, id, options)?;
        if let Some(build) = pending {
            // The scripts build beside themselves, so they get a copy of the user's folder.
            for (name, contents) in &files {
                let (original, copy) = (self.folder.join(name), build.dir.join("root").join(name));
                let metadata = original.metadata().io_context("read", &original)?;
                fs::create_dir_all(copy.parent().unwrap_or(&dir))
                    .and_then(|()| fs::write(&copy, contents))
                    .and_then(|()| fs::set_permissions(&copy, metadata.permissions()))
                    .io_context("write", &copy)?;
            }
            self.compile(&build, &toolchain)?;
            build.finish()?;
        }
        let root = dir.join("root");
        // External methods are told where the program is, and must not find the answer beside it.
        let answers = root.join("root_causes");
        if let Err(cause) = fs::remove_dir_all(&answers)
            && answers.exists()
        {
            return Err(IoError::new("remove", &answers, cause).into());
        }
        self.command(&root)
    }

    /// Reads every file below the folder, except those in `.git`.
    pub fn files(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>, Error> {
        let folder = TargetFolder::Disk(self.folder.clone());
        let (mut pending, mut names) = (vec![PathBuf::new()], Vec::new());
        let (mut entries, mut bytes) = (0, 0);
        while let Some(parent) = pending.pop() {
            for path in folder::entries(&self.folder.join(&parent))? {
                let name = parent.join(path.file_name().unwrap_or_default());
                match path.metadata() {
                    Ok(metadata) if metadata.is_dir() && !name.ends_with(".git") => {
                        pending.push(name)
                    }
                    Ok(metadata) if metadata.is_file() => {
                        bytes += metadata.len();
                        names.push(name);
                    }
                    _ => {}
                }
                entries += 1;
                if entries > MAX_FILES || bytes > MAX_FILE_MIB << 20 {
                    let why = format!(
                        "it holds more than the limit of {MAX_FILES} files or {MAX_FILE_MIB} MiB; move out what the build does not need"
                    );
                    return Err(folder.invalid("", why));
                }
            }
        }
        let read = |name: PathBuf| {
            let contents = match name.starts_with("seeds") {
                true => folder.read(&name, MAX_FILE_MIB)?,
                false => folder.read_build_file(&name)?,
            };
            Ok((name, contents))
        };
        names.into_iter().map(read).collect()
    }

    fn compile(&self, build: &PendingBuild<'_>, toolchain: &Toolchain) -> Result<(), Error> {
        let root = build.dir.join("root");
        let program = self.command(&root)?.program;
        let mut shell = bash(&root)?;
        // The scripts read `TARGET_DEF_CC` and so on, rather than `CC`.
        for (name, value) in toolchain.variables() {
            shell.env_remove(name);
            shell.env(format!("TARGET_DEF_{name}"), value);
        }
        let status = build.run(shell.args([BUILD, BUILD_DIR]))?;
        // Like the original RCABench, we ignore the exit code: libxml2's script fails after making
        // its program. A script killed by a signal (no code) may have left half a program, though.
        if program.is_file() && status.code().is_some() {
            if !status.success() {
                let (id, log) = (build.id, build.log.display());
                console::warn(&format!(
                    "{id}: {BUILD} ended with {status}, but it made the program; see {log}"
                ));
            }
            return Ok(());
        }
        let (program, preinstall) = (program.display(), self.folder.join(PREINSTALL));
        let why = format!("{BUILD} ended with {status} and did not finish {program}");
        let advice = preinstall.exists().then(|| {
            let (path, text) = (preinstall.display(), script::log_tail(&preinstall));
            format!(
                "\nIt may need what {path} installs. That takes root, so it was not run:\n{text}"
            )
        });
        Err(build.failure(why, advice.unwrap_or_default()))
    }

    /// Returns the program's command, from the `RELPATH` and `ARGS` that `config.sh` sets.
    fn command(&self, root: &Path) -> Result<exec::Command, Error> {
        let invalid = |why: &str| TargetFolder::Disk(self.folder.clone()).invalid(CONFIG, why);
        let print = format!(r#". ./{CONFIG} >&2; printf '%s\0%s' "${{RELPATH-}}" "${{ARGS-}}""#);
        let mut shell = bash(root)?;
        shell.env_remove("RELPATH").env_remove("ARGS");
        let output = shell.args(["-c", &print]).stdin(Stdio::null()).output();
        let output = output.io_context("run", &root.join(CONFIG))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let values = printed.split_once('\0');
        let Some((relative, args)) = values.filter(|(path, _)| !path.is_empty()) else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(invalid(format!("it must set RELPATH\n{stderr}").trim_end()));
        };
        let args = shlex::split(args).ok_or_else(|| invalid("ARGS has an unclosed quote"))?;
        Ok(exec::Command {
            program: root.join(BUILD_DIR).join(relative),
            args: args.into_iter().map(Into::into).collect(),
            ..Default::default()
        })
    }
}

/// Adds the sanitizer flags to `toolchain.ldflags`, and returns the build's cache key.
pub fn key(
    toolchain: &mut Toolchain,
    files: &BTreeMap<PathBuf, Vec<u8>>,
) -> Result<CacheKey, Error> {
    // The original RCABench's scripts link with LDFLAGS alone, so it must name the sanitizer.
    let flags = toolchain.cflags.split_whitespace();
    for flag in flags.filter(|flag| flag.starts_with("-fsanitize=")) {
        toolchain.ldflags = format!("{flag} {}", toolchain.ldflags).trim().to_owned();
    }
    let mut key = toolchain.key()?;
    for (name, contents) in files.iter().filter(|(name, _)| affects_build(name)) {
        key.add(name.as_os_str().as_bytes());
        key.add(contents);
    }
    Ok(key)
}

/// Returns whether a file of the folder is neither a seed nor a list of root causes.
pub fn affects_build(name: &Path) -> bool {
    !name.starts_with("seeds") && !name.starts_with("root_causes")
}

fn bash(root: &Path) -> Result<Command, Error> {
    let mut bash = script::shell("bash", "RCABench's scripts need it on PATH", root)?;
    bash.env("TARGET_ROOT", root);
    Ok(bash)
}
