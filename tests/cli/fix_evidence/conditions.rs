//! Checks that a crash does not count as fixed when it is run under other conditions: arguments,
//! variables, files, limits or luck.

use super::*;

/// Returns a program that crashes on the input `z` if `condition` holds.
fn conditional(condition: &str) -> String {
    program(&format!(
        "int *slot = &argc; if (first == 'z' && {condition}) slot = NULL; printf(\"%d\", *slot);"
    ))
}

const IDLE: (&str, &str) = ("int *slot", "first += argc - 2;\nint *slot");
const REPAIR: (&str, &str) = ("slot = NULL", "slot = &first");

#[test]
fn the_input_must_be_read_with_the_same_arguments() {
    let case = FixCase::new(&conditional("argc == 2"), "", "z");
    case.assert_verdict_with("-- ./prog", &[], "cannot_tell: the very program");
    case.rebuild(&[REPAIR], "")
        .assert_verdict_with("-- ./prog", &[], "cannot_tell: write @@");
    case.assert_verdict_with("-- ./prog @@ -v", &[], "cannot_tell: arguments differ");
    case.assert_verdict_with(
        "--before ./old -- ./prog @@ -v",
        &[],
        "cannot_tell: does not crash either",
    );
    case.assert_verdict("fixed");
    // What makes it crash is now outside the program, where nothing is recorded.
    let case = FixCase::built(
        "cc",
        &conditional("access(FLAG, F_OK) == 0"),
        "-DFLAG=0",
        "z",
    );
    let flags = format!("-DFLAG={:?}", case.dir.path("flag"));
    case.dir.write("flag", "");
    case.rebuild(&[], &flags);
    let case = case.explained("", &[]);
    std::fs::remove_file(case.dir.path("flag")).unwrap();
    case.rebuild(&[UNRELATED], &flags)
        .assert_verdict("cannot_tell: has changed");
}

#[test]
fn a_variable_is_recorded_by_its_name_alone() {
    let variables = [("MODE", "hunter2"), ("TOKEN", "opensesame")];
    let source = conditional("getenv(\"MODE\") && strlen(getenv(\"MODE\")) == 7");
    let case = FixCase::built("cc", &source, "", "z").explained("", &variables);
    for bytes in case.dir.files("run").values() {
        let text = String::from_utf8_lossy(bytes);
        assert!(
            !["hunter2", "opensesame", "TOKEN"]
                .iter()
                .any(|word| text.contains(word))
        );
    }
    case.rebuild(&[IDLE], "")
        .assert_verdict("cannot_tell: MODE");
    let other_value = [("MODE", "other")];
    case.assert_verdict_with("-- ./prog @@", &other_value, "cannot_tell: value of MODE");
    case.rebuild(&[REPAIR], "")
        .assert_verdict_with("-- ./prog @@", &variables[..1], "fixed");
}

#[test]
fn the_sanitizers_options_are_those_of_the_crash() {
    let source = program("char text[4] = \"1abc\"; if (first == 'z') printf(\"%d\", atoi(text));");
    let strict = [("ASAN_OPTIONS", "strict_string_checks=1")];
    let case = FixCase::built("cc", &source, ASAN, "z").explained("", &strict);
    case.rebuild(&[UNRELATED], ASAN).assert_verdict("not_fixed");
    let lax = [("ASAN_OPTIONS", "strict_string_checks=0")];
    let report = case.assert_verdict_with("-- ./prog @@", &lax, "not_fixed");
    assert!(report["warnings"].to_string().contains("is left out"));
    case.rebuild(&[("text[4]", "text[5]")], ASAN)
        .assert_verdict("fixed");
}

#[test]
fn a_stored_run_grants_no_path_and_names_those_that_are_missing() {
    let case = FixCase::built(
        "cc",
        &conditional("fopen(LOG, \"w\") && fopen(\"rules\", \"r\")"),
        "-DLOG=0",
        "z",
    );
    let flags = format!("-DLOG={:?}", case.dir.path("logs/log"));
    case.dir.write("logs/log", "");
    case.dir.write("rules", "");
    case.rebuild(&[], &flags);
    let case = case.explained("--allow-write logs", &[]);
    case.dir.write("logs/log", "kept");
    case.rebuild(&[IDLE], &flags)
        .assert_verdict("cannot_tell: --allow-write");
    assert_eq!(case.dir.read("logs/log"), "kept");
    let allowed = "--allow-write logs -- ./prog @@";
    case.rebuild(&[REPAIR], &flags)
        .assert_verdict_with(allowed, &[], "fixed");
    std::fs::remove_file(case.dir.path("rules")).unwrap();
    case.assert_verdict_with(allowed, &[], "cannot_tell: rules");
}

#[test]
fn a_crash_that_comes_by_chance_is_repeated_often_enough() {
    let luck = "(getrandom(&argc, 1, 0), argc % 4 == 0)";
    let case = FixCase::new(&conditional(luck), "", "z");
    // It is made rarer than it was, which the repeats allow for.
    let mut report = case.dir.json("run/report.json");
    report["crash"]["reproduction_rate"] = json!(0.02);
    case.dir.write("run/report.json", &report.to_string());
    case.rebuild(&[("% 4", "% 32")], "").assert_verdict_with(
        "--execs 1 -- ./prog @@",
        &[],
        "not_fixed",
    );
    report["crash"]["reproduction_rate"] = json!(0.0001);
    case.dir.write("run/report.json", &report.to_string());
    case.rebuild(&[REPAIR], "").assert_verdict_with(
        "--time 1 -- ./prog @@",
        &[],
        "cannot_tell: --time",
    );
}

#[test]
fn an_input_that_runs_out_of_memory_or_time_does_not_pass() {
    let case = FixCase::new(&conditional("1"), "", "z");
    let greedy = (
        "slot = NULL",
        "for (;;) memset(malloc(1 << 20), 1, 1 << 20)",
    );
    case.rebuild(&[greedy], "").assert_verdict_with(
        "--memory-limit 50 --execs 1 -- ./prog @@",
        &[],
        "cannot_tell: memory",
    );
    let stuck = (
        "int *slot",
        "while (first != 'z' && first % 16 == 0) {}\nint *slot",
    );
    let report = case.rebuild(&[REPAIR, stuck], "").assert_verdict_with(
        "--timeout 100 --execs 1 -- ./prog @@",
        &[],
        "other_failure",
    );
    assert_ne!(report["hanging"], json!([]));
}

#[test]
fn another_file_of_settings_is_no_repair() {
    let body = "char table[8]; int size = fgetc(fopen(\"conf\", \"r\")) - '0'; \
                if (first >= 0 && first < size) table[first] = 1;";
    let case = FixCase::built("cc", &program(body), ASAN, "\x08");
    case.dir.write("conf", "9");
    let case = case.explained("", &[]);
    case.rebuild(&[FLUSHING], ASAN).dir.write("conf", "8");
    case.assert_verdict_with("-- ./prog @@", &[], "cannot_tell: conf");
    case.rebuild(&[("first >= 0", "first >= 0 && first < 8")], ASAN);
    case.dir.write("conf", "9");
    case.assert_verdict_with("-- ./prog @@", &[], "fixed");
}

#[test]
fn a_value_that_the_program_prints_is_not_stored() {
    let source = program(&format!("puts(getenv(\"ADDRESS\")); {OVERRUN}"));
    let case =
        FixCase::built("cc", &source, ASAN, "i").explained("", &[("ADDRESS", "not-to-be-kept")]);
    let stored = case.dir.read("run/behaviour.json");
    assert!(stored.contains("$ADDRESS") && !stored.contains("not-to-be-kept"));
}
