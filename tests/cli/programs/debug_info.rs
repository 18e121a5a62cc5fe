//! Checks that debug information and sources are found, wherever they are.

use super::*;

const DETACH: &str = "objcopy --only-keep-debug host host.dbg; strip host";

#[test]
fn inlined_compressed_or_split() {
    for flags in ["", "-gz", "-gsplit-dwarf", "-gsplit-dwarf -gdwarf-4"] {
        let dir = built(&format!("$CC -O2 {flags} inlined.c -o prog"));
        let report = dir.succeeds(&format!("{QUICKLY} -- ./prog")).json();
        assert_crash(&report, "SEGV", "inlined.c:inner");
        assert_eq!(report["crash"]["function"], "store", "{flags}");
        let caller = place(&report["crash"]["stack"][1]);
        assert_eq!(caller, marked("inlined.c:outer"), "{flags}");
    }
}

#[test]
fn split_dwarf_that_is_gone_still_gives_lines() {
    let dir = built("$CC -gsplit-dwarf host.c library.c -o host; rm *.dwo");
    ranks_the_cause(&dir, "-- ./host");
}

#[test]
fn a_file_named_by_debuglink() {
    let dir = built(&format!(
        "$CC -Wl,--build-id=none host.c library.c -o host; {DETACH}
        objcopy --add-gnu-debuglink=host.dbg host"
    ));
    ranks_the_cause(&dir, "-- ./host");
    let line = format!("{QUICKLY} -- ./host");
    succeeds(&dir, "mkdir away; mv host.dbg away");
    dir.ends(&line, 1, &["host.dbg", "--debug-dir"]);
    finds_the_crash(&dir, "--debug-dir away -- ./host");
    succeeds(&dir, "$CC inlined.c -o host.dbg");
    dir.ends(&line, 1, &["host.dbg does not belong to this build"]);
}

#[test]
fn a_file_found_by_build_id() {
    let dir = built(&format!(
        "$CC -Wl,--build-id=0xabcdef0102 host.c library.c -o host; {DETACH}
        mkdir -p debug/.build-id/ab; mv host.dbg debug/.build-id/ab/cdef0102.debug"
    ));
    finds_the_crash(&dir, "--debug-dir debug -- ./host");
}

#[test]
#[ignore = "needs dwz"]
fn a_supplementary_file_in_either_form() {
    for form in ["", "--dwarf-5"] {
        let dir = built(&format!(
            "$CC -O2 inlined.c -o prog; cp prog twin; dwz {form} -m shared.debug prog twin
            mkdir away; mv shared.debug away"
        ));
        let line = format!("{QUICKLY} --debug-dir away -- ./prog");
        let report = dir.succeeds(&line).json();
        assert_crash(&report, "SEGV", "inlined.c:inner");
        assert_eq!(report["crash"]["function"], "store", "{form}");
    }
}

#[test]
fn sources_that_have_moved() {
    let dir = built(r#"$CC -fdebug-prefix-map="$(pwd -P)"=/build/src host.c library.c -o host"#);
    let explain = |flags| format!("explain -i crash --fe Stack {flags} -- ./host");
    let lost = dir.ends(&explain(""), 0, &["/build/src/", "--source-map"]);
    assert!(!lost.stdout.contains("*slot += 1"));
    let found = dir.succeeds(&explain("--source-map /build/src=."));
    assert!(found.stdout.contains("*slot += 1"), "{}", found.stdout);
    assert_eq!(found.stderr, "");
    dir.ends(&explain("--source-map /build/src"), 2, &["OLD=NEW"]);
    dir.ends(
        &explain("--source-map /build=absent"),
        2,
        &["no folder absent"],
    );
}

#[test]
fn two_files_with_one_name() {
    let dir = built(
        "mkdir a b; cp bug.h b/; cp host.c a/part.c; cp library.c b/part.c
        $CC a/part.c b/part.c -o host",
    );
    let text = dir.succeeds("explain -i crash --fe Stack -- ./host").stdout;
    for quoted in [
        "b/part.c:3 in entry",
        "a/part.c:",
        "return entry(",
        "return parse(",
    ] {
        assert!(text.contains(quoted), "no {quoted} in {text}");
    }
}
