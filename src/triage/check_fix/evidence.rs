//! Whether a crash of the new build is an analysed one, and what is missing to show that one is gone.

use std::collections::{BTreeMap, HashMap};

use super::changes::Changes;
use super::detector;
use super::flags::Flags;
use super::history::{Analysis, History, InputRole};
use super::matching::Matching;
use super::outline::{LineId, Mask, Outline, Symbol};
use super::reach::{Reach, Witness};
use super::record::Record;
use super::replay::Replay;
use crate::base::digest::sha256;
use crate::failure::{FailureKind, Outcome};
use crate::program::SourceLine;
use crate::session::CrashSummary;

const MOST_TELLING_LINES: usize = 3;

/// One analysis beside the new build.
pub struct Comparison<'a> {
    analysis: &'a Analysis,
    matching: Matching<'a>,
    /// What the analysed input runs now, unless it did not get to end.
    analysed: Option<(BTreeMap<LineId, Mask>, Vec<Symbol>)>,
}

/// What the new build was seen to do.
pub struct Observations<'a> {
    pub history: &'a History,
    pub replay: &'a Replay<'a>,
    pub changes: &'a Changes,
    pub symbols: &'a [Symbol],
    /// What the inputs that used to pass run.
    pub replayed: BTreeMap<LineId, Mask>,
    /// What any input that passes runs.
    pub passing: BTreeMap<LineId, Mask>,
}

impl<'a> Comparison<'a> {
    /// `taken` are the counters that the analysed input sets now.
    pub fn new(analysis: &'a Analysis, outline: &'a Outline<'a>, taken: Option<Vec<u32>>) -> Self {
        let old = analysis
            .record()
            .map_or(&[][..], |record| &record.functions);
        Self {
            matching: Matching::new(old, outline),
            analysed: taken
                .map(|taken| (outline.masks(taken.clone()), outline.symbols_entered(taken))),
            analysis,
        }
    }

    /// Whether `crash`, of the new build, is one of this analysis. `role` is that of its input, if
    /// that is one of the analysis too.
    pub fn is_analysed(&self, crash: &CrashSummary, role: Option<InputRole>) -> bool {
        let mut originals = self.analysis.originals().peekable();
        match originals.peek() {
            None => role.is_some_and(InputRole::used_to_crash),
            Some(_) => originals.any(|original| self.is_same(original, crash, role)),
        }
    }

    fn is_same(
        &self,
        original: &CrashSummary,
        crash: &CrashSummary,
        role: Option<InputRole>,
    ) -> bool {
        let is_own_input = role.is_some_and(InputRole::used_to_crash);
        let is_same_kind = original.kind == crash.kind;
        let is_akin = original.kind.same_across_builds(&crash.kind);
        let (Some(old), Some(new)) = (original.place(), crash.place()) else {
            return is_own_input && (is_akin || crash.kind == FailureKind::Unknown)
                || is_same_kind && original.line.is_none() && crash.line.is_none();
        };
        if is_same_kind && crash.kind == FailureKind::StackOverflow {
            // Any call of a recursion may be taken for its place.
            let outer = original.stack.iter().skip(original.stack.len() / 2);
            return is_own_input
                || outer
                    .chain([&old])
                    .any(|frame| frame.function == new.function);
        }
        let is_there = match self.matching.is_same_line(&old, &new) {
            Some(is_there) => is_there && is_akin,
            None => is_same_kind && old.function == new.function,
        };
        let is_same_call = |(old, new): (&SourceLine, &SourceLine)| {
            (self.matching.is_same_line(old, new)).unwrap_or(old.function == new.function)
        };
        let frames = original.users_frames().zip(crash.users_frames());
        let mut callers = frames.take(self.telling_lines(original)).skip(1);
        is_there && (role == Some(InputRole::Analysed) || callers.all(is_same_call))
    }

    /// How many of the innermost frames another crash must share to be `original`. Many bugs can
    /// end in one helper, so its callers count, unless it is the helper that was repaired.
    fn telling_lines(&self, original: &CrashSummary) -> usize {
        let mut frames = original.users_frames().take(MOST_TELLING_LINES);
        let repaired = frames.position(|frame| self.matching.is_edited(frame));
        let recorded = self
            .analysis
            .record()
            .map_or(0, |record| record.telling_lines);
        recorded.max(repaired.map_or(2, |depth| depth + 1))
    }

    /// What is missing to show that the analysed crash would still have been seen, and that the
    /// code is in use as before.
    pub fn doubts(&self, seen: &Observations<'_>) -> Vec<String> {
        let Some(original) = self.analysis.originals().next() else {
            return vec![
                "the run does not say what its crash was, and so whether this build would notice \
                 it; name the old program with --before"
                    .to_owned(),
            ];
        };
        let (record, flags) = (self.analysis.record(), Flags::of(self.matching.new.program));
        let mut doubts: Vec<String> = (self.analysis.detectors())
            .filter_map(|(original, found)| {
                detector::doubt(found.as_ref(), original, &self.matching)
                    .or_else(|| record?.flags.doubt(&flags, found.as_ref()?))
            })
            .collect();
        // Other reasons would only follow from those, or from an input that does not end.
        let Some((analysed, entered)) = self.analysed.as_ref().filter(|_| doubts.is_empty()) else {
            return doubts;
        };
        let recorded = &self.analysis.baseline.inputs;
        let mut results: Vec<_> = recorded
            .values()
            .map(|result| (result.status, &result.stdout.sha256))
            .collect();
        results.sort_unstable();
        results.dedup();
        let reach = Reach {
            matching: &self.matching,
            analysed,
            replayed: &seen.replayed,
            passing: &seen.passing,
            // Most programs have one answer for good inputs, and one for bad ones.
            is_silent: results.len() <= 2,
            is_optimised_otherwise: record
                .is_some_and(|old| old.flags.is_optimised_otherwise(&flags)),
            keeps_results: seen.changes.compared > 0 && seen.changes.all.is_empty(),
            original,
        };
        let of_repair =
            record.and_then(|record| reach.doubt_of_repair(record, seen.symbols, entered));
        doubts.extend(of_repair.or_else(
            || match record.filter(|record| !record.inputs.is_empty()) {
                Some(record) => reach.doubt_of_feature(&self.witnesses(record, seen)),
                None => reach.doubt_without_record(),
            },
        ));
        doubts
    }

    /// What the inputs of the record do now.
    fn witnesses(&self, record: &Record, seen: &Observations<'_>) -> Vec<Witness> {
        let inputs = &seen.history.inputs;
        let own = inputs[self.analysis.seed].analysis;
        let passing = (0..inputs.len())
            .filter(|&index| inputs[index].analysis == own && !inputs[index].role.used_to_crash());
        let indices: HashMap<String, usize> = passing
            .map(|index| (sha256(&inputs[index].bytes), index))
            .collect();
        // Some programs never exit with 0.
        let mut results = self.analysis.baseline.inputs.values();
        let rejects = record.accepted > 0
            || results.any(|result| !result.stderr.start.is_empty())
            || self.analysis.baseline.inputs.is_empty();
        let witness = |(number, hash): (usize, &String)| {
            let Some(&index) = indices.get(hash) else {
                return Witness::Untried;
            };
            let before = self.analysis.baseline.inputs.get(hash);
            let was_rejected = number >= record.accepted && rejects;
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
