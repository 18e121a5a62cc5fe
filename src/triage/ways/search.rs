//! Running each finding until it crashes as it does the untouched program, or is known to pass.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::Duration;

use super::Ways;
use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{Command, Error, FileUsage, Options, Runner};
use crate::failure::{FailureKind, Outcome};
use crate::program::{Address, SourceLine};
use crate::triage::findings::{Claim, Finding, Findings};
use crate::triage::reproduce::{self, Run};

/// Each suffix costs a start of the program. Findings with a rarer one get it only if they pass.
const MOST_SUFFIXES_AT_FIRST: usize = 16;
/// How often a finding must pass before it is said not to crash. `explain` tries as often.
const DUE_TRIES: usize = 40;
/// A quick program gets up to this many tries, for as long as [`EXTRA_TRIES_TIME`].
const MOST_TRIES: usize = 400;
const EXTRA_TRIES_TIME: Duration = Duration::from_millis(1500);
/// The time for retries when the job has no limit.
const UNLIMITED_TRIES_TIME: Duration = Duration::from_secs(60);
/// How often we try to catch a crash under the probes that the untouched program has had.
const CONFIRMATIONS: usize = 3;
/// A finding may show a further need once an earlier one is met.
const MOST_ROUNDS: usize = 4;
/// However late it is, an ordinary run gets to end.
const LEAST_TIME: Duration = Duration::from_millis(200);

/// What the crashes have in common for which one finding is checked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Signature {
    way: usize,
    kind: FailureKind,
    place: Option<SourceLine>,
    /// One function may abort both for a bug and for a call that we deny, so every caller counts.
    stack: Vec<Address>,
}

impl Signature {
    fn of(run: &Run) -> Option<Self> {
        let crash = run.outcome.crash()?;
        Some(Self {
            way: run.way,
            kind: crash.kind.clone(),
            place: crash.place.clone(),
            // The innermost frames of an exhausted stack are whatever happened to be running.
            stack: match crash.is_stack_overflow() {
                true => Vec::new(),
                false => crash.stack.clone(),
            },
        })
    }
}

struct Search<'a> {
    ways: Ways,
    /// As the user gave it.
    command: &'a Command,
    findings: &'a [Finding],
    runs: Vec<Option<Run>>,
}

/// One run for each finding, in a way that makes it crash if one does; `None` where there was no
/// time, or the file has gone. `runner` was opened with `command`.
pub fn reproduce(
    mut runner: Runner,
    command: &Command,
    findings: &Findings,
    deadline: Deadline,
) -> Result<(Ways, Vec<Option<Run>>), Error> {
    runner.set_deadline(deadline.end(LEAST_TIME));
    let mut search = Search {
        ways: Ways(vec![runner]),
        command,
        findings: &findings.inputs,
        runs: findings.inputs.iter().map(|_| None).collect(),
    };
    search.run_all(deadline.share(0.8))?;
    search.try_other_names(findings.input_name(), deadline.share(0.3))?;
    search.check_crashes(deadline.share(0.3))?;
    search.try_with_files(deadline.share(0.2))?;
    search.try_other_settings(deadline.share(0.4))?;
    search.try_again(deadline.share(0.6))?;
    search.look_for_leaks(deadline.share(0.3))?;
    search.look_for_denials(deadline.share(0.5));
    Ok((search.ways, search.runs))
}

impl Search<'_> {
    /// Runs each finding under its own suffix, and those that time out once more.
    fn run_all(&mut self, deadline: Deadline) -> Result<(), Error> {
        let mut named = Vec::from_iter(self.by_own_name(0..self.findings.len()));
        named.sort_by_key(|(_, which)| usize::MAX - which.len());
        let mut batches: BTreeMap<(Claim, usize), Vec<usize>> = BTreeMap::new();
        for (rank, (name, which)) in named.into_iter().enumerate() {
            let way = match rank < MOST_SUFFIXES_AT_FIRST {
                true => self.ways.named(name.as_deref()),
                false => 0,
            };
            for index in which {
                let batch = batches.entry((self.findings[index].claim, way));
                batch.or_default().push(index);
            }
        }
        let mut take = |claim| -> Vec<_> {
            let taken = batches.extract_if(.., |key, _| key.0 == claim);
            taken.map(|((_, way), which)| (way, which)).collect()
        };
        for (way, which) in take(Claim::Crash) {
            self.run(way, &which, deadline, |_, _| true)?;
        }
        let slow = self.by_way(|finding, run| {
            finding.claim == Claim::Crash && run.outcome == Outcome::Timeout
        });
        for (claim, share) in [(Claim::Hang, 0.5), (Claim::Bystander, 0.3)] {
            let deadline = deadline.share(share);
            for (way, which) in take(claim) {
                self.run(way, &which, deadline, |_, _| true)?;
            }
        }
        for (way, which) in slow {
            let runs = reproduce::patiently(self.ways.get(way), self.findings, &which, deadline)?;
            self.keep(way, runs, |_, _| true);
        }
        Ok(())
    }

    /// Gives passing findings their own suffix, or the commonest if they have none.
    fn try_other_names(
        &mut self,
        commonest: Option<OsString>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let passing = self.passing().into_values().flatten();
        for (own, mut which) in self.by_own_name(passing) {
            if deadline.has_passed() || !self.ways.usual().name_may_vary() {
                break;
            }
            let name = own.as_deref().or(commonest.as_deref());
            which.retain(|&index| self.runner_of(index).input_name() != name);
            if !which.is_empty() {
                let way = self.ways.named(name);
                self.run(way, &which, deadline, |_, run| {
                    own.is_some() || run.crashed()
                })?;
            }
        }
        Ok(())
    }

    /// Runs one finding of each crash on the untouched program. That shows the files and libraries
    /// that it uses, and a crash that the exit status hides or that comes only sometimes.
    fn check_crashes(&mut self, deadline: Deadline) -> Result<(), Error> {
        let mut checked = BTreeSet::new();
        for _ in 0..MOST_ROUNDS {
            let unchecked = self.unchecked_crashes(&checked);
            let surveys = self.survey(&unchecked, |(_, which)| which[0], deadline.share(0.4));
            for ((signature, which), survey) in surveys {
                checked.insert(signature.clone());
                if !deadline.has_passed() && !self.equip(which, &survey, deadline)? {
                    // A confirmed way needs no second look.
                    let confirmed = self.compare(which, &survey.outcome, deadline)?;
                    let runs = which.iter().filter_map(|&index| self.runs[index].as_ref());
                    let runs = runs.filter(|run| Some(run.way) == confirmed);
                    checked.extend(runs.filter_map(Signature::of));
                }
            }
        }
        Ok(())
    }

    /// The findings with each other signature. Every place has its turn before any has a second.
    fn unchecked_crashes(&self, checked: &BTreeSet<Signature>) -> Vec<(Signature, Vec<usize>)> {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, run) in self.runs.iter().enumerate() {
            let signature = run.as_ref().and_then(Signature::of);
            if let Some(signature) = signature.filter(|signature| !checked.contains(signature)) {
                alike.entry(signature).or_default().push(index);
            }
        }
        let (mut alike, mut turns) = (Vec::from_iter(alike), BTreeMap::new());
        alike.sort_by_cached_key(|(signature, _)| {
            let turn = turns.entry(signature.place.clone()).or_insert(0_usize);
            *turn += 1;
            *turn
        });
        alike
    }

    /// If the untouched program ends the first of `which` otherwise than our engine does, or
    /// our confinement may have caused the crash, runs
    /// them in a way in which the two agree, and gives that way.
    fn compare(
        &mut self,
        which: &[usize],
        plain: &Outcome,
        deadline: Deadline,
    ) -> Result<Option<usize>, Error> {
        if !self.differs(which[0], plain) && self.denials(which[0]).is_none() {
            return Ok(None);
        }
        match self.confirm(which[0], which, deadline)? {
            Ok(way) => return Ok(Some(way)),
            Err(_) if deadline.has_passed() => return Ok(None),
            Err(reason @ Error::Denied(_)) => {
                self.skip(which, &reason.to_string());
                return Ok(None);
            }
            Err(reason) => deadline.monitor.warn(&format!(
                "{} crashed under rcabench, but that was not confirmed: {reason}",
                self.findings[which[0]].path.display()
            )),
        }
        for &index in which {
            (self.runs[index].iter_mut()).for_each(|run| run.is_unreliable = true);
        }
        Ok(None)
    }

    /// Lends passing findings the entries of the working folder that they use.
    fn try_with_files(&mut self, deadline: Deadline) -> Result<(), Error> {
        let passing = self.likeliest_first(self.passing().into_values().flatten());
        let mut alike: BTreeMap<_, (FileUsage, Vec<usize>)> = BTreeMap::new();
        for (&index, survey) in self.survey(&passing, |&index| index, deadline.share(0.7)) {
            let way = self.runs[index].as_ref().map(|run| run.way);
            let crashes = matches!(survey.outcome, Outcome::Crash(_));
            let key = (way, crashes, survey.used.clone(), survey.libraries.clone());
            let (_, which) = alike.entry(key).or_insert((survey, Vec::new()));
            which.push(index);
        }
        for (survey, which) in alike.into_values() {
            if !survey.used.is_empty() && !deadline.has_passed() {
                self.equip(&which, &survey, deadline)?;
            }
        }
        Ok(())
    }

    /// Runs `which` again with the files and libraries in `survey`, if they lacked any.
    fn equip(
        &mut self,
        which: &[usize],
        survey: &FileUsage,
        deadline: Deadline,
    ) -> Result<bool, Error> {
        let runner = self.runner_of(which[0]);
        let with_folders = self.differs(which[0], &survey.outcome);
        let reopened = (runner.lacks_a_library(survey)).then(|| self.reopen(which[0]));
        let Some(equipped) =
            (reopened.flatten()).or_else(|| runner.sharing_files(survey, with_folders))
        else {
            return Ok(false);
        };
        // A fuzzer may have run the program without these files, so its crash stands.
        let had_crashed = self.runs[which[0]].as_ref().is_some_and(Run::crashed);
        let way = self.ways.add(equipped);
        self.run(way, which, deadline, |finding, run| {
            run.crashed() || run.passed() && !(had_crashed && finding.claim == Claim::Crash)
        })?;
        Ok(self.runs[which[0]]
            .as_ref()
            .is_some_and(|run| run.way == way))
    }

    /// Reads the program again with the libraries that a finding loads, if any of them is new.
    fn reopen(&self, index: usize) -> Option<Runner> {
        let old = self.runner_of(index);
        let command = Command {
            input_name: old.input_name().map(Into::into),
            ..self.command.clone()
        };
        let options: Options = old.options().clone();
        let new = Runner::reopen(command, self.findings[index].read().ok()?, options).ok()?;
        let known = old.program().modules();
        let mut modules = new.program().modules().iter();
        let adds = modules.any(|module| known.iter().all(|other| other.path != module.path));
        adds.then_some(new)
    }

    /// Finds the passing findings that crash under other settings, and then the least settings
    /// that each of them needs.
    fn try_other_settings(&mut self, deadline: Deadline) -> Result<(), Error> {
        for (way, which) in self.passing() {
            let runner = self.ways.get(way);
            let mut suspects = BTreeSet::new();
            for other in [runner.with_strictest_detection()]
                .into_iter()
                .chain(runner.sharing_no_files())
            {
                let runs = reproduce::briefly(&other, self.findings, &which, deadline.share(0.4))?;
                let crashes = runs.into_iter().filter(|(_, run)| run.crashed());
                suspects.extend(crashes.map(|(index, _)| index));
            }
            for &index in &suspects {
                if self.passes(index) && !deadline.has_passed() {
                    let others = Vec::from_iter(
                        suspects.iter().copied().filter(|&other| self.passes(other)),
                    );
                    // Settings that nobody would run the program with may be all that crashed it.
                    drop(self.confirm(index, &others, deadline)?);
                }
            }
        }
        Ok(())
    }

    /// Runs passing findings on the untouched program again and again, since a crash may depend on
    /// chance or on where things lie in memory.
    fn try_again(&mut self, deadline: Deadline) -> Result<(), Error> {
        let deadline = deadline.with_time(deadline.left().or(Some(UNLIMITED_TRIES_TIME)));
        let (trying, extra) = (
            deadline.share(0.7),
            deadline.with_time(Some(EXTRA_TRIES_TIME)),
        );
        let mut passing = Vec::from_iter(self.passing().into_values().flatten());
        passing.retain(|&index| self.findings[index].claim == Claim::Crash);
        let (mut crashed, mut tries) = (Vec::new(), 0);
        while !passing.is_empty()
            && tries
                < if extra.has_passed() {
                    DUE_TRIES
                } else {
                    MOST_TRIES
                }
        {
            let run = |&index: &usize| match self.findings[index].read() {
                Ok(input) => Ok(self.runner_of(index).run_plain(&input)?.outcome),
                Err(_) => Ok::<_, Error>(Outcome::Pass(0)),
            };
            let outcomes = Pool::new("Retrying", &passing, trying).on_threads(self.jobs(), run)?;
            let is_whole = outcomes.len() == passing.len();
            let crashes = outcomes
                .into_iter()
                .filter(|(_, outcome)| matches!(outcome, Outcome::Crash(_)));
            crashed.extend(crashes.map(|(&index, outcome)| (index, outcome)));
            passing.retain(|index| crashed.iter().all(|(other, _)| other != index));
            if !is_whole {
                break;
            }
            tries += 1;
        }
        if !passing.is_empty() && tries < DUE_TRIES {
            deadline.monitor.warn(&format!(
                "inputs that pass were tried again {tries} times and not {DUE_TRIES}, so a crash \
                 that comes only sometimes may be missed; raise --time"
            ));
        }
        for (index, plain) in &crashed {
            let way = self.runs[*index].as_ref().map(|run| run.way);
            for _ in 0..CONFIRMATIONS {
                if self.passes(*index) && !deadline.has_passed() {
                    let mut others = Vec::from_iter(crashed.iter().map(|(other, _)| *other));
                    others.retain(|&other| {
                        self.passes(other) && self.runs[other].as_ref().map(|run| run.way) == way
                    });
                    drop(self.confirm(*index, &others, deadline)?);
                }
            }
            if let Some(run) = &mut self.runs[*index] {
                run.is_unreliable = true;
                if !run.crashed() {
                    run.outcome = plain.clone();
                }
            }
        }
        Ok(())
    }

    fn look_for_leaks(&mut self, deadline: Deadline) -> Result<(), Error> {
        let mut passing = Vec::from_iter(self.passing().into_values().flatten());
        passing.retain(|&index| self.findings[index].claim == Claim::Crash);
        let leaks = |&index: &usize| {
            let input = self.findings[index].read();
            input.is_ok_and(|input| self.runner_of(index).leaks(&input))
        };
        let pool = Pool::new("Looking for leaks", &passing, deadline);
        for (&index, leaks) in pool.map(self.jobs(), leaks) {
            (self.runs[index].iter_mut()).for_each(|run| run.leaks = leaks);
        }
        Ok(())
    }

    /// Skips the passing findings that are denied something, since their crash may lie beyond it.
    fn look_for_denials(&mut self, deadline: Deadline) {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, (finding, run)) in self.findings.iter().zip(&self.runs).enumerate() {
            if let Some(run) = run.as_ref().filter(|run| run.passed() && !run.leaks)
                && finding.claim == Claim::Crash
            {
                alike.entry((run.way, &run.sketch)).or_default().push(index);
            }
        }
        let alike = Vec::from_iter(alike.into_values());
        let pool = Pool::new("Looking for denials", &alike, deadline);
        for (which, denials) in pool.map(self.jobs(), |which| self.denials(which[0])) {
            if let Some(denials) = denials {
                let reason = format!(
                    "the program is denied {denials}, and then ends normally. It may crash \
                     outside rcabench's confinement"
                );
                self.skip(which, &reason);
            }
        }
    }

    /// What our confinement denies the untouched program on a finding, if anything.
    fn denials(&self, index: usize) -> Option<String> {
        let input = self.findings[index].read().ok()?;
        (self.runner_of(index)).denials(&input, self.runs[index].as_ref()?.took)
    }

    fn skip(&mut self, which: &[usize], reason: &str) {
        let mut runs = self.runs.iter().flatten();
        if runs.all(|run| run.refusal.as_deref() != Some(reason)) {
            self.ways
                .usual()
                .options()
                .monitor
                .warn(&format!("some inputs are skipped: {reason}"));
        }
        for &index in which {
            (self.runs[index].iter_mut()).for_each(|run| run.refusal = Some(reason.to_owned()));
        }
    }

    /// Adds the way that `explain` would find for the finding `index`, and keeps the crashes of
    /// `which`, that finding among them, in it. The inner error says why there is no such way.
    fn confirm(
        &mut self,
        index: usize,
        which: &[usize],
        deadline: Deadline,
    ) -> Result<Result<usize, Error>, Error> {
        let input = self.findings[index].read().unwrap_or_default();
        let runner = match self.runner_of(index).adapted_to(&input) {
            Ok(runner) => runner,
            Err(reason) => return Ok(Err(reason)),
        };
        let way = self.ways.add(runner);
        self.run(way, which, deadline, |_, run| run.crashed())?;
        let confirmed = self.ways.get(way).sample();
        if let Some(run) = &mut self.runs[index] {
            (run.way, run.outcome) = (way, Outcome::Crash(confirmed.crash().clone()));
        }
        for &index in which {
            let run = self.runs[index].as_mut().filter(|run| run.way == way);
            (run.into_iter())
                .for_each(|run| run.is_unreliable = confirmed.reproduction().is_flaky());
        }
        Ok(Ok(way))
    }

    /// Runs the findings `which` in this way, and keeps the runs that are `wanted`.
    fn run(
        &mut self,
        way: usize,
        which: &[usize],
        deadline: Deadline,
        wanted: impl Fn(&Finding, &Run) -> bool,
    ) -> Result<(), Error> {
        let runs = reproduce::briefly(self.ways.get(way), self.findings, which, deadline)?;
        self.keep(way, runs, wanted);
        Ok(())
    }

    fn keep(
        &mut self,
        way: usize,
        runs: Vec<(usize, Run)>,
        wanted: impl Fn(&Finding, &Run) -> bool,
    ) {
        for (index, run) in runs {
            if wanted(&self.findings[index], &run) {
                self.runs[index] = Some(Run { way, ..run });
            }
        }
    }

    /// Surveys the finding of each item, as far as there is time.
    fn survey<'i, T: Sync>(
        &self,
        items: &'i [T],
        finding: impl Fn(&T) -> usize + Sync,
        deadline: Deadline<'i>,
    ) -> Vec<(&'i T, FileUsage)> {
        let survey = |item| {
            let index = finding(item);
            (self
                .runner_of(index)
                .file_usage(&self.findings[index].read().ok()?))
            .ok()
        };
        let surveys = Pool::new("Checking", items, deadline).map(self.jobs(), survey);
        let made = |(item, survey): (_, Option<_>)| Some((item, survey?));
        surveys.into_iter().filter_map(made).collect()
    }

    /// Whether a finding's run ended otherwise than `plain`. Reaching a limit shows nothing.
    fn differs(&self, index: usize, plain: &Outcome) -> bool {
        match (self.runs[index].as_ref().map(|run| &run.outcome), plain) {
            (Some(Outcome::Crash(own)), Outcome::Crash(plain)) => own.kind != plain.kind,
            (Some(Outcome::Crash(_)), Outcome::Pass(_)) => true,
            (Some(Outcome::Pass(_)), Outcome::Crash(_)) => true,
            _ => false,
        }
    }

    fn by_own_name(
        &self,
        which: impl Iterator<Item = usize>,
    ) -> BTreeMap<Option<OsString>, Vec<usize>> {
        let usual = self.ways.usual();
        let mut named: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for index in which {
            let name = match usual.name_may_vary() {
                true => self.findings[index].input_name(),
                false => usual.input_name().map(Into::into),
            };
            named.entry(name).or_default().push(index);
        }
        named
    }

    fn by_way(&self, counts: impl Fn(&Finding, &Run) -> bool) -> BTreeMap<usize, Vec<usize>> {
        let mut ways: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (index, (finding, run)) in self.findings.iter().zip(&self.runs).enumerate() {
            if let Some(run) = run.as_ref().filter(|run| counts(finding, run)) {
                ways.entry(run.way).or_default().push(index);
            }
        }
        ways
    }

    fn passing(&self) -> BTreeMap<usize, Vec<usize>> {
        self.by_way(|_, run| run.passed())
    }

    fn passes(&self, index: usize) -> bool {
        self.runs[index].as_ref().is_some_and(Run::passed)
    }

    /// Those said to crash come first, and neighbours by name, which tend to be alike, far apart.
    fn likeliest_first(&self, which: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut which = Vec::from_iter(which);
        which.sort_by_key(|&index| (self.findings[index].claim, index.reverse_bits()));
        which
    }

    fn runner_of(&self, index: usize) -> &Runner {
        self.ways
            .get(self.runs[index].as_ref().map_or(0, |run| run.way))
    }

    fn jobs(&self) -> usize {
        self.ways.usual().options().jobs
    }
}
