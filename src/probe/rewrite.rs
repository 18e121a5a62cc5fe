//! Copying a module's functions, with the chosen probes between their instructions.

use std::collections::HashMap;

use iced_x86::{Code, ConditionCode, Instruction, Register};

use super::assembler::{Assembled, Assembler, Label, Target, here, stack};
use super::indirect::{self, Table};
use super::layout::{Layout, has_entry_counter};
use super::record::{self, Source};
use super::{Probes, SWITCH_SIZE, Watched, flow, force};
use crate::program::{
    Address, Analysis, Flow, Program, Registers, SiteKind, is_sanitizer_destructor, reported_size,
};

/// The length of the jump that takes the place of a function's first bytes.
const PATCH_SIZE: u64 = 5;

/// `LONG_COPY` in `harness/protocol.h`.
const LONG_COPY: i32 = 16 << 20;

/// Functions of the runtime. It writes their addresses at the start of the code, in this order.
#[derive(Clone, Copy)]
pub enum Hook {
    Flush,
    Access,
    LongCopy,
    Error,
    FindFde,
    SetIp,
}

impl Hook {
    const COUNT: usize = 6;

    /// Functions that the runtime replaces by being preloaded, unless they are linked in.
    const REPLACED: [(&str, Self); 3] = [
        ("__asan_on_error", Self::Error),
        ("_Unwind_Find_FDE", Self::FindFde),
        ("_Unwind_SetIP", Self::SetIp),
    ];

    pub fn slot(self) -> Target {
        Target::Code(8 * self as usize)
    }
}

/// One module's copy, ready to be mapped within 2 GB of it.
pub struct Image {
    pub assembled: Assembled,
    /// Where to write jumps: an offset in the module, and one in the code.
    pub patches: Vec<[u32; 2]>,
    pub table: Table,
}

/// An image for each of the program's modules.
pub fn rewrite(program: &Program, probes: &Probes, layout: &Layout) -> Vec<Image> {
    let mut next = Ids {
        entry_counter: 2 * program.branches().len(),
        branch: 0,
        block: 0,
        site: 0,
    };
    let mut images = Vec::new();
    for (module, analysis) in (0..).zip(program.modules().iter().map(|module| &module.analysis)) {
        let code = Assembler::new(analysis.elf.span.start, analysis.code.steps.len());
        let reports = HashMap::new();
        images.push(
            Rewriter {
                program,
                probes,
                layout,
                module,
                analysis,
                code,
                reports,
                next: &mut next,
            }
            .run(),
        );
    }
    images
}

/// The next id of each kind. All are handed out in the order of addresses.
struct Ids {
    entry_counter: usize,
    branch: usize,
    block: usize,
    site: usize,
}

struct Rewriter<'a> {
    program: &'a Program,
    probes: &'a Probes,
    layout: &'a Layout,
    module: u32,
    analysis: &'a Analysis,
    /// The first labels are those of the instructions.
    code: Assembler,
    /// For each size of access, the stub that stands in for ASan's report.
    reports: HashMap<u32, Label>,
    next: &'a mut Ids,
}

impl Rewriter<'_> {
    fn run(mut self) -> Image {
        let Analysis { elf, code, .. } = self.analysis;
        self.code.bytes(&[0; 8 * Hook::COUNT]);
        let hooks = [self.replace_linked_hooks(), self.skip_unregistering()].concat();
        let mut patches = Vec::new();
        for function in &code.functions {
            let (first, last) = (
                &code.steps[function.steps.start],
                &code.steps[function.steps.end - 1],
            );
            let end = last.address + u64::from(last.length);
            self.code.align(16);
            function.steps.clone().for_each(|index| self.copy(index));
            self.code.jump(Target::Module(end));
            if first.is_entry && end - first.address >= PATCH_SIZE {
                patches.push((first.address, Label(function.steps.start as u32)));
            }
        }
        let assembled = self.code.finish(self.layout.size);
        let offsets = |(address, label): (u64, Label)| {
            [
                (address - elf.span.start) as u32,
                assembled.offset_of(label),
            ]
        };
        // Hooks come last, so that they win over a program's own definition.
        let patches = patches.into_iter().chain(hooks).map(offsets).collect();
        Image {
            patches,
            table: Table::new(self.analysis, &assembled),
            assembled,
        }
    }

    fn replace_linked_hooks(&mut self) -> Vec<(u64, Label)> {
        let elf = &self.analysis.elf;
        let mut patches = Vec::new();
        for (name, hook) in Hook::REPLACED {
            let linked = elf.functions.iter().find(|function| function.name == name);
            if let Some(function) =
                linked.filter(|function| elf.room(function.range.start) >= PATCH_SIZE)
            {
                let stub = self.code.label();
                self.code.bind(stub);
                self.code
                    .emit_to(Instruction::with1(Code::Jmp_rm64, here()), hook.slot());
                patches.push((function.range.start, stub));
            }
        }
        patches
    }

    /// At exit AddressSanitizer takes the redzones off every global, which only costs time.
    fn skip_unregistering(&mut self) -> Vec<(u64, Label)> {
        let (elf, stub) = (&self.analysis.elf, self.code.label());
        self.code.bind(stub);
        self.code.bytes(&[0xc3]); // ret
        let destructors = elf
            .functions
            .iter()
            .filter(|function| elf.has_asan && is_sanitizer_destructor(&function.name));
        destructors
            .map(|function| function.range.start)
            .filter(|&start| elf.room(start) >= PATCH_SIZE)
            .map(|start| (start, stub))
            .collect()
    }

    fn address(&self, index: usize) -> Address {
        Address {
            module: self.module,
            offset: self.analysis.code.steps[index].address,
        }
    }

    fn copy(&mut self, index: usize) {
        let analysis = self.analysis;
        let step = &analysis.code.steps[index];
        self.code.bind(Label(index as u32));
        self.code.stand_for(step.address);
        self.probe_before(index);
        if step.flow == Flow::Call && step.target.is_none() && analysis.elf.has_asan {
            self.check_long_copy(index);
        }
        let bytes = &analysis.elf.bytes_at(step.address)[..step.length.into()];
        let target = || match step.target {
            Some(target) => Target::Label(Label(target)),
            None => Target::Module(analysis.instruction(index).near_branch_target()),
        };
        match step.flow {
            Flow::Branch => self.branch(index, target()),
            Flow::Jump => self.code.jump(target()),
            Flow::Loop => {
                // If taken, it skips the short jump that skips the long one.
                self.code.bytes(&bytes[..bytes.len() - 1]);
                self.code.bytes(&[2, 0xeb, 5]);
                self.code.jump(target());
            }
            Flow::Call if step.ignored && self.call_report(index) => {}
            Flow::Call if step.target.is_some() || analysis.instruction(index).is_call_near() => {
                self.code.call(target())
            }
            Flow::IndirectJump if !analysis.code.function_of(index).cases.is_empty() => {
                indirect::jump(&mut self.code, analysis, index);
            }
            _ if step.displacement_at != 0 => {
                let target = Target::Module(analysis.instruction(index).ip_rel_memory_address());
                self.code
                    .bytes_to(bytes, step.displacement_at.into(), target);
            }
            _ => self.code.bytes(bytes),
        }
        self.probe_after(index);
    }

    /// Sends a call to `__asan_report_*` to the runtime, which records it without printing.
    fn call_report(&mut self, index: usize) -> bool {
        let callee = self.analysis.callee(&self.analysis.instruction(index));
        let Some(size) = callee.and_then(reported_size) else {
            return false;
        };
        let stub = *self.reports.entry(size).or_insert_with(|| {
            self.code.aside(|code| {
                if size != 0 {
                    code.emit(Instruction::with2(Code::Mov_r32_imm32, Register::ESI, size));
                }
                code.emit_to(
                    Instruction::with1(Code::Jmp_rm64, here()),
                    Hook::Access.slot(),
                );
            })
        });
        self.code.call(Target::Label(stub));
        true
    }

    /// Lets the runtime find the fault in a huge `memcpy` sooner than AddressSanitizer would.
    fn check_long_copy(&mut self, index: usize) {
        let callee = self.analysis.callee(&self.analysis.instruction(index));
        let source = match callee.map(|name| name.trim_start_matches("__asan_")) {
            Some("memcpy" | "memmove") => Register::RSI,
            Some("memset") => Register::RDI,
            _ => return,
        };
        let back = self.code.label();
        let long = self.code.aside(|code| {
            let arguments = || {
                (0..)
                    .map(|n| stack(8 * n))
                    .zip([Register::RDI, Register::RSI, Register::RDX])
            };
            code.lower_stack(32);
            arguments().for_each(|(slot, register)| code.store(slot, register));
            code.emit(Instruction::with2(
                Code::Mov_r64_rm64,
                Register::RSI,
                source,
            ));
            code.emit_to(
                Instruction::with1(Code::Call_rm64, here()),
                Hook::LongCopy.slot(),
            );
            arguments().for_each(|(slot, register)| code.load(register, slot));
            code.lower_stack(-32);
            code.jump(Target::Label(back));
        });
        self.code.emit(Instruction::with2(
            Code::Cmp_rm64_imm32,
            Register::RDX,
            LONG_COPY,
        ));
        self.code.branch(ConditionCode::ae, Target::Label(long));
        self.code.bind(back);
    }

    /// Probes stand on a branch's two edges, where the flags are seldom live.
    fn branch(&mut self, index: usize, target: Target) {
        let Self {
            analysis,
            probes,
            layout,
            ..
        } = *self;
        let step = &analysis.code.steps[index];
        let condition = analysis.instruction(index).condition_code();
        let id = self.next.branch as u32;
        self.next.branch += usize::from(!step.ignored);
        if let Some(switch) = self.switch(index) {
            return force::branch(&mut self.code, switch, analysis.instruction(index), target);
        }
        let probed = match probes {
            Probes::Coverage | Probes::Path | Probes::BranchTrace => true,
            Probes::Values | Probes::Focus(_) => true,
            Probes::Watch(watched) => watched.branches.contains(&id),
            Probes::Blocks | Probes::BlockTrace | Probes::Flow | Probes::Force(_) => false,
        };
        if step.ignored || !probed {
            return self.code.branch(condition, target);
        }
        let live_at =
            |next: Option<usize>| next.map_or(Registers::GENERAL, |next| analysis.live[next]);
        let taken = self.code.aside(|code| {
            edge(
                code,
                probes,
                layout,
                live_at(step.target.map(|t| t as usize)),
                2 * id + 1,
            );
            code.jump(target);
        });
        self.code.branch(condition, Target::Label(taken));
        edge(
            &mut self.code,
            probes,
            layout,
            live_at(step.falls_through.then_some(index + 1)),
            2 * id,
        );
    }

    /// Where the instruction's switch lies, if it has one.
    fn switch(&self, index: usize) -> Option<usize> {
        let Probes::Force(switches) = self.probes else {
            return None;
        };
        let id = switches.0.binary_search(&self.address(index)).ok()?;
        Some(self.layout.switches.start + SWITCH_SIZE * id)
    }

    fn probe_before(&mut self, index: usize) {
        let live = self.analysis.live[index];
        let counters = self.layout.counters.start;
        match self.probes {
            Probes::Coverage | Probes::Path | Probes::Values
                if has_entry_counter(&self.analysis.code.steps[index]) =>
            {
                let counter = counters + take(&mut self.next.entry_counter);
                match self.probes {
                    Probes::Coverage => record::count(&mut self.code, live, counter),
                    _ => record::set(&mut self.code, counter),
                }
            }
            Probes::Focus(_) if self.starts_block(index) => {
                let first = counters + 2 * self.program.branches().len();
                record::set(&mut self.code, first + take(&mut self.next.block))
            }
            Probes::Blocks if self.starts_block(index) => {
                record::set(&mut self.code, counters + take(&mut self.next.block))
            }
            Probes::BlockTrace | Probes::Flow if self.starts_block(index) => {
                record::word(&mut self.code, live, take(&mut self.next.block) as u32)
            }
            _ => {}
        }
        if *self.probes == Probes::Flow {
            flow::before(&mut self.code, self.analysis, index);
        }
    }

    fn starts_block(&self, index: usize) -> bool {
        let block = self.program.blocks().get(self.next.block);
        block.is_some_and(|block| block.instructions[0] == self.address(index))
    }

    fn probe_after(&mut self, index: usize) {
        if *self.probes == Probes::Flow {
            flow::after(&mut self.code, self.analysis, index);
        }
        let chosen = match self.probes {
            Probes::Values | Probes::Force(_) => None,
            Probes::Focus(sites) => Some(&**sites),
            Probes::Watch(watched) => Some(&watched.sites),
            _ => return,
        };
        let (address, step) = (self.address(index), &self.analysis.code.steps[index]);
        while let Some(site) = self
            .program
            .sites()
            .get(self.next.site)
            .filter(|site| site.address == address)
        {
            let id = take(&mut self.next.site);
            if chosen.is_some_and(|sites| !sites.contains(&(id as u32))) {
                continue;
            }
            if let Probes::Force(_) = self.probes {
                if let (Some(switch), SiteKind::Register(to)) = (self.switch(index), site.kind) {
                    force::value(&mut self.code, switch, to);
                }
                continue;
            }
            let source = Source {
                site,
                step,
                instruction: &self.analysis.instruction(index),
            };
            let live = self.analysis.live_after(index);
            let Layout {
                reached, extremes, ..
            } = self.layout;
            match self.probes {
                Probes::Values | Probes::Focus(_) => record::extremes(
                    &mut self.code,
                    live,
                    source,
                    reached.start + id,
                    extremes.start + 16 * id,
                ),
                _ => record::value(&mut self.code, live, source, id as u32),
            }
        }
    }
}

fn edge(code: &mut Assembler, probes: &Probes, layout: &Layout, live: Registers, counter: u32) {
    let offset = layout.counters.start + counter as usize;
    match probes {
        Probes::Coverage => record::count(code, live, offset),
        Probes::Path => {
            record::set(code, offset);
            record::hash(code, live, counter);
        }
        Probes::Values | Probes::Focus(_) => record::set(code, offset),
        Probes::BranchTrace => record::word(code, live, counter),
        Probes::Watch(_) => record::word(code, live, counter | Watched::EDGE),
        Probes::Blocks | Probes::BlockTrace | Probes::Flow | Probes::Force(_) => {}
    }
}

fn take(next: &mut usize) -> usize {
    *next += 1;
    *next - 1
}
