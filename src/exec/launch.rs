//! Turning the user's command into a confined child in a scratch folder.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Component, Path, PathBuf};
use std::process::{self, Child, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::confine::{Extras, confine};
use super::scratch::Scratch;
use super::{Command, Doing, Error, MAX_INPUT, Options};

const INPUT_MARK: &[u8] = b"@@";

/// A command with its paths resolved, and the options to run it with.
pub struct Launcher {
    pub program: PathBuf,
    pub options: Options,
    pub command: Command,
    /// Entries of the user's working folder that the arguments name.
    borrowed: Vec<PathBuf>,
}

/// Who deals with the program's fatal signals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signals {
    Sanitizer,
    Us,
}

impl Launcher {
    pub fn new(command: &Command, options: &Options) -> Result<Self, Error> {
        let mut command = command.clone();
        let here = env::current_dir().doing("find the working folder")?;
        let borrowed = command
            .args
            .iter_mut()
            .filter_map(|argument| borrow(&here, argument));
        let mut borrowed: Vec<PathBuf> = borrowed.collect();
        borrowed.sort();
        borrowed.dedup();
        Ok(Self {
            program: find_program(&here, &command.program)?,
            options: options.clone(),
            command,
            borrowed,
        })
    }

    /// A working folder that holds `input`.
    pub fn scratch(&self, input: &[u8]) -> Result<Scratch, Error> {
        let name = self
            .command
            .input_name
            .as_deref()
            .unwrap_or("input".as_ref());
        let mut scratch =
            Scratch::new(name, &self.borrowed).doing("make a scratch folder (set TMPDIR)")?;
        if !self.input_is_named() {
            scratch.hide_input().doing("make the input file")?;
        }
        set_input(&mut scratch, input)?;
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
        let input = scratch.input_path();
        let stdin = match self.input_is_named() {
            true => Stdio::null(),
            false => File::open(input).doing("open the input file")?.into(),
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
            .env("ASAN_OPTIONS", self.asan_options(scratch, signals))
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

    /// Later options win: the user's override our defaults, but not what we depend on.
    fn asan_options(&self, scratch: &Scratch, signals: Signals) -> OsString {
        let limit = self.options.memory_limit_mb;
        let mut options = OsString::from(format!(
            "malloc_context_size=0:max_allocation_size_mb={limit}:"
        ));
        options.push(self.variable("ASAN_OPTIONS").unwrap_or_default());
        // Below the threshold shadow memory is cleared in place, which a snapshot can undo.
        options
            .push(":clear_shadow_mmap_threshold=1048576:verify_asan_link_order=0:detect_leaks=0");
        options.push(":symbolize=0:halt_on_error=1:abort_on_error=1:print_summary=1");
        options.push(":color=never:handle_abort=0:handle_sigill=0");
        // The program may have closed standard error.
        options.push(format!(":log_path='{}'", scratch.report_prefix().display()));
        let handled = u8::from(signals == Signals::Sanitizer);
        options.push(format!(
            ":handle_segv={handled}:handle_sigbus={handled}:handle_sigfpe={handled}"
        ));
        options
    }

    pub fn spawn(
        &self,
        mut command: process::Command,
        scratch: &Scratch,
        extras: Extras,
    ) -> Result<Child, Error> {
        let verb = if extras.traced { "trace" } else { "start" };
        confine(&mut command, scratch.path(), &self.options, extras)?;
        command
            .spawn()
            .doing(&format!("{verb} {}", self.program.display()))
    }
}

pub fn set_input(scratch: &mut Scratch, input: &[u8]) -> Result<(), Error> {
    if input.len() > MAX_INPUT {
        return Err(Error::InputTooLong(input.len()));
    }
    scratch
        .set_input(input)
        .doing("write the input to the scratch folder")
}

/// A file in memory.
pub fn memory_file(name: &str) -> Result<File, Error> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)
        .doing("create a file in memory")?
        .into())
}

/// Collects one of a child's output streams.
pub struct Capture(File);

impl Capture {
    /// How much of the end is read back.
    const KEPT: u64 = 1 << 20;

    pub fn new() -> Result<Self, Error> {
        memory_file("output").map(Self)
    }

    pub fn stdio(&self) -> Result<Stdio, Error> {
        Ok(self
            .0
            .try_clone()
            .doing("capture the program's output")?
            .into())
    }

    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let (mut file, mut bytes) = (&self.0, Vec::new());
        let skipped = file
            .metadata()
            .map(|found| found.len().saturating_sub(Self::KEPT));
        let read = skipped
            .and_then(|at| file.seek(SeekFrom::Start(at)))
            .and_then(|_| file.read_to_end(&mut bytes));
        read.doing("read the program's output").map(|_| bytes)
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
    let bytes = argument.as_bytes();
    let start = bytes
        .iter()
        .position(|&byte| byte == b'=')
        .filter(|_| bytes[0] == b'-')
        .map_or(0, |at| at + 1);
    let path = Path::new(OsStr::from_bytes(&bytes[start..]));
    let absolute = Some(here.join(path)).filter(|absolute| absolute.exists())?;
    match path
        .components()
        .find(|component| *component != Component::CurDir)?
    {
        Component::Normal(entry) => return Some(here.join(entry)),
        Component::ParentDir => {
            *argument =
                OsString::from_vec([&bytes[..start], absolute.as_os_str().as_bytes()].concat());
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
