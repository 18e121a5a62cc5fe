//! A system call must do under our runtime what it does without.

use super::{assert_like_plain, build, options, subject_with_variable};
use crate::engine::exec::testing::Compiled;
use crate::engine::probe::Probes;

/// Compares runs of calls.c with plain ones. That file explains the letters in `before` and
/// `inputs`.
fn assert_calls_like_plain(program: &Compiled, before: &str, inputs: &[&str]) {
    let subject = subject_with_variable(program, ("BEFORE", before), options());
    assert!(!subject.launcher().serves_before_main, "{before}");
    // The empty input shows whether anything is left over.
    let inputs = inputs.iter().flat_map(|input| [input.as_bytes(), b""]);
    let inputs: Vec<_> = inputs.collect();
    assert_like_plain(&subject, &[Probes::Coverage], &inputs, before);
}

#[test]
fn before_the_input_is_read() {
    let program = build("cc", "calls.c", &[]);
    for before in ["d", "w", "l", "s", "p", "a", "f", "m", "S"] {
        assert_calls_like_plain(&program, before, &["k"]);
    }
}

#[test]
fn after_the_input_is_read() {
    let advice = ["d", "w", "u", "h", "g", "x"];
    let heap = ["B", "br", "bt"];
    let others = ["l", "s", "a", "f", "Sk", "k"];
    let inputs = [&advice[..], &heap, &others].concat();
    assert_calls_like_plain(&build("cc", "calls.c", &[]), "", &inputs);
}
