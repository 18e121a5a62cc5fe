//! Tests a program whose wild writes land in the memory that it shares with rcabench.

use super::*;

fn scribbler() -> TestDir {
    built("$CC scribbles.c -o scribbles; printf Rzbb >crash")
}

#[test]
fn on_some_inputs_under_each_executor() {
    let dir = scribbler();
    for executor in ["auto", "fork", "snapshot"] {
        let flags = format!("--executor {executor} --timeout 300 -- ./scribbles @@");
        let ended = ranks_the_cause(&dir, &flags);
        assert!(ended.stderr.contains("overwrites"), "{}", ended.stderr);
    }
}

/// Corrupt data that leaves the guard words intact reaches every method, and none may panic.
#[test]
fn on_the_crashing_input_itself() {
    let dir = scribbler();
    let (everything, random_data, false_records) = (1, 5, 35);
    for way in [everything, random_data, false_records] {
        fs::write(dir.path("crash"), [b'R', b'z', way]).unwrap();
        for method in [
            "",
            "--da AFLcem --fe AuroraFE",
            "--da ConcFuzz --fe VulnLocFE",
        ] {
            let line = "explain -i crash --format json --execs 40 --jobs 1 --rng-seed 1";
            let ended = dir.succeeds(&format!("{line} --timeout 300 {method} -- ./scribbles @@"));
            assert_crash(&ended.json(), "SEGV", "bug.h:crash");
        }
    }
}

#[test]
fn a_crash_that_has_wrecked_the_runtime_is_still_a_crash() {
    let (dir, random_runtime) = (scribbler(), 7);
    fs::write(dir.path("crash"), [b'R', b'z', random_runtime]).unwrap();
    let ended = dir.succeeds(&format!("{QUICKLY} -- ./scribbles @@"));
    assert_eq!(ended.json()["crash"]["kind"], "SEGV");
}
