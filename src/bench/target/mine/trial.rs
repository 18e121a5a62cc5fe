//! Tries one candidate: builds it without and with its fix, and saves the bug that this proves.

use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use super::inputs::{self, RegressionInput};
use super::label::MinedLabel;
use super::ledger::{MiningResult, Rejection};
use super::proof::{BuildPair, Proof, for_input};
use super::{Miner, STORE, short_id};
use crate::base::disk;
use crate::base::monitor::Verbosity;
use crate::bench::target::draft::{REASONING, SCRIPT};
use crate::bench::target::manifest::{
    self, BuildTable, RootCauseTable, RunTable, SourceTable, TargetManifest,
};
use crate::bench::target::native::{BuildVariant, NativeBuild};
use crate::bench::target::store::StoredSource;
use crate::bench::target::{Bug, BuildOptions, DEFAULT_SEED, Error, check, comparing_with, folder};
use crate::console;
use crate::engine::exec::{self, Subject};
use crate::failure::FailureKind;

/// The most crashing inputs of one commit that are analysed, in search of one that runs the fix.
const MAX_ANALYSES: usize = 3;

/// One candidate on its way to a result. Its target is prepared in the folder `draft`.
pub struct CandidateTrial<'a> {
    miner: &'a Miner<'a>,
    candidate: &'a Candidate,
    id: String,
    draft: PathBuf,
    manifest: TargetManifest,
}

impl<'a> CandidateTrial<'a> {
    pub(super) fn new(
        miner: &'a Miner<'a>,
        candidate: &'a Candidate,
        subject: &str,
    ) -> Result<Self, Error> {
        let id = miner.target_id(&candidate.commit);
        let manifest = TargetManifest {
            schema: manifest::SCHEMA,
            bug: Bug {
                program: miner.project.clone(),
                version: short_id(&candidate.parent).into(),
                name: subject.into(),
                fix: candidate.commit.clone(),
                ..Default::default()
            },
            root_cause: RootCauseTable {
                // A manifest needs a line, and only the build can show the true ones.
                lines: vec!["unknown.c:1".into()],
                reasoning: REASONING.into(),
                doubts: Vec::new(),
            },
            source: Some(SourceTable {
                store: Some(Path::new("..").join(STORE)),
                sha256: miner.snapshots.take(&miner.repository, &candidate.parent)?,
                ..Default::default()
            }),
            build: BuildTable {
                script: SCRIPT.into(),
                cache_objects: true,
                ..Default::default()
            },
            run: RunTable {
                program: miner.job.program.clone(),
                args: miner.job.args.clone(),
                input_name: None,
                fail_if: miner.job.rules.clone(),
                timeout_ms: None,
            },
            seeds: Default::default(),
            reintroduce: Vec::new(),
            repair: candidate.fix.clone(),
        };
        Ok(Self {
            draft: miner.staging.path().join(&id),
            miner,
            candidate,
            id,
            manifest,
        })
    }

    /// Returns what the candidate turns out to be. Only our own failures are errors.
    pub fn run(mut self, jobs: usize) -> Result<MiningResult, Error> {
        let (miner, job) = (self.miner, self.miner.job);
        let mut inputs = inputs::collect(
            &self.candidate.inputs,
            &miner.repository,
            job.extract.as_deref(),
        )?;
        if inputs.is_empty() {
            return Ok(Rejection::NoUsableInput.into());
        }
        let is_secret = |path: &Path, bytes: &[u8]| miner.snapshots.is_secret(path, bytes);
        inputs.retain(|input| !is_secret(&input.path, &input.bytes));
        let mut edits = self.candidate.fix.iter();
        if inputs.is_empty() || edits.any(|edit| is_secret(&edit.file, edit.new.as_bytes())) {
            return Ok(Rejection::HoldsSecret.into());
        }
        // The recipe is read back from a folder, so that these builds are the target's own.
        disk::create_folder(&self.draft.join("seeds"))?;
        disk::write(&self.draft.join(SCRIPT), &miner.script)?;
        self.manifest.save(&self.draft)?;
        let (.., recipe) = manifest::load(&folder::TargetFolder::Disk(self.draft.clone()))?;
        let (id, log) = (self.id.clone(), miner.log_path(&self.candidate.commit));
        disk::remove(&log)?;
        let options = BuildOptions {
            jobs,
            time_limit: job.build_timeout,
            failure_log: Some(log),
            monitor: console::monitor().with_verbosity(Verbosity::Warnings),
            ..BuildOptions::default()
        };
        let mut before = match recipe.build(&id, BuildVariant::Buggy, &options) {
            Err(error) => return reject_build(error, Rejection::BuildFails),
            Ok(build) => build,
        };
        let mut after = match recipe.build(&id, BuildVariant::Repaired, &options) {
            Err(error) => return reject_build(error, Rejection::FixDoesNotBuild),
            Ok(build) => build,
        };
        let repaired = after.command.program.clone();
        before.command = comparing_with(before.command.clone(), &repaired);
        after.command = comparing_with(after.command.clone(), &repaired);
        match self.judge(&inputs, &mut before, &after.command) {
            Err(Error::Exec(error)) if is_about_the_program(&error) => Ok(MiningResult::Rejected {
                reason: Rejection::CannotAnalyse,
                detail: Some(error.to_string()),
            }),
            judged => judged,
        }
    }

    fn judge(
        &mut self,
        inputs: &[RegressionInput],
        before: &mut NativeBuild<'_>,
        after: &exec::Command,
    ) -> Result<MiningResult, Error> {
        let options = &self.miner.options();
        let builds = BuildPair {
            before: &before.command,
            after,
            options,
        };
        let crashes = match builds.prove(inputs)? {
            _ if console::is_interrupted() => return Err(Error::Interrupted),
            Proof::Failures(crashes) => crashes,
            Proof::Nothing(reason, detail) => return Ok(MiningResult::Rejected { reason, detail }),
            Proof::WrongResult(failing) => {
                let suffix = failing.path.extension().unwrap_or_default();
                let input = Path::new("inputs")
                    .join(&self.id)
                    .with_added_extension(suffix);
                disk::write_atomically(&self.miner.records.join(&input), &failing.bytes)?;
                return Ok(MiningResult::WrongResult { input });
            }
        };
        let mut rejection = Rejection::Flaky;
        for seed in crashes.into_iter().take(MAX_ANALYSES) {
            let command = for_input(&before.command, seed);
            let subject = match Subject::prepare(command, seed.bytes.clone(), options.clone()) {
                Err(exec::Error::NoCrash(_)) => continue,
                Ok(subject) if subject.reproduction().is_flaky() => continue,
                prepared => prepared?,
            };
            let fixed = for_input(after, seed);
            let label = MinedLabel::derive(&subject, &before.root, &self.manifest.repair, &fixed)?;
            if console::is_interrupted() {
                return Err(Error::Interrupted);
            } else if label.lines.is_empty() {
                rejection = Rejection::FixNotExecuted;
                continue;
            }
            self.manifest.bug.kind = subject.crash().kind.to_string();
            self.manifest.run.input_name = manifest::input_name_like(&seed.path);
            if subject.crash().kind.is_runaway() && subject.crash().kind != FailureKind::OutOfMemory
            {
                self.manifest.run.timeout_ms =
                    options.timeout.map(|limit| limit.as_millis() as u32);
            }
            self.manifest.root_cause.lines = label.lines;
            self.manifest.root_cause.doubts = label.doubts.clone();
            before.keep()?;
            self.publish(seed)?;
            return Ok(MiningResult::Crash {
                target: self.id.clone(),
                crash: check::describe(subject.crash()),
                doubts: label.doubts,
            });
        }
        Ok(rejection.into())
    }

    /// Saves the source in the store, and then moves the finished target into its place.
    fn publish(&self, seed: &RegressionInput) -> Result<(), Error> {
        let output = &self.miner.job.output;
        disk::write(&self.draft.join("seeds").join(DEFAULT_SEED), &seed.bytes)?;
        self.manifest.save(&self.draft)?;
        let source = StoredSource {
            store: output.join(STORE),
            sha256: String::from_iter(self.manifest.source.iter().map(|source| &*source.sha256)),
        };
        source.save()?;
        Ok(disk::publish(&self.draft, &output.join(&self.id))?)
    }
}

/// Turns a failed build into a result, unless the failure is ours.
fn reject_build(error: Error, reason: Rejection) -> Result<MiningResult, Error> {
    let (reason, detail) = match error {
        _ if console::is_interrupted() => return Err(Error::Interrupted),
        Error::BuildTimeout(_) => (Rejection::BuildHangs, None),
        Error::Build { why, tail, .. } => (reason, Some(format!("{why}\n{tail}"))),
        // The fix cannot be applied, as when its file has been left out of the source.
        Error::Invalid(_) | Error::Io(_)
            if reason == Rejection::FixDoesNotBuild && !disk::is_full(&error) =>
        {
            (reason, Some(error.to_string()))
        }
        error => return Err(error),
    };
    Ok(MiningResult::Rejected { reason, detail })
}

/// Returns whether an error is one of this program alone, so that other candidates may do better.
fn is_about_the_program(error: &exec::Error) -> bool {
    use exec::Error::{Interrupted, PtraceForbidden, Scratch, Unconfinable};
    !console::is_interrupted()
        && !matches!(
            error,
            Interrupted | PtraceForbidden | Scratch(_) | Unconfinable(_)
        )
}
