//! `check-fix` on good repairs and bad ones.

use std::fs;

use serde_json::{Value, json};

use crate::workshop::{Ended, Workshop};

const SOURCE: &str = include_str!("../programs/lookup.c");
const FLAGS: &str = "-g -fsanitize=address";
const CHECK: &str = "check-fix run --execs 2000 --rng-seed 1 --jobs 1 --out new";
const GOOD: &str = "if (index >= 40) { return 1; }";

/// With `./old`, and in `run` the analysis of its crash after so many runs.
fn analysed(runs: u32) -> Workshop {
    let shop = Workshop::empty();
    shop.compile("old", SOURCE, FLAGS);
    shop.write("crash", "42");
    let flags = format!("--execs {runs} --rng-seed 1 --jobs 1");
    shop.succeeds(&format!("explain -i crash {flags} --out run -- ./old @@"));
    shop
}

#[track_caller]
fn check(shop: &Workshop, repair: &str, flags: &str, status: i32) -> Ended {
    shop.compile("fixed", &SOURCE.replace("/* repair */", repair), FLAGS);
    shop.ends(&format!("{CHECK} {flags} -- ./fixed @@"), status, &[])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn a_good_repair_passes_and_no_repair_fails() {
    let shop = analysed(1000);
    let before = shop.files("run");
    let report = check(&shop, GOOD, "--format json", 0).json();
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
    assert_eq!(shop.files("run"), before);

    let line = format!("{CHECK} -- ./old @@");
    let text = shop.ends(&line, 1, &[]).stdout;
    assert!(text.starts_with("Not fixed: "), "{text}");
    assert!(text.contains("\n  run/inputs/seed\n"), "{text}");
}

#[test]
fn a_repair_that_stops_only_the_known_inputs_is_caught() {
    // After one run, the corpus has hardly more than the original input.
    let shop = analysed(1);
    for repair in [
        "if (atoi(text) == 42) return 1;",
        "if (index > 40) return 1;",
    ] {
        let report = check(&shop, repair, "--before ./old --format json", 1).json();
        assert_eq!(report["still_crashing"], json!([]), "{repair}");
        let new = &report["new_crashes"][0];
        assert_eq!(new["like_original"], true, "{repair}");
        assert_eq!(new["passed_before"], false, "{repair}");
        let input = new["inputs"][0].as_str().unwrap();
        shop.succeeds(&format!("explain -i {input} --fe Stack -- ./fixed @@"));
    }
}

#[test]
fn harm_to_passing_inputs_is_reported() {
    let shop = analysed(1000);
    let report = check(&shop, "if (index >= 2) return 1;", "--format json", 0).json();
    let changed = list(&report["changed"]);
    assert!(!changed.is_empty());
    assert!(
        changed
            .iter()
            .all(|it| it["status"] == json!({"before": 0, "after": 1}))
    );

    let text = check(&shop, &format!("{GOOD} sum = 1000;"), "", 0).stdout;
    assert!(
        text.starts_with("Fixed: nothing crashes, but the result of "),
        "{text}"
    );
    assert!(text.contains(": output `PROGRAM: ./input: "), "{text}");

    let text = check(&shop, &format!("{GOOD} abort();"), "", 1).stdout;
    assert!(
        text.contains("Passed before, crashing now: ABRT at fixed.c:"),
        "{text}"
    );
}

#[test]
fn a_run_without_a_record_is_compared_with_the_old_program() {
    let shop = analysed(1000);
    let repair = format!("{GOOD} sum = 1000;");
    shop.write("run/behaviour.json", "{\"schema\": 2}");
    assert!(
        check(&shop, &repair, "", 1)
            .stderr
            .contains("format version 2")
    );
    fs::remove_file(shop.path("run/behaviour.json")).unwrap();
    assert!(
        check(&shop, &repair, "", 0)
            .stderr
            .contains("with --before")
    );
    let report = check(&shop, &repair, "--before ./old --format json", 0).json();
    assert!(!list(&report["changed"]).is_empty());
}

#[test]
fn the_input_keeps_the_suffix_that_it_was_analysed_with() {
    let shop = Workshop::empty();
    let picky = "if (!strstr(argv[1], \".num\")) { return 1; }";
    shop.compile("old", &SOURCE.replace("/* repair */", picky), FLAGS);
    shop.write("found/crash", "42");
    shop.succeeds("explain -i found/crash --execs 1 --suffix num --out one -- ./old @@");
    shop.succeeds("triage found --no-explain --suffix num --out all -- ./old @@");
    for run in ["one", "all"] {
        let line = format!("check-fix {run} --execs 1 -- ./old @@");
        shop.ends(&line, 1, &["the program crashes"]);
    }
    for run in ["one", "all/groups/1"] {
        shop.succeeds(&format!("explain --corpus {run} --fe Stack -- ./old @@"));
    }
}

#[test]
fn a_group_that_was_not_explained_still_knows_its_crash_and_program() {
    let shop = Workshop::empty();
    shop.compile("old", SOURCE, FLAGS);
    shop.write("found/crash", "42");
    shop.succeeds("triage found --no-explain --out all -- ./old @@");
    for run in ["all", "all/groups/1"] {
        let line = format!("check-fix {run} --execs 1 --format json -- ./old @@");
        let report = shop.ends(&line, 1, &[]).json();
        assert_eq!(report["still_crashing"][0]["like_original"], true, "{run}");
    }
    fs::remove_file(shop.path("old.c")).unwrap();
    shop.ends(
        "triage found --no-explain -- ./old @@",
        0,
        &["--source-map"],
    );
}

#[test]
fn a_crashing_input_that_is_slow_is_never_taken_for_fixed() {
    let shop = analysed(1);
    let slow = "if (index >= 40) while (clock() < CLOCKS_PER_SEC * 14 / 10) {}";
    let source = SOURCE.replace("/* repair */", slow);
    shop.compile("slow", &source, &format!("{FLAGS} -include time.h"));
    let line = "check-fix run --time 8 --execs 1 --format json -- ./slow @@";
    assert_eq!(shop.ends(line, 1, &[]).json()["passed"], false);

    shop.compile(
        "stuck",
        &SOURCE.replace("/* repair */", "for (;;) {}"),
        FLAGS,
    );
    let line = "check-fix run --timeout 100 --execs 1 -- ./stuck @@";
    shop.ends(line, 1, &["that used to crash ran out of time"]);
}

#[test]
fn a_check_that_shows_nothing_says_so() {
    let shop = analysed(1);
    shop.compile("plain", SOURCE, "-g");
    let text = shop
        .ends(
            &format!("{CHECK} -- ./plain @@"),
            1,
            &["rebuild with -fsanitize=address"],
        )
        .stdout;
    assert!(text.starts_with("Cannot tell: this build lacks"), "{text}");
    shop.ends("check-fix targets -- ./old @@", 1, &["holds no run"]);
}
