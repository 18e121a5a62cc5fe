//! Copying a module's functions, so that each instruction does there what it did in its place.

use std::collections::BTreeSet;

use super::Probes;
use super::assembler::{Assembled, Assembler, Label, RipTarget};
use super::hooks::{self, Hook, Reports};
use super::indirect::{self, Table};
use super::layout::ProbeLayout;
use super::patches::{Patch, call_loader, calls_to_loader, can_patch_entry};
use super::placer::{Place, Placer};
use crate::program::{Flow, Module, Program};

/// One module's copy, ready to be mapped within 2 GB of it.
pub struct Image {
    pub assembled: Assembled,
    /// Where to write jumps: an offset in the module, and one in the code.
    pub patches: Vec<[u32; 2]>,
    pub table: Table,
}

/// An image for each of the program's modules.
pub fn rewrite(program: &Program, probes: &Probes, layout: &ProbeLayout) -> Vec<Image> {
    let mut placer = Placer::new(program, probes, layout);
    let mut images = Vec::new();
    for module in program.modules() {
        let rewriter = Rewriter {
            module,
            code: Assembler::new(module.elf.span.start, module.code.len()),
            reports: Reports::default(),
            loader_calls: calls_to_loader(module),
            patches: Vec::new(),
        };
        images.push(rewriter.run(&mut placer, layout.size));
    }
    images
}

struct Rewriter<'a> {
    module: &'a Module,
    /// The first labels are those of the instructions.
    code: Assembler,
    reports: Reports,
    loader_calls: BTreeSet<usize>,
    patches: Vec<Patch>,
}

impl Rewriter<'_> {
    fn run(mut self, placer: &mut Placer, data_size: usize) -> Image {
        let Module { elf, code, .. } = self.module;
        self.code.bytes(&[0; Hook::TABLE_SIZE]);
        let mut hooks = hooks::replace_linked(&mut self.code, elf);
        hooks.extend(hooks::skip_unregistering(&mut self.code, elf));
        for function in &code.functions {
            let span = code.span_of(function);
            self.code.align(16);
            for index in function.indices.clone() {
                self.copy(placer, index);
            }
            self.code.jump(RipTarget::Module(span.end));
            if can_patch_entry(self.module, function) {
                let entry = Label(function.indices.start as u32);
                self.patches.push((span.start, entry));
            }
        }
        let assembled = self.code.finish(data_size);
        let offsets = |(address, label): Patch| {
            let original = (address - elf.span.start) as u32;
            [original, assembled.offset_of(label)]
        };
        Image {
            // Hooks come last, so that they win over a program's own definition.
            patches: self.patches.into_iter().chain(hooks).map(offsets).collect(),
            table: Table::new(self.module, &assembled),
            assembled,
        }
    }

    fn copy(&mut self, placer: &mut Placer, index: usize) {
        let module = self.module;
        let step = &module.code[index];
        let place = Place { module, index };
        self.code.bind(Label(index as u32));
        self.code.stand_for(step.address);
        placer.before(&mut self.code, place);
        let target = || match step.target {
            Some(target) => RipTarget::Label(Label(target)),
            None => RipTarget::Module(module.instruction(index).near_branch_target()),
        };
        match step.flow {
            Flow::Branch => placer.branch(&mut self.code, place, target()),
            Flow::Jump => self.code.jump(target()),
            Flow::Loop => {
                // If taken, it skips the short jump that skips the long one.
                let bytes = module.bytes_of(index);
                self.code.bytes(&bytes[..bytes.len() - 1]);
                self.code.bytes(&[2, 0xeb, 5]);
                self.code.jump(target());
            }
            Flow::Call if self.loader_calls.contains(&index) => {
                let patch = call_loader(&mut self.code, &module.instruction(index), target());
                self.patches.push(patch);
            }
            Flow::Call if step.target.is_some() => self.code.call(target()),
            Flow::Call => self.call_out(index),
            Flow::IndirectJump if module.code.function_of(index).dispatches => {
                indirect::jump(&mut self.code, module, index);
            }
            _ => self.keep(index),
        }
        placer.after(&mut self.code, place);
    }

    /// A call to what has no copy, or through a pointer.
    fn call_out(&mut self, index: usize) {
        let instruction = self.module.instruction(index);
        if self.module.elf.has_asan
            && let Some(callee) = self.module.callee(&instruction)
        {
            hooks::check_long_copy(&mut self.code, callee);
            if let Some(stub) = self.reports.stand_in(&mut self.code, callee) {
                return self.code.call(stub);
            }
        }
        match instruction.is_call_near() {
            true => (self.code).call(RipTarget::Module(instruction.near_branch_target())),
            false => self.keep(index),
        }
    }

    /// The same bytes, but for a displacement from rip.
    fn keep(&mut self, index: usize) {
        let bytes = self.module.bytes_of(index);
        match self.module.code[index].displacement_at {
            0 => self.code.bytes(bytes),
            at => {
                let address = self.module.instruction(index).ip_rel_memory_address();
                (self.code).bytes_to(bytes, at.into(), RipTarget::Module(address));
            }
        }
    }
}
