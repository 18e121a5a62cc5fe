//! `triage` and `check-fix` on crashes that show only if the program is run in a certain way.

use serde_json::Value;

use crate::workshop::{Workshop, file_name};

const SOURCE: &str = include_str!("../programs/hidden_crash.c");

fn is_found_and_checked(flags: &str) {
    let shop = Workshop::empty();
    for (name, repair) in [
        ("old", ""),
        ("bad", "if (first == 'z') return 0;"),
        ("good", "if (first > 'm') return 0;"),
    ] {
        let source = SOURCE.replace("/* repair */", repair);
        shop.compile(name, &source, &format!("-g {flags}"));
    }
    shop.write("data/table", "");
    shop.write("found/a", "a");
    shop.write("found/z", "z");
    shop.succeeds("explain -i found/z --execs 1 --fe Stack --out one -- ./old");
    let triage =
        "triage found --no-explain --time 600 --format json --overwrite --out all -- ./old";
    assert_eq!(shop.succeeds(triage).json()["stats"]["crashing"], 1);

    let check = |run: &str, program: &str, status: i32| {
        let flags = "--execs 100 --rng-seed 1 --jobs 1 --format json";
        let line = format!("check-fix {run} {flags} -- ./{program}");
        shop.ends(&line, status, &[]).json()
    };
    for run in ["one", "all"] {
        let report = check(run, "bad", 1);
        assert_eq!(report["new_crashes"][0]["like_original"], true, "{report}");
    }
    check("all", "good", 0);

    // A run that has not recorded the way assumes it, or learns it from another of its inputs.
    let mut header = shop.json("all/groups/1/result.json");
    let provenance = header["provenance"].as_object_mut().unwrap();
    provenance.remove("needs").unwrap();
    shop.write("all/groups/1/result.json", &header.to_string());
    if !flags.contains("WAY=4") {
        assert_eq!(
            check("all", "bad", 1)["new_crashes"][0]["like_original"],
            true
        );
        check("all", "good", 0);
    }
    shop.write("all/groups/1/found/000001", "y");
    assert_eq!(
        check("all", "bad", 1)["still_crashing"][0]["like_original"],
        true
    );
}

/// The names of the inputs in each group, and of those that leak.
fn triaged(flags: &str, inputs: &str) -> (Vec<String>, String) {
    let shop = Workshop::empty();
    shop.compile("prog", SOURCE, &format!("-g -DOTHERS {flags}"));
    shop.write("data/table", "");
    for (number, input) in inputs.chars().enumerate() {
        shop.write(&format!("found/{number}{input}"), &input.to_string());
    }
    let line = "triage found --no-explain --time 600 --format json --out all -- ./prog";
    let report = shop.succeeds(line).json();
    let names = |paths: &Value| -> String {
        let paths = paths.as_array().unwrap().iter();
        paths.map(|it| &file_name(it)[1..]).collect()
    };
    let groups = report["groups"].as_array().unwrap().iter();
    let groups: Vec<String> = groups.map(|it| names(&it["inputs"])).collect();
    // Each group's run knows its own way, with no input left that could show it.
    let repair = "if (first == 'y' || first == 'z') return 0;";
    shop.compile(
        "bad",
        &SOURCE.replace("/* repair */", repair),
        &format!("-g {flags}"),
    );
    let hidden = 1 + groups.iter().position(|it| it == "yz").unwrap();
    if !flags.contains("WAY=4") {
        let line =
            format!("check-fix all/groups/{hidden} --execs 100 --rng-seed 1 --jobs 1 -- ./bad");
        shop.ends(&line, 1, &["the program crashes"]);
    }
    (groups, names(&report["leaking"]))
}

#[test]
fn an_ordinary_crash_does_not_hide_those_that_need_another_way() {
    let undefined = "-DWAY=1 -fsanitize=undefined -fno-sanitize=null";
    for flags in [undefined, "-DWAY=2", "-DWAY=3", "-DWAY=4"] {
        assert_eq!(triaged(flags, "!ayz").0, ["yz", "!"], "{flags}");
    }
}

#[test]
fn undefined_behaviour_does_not_take_the_place_of_a_later_crash() {
    let shop = Workshop::empty();
    shop.compile(
        "prog",
        SOURCE,
        "-g -DOTHERS -DWAY=1 -fsanitize=signed-integer-overflow",
    );
    shop.write("found/0", "z");
    shop.write("found/1", "?");
    let line = "triage found --execs 20 --format json -- ./prog";
    let groups = &shop.succeeds(line).json()["groups"];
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
