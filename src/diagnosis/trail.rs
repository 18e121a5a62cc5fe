//! Following values backwards through a run, to the places where they were born.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind};

use crate::program::Address;
use crate::trace::dependences::{Dependences, Link, Node};

/// Long chains are counters of loops, whose start says little.
const MOST_NODES: usize = 20_000;

const ALLOCATORS: [&str; 8] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "strdup",
    "strndup",
    "memalign",
];

/// Where a value begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Birth {
    /// It is read from the input, or made by a library from something that may be.
    Input,
    /// The input's length, or something else that only the system knows.
    Length,
    /// An allocator's result.
    Heap,
    /// The address of a variable.
    Global(Address),
    Local,
    /// A zero that was written for this value alone.
    Zero,
    /// It is loaded from memory that this node cleared wholesale, or that none has written.
    Cleared(Node),
}

/// How a node leads to the trail's start.
#[derive(Clone, Copy)]
struct Way {
    next: Node,
    lines: u32,
}

/// All that some values were made from.
pub struct Trail<'a> {
    run: &'a Dependences<'a>,
    ways: BTreeMap<Node, Way>,
    /// Those with the least arithmetic on the way come first.
    pub births: Vec<(Node, Birth)>,
}

impl<'a> Trail<'a> {
    /// Follows the `operands` of `start`.
    pub fn of(run: &'a Dependences<'a>, start: Node, operands: Vec<Node>) -> Self {
        let mut trail = Self {
            run,
            ways: BTreeMap::from([(start, Way { next: 0, lines: 0 })]),
            births: Vec::new(),
        };
        let lines = |a, b| u32::from(!run.same_line(a, b));
        let first = |node| Reverse((0, lines(node, start), node, start));
        let mut pending: BinaryHeap<_> = operands.into_iter().map(first).collect();
        while let Some(Reverse((sums, passed, node, next))) = pending.pop() {
            if trail.ways.contains_key(&node) || trail.ways.len() > MOST_NODES {
                continue;
            }
            let way = Way {
                next,
                lines: passed,
            };
            trail.ways.insert(node, way);
            if let Some(birth) = birth(run, node) {
                trail.births.push((node, birth));
            } else if run.library_callee(node).is_none() || is_bulk_copy(run, node) {
                pending.extend(run.operands(node).map(|(from, link)| {
                    let sums = sums + u32::from(link == Link::Computed);
                    Reverse((sums, passed + lines(from, node), from, node))
                }));
            }
        }
        trail
    }

    pub fn of_operands(run: &'a Dependences<'a>, start: Node) -> Self {
        Self::of(run, start, run.operands(start).map(|it| it.0).collect())
    }

    /// In the order in which they ran.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = Node> {
        self.ways.keys().copied()
    }

    pub fn contains(&self, node: Node) -> bool {
        self.ways.contains_key(&node)
    }

    pub fn born(&self, birth: Birth) -> impl Iterator<Item = Node> {
        let matching = self.births.iter().filter(move |it| it.1 == birth);
        matching.map(|it| it.0)
    }

    /// `node` and those that its value passes, up to the start.
    pub fn onward(&self, node: Node) -> impl Iterator<Item = Node> {
        let next = |node: &Node| Some(self.ways.get(node)?.next).filter(|&next| next != 0);
        std::iter::successors(Some(node), next)
    }

    /// How many lines the value of `node` passes on its way.
    pub fn distance(&self, node: Node) -> u32 {
        self.ways.get(&node).map_or(0, |way| way.lines)
    }

    /// The nodes whose values come from the input.
    pub fn tainted(&self) -> BTreeSet<Node> {
        self.made_from(self.born(Birth::Input).collect())
    }

    /// The nodes whose values come from an object's address.
    pub fn pointers(&self) -> BTreeSet<Node> {
        let is_address =
            |birth: Birth| matches!(birth, Birth::Heap | Birth::Global(_) | Birth::Local);
        let addresses = self.births.iter().filter(|(_, birth)| is_address(*birth));
        self.made_from(addresses.map(|(node, _)| *node).collect())
    }

    fn made_from(&self, mut tainted: BTreeSet<Node>) -> BTreeSet<Node> {
        for &node in self.ways.keys() {
            let mut operands = self.run.operands(node);
            if self
                .run
                .library_callee(node)
                .is_none_or(|_| is_bulk_copy(self.run, node))
                && operands.any(|(from, _)| tainted.contains(&from))
            {
                tainted.insert(node);
            }
        }
        tainted
    }

    /// `node`, then each call that its value is handed back through, or that the user wrote for it.
    pub fn landing(&self, node: Node) -> Vec<Node> {
        self.landing_before(node, Node::MAX)
    }

    /// As `landing`, following the value only until the node `end`.
    pub fn landing_before(&self, node: Node, end: Node) -> Vec<Node> {
        /// Optimised code hands a value through several frames without touching it.
        const MOST_SKIPPED: usize = 3;
        let run = self.run;
        let (mut calls, mut top) = (vec![node], node);
        for later in self.onward(node).take_while(|&later| later < end) {
            if run.call(later) == run.call(top) {
                continue;
            }
            let above: Vec<Node> = callers(run, top).take(MOST_SKIPPED).collect();
            match above.iter().position(|&it| run.call(it) == run.call(later)) {
                Some(last) => {
                    calls.extend(&above[..=last]);
                    top = above[last];
                }
                // It may yet come back from a function that it was lent to.
                None if callers(run, later).any(|it| run.call(it) == run.call(top)) => {}
                None => break,
            }
        }
        while !is_users(run, top) && run.call(top) != 0 {
            top = run.call(top);
            calls.push(top);
        }
        calls
    }
}

/// The calls under way at `node`, innermost first.
pub fn callers(run: &Dependences<'_>, node: Node) -> impl Iterator<Item = Node> {
    const DEEPEST: usize = 64;
    let caller = |&node: &Node| Some(run.call(node)).filter(|&call| call != 0);
    std::iter::successors(caller(&node), caller).take(DEEPEST)
}

/// Whether `node` is outside the system's headers.
pub fn is_users(run: &Dependences<'_>, node: Node) -> bool {
    !run.lines(node).is_empty()
}

/// Whether a branch asks which of two values is greater, as a check of bounds does.
pub fn is_ordering(instruction: &Instruction) -> bool {
    use ConditionCode as C;
    !matches!(instruction.condition_code(), C::None | C::e | C::ne)
}

pub fn is_load(instruction: &Instruction) -> bool {
    let reads = |operand| operand > 0 || !is_move(instruction.mnemonic());
    !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Call)
        && (0..instruction.op_count())
            .any(|operand| instruction.op_kind(operand) == OpKind::Memory && reads(operand))
}

pub fn immediate(instruction: &Instruction) -> Option<u64> {
    (0..instruction.op_count()).find_map(|operand| instruction.try_immediate(operand).ok())
}

/// The constant part of the address that `load` reads: the offset of a member.
pub fn field_of(run: &Dependences<'_>, load: Node) -> u64 {
    const PARKING_MOVES: usize = 3;
    let addends = run.edges(load).filter(|it| it.1 == Link::Addressed);
    let added = addends.filter_map(|(from, _)| {
        let instruction = run.instruction(from);
        match instruction.mnemonic() {
            Mnemonic::Add => immediate(&instruction),
            Mnemonic::Lea => Some(instruction.memory_displacement64()),
            // Unoptimised code parks an address on the stack while the sanitizer checks it.
            Mnemonic::Mov => {
                let copied = |&it: &Node| Some(run.operands(it).next()?.0);
                let mut chain = std::iter::successors(Some(from), copied)
                    .take(PARKING_MOVES)
                    .map(|it| run.instruction(it));
                let sum = chain.find(|it| it.mnemonic() != Mnemonic::Mov)?;
                immediate(&sum).filter(|_| sum.mnemonic() == Mnemonic::Add)
            }
            _ => None,
        }
    });
    added.fold(
        run.instruction(load).memory_displacement64(),
        u64::wrapping_add,
    )
}

/// The variable whose address `node` has built in.
pub fn named_global(run: &Dependences<'_>, node: Node) -> Option<Address> {
    let (instruction, at) = (run.instruction(node), run.address(node));
    let span = &run.program.modules()[at.module as usize].elf.span;
    let offset = match instruction.is_ip_rel_memory_operand() {
        true => instruction.ip_rel_memory_address(),
        false => (immediate(&instruction).into_iter())
            .chain([instruction.memory_displacement64()])
            .find(|address| span.start != 0 && span.contains(address))?,
    };
    Some(Address { offset, ..at })
}

fn is_move(mnemonic: Mnemonic) -> bool {
    use Mnemonic as M;
    matches!(
        mnemonic,
        M::Mov | M::Movq | M::Movd | M::Movups | M::Movaps | M::Movdqu | M::Movdqa
    )
}

/// Whether `node` stands for a stretch of memory that memcpy or the like has moved.
fn is_bulk_copy(run: &Dependences<'_>, node: Node) -> bool {
    let is_own_call =
        |(from, link)| link == Link::Addressed && run.address(from) == run.address(node);
    run.edges(node).any(is_own_call)
}

fn birth(run: &Dependences<'_>, node: Node) -> Option<Birth> {
    let instruction = run.instruction(node);
    if is_bulk_copy(run, node) {
        return None;
    }
    if let Some(name) = run.library_callee(node) {
        return Some(match name {
            _ if ALLOCATORS.contains(&name) => Birth::Heap,
            // Every `operator new`, also those that align or do not throw.
            _ if name.starts_with("Znwm") || name.starts_with("Znam") => Birth::Heap,
            "fread" | "read" | "ftell" | "ftello" | "lseek" => Birth::Length,
            _ => Birth::Input,
        });
    }
    if is_load(&instruction) {
        return birth_in_memory(run, node, &instruction);
    }
    if run.operands(node).next().is_some() {
        return None;
    }
    let global = named_global(run, node).map(Birth::Global);
    match instruction.mnemonic() {
        Mnemonic::Lea => global.or(Some(Birth::Local)),
        Mnemonic::Xor => Some(Birth::Zero),
        Mnemonic::Pxor | Mnemonic::Xorps | Mnemonic::Vpxor => Some(Birth::Cleared(node)),
        _ if immediate(&instruction) == Some(0) => Some(Birth::Zero),
        _ => global.filter(|_| instruction.op0_kind() == OpKind::Register),
    }
}

/// For a load of something that the user's code has not stored.
fn birth_in_memory(run: &Dependences<'_>, node: Node, load: &Instruction) -> Option<Birth> {
    // The graph lists an instruction's registers before its memory.
    let mut writer = run.operands(node).last().map(|it| it.0);
    while let Some(copy) = writer.filter(|&it| is_bulk_copy(run, it)) {
        writer = run.operands(copy).next().map(|it| it.0);
    }
    let Some(writer) = writer else {
        // Narrow values are mostly the input's, put there by fgets, mmap or a fuzzer's driver.
        let is_variable = load.memory_size().size() == 8 || load.is_ip_rel_memory_operand();
        return Some(match is_variable {
            true => Birth::Cleared(0),
            false => Birth::Input,
        });
    };
    match run.library_callee(writer) {
        Some("calloc" | "memset") => Some(Birth::Cleared(writer)),
        Some("fread" | "read") => Some(Birth::Input),
        _ if run.instruction(writer).is_string_instruction() => Some(Birth::Cleared(writer)),
        _ => None,
    }
}
