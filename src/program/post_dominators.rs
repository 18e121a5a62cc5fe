//! Finds where the paths out of each branch join again, which bounds the code that it controls.

use std::collections::HashMap;

use super::code::{Disassembly, Function};

/// Maps each own branch and indirect jump of a function to its immediate post-dominator: the first
/// own instruction that every path from it must reach. A branch whose paths join only on leaving
/// the function is left out. Keys and values are indices of instructions.
///
/// This is the algorithm of Cooper, Harvey and Kennedy, on the reversed graph.
pub fn find(code: &Disassembly, function: &Function) -> HashMap<usize, usize> {
    const UNSEEN: usize = usize::MAX;
    // A node is an instruction's position in the function. One more node stands for leaving it.
    let (first, exit) = (function.indices.start, function.indices.len());
    let successors = |node: usize| {
        let mut next = Vec::from_iter(code.successors(first + node));
        next.retain(|index| function.indices.contains(index));
        next.iter_mut().for_each(|index| *index -= first);
        // A sanitizer's report is no exit, or nothing after a check could post-dominate.
        next.extend((next.is_empty() && !code[first + node].ignored).then_some(exit));
        next
    };
    let successors: Vec<Vec<usize>> = (0..exit).map(successors).collect();
    let mut predecessors = vec![Vec::new(); exit + 1];
    for (node, next) in successors.iter().enumerate() {
        next.iter().for_each(|&next| predecessors[next].push(node));
    }
    // Number the nodes in the postorder of a depth-first search backwards from the exit.
    let (mut order, mut postorder_index) = (Vec::new(), vec![UNSEEN; exit + 1]);
    let mut path = vec![exit];
    postorder_index[exit] = 0;
    while let Some(&node) = path.last() {
        match predecessors[node].pop() {
            Some(before) if postorder_index[before] == UNSEEN => {
                postorder_index[before] = 0;
                path.push(before);
            }
            Some(_) => {}
            None => {
                postorder_index[node] = order.len();
                order.extend(path.pop());
            }
        }
    }
    // `join` holds each node's immediate post-dominator so far, and is iterated to a fixed point.
    let mut join = vec![UNSEEN; exit + 1];
    join[exit] = exit;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &node in order.iter().rev().skip(1) {
            let intersect = |mut a: usize, mut b: usize| {
                while a != b {
                    match postorder_index[a] < postorder_index[b] {
                        true => a = join[a],
                        false => b = join[b],
                    }
                }
                a
            };
            let all = successors[node].iter().copied();
            let known = all.filter(|&next| join[next] != UNSEEN);
            let found = known.reduce(intersect).unwrap_or(UNSEEN);
            changed |= std::mem::replace(&mut join[node], found) != found;
        }
    }
    let is_own = |node: &usize| !code[first + node].ignored;
    let onward = |&node: &usize| Some(join[node]).filter(|&next| next < exit);
    let with_join = |fork: usize| {
        let join = std::iter::successors(onward(&fork), onward).find(is_own)?;
        Some((first + fork, first + join))
    };
    let forks = (0..exit).filter(|node| is_own(node) && successors[*node].len() > 1);
    forks.filter_map(with_join).collect()
}
