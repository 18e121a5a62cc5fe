//! Snapshots taken after the input has been read.

use super::traps::with_both_compilers;
use super::{ASAN, PATIENCE, build, summary};
use crate::engine::exec::process::memory_file::Capture;
use crate::engine::exec::process::plain;
use crate::engine::exec::server::{Reply, Server, Setup};
use crate::engine::exec::{ExecutorKind, Options};
use crate::engine::probe::Probes;

fn start_up_is_skipped(compiler: &str) {
    let long = vec![b'x'; 8192];
    let too_long = vec![b'y'; 9000];
    let inputs: [&[u8]; 10] = [
        b"hello",
        &long,
        b"ab",
        b">1234567",
        b">12",
        b"a\0b",
        b"!!",
        b"",
        b"!",
        &too_long,
    ];
    for flags in [
        ["-O0", "-DREAD=0"],
        ["-O2", "-DREAD=0"],
        ["-O0", "-DREAD=1"],
        ["-O2", "-DREAD=1"],
    ] {
        let context = format!("{compiler} {flags:?}");
        let program = build(compiler, "interpreter.c", &[&flags[..], &[ASAN]].concat());
        let subject = program.subject(
            b"!!",
            Options {
                executor: ExecutorKind::Snapshot,
                ..Options::default()
            },
        );
        let point = subject.late_point().expect(&context);
        assert!(point.skipped > 20_000, "{context} {point:?}");
        assert!(
            [2..=8192, 3..=8192].contains(&point.lengths),
            "{context} {point:?}"
        );

        let output = Capture::new().unwrap();
        let setup = Setup {
            late: Some(point),
            output: Some(&output),
            ..subject.setup(true)
        };
        let mut server =
            Server::start(setup, &subject.plan(&Probes::Path).unwrap()).expect(&context);
        let mut early =
            Server::start(subject.setup(false), &subject.plan(&Probes::Path).unwrap()).unwrap();
        let mut executor = subject.executor(&Probes::Path).unwrap();
        let mut printed = Vec::new();
        for input in inputs {
            let plain = plain::run(subject.launcher(), input, &[]).unwrap();
            assert_eq!(
                summary(&executor.run(input).unwrap()),
                summary(&plain.outcome),
                "{context}"
            );
            early.run(input, PATIENCE, &mut |_| {}).unwrap();
            assert_eq!(
                (executor.counters(), executor.path_hash()),
                (early.recording().counters(), early.recording().path_hash()),
                "{context}"
            );
            if server.can_run(input) {
                assert!(matches!(
                    server.run(input, PATIENCE, &mut |_| {}).unwrap(),
                    Reply::Ended(_)
                ));
                printed.extend(plain.stdout);
            }
        }
        assert_eq!(
            String::from_utf8_lossy(&output.read().unwrap()),
            String::from_utf8_lossy(&printed),
            "{context}"
        );
    }
}

with_both_compilers! {
    copied_input: start_up_is_skipped;
}

#[test]
fn a_look_at_the_input_or_an_unwritten_byte_keeps_the_snapshot_early() {
    for reader in ["-DREAD=2", "-DREAD=3"] {
        let program = build("cc", "interpreter.c", &[reader, ASAN]);
        assert!(
            program
                .subject(b"!!", Options::default())
                .late_point()
                .is_none(),
            "{reader}"
        );
    }
}
