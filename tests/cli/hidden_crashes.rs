//! `triage` and `check-fix` on crashes that show only if the program is run in a certain way.

use crate::workshop::Workshop;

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

    // A run that has not recorded the way learns it from another of its inputs.
    let mut header = shop.json("all/groups/1/result.json");
    let provenance = header["provenance"].as_object_mut().unwrap();
    provenance.remove("needs").unwrap();
    shop.write("all/groups/1/result.json", &header.to_string());
    shop.write("all/groups/1/found/000001", "y");
    assert_eq!(
        check("all", "bad", 1)["still_crashing"][0]["like_original"],
        true
    );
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
