//! Whether the analysed input reaches the repair, and passing inputs the code that they used to run.

use std::collections::{BTreeMap, HashSet};

use super::detector::Detector;
use super::matching::{Matching, line_ids};
use super::outline::{LineId, Mask, Symbol, describe, find_line};
use super::record::Record;
use crate::session::CrashSummary;

/// So many lines away from the crash are a feature, if each was run by one passing input in
/// `COMMON`. Fewer are lost by right repairs too, which make later checks needless.
const MANY_LINES: usize = 5;
const COMMON: usize = 10;

/// What an input of the record does now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    Untried,
    Fails,
    /// The program turned it away, and still does.
    Rejected,
    Passes {
        /// Whether its result differs from the recorded one.
        has_changed: bool,
    },
}

/// What runs in the new build.
pub struct Reach<'a> {
    pub matching: &'a Matching<'a>,
    pub original: &'a CrashSummary,
    /// What the analysed input runs.
    pub analysed: &'a BTreeMap<LineId, Mask>,
    /// What the inputs that used to pass run.
    pub replayed: &'a BTreeMap<LineId, Mask>,
    /// What any input that passes runs, the new ones included.
    pub passing: &'a BTreeMap<LineId, Mask>,
    /// Whether the recorded results vary too little to show that a feature has stopped working.
    pub is_silent: bool,
    /// Whether the compiler says that it has optimised this build in another way.
    pub is_optimised_otherwise: bool,
    /// Whether results were compared, and none has changed.
    pub keeps_results: bool,
}

/// Old lines that passing inputs used to run.
#[derive(Default)]
struct Losses {
    /// Those in a function that still runs, each with what of it does not.
    bypassed: Vec<(LineId, Mask)>,
    /// Those that were edited or deleted, or whose function no longer runs.
    dropped: Vec<LineId>,
    has_untried: bool,
}

impl Reach<'_> {
    /// Why the analysed input may pass for another reason than a repair. `symbols` are all those
    /// of the outline, and `entered` those that this input enters.
    pub fn doubt_of_repair(
        &self,
        record: &Record,
        symbols: &[Symbol],
        entered: &[Symbol],
    ) -> Option<String> {
        let has = |symbols: &[Symbol], name: &str| symbols.iter().any(|symbol| symbol.name == name);
        let modules = self.matching.new.program.modules();
        let is_linked = |name: &str| (modules.iter()).any(|module| module.elf.has_symbol(name));
        let has_code = |name: &str| {
            modules.iter().any(|own| {
                own.elf
                    .function_named(name)
                    .and_then(|start| own.code.index_of(start))
                    .is_some()
            })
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
            return Some(
                "none of the code that the analysed input ran has changed, so the crash may just \
                 depend on chance or on the surroundings; check that the repair is in this build"
                    .to_owned(),
            );
        }
        let is_built_differently =
            self.is_optimised_otherwise || self.matching.is_built_differently();
        if is_built_differently
            && (self.may_source_be_unchanged() || self.is_place_optimised_away())
        {
            return Some(
                "the code that crashed may be unchanged, and only compiled in another \
                 way, which can hide a fault; rebuild with the compiler and flags of the build that \
                 crashed"
                    .to_owned(),
            );
        }
        let enters = (changed.iter()).any(|name| has(entered, name) || !has(symbols, name));
        (!enters || !self.reaches_an_edit()).then(|| {
            "the analysed input now ends before it reaches the changed code or the place of the \
             crash; check the arguments and the files that the program needs"
                .to_owned()
        })
    }

    /// Whether the line of the crash is still in the source, but has no code or no check now.
    fn is_place_optimised_away(&self) -> bool {
        let matching = self.matching;
        self.stack()
            .first()
            .is_some_and(|&place| match matching.counterpart(place) {
                Some(new) => !matching
                    .old_line(place)
                    .checks
                    .is_subset(&matching.new_line(new).checks),
                None => matching.is_compiled_out(place),
            })
    }

    /// A source file that cannot be read is no sign of an edit.
    fn may_source_be_unchanged(&self) -> bool {
        let Matching { old, new, .. } = self.matching;
        let is_unchanged = |index: usize| {
            // A function that has no code now has been optimised away, or its caller has changed.
            let Some(successor) = self.matching.successor(index) else {
                return true;
            };
            let source = new.source(&new.functions[successor].file);
            source.is_none_or(|source| old[index].span.is_some_and(|span| source.has_span(span)))
        };
        self.functions_on_path().all(is_unchanged)
    }

    /// The user's old functions that the analysed input ran.
    fn functions_on_path(&self) -> impl Iterator<Item = usize> {
        let old = self.matching.old;
        let ran = move |index: usize| old[index].lines.iter().any(|line| line.crashing != 0);
        (0..old.len()).filter(move |&index| old[index].is_users() && ran(index))
    }

    /// True also where only data has changed, which has no line.
    fn reaches_an_edit(&self) -> bool {
        let matching = self.matching;
        let still_runs = |old: LineId| {
            (matching.counterpart(old)).is_some_and(|new| self.analysed.contains_key(&new))
        };
        let mut is_edited = false;
        for function in self.functions_on_path() {
            let ids = (0..matching.old[function].lines.len()).map(|line| (function, line));
            let mut is_reached = true;
            for old in ids.filter(|&old| matching.old_line(old).crashing != 0) {
                let Some(new) = matching.counterpart(old) else {
                    // It was deleted or edited, so the line before it shows whether the input gets here.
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
            let ids =
                (0..matching.new.functions[successor].lines.len()).map(|line| (successor, line));
            for new in ids.filter(|&new| matching.is_new(new)) {
                if self.analysed.contains_key(&new) {
                    return true;
                }
                is_edited = true;
            }
        }
        !is_edited || self.stack().first().is_some_and(|&place| still_runs(place))
    }

    /// The old lines of the crash's stack that are the user's, innermost first.
    fn stack(&self) -> Vec<LineId> {
        let frames = self.original.users_frames();
        (frames.filter_map(|frame| find_line(self.matching.old, frame))).collect()
    }

    /// Why the repair may have switched a feature off. `witnesses` are the record's inputs.
    pub fn doubt_of_feature(&self, witnesses: &[Witness]) -> Option<String> {
        let (matching, losses) = (self.matching, self.losses(witnesses));
        let of = |id: LineId| {
            let indices = matching.old_line(id).witnesses.iter();
            indices.filter_map(|&index| witnesses.get(index as usize))
        };
        let stack = self.stack();
        let on_path = (losses.bypassed.iter())
            .filter(|&&(id, lost)| lost & matching.old_line(id).crashing != 0);
        let on_path: Vec<LineId> = on_path.map(|&(id, _)| id).collect();
        let on_stack = stack.iter().find(|id| on_path.contains(id));

        // Where passing inputs still get to the place of the crash, the feature is plainly on.
        let is_place_run = |&place: &LineId| {
            (matching.counterpart(place)).is_some_and(|new| self.passing.contains_key(&new))
        };
        let is_cut_off = on_path.len() > 1 && !stack.first().is_some_and(is_place_run);
        let cut_off = on_path.first().filter(|_| is_cut_off);

        let has_changed = |witness: &Witness| *witness != Witness::Passes { has_changed: false };
        let deleted = (stack.iter())
            .find(|id| losses.dropped.contains(id))
            .filter(|&&id| {
                let lines = losses.dropped.iter().map(|&id| matching.old_line(id));
                let lines = lines
                    .filter(|line| line.does_work() && !line.checks.contains(&Detector::Assertion));
                let (count, branches) =
                    lines.fold((0, 0), |sum, line| (sum.0 + 1, sum.1 + line.branches));
                let added = self.lines_added();
                // A call of `free` may rightly go, but a copy that overran did the feature's work.
                let was_copying = self.original.kind.is_buffer_overflow()
                    && (branches > 0 || matching.old_line(id).calls);
                2 * added < count && of(id).all(has_changed)
                    || self.is_silent && added == 0 && (branches > 1 || was_copying)
            });

        let on_path_functions: HashSet<usize> = self.functions_on_path().collect();
        let unentered = (losses.dropped.iter().copied())
            .filter(|id| !on_path_functions.contains(&id.0) && matching.counterpart(*id).is_some());
        let wholly = losses
            .bypassed
            .iter()
            .filter(|&&(id, lost)| lost == matching.old_line(id).passing);
        let is_feature = |&id: &LineId| {
            let line = matching.old_line(id);
            line.does_work() && line.runs as usize * COMMON >= witnesses.len()
        };
        let elsewhere: Vec<LineId> = (wholly
            .map(|&(id, _)| id)
            .chain(unentered)
            .filter(is_feature))
        .collect();
        let elsewhere = elsewhere.first().filter(|_| elsewhere.len() >= MANY_LINES);

        match on_stack.or(cut_off).or(deleted).or(elsewhere) {
            Some(&id) => Some(format!(
                "passing inputs no longer reach code that they ran, as at {} of the old build, and \
                 no new input does; the repair may have switched a feature off",
                describe(&matching.old[id.0].place(matching.old_line(id)))
            )),
            None => losses.has_untried.then(|| {
                "there was no time to see whether passing inputs still reach the code that they \
                 ran; raise --time"
                    .to_owned()
            }),
        }
    }

    /// How many lines that do work are new, and run by inputs that used to pass.
    fn lines_added(&self) -> usize {
        let added = self
            .replayed
            .keys()
            .filter(|&&new| self.matching.is_new(new));
        added
            .filter(|&&new| self.matching.new_line(new).does_work())
            .count()
    }

    fn losses(&self, witnesses: &[Witness]) -> Losses {
        let (matching, mut losses) = (self.matching, Losses::default());
        let entered: HashSet<usize> = self.passing.keys().map(|id| id.0).collect();
        for id in line_ids(matching.old).filter(|id| matching.old[id.0].is_users()) {
            let line = matching.old_line(id);
            let new = matching
                .counterpart(id)
                .filter(|new| entered.contains(&new.0));
            let runs = new
                .and_then(|new| self.passing.get(&new))
                .copied()
                .unwrap_or(0);
            let is_same_code = new.is_some_and(|new| matching.new_line(new).code == line.code);
            let lost = match is_same_code || runs == 0 {
                true => line.passing & !runs,
                false => 0,
            };
            let any_is = |state: Witness| {
                (line.witnesses.iter()).any(|&index| witnesses.get(index as usize) == Some(&state))
            };
            // An input that fails now is reported as that, whatever it no longer reaches.
            if lost == 0 || any_is(Witness::Fails) {
                continue;
            }
            // Inputs that were turned away may now be turned away sooner.
            let is_rejected =
                |&index: &u32| witnesses.get(index as usize) == Some(&Witness::Rejected);
            if line.witnesses.iter().all(is_rejected) {
                continue;
            }
            // Where few inputs ran a line and no result has changed, those inputs had the fault
            // too, and passed by luck. Results that hardly vary are weaker evidence of that.
            let few = if self.is_silent { COMMON } else { 2 };
            if self.keeps_results && few * (line.runs as usize) < witnesses.len() {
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

    /// For a run without a record of passing inputs, which knows only the names and the old numbers of the crash's
    /// lines.
    pub fn doubt_without_record(&self) -> Option<String> {
        let functions = &self.matching.new.functions;
        let (frame, index) = self.original.users_frames().find_map(|frame| {
            let index = functions
                .iter()
                .position(|function| function.name == frame.function)?;
            Some((frame, index))
        })?;
        let lines = functions[index].lines.iter().enumerate();
        let mut from_place = lines
            .filter(|(_, line)| line.number >= frame.line && line.does_work())
            .peekable();
        let is_entered = self.passing.keys().any(|id| id.0 == index);
        let is_reached = from_place.peek().is_none() && is_entered
            || from_place.any(|(line, _)| self.passing.contains_key(&(index, line)));
        (!is_reached && (self.is_silent || !self.keeps_results)).then(|| {
            format!(
                "no input reaches {} of the old build, and the run has no record of whether \
                 passing inputs did; name the old program with --before",
                describe(frame)
            )
        })
    }
}
