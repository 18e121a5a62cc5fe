//! The functions that one run entered, read back from its coverage counters.

use std::collections::HashSet;

use super::layout::has_entry_counter;
use crate::program::{Address, Flow, Program};

/// The starts of the functions that a run with [`super::Probes::Coverage`] entered, and of those
/// that they call or jump to by name.
pub fn covered_functions_and_callees(program: &Program, counters: &[u8]) -> HashSet<Address> {
    let (edges, entries) = counters.split_at(2 * program.branches().len());
    let (mut edges, mut entries) = (edges.chunks(2), entries.iter());
    let mut near = HashSet::new();
    for module in program.modules() {
        let code = &module.code;
        for function in &code.functions {
            let steps = &code.instructions[function.indices.clone()];
            // Counters wrap, so any of the function's will do.
            let mut entered = false;
            for step in steps {
                if step.flow == Flow::Branch && !step.ignored {
                    entered |= edges.next().is_some_and(|pair| pair != [0, 0]);
                }
                if has_entry_counter(step) {
                    entered |= entries.next().is_some_and(|&count| count != 0);
                }
            }
            if entered {
                let targets = steps.iter().filter_map(|step| step.target);
                let others = targets.map(|target| code.function_of(target as usize));
                near.extend(
                    others
                        .chain([function])
                        .map(|function| module.address_of(function.indices.start)),
                );
            }
        }
    }
    near
}
