//! Target folders in RCABench's format, used as they are.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::cache::{self, Key};
use super::error::Error;
use super::folder::{self, Folder, LARGEST_MIB};
use super::toolchain::Toolchain;
use super::{Built, build, manifest, tool};
use crate::base::disk::Lock;
use crate::base::disk::{IoContext, IoError, ToolOutput};
use crate::base::progress;
use crate::engine::exec;

pub const CONFIG: &str = "config.sh";
const BUILD: &str = "build.sh";
pub const PREINSTALL: &str = "preinstall.sh";
const LOCATIONS: &str = "root_causes/locations";

/// The folder name that `build.sh` is called with.
const BUILD_DIR: &str = "source";
const MOST_FILES: usize = 100_000;

#[derive(Debug)]
pub struct Recipe {
    folder: PathBuf,
}

/// Reads the accepted lines. No script runs before the target is built.
pub fn load(folder: &Folder) -> Result<(Vec<String>, Recipe), Error> {
    for script in [CONFIG, BUILD] {
        folder.read_script(script)?;
    }
    let locations = manifest::parse_locations(&folder.read_text(LOCATIONS)?)
        .map_err(|why| folder.invalid(LOCATIONS, why))?;
    let folder = folder.path().to_owned();
    Ok((locations, Recipe { folder }))
}

impl Recipe {
    pub fn build(&self, id: &str, mut toolchain: Toolchain) -> Result<Built, Error> {
        let files = self.files()?;
        let key = key(&mut toolchain, &files)?;
        let label = format!("building {id}");
        let dir = cache::build_once(id, key, &label, |dir, lock| {
            // The scripts build beside themselves, and the user's folder must stay as it is.
            for (name, contents) in &files {
                let copy = dir.join("root").join(name);
                let parent = copy.parent().unwrap_or(dir);
                fs::create_dir_all(parent).io_context("create", parent)?;
                let original = self.folder.join(name);
                let mode = original
                    .metadata()
                    .io_context("read", &original)?
                    .permissions();
                (fs::write(&copy, contents).and_then(|()| fs::set_permissions(&copy, mode)))
                    .io_context("write", &copy)?;
            }
            self.compile(id, dir, &toolchain, lock)
        })?;
        let root = dir.join("root");
        // External methods are told where the program is, and must not find the answer beside it.
        let answers = root.join("root_causes");
        if let Err(cause) = fs::remove_dir_all(&answers)
            && answers.exists()
        {
            return Err(IoError::new("remove", &answers, cause).into());
        }
        Ok(Built {
            command: self.command(&root)?,
        })
    }

    /// Every file below the folder, except git's own.
    pub fn files(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>, Error> {
        let home = Folder::Disk(self.folder.clone());
        let (mut pending, mut names) = (vec![PathBuf::new()], Vec::new());
        let (mut entries, mut bytes) = (0, 0);
        while let Some(under) = pending.pop() {
            for path in folder::entries(&self.folder.join(&under))? {
                let name = under.join(path.file_name().unwrap_or_default());
                match path.metadata() {
                    Ok(it) if it.is_dir() && !name.ends_with(".git") => pending.push(name),
                    Ok(it) if it.is_file() => {
                        bytes += it.len();
                        names.push(name);
                    }
                    _ => {}
                }
                entries += 1;
                if entries > MOST_FILES || bytes > LARGEST_MIB << 20 {
                    let why = format!(
                        "it holds more than the limit of {MOST_FILES} files or {LARGEST_MIB} MiB; move out what the build does not need"
                    );
                    return Err(home.invalid("", why));
                }
            }
        }
        let read = |name: PathBuf| {
            let is_seed = name.starts_with("seeds");
            let contents = match is_seed {
                true => home.read(&name, LARGEST_MIB)?,
                false => home.read_part(&name)?,
            };
            Ok((name, contents))
        };
        names.into_iter().map(read).collect()
    }

    fn compile(
        &self,
        id: &str,
        dir: &Path,
        toolchain: &Toolchain,
        lock: &Lock,
    ) -> Result<(), Error> {
        let root = dir.join("root");
        let log = dir.join("build.log");
        let label = format!("building {id}");
        let program = self.command(&root)?.program;
        let mut script = bash(&root)?;
        script.args([BUILD, BUILD_DIR]);
        for (name, value) in toolchain.variables() {
            script
                .env_remove(name)
                .env(format!("TARGET_DEF_{name}"), value);
        }
        progress::note(&format!("{label} (once) in {}", dir.display()));
        let status = tool::run(&mut script, &log, lock, &label)?;
        // RCABench ignores the status too: libxml2's script fails after making its program.
        // One that was killed, though, may have left half a program.
        if program.is_file() && status.code().is_some() {
            if !status.success() {
                progress::warn(&format!(
                    "{id}: {BUILD} ended with {status}, but it made the program; see {}",
                    log.display()
                ));
            }
            return Ok(());
        }
        Err(Error::Build {
            id: id.to_owned(),
            why: format!(
                "{BUILD} ended with {status} and did not finish {}",
                program.display()
            ),
            tail: ToolOutput(tool::tail(&log)),
            log,
            advice: self.preinstall_advice(),
        })
    }

    fn preinstall_advice(&self) -> String {
        let path = self.folder.join(PREINSTALL);
        if !path.exists() {
            return String::new();
        }
        format!(
            "\nIt may need what {} installs. That takes root, so it was not run:\n{}",
            path.display(),
            tool::tail(&path)
        )
    }

    /// Asks bash for the two variables that `config.sh` sets.
    fn command(&self, root: &Path) -> Result<exec::Command, Error> {
        let invalid = |why: &str| Folder::Disk(self.folder.clone()).invalid(CONFIG, why);
        let print = format!(r#". ./{CONFIG} >&2; printf '%s\0%s' "${{RELPATH-}}" "${{ARGS-}}""#);
        let mut shell = bash(root)?;
        shell.env_remove("RELPATH").env_remove("ARGS");
        let output = shell.args(["-c", &print]).stdin(Stdio::null()).output();
        let output = output.io_context("run", &root.join(CONFIG))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let Some((relative, args)) = printed
            .split_once('\0')
            .filter(|(path, _)| !path.is_empty())
        else {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(invalid(format!("it must set RELPATH\n{said}").trim_end()));
        };
        let args = shlex::split(args).ok_or_else(|| invalid("ARGS has an unclosed quote"))?;
        Ok(exec::Command {
            program: root.join(BUILD_DIR).join(relative),
            args: args.into_iter().map(Into::into).collect(),
            ..Default::default()
        })
    }
}

/// Fits the toolchain to RCABench's scripts, and returns the key of the build that it then makes.
pub fn key(toolchain: &mut Toolchain, files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<Key, Error> {
    // These scripts link with LDFLAGS alone, which must then bring the sanitizer's runtime.
    let flags = toolchain.cflags.split_whitespace();
    for flag in flags.filter(|flag| flag.starts_with("-fsanitize=")) {
        toolchain.ldflags = format!("{flag} {}", toolchain.ldflags).trim().to_owned();
    }
    let mut key = toolchain.key()?;
    for (name, contents) in files.iter().filter(|(name, _)| may_bear_on_build(name)) {
        key.add(name.as_os_str().as_bytes());
        key.add(contents);
    }
    Ok(key)
}

/// Whether a file of the folder is neither a seed nor part of the answer.
pub fn may_bear_on_build(name: &Path) -> bool {
    !name.starts_with("seeds") && !name.starts_with("root_causes")
}

fn bash(root: &Path) -> Result<Command, Error> {
    let mut bash = Command::new(tool::find("bash", "RCABench's scripts need it on PATH")?);
    build::prepare_script(&mut bash, root);
    bash.env("TARGET_ROOT", root);
    Ok(bash)
}
