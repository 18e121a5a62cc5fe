//! One use of a runner: its private folder, its key-value arguments and the record of its run.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::process::{self, RunnerLimits, RunnerLog};
use super::{Error, ExternalMethod, LOG_FILE, OUTPUT_FOLDER, findings};
use crate::base::disk::IoContext;
use crate::base::yaml::{self, YamlNode};
use crate::engine::exec::ToolEnd;
use crate::engine::exec::{self, Subject, TemporaryFolder};
use crate::methods::MethodContext;

/// The limit on a runner for which neither the user nor its release gives one.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const RUN_INFO: &str = "run.yml";

pub struct Session<'a> {
    pub method: &'a ExternalMethod,
    pub subject: &'a Subject,
    context: MethodContext<'a>,
    _folder: TemporaryFolder,
    /// The runner's working folder.
    pub work: PathBuf,
    /// The part of it that is kept.
    pub out: PathBuf,
    arguments: Vec<OsString>,
    log: RunnerLog,
    pub runtime: Duration,
    /// Whether the deadline, rather than the runner's own limit, bounded the last program.
    pub hurried: bool,
    /// What the runner wrote to `run_info`.
    pub statistics: Vec<(String, Value)>,
}

impl<'a> Session<'a> {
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
            hurried: false,
            statistics: Vec::new(),
        })
    }

    pub fn give(&mut self, key: &str, value: impl AsRef<OsStr>) {
        self.arguments.extend([key.into(), value.as_ref().into()]);
    }

    pub fn give_run_info(&mut self) {
        self.give("run_info", self.out.join(RUN_INFO));
    }

    /// The keys of our own interface that say how the program is run.
    pub fn give_program(&mut self) -> Result<(), Error> {
        let (subject, options) = (self.subject, self.subject.options());
        let (program, command) = match self.context.own_build {
            Some(own) => (own.program.as_path(), own),
            None => (subject.program().path(), subject.command()),
        };
        let arguments = command.args.iter().map(|it| anchored(it));
        let words: Vec<OsString> = [program.into()].into_iter().chain(arguments).collect();
        let line = shlex::bytes::try_join(words.iter().map(|it| it.as_bytes()))
            .map_err(|_| Error::Unusable("the program's command holds a NUL".to_owned()))?;

        let folder = self.work.join("seed");
        let seed = folder.join(command.input_name.as_deref().unwrap_or("input".as_ref()));
        fs::create_dir(&folder)
            .and_then(|()| fs::write(&seed, subject.seed()))
            .io_context("write", &seed)?;
        self.give("program", program);
        self.give("command", OsString::from_vec(line));
        self.give("seed", seed);
        self.give("jobs", options.jobs.to_string());
        self.give("memory_limit_mb", options.memory_limit_mb.to_string());
        if let Some(limit) = options.timeout {
            self.give("run_timeout_ms", limit.as_millis().to_string());
        }
        Ok(())
    }

    /// `limit`, or less if the deadline comes first.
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
            // A runner that failed may have left half a file, which is then the lesser news.
            Err(error) if matches!(end, ToolEnd::Exited(status) if status.success()) => {
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(end)
    }

    /// Runs one of the release's programs with the keys given since the last.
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
        self.hurried = limits.time < limit;
        let label = &self.method.name;
        process::run(command, &self.work, limits, label, &mut self.log)
    }

    /// Turns any end but success into its error.
    pub fn expect_success(&self, end: ToolEnd, who: &str, since: Instant) -> Result<(), Error> {
        match end {
            ToolEnd::Exited(status) if status.success() => Ok(()),
            ToolEnd::Exited(status) => Err(Error::Failed {
                why: format!("{who} ended with {status}"),
                log: self.log.tail(),
            }),
            ToolEnd::Interrupted => Err(exec::Error::Interrupted.into()),
            ToolEnd::OutOfTime => Err(Error::Timeout {
                seconds: since.elapsed().as_secs_f64(),
                remedy: match self.hurried {
                    true => "a longer --time gives it more",
                    false => "--method-timeout gives it more",
                },
                log: self.log.tail(),
            }),
        }
    }

    fn read_statistics(&self) -> Result<Vec<(String, Value)>, Error> {
        let maps = findings::documents(&self.out.join(RUN_INFO), "the statistics")?;
        let entries = maps.iter().flat_map(YamlNode::entries);
        Ok(entries.map(|it| (it.key().into(), it.json())).collect())
    }

    /// Adds the log to a complaint about the output, and keeps the run's files. `counted` names
    /// and counts what the runner delivered.
    pub fn finish<T>(
        mut self,
        outcome: Result<T, Error>,
        counted: (&str, impl FnOnce(&T) -> usize),
    ) -> Result<T, Error> {
        let outcome = outcome.map_err(|error| match error {
            Error::Nonsense(why) => Error::Failed {
                why,
                log: self.log.tail(),
            },
            other => other,
        });
        let Some(folder) = self.context.keep_in else {
            return outcome;
        };
        let (result, message, count) = match &outcome {
            Ok(value) => ("success", String::new(), counted.1(value)),
            Err(Error::Exec(exec::Error::Interrupted)) => return outcome,
            Err(error) => (error.result(), error.to_string(), 0),
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for (key, value) in [
            ("result", json!(result)),
            ("runtime", json!(self.runtime.as_secs_f64())),
            ("message", json!(message)),
            ("timestamp", json!(now.as_secs())),
            ("md5", json!(self.method.release.md5)),
            (counted.0, json!(count)),
        ] {
            self.statistics.retain(|(own, _)| own != key);
            self.statistics.push((key.to_owned(), value));
        }
        let kept = folder.join(OUTPUT_FOLDER);
        let kept = self.keep(&kept).io_context("write", &kept);
        let value = outcome?;
        kept?;
        Ok(value)
    }

    fn keep(&self, kept: &Path) -> std::io::Result<()> {
        copy_tree(&self.out, kept)?;
        fs::write(kept.join(LOG_FILE), self.log.text())?;
        fs::write(kept.join(RUN_INFO), yaml::write_map(&self.statistics))
    }
}

/// An argument that names a file in the user's folder, made to work from any other.
fn anchored(argument: &OsStr) -> OsString {
    let (prefix, path) = crate::base::paths::split_argument(argument);
    match path::absolute(path) {
        Ok(absolute) if path.exists() => {
            OsString::from_vec([prefix, absolute.as_os_str().as_bytes()].concat())
        }
        _ => argument.to_owned(),
    }
}

/// Copies plain files and folders, and no links.
fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    crate::base::disk::create_folder(to).map_err(std::io::Error::other)?;
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
