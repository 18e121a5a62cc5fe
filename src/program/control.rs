//! Where the ways out of a branch meet again, and where a sanitizer's check leads when it passes.

use std::collections::HashMap;

use super::blocks::Walk;
use super::code::{Disassembly, Function};
use super::summary::Flow;

/// For each of a function's own branches and indirect jumps, the first of its own instructions
/// that every way from there must reach: the immediate post-dominator. One whose ways only meet
/// on leaving the function is left out. Keys and values are indices of instructions.
///
/// This is the algorithm of Cooper, Harvey and Kennedy, on the reversed graph.
pub fn joins(code: &Disassembly, function: &Function) -> HashMap<usize, usize> {
    const UNSEEN: usize = usize::MAX;
    let (first, exit) = (function.indices.start, function.indices.len());
    let successors = |node: usize| {
        let inside = code
            .successors(first + node)
            .filter(|next| function.indices.contains(next));
        let mut next: Vec<usize> = inside.map(|next| next - first).collect();
        // A sanitizer's report is no way out, or every checked access would be a branch.
        next.extend((next.is_empty() && !code[first + node].ignored).then_some(exit));
        next
    };
    let successors: Vec<Vec<usize>> = (0..exit).map(successors).collect();
    let mut predecessors = vec![Vec::new(); exit + 1];
    for (node, next) in successors.iter().enumerate() {
        next.iter().for_each(|&next| predecessors[next].push(node));
    }
    let (mut order, mut number) = (Vec::new(), vec![UNSEEN; exit + 1]);
    let mut path = vec![exit];
    number[exit] = 0;
    while let Some(&node) = path.last() {
        match predecessors[node].pop() {
            Some(before) if number[before] == UNSEEN => {
                number[before] = 0;
                path.push(before);
            }
            Some(_) => {}
            None => {
                number[node] = order.len();
                order.extend(path.pop());
            }
        }
    }
    let mut join = vec![UNSEEN; exit + 1];
    join[exit] = exit;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &node in order.iter().rev().skip(1) {
            let meet = |mut a: usize, mut b: usize| {
                while a != b {
                    if number[a] < number[b] {
                        a = join[a]
                    } else {
                        b = join[b]
                    }
                }
                a
            };
            let known = successors[node]
                .iter()
                .copied()
                .filter(|&next| join[next] != UNSEEN);
            let found = known.reduce(meet).unwrap_or(UNSEEN);
            changed |= std::mem::replace(&mut join[node], found) != found;
        }
    }
    let own = |node: &usize| !code[first + node].ignored;
    let onward = |&node: &usize| Some(join[node]).filter(|&next| next < exit);
    let forks = (0..exit)
        .filter(own)
        .filter(|&node| successors[node].len() > 1);
    forks
        .filter_map(|fork| {
            Some((
                first + fork,
                first + std::iter::successors(onward(&fork), onward).find(own)?,
            ))
        })
        .collect()
}

/// The program's own instruction that would have run next, had the sanitizer's check to which
/// the instruction at `index` belongs passed.
pub fn after_check(code: &Disassembly, index: usize) -> Option<usize> {
    const LONGEST_REPORT: usize = 16;
    let leads_here = |way: usize| {
        let next = |&at: &usize| {
            code.successors(at)
                .next()
                .filter(|_| matches!(code[at].flow, Flow::Next | Flow::Jump))
        };
        std::iter::successors(Some(way), next)
            .take(LONGEST_REPORT)
            .any(|at| at == index)
    };
    let mut walk = Walk::new(code);
    let mut guards = code
        .function_of(index)
        .indices
        .clone()
        .filter(|&at| code[at].ignored && code[at].flow == Flow::Branch);
    let start = match code[index].flow {
        Flow::Call => guards.find(|&guard| code.successors(guard).any(leads_here))?,
        _ => index,
    };
    walk.own_from([start]).first().copied()
}
