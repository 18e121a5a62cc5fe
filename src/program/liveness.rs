//! Liveness analysis: which registers and flags hold a value that may still be read. A probe may
//! overwrite the others without saving them.

use super::code::Disassembly;
use super::registers::Registers;
use super::summary::Flow;

/// Returns the registers that are live before each instruction, erring towards live.
///
/// gcc's `-fipa-ra` keeps values in caller-saved registers across calls to functions that it can
/// see, so a call or return is taken to need every register. Only r10 and r11 are exempt, and only
/// in a module that never carries one of them into or out of a call.
pub fn live_before_each(code: &Disassembly) -> Vec<Registers> {
    let mut live = vec![Registers::NONE; code.len()];
    // A caller that was not decoded may keep a value in any register, so then none is exempt.
    let mut exempt = Registers::NONE;
    if !code.omits_user_functions {
        let needed = Registers::GENERAL - Registers::TEMPORARY;
        solve(code, &mut live, |index, after| {
            transfer(code, index, after, needed, needed)
        });
        exempt = Registers::TEMPORARY - live_across_calls(code, &live);
    }
    // The reads of undecoded code are only a guess, so they are added in a second pass. In the
    // first, one such guess would make r10 and r11 look carried throughout the module.
    let has_hidden_reads = code.iter().any(|summary| !summary.hidden_reads.is_empty());
    if exempt != Registers::TEMPORARY || has_hidden_reads {
        let needed = Registers::GENERAL - exempt;
        solve(code, &mut live, |index, after| {
            transfer(code, index, after, needed, needed) | code[index].hidden_reads
        });
    }
    live
}

/// Returns the registers that are live on entry to any function, or on return from one.
fn live_across_calls(code: &Disassembly, live: &[Registers]) -> Registers {
    let mut carried = Registers::NONE;
    for (index, summary) in code.iter().enumerate() {
        if summary.is_entry {
            carried |= live[index];
        }
        if summary.flow == Flow::Call && summary.falls_through {
            carried |= live[index + 1];
        }
    }
    carried
}

/// Marks as ignored the instructions whose results are used only by ignored ones.
pub fn ignore_unused(code: &mut Disassembly) {
    let unused = |code: &Disassembly, index: usize, after: Registers| {
        let summary = &code[index];
        summary.pure && !summary.writes.intersects(after | Registers::STACK_POINTER)
    };
    let mut live = vec![Registers::NONE; code.len()];
    solve(code, &mut live, |index, after| {
        let summary = &code[index];
        if summary.ignored || unused(code, index, after) {
            return after - summary.writes;
        }
        // Unlike for probes, a write to part of a register counts as killing all of it.
        let after = match summary.reads.intersects(Registers::FLAGS) {
            true => after,
            false => after - summary.writes,
        };
        let call = Registers::ARGUMENTS | Registers::PRESERVED;
        let exit = Registers::RESULTS | Registers::PRESERVED;
        transfer(code, index, after, call, exit)
    });
    for index in 0..code.len() {
        let after = live_after(code, &live, index);
        code[index].ignored |= unused(code, index, after);
    }
}

/// Returns the registers that are live after the instruction at `index`.
pub fn live_after(code: &Disassembly, live: &[Registers], index: usize) -> Registers {
    let summary = &code[index];
    if summary.flow == Flow::Next && summary.falls_through {
        return live[index + 1];
    }
    code.successors(index).map(|next| live[next]).collect()
}

/// Returns what is live before an instruction, given what is live `after` it, what any callee is
/// assumed to read, and what the caller is assumed to read once the function exits.
fn transfer(
    code: &Disassembly,
    index: usize,
    after: Registers,
    call_reads: Registers,
    exit_reads: Registers,
) -> Registers {
    let summary = &code[index];
    let needed = match summary.flow {
        // afl-gcc puts calls between a comparison and its branch, and they keep the flags.
        Flow::Call => call_reads | (after & Registers::FLAGS),
        Flow::Return | Flow::Trap => exit_reads,
        Flow::IndirectJump => after | call_reads,
        flow if flow.is_direct_jump() && code.jump_target(index).is_none() => after | call_reads,
        Flow::Next if !summary.falls_through => Registers::ALL,
        _ => after - summary.kills,
    };
    needed | summary.reads
}

/// Grows `live` to a fixed point. `before` maps an instruction and what is live after it to what is
/// live before it.
fn solve(
    code: &Disassembly,
    live: &mut [Registers],
    before: impl Fn(usize, Registers) -> Registers,
) {
    // Each function converges on its own. The outer loop is for jumps to and from `.cold` parts.
    let mut any_changed = true;
    while std::mem::take(&mut any_changed) {
        for function in &code.functions {
            let mut changed = true;
            while std::mem::take(&mut changed) {
                for index in function.indices.clone().rev() {
                    let now = live[index] | before(index, live_after(code, live, index));
                    changed |= now != live[index];
                    live[index] = now;
                }
                any_changed |= changed;
            }
        }
    }
}
