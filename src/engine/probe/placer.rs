//! Which probes stand before and after each instruction, and on the edges of each branch.

use super::assembler::{Assembler, RipTarget};
use super::layout::{ProbeLayout, has_entry_counter};
use super::record::{self, Source};
use super::{Probes, SWITCH_SIZE, WatchList, flow, force};
use crate::program::{Address, InstructionSummary, Module, Program, Registers, SiteKind};

/// One instruction of the program.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub module: &'a Module,
    pub index: usize,
}

impl<'a> Place<'a> {
    fn step(self) -> &'a InstructionSummary {
        &self.module.code[self.index]
    }

    fn address(self) -> Address {
        self.module.address_of(self.index)
    }
}

/// It hands out ids as it goes, so it must be shown every instruction in the order of addresses.
pub struct Placer<'a> {
    program: &'a Program,
    probes: &'a Probes,
    layout: &'a ProbeLayout,
    next_entry: usize,
    next_branch: usize,
    next_block: usize,
    next_site: usize,
}

impl<'a> Placer<'a> {
    pub fn new(program: &'a Program, probes: &'a Probes, layout: &'a ProbeLayout) -> Self {
        Self {
            program,
            probes,
            layout,
            next_entry: 0,
            next_branch: 0,
            next_block: 0,
            next_site: 0,
        }
    }

    pub fn before(&mut self, code: &mut Assembler, at: Place) {
        let live = at.module.live[at.index];
        let counters = self.layout.counters.start;
        let after_edges = counters + 2 * self.program.branches().len();
        match self.probes {
            Probes::Coverage if has_entry_counter(at.step()) => {
                record::count(code, live, after_edges + take(&mut self.next_entry))
            }
            Probes::Path | Probes::Values if has_entry_counter(at.step()) => {
                record::set(code, after_edges + take(&mut self.next_entry))
            }
            Probes::Focus(_) if self.starts_block(at) => {
                record::set(code, after_edges + take(&mut self.next_block))
            }
            Probes::Blocks if self.starts_block(at) => {
                record::set(code, counters + take(&mut self.next_block))
            }
            Probes::BlockTrace | Probes::Flow if self.starts_block(at) => {
                record::word(code, live, take(&mut self.next_block) as u32)
            }
            _ => {}
        }
        if *self.probes == Probes::Flow {
            flow::before(code, at.module, at.index);
        }
    }

    fn starts_block(&self, at: Place) -> bool {
        let block = self.program.blocks().get(self.next_block);
        block.is_some_and(|block| block.instructions[0] == at.address())
    }

    /// Emits a conditional branch. Probes stand on its two edges, where the flags are seldom live.
    pub fn branch(&mut self, code: &mut Assembler, at: Place, target: RipTarget) {
        let (step, instruction) = (at.step(), at.module.instruction(at.index));
        let id = self.next_branch as u32;
        self.next_branch += usize::from(!step.ignored);
        if let Some(switch) = self.switch(at) {
            return force::branch(code, switch, instruction, target);
        }
        let probed = match self.probes {
            Probes::Coverage | Probes::Path | Probes::BranchTrace => true,
            Probes::Values | Probes::Focus(_) => true,
            Probes::Watch(watched) => watched.branches.contains(&id),
            Probes::Blocks | Probes::BlockTrace | Probes::Flow | Probes::Force(_) => false,
        };
        if step.ignored || !probed {
            return code.branch(instruction.condition_code(), target);
        }
        let unknown = Registers::GENERAL | step.needs;
        let live_at = |next: Option<usize>| next.map_or(unknown, |next| at.module.live[next]);
        let taken = code.out_of_line(|code| {
            self.edge(code, live_at(step.target.map(|t| t as usize)), 2 * id + 1);
            code.jump(target);
        });
        code.branch(instruction.condition_code(), RipTarget::Label(taken));
        let live = live_at(step.falls_through.then_some(at.index + 1));
        self.edge(code, live, 2 * id);
    }

    fn edge(&self, code: &mut Assembler, live: Registers, counter: u32) {
        let offset = self.layout.counters.start + counter as usize;
        match self.probes {
            Probes::Coverage => record::count(code, live, offset),
            Probes::Path => {
                record::set(code, offset);
                record::hash(code, live, counter);
            }
            Probes::Values | Probes::Focus(_) => record::set(code, offset),
            Probes::BranchTrace => record::word(code, live, counter),
            Probes::Watch(_) => record::word(code, live, counter | WatchList::EDGE),
            Probes::Blocks | Probes::BlockTrace | Probes::Flow | Probes::Force(_) => {}
        }
    }

    /// Where the instruction's switch lies, if it has one.
    fn switch(&self, at: Place) -> Option<usize> {
        let Probes::Force(switches) = self.probes else {
            return None;
        };
        let id = switches.0.binary_search(&at.address()).ok()?;
        Some(self.layout.switches.start + SWITCH_SIZE * id)
    }

    pub fn after(&mut self, code: &mut Assembler, at: Place) {
        let chosen = match self.probes {
            Probes::Values | Probes::Force(_) => None,
            Probes::Focus(sites) => Some(&**sites),
            Probes::Watch(watched) => Some(&watched.sites),
            Probes::Flow => return flow::after(code, at.module, at.index),
            _ => return,
        };
        let rest = self.program.sites()[self.next_site..].iter();
        for site in rest.take_while(|site| site.address == at.address()) {
            let id = take(&mut self.next_site);
            if chosen.is_some_and(|sites| !sites.contains(&(id as u32))) {
                continue;
            }
            if let Probes::Force(_) = self.probes {
                if let (Some(switch), SiteKind::Register(to)) = (self.switch(at), site.kind) {
                    force::value(code, switch, to);
                }
                continue;
            }
            let source = Source {
                site,
                step: at.step(),
                instruction: &at.module.instruction(at.index),
            };
            let live = at.module.live_after(at.index);
            if let Probes::Watch(_) = self.probes {
                record::value(code, live, source, id as u32);
            } else {
                let reached = self.layout.reached.start + id;
                let extremes = self.layout.extremes.start + 16 * id;
                record::extremes(code, live, source, reached, extremes);
            }
        }
    }
}

fn take(next: &mut usize) -> usize {
    *next += 1;
    *next - 1
}
