//! Tests `triage` and `check-fix` on crashes that show only with certain launch settings.

use serde_json::Value;

use crate::test_dir::{TestDir, file_name};

const SOURCE: &str = include_str!("../programs/hidden_crash.c");

fn is_found_and_checked(flags: &str) {
    let dir = TestDir::empty();
    for (name, repair) in [
        ("old", ""),
        ("bad", "if (first == 'z') return 0;"),
        ("good", "if (first > 'm') return 0;"),
    ] {
        let source = SOURCE.replace("/* repair */", repair);
        dir.compile(name, &source, &format!("-g {flags}"));
    }
    dir.write("data/table", "");
    dir.write("found/a", "a");
    dir.write("found/z", "z");
    dir.succeeds("explain -i found/z --execs 1 --fe Stack --out one -- ./old");
    let triage =
        "triage found --no-explain --time 600 --format json --overwrite --out all -- ./old";
    assert_eq!(dir.succeeds(triage).json()["stats"]["crashing"], 1);

    let check = |run: &str, program: &str, status: i32| {
        let flags = "--execs 100 --rng-seed 1 --jobs 1 --format json";
        let line = format!("check-fix {run} {flags} -- ./{program}");
        dir.ends(&line, status, &[]).json()
    };
    for run in ["one", "all"] {
        let report = check(run, "bad", 1);
        assert_eq!(report["new_crashes"][0]["like_original"], true, "{report}");
    }
    check("all", "good", 0);

    // A run that has not recorded the way assumes it, or learns it from another of its inputs.
    let mut header = dir.json("all/groups/1/result.json");
    let provenance = header["provenance"].as_object_mut().unwrap();
    provenance.remove("needs").unwrap();
    dir.write("all/groups/1/result.json", &header.to_string());
    if !flags.contains("WAY=4") {
        assert_eq!(
            check("all", "bad", 1)["new_crashes"][0]["like_original"],
            true
        );
        check("all", "good", 0);
    }
    dir.write("all/groups/1/found/000001", "y");
    assert_eq!(
        check("all", "bad", 1)["still_crashing"][0]["like_original"],
        true
    );
}

/// Runs `triage`, and returns the names of the inputs in each group and of those that leak.
fn triaged(flags: &str, inputs: &str) -> (Vec<String>, String) {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, &format!("-g -DOTHERS {flags}"));
    dir.write("data/table", "");
    for (number, input) in inputs.chars().enumerate() {
        dir.write(&format!("found/{number}{input}"), &input.to_string());
    }
    let line = "triage found --no-explain --time 600 --format json --out all -- ./prog";
    let report = dir.succeeds(line).json();
    let names = |paths: &Value| -> String {
        let paths = paths.as_array().unwrap().iter();
        paths.map(|path| &file_name(path)[1..]).collect()
    };
    let groups = report["groups"].as_array().unwrap().iter();
    let groups: Vec<String> = groups.map(|group| names(&group["inputs"])).collect();
    // Each group's run knows its own way, with no input left that could show it.
    let repair = "if (first == 'y' || first == 'z') return 0;";
    dir.compile(
        "bad",
        &SOURCE.replace("/* repair */", repair),
        &format!("-g {flags}"),
    );
    let hidden = 1 + groups.iter().position(|names| names == "yz").unwrap();
    if !flags.contains("WAY=4") {
        let line =
            format!("check-fix all/groups/{hidden} --execs 100 --rng-seed 1 --jobs 1 -- ./bad");
        dir.ends(&line, 1, &["the program crashes"]);
    }
    (groups, names(&report["leaking"]))
}

#[test]
fn an_ordinary_crash_does_not_hide_those_that_need_other_settings() {
    let undefined = "-DWAY=1 -fsanitize=undefined -fno-sanitize=null";
    for flags in [undefined, "-DWAY=2", "-DWAY=3", "-DWAY=4"] {
        assert_eq!(triaged(flags, "!ayz").0, ["yz", "!"], "{flags}");
    }
}

#[test]
fn undefined_behaviour_does_not_take_the_place_of_a_later_crash() {
    let dir = TestDir::empty();
    dir.compile(
        "prog",
        SOURCE,
        "-g -DOTHERS -DWAY=1 -fsanitize=signed-integer-overflow",
    );
    dir.write("found/0", "z");
    dir.write("found/1", "?");
    let line = "triage found --execs 20 --format json -- ./prog";
    let groups = &dir.succeeds(line).json()["groups"];
    assert_eq!(
        groups[0]["explanation"]["crash"]["kind"],
        "signed-integer-overflow"
    );
    assert_eq!(groups[1]["explanation"]["crash"]["kind"], "SEGV");
}

#[test]
fn leaks_are_listed_apart() {
    assert_eq!(triaged("-DWAY=0 -fsanitize=address", "a#yz").1, "#");
}

#[test]
fn undefined_behaviour_that_is_only_reported() {
    is_found_and_checked("-DWAY=1 -fsanitize=undefined");
}

#[test]
fn a_fault_in_a_child() {
    is_found_and_checked("-DWAY=2");
}

#[test]
fn a_fault_under_a_handler() {
    is_found_and_checked("-DWAY=3");
}

#[test]
fn a_crash_that_needs_a_folder() {
    is_found_and_checked("-DWAY=4");
}
