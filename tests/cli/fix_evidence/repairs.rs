//! Checks that right repairs are recognised, and that disabling the code or leaving another bug is
//! not taken for one.

use super::*;

const IN_STORE: (&str, &str) = ("/* in store */", "if (slot >= 8) return;");

#[test]
fn right_repairs_are_recognised() {
    let case = FixCase::new(RECORDS, ASAN, "s9");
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
        case.rebuild(edits, ASAN).assert_verdict("fixed");
    }
    case.rebuild(&[IN_STORE], "-O1 -fsanitize=address")
        .assert_verdict("fixed");
    case.rebuild(&[IN_STORE], ASAN).assert_verdict_with(
        "--engine ptrace --execs 20 -- ./prog @@",
        &[],
        "fixed",
    );
}

#[test]
fn a_repair_of_data_alone_is_recognised() {
    let source =
        program("static char name[8];@main if (first > 0 && first % 16 < 9) name[first % 16] = 1;");
    let case = FixCase::new(&source, ASAN, "8");
    case.rebuild(&[("name[8]", "name[9]")], ASAN)
        .assert_verdict("fixed");
    let source =
        program("static const int sizes[2] = {4, 0};@main printf(\"%d\", 8 / sizes[first & 1]);");
    FixCase::new(&source, "", "1")
        .rebuild(&[("4, 0", "4, 2")], "")
        .assert_verdict("fixed");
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
        let case = FixCase::new(RECORDS, flags, "s9");
        for edits in repairs {
            case.rebuild(edits, flags)
                .assert_verdict("cannot_tell: no longer reach");
        }
    }
}

#[test]
fn a_group_that_was_not_explained_knows_its_feature_too() {
    let case = FixCase::built("cc", RECORDS, ASAN, "");
    case.dir.write("found/crash", "s9");
    case.dir
        .succeeds("triage found --no-explain --out run -- ./prog @@");
    let off = ("/* in store */", "if (slot >= 0) return;");
    case.rebuild(&[off], ASAN)
        .assert_verdict("cannot_tell: no longer reach");
    case.rebuild(&[IN_STORE], ASAN).assert_verdict("fixed");
}

#[test]
fn another_bug_in_the_function_is_not_the_old_one() {
    let source = RECORDS.replace("/* after the store */", "if (slot == 6) table[-1] = 0;");
    let case = FixCase::new(&source, ASAN, "s9");
    let report = case
        .rebuild(&[IN_STORE], ASAN)
        .assert_verdict("other_failure");
    assert_eq!(report["new_crashes"][0]["like_original"], false);
    let moved = ("/* in store */", "\n\n\nif (slot == 9) return;");
    case.rebuild(&[moved, ("store(", "put(")], ASAN)
        .assert_verdict("not_fixed");
    case.rebuild(&[("table[slot]", "table[slot % 9]")], ASAN)
        .assert_verdict("not_fixed");

    case.forget_coverage();
    case.rebuild(&[IN_STORE], ASAN).assert_verdict_with(
        "--before ./old -- ./prog @@",
        &[],
        "other_failure",
    );
}

#[test]
fn another_misuse_of_a_helper_is_not_the_old_crash() {
    let source = program(
        "static int get(int *slot) {\nreturn *slot;\n}@main \
        if (first >= 'x') return get(first == 'z' ? NULL : &argc) - 2; \
        return get(first < 'A' ? NULL : &argc) - 2;",
    );
    let case = FixCase::new(&source, "", "z");
    let in_caller = ("first == 'z' ? NULL : &argc", "&argc");
    case.rebuild(&[in_caller], "")
        .assert_verdict("other_failure");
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
    .assert_verdict("not_fixed");
}

#[test]
fn a_run_without_a_record_of_coverage_is_checked_on_what_can_be_seen() {
    let case = FixCase::new(RECORDS, ASAN, "s9");
    case.forget_coverage();
    case.rebuild(&[IN_STORE], ASAN).assert_verdict("fixed");
    case.rebuild(&[UNRELATED], ASAN).assert_verdict("not_fixed");
    case.rebuild(&[UNRELATED], "")
        .assert_verdict("cannot_tell: -fsanitize=address");
    let off = ("/* in store */", "if (slot >= 0) return;");
    case.rebuild(&[off], ASAN)
        .assert_verdict("cannot_tell: --before");
    case.assert_verdict_with(
        "--before ./old -- ./prog @@",
        &[],
        "cannot_tell: no longer reach",
    );
}
