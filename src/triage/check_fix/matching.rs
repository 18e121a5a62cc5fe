//! What became of each line of the old build in the new one.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::outline::{Function, Line, LineId, Outline, file_name, find_line};
use crate::program::SourceLine;

/// Past so many pairs of lines, what is left of two functions is matched without regard to order.
const LARGEST_TABLE: usize = 4 << 20;

pub struct Matching<'a> {
    pub old: &'a [Function],
    pub new: &'a Outline<'a>,
    /// For each old function, the new one of that name.
    namesakes: Vec<Option<usize>>,
    /// From old lines to new ones.
    pairs: BTreeMap<LineId, LineId>,
    matched: HashSet<LineId>,
}

impl<'a> Matching<'a> {
    pub fn new(old: &'a [Function], new: &'a Outline<'a>) -> Self {
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, function) in new.functions.iter().enumerate() {
            by_name.entry(&function.name).or_default().push(index);
        }
        let namesake = |function: &Function| {
            let others = by_name.get(&*function.name)?.iter().copied();
            others.min_by_key(|&other| {
                let file = &new.functions[other].file;
                (
                    file_name(file) != file_name(&function.file),
                    *file != function.file,
                )
            })
        };
        let mut matching = Self {
            namesakes: old.iter().map(namesake).collect(),
            pairs: BTreeMap::new(),
            matched: HashSet::new(),
            old,
            new,
        };
        for (function, namesake) in matching.namesakes.clone().into_iter().enumerate() {
            let Some(namesake) = namesake else { continue };
            for (before, after) in align(&old[function].lines, &new.functions[namesake].lines) {
                matching.pair((function, before), (namesake, after));
            }
        }
        matching.pair_moved_lines();
        matching
    }

    /// Finds the lines that have changed places, or whose function was renamed or split.
    fn pair_moved_lines(&mut self) {
        let new = &self.new.functions;
        let old_names: HashSet<&str> = self.old.iter().map(|function| &*function.name).collect();
        let mut spare: Vec<LineId> = line_ids(new).filter(|id| self.is_new(*id)).collect();
        for id @ (function, _) in line_ids(self.old) {
            if self.pairs.contains_key(&id) || !self.old[function].is_users() {
                continue;
            }
            let (line, namesake) = (self.old_line(id), self.namesakes[function]);
            let fits = |&(other, index): &LineId| {
                let is_related = Some(other) == namesake || !old_names.contains(&*new[other].name);
                new[other].lines[index].is_like(line) && is_related
            };
            // A brace or a bare `return` is no sign that code has moved.
            if let Some(found) = spare.iter().position(fits).filter(|_| line.does_work()) {
                self.pair(id, spare.remove(found));
            }
        }
    }

    fn pair(&mut self, old: LineId, new: LineId) {
        self.pairs.insert(old, new);
        self.matched.insert(new);
    }

    pub fn old_line(&self, (function, line): LineId) -> &'a Line {
        &self.old[function].lines[line]
    }

    pub fn new_line(&self, (function, line): LineId) -> &'a Line {
        &self.new.functions[function].lines[line]
    }

    /// The new line that an old one has become, unless it was edited or has no code now.
    pub fn counterpart(&self, old: LineId) -> Option<LineId> {
        self.pairs.get(&old).copied()
    }

    /// The new function that an old one has become: that of its name, or else of its lines.
    pub fn successor(&self, old: usize) -> Option<usize> {
        let mut pairs = self.pairs.range((old, 0)..(old + 1, 0));
        self.namesakes[old].or_else(|| Some(pairs.next()?.1.0))
    }

    /// Whether no old line has become this new one.
    pub fn is_new(&self, new: LineId) -> bool {
        !self.matched.contains(&new)
    }

    /// Whether the function of an old frame has gained or lost a line.
    pub fn is_edited(&self, frame: &SourceLine) -> bool {
        find_line(self.old, frame).is_some_and(|(old, _)| {
            let kept = self.pairs.range((old, 0)..(old + 1, 0)).count();
            let now = self
                .successor(old)
                .map_or(0, |new| self.new.functions[new].lines.len());
            kept != self.old[old].lines.len() || kept != now
        })
    }

    /// Whether an old line is still in its function's source, though the build has no code for it.
    pub fn is_compiled_out(&self, old: LineId) -> bool {
        let find = || {
            let function = &self.new.functions[self.successor(old.0)?];
            let (source, text) = (self.new.source(&function.file)?, self.old_line(old).text?);
            let has_code = |number| function.lines.iter().any(|line| line.number == number);
            (function.lines.first()?.number..function.lines.last()?.number).find(|&number| {
                source.text(number) == Some(text)
                    && !has_code(number)
                    && !source.is_excluded(number, has_code)
            })
        };
        self.counterpart(old).is_none() && find().is_some()
    }

    /// Whether most unedited lines have other code, as with another compiler or optimisation.
    pub fn is_built_differently(&self) -> bool {
        let pairs = self
            .pairs
            .iter()
            .filter(|(old, _)| self.old[old.0].is_users());
        let lines = pairs.map(|(&old, &new)| (self.old_line(old), self.new_line(new)));
        let working = lines.filter(|(old, _)| old.does_work());
        let (same, other): (Vec<_>, Vec<_>) = working.partition(|(old, new)| old.code == new.code);
        other.len() > same.len()
    }

    /// Whether a frame of the new build is at an old frame's line, or at what that was edited
    /// into. `None` if the record does not have the old line.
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
            let is_related = self.namesakes[old.0].is_none_or(|namesake| namesake == new.0);
            self.is_new(new) && is_related && is_between
        };
        Some(
            self.counterpart(old)
                .map_or_else(is_edited, |now| now == new),
        )
    }
}

pub fn line_ids(functions: &[Function]) -> impl Iterator<Item = LineId> {
    let functions = functions.iter().enumerate();
    functions.flat_map(|(index, function)| (0..function.lines.len()).map(move |line| (index, line)))
}

/// The indices of a longest common subsequence of the two.
fn align(old: &[Line], new: &[Line]) -> Vec<(usize, usize)> {
    let are_alike = |(old, new): &(&Line, &Line)| old.is_like(new);
    let start = old.iter().zip(new).take_while(are_alike).count();
    let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
    let end = ends.take_while(are_alike).count();
    let (old_end, new_end) = (old.len() - end, new.len() - end);
    let mut pairs: Vec<_> = (0..start).map(|index| (index, index)).collect();
    pairs.extend((old_end..old.len()).zip(new_end..));

    let (old, new) = (&old[start..old_end], &new[start..new_end]);
    if old.len() * new.len() > LARGEST_TABLE {
        return pairs;
    }
    // The length of the longest subsequence of what follows each pair of places.
    let mut longest = vec![vec![0_u32; new.len() + 1]; old.len() + 1];
    for (row, column) in (0..old.len() * new.len())
        .rev()
        .map(|at| (at / new.len(), at % new.len()))
    {
        longest[row][column] = match old[row].is_like(&new[column]) {
            true => longest[row + 1][column + 1] + 1,
            false => longest[row + 1][column].max(longest[row][column + 1]),
        };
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
        let lines = |text: &str| -> Vec<Line> {
            let line = |letter: char| Line {
                text: Some(letter.into()),
                ..Line::default()
            };
            text.chars().map(line).collect()
        };
        let mut pairs = align(&lines("abcbde"), &lines("axcbyye"));
        pairs.sort_unstable();
        assert_eq!(pairs, [(0, 0), (2, 2), (3, 3), (5, 6)]);
        assert_eq!(align(&lines("aa"), &lines("a")), [(0, 0)]);
    }
}
