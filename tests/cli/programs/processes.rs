//! Tests threads, child processes and signal handlers, and checks that nothing is left running.

use nix::sys::signal::Signal;

use super::*;
use crate::test_dir::wait_until;

const ENGINES: [&str; 2] = ["--engine probe", "--engine ptrace"];

#[test]
fn a_thread_that_blocks_signals_or_exhausts_its_stack() {
    let dir = habits();
    ranks_the_cause(&dir, "-- ./habits thread");
    finds_the_crash(&dir, "--engine ptrace -- ./habits thread");
    let ended = dir.succeeds(&format!("{QUICKLY} -- ./habits thread-recurses"));
    assert_crash(&ended.json(), "stack-overflow", "habits.c:recursion");
}

#[test]
fn a_crash_in_a_child_process() {
    let dir = habits();
    for habit in ["forks", "forks-and-fails", "ignores-children"] {
        for engine in ENGINES {
            let ended = finds_the_crash(&dir, &format!("{engine} -- ./habits {habit}"));
            assert!(ended.stderr.contains("child process"), "{}", ended.stderr);
        }
    }
    ranks_the_cause(&dir, "-- ./habits forks");
}

#[test]
fn a_crash_handler_of_the_programs_own() {
    let dir = habits();
    for habit in ["exits", "aborts", "raises", "jumps"] {
        for engine in ENGINES {
            finds_the_crash(&dir, &format!("{engine} -- ./habits handler-{habit}"));
        }
    }
    ranks_the_cause(&dir, "-- ./habits handler-exits");
    ranks_the_cause(&dir, "--executor fork -- ./habits handler-jumps");
}

#[test]
fn a_fault_that_the_program_provokes_and_survives_is_no_crash() {
    let dir = habits();
    for habit in ["handler-mends", "probes-first"] {
        let ended = ranks_the_cause(&dir, &format!("-- ./habits {habit}"));
        assert_eq!(ended.json()["stats"]["other_crashes"], 0, "{habit}");
    }
}

#[test]
fn a_handled_fault_alone_is_no_crash_under_either_engine() {
    let dir = habits();
    dir.write("crash", "harmless");
    for engine in ENGINES {
        let line = format!("{QUICKLY} {engine} -- ./habits handler-mends");
        dir.ends(&line, 3, &["does not crash"]);
    }
}

#[test]
fn a_daemon_does_not_outlive_us() {
    let dir = habits();
    for engine in ENGINES {
        finds_the_crash(&dir, &format!("{engine} -- ./habits daemon"));
        assert_eq!(dir.programs_running(), 0, "{engine}");
    }
}

#[test]
fn killing_us_during_a_plain_run_ends_its_daemon_and_nothing_else() {
    let dir = habits();
    let mut bystander = Command::new("sleep").arg("300").spawn().unwrap();
    let running = dir.start(&format!(
        "{QUICKLY} --timeout 200000 -- ./habits daemon-hangs"
    ));
    wait_until("the daemon runs", || dir.programs_running() >= 2);
    running.signal(Signal::SIGKILL);
    wait_until("all have ended", || dir.programs_running() == 0);
    assert_eq!(bystander.try_wait().unwrap(), None);
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

/// Returns the working folders of the processes whose program is in the test's folder.
fn scratch_folders(dir: &TestDir) -> Vec<std::path::PathBuf> {
    let root = dir.path("").canonicalize().unwrap();
    let processes = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    let is_ours = |process: &Path| {
        process
            .join("exe")
            .read_link()
            .is_ok_and(|program| program.starts_with(&root))
    };
    let ours = processes.filter(|process| is_ours(process));
    ours.filter_map(|process| process.join("cwd").read_link().ok())
        .collect()
}

#[test]
fn killing_us_at_any_moment_leaves_no_process_and_no_lasting_folder() {
    let dir = habits();
    let mut folders = Vec::new();
    for (flags, habit) in [
        ("--executor snapshot", "plain"),
        ("--executor fork", "daemon"),
        ("--engine ptrace", "daemon"),
    ] {
        for delay in [0, 40, 300] {
            let line = format!("explain -i crash --time 60 --da AFLcem --fe VulnLocFE {flags}");
            let running = dir.start(&format!("{line} -- ./habits {habit}"));
            wait_until("the program runs", || dir.programs_running() > 0);
            std::thread::sleep(std::time::Duration::from_millis(delay));
            folders.extend(scratch_folders(&dir));
            drop(running);
            let what = format!("all have ended, with {flags} and a kill after {delay} ms");
            wait_until(&what, || dir.programs_running() == 0);
        }
    }
    assert!(!folders.is_empty());
    finds_the_crash(&dir, "-- ./habits plain");
    wait_until("all are swept", || {
        !folders.iter().any(|folder| folder.exists())
    });
}

#[test]
fn our_own_parent_ignores_sigchld() {
    let line = format!("env --ignore-signal=CHLD rcabench {QUICKLY} -- ./habits plain");
    assert_crash(&succeeds(&habits(), &line).json(), "SEGV", "bug.h:crash");
}
