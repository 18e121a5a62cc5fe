//! Recognises a program's own *failure handlers*, such as `die(message)` and `require(condition)`,
//! by what their code does. A handler only carries out what its caller has decided, so the failure
//! belongs to that caller.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use iced_x86::{ConditionCode, Mnemonic, Register};

use super::arguments::{ArgumentTest, Arguments, constant_arguments};
use super::endings::Endings;
use super::{Address, Flow, Function, Module, Program, Registers, SourceLine};

/// A function with more instructions of its own does real work.
const MAX_HANDLER_INSTRUCTIONS: usize = 400;
const FATAL: Endings = Endings::ABORT
    .union(Endings::NULL_STORE)
    .union(Endings::THROW);

/// The way in which a function fails on behalf of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandlerStyle {
    /// It never returns, as `die(message)` does.
    Fatal,
    /// It fails if an argument says so, as `require(condition)` and `log(FATAL, message)` do.
    Checking,
}

/// For each function that is inlined around a deliberate failure, the lines that call it there.
pub type InlinedCalls = HashMap<Arc<str>, BTreeSet<SourceLine>>;

impl Program {
    /// Returns whether the instruction is meant to end the run: a trap, or a call such as `abort`.
    pub fn fails_on_purpose(&self, address: Address) -> bool {
        (self.locate(address)).is_some_and(|(module, index)| module.fails_on_purpose(index))
    }

    /// Returns the style of the function that fails at `site`, if it is a handler for `call`.
    pub fn handler_style(&self, site: Address, call: Address) -> Option<HandlerStyle> {
        let ((module, site), (caller, call)) = (self.locate(site)?, self.locate(call)?);
        // A signal handler's frame is followed by whatever the signal has interrupted.
        (caller.code[call].flow == Flow::Call).then_some(())?;
        FailingFunction::new(module, site)?.style(constant_arguments(caller, call))
    }

    /// Returns how many of the innermost [`Self::frames`] of `blamed` belong to inlined handlers.
    /// `blamed` is `site`, which fails on purpose, or a way to it.
    ///
    /// An inlined function is a handler if several lines call it, and if it has no code but for
    /// what leads to the failure and at most one test.
    pub fn inlined_handlers(&self, site: Address, blamed: Address) -> usize {
        let frames = self.frames(blamed);
        let Some((module, site)) = self.locate(site).filter(|_| frames.len() > 1) else {
            return 0;
        };
        let (code, failure) = (&module.code, module.endings.at(site));
        // These two are tests in themselves: `assert`, and a check of undefined behaviour.
        let is_check =
            module.calls_assert_fail(site) || module.instruction(site).mnemonic() == Mnemonic::Ud1;
        if is_check || failure == Endings::NULL_STORE {
            return 0;
        }
        let parts = module.ways_to(site).into_iter().chain([site]);
        let parts = BTreeSet::from_iter(parts.map(|index| code.function_index(index)));
        let undecided = (parts
            .into_iter()
            .flat_map(|part| code.functions[part].indices.clone()))
        .filter(|&index| !code[index].ignored && !failure.contains(module.endings.at(index)));
        let undecided = Vec::from_iter(undecided.map(|at| (at, module.frames(code[at].address))));
        let calls = self.inlined_calls.get_or_init(|| self.find_inlined_calls());
        let mut count = 0;
        for (depth, frame) in frames[..frames.len() - 1].iter().enumerate() {
            let inside = (undecided.iter()).filter(|(_, own)| is_within(own, &frames[depth..]));
            let (branches, others): (Vec<usize>, _) = (inside.map(|&(index, _)| index))
                .partition(|&index| code[index].flow == Flow::Branch);
            if branches.len() > 1
                || !others
                    .into_iter()
                    .all(|index| module.only_prepares_test(index))
            {
                break;
            }
            if calls
                .get(&frame.function)
                .is_some_and(|lines| lines.len() > 1)
            {
                count = depth + 1;
            }
            if !branches.is_empty() {
                break;
            }
        }
        count
    }

    fn find_inlined_calls(&self) -> InlinedCalls {
        let mut calls = InlinedCalls::new();
        for module in &self.modules {
            for site in (0..module.code.len()).filter(|&index| module.fails_on_purpose(index)) {
                for index in module.ways_to(site).into_iter().chain([site]) {
                    for pair in module.frames(module.code[index].address).windows(2) {
                        calls
                            .entry(pair[0].function.clone())
                            .or_default()
                            .insert(pair[1].clone());
                    }
                }
            }
        }
        calls
    }
}

impl Module {
    fn fails_on_purpose(&self, index: usize) -> bool {
        self.endings.stops(index) && self.endings.at(index).intersects(FATAL)
    }

    /// Returns whether an instruction at most moves or compares registers and local variables.
    fn only_prepares_test(&self, index: usize) -> bool {
        use Mnemonic as M;
        let instruction = self.instruction(index);
        matches!(
            instruction.mnemonic(),
            M::Cmp | M::Test | M::Mov | M::Movzx | M::Nop | M::Jmp
        ) && matches!(
            instruction.memory_base(),
            Register::None | Register::RBP | Register::RSP
        )
    }

    pub(super) fn calls_assert_fail(&self, index: usize) -> bool {
        self.callee(&self.instruction(index)) == Some("__assert_fail")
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
    site: usize,
    /// The endings of that instruction.
    failure: Endings,
}

impl<'a> FailingFunction<'a> {
    /// Returns `None` for a function that is too large to be a handler, or that has several tests.
    fn new(module: &'a Module, site: usize) -> Option<Self> {
        let (code, failure) = (&module.code, module.endings.at(site));
        let part = code.function_of(site);
        let mut sources = (part.indices.clone()).flat_map(|index| module.endings.sources(index));
        let whole: &Function = match part.is_cold {
            true => code.function_of(sources.find(|source| !part.indices.contains(source))?),
            false => part,
        };
        let own = BTreeSet::from_iter(whole.indices.clone().chain(part.indices.clone()));
        let own = Vec::from_iter(own.into_iter().filter(|&index| !code[index].ignored));
        let can_fail = failure.intersects(FATAL) && !failure.contains(Endings::RETURN);
        (can_fail && own.len() <= MAX_HANDLER_INSTRUCTIONS).then_some(())?;
        let fails_alike = |&index: &usize| {
            module.endings.stops(index)
                && module.endings.at(index) == failure
                && !module.follows_landing_pad(index)
        };
        let line = |index: usize| module.frames(code[index].address).pop();
        let lines = BTreeSet::from_iter(own.into_iter().filter(fails_alike).map(line));
        (lines.len() <= 1).then_some(Self {
            module,
            entry: whole.indices.start,
            site,
            failure,
        })
    }

    /// Returns the function's style, given the registers in which its caller has put `constants`.
    fn style(&self, constants: Registers) -> Option<HandlerStyle> {
        let endings = self.module.endings.at(self.entry);
        let has_several_callers = self.module.endings.sources(self.entry).nth(1).is_some();
        // A store through a null pointer is a plain bug, unless the program relies on it.
        if self.failure == Endings::NULL_STORE && !has_several_callers {
            return None;
        }
        // A loop that ends only in a failure may be the program's main loop.
        let is_straight = || !self.has_loop(self.entry, &mut Vec::new(), &mut HashSet::new());
        let alternatives = endings - self.failure;
        let only_gives_up = || {
            alternatives.is_failure()
                && !self.module.calls_assert_fail(self.site)
                && has_several_callers
                && is_straight()
        };
        let is_handler = match alternatives.is_empty() {
            true => has_several_callers || is_straight(),
            false => {
                only_gives_up()
                    || self.only_tests_arguments()
                    || self.decides_by_constants(constants)
            }
        };
        is_handler.then_some(match endings.contains(Endings::RETURN) {
            true => HandlerStyle::Checking,
            false => HandlerStyle::Fatal,
        })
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
    fn only_tests_arguments(&self) -> bool {
        let (module, endings) = (self.module, &self.module.endings);
        let may_return = endings.at(self.entry).contains(Endings::RETURN);
        let steps = self.undecided_steps(Registers::PARAMETERS);
        let is_allowed = |step: &UndecidedStep| {
            let instruction = module.instruction(step.index);
            let is_equality = matches!(
                instruction.condition_code(),
                ConditionCode::e | ConditionCode::ne
            );
            match module.code[step.index].flow {
                // A comparison with a limit is the function's own test.
                Flow::Branch if step.decides => match step.test {
                    Some(ArgumentTest::Truth) => is_equality,
                    Some(ArgumentTest::WithConstant) => is_equality && !may_return,
                    test => test.is_some(),
                },
                Flow::Branch | Flow::Return => true,
                Flow::Jump => module.code.jump_target(step.index).is_some(),
                // A handler may count its calls before it decides, but then it only returns.
                Flow::Next if instruction.is_ip_rel_memory_operand() => {
                    instruction.mnemonic() == Mnemonic::Lea
                        || endings.at(step.index).contains(self.failure)
                }
                Flow::Next => !step.computes,
                _ => false,
            }
        };
        let tests = steps.iter().filter(|step| step.decides).count();
        (tests == 1 || !may_return) && steps.iter().all(is_allowed)
    }

    /// Returns whether the caller's `constants` alone decide that the function fails.
    fn decides_by_constants(&self, constants: Registers) -> bool {
        let steps = self.undecided_steps(constants);
        let mut tests = steps.iter().filter(|step| step.decides).peekable();
        // An earlier branch may lead past those tests, and then it has had a part in the failure.
        let can_avoid = |step: &UndecidedStep| {
            let can_fail = |index| self.module.endings.at(index).contains(self.failure);
            let is_idle = |index| self.module.endings.at(index).is_empty();
            can_fail(step.index)
                && self
                    .successors(step.index)
                    .any(|next| !can_fail(next) && !is_idle(next))
        };
        tests.peek().is_some()
            && steps
                .iter()
                .all(|step| step.test.is_some() || !step.decides && !can_avoid(step))
    }

    /// Lists the own instructions at which the function is not yet bound to fail, with what they do
    /// to the arguments in `registers`.
    fn undecided_steps(&self, registers: Registers) -> Vec<UndecidedStep> {
        let Module { code, endings, .. } = self.module;
        let is_bound = |index| self.failure.contains(endings.at(index));
        let (mut pending, mut seen) = (
            vec![(self.entry, Arguments::new(registers))],
            HashSet::new(),
        );
        let mut steps = Vec::new();
        while let Some((index, mut arguments)) = pending.pop() {
            if is_bound(index) || endings.stops(index) || !seen.insert(index) {
                continue;
            }
            let step = UndecidedStep {
                index,
                decides: (self.successors(index))
                    .any(|next| is_bound(next) && !endings.at(next).is_empty()),
                test: arguments.test.filter(|_| code[index].flow == Flow::Branch),
                computes: arguments.step(self.module, index),
            };
            steps.extend((!code[index].ignored).then_some(step));
            pending.extend(self.successors(index).map(|next| (next, arguments.clone())));
        }
        steps
    }
}

/// An instruction that a function runs while it may still avoid its failure.
struct UndecidedStep {
    index: usize,
    /// Whether it is a branch of which one side can only fail.
    decides: bool,
    /// The test of the arguments that it branches on, if any.
    test: Option<ArgumentTest>,
    /// Whether it does more with an argument than copy or compare it.
    computes: bool,
}
