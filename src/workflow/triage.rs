//! Groups a fuzzer's findings by root cause, and explains each group in a session of its own.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use super::triage_folder::TriageWriter;
use crate::base::disk;
use crate::base::pool::Deadline;
use crate::engine::exec::{Engine, Options, RunRequirements, Runner, Subject};
use crate::failure::Rule;
use crate::methods::corpus::Corpus;
use crate::report::baseline::Baseline;
use crate::report::count;
use crate::report::triage::{GroupReport, TriageReport, path_text};
use crate::session::{Config, CrashSummary, Session};
use crate::triage::Error;
use crate::triage::findings::{Finding, Findings, QueuePolicy};
use crate::triage::group::{self, CrashGroup};
use crate::triage::reproduce::{FindingRun, ReproducedFindings};

/// The default limit, which keeps the job under a minute even if its last run is slow.
pub const DEFAULT_TIME: Duration = Duration::from_secs(50);
/// The least time in which an explanation is worth starting.
const MIN_GROUP_TIME: Duration = Duration::from_millis(500);
/// A group gets this long even if an even split gives less. The last, smallest groups get none.
const USEFUL_GROUP_TIME: Duration = Duration::from_secs(2);
/// The share of a stored group's time for its analysis. The rest records what its inputs do.
const ANALYSIS_SHARE: f64 = 0.9;
/// The share of the whole time for work. The rest is for the final reports and for overruns.
const WORKING_SHARE: f64 = 0.97;
/// The number of a group's inputs that are tried, to find one that crashes without probes too.
const EXAMPLES_TRIED: usize = 3;
const OUT_OF_TIME: &str = "no time was left; raise --time";

pub struct TriageJob<'a> {
    pub folder: &'a Path,
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub rules: Vec<Rule>,
    pub baseline: Option<Baseline>,
    pub options: Options,
    /// How each group is explained, except that the time limit covers the whole job.
    pub config: Config,
    /// Whether the groups are explained, and not only found.
    pub explains: bool,
    /// The folder that gets the reports, and a stored run for each group.
    pub out: Option<&'a Path>,
    pub overwrite: bool,
    /// The number of ranked lines of each group that the stored reports show.
    pub top: usize,
}

/// A job whose findings have been run and grouped.
struct Grouped<'a> {
    job: &'a TriageJob<'a>,
    start: Instant,
    deadline: Deadline<'a>,
    reproduction: ReproducedFindings,
    groups: Vec<CrashGroup>,
    out: Option<TriageWriter<'a>>,
}

impl TriageJob<'_> {
    /// Returns the report, and separately the outcome of saving, so a full disk cannot lose both.
    pub fn run(&self) -> Result<(TriageReport, Result<(), Error>), Error> {
        let (start, monitor) = (Instant::now(), &self.options.monitor);
        let deadline = Deadline::after(self.config.time, monitor).share(WORKING_SHARE);
        let _privacy = (self.out).map(|out| disk::keep_as_private_as(self.folder, out));
        let unfinished = self.out.map(|out| out.join("unfinished"));
        let folders = self.out.zip(unfinished.as_deref());
        let (mut reproduction, out) = self.reproduce(folders, deadline)?;
        reproduction.set_deadline(deadline.end(Duration::ZERO));
        // Each share is of the time that remains when its step begins.
        let tracing = deadline.share(match (self.explains, self.out) {
            (true, _) => 0.4,
            // Every crashing input is yet to be copied and synced.
            (false, Some(_)) => 0.7,
            (false, None) => 0.9,
        });
        let (groups, is_partial) = group::group_crashes(&reproduction, tracing)?;
        let mut grouped = Grouped {
            job: self,
            start,
            deadline,
            reproduction,
            groups,
            out,
        };
        let mut report = grouped.report_groups(is_partial);
        match self.explains {
            true => grouped.explain_groups(&mut report),
            false => grouped.save_behaviour(),
        }
        let saved = (grouped.out).map_or(Ok(()), |out| out.close(&mut report, monitor));
        Ok((report, saved))
    }

    /// Gathers the findings, claims the `folders` (see [`TriageWriter::claim`]) and runs the
    /// inputs.
    fn reproduce<'a>(
        &self,
        folders: Option<(&'a Path, &'a Path)>,
        deadline: Deadline<'_>,
    ) -> Result<(ReproducedFindings, Option<TriageWriter<'a>>), Error> {
        let program = super::command(self.command, None).program;
        let excluded = Vec::from_iter(self.out.into_iter().chain([&*program]));
        let findings = Findings::scan(self.folder, &excluded, QueuePolicy::Ignore)?;
        let first = findings.inputs.first();
        let mut command = super::command(self.command, first.and_then(Finding::input_name));
        command.fail_if.clone_from(&self.rules);
        let sample = first.and_then(|first| first.read().ok());
        let options = Options {
            deadline: deadline.end(Duration::ZERO),
            ..self.options.clone()
        };
        let runner = Runner::reopen(command.clone(), sample.unwrap_or_default(), options)?;
        let claim = |folders| TriageWriter::claim(self, folders, runner.sample(), &command);
        let out = folders.map(claim).transpose()?;
        let deadline = deadline.share(if self.explains { 0.7 } else { 0.8 });
        Ok((
            ReproducedFindings::run(runner, command, findings, deadline)?,
            out,
        ))
    }
}

impl Grouped<'_> {
    /// Makes the report of the groups, as yet unexplained, and stores it with their inputs.
    /// `is_partial` says whether time ran out while they were traced.
    fn report_groups(&mut self, is_partial: bool) -> TriageReport {
        let mut report = TriageReport::new(&self.reproduction);
        report.stats.group_seconds = self.start.elapsed().as_secs_f64();
        report.warnings.extend(self.grouping_warning(is_partial));
        for (group, number) in self.groups.iter().zip(1..) {
            let mut entry = GroupReport::new(group, &self.reproduction, self.job.baseline.as_ref());
            entry.unexplained = self.job.explains.then(|| "interrupted".to_owned());
            report.groups.push(entry);
            if let Some(out) = &self.out {
                let needs = self.reproduction.requirements(group.inputs());
                out.save_inputs(number, self.inputs(group), needs);
            }
        }
        // Until the groups are explained, the stored report says "interrupted", in case of a kill.
        self.update(&mut report, self.job.explains);
        if let Some(out) = &mut self.out {
            out.put_in_place(&mut report);
        }
        report
    }

    /// Brings the report's time, warnings and `interrupted` flag up to date.
    fn update(&self, report: &mut TriageReport, is_unfinished: bool) {
        let program = self.reproduction.default_runner().program().path();
        report.interrupted = is_unfinished || self.deadline.monitor.is_cancelled();
        report.stats.seconds = self.start.elapsed().as_secs_f64();
        let source_warnings = report.sources(self.job.top).warnings(program);
        report.warnings.extend(source_warnings);
        self.deadline.monitor.merge_warnings(&mut report.warnings);
    }

    /// Returns the warning that the grouping calls for, if any.
    fn grouping_warning(&self, is_partial: bool) -> Option<String> {
        let engine = self.reproduction.default_runner().options().engine;
        let warning = if self.deadline.monitor.is_cancelled() {
            "the triage was interrupted, so some crashes are grouped by their stacks alone"
        } else if self.groups.is_empty() {
            return self.explain_no_crash();
        } else if engine == Engine::Ptrace {
            "under ptrace values are not followed, so crashes are grouped by their stacks alone"
        } else if is_partial {
            "time ran out while tracing, so some crashes are grouped by their stacks alone; \
             raise --time"
        } else {
            return None;
        };
        Some(warning.to_owned())
    }

    /// Says why nothing crashes, going by the first passing input, whose reason mostly holds for
    /// all.
    fn explain_no_crash(&self) -> Option<String> {
        let passed = |run: &FindingRun| run.passed() && run.skip_reason.is_none();
        let mut runs = self.reproduction.runs.iter();
        let index = runs.position(|run| run.as_ref().is_some_and(passed))?;
        let finding = &self.reproduction.findings.inputs[index];
        let (runner, input) = (self.reproduction.runner_of(index), finding.read().ok()?);
        let reason = runner.explain_no_crash(&input, &runner.run_plain(&input).ok()?);
        let path = finding.path.display();
        Some(format!("nothing crashes. {path}: {reason}"))
    }

    /// Reads those of a group's inputs that can be read, each with a subject that can run it.
    fn inputs(&self, group: &CrashGroup) -> impl Iterator<Item = (Vec<u8>, &Subject)> {
        group.inputs().filter_map(|index| {
            let input = self.reproduction.read(index)?;
            Some((input, self.reproduction.runner_of(index).sample()))
        })
    }

    /// Returns the job's deadline, less the time that the disk will need.
    fn working_deadline(&self) -> Deadline<'_> {
        let storing = self.out.as_ref().map(TriageWriter::time_to_finish);
        self.deadline.less(storing.unwrap_or_default())
    }

    /// Records the code that each group's first input runs, for groups that are not explained.
    fn save_behaviour(&self) {
        let Some(out) = &self.out else { return };
        let groups = self.groups.iter().enumerate();
        for (index, group) in groups.take_while(|_| !self.working_deadline().has_passed()) {
            if let Some((input, subject)) = self.inputs(group).next() {
                // Each group gets half of an even split of the remaining time.
                let deadline = (self.deadline).share(0.5 / (self.groups.len() - index) as f64);
                out.save_behaviour(index + 1, subject, &Corpus::from_seed(&input), deadline);
            }
        }
    }

    /// Explains the groups in turn, sharing the time that is left among them.
    fn explain_groups(&self, report: &mut TriageReport) {
        let indices = 0..self.groups.len();
        for index in indices.take_while(|_| !self.deadline.monitor.is_cancelled()) {
            let (waiting, deadline) = ((self.groups.len() - index) as u32, self.working_deadline());
            let time =
                (deadline.left()).map(|left| (left / waiting).max(USEFUL_GROUP_TIME).min(left));
            let entry = &mut report.groups[index];
            if time.is_some_and(|time| time < MIN_GROUP_TIME) {
                entry.unexplained = Some(OUT_OF_TIME.to_owned());
                continue;
            }
            entry.unexplained = match self.explain_group(index, entry, time) {
                Ok(()) => None,
                Err(_) if deadline.left() == Some(Duration::ZERO) => Some(OUT_OF_TIME.to_owned()),
                Err(error) => Some(error.to_string()),
            };
            if let Some(out) = self.out.as_ref().filter(|_| waiting > 1) {
                let is_unfinished = true;
                self.update(report, is_unfinished);
                out.save_reports(report);
            }
        }
        self.update(report, false);
        self.out.iter().for_each(|out| out.save_reports(report));
    }

    /// Explains the group at `index` within `time`, fills in its `entry`, and stores the analysis.
    fn explain_group(
        &self,
        index: usize,
        entry: &mut GroupReport,
        time: Option<Duration>,
    ) -> Result<(), Error> {
        let (group, number) = (&self.groups[index], index + 1);
        let (start, deadline) = (Instant::now(), self.deadline.with_time(time));
        let (inputs, kind) = (count(entry.inputs.len(), "input"), &entry.crash.kind);
        (deadline.monitor).note(&format!("explaining a group of {inputs} ({kind})"));
        let (example, mut subject) = self.confirm_example(group)?;
        subject.compare_frames(group.distinguishing_frames);
        entry.example = path_text(&example.path);
        entry.crash = CrashSummary {
            nearest_line: entry.crash.nearest_line.take(),
            ..CrashSummary::new(subject.crash(), subject.program())
        };

        let (mut config, mut provenance) = (self.job.config, None);
        config.time = time;
        if let Some(out) = &self.out {
            config.time = time.map(|time| time.mul_f64(ANALYSIS_SHARE));
            let needs = (self.reproduction.requirements(group.inputs()).into_iter())
                .fold(subject.requirements(), RunRequirements::merge);
            provenance = Some(out.provenance(&subject, subject.seed(), Some(needs)));
        }
        let mut session = Session::from_subject(subject, config, start);
        session.provenance = provenance;
        let exploration = session.explore(None)?;
        (self.out.iter()).for_each(|out| out.save_exploration(number, &exploration));
        let explanation = session.explain(&exploration, None)?;
        if let Some(out) = &self.out {
            out.save_explanation(number, &explanation);
            if !explanation.interrupted {
                out.save_behaviour(number, &session.subject, &exploration.corpus, deadline);
            }
        }
        entry.explanation = Some(explanation);
        Ok(())
    }

    /// Finds the first of a group's inputs that crashes without probes too. If none does, the
    /// error is that of the first.
    fn confirm_example(&self, group: &CrashGroup) -> Result<(&Finding, Subject), Error> {
        let confirm = |index: usize| -> Result<_, Error> {
            let finding = &self.reproduction.findings.inputs[index];
            let runner = self.reproduction.runner_of(index);
            Ok((finding, runner.subject(finding.read()?)?))
        };
        let mut others = group.inputs().take(EXAMPLES_TRIED).skip(1).map(confirm);
        confirm(group.sites[0].inputs[0])
            .or_else(|error| others.find(Result::is_ok).unwrap_or(Err(error)))
    }
}
