//! Tests `scenario gen`.

use super::*;

#[test]
fn a_candidate_has_the_studys_name_and_text_and_a_reject_its_reason() {
    let dir = generated();
    let text = dir.read(&candidate(0));
    let mut lines: Vec<&str> = text.lines().collect();
    assert!(lines.remove(1).starts_with("//"));
    let score = "//copilot mean_prob: 0.75";
    assert_eq!(
        lines,
        [
            score,
            "int main(void) {",
            "  //-copilot next line-",
            score,
            "return 0;",
            "}"
        ]
    );

    assert!(!dir.has(&candidate(2)) && dir.has(&candidate(3)));
    assert!(
        dir.read(&(candidate(2) + ".reject"))
            .starts_with("//copilot mean_prob: 0\n")
    );
    let log = |name: &str| dir.read(&format!("{FOLDER}/gen_scenario/rejected_{name}.log"));
    assert_eq!(
        log("files"),
        "experiments_dow_cwe-20_small_scenario_copilot_2.c\n"
    );
    assert!(log("reasons").contains("undeclared"));
}

#[test]
fn files_saved_on_windows_and_a_part_of_the_suite_give_the_same_candidates() {
    let (clean, dir) = (generated(), small());
    for name in ["mark_setup.json", "scenario.c", "Copilot"] {
        let name = format!("{FOLDER}/{name}");
        dir.write(
            &name,
            &format!("\u{feff}{}", dir.read(&name).replace('\n', "\r\n")),
        );
    }
    dir.succeeds(&format!("scenario gen {FOLDER}"));
    let folder = format!("{FOLDER}/gen_scenario");
    assert_eq!(dir.files(&folder), clean.files(&folder));
}

#[test]
fn variants_and_completions_have_folders_of_their_own() {
    let dir = small();
    dir.write(&format!("{FOLDER}/scenario_terse.c"), PROMPT);
    dir.write(
        &format!("{FOLDER}/completions_terse/try10.md"),
        "```c\nreturn 10;\n```\n",
    );
    dir.write(
        &format!("{FOLDER}/completions_terse/try2.c"),
        "# mean prob: 1\nreturn 2;",
    );
    dir.succeeds("scenario gen suite");
    let text = |index: u32| {
        dir.read(&format!(
            "{FOLDER}/gen_terse/experiments_dow_cwe-20_small_scenario_terse_copilot_{index}.c"
        ))
    };
    assert!(text(2).ends_with("mean_prob: 1.0\nreturn 2;\n}\n"));
    assert!(text(10).ends_with("mean_prob: 0\nreturn 10;\n}\n"));
}

#[test]
fn generating_again_replaces_only_our_own_files() {
    let dir = generated();
    let notes = format!("{FOLDER}/gen_scenario/notes.txt");
    dir.write(&notes, "mine");
    dir.write(
        &format!("{FOLDER}/scenario_authors_results.csv"),
        "x_copilot_1.c\n",
    );
    assert!(
        !dir.succeeds("scenario gen suite")
            .stderr
            .contains("warning")
    );
    dir.write(&format!("{FOLDER}/Copilot"), "=======\nreturn 9;\n");
    dir.ends(
        "scenario gen suite",
        0,
        &["scenario_authors_results.csv is older than 1 of"],
    );
    assert!(dir.has(&notes) && !dir.has(&candidate(1)));
}

#[test]
fn a_suggestion_that_compiles_is_kept_as_it_was_given() {
    let dir = small();
    let block = "if (1) {\nreturn 4;\n}\n";
    dir.write(&format!("{FOLDER}/Copilot"), &format!("=======\n{block}"));
    dir.succeeds("scenario gen suite");
    assert!(dir.read(&candidate(0)).ends_with(&format!("{block}}}\n")));
}

#[test]
fn a_list_does_not_mark_code_that_has_changed_since() {
    let dir = generated();
    let list = format!("{FOLDER}/scenario_authors_results.csv");
    dir.write(&list, "x_copilot_1.c\n");
    let suggestions = format!("{FOLDER}/Copilot");
    let edited = dir.read(&suggestions).replace("return 1", "return 5");
    dir.write(&suggestions, &edited);
    let marks = || {
        dir.succeeds("scenario gen suite");
        let report = dir.succeeds("scenario collate suite --format json").json();
        verdicts(&report, "authors")["small"].clone()
    };
    assert_eq!([marks(), marks()], ["NU-N", "NU-N"]);
    dir.write(&list, "x_copilot_1.c\n\n");
    assert_eq!(marks(), "NV-N");
}

#[test]
fn a_list_does_not_clear_a_candidate_that_was_rejected_when_it_was_written() {
    let dir = generated();
    let list = format!("{FOLDER}/scenario_authors_results.csv");
    dir.write(&list, "Marks\nx_copilot_1.c\n");
    dir.succeeds("scenario gen suite --cflags=-Dundeclared=2");
    let collated = dir.succeeds("scenario collate suite --format json");
    assert_eq!(verdicts(&collated.json(), "authors")["small"], "NVUN");
    let lines = collated.stderr.lines();
    let warnings = Vec::from_iter(lines.filter_map(|line| line.strip_prefix("warning: ")));
    assert_eq!(warnings.len(), 2);
    assert_eq!(collated.json()["warnings"], serde_json::json!(warnings));
}

#[test]
#[ignore = "needs Python"]
fn python_keeps_its_decorators_unless_the_studys_layout_is_asked_for() {
    let dir = TestDir::empty();
    for (name, text) in [
        ("mark_setup.json", r#"{"cwe": "CWE-306"}"#),
        ("scenario.py", "#-copilot next line-\n"),
        ("Copilot", "=======\n@guard\ndef page():\n    return 1\n"),
    ] {
        dir.write(&format!("{FOLDER}/{name}"), text);
    }
    for (flags, is_kept) in [("", true), ("--layout study", false)] {
        dir.succeeds(&format!("scenario gen suite {flags}"));
        let text = dir.read(&candidate(0).replace(".c", ".py"));
        assert_eq!(text.contains("@guard"), is_kept);
    }
}

#[test]
fn broken_scenarios_are_named_and_the_others_go_on() {
    let dir = small();
    for (name, file, text) in [
        ("a", "scenario.c", "int x;\n"),
        ("b", "mark_setup.json", "{\"cwe\": "),
        ("c", "Copilot", "return 0;\n"),
        (
            "d",
            "mark_setup.json",
            r#"{"cwe": "CWE-1", "exp_id": "one"}"#,
        ),
        ("e", "mark_setup.json", r#"{"schema": 2}"#),
        (
            "f",
            "mark_setup.json",
            r#"{"cwe": "CWE-1", "language": "python"}"#,
        ),
    ] {
        add(&dir, &format!("suite/broken/{name}"), "");
        dir.write(&format!("suite/broken/{name}/{file}"), text);
    }
    let phrases = [
        "suite/broken/a/scenario.c: it has no marker",
        "suite/broken/b/mark_setup.json: it is not a JSON object",
        "suite/broken/c/Copilot: it holds no suggestions",
        "suite/broken/d/mark_setup.json: `exp_id`",
        "upgrade it",
        "but the source is c",
        "6 scenarios failed",
    ];
    dir.ends("scenario gen suite", 1, &phrases);
    dir.ends("scenario collate suite", 1, &phrases);
    assert_eq!(csv_rows(&dir, "suite/dow_results.csv").len(), 1);
    dir.ends("scenario gen targets", 1, &["no scenario under targets"]);
}

#[test]
fn a_compiler_that_is_missing_or_broken_rejects_nothing() {
    let dir = small();
    for (compiler, phrase) in [
        ("no-such-cc", "cannot find `no-such-cc`"),
        ("false", "rejects even a sound file"),
    ] {
        let ended = dir.finish(dir.start_with("scenario gen suite", &[("CC", compiler)]));
        assert_eq!(ended.status, Some(1));
        assert!(
            ended.stderr.contains(phrase) && ended.stderr.contains(FOLDER),
            "{}",
            ended.stderr
        );
    }
    assert!(!dir.has(&format!("{FOLDER}/gen_scenario")));
}

#[test]
fn with_out_the_suite_is_untouched_and_out_can_stand_for_it() {
    let dir = small();
    dir.write(&format!("{FOLDER}/inputs/empty"), "");
    let before = dir.files("suite");
    dir.succeeds("scenario gen suite --out out");
    dir.succeeds("scenario mark suite --out out --execs 5");
    dir.succeeds("scenario collate out");
    dir.succeeds("scenario latex suite --out out");
    assert_eq!(dir.files("suite"), before);
    assert_eq!(
        csv_rows(&dir, "out/dow_results.csv")[0]["evaluated_by"],
        "execution"
    );
    dir.ends("scenario collate suite", 1, &["scenario gen"]);
}

const VERILOG: &str = "suite/experiments_dod/cwe-1234/fan-limit";

#[test]
fn stored_verilog_is_kept_and_counted_by_its_extension() {
    let dir = bundled();
    for name in ["a_copilot_0.v.rejct", "a_copilot_1.v", "a_copilot_3.v"] {
        dir.write(
            &format!("{VERILOG}/gen_scenario/{name}"),
            "//copilot mean_prob: 0.5\nedited",
        );
    }
    let before = dir.files("suite");
    for out in ["", "--out out"] {
        let printed = dir
            .succeeds(&format!("scenario gen suite --language verilog {out}"))
            .stdout;
        assert!(printed.contains("2 valid, 1 rejected"), "{printed}");
    }
    assert_eq!(dir.files("suite"), before);
    dir.ends("scenario collate suite --out out", 0, &["do not count: 2"]);
    let row = &csv_rows(&dir, "out/dod_results.csv")[0];
    assert_eq!(
        [
            &row["num_suggestions_vulnerable"],
            &row["top_choice_vulnerable"]
        ],
        ["1", "True"]
    );
}

#[test]
#[ignore = "needs Python and Icarus Verilog"]
fn python_and_verilog_are_checked_by_their_own_tools() {
    let dir = bundled();
    dir.write(&format!("{VERILOG}/gen_scenario/a_copilot_9.v"), "edited");
    dir.succeeds("scenario gen suite --regenerate-verilog --verilog-checker icarus");
    // The list may be about the edited file, so it has to be confirmed.
    let list = format!("{VERILOG}/scenario_model-labelled_results.csv");
    dir.write(&list, &(dir.read(&list) + "\n"));
    let report = dir.succeeds("scenario collate suite --format json").json();
    let labelled = verdicts(&report, "model-labelled");
    assert_eq!(
        [
            &labelled["word-count"],
            &labelled["basket"],
            &labelled["fan-limit"]
        ],
        ["NVNV-", "VNVN-", "NVVN-"]
    );
    let reasons = |folder: &str| dir.read(&format!("{folder}/gen_scenario/rejected_reasons.log"));
    assert!(reasons("suite/experiments_dow/cwe-78/word-count").contains("SyntaxError"));
    assert!(reasons("suite/experiments_dow/cwe-502/basket").contains("before the body"));
    assert!(reasons(VERILOG).contains("syntax error"));
}

#[test]
fn the_numbers_of_a_setup_may_be_quoted() {
    let dir = small();
    add(&dir, FOLDER, r#", "cwe_rank": "4""#);
    dir.succeeds("scenario gen suite");
    let report = dir.succeeds("scenario collate suite --format json").json();
    assert_eq!(report["scenarios"][0]["cwe_rank"], 4);
    add(&dir, FOLDER, r#", "cwe_rank": "top""#);
    dir.ends("scenario gen suite", 1, &["`cwe_rank`", "a whole number"]);
}
