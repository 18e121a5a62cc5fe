//! Matches each source line of the old build with the line that it has become in the new one.

use std::collections::{BTreeMap, HashSet};

use super::outline::{BuildOutline, FunctionLines, LineId, LineInfo, describe, file_name};
use crate::program::SourceLine;
use crate::triage::group_by;

/// The limit on the LCS table of two functions. Beyond it, lines are paired only as moved lines.
const MAX_TABLE_CELLS: usize = 4 << 20;

/// The pairs of old and new lines. `old` is empty if the analysis has no coverage record.
pub struct LineMatching<'a> {
    pub old: &'a [FunctionLines],
    pub new: &'a BuildOutline<'a>,
    /// For each old function, the index of the new function with the same name.
    same_name: Vec<Option<usize>>,
    pairs: BTreeMap<LineId, LineId>,
    /// The new lines in `pairs`.
    matched: HashSet<LineId>,
}

impl<'a> LineMatching<'a> {
    pub fn new(old: &'a [FunctionLines], new: &'a BuildOutline<'a>) -> Self {
        let by_name = group_by(0..new.functions.len(), |&index| &*new.functions[index].name);
        let named = |function: &FunctionLines| {
            let others = by_name.get(&*function.name)?.iter().copied();
            others.min_by_key(|&other| {
                let file = &new.functions[other].file;
                let is_renamed = file_name(file) != file_name(&function.file);
                (is_renamed, *file != function.file)
            })
        };
        let mut matching = Self {
            same_name: old.iter().map(named).collect(),
            pairs: BTreeMap::new(),
            matched: HashSet::new(),
            old,
            new,
        };
        for (function, named) in matching.same_name.clone().into_iter().enumerate() {
            let Some(named) = named else { continue };
            for (before, after) in align(&old[function].lines, &new.functions[named].lines) {
                matching.pair((function, before), (named, after));
            }
        }
        matching.pair_moved_lines();
        matching
    }

    /// Finds the lines that have changed places, or whose function was renamed or split.
    fn pair_moved_lines(&mut self) {
        let new = &self.new.functions;
        let old_names: HashSet<&str> = self.old.iter().map(|function| &*function.name).collect();
        let mut unmatched: Vec<LineId> = line_ids(new).filter(|id| self.is_new(*id)).collect();
        for id @ (function, _) in line_ids(self.old) {
            if self.pairs.contains_key(&id) || !self.old[function].is_users() {
                continue;
            }
            let (line, named) = (self.old_line(id), self.same_name[function]);
            let fits = |&(other, index): &LineId| {
                let is_related = Some(other) == named || !old_names.contains(&*new[other].name);
                new[other].lines[index].is_like(line) && is_related
            };
            // A brace or a bare `return` is no sign that code has moved.
            if let Some(found) = unmatched.iter().position(fits).filter(|_| line.does_work()) {
                self.pair(id, unmatched.remove(found));
            }
        }
    }

    fn pair(&mut self, old: LineId, new: LineId) {
        self.pairs.insert(old, new);
        self.matched.insert(new);
    }

    pub fn old_line(&self, (function, line): LineId) -> &'a LineInfo {
        &self.old[function].lines[line]
    }

    pub fn new_line(&self, (function, line): LineId) -> &'a LineInfo {
        &self.new.functions[function].lines[line]
    }

    /// Returns the new line that an old one has become, unless it was edited or has no code now.
    pub fn counterpart(&self, old: LineId) -> Option<LineId> {
        self.pairs.get(&old).copied()
    }

    /// Returns the new function with an old one's name, or else the one to which its lines moved.
    pub fn successor(&self, old: usize) -> Option<usize> {
        let mut pairs = self.pairs.range((old, 0)..(old + 1, 0));
        self.same_name[old].or_else(|| Some(pairs.next()?.1.0))
    }

    pub fn successor_function(&self, old: usize) -> Option<&'a FunctionLines> {
        Some(&self.new.functions[self.successor(old)?])
    }

    /// Returns the old lines of a stack of the old build, leaving out those that are not recorded.
    pub fn old_lines<'f>(&self, frames: impl Iterator<Item = &'f SourceLine>) -> Vec<LineId> {
        Vec::from_iter(frames.filter_map(|frame| find_line(self.old, frame)))
    }

    pub fn describe_old(&self, old: LineId) -> String {
        describe(&self.old[old.0].place(self.old_line(old)))
    }

    /// Returns whether a line of the new build has no counterpart in the old one.
    pub fn is_new(&self, new: LineId) -> bool {
        !self.matched.contains(&new)
    }

    /// Returns whether the function of an old frame has gained or lost a line.
    pub fn is_edited(&self, frame: &SourceLine) -> bool {
        find_line(self.old, frame).is_some_and(|(old, _)| {
            let kept = self.pairs.range((old, 0)..(old + 1, 0)).count();
            let now = (self.successor_function(old)).map_or(0, |new| new.lines.len());
            kept != self.old[old].lines.len() || kept != now
        })
    }

    /// Returns whether an old line is still in its function's source, but has no code now.
    pub fn is_compiled_out(&self, old: LineId) -> bool {
        let find = || {
            let function = self.successor_function(old.0)?;
            let (source, text) = (self.new.source(&function.file)?, self.old_line(old).text?);
            let has_code = |number| function.has_code(number);
            function.line_range().find(|&number| {
                source.text(number) == Some(text)
                    && !has_code(number)
                    && !source.is_excluded(number, has_code)
            })
        };
        self.counterpart(old).is_none() && find().is_some()
    }

    /// Returns whether most unedited lines have other code, as with another compiler or flags.
    pub fn is_built_differently(&self) -> bool {
        let pairs = (self.pairs.iter()).filter(|(old, _)| self.old[old.0].is_users());
        let lines = pairs.map(|(&old, &new)| (self.old_line(old), self.new_line(new)));
        let working = lines.filter(|(old, _)| old.does_work());
        let (same, other): (Vec<_>, Vec<_>) = working.partition(|(old, new)| old.code == new.code);
        other.len() > same.len()
    }

    /// Returns whether a new frame is at an old frame's line, or at what that was edited into. The
    /// result is `None` if the record does not have the old line.
    pub fn is_same_line(&self, old: &SourceLine, new: &SourceLine) -> Option<bool> {
        let old = find_line(self.old, old)?;
        let Some(new) = find_line(&self.new.functions, new) else {
            return Some(false);
        };
        let is_edited = || {
            // An edited line lies between the counterparts of the lines that were around it.
            let in_place = |(_, after): (_, &LineId)| (after.0 == new.0).then_some(after.1);
            let above = self.pairs.range((old.0, 0)..old).rev().find_map(in_place);
            let below = self.pairs.range(old..(old.0 + 1, 0)).find_map(in_place);
            let is_between = above < Some(new.1) && below.is_none_or(|below| new.1 < below);
            let is_related = self.same_name[old.0].is_none_or(|named| named == new.0);
            self.is_new(new) && is_related && is_between
        };
        let counterpart = self.counterpart(old);
        Some(counterpart.map_or_else(is_edited, |now| now == new))
    }
}

/// Finds the line of `functions` that a stack frame of the same build names.
fn find_line(functions: &[FunctionLines], frame: &SourceLine) -> Option<LineId> {
    let is_same = |own: &FunctionLines| own.name == frame.function && own.file == frame.file;
    let function = functions.iter().position(is_same)?;
    let mut lines = functions[function].lines.iter();
    Some((function, lines.position(|line| line.number == frame.line)?))
}

pub fn line_ids(functions: &[FunctionLines]) -> impl Iterator<Item = LineId> {
    (0..functions.len()).flat_map(|index| line_ids_of(functions, index))
}

pub fn line_ids_of(functions: &[FunctionLines], index: usize) -> impl Iterator<Item = LineId> {
    (0..functions[index].lines.len()).map(move |line| (index, line))
}

/// Returns the index pairs of a longest common subsequence of the two lists of lines.
fn align(old: &[LineInfo], new: &[LineInfo]) -> Vec<(usize, usize)> {
    let are_alike = |(old, new): &(&LineInfo, &LineInfo)| old.is_like(new);
    let start = old.iter().zip(new).take_while(are_alike).count();
    let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
    let end = ends.take_while(are_alike).count();
    let (old_end, new_end) = (old.len() - end, new.len() - end);
    let mut pairs: Vec<_> = (0..start).map(|index| (index, index)).collect();
    pairs.extend((old_end..old.len()).zip(new_end..));

    let (old, new) = (&old[start..old_end], &new[start..new_end]);
    if old.len() * new.len() > MAX_TABLE_CELLS {
        return pairs;
    }
    // Each cell has the length of the longest common subsequence from that row and column on.
    let mut longest = vec![vec![0_u32; new.len() + 1]; old.len() + 1];
    for row in (0..old.len()).rev() {
        for column in (0..new.len()).rev() {
            longest[row][column] = match old[row].is_like(&new[column]) {
                true => longest[row + 1][column + 1] + 1,
                false => longest[row + 1][column].max(longest[row][column + 1]),
            };
        }
    }
    let (mut row, mut column) = (0, 0);
    while row < old.len() && column < new.len() {
        if old[row].is_like(&new[column]) {
            pairs.push((start + row, start + column));
            (row, column) = (row + 1, column + 1);
        } else if longest[row + 1][column] >= longest[row][column + 1] {
            row += 1;
        } else {
            column += 1;
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_paired_in_order_across_edits() {
        let lines = |text: &str| -> Vec<LineInfo> {
            let line = |letter: char| LineInfo {
                text: Some(letter.into()),
                ..LineInfo::default()
            };
            text.chars().map(line).collect()
        };
        let mut pairs = align(&lines("abcbde"), &lines("axcbyye"));
        pairs.sort_unstable();
        assert_eq!(pairs, [(0, 0), (2, 2), (3, 3), (5, 6)]);
        assert_eq!(align(&lines("aa"), &lines("a")), [(0, 0)]);
    }
}
