//! What an instruction or a library function accessed, and through which pointer.

use iced_x86::{FlowControl, OpKind, Register};

use super::Examiner;
use super::object::{PointerPath, is_address};
use super::terms::Term;
use crate::base::text::count;
use crate::diagnosis::value_slice::is_load;
use crate::failure::is_null;
use crate::program::Operands;
use crate::trace::Node;

/// A function that scans memory fails within this many bytes of its argument. Further off, it has
/// found the pointer elsewhere, as `vprintf` does.
const MAX_SCANNED_BYTES: u64 = 1 << 20;
/// An access starts at its argument, and so at or below where it was noticed. An argument above that
/// counts as this many times further away.
const ABOVE_FACTOR: u64 = 64;

/// The name of a library function that is called through a pointer.
const UNKNOWN_CALLEE: &str = "";

/// One access by an instruction or by a library function.
pub struct Target<'t> {
    pub node: Node,
    /// The address at which the access starts.
    pub address: u64,
    pub size: Option<u64>,
    pub is_write: Option<bool>,
    /// Whether the address is that of code to run.
    pub is_jump: bool,
    pub callee: Option<&'t str>,
    pub pointer: Option<String>,
    /// The argument that gives the size.
    pub length: Option<Term>,
    pub path: PointerPath,
}

impl Target<'_> {
    pub fn is_release(&self) -> bool {
        self.callee.is_some_and(is_release)
    }

    /// Returns the start of a sentence, such as "Writes 4 bytes" or "memcpy reads 9 bytes".
    pub fn action(&self) -> String {
        let size = self.size.map(|size| format!(" {}", count(size, "byte")));
        let size = size.unwrap_or_default();
        let callee = self.callee.map(|callee| match callee {
            UNKNOWN_CALLEE => "A function that is called through a pointer",
            named => named.trim_end_matches("_chk"),
        });
        match (callee, self.is_write) {
            _ if self.is_jump => "Calls code".to_owned(),
            _ if self.is_release() => "Frees memory".to_owned(),
            (Some(callee @ ("strcat" | "strncat")), Some(true)) => {
                format!("{callee} appends to the string")
            }
            (Some(callee), Some(true)) => format!("{callee} writes{size}"),
            (Some(callee), Some(false)) => format!("{callee} reads{size}"),
            (Some(callee), None) => format!("{callee} accesses memory"),
            (None, Some(true)) => format!("Writes{size}"),
            (None, _) => format!("Reads{size}"),
        }
    }
}

impl<'t> Examiner<'t> {
    /// Describes the access of `node`. `near` is an address that it is known to have touched.
    pub(super) fn target(&self, node: Node, near: Option<u64>) -> Option<Target<'t>> {
        let (trace, history) = (self.trace, self.history);
        if let Some(callee) = trace.library_callee(node) {
            return self.library_target(node, callee, near);
        }
        let instruction = trace.instruction(node);
        let recorded = history.accessed_bytes(history.first_node_of(node));
        let address = recorded.map(|bytes| bytes.start);
        let address = address.or_else(|| history.computed_address(node)).or(near);
        let flow = instruction.flow_control();
        let is_transfer = matches!(
            flow,
            FlowControl::IndirectCall | FlowControl::IndirectBranch
        );
        let has_loaded_target = address != near && address.is_some_and(is_address);
        if is_transfer && (instruction.op0_kind() == OpKind::Register || has_loaded_target) {
            return self.jump_target(node, near);
        }
        let address = address.filter(|_| instruction.has_memory_operand())?;
        // The instruction that sets up the frame pointer is no step in an address's history.
        let is_frame = |source: Node| {
            let maker = trace.instruction(source);
            (maker.op1_register() == Register::RSP || maker.is_stack_instruction())
                && trace.operands(source).next().is_none()
        };
        let registers = [instruction.memory_base(), instruction.memory_index()].into_iter();
        let sources = (registers.filter(|register| register.is_gpr()))
            .filter_map(|register| history.register_input(register, node).source)
            .filter(|&source| !is_frame(source));
        Some(Target {
            size: Some(instruction.memory_size().size() as u64).filter(|&size| size > 0),
            is_write: Some(!is_load(&instruction) && !is_transfer),
            is_jump: false,
            callee: None,
            pointer: trace.program.name_pointer(trace.address(node)),
            length: None,
            path: self.pointer_path(node, sources.collect(), address),
            node,
            address,
        })
    }

    /// Describes a call through a pointer, which failed either at once or inside a library.
    fn jump_target(&self, node: Node, near: Option<u64>) -> Option<Target<'t>> {
        let code = self.operand_term(node, 0);
        let address = code.number.map(|code| code.bits).or(near)?;
        if is_address(address) && Some(address) != near {
            return self.library_target(node, UNKNOWN_CALLEE, near);
        }
        Some(Target {
            size: None,
            is_write: None,
            is_jump: true,
            callee: None,
            pointer: code.name().map(str::to_owned),
            length: None,
            path: self.pointer_path(node, Vec::from_iter(code.source), address),
            node,
            address,
        })
    }

    /// Describes a library call by its pointer argument that is at fault.
    fn library_target(&self, node: Node, callee: &'t str, near: Option<u64>) -> Option<Target<'t>> {
        use Register::{R8, RCX, RDI, RDX, RSI};
        let call = self.history.first_node_of(node);
        // A call that has returned has shown what it wrote.
        let written = self
            .history
            .written_by_call(call)
            .filter(|_| near.is_none());
        let near = near.or(written.as_ref().map(|bytes| bytes.start));
        let arguments = [RDI, RSI, RDX, RCX, R8].map(|register| self.register_term(call, register));
        let argument = self.faulty_argument(call, callee, &arguments, near)?;
        let is_known = pointer_count(callee).is_some();
        let is_scanned = |&(start, _): &(u64, &Term)| {
            let is_far =
                |near: u64| is_address(near) && near.wrapping_sub(start) > MAX_SCANNED_BYTES;
            is_known || !near.is_some_and(is_far)
        };
        let (address, pointer) = Some(argument).filter(is_scanned).unzip();
        let address = address.or(near)?;
        let bits = |term: &Term| term.number.map(|number| number.bits);
        let length = match callee.trim_end_matches("_chk") {
            "read" | "write" | "pread" | "bcmp" => Some(&arguments[2]),
            "fread" | "fwrite" => arguments[1..3].iter().max_by_key(|term| bits(term)),
            name => (name.starts_with("mem") || name.starts_with("strn")).then_some(&arguments[2]),
        };
        let is_exact = ["memcpy", "memmove", "memset"].contains(&callee.trim_end_matches("_chk"));
        let is_first = bits(&arguments[0]) == Some(address);
        let sources = Vec::from_iter(pointer.and_then(|pointer| pointer.source));
        Some(Target {
            is_write: (written.as_ref().map(|_| true))
                .or(is_known.then_some(is_first && writes_first_argument(callee))),
            size: (written.map(|bytes| bytes.end - bytes.start))
                .or(length.filter(|_| is_exact).and_then(bits)),
            is_jump: false,
            callee: Some(callee),
            pointer: pointer.and_then(Term::name).map(str::to_owned),
            length: length.cloned(),
            path: self.pointer_path(call, sources, address),
            node,
            address,
        })
    }

    /// Returns the pointer argument that led to the address `near`, or else the first, with its value.
    fn faulty_argument<'a>(
        &self,
        call: Node,
        callee: &str,
        arguments: &'a [Term],
        near: Option<u64>,
    ) -> Option<(u64, &'a Term)> {
        let (count, passed) = (
            pointer_count(callee),
            Vec::from_iter(self.trace.operands(call)),
        );
        // Of a call through a pointer, the graph does not say which registers hold arguments.
        let is_passed = |term: &&Term| {
            count.is_some()
                || passed.len() <= 1
                || term.source.is_some_and(|source| passed.contains(&source))
        };
        let pointers = arguments
            .iter()
            .take(count.unwrap_or(usize::MAX))
            .filter(is_passed);
        let mut pointers = pointers.filter_map(|term| Some((term.number?.bits, term)));
        match near {
            None => pointers.next(),
            Some(near) if is_null(near) => pointers
                .filter(|&(value, term)| {
                    !is_address(value) && (count.is_some() || term.kind().is_pointer())
                })
                .min_by_key(|&(value, _)| !is_null(value)),
            Some(near) => pointers.min_by_key(|&(value, _)| {
                let factor = if value > near { ABOVE_FACTOR } else { 1 };
                value.abs_diff(near).saturating_mul(factor)
            }),
        }
    }
}

fn is_release(callee: &str) -> bool {
    matches!(callee, "free" | "delete" | "realloc")
}

/// Returns how many of a function's first arguments may be pointers, if that is known.
fn pointer_count(callee: &str) -> Option<usize> {
    let is_of = |families: &[&str]| families.iter().any(|family| callee.starts_with(family));
    match callee {
        _ if is_release(callee) || is_of(&["memset", "memchr", "strlen", "strchr", "ato"]) => {
            Some(1)
        }
        _ => is_of(&["mem", "str", "bcmp"]).then_some(2),
    }
}

fn writes_first_argument(callee: &str) -> bool {
    let parts = ["cpy", "cat", "memmove", "memset"];
    parts.iter().any(|part| callee.contains(part))
}
