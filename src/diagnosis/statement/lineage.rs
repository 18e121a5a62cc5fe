//! The main line of a value's descent: one path of copies and computations from its use back to
//! its birth. Where a computation has several operands, the path takes the one that leads to a
//! distorted number, or else one that is made from the input, or else the largest.

use iced_x86::{Mnemonic, Register};

use super::Examiner;
use super::arithmetic::{Distortion, distortion};
use super::terms::Term;
use crate::diagnosis::value_slice::{ValueSlice, callers, is_bulk_copy, is_load};
use crate::trace::{Link, Node};

/// A number that was distorted more lines than this before its use is seldom why that failed.
const MAX_LINES_TO_DISTORTION: u32 = 8;
const MAX_NODES_RECOMPUTED: usize = 2000;
/// A value is followed through this many nodes, most of which are the rounds of some loop.
pub const MAX_PATH_NODES: usize = 300_000;
/// A call that runs no more nodes than this is one of a mere helper.
const MAX_HELPER_NODES: usize = 400;

pub struct Lineage {
    /// The nodes that carried the value, latest first.
    pub nodes: Vec<Node>,
    pub distortion: Option<(Node, Distortion)>,
}

/// How a value began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Birth {
    Input,
    Constant,
    /// It is the result of this library call, or was written by it.
    Library(Node),
    /// It is loaded from memory that this node filled with zeros.
    Cleared(Node),
    /// It is loaded from a block that nothing has written since this call allocated it.
    UnsetInBlock(Node),
    /// It is loaded from a local variable that its function has not written.
    UnsetLocal,
    /// It is loaded from a global variable that nothing has written.
    Initial,
    /// It is a zero in other memory, which the program's code has never written.
    NeverWritten,
    Unknown,
}

impl Examiner<'_> {
    pub(super) fn lineage(&self, term: &Term) -> Lineage {
        let own_load = term.is_in_memory.then_some(term.user);
        let slice = ValueSlice::new(self.trace, term.user, Vec::from_iter(term.source));
        let distortion = self.find_distortion(&slice, term.user);
        let mut nodes = Vec::from_iter(own_load);
        nodes.extend(distortion.map_or_else(
            || Vec::from_iter(term.source),
            |(node, _)| path_to(&slice, node),
        ));
        let start = nodes
            .last()
            .and_then(|&last| self.main_operand(last))
            .filter(|_| term.source.is_some());
        nodes.extend(
            std::iter::successors(start, |&node| self.main_operand(node)).take(MAX_PATH_NODES),
        );
        self.cut_at_birth(&mut nodes);
        Lineage { nodes, distortion }
    }

    fn main_operand(&self, node: Node) -> Option<Node> {
        if self.is_library_result(node) || self.history.reads_input(node) {
            return None;
        }
        let weight = |&operand: &Node| {
            let size = self
                .history
                .result(operand)
                .map(|number| number.signed().unsigned_abs());
            (self.is_tainted(operand), size, operand)
        };
        match self.trace.computes(node) {
            true => self.trace.operands(node).max_by_key(weight),
            false => self
                .trace
                .operands(node)
                .max_by_key(|&operand| (self.is_tainted(operand), operand)),
        }
    }

    /// Returns whether the value of `node` is copied or computed from the input.
    pub(super) fn is_tainted(&self, node: Node) -> bool {
        self.tainted.get_or_init(|| self.history.tainted_nodes())[node as usize]
    }

    fn find_distortion(&self, slice: &ValueSlice<'_>, start: Node) -> Option<(Node, Distortion)> {
        // After a mask, a shift to the right or a division, wrapping is meant, as in a hash.
        let is_discarding = |node: Node| {
            use Mnemonic::{And, Div, Idiv, Shr, Xor};
            node != start
                && matches!(
                    self.trace.instruction(node).mnemonic(),
                    And | Div | Idiv | Shr | Xor
                )
        };
        let is_near =
            |&node: &Node| node != start && slice.distance(node) <= MAX_LINES_TO_DISTORTION;
        let near = slice
            .nodes()
            .rev()
            .filter(is_near)
            .take(MAX_NODES_RECOMPUTED);
        let distorted = near.filter_map(|node| Some((node, distortion(self.history, node)?)));
        let unmeant = distorted.filter(|&(node, _)| !slice.path_from(node).any(is_discarding));
        unmeant.min_by_key(|&(node, _)| slice.distance(node))
    }

    pub(super) fn is_library_result(&self, node: Node) -> bool {
        self.trace.library_callee(node).is_some() && !is_bulk_copy(self.trace, node)
    }

    /// Ends a path at the first load whose value is not that of the node before it.
    pub(super) fn cut_at_birth(&self, nodes: &mut Vec<Node>) {
        let trace = self.trace;
        let is_birth = |pair: &[Node]| {
            let (load, writer) = (pair[0], pair[1]);
            let is_fill = self.is_library_result(writer)
                || trace.instruction(writer).is_string_instruction()
                    && !is_bulk_copy(trace, writer);
            self.history.reads_input(load)
                || (is_load(&trace.instruction(load)) || is_bulk_copy(trace, load))
                    && is_fill
                    && self.has_filled(writer, load)
                || self.history.has_unseen_writer(load)
        };
        if let Some(last) = nodes.windows(2).position(is_birth) {
            nodes.truncate(last + 1);
        }
    }

    /// Returns whether `call` wrote the memory that `load` reads, as opposed to returning the value
    /// that was then spilled there.
    fn has_filled(&self, call: Node, load: Node) -> bool {
        let values = self.history.result(call).zip(self.history.result(load));
        is_bulk_copy(self.trace, load)
            || values.is_none_or(|(returned, loaded)| returned.bits != loaded.bits)
    }

    /// Returns how the value began that `node`, the last of a lineage, has.
    pub(super) fn birth(&self, node: Node) -> Birth {
        let (trace, instruction) = (self.trace, self.trace.instruction(node));
        // A search or a comparison says something about the input, and does not return a part of it.
        let is_search = |name: &str| {
            name.starts_with("mem") || name.starts_with("str") && !name.starts_with("strto")
        };
        let is_verdict =
            self.is_library_result(node) && trace.library_callee(node).is_some_and(is_search);
        if self.history.reads_input(node) && !is_verdict {
            return Birth::Input;
        } else if self.is_library_result(node) {
            return Birth::Library(node);
        } else if is_bulk_copy(trace, node) {
            return trace
                .operands(node)
                .next()
                .map_or(Birth::Unknown, |writer| self.written_by(writer));
        } else if !is_load(&instruction) {
            let is_constant = trace.operands(node).next().is_none()
                && instruction.mnemonic() != Mnemonic::Lea
                && (instruction.try_immediate(1).is_ok()
                    || self
                        .history
                        .result(node)
                        .is_some_and(|number| number.bits == 0)
                        && instruction.op_count() >= 2
                        && instruction.op0_register() == instruction.op1_register());
            return if is_constant {
                Birth::Constant
            } else {
                Birth::Unknown
            };
        }
        let Some(bytes) = self.history.accessed_bytes(node) else {
            return Birth::Unknown;
        };
        if self.history.constant(&bytes).is_some()
            && trace.instruction(node).is_ip_rel_memory_operand()
        {
            return Birth::Unknown;
        }
        // A zero does not show whether a function that is not modelled has written it.
        let is_zero = self
            .history
            .result(node)
            .is_some_and(|number| number.bits == 0);
        let writer = match trace.operands(node).last() {
            None if is_zero => None,
            _ => self.history.last_writer(bytes.clone(), node),
        };
        let frame_start = self.history.frame_start(bytes.start, node);
        match (writer, frame_start) {
            (_, Some(start))
                if self
                    .history
                    .last_writer(bytes.clone(), node)
                    .is_none_or(|writer| writer < start) =>
            {
                Birth::UnsetLocal
            }
            (Some(writer), _) => self.written_by(writer),
            (None, _)
                if !trace.is_truncated
                    && self.history.is_static(bytes.start)
                    && self.history.last_writer(bytes.clone(), node).is_none() =>
            {
                Birth::Initial
            }
            (None, _) if !trace.is_truncated && is_zero && bytes.end - bytes.start == 8 => {
                Birth::NeverWritten
            }
            (None, _) => Birth::Unknown,
        }
    }

    fn written_by(&self, writer: Node) -> Birth {
        match self.trace.library_callee(writer) {
            Some("malloc" | "new" | "realloc") => Birth::UnsetInBlock(writer),
            _ if self.history.fills_with_zeros(writer) => Birth::Cleared(writer),
            Some(_) => Birth::Library(writer),
            None => Birth::Unknown,
        }
    }

    /// Returns the calls by which a value is returned from its birth, the last of `nodes`, until it
    /// is stored in an object or used. They come innermost first.
    pub(super) fn returning_calls(&self, nodes: &[Node]) -> Vec<Node> {
        let (trace, mut calls) = (self.trace, Vec::new());
        let mut frame = nodes.last().map_or(0, |&birth| trace.frame(birth));
        for pair in nodes.windows(2).rev() {
            let (later, earlier) = (pair[0], pair[1]);
            if trace.stores(earlier) || is_bulk_copy(trace, earlier) {
                let is_returned =
                    trace.frame(earlier) == frame && self.is_output_parameter(earlier);
                calls.extend(is_returned.then_some(frame));
                break;
            }
            if trace.frame(later) < frame {
                let finished =
                    callers(trace, earlier).take_while(|&call| call > trace.frame(later));
                let finished = Vec::from_iter(finished.filter(|&call| call <= frame));
                if finished
                    .last()
                    .is_none_or(|&call| trace.frame(call) != trace.frame(later))
                {
                    break;
                }
                calls.extend(finished);
                frame = trace.frame(later);
            }
        }
        calls
    }

    /// Returns whether `store` writes where an argument of its helper function points. Setting the
    /// first member of an object looks the same in machine code, but is no such result.
    fn is_output_parameter(&self, store: Node) -> bool {
        if self
            .name_of(store)
            .is_some_and(|named| named.expression.contains("->"))
        {
            return false;
        }
        let (trace, frame) = (self.trace, self.trace.frame(store));
        let pointer = trace
            .edges(store)
            .find(|&(_, link)| link == Link::Addressed);
        let is_whole = trace.instruction(store).memory_displacement64() == 0;
        pointer.is_some_and(|(pointer, _)| self.copied_from(pointer) < frame)
            && is_whole
            && self.is_helper_call(frame)
    }

    /// Returns the node that made or fetched the value of which `node` has a plain copy.
    pub(super) fn copied_from(&self, node: Node) -> Node {
        const MAX_COPIES: usize = 64;
        let trace = self.trace;
        let source = |&node: &Node| {
            let is_passed_on =
                !trace.computes(node) && !trace.fetches(node) && !self.is_library_result(node);
            trace.operands(node).last().filter(|_| is_passed_on)
        };
        std::iter::successors(Some(node), source)
            .take(MAX_COPIES)
            .last()
            .unwrap_or(node)
    }

    /// Returns whether `call` has returned after running only a few instructions.
    pub(super) fn is_helper_call(&self, call: Node) -> bool {
        let mut following = (call + 1..self.history.end()).take(MAX_HELPER_NODES);
        call != 0 && following.any(|node| self.trace.frame(node) < call)
    }

    /// Returns a call such as that of `malloc` or `free`, or else that of the outermost wrapper
    /// around it. A wrapper is a helper that gets the `argument` from its own caller.
    pub(super) fn outside_wrappers(&self, call: Node, argument: Register) -> Node {
        let trace = self.trace;
        let source = self.history.register_input(argument, call).source;
        let passes_on = |&node: &Node| self.main_operand(node).filter(|_| !trace.fetches(node));
        let makers = std::iter::successors(source, passes_on).take(MAX_HELPER_NODES);
        let maker = makers.last().unwrap_or(call);
        let is_wrapper = |&caller: &Node| {
            maker < caller
                && (self.is_helper_call(caller)
                    || call == self.trace.end.node && call - caller < 32)
        };
        callers(trace, call)
            .take_while(is_wrapper)
            .last()
            .unwrap_or(call)
    }

    /// Returns the call that allocated a block, outside any wrappers.
    pub(super) fn allocation_site(&self, call: Node) -> Node {
        let size = match self.trace.library_callee(call) {
            Some("realloc" | "aligned_alloc" | "memalign") => Register::RSI,
            Some("posix_memalign" | "memset") => Register::RDX,
            Some("calloc")
                if self
                    .history
                    .register_input(Register::RDI, call)
                    .number
                    .is_some_and(|count| count.bits == 1) =>
            {
                Register::RSI
            }
            Some(_) => Register::RDI,
            None => return call,
        };
        self.outside_wrappers(call, size)
    }
}

/// Returns the path from the slice's start, which it leaves out, back to `node`.
fn path_to(slice: &ValueSlice<'_>, node: Node) -> Vec<Node> {
    let mut path = Vec::from_iter(slice.path_from(node));
    path.pop();
    path.reverse();
    path
}
