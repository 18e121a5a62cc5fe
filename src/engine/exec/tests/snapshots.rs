//! Tests that restoring a snapshot leaves nothing of one run for the next to see.

use std::time::{Duration, Instant};

use super::traps::with_both_compilers;
use super::{ASAN, assert_like_plain, build, options, subject};
use crate::engine::exec::process::reaper::program_under;
use crate::engine::exec::{Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

/// Disturbs the process in each way that a letter of state.c stands for, with and without a crash
/// after it.
fn state_is_restored(compiler: &str) {
    let letters = "cCrowiIxjvhbgaAkmu".bytes();
    let inputs: Vec<Vec<u8>> = letters
        .flat_map(|letter| [vec![letter], vec![], vec![letter, b'n'], vec![letter, b'.']])
        .collect();
    let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    for flags in [&["-pthread"][..], &["-pthread", ASAN]] {
        let program = build(compiler, "state.c", flags);
        for args in [vec!["@@".into()], vec![]] {
            let context = format!("{compiler} {flags:?} {args:?}");
            let mut command = program.command();
            command.args = args;
            let subject = Subject::prepare(command, b"!".to_vec(), options()).unwrap();
            assert_like_plain(&subject, &[Probes::Coverage], &inputs, &context);
        }
    }
}

with_both_compilers! {
    state: state_is_restored;
}

#[test]
fn ordinary_runs_keep_their_snapshot() {
    let program = build("cc", "state.c", &["-pthread", ASAN]);
    let subject = subject(&program);
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    executor.run(b"oja").unwrap();
    let first = executor.counters().to_vec();
    for input in [b"wn", b"hx", b"mc", b"gr", b"Un"].repeat(20) {
        executor.run(input).unwrap();
        let status = &executor.probe_backend().unwrap().server.run_status;
        assert_eq!(status.discarded_for(), None, "{input:?}");
    }
    executor.run(b"oja").unwrap();
    assert_eq!(executor.counters(), first);
    assert_eq!(subject.trust().fork_reason(), None);
}

#[test]
fn a_run_that_times_out_is_undone_wherever_it_was_stopped() {
    let program = build("cc", "state.c", &["-pthread"]);
    let mut limited = options();
    limited.timeout = Some(Duration::from_millis(100));
    let subject = program.subject(b"!", limited);
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    let runner = |executor: &Executor| {
        program_under(executor.probe_backend().unwrap().server.process_id()).unwrap()
    };
    executor.run(b"oja").unwrap();
    let (first, mut kept) = (executor.counters().to_vec(), 0);
    // The second loop spends most of its time in the runtime.
    for input in [b"l", b"L"].repeat(5) {
        let before = runner(&executor);
        assert_eq!(executor.run(input).unwrap(), Outcome::Timeout);
        assert_eq!(executor.run(b"oja").unwrap(), Outcome::Pass(0));
        assert_eq!(executor.counters(), first);
        kept += usize::from(runner(&executor) == before);
    }
    assert!(kept > 0);
    assert_eq!(subject.trust().fork_reason(), None);
}

#[test]
fn threads_and_children_fall_back_to_forking_and_earlier_results_stand() {
    let program = build("cc", "state.c", &["-pthread", ASAN]);
    for input in [b"T", b"F"] {
        let subject = subject(&program);
        let mut executor = subject.executor(&Probes::Coverage).unwrap();
        assert_eq!(executor.run(input).unwrap(), Outcome::Pass(1));
        drop(executor);
        let reason = subject.fork_reason().unwrap();
        assert!(reason.contains("threads or processes"));
        assert_eq!(subject.take_unreliable_since(), None);
    }
}

#[test]
fn state_that_survives_a_snapshot_makes_earlier_results_unreliable() {
    let program = build("cc", "remembers.c", &[]);
    let subject = subject(&program);
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    let start = Instant::now();
    for _ in 0..12 {
        assert_eq!(executor.run(b"a").unwrap(), Outcome::Pass(0));
    }
    let reason = subject.fork_reason().unwrap();
    assert!(reason.contains("changed the result"));
    assert!(subject.take_unreliable_since().unwrap() > start);
}
