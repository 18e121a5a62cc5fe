//! The program writes only where it may, and opens no socket.

use super::build;
use crate::engine::exec::process::scratch::Scratch;
use crate::engine::exec::{Command, Engine, ExecutorKind, Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

const REFUSED: Outcome = Outcome::Pass(20);
const ALLOWED: Outcome = Outcome::Pass(21);

#[test]
fn writes_and_sockets_are_refused_unless_allowed() {
    let program = build("cc", "state.c", &["-pthread"]);
    let outside = program.folder.path().join("outside");
    let command = Command {
        env: vec![("OUTSIDE".into(), outside.clone().into())],
        ..program.command()
    };
    let run = |options: Options| {
        let subject = Subject::prepare(command.clone(), b"!".to_vec(), options).unwrap();
        let mut executor = subject.executor(&Probes::Coverage).unwrap();
        [b"W", b"S"].map(|input| executor.run(input).unwrap())
    };
    for (engine, executor) in [
        (Engine::Probe, ExecutorKind::Fork),
        (Engine::Probe, ExecutorKind::Snapshot),
        (Engine::Ptrace, ExecutorKind::Fork),
    ] {
        assert_eq!(
            run(Options {
                engine,
                executor,
                ..Options::default()
            }),
            [REFUSED, REFUSED]
        );
    }
    assert!(!outside.exists());
    assert_eq!(
        run(Options {
            allow_write: vec![program.folder.path().into()],
            ..Options::default()
        }),
        [ALLOWED, REFUSED]
    );
    assert_eq!(
        run(Options {
            confine: false,
            ..Options::default()
        }),
        [ALLOWED, ALLOWED]
    );
}

#[test]
fn a_file_named_in_the_arguments_is_lent_as_a_copy() {
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("settings.txt");
    std::fs::write(&settings, "original").unwrap();
    let mut scratch = Scratch::new("input".as_ref(), std::slice::from_ref(&settings)).unwrap();
    let lent = scratch.path().join("settings.txt");
    std::fs::write(&lent, "scribble").unwrap();
    scratch.restore().unwrap();
    assert_eq!(
        [&settings, &lent].map(|path| std::fs::read_to_string(path).unwrap()),
        ["original"; 2]
    );
}

#[test]
fn a_helper_that_crashes_is_the_programs_affair_and_a_daemon_does_not_outlive_the_run() {
    let program = build("cc", "state.c", &["-pthread"]);
    let record = program.folder.path().join("daemon");
    let command = Command {
        env: vec![("OUTSIDE".into(), record.clone().into())],
        ..program.command()
    };
    let options = Options {
        allow_write: vec![program.folder.path().into()],
        ..Options::default()
    };
    let subject = Subject::prepare(command, b"!".to_vec(), options).unwrap();
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    assert_eq!(executor.run(b"K").unwrap(), Outcome::Pass(0));
    assert_eq!(executor.run(b"D").unwrap(), Outcome::Pass(1));
    let daemon: u32 = std::fs::read_to_string(record).unwrap().parse().unwrap();
    assert!(!std::path::Path::new(&format!("/proc/{daemon}")).exists());
}
