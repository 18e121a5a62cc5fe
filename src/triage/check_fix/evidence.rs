//! Decides whether a crash of the new build is the analysed one, and lists the evidence that is
//! missing to show that the analysed crash is gone.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::detector;
use super::flags::CompilerFlags;
use super::history::{InputRole, OldAnalysis};
use super::matching::LineMatching;
use super::outline::{BuildOutline, LineId, Mask, SymbolHash};
use super::reach::{Observations, Reach, Witness};
use super::record::CoverageRecord;
use super::replay::FixReplay;
use crate::base::digest::sha256;
use crate::failure::{FailureKind, Outcome};
use crate::program::SourceLine;
use crate::session::CrashSummary;

const MAX_COMPARED_LINES: usize = 3;
const UNKNOWN_CRASH: &str = "the run does not say what its crash was, and so whether this build \
    would notice it; name the old program with --before";

/// One analysis of the old build, matched with the new build.
pub struct BuildComparison<'a> {
    analysis: &'a OldAnalysis,
    matching: LineMatching<'a>,
    /// The lines and functions that the analysed input runs now, unless it did not end.
    analysed: Option<(BTreeMap<LineId, Mask>, Vec<SymbolHash>)>,
}

impl<'a> BuildComparison<'a> {
    /// Matches the lines. `taken` are the coverage counters that the analysed input sets now.
    pub fn new(analysis: &'a OldAnalysis, new: &'a BuildOutline, taken: Option<Vec<u32>>) -> Self {
        let old = (analysis.record()).map_or(&[][..], |record| &record.functions);
        Self {
            matching: LineMatching::new(old, new),
            analysed: taken.map(|taken| (new.masks(taken.clone()), new.symbols_entered(taken))),
            analysis,
        }
    }

    /// Returns whether `crash`, of the new build, is one that this analysis had. `role` is that of
    /// the crashing input, if the input belongs to this analysis.
    pub fn is_analysed(&self, crash: &CrashSummary, role: Option<InputRole>) -> bool {
        let originals = || self.analysis.originals();
        let is_same = |before: &CrashSummary| {
            let as_before = match (before.placed_in_handler(), crash.placed_in_handler()) {
                (Some(before), None) => self.is_same(&before, crash, role),
                (None, Some(now)) => self.is_same(before, &now, role),
                _ => false,
            };
            as_before || self.is_same(before, crash, role)
        };
        originals().any(is_same)
            || originals().next().is_none() && role.is_some_and(InputRole::used_to_crash)
    }

    fn is_same(&self, before: &CrashSummary, now: &CrashSummary, role: Option<InputRole>) -> bool {
        let is_own_input = role.is_some_and(InputRole::used_to_crash);
        let is_same_kind = before.kind == now.kind;
        let is_similar_kind = before.kind.same_across_builds(&now.kind);
        let (Some(old), Some(new)) = (before.place(), now.place()) else {
            return is_own_input && (is_similar_kind || now.kind == FailureKind::Unknown)
                || is_same_kind && before.line.is_none() && now.line.is_none();
        };
        if is_same_kind && now.kind == FailureKind::StackOverflow {
            // A stack overflow may be reported at any call of the recursion.
            let outer = before.stack.iter().skip(before.stack.len() / 2);
            let mut frames = outer.chain([&old]);
            return is_own_input || frames.any(|frame| frame.function == new.function);
        }
        let is_there = match self.matching.is_same_line(&old, &new) {
            Some(is_there) => is_there && is_similar_kind,
            None => is_same_kind && old.function == new.function,
        };
        let is_same_call = |(old, new): (&SourceLine, &SourceLine)| {
            (self.matching.is_same_line(old, new)).unwrap_or(old.function == new.function)
        };
        let frames = before.users_frames().zip(now.users_frames());
        let mut callers = frames.take(self.compared_lines(before)).skip(1);
        is_there && (role == Some(InputRole::Analysed) || callers.all(is_same_call))
    }

    /// Returns how many of the innermost frames another crash must share to be `original`. Many
    /// bugs can end in one helper, so its callers count, unless it is the helper that was repaired.
    fn compared_lines(&self, original: &CrashSummary) -> usize {
        let mut frames = original.users_frames().take(MAX_COMPARED_LINES);
        let repaired = frames.position(|frame| self.matching.is_edited(frame));
        let recorded = (self.analysis.record()).map_or(0, |record| record.compared_lines);
        recorded.max(repaired.map_or(2, |depth| depth + 1))
    }

    /// Returns what is missing to show that the analysed crash would still have been seen, and that
    /// the code is in use as before.
    pub fn missing_evidence(&self, seen: &Observations<'_>) -> Vec<String> {
        let Some(original) = self.analysis.originals().next() else {
            return vec![UNKNOWN_CRASH.to_owned()];
        };
        let record = self.analysis.record();
        let flags = CompilerFlags::from_program(self.matching.new.program);
        let missing: Vec<String> = (self.analysis.detectors())
            .filter_map(|(original, found)| {
                detector::check(found.as_ref(), original, &self.matching)
                    .or_else(|| record?.flags.check_detector(&flags, found.as_ref()?))
            })
            .collect();
        // If a detector is missing or the input did not end, further reasons would be noise.
        let Some((analysed, entered)) = self.analysed.as_ref().filter(|_| missing.is_empty())
        else {
            return missing;
        };
        let results = self.analysis.behaviour.inputs.values();
        let results = results.map(|result| (result.status, &result.stdout.sha256));
        let reach = Reach {
            matching: &self.matching,
            analysed,
            seen,
            // Two results, one for good inputs and one for bad, say little about features.
            has_uniform_results: results.collect::<HashSet<_>>().len() <= 2,
            is_optimised_differently: record
                .is_some_and(|old| old.flags.is_optimised_differently(&flags)),
            original,
        };
        let repair_problem = record.and_then(|record| reach.check_repair(record, entered));
        let feature_problem = || match record.filter(|record| !record.inputs.is_empty()) {
            Some(record) => reach.check_features(&self.witnesses(record, seen)),
            None => reach.check_without_record(),
        };
        Vec::from_iter(repair_problem.or_else(feature_problem))
    }

    /// Returns what each of the record's inputs does on the new build.
    fn witnesses(&self, record: &CoverageRecord, seen: &Observations<'_>) -> Vec<Witness> {
        let history = seen.replay.history;
        let own = history.inputs_of(history.inputs[self.analysis.seed].analysis);
        let passing = own.filter(|(_, input)| !input.role.used_to_crash());
        let hashes = passing.map(|(index, input)| (sha256(&input.bytes), index));
        let indices: HashMap<String, usize> = hashes.collect();
        // An error status means rejection only if the program ever exits with 0 or uses stderr.
        let results = &self.analysis.behaviour.inputs;
        let has_message = (results.values()).any(|result| !result.stderr.start.is_empty());
        let can_reject = record.accepted > 0 || has_message || results.is_empty();
        let witness = |(number, hash): (usize, &String)| {
            let Some(&index) = indices.get(hash) else {
                return Witness::Untried;
            };
            let before = results.get(hash);
            let was_rejected = number >= record.accepted && can_reject;
            match seen.replay.outcomes[index] {
                None => Witness::Untried,
                Some(Outcome::Pass(1..)) if was_rejected => Witness::Rejected,
                Some(Outcome::Pass(status)) => Witness::Passes {
                    has_changed: before.is_some_and(|before| before.status != status)
                        || seen.changes.all.iter().any(|change| change.input == index),
                },
                Some(_) => Witness::Fails,
            }
        };
        record.inputs.iter().enumerate().map(witness).collect()
    }
}

/// Names the runs that a verdict needs, and that were not made or did not end.
pub fn missing_runs(replay: &FixReplay<'_>) -> Vec<String> {
    let (inputs, analyses) = (&replay.history.inputs, &replay.history.analyses);
    let seeds = || analyses.iter().map(|analysis| analysis.seed);
    let any_seed = |ending| seeds().any(|seed| replay.outcomes[seed].as_ref() == Some(&ending));
    let mut runs = inputs.iter().zip(&replay.outcomes);
    let is_untried = runs.any(|(input, outcome)| input.role.used_to_crash() && outcome.is_none())
        || seeds().any(|seed| replay.passes(seed) && !replay.analysed.contains_key(&seed));
    let counted = || (0..inputs.len()).filter(|&index| inputs[index].role != InputRole::Neighbour);
    let is_cut_short = counted().any(|index| replay.cut_short.contains(&index));
    let reasons = [
        any_seed(Outcome::Timeout).then_some(
            "an analysed input that used to crash ran out of time, and may crash later or hang; if \
             it is only slow, raise --time and --timeout",
        ),
        any_seed(Outcome::OutOfMemory).then_some(
            "an analysed input that used to crash ran out of memory, and may crash later; if it \
             needs so much, raise --memory-limit",
        ),
        counted().any(|index| replay.is_lost(index)).then_some(
            "the run of a stored input was killed from outside, or overwrote the probes' memory; \
             check that the machine has memory to spare, and run that input by itself",
        ),
        is_untried
            .then_some("there was no time to replay every input that used to crash; raise --time"),
        is_cut_short
            .then_some("there was no time to see whether the slowest inputs end; raise --time"),
        (!replay.unrepeated.is_empty()).then_some(
            "the crash came only in some runs, and there was no time to repeat its input often \
             enough; raise --time",
        ),
    ];
    reasons.into_iter().flatten().map(str::to_owned).collect()
}
