//! Splits an address into the object that its pointer was made for, and what was added on the way.

use std::collections::HashMap;

use iced_x86::{Mnemonic, Register};

use super::Examiner;
use super::lineage::MAX_PATH_NODES;
use crate::diagnosis::value_slice::{is_bulk_copy, is_load};
use crate::failure::{Region, is_null};
use crate::trace::{Allocation, Node, Number, Trace};

/// A variable's address is taken within this many nodes of the start of a pointer's path.
const MAX_NODES_TO_VARIABLE: usize = 6;

/// An access this close to a variable cannot have come across a redzone from another.
const MAX_GAP_BYTES: i64 = 12;

/// The descent of a pointer.
#[derive(Default)]
pub struct PointerPath {
    /// The nodes that carried it, latest first.
    pub nodes: Vec<Node>,
    pub additions: Vec<Addition>,
    /// Whether the path was too long to follow to its start.
    pub is_cut_short: bool,
}

/// An amount that one execution added to a pointer.
#[derive(Clone, Copy)]
pub struct Addition {
    pub node: Node,
    pub bytes: i64,
    /// The pointer's value before that, if it is known.
    before: Option<u64>,
    /// The node that gave the amount, unless that is a constant.
    pub source: Option<Node>,
}

/// How much an instruction's additions have done to take a pointer out of its object. The fields
/// count in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Blame {
    is_enough: bool,
    latest_variable: Option<Node>,
    is_variable: bool,
    outwards: i128,
    node: Node,
}

/// How much one operand of a sum looks like its pointer. The fields count in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PointerLikeness {
    /// No index is as large as the addresses of the heap and the stack.
    is_high_address: bool,
    is_address: bool,
    is_null_pointer: bool,
    /// An index is usually widened or multiplied first.
    is_copied: bool,
    value: Option<u64>,
}

/// A block or a variable.
#[derive(Clone)]
pub struct Object {
    pub start: u64,
    pub size: u64,
    pub home: Home,
}

#[derive(Clone)]
pub enum Home {
    /// The call that allocated the block is 0 if the trace lacks it.
    Heap {
        allocated: Node,
        freed: Option<Node>,
    },
    /// A block that `call` took from the program's own allocator, with the size in this register.
    /// The allocator has `reserved` that many bytes for it.
    Pool {
        call: Node,
        size: Register,
        reserved: u64,
    },
    Variable {
        name: Option<String>,
        region: Option<Region>,
    },
}

impl Object {
    pub fn describe(&self) -> String {
        let size = self.size;
        // The article goes by how the number is read out.
        let digits = size.to_string();
        let is_eleven_or_eighteen = digits.len() % 3 == 2 && matches!(&digits[..2], "11" | "18");
        let article = if digits.starts_with('8') || is_eleven_or_eighteen {
            "an"
        } else {
            "a"
        };
        match &self.home {
            Home::Heap { .. } => format!("{article} {size}-byte heap block"),
            Home::Pool { .. } => {
                format!("{article} {size}-byte block of the program's own allocator")
            }
            Home::Variable { name, region } => {
                let region = match region {
                    Some(Region::Stack) => "local ",
                    Some(Region::Global) => "global ",
                    _ => "",
                };
                match name {
                    Some(name) => format!("the {size}-byte {region}variable `{name}`"),
                    None => format!("{article} {size}-byte {region}object"),
                }
            }
        }
    }

    pub fn name(&self) -> Option<String> {
        match &self.home {
            Home::Variable { name, .. } => name.clone(),
            _ => None,
        }
    }

    /// Returns whether an access lies outside. The padding of a pool's block counts as inside, since
    /// it may be a header that the caller asked for.
    pub fn is_overrun_by(&self, address: u64, size: u64) -> bool {
        let own_size = match self.home {
            Home::Pool { reserved, .. } => reserved,
            _ => self.size,
        };
        !Self {
            size: own_size,
            ..self.clone()
        }
        .holds(address, size)
    }

    pub fn holds(&self, address: u64, size: u64) -> bool {
        address >= self.start && (address - self.start).saturating_add(size) <= self.size
    }
}

/// Returns whether a number could be the address of an object.
pub fn is_address(value: u64) -> bool {
    (2 << 20..1 << 47).contains(&value)
}

impl PointerPath {
    /// Returns the additions of the instruction that has taken the pointer out of an object of
    /// `size` bytes, latest first. That is one which alone does so, or else the last whose amount
    /// varies, or else the largest.
    pub fn main_additions(&self, trace: &Trace, is_forward: bool, size: u64) -> Vec<Addition> {
        let mut by_instruction: HashMap<_, Vec<Addition>> = HashMap::new();
        for &addition in &self.additions {
            by_instruction
                .entry(trace.address(addition.node))
                .or_default()
                .push(addition);
        }
        let blame = |all: &Vec<Addition>| {
            let total: i128 = all.iter().map(|addition| i128::from(addition.bytes)).sum();
            let is_variable = all.len() > 1 || all[0].source.is_some();
            let (outwards, needed) = if is_forward {
                (total, size.max(1))
            } else {
                (-total, 1)
            };
            Blame {
                is_enough: is_variable && outwards >= needed.into(),
                latest_variable: (is_variable && outwards > 0).then_some(all[0].node),
                is_variable: is_variable && outwards >= 0,
                outwards,
                node: all[0].node,
            }
        };
        by_instruction
            .into_values()
            .max_by_key(blame)
            .unwrap_or_default()
    }
}

impl Examiner<'_> {
    /// Follows the pointer among `sources`, from which `user` made `address`.
    pub(super) fn pointer_path(&self, user: Node, sources: Vec<Node>, address: u64) -> PointerPath {
        let (trace, mut path) = (self.trace, PointerPath::default());
        let (mut node, mut sources, mut value) = (user, sources, address);
        let mut is_sum = true;
        while path.nodes.len() < MAX_PATH_NODES {
            let pointer = match is_sum {
                true => self.pick_pointer(&sources, value),
                false => sources.last().copied(),
            };
            let before = pointer.and_then(|pointer| self.history.result(pointer));
            if is_sum {
                let source = sources
                    .iter()
                    .copied()
                    .find(|&other| Some(other) != pointer);
                let bytes = match (before, source) {
                    // A displacement beside an index locates the array, in its frame or structure.
                    (Some(before), Some(_)) => value.wrapping_sub(before.bits).wrapping_sub(
                        trace.instruction(node).memory_displacement64()
                            * u64::from(trace.instruction(node).memory_index() != Register::None),
                    ) as i64,
                    (Some(before), None) => value.wrapping_sub(before.bits) as i64,
                    (None, Some(index)) if pointer.is_none() => self.scaled(node, index),
                    (None, _) => 0,
                };
                if bytes != 0 || source.is_some() {
                    path.additions.push(Addition {
                        node,
                        bytes,
                        source,
                        before: before.map(|before| before.bits),
                    });
                }
                value = before.map_or(value, |before| before.bits);
            }
            let Some(pointer) = pointer else { break };
            path.nodes.push(pointer);
            (node, sources) = (pointer, Vec::from_iter(trace.operands(pointer)));
            is_sum = trace.computes(node) && !is_bulk_copy(trace, node);
            let keeps_pointer = match trace.instruction(node).mnemonic() {
                Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea | Mnemonic::Inc | Mnemonic::Dec => {
                    true
                }
                _ => is_address(value) || trace.is_call(node) || value == 0,
            };
            if is_sum && !keeps_pointer {
                break;
            } else if self.is_library_result(node) {
                // A search returns a pointer into its first argument.
                let name = trace.library_callee(node).unwrap_or_default();
                if !(name.contains("chr") || name.ends_with("str") || name.ends_with("cpy"))
                    || value == 0
                {
                    break;
                }
                let first = self.history.register_input(Register::RDI, node).source;
                (sources, is_sum) = (Vec::from_iter(first), true);
            }
        }
        path.is_cut_short = path.nodes.len() == MAX_PATH_NODES || trace.is_truncated;
        self.cut_at_birth(&mut path.nodes);
        let first = path.nodes.last().copied().unwrap_or(user);
        path.additions.retain(|addition| addition.node >= first);
        path
    }

    /// Drops from a path what came before the pointer first pointed at `object`, such as the address
    /// of the stack frame that holds it.
    pub(super) fn start_path_at(&self, path: &mut PointerPath, object: &Object) {
        let is_inside = |address: u64| address == object.start || object.holds(address, 1);
        let points_inside = |&node: &Node| {
            self.history
                .result(node)
                .is_some_and(|number| is_inside(number.bits))
        };
        let first = path.nodes.iter().rposition(points_inside);
        let entry = first.map_or(Node::MAX, |first| path.nodes[first]);
        path.nodes
            .truncate(first.map_or(usize::MAX, |first| first + 1));
        // An index may be added to the frame's address before the variable's own offset is.
        let is_variable = matches!(object.home, Home::Variable { .. });
        path.additions.retain(|addition| {
            let is_from_inside = addition.node > entry || addition.before.is_some_and(is_inside);
            is_from_inside
                || addition.source.is_some()
                    && (is_variable || first.is_none() || addition.node == entry)
        });
    }

    /// Returns the operand that is the pointer in a sum that gave `value`, if one is.
    fn pick_pointer(&self, sources: &[Node], value: u64) -> Option<Node> {
        let number = |source: Node| {
            self.history
                .result(source)
                .filter(|number| number.width == 8 || number.bits == 0)
        };
        let likeness = |&source: &Node| {
            let bits = number(source).map(|number| number.bits);
            let is_copied = !self.trace.computes(source)
                && self.trace.instruction(source).mnemonic() != Mnemonic::Cdqe;
            PointerLikeness {
                is_high_address: bits.is_some_and(|bits| is_address(bits) && bits >> 40 != 0),
                is_address: bits.is_some_and(is_address) && !is_null(value),
                is_null_pointer: is_copied && number(source) == Some(Number::new(0, 8)),
                is_copied,
                value: bits,
            }
        };
        let best = match sources {
            [only] => Some(*only),
            _ => sources.iter().copied().max_by_key(likeness),
        }?;
        // An index alone is added to the address of the stack frame, or to a fixed one.
        let is_index =
            is_address(value) && number(best).is_none_or(|number| !is_address(number.bits));
        let is_unknown = self.history.result(best).is_none();
        (!is_index || is_unknown).then_some(best)
    }

    /// Returns the bytes that `index` adds to the memory operand of `node`.
    fn scaled(&self, node: Node, index: Node) -> i64 {
        let scale = self.trace.instruction(node).memory_index_scale();
        let value = self
            .history
            .result(index)
            .map_or(0, |number| number.bits as i64);
        value.wrapping_mul(scale.into())
    }

    /// Returns the object that the pointer of `path` was made for. `user` accesses `address`.
    pub(super) fn object_of(&self, path: &PointerPath, user: Node, address: u64) -> Option<Object> {
        let block = path.nodes.last().and_then(|&birth| {
            self.trace
                .block_allocated_by(self.history.first_node_of(birth))
        });
        let block = block.and_then(|block| self.heap_object(block, user));
        self.pool_block(path)
            .or(block)
            .or_else(|| self.variable(path, user, address))
    }

    /// Returns a block as it was at `moment`.
    pub(super) fn heap_object(&self, block: &Allocation, moment: Node) -> Option<Object> {
        let freed = block
            .freed
            .filter(|&freed| freed < self.history.first_node_of(moment));
        Some(Object {
            start: block.bytes.start,
            size: block.size()?,
            home: Home::Heap {
                allocated: block.allocated,
                freed,
            },
        })
    }

    /// Returns the variable whose address begins the path, as the debug information has it.
    fn variable(&self, path: &PointerPath, user: Node, address: u64) -> Option<Object> {
        let trace = self.trace;
        let earliest = &path.nodes[path.nodes.len().saturating_sub(MAX_NODES_TO_VARIABLE)..];
        let direct = (path.nodes.len() < MAX_NODES_TO_VARIABLE).then_some(user);
        earliest.iter().copied().chain(direct).find_map(|node| {
            let instruction = trace.instruction(node);
            let takes_address = instruction.mnemonic() == Mnemonic::Lea;
            // A load on the way reads the pointer from a variable, and is no part of its address.
            (takes_address
                || node == user && (is_load(&instruction) || self.history.is_store(node)))
            .then_some(())?;
            let (name, size, constant) = trace.program.variable_addressed(trace.address(node))?;
            let value = if node == user {
                address
            } else {
                self.history.result(node)?.bits
            };
            let is_index = |addition: &&Addition| {
                addition.node <= node
                    && addition.source.is_some()
                    && trace.same_line(addition.node, node)
            };
            let index = (path.additions.iter().filter(is_index))
                .fold(0, |sum: i64, addition| sum.wrapping_add(addition.bytes));
            let start = value.wrapping_add_signed(constant.wrapping_add(index).wrapping_neg());
            let region = Some(if self.history.is_static(start) {
                Region::Global
            } else {
                Region::Stack
            });
            let home = Home::Variable {
                name: Some(name),
                region,
            };
            Some(Object { start, size, home })
        })
    }

    /// Returns the object that the sanitizer names at the fault, unless the `pointer` with this
    /// `path` may have been made for another one.
    pub(super) fn reported_object(
        &self,
        path: &PointerPath,
        pointer: Option<&str>,
    ) -> Option<Object> {
        let (reported, kind) = (self.remarks.object.as_ref()?, &self.crash.kind);
        let start = self
            .trace
            .end
            .address?
            .wrapping_add_signed(reported.offset.wrapping_neg());
        let values = path
            .nodes
            .iter()
            .filter_map(|&node| self.history.result(node));
        let mut values = values.filter(|number| is_address(number.bits)).peekable();
        let is_named = pointer.is_some() && pointer == reported.name.as_deref();
        let reach = reported.size as i64 + MAX_GAP_BYTES;
        let is_short = |addition: &Addition| {
            addition.source.is_none() || addition.bytes.unsigned_abs() <= reach as u64
        };
        let is_adjacent_variable = (-MAX_GAP_BYTES..reach).contains(&reported.offset)
            && kind.region() != Some(Region::Heap)
            && path.additions.iter().all(is_short);
        let has_no_history = values.peek().is_none();
        let has_pointed_inside =
            values.any(|number| number.bits.wrapping_sub(start) <= reported.size);
        let is_own = is_named || is_adjacent_variable || has_no_history || has_pointed_inside;
        let home = match kind.region() {
            Some(Region::Heap) => Home::Heap {
                allocated: 0,
                freed: None,
            },
            region => Home::Variable {
                name: reported.name.clone(),
                region,
            },
        };
        is_own.then_some(Object {
            start,
            size: reported.size,
            home,
        })
    }
}
