//! A late snapshot skips start-up, and still gives the results of a plain run.

use super::traps::with_both_compilers;
use super::{ASAN, TIMEOUT, build, options, summary, text};
use crate::engine::exec::process::memory_file::Capture;
use crate::engine::exec::server::{Reply, Server, ServerSetup};
use crate::engine::exec::{ExecutorKind, Extremes};
use crate::engine::probe::Probes;
use crate::program::SiteKind;

fn start_up_is_skipped(compiler: &str) {
    let (long, too_long) = ("x".repeat(8192), "y".repeat(9000));
    let inputs = [
        "hello", &long, "ab", ">1234567", ">12", "a\0b", "!!", "", "!", &too_long,
    ];
    let levels = |reader| [["-O0", reader], ["-O2", reader]];
    for flags in [levels("-DREAD=0"), levels("-DREAD=1")].concat() {
        let context = format!("{compiler} {flags:?}");
        let program = build(compiler, "interpreter.c", &[&flags[..], &[ASAN]].concat());
        let mut options = options();
        options.executor = ExecutorKind::Snapshot;
        let subject = program.subject(b"!!", options);
        let point = subject.late_snapshot_point().expect(&context);
        assert!(point.skipped > 20_000, "{context} {point:?}");
        let is_expected = [2..=8192, 3..=8192].contains(&point.lengths);
        assert!(is_expected, "{context} {point:?}");

        let output = Capture::new().unwrap();
        let setup = ServerSetup {
            late: Some(point),
            output: Some(&output),
            ..subject.setup(true)
        };
        let plan = subject.plan(&Probes::Path).unwrap();
        let mut server = Server::start(setup, &plan).expect(&context);
        let mut early = Server::start(subject.setup(false), &plan).unwrap();
        let mut executor = subject.executor(&Probes::Path).unwrap();
        let mut printed = Vec::new();
        for input in inputs.map(str::as_bytes) {
            let plain = subject.launcher().run_plain(input).unwrap();
            let outcome = executor.run(input).unwrap();
            assert_eq!(summary(&outcome), summary(&plain.outcome), "{context}");
            early.run(input, TIMEOUT).unwrap();
            assert_eq!(executor.counters(), early.recording.counters(), "{context}");
            assert_eq!(executor.path_hash(), early.recording.path_hash, "{context}");
            if server.can_run(input) {
                let reply = server.run(input, TIMEOUT).unwrap();
                assert!(matches!(reply, Reply::Ended(_)));
                printed.extend(plain.stdout);
            }
        }
        assert_eq!(text(&output.read().unwrap()), text(&printed), "{context}");
    }
}

#[test]
fn the_values_of_a_skipped_start_up_are_those_of_each_input() {
    for reader in ["-DREAD=0", "-DREAD=1"] {
        let program = build("cc", "interpreter.c", &[reader, ASAN]);
        let subject = program.subject(b"!!", options());
        let mut late = subject.executor(&Probes::Values).unwrap();
        let plan = subject.plan(&Probes::Values).unwrap();
        let mut early = Server::start(subject.setup(false), &plan).unwrap();
        // Addresses and flags may differ between any two processes.
        let numbers = |values: &[Extremes]| {
            let is_number = |seen: &&Extremes| {
                let kind = subject.program().sites()[seen.site as usize].kind;
                seen.max < 1 << 32 && kind != SiteKind::Flags
            };
            Vec::from_iter(values.iter().filter(is_number).copied())
        };
        for length in [3, 40, 5000, 8192] {
            let input = vec![b'x'; length];
            late.run(&input).unwrap();
            early.run(&input, TIMEOUT).unwrap();
            assert!(late.probe_backend().unwrap().server.is_late(), "{reader}");
            assert_eq!(
                numbers(late.values()),
                numbers(early.recording.values()),
                "{reader} {length}"
            );
        }
    }
}

with_both_compilers! {
    copied_input: start_up_is_skipped;
}

#[test]
fn a_look_at_the_input_or_an_unwritten_byte_keeps_the_snapshot_early() {
    for reader in ["-DREAD=2", "-DREAD=3"] {
        let program = build("cc", "interpreter.c", &[reader, ASAN]);
        let subject = program.subject(b"!!", options());
        assert!(subject.late_snapshot_point().is_none(), "{reader}");
    }
}
