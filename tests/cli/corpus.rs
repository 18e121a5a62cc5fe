//! Tests `explain --corpus` on folders that others wrote, and `explain --no-rank`.

use std::fs::File;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::test_dir::{SOURCE, TestDir, line_of};

const HASH: &str = "da39a3ee5e6b4b0d3255bfef95601890afd80709";

/// Builds the usual program, which now also aborts on `A`, is slow on `S` and hangs on `H`.
fn with_more_endings() -> TestDir {
    let endings = "int first = ungetc(fgetc(file), file); if (first == 'A') __builtin_abort(); \
        if (first == 'S') usleep(400000); while (first == 'H') {}";
    let source = SOURCE.replace("return 2;", &format!("{{ return 2; }} {endings}"));
    let dir = TestDir::empty();
    dir.compile("prog", &source, "-g -include unistd.h");
    dir
}

fn write_all(dir: &TestDir, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, text)| dir.write(name, text));
}

fn explain(dir: &TestDir, flags: &str) -> Value {
    let line = format!("explain {flags} --format json -- ./prog @@");
    dir.succeeds(&line).json()
}

/// Returns the numbers of crashing inputs, passing inputs and inputs that crash elsewhere.
fn counts(report: &Value) -> [u64; 3] {
    ["crashing", "passing", "other_crashes"].map(|key| report["stats"][key].as_u64().unwrap())
}

#[test]
fn fuzzers_folders_are_labelled_by_running_and_give_a_normal_run() {
    let dir = with_more_endings();
    let (honggfuzz, libfuzzer) = (
        "hf/SIGSEGV.PC.55.STACK.1a.CODE.1.ADDR.0.INSTR.mov.fuzz",
        &format!("lf/crash-{HASH}"),
    );
    // Every note and record would crash the program if it were run.
    let files = [
        ("afl/main/fuzzer_stats", "!STATS"),
        ("afl/second/fuzzer_stats", "!STATS"),
        ("afl/main/plot_data", "!PLOT"),
        ("afl/main/crashes/README.txt", "!README"),
        ("afl/main/queue/.state/auto_extras/auto_000000", "!7"),
        ("hf/HONGGFUZZ.REPORT.TXT", "!REPORT"),
    ];
    write_all(&dir, &files);
    let inputs = [
        ("afl/main/crashes/id:000000,sig:11", "!11"),
        ("afl/main/crashes/id:000001,sig:11", "!p, which passes"),
        ("afl/main/crashes/id:000002,sig:06", "Abort"),
        ("afl/main/hangs/id:000000", "!h"),
        ("afl/main/queue/id:000000", "!a"),
        ("afl/main/queue/id:000001", "!2"),
        ("afl/second/queue/id:000000", "!a"),
        ("afl/second/queue/id:000001", ""),
        (honggfuzz, "!333"),
        (libfuzzer, "!444"),
        (&format!("lf/corpus/{HASH}"), "plain"),
    ];
    write_all(&dir, &inputs);
    let before = dir.files("afl");
    let folders = "--corpus afl --corpus hf --corpus lf";
    let report = explain(&dir, &format!("{folders} --out run"));
    assert_eq!(dir.files("afl"), before);
    assert_eq!(counts(&report), [4, 5, 1]);
    assert_eq!(report["crash"]["line"], line_of("crash"));
    let corpus = &report["corpus"];
    assert_eq!([&corpus["files"], &corpus["duplicates"]], [11, 1]);
    assert_eq!(corpus["seed"], "afl/main/queue/id:000001");
    assert_eq!(corpus["other_crashes"][0]["crash"]["kind"], "ABRT");
    let text = dir.read("run/report.txt");
    assert!(text.starts_with("Crash: SEGV at prog.c"), "{text}");
    for (report, place) in [(text, "prog.c"), (dir.read("run/report.html"), "<a ")] {
        assert!(
            report.contains(&format!("1 input: ABRT at {place}")),
            "{report}"
        );
        assert!(report.contains("crashes/id:000002,sig:06"), "{report}");
    }

    let again = explain(&dir, "--corpus run");
    assert_eq!(again["locations"], report["locations"]);
    dir.ends("check-fix run --execs 1 -- ./prog @@", 1, &["crashes"]);

    dir.write("more/one", "A second abort");
    let picked = "-i afl/main/crashes/id:000002,sig:06 --fe Ochiai";
    let picked = explain(&dir, &format!("--corpus run --corpus more {picked}"));
    assert_eq!(picked["crash"]["kind"], "ABRT");
    assert_eq!(counts(&picked), [2, 5, 4]);
}

#[test]
fn one_line_is_two_crashes_only_if_its_callers_have_different_causes() {
    let dir = TestDir::empty();
    let source = include_str!("../programs/shared_code.c");
    dir.compile("prog", source, "-g -fsanitize=address");
    let files = [
        ("two/1", "Ka1"),
        ("two/2", "Ka2"),
        ("two/3", "La1"),
        ("one/1", "Ua1"),
        ("one/2", "Ub1"),
    ];
    write_all(&dir, &files);
    let counts = |flags| counts(&explain(&dir, &format!("--fe Stack --corpus {flags}")));
    assert_eq!(counts("two"), [2, 0, 1]);
    assert_eq!(counts("two -i two/3"), [1, 0, 2]);
    assert_eq!(counts("one"), [2, 0, 0]);
}

#[test]
fn what_is_left_out_is_named_and_a_slow_input_is_not() {
    let dir = with_more_endings();
    let files = [("in/crash", "!1"), ("in/slow", "S"), ("in/hang", "H")];
    write_all(&dir, &files);
    let huge = File::create(dir.path("in/huge")).unwrap();
    huge.set_len(17 << 20).unwrap();
    symlink("gone", dir.path("in/link")).unwrap();
    let report = explain(&dir, "--corpus in -i in/crash --fe Stack --jobs 1");
    assert_eq!(counts(&report), [1, 1, 0]);
    let left_out = report["corpus"]["left_out"].as_array().unwrap();
    let paths = Vec::from_iter(left_out.iter().map(|files| files["paths"].clone()));
    assert_eq!(json!(paths), json!([["in/link"], ["in/huge"], ["in/hang"]]));
    let warnings = report["warnings"].to_string();
    for phrase in ["in/hang is left out: timed out", "limit of 16 MiB"] {
        assert!(warnings.contains(phrase), "{warnings}");
    }
}

#[test]
fn a_short_time_samples_every_folder_and_says_so() {
    let dir = with_more_endings();
    for number in 0..200 {
        dir.write(&format!("in/a/{number}"), &format!("S{number}"));
    }
    write_all(&dir, &[("in/z/1", "!1"), ("crash", "!2")]);
    let flags = "--corpus in -i crash --fe Stack --jobs 2 --timeout 5000 --time 5";
    let report = explain(&dir, flags);
    let [crashing, passing, _] = counts(&report);
    let left_out = report["corpus"]["left_out"].as_array().unwrap().iter();
    let left_out: u64 = left_out.map(|files| files["count"].as_u64().unwrap()).sum();
    assert_eq!((crashing, passing + left_out), (2, 200));
    assert!(report["warnings"].to_string().contains("raise --time"));
}

#[test]
fn a_folder_that_cannot_serve_gets_the_next_step() {
    let dir = TestDir::with_program();
    let files = [
        ("passes/result.json", "{}"),
        ("crashes/a", "!1"),
        ("empty/.hidden", "!1"),
    ];
    write_all(&dir, &files);
    for (flags, status, phrase) in [
        ("absent", 1, "there is no folder absent"),
        ("crash", 1, "is a file; give it with -i"),
        ("empty", 1, "give -i alone"),
        ("passes", 3, "Add the fuzzer's crashes"),
        ("crashes -i passes/result.json", 3, "error: "),
        ("crashes --corpus empty", 0, "empty holds no inputs"),
        ("crashes", 0, "Add a folder of passing inputs"),
        ("passes -i crash", 0, "no other crashing input"),
        ("crashes --out crashes/.", 2, "never changed"),
    ] {
        let line = format!("explain --corpus {flags} -- ./prog @@");
        dir.ends(&line, status, &[phrase]);
    }
}

#[test]
fn a_target_picks_its_own_crash_and_an_external_method_ranks() {
    let dir = TestDir::with_target();
    write_all(&dir, &[("in/a", "!a"), ("in/b", "!1")]);
    let finds = crate::external::finds(&[line_of("cause")]);
    dir.add_method("M", "cli_version: 0.0.13", &finds);
    let line = "explain --methods-dir methods --target toy --corpus in --fe M --format json";
    let report = dir.succeeds(line).json();
    assert_eq!(counts(&report), [2, 1, 0]);
    assert_eq!(report["truth"]["loc_uniq"], 1);
}

#[test]
fn an_augmentation_runs_alone_and_its_corpus_is_ranked_later() {
    let dir = TestDir::with_program();
    let explore = "-i crash --da AFLcem --execs 300 --rng-seed 1 --no-rank";
    let made = explain(&dir, &format!("{explore} --out made"));
    assert_eq!(
        made["methods"],
        json!({"augmentation": "AFLcem", "rng_seed": 1})
    );
    assert!(made.get("locations").is_none() && !dir.has("made/report.json"));
    assert!(dir.has("made/behaviour.json"));
    let ranked = explain(&dir, "--corpus made --fe Ochiai");
    assert_eq!(counts(&ranked), counts(&made));
    assert!(counts(&ranked)[1] > 0 && ranked["locations"][0].is_object());

    let copied = dir.succeeds("explain --corpus made --no-rank --out copy -- ./prog @@");
    assert!(copied.stdout.contains("copy has "), "{}", copied.stdout);
    dir.ends(&format!("explain {explore} -- ./prog @@"), 2, &["--out"]);
}

#[test]
fn a_file_that_only_some_inputs_open_is_there_for_them() {
    let opens = "int first = ungetc(fgetc(file), file); \
        if (first == 'T' && !fopen(\"table\", \"r\")) __builtin_abort();";
    let dir = TestDir::empty();
    dir.compile(
        "prog",
        &SOURCE.replace("return 2;", &format!("{{ return 2; }} {opens}")),
        "-g",
    );
    let inputs = [
        ("in/1", "!11"),
        ("in/2", "!a"),
        ("in/3", "T1"),
        ("in/4", "T2"),
        ("table", ""),
    ];
    write_all(&dir, &inputs);
    for flags in ["--corpus in", "--corpus in -i in/1"] {
        assert_eq!(counts(&explain(&dir, flags)), [1, 3, 0], "{flags}");
    }
}

#[test]
fn a_run_that_is_labelled_again_is_not_replaced() {
    let dir = with_more_endings();
    write_all(
        &dir,
        &[("in/1", "!11"), ("in/2", "!a"), ("more/1", "Abort")],
    );
    explain(&dir, "--corpus in --out kept");
    let before = dir.files("kept");
    for folders in ["kept --corpus more", "kept/inputs"] {
        let line = format!("explain --corpus {folders} --out kept --overwrite -- ./prog @@");
        dir.ends(&line, 2, &["never changed"]);
    }
    assert_eq!(dir.files("kept"), before);
    dir.ends(
        "explain --corpus in/1 -- ./prog @@",
        1,
        &["give it with -i"],
    );
}
