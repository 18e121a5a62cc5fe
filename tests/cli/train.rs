//! Tests `rcabench train`, from measuring toy targets to fitting weights.

use std::io::Read;

use crate::test_dir::TestDir;

const MEASURE: &str = "train measure work --set working --execs 300";

/// Creates two working targets of two projects, one that does not build and one that is held out.
fn with_targets() -> TestDir {
    let dir = TestDir::empty();
    let build = "$CC -g -o program rcabench/toy.c";
    for (id, script, bug) in [
        ("one", build, "program = 'Alpha'"),
        ("two", build, "program = 'beta'"),
        ("unbuilt", "false", "program = 'beta'"),
        ("unseen", build, "program = 'gamma'\nheld_out = true"),
    ] {
        dir.add_target(id, script);
        let manifest = format!("targets/{id}/target.toml");
        dir.write(&manifest, &format!("{}[bug]\n{bug}\n", dir.read(&manifest)));
    }
    dir
}

/// Returns the cells of the first row that starts with `name`, in the table with this title.
fn row(tables: &str, title: &str, name: &str) -> Vec<String> {
    let (_, table) = tables.split_once(&format!("### {title}\n")).expect(tables);
    let cells = |line: &str| Vec::from_iter(line.split('|').skip(1).map(|cell| cell.trim().into()));
    let mut rows = table.lines().map(cells);
    let found = rows.find(|row: &Vec<String>| row.first().is_some_and(|first| first == name));
    found.expect(tables)
}

#[test]
fn bugs_are_measured_once_and_their_table_gives_the_same_ranks() {
    let dir = with_targets();
    let tables = dir.ends(MEASURE, 0, &["[3/3]", "failed at build"]).stdout;
    // The target that does not build is a miss, and so halves its project's share.
    let causal = row(&tables, "All bugs", "Causal");
    assert_eq!(
        [&causal[1], &causal[4], &causal[5], &causal[8]],
        ["3", "67%", "2", "75%"]
    );
    assert_eq!(row(&tables, "All bugs", "Stack")[1], "3");
    assert!(row(&tables, "Failures", "unbuilt")[1].starts_with("build"));
    assert!(!dir.has("work/unseen"));

    let before = dir.files("work");
    assert_eq!(dir.succeeds(MEASURE).stdout, tables);
    assert_eq!(dir.succeeds("train report work").stdout, tables);
    dir.ends(
        &format!("{MEASURE}0"),
        1,
        &["--execs 300 ", "--execs 3000 "],
    );
    assert_eq!(dir.files("work"), before);

    let measured = &dir.json("work/one/measurement.json")["methods"]["Causal"]["metrics"];
    let explained = dir.succeeds("explain --target one --corpus work/one/run --format json");
    assert_eq!(measured["loc_uniq"], explained.json()["truth"]["loc_uniq"]);
    dir.succeeds("train measure again --id one --inputs-from work");
    assert_eq!(
        dir.read("again/one/features.json"),
        dir.read("work/one/features.json")
    );

    let lacking = "train measure none --id unseen --held-out --inputs-from work";
    dir.ends(lacking, 1, &["has none of these bugs"]);

    let exported = dir.succeeds("train export work --out table.json.gz");
    assert!(!exported.stderr.contains("warning"), "{}", exported.stderr);
    let (packed, mut table) = (
        std::fs::read(dir.path("table.json.gz")).unwrap(),
        String::new(),
    );
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_string(&mut table)
        .unwrap();
    assert!(table.contains("\"alpha\"") && !table.contains("toy.c") && !table.contains("main"));

    let fit = "train fit table.json.gz --each-bug --out weights.toml";
    let (fitted, weights) = (dir.succeeds(fit).stdout, dir.read("weights.toml"));
    assert_eq!(
        row(&fitted, "Each bug", "one")[6],
        measured["loc_uniq"].to_string()
    );
    assert_eq!(row(&fitted, "All bugs", "Built in")[1..], causal[1..]);
    assert!(weights.contains("\ndistance_power = "), "{weights}");
    assert_eq!(
        (dir.succeeds(fit).stdout, dir.read("weights.toml")),
        (fitted, weights)
    );
}

#[test]
fn mistakes_are_refused_before_any_work() {
    let dir = with_targets();
    dir.write("table", "text");
    for (line, advice) in [
        (
            "train measure work --project alpah",
            "did you mean `alpha`?",
        ),
        ("train measure work --project gamma", "--held-out"),
        (
            "train measure work --set working --without alpha,BETA",
            "no bug is chosen",
        ),
        ("train measure work --inputs-from nowhere", "an earlier run"),
        ("train report targets", "train measure"),
        ("train fit table", "train export"),
    ] {
        dir.ends(line, 1, &[advice]);
    }
    assert!(!dir.has("work"));
}

#[test]
fn a_changed_target_is_measured_again_and_a_foreign_folder_is_left_alone() {
    let dir = with_targets();
    let measure = "train measure work --id one --held-out --execs 50";
    dir.succeeds(measure);
    let manifest = dir.read("targets/one/target.toml");
    dir.write(
        "targets/one/target.toml",
        &format!("{manifest}held_out = true\n"),
    );
    dir.ends(measure, 0, &["[1/1]"]);
    assert_eq!(
        dir.json("work/one/measurement.json")["bug"]["held_out"],
        true
    );

    let before = dir.files("targets");
    dir.ends("train measure targets --id two", 1, &["holds other files"]);
    assert_eq!(dir.files("targets"), before);
}
