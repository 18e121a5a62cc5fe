//! A temporary folder in which a test builds programs and runs `rcabench`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const SOURCE: &str = include_str!("../programs/unknown_command.c");
pub const CRASHING: &str = "!A and some text";

/// The limit on any wait. It is far beyond any real delay, and only keeps a broken test from
/// hanging.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct TestDir(TempDir);

/// The exit status and the output of a command that has ended.
#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command in the background, killed if the test fails before it ends.
pub struct Running(Option<Child>);

/// Returns the number of the line of `SOURCE` that carries a mark.
pub fn line_of(mark: &str) -> usize {
    let mark = format!("/* {mark} */");
    1 + SOURCE
        .lines()
        .position(|line| line.contains(&mark))
        .unwrap()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl TestDir {
    pub fn empty() -> Self {
        let dir = Self(TempDir::new().unwrap());
        fs::create_dir(dir.path("targets")).unwrap();
        dir
    }

    /// Creates a folder with `./prog` and the input `crash`.
    pub fn with_program() -> Self {
        let dir = Self::empty();
        dir.compile("prog", SOURCE, "-g");
        dir.write("crash", CRASHING);
        dir
    }

    /// Creates a folder with the target `toy`, whose seeds are `default` and `digit`.
    pub fn with_target() -> Self {
        let dir = Self::empty();
        dir.add_target("toy", "$CC -g -o program rcabench/toy.c");
        dir
    }

    pub fn add_target(&self, id: &str, script: &str) {
        let manifest = format!(
            "schema = 1\n[root_cause]\nlines = ['toy.c:{}']\n\
             [build]\nscript = 'build.sh'\nfiles = ['toy.c']\n\
             [run]\nprogram = 'program'\nargs = ['@@']\n",
            line_of("cause")
        );
        for (name, text) in [
            ("target.toml", manifest.as_str()),
            ("build.sh", script),
            ("toy.c", SOURCE),
            ("seeds/default", CRASHING),
            ("seeds/digit", "!7"),
        ] {
            self.write(&format!("targets/{id}/{name}"), text);
        }
    }

    pub fn compile(&self, name: &str, source: &str, flags: &str) {
        let file = format!("{name}.c");
        self.write(&file, source);
        let mut cc = Command::new("cc");
        cc.args(["-Wall", "-Wextra", "-Werror", "-o", name, &file])
            .args(flags.split_whitespace());
        assert!(cc.current_dir(self.path("")).status().unwrap().success());
    }

    /// Makes a PDF of `folder/name.tex`.
    pub fn pdflatex(&self, folder: &str, name: &str) {
        let mut latex = Command::new("pdflatex");
        latex.args(["-halt-on-error", "-interaction=nonstopmode", name]);
        let run = latex.current_dir(self.path(folder)).output().unwrap();
        assert!(
            run.status.success(),
            "{}",
            String::from_utf8_lossy(&run.stdout)
        );
        assert!(self.has(&format!("{folder}/{name}.pdf")));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Returns the contents of every file below a folder, by its path there.
    pub fn files(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let (root, mut files) = (self.path(name), BTreeMap::new());
        let mut pending = vec![root.clone()];
        while let Some(path) = pending.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => drop(files.insert(
                    path.strip_prefix(&root).unwrap().into(),
                    fs::read(&path).unwrap(),
                )),
            }
        }
        files
    }

    /// Counts the processes whose program is in this folder.
    pub fn programs_running(&self) -> usize {
        let root = self.0.path().canonicalize().unwrap();
        let programs = fs::read_dir("/proc").unwrap().flatten();
        let programs = programs.filter_map(|entry| entry.path().join("exe").read_link().ok());
        programs
            .filter(|program| program.starts_with(&root))
            .count()
    }

    pub fn start(&self, line: &str) -> Running {
        self.start_with(line, &[])
    }

    /// Starts `rcabench` with additional environment variables.
    pub fn start_with(&self, line: &str, variables: &[(&str, &str)]) -> Running {
        self.start_under(&[], line, variables)
    }

    /// Starts `rcabench` as the last arguments of the command `wrapper`.
    pub fn start_under(&self, wrapper: &[&str], line: &str, variables: &[(&str, &str)]) -> Running {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_rcabench")]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command.envs(variables.iter().copied());
        command
            .args(["--targets-dir", "targets"])
            .args(shlex::split(line).unwrap());
        command
            .current_dir(self.path(""))
            .env("RCABENCH_CACHE", self.path("cache"));
        command.env("TMPDIR", self.0.path()).env_remove("CFLAGS");
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(fs::File::create(self.path("stderr")).unwrap());
        Running(Some(command.spawn().unwrap()))
    }

    pub fn finish(&self, mut running: Running) -> Ended {
        let Output { status, stdout, .. } = running.0.take().unwrap().wait_with_output().unwrap();
        let ended = Ended {
            status: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: self.read("stderr"),
        };
        assert!(!ended.stderr.contains("panicked"), "{}", ended.stderr);
        ended
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> Ended {
        self.ends(line, 0, &[])
    }

    /// Checks the exit status, and that standard error has each of `phrases`.
    #[track_caller]
    pub fn ends(&self, line: &str, status: i32, phrases: &[&str]) -> Ended {
        let ended = self.finish(self.start(line));
        assert_eq!(ended.status, Some(status), "{line}\n{}", ended.stderr);
        for phrase in phrases {
            assert!(
                ended.stderr.contains(phrase),
                "{line}: no {phrase:?} in\n{}",
                ended.stderr
            );
        }
        ended
    }
}

impl Ended {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Running {
    /// Waits for a line of standard output. The line is empty if the command ends first.
    pub fn first_line(&mut self) -> String {
        let stdout = self.0.as_mut().unwrap().stdout.as_mut().unwrap();
        let line = BufReader::new(stdout).lines().next();
        line.transpose().unwrap().unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.as_ref().unwrap().id() as i32), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}

pub fn file_name(path: &Value) -> &str {
    Path::new(path.as_str().unwrap())
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
}
