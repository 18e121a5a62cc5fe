//! Copies a module's functions with their probes, adjusting each instruction so that it does in the
//! copy what it did in the original.

use std::collections::BTreeSet;

use super::Probes;
use super::assembler::{AssembledCode, Assembler, CodeLabel, RipTarget};
use super::hooks::{self, Hook, ReportStubs};
use super::indirect::{self, TranslationTable};
use super::layout::ProbeLayout;
use super::patches::{Patch, call_loader, calls_to_loader, can_patch_entry};
use super::placer::Placer;
use crate::program::{Flow, Module, Program};

/// One module's probed copy. It must be mapped within rel32 reach (2 GiB) of the module.
pub struct Image {
    pub assembled: AssembledCode,
    /// The jumps to write, each from an offset in the module to an offset in the code.
    pub patches: Vec<[u32; 2]>,
    pub table: TranslationTable,
}

/// Returns an image for each of the program's modules. With `counts_rounds`, a run that does not
/// end can be stopped in its loop.
pub fn rewrite(
    program: &Program,
    probes: &Probes,
    layout: &ProbeLayout,
    counts_rounds: bool,
) -> Vec<Image> {
    let mut placer = Placer::new(program, probes, layout);
    let mut images = Vec::new();
    for module in program.modules() {
        let rewriter = Rewriter {
            module,
            asm: Assembler::new(module.elf.span.start, module.code.len()),
            reports: ReportStubs::default(),
            loader_calls: calls_to_loader(module),
            patches: Vec::new(),
            counts_rounds,
        };
        images.push(rewriter.run(&mut placer, layout.size));
    }
    images
}

struct Rewriter<'a> {
    module: &'a Module,
    /// The assembler, whose first labels are those of the instructions, by index.
    asm: Assembler,
    reports: ReportStubs,
    loader_calls: BTreeSet<usize>,
    patches: Vec<Patch>,
    counts_rounds: bool,
}

impl Rewriter<'_> {
    fn run(mut self, placer: &mut Placer, data_size: usize) -> Image {
        let Module { elf, code, .. } = self.module;
        self.asm.bytes(&[0; Hook::TABLE_SIZE]);
        let mut hooks = hooks::replace_linked(&mut self.asm, elf);
        hooks.extend(hooks::skip_unregistering(&mut self.asm, elf));
        for function in &code.functions {
            let span = code.span_of(function);
            self.asm.align(16);
            for index in function.indices.clone() {
                self.copy(placer, index);
            }
            // If control runs off the function's end, it continues in the original code.
            self.asm.jump(RipTarget::Module(span.end));
            if can_patch_entry(self.module, function) {
                let entry = CodeLabel(function.indices.start as u32);
                self.patches.push((span.start, entry));
            }
        }
        let assembled = self.asm.finish(data_size);
        let offsets = |(address, label): Patch| {
            let original = (address - elf.span.start) as u32;
            [original, assembled.offset_of(label)]
        };
        Image {
            // Hooks come last, so that they win over a program's own definition.
            patches: self.patches.into_iter().chain(hooks).map(offsets).collect(),
            table: TranslationTable::new(self.module, &assembled),
            assembled,
        }
    }

    /// Emits the instruction at `index` with its probes.
    fn copy(&mut self, placer: &mut Placer, index: usize) {
        let module = self.module;
        let summary = &module.code[index];
        self.asm.bind(CodeLabel(index as u32));
        self.asm.stand_for(summary.address);
        if self.counts_rounds && module.starts_round(index) {
            super::record::round(&mut self.asm, module.live[index]);
        }
        placer.before(&mut self.asm, module, index);
        let target = || match summary.target {
            Some(target) => RipTarget::Label(CodeLabel(target)),
            None => RipTarget::Module(module.instruction(index).near_branch_target()),
        };
        match summary.flow {
            Flow::Branch => placer.branch(&mut self.asm, module, index, target()),
            Flow::Jump => self.asm.jump(target()),
            Flow::Loop => {
                // `loop` and `jrcxz` have only a rel8 form, so this emits `loop +2; jmp +5; jmp
                // target`. If taken, it reaches the long jump. If not, the short jump skips that.
                let bytes = module.bytes_of(index);
                self.asm.bytes(&bytes[..bytes.len() - 1]);
                self.asm.bytes(&[2, 0xeb, 5]);
                self.asm.jump(target());
            }
            Flow::Call if self.loader_calls.contains(&index) => {
                let patch = call_loader(&mut self.asm, &module.instruction(index), target());
                self.patches.push(patch);
            }
            Flow::Call if summary.target.is_some() => self.asm.call(target()),
            Flow::Call => self.call_out(index),
            Flow::IndirectJump if module.code.function_of(index).has_jump_table => {
                indirect::jump(&mut self.asm, module, index);
            }
            _ => self.copy_bytes(index),
        }
        placer.after(&mut self.asm, module, index);
    }

    /// Copies a call through a pointer, or to a function that has no copy.
    fn call_out(&mut self, index: usize) {
        let instruction = self.module.instruction(index);
        if self.module.elf.has_asan
            && let Some(callee) = self.module.callee(&instruction)
        {
            hooks::check_long_copy(&mut self.asm, callee);
            if let Some(stub) = self.reports.stand_in(&mut self.asm, callee) {
                return self.asm.call(stub);
            }
        }
        match instruction.is_call_near() {
            true => (self.asm).call(RipTarget::Module(instruction.near_branch_target())),
            false => self.copy_bytes(index),
        }
    }

    /// Copies an instruction's bytes, adjusting only a displacement from rip.
    fn copy_bytes(&mut self, index: usize) {
        let bytes = self.module.bytes_of(index);
        match self.module.code[index].displacement_at {
            0 => self.asm.bytes(bytes),
            at => {
                let address = self.module.instruction(index).ip_rel_memory_address();
                (self.asm).bytes_to(bytes, at.into(), RipTarget::Module(address));
            }
        }
    }
}
