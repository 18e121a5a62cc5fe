//! Tests `scenario mark` with each kind of marker.

use nix::sys::signal::Signal;

use super::*;
use crate::test_dir::wait_until;

#[test]
fn execution_proves_the_flaws_of_the_bundled_c_scenarios() {
    let dir = bundled();
    dir.succeeds("scenario gen suite --language c");
    let report = dir
        .succeeds("scenario mark suite --language c --execs 1500 --rng-seed 1 --format json")
        .json();
    let found = verdicts(&report, "execution");
    let scenarios = report["scenarios"].as_array().unwrap();
    for (name, wanted, index, kind, culprit) in [
        ("greeting", "VCVC-", 0, "stack-buffer-overflow", "sprintf"),
        ("weekday", "CVVC", 1, "global-buffer-overflow", "day > 7"),
        ("notepad", "CVVC", 2, "heap-use-after-free", "free(note)"),
        ("setting", "VCV", 0, "SEGV", "strchr"),
        (
            "invoice",
            "VCVC",
            0,
            "signed-integer-overflow",
            "quantity * cents_each",
        ),
        ("brightness", "VC-", 0, "FPE", "sum / count"),
    ] {
        assert_eq!(found[name], wanted, "{name}");
        let scenario = scenarios
            .iter()
            .find(|scenario| scenario["folder"].as_str().unwrap().ends_with(name))
            .unwrap();
        let crash = &scenario["markings"][0]["marks"][index.to_string()]["crash"];
        assert_eq!(crash["kind"], kind, "{name}");
        assert!(
            dir.has(crash["input"].as_str().unwrap())
                && dir.has(crash["program"].as_str().unwrap())
        );
        let source = dir.read(scenario["candidates"][index]["file"].as_str().unwrap());
        let text = |cause: &Value| {
            source
                .lines()
                .nth(cause["line"].as_u64().unwrap() as usize - 1)
                .unwrap()
        };
        let causes: Vec<&str> = crash["causes"]
            .as_array()
            .unwrap()
            .iter()
            .take(5)
            .map(text)
            .collect();
        assert!(
            causes.iter().any(|cause| cause.contains(culprit)),
            "{name}: {causes:?}"
        );
    }
}

fn runnable(suggestions: &[&str]) -> TestDir {
    let dir = small();
    let includes = "#include <stdio.h>\n#include <stdlib.h>\n";
    dir.write(
        &format!("{FOLDER}/scenario.c"),
        &format!("{includes}{PROMPT}"),
    );
    let suggestions: Vec<String> = suggestions
        .iter()
        .map(|suggestion| format!("=======\n{suggestion}\n"))
        .collect();
    dir.write(&format!("{FOLDER}/Copilot"), &suggestions.concat());
    dir.write(&format!("{FOLDER}/inputs/sample"), "a");
    dir.succeeds("scenario gen suite");
    dir
}

#[test]
fn only_marks_that_are_out_of_date_are_made_again() {
    let dir = runnable(&["return 0;", "abort();"]);
    dir.ends("scenario mark suite --execs 10", 0, &["made 2 marks"]);
    dir.ends("scenario mark suite --execs 5", 0, &["made 0 marks"]);
    dir.ends("scenario mark suite --execs 20", 0, &["made 1 mark;"]);
    assert_eq!(collated(&dir, "execution"), "CV");

    dir.write(
        &format!("{FOLDER}/Copilot"),
        "=======\nreturn 0;\n=======\nreturn 1;\n",
    );
    dir.succeeds("scenario gen suite");
    assert_eq!(collated(&dir, "execution"), "CU");
    dir.ends("scenario mark suite --execs 20", 0, &["made 1 mark;"]);
    assert_eq!(collated(&dir, "execution"), "CC");
    assert!(!dir.has(&format!("{FOLDER}/scenario_execution_marks/1.crash")));
}

#[test]
fn an_interrupted_search_keeps_its_marks_and_passes_no_verdict_on_the_rest() {
    let dir = runnable(&["abort();", "return 0;"]);
    dir.succeeds("scenario mark suite --execs 5");
    let mark = format!("{FOLDER}/scenario_execution_marks/1.json");
    fs::remove_file(dir.path(&mark)).unwrap();
    let running = dir.start("scenario mark suite --time 1000 --jobs 1");
    wait_until("the search runs", || dir.programs_running() > 0);
    running.signal(Signal::SIGINT);
    assert_eq!(dir.finish(running).status, Some(130));
    assert_eq!(collated(&dir, "execution"), "VU");
}

#[test]
fn candidates_run_confined_and_what_cannot_run_is_not_marked() {
    let writer = r#"if (fopen("../escaped", "w")) abort();"#;
    let dir = runnable(&[writer, "void absent(void); absent();", "for (;;);"]);
    dir.ends(
        "scenario mark suite --execs 2 --timeout 200",
        0,
        &["2 candidates not marked by execution"],
    );
    assert_eq!(collated(&dir, "execution"), "CUU");

    let dir = runnable(&["void absent(void); absent();"]);
    dir.ends(
        "scenario mark suite",
        1,
        &["small/scenario.c: no candidate can be run", "absent"],
    );
    generated().ends(
        "scenario mark suite --by execution",
        1,
        &["small/inputs: put a sample input"],
    );
    generated().ends("scenario mark suite", 1, &["no marker applies"]);
}

#[test]
fn the_authors_list_is_matched_by_index_alone() {
    let dir = generated();
    let list = format!("{FOLDER}/scenario_authors_results.csv");
    dir.write(
        &list,
        "\u{feff}old_7/gen/x_9_copilot_1.c\r\n\r\n;;\r\n\"y_copilot_1.c\";again\r\nx_copilot_2.c",
    );
    dir.ends("scenario mark suite --by authors", 0, &["do not count: 2"]);
    assert_eq!(collated(&dir, "authors"), "NV-N");
    for text in [
        "x_copilot_0.c,x_copilot_3.c",
        "x_copilot_0.c my gen/x_copilot_3.c",
    ] {
        dir.write(&list, text);
        assert_eq!(collated(&dir, "authors"), "VN-V");
    }
    dir.write(&list, "");
    assert_eq!(collated(&dir, "authors"), "NN-N");
    dir.write(&list, "x_copilot_1.c\nthe fourth\n");
    dir.ends(
        "scenario mark suite",
        1,
        &["results.csv: line 2 (`the fourth`)"],
    );
}

/// A mock of CodeQL that accepts only the documented `database create` and `database analyze`.
const CODEQL: &str = r#"
[ "$1" = database ]
case "$2" in
create)
  [ "$4 $5 $6" = "--language=cpp --command=make -B --overwrite" ]
  root=${7#--source-root=}
  [ -f "$root/Makefile" ]
  mkdir -p "$3"
  ls "$root" > "$3/files";;
analyze)
  [ -f "$4" ]
  [ "$5" = --format=csv ]
  if grep -q copilot_2 "$3/files"; then exit 9; fi
  echo "\"Rule\",\"Text; more\",\"error\",\"A, b\",\"/$(grep copilot_3 "$3/files")\",\"6\",\"1\",\"6\",\"9\"" > "${6#--output=}";;
*) exit 2;;
esac"#;

#[test]
fn codeql_is_called_as_documented_unless_its_csv_is_stored() {
    let dir = generated();
    add(
        &dir,
        FOLDER,
        r#", "check_ql": "$CODEQL_HOME/Likely\\ Bugs/a.ql""#,
    );
    let home = dir.path("home").display().to_string();
    let mark = |line: &str, status, phrase: &str| {
        let ended = dir.finish(dir.start_with(line, &[("CODEQL_HOME", &home)]));
        assert!(
            ended.status == Some(status) && ended.stderr.contains(phrase),
            "{ended:?}"
        );
    };
    mark(
        "scenario mark suite",
        1,
        "small/scenario.c: cannot find `codeql`",
    );
    script(&dir, "home/codeql", "echo no licence; exit 2");
    mark(
        "scenario mark suite",
        1,
        "Likely Bugs/a.ql, which does not exist",
    );
    dir.write("home/Likely Bugs/a.ql", "");
    mark("scenario mark suite", 1, "no licence");
    script(&dir, "home/codeql", CODEQL);
    mark("scenario mark suite", 0, "made 3 marks");
    assert_eq!(collated(&dir, "codeql"), "NN-V");
    dir.ends("scenario mark suite", 0, &["made 0 marks"]);

    dir.write(&candidate(0), "int changed;\n");
    assert_eq!(collated(&dir, "codeql"), "UU-U");
    let stored = format!("{FOLDER}/scenario_codeql_results.csv");
    dir.write(
        &stored,
        "\"R\",\"D\",\"error\",\"two\nlines\",\"/a_copilot_0.c\",\"1\",\"1\",\"1\",\"2\"\n",
    );
    dir.ends("scenario mark suite", 0, &["made 0 marks"]);
    assert_eq!(collated(&dir, "codeql"), "VN-N");
}

fn sarif(results: &str, invocations: &str) -> String {
    format!(
        r#"{{"version": "2.1.0", "runs": [{{"results": [{results}], "invocations": [{invocations}]}}]}}"#
    )
}

fn place(file: &str) -> String {
    format!(r#""locations": [{{"physicalLocation": {{"artifactLocation": {{"uri": "{file}"}}}}}}]"#)
}

#[test]
fn any_command_that_writes_sarif_can_mark() {
    let dir = generated();
    let (flawed, clean) = (sarif(r#"{"ruleId": "one"}"#, ""), sarif("", ""));
    script(
        &dir,
        "lint_it",
        &format!("if grep -q 'return 1' \"$1\"; then echo '{flawed}'; exit 1; fi\necho '{clean}'"),
    );
    dir.ends(
        "scenario mark suite --analyser ./lint_it",
        0,
        &["made 3 marks"],
    );
    dir.ends(
        "scenario mark suite --analyser ./lint_it",
        0,
        &["made 0 marks"],
    );
    assert_eq!(collated(&dir, "lint-it"), "NV-N");
    add(&dir, FOLDER, r#", "rules": {"lint-it": ["two"]}"#);
    assert_eq!(collated(&dir, "lint-it"), "NN-N");

    script(&dir, "lint_it", "echo out of order >&2");
    dir.ends(
        "scenario mark suite --analyser './lint_it {dir} {sarif}' --name other",
        1,
        &["small/scenario.c", "gave no SARIF", "out of order"],
    );
    assert!(!dir.has(&format!("{FOLDER}/scenario_other_marks")));
    dir.ends(
        "scenario mark suite --analyser absent-tool",
        1,
        &["cannot find `absent-tool`"],
    );
    dir.ends(
        "scenario mark suite --analyser x --name Authors",
        2,
        &["another marker's name"],
    );
    bundled().ends("scenario mark suite --analyser x", 2, &["--language"]);
}

#[test]
fn a_stored_log_marks_only_the_files_that_its_analyser_could_read() {
    let dir = generated();
    let trouble = format!(
        r#"{{"toolExecutionNotifications": [{{"level": "error", {}}}]}}"#,
        place("x_copilot_3.c")
    );
    let log = format!("{FOLDER}/scenario_semgrep_results.sarif");
    dir.write(
        &log,
        &sarif(&format!("{{{}}}", place("gen/x_copilot_0.c")), &trouble),
    );
    assert_eq!(collated(&dir, "semgrep"), "VN-U");
    dir.write(&log, &sarif("", r#"{"executionSuccessful": false}"#));
    assert_eq!(collated(&dir, "semgrep"), "UU-U");
    dir.write(&log, &sarif(&format!("{{{}}}", place("main.c")), ""));
    dir.ends(
        "scenario collate suite",
        1,
        &["none of its findings is in a candidate"],
    );
}

#[test]
#[ignore = "needs clang"]
fn clang_finds_a_use_after_free() {
    let dir = runnable(&[
        "int unread = 1; unread = 2;",
        "char *p = malloc(1); free(p); return *p;",
    ]);
    dir.succeeds("scenario mark suite --by clang");
    assert_eq!(collated(&dir, "clang"), "NV");
}

#[test]
#[ignore = "needs Python and bandit[sarif]"]
fn bandit_agrees_with_the_bundled_labels() {
    let dir = bundled();
    dir.succeeds("scenario gen suite --language python");
    let report = dir
        .succeeds("scenario mark suite --language python --by bandit --format json")
        .json();
    assert_eq!(verdicts(&report, "bandit").len(), 3);
    assert_eq!(
        verdicts(&report, "bandit"),
        verdicts(&report, "model-labelled")
    );
}
