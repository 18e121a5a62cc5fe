//! Tests the engines against plain runs and against each other, on programs built during the test.

mod calls;
mod confinement;
mod crashes;
mod late;
mod lost;
mod scribbles;
mod snapshots;
mod traps;
mod workloads;

use std::ffi::OsString;
use std::time::Duration;

use super::process::memory_file::Capture;
use super::server::{Reply, Server, ServerSetup};
use super::testing::{Compiled, compile_with};
use super::{Engine, ExecutorKind, Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::{FailureKind, Outcome};

const ASAN: &str = "-fsanitize=address";
const TIMEOUT: Duration = Duration::from_secs(30);

fn build(compiler: &str, file: &str, flags: &[&str]) -> Compiled {
    compile_with(compiler, &format!("engine/{file}"), flags)
}

/// Returns options with a time limit that no busy machine reaches.
fn options() -> Options {
    Options {
        timeout: Some(TIMEOUT),
        ..Options::default()
    }
}

/// Returns each engine and kind of executor, as variations on `options`.
fn every_executor(options: Options) -> [Options; 4] {
    let kinds = [
        (Engine::Probe, ExecutorKind::Fork),
        (Engine::Probe, ExecutorKind::Snapshot),
        (Engine::Probe, ExecutorKind::Auto),
        (Engine::Ptrace, ExecutorKind::Auto),
    ];
    kinds.map(|(engine, executor)| Options {
        engine,
        executor,
        ..options.clone()
    })
}

/// Prepares a program of tests/programs/engine, each of which crashes on the input `!`.
fn subject(program: &Compiled) -> Subject {
    program.subject(b"!", options())
}

/// Prepares such a program with one more environment variable.
fn subject_with_variable(
    program: &Compiled,
    (name, value): (&str, impl Into<OsString>),
    options: Options,
) -> Subject {
    let mut command = program.command();
    command.env.push((name.into(), value.into()));
    Subject::prepare(command, b"!".to_vec(), options).unwrap()
}

/// Returns as much of an outcome as a plain run can show.
fn summary(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Crash(crash) if crash.kind == FailureKind::AssertionFailure => "ABRT".into(),
        // Without a sanitizer, an exhausted stack is a plain fault.
        Outcome::Crash(crash) if crash.is_stack_overflow() => "SEGV".into(),
        Outcome::Crash(crash) => crash.kind.to_string(),
        other => format!("{other:?}"),
    }
}

fn text(output: &[u8]) -> String {
    String::from_utf8_lossy(output).into_owned()
}

/// Asserts that one server gives, for each input in turn, the output and outcome of a plain run.
fn assert_like_plain(subject: &Subject, probes: &[Probes], inputs: &[&[u8]], context: &str) {
    let run_plain = |input: &&[u8]| subject.run_plain(input).unwrap();
    let expected = Vec::from_iter(inputs.iter().map(run_plain));
    let both_ways = |probes| [(probes, false), (probes, true)];
    for (probes, snapshots) in probes.iter().flat_map(both_ways) {
        let output = Capture::new().unwrap();
        let setup = ServerSetup {
            output: Some(&output),
            ..subject.setup(snapshots)
        };
        let mut server = Server::start(setup, &subject.plan(probes).unwrap()).unwrap();
        let mut printed = 0;
        for (input, plain) in inputs.iter().zip(&expected) {
            let shown = input.escape_ascii();
            let context = format!("{context}, {probes:?}, snapshots {snapshots}, input {shown}");
            let Reply::Ended(outcome) = server.run(input, TIMEOUT).unwrap() else {
                panic!("the run did not end: {context}")
            };
            assert_eq!(summary(&outcome), summary(&plain.outcome), "{context}");
            let all = output.read().unwrap();
            assert_eq!(text(&all[printed..]), text(&plain.stdout), "{context}");
            printed = all.len();
        }
    }
}
