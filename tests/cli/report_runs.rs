//! Tests `report` on the folders of `explain --out`, and with `--truth`.

use std::fs;

use serde_json::{Value, json};

use crate::test_dir::{CRASHING, SOURCE, TestDir, line_of};

const QUICKLY: &str = "--time 20 --execs 60 --rng-seed 1 --jobs 1";
const METRICS: [&str; 5] = [
    "loc_uniq",
    "loc_dup",
    "loc_ties",
    "function_rank",
    "loc_near",
];

fn report(dir: &TestDir, arguments: &str) -> Value {
    dir.succeeds(&format!("report {arguments} --format json"))
        .json()
}

fn rows<'a>(report: &'a Value, fe: &str) -> Vec<&'a Value> {
    let all = report["trials"].as_array().unwrap().iter();
    all.filter(|row| row["fe"] == fe).collect()
}

fn ranks(row: &Value) -> [Value; 5] {
    METRICS.map(|metric| row[metric].clone())
}

#[test]
fn a_run_is_scored_later_as_explain_would_have_scored_it() {
    let dir = TestDir::with_program();
    dir.write("cause", &format!("prog.c:{}\r\n", line_of("cause")));
    // This line of `main` is not ranked by the call stack, which has only the one before it.
    dir.write("after", &format!("prog.c:{}", line_of("crash") + 1));
    dir.succeeds(&format!(
        "explain -i crash {QUICKLY} --fe AuroraFE -o runs/a -- ./prog @@"
    ));
    dir.ends("report runs", 1, &["runs/a", "--truth FILE"]);
    let [cause, after] = ["cause", "after"].map(|lines| {
        let line = format!("explain --corpus runs/a --fe AuroraFE --truth {lines} --format json");
        dir.succeeds(&format!("{line} -- ./prog @@")).json()["truth"].clone()
    });
    assert_eq!(
        [&cause["on_stack"], &after["in_crashing_function"]],
        [false, true]
    );
    assert_eq!(after["stack"]["loc_near"], 1);

    fs::remove_file(dir.path("prog")).unwrap();
    let stored = dir.files("runs");
    for (lines, expected) in [("cause", cause), ("runs/a=after", after)] {
        let report = report(&dir, &format!("runs --truth {lines}"));
        let row = rows(&report, "AuroraFE")[0];
        assert_eq!(
            (ranks(row), &row["unknown"]),
            (ranks(&expected), &json!([]))
        );
        assert_eq!(row["on_stack"], expected["on_stack"]);
        assert_eq!(ranks(rows(&report, "Stack")[0]), ranks(&expected["stack"]));
        let off_stack = usize::from(expected["on_stack"] == false);
        assert_eq!(report["off_stack"][0]["trials"], off_stack);
        assert_eq!(report["warnings"], json!([]));
    }
    assert_eq!(dir.files("runs"), stored);
}

#[test]
fn runs_and_trials_are_compared_with_one_call_stack_in_every_table() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!(
        "explain --target toy {QUICKLY} --fe Ochiai -o all/a"
    ));
    dir.succeeds("explain --target toy --corpus all/a --fe VulnLocFE -o all/b");
    dir.succeeds("explain --target toy --time 20 --fe Stack -o all/c");
    dir.succeeds("run --target-id toy --time 20 --fe Stack --fe-output all/F --exp-name e");
    let all = report(&dir, "all");
    for fe in ["Ochiai", "VulnLocFE"] {
        let [row] = rows(&all, fe)[..] else {
            panic!("{all}")
        };
        assert_eq!((&row["target"], &row["time"]), (&json!("toy"), &json!(20)));
    }
    assert_eq!(
        ranks(rows(&all, "Ochiai")[0]),
        ranks(&dir.json("all/a/report.json")["truth"])
    );
    assert_eq!(rows(&all, "Stack").len(), 1);
    for table in "summary levels means off-stack metrics projects targets time".split(' ') {
        let printed = dir
            .succeeds(&format!("report all/a --table {table}"))
            .stdout;
        assert_eq!(printed.matches("Stack").count(), 1, "{printed}");
    }
}

#[test]
fn given_lines_find_their_targets() {
    let dir = TestDir::with_target();
    dir.compile("prog", SOURCE, "-g");
    dir.write("crash", CRASHING);
    dir.succeeds("run --target-id toy --time 20 --fe CrashLine --fe-output all/F");
    dir.succeeds("explain -i crash --time 20 --fe CrashLine -o all/own -- ./prog @@");
    dir.ends("report all", 0, &["left out: all/own"]);

    let crash = line_of("crash");
    dir.write("toy.txt", &format!("toy.c:{crash}"));
    dir.write("prog.txt", &format!("prog.c:{crash}"));
    let table = format!("Target;File;Line\nTOY;toy.c;{crash}\nprog;prog.c;{crash}\nmore;a.c;1");
    dir.write("all.csv", &table);
    let stored = dir.files("all");
    for flags in [
        "all.csv",
        "toy=toy.txt --truth prog=prog.txt",
        "toy.txt --truth all/own=prog.txt",
    ] {
        let report = report(&dir, &format!("all --truth {flags}"));
        let stack = Vec::from_iter(rows(&report, "Stack").iter().map(|row| &row["loc_uniq"]));
        assert_eq!(stack, [1, 1], "{flags}");
    }
    assert_eq!(dir.files("all"), stored);
    dir.ends("report all --truth prog=prog.txt", 0, &["no lines for toy"]);
    for (flag, advice) in [
        ("toy.txt", "--truth TARGET=FILE"),
        ("tyo=toy.txt", "did you mean `toy`"),
        ("toy=", "FILE or TARGET=FILE"),
        ("targets", "is a folder"),
        ("crash", "is not a location"),
    ] {
        dir.ends(&format!("report all --truth {flag}"), 1, &[advice]);
    }
}

#[test]
fn a_run_keeps_the_lines_that_it_was_given_until_it_meets_others() {
    let dir = TestDir::with_target();
    dir.write("lines", &format!("toy.c:{}", line_of("crash")));
    dir.succeeds("explain --target toy --fe Stack --truth lines -o all/given");
    assert_eq!(rows(&report(&dir, "all"), "Stack")[0]["loc_uniq"], 1);
    dir.succeeds("explain --target toy --fe Stack -o all/usual");
    let both = dir
        .ends("report all --format json", 0, &["scored again"])
        .json();
    assert!(
        rows(&both, "Stack")
            .iter()
            .all(|row| row["loc_uniq"].is_null())
    );
}

#[test]
fn a_ranking_of_a_folder_of_inputs_joins_the_runs_on_its_crash() {
    let dir = TestDir::with_program();
    dir.write("cause", &format!("prog.c:{}", line_of("cause")));
    dir.write("found/crashing", CRASHING);
    dir.write("found/passing", "!a");
    dir.succeeds(&format!(
        "explain -i crash {QUICKLY} --fe Ochiai --truth cause -o runs/a -- ./prog @@"
    ));
    dir.succeeds("explain --corpus found --time 20 --fe Ochiai -o runs/b -- ./prog @@");
    let report = report(&dir, "runs");
    let pair = &report["pairs"][0];
    assert_eq!(
        [&pair["a"], &pair["b"]],
        ["Contrast+Ochiai", "stored+Ochiai"]
    );
    assert!(pair["targets"][format!("prog@prog.c:{}", line_of("crash"))].is_object());
    assert_eq!(rows(&report, "Stack").len(), 1);
}

#[test]
fn lines_for_another_bug_are_never_mixed_in() {
    let dir = TestDir::empty();
    dir.add_target("toy", "$CC -g -o program rcabench/toy.c");
    dir.write("table", "target,file,line\nTOY,toy.c,1\nother,toy.c,2\n");
    let explain = "explain --target toy --fe Stack --truth table";
    let explained = dir.succeeds(&format!("{explain} --format json -o runs/a"));
    assert_eq!(
        explained.json()["truth"]["lines"],
        serde_json::json!(["toy.c:1"])
    );

    dir.succeeds(&format!("{explain} -o runs/b"));
    dir.write("first", "toy.c:1");
    dir.write("second", "toy.c:2");
    let report = "report runs --truth runs/a=first --truth runs/b=second";
    dir.ends(report, 1, &["gives them different lines"]);
    dir.write("table", "target,file,line\none,toy.c,1\nother,toy.c,2\n");
    dir.ends(explain, 1, &["none is toy"]);
}
