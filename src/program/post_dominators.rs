//! Finds where the paths out of each branch join again, which bounds the code that it controls.

use std::collections::{BTreeSet, HashMap};

use super::Module;
use super::code::{Disassembly, Function};
use super::endings::Endings;

/// Maps each own branch and indirect jump of a function to its immediate post-dominator: the first
/// own instruction that every path from it must reach. A branch whose paths join only on leaving
/// the function is left out. Keys and values are indices of instructions.
///
/// This is the algorithm of Cooper, Harvey and Kennedy, on the reversed graph.
pub fn find(module: &Module, function: &Function) -> HashMap<usize, usize> {
    const UNSEEN: usize = usize::MAX;
    let Module { code, endings, .. } = module;
    // A node is a position in `indices`. One more node stands for leaving the function.
    let indices = with_split_parts(code, function);
    let exit = indices.len();
    let always_fails = endings.at(function.indices.start).is_failure();
    let successors = |node: usize| {
        let index = indices[node];
        // A failed check is no exit, or every check would control all the code that follows it.
        if endings.stops(index) {
            let is_exit = always_fails || endings.at(index).contains(Endings::EXIT);
            return Vec::from_iter(is_exit.then_some(exit));
        }
        let mut next = Vec::from_iter(
            code.successors(index)
                .flat_map(|next| indices.binary_search(&next)),
        );
        next.extend((next.is_empty() && !code[index].ignored).then_some(exit));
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
    let is_own = |node: &usize| !code[indices[*node]].ignored;
    let onward = |&node: &usize| Some(join[node]).filter(|&next| next < exit);
    let with_join = |fork: usize| {
        let join = std::iter::successors(onward(&fork), onward).find(is_own)?;
        Some((indices[fork], indices[join]))
    };
    let forks = (0..exit).filter(|node| is_own(node) && successors[*node].len() > 1);
    forks.filter_map(with_join).collect()
}

/// Returns the sorted indices of the instructions of `function` and of the parts that it jumps to.
fn with_split_parts(code: &Disassembly, function: &Function) -> Vec<usize> {
    let own = code.function_index(function.indices.start);
    let (mut parts, mut pending) = (BTreeSet::from([own]), vec![own]);
    while let Some(part) = pending.pop() {
        let indices = &code.functions[part].indices;
        let targets = indices.clone().filter_map(|index| code.jump_target(index));
        let others = targets.filter(|target| !indices.contains(target));
        pending.extend(
            others
                .map(|target| code.function_index(target))
                .filter(|&other| parts.insert(other)),
        );
    }
    Vec::from_iter(
        parts
            .into_iter()
            .flat_map(|part| code.functions[part].indices.clone()),
    )
}
