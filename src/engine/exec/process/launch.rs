//! Turns the user's command into a confined child process in a scratch folder.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Component, Path, PathBuf};
use std::process::{self, Child, Stdio};

use nix::libc;

use super::confine::{ChildSetup, Cleanup, confine, reap_own_children};
use super::rules::VerdictCache;
use super::sanitizers::{SanitizerOptions, SanitizerTuning, SignalOwner, VARIABLES};
use super::scratch::Scratch;
use super::unit_tests::TestFramework;
use super::watch::{Cutoff, Watch};
use super::{harness, libtool, preload};
use crate::engine::exec::{Command, Context, Error, Harness, Options};
use crate::program::Elf;

const INPUT_MARK: &[u8] = b"@@";

/// A command with its paths resolved, and the options to run it with.
#[derive(Clone)]
pub struct Launcher {
    pub program: PathBuf,
    pub options: Options,
    pub tuning: SanitizerTuning,
    pub survived_fault: SurvivedFault,
    pub watch: Watch,
    pub cutoff: Cutoff,
    pub verdicts: VerdictCache,
    pub has_thread_sanitizer: bool,
    pub test_framework: Option<TestFramework>,
    /// Whether a Rust panic ends the run at once, as it does under a fuzzer.
    pub stops_panics: bool,
    /// Whether memory is as it is outside rcabench: ASLR stays on, and a sanitizer records
    /// allocation stacks, which changes the stale data on the stack.
    pub random_addresses: bool,
    /// Whether the stack stays unlimited if the user has it so.
    pub keeps_stack_limit: bool,
    /// The bytes to which the stack is cut, so that a runaway recursion ends sooner.
    pub stack_limit: Option<u64>,
    /// Whether the server starts before `main`, and not at the first use of the input.
    pub serves_before_main: bool,
    /// Whether the program loads an unwinder other than libgcc's.
    pub has_other_unwinder: bool,
    /// The entries of the user's working folder that the program opens without an argument naming
    /// them.
    pub used_entries: Vec<PathBuf>,
    /// Those of `used_entries` that are copied or linked into the scratch folder.
    pub shared_entries: Vec<PathBuf>,
    pub command: Command,
    /// The names of the user's environment variables that the program is not given.
    pub hidden_variables: Vec<String>,
    /// Entries of the user's working folder that the arguments name.
    argument_entries: Vec<PathBuf>,
}

/// How to treat a fault that the program may survive: one in a child process, or one that it has a
/// handler for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SurvivedFault {
    /// It is no crash if the program then exits as if all were well.
    Ignored,
    /// It is a crash unless the handler returns.
    Counted,
    /// It ends the run at once, so that what would follow cannot be taken for its cause.
    EndsRun,
}

impl Launcher {
    /// Finds the program as the shell would, and looks through libtool's wrapper script.
    pub fn new(command: &Command, options: &Options) -> Result<Self, Error> {
        reap_own_children();
        if command
            .program
            .file_name()
            .is_some_and(|name| name == "env")
            && command.args.len() > 1
        {
            return Err(Error::EnvOptions);
        }
        let mut command = command.clone();
        let here = env::current_dir().context("find the working folder")?;
        let argument_entries = (command.args.iter_mut())
            .filter_map(|argument| resolve_argument(&here, argument))
            .collect();
        let naming_input = env::vars_os().filter(|(_, value)| value.as_bytes() == INPUT_MARK);
        command.env.splice(..0, naming_input);
        if let Some(suffix) = &options.suffix {
            command.input_name = Some(format!("input.{suffix}").into());
        }
        let mut launcher = Self {
            program: find_program(&here, &command.program)?,
            options: options.clone(),
            tuning: SanitizerTuning::default(),
            survived_fault: SurvivedFault::Ignored,
            watch: Watch::default(),
            cutoff: Cutoff::default(),
            verdicts: VerdictCache::default(),
            has_thread_sanitizer: false,
            test_framework: None,
            stops_panics: true,
            random_addresses: false,
            keeps_stack_limit: false,
            stack_limit: None,
            serves_before_main: false,
            has_other_unwinder: false,
            used_entries: Vec::new(),
            shared_entries: Vec::new(),
            command,
            hidden_variables: Vec::new(),
            argument_entries,
        };
        launcher.options.timeout = options.timeout.or(launcher.command.timeout);
        if let Some((program, mut folders)) = libtool::unwrap(&launcher.program)? {
            launcher.program = program;
            folders.push(launcher.variable("LD_LIBRARY_PATH").unwrap_or_default());
            (launcher.command.env).push(("LD_LIBRARY_PATH".into(), folders));
        }
        Ok(launcher)
    }

    /// Decides the kind of harness, and adds the arguments that it needs.
    pub fn configure_harness(&mut self, elf: &Elf) {
        self.options.harness = self.options.harness.resolve(elf);
        self.has_thread_sanitizer = elf.has_symbol("__tsan_init");
        self.test_framework = TestFramework::detect(elf);
        if self.options.harness == Harness::Libfuzzer {
            // Without a file argument, libFuzzer would start fuzzing.
            if !self.command.args.iter().any(|argument| has_mark(argument)) {
                self.command.args.push(OsStr::from_bytes(INPUT_MARK).into());
            }
            harness::add_libfuzzer_flags(elf, &mut self.command.args);
        }
        // AddressSanitizer cannot work beside another allocator, which is what that variable is for.
        if elf.has_asan && self.variable("AFL_PRELOAD").is_some() {
            self.command
                .env
                .push(("AFL_PRELOAD".into(), OsString::new()));
        }
    }

    pub fn with_random_addresses(&self) -> Self {
        self.with(|launcher| launcher.random_addresses = true)
    }

    /// Returns a copy of this launcher that shares every entry that the program is known to use.
    pub fn sharing_all_used(&self) -> Self {
        self.with(|launcher| launcher.shared_entries = self.used_entries.clone())
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        change(&mut copy);
        copy
    }

    /// Creates a scratch folder that holds `input`.
    pub fn scratch(&self, input: &[u8]) -> Result<Scratch, Error> {
        let name = self.command.input_name.as_deref();
        let name = name.unwrap_or("input".as_ref());
        let entries = sorted_union(&self.argument_entries, &self.shared_entries);
        let mut scratch = Scratch::new(name, &entries).map_err(Error::Scratch)?;
        if !self.input_is_named() {
            scratch.hide_input().context("make the input file")?;
        }
        scratch.set_input(input)?;
        Ok(scratch)
    }

    /// Returns whether an argument or a variable names the input file. Otherwise the input goes to
    /// standard input.
    pub fn input_is_named(&self) -> bool {
        let values = self.command.env.iter().map(|(_, value)| value);
        self.command
            .args
            .iter()
            .chain(values)
            .any(|word| has_mark(word))
    }

    /// Returns the variables that a shell must set for the program to fail as it does here.
    pub fn needed_variables(&self) -> Vec<(OsString, OsString)> {
        let mut variables = self.command.env.clone();
        if self.tuning.drops_users_options {
            let hiding = super::sanitizers::VARIABLES
                .into_iter()
                .filter(|name| self.variable(name).is_some());
            variables.extend(hiding.map(|name| (name.into(), OsString::new())));
        }
        if self.tuning.halts_on_undefined {
            variables.push(("UBSAN_OPTIONS".into(), "halt_on_error=1".into()));
        }
        let preloaded = Some(self.preloaded_libraries()).filter(|list| !list.is_empty());
        variables.extend(preloaded.map(|list| ("LD_PRELOAD".into(), list)));
        variables
    }

    /// Returns the value of `LD_PRELOAD` for the program, with relative paths made absolute.
    pub fn preloaded_libraries(&self) -> OsString {
        let names = preload::VARIABLES.into_iter();
        let visible =
            names.filter(|&name| !self.hidden_variables.iter().any(|hidden| hidden == name));
        preload::join(visible.filter_map(|name| self.variable(name)))
    }

    /// Returns the value that an environment variable would have for the program without us.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.command.env.iter().rev().find(|(key, _)| key == name);
        given.map_or_else(|| env::var_os(name), |(_, value)| Some(value.clone()))
    }

    /// Builds the command for one run. Its output is discarded unless the caller redirects it.
    pub fn command(
        &self,
        scratch: &Scratch,
        signals: SignalOwner,
    ) -> Result<process::Command, Error> {
        let mut command = process::Command::new(&self.program);
        let input = scratch.input_path();
        let stdin = match self.input_is_named() && self.options.harness != Harness::Afl {
            true => Stdio::null(),
            false => File::open(input).context("open the input file")?.into(),
        };
        let sanitizers = SanitizerOptions {
            tuning: self.tuning,
            signals,
            finds_leaks: self.watch.leaks,
            reads_stacks: signals == SignalOwner::Engine && self.needs_fork_server(),
            memory_limit_mb: self.options.memory_limit_mb,
            records_allocations: self.random_addresses,
            report_prefix: &scratch.report_prefix(),
            monitor: &self.options.monitor,
        };
        let arguments = self.command.args.iter();
        command
            .arg0(&self.program)
            .args(arguments.map(|argument| substitute(argument, input)))
            .envs((self.command.env.iter()).map(|(name, value)| (name, substitute(value, input))))
            .env("TMPDIR", scratch.path())
            .envs(VARIABLES.map(|name| (name, sanitizers.value(name, self.variable(name)))))
            .env("RUST_BACKTRACE", "0")
            .current_dir(scratch.path())
            .stdin(stdin)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        for name in &self.hidden_variables {
            command.env_remove(name);
        }
        if let Some(libraries) = Some(self.preloaded_libraries()).filter(|list| !list.is_empty()) {
            command.env("LD_PRELOAD", libraries);
        }
        if let Some(folders) = self.variable("LD_LIBRARY_PATH") {
            let absolute =
                env::split_paths(&folders).filter_map(|folder| path::absolute(folder).ok());
            let joined = env::join_paths(absolute).unwrap_or(folders.clone());
            command.env("LD_LIBRARY_PATH", joined);
        }
        Ok(command)
    }

    pub fn spawn(
        &self,
        mut command: process::Command,
        scratch: &Scratch,
        mut setup: ChildSetup,
    ) -> Result<Child, Error> {
        setup.random_addresses = self.random_addresses;
        setup.keeps_stack_limit = self.keeps_stack_limit;
        setup.stack_limit = self.stack_limit;
        let is_traced = setup.cleanup == Cleanup::Tracer;
        confine(&mut command, scratch.path(), &self.options, setup)?;
        let (started, program) = (command.spawn(), self.program.display());
        let failure = started.as_ref().err();
        match failure.and_then(|error| error.raw_os_error()) {
            Some(libc::EPERM) if is_traced => Err(Error::PtraceForbidden),
            Some(libc::EACCES) => started.context(&format!(
                "start {program}, which must be executable and not on a noexec mount"
            )),
            _ => started.context(&format!("start {program}")),
        }
    }
}

/// Returns the items of both lists, sorted and without repeats.
pub fn sorted_union<T: Clone + Ord>(one: &[T], other: &[T]) -> Vec<T> {
    Vec::from_iter(BTreeSet::from_iter(one.iter().chain(other).cloned()))
}

fn find_program(here: &Path, program: &Path) -> Result<PathBuf, Error> {
    if program.as_os_str().as_bytes().contains(&b'/') {
        return Ok(here.join(program).components().collect());
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders)
        .map(|folder| here.join(folder).join(program))
        .find(|path| path.is_file());
    found.ok_or_else(|| Error::NotOnPath(program.display().to_string()))
}

/// Keeps a relative path in an argument working from the scratch folder. For a path below the
/// user's folder, returns the entry to share. A path that climbs out is made absolute.
fn resolve_argument(here: &Path, argument: &mut OsString) -> Option<PathBuf> {
    let (prefix, path) = crate::base::paths::split_argument(argument);
    let absolute = Some(here.join(path)).filter(|absolute| absolute.exists())?;
    let mut components = path.components();
    match components.find(|component| *component != Component::CurDir)? {
        Component::Normal(entry) => return Some(here.join(entry)),
        Component::ParentDir => {
            *argument = OsString::from_vec([prefix, absolute.as_os_str().as_bytes()].concat());
        }
        _ => {}
    }
    None
}

impl Command {
    /// Returns the line with which a shell would run the program on the file `input`.
    pub fn shell_line(&self, input: &Path, harness: Harness) -> String {
        let quote = |word: &OsStr| {
            let quoted = shlex::bytes::try_quote(word.as_bytes()).unwrap_or_default();
            String::from_utf8_lossy(&quoted).into_owned()
        };
        let given = |word: &OsString| quote(&substitute(word, input));
        let variables =
            (self.env.iter()).map(|(name, value)| format!("{}={}", quote(name), given(value)));
        let mut words = Vec::from_iter(variables);
        words.push(quote(self.program.as_os_str()));
        words.extend(self.args.iter().map(given));
        let mut marked = self
            .args
            .iter()
            .chain(self.env.iter().map(|(_, value)| value));
        match (harness, marked.any(|word| has_mark(word))) {
            _ if self.has_no_input => {}
            (Harness::Libfuzzer, false) => words.push(quote(input.as_os_str())),
            (Harness::Afl, _) | (_, false) => {
                words.extend(["<".to_owned(), quote(input.as_os_str())])
            }
            (_, true) => {}
        }
        words.join(" ")
    }
}

fn has_mark(word: &OsStr) -> bool {
    find_mark(word.as_bytes()).is_some()
}

fn find_mark(bytes: &[u8]) -> Option<usize> {
    (bytes.windows(INPUT_MARK.len())).position(|window| window == INPUT_MARK)
}

/// Replaces each `@@` in `argument` with the path of the input.
fn substitute(argument: &OsStr, input: &Path) -> OsString {
    let (mut rest, mut result) = (argument.as_bytes(), Vec::new());
    while let Some(at) = find_mark(rest) {
        result.extend([&rest[..at], input.as_os_str().as_bytes()].concat());
        rest = &rest[at + INPUT_MARK.len()..];
    }
    result.extend(rest);
    OsString::from_vec(result)
}
