//! Tests `report` on results whose statistics are worked out here.

use std::collections::BTreeSet;

use serde_json::json;

use crate::test_dir::TestDir;

/// Writes results in RCABench's format. An empty rank is a miss.
pub fn store(dir: &TestDir, fe: &str, target: &str, ranks: &[&str]) {
    for (repeat, rank) in ranks.iter().enumerate() {
        let folder = format!("out/FE/{fe}/AFLcem/{target}/{repeat}/10");
        dir.write(
            &format!("{folder}/fe_result.txt"),
            &format!("loc_uniq: {rank}\r\nloc_dup: {rank}\r\n"),
        );
        dir.write(&format!("{folder}/fe_time"), "4\n");
    }
}

pub fn two_methods() -> TestDir {
    let dir = TestDir::empty();
    store(&dir, "AuroraFE", "one", &["1", "1", "2"]);
    store(&dir, "AuroraFE", "two", &["2", "3", ""]);
    store(&dir, "VulnLocFE", "one", &["2", "3", "3"]);
    store(&dir, "VulnLocFE", "two", &["9", "", "", ""]);
    dir
}

#[test]
fn the_json_holds_the_statistics() {
    let report = two_methods().succeeds("report out --format json").json();
    let (aurora, vulnloc) = (&report["methods"][0], &report["methods"][1]);
    assert_eq!(aurora["method"], "AFLcem+AuroraFE");
    for (key, value) in [
        ("top1", 2.0 / 6.0),
        ("top5", 5.0 / 6.0),
        ("median", 2.0),
        ("extract_ratio", 0.4),
    ] {
        assert_eq!(aurora[key], value, "{key}");
    }
    assert_eq!(
        (&vulnloc["misses"], &vulnloc["median"]),
        (&json!(3), &json!(9.0))
    );
    assert_eq!(vulnloc["targets"], json!({"one": 3.0, "two": null}));

    // scipy.stats.mannwhitneyu([1, 1, 2, 2, 3, inf], [2, 3, 3, 9, inf, inf, inf])
    let pair = &report["pairs"][0];
    assert_eq!((&pair["u"], &pair["wins"]), (&json!(8.5), &json!(2)));
    assert!((pair["p"].as_f64().unwrap() - 0.07826242947714618).abs() < 1e-9);
    assert!((pair["a12"].as_f64().unwrap() - 33.5 / 42.0).abs() < 1e-9);
}

#[test]
fn every_format_shows_the_same_figures() {
    let dir = two_methods();
    let squeezed = |flags: &str| {
        let printed = dir.succeeds(&format!("report out {flags}")).stdout;
        printed
            .split(' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (flags, row) in [
        ("", "10 s AFLcem+VulnLocFE 2 7 0% 43% 57% 9 "),
        ("", "10 s two 3 miss\n"),
        ("--format markdown", "| 10 s | two | 3 | miss |\n"),
        (
            "--format latex",
            "10 s & AFLcem+VulnLocFE & 2 & 7 & 0\\% & 43\\% & 57\\% & 9 &",
        ),
        ("--format csv --table targets", "\n10,two,3,miss\n"),
        (
            "--format csv",
            "\n,two,default,0,AFLcem,VulnLocFE,10,9,9,,,,,10,4,,,,unknown,,\
             loc_ties function_rank loc_near\n",
        ),
    ] {
        let printed = squeezed(flags);
        assert!(printed.contains(row), "no {row:?} in\n{printed}");
    }
    // A folder that is reached twice counts once.
    assert_eq!(squeezed("out/FE"), squeezed(""));
}

#[test]
fn names_stay_text() {
    let dir = TestDir::empty();
    store(&dir, "AuroraFE", r"=a|b,\c{&}_%<i>", &["1"]);
    for (format, escaped) in [
        ("csv", r#""'=a|b,\c{&}_%<i>""#),
        ("markdown", r"=a\|b,\\c{\&}\_%\<i\>"),
        (
            "latex",
            r"=a\textbar{}b,\textbackslash{}c\{\&\}\_\%\textless{}i\textgreater{}",
        ),
    ] {
        let printed = dir
            .succeeds(&format!("report out --format {format}"))
            .stdout;
        assert!(printed.contains(escaped), "{printed}");
    }
}

#[test]
#[ignore = "needs pdflatex"]
fn pdflatex_compiles_the_tables_with_no_package() {
    let dir = two_methods();
    store(&dir, "AuroraFE", r"[a]*|b,\c{&}_%<i>#$~^--", &["1"]);
    for target in 0..100 {
        store(
            &dir,
            &format!("Method{}", target % 9),
            &format!("t{target}"),
            &["1"],
        );
    }
    let tables = ["loc_uniq", "loc_dup"]
        .map(|metric| {
            dir.succeeds(&format!("report out --format latex --metric {metric}"))
                .stdout
        })
        .concat();
    let document =
        format!("\\documentclass{{article}}\n\\begin{{document}}\n{tables}\\end{{document}}\n");
    dir.write("paper.tex", &document);
    dir.pdflatex(".", "paper");
    assert!(
        dir.read("paper.aux")
            .contains("newlabel{tab:summary-loc-dup}")
    );
}

#[test]
fn large_tables_are_split_and_each_has_a_label_of_its_own() {
    let dir = TestDir::empty();
    for target in 0..45 {
        let (fe, target) = (
            format!("LongMethod{}", target % 9),
            format!("a_long_name_{target}"),
        );
        store(&dir, &fe, &target, &["7"]);
    }
    let text =
        dir.succeeds("report out").stdout + &dir.succeeds("report out --table trials").stdout;
    assert_eq!(text.lines().find(|line| line.len() > 100), None);
    let targets = dir.succeeds("report out --table targets").stdout;
    assert_eq!(
        targets
            .split_whitespace()
            .filter(|word| *word == "7")
            .count(),
        45
    );

    let latex = dir
        .succeeds("report out --format latex --table summary,targets,summary")
        .stdout;
    let labels = BTreeSet::from_iter(latex.lines().filter(|line| line.starts_with("\\label")));
    assert!(labels.contains("\\label{tab:targets-2}"), "{labels:?}");
    for command in ["\\begin{table}", "\\caption"] {
        assert_eq!(latex.matches(command).count(), labels.len());
    }
}

#[test]
fn each_project_weighs_the_same() {
    let dir = TestDir::empty();
    for (id, program, ranks) in [
        ("a", "big", &["1", "1", "1"][..]),
        ("b", "big", &["1"]),
        ("c", "Big", &["2", ""]),
        ("d", "small", &["8"]),
    ] {
        dir.add_target(id, "true");
        let manifest = format!("targets/{id}/target.toml");
        dir.write(
            &manifest,
            &format!("{}[bug]\nprogram = '{program}'\n", dir.read(&manifest)),
        );
        store(&dir, "AuroraFE", id, ranks);
    }
    let report = dir.succeeds("report out --format json").json();
    let method = &report["methods"][0];
    assert_eq!(method["projects"]["big"]["top5"], 2.5 / 3.0);
    let expected = json!({"top1": 1.0 / 3.0, "top5": 2.5 / 6.0, "top10": 5.5 / 6.0, "mrr": 0.4375});
    for (key, value) in expected.as_object().unwrap() {
        let error = method["project_mean"][key].as_f64().unwrap() - value.as_f64().unwrap();
        assert!(error.abs() < 1e-9, "{key}: {method}");
    }
}

#[test]
fn what_cannot_be_reported_is_named() {
    let dir = two_methods();
    dir.ends("report absent", 1, &["cannot read absent"]);
    dir.ends("report targets", 1, &["no fe_result.txt"]);
    dir.ends(
        "report out --metric function_rank",
        1,
        &["only loc_uniq and loc_dup"],
    );
    dir.write("lines", "a.c:1");
    dir.ends("report out --truth one=lines", 1, &["hold no ranking"]);
    store(&dir, "AuroraFE", "one", &["first"]);
    dir.ends("report out", 1, &["one/0/10/fe_result.txt", "`first`"]);
    dir.write(
        "out/FE/AuroraFE/AFLcem/one/0/10/trial.json",
        r#"{"schema": 2}"#,
    );
    dir.ends("report out", 1, &["format version 2", "upgrade"]);
}
