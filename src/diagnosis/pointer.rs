//! The origins of null and dangling pointers.

use iced_x86::{OpKind, Register};

use super::clue::{Clue, Site};
use super::trail::{Birth, Trail, callers, field_of, is_load};
use super::{Evidence, Inquiry};
use crate::trace::dependences::{Link, Node};

const DEALLOCATORS: [&str; 7] = [
    "free",
    "realloc",
    "reallocarray",
    "ZdlPv",
    "ZdaPv",
    "ZdlPvm",
    "ZdaPvm",
];

impl Inquiry<'_> {
    /// A null pointer may be a proper result or state, for which each line that takes it must
    /// test. So crashes have one cause only if one line took it, from a call or from memory.
    pub(super) fn zero(&self, trail: &Trail<'_>, is_pointer: bool) -> Option<Evidence> {
        let run = self.run;
        let is_zero =
            |(_, birth): &&(Node, Birth)| matches!(birth, Birth::Zero | Birth::Cleared(_));
        let &(node, birth) = trail.births.iter().find(is_zero)?;
        // Beside a real pointer, a zero is an offset, and the address is merely a wild one.
        let is_object =
            |(_, birth): &(Node, Birth)| matches!(birth, Birth::Heap | Birth::Global(_));
        if run.library_callee(self.start).is_none() && trail.births.first().is_some_and(is_object) {
            return None;
        }
        let (writer, field) = match birth {
            Birth::Cleared(writer) => {
                let load = trail
                    .onward(node)
                    .find(|&next| is_load(&run.instruction(next)));
                (writer, load.map(|load| field_of(run, load)))
            }
            _ => (node, None),
        };
        let fetches = Vec::from_iter(trail.onward(node).filter(|&next| self.is_fetch(next)));
        let returned =
            trail.landing_before(node, fetches.first().copied().unwrap_or(run.fault + 1));
        let at = match writer {
            0 => None,
            // The innermost of inlined functions made it, and the others were handed it.
            _ if birth == Birth::Zero && fetches.is_empty() && returned.len() == 1 => {
                run.lines(writer).into_iter().next()
            }
            // An optimiser makes copies of a line, and an allocator clears memory for anyone.
            _ => self.site(&self.owner(writer)).pop(),
        };
        let is_static = run.instruction(node).is_ip_rel_memory_operand();
        let origin = |taken| Clue::Zero {
            instruction: (at.is_none() && !is_static).then(|| run.address(node)),
            at: at.clone(),
            field,
            is_pointer,
            taken,
        };
        let taker = |landing: Vec<Node>| self.site(&landing[landing.len() - 1..]);
        let mut clues = Vec::new();
        if birth == Birth::Zero && returned.len() > 1 {
            let call = taker(returned);
            clues.push(origin(call.clone()));
            // One test after the call covers every reason for the result.
            clues.extend((is_pointer && fetches.is_empty()).then_some(Clue::NullResult(call)));
        } else if let Some(&fetch) = fetches.last() {
            let mut taken = taker(trail.landing(fetch));
            // A member that one line has cleared breaks the same assumption throughout a function.
            if birth == Birth::Zero
                && fetches.len() == 1
                && !run.instruction(fetch).is_ip_rel_memory_operand()
            {
                taken.iter_mut().take(1).for_each(|line| line.line = 0);
            }
            clues.push(origin(taken));
        } else {
            clues.push(origin(taker(returned)));
        }
        Some(Evidence::of(clues, vec![origin(Site::new())]))
    }

    /// An optimiser that sees a path on which a pointer is null gives that path an access to a
    /// fixed address. No value leads there, so only the inlined calls tell who took the pointer.
    pub(super) fn known_null(&self) -> Option<Evidence> {
        let access = self.run.instruction(self.start);
        let is_fixed = access.op_kinds().any(|kind| kind == OpKind::Memory)
            && [access.memory_base(), access.memory_index()] == [Register::None; 2];
        let clue = || Clue::KnownNull(self.run.lines(self.start));
        is_fixed.then(|| Evidence::of(vec![clue()], Vec::new()))
    }

    /// `None` if the pointer was never to the freed block, which a wild index merely hit.
    pub(super) fn freed(&self, trail: &Trail<'_>) -> Option<Evidence> {
        let run = self.run;
        let blamed = run.heap_call.filter(|(_, link)| *link == Link::Freed);
        let blamed = blamed.map(|(free, _)| free);
        let blocks: Vec<Node> = trail.born(Birth::Heap).collect();
        let shared = |free: Node| {
            let freed: Vec<Node> = Trail::of_operands(run, free).born(Birth::Heap).collect();
            Some((free, *blocks.iter().find(|block| freed.contains(block))?))
        };
        let is_free = |&node: &Node| {
            (run.library_callee(node)).is_some_and(|name| DEALLOCATORS.contains(&name))
        };
        let (free, holder) = match blocks.iter().min() {
            Some(&oldest) => {
                let frees = (oldest + 1..self.start).filter(is_free);
                let (free, made) = blamed.into_iter().chain(frees).find_map(shared)?;
                let stored = trail.onward(made).take_while(|&node| node < free).last();
                (free, self.owner(stored.unwrap_or(made)))
            }
            // The pointer's past is not in the trace, so only its use can tell.
            None => {
                let frames = std::iter::once(self.start).chain(callers(run, self.start));
                (blamed?, frames.take(2).collect())
            }
        };
        // A function that frees a member of what it is given may be called too early by anyone.
        let owner = self.owner(free);
        let freed = Trail::of_operands(run, free);
        let mut own = freed
            .nodes()
            .filter(|&node| run.call(node) == run.call(owner[owner.len() - 1]));
        let frees_a_member = own
            .any(|node| self.is_fetch(node) && !run.instruction(node).is_ip_rel_memory_operand());
        let clue = Clue::Freed {
            at: self.site(&self.context(owner.clone(), usize::from(frees_a_member))),
            pointer: self.site(&holder),
            released: self.releases(free),
        };
        let hint = Clue::Freed {
            at: self.site(&owner),
            pointer: Site::new(),
            released: Site::new(),
        };
        Some(Evidence::of(vec![clue], vec![hint]))
    }

    /// Whether `node` loads a value that another call has left in memory.
    pub(super) fn is_fetch(&self, node: Node) -> bool {
        let run = self.run;
        let writer = run.operands(node).last();
        node != self.start
            && run.fetches(node)
            && writer.is_none_or(|(writer, _)| run.call(writer) != run.call(node))
    }
}
