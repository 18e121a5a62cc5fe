//! The engines against plain runs and against each other, on programs built during the test.

mod calls;
mod confinement;
mod crashes;
mod late;
mod scribbles;
mod snapshots;
mod traps;
mod workloads;

use std::time::Duration;

use super::process::memory_file::Capture;
use super::process::plain;
use super::server::{Reply, Server, Setup};
use super::testing::{Compiled, compile_with};
use super::{Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::{FailureKind, Outcome};

const ASAN: &str = "-fsanitize=address";
const PATIENCE: Duration = Duration::from_secs(30);

fn build(compiler: &str, file: &str, flags: &[&str]) -> Compiled {
    compile_with(compiler, &format!("engine/{file}"), flags)
}

/// Every program in tests/programs/engine crashes on this input.
fn subject(program: &Compiled, options: Options) -> Subject {
    program.subject(
        b"!",
        Options {
            timeout: options.timeout.or(Some(PATIENCE)),
            ..options
        },
    )
}

/// What a plain run can tell of an outcome.
fn summary(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Crash(crash) if crash.kind == FailureKind::AssertionFailure => "ABRT".into(),
        // Without a sanitizer, an exhausted stack is a plain fault.
        Outcome::Crash(crash) if crash.is_stack_overflow() => "SEGV".into(),
        Outcome::Crash(crash) => crash.kind.to_string(),
        other => format!("{other:?}"),
    }
}

/// Asserts that one server gives, for each input in turn, the output and outcome of a plain run.
fn assert_like_plain(subject: &Subject, probes: &[Probes], inputs: &[&[u8]], context: &str) {
    let expected: Vec<_> = inputs
        .iter()
        .map(|input| plain::run(subject.launcher(), input, &[]).unwrap())
        .collect();
    for (probes, snapshots) in probes
        .iter()
        .flat_map(|probes| [(probes, false), (probes, true)])
    {
        let output = Capture::new().unwrap();
        let setup = Setup {
            output: Some(&output),
            ..subject.setup(snapshots)
        };
        let mut server = Server::start(setup, &subject.plan(probes).unwrap()).unwrap();
        let mut printed = 0;
        for (input, plain) in inputs.iter().zip(&expected) {
            let context = format!(
                "{context}, {probes:?}, snapshots {snapshots}, input {}",
                input.escape_ascii()
            );
            let Reply::Ended(outcome) = server.run(input, PATIENCE, &mut |_| {}).unwrap() else {
                panic!("the run did not end: {context}")
            };
            assert_eq!(summary(&outcome), summary(&plain.outcome), "{context}");
            let all = output.read().unwrap();
            assert_eq!(
                String::from_utf8_lossy(&all[printed..]),
                String::from_utf8_lossy(&plain.stdout),
                "{context}"
            );
            printed = all.len();
        }
    }
}
