//! The record of what it takes to repeat a result, which every stored corpus and ranking carries.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Error;
use super::target::BuildIdentity;
use crate::base::digest::sha256;
use crate::base::disk::IoContext;
use crate::base::paths::split_build;
use crate::engine::exec::{Command, Confinement, Engine, ExecutorKind, RunRequirements, Subject};

/// The hash of our own executable, which is large and so is read only once.
pub static RCABENCH_HASH: LazyLock<Option<String>> =
    LazyLock::new(|| fs::read("/proc/self/exe").ok().as_deref().map(sha256));

/// The versions, flags and hashes behind a result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    pub rcabench_version: String,
    pub rcabench_sha256: Option<String>,
    pub command_line: Vec<String>,
    /// The time at which the work started, in seconds since 1970.
    pub started: u64,
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    /// The program under test and its arguments.
    pub program: Vec<String>,
    /// The name of the input file, where it is not the usual one.
    pub input_name: Option<String>,
    pub program_sha256: String,
    /// The hashes of the program's libraries that have debug information.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries_sha256: Vec<String>,
    /// A digest of the compiled functions' sizes which, unlike the hashes, is the same in every
    /// cache folder. Older releases did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_digest: Option<String>,
    /// How the program was built, if it is a target's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<BuildIdentity>,
    /// The compilers that the program's `.comment` section names.
    pub compilers: Vec<String>,
    pub seed_sha256: String,
    pub engine: Engine,
    /// The value of `--engine`, which a static binary overrules. Only benchmark trials record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_asked: Option<Engine>,
    pub executor: ExecutorKind,
    pub jobs: usize,
    /// The limit on one run, or `None` if it was fitted to the seed.
    pub timeout_ms: Option<u64>,
    pub memory_limit_mb: u64,
    pub confined: bool,
    /// The sandbox's mechanism for each restriction. Releases up to 0.2.0 did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
    /// How the program had to be run for the crash to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<RunRequirements>,
}

impl Provenance {
    /// Describes work on `subject`, which was prepared from `command`.
    pub fn new(subject: &Subject, command: &Command) -> Result<Self, Error> {
        let path: &Path = subject.program().path();
        let binary = fs::read(path).io_context("read", path)?;
        let (mut libraries_sha256, mut sizes) = (Vec::new(), function_sizes(&binary));
        for library in &subject.program().modules()[1..] {
            let bytes = fs::read(&library.path).io_context("read", &library.path)?;
            libraries_sha256.push(sha256(&bytes));
            if cache_key_in(&library.path).is_some() {
                sizes.extend(function_sizes(&bytes));
            }
        }
        // The sizes are sorted because the link order may differ between identical builds.
        sizes.sort_unstable();
        let sizes = Vec::from_iter(sizes.into_iter().flat_map(u64::to_le_bytes));
        let options = subject.options();
        let suffixed = (options.suffix.as_ref()).map(|suffix| format!("input.{suffix}"));
        let words = command.args.iter().map(lossy);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease");
        Ok(Self {
            rcabench_version: env!("CARGO_PKG_VERSION").to_owned(),
            rcabench_sha256: RCABENCH_HASH.clone(),
            command_line: std::env::args_os().map(lossy).collect(),
            started: now.as_secs(),
            kernel: kernel.ok().map(|release| release.trim().to_owned()),
            cpu: cpu_model(),
            program: std::iter::once(lossy(path)).chain(words).collect(),
            input_name: suffixed.or(command.input_name.as_ref().map(lossy)),
            program_sha256: sha256(&binary),
            libraries_sha256,
            code_digest: Some(format!("{:.12}", sha256(&sizes))),
            build: None,
            compilers: compilers(&binary).unwrap_or_default(),
            seed_sha256: sha256(subject.seed()),
            engine: options.engine,
            engine_asked: None,
            executor: options.executor,
            jobs: options.jobs,
            timeout_ms: options.timeout.map(|limit| limit.as_millis() as u64),
            memory_limit_mb: options.memory_limit_mb,
            confined: options.confine,
            confinement: (options.confine.then(Confinement::detect)).transpose()?,
            needs: Some(subject.requirements()),
        })
    }

    /// Returns whether both ran the very same files with the same arguments.
    pub fn has_program_of(&self, other: &Self) -> bool {
        self.program_sha256 == other.program_sha256
            && self.libraries_sha256 == other.libraries_sha256
            && self.program.get(1..) == other.program.get(1..)
    }

    /// Says in what the program's code differs from `other`'s, if both record it. A build script
    /// can make different code from one source and one set of flags, by reading a variable.
    pub fn code_difference(&self, other: &Self) -> Option<String> {
        let (own, other) = self.code_digest.as_ref().zip(other.code_digest.as_ref())?;
        (own != other).then(|| format!("machine code `{own}`, not `{other}`"))
    }

    /// Says how the program's build key in the cache differs from `key`. The key is all that older
    /// releases recorded of a build.
    pub fn key_difference(&self, key: &str) -> Option<String> {
        let own = self.cache_key().filter(|&own| own != key)?;
        Some(format!(
            "the key `{own}` in the cache, not `{key}`, and so another source, script, compiler or flags"
        ))
    }

    /// Returns the key of the program's folder in the cache, if it is a target's.
    pub fn cache_key(&self) -> Option<&str> {
        cache_key_in(Path::new(self.program.first()?))
    }

    /// Returns `input_name` without any folder, so that someone else's stored run cannot name a
    /// path outside the scratch folder.
    pub fn input_file(&self) -> Option<OsString> {
        Some(Path::new(self.input_name.as_ref()?).file_name()?.to_owned())
    }
}

/// Draws an RNG seed. It has 32 bits so that JSON readers that use floats keep it exact.
pub fn fresh_rng_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}

/// Finds the key of the build in which `path` lies, in any machine's cache.
fn cache_key_in(path: &Path) -> Option<&str> {
    let name = split_build(path)?.0.parent()?.file_name()?.to_str()?;
    Some(name.rsplit_once('-')?.1)
}

fn lossy(word: impl AsRef<OsStr>) -> String {
    word.as_ref().to_string_lossy().into_owned()
}

fn cpu_model() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

fn function_sizes(binary: &[u8]) -> Vec<u64> {
    let Ok(elf) = goblin::elf::Elf::parse(binary) else {
        return Vec::new();
    };
    let functions = elf.syms.iter().filter(|symbol| symbol.is_function());
    functions.map(|function| function.st_size).collect()
}

fn compilers(binary: &[u8]) -> Option<Vec<String>> {
    let elf = goblin::elf::Elf::parse(binary).ok()?;
    let mut sections = elf.section_headers.iter();
    let comment =
        sections.find(|section| elf.shdr_strtab.get_at(section.sh_name) == Some(".comment"))?;
    let names = String::from_utf8_lossy(binary.get(comment.file_range()?)?);
    let names = names.split('\0').filter(|name| !name.is_empty());
    Some(names.map(str::to_owned).collect())
}
