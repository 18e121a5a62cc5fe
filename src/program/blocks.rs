//! Straight-line runs of the program's own instructions, seen through the sanitizer's checks.

use super::code::Disassembly;
use super::summary::Flow;

/// Each block as the indices of its instructions, in the order of their first addresses.
pub fn find(code: &Disassembly) -> Vec<Vec<usize>> {
    let own = |index: &usize| !code[*index].ignored;
    let count = code.len();
    let mut walk = Walk::new(code);
    // The only instruction that can follow each one, and how many can come before.
    let mut only_next: Vec<Option<u32>> = vec![None; count];
    let mut ways_in = vec![0u8; count];
    for (index, step) in code.instructions.iter().enumerate() {
        if step.is_entry || step.is_case {
            walk.own_from([index])
                .iter()
                .for_each(|&first| ways_in[first] = 2);
        }
        if !step.ignored {
            let next = walk.own_from(code.successors(index));
            next.iter()
                .for_each(|&next| ways_in[next] = ways_in[next].saturating_add(1));
            if let (Flow::Next, &[next]) = (step.flow, next) {
                only_next[index] = Some(next as u32);
            }
        }
    }
    let continuation = |&index: &usize| {
        only_next[index]
            .map(|next| next as usize)
            .filter(|&next| ways_in[next] == 1)
    };
    let mut leads = vec![true; count];
    (0..count)
        .filter_map(|index| continuation(&index))
        .for_each(|next| leads[next] = false);
    (0..count)
        .filter(|index| own(index) && leads[*index])
        .map(|first| std::iter::successors(Some(first), continuation).collect())
        .collect()
}

/// Finds the program's next instructions, passing over ignored ones.
pub struct Walk<'a> {
    code: &'a Disassembly,
    pending: Vec<usize>,
    /// Only where ways part or might loop is it worth remembering a visit.
    jumps_seen: Vec<usize>,
    found: Vec<usize>,
}

impl<'a> Walk<'a> {
    pub fn new(code: &'a Disassembly) -> Self {
        Self {
            code,
            pending: Vec::new(),
            jumps_seen: Vec::new(),
            found: Vec::new(),
        }
    }

    pub fn own_from(&mut self, starts: impl IntoIterator<Item = usize>) -> &[usize] {
        self.pending.extend(starts);
        self.jumps_seen.clear();
        self.found.clear();
        while let Some(index) = self.pending.pop() {
            let step = &self.code[index];
            if !step.ignored {
                self.found.push(index);
            } else if step.flow == Flow::Next {
                self.pending.extend(step.falls_through.then_some(index + 1));
            } else if !self.jumps_seen.contains(&index) {
                self.jumps_seen.push(index);
                self.pending.extend(self.code.successors(index));
            }
        }
        self.found.sort_unstable();
        self.found.dedup();
        &self.found
    }
}
