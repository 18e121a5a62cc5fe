//! Which registers and flags hold a value that is still needed.

use super::code::Disassembly;
use super::registers::Registers;
use super::summary::Flow;

/// What is live before each instruction, erring towards live: a probe may overwrite the rest.
///
/// gcc's `-fipa-ra` keeps values in caller-saved registers across calls to functions that it can
/// see, so a call or return is taken to need every register. Only r10 and r11 are exempt, and
/// only in a module that never carries one of them into or out of a call.
pub fn for_probes(code: &Disassembly) -> Vec<Registers> {
    let mut live = vec![Registers::NONE; code.len()];
    // A caller that is left out may carry any register.
    let mut exempt = Registers::NONE;
    if !code.has_gaps {
        let needed = Registers::GENERAL - Registers::TEMPORARY;
        solve(code, &mut live, |index, after| {
            transfer(code, index, after, needed, needed)
        });
        exempt = Registers::TEMPORARY - carried(code, &live);
    }
    // What is only feared comes second, or one such place would cost the whole module both.
    if exempt != Registers::TEMPORARY
        || code
            .instructions
            .iter()
            .any(|it| it.needs != Registers::NONE)
    {
        let needed = Registers::GENERAL - exempt;
        solve(code, &mut live, |index, after| {
            transfer(code, index, after, needed, needed) | code[index].needs
        });
    }
    live
}

/// What is live on entry to a function, or on return from one.
fn carried(code: &Disassembly, live: &[Registers]) -> Registers {
    let mut carried = Registers::NONE;
    for (index, step) in code.instructions.iter().enumerate() {
        if step.is_entry {
            carried |= live[index];
        }
        if step.flow == Flow::Call && step.falls_through {
            carried |= live[index + 1];
        }
    }
    carried
}

/// Marks as ignored the instructions whose results only ignored ones use.
pub fn ignore_unused(code: &mut Disassembly) {
    let unused = |code: &Disassembly, index: usize, after: Registers| {
        let step = &code[index];
        step.pure && !step.writes.intersects(after | Registers::STACK_POINTER)
    };
    let mut live = vec![Registers::NONE; code.len()];
    solve(code, &mut live, |index, after| {
        let step = &code[index];
        if step.ignored || unused(code, index, after) {
            return after - step.writes;
        }
        let (call, exit) = (Registers::ARGUMENTS, Registers::RESULTS);
        // A byte written and then read is not a use of what the register held before.
        let after = if step.reads.intersects(Registers::FLAGS) {
            after
        } else {
            after - step.writes
        };
        transfer(
            code,
            index,
            after,
            call | Registers::PRESERVED,
            exit | Registers::PRESERVED,
        )
    });
    for index in 0..code.len() {
        let after = live_after(code, &live, index);
        code[index].ignored |= unused(code, index, after);
    }
}

pub fn live_after(code: &Disassembly, live: &[Registers], index: usize) -> Registers {
    let step = &code[index];
    if step.flow == Flow::Next && step.falls_through {
        return live[index + 1];
    }
    code.successors(index)
        .fold(Registers::NONE, |after, next| after | live[next])
}

/// What is live before an instruction, given what a callee and a caller are taken to need.
fn transfer(
    code: &Disassembly,
    index: usize,
    after: Registers,
    call: Registers,
    exit: Registers,
) -> Registers {
    let step = &code[index];
    let jumps_out = || code.jump_target(index).is_none();
    let needed = match step.flow {
        // afl-gcc puts calls between a comparison and its branch, and they keep the flags.
        Flow::Call => call | (after & Registers::FLAGS),
        Flow::Return | Flow::Trap => exit,
        Flow::IndirectJump => after | call,
        Flow::Jump | Flow::Branch | Flow::Loop if jumps_out() => after | call,
        Flow::Next if !step.falls_through => Registers::ALL,
        _ => after - step.kills,
    };
    needed | step.reads
}

/// Adds to `live` until it holds what `before` asks for at every instruction.
fn solve(
    code: &Disassembly,
    live: &mut [Registers],
    before: impl Fn(usize, Registers) -> Registers,
) {
    // Functions settle one by one; the outer loop is for jumps to and from `.cold` parts.
    let mut unsettled = true;
    while std::mem::take(&mut unsettled) {
        for function in &code.functions {
            let mut changed = true;
            while std::mem::take(&mut changed) {
                for index in function.indices.clone().rev() {
                    let now = live[index] | before(index, live_after(code, live, index));
                    changed |= now != live[index];
                    live[index] = now;
                }
                unsettled |= changed;
            }
        }
    }
}
