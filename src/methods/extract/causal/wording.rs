//! Turns features and scores into a ranking in words: the reasons for each line, and the reasons
//! to doubt them all. Nothing here changes the order of the lines.

use super::features::{Effect, Features, ForcedRun, Intervention, LineFeatures};
use super::model::ScoredLine;
use super::roles;
use super::statistics::LineStatistics;
use super::traced::TracedCrash;
use crate::methods::corpus::Tally;
use crate::methods::extract::predicates::{self, Fitted, Predicate};
use crate::methods::rank::Suspect;
use crate::methods::rank::evidence::{Bin, Condition};
use crate::program::Program;

/// Only this many lines get names from the debug information, their values and their chains.
const LINES_IN_FULL: usize = 50;
/// A condition that separates the labels less than this is not worth a reader's time.
const MIN_SEPARATION_SHOWN: f64 = 0.2;
/// A flipped branch that stops the crash is mentioned if the run keeps this much of its work.
const MIN_WORK_SHOWN: f64 = 0.5;
/// The evidence is weak if none of the first `LEADING_LINES` separates the labels this well.
const CONVINCING_SEPARATION: f64 = 0.5;
const LEADING_LINES: usize = 3;
/// The evidence is also weak if this many lines have `CROWD_SHARE` of the first line's score.
const CROWD_SIZE: usize = 10;
const CROWD_SHARE: f64 = 0.85;

/// Describes the ranked lines. The score shown is the square root of a line's share of the best.
pub fn suspects(
    statistics: &LineStatistics<'_>,
    features: &Features,
    ranked: &[ScoredLine],
) -> Vec<Suspect> {
    let (crash, all) = (statistics.crash, features.runs);
    let program = crash.subject.program();
    let describe = |(place, scored): (usize, &ScoredLine)| {
        let (index, in_full) = (scored.index, place < LINES_IN_FULL);
        let line = &features.lines[index];
        let path = crash.nearest_path(index);
        let at = path.map_or(crash.first_instruction(index).address, |(at, _)| at);
        let role = roles::describe(crash, index, &line.cues);
        let score = (scored.score() / ranked[0].score()).sqrt();
        let mut lines = crash.subject.crash().lines_of(program, at).into_iter();
        let mut suspect = Suspect::new(lines.next()?, score, role);
        suspect.inlined_at = lines.collect();
        suspect.factors = Some(scored.factors);
        if all.passing > 0 && line.held.separation(all) >= MIN_SEPARATION_SHOWN {
            let condition = match statistics.best_predicate(index) {
                Some(best) if in_full => plainest_condition(statistics, index, best),
                Some(best) => unnamed_condition(statistics, best, None, Vec::new()),
                None => reach_condition(line.reached, statistics.most_reached(index), all),
            };
            let runs = condition.held.out_of(all);
            suspect.why.push(format!("{} {runs}", condition.text));
            suspect.condition = in_full.then_some(condition);
        }
        if let Some((at, path)) = path.filter(|_| in_full) {
            suspect.chain = roles::chain(crash, at, path);
        }
        suspect.why.extend(describe_forcing(program, line));
        Some(suspect)
    };
    ranked.iter().enumerate().filter_map(describe).collect()
}

/// Returns the reason, if there is one, why the ranking says little.
pub fn weak_evidence(features: &Features, ranked: &[ScoredLine]) -> Option<&'static str> {
    let convinces = |line: &ScoredLine| {
        features.lines[line.index].held.separation(features.runs) >= CONVINCING_SEPARATION
    };
    let is_near_first = |line: &&ScoredLine| {
        line.score_without_variety() >= CROWD_SHARE * ranked[0].score_without_variety()
    };
    if features.runs.passing == 0 {
        None
    } else if !ranked.iter().take(LEADING_LINES).any(convinces) {
        Some(
            "the evidence is weak: no condition on the first lines tells the crashing runs from \
             the passing ones. They lead only because the crash depends on them closely",
        )
    } else {
        (ranked.iter().filter(is_near_first).count() >= CROWD_SIZE).then_some(
            "the evidence is weak: ten lines or more are about equally suspect, so their order \
             says little. Read them as a group",
        )
    }
}

/// Returns advice if the leading lines come from a build without variables in its debug information.
pub fn lack_of_names(crash: &TracedCrash<'_>, ranked: &[ScoredLine]) -> Option<&'static str> {
    let mut leading =
        (ranked.iter().take(LINES_IN_FULL)).map(|line| crash.first_instruction(line.index).address);
    let has_names = leading.any(|at| crash.subject.program().has_variables_at(at));
    (!has_names && !ranked.is_empty()).then_some(
        "the program has only line tables, so conditions quote the source instead of naming \
         variables; build it with -g (in Rust, debug = true) to get names",
    )
}

/// Chooses, among a line's good predicates that have names in the source, the one with the fewest
/// mistakes and then the shortest text. If none has names, it describes `best`.
fn plainest_condition(statistics: &LineStatistics<'_>, line: usize, best: Fitted) -> Condition {
    let (subject, all) = (statistics.crash.subject, statistics.runs);
    let name = |fitted: Fitted| match fitted.predicate {
        Predicate::Value { site, test } => {
            predicates::name_value_test(subject, site, test, &statistics.sites[&site])
        }
        Predicate::Branch { branch, test } => {
            predicates::name_branch_test(subject, branch, test, &statistics.branches[&branch])
        }
    };
    let named = |fitted: Fitted| {
        let (text, values) = name(fitted);
        Some(Condition {
            text: text?,
            held: fitted.held,
            total: all,
            values,
        })
    };
    let mistakes = |held: Tally| all.crashing - held.crashing + held.passing;
    (statistics.good_predicates(line).into_iter())
        .filter_map(named)
        .min_by_key(|condition| (mistakes(condition.held), condition.text.len()))
        .unwrap_or_else(|| {
            let clause = subject
                .program()
                .quote_clause(best.predicate.address(subject.program()));
            unnamed_condition(statistics, best, clause.as_deref(), name(best).1)
        })
}

fn unnamed_condition(
    statistics: &LineStatistics<'_>,
    best: Fitted,
    clause: Option<&str>,
    values: Vec<Bin>,
) -> Condition {
    Condition {
        text: predicates::describe(best.predicate, statistics.crash.subject, clause),
        held: best.held,
        total: statistics.runs,
        values,
    }
}

/// Returns the condition that a block of a line ran, given the runs of its `most` reached block.
fn reach_condition(reached: Tally, most: Tally, all: Tally) -> Condition {
    let bin = |label: &str, holds, runs| {
        let label = label.to_owned();
        Bin { label, holds, runs }
    };
    let missed = all - reached;
    Condition {
        text: match most.passing > reached.passing {
            true => "one part of this line ran".to_owned(),
            false => predicates::REACHED.to_owned(),
        },
        held: reached,
        total: all,
        values: vec![bin("ran", true, reached), bin("did not run", false, missed)],
    }
}

/// Says which forced change stopped the crash, or that none changed anything.
fn describe_forcing(program: &Program, line: &LineFeatures) -> Option<String> {
    let (effect, result) = match line.forcing_changed_nothing() {
        true => (Effect::SameCrash, "does not stop"),
        false => (Effect::Pass, "stops"),
    };
    // Turning away from the work, or from a failed check, stops any crash.
    let has_kept_work = line.work_kept_by_flipping() >= MIN_WORK_SHOWN;
    let is_telling = |run: &&ForcedRun| {
        let is_flip = run.change == Intervention::FlipBranch;
        run.effect == effect && (effect == Effect::SameCrash || !is_flip || has_kept_work)
    };
    let forced = line.forced_runs.iter().find(is_telling)?;
    let change = match forced.change {
        Intervention::FlipBranch => "this branch the other way".to_owned(),
        Intervention::SetValue { site, value } => {
            let site = program.sites()[site as usize];
            match program.name_value(site) {
                Some(name) => format!("{} to {}", name.expression, name.show(value, site.width)),
                None => "a value here to what passing runs have".to_owned(),
            }
        }
    };
    Some(format!("forcing {change} {result} the crash"))
}
