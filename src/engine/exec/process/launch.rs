//! Turning the user's command into a confined child in a scratch folder.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Component, Path, PathBuf};
use std::process::{self, Child, Stdio};

use nix::libc;

use super::confine::{Extras, Watcher, confine, reap_own_children};
use super::sanitizers::{Settings, Signals, Tuning, VARIABLES};
use super::scratch::Scratch;
use super::{harness, libtool};
use crate::engine::exec::{Command, Doing, Error, Harness, Options};
use crate::program::Elf;

const INPUT_MARK: &[u8] = b"@@";

/// A command with its paths resolved, and the options to run it with.
#[derive(Clone)]
pub struct Launcher {
    pub program: PathBuf,
    pub options: Options,
    pub tuning: Tuning,
    pub outlived: Outlived,
    /// Whether a Rust panic ends the run at once, as it does under a fuzzer.
    pub stops_panics: bool,
    /// Whether memory is as in the user's own runs: addresses stay random, and a sanitizer leaves
    /// on the stack what it usually does.
    pub random_addresses: bool,
    /// Whether the stack stays unlimited if the user has it so.
    pub keeps_stack_limit: bool,
    /// Whether the server starts before `main`, and not at the first use of the input.
    pub serves_before_main: bool,
    /// Entries of the user's working folder that the program names by itself, and those of them
    /// that its own folder gets.
    pub lendable: Vec<PathBuf>,
    pub lent: Vec<PathBuf>,
    pub command: Command,
    /// The names of those of the user's variables that the program is not given.
    pub hidden_variables: Vec<String>,
    /// Entries of the user's working folder that the arguments name.
    borrowed: Vec<PathBuf>,
}

/// What is made of a fault in a child process, or of one that the program has a handler for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlived {
    /// It is no crash if the program then exits as if all were well.
    Passes,
    /// It is a crash unless the handler returns.
    Counts,
    /// It ends the run at once, so that what would follow cannot be taken for its cause.
    EndsRun,
}

impl Launcher {
    pub fn new(command: &Command, options: &Options) -> Result<Self, Error> {
        reap_own_children();
        let mut command = command.clone();
        let here = env::current_dir().doing("find the working folder")?;
        let borrowed = command
            .args
            .iter_mut()
            .filter_map(|argument| borrow(&here, argument))
            .collect();
        if let Some(suffix) = &options.suffix {
            command.input_name = Some(format!("input.{suffix}").into());
        }
        let mut launcher = Self {
            program: PathBuf::new(),
            options: options.clone(),
            tuning: Tuning::default(),
            outlived: Outlived::Passes,
            stops_panics: true,
            random_addresses: false,
            keeps_stack_limit: false,
            serves_before_main: false,
            lendable: Vec::new(),
            lent: Vec::new(),
            command,
            hidden_variables: Vec::new(),
            borrowed,
        };
        launcher.set_program(&launcher.command.program.clone())?;
        Ok(launcher)
    }

    /// Finds a program as the shell would, and looks through libtool's wrapper.
    pub fn set_program(&mut self, program: &Path) -> Result<(), Error> {
        let here = env::current_dir().doing("find the working folder")?;
        self.program = find_program(&here, program)?;
        if let Some(wrapped) = libtool::unwrap(&self.program)? {
            self.program = wrapped.program;
            let mut folders = wrapped.library_path;
            folders.push(self.variable("LD_LIBRARY_PATH").unwrap_or_default());
            self.command.env.push(("LD_LIBRARY_PATH".into(), folders));
        }
        Ok(())
    }

    /// Settles the kind of harness, and gives it the arguments that it needs.
    pub fn fit_harness(&mut self, elf: &Elf) {
        self.options.harness = self.options.harness.resolve(elf);
        if self.options.harness == Harness::Libfuzzer {
            // Given no file, it would start to fuzz.
            if !self.input_is_named() {
                self.command.args.push(OsStr::from_bytes(INPUT_MARK).into());
            }
            self.command.args.splice(..0, harness::libfuzzer_flags(elf));
        }
    }

    /// This launcher, with address randomisation as the user has it.
    pub fn with_random_addresses(&self) -> Self {
        Self {
            random_addresses: true,
            ..self.clone()
        }
    }

    /// A working folder that holds `input`.
    pub fn scratch(&self, input: &[u8]) -> Result<Scratch, Error> {
        let name = self
            .command
            .input_name
            .as_deref()
            .unwrap_or("input".as_ref());
        let mut borrowed = [&self.borrowed[..], &self.lent].concat();
        borrowed.sort();
        borrowed.dedup();
        let mut scratch = Scratch::new(name, &borrowed).map_err(Error::Scratch)?;
        if !self.input_is_named() {
            scratch.hide_input().doing("make the input file")?;
        }
        scratch.set_input(input)?;
        Ok(scratch)
    }

    /// Whether the input is named by an argument rather than sent to standard input.
    pub fn input_is_named(&self) -> bool {
        self.command
            .args
            .iter()
            .any(|argument| find_mark(argument.as_bytes()).is_some())
    }

    /// A variable as the program would have it without us.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.command.env.iter().rev().find(|(key, _)| key == name);
        given
            .map(|(_, value)| value.clone())
            .or_else(|| env::var_os(name))
    }

    /// The command, with its output thrown away unless the caller sends it elsewhere.
    pub fn command(&self, scratch: &Scratch, signals: Signals) -> Result<process::Command, Error> {
        let mut command = process::Command::new(&self.program);
        for name in &self.hidden_variables {
            command.env_remove(name);
        }
        let input = scratch.input_path();
        let stdin = match self.input_is_named() && self.options.harness != Harness::Afl {
            true => Stdio::null(),
            false => File::open(input).doing("open the input file")?.into(),
        };
        let sanitizers = Settings {
            tuning: self.tuning,
            signals,
            memory_limit_mb: self.options.memory_limit_mb,
            records_allocations: self.random_addresses,
            report_prefix: &scratch.report_prefix(),
            monitor: &self.options.monitor,
        };
        command
            .arg0(&self.program)
            .args(
                self.command
                    .args
                    .iter()
                    .map(|argument| substitute(argument, input)),
            )
            .envs(self.command.env.iter().cloned())
            .env("TMPDIR", scratch.path())
            .envs(VARIABLES.map(|name| (name, sanitizers.value(name, self.variable(name)))))
            .env("RUST_BACKTRACE", "0")
            .current_dir(scratch.path())
            .stdin(stdin)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if let Some(folders) = self.variable("LD_LIBRARY_PATH") {
            let absolute =
                env::split_paths(&folders).filter_map(|folder| path::absolute(folder).ok());
            command.env(
                "LD_LIBRARY_PATH",
                env::join_paths(absolute).unwrap_or(folders.clone()),
            );
        }
        Ok(command)
    }

    pub fn spawn(
        &self,
        mut command: process::Command,
        scratch: &Scratch,
        mut extras: Extras,
    ) -> Result<Child, Error> {
        extras.random_addresses = self.random_addresses;
        extras.keeps_stack_limit = self.keeps_stack_limit;
        let is_traced = extras.watcher == Watcher::Tracer;
        confine(&mut command, scratch.path(), &self.options, extras)?;
        match command.spawn() {
            Err(error) if is_traced && error.raw_os_error() == Some(libc::EPERM) => {
                Err(Error::PtraceForbidden)
            }
            Err(error) if error.raw_os_error() == Some(libc::EACCES) => Err(error).doing(&format!(
                "start {}, which must be executable and not on a noexec mount",
                self.program.display()
            )),
            started => started.doing(&format!("start {}", self.program.display())),
        }
    }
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

/// Keeps a relative path in an argument working from the scratch folder. One that stays below
/// the user's folder gives the entry to put there; one that climbs out is made absolute.
fn borrow(here: &Path, argument: &mut OsString) -> Option<PathBuf> {
    let (prefix, path) = crate::base::paths::split_argument(argument);
    let absolute = Some(here.join(path)).filter(|absolute| absolute.exists())?;
    match path
        .components()
        .find(|component| *component != Component::CurDir)?
    {
        Component::Normal(entry) => return Some(here.join(entry)),
        Component::ParentDir => {
            *argument = OsString::from_vec([prefix, absolute.as_os_str().as_bytes()].concat());
        }
        _ => {}
    }
    None
}

fn find_mark(bytes: &[u8]) -> Option<usize> {
    bytes
        .windows(INPUT_MARK.len())
        .position(|window| window == INPUT_MARK)
}

fn substitute(argument: &OsStr, input: &Path) -> OsString {
    let (mut rest, mut result) = (argument.as_bytes(), Vec::new());
    while let Some(at) = find_mark(rest) {
        result.extend([&rest[..at], input.as_os_str().as_bytes()].concat());
        rest = &rest[at + INPUT_MARK.len()..];
    }
    result.extend(rest);
    OsString::from_vec(result)
}
