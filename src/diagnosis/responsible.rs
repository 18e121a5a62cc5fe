//! Finds the stack frame that is responsible for a crash, as opposed to the helpers that only carry
//! out its request.

use iced_x86::OpKind;

use super::Diagnoser;
use super::clue::{CallPath, Clue, MemoryObject, ValueUse, whole_function};
use super::handling::{Handling, LastHandling, is_arithmetic};
use super::value_slice::{ValueSlice, call_stack, immediate, is_user_code};
use crate::program::SourceLine;
use crate::trace::Node;

/// How many of the user's innermost frames may be passed over as mere helpers.
pub const MAX_HELPERS: usize = 3;
/// A decision more lines than this from the crash is too remote to be blamed alone.
const NEAR: u32 = 6;

/// What is known of the memory that a bad access was meant for.
#[derive(Default)]
pub struct AccessTarget {
    /// The node that chose the object, or for an abort the node that decided to abort.
    pub named: Option<Node>,
    pub object: Option<MemoryObject>,
    pub is_too_small: bool,
}

impl Diagnoser<'_> {
    /// Blames the innermost frame that chose the target or handled the value, whoever calls it.
    pub(super) fn responsible(
        &self,
        value: &ValueSlice<'_>,
        handling: Option<&LastHandling>,
        target: AccessTarget,
    ) -> Vec<Clue> {
        let trace = self.trace;
        let frames = Vec::from_iter(call_stack(trace, self.start));
        let user_depths = (0..frames.len()).filter(|&depth| is_user_code(trace, frames[depth]));
        let user_depths: Vec<usize> = user_depths.take(1 + MAX_HELPERS).collect();
        let (Some(&crash_depth), Some(&deepest)) = (user_depths.first(), user_depths.last()) else {
            return Vec::new();
        };
        let here = |handling| {
            let line = trace.lines(frames[crash_depth]).swap_remove(0);
            self.value(handling, ValueUse::At(line))
        };
        let depth_of = |node: Node| {
            let shares_frame = |&call: &Node| trace.frame(call) == trace.frame(node);
            Some((frames.iter().position(shares_frame)?.max(crash_depth), node))
        };
        let decided = handling.and_then(|handling| depth_of(handling.outermost()));
        let near = handling.filter(|last| last.act != Handling::Read && last.distance <= NEAR);
        let chosen = match near {
            // The frames between a nearby check and the crash merely trusted that check.
            Some(_) if decided.is_some() => decided,
            Some(handling) => return vec![here(handling)],
            None => (decided.into_iter().chain(target.named.and_then(depth_of))).min(),
        };
        // Failing that, blame the first frame with a branch that led here, such as a scanning loop.
        let branching = || {
            let own = |&depth: &usize| Some((depth, self.trace.controller(frames[depth])?));
            let skipped = usize::from(handling.is_some());
            user_depths[skipped..].iter().find_map(own)
        };
        let chosen = (chosen.filter(|&(depth, _)| depth <= deepest)).or_else(branching);
        let depth = chosen.map_or(deepest, |(depth, _)| depth);

        let mut site = self.call_path(&frames[..depth]);
        // End the site at the blamed function, leaving out the callers into which it was inlined.
        let function = chosen.and_then(|(_, node)| {
            let lines = trace.lines(node);
            // A local may belong to any function inlined in its frame, so take the outermost.
            let is_variable =
                Some(node) == target.named && matches!(target.object, Some(MemoryObject::Local(_)));
            let line = if is_variable {
                lines.last()
            } else {
                lines.first()
            };
            Some(line?.function.clone())
        });
        let last = trace.lines(frames[depth]);
        let end = (last.iter()).position(|line| Some(&line.function) == function.as_ref());
        site.extend(last.into_iter().take(end.map_or(usize::MAX, |end| end + 1)));

        // Two bugs can share a stack if each leaves a bad value for this code, so note where the
        // value was made, unless the blamed function's callers simply passed it in.
        let definition = self.last_definition(value);
        let made_at = definition.last().and_then(|&top| Some(depth_of(top)?.0));
        let mut made = CallPath::new();
        if made_at.is_none_or(|made_at| made_at <= depth) {
            let top = definition.last().filter(|_| made_at != Some(crash_depth));
            made.extend(top.and_then(|&top| trace.lines(top).into_iter().next()));
            made.extend(self.failed_callee(&definition));
        }

        let mut clues = Vec::new();
        let has_helper = site.len() > 1;
        // A helper may fault at any of its reads of a bad pointer, so add a clue without its line.
        if has_helper && self.crash.kind.is_memory_access() && !self.is_write() {
            let (mut site, object) = (site.clone(), target.object.clone());
            site[0].line = 0;
            let made = made.clone();
            clues.push(Clue::Responsible { site, object, made });
        }
        let object = target.object.filter(|_| has_helper && target.is_too_small);
        clues.push(Clue::Responsible { site, object, made });
        let check = handling.filter(|last| last.act == Handling::Checked && depth == crash_depth);
        clues.extend(check.map(here));
        clues
    }

    /// Returns where a number in `value` was last computed or set to a constant before the crashing
    /// function was entered, then the calls that handed it back from there.
    fn last_definition(&self, value: &ValueSlice<'_>) -> Vec<Node> {
        let trace = self.trace;
        let pointers = value.pointers();
        let defines = |&node: &Node| {
            trace.frame(node) != trace.frame(self.start)
                && !pointers.contains(&node)
                && (is_arithmetic(trace, node) || self.constant(node).is_some())
        };
        let Some(node) = value.nodes().rev().find(defines) else {
            return Vec::new();
        };
        // A value that is stored and later loaded by a caller has not been handed back.
        let nodes = match value.path_from(node).any(|next| self.is_fetch(next)) {
            true => vec![node],
            false => value.return_path(node),
        };
        match nodes.last().is_some_and(|&top| is_user_code(trace, top)) {
            true => nodes,
            false => Vec::new(),
        }
    }

    /// Returns the function that produced a returned error status, since one call may reach several
    /// that fail for different reasons. In a bad access only a negative constant counts as a
    /// status.
    fn failed_callee(&self, definition: &[Node]) -> Option<SourceLine> {
        let trace = self.trace;
        let (&node, calls) = definition.split_first()?;
        let is_indirect = |&call: &Node| trace.instruction(call).op0_kind() != OpKind::NearBranch64;
        let is_status = match self.constant(node) {
            Some(constant) => constant < 0 || !self.crash.kind.is_memory_access(),
            None => !self.crash.kind.is_memory_access() && calls.iter().any(is_indirect),
        };
        let line = trace.lines(node).first().map(whole_function);
        line.filter(|_| is_status && !calls.is_empty())
    }

    fn constant(&self, node: Node) -> Option<i32> {
        let value = immediate(&self.trace.instruction(node))?;
        (self.trace.operands(node).next().is_none()).then_some(value as i32)
    }
}
