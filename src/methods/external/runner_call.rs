//! One call of a runner: its private folder, its key-value arguments and the record of its run.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::process::{self, RunnerLimits, RunnerLog};
use super::{Error, ExternalMethod, LOG_FILE, OUTPUT_FOLDER, findings};
use crate::base::disk::{self, IoContext};
use crate::base::yaml::{self, YamlNode};
use crate::engine::exec::{self, Subject, TemporaryFolder, ToolEnd};
use crate::methods::MethodContext;

/// The limit on a runner for which neither the user nor its release gives one.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const RUN_INFO: &str = "run.yml";

/// A call of a runner, which is started, given its arguments, run and finished.
pub struct RunnerCall<'a> {
    pub method: &'a ExternalMethod,
    pub subject: &'a Subject,
    pub context: MethodContext<'a>,
    _folder: TemporaryFolder,
    /// The runner's working folder.
    pub work: PathBuf,
    /// The part of the working folder that is kept beside the result.
    pub out: PathBuf,
    arguments: Vec<OsString>,
    log: RunnerLog,
    pub runtime: Duration,
    /// Whether the last program's time limit came from the deadline, not from the method's timeout.
    pub bounded_by_deadline: bool,
    /// What the runner wrote to `run_info`.
    pub statistics: Vec<(String, Value)>,
}

impl<'a> RunnerCall<'a> {
    /// Creates the temporary folder in which the runner will work.
    pub fn start(
        method: &'a ExternalMethod,
        subject: &'a Subject,
        context: MethodContext<'a>,
    ) -> Result<Self, Error> {
        let base = std::env::temp_dir();
        let action = "make a folder (set TMPDIR) in";
        let folder = TemporaryFolder::new().io_context(action, &base)?;
        let work = folder.path().canonicalize().io_context(action, &base)?;
        let out = work.join("out");
        fs::create_dir(&out).io_context(action, &base)?;
        Ok(Self {
            method,
            subject,
            context,
            _folder: folder,
            work,
            out,
            arguments: Vec::new(),
            log: RunnerLog::default(),
            runtime: Duration::ZERO,
            bounded_by_deadline: false,
            statistics: Vec::new(),
        })
    }

    pub fn add_argument(&mut self, key: &str, value: impl AsRef<OsStr>) {
        self.arguments.extend([key.into(), value.as_ref().into()]);
    }

    /// Names the file to which the runner may write its own statistics.
    pub fn add_run_info(&mut self) {
        self.add_argument("run_info", self.out.join(RUN_INFO));
    }

    /// Adds the keys of our own interface that say how the program under test is run.
    pub fn add_program_arguments(&mut self) -> Result<(), Error> {
        let (subject, options) = (self.subject, self.subject.options());
        let (program, command) = match self.context.own_build {
            Some(build) => (build.program.as_path(), build),
            None => (subject.program().path(), subject.command()),
        };
        let arguments = command.args.iter().map(|word| with_absolute_path(word));
        let words: Vec<OsString> = [program.into()].into_iter().chain(arguments).collect();
        let line = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))
            .map_err(|_| Error::Unusable("the program's command holds a NUL".to_owned()))?;

        let folder = self.work.join("seed");
        let seed = folder.join(command.input_name.as_deref().unwrap_or("input".as_ref()));
        fs::create_dir(&folder)
            .and_then(|()| fs::write(&seed, subject.seed()))
            .io_context("write", &seed)?;
        self.add_argument("program", program);
        self.add_argument("command", OsString::from_vec(line));
        self.add_argument("seed", seed);
        self.add_argument("jobs", options.jobs.to_string());
        self.add_argument("memory_limit_mb", options.memory_limit_mb.to_string());
        if let Some(limit) = options.timeout {
            self.add_argument("run_timeout_ms", limit.as_millis().to_string());
        }
        Ok(())
    }

    /// Returns `limit`, or less if the deadline comes first.
    pub fn time_left(&self, limit: Duration) -> Duration {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.context.deadline.map_or(limit, left).min(limit)
    }

    /// Runs the runner with the keys given so far. Its checksum is verified anew, since an
    /// experiment may have begun days ago.
    pub fn run(&mut self, limit: Duration) -> Result<ToolEnd, Error> {
        let name = self.method.release.verified_program()?;
        let start = Instant::now();
        let end = self.run_program(&name, limit)?;
        self.runtime = start.elapsed();
        match self.read_statistics() {
            Ok(statistics) => self.statistics = statistics,
            // A runner that failed may have left half a file, which matters less than its failure.
            Err(error) if matches!(end, ToolEnd::Exited(status) if status.success()) => {
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(end)
    }

    /// Runs one of the release's programs with the arguments that were added since the last run.
    pub fn run_program(&mut self, name: &str, limit: Duration) -> Result<ToolEnd, Error> {
        let release = &self.method.release;
        let mut command = release.command(name, &self.work)?;
        command.args(std::mem::take(&mut self.arguments));
        command.envs(self.subject.command().env.iter().cloned());
        let limits = RunnerLimits {
            time: self.time_left(limit),
            confinement: release.has_our_interface().then(|| self.subject.options()),
            monitor: self.subject.monitor(),
        };
        self.bounded_by_deadline = limits.time < limit;
        let label = &self.method.name;
        process::run(command, &self.work, limits, label, &mut self.log)
    }

    /// Turns any end but success into an error. `name` is what the message calls the program.
    pub fn expect_success(&self, end: ToolEnd, name: &str, start: Instant) -> Result<(), Error> {
        match end {
            ToolEnd::Exited(status) if status.success() => Ok(()),
            ToolEnd::Exited(status) => Err(Error::Failed {
                why: format!("{name} ended with {status}"),
                log: self.log.tail(),
            }),
            ToolEnd::Interrupted => Err(exec::Error::Interrupted.into()),
            ToolEnd::OutOfTime => Err(Error::Timeout {
                seconds: start.elapsed().as_secs_f64(),
                remedy: match self.bounded_by_deadline {
                    true => "a longer --time gives it more",
                    false => "--method-timeout gives it more",
                },
                log: self.log.tail(),
            }),
        }
    }

    fn read_statistics(&self) -> Result<Vec<(String, Value)>, Error> {
        let maps = findings::read_documents(&self.out.join(RUN_INFO), "the statistics")?;
        let entry = |node: &YamlNode| (node.key().into(), node.to_json());
        Ok(maps.iter().flat_map(YamlNode::entries).map(entry).collect())
    }

    /// Attaches the log to a `BadOutput` error, and saves the runner's files. The statistics get
    /// the `count` of what the runner delivered, under `count_key`.
    pub fn finish<T>(
        mut self,
        outcome: Result<T, Error>,
        count_key: &str,
        count: impl FnOnce(&T) -> usize,
    ) -> Result<T, Error> {
        let outcome = outcome.map_err(|error| match error {
            Error::BadOutput(why) => Error::Failed {
                why,
                log: self.log.tail(),
            },
            other => other,
        });
        let Some(folder) = self.context.keep_in else {
            return outcome;
        };
        let (result, message, count) = match &outcome {
            Ok(value) => ("success", String::new(), count(value)),
            Err(Error::Exec(exec::Error::Interrupted)) => return outcome,
            Err(error) => (error.result_name(), error.to_string(), 0),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for (key, value) in [
            ("result", json!(result)),
            ("runtime", json!(self.runtime.as_secs_f64())),
            ("message", json!(message)),
            ("timestamp", json!(now.as_secs())),
            ("md5", json!(self.method.release.md5)),
            (count_key, json!(count)),
        ] {
            self.statistics.retain(|(existing, _)| existing != key);
            self.statistics.push((key.to_owned(), value));
        }
        let kept = self.keep_output(&folder.join(OUTPUT_FOLDER));
        outcome.and_then(|value| kept.map(|()| value))
    }

    fn keep_output(&self, kept: &Path) -> Result<(), Error> {
        copy_tree(&self.out, kept)?;
        disk::write(&kept.join(LOG_FILE), self.log.text())?;
        let statistics = yaml::write_map(&self.statistics);
        Ok(disk::write(&kept.join(RUN_INFO), statistics)?)
    }
}

/// Makes an argument that names a file in the user's folder work from any other folder.
fn with_absolute_path(argument: &OsStr) -> OsString {
    let (prefix, path) = crate::base::paths::split_argument(argument);
    match path::absolute(path) {
        Ok(absolute) if path.exists() => {
            OsString::from_vec([prefix, absolute.as_os_str().as_bytes()].concat())
        }
        _ => argument.to_owned(),
    }
}

/// Copies plain files and folders, and no links.
fn copy_tree(from: &Path, to: &Path) -> Result<(), Error> {
    disk::create_folder(to)?;
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry.io_context("read", from)?;
        let kind = entry.file_type().io_context("read", from)?;
        let copy = to.join(entry.file_name());
        if kind.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), &copy).io_context("write", &copy)?;
        }
    }
    Ok(())
}
