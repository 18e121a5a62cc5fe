//! The backward slice of a value: all that it was copied or computed from, back to its origins.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use iced_x86::{ConditionCode, Instruction, Mnemonic, OpKind};

use crate::program::Address;
use crate::trace::{Link, Node, Trace};

/// A slice stops growing at this size. Longer chains are loop counters, whose start says little.
const MAX_NODES: usize = 20_000;

const ALLOCATORS: [&str; 9] = [
    "new",
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "strdup",
    "strndup",
    "memalign",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueOrigin {
    /// It is read from the input, or returned by a library function, which may have parsed it.
    Input,
    /// It is the input's length, or something else that only the system knows.
    Length,
    /// It is an allocator's result.
    Heap,
    /// It is the address of a global variable.
    Global(Address),
    /// It is the address of a local variable.
    Local,
    /// It is a zero that was written for this value alone.
    Zero,
    /// It is loaded from memory that this node cleared in bulk, or that was never written (node 0).
    Cleared(Node),
}

impl ValueOrigin {
    /// Returns whether the value is the address of an object.
    pub fn is_address(self) -> bool {
        matches!(self, Self::Heap | Self::Global(_) | Self::Local)
    }
}

/// A node's path to the slice's start: the next node on it, and how often it changes source line.
#[derive(Clone, Copy)]
struct PathToStart {
    next: Node,
    lines: u32,
}

/// The backward data-flow slice of one node's operands.
pub struct ValueSlice<'a> {
    trace: &'a Trace,
    paths: BTreeMap<Node, PathToStart>,
    /// The nodes at which the values begin. Those with the least arithmetic on the way come first.
    pub origins: Vec<(Node, ValueOrigin)>,
}

impl<'a> ValueSlice<'a> {
    /// Follows the `operands` of `start` by the paths of least arithmetic, then fewest lines.
    pub fn new(trace: &'a Trace, start: Node, operands: Vec<Node>) -> Self {
        let mut slice = Self {
            trace,
            paths: BTreeMap::from([(start, PathToStart { next: 0, lines: 0 })]),
            origins: Vec::new(),
        };
        let lines = |a, b| u32::from(!trace.same_line(a, b));
        let first = |node| Reverse((0, lines(node, start), node, start));
        let mut pending: BinaryHeap<_> = operands.into_iter().map(first).collect();
        while let Some(Reverse((computations, lines_crossed, node, next))) = pending.pop() {
            if slice.paths.contains_key(&node) || slice.paths.len() > MAX_NODES {
                continue;
            }
            let path = PathToStart {
                next,
                lines: lines_crossed,
            };
            slice.paths.insert(node, path);
            if let Some(origin) = origin(trace, node) {
                slice.origins.push((node, origin));
            } else if uses_operands(trace, node) {
                let operands = trace.edges(node).filter(|(_, link)| link.carries_value());
                pending.extend(operands.map(|(from, link)| {
                    let computations = computations + u32::from(link == Link::Computed);
                    Reverse((computations, lines_crossed + lines(from, node), from, node))
                }));
            }
        }
        slice
    }

    pub fn from_operands(trace: &'a Trace, start: Node) -> Self {
        Self::new(trace, start, trace.operands(start).collect())
    }

    /// Returns the nodes in the order in which they ran.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = Node> {
        self.paths.keys().copied()
    }

    pub fn contains(&self, node: Node) -> bool {
        self.paths.contains_key(&node)
    }

    pub fn originating(&self, origin: ValueOrigin) -> impl Iterator<Item = Node> {
        let origins = self.origins.iter();
        origins.filter_map(move |&(node, other)| (other == origin).then_some(node))
    }

    /// Returns `node` and the nodes through which its value flows, up to the slice's start.
    pub fn path_from(&self, node: Node) -> impl Iterator<Item = Node> {
        let next = |node: &Node| Some(self.paths.get(node)?.next).filter(|&next| next != 0);
        std::iter::successors(Some(node), next)
    }

    /// Returns how many changes of source line lie between `node` and the slice's start.
    pub fn distance(&self, node: Node) -> u32 {
        self.paths.get(&node).map_or(0, |path| path.lines)
    }

    /// Returns the nodes whose values come from the input.
    pub fn tainted(&self) -> BTreeSet<Node> {
        self.made_from(self.originating(ValueOrigin::Input).collect())
    }

    /// Returns the nodes whose values come from an object's address.
    pub fn pointers(&self) -> BTreeSet<Node> {
        let addresses = (self.origins.iter()).filter(|(_, origin)| origin.is_address());
        self.made_from(addresses.map(|(node, _)| *node).collect())
    }

    fn made_from(&self, mut tainted: BTreeSet<Node>) -> BTreeSet<Node> {
        for &node in self.paths.keys() {
            let mut operands = self.trace.operands(node);
            if uses_operands(self.trace, node) && operands.any(|from| tainted.contains(&from)) {
                tainted.insert(node);
            }
        }
        tainted
    }

    /// Returns `node`, then each call that returns its value, going on until one is in the user's
    /// code.
    pub fn return_path(&self, node: Node) -> Vec<Node> {
        self.return_path_before(node, Node::MAX)
    }

    /// Does the same as [`Self::return_path`], but follows the value only until the node `end`.
    pub fn return_path_before(&self, node: Node, end: Node) -> Vec<Node> {
        /// Optimised code hands a value through several frames without touching it.
        const MAX_SKIPPED: usize = 3;
        let trace = self.trace;
        let (mut calls, mut top) = (vec![node], node);
        for later in self.path_from(node).take_while(|&later| later < end) {
            if trace.frame(later) == trace.frame(top) {
                continue;
            }
            let above: Vec<Node> = callers(trace, top).take(MAX_SKIPPED).collect();
            let is_beside_later = |&call: &Node| trace.frame(call) == trace.frame(later);
            match above.iter().position(is_beside_later) {
                Some(last) => {
                    calls.extend(&above[..=last]);
                    top = above[last];
                }
                // It may yet come back from a function that it was lines_crossed to.
                None if callers(trace, later).any(|call| trace.frame(call) == trace.frame(top)) => {
                }
                None => break,
            }
        }
        while !is_user_code(trace, top) && trace.frame(top) != 0 {
            top = trace.frame(top);
            calls.push(top);
        }
        calls
    }
}

/// Returns the calls that were under way at `node`, innermost first, up to a limit.
pub fn callers(trace: &Trace, node: Node) -> impl Iterator<Item = Node> {
    const DEEPEST: usize = 64;
    trace.callers(node).take(DEEPEST)
}

/// Returns `node`, then its [`callers`].
pub fn call_stack(trace: &Trace, node: Node) -> impl Iterator<Item = Node> {
    std::iter::once(node).chain(callers(trace, node))
}

/// Returns whether `node` has a source line outside the system's headers.
pub fn is_user_code(trace: &Trace, node: Node) -> bool {
    !trace.lines(node).is_empty()
}

/// Returns whether a branch asks which of two values is greater, as a check of bounds does.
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

/// Returns the constant part of the address that `load` reads: the offset of a member.
pub fn field_of(trace: &Trace, load: Node) -> u64 {
    const MAX_SPILL_MOVES: usize = 3;
    let addends = (trace.edges(load)).filter(|&(_, link)| link == Link::Addressed);
    let added = addends.filter_map(|(from, _)| {
        let instruction = trace.instruction(from);
        match instruction.mnemonic() {
            Mnemonic::Add => immediate(&instruction),
            Mnemonic::Lea => Some(instruction.memory_displacement64()),
            // Unoptimised code spills an address to the stack while the sanitizer checks it.
            Mnemonic::Mov => {
                let copied = |&node: &Node| trace.operands(node).next();
                let mut chain = std::iter::successors(Some(from), copied)
                    .take(MAX_SPILL_MOVES)
                    .map(|node| trace.instruction(node));
                let sum = chain.find(|instruction| instruction.mnemonic() != Mnemonic::Mov)?;
                immediate(&sum).filter(|_| sum.mnemonic() == Mnemonic::Add)
            }
            _ => None,
        }
    });
    let displacement = trace.instruction(load).memory_displacement64();
    added.fold(displacement, u64::wrapping_add)
}

/// Returns the global variable that `node` addresses, RIP-relative or, without PIE, absolutely.
pub fn named_global(trace: &Trace, node: Node) -> Option<Address> {
    let (instruction, at) = (trace.instruction(node), trace.address(node));
    let span = &trace.program.modules()[at.module as usize].elf.span;
    let offset = match instruction.is_ip_rel_memory_operand() {
        true => instruction.ip_rel_memory_address(),
        false => (immediate(&instruction).into_iter())
            .chain([instruction.memory_displacement64()])
            .find(|address| span.start != 0 && span.contains(address))?,
    };
    Some(Address { offset, ..at })
}

fn is_move(mnemonic: Mnemonic) -> bool {
    use Mnemonic::{Mov, Movaps, Movd, Movdqa, Movdqu, Movq, Movups};
    [Mov, Movq, Movd, Movups, Movaps, Movdqu, Movdqa].contains(&mnemonic)
}

/// Returns whether `node` stands for a stretch of memory that memcpy or the like has moved.
pub fn is_bulk_copy(trace: &Trace, node: Node) -> bool {
    let is_own_call =
        |(from, link)| link == Link::Addressed && trace.address(from) == trace.address(node);
    trace.edges(node).any(is_own_call)
}

/// Returns whether the value of `node` is made from its operands. A library's result may not be.
fn uses_operands(trace: &Trace, node: Node) -> bool {
    trace.library_callee(node).is_none() || is_bulk_copy(trace, node)
}

/// Returns the origin of the value of `node`, if the value begins there.
fn origin(trace: &Trace, node: Node) -> Option<ValueOrigin> {
    let instruction = trace.instruction(node);
    if is_bulk_copy(trace, node) {
        return None;
    }
    if let Some(name) = trace.library_callee(node) {
        return Some(match name {
            _ if ALLOCATORS.contains(&name) => ValueOrigin::Heap,
            "fread" | "read" | "ftell" | "ftello" | "lseek" => ValueOrigin::Length,
            _ => ValueOrigin::Input,
        });
    }
    if is_load(&instruction) {
        return origin_in_memory(trace, node, &instruction);
    }
    if trace.operands(node).next().is_some() {
        return None;
    }
    let global = named_global(trace, node).map(ValueOrigin::Global);
    match instruction.mnemonic() {
        Mnemonic::Lea => global.or(Some(ValueOrigin::Local)),
        Mnemonic::Xor => Some(ValueOrigin::Zero),
        Mnemonic::Pxor | Mnemonic::Xorps | Mnemonic::Vpxor => Some(ValueOrigin::Cleared(node)),
        _ if immediate(&instruction) == Some(0) => Some(ValueOrigin::Zero),
        _ => global.filter(|_| instruction.op0_kind() == OpKind::Register),
    }
}

/// Returns the origin of what a load reads, if the user's code has not stored it.
fn origin_in_memory(trace: &Trace, node: Node, load: &Instruction) -> Option<ValueOrigin> {
    // The graph lists an instruction's registers before its memory.
    let mut writer = trace.operands(node).last();
    while let Some(copy) = writer.filter(|&writer| is_bulk_copy(trace, writer)) {
        writer = trace.operands(copy).next();
    }
    let Some(writer) = writer else {
        // An untraced narrow value is mostly input, from fgets, mmap or a fuzzer's driver.
        let is_variable = load.memory_size().size() == 8 || load.is_ip_rel_memory_operand();
        return Some(match is_variable {
            true => ValueOrigin::Cleared(0),
            false => ValueOrigin::Input,
        });
    };
    let is_string_instruction = trace.instruction(writer).is_string_instruction();
    match trace.library_callee(writer) {
        Some("calloc" | "memset") => Some(ValueOrigin::Cleared(writer)),
        Some("fread" | "read") => Some(ValueOrigin::Input),
        _ => is_string_instruction.then_some(ValueOrigin::Cleared(writer)),
    }
}
