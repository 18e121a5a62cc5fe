//! The diagnosis of a bad access to memory: outside its object, after a free, or through a pointer
//! that is null or leads nowhere.

use iced_x86::{FlowControl, OpKind, Register};

use super::lineage::Birth;
use super::object::{Addition, Home, Object, PointerPath, is_address};
use super::terms::Term;
use super::{Access, DiagnosisKind, Event, Examiner, Operand, Role, Share};
use crate::base::text::count;
use crate::diagnosis::value_slice::{ValueSlice, callers, is_bulk_copy, is_load};
use crate::failure::{FailureKind, is_null};
use crate::program::{Operands, ValueKind};
use crate::trace::{Node, ValueSource};

/// This many of the latest stores that a failure's values went through are checked for an overrun.
const MAX_STORES_CHECKED: usize = 24;

/// One access by an instruction or by a library function.
struct Target<'t> {
    node: Node,
    /// The address at which the access starts.
    address: u64,
    size: Option<u64>,
    is_write: Option<bool>,
    /// Whether the address is that of code to run.
    is_jump: bool,
    callee: Option<&'t str>,
    pointer: Option<String>,
    /// The argument that gives the size.
    length: Option<Term>,
    path: PointerPath,
}

impl<'t> Examiner<'t> {
    /// Examines the access at which the program failed.
    pub(super) fn fault(&mut self) -> Option<DiagnosisKind> {
        let end = &self.trace.end;
        let mut target = self.target(end.node, end.address)?;
        target.is_write = self.remarks.is_write.or(target.is_write);
        target.size = self.remarks.access_size.or(target.size);
        let own = self.object_of(&target.path, end.node, target.address);
        let at_fault = end
            .block
            .as_ref()
            .and_then(|block| self.heap_object(block, end.node));
        let reported = self.reported_object(&target.path, target.pointer.as_deref());
        let size = target.size.unwrap_or(1);
        let object = match own {
            Some(
                own @ Object {
                    home: Home::Heap { .. },
                    ..
                },
            ) => at_fault
                .filter(|block| block.start == own.start)
                .or(Some(own)),
            Some(own) if own.is_overrun_by(target.address, size) => Some(own),
            Some(
                own @ Object {
                    home: Home::Variable { .. },
                    ..
                },
            ) if reported.is_none() => Some(own),
            _ => at_fault.or(reported),
        };
        Some(self.describe_access(target, object))
    }

    /// Examines an access before the crash that nothing noticed, if the run has one: the first bad
    /// use of a heap block, or a write outside its object that changed what the failure depends on.
    pub(super) fn earlier_damage(&mut self) -> Option<DiagnosisKind> {
        let (trace, end) = (self.trace, &self.trace.end);
        let is_earlier = |(node, _): &&(Node, _)| trace.address(*node) != trace.address(end.node);
        let first_bad =
            end.first_bad_access
                .as_ref()
                .filter(is_earlier)
                .and_then(|(node, block)| {
                    // The node that marks an instruction's bad access comes just before its execution.
                    let node = if trace.is_call(*node) {
                        *node
                    } else {
                        node + 1
                    };
                    Some((
                        self.target(node, Some(block.bytes.start))?,
                        self.heap_object(block, node)?,
                    ))
                });
        let (target, object) = first_bad.or_else(|| self.stray_write())?;
        let kind = self.describe_access(target, Some(object));
        let text = format!(
            "Nothing notices that. The program fails later{}.",
            self.at(end.node)
        );
        let noticed = self.fact(None, Event::Noticed, end.node, text);
        self.facts.insert(1, noticed);
        Some(kind)
    }

    /// Returns a write outside its object from which the failure has one of its values.
    fn stray_write(&self) -> Option<(Target<'t>, Object)> {
        let (trace, end) = (self.trace, &self.trace.end);
        let start = end
            .failed_test
            .unwrap_or_else(|| self.history.first_node_of(end.node));
        let used = trace
            .operands(start)
            .chain(trace.operands(end.node).filter(|&node| node < start));
        let slice = ValueSlice::new(trace, start, used.collect());
        let is_write = |&node: &Node| {
            trace.stores(node)
                || is_bulk_copy(trace, node)
                || trace
                    .library_callee(node)
                    .is_some_and(writes_first_argument)
        };
        let origins = slice
            .origins
            .iter()
            .flat_map(|&(load, _)| trace.operands(load));
        let mut writes = Vec::from_iter(
            slice
                .nodes()
                .chain(origins)
                .filter(|&node| node < start)
                .filter(is_write),
        );
        writes.sort_unstable_by_key(|&node| std::cmp::Reverse(node));
        writes.dedup_by_key(|node| trace.address(*node));
        let smash = end.smash.map(|smash| smash.writer);
        (smash.into_iter().chain(writes).take(MAX_STORES_CHECKED)).find_map(|write| {
            let target = self.target(write, None)?;
            let object = self.object_of(&target.path, write, target.address)?;
            let is_inside = !object.is_overrun_by(target.address, target.size?);
            let is_near =
                target.address.wrapping_sub(object.start) < object.size.saturating_add(4096);
            // The trace has checked every write to a heap block already.
            let is_tracked = matches!(object.home, Home::Heap { .. });
            (!is_inside && is_near && !is_tracked).then_some((target, object))
        })
    }

    /// Describes the access of `node`. `near` is an address that it is known to have touched.
    fn target(&self, node: Node, near: Option<u64>) -> Option<Target<'t>> {
        if let Some(callee) = self.trace.library_callee(node) {
            return self.library_target(node, callee, near);
        }
        let (trace, instruction) = (self.trace, self.trace.instruction(node));
        let registers = [instruction.memory_base(), instruction.memory_index()];
        let inputs = registers.map(|register| {
            register
                .is_gpr()
                .then(|| self.history.register_input(register, node))
        });
        let computed = self.history.computed_address(node);
        let address = self
            .history
            .accessed_bytes(self.history.first_node_of(node))
            .map(|bytes| bytes.start);
        let address = address.or(computed).or(near);
        let is_transfer = matches!(
            instruction.flow_control(),
            FlowControl::IndirectCall | FlowControl::IndirectBranch
        );
        let is_jump = is_transfer
            && (instruction.op0_kind() == OpKind::Register
                || address != near && address.is_some_and(is_address));
        let code = is_jump
            .then(|| self.history.input(node, 0).number)
            .flatten();
        if code.is_some_and(|code| is_address(code.bits) && Some(code.bits) != near) {
            return self.library_target(node, "A function that is called through a pointer", near);
        }
        let (address, sources, pointer) = match is_jump {
            true => {
                let term = self.operand_term(node, 0);
                (
                    term.number?.bits,
                    Vec::from_iter(term.source),
                    term.name().map(str::to_owned),
                )
            }
            false => {
                instruction.has_memory_operand().then_some(())?;
                let is_frame = |source: &Node| {
                    trace.operands(*source).next().is_none()
                        && trace.instruction(*source).op1_register() == Register::RSP
                };
                let sources = inputs.iter().flatten().filter_map(|input| input.source);
                let sources = sources.filter(|source| {
                    !is_frame(source) && !trace.instruction(*source).is_stack_instruction()
                        || trace.operands(*source).next().is_some()
                });
                (
                    address?,
                    sources.collect(),
                    trace.program.name_pointer(trace.address(node)),
                )
            }
        };
        Some(Target {
            size: Some(instruction.memory_size().size() as u64)
                .filter(|&size| size > 0 && !is_jump),
            is_write: Some(!is_load(&instruction) && !is_transfer),
            callee: None,
            length: None,
            path: self.pointer_path(node, sources, address),
            node,
            address,
            is_jump,
            pointer,
        })
    }

    /// Describes a library call by its pointer argument that is at fault.
    fn library_target(&self, node: Node, callee: &'t str, near: Option<u64>) -> Option<Target<'t>> {
        use Register::{R8, RCX, RDI, RDX, RSI};
        let call = self.history.first_node_of(node);
        let passed = Vec::from_iter(self.trace.operands(call));
        let arguments = [RDI, RSI, RDX, RCX, R8].map(|register| self.register_term(call, register));
        let is_simple = ["mem", "str", "bcmp", "free", "delete", "realloc", "ato"]
            .iter()
            .any(|name| callee.starts_with(name));
        let pointers = match callee {
            "free" | "delete" | "realloc" | "memset" | "memchr" | "strlen" | "strchr" => {
                &arguments[..1]
            }
            _ if is_simple => &arguments[..2],
            _ => &arguments[..],
        };
        let is_passed = |term: &&Term| {
            is_simple
                || passed.len() <= 1
                || term.source.is_some_and(|source| passed.contains(&source))
        };
        let pointers = pointers
            .iter()
            .filter(is_passed)
            .filter_map(|term| Some((term.number?.bits, term)));
        let (address, pointer) = match near {
            None => pointers.into_iter().next()?,
            Some(near) if is_null(near) => {
                let is_pointer = |term: &Term| is_simple || term.kind().is_pointer();
                let mut invalid =
                    pointers.filter(|&(value, term)| !is_address(value) && is_pointer(term));
                invalid
                    .clone()
                    .find(|&(value, _)| is_null(value))
                    .or_else(|| invalid.next())?
            }
            // An access starts at its argument, and so at or below where it was noticed.
            Some(near) => pointers.min_by_key(|&(value, _)| {
                value
                    .abs_diff(near)
                    .saturating_mul(if value > near { 64 } else { 1 })
            })?,
        };
        // A function such as `vprintf` finds its pointers elsewhere than in its arguments.
        const MAX_SCANNED_BYTES: u64 = 1 << 20;
        let is_other = |near: u64| {
            !is_simple && is_address(near) && near.wrapping_sub(address) > MAX_SCANNED_BYTES
        };
        let unknown = Term {
            source: None,
            named: None,
            ..pointer.clone()
        };
        let (address, pointer) = near
            .filter(|&near| is_other(near))
            .map_or((address, pointer), |near| (near, &unknown));
        let length = match callee.trim_end_matches("_chk") {
            "snprintf" | "vsnprintf" | "fgets" => None,
            "read" | "write" | "pread" | "bcmp" => Some(&arguments[2]),
            "fread" | "fwrite" => {
                (arguments[1..3].iter()).max_by_key(|term| term.number.map(|number| number.bits))
            }
            name => (name.starts_with("mem") || name.starts_with("strn")).then_some(&arguments[2]),
        };
        let is_first = arguments[0]
            .number
            .is_some_and(|number| number.bits == address);
        let is_exact = ["memcpy", "memmove", "memset"]
            .iter()
            .any(|name| callee.starts_with(name));
        Some(Target {
            size: length
                .filter(|_| is_exact)
                .and_then(|length| Some(length.number?.bits)),
            is_write: is_simple.then_some(is_first && writes_first_argument(callee)),
            is_jump: false,
            callee: Some(callee),
            pointer: pointer.name().map(str::to_owned),
            length: length.cloned(),
            path: self.pointer_path(call, Vec::from_iter(pointer.source), address),
            node,
            address,
        })
    }

    fn describe_access(&mut self, mut target: Target<'_>, object: Option<Object>) -> DiagnosisKind {
        if let Some(object) = &object {
            self.start_path_at(&mut target.path, object);
        }
        let target = &target;
        let offset = object
            .as_ref()
            .map(|object| target.address.wrapping_sub(object.start) as i64);
        self.access = (!target.is_jump && !is_release(target.callee)).then(|| Access {
            is_write: target.is_write,
            size: target.size,
            offset,
            object_size: object.as_ref().map(|object| object.size),
            object_name: match &object {
                Some(Object {
                    home: Home::Variable { name, .. },
                    ..
                }) => name.clone(),
                _ => None,
            },
        });
        let Some((object, offset)) = object.zip(offset) else {
            return self.without_object(target);
        };
        let (action, at, name) = (action(target), self.at(target.node), object.describe());
        if let Home::Heap {
            allocated,
            freed: Some(freed),
        } = object.home
        {
            return self.after_free(target, &object, allocated, freed);
        }
        let beyond = self
            .trace
            .end
            .address
            .filter(|_| target.size.is_none() && target.node == self.trace.end.node);
        let is_outside = !object.holds(beyond.unwrap_or(target.address), target.size.unwrap_or(1));
        if !is_outside || is_release(target.callee) {
            let kind = &self.crash.kind;
            let text =
                format!("{action} at offset {offset} of {name}{at}, which fails with {kind}.");
            self.state(Event::Fault, target.node, text);
            if let Some(length) = &target.length {
                self.follow(Role::Length, length, target.node);
            }
            self.follow_pointer(target, None);
            return match kind {
                FailureKind::HeapUseAfterFree
                | FailureKind::StackUseAfterReturn
                | FailureKind::StackUseAfterScope => DiagnosisKind::UseAfterFree,
                FailureKind::ContainerOverflow | FailureKind::IntraObjectOverflow => {
                    DiagnosisKind::OutOfBounds
                }
                _ => DiagnosisKind::InvalidPointer,
            };
        }
        let side = match offset {
            ..0 => "before its start",
            _ if (offset as u64) < object.size => "running past its end",
            _ => "past its end",
        };
        let text = format!("{action} at offset {offset} of {name}, {side},{at}.");
        self.state(Event::Fault, target.node, text);
        self.follow_offset(target, offset, object.size);
        self.follow_size(&object);
        DiagnosisKind::OutOfBounds
    }

    /// Follows what has taken an access out of its object: a length, an index or a loop.
    fn follow_offset(&mut self, target: &Target<'_>, offset: i64, size: u64) {
        let end = self.history.first_node_of(target.node);
        self.involve_lineage(&target.path.nodes, end);
        let length = target
            .length
            .as_ref()
            .filter(|length| length.source.is_some());
        if let Some(length) = length {
            self.follow(Role::Length, length, end);
        }
        let additions = target.path.main_additions(self.trace, offset >= 0, size);
        let Some(&last) = additions.first() else {
            return;
        };
        let moved = Vec::from_iter(
            target
                .path
                .nodes
                .iter()
                .copied()
                .take_while(|&node| node >= additions[additions.len() - 1].node),
        );
        let total =
            (additions.iter()).fold(0, |sum: i64, addition| sum.wrapping_add(addition.bytes));
        if length.is_some() && total == 0 {
            return;
        }
        let is_single =
            additions.len() == 1 || last.bytes.unsigned_abs() > total.unsigned_abs() / 2;
        let test = match last.source.filter(|_| is_single) {
            Some(source) => {
                self.follow_into(Role::Index, &self.index_term(last, source), &moved, end)
            }
            None => self.follow_steps(target, &additions, &moved, total),
        };
        let is_counted = self
            .operands
            .last()
            .is_some_and(|index| index.facts.iter().any(|fact| fact.event == Event::Counted));
        // An index that is computed from a loop's counter has that loop's bound.
        let is_from_counter = || {
            let slice = ValueSlice::new(self.trace, last.node, Vec::from_iter(last.source));
            let near = Vec::from_iter(
                slice
                    .nodes()
                    .filter(|&node| node != last.node && slice.distance(node) <= 1),
            );
            self.loop_test(end)
                .is_some_and(|test| self.tests_of(&near, end).contains(&test))
        };
        if is_counted {
            self.follow_bound(test, end);
        } else if last.source.is_none() && self.is_in_loop_with(last.node, end) || is_from_counter()
        {
            self.follow_bound(None, end);
        }
    }

    /// Returns whether `node` ran in an earlier round of the loop that is around `access`.
    fn is_in_loop_with(&self, node: Node, access: Node) -> bool {
        let trace = self.trace;
        let is_earlier_round = |test: Node| {
            node < test
                && trace
                    .controllers(node)
                    .any(|branch| trace.address(branch) == trace.address(test))
        };
        self.loop_test(access).is_some_and(is_earlier_round)
    }

    /// Returns an index as the source has it, before it is widened and multiplied by a size.
    fn index_term(&self, addition: Addition, source: Node) -> Term {
        use iced_x86::Mnemonic::{Cdqe, Imul, Lea, Mov, Movsxd, Shl};
        let trace = self.trace;
        let unscaled = |&node: &Node| {
            let (instruction, mut operands) = (trace.instruction(node), trace.operands(node));
            let is_scaling = match instruction.mnemonic() {
                Lea => instruction.memory_displacement64() == 0,
                iced_x86::Mnemonic::Add => instruction.has_one_register_twice(),
                Cdqe | Shl | Imul | Mov | Movsxd => !is_load(&instruction),
                _ => false,
            };
            let only = operands
                .next()
                .filter(|_| operands.next().is_none() && is_scaling)?;
            trace.same_line(only, node).then_some(only)
        };
        let index = std::iter::successors(Some(source), unscaled)
            .last()
            .unwrap_or(source);
        Term {
            named: self.name_of(index),
            ..self.result_term(addition.node, index)
        }
    }

    /// Describes a pointer that constants or a loop have moved, and returns its last test.
    fn follow_steps(
        &mut self,
        target: &Target<'_>,
        additions: &[Addition],
        moved: &[Node],
        total: i64,
    ) -> Option<Node> {
        let (node, end) = (additions[0].node, self.history.first_node_of(target.node));
        let (at, bytes) = (self.at(node), count(total.unsigned_abs(), "byte"));
        let direction = if total < 0 { "back" } else { "on" };
        let (event, text) = match additions.len() {
            1 => (
                Event::Computed,
                format!("It is moved {direction} by a fixed {bytes}{at}."),
            ),
            times => (
                Event::Counted,
                format!("It is moved {direction} {times} times{at}, by {bytes} in all."),
            ),
        };
        let mut facts = vec![self.fact(Some(Role::Index), event, node, text)];
        let test = self.last_test(Role::Index, moved, &[], end, &mut facts);
        self.operands.push(Operand {
            role: Role::Pointer,
            name: target.pointer.clone(),
            value: self.pointer_value(target),
            input_bytes: Vec::new(),
            facts,
        });
        test
    }

    /// Follows what ends the loop of a counted index: the other side of its `test`, if it has one.
    fn follow_bound(&mut self, test: Option<Node>, end: Node) -> Option<()> {
        let comparison = self.comparison(test.or_else(|| self.loop_test(end))?)?;
        if test.is_none() {
            let condition = self.describe_comparison(&comparison)?;
            let text = format!(
                "The loop goes on{} after {condition}.",
                self.at(comparison.decision)
            );
            let fact = self.fact(Some(Role::Bound), Event::Tested, comparison.decision, text);
            self.operands.last_mut()?.facts.push(fact);
        }
        let is_steady = |term: &&Term| {
            let lineage = self.lineage(term);
            let mut computations = Vec::from_iter(
                lineage
                    .nodes
                    .iter()
                    .filter(|&&node| self.trace.computes(node))
                    .map(|&node| self.trace.address(node)),
            );
            let all = computations.len();
            computations.sort_unstable();
            computations.dedup();
            computations.len() == all
        };
        let variables = Vec::from_iter(
            comparison
                .terms
                .iter()
                .filter(|term| !term.is_constant() && !term.kind().is_pointer()),
        );
        // A loop that counts down has its bound at the start of the counter.
        let bound = variables
            .iter()
            .copied()
            .rfind(is_steady)
            .or(variables.first().copied().filter(|_| test.is_none()))?;
        self.follow(Role::Bound, &bound.clone(), comparison.setter);
        Some(())
    }

    fn follow_size(&mut self, object: &Object) -> Option<()> {
        let (call, register) = match object.home {
            Home::Heap {
                allocated: call @ 1..,
                ..
            } => (call, self.size_argument(call, object.size)),
            Home::Pool { call, size, .. } => (call, Some(size)),
            _ => return None,
        };
        let site = self.allocation_site(call);
        self.state(
            Event::Allocated,
            site,
            format!("The block is allocated{}.", self.at(site)),
        );
        let (trace, mut size) = (self.trace, self.register_term(call, register?));
        let nodes = self.lineage(&size).nodes;
        if site != call {
            // A wrapper's name for the size is the same for every block.
            let given = nodes.iter().copied().find(|&node| node < site);
            let is_whole = |&node: &Node| {
                self.history
                    .result(node)
                    .is_some_and(|number| number.bits == object.size)
            };
            size.named = given.filter(is_whole).and_then(|node| self.name_of(node));
        }
        let is_literal = nodes.last().is_some_and(|&birth| {
            trace.same_line(birth, site) && self.birth(birth) == Birth::Constant
        });
        if !is_literal
            || nodes
                .iter()
                .any(|&node| node < site && !trace.same_line(node, site))
        {
            self.follow(Role::Size, &size, call);
        }
        Some(())
    }

    /// Returns the register of the argument that decided on a block's size.
    fn size_argument(&self, call: Node, size: u64) -> Option<Register> {
        let value =
            |register: Register| Some(self.history.register_input(register, call).number?.bits);
        match self.trace.library_callee(call)? {
            "malloc" | "new" | "valloc" => Some(Register::RDI),
            "realloc" | "aligned_alloc" | "memalign" => Some(Register::RSI),
            "posix_memalign" => Some(Register::RDX),
            "calloc" => [Register::RSI, Register::RDI]
                .into_iter()
                .find(|&register| value(register) == Some(size)),
            _ => None,
        }
    }

    fn after_free(
        &mut self,
        target: &Target<'_>,
        object: &Object,
        allocated: Node,
        freed: Node,
    ) -> DiagnosisKind {
        let (at, name) = (self.at(target.node), object.describe());
        let offset = target.address.wrapping_sub(object.start) as i64;
        let (kind, text) = match is_release(target.callee) {
            true => (
                DiagnosisKind::DoubleFree,
                format!("Frees {name} for the second time{at}."),
            ),
            false => (
                DiagnosisKind::UseAfterFree,
                format!(
                    "{} at offset {offset} of {name} that has been freed,{at}.",
                    action(target)
                ),
            ),
        };
        self.state(Event::Fault, target.node, text);
        if kind == DiagnosisKind::DoubleFree {
            self.involve(
                Share::Leaves,
                self.outside_wrappers(target.node, Register::RDI),
            );
        }
        if allocated != 0 {
            let site = self.allocation_site(allocated);
            self.state(
                Event::Allocated,
                site,
                format!("The block is allocated{}.", self.at(site)),
            );
        }
        let site = self.outside_wrappers(freed, Register::RDI);
        let how = match self.trace.library_callee(freed) {
            Some("realloc") => "moved by realloc",
            _ => "freed",
        };
        self.state(Event::Freed, site, format!("It is {how}{}.", self.at(site)));
        let live = Vec::from_iter(callers(self.trace, target.node));
        let finished = callers(self.trace, site).take_while(|call| !live.contains(call));
        if let Some(release) = finished.last() {
            self.state(
                Event::Released,
                release,
                format!("That is within the call{}.", self.at(release)),
            );
        }
        self.follow_pointer(target, Some(freed));
        kind
    }

    /// Examines an access whose pointer leads to no known object.
    fn without_object(&mut self, target: &Target<'_>) -> DiagnosisKind {
        let birth = target
            .path
            .nodes
            .last()
            .and_then(|&birth| self.history.result(birth));
        let is_null = birth.map_or(is_null(target.address), |birth| birth.bits == 0);
        let (action, at) = (action(target), self.at(target.node));
        let text = match (is_null, target.address) {
            (true, 0) => format!("{action} through a NULL pointer{at}."),
            (true, offset) => format!(
                "{action} at offset {} from a NULL pointer,{at}.",
                offset as i64
            ),
            (false, address) => format!("{action} at the invalid address {address:#x},{at}."),
        };
        self.state(Event::Fault, target.node, text);
        let moved = birth.map_or(0, |birth| target.address.wrapping_sub(birth.bits) as i64);
        let is_moved_out = birth.is_some_and(|birth| is_address(birth.bits))
            && (moved != 0 || target.length.is_some());
        if is_moved_out && !target.is_jump {
            self.follow_offset(target, moved, u64::MAX);
            return DiagnosisKind::OutOfBounds;
        }
        let is_confused = self.follow_pointer(target, None);
        match (is_confused, is_null) {
            (true, _) => DiagnosisKind::TypeConfusion,
            (_, true) => DiagnosisKind::NullPointer,
            _ => DiagnosisKind::InvalidPointer,
        }
    }

    /// Adds the pointer as an operand. If its block was `freed`, its history says what kept it
    /// across that. Returns whether it was stored as a value of another type.
    fn follow_pointer(&mut self, target: &Target<'_>, freed: Option<Node>) -> bool {
        let (trace, role, mut nodes) = (self.trace, Role::Pointer, target.path.nodes.clone());
        let number = nodes.last().copied().filter(|&birth| self.is_number(birth));
        if let Some(number) = number {
            nodes.pop();
            nodes.extend(self.lineage(&self.result_term(target.node, number)).nodes);
        }
        let nodes = &nodes;
        let end = self.history.first_node_of(target.node);
        let name_of = |node: Node| self.name_of(node).map(|named| named.expression);
        let is_kept = |&node: &Node| freed.is_none_or(|freed| node < freed);
        let kept = nodes
            .iter()
            .copied()
            .filter(is_kept)
            .find(|&node| trace.stores(node) || freed.is_some() && trace.fetches(node));
        let kept =
            kept.filter(|&node| freed.is_some() || !trace.same_line(node, nodes[nodes.len() - 1]));
        let (kept, confusion) = (
            kept.map(|node| (node, name_of(node))),
            self.confusion(nodes, number),
        );
        let (mut facts, mut input_bytes) = (Vec::new(), Vec::new());
        let before = if freed.is_some() {
            ", before the free"
        } else {
            ""
        };
        match (&confusion, kept) {
            (Some((store, text)), _) => {
                facts.push(self.fact(Some(role), Event::Stored, *store, text.clone()))
            }
            (_, Some((store, name))) if trace.stores(store) => {
                let place = name.map_or(String::new(), |name| format!(" in `{name}`"));
                let stays = if freed.is_some() {
                    ", and stays there"
                } else {
                    ""
                };
                let text = format!("It is stored{place}{}{before}{stays}.", self.at(store));
                facts.push(self.fact(Some(role), Event::Stored, store, text));
            }
            (_, Some((load, name))) => {
                let name = name.map_or_else(|| "an object".to_owned(), |name| format!("`{name}`"));
                let text = format!("It is copied from {name}{}{before}.", self.at(load));
                facts.push(self.fact(Some(role), Event::Fetched, load, text));
                let bytes = self.history.accessed_bytes(load);
                let writer = bytes.and_then(|bytes| self.history.last_writer(bytes, end));
                if let Some(writer) = writer.filter(|&writer| writer > load && trace.stores(writer))
                {
                    let text = format!(
                        "The original is changed{}, and the copy is not.",
                        self.at(writer)
                    );
                    facts.push(self.fact(Some(role), Event::Outdated, writer, text));
                }
            }
            _ => {}
        }
        if freed.is_none() {
            if let Some(&birth) = nodes
                .last()
                .filter(|&&birth| self.history.reads_input(birth))
            {
                input_bytes = self.history.input_taint(&ValueSource::Node(birth)).offsets;
            }
            facts.extend(self.origin(role, end, nodes, &input_bytes));
            self.last_test(role, nodes, &[], end, &mut facts);
        }
        self.involve_lineage(nodes, end);
        if !facts.is_empty() || target.pointer.is_some() {
            let (name, value) = (target.pointer.clone(), self.pointer_value(target));
            self.operands.push(Operand {
                role,
                name,
                value,
                input_bytes,
                facts,
            });
        }
        confusion.is_some()
    }

    /// Returns the value of the pointer that the source names at an access.
    fn pointer_value(&self, target: &Target<'_>) -> String {
        let is_named = |&&node: &&Node| {
            let named = self.name_of(node);
            named.is_some_and(|named| Some(named.expression) == target.pointer)
        };
        const MAX_NODES_ON_LINE: usize = 8;
        let mut latest = target.path.nodes.iter().take(MAX_NODES_ON_LINE);
        let holder = latest
            .clone()
            .find(is_named)
            .filter(|_| target.pointer.is_some());
        let holder = holder.or_else(|| latest.find(|&&node| !self.trace.computes(node)));
        let value = holder
            .filter(|_| target.callee.is_none())
            .and_then(|&node| self.history.result(node));
        ValueKind::Pointer.show(value.map_or(target.address, |number| number.bits), 8)
    }

    /// Returns the store by which a number got where a pointer is then loaded from, if one did.
    fn confusion(&self, nodes: &[Node], number: Option<Node>) -> Option<(Node, String)> {
        const MAX_PAIRS: usize = 16;
        let pairs = nodes
            .windows(2)
            .filter(|pair| self.trace.fetches(pair[0]) && self.history.is_store(pair[1]));
        pairs.take(MAX_PAIRS).find_map(|pair| {
            let (load, store) = (pair[0], pair[1]);
            let stored = self.name_of(store);
            let is_number = match stored.as_ref().map(|stored| &stored.kind) {
                Some(ValueKind::Unknown) | None => number.is_some_and(|number| number <= store),
                Some(ValueKind::Pointer) => false,
                Some(_) => self.name_of(load).is_none_or(|loaded| {
                    loaded.kind.is_signed() == Some(false) && loaded.kind.is_pointer()
                        || loaded.kind == ValueKind::Unknown
                }),
            };
            let place = stored.map_or(String::new(), |stored| {
                format!(" in `{}`", stored.expression)
            });
            let text = format!(
                "It is stored as a number{place}{}, and loaded as a pointer{}.",
                self.at(store),
                self.at(load)
            );
            is_number.then_some((store, text))
        })
    }

    /// Returns whether the first node of a pointer's path makes a number, which is no address.
    fn is_number(&self, birth: Node) -> bool {
        let is_made = self.trace.computes(birth) && !self.trace.is_call(birth)
            || self.birth(birth) == Birth::Constant;
        is_made
            && self
                .history
                .result(birth)
                .is_some_and(|number| number.bits != 0 && !is_address(number.bits))
    }
}

fn is_release(callee: Option<&str>) -> bool {
    matches!(callee, Some("free" | "delete" | "realloc"))
}

fn writes_first_argument(callee: &str) -> bool {
    ["cpy", "cat", "memmove", "memset"]
        .iter()
        .any(|part| callee.contains(part))
}

/// Returns the start of a sentence, such as "Writes 4 bytes" or "memcpy reads 9 bytes".
fn action(target: &Target<'_>) -> String {
    let size = target
        .size
        .map_or(String::new(), |size| format!(" {}", count(size, "byte")));
    match (target.callee, target.is_write) {
        _ if target.is_jump => "Calls code".to_owned(),
        _ if is_release(target.callee) => "Frees memory".to_owned(),
        (Some(callee), Some(true)) => format!("{callee} writes{size}"),
        (Some(callee), Some(false)) => format!("{callee} reads{size}"),
        (Some(callee), None) => format!("{callee} accesses memory"),
        (None, Some(true)) => format!("Writes{size}"),
        (None, _) => format!("Reads{size}"),
    }
}
