//! Recognises a program's own *failure handlers*, such as `die(message)` and `require(condition)`,
//! by what their code does. A handler only carries out what its caller has decided, so the failure
//! belongs to that caller.

use std::collections::{BTreeSet, HashSet};

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind, Register};

use super::endings::Endings;
use super::instruction::Operands;
use super::{Address, Flow, Module, Program, Registers, SourceLine};

/// A function with more instructions of its own does real work.
const MAX_HANDLER_INSTRUCTIONS: usize = 400;

/// The way in which a function fails on behalf of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandlerStyle {
    /// It never returns, as `die(message)` does.
    Fatal,
    /// It fails if an argument says so and otherwise does nothing, as `require(condition)` does.
    Checking,
}

impl Program {
    /// Returns whether the instruction is meant to end the run: a trap, or a call such as `abort`.
    pub fn fails_on_purpose(&self, address: Address) -> bool {
        let fatal = Endings::ABORT | Endings::NULL_STORE | Endings::THROW;
        self.locate(address).is_some_and(|(module, index)| {
            module.endings.stops(index) && module.endings.at(index).intersects(fatal)
        })
    }

    /// Returns the style of the function that fails at `site`, if that function is a handler.
    pub fn handler_style(&self, site: Address) -> Option<HandlerStyle> {
        let (module, site) = self.locate(site)?;
        module.endings.stops(site).then_some(())?;
        FailingFunction::new(module, site)?.style()
    }

    /// Returns how many of the innermost [`Self::frames`] of `blamed` belong to inlined handlers.
    /// `blamed` is `site`, which fails on purpose, or a way to it.
    ///
    /// An inlined call is a handler if all its code either leads to the failure or is a test.
    pub fn inlined_handlers(&self, site: Address, blamed: Address) -> usize {
        let frames = self.frames(blamed);
        let Some((module, site)) = self.locate(site).filter(|_| frames.len() > 1) else {
            return 0;
        };
        // These two are tests in themselves: `assert`, and a check of undefined behaviour.
        let instruction = module.instruction(site);
        if module.callee(&instruction) == Some("__assert_fail")
            || instruction.mnemonic() == Mnemonic::Ud1
            || module.endings.at(site) == Endings::NULL_STORE
        {
            return 0;
        }
        let (code, failure) = (&module.code, module.endings.at(site));
        let parts = module.ways_to(site).into_iter().chain([site]);
        let parts = BTreeSet::from_iter(parts.map(|index| code.function_index(index)));
        let undecided = (parts
            .into_iter()
            .flat_map(|part| code.functions[part].indices.clone()))
        .filter(|&index| !code[index].ignored && !failure.contains(module.endings.at(index)));
        let undecided = Vec::from_iter(undecided.map(|at| (at, module.frames(code[at].address))));
        let is_test = |index: usize| {
            let summary = &code[index];
            summary.flow == Flow::Branch
                || summary.pure && Registers::FLAGS.contains(summary.writes)
        };
        for depth in 0..frames.len() - 1 {
            let inside = (undecided.iter()).filter(|(_, own)| is_within(own, &frames[depth..]));
            let inside = Vec::from_iter(inside.map(|&(index, _)| index));
            if !inside.is_empty() {
                return depth + usize::from(inside.into_iter().all(is_test));
            }
        }
        frames.len() - 1
    }
}

/// Returns whether code with these `frames` lies in the inlined call at the start of `call`.
fn is_within(frames: &[SourceLine], call: &[SourceLine]) -> bool {
    let inner = frames.strip_suffix(&call[1..]).and_then(<[_]>::last);
    inner.is_some_and(|frame| frame.function == call[0].function)
}

/// A function, and the instruction at which it has failed.
struct FailingFunction<'a> {
    module: &'a Module,
    entry: usize,
    /// The endings of that instruction.
    failure: Endings,
    is_assert: bool,
}

impl<'a> FailingFunction<'a> {
    fn new(module: &'a Module, site: usize) -> Option<Self> {
        let code = &module.code;
        let part = code.function_of(site);
        let mut sources = (part.indices.clone()).flat_map(|index| module.endings.sources(index));
        let whole = match part.is_cold {
            true => code.function_of(sources.find(|source| !part.indices.contains(source))?),
            false => part,
        };
        let own = code[whole.indices.clone()]
            .iter()
            .filter(|summary| !summary.ignored);
        (own.count() <= MAX_HANDLER_INSTRUCTIONS).then(|| Self {
            module,
            entry: whole.indices.start,
            failure: module.endings.at(site),
            is_assert: module.callee(&module.instruction(site)) == Some("__assert_fail"),
        })
    }

    fn style(&self) -> Option<HandlerStyle> {
        let endings = self.module.endings.at(self.entry);
        let has_several_callers = self.module.endings.sources(self.entry).nth(1).is_some();
        // A store through a null pointer is a plain bug, unless the program relies on it.
        if self.failure == Endings::NULL_STORE && !has_several_callers {
            return None;
        }
        let alternatives = endings - self.failure;
        let is_fatal = match alternatives.is_empty() {
            // A loop that ends only in a failure may be the program's main loop.
            true => {
                has_several_callers
                    || !self.has_loop(self.entry, &mut Vec::new(), &mut HashSet::new())
            }
            false => has_several_callers && alternatives.is_failure() && !self.is_assert,
        };
        match (
            is_fatal || !alternatives.is_empty() && self.decides_by_arguments(),
            endings.contains(Endings::RETURN),
        ) {
            (false, _) => None,
            (true, false) => Some(HandlerStyle::Fatal),
            (true, true) => Some(HandlerStyle::Checking),
        }
    }

    fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<'a> {
        let goes_on = !self.module.endings.stops(index);
        self.module.code.successors(index).filter(move |_| goes_on)
    }

    /// Searches depth first from `index`, given the `path` to it and the instructions `seen`.
    fn has_loop(&self, index: usize, path: &mut Vec<usize>, seen: &mut HashSet<usize>) -> bool {
        if !seen.insert(index) {
            return path.contains(&index);
        }
        path.push(index);
        let found = path.len() > 4 * MAX_HANDLER_INSTRUCTIONS
            || (self.successors(index)).any(|next| self.has_loop(next, path, seen));
        path.pop();
        found
    }

    /// Returns whether the function does nothing, short of failing, but test its arguments.
    fn decides_by_arguments(&self) -> bool {
        let Module { code, endings, .. } = self.module;
        let is_committed = |index| self.failure.contains(endings.at(index));
        let may_return = endings.at(self.entry).contains(Endings::RETURN);
        let (mut pending, mut seen) = (vec![(self.entry, Arguments::on_entry())], HashSet::new());
        while let Some((index, mut arguments)) = pending.pop() {
            if is_committed(index) || endings.stops(index) || !seen.insert(index) {
                continue;
            }
            let (summary, instruction) = (&code[index], self.module.instruction(index));
            let leads_to_failure = |next| is_committed(next) && !endings.at(next).is_empty();
            let is_allowed = match summary.flow {
                _ if summary.ignored => true,
                Flow::Branch if self.successors(index).any(leads_to_failure) => {
                    let condition = instruction.condition_code();
                    arguments.are_tested
                        && matches!(condition, ConditionCode::e | ConditionCode::ne)
                }
                Flow::Branch | Flow::Return => true,
                Flow::Jump => code.jump_target(index).is_some(),
                // A handler may count its calls before it decides, but then it only returns.
                Flow::Next if instruction.is_ip_rel_memory_operand() => {
                    instruction.mnemonic() == Mnemonic::Lea
                        || endings.at(index).contains(self.failure)
                }
                Flow::Next => true,
                _ => false,
            };
            let is_plain_use = arguments.step(self.module, index, may_return);
            if !is_allowed || !is_plain_use && !summary.ignored {
                return false;
            }
            pending.extend(self.successors(index).map(|next| (next, arguments.clone())));
        }
        true
    }
}

/// The places that hold one of a function's arguments, unchanged but for being negated.
#[derive(Clone)]
struct Arguments {
    registers: Registers,
    /// The base and the displacement of each stack slot.
    slots: Vec<(Register, u64)>,
    /// Whether the flags come from a comparison of arguments.
    are_tested: bool,
}

impl Arguments {
    fn on_entry() -> Self {
        Self {
            registers: Registers::ARGUMENTS - Registers::containing(Register::RAX),
            slots: Vec::new(),
            are_tested: false,
        }
    }

    fn holds(&self, instruction: &Instruction, operand: u32) -> bool {
        match instruction.op_kind(operand) {
            _ if operand >= instruction.op_count() => false,
            OpKind::Register => {
                (self.registers).intersects(Registers::containing(instruction.op_register(operand)))
            }
            OpKind::Memory => self.slots.contains(&slot(instruction)),
            _ => false,
        }
    }

    /// Follows one instruction, and returns whether it does no more with an argument than copy or
    /// compare it. With `only_truth`, a comparison with a constant other than 0 is not a test.
    fn step(&mut self, module: &Module, index: usize, only_truth: bool) -> bool {
        use Mnemonic as M;
        let (summary, instruction) = (&module.code[index], module.instruction(index));
        let [first, second] = [0, 1].map(|operand| self.holds(&instruction, operand));
        let constant = instruction.try_immediate(1).ok();
        let is_address = self.registers.intersects(instruction.address_registers());
        let reads = self.registers.intersects(summary.reads) || second;
        let (is_plain, is_copy, is_test) = match instruction.mnemonic() {
            _ if is_address || summary.flow != Flow::Next => {
                (summary.flow != Flow::Next, false, false)
            }
            M::Mov | M::Movzx | M::Movsx | M::Movsxd => (true, second, false),
            M::And | M::Xor if constant.is_some_and(|bits| bits == 1 || bits as u8 == 0xff) => {
                (true, first, first)
            }
            M::Xor if instruction.has_one_register_twice() => (true, false, false),
            M::Test => (true, false, first && (second || constant == Some(1))),
            M::Cmp => (
                true,
                false,
                first && (second || constant.is_some_and(|value| value == 0 || !only_truth)),
            ),
            M::Push | M::Pop | M::Nop => (true, false, false),
            _ => (!reads && !first, false, false),
        };
        if summary.writes.intersects(Registers::FLAGS) {
            self.are_tested = is_test;
        }
        self.registers -= summary.writes;
        match instruction.op0_kind() {
            _ if summary.flow == Flow::Call => self.registers &= Registers::PRESERVED,
            _ if !is_copy => {}
            OpKind::Register => self.registers |= Registers::containing(instruction.op0_register()),
            _ => self.slots.push(slot(&instruction)),
        }
        is_plain
    }
}

fn slot(instruction: &Instruction) -> (Register, u64) {
    (
        instruction.memory_base(),
        instruction.memory_displacement64(),
    )
}
