//! Tests `check-fix` on good repairs and bad ones.

use std::fs;

use serde_json::{Value, json};

use crate::test_dir::{Ended, TestDir};

const SOURCE: &str = include_str!("../programs/lookup.c");
const FLAGS: &str = "-g -fsanitize=address";
const CHECK: &str = "check-fix run --execs 2000 --rng-seed 1 --jobs 1 --out new";
const GOOD: &str = "if (index >= 40) { return 1; }";

/// Creates a folder with the program `./old`, and in `run` the analysis of its crash after `runs`
/// runs.
fn analysed(runs: u32) -> TestDir {
    let dir = TestDir::empty();
    dir.compile("old", SOURCE, FLAGS);
    dir.write("crash", "42");
    let flags = format!("--execs {runs} --rng-seed 1 --jobs 1");
    dir.succeeds(&format!("explain -i crash {flags} --out run -- ./old @@"));
    dir
}

#[track_caller]
fn check(dir: &TestDir, repair: &str, flags: &str, status: i32) -> Ended {
    dir.compile("fixed", &SOURCE.replace("/* repair */", repair), FLAGS);
    dir.ends(&format!("{CHECK} {flags} -- ./fixed @@"), status, &[])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn a_good_repair_passes_and_no_repair_fails() {
    let dir = analysed(1000);
    let before = dir.files("run");
    let report = check(&dir, GOOD, "--format json", 0).json();
    assert_eq!(report["passed"], true);
    for key in [
        "still_crashing",
        "new_crashes",
        "changed",
        "hanging",
        "warnings",
    ] {
        assert_eq!(report[key], json!([]), "{key}");
    }
    assert!(report["stats"]["compared"].as_u64().unwrap() > 0);
    assert_eq!(report["stats"]["executions"], 2000);
    assert_eq!(dir.files("run"), before);

    let line = format!("{CHECK} -- ./old @@");
    let text = dir.ends(&line, 1, &[]).stdout;
    assert!(text.starts_with("Not fixed: "), "{text}");
    assert!(text.contains("\n  run/inputs/seed\n"), "{text}");
}

#[test]
fn a_repair_that_stops_only_the_known_inputs_is_caught() {
    // After one run, the corpus has hardly more than the original input.
    let dir = analysed(1);
    for repair in [
        "if (atoi(text) == 42) return 1;",
        "if (index > 40) return 1;",
    ] {
        let report = check(&dir, repair, "--before ./old --format json", 1).json();
        assert_eq!(report["still_crashing"], json!([]), "{repair}");
        let new = &report["new_crashes"][0];
        assert_eq!(new["like_original"], true, "{repair}");
        assert_eq!(new["passed_before"], false, "{repair}");
        let input = new["inputs"][0].as_str().unwrap();
        dir.succeeds(&format!("explain -i {input} --fe Stack -- ./fixed @@"));
    }
}

#[test]
fn harm_to_passing_inputs_is_reported() {
    let dir = analysed(1000);
    let report = check(&dir, "if (index >= 2) return 1;", "--format json", 0).json();
    let changed = list(&report["changed"]);
    assert!(!changed.is_empty());
    assert!(
        changed
            .iter()
            .all(|input| input["status"] == json!({"before": 0, "after": 1}))
    );

    let text = check(&dir, &format!("{GOOD} sum = 1000;"), "", 0).stdout;
    assert!(
        text.starts_with("Fixed: nothing crashes, but the result of "),
        "{text}"
    );
    assert!(text.contains(": output `PROGRAM: ./input: "), "{text}");

    let text = check(&dir, &format!("{GOOD} abort();"), "", 1).stdout;
    assert!(
        text.contains("Passed before, crashing now: ABRT at fixed.c:"),
        "{text}"
    );
}

#[test]
fn a_run_without_a_record_is_compared_with_the_old_program() {
    let dir = analysed(1000);
    let repair = format!("{GOOD} sum = 1000;");
    dir.write("run/behaviour.json", "{\"schema\": 2}");
    assert!(
        check(&dir, &repair, "", 1)
            .stderr
            .contains("format version 2")
    );
    fs::remove_file(dir.path("run/behaviour.json")).unwrap();
    assert!(check(&dir, &repair, "", 0).stderr.contains("with --before"));
    let report = check(&dir, &repair, "--before ./old --format json", 0).json();
    assert!(!list(&report["changed"]).is_empty());
}

#[test]
fn the_input_keeps_the_suffix_that_it_was_analysed_with() {
    let dir = TestDir::empty();
    let picky = "if (!strstr(argv[1], \".num\")) { return 1; }";
    dir.compile("old", &SOURCE.replace("/* repair */", picky), FLAGS);
    dir.write("found/crash", "42");
    dir.succeeds("explain -i found/crash --execs 1 --suffix num --out one -- ./old @@");
    dir.succeeds("triage found --no-explain --suffix num --out all -- ./old @@");
    for run in ["one", "all"] {
        let line = format!("check-fix {run} --execs 1 -- ./old @@");
        dir.ends(&line, 1, &["the program crashes"]);
    }
    for run in ["one", "all/groups/1"] {
        dir.succeeds(&format!("explain --corpus {run} --fe Stack -- ./old @@"));
    }
}

#[test]
fn a_group_that_was_not_explained_still_knows_its_crash_and_program() {
    let dir = TestDir::empty();
    dir.compile("old", SOURCE, FLAGS);
    dir.write("found/crash", "42");
    dir.succeeds("triage found --no-explain --out all -- ./old @@");
    for run in ["all", "all/groups/1"] {
        let line = format!("check-fix {run} --execs 1 --format json -- ./old @@");
        let report = dir.ends(&line, 1, &[]).json();
        assert_eq!(report["still_crashing"][0]["like_original"], true, "{run}");
    }
    fs::remove_file(dir.path("old.c")).unwrap();
    dir.ends(
        "triage found --no-explain -- ./old @@",
        0,
        &["--source-map"],
    );
}

#[test]
fn a_crashing_input_that_is_slow_is_never_taken_for_fixed() {
    let dir = analysed(1);
    let slow = "if (index >= 40) while (clock() < CLOCKS_PER_SEC * 14 / 10) {}";
    let source = SOURCE.replace("/* repair */", slow);
    dir.compile("slow", &source, &format!("{FLAGS} -include time.h"));
    let line = "check-fix run --time 8 --execs 1 --format json -- ./slow @@";
    assert_eq!(dir.ends(line, 1, &[]).json()["passed"], false);

    dir.compile(
        "stuck",
        &SOURCE.replace("/* repair */", "for (;;) {}"),
        FLAGS,
    );
    let line = "check-fix run --timeout 100 --execs 1 -- ./stuck @@";
    dir.ends(line, 1, &["that used to crash ran out of time"]);
}

#[test]
fn a_check_that_shows_nothing_says_so() {
    let dir = analysed(1);
    dir.compile("plain", SOURCE, "-g");
    let text = dir
        .ends(
            &format!("{CHECK} -- ./plain @@"),
            1,
            &["rebuild with -fsanitize=address"],
        )
        .stdout;
    assert!(text.starts_with("Cannot tell: this build lacks"), "{text}");
    dir.ends("check-fix targets -- ./old @@", 1, &["holds no run"]);
}
