//! Moves a crash from where the machine stopped to where the source has the failure.
//!
//! The two differ if the program fails through a handler of its own, if an exception was rethrown,
//! or if the compiler has merged the failing instruction with others.

use std::collections::HashMap;

use super::{Crash, FailureKind};
use crate::program::{Address, HandlerStyle, Program, SourceLine};

/// How a crash's stack differs from the one that was unwound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribution {
    /// The stack as it was unwound.
    pub unwound: Vec<Address>,
    /// The instruction that each frame of the crash stands for. It is that frame itself, unless it
    /// was merged and the frame is the way that led to it.
    pub sites: Vec<Address>,
    /// The lines in the program's failure handlers, innermost first.
    pub handler: Vec<SourceLine>,
    /// The number of lines of the first frame that are left out, as they belong to inlined handlers.
    pub inlined_lines: usize,
    /// The instruction at which a handler failed, if it had tested an argument and could have returned.
    pub checked_at: Option<Address>,
}

/// What a run recorded about its fault, beside the stack.
#[derive(Clone, Copy)]
pub struct FaultHistory<'a> {
    /// The stack from which the latest exception was first thrown.
    pub thrown_at: &'a [Address],
    /// Returns the index of the way by which the merged site with this id was last approached.
    pub way_taken: &'a dyn Fn(usize) -> Option<usize>,
}

/// Attributes the crashes of one program, and caches what it finds out about each instruction.
pub struct Attributor<'a> {
    program: &'a Program,
    styles: HashMap<(Address, Address), Option<HandlerStyle>>,
    ways: HashMap<Address, Vec<Address>>,
    inlined: HashMap<(Address, Address), usize>,
}

impl<'a> Attributor<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            styles: HashMap::new(),
            ways: HashMap::new(),
            inlined: HashMap::new(),
        }
    }

    /// Changes the stack of `crash`, which must not be empty, and sets its attribution if it has one.
    pub fn attribute(&mut self, crash: &mut Crash, history: FaultHistory<'_>) {
        let (program, mut stack) = (self.program, &crash.stack[..]);
        let (mut handler, mut checked_at) = (Vec::new(), None);
        // The handler of `std::terminate` may come first, and then one that throws.
        self.skip_handler_frames(&mut stack, &mut handler, &mut checked_at);
        let is_rethrown = crash.kind == FailureKind::ABRT && self.rethrows(stack[0]);
        if is_rethrown && !history.thrown_at.is_empty() {
            stack = history.thrown_at;
            self.skip_handler_frames(&mut stack, &mut handler, &mut checked_at);
        }
        let (site, sites) = (stack[0], stack.to_vec());
        let stack = Vec::from_iter(stack.iter().map(|&frame| self.way_to(frame, history)));
        let mut inlined_lines = 0;
        if checked_at.is_none() && program.fails_on_purpose(site) {
            // The lines of a way may end in a helper that only computes the condition. It is left
            // out of the place, but only the functions around the site itself are handlers.
            inlined_lines = self.inlined_handler_lines(site, stack[0]).len();
            let around_site = self.inlined_handler_lines(site, site).into_iter();
            handler.extend(around_site.filter(|line| !line.in_system_header()));
            // gcc lists a function twice if it has split off the part that fails, and inlined that.
            handler.dedup_by(|outer, inner| outer.function == inner.function);
        }
        if stack != crash.stack || inlined_lines > 0 {
            crash.attribution = Some(Box::new(Attribution {
                unwound: std::mem::replace(&mut crash.stack, stack),
                sites,
                handler,
                inlined_lines,
                checked_at,
            }));
        }
    }

    /// Moves the lines of the innermost frames of `stack` to `handler`, as far as they are in
    /// handlers that the user's code has called.
    fn skip_handler_frames(
        &mut self,
        stack: &mut &[Address],
        handler: &mut Vec<SourceLine>,
        checked_at: &mut Option<Address>,
    ) {
        let (program, frames) = (self.program, *stack);
        if !program.fails_on_purpose(frames[0]) {
            return;
        }
        for (depth, &[frame, call]) in frames.array_windows().enumerate() {
            let style = self.styles.entry((frame, call));
            let style = *style.or_insert_with(|| program.handler_style(frame, call));
            let callers = &frames[depth + 1..];
            let has_user = || {
                (callers.iter()).any(|&call| {
                    program.has_line_zero(call) || !program.users_frames(call).is_empty()
                })
            };
            if checked_at.is_some() || style.is_none() || !has_user() {
                return;
            }
            // Frames of the standard library stay, unless the user's handler has called them.
            let lines = program.users_frames(frame);
            if !lines.is_empty() {
                handler.extend(lines);
                *stack = callers;
                *checked_at = (style == Some(HandlerStyle::Checking)).then_some(frame);
            } else if style == Some(HandlerStyle::Checking) {
                return;
            }
        }
    }

    /// Returns whether a call passes on an exception that was thrown elsewhere, or gives up on one.
    fn rethrows(&self, call: Address) -> bool {
        let is_after_throw = || {
            let found = self.program.locate(call);
            found.is_some_and(|(module, index)| module.follows_landing_pad(index))
        };
        match self.program.callee(call).unwrap_or_default() {
            "__cxa_rethrow"
            | "_Unwind_Resume"
            | "__clang_call_terminate"
            | "__cxa_call_terminate" => true,
            "_ZSt9terminatev" => is_after_throw(),
            name => name.starts_with("_ZSt17rethrow_exception"),
        }
    }

    /// Returns the instruction that has the true line of a frame.
    fn way_to(&mut self, site: Address, history: FaultHistory<'_>) -> Address {
        let program = self.program;
        let ways = (self.ways.entry(site)).or_insert_with(|| program.stand_ins_for(site));
        let taken = match ways.len() {
            0 | 1 => Some(0),
            _ => (program
                .merged_sites()
                .binary_search_by_key(&site, |merged| merged.site)
                .ok())
            .and_then(history.way_taken),
        };
        taken.and_then(|way| ways.get(way).copied()).unwrap_or(site)
    }

    /// Returns the innermost lines of `blamed`, up to the last in an inlined handler of the user's.
    fn inlined_handler_lines(&mut self, site: Address, blamed: Address) -> Vec<SourceLine> {
        let program = self.program;
        let count = self.inlined.entry((site, blamed));
        let count = *count.or_insert_with(|| program.inlined_handlers(site, blamed));
        if count == 0 {
            return Vec::new();
        }
        let mut lines = program.frames(blamed);
        let outermost_own = lines.iter().rposition(|line| !line.in_system_header());
        lines.truncate(count.min(outermost_own.unwrap_or(0)));
        while lines.pop_if(|line| line.in_system_header()).is_some() {}
        lines
    }
}
