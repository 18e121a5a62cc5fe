//! Finds one compilation's object in the cache, or compiles and stores it.
//!
//! The compiler, its flags and the source file name a folder. That holds an entry for each set of
//! headers with which the file has been compiled. Builds differ in the name of their folder, which
//! debug information records, so it is stored as a placeholder of the same length. An object from
//! the cache thus names the sources of the build that takes it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Compiler;
use super::invocation::{Invocation, parse_dependencies};
use crate::base::digest::sha256;
use crate::bench::target::cache::{self, CacheKey};

/// The variables that change where a compiler looks for headers.
const SEARCH_VARIABLES: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];

pub struct ObjectCache {
    folder: PathBuf,
    /// The folder of the present build.
    build: PathBuf,
    placeholder: Vec<u8>,
    toolchain_key: Vec<u8>,
}

pub struct Compiled {
    pub object: Vec<u8>,
    /// The source and all the headers that it includes.
    pub dependencies: Vec<String>,
}

/// The first line of an entry's file. The object follows it.
#[derive(Serialize, Deserialize)]
struct EntryHeader {
    dependencies: Vec<String>,
    fingerprint: String,
    /// The compiler's warnings, which `configure` scripts read.
    warnings: String,
    /// Entries are not synced, so a crash of the machine may leave half an object.
    object_sha256: String,
}

impl ObjectCache {
    pub fn new(folder: &Path, build: &Path, toolchain_key: &OsStr) -> Self {
        let length = build.file_name().unwrap_or_default().len();
        Self {
            folder: folder.to_owned(),
            build: build.to_owned(),
            placeholder: b"@build-folder"
                .iter()
                .copied()
                .cycle()
                .take(length)
                .collect(),
            toolchain_key: toolchain_key.as_bytes().to_vec(),
        }
    }

    /// Returns the object of `source`, or `None` if it does not compile. The compiler's messages go
    /// to standard error either way.
    pub(super) fn compile(
        &self,
        compiler: &Compiler,
        invocation: &Invocation,
        source: &str,
        scratch: &Path,
    ) -> io::Result<Option<Compiled>> {
        let entries = self.folder.join(self.key(compiler, invocation, source)?);
        let mut headers = HeaderState::new(self, invocation);
        let mut paths = fs::read_dir(&entries).into_iter().flatten().flatten();
        if let Some(found) = paths.find_map(|entry| self.load(&entry.path(), &mut headers)) {
            return Ok(Some(found));
        }
        let (object, rule) = (scratch.join("new.o"), scratch.join("new.d"));
        let mut command = compiler.command();
        command
            .args(&invocation.flags)
            .args(["-c", source, "-MD", "-MT", "object"]);
        let output = command
            .arg("-MF")
            .arg(&rule)
            .arg("-o")
            .arg(&object)
            .output()?;
        io::stderr().write_all(&output.stderr)?;
        if !output.status.success() {
            return Ok(None);
        }
        let compiled = Compiled {
            object: fs::read(&object)?,
            dependencies: parse_dependencies(&String::from_utf8_lossy(&fs::read(&rule)?)),
        };
        // The build goes on even if the object cannot be stored.
        self.store(&entries, &compiled, &output.stderr, &mut headers);
        Ok(Some(compiled))
    }

    fn key(
        &self,
        compiler: &Compiler,
        invocation: &Invocation,
        source: &str,
    ) -> io::Result<String> {
        let mut key = CacheKey::default();
        key.add(&self.toolchain_key);
        key.add(compiler.program.as_os_str().as_bytes());
        key.add(stamp(&compiler.program)?);
        for variable in SEARCH_VARIABLES {
            key.add(self.generalise(env::var_os(variable).unwrap_or_default().as_bytes()));
        }
        key.add(self.generalise(env::current_dir()?.as_os_str().as_bytes()));
        for word in invocation.flags.iter().map(String::as_str).chain([source]) {
            key.add(self.generalise(word.as_bytes()));
        }
        key.add(self.generalise(&fs::read(source)?));
        Ok(key.finish())
    }

    /// Returns the entry's object, if the headers are now as they were when it was compiled.
    fn load(&self, path: &Path, headers: &mut HeaderState<'_>) -> Option<Compiled> {
        let (mut file, mut line) = (BufReader::new(File::open(path).ok()?), Vec::new());
        file.read_until(b'\n', &mut line).ok()?;
        let header: EntryHeader = serde_json::from_slice(&self.localise(&line)).ok()?;
        if headers.fingerprint(&header.dependencies)? != header.fingerprint {
            return None;
        }
        let mut object = Vec::new();
        file.read_to_end(&mut object).ok()?;
        if sha256(&object) != header.object_sha256 {
            return None;
        }
        // The time tells `trim` that the entry is in use.
        drop(file.get_ref().set_modified(SystemTime::now()));
        io::stderr().write_all(header.warnings.as_bytes()).ok()?;
        Some(Compiled {
            object: self.localise(&object),
            dependencies: header.dependencies,
        })
    }

    fn store(
        &self,
        entries: &Path,
        compiled: &Compiled,
        warnings: &[u8],
        headers: &mut HeaderState<'_>,
    ) -> Option<()> {
        let object = self.generalise(&compiled.object);
        let header = EntryHeader {
            dependencies: compiled.dependencies.clone(),
            fingerprint: headers.fingerprint(&compiled.dependencies)?,
            warnings: String::from_utf8_lossy(warnings).into_owned(),
            object_sha256: sha256(&object),
        };
        let line = self.generalise(&serde_json::to_vec(&header).ok()?);
        let contents = [&line[..], b"\n", &object].concat();
        cache::write_shared(&entries.join(&header.fingerprint), &contents).ok()
    }

    /// Replaces the name of the build's folder by the placeholder.
    fn generalise(&self, bytes: &[u8]) -> Vec<u8> {
        overwrite_all(bytes, self.build_name(), &self.placeholder)
    }

    /// Replaces the placeholder by the name of the build's folder.
    fn localise(&self, bytes: &[u8]) -> Vec<u8> {
        overwrite_all(bytes, &self.placeholder, self.build_name())
    }

    fn build_name(&self) -> &[u8] {
        self.build.file_name().unwrap_or_default().as_bytes()
    }
}

/// The headers that one compilation can see, each of which is read at most once.
struct HeaderState<'a> {
    cache: &'a ObjectCache,
    digests: HashMap<String, Option<String>>,
    /// The folders in which every header is looked for.
    search_folders: Vec<PathBuf>,
    /// The names in each folder that has been read.
    listings: HashMap<PathBuf, HashSet<OsString>>,
}

impl<'a> HeaderState<'a> {
    fn new(cache: &'a ObjectCache, invocation: &Invocation) -> Self {
        Self {
            cache,
            digests: HashMap::new(),
            search_folders: invocation.include_folders.clone(),
            listings: HashMap::new(),
        }
    }

    /// Returns a digest of the files, and of whatever could be included in the place of one. It is
    /// `None` if a file cannot be read.
    fn fingerprint(&mut self, files: &[String]) -> Option<String> {
        let mut key = CacheKey::default();
        for file in files {
            let digest = self.digests.entry(file.clone());
            key.add(
                digest
                    .or_insert_with(|| digest_of(self.cache, file.as_ref()))
                    .as_ref()?,
            );
        }
        // `#include "x.h"` looks first beside the file that has it. Any end of a header's path may
        // be the name by which it was included.
        let paths = || files.iter().map(Path::new);
        let own = paths().filter(|path| !is_system_file(self.cache, path));
        let beside = own.map(|path| Path::new(".").join(path).with_file_name(""));
        let folders = BTreeSet::from_iter(beside.chain(self.search_folders.clone()));
        let names = BTreeSet::from_iter(paths().flat_map(|path| {
            (0..path.iter().count()).map(|skipped| PathBuf::from_iter(path.iter().skip(skipped)))
        }));
        for folder in folders {
            let listing = self.listings.entry(folder.clone()).or_insert_with(|| {
                let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
                entries.map(|entry| entry.file_name()).collect()
            });
            let is_listed = |name: &&PathBuf| {
                name.iter()
                    .next()
                    .is_some_and(|first| listing.contains(first))
            };
            let present = names.iter().filter(is_listed).map(|name| folder.join(name));
            for path in present.filter(|path| path.exists()) {
                key.add(self.cache.generalise(path.as_os_str().as_bytes()));
            }
        }
        Some(key.finish())
    }
}

/// Identifies a header of the build by its contents, and one of the system by its size and time.
fn digest_of(cache: &ObjectCache, path: &Path) -> Option<String> {
    match is_system_file(cache, path) {
        true => stamp(path).ok(),
        false => Some(sha256(&cache.generalise(&fs::read(path).ok()?))),
    }
}

fn is_system_file(cache: &ObjectCache, path: &Path) -> bool {
    path.starts_with("/usr") && !path.starts_with(&cache.build)
}

fn stamp(path: &Path) -> io::Result<String> {
    let file = path.metadata()?;
    Ok(format!(
        "{} {} {}",
        file.len(),
        file.ctime(),
        file.ctime_nsec()
    ))
}

/// Returns `bytes` with each `old` overwritten by `new`, which is as long.
fn overwrite_all(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for start in memmem::find_iter(bytes, old) {
        changed[start..start + new.len()].copy_from_slice(new);
    }
    changed
}
