//! Shares object files between builds, so that another commit or a repair compiles only what
//! differs.
//!
//! A build that asks for it finds small scripts in front of the compilers on its `PATH`. Each
//! starts rcabench again, which splits the compiler's command into single compilations
//! (`invocation`), takes those from the cache where it can (`entry`), and leaves all else to the
//! compiler. So every build starts from a clean tree, and stale objects cannot come of a Makefile
//! that misses a dependency.

mod entry;
mod invocation;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use super::toolchain::Toolchain;
use super::{Error, cache};
use crate::base::disk::{self, IoContext};
use crate::console;
use entry::ObjectCache;
use invocation::Invocation;
#[cfg(any(test, feature = "fuzzing"))]
pub use invocation::{Invocation as CompilerCall, parse_dependencies};

/// The first argument with which the scripts start us.
pub const COMPILER_FLAG: &str = "--as-caching-compiler";

/// The compilers that a Makefile may name, whatever `CC` and `CXX` say.
const USUAL_COMPILERS: [&str; 6] = ["cc", "gcc", "clang", "c++", "g++", "clang++"];

/// The folder of the cache that holds the objects, and the size to which [`trim`] cuts it.
const OBJECTS: &str = "objects";
const MAX_CACHE_BYTES: u64 = 2 << 30;

/// The folder of a build that holds the scripts.
const SCRIPTS: &str = "compilers";

/// Makes the compilers that `shell` starts go through the cache. `build` is the build's folder.
pub fn intercept_compilers(
    shell: &mut Command,
    build: &Path,
    toolchain: &Toolchain,
) -> Result<(), Error> {
    let scripts = build.join(SCRIPTS);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let Ok(path) = env::join_paths(
        [scripts.clone()]
            .into_iter()
            .chain(env::split_paths(&inherited)),
    ) else {
        console::warn("objects are not cached, because the path of the cache has a colon in it");
        return Ok(());
    };
    shell.env("PATH", path);
    disk::create_folder(&scripts)?;
    // This path holds even if our file is replaced meanwhile, and a build ends when we do.
    let own_program = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    let (objects, toolchain_key) = (cache::private_folder(OBJECTS)?, toolchain.key()?.finish());
    let write_script = |compiler: &str| -> Result<(), Error> {
        let Ok(real) = which::which(compiler) else {
            return Ok(());
        };
        let flag = Path::new(COMPILER_FLAG);
        let words = [
            &own_program,
            flag,
            &objects,
            build,
            toolchain_key.as_ref(),
            &real,
        ];
        let words = shlex::bytes::try_join(words.map(|word| word.as_os_str().as_bytes()));
        let text = [
            b"#!/bin/sh\nexec ",
            &words.unwrap_or_default()[..],
            b" \"$@\"\n",
        ]
        .concat();
        let script = scripts.join(super::folder::file_name(compiler.as_ref()));
        let executable = fs::Permissions::from_mode(0o755);
        let written =
            fs::write(&script, text).and_then(|()| fs::set_permissions(&script, executable));
        Ok(written.io_context("write", &script)?)
    };
    USUAL_COMPILERS.into_iter().try_for_each(write_script)?;
    for (variable, command) in &toolchain.variables()[..2] {
        let compiler = command.split_whitespace().next().unwrap_or_default();
        write_script(compiler)?;
        // The script goes by its bare name, since `$CC` could not hold a path with a space in it.
        let name = super::folder::file_name(compiler.as_ref());
        shell.env(variable, command.replacen(compiler, &name, 1));
    }
    Ok(())
}

/// Does the work of a script from [`intercept_compilers`]. `arguments` follow [`COMPILER_FLAG`].
pub fn run_compiler(arguments: Vec<OsString>) -> ExitCode {
    let [objects, build, toolchain_key, compiler, arguments @ ..] = &arguments[..] else {
        console::note(&format!(
            "error: only a target's build may use {COMPILER_FLAG}"
        ));
        return ExitCode::FAILURE;
    };
    let compiler = Compiler {
        program: compiler.into(),
        scripts: Path::new(build).join(SCRIPTS),
    };
    let cache = ObjectCache::new(objects.as_ref(), build.as_ref(), toolchain_key);
    let finished = match Invocation::parse(arguments) {
        Some(invocation) => compile_and_link(&invocation, &compiler, &cache),
        None => Err(compiler.command().args(arguments).exec()),
    };
    match finished {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(cause) => {
            console::note(&format!("error: {}: {cause}", compiler.program.display()));
            ExitCode::FAILURE
        }
    }
}

/// The real compiler behind a script.
struct Compiler {
    program: PathBuf,
    scripts: PathBuf,
}

impl Compiler {
    /// Returns its command, without the scripts on `PATH`: it may be a wrapper that looks there.
    fn command(&self) -> Command {
        let path = env::var_os("PATH").unwrap_or_default();
        let others = env::split_paths(&path).filter(|folder| *folder != self.scripts);
        let mut command = Command::new(&self.program);
        command.env("PATH", env::join_paths(others).unwrap_or_default());
        command
    }
}

/// Makes what the invocation asks for, and returns whether the compiler succeeded.
fn compile_and_link(
    invocation: &Invocation,
    compiler: &Compiler,
    cache: &ObjectCache,
) -> io::Result<bool> {
    let scratch = tempfile::tempdir()?;
    let mut objects = Vec::new();
    for (number, source) in invocation.sources.iter().enumerate() {
        let Some(compiled) = cache.compile(compiler, invocation, source, scratch.path())? else {
            return Ok(false);
        };
        let object = match invocation.links {
            true => scratch.path().join(format!("{number}.o")),
            false => invocation.object_path(source),
        };
        fs::write(&object, compiled.object)?;
        if let Some((path, rule)) = invocation.dependency_file(&object, &compiled.dependencies) {
            fs::write(path, rule)?;
        }
        objects.push(object);
    }
    let mut linker = compiler.command();
    Ok(!invocation.links
        || linker
            .args(invocation.link_arguments(&objects))
            .status()?
            .success())
}

/// Removes the object files below `root`, which the linked program does not need.
pub fn remove_intermediate_files(root: &Path) {
    let is_object = |path: &Path| path.extension().is_some_and(|suffix| suffix == "o");
    let files = files_below(root).filter(|(path, _)| is_object(path));
    files.for_each(|(path, _)| drop(fs::remove_file(path)));
}

/// Removes the objects that have been unused for longest, until the rest fit the cache's limit.
pub fn trim() -> Result<(), Error> {
    let mut files = Vec::from_iter(files_below(&cache::private_folder(OBJECTS)?));
    files.sort_by_key(|(_, file)| std::cmp::Reverse(file.modified().ok()));
    let mut total = 0;
    for (path, file) in files {
        total += file.len();
        if total > MAX_CACHE_BYTES {
            // Another process may be trimming too.
            drop(fs::remove_file(path));
        }
    }
    Ok(())
}

fn files_below(root: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> + use<> {
    let walk = ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .build();
    walk.flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((entry.into_path(), metadata))
    })
}
