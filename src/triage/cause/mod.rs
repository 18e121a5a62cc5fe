//! Where a crash comes from, read off the flow of values in its run.
//!
//! The stack says where a bad value was used. Whether two crashes need one repair or two depends
//! on where it was made: the call that freed the block, the line that gave the null pointer, the
//! last check of the index. In doubt no clue is shared, since a wrong merge hides a bug.

mod clue;
mod decision;
mod responsible;
mod trail;

use std::collections::BTreeSet;

use iced_x86::{Mnemonic, OpKind, Register};

use crate::exec::Crash;
use crate::extract::dependences::{Dependences, Link, Node};
use crate::program::{LIVE_FRAME, Program, SourceLine};
pub use clue::Clue;
use clue::{Object, Site, Use};
use decision::{Act, Decision};
use responsible::{MOST_HELPERS, Target};
use trail::{
    Birth, Trail, callers, field_of, immediate, is_load, is_ordering, is_users, named_global,
};

/// A fault below this address is a null pointer plus a member's offset.
const NULL_PAGES: u64 = 1 << 16;
const DEALLOCATORS: [&str; 7] = [
    "free",
    "realloc",
    "reallocarray",
    "ZdlPv",
    "ZdaPv",
    "ZdlPvm",
    "ZdaPvm",
];
/// Parts of the names of bad accesses. An overflow of arithmetic is none.
const MISUSES: [&str; 6] = [
    "buffer",
    "container-overflow",
    "object-overflow",
    "use-after",
    "free",
    "param",
];

/// The functions that recur in an exhausted stack.
pub fn of_recursion(program: &Program, crash: &Crash) -> Vec<Clue> {
    // The innermost half holds whatever happened to be running.
    let outer = &crash.stack[crash.stack.len() / 2..];
    let mut seen = BTreeSet::new();
    let recurring: BTreeSet<_> = outer.iter().filter(|&&call| !seen.insert(call)).collect();
    let lines = recurring.into_iter().filter_map(|&call| program.line(call));
    let clues = lines.map(|line| Clue::Recursion(SourceLine { line: 0, ..line }));
    clues.collect()
}

/// Empty if the run tells nothing.
pub fn of(run: &Dependences<'_>) -> Vec<Clue> {
    // A call or a division that faults has a node for its execution before that for the fault.
    let is_same = |&node: &Node| run.address(node) == run.address(run.fault);
    let executed = run.operands(run.fault).map(|it| it.0).find(is_same);
    let is_call = run.library_callee(run.fault).is_some();
    let kind = &*run.crash.kind;
    let start = executed.filter(|_| is_call || kind == "FPE");
    let inquiry = Inquiry {
        run,
        start: start.unwrap_or(run.fault),
    };
    let mut clues = match kind {
        "FPE" => inquiry.division(),
        _ if inquiry.is_access() => inquiry.access(),
        _ => inquiry.refusal(),
    };
    clues.retain(Clue::has_place);
    clues
}

struct Inquiry<'a> {
    run: &'a Dependences<'a>,
    /// The node whose operands are at fault.
    start: Node,
}

impl<'a> Inquiry<'a> {
    fn is_access(&self) -> bool {
        let kind = &*self.run.crash.kind;
        ["SEGV", "BUS", "unknown-crash"].contains(&kind)
            || MISUSES.iter().any(|it| kind.contains(it))
    }

    fn access(&self) -> Vec<Clue> {
        let (run, kind) = (self.run, &*self.run.crash.kind);
        let trail = Trail::of(run, self.start, self.arguments());
        if kind == "SEGV"
            && run.fault_address < NULL_PAGES
            && let Some(clues) = self.zero(&trail, true)
        {
            return clues;
        }
        if ["heap-use-after-free", "double-free"].contains(&kind)
            && let Some(clues) = self.freed(&trail)
        {
            return clues;
        }
        self.overrun(&trail)
    }

    fn zero(&self, trail: &Trail<'_>, is_pointer: bool) -> Option<Vec<Clue>> {
        let run = self.run;
        let is_zero = |it: &&(Node, Birth)| matches!(it.1, Birth::Zero | Birth::Cleared(_));
        let &(node, birth) = trail.births.iter().find(is_zero)?;
        // Beside a real pointer, a zero is an offset, and the address is merely a wild one.
        let is_object = |it: &(Node, Birth)| matches!(it.1, Birth::Heap | Birth::Global(_));
        if run.library_callee(self.start).is_none() && trail.births.first().is_some_and(is_object) {
            return None;
        }
        let (writer, field) = match birth {
            Birth::Cleared(writer) => {
                let load = trail.onward(node).find(|&it| is_load(&run.instruction(it)));
                (writer, load.map(|it| field_of(run, it)))
            }
            _ => (node, None),
        };
        let known = Some(writer).filter(|&it| it != 0);
        // An optimiser makes copies of a line, and an allocator clears memory for anyone.
        let at = known.and_then(|it| self.site(&self.owner(it)).pop());
        let is_static = run.instruction(node).is_ip_rel_memory_operand();
        let mut clues = vec![Clue::Zero {
            instruction: (at.is_none() && !is_static).then(|| run.address(node)),
            at,
            field,
            is_pointer,
        }];
        let landing = trail.landing(node);
        let in_registers = |&it: &Node| run.instruction(it).op0_kind() == OpKind::Register;
        let mut inside = trail
            .onward(node)
            .take_while(|&it| run.call(it) == run.call(node));
        if is_pointer
            && birth == Birth::Zero
            && landing.len() > 1
            && inside.all(|it| in_registers(&it))
        {
            clues.extend(self.site(&landing[..2]).pop().map(Clue::NullResult));
        }
        Some(clues)
    }

    /// `None` if the pointer was never to the freed block, which a wild index merely hit.
    fn freed(&self, trail: &Trail<'_>) -> Option<Vec<Clue>> {
        let run = self.run;
        let blamed = run
            .heap_call
            .filter(|it| it.1 == Link::Freed)
            .map(|it| it.0);
        let block_of = |free: Node| Trail::of_operands(run, free).born(Birth::Heap).collect();
        let blocks: Vec<Node> = trail.born(Birth::Heap).collect();
        let shared = |free: Node| {
            let freed: Vec<Node> = block_of(free);
            Some((free, *blocks.iter().find(|it| freed.contains(it))?))
        };
        let is_free = |&node: &Node| {
            (run.library_callee(node)).is_some_and(|name| DEALLOCATORS.contains(&name))
        };
        let Some(&oldest) = blocks.iter().min() else {
            let (at, pointer) = (self.site(&self.owner(blamed?)), Site::new());
            return Some(vec![Clue::Freed { at, pointer }]);
        };
        let frees = (oldest + 1..self.start).filter(is_free);
        let (free, made) = blamed.into_iter().chain(frees).find_map(shared)?;
        let stored = trail.onward(made).take_while(|&it| it < free).last();
        let pointers = [Some(trail.landing(made)), stored.map(|it| self.owner(it))];
        let clue = |nodes: Vec<Node>| Clue::Freed {
            at: self.site(&self.owner(free)),
            pointer: self.site(&nodes),
        };
        Some(pointers.into_iter().flatten().map(clue).collect())
    }

    fn overrun(&self, address: &Trail<'_>) -> Vec<Clue> {
        let run = self.run;
        let object = self.object(address);
        let is_indexed = address.born(Birth::Input).next().is_some();
        let bound = if is_indexed { None } else { self.loop_bound() };
        let extent = bound.as_ref().map_or(address, |it| &it.1);
        let decision = Decision::last(run, extent, bound.as_ref().map(|it| it.0));

        let size = (object.as_ref())
            .filter(|it| matches!(it.1, Object::Heap(_)))
            .map(|it| Trail::of_operands(run, it.0));
        let sized_by: Vec<Node> = size.iter().flat_map(|it| it.born(Birth::Input)).collect();
        let too_small = !sized_by.is_empty()
            && match decision {
                Some(_) => extent.born(Birth::Input).any(|it| sized_by.contains(&it)),
                None => self.is_write(),
            };
        // Every parser reads the input's buffer, and each can overrun it in its own way.
        let is_length = |it: &(Node, Birth)| matches!(it.1, Birth::Length | Birth::Cleared(0));
        let holds_input =
            sized_by.is_empty() && size.is_some_and(|it| it.births.iter().any(is_length));

        let mut clues = Vec::new();
        let named = object.as_ref().map(|it| address.landing(it.0));
        let object = object.map(|it| it.1);
        if let Some(Object::Heap(at)) = object.as_ref().filter(|_| too_small) {
            clues.push(Clue::TooSmall(at.clone()));
        }
        let nearer = Decision::last_before_line(run, extent, bound.as_ref().map(|it| it.0));
        for decision in decision.iter().chain(&nearer) {
            let is_table = is_indexed && run.library_callee(self.start).is_none();
            let uses = [
                object.clone().filter(|_| !holds_input).map(Use::Within),
                (is_table && decision.has_fixed_limit).then_some(Use::Index),
            ];
            clues.extend(
                uses.into_iter()
                    .flatten()
                    .map(|it| self.value(decision, it)),
            );
        }
        let target = Target {
            named: named.and_then(|nodes| nodes.last().copied()),
            is_too_small: too_small,
            object,
        };
        clues.extend(self.responsible(decision.as_ref(), target));
        clues
    }

    fn division(&self) -> Vec<Clue> {
        let run = self.run;
        // The dividend comes first, in rax and then, widened, in rdx.
        let is_divisor = |&node: &Node| {
            let instruction = run.instruction(node);
            !matches!(instruction.mnemonic(), Mnemonic::Cdq | Mnemonic::Cqo)
                && instruction.op0_register().full_register() != Register::RDX
        };
        let operands = run.operands(self.start).skip(1).map(|it| it.0);
        let trail = Trail::of(run, self.start, operands.filter(is_divisor).collect());
        let Some(decision) = Decision::last(run, &trail, None) else {
            return self.zero(&trail, false).unwrap_or_default();
        };
        let nearer = Decision::last_before_line(run, &trail, None);
        let decisions = std::iter::once(&decision).chain(&nearer);
        let mut clues: Vec<Clue> = decisions.map(|it| self.value(it, Use::Divisor)).collect();
        clues.extend(self.responsible(Some(&decision), Target::default()));
        clues
    }

    /// For an abort or a failed assertion, which some branch has chosen.
    fn refusal(&self) -> Vec<Clue> {
        let run = self.run;
        let mut frames = std::iter::once(self.start).chain(callers(run, self.start));
        let Some(branch) =
            frames.find_map(|it| self.controller(it).filter(|&it| is_users(run, it)))
        else {
            return Vec::new();
        };
        let trail = Trail::of_operands(run, branch);
        let decision = Decision::last(run, &trail, Some(branch));
        // A helper that is handed a verdict, as in `require(size < 8)`, only carries it out.
        let is_verdict = |it: Node| {
            matches!(
                run.instruction(it).mnemonic(),
                Mnemonic::Cmp | Mnemonic::Test
            ) && decision.is_none()
        };
        let judge = match run.operands(branch).find(|it| is_verdict(it.0)) {
            Some((test, _)) => *self.owner(test).last().unwrap_or(&branch),
            None => branch,
        };
        let named = Some(judge);
        self.responsible(
            decision.as_ref(),
            Target {
                named,
                ..Target::default()
            },
        )
    }

    /// What the access was meant for, with the node that made or named it.
    fn object(&self, trail: &Trail<'_>) -> Option<(Node, Object)> {
        let (run, kind) = (self.run, &*self.run.crash.kind);
        let own =
            named_global(run, self.start).filter(|_| run.library_callee(self.start).is_none());
        let own = own.map(|address| (self.start, Birth::Global(address)));
        let blamed = run.heap_call.map(|it| (it.0, Birth::Heap));
        let blamed = blamed.filter(|it| trail.births.contains(it));
        let mut births: Vec<_> = blamed.into_iter().chain(own).collect();
        births.extend(&trail.births);
        births.retain(|it| matches!(it.1, Birth::Heap | Birth::Global(_) | Birth::Local));
        // A library's function has several pointers, and the sanitizer says where the bad one is.
        let fits = |it: &&(Node, Birth)| match it.1 {
            Birth::Heap => kind.starts_with("heap"),
            Birth::Global(_) => kind.starts_with("global"),
            _ => kind.contains("stack"),
        };
        let guarded = self.guarded_frame().filter(|_| kind.contains("stack"));
        let guarded = guarded.map(|it| (it, Birth::Local));
        let &(node, birth) = (births.iter().find(fits).or(guarded.as_ref())).or(births.first())?;
        let object = match birth {
            Birth::Heap => Object::Heap(self.site(&trail.landing(node))),
            Birth::Global(address) => Object::Global(address),
            _ => Object::Local(self.site(&[node]).pop()?.function.to_string()),
        };
        Some((node, object))
    }

    /// A node in the innermost frame whose variables AddressSanitizer guards. Their addresses
    /// may be made by the sanitizer's code, which leaves no trail.
    fn guarded_frame(&self) -> Option<Node> {
        let run = self.run;
        let is_guarded = |&node: &Node| {
            (run.program.locate(run.address(node))).is_some_and(|(analysis, index)| {
                let mut steps = analysis.code.function_of(index).steps.clone();
                steps.any(|it| immediate(&analysis.instruction(it)) == Some(LIVE_FRAME))
            })
        };
        let mut frames = std::iter::once(self.start).chain(callers(run, self.start));
        frames.find(|it| is_users(run, *it) && is_guarded(it))
    }

    /// The branch of a loop around the fault, if the input sets its limit.
    fn loop_bound(&self) -> Option<(Node, Trail<'a>)> {
        const NESTED: usize = 3;
        let run = self.run;
        let branches =
            std::iter::successors(self.controller(self.start), |&it| self.controller(it));
        branches.take(NESTED).find_map(|branch| {
            let trail = Trail::of_operands(run, branch);
            let read = trail.born(Birth::Input).max()?;
            // A loop that looks for a string's end has no limit.
            let seeks =
                !is_ordering(&run.instruction(branch)) && run.call(read) == run.call(branch);
            let repeats = std::iter::successors(self.controller(branch), |&it| self.controller(it))
                .take(NESTED)
                .any(|it| run.address(it) == run.address(branch));
            (repeats && !seeks).then_some((branch, trail))
        })
    }

    /// The fault's operands. The graph takes any register that was set lately for an argument of
    /// a function that it does not know, but those for strings have few.
    fn arguments(&self) -> Vec<Node> {
        use Register::{R8, R9, RCX, RDX};
        let run = self.run;
        let unused: &[Register] = match run.library_callee(self.start) {
            Some(name) if name.starts_with("strn") || name.starts_with("mem") => &[RCX, R8, R9],
            Some(name) if name.starts_with("str") || name.starts_with("ato") => &[RDX, RCX, R8, R9],
            _ => &[],
        };
        let is_used =
            |&it: &Node| !unused.contains(&run.instruction(it).op0_register().full_register());
        run.operands(self.start)
            .map(|it| it.0)
            .filter(is_used)
            .collect()
    }

    fn controller(&self, node: Node) -> Option<Node> {
        let mut edges = self.run.edges(node);
        edges.find(|it| it.1 == Link::Controlled).map(|it| it.0)
    }

    fn is_write(&self) -> bool {
        match self.run.library_callee(self.start) {
            Some(name) => ["cpy", "cat", "printf", "memset"]
                .iter()
                .any(|it| name.contains(it)),
            None => !is_load(&self.run.instruction(self.start)),
        }
    }

    /// `node`, then the calls of wrappers that only hand it their caller's value.
    fn owner(&self, node: Node) -> Vec<Node> {
        let run = self.run;
        let (mut nodes, mut top) = (vec![node], node);
        let source = |&node: &Node| Some(run.operands(node).last()?.0);
        let is_copy = |&node: &Node| run.operands(node).all(|it| it.1 == Link::Copied);
        let mut value = source(&node);
        while run.call(top) != 0 && nodes.len() <= 4 * MOST_HELPERS {
            let frame = run.call(top);
            // What a wrapper loads from anywhere but its own frame is its own choice.
            while let Some(inside) = value.filter(|&it| it > frame) {
                let instruction = run.instruction(inside);
                let is_spill = [Register::RBP, Register::RSP].contains(&instruction.memory_base());
                let passes = is_copy(&inside) && (is_spill || !is_load(&instruction));
                value = source(&inside).filter(|_| passes);
            }
            if value.is_none() && is_users(run, top) {
                break;
            }
            top = frame;
            nodes.push(top);
        }
        nodes
    }

    fn value(&self, decision: &Decision, used: Use) -> Clue {
        let mut at = self.site(&decision.nodes);
        if decision.act == Act::Checked {
            at.truncate(1);
        }
        let act = decision.act;
        Clue::Value { act, at, used }
    }

    fn site(&self, nodes: &[Node]) -> Site {
        nodes.iter().flat_map(|&it| self.run.lines(it)).collect()
    }
}
