//! Tests `report` on results whose statistics are worked out here.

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
            "\n,two,default,0,AFLcem,VulnLocFE,10,9,9,,,,,10,4,,\n",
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
    let tables = dir.succeeds("report out --format latex").stdout;
    let document =
        format!("\\documentclass{{article}}\n\\begin{{document}}\n{tables}\\end{{document}}\n");
    dir.write("paper.tex", &document);
    dir.pdflatex(".", "paper");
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
    store(&dir, "AuroraFE", "one", &["first"]);
    dir.ends("report out", 1, &["one/0/10/fe_result.txt", "`first`"]);
    dir.write(
        "out/FE/AuroraFE/AFLcem/one/0/10/trial.json",
        r#"{"schema": 2}"#,
    );
    dir.ends("report out", 1, &["format version 2", "upgrade"]);
}
