//! Checks that a crash does not count as fixed when only its detector is gone: a sanitizer, an
//! assertion or a hardening flag.

use super::*;

#[test]
fn the_sanitizer_must_watch_the_faulty_code() {
    let case = FixCase::new(RECORDS, ASAN, "s9");
    case.rebuild(&[], "")
        .assert_verdict("cannot_tell: -fsanitize=address");
    let exempt = (
        "static void store",
        "__attribute__((no_sanitize_address)) static void store",
    );
    case.rebuild(&[exempt], ASAN)
        .assert_verdict("cannot_tell: the function store lacks");
    // Only a second file is built with it.
    case.rebuild(&[], "-c");
    std::fs::rename(case.dir.path("prog"), case.dir.path("plain.o")).unwrap();
    let mut link = Command::new("cc");
    link.args([ASAN, "plain.o", "-o", "prog", "-Wl,-u,__asan_init"]);
    assert!(
        link.current_dir(case.dir.path(""))
            .status()
            .unwrap()
            .success()
    );
    case.assert_verdict("cannot_tell: lacks AddressSanitizer");
}

#[test]
fn the_check_of_undefined_behaviour_must_be_the_one_that_failed() {
    let source =
        program("volatile int bytes = first * 20000000; volatile int mask = 1 << (first & 7);");
    let flags = "-fsanitize=undefined -fno-sanitize-recover=all";
    let case = FixCase::new(&source, flags, "z");
    case.rebuild(&[], "")
        .assert_verdict("cannot_tell: UndefinedBehaviorSanitizer");
    case.rebuild(&[], "-fsanitize=shift")
        .assert_verdict("cannot_tell: UndefinedBehaviorSanitizer");
    case.rebuild(&[], "-fsanitize=undefined")
        .assert_verdict("not_fixed");
    case.rebuild(&[("20000000", "20000000u")], flags)
        .assert_verdict("fixed");
}

#[test]
fn an_assertion_may_be_removed_but_not_compiled_out() {
    let case = FixCase::new(
        &program("assert(first < 100); printf(\"%d\", first);"),
        "",
        "z",
    );
    case.rebuild(&[], "-DNDEBUG")
        .assert_verdict("cannot_tell: NDEBUG");
    case.rebuild(&[("< 100", "< 101")], "-DNDEBUG")
        .assert_verdict("cannot_tell: NDEBUG");
    case.rebuild(&[("assert(first < 100);", "")], "")
        .assert_verdict("fixed");
    case.rebuild(&[("assert(", "if (first > 99) return 1;\nassert(")], "")
        .assert_verdict("fixed");

    let own = "#ifdef DEBUG\n#define CHECK(x) if (!(x)) abort()\n#else\n#define CHECK(x)\n#endif\n\
        @main CHECK(first < 100); printf(\"%d\", first);";
    let case = FixCase::new(&program(own), "-DDEBUG", "z");
    case.rebuild(&[], "")
        .assert_verdict("cannot_tell: still in the source");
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
        let case = FixCase::new(&source, with, "<");
        case.rebuild(&[("& 15", "& 12")], without)
            .assert_verdict(&format!("cannot_tell: {reason}"));
        case.rebuild(&[repair], with).assert_verdict("fixed");
    }
}

#[test]
fn a_fault_that_is_only_hidden_is_not_fixed() {
    let source = program(
        "int *slot = first == 'z' ? NULL : &argc; int copy = *slot; printf(\"%d\", first);",
    );
    let case = FixCase::new(&source, "", "z");
    case.rebuild(&[], "-O2")
        .assert_verdict("cannot_tell: compiled in another way");
    let handler = ("int *slot", "signal(SIGSEGV, _exit);\nint *slot");
    case.rebuild(&[handler], "").assert_verdict("not_fixed");
    let switch = (
        "int copy",
        "if (getenv(\"CAREFUL\") && !slot) return 1;\nint copy",
    );
    case.rebuild(&[switch], "").assert_verdict_with(
        "-- ./prog @@",
        &[("CAREFUL", "1")],
        "not_fixed",
    );
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn the_lines_of_a_fuzzer_and_harmless_reports_change_nothing() {
    let source = "int LLVMFuzzerTestOneInput(const unsigned char *data, unsigned long size) {\n\
        if (size < 1) return 0;\nvolatile unsigned hash = (data[0] + 2u) * 4000000000u;\n\
        volatile int mask = 1 << data[0] % 40;\nreturn 0;\n}\n";
    let flags = "-fsanitize=fuzzer,shift,unsigned-integer-overflow -fno-sanitize-recover=shift";
    let case = FixCase::built("clang", source, flags, "#").explained("", &[]);
    case.rebuild(&[("% 40", "% 30"), ("if (size", "\nif (size")], flags);
    for words in ["-- ./prog", "--before ./old -- ./prog"] {
        let report = case.assert_verdict_with(words, &[], "fixed");
        assert_eq!([&report["changed"], &report["warnings"]], [&json!([]); 2]);
    }
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn memory_sanitizer_must_still_be_there() {
    let source =
        program("int *flags = malloc(8); flags[0] = 0; if (flags[first == 'z']) puts(\"set\");");
    let case = FixCase::built("clang", &source, "-fsanitize=memory", "z").explained("", &[]);
    case.rebuild(&[], ASAN)
        .assert_verdict("cannot_tell: -fsanitize=memory");
    case.rebuild(&[("malloc(8", "calloc(1, 8")], "-fsanitize=memory")
        .assert_verdict("fixed");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_assertions_of_libstdcxx_must_still_be_there() {
    let source = program(
        "#include <vector>\n@main std::vector<int> table(8); printf(\"%d\", table[first & 15]);",
    );
    let flags = "-D_GLIBCXX_ASSERTIONS";
    let case = FixCase::built("c++", &source, flags, "9").explained("", &[]);
    case.rebuild(&[], "")
        .assert_verdict("cannot_tell: _GLIBCXX_ASSERTIONS");
    case.rebuild(&[("& 15", "& 7")], flags)
        .assert_verdict("fixed");
}

#[test]
fn flags_that_blind_a_sanitizer_are_no_repair() {
    let case = FixCase::new(&program(OVERRUN), ASAN, "i");
    for hiding in ["asan-stack=0", "asan-instrument-writes=0"] {
        case.rebuild(&[FLUSHING], &format!("{ASAN} --param {hiding}"));
        case.assert_verdict_with("-- ./prog @@", &[], &format!("cannot_tell: {hiding}"));
    }
    let unused = "int *block = malloc(32); if (first == 'F') free(block); int unused = block[0];";
    let case = FixCase::new(&program(unused), ASAN, "F");
    case.rebuild(&[FLUSHING], &format!("{ASAN} -O2"));
    case.assert_verdict_with("-- ./prog @@", &[], "cannot_tell");
    std::fs::remove_file(case.dir.path("prog.c")).unwrap();
    let line = "check-fix run --execs 100 -- ./prog @@";
    let report = case.dir.ends(line, 1, &[]).stdout;
    assert!(report.starts_with("Cannot tell"), "{report}");
}

#[test]
fn a_programs_own_sanitizer_options_are_no_repair() {
    let overrun = "char *block = malloc(8); block[first & 15] = 1;";
    let case = FixCase::new(&program(overrun), ASAN, "i");
    let options = "char *__asan_default_options(void) { return \"poison_heap=0\"; }\nint main";
    case.rebuild(&[FLUSHING, ("int main", options)], ASAN);
    case.assert_verdict_with("-- ./prog @@", &[], "not_fixed");
}
