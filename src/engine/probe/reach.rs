//! Finds the functions that one run entered, so that a large program can be probed only near them.

use std::collections::HashSet;

use super::layout::has_entry_counter;
use crate::program::{Address, Program};

/// Returns the starts of the functions that a run with [`super::Probes::Coverage`] entered, and of
/// those that they call or jump to directly.
pub fn covered_functions_and_callees(program: &Program, counters: &[u8]) -> HashSet<Address> {
    let (edges, entries) = counters.split_at(2 * program.branches().len());
    let (mut edges, mut entries) = (edges.chunks(2), entries.iter());
    let mut found = HashSet::new();
    for module in program.modules() {
        let code = &module.code;
        for function in &code.functions {
            let body = &code[function.indices.clone()];
            // The entry's 8-bit counter may have wrapped to 0, so the branches' are checked too.
            let mut entered = false;
            for summary in body {
                if summary.is_own_branch() {
                    entered |= edges.next().is_some_and(|pair| pair != [0, 0]);
                }
                if has_entry_counter(summary) {
                    entered |= entries.next().is_some_and(|&count| count != 0);
                }
            }
            if entered {
                let targets = body.iter().filter_map(|summary| summary.target);
                let others = targets.map(|target| code.function_of(target as usize));
                for function in others.chain([function]) {
                    found.insert(module.address_of(function.indices.start));
                }
            }
        }
    }
    found
}
