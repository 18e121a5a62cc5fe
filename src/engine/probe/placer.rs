//! Decides which probes go before and after each instruction, and on the edges of each branch.

use super::assembler::{Assembler, RipTarget};
use super::layout::{ProbeLayout, has_entry_counter};
use super::record::{self, SiteReader};
use super::{Probes, SWITCH_SIZE, WatchList, flow, force, outputs};
use crate::program::{Address, Module, Program, Registers, SiteKind};

/// Emits the probes for each instruction. It counts ids as it goes, so it must be given every
/// instruction in the order of addresses.
pub struct Placer<'a> {
    program: &'a Program,
    probes: &'a Probes,
    layout: &'a ProbeLayout,
    /// The ways that are yet to be marked, the last address first, each with its site and index.
    ways: Vec<(Address, usize, u32)>,
    next_entry: usize,
    next_branch: usize,
    next_block: usize,
    next_site: usize,
}

impl<'a> Placer<'a> {
    pub fn new(program: &'a Program, probes: &'a Probes, layout: &'a ProbeLayout) -> Self {
        let mut ways = Vec::new();
        for (site, merged) in program.merged_sites().iter().enumerate() {
            ways.extend(
                merged
                    .ways
                    .iter()
                    .zip(0..)
                    .map(|(&way, index)| (way, site, index)),
            );
        }
        ways.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            ways,
            program,
            probes,
            layout,
            next_entry: 0,
            next_branch: 0,
            next_block: 0,
            next_site: 0,
        }
    }

    /// Emits the probes that go before the instruction at `index`.
    pub fn before(&mut self, asm: &mut Assembler, module: &Module, index: usize) {
        let (live, address) = (module.live[index], module.address_of(index));
        let is_entry = has_entry_counter(&module.code[index]);
        let counters = self.layout.counters.start;
        let after_edges = counters + 2 * self.program.branches().len();
        match self.probes {
            Probes::Coverage if is_entry => {
                record::count(asm, live, after_edges + take_id(&mut self.next_entry))
            }
            Probes::Path | Probes::Values if is_entry => {
                record::set(asm, after_edges + take_id(&mut self.next_entry))
            }
            Probes::Focus(_) if self.starts_block(address) => {
                record::set(asm, after_edges + take_id(&mut self.next_block))
            }
            Probes::Blocks if self.starts_block(address) => {
                record::set(asm, counters + take_id(&mut self.next_block))
            }
            Probes::BlockTrace | Probes::Flow | Probes::FlowWithValues
                if self.starts_block(address) =>
            {
                record::word(asm, live, take_id(&mut self.next_block) as u32)
            }
            _ => {}
        }
        while let Some((_, site, way)) = self.ways.pop_if(|(way, ..)| *way == address) {
            record::store(asm, self.layout.ways.start + 8 * site, way + 1);
        }
        if *self.probes == Probes::FlowWithValues {
            outputs::before(asm, module, index);
        }
        if matches!(self.probes, Probes::Flow | Probes::FlowWithValues) {
            flow::before(asm, module, index);
        }
    }

    fn starts_block(&self, address: Address) -> bool {
        let block = self.program.blocks().get(self.next_block);
        block.is_some_and(|block| block.instructions[0] == address)
    }

    /// Emits a conditional branch. Probes go on its two edges, where the flags are seldom live.
    pub fn branch(
        &mut self,
        asm: &mut Assembler,
        module: &Module,
        index: usize,
        target: RipTarget,
    ) {
        let (summary, instruction) = (&module.code[index], module.instruction(index));
        let id = self.next_branch as u32;
        self.next_branch += usize::from(!summary.ignored);
        if let Some(switch) = self.switch(module.address_of(index)) {
            return force::branch(asm, switch, instruction, target);
        }
        let probed = match self.probes {
            Probes::Coverage | Probes::Path | Probes::BranchTrace => true,
            Probes::Values | Probes::Focus(_) => true,
            Probes::Watch(watched) => watched.branches.contains(&id),
            Probes::Blocks | Probes::BlockTrace | Probes::Force(_) => false,
            Probes::Flow | Probes::FlowWithValues => false,
        };
        if summary.ignored || !probed {
            return asm.branch(instruction.condition_code(), target);
        }
        let live_if_unknown = Registers::GENERAL | summary.hidden_reads;
        let live_at = |next: Option<usize>| next.map_or(live_if_unknown, |next| module.live[next]);
        let taken = asm.out_of_line(|asm| {
            let live = live_at(summary.target.map(|to| to as usize));
            self.edge(asm, live, 2 * id + 1);
            asm.jump(target);
        });
        asm.branch(instruction.condition_code(), taken);
        let live = live_at(summary.falls_through.then_some(index + 1));
        self.edge(asm, live, 2 * id);
    }

    /// Emits the probe for one direction of a branch.
    fn edge(&self, asm: &mut Assembler, live: Registers, counter: u32) {
        let offset = self.layout.counters.start + counter as usize;
        match self.probes {
            Probes::Coverage => record::count(asm, live, offset),
            Probes::Path => {
                record::set(asm, offset);
                record::hash(asm, live, counter);
            }
            Probes::Values | Probes::Focus(_) => record::set(asm, offset),
            Probes::BranchTrace => record::word(asm, live, counter),
            Probes::Watch(_) => record::word(asm, live, counter | WatchList::EDGE),
            _ => {}
        }
    }

    /// Returns the offset of the instruction's switch in the probes' data, if it has one.
    fn switch(&self, address: Address) -> Option<usize> {
        let Probes::Force(switches) = self.probes else {
            return None;
        };
        let id = switches.0.binary_search(&address).ok()?;
        Some(self.layout.switches.start + SWITCH_SIZE * id)
    }

    /// Emits the probes that go after the instruction at `index`, which record or force its values.
    pub fn after(&mut self, asm: &mut Assembler, module: &Module, index: usize) {
        let chosen = match self.probes {
            Probes::Values | Probes::Force(_) => None,
            Probes::Focus(sites) => Some(&**sites),
            Probes::Watch(watched) => Some(&watched.sites),
            Probes::Flow => return flow::after(asm, module, index),
            Probes::FlowWithValues => {
                outputs::after(asm, module, index);
                return flow::after(asm, module, index);
            }
            _ => return,
        };
        let address = module.address_of(index);
        let rest = self.program.sites()[self.next_site..].iter();
        for site in rest.take_while(|site| site.address == address) {
            let id = take_id(&mut self.next_site);
            if chosen.is_some_and(|sites| !sites.contains(&(id as u32))) {
                continue;
            }
            if let Probes::Force(_) = self.probes {
                if let (Some(switch), SiteKind::Register(to)) = (self.switch(address), site.kind) {
                    force::value(asm, switch, to);
                }
                continue;
            }
            let reader = SiteReader {
                site,
                summary: &module.code[index],
                instruction: &module.instruction(index),
            };
            let live = module.live_after(index);
            if let Probes::Watch(_) = self.probes {
                record::value(asm, live, reader, id as u32);
            } else {
                let reached = self.layout.reached.start + id;
                let extremes = self.layout.extremes.start + 16 * id;
                record::extremes(asm, live, reader, reached, extremes);
            }
        }
    }
}

fn take_id(next: &mut usize) -> usize {
    *next += 1;
    *next - 1
}
