//! The fuzz targets that take what a user or an agent types: a question and a rule.

use std::hint::black_box;
use std::process::Command;

use super::{accepted, write_file};
use crate::engine::exec::{self, Options, Subject};
use crate::failure::Rule;
use crate::questions::{Execution, LineName};
use crate::trace::Trace;

/// Parses a line's name and an execution's number, and evaluates an expression in a recorded run.
pub fn question(bytes: &[u8]) -> bool {
    thread_local!(static RUN: Trace = record_objects());
    let Ok(text) = str::from_utf8(bytes) else {
        return false;
    };
    let is_expression = RUN.with(|trace| {
        let history = trace.history().expect("values were recorded");
        accepted(history.evaluate(text, trace.end.node)).is_some()
    });
    is_expression | accepted(text.parse::<LineName>()).is_some() | text.parse::<Execution>().is_ok()
}

/// Parses a rule of `--fail-if`, and checks that it survives being stored.
pub fn rule(bytes: &[u8]) -> bool {
    let parsed = str::from_utf8(bytes)
        .ok()
        .and_then(|text| accepted(text.parse::<Rule>()));
    let stored = parsed.map(|rule| (serde_json::to_string(&rule).expect("a rule is text"), rule));
    let check = |(json, rule): &(String, Rule)| {
        assert_eq!(
            black_box(serde_json::from_str(json).ok()).as_ref(),
            Some(rule)
        );
    };
    stored.inspect(check).is_some()
}

fn record_objects() -> Trace {
    let source = write_file("objects/objects.c", include_bytes!("objects.c"));
    let program = source.with_extension("");
    let mut cc = Command::new("cc");
    let status = cc
        .args(["-g", "-Wall", "-Werror", "-o"])
        .args([&program, &source])
        .status();
    assert!(status.expect("cc runs").success(), "cc builds objects.c");
    let command = exec::Command {
        program,
        ..exec::Command::default()
    };
    let subject = Subject::prepare(command, Vec::new(), Options::default()).expect("it crashes");
    Trace::with_values(&subject, b"").expect("its run can be recorded")
}
