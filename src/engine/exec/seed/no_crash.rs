//! Writes the message that says why an input does not make the program fail, and what to try.

use std::time::Duration;

use super::observer::{self, Observer};
use crate::engine::exec::process::plain::{self, PlainRun};
use crate::engine::exec::timeout::has_passed;
use crate::engine::exec::{Harness, Subject};
use crate::failure::{Crash, FailureKind, Outcome};

pub const CORE_FILE_ADVICE: &str = "it is a core file, which holds a dead program's memory and not \
    what it was given. Give -i the input on which the program failed, or leave -i out if it takes none";

pub fn is_core_file(input: &[u8]) -> bool {
    const ET_CORE: [u8; 2] = [4, 0];
    input.starts_with(b"\x7fELF") && input.get(16..18) == Some(&ET_CORE)
}

pub fn explain(subject: &Subject, input: &[u8], run: &PlainRun) -> String {
    if is_core_file(input) {
        return format!("the input does not fail: {CORE_FILE_ADVICE}");
    }
    let (launcher, elf) = (subject.launcher(), &subject.program().modules()[0].elf);
    let stderr = String::from_utf8_lossy(&run.stderr);
    let passed = matches!(run.outcome, Outcome::Pass(_));
    let limit = launcher.options.memory_limit_mb;
    let ending = match run.outcome {
        _ if let Some(symptom) = &run.symptom => format!("it {symptom}"),
        Outcome::Pass(status) => format!("it exited with status {status}"),
        Outcome::OutOfMemory => {
            format!("it needs more than {limit} MB of memory, or a file of over 64 MB")
        }
        Outcome::Lost => {
            "it was killed, and not by rcabench. The machine may be out of memory".into()
        }
        _ => format!("it was still running after {:.1?}", run.elapsed),
    };
    let mut text = match (launcher.command.has_no_input, &launcher.command.fail_if[..]) {
        (true, _) => format!("the program does not fail: {ending}"),
        (false, []) => format!("the input does not crash the program: {ending}"),
        (false, rules) => {
            let rules = Vec::from_iter(rules.iter().map(ToString::to_string)).join("`, `");
            format!("the input does not fail by --fail-if `{rules}`: {ending}")
        }
    };
    text += &plain::quote_end(&run.stderr);
    text.extend(denials(subject, input, run).map(|denied| format!("\n{denied}")));

    let has_sanitizer = elf.has_asan || elf.has_symbol("__msan_init");
    let is_plain = launcher.options.harness == Harness::Plain;
    let is_named = launcher.input_is_named();
    let failed = passed && run.outcome != Outcome::Pass(0);
    if run.outcome == Outcome::Timeout && has_passed(launcher.options.deadline) {
        text += "\nIf it crashes later, raise --time. If it hangs, raise that or lower --timeout.";
    }
    if launcher.command.has_no_input {
        return text + "\nIf it fails on an input, give that with -i.";
    }
    if passed && launcher.command.fail_if.is_empty() {
        text += match failed {
            true => "\nTo explain that status, add --fail-if exit.",
            false => "\nIf its result is wrong, say how with --fail-if.",
        };
    }
    if plain::address_space_limit().is_some() {
        text += "\nIts address space is limited: try without ulimit -v.";
    }
    if passed && run.reports_undefined() {
        text += "\nTo count undefined behaviour as a crash, set UBSAN_OPTIONS=halt_on_error=1.";
    }
    if passed && crashes_without_files(subject, input) {
        text += "\nIt crashes if it does not find the files that it uses in this folder. To \
                 explain that crash, start rcabench in an empty folder.";
    }
    if stderr.contains("error while loading shared libraries") {
        text += "\nSet LD_LIBRARY_PATH to the folder that holds the library.";
    }
    if passed && is_plain && !is_named {
        text += "\nIt got the input on standard input; write @@ where it takes a file name, in an \
                 argument or as `env NAME=@@ PROGRAM`.";
    }
    if failed && is_plain && is_named {
        text += "\nIf the input's name must end in a certain way, give --suffix.";
    }
    if passed && launcher.options.harness == Harness::Libfuzzer {
        text += "\nIf the fuzzer found it in one process after earlier inputs, the target keeps \
                 state between them: give each with its own -i, and this one last.";
    }
    if passed && !is_plain {
        text += "\nIt was run as a fuzzer's harness; --harness plain runs the command as it is \
                 written.";
    }
    if !launcher.command.fail_if.is_empty() {
        return text + "\nCheck the rule against what the program prints and returns.";
    }
    if passed && !has_sanitizer {
        text += "\nMany memory errors go unnoticed in a plain build: rebuild with -g \
                 -fsanitize=address.";
    }
    if passed && has_sanitizer {
        text += "\nCheck that the arguments and the -fsanitize=address build are those that \
                 crashed.";
    }
    text
}

/// Returns the message for an input that has a crash of this `kind` in our fixed layout, but in
/// none of `runs` runs with random addresses.
pub fn explain_layout(subject: &Subject, kind: &FailureKind, runs: u32) -> String {
    let options = match subject.program().modules()[0].elf.has_asan {
        true => "ASAN_OPTIONS=malloc_context_size=0 ",
        false => "",
    };
    format!(
        "the input does not crash the program in {runs} ordinary runs. It does ({kind}) with memory \
         laid out as rcabench has it, so it depends on addresses or on uninitialised memory.\n\
         To explain that crash, run: {options}setarch -R rcabench ..."
    )
}

/// Describes what our confinement has denied the program, which may be why it does not crash.
fn denials(subject: &Subject, input: &[u8], run: &PlainRun) -> Option<String> {
    // Trace a hanging program only briefly: if it loops on a denied call, that shows at once.
    let run_time = match run.outcome {
        Outcome::Timeout => Duration::ZERO,
        _ => run.elapsed,
    };
    let observer = Observer::new(subject, input, run_time);
    let Some(observed) = observer.observe(subject.launcher()).ok()? else {
        let is_denied = String::from_utf8_lossy(&run.stderr).contains("Permission denied");
        let advice = "It may write only in its working folder: allow a path with --allow-write, or \
                      use --unconfined.";
        return (is_denied && subject.options().confine).then(|| advice.into());
    };
    let denied = observer::describe_denials(&observed.denials);
    (!denied.is_empty()).then(|| match observed.outcome.crash() {
        Some(Crash { kind, .. }) => {
            format!("rcabench denies it {denied}. With that allowed, it crashes ({kind}).")
        }
        None => format!("rcabench denies it {denied}."),
    })
}

/// Returns whether `input` crashes the program when no files of the working folder are shared.
fn crashes_without_files(subject: &Subject, input: &[u8]) -> bool {
    let mut launcher = subject.launcher().clone();
    !std::mem::take(&mut launcher.shared_entries).is_empty()
        && (launcher.run_plain(input)).is_ok_and(|run| run.outcome.crash().is_some())
}
