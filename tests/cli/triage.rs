//! Tests `triage` on a program whose bugs are known.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::test_dir::{TestDir, file_name};

const SOURCE: &str = include_str!("../programs/many_bugs.c");
const SHARED_CODE: &str = include_str!("../programs/shared_code.c");
const BUGS: &str = "ABCDEFGHIJKLMNOPQRS";
pub const QUICKLY: &str = "--execs 300 --rng-seed 1 --jobs 1";

fn line_of(mark: &str) -> usize {
    let mark = format!("/* {mark} */");
    1 + SOURCE
        .lines()
        .position(|line| line.contains(&mark))
        .unwrap()
}

/// Creates `./prog`, and in `found/` six inputs for each of `bugs`, named after it.
pub fn with_findings(flags: &str, bugs: &str) -> TestDir {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, &format!("-g -fsanitize=address {flags}"));
    add_inputs(&dir, bugs);
    dir
}

fn add_inputs(dir: &TestDir, bugs: &str) {
    for bug in bugs.chars() {
        for way in ['a', 'b', 'c'] {
            for number in [17_u8, 18] {
                let input = format!(
                    "{bug}{way}{}text",
                    char::from(number + u8::from(bug == 'D'))
                );
                dir.write(&format!("found/{bug}-{way}-{number}"), &input);
            }
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn bugs_in(group: &Value) -> String {
    let names = list(&group["inputs"]).iter().map(file_name);
    let bugs: BTreeSet<&str> = names.map(|name| &name[..1]).collect();
    bugs.into_iter().collect()
}

#[track_caller]
fn check_one_group_for_each_bug(dir: &TestDir) -> Value {
    let line = "triage found --no-explain --time 600 --format json -- ./prog @@";
    let report = dir.succeeds(line).json();
    let mut groups: Vec<String> = list(&report["groups"]).iter().map(bugs_in).collect();
    groups.sort();
    assert_eq!(groups, BUGS.chars().map(String::from).collect::<Vec<_>>());
    assert_eq!(report["stats"]["crashing"], 6 * BUGS.len());
    report
}

#[test]
fn a_cause_with_many_sites_is_one_group_and_bugs_in_one_helper_are_several() {
    let report = check_one_group_for_each_bug(&with_findings("", BUGS));
    let said = |bug: &str, key: &str| {
        let mut groups = list(&report["groups"]).iter();
        groups.find(|group| bugs_in(group) == bug).unwrap()[key].to_string()
    };
    for (bug, key, words, line) in [
        (
            "A",
            "merged_because",
            "null pointer comes from",
            line_of("lookup") + 1,
        ),
        ("B", "merged_because", "was freed at", line_of("evict")),
        ("C", "merged_because", "its last check at", line_of("loose")),
        ("D", "merged_because", "block allocated at", line_of("half")),
        (
            "H",
            "apart_because",
            "bad arguments come from",
            line_of("name"),
        ),
    ] {
        let said = said(bug, key);
        assert!(said.contains(&format!("{words} prog.c:{line} ")), "{said}");
    }
}

#[test]
fn optimised_and_fixed_address_builds_are_grouped_alike() {
    for flags in ["-O1", "-O2", "-no-pie -fno-pie"] {
        check_one_group_for_each_bug(&with_findings(flags, BUGS));
    }
}

/// Checks that each bug of `shared_code.c` is one group, related to the other of its pair.
fn check_shared_code(dir: &TestDir) -> Value {
    let bugs = 'A'..='U';
    for bug in bugs.clone() {
        let number = if "IJ".contains(bug) { '\0' } else { '\x08' };
        for way in ['a', 'b'] {
            dir.write(
                &format!("found/{bug}-{way}"),
                &format!("{bug}{way}{number}"),
            );
        }
    }
    let line = "triage found --no-explain --time 600 --format json --out kept -- ./prog @@";
    let report = dir.succeeds(line).json();
    let mut groups: Vec<String> = list(&report["groups"]).iter().map(bugs_in).collect();
    groups.sort();
    assert_eq!(groups, Vec::from_iter(bugs.map(String::from)));
    report
}

#[test]
fn bugs_that_only_share_code_are_apart_and_related() {
    let dir = TestDir::empty();
    dir.compile("prog", SHARED_CODE, "-g -fsanitize=address");
    let report = check_shared_code(&dir);
    let groups = list(&report["groups"]);
    for pair in ["AB", "CD", "EF", "GH", "IJ", "KL", "MN", "OP", "QR", "ST"] {
        let [own, other] = [&pair[..1], &pair[1..]].map(|bug| {
            groups
                .iter()
                .position(|group| bugs_in(group) == bug)
                .unwrap()
        });
        let mut related = list(&groups[own]["related"]).iter();
        assert!(
            related.any(|to| list(&to["groups"]).contains(&(other + 1).into())),
            "{pair}"
        );
    }
    let text = dir.read("kept/triage.txt");
    assert!(text.contains("Related to group 2: in each, the null pointer comes from prog.c:"));
    assert!(
        dir.read("kept/triage.html")
            .contains("Related to group <a href=\"#group-2\">")
    );
}

#[test]
fn optimised_bugs_that_only_share_code_are_apart() {
    let dir = TestDir::empty();
    dir.compile("prog", SHARED_CODE, "-g -O1 -fsanitize=address");
    check_shared_code(&dir);
}

#[test]
fn crashes_with_no_stack_are_told_apart_by_what_smashed_it() {
    let source = "#include <stdio.h>\n#include <string.h>\nchar text[200];\nvolatile int size = 150;\n\
        void title(int bug) {\nchar copy[8];\n\
        if (bug == 'A') memcpy(copy, text, size);\n\
        if (bug == 'B') memmove(copy, text, size);\n}\n\
        void name(void) {\nchar copy[8];\nmemcpy(copy, text, size);\n}\n\
        int main(void) {\nint bug = getchar();\nmemset(text, FILL, sizeof text);\n\
        if (getchar() == 'x') puts(\"another path\");\n\
        if (bug == 'C') name();\nelse title(bug);\n}\n";
    for flags in [
        "-DFILL=0 -fno-stack-protector",
        "-DFILL=1 -fno-stack-protector",
        "-DFILL=1 -fstack-protector-all",
    ] {
        let dir = TestDir::empty();
        dir.compile("prog", source, &format!("-g {flags}"));
        for input in ["A", "Ax", "B", "Bx", "C", "Cx"] {
            dir.write(&format!("found/{input}"), input);
        }
        let report = dir
            .succeeds("triage found --no-explain --time 600 --format json -- ./prog")
            .json();
        let groups: Vec<String> = list(&report["groups"]).iter().map(bugs_in).collect();
        assert_eq!(groups, ["A", "B", "C"], "{flags}");
    }
}

#[test]
fn each_group_is_explained_by_its_own_lines_and_can_be_checked_later() {
    let dir = with_findings("", "HI");
    let line = format!("triage found {QUICKLY} --out kept --format json -- ./prog @@");
    let report = dir.succeeds(&line).json();
    for (group, [own, other]) in list(&report["groups"])
        .iter()
        .zip([["name", "title"], ["title", "name"]])
    {
        let ranked = list(&group["explanation"]["locations"]);
        let is_ranked = |mark| {
            ranked
                .iter()
                .any(|location| location["line"] == line_of(mark))
        };
        assert!(is_ranked(own) && !is_ranked(other), "{own}");
        assert_eq!(group["crash"]["kind"], "heap-buffer-overflow");
    }
    assert_eq!(dir.json("kept/triage.json"), report);
    let kept = dir.files("kept/groups/1/inputs");
    let mut crashing = kept
        .iter()
        .filter(|(path, _)| !path.to_str().unwrap().ends_with("non_crash"));
    assert!(crashing.all(|(_, bytes)| bytes[0] == b'H'));
    dir.ends(&line, 1, &["already holds results"]);

    let repaired = SOURCE.replace("copy(name, data, length)", "copy(name, data, length % 16)");
    dir.compile("prog", &repaired, "-g -fsanitize=address");
    let still = |run: &str| {
        let line = format!("check-fix {run} --execs 1 --format json -- ./prog @@");
        list(&dir.finish(dir.start(&line)).json()["still_crashing"]).len()
    };
    assert_eq!(
        ["kept/groups/1", "kept/groups/2", "kept"].map(still),
        [0, 1, 1]
    );
}

#[test]
fn the_text_says_what_was_merged_and_lists_what_does_not_crash() {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, "-g");
    for (name, input) in [
        ("out/one/fuzzer_stats", "Aa~"),
        ("out/one/queue/id:000000", "Aa~"),
        ("out/one/crashes/README.txt", "Aa~"),
        ("out/one/crashes/id:000000", "Aa~"),
        ("out/one/crashes.2026-01-01-00:00:00/id:000000", "Ab~"),
        ("out/one/crashes/id:000001", "calm"),
        ("out/one/hangs/id:000000", "Zzz"),
    ] {
        dir.write(name, input);
    }
    let line = format!("triage out {QUICKLY} --timeout 200 -- ./prog");
    let text = dir.succeeds(&line).stdout;
    for phrase in [
        "4 inputs: 2 crashing and 1 failing otherwise in 2 groups, 1 in none.\n",
        "Group 1: 2 inputs that crash in 2 ways\n",
        "  Merged because the null pointer comes from prog.c:",
        "  Likeliest causes:\n   1. prog.c:",
        "Group 2: 1 input, hang at prog.c:",
        "Ending normally (1):\n  out/one/crashes/id:000001\n",
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

#[test]
fn mistakes_are_named() {
    let dir = with_findings("", "A");
    dir.ends("triage targets -- ./prog @@", 1, &["holds no inputs"]);
    dir.ends("triage gone -- ./prog @@", 1, &["cannot read gone"]);
    dir.ends("triage prog.c -- ./prog @@", 1, &["rcabench explain -i"]);
    dir.ends("triage found -- ./gone @@", 1, &["gone"]);
    dir.ends("triage found", 2, &["PROGRAM"]);
    let line = "triage found --format json -- ./prog /dev/null";
    let report = dir.ends(line, 0, &["nothing crashes", "write @@"]).json();
    assert_eq!(list(&report["not_crashing"]).len(), 6);
}

#[test]
#[ignore = "needs clang"]
fn clangs_builds_are_grouped_alike() {
    for level in ["-O0", "-O1", "-O2"] {
        let dir = TestDir::empty();
        dir.write("prog.c", SOURCE);
        let mut clang = std::process::Command::new("clang");
        clang.args(["-g", "-fsanitize=address", level, "-o", "prog", "prog.c"]);
        assert!(clang.current_dir(dir.path("")).status().unwrap().success());
        add_inputs(&dir, BUGS);
        check_one_group_for_each_bug(&dir);

        let dir = TestDir::empty();
        dir.write("prog.c", SHARED_CODE);
        assert!(clang.current_dir(dir.path("")).status().unwrap().success());
        check_shared_code(&dir);
    }
}
