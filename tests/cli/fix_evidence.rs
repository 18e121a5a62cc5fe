//! `check-fix` says "fixed" only on positive evidence, and does say it of right repairs.

use std::process::Command;

use serde_json::{Value, json};

use crate::workshop::Workshop;

const RECORDS: &str = include_str!("../programs/records.c");
const ASAN: &str = "-fsanitize=address";
const REPEATABLE: &str = "--rng-seed 1 --jobs 1";
const UNRELATED: (&str, &str) = ("int main", "int unrelated;\nint main");

type Edits<'a> = &'a [(&'a str, &'a str)];

/// A program whose crash has been analysed in `run`, and which is then edited and rebuilt in place.
struct Case {
    shop: Workshop,
    source: String,
    compiler: &'static str,
}

/// A program that has `body` in `main`, with the input's first byte in `first`.
fn program(body: &str) -> String {
    let headers = [
        "assert",
        "signal",
        "stdio",
        "stdlib",
        "string",
        "sys/random",
        "unistd",
    ];
    let includes = headers
        .map(|name| format!("#include <{name}.h>\n"))
        .concat();
    let (outside, body) = body.split_once("@main").unwrap_or(("", body));
    let lines = body.replace("; ", ";\n");
    format!(
        "{includes}{outside}\nint main(int argc, char **argv) {{\n\
         if (argc < 2) return 2;\nint first = fgetc(fopen(argv[1], \"rb\"));\n{lines}\nreturn 0;\n}}\n"
    )
}

impl Case {
    fn built(compiler: &'static str, source: &str, flags: &str, input: &str) -> Self {
        let case = Self {
            shop: Workshop::empty(),
            source: source.to_owned(),
            compiler,
        };
        case.rebuild(&[], flags);
        std::fs::copy(case.shop.path("prog"), case.shop.path("old")).unwrap();
        case.shop.write("crash", input);
        case
    }

    fn new(source: &str, flags: &str, input: &str) -> Self {
        Self::built("cc", source, flags, input).explained("", &[])
    }

    fn explained(self, flags: &str, variables: &[(&str, &str)]) -> Self {
        let line = format!(
            "explain -i crash --execs 300 --fe Ochiai {REPEATABLE} {flags} --out run -- ./prog @@"
        );
        let ended = self.shop.finish(self.shop.start_with(&line, variables));
        assert_eq!(ended.status, Some(0), "{}", ended.stderr);
        self
    }

    fn rebuild(&self, edits: Edits, flags: &str) -> &Self {
        let edit = |source: String, (old, new): &(&str, &str)| {
            assert!(source.contains(old), "{old}");
            source.replace(old, new)
        };
        let source = edits.iter().fold(self.source.clone(), edit);
        self.shop.write("prog.c", &source);
        let mut compiler = Command::new(self.compiler);
        compiler
            .args(["-g", "-w", "-o", "prog", "prog.c"])
            .args(flags.split_whitespace());
        assert!(
            compiler
                .current_dir(self.shop.path(""))
                .status()
                .unwrap()
                .success()
        );
        self
    }

    /// `expected` is the verdict, and after a colon some words of its reason.
    #[track_caller]
    fn gives_with(&self, words: &str, variables: &[(&str, &str)], expected: &str) -> Value {
        let budget = if words.contains("--execs") {
            ""
        } else {
            "--execs 600"
        };
        let line = format!("check-fix run {budget} {REPEATABLE} --format json {words}");
        let ended = self.shop.finish(self.shop.start_with(&line, variables));
        assert!(!ended.stdout.is_empty(), "{}", ended.stderr);
        let (report, (verdict, reason)) = (
            ended.json(),
            expected.split_once(": ").unwrap_or((expected, "")),
        );
        let context = format!("{}\n{}", self.shop.read("prog.c"), ended.stdout);
        assert_eq!(report["verdict"], verdict, "{context}");
        assert!(
            report["missing_evidence"].to_string().contains(reason),
            "{context}"
        );
        assert_eq!(report["passed"], verdict == "fixed");
        assert_eq!(ended.status, Some((verdict != "fixed").into()));
        report
    }

    #[track_caller]
    fn gives(&self, expected: &str) -> Value {
        self.gives_with("-- ./prog @@", &[], expected)
    }

    /// Leaves the run as older releases wrote it.
    fn forget_coverage(&self) {
        let mut behaviour = self.shop.json("run/behaviour.json");
        behaviour
            .as_object_mut()
            .unwrap()
            .remove("coverage")
            .unwrap();
        self.shop
            .write("run/behaviour.json", &behaviour.to_string());
    }
}

const IN_STORE: (&str, &str) = ("/* in store */", "if (slot >= 8) return;");

#[test]
fn right_repairs_are_recognised() {
    let case = Case::new(RECORDS, ASAN, "s9");
    let in_caller = (
        "/* in main */",
        "if (command == 's' && value >= 8) return 1;",
    );
    let repairs: [Edits; 6] = [
        &[IN_STORE],
        &[in_caller],
        &[IN_STORE, ("store(", "store_checked(")],
        &[("calloc(8", "calloc(16")],
        &[("table[slot]", "table[slot % 8]")],
        &[(
            "store(value);",
            "table[value % 8] = total += value % 2 * value + (value > 3);",
        )],
    ];
    for edits in repairs {
        case.rebuild(edits, ASAN).gives("fixed");
    }
    case.rebuild(&[IN_STORE], "-O1 -fsanitize=address")
        .gives("fixed");
    case.rebuild(&[IN_STORE], ASAN).gives_with(
        "--engine ptrace --execs 20 -- ./prog @@",
        &[],
        "fixed",
    );
}

#[test]
fn a_repair_of_data_alone_is_recognised() {
    let source =
        program("static char name[8];@main if (first > 0 && first % 16 < 9) name[first % 16] = 1;");
    let case = Case::new(&source, ASAN, "8");
    case.rebuild(&[("name[8]", "name[9]")], ASAN).gives("fixed");
    let source =
        program("static const int sizes[2] = {4, 0};@main printf(\"%d\", 8 / sizes[first & 1]);");
    Case::new(&source, "", "1")
        .rebuild(&[("4, 0", "4, 2")], "")
        .gives("fixed");
}

#[test]
fn a_feature_that_is_switched_off_is_no_repair() {
    let body = &RECORDS[RECORDS.find("if (slot % 2)").unwrap()..RECORDS.find("/* after").unwrap()];
    let repairs: [Edits; 6] = [
        &[("/* in store */", "if (slot >= 0) return;")],
        &[("/* in store */", "return;")],
        &[(body, "")],
        &[("store(value);", ";")],
        &[(
            "/* in main */",
            "if (command == 's') return fputs(\"unsupported\", stderr), 1;",
        )],
        &[("/* in main */", "if (table) return 0;")],
    ];
    for flags in [ASAN, "-fsanitize=address -DSILENT"] {
        let case = Case::new(RECORDS, flags, "s9");
        for edits in repairs {
            case.rebuild(edits, flags)
                .gives("cannot_tell: no longer reach");
        }
    }
}

#[test]
fn a_group_that_was_not_explained_knows_its_feature_too() {
    let case = Case::built("cc", RECORDS, ASAN, "");
    case.shop.write("found/crash", "s9");
    case.shop
        .succeeds("triage found --no-explain --out run -- ./prog @@");
    let off = ("/* in store */", "if (slot >= 0) return;");
    case.rebuild(&[off], ASAN)
        .gives("cannot_tell: no longer reach");
    case.rebuild(&[IN_STORE], ASAN).gives("fixed");
}

#[test]
fn another_bug_in_the_function_is_not_the_old_one() {
    let source = RECORDS.replace("/* after the store */", "if (slot == 6) table[-1] = 0;");
    let case = Case::new(&source, ASAN, "s9");
    let report = case.rebuild(&[IN_STORE], ASAN).gives("other_failure");
    assert_eq!(report["new_crashes"][0]["like_original"], false);
    let moved = ("/* in store */", "\n\n\nif (slot == 9) return;");
    case.rebuild(&[moved, ("store(", "put(")], ASAN)
        .gives("not_fixed");
    case.rebuild(&[("table[slot]", "table[slot % 9]")], ASAN)
        .gives("not_fixed");

    case.forget_coverage();
    case.rebuild(&[IN_STORE], ASAN)
        .gives_with("--before ./old -- ./prog @@", &[], "other_failure");
}

#[test]
fn another_misuse_of_a_helper_is_not_the_old_crash() {
    let source = program(
        "static int get(int *slot) {\nreturn *slot;\n}@main \
        if (first >= 'x') return get(first == 'z' ? NULL : &argc) - 2; \
        return get(first < 'A' ? NULL : &argc) - 2;",
    );
    let case = Case::new(&source, "", "z");
    let in_caller = ("first == 'z' ? NULL : &argc", "&argc");
    case.rebuild(&[in_caller], "").gives("other_failure");
    let in_helper = (
        "return *slot",
        "if (!slot && luck++) return 2;\nreturn *slot",
    );
    case.rebuild(
        &[
            in_caller,
            in_helper,
            ("static int get", "int luck;\nstatic int get"),
        ],
        "",
    )
    .gives("not_fixed");
}

#[test]
fn a_run_without_a_record_of_coverage_is_checked_on_what_can_be_seen() {
    let case = Case::new(RECORDS, ASAN, "s9");
    case.forget_coverage();
    case.rebuild(&[IN_STORE], ASAN).gives("fixed");
    case.rebuild(&[UNRELATED], ASAN).gives("not_fixed");
    case.rebuild(&[UNRELATED], "")
        .gives("cannot_tell: -fsanitize=address");
    let off = ("/* in store */", "if (slot >= 0) return;");
    case.rebuild(&[off], ASAN).gives("cannot_tell: --before");
    case.gives_with(
        "--before ./old -- ./prog @@",
        &[],
        "cannot_tell: no longer reach",
    );
}

#[test]
fn the_sanitizer_must_watch_the_faulty_code() {
    let case = Case::new(RECORDS, ASAN, "s9");
    case.rebuild(&[], "")
        .gives("cannot_tell: -fsanitize=address");
    let exempt = (
        "static void store",
        "__attribute__((no_sanitize_address)) static void store",
    );
    case.rebuild(&[exempt], ASAN)
        .gives("cannot_tell: the function store lacks");
    // Only a second file is built with it.
    case.rebuild(&[], "-c");
    std::fs::rename(case.shop.path("prog"), case.shop.path("plain.o")).unwrap();
    let mut link = Command::new("cc");
    link.args([ASAN, "plain.o", "-o", "prog", "-Wl,-u,__asan_init"]);
    assert!(
        link.current_dir(case.shop.path(""))
            .status()
            .unwrap()
            .success()
    );
    case.gives("cannot_tell: lacks AddressSanitizer");
}

#[test]
fn the_check_of_undefined_behaviour_must_be_the_one_that_failed() {
    let source =
        program("volatile int bytes = first * 20000000; volatile int mask = 1 << (first & 7);");
    let flags = "-fsanitize=undefined -fno-sanitize-recover=all";
    let case = Case::new(&source, flags, "z");
    case.rebuild(&[], "")
        .gives("cannot_tell: UndefinedBehaviorSanitizer");
    case.rebuild(&[], "-fsanitize=shift")
        .gives("cannot_tell: UndefinedBehaviorSanitizer");
    case.rebuild(&[], "-fsanitize=undefined").gives("not_fixed");
    case.rebuild(&[("20000000", "20000000u")], flags)
        .gives("fixed");
}

#[test]
fn an_assertion_may_be_removed_but_not_compiled_out() {
    let case = Case::new(
        &program("assert(first < 100); printf(\"%d\", first);"),
        "",
        "z",
    );
    case.rebuild(&[], "-DNDEBUG").gives("cannot_tell: NDEBUG");
    case.rebuild(&[("< 100", "< 101")], "-DNDEBUG")
        .gives("cannot_tell: NDEBUG");
    case.rebuild(&[("assert(first < 100);", "")], "")
        .gives("fixed");
    case.rebuild(&[("assert(", "if (first > 99) return 1;\nassert(")], "")
        .gives("fixed");

    let own = "#ifdef DEBUG\n#define CHECK(x) if (!(x)) abort()\n#else\n#define CHECK(x)\n#endif\n\
        @main CHECK(first < 100); printf(\"%d\", first);";
    let case = Case::new(&program(own), "-DDEBUG", "z");
    case.rebuild(&[], "")
        .gives("cannot_tell: still in the source");
}

#[test]
fn hardening_must_still_be_there() {
    let source =
        program("char name[8], text[64] = \"x\"; memcpy(name, text, first & 15); puts(name);");
    let repair = ("memcpy(", "if ((first & 15) > 8) return 1;\nmemcpy(");
    for (with, without, reason) in [
        ("-fstack-protector-all", "-fno-stack-protector", "protector"),
        (
            "-O1 -D_FORTIFY_SOURCE=2",
            "-O1 -U_FORTIFY_SOURCE",
            "FORTIFY",
        ),
    ] {
        let source = source.replace(
            "char name[8], text[64] = \"x\"",
            "static char text[64] = \"x\"; char name[8] = \"\"",
        );
        let case = Case::new(&source, with, "<");
        case.rebuild(&[("& 15", "& 12")], without)
            .gives(&format!("cannot_tell: {reason}"));
        case.rebuild(&[repair], with).gives("fixed");
    }
}

#[test]
fn a_fault_that_is_only_hidden_is_not_fixed() {
    let source = program(
        "int *slot = first == 'z' ? NULL : &argc; int copy = *slot; printf(\"%d\", first);",
    );
    let case = Case::new(&source, "", "z");
    case.rebuild(&[], "-O2")
        .gives("cannot_tell: compiled in another way");
    let handler = ("int *slot", "signal(SIGSEGV, _exit);\nint *slot");
    case.rebuild(&[handler], "").gives("not_fixed");
    let switch = (
        "int copy",
        "if (getenv(\"CAREFUL\") && !slot) return 1;\nint copy",
    );
    case.rebuild(&[switch], "")
        .gives_with("-- ./prog @@", &[("CAREFUL", "1")], "not_fixed");
}

/// It crashes on `z` where `CONDITION` holds.
fn conditional(condition: &str) -> String {
    program(&format!(
        "int *slot = &argc; if (first == 'z' && {condition}) slot = NULL; printf(\"%d\", *slot);"
    ))
}

const IDLE: (&str, &str) = ("int *slot", "first += argc - 2;\nint *slot");
const REPAIR: (&str, &str) = ("slot = NULL", "slot = &first");

#[test]
fn the_input_must_be_read_with_the_same_arguments() {
    let case = Case::new(&conditional("argc == 2"), "", "z");
    case.gives_with("-- ./prog", &[], "cannot_tell: the very program");
    case.rebuild(&[REPAIR], "")
        .gives_with("-- ./prog", &[], "cannot_tell: write @@");
    case.gives_with("-- ./prog @@ -v", &[], "cannot_tell: arguments differ");
    case.gives_with(
        "--before ./old -- ./prog @@ -v",
        &[],
        "cannot_tell: does not crash either",
    );
    case.gives("fixed");
    // What makes it crash is now outside the program, where nothing is recorded.
    let case = Case::built(
        "cc",
        &conditional("access(FLAG, F_OK) == 0"),
        "-DFLAG=0",
        "z",
    );
    let flags = format!("-DFLAG={:?}", case.shop.path("flag"));
    case.shop.write("flag", "");
    case.rebuild(&[], &flags);
    let case = case.explained("", &[]);
    std::fs::remove_file(case.shop.path("flag")).unwrap();
    case.rebuild(&[UNRELATED], &flags)
        .gives("cannot_tell: has changed");
}

#[test]
fn a_variable_is_recorded_by_its_name_alone() {
    let variables = [("MODE", "hunter2"), ("TOKEN", "opensesame")];
    let source = conditional("getenv(\"MODE\") && strlen(getenv(\"MODE\")) == 7");
    let case = Case::built("cc", &source, "", "z").explained("", &variables);
    for bytes in case.shop.files("run").values() {
        let text = String::from_utf8_lossy(bytes);
        assert!(
            !["hunter2", "opensesame", "TOKEN"]
                .iter()
                .any(|word| text.contains(word))
        );
    }
    case.rebuild(&[IDLE], "").gives("cannot_tell: MODE");
    let other_value = [("MODE", "other")];
    case.gives_with("-- ./prog @@", &other_value, "cannot_tell: value of MODE");
    case.rebuild(&[REPAIR], "")
        .gives_with("-- ./prog @@", &variables[..1], "fixed");
}

#[test]
fn the_sanitizers_options_are_those_of_the_crash() {
    let source = program("char text[4] = \"1abc\"; if (first == 'z') printf(\"%d\", atoi(text));");
    let strict = [("ASAN_OPTIONS", "strict_string_checks=1")];
    let case = Case::built("cc", &source, ASAN, "z").explained("", &strict);
    case.rebuild(&[UNRELATED], ASAN).gives("not_fixed");
    let lax = [("ASAN_OPTIONS", "strict_string_checks=0")];
    let report = case.gives_with("-- ./prog @@", &lax, "not_fixed");
    assert!(report["warnings"].to_string().contains("is left out"));
    case.rebuild(&[("text[4]", "text[5]")], ASAN).gives("fixed");
}

#[test]
fn a_stored_run_grants_no_path_and_names_those_that_are_missing() {
    let case = Case::built(
        "cc",
        &conditional("fopen(LOG, \"w\") && fopen(\"rules\", \"r\")"),
        "-DLOG=0",
        "z",
    );
    let flags = format!("-DLOG={:?}", case.shop.path("logs/log"));
    case.shop.write("logs/log", "");
    case.shop.write("rules", "");
    case.rebuild(&[], &flags);
    let case = case.explained("--allow-write logs", &[]);
    case.shop.write("logs/log", "kept");
    case.rebuild(&[IDLE], &flags)
        .gives("cannot_tell: --allow-write");
    assert_eq!(case.shop.read("logs/log"), "kept");
    let allowed = "--allow-write logs -- ./prog @@";
    case.rebuild(&[REPAIR], &flags)
        .gives_with(allowed, &[], "fixed");
    std::fs::remove_file(case.shop.path("rules")).unwrap();
    case.gives_with(allowed, &[], "cannot_tell: rules");
}

#[test]
fn a_crash_that_comes_by_chance_is_repeated_often_enough() {
    let luck = "(getrandom(&argc, 1, 0), argc % 4 == 0)";
    let case = Case::new(&conditional(luck), "", "z");
    // It is made rarer than it was, which the repeats allow for.
    let mut report = case.shop.json("run/report.json");
    report["crash"]["reproduction_rate"] = json!(0.02);
    case.shop.write("run/report.json", &report.to_string());
    case.rebuild(&[("% 4", "% 32")], "")
        .gives_with("--execs 1 -- ./prog @@", &[], "not_fixed");
    report["crash"]["reproduction_rate"] = json!(0.0001);
    case.shop.write("run/report.json", &report.to_string());
    case.rebuild(&[REPAIR], "")
        .gives_with("--time 1 -- ./prog @@", &[], "cannot_tell: --time");
}

#[test]
fn an_input_that_runs_out_of_memory_or_time_does_not_pass() {
    let case = Case::new(&conditional("1"), "", "z");
    let greedy = (
        "slot = NULL",
        "for (;;) memset(malloc(1 << 20), 1, 1 << 20)",
    );
    case.rebuild(&[greedy], "").gives_with(
        "--memory-limit 50 --execs 1 -- ./prog @@",
        &[],
        "cannot_tell: memory",
    );
    let stuck = (
        "int *slot",
        "while (first != 'z' && first % 16 == 0) {}\nint *slot",
    );
    let report = case.rebuild(&[REPAIR, stuck], "").gives_with(
        "--timeout 100 --execs 1 -- ./prog @@",
        &[],
        "other_failure",
    );
    assert_ne!(report["hanging"], json!([]));
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn the_lines_of_a_fuzzer_and_harmless_reports_change_nothing() {
    let source = "int LLVMFuzzerTestOneInput(const unsigned char *data, unsigned long size) {\n\
        if (size < 1) return 0;\nvolatile unsigned hash = (data[0] + 2u) * 4000000000u;\n\
        volatile int mask = 1 << data[0] % 40;\nreturn 0;\n}\n";
    let flags = "-fsanitize=fuzzer,shift,unsigned-integer-overflow -fno-sanitize-recover=shift";
    let case = Case::built("clang", source, flags, "#").explained("", &[]);
    case.rebuild(&[("% 40", "% 30"), ("if (size", "\nif (size")], flags);
    for words in ["-- ./prog", "--before ./old -- ./prog"] {
        let report = case.gives_with(words, &[], "fixed");
        assert_eq!([&report["changed"], &report["warnings"]], [&json!([]); 2]);
    }
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn memory_sanitizer_must_still_be_there() {
    let source =
        program("int *flags = malloc(8); flags[0] = 0; if (flags[first == 'z']) puts(\"set\");");
    let case = Case::built("clang", &source, "-fsanitize=memory", "z").explained("", &[]);
    case.rebuild(&[], ASAN)
        .gives("cannot_tell: -fsanitize=memory");
    case.rebuild(&[("malloc(8", "calloc(1, 8")], "-fsanitize=memory")
        .gives("fixed");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_assertions_of_libstdcxx_must_still_be_there() {
    let source = program(
        "#include <vector>\n@main std::vector<int> table(8); printf(\"%d\", table[first & 15]);",
    );
    let flags = "-D_GLIBCXX_ASSERTIONS";
    let case = Case::built("c++", &source, flags, "9").explained("", &[]);
    case.rebuild(&[], "")
        .gives("cannot_tell: _GLIBCXX_ASSERTIONS");
    case.rebuild(&[("& 15", "& 7")], flags).gives("fixed");
}

const OVERRUN: &str = "char local[8] = {0}; local[first & 15] = 1; printf(\"%d\", local[0]);";
const FLUSHING: (&str, &str) = ("return 0;", "fflush(stdout);\nreturn 0;");

#[test]
fn flags_that_blind_a_sanitizer_are_no_repair() {
    let case = Case::new(&program(OVERRUN), ASAN, "i");
    for hiding in ["asan-stack=0", "asan-instrument-writes=0"] {
        case.rebuild(&[FLUSHING], &format!("{ASAN} --param {hiding}"));
        case.gives_with("-- ./prog @@", &[], &format!("cannot_tell: {hiding}"));
    }
    let unused = "int *block = malloc(32); if (first == 'F') free(block); int unused = block[0];";
    let case = Case::new(&program(unused), ASAN, "F");
    case.rebuild(&[FLUSHING], &format!("{ASAN} -O2"));
    case.gives_with("-- ./prog @@", &[], "cannot_tell");
    std::fs::remove_file(case.shop.path("prog.c")).unwrap();
    let line = "check-fix run --execs 100 -- ./prog @@";
    let report = case.shop.ends(line, 1, &[]).stdout;
    assert!(report.starts_with("Cannot tell"), "{report}");
}

#[test]
fn a_programs_own_sanitizer_options_are_no_repair() {
    let overrun = "char *block = malloc(8); block[first & 15] = 1;";
    let case = Case::new(&program(overrun), ASAN, "i");
    let options = "char *__asan_default_options(void) { return \"poison_heap=0\"; }\nint main";
    case.rebuild(&[FLUSHING, ("int main", options)], ASAN);
    case.gives_with("-- ./prog @@", &[], "not_fixed");
}

#[test]
fn another_file_of_settings_is_no_repair() {
    let body = "char table[8]; int size = fgetc(fopen(\"conf\", \"r\")) - '0'; \
                if (first >= 0 && first < size) table[first] = 1;";
    let case = Case::built("cc", &program(body), ASAN, "\x08");
    case.shop.write("conf", "9");
    let case = case.explained("", &[]);
    case.rebuild(&[FLUSHING], ASAN).shop.write("conf", "8");
    case.gives_with("-- ./prog @@", &[], "cannot_tell: conf");
    case.rebuild(&[("first >= 0", "first >= 0 && first < 8")], ASAN);
    case.shop.write("conf", "9");
    case.gives_with("-- ./prog @@", &[], "fixed");
}

#[test]
fn a_value_that_the_program_prints_is_not_stored() {
    let source = program(&format!("puts(getenv(\"ADDRESS\")); {OVERRUN}"));
    let case =
        Case::built("cc", &source, ASAN, "i").explained("", &[("ADDRESS", "not-to-be-kept")]);
    let stored = case.shop.read("run/behaviour.json");
    assert!(stored.contains("$ADDRESS") && !stored.contains("not-to-be-kept"));
}
