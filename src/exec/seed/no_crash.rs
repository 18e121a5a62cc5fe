//! Telling the user why an input does not crash the program, and what to try.

use crate::exec::process::plain::{self, PlainRun};
use crate::exec::process::sanitizers::Report;
use crate::exec::{Harness, Outcome, Subject};

/// `run` is one of `input` that did not crash.
pub fn explain(subject: &Subject, input: &[u8], run: &PlainRun) -> String {
    let (launcher, elf) = (
        subject.launcher(),
        &subject.program().modules()[0].analysis.elf,
    );
    let stderr = String::from_utf8_lossy(&run.stderr);
    let passed = matches!(run.outcome, Outcome::Pass(_));
    let oversized = stderr.contains("Sanitizer: allocation-size-too-big");
    let limit = launcher.options.memory_limit_mb;
    let ending = match run.outcome {
        Outcome::Pass(status) => format!("it exited with status {status}"),
        Outcome::OutOfMemory if oversized => format!(
            "it asks for more than {limit} MB of memory at once. That is an oversized allocation, \
             not a memory error"
        ),
        Outcome::OutOfMemory => {
            format!("it needs more than {limit} MB of memory, or a file of over 64 MB")
        }
        _ => format!("it was still running after {:.1?}", run.elapsed),
    };
    let mut text = format!("the input does not crash the program: {ending}");
    text.extend(last_lines(&stderr));

    let has_sanitizer = elf.has_asan || elf.has_symbol("__msan_init");
    let is_plain = launcher.options.harness == Harness::Plain;
    let is_named = launcher.input_is_named();
    let failed = passed && run.outcome != Outcome::Pass(0);
    let advice = [
        (
            run.outcome == Outcome::Timeout,
            "If it crashes later, raise --timeout.",
        ),
        (
            run.outcome == Outcome::OutOfMemory,
            "If it crashes with more, raise --memory-limit.",
        ),
        (
            oversized,
            "If it crashes when the allocation fails, as under afl-fuzz, set \
             ASAN_OPTIONS=allocator_may_return_null=1.",
        ),
        (
            passed && leaks(subject, input),
            "It leaks memory. A leak is not a memory error and has no crash to explain: run the \
             program by itself, and LeakSanitizer shows where the block was allocated.",
        ),
        (
            passed && matches!(Report::last_in(&run.stderr), Some(Report::Undefined(_))),
            "To count undefined behaviour as a crash, set UBSAN_OPTIONS=halt_on_error=1.",
        ),
        (
            stderr.contains("libFuzzer: fuzz target exited"),
            "libFuzzer counts a call of exit as a crash, and rcabench does not: call abort there.",
        ),
        (
            launcher.options.confine && stderr.contains("Permission denied"),
            "It may write only in its working folder: allow a path with --allow-write, or use --unconfined.",
        ),
        (
            stderr.contains("error while loading shared libraries"),
            "Set LD_LIBRARY_PATH to the folder that holds the library.",
        ),
        (
            passed && is_plain && !is_named,
            "It got the input on standard input; write @@ where it takes a file name.",
        ),
        (
            failed && is_plain && is_named,
            "If the input's name must end in a certain way, give --suffix.",
        ),
        (
            passed && !is_plain,
            "It was run as a fuzzer's harness; --harness plain runs the command as it is written.",
        ),
        (
            passed && !has_sanitizer,
            "Many memory errors go unnoticed in a plain build: rebuild with -g -fsanitize=address.",
        ),
        (
            passed && has_sanitizer,
            "Check that the arguments and the -fsanitize=address build are those that crashed.",
        ),
    ];
    let advice = advice.iter().filter(|(applies, _)| *applies);
    advice.fold(text, |text, (_, advice)| text + "\n" + advice)
}

fn last_lines(stderr: &str) -> impl Iterator<Item = String> {
    let lines = stderr.lines().rev().filter(|line| !line.trim().is_empty());
    let quote = |line: &str| {
        let shown = line.chars().take(200);
        let shown = shown.map(|c| if c.is_control() { ' ' } else { c });
        "\n  | ".chars().chain(shown).collect()
    };
    let last: Vec<String> = lines.take(5).map(quote).collect();
    last.into_iter().rev()
}

/// False if the program has no LeakSanitizer to say.
pub fn leaks(subject: &Subject, input: &[u8]) -> bool {
    let elf = &subject.program().modules()[0].analysis.elf;
    if !elf.has_asan && !elf.has_symbol("__lsan_init") {
        return false;
    }
    let mut launcher = subject.launcher().clone();
    launcher.tuning.finds_leaks = true;
    plain::run(&launcher, input, &[])
        .is_ok_and(|run| Report::last_in(&run.stderr) == Some(Report::Leak))
}
