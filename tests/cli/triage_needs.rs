//! `triage` loses no finding: each is run as it needs, and what is done outlives a kill.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::workshop::{Workshop, file_name, wait_until};

const SOURCE: &str = include_str!("../programs/picky.c");

/// With `./prog`, and in `found/` these files, each of which holds the first letter of its name.
fn workshop(names: &[&str]) -> Workshop {
    let shop = Workshop::empty();
    shop.compile("prog", SOURCE, "-g");
    for name in names {
        let first = &name.rsplit('/').next().unwrap()[..1];
        shop.write(&format!("found/{name}"), first);
    }
    shop
}

fn triage(shop: &Workshop, flags: &str) -> Value {
    let line = format!("triage found {flags} --format json --out kept -- ./prog @@");
    shop.succeeds(&line).json()
}

fn names(paths: &Value) -> Vec<&str> {
    paths.as_array().unwrap().iter().map(file_name).collect()
}

fn groups(report: &Value) -> Vec<Vec<&str>> {
    let groups = report["groups"].as_array().unwrap().iter();
    groups.map(|group| names(&group["inputs"])).collect()
}

#[test]
fn each_finding_is_run_explained_and_kept_with_its_own_suffix() {
    let shop = workshop(&[
        "g.gif", "p1.png", "p2.png", "p3.png", "p4", "p5.png", "t.tar.gz",
    ]);
    let report = triage(&shop, "--execs 20 --fe Stack");
    let expected = [
        vec!["p1.png", "p2.png", "p3.png", "p4", "p5.png"],
        vec!["g.gif"],
        vec!["t.tar.gz"],
    ];
    assert_eq!(groups(&report), expected);
    for (number, suffix) in (1..).zip(["png", "gif", "tar.gz"]) {
        assert!(
            report["groups"][number - 1]["explanation"].is_object(),
            "{suffix}"
        );
        assert!(shop.has(&format!("kept/groups/{number}/found/000000.{suffix}")));
        let line = format!("check-fix kept/groups/{number} --execs 1 --format json -- ./prog @@");
        let checked = shop.ends(&line, 1, &[]).json();
        assert_eq!(
            checked["still_crashing"][0]["like_original"], true,
            "{suffix}"
        );
    }
}

#[test]
fn each_finding_gets_the_files_and_libraries_that_it_uses() {
    let passing = Vec::from_iter((0..40).map(|number| format!("b{number}")));
    let mut all = vec!["a", "c", "f", "l"];
    all.extend(passing.iter().map(String::as_str));
    let shop = workshop(&all);
    shop.write("fonts", "");
    shop.write("colours", "");
    let plugin = "int *volatile nothing;\nint run(void) { return *nothing; }\n";
    shop.compile("plugin.so", plugin, "-g -shared -fPIC");
    let report = triage(&shop, "--no-explain --time 600");
    assert_eq!(groups(&report), [["a"], ["c"], ["f"], ["l"]]);
    let line = SOURCE
        .lines()
        .position(|line| line.contains("with colours"));
    assert_eq!(report["groups"][1]["crash"]["line"], line.unwrap() + 1);
    assert_eq!(report["groups"][3]["crash"]["function"], "run");
}

#[test]
fn a_finding_that_crashes_only_sometimes_is_grouped_with_its_place() {
    let shop = workshop(&["a", "e", "r1", "r2"]);
    let report = triage(&shop, "--no-explain --time 600");
    assert_eq!(groups(&report), [vec!["r1", "r2"], vec!["a"], vec!["e"]]);
    assert!(report["groups"][2]["crash"]["line"].is_u64());
}

#[test]
fn a_first_finding_that_hangs_costs_no_other() {
    let shop = workshop(&["h", "p1.png", "p2.png"]);
    let report = triage(&shop, "--no-explain --timeout 100 --time 20");
    assert_eq!(groups(&report), [["p1.png", "p2.png"]]);
    assert_eq!(names(&report["hanging"]), ["h"]);
}

#[test]
fn a_slow_crash_after_a_quick_one_is_no_hang() {
    let shop = workshop(&["a", "s"]);
    assert_eq!(
        groups(&triage(&shop, "--no-explain --time 600")),
        [["a"], ["s"]]
    );
}

#[test]
fn every_file_is_accounted_for() {
    let all = [
        "crashes/a1",
        "crashes/README.txt",
        "queue/a2",
        "fuzzer_stats",
        ".cur_input",
        "a3-by-hand",
        "minimised/a4",
        "notes",
    ];
    let report = triage(&workshop(&all), "--no-explain --time 600");
    assert_eq!(groups(&report), [["a1", "a3-by-hand", "a4"]]);
    let listed = |key: &str| -> BTreeSet<&str> {
        let files = report[key].as_array().unwrap().iter();
        files.map(|file| file_name(&file["path"])).collect()
    };
    assert_eq!(listed("skipped"), ["notes"].into());
    assert_eq!(
        listed("ignored"),
        ["README.txt", "a2", "fuzzer_stats", ".cur_input"].into()
    );
}

#[test]
fn every_warning_is_in_the_json() {
    let shop = workshop(&["a"]);
    shop.compile(
        "prog",
        include_str!("../programs/hidden_crash.c"),
        "-g -DWAY=2",
    );
    shop.write("found/z", "z");
    std::fs::remove_file(shop.path("prog.c")).unwrap();
    let ended = shop.succeeds("triage found --no-explain --time 600 --format json -- ./prog");
    let printed = ended
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("warning: "));
    let (printed, report) = (Vec::from_iter(printed), ended.json());
    assert!(printed.len() >= 2, "{printed:?}");
    for warning in printed {
        assert!(
            report["warnings"]
                .as_array()
                .unwrap()
                .contains(&warning.into()),
            "{warning}"
        );
    }
}

#[test]
fn an_older_triage_is_replaced_only_by_a_whole_one() {
    let shop = workshop(&["a"]);
    let older = triage(&shop, "--no-explain --time 600");
    shop.write("found/p.png", "p");
    let running =
        shop.start("triage found --da AFLcem --time 600 --overwrite --out kept -- ./prog @@");
    wait_until("the groups are known", || {
        shop.has("kept/unfinished/triage.json")
    });
    running.signal(Signal::SIGKILL);
    shop.finish(running);
    assert_eq!(shop.json("kept/triage.json"), older);
    assert_eq!(groups(&shop.json("kept/unfinished/triage.json")).len(), 2);

    let newer = triage(&shop, "--execs 20 --fe Stack --overwrite");
    assert_eq!(shop.json("kept/triage.json"), newer);
    assert!(shop.has("kept/groups/2/report.json") && !shop.has("kept/unfinished"));
}

#[test]
fn a_crash_that_confinement_causes_is_no_group() {
    let shop = workshop(&["a", "w"]);
    let write = format!(
        "if (first == 'w' && !fopen({:?}, \"w\")) abort();",
        shop.path("log")
    );
    shop.compile("prog", &SOURCE.replace("/* repair */", &write), "-g");
    let report = triage(&shop, "--no-explain --time 600");
    assert_eq!(groups(&report), [["a"]]);
    assert!(
        report["skipped"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("--allow-write")
    );
}

#[test]
fn a_real_crash_and_one_that_confinement_causes_are_told_apart_in_one_function() {
    for real in ["b", "z"] {
        let shop = workshop(&[real, "w"]);
        let calls = format!(
            "if (first == 'w' && !fopen({:?}, \"w\")) die();\nif (first == '{real}') die();",
            shop.path("log")
        );
        let source = SOURCE.replace("int main", "void die(void) { abort(); }\nint main");
        shop.compile("prog", &source.replace("/* repair */", &calls), "-g");
        let report = triage(&shop, "--no-explain --time 600");
        assert_eq!(groups(&report), [[real]]);
        assert_eq!(file_name(&report["skipped"][0]["path"]), "w");
    }
}

#[test]
fn a_crash_that_confinement_hides_is_skipped_with_the_denial() {
    let shop = workshop(&["a", "b", "w"]);
    let log = shop.path("log");
    let write = format!("if (first == 'w' && fopen({log:?}, \"w\")) abort();");
    shop.compile("prog", &SOURCE.replace("/* repair */", &write), "-g");
    let report = triage(&shop, "--no-explain --time 600");
    assert_eq!(names(&report["not_crashing"]), ["b"]);
    let reason = report["skipped"][0]["reason"].as_str().unwrap();
    let denial = format!("{} (give --allow-write", log.display());
    assert!(reason.contains(&denial), "{reason}");
}

#[test]
fn groups_and_explored_inputs_outlive_a_kill_and_a_hang_up() {
    for signal in [Signal::SIGKILL, Signal::SIGHUP] {
        let shop = workshop(&["a1", "a2", "p.png", "g.gif"]);
        let running = shop.start("triage found --da AFLcem --time 12 --out kept -- ./prog @@");
        wait_until("a group is explained", || {
            shop.has("kept/groups/1/report.json")
        });
        running.signal(signal);
        shop.finish(running);
        let report = shop.json("kept/triage.json");
        assert_eq!(
            (groups(&report).len(), &report["interrupted"]),
            (3, &true.into())
        );
        assert!(shop.files("kept/groups/1/inputs").len() > 1);
        shop.succeeds("explain --corpus kept/groups/1 --fe Ochiai -- ./prog @@");
        shop.ends("check-fix kept/groups/3 --execs 1 -- ./prog @@", 1, &[]);
    }
}
