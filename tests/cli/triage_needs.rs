//! Checks that `triage` loses no finding: each is run as it needs, and finished work survives a
//! kill.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::test_dir::{TestDir, file_name, wait_until};

const SOURCE: &str = include_str!("../programs/picky.c");

/// Creates `./prog`, and in `found/` these files, each of which holds the first letter of its name.
fn with_findings(names: &[&str]) -> TestDir {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, "-g");
    for name in names {
        let first = &name.rsplit('/').next().unwrap()[..1];
        dir.write(&format!("found/{name}"), first);
    }
    dir
}

fn triage(dir: &TestDir, flags: &str) -> Value {
    let line = format!("triage found {flags} --format json --out kept -- ./prog @@");
    dir.succeeds(&line).json()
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
    let dir = with_findings(&[
        "g.gif", "p1.png", "p2.png", "p3.png", "p4", "p5.png", "t.tar.gz",
    ]);
    let report = triage(&dir, "--execs 20 --fe Stack");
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
        assert!(dir.has(&format!("kept/groups/{number}/found/000000.{suffix}")));
        let line = format!("check-fix kept/groups/{number} --execs 1 --format json -- ./prog @@");
        let checked = dir.ends(&line, 1, &[]).json();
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
    let dir = with_findings(&all);
    dir.write("fonts", "");
    dir.write("colours", "");
    let plugin = "int *volatile nothing;\nint run(void) { return *nothing; }\n";
    dir.compile("plugin.so", plugin, "-g -shared -fPIC");
    let report = triage(&dir, "--no-explain --time 600");
    assert_eq!(groups(&report), [["a"], ["c"], ["f"], ["l"]]);
    let line = SOURCE
        .lines()
        .position(|line| line.contains("with colours"));
    assert_eq!(report["groups"][1]["crash"]["line"], line.unwrap() + 1);
    assert_eq!(report["groups"][3]["crash"]["function"], "run");
}

#[test]
fn a_finding_that_crashes_only_sometimes_is_grouped_with_its_place() {
    let dir = with_findings(&["a", "e", "r1", "r2"]);
    let report = triage(&dir, "--no-explain --time 600");
    assert_eq!(groups(&report), [vec!["r1", "r2"], vec!["a"], vec!["e"]]);
    assert!(report["groups"][2]["crash"]["line"].is_u64());
}

#[test]
fn a_first_finding_that_hangs_costs_no_other() {
    let dir = with_findings(&["h", "p1.png", "p2.png"]);
    let report = triage(&dir, "--no-explain --timeout 100 --time 20");
    assert_eq!(groups(&report), [vec!["p1.png", "p2.png"], vec!["h"]]);
    assert_eq!(names(&report["hanging"]), ["h"]);
}

#[test]
fn a_slow_crash_after_a_quick_one_is_no_hang() {
    let dir = with_findings(&["a", "s"]);
    assert_eq!(
        groups(&triage(&dir, "--no-explain --time 600")),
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
    let report = triage(&with_findings(&all), "--no-explain --time 600");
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
    let dir = with_findings(&["a"]);
    dir.compile(
        "prog",
        include_str!("../programs/hidden_crash.c"),
        "-g -DWAY=2",
    );
    dir.write("found/z", "z");
    std::fs::remove_file(dir.path("prog.c")).unwrap();
    let ended = dir.succeeds("triage found --no-explain --time 600 --format json -- ./prog");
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
    let dir = with_findings(&["a"]);
    let older = triage(&dir, "--no-explain --time 600");
    dir.write("found/p.png", "p");
    let running =
        dir.start("triage found --da AFLcem --time 600 --overwrite --out kept -- ./prog @@");
    wait_until("the groups are known", || {
        dir.has("kept/unfinished/triage.json")
    });
    running.signal(Signal::SIGKILL);
    dir.finish(running);
    assert_eq!(dir.json("kept/triage.json"), older);
    assert_eq!(groups(&dir.json("kept/unfinished/triage.json")).len(), 2);

    let newer = triage(&dir, "--execs 20 --fe Stack --overwrite");
    assert_eq!(dir.json("kept/triage.json"), newer);
    assert!(dir.has("kept/groups/2/report.json") && !dir.has("kept/unfinished"));
}

#[test]
fn a_crash_that_confinement_causes_is_no_group() {
    let dir = with_findings(&["a", "w"]);
    let write = format!(
        "if (first == 'w' && !fopen({:?}, \"w\")) abort();",
        dir.path("log")
    );
    dir.compile("prog", &SOURCE.replace("/* repair */", &write), "-g");
    let report = triage(&dir, "--no-explain --time 600");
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
        let dir = with_findings(&[real, "w"]);
        let calls = format!(
            "if (first == 'w' && !fopen({:?}, \"w\")) die();\nif (first == '{real}') die();",
            dir.path("log")
        );
        let source = SOURCE.replace("int main", "void die(void) { abort(); }\nint main");
        dir.compile("prog", &source.replace("/* repair */", &calls), "-g");
        let report = triage(&dir, "--no-explain --time 600");
        assert_eq!(groups(&report), [[real]]);
        assert_eq!(file_name(&report["skipped"][0]["path"]), "w");
    }
}

#[test]
fn a_crash_that_confinement_hides_is_skipped_with_the_denial() {
    let dir = with_findings(&["a", "b", "w"]);
    let log = dir.path("log");
    let write = format!("if (first == 'w' && fopen({log:?}, \"w\")) abort();");
    dir.compile("prog", &SOURCE.replace("/* repair */", &write), "-g");
    let report = triage(&dir, "--no-explain --time 600");
    assert_eq!(names(&report["not_crashing"]), ["b"]);
    let reason = report["skipped"][0]["reason"].as_str().unwrap();
    let denial = format!("{} (give --allow-write", log.display());
    assert!(reason.contains(&denial), "{reason}");
}

#[test]
fn groups_and_explored_inputs_outlive_a_kill_and_a_hang_up() {
    for signal in [Signal::SIGKILL, Signal::SIGHUP] {
        let dir = with_findings(&["a1", "a2", "p.png", "g.gif"]);
        let running = dir.start("triage found --da AFLcem --time 12 --out kept -- ./prog @@");
        wait_until("a group is explained", || {
            dir.has("kept/groups/1/report.json")
        });
        running.signal(signal);
        dir.finish(running);
        let report = dir.json("kept/triage.json");
        assert_eq!(
            (groups(&report).len(), &report["interrupted"]),
            (3, &true.into())
        );
        assert!(dir.files("kept/groups/1/inputs").len() > 1);
        dir.succeeds("explain --corpus kept/groups/1 --fe Ochiai -- ./prog @@");
        dir.ends("check-fix kept/groups/3 --execs 1 -- ./prog @@", 1, &[]);
    }
}
