//! Copying a module's functions, so that each instruction does there what it did in its place.

use std::collections::BTreeSet;

use super::Probes;
use super::assembler::{Assembled, Assembler, Label, Target};
use super::hooks::{self, Hook, Reports};
use super::indirect::{self, Table};
use super::layout::Layout;
use super::patches::{Patch, call_loader, calls_to_loader, can_patch_entry};
use super::placer::{Place, Placer};
use crate::program::{Analysis, Flow, Program};

/// One module's copy, ready to be mapped within 2 GB of it.
pub struct Image {
    pub assembled: Assembled,
    /// Where to write jumps: an offset in the module, and one in the code.
    pub patches: Vec<[u32; 2]>,
    pub table: Table,
}

/// An image for each of the program's modules.
pub fn rewrite(program: &Program, probes: &Probes, layout: &Layout) -> Vec<Image> {
    let mut placer = Placer::new(program, probes, layout);
    let mut images = Vec::new();
    for (module, analysis) in program.analyses() {
        let rewriter = Rewriter {
            module,
            analysis,
            code: Assembler::new(analysis.elf.span.start, analysis.code.steps.len()),
            reports: Reports::default(),
            loader_calls: calls_to_loader(analysis),
            patches: Vec::new(),
        };
        images.push(rewriter.run(&mut placer, layout.size));
    }
    images
}

struct Rewriter<'a> {
    module: u32,
    analysis: &'a Analysis,
    /// The first labels are those of the instructions.
    code: Assembler,
    reports: Reports,
    loader_calls: BTreeSet<usize>,
    patches: Vec<Patch>,
}

impl Rewriter<'_> {
    fn run(mut self, placer: &mut Placer, data_size: usize) -> Image {
        let Analysis { elf, code, .. } = self.analysis;
        self.code.bytes(&[0; Hook::TABLE_SIZE]);
        let mut hooks = hooks::replace_linked(&mut self.code, elf);
        hooks.extend(hooks::skip_unregistering(&mut self.code, elf));
        for function in &code.functions {
            let span = code.span_of(function);
            self.code.align(16);
            for index in function.steps.clone() {
                self.copy(placer, index);
            }
            self.code.jump(Target::Module(span.end));
            if can_patch_entry(self.analysis, function) {
                let entry = Label(function.steps.start as u32);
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
            table: Table::new(self.analysis, &assembled),
            assembled,
        }
    }

    fn copy(&mut self, placer: &mut Placer, index: usize) {
        let (module, analysis) = (self.module, self.analysis);
        let step = &analysis.code.steps[index];
        let place = Place {
            module,
            analysis,
            index,
        };
        self.code.bind(Label(index as u32));
        self.code.stand_for(step.address);
        placer.before(&mut self.code, place);
        let target = || match step.target {
            Some(target) => Target::Label(Label(target)),
            None => Target::Module(analysis.instruction(index).near_branch_target()),
        };
        match step.flow {
            Flow::Branch => placer.branch(&mut self.code, place, target()),
            Flow::Jump => self.code.jump(target()),
            Flow::Loop => {
                // If taken, it skips the short jump that skips the long one.
                let bytes = analysis.bytes_of(index);
                self.code.bytes(&bytes[..bytes.len() - 1]);
                self.code.bytes(&[2, 0xeb, 5]);
                self.code.jump(target());
            }
            Flow::Call if self.loader_calls.contains(&index) => {
                let patch = call_loader(&mut self.code, &analysis.instruction(index), target());
                self.patches.push(patch);
            }
            Flow::Call if step.target.is_some() => self.code.call(target()),
            Flow::Call => self.call_out(index),
            Flow::IndirectJump if analysis.code.function_of(index).dispatches => {
                indirect::jump(&mut self.code, analysis, index);
            }
            _ => self.keep(index),
        }
        placer.after(&mut self.code, place);
    }

    /// A call to what has no copy, or through a pointer.
    fn call_out(&mut self, index: usize) {
        let instruction = self.analysis.instruction(index);
        if self.analysis.elf.has_asan
            && let Some(callee) = self.analysis.callee(&instruction)
        {
            hooks::check_long_copy(&mut self.code, callee);
            if let Some(stub) = self.reports.stand_in(&mut self.code, callee) {
                return self.code.call(stub);
            }
        }
        match instruction.is_call_near() {
            true => (self.code).call(Target::Module(instruction.near_branch_target())),
            false => self.keep(index),
        }
    }

    /// The same bytes, but for a displacement from rip.
    fn keep(&mut self, index: usize) {
        let bytes = self.analysis.bytes_of(index);
        match self.analysis.code.steps[index].displacement_at {
            0 => self.code.bytes(bytes),
            at => {
                let address = self.analysis.instruction(index).ip_rel_memory_address();
                (self.code).bytes_to(bytes, at.into(), Target::Module(address));
            }
        }
    }
}
