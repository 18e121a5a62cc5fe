//! Supports check-fix: runs a rebuilt program as its crash was run, and finds which environment
//! variables and files a crash depends on.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::stat::UtimensatFlags::FollowSymlink;
use nix::sys::statvfs::{FsFlags, statvfs};

use super::file_usage::{FileUsage, reset_access_time};
use super::reproduce;
use crate::engine::exec::process::launch::{Launcher, SurvivedFault};
use crate::engine::exec::process::plain::{self, PlainRun};
use crate::engine::exec::process::preload;
use crate::engine::exec::process::sanitizers::VARIABLES;
use crate::engine::exec::{Command, Context, Error, Options, RunRequirements, Runner, Subject};
use crate::failure::{Crash, Outcome};

/// If a crash seems to need more variables, it depends on the environment's size, not its content.
const MAX_VARIABLES: usize = 4;
const MEANINGLESS_VALUE: &str = "rcabench";
const MAX_INPUTS_SAMPLED: usize = 8;
/// AddressSanitizer's own defaults, which a program can overrule with `__asan_default_options`.
const ADDRESS_CHECKS: &str = "poison_heap=1:poison_partial=1:replace_intrin=1:replace_str=1:\
    alloc_dealloc_mismatch=1:new_delete_type_mismatch=1:detect_container_overflow=1:\
    allow_user_poisoning=1:report_globals=1:";

impl Runner {
    /// Reads a program that may no longer crash. Unlike [`Self::open`], it learns nothing from
    /// `sample` but the libraries and files that are used.
    pub fn reopen(command: Command, sample: Vec<u8>, options: Options) -> Result<Self, Error> {
        Subject::read(command, sample, options).map(|subject| Self { subject })
    }

    /// Returns a runner that runs the program as a crash with these `requirements` was run.
    pub fn with_requirements(
        &self,
        requirements: &RunRequirements,
        input_name: Option<OsString>,
    ) -> Self {
        let mut runner = self.with_launcher(|launcher| {
            if launcher.options.suffix.is_none() {
                launcher.command.input_name = input_name;
            }
            requirements.apply(launcher);
        });
        runner.subject.raise_timeout(requirements.timeout());
        runner
    }

    /// Returns a runner that also shares what the first few `inputs` use in the working folder.
    pub fn sharing_files_used_by<'a>(self, inputs: impl Iterator<Item = &'a [u8]>) -> Self {
        self.with_launcher(|launcher| {
            for input in inputs.take(MAX_INPUTS_SAMPLED) {
                // `record` never reports an entry that is already shared, so none is added twice.
                if let Ok(usage) = FileUsage::record(launcher, input, false) {
                    launcher.shared_entries.extend(usage.used);
                }
            }
        })
    }

    /// Returns a runner that still detects a fault if the rebuilt program catches it in a handler,
    /// turns a sanitizer check off, or avoids it through a variable that is not among those
    /// `needed`.
    pub fn with_faults_unmasked(&self, needed: &[String]) -> Self {
        self.with_launcher(|launcher| {
            *launcher = fully_confined(launcher);
            launcher.survived_fault = SurvivedFault::Counted;
            launcher.hidden_variables = self.subject.variables_named();
            (launcher.hidden_variables).retain(|name| !needed.contains(name));
            let mut options = OsString::from(ADDRESS_CHECKS);
            options.push(launcher.variable("ASAN_OPTIONS").unwrap_or_default());
            launcher.command.env.push(("ASAN_OPTIONS".into(), options));
        })
    }

    /// Returns a runner that gives this environment variable an arbitrary value.
    pub fn with_arbitrary_value(&self, variable: &str) -> Self {
        self.with_launcher(|launcher| *launcher = with_arbitrary_value(launcher, variable))
    }

    /// Lists what the crash needed and is lacking here, each item with the user's next step.
    pub fn unmet_requirements(
        &self,
        requirements: &RunRequirements,
        variables: &[String],
    ) -> Vec<String> {
        let launcher = self.sample().launcher();
        // It does not matter through which variable a library is preloaded.
        let unset =
            variables
                .iter()
                .filter_map(|name| match preload::VARIABLES.contains(&&**name) {
                    true => launcher
                        .preloaded_libraries()
                        .is_empty()
                        .then_some("LD_PRELOAD"),
                    false => launcher.variable(name).is_none().then_some(&**name),
                });
        let unset = unset.map(|name| {
            format!("the crash needed the variable {name}, which is not set; set it as it was")
        });
        unset.chain(requirements.unmet(launcher)).collect()
    }

    /// Runs `input` once more in a fresh process, with addresses as random as when its rate of
    /// crashing was measured. A fault that the program survives gives a crash of unknown kind, and
    /// a run that shows nothing gives `None`.
    pub fn run_again(&self, input: &[u8], limit: Duration) -> Result<Option<Outcome>, Error> {
        if self.survives_faults() && self.confirms_crash(input)? {
            return Ok(Some(Outcome::Crash(Crash::default())));
        }
        let random = self.sample().launcher().with_random_addresses();
        match reproduce::repeat(self.sample(), &random, input, limit) {
            Err(Error::Interrupted) => Ok(None),
            run => Ok(run?.map(|run| run.outcome)),
        }
    }

    /// Runs the untouched program once, and also returns whether it may have read its input.
    pub fn run_checking_input_is_read(
        &self,
        input: &[u8],
        limit: Duration,
    ) -> Result<(PlainRun, bool), Error> {
        let mut launcher = self.sample().launcher().clone();
        launcher.options.timeout.get_or_insert(limit);
        let scratch = launcher.scratch(input)?;
        reset_access_time(scratch.input_path(), FollowSymlink).context("date the input")?;
        let run = plain::run_in(&launcher, &scratch, &[])?;
        let mount = statvfs(scratch.path()).context("look at the scratch folder")?;
        let file = scratch.input_metadata().context("look at the input")?;
        let may_be_read = file.atime() != 0 || mount.flags().contains(FsFlags::ST_NOATIME);
        Ok((run, may_be_read || launcher.command.has_no_input))
    }
}

impl Subject {
    /// Returns the files that the arguments name or that the program finds in its working folder,
    /// apart from those that it may write.
    pub fn files_given(&self) -> Vec<PathBuf> {
        let launcher = self.launcher();
        let arguments = launcher.command.args.iter();
        let named =
            arguments.map(|argument| crate::base::paths::split_argument(argument).1.to_owned());
        let allowed = launcher.options.allow_write.iter();
        let writable: Vec<PathBuf> = allowed.flat_map(|path| path.canonicalize()).collect();
        let is_given = |path: &PathBuf| {
            let is_writable = |real: &PathBuf| writable.iter().any(|root| real.starts_with(root));
            (path.canonicalize()).is_ok_and(|real| real.is_file() && !is_writable(&real))
        };
        let paths = named.chain(launcher.shared_entries.clone());
        paths.filter(is_given).collect()
    }

    /// Postpones the deadline of all runs, if it is less than `time` away.
    pub fn extend_deadline(&mut self, time: Duration) {
        let deadline = &mut self.launcher_mut().options.deadline;
        *deadline = deadline.map(|end| end.max(Instant::now() + time));
    }

    /// Returns the names of the user's variables without which `input` does not crash. If
    /// experiments cannot decide that by `deadline`, returns all those that the program mentions.
    pub fn variables_needed(&self, input: &[u8], deadline: Option<Instant>) -> Vec<String> {
        if self.crash().kind.is_runaway() {
            return self.variables_named();
        }
        let mut launcher = fully_confined(self.launcher());
        launcher.options.deadline = deadline;
        let all = users_variables(&launcher);
        let mut crashes_with = |kept: &[String]| {
            let hidden = all.iter().filter(|name| !kept.contains(name));
            launcher.hidden_variables = hidden.cloned().collect();
            let outcome = launcher.run_plain(input).ok()?.outcome;
            outcome.is_conclusive().then(|| outcome.crash().is_some())
        };
        let mut search = || {
            let mut needed: Vec<String> = Vec::new();
            while !crashes_with(&needed)? {
                let is_steady = !self.reproduction().is_flaky() && needed.len() < MAX_VARIABLES;
                (is_steady && crashes_with(&all)?).then_some(())?;
                // Bisect for the shortest prefix of the list that brings the crash back. Its last
                // variable is needed.
                let (mut too_few, mut enough) = (0, all.len());
                while enough - too_few > 1 {
                    let middle = too_few.midpoint(enough);
                    match crashes_with(&[&needed, &all[..middle]].concat())? {
                        true => enough = middle,
                        false => too_few = middle,
                    }
                }
                needed.push(all.get(too_few)?.clone());
            }
            Some(needed)
        };
        search().unwrap_or_else(|| self.variables_named())
    }

    /// Returns those of the `needed` variables whose value matters: the program's own code mentions
    /// them, and `input` passes if they have an arbitrary value.
    pub fn values_needed(
        &self,
        input: &[u8],
        needed: &[String],
        deadline: Option<Instant>,
    ) -> Vec<String> {
        let run = |mut launcher: Launcher| {
            launcher.options.deadline = deadline;
            launcher.run_plain(input).map(|run| run.outcome)
        };
        if needed.is_empty()
            || self.reproduction().is_flaky()
            || self.crash().kind.is_runaway()
            || !matches!(run(fully_confined(self.launcher())), Ok(Outcome::Crash(_)))
        {
            return Vec::new();
        }
        let passes = |name: &String| {
            let outcome = run(with_arbitrary_value(self.launcher(), name));
            matches!(outcome, Ok(Outcome::Pass(_)))
        };
        let named = self.variables_named().into_iter();
        Vec::from_iter(named.filter(|name| needed.contains(name) && passes(name)))
    }

    /// Returns the user's environment variables whose names occur as strings in the program.
    fn variables_named(&self) -> Vec<String> {
        let mut names = users_variables(self.launcher());
        let strings: BTreeSet<&[u8]> = self.program().short_strings().collect();
        names.retain(|name| strings.contains(name.as_bytes()));
        names
    }
}

/// Returns the names of the variables that are set, except those that we or the loader need.
fn users_variables(launcher: &Launcher) -> Vec<String> {
    let all = env::vars_os().chain(launcher.command.env.iter().cloned());
    let names = all.filter_map(|(name, _)| name.into_string().ok());
    let is_ours = |name: &str| ["LD_LIBRARY_PATH", "TMPDIR"].contains(&name);
    let names = names.filter(|name| !VARIABLES.contains(&&**name) && !is_ours(name));
    BTreeSet::from_iter(names).into_iter().collect()
}

fn with_arbitrary_value(launcher: &Launcher, variable: &str) -> Launcher {
    let mut launcher = fully_confined(launcher);
    // The name may come from an untrusted stored run, so it must be one that the user has
    // set.
    if users_variables(&launcher)
        .iter()
        .any(|name| name == variable)
    {
        (launcher.command.env).push((variable.into(), MEANINGLESS_VALUE.into()));
    }
    launcher
}

/// Returns a launcher whose runs write nothing outside their scratch folder. Experiments on
/// variables use it, because a variable may be all that keeps the program from doing harm.
fn fully_confined(launcher: &Launcher) -> Launcher {
    let mut launcher = launcher.clone();
    launcher.options.confine = true;
    launcher.options.allow_write.clear();
    launcher
}
