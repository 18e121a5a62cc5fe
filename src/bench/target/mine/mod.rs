//! Makes targets from the crashes that a project's git history fixes, for `target mine`.
//!
//! `candidate` searches the history, which `git` reads. The `queue` hands each candidate to a
//! `trial`, which builds the source that `snapshot` copies. There `proof` runs its `inputs` before
//! and after the fix, and `label` gives the accepted lines. The `ledger` keeps every result, and
//! `summary` counts them.

mod candidate;
mod git;
mod inputs;
mod label;
mod ledger;
mod pattern;
mod proof;
mod queue;
mod snapshot;
mod summary;
mod trial;

use std::path::{self, PathBuf};
use std::time::Duration;

pub use candidate::CommitChoice;

use super::cache::CacheKey;
use super::toolchain::Toolchain;
use super::{Error, folder, objects};
use crate::base::disk::{IoContext, WorkFolder};
use crate::base::monitor::Verbosity;
use crate::console;
use crate::engine::exec::Options;
use crate::failure::Rule;
use crate::methods::external::BuildVariables;
use git::Repository;
#[cfg(any(test, feature = "fuzzing"))]
pub use git::parse_any_output as parse_git_output;
use pattern::PathPatterns;
use snapshot::Snapshots;

/// The folders, beside the targets, that hold their sources and each project's records.
const STORE: &str = "sources";
const RECORDS: &str = "mining";

/// The time after which a run counts as a hang, unless the user sets another.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// The script that builds an ordinary project. It needs the variable `program`.
const USUAL_BUILD: &str = include_str!("build.sh");

/// What the user asks `target mine` to do.
pub struct MiningJob {
    pub repository: PathBuf,
    /// The folder that receives the targets.
    pub output: PathBuf,
    /// Whether the user has left the choice of `output` to us.
    pub is_default_output: bool,
    pub name: Option<String>,
    pub choice: CommitChoice,
    /// The number of confirmed crashes at which mining stops.
    pub limit: usize,
    /// Whether to try again what has been rejected under the same settings.
    pub retry: bool,
    /// A shell command that decodes each input.
    pub extract: Option<String>,
    pub leave_out: Vec<String>,
    pub include: Vec<String>,
    /// A shell command that builds the program inside the source.
    pub build: Option<String>,
    pub build_timeout: Duration,
    /// The program's path, relative to the source.
    pub program: PathBuf,
    pub args: Vec<String>,
    /// The rules by which a wrong result becomes a target too.
    pub rules: Vec<Rule>,
    pub options: Options,
}

/// What all workers of a job share.
struct Miner<'a> {
    job: &'a MiningJob,
    repository: Repository,
    project: String,
    script: String,
    /// A digest of all that decides a candidate's result.
    settings: String,
    snapshots: Snapshots,
    /// The folder of the ledger, the logs and the inputs of other failures.
    records: PathBuf,
    /// The folder in which targets are prepared. Its lock keeps out other runs on this project.
    staging: WorkFolder,
}

impl MiningJob {
    /// Mines the history, and returns the summary.
    pub fn run(&self) -> Result<String, Error> {
        let repository = Repository::open(&self.repository)?;
        self.validate(&repository)?;
        let project = self.project_name(&repository)?;
        let patterns = |flag, values| PathPatterns::parse(flag, values, &repository.folder);
        let (leave_out, include) = (
            patterns("--leave-out", &self.leave_out)?,
            patterns("--include", &self.include)?,
        );
        let script = self.script();
        let settings = self.settings(&script)?;
        let shortlist = self.choice.search(&repository)?;
        let staging = self.output.join(format!(".mining-{project}.partial"));
        let miner = Miner {
            job: self,
            snapshots: Snapshots::new(leave_out, include)?,
            records: self.output.join(RECORDS).join(&project),
            staging: WorkFolder::take(&staging, &format!("mining {project}"), console::monitor())?,
            repository,
            project,
            script,
            settings,
        };
        let mined = miner.mine(&shortlist.candidates);
        if console::is_interrupted() {
            console::note("the results so far are saved; the same command goes on from them");
        }
        let ledger = mined?;
        objects::trim()?;
        miner.warn_of_secrets();
        Ok(miner.summarise(&shortlist, &ledger))
    }

    fn validate(&self, repository: &Repository) -> Result<(), Error> {
        let output = path::absolute(&self.output).io_context("find", &self.output)?;
        let is_git_folder = repository.folder.ends_with(".git");
        let checkout = repository.folder.parent().filter(|_| is_git_folder);
        let why = if !folder::stays_inside(&self.program) {
            let program = self.program.display();
            format!("give {program} relative to the source, where the build makes it")
        } else if self.is_default_output
            && output.starts_with(checkout.unwrap_or(&repository.folder))
        {
            "the targets would go to ./targets, inside the repository; name a folder for them \
             with --targets-dir"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(why))
    }

    fn project_name(&self, repository: &Repository) -> Result<String, Error> {
        let mut names = repository.folder.ancestors().map(folder::file_name);
        let own_name = names.find(|name| name != ".git").unwrap_or_default();
        let own_name = folder::plain_name(own_name.trim_end_matches(".git"));
        let name = self.name.clone().unwrap_or(own_name);
        match name.starts_with(char::is_alphanumeric) && folder::plain_name(&name) == name {
            true => Ok(name),
            false => Err(Error::Invalid(format!(
                "'{name}' cannot start an id; give --name with letters, digits, '.', '_' and '-'"
            ))),
        }
    }

    /// Returns the text of the targets' build script.
    fn script(&self) -> String {
        if let Some(command) = &self.build {
            return format!("#!/bin/sh\n{command}\n");
        }
        let program = self.program.to_string_lossy();
        let program = shlex::try_quote(&program).unwrap_or_default();
        USUAL_BUILD.replacen("root=", &format!("program={program}\nroot="), 1)
    }

    fn settings(&self, script: &str) -> Result<String, Error> {
        let mut key: CacheKey = Toolchain::from_env(&BuildVariables::new()).key()?;
        key.add(script);
        let limits = (
            self.build_timeout,
            self.options.timeout,
            self.options.memory_limit_mb,
        );
        let files = (
            &self.choice.inputs,
            &self.extract,
            &self.leave_out,
            &self.include,
        );
        key.add(format!(
            "{:?}",
            (&self.program, &self.args, limits, files, &self.rules)
        ));
        Ok(key.finish())
    }
}

impl Miner<'_> {
    fn target_id(&self, commit: &str) -> String {
        format!("{}_{}", self.project, short_id(commit))
    }

    /// Returns the file that keeps the log of a commit's failed build.
    fn log_path(&self, commit: &str) -> PathBuf {
        let name = format!("{}.log", self.target_id(commit));
        self.records.join("logs").join(name)
    }

    /// Returns the options of one candidate's runs, which take one core and print nothing.
    fn options(&self) -> Options {
        Options {
            jobs: 1,
            timeout: self.job.options.timeout.or(Some(DEFAULT_TIMEOUT)),
            monitor: console::monitor().with_verbosity(Verbosity::Silent),
            ..self.job.options.clone()
        }
    }

    fn warn_of_secrets(&self) {
        const MAX_NAMED: usize = 10;
        let secrets = self.snapshots.secrets();
        let mut names = Vec::from_iter(
            secrets
                .iter()
                .take(MAX_NAMED)
                .map(|path| path.display().to_string()),
        );
        names.extend(
            (secrets.len() > MAX_NAMED).then(|| format!("{} more", secrets.len() - MAX_NAMED)),
        );
        if !names.is_empty() {
            console::warn(&format!(
                "left out, since they look secret: {}. If one is needed, name it with --include",
                names.join(", ")
            ));
        }
    }
}

/// Shortens a commit's id to the length that targets' ids have.
fn short_id(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}
