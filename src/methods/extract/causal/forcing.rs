//! Tests lines by forcing: the seed is run with one branch or value changed, to see whether the
//! crash goes away. The results are the `forced_runs` among a line's features.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::features::{Effect, ForcedRun, Intervention};
use super::statistics::LineStatistics;
use crate::base::pool::{Deadline, Pool, run_workers};
use crate::engine::exec::{Error, Forcer, Subject};
use crate::engine::probe::{SwitchSetting, Switches};
use crate::methods::extract::predicates::Predicate;
use crate::methods::extract::replay::Replay;
use crate::methods::extract::values::Pointers;
use crate::program::{Site, SiteKind};
use crate::trace::SlicedInstruction;

/// The most branches to flip on one line, where a macro can put dozens.
const MAX_BRANCHES: usize = 4;
const MIN_TIMEOUT: Duration = Duration::from_millis(100);

/// A line, one of its instructions, and the change to make there.
type PlannedRun<'a> = (usize, &'a SlicedInstruction, Intervention);

/// Forces `lines` in order for as long as there is time, and returns each forced run with its line.
pub fn force(
    replay: &Replay<'_>,
    statistics: &LineStatistics<'_>,
    lines: impl Iterator<Item = usize>,
) -> Result<Vec<(usize, ForcedRun)>, Error> {
    let planned = Vec::from_iter(lines.flat_map(|line| plan(statistics, line)));
    // Any forced change could seem to stop a flaky crash.
    if planned.is_empty() || replay.is_late() || replay.subject.seed_profile().is_nondeterministic {
        return Ok(Vec::new());
    }
    let small = replay.subject.with_small_stack(replay.deadline());
    let subject = small.as_ref().unwrap_or(replay.subject);
    let addresses = BTreeSet::from_iter(planned.iter().map(|(_, at, _)| at.address));
    let switches = Arc::new(Switches(Vec::from_iter(addresses)));
    let deadline = Deadline {
        end: replay.deadline(),
        monitor: subject.monitor(),
    };
    let pool = Pool::without_progress(&planned, deadline);
    let work = |_| force_share(subject, &switches, &pool, deadline);
    let workers = subject.options().jobs.min(planned.len());
    let shares: Vec<_> = Result::from_iter(run_workers(workers, work))?;
    let in_order = BTreeMap::from_iter(shares.into_iter().flatten());
    Ok(Vec::from_iter(
        in_order
            .into_iter()
            .map(|(index, run)| (planned[index].0, run)),
    ))
}

/// Makes one worker's share of the planned runs, and returns each with its index in the plan.
fn force_share(
    subject: &Subject,
    switches: &Arc<Switches>,
    pool: &Pool<'_, PlannedRun<'_>>,
    deadline: Deadline<'_>,
) -> Result<Vec<(usize, ForcedRun)>, Error> {
    let mut forcer = Forcer::new(subject, switches.clone(), deadline.end)?;
    let (options, start) = (subject.options(), Instant::now());
    let unforced = forcer.run(subject.seed(), None, subject.generous_timeout())?;
    if !unforced.reproduces(subject.crash()) {
        // Forced runs are always sandboxed, with no extra access, which may prevent the crash.
        let needs_more_access = !options.confine || !options.allow_write.is_empty();
        return match needs_more_access && !deadline.has_passed() {
            true => Err(Error::NotForced("the crash does not show there")),
            false => Ok(Vec::new()),
        };
    }
    let timeout = match options.repeatable {
        true => subject.generous_timeout(),
        // Forcing can cause an endless loop, so allow only four times the unforced run's time.
        false => MIN_TIMEOUT.max(4 * start.elapsed()),
    };
    let executions = forcer.executions();
    let mut forced_runs = Vec::new();
    for (index, &(_, instruction, change)) in pool.take() {
        let switch = switches.0.partition_point(|&at| at < instruction.address);
        // The execution nearest to the fault is counted from the end of the run, because the
        // trace may have lost its start.
        let setting = SwitchSetting {
            switch,
            execution: executions[switch].saturating_sub(instruction.nearest.later),
            value: match change {
                Intervention::FlipBranch => u64::from(instruction.nearest.is_taken == Some(false)),
                Intervention::SetValue { value, .. } => value,
            },
        };
        // 0 means that it ran before the input was opened, and so is the same for every input.
        if setting.execution == 0 {
            continue;
        }
        let outcome = forcer.run(subject.seed(), Some(setting), timeout)?;
        let effect = Effect::from_outcome(&outcome, subject.crash());
        let work_kept = work_kept(&executions, &forcer.executions(), switch);
        forced_runs.push((
            index,
            ForcedRun {
                change,
                effect,
                work_kept,
            },
        ));
    }
    Ok(forced_runs)
}

/// Chooses the changes to try on a line: its branches nearest to the fault, and one value.
fn plan<'a>(statistics: &LineStatistics<'a>, line: usize) -> impl Iterator<Item = PlannedRun<'a>> {
    let subject = statistics.crash.subject;
    let mut instructions = Vec::from_iter(statistics.crash.instructions(line));
    instructions.sort_by(|a, b| a.nearest.steps.total_cmp(&b.nearest.steps));

    let predicates = statistics.good_predicates(line).into_iter();
    let value = predicates.rev().find_map(|fitted| {
        let Predicate::Value { site, test } = fitted.predicate else {
            return None;
        };
        let value = test.commonest_passing_value(&statistics.sites[&site])?;
        let Site { address, kind, .. } = subject.program().sites()[site as usize];
        // Pointers cannot be forced, since `Pointers::fold` has discarded their exact values.
        let can_force =
            matches!(kind, SiteKind::Register(_)) && !Pointers::new(subject).contains(value);
        let instruction = instructions.iter().find(|at| at.address == address)?;
        can_force.then_some((line, *instruction, Intervention::SetValue { site, value }))
    });
    let branches = subject.program().branches();
    instructions
        .retain(|at| at.nearest.is_taken.is_some() && branches.binary_search(&at.address).is_ok());
    let flips = instructions.into_iter().take(MAX_BRANCHES);
    let flips = flips.map(move |at| (line, at, Intervention::FlipBranch));
    flips.chain(value)
}

/// Returns the percentage of the switches, other than the `forced` one, that a run has passed at
/// least as often as the crash did.
fn work_kept(in_crash: &[u64], in_run: &[u64], forced: usize) -> u8 {
    let others = (0..in_crash.len()).filter(|&other| other != forced && in_crash[other] > 0);
    let kept = others
        .clone()
        .filter(|&other| in_run[other] >= in_crash[other]);
    (100 * kept.count() / others.count().max(1)) as u8
}
