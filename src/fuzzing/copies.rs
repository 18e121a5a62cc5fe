//! Checks the invariants of rewritten code, which must hold whatever the program is.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind};

use crate::engine::probe::{Image, ProbeLayout, Probes, Switches, WatchList, rewrite};
use crate::program::{Flow, Module, Program};

/// Returns every kind of probe, each on all the sites and branches that it can take.
pub fn every_kind(program: &Program) -> [Probes; 11] {
    let ids = |count: usize| BTreeSet::from_iter(0..count as u32);
    let (sites, branches) = (program.sites(), program.branches());
    let forced = sites.iter().map(|site| &site.address).chain(branches);
    let forced = BTreeSet::from_iter(forced.copied());
    let watched = WatchList {
        sites: ids(sites.len()),
        branches: ids(branches.len()),
    };
    [
        Probes::Coverage,
        Probes::Path,
        Probes::Blocks,
        Probes::Values,
        Probes::Focus(ids(sites.len()).into()),
        Probes::Force(Switches(forced.into_iter().collect()).into()),
        Probes::BranchTrace,
        Probes::BlockTrace,
        Probes::Flow,
        Probes::FlowWithValues,
        Probes::Watch(watched.into()),
    ]
}

/// Rewrites the program with `probes`, and panics if a module's copy breaks an invariant.
pub fn check(program: &Program, probes: &Probes) {
    let images = rewrite(program, probes, &ProbeLayout::new(program, probes), false);
    for (image, module) in images.iter().zip(program.modules()) {
        let first = u64::from(image.assembled.map[0].copy);
        let code = &image.assembled.code[first as usize..];
        let decoder = Decoder::with_ip(64, code, first, DecoderOptions::NONE);
        let padding = code.iter().rev().take_while(|&&byte| byte == 0xcc).count();
        let end = first + (code.len() - padding) as u64;
        let copy = Vec::from_iter(decoder.into_iter().take_while(|next| next.ip() < end));
        check_jumps(image, &copy);
        check_map(image, &copy, module);
    }
}

fn starting_at(copy: &[Instruction], offset: u64) -> Option<usize> {
    copy.binary_search_by_key(&offset, Instruction::ip).ok()
}

/// Checks that all of the copy decodes, and that every jump within it lands on an instruction.
fn check_jumps(image: &Image, copy: &[Instruction]) {
    let relocations =
        BTreeSet::from_iter(image.assembled.relocations.iter().map(|&at| u64::from(at)));
    for instruction in copy {
        assert!(!instruction.is_invalid(), "the copy does not decode");
        // A jump out of the copy has a relocation on its rel32, which is its last four bytes.
        let leaves = relocations.contains(&(instruction.next_ip() - 4));
        if instruction.op0_kind() == OpKind::NearBranch64 && !leaves {
            let target = starting_at(copy, instruction.near_branch_target());
            assert!(target.is_some(), "{instruction} lands on no instruction");
        }
    }
}

/// Checks that every address in the copy maps to an original instruction, and that none is lost.
fn check_map(image: &Image, copy: &[Instruction], module: &Module) {
    let (map, code) = (&image.assembled.map, &module.code);
    assert!(map.is_sorted_by_key(|entry| entry.copy));
    let mut is_copied = vec![false; code.len()];
    for instruction in copy {
        let entry = map[map.partition_point(|entry| u64::from(entry.copy) <= instruction.ip()) - 1];
        assert!(starting_at(copy, entry.copy.into()).is_some());
        let original = module.elf.span.start + u64::from(entry.original);
        let index = module.code.index_of(original);
        let index = index.expect("the copy stands for an instruction");
        is_copied[index] |= match code[index].flow {
            Flow::Branch | Flow::Jump | Flow::IndirectJump | Flow::Call => true,
            _ => entry.lowered == 0 && instruction.code() == module.instruction(index).code(),
        };
    }
    let lost = is_copied.iter().position(|is_copied| !is_copied);
    assert_eq!(lost, None, "an instruction is not in the copy");
}
