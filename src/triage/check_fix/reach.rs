//! Checks that the analysed input reaches the repair, and that passing inputs still reach the code
//! that they used to run. A check that fails returns a message with the reason and the remedy.

use std::collections::{BTreeMap, HashSet};

use super::changes::Changes;
use super::detector::Detector;
use super::matching::{LineMatching, line_ids, line_ids_of};
use super::outline::{LineId, Mask, SymbolHash, describe};
use super::record::CoverageRecord;
use super::replay::FixReplay;
use crate::program::Module;
use crate::session::CrashSummary;

/// Losing this many lines elsewhere than at the crash counts as losing a feature, if at least one
/// passing input in `COMMON` ran each. A correct repair may lose a few needless checks.
const MANY_LINES: usize = 5;
const COMMON: usize = 10;

const NOTHING_CHANGED: &str = "none of the code that the analysed input ran has changed, so the \
    crash may just depend on chance or on the surroundings; check that the repair is in this build";
const ONLY_RECOMPILED: &str = "the code that crashed may be unchanged, and only compiled in another \
    way, which can hide a fault; rebuild with the compiler and flags of the build that crashed";
const ENDS_EARLY: &str = "the analysed input now ends before it reaches the changed code or the \
    place of the crash; check the arguments and the files that the program needs";
const NO_TIME: &str = "there was no time to see whether passing inputs still reach the code that \
    they ran; raise --time";

/// What one of the record's passing inputs does on the new build.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    Untried,
    Fails,
    /// The program exited with an error status, and still does.
    Rejected,
    Passes {
        /// Whether its result differs from the recorded one.
        has_changed: bool,
    },
}

/// What the new build was seen to do, on the inputs of all analyses.
pub struct Observations<'a> {
    pub replay: &'a FixReplay<'a>,
    pub changes: &'a Changes,
    /// All the functions of the binary that were outlined.
    pub symbols: &'a [SymbolHash],
    /// The lines that are run by the old inputs that passed before and still do.
    pub replayed: BTreeMap<LineId, Mask>,
    /// The lines that any passing input runs, including the newly generated ones.
    pub passing: BTreeMap<LineId, Mask>,
}

/// The coverage of the new build, beside the old build's lines and crash.
pub struct Reach<'a> {
    pub matching: &'a LineMatching<'a>,
    pub original: &'a CrashSummary,
    /// The lines that the analysed input runs.
    pub analysed: &'a BTreeMap<LineId, Mask>,
    pub seen: &'a Observations<'a>,
    /// Whether the recorded results vary too little to show that a feature has stopped working.
    pub has_uniform_results: bool,
    /// Whether the recorded compiler flags have another optimisation level than the old build's.
    pub is_optimised_differently: bool,
}

/// The old lines that passing inputs used to run, and that none runs now.
#[derive(Default)]
struct LostLines {
    /// The lines in a function that still runs, each with its instructions that do not.
    bypassed: Vec<(LineId, Mask)>,
    /// The lines that were edited or deleted, or whose function no longer runs.
    dropped: Vec<LineId>,
    /// Whether a line may seem lost only because there was no time to run its inputs.
    has_untried: bool,
}

impl Reach<'_> {
    /// Checks that the analysed input, which now runs `entered`, passes because of a repair.
    pub fn check_repair(&self, record: &CoverageRecord, entered: &[SymbolHash]) -> Option<String> {
        let symbols = self.seen.symbols;
        let has = |list: &[SymbolHash], name: &str| list.iter().any(|symbol| symbol.name == name);
        let modules = self.matching.new.program.modules();
        let is_linked = |name: &str| (modules.iter()).any(|module| module.elf.has_symbol(name));
        let has_code = |name: &str| {
            let code_in = |own: &Module| own.code.index_of(own.elf.function_named(name)?);
            modules.iter().find_map(code_in).is_some()
        };
        if let Some(name) = (record.stack.iter()).find(|name| is_linked(name) && !has_code(name)) {
            return Some(format!(
                "the program still uses {name}, but now without debug information; check which \
                 library is loaded, and build it with -g"
            ));
        }
        let changed = record.symbols.iter().filter(|old| !symbols.contains(old));
        let changed: Vec<&str> = changed.map(|symbol| &*symbol.name).collect();
        if changed.is_empty() {
            return Some(NOTHING_CHANGED.to_owned());
        }
        let is_recompiled = self.is_optimised_differently || self.matching.is_built_differently();
        if is_recompiled && (self.may_source_be_unchanged() || self.is_place_optimised_away()) {
            return Some(ONLY_RECOMPILED.to_owned());
        }
        let enters = (changed.iter()).any(|name| has(entered, name) || !has(symbols, name));
        (!enters || !self.reaches_an_edit()).then(|| ENDS_EARLY.to_owned())
    }

    /// Returns whether the line of the crash is still in the source, but has lost code or a check.
    fn is_place_optimised_away(&self) -> bool {
        let matching = self.matching;
        let is_gone = |&old: &LineId| match matching.counterpart(old) {
            Some(new) => !(matching.old_line(old).checks).is_subset(&matching.new_line(new).checks),
            None => matching.is_compiled_out(old),
        };
        self.stack().first().is_some_and(is_gone)
    }

    /// Returns whether no function on the crash's path is known to have been edited.
    fn may_source_be_unchanged(&self) -> bool {
        let LineMatching { old, new, .. } = self.matching;
        let is_unchanged = |index: usize| {
            // A function that has no code now has been optimised away, or its caller has changed.
            let Some(successor) = self.matching.successor_function(index) else {
                return true;
            };
            let source = new.source(&successor.file);
            source.is_none_or(|source| old[index].span.is_some_and(|span| source.has_span(span)))
        };
        self.functions_on_path().all(is_unchanged)
    }

    /// Returns the user's old functions that the analysed input ran.
    fn functions_on_path(&self) -> impl Iterator<Item = usize> {
        let old = self.matching.old;
        let ran = move |index: usize| old[index].lines.iter().any(|line| line.crashing != 0);
        (0..old.len()).filter(move |&index| old[index].is_users() && ran(index))
    }

    /// Returns whether the analysed input gets to an edited line or to the place of the crash. It
    /// is true also if no line was edited, since only data may have changed.
    fn reaches_an_edit(&self) -> bool {
        let matching = self.matching;
        let still_runs = |old: LineId| {
            (matching.counterpart(old)).is_some_and(|new| self.analysed.contains_key(&new))
        };
        let mut is_edited = false;
        for function in self.functions_on_path() {
            let ids = line_ids_of(matching.old, function);
            let mut is_reached = true;
            for old in ids.filter(|&old| matching.old_line(old).crashing != 0) {
                let Some(new) = matching.counterpart(old) else {
                    // A deleted or edited line counts as reached if the line before it is.
                    if is_reached && matching.successor(function).is_some() {
                        return true;
                    }
                    is_edited = true;
                    continue;
                };
                is_reached = still_runs(old);
                if is_reached && matching.old_line(old).code != matching.new_line(new).code {
                    return true;
                }
            }
            let Some(successor) = matching.successor(function) else {
                continue;
            };
            let ids = line_ids_of(&matching.new.functions, successor);
            for new in ids.filter(|&new| matching.is_new(new)) {
                if self.analysed.contains_key(&new) {
                    return true;
                }
                is_edited = true;
            }
        }
        !is_edited || self.stack().first().is_some_and(|&place| still_runs(place))
    }

    /// Returns the user's old lines on the crash's stack, innermost first.
    fn stack(&self) -> Vec<LineId> {
        self.matching.old_lines(self.original.users_frames())
    }

    /// Checks that the repair has not switched a feature off, by four signs among the lines that
    /// passing inputs have lost: one is on the crash's stack, several are on its path, one on its
    /// stack was deleted, or many are elsewhere. `witnesses` has an entry for each recorded input.
    pub fn check_features(&self, witnesses: &[Witness]) -> Option<String> {
        let (matching, losses) = (self.matching, self.losses(witnesses));
        let stack = self.stack();
        let on_path = (losses.bypassed.iter())
            .filter(|&&(id, lost)| lost & matching.old_line(id).crashing != 0);
        let on_path: Vec<LineId> = on_path.map(|&(id, _)| id).collect();
        let on_stack = stack.iter().find(|id| on_path.contains(id));

        // Where passing inputs still get to the place of the crash, the feature is plainly on.
        let is_place_run = |&place: &LineId| {
            (matching.counterpart(place)).is_some_and(|new| self.seen.passing.contains_key(&new))
        };
        let is_cut_off = on_path.len() > 1 && !stack.first().is_some_and(is_place_run);
        let cut_off = on_path.first().filter(|_| is_cut_off);

        let dropped = stack.iter().find(|id| losses.dropped.contains(id));
        let deleted = dropped.filter(|&&id| self.is_feature_deleted(id, &losses, witnesses));

        let on_path_functions: HashSet<usize> = self.functions_on_path().collect();
        let unentered = (losses.dropped.iter().copied())
            .filter(|id| !on_path_functions.contains(&id.0) && matching.counterpart(*id).is_some());
        let fully_bypassed =
            (losses.bypassed.iter()).filter(|&&(id, lost)| lost == matching.old_line(id).passing);
        let is_feature = |&id: &LineId| {
            let line = matching.old_line(id);
            line.does_work() && line.runs as usize * COMMON >= witnesses.len()
        };
        let lost = fully_bypassed.map(|&(id, _)| id).chain(unentered);
        let elsewhere: Vec<LineId> = lost.filter(is_feature).collect();
        let elsewhere = elsewhere.first().filter(|_| elsewhere.len() >= MANY_LINES);

        match on_stack.or(cut_off).or(deleted).or(elsewhere) {
            Some(&id) => Some(format!(
                "passing inputs no longer reach code that they ran, as at {} of the old build, and \
                 no new input does; the repair may have switched a feature off",
                matching.describe_old(id)
            )),
            None => losses.has_untried.then(|| NO_TIME.to_owned()),
        }
    }

    /// Returns whether `place`, a dropped line of the crash's stack, was deleted along with its
    /// feature, and little or no code replaces it.
    fn is_feature_deleted(&self, place: LineId, losses: &LostLines, witnesses: &[Witness]) -> bool {
        let (matching, place) = (self.matching, self.matching.old_line(place));
        let dropped = losses.dropped.iter().map(|&id| matching.old_line(id));
        let dropped =
            dropped.filter(|line| line.does_work() && !line.checks.contains(&Detector::Assertion));
        let branches: u32 = dropped.clone().map(|line| line.branches).sum();
        let is_added = |&&new: &&LineId| matching.is_new(new) && matching.new_line(new).does_work();
        let added = self.seen.replayed.keys().filter(is_added).count();
        let mut own = (place.witnesses.iter()).filter_map(|&index| witnesses.get(index as usize));
        let all_changed = own.all(|witness| *witness != Witness::Passes { has_changed: false });
        // A repair may rightly delete a `free`, but a copy that overran did the feature's work.
        let was_copying = self.original.kind.is_buffer_overflow() && (branches > 0 || place.calls);
        2 * added < dropped.count() && all_changed
            || self.has_uniform_results && added == 0 && (branches > 1 || was_copying)
    }

    fn losses(&self, witnesses: &[Witness]) -> LostLines {
        let (matching, mut losses) = (self.matching, LostLines::default());
        let entered: HashSet<usize> = self.seen.passing.keys().map(|id| id.0).collect();
        for id in line_ids(matching.old).filter(|id| matching.old[id.0].is_users()) {
            let line = matching.old_line(id);
            let new = (matching.counterpart(id)).filter(|new| entered.contains(&new.0));
            let runs = new.and_then(|new| self.seen.passing.get(&new).copied());
            let runs = runs.unwrap_or(0);
            let is_same_code = new.is_some_and(|new| matching.new_line(new).code == line.code);
            let is_comparable = is_same_code || runs == 0;
            let lost = line.passing & !runs;
            let state = |&index: &u32| witnesses.get(index as usize).copied();
            let any_is = |wanted| (line.witnesses.iter()).any(|index| state(index) == Some(wanted));
            // An input that now fails is reported as a failure, and not as lost coverage.
            if !is_comparable || lost == 0 || any_is(Witness::Fails) {
                continue;
            }
            // Inputs that were rejected may now be rejected sooner.
            if (line.witnesses.iter()).all(|index| state(index) == Some(Witness::Rejected)) {
                continue;
            }
            // If few inputs ran a line and no result has changed, assume that those inputs had the
            // fault too and passed by luck. Uniform results show less, so the line must then be
            // rarer.
            let rarity = if self.has_uniform_results { COMMON } else { 2 };
            let is_rare = rarity * (line.runs as usize) < witnesses.len();
            if is_rare && self.seen.changes.are_known_absent() {
                continue;
            }
            match new {
                _ if any_is(Witness::Untried) => {
                    losses.has_untried |= matching.counterpart(id).is_some()
                }
                Some(_) => losses.bypassed.push((id, lost)),
                None => losses.dropped.push(id),
            }
        }
        losses
    }

    /// Checks that some input reaches the crash's line. This replaces `check_features` for an
    /// analysis without a coverage record, which has only the old stack's functions and lines.
    pub fn check_without_record(&self) -> Option<String> {
        let functions = &self.matching.new.functions;
        let find = |name| functions.iter().position(|function| function.name == name);
        let mut frames = self.original.users_frames();
        let (frame, index) =
            frames.find_map(|frame| Some((frame, find(frame.function.clone())?)))?;
        let lines = functions[index].lines.iter().enumerate();
        let later = lines.filter(|(_, line)| line.number >= frame.line && line.does_work());
        let mut from_place = later.peekable();
        let is_entered = self.seen.passing.keys().any(|id| id.0 == index);
        let is_reached = from_place.peek().is_none() && is_entered
            || from_place.any(|(line, _)| self.seen.passing.contains_key(&(index, line)));
        let results_agree = !self.has_uniform_results && self.seen.changes.are_known_absent();
        let place = describe(frame);
        (!is_reached && !results_agree).then_some(format!(
            "no input reaches {place} of the old build, and the run has no record of whether \
             passing inputs did; name the old program with --before"
        ))
    }
}
