//! Checks that faulty code is found in any library, however that gets into the process.

use super::*;

const LIBRARY: &str = "$CC -shared -fPIC library.c -o libbug.so";

#[test]
fn a_shared_library_even_under_a_stripped_program() {
    let link = "host.c -L. -lbug '-Wl,-rpath,$ORIGIN'";
    let dir = built(&format!(
        "{LIBRARY}; $CC {link} -o host; cc -s {link} -o stripped"
    ));
    finds_the_crash(&dir, "-- ./host");
    ranks_the_cause(&dir, "-- ./stripped");
}

#[test]
fn a_library_that_is_missing() {
    let dir = built(&format!("{LIBRARY}; $CC host.c -L. -lbug -o host"));
    let phrases = ["libbug.so", "LD_LIBRARY_PATH"];
    dir.ends(&format!("{QUICKLY} -- ./host"), 3, &phrases);
}

#[test]
fn a_library_loaded_by_dlopen() {
    let dir = built(&format!(
        r#"{LIBRARY}; $CC host.c '-DPLUGIN="./libbug.so"' -o host -ldl
        $CC host.c '-DPLUGIN="libbug.so"' '-Wl,-rpath,$ORIGIN' -o searches -ldl"#
    ));
    ranks_the_cause(&dir, "-- ./host");
    ranks_the_cause(&dir, "-- ./searches after-reading");
    finds_the_crash(&dir, "--engine ptrace -- ./host after-reading");
}

#[test]
fn a_library_loaded_by_dlopen_under_a_sanitizer() {
    let dir = built(&format!(
        r#"CC="$CC -fsanitize=address"; {LIBRARY}; $CC host.c '-DPLUGIN="./libbug.so"' -o host -ldl"#
    ));
    ranks_the_cause(&dir, "-- ./host after-reading");
}

#[test]
fn a_static_program() {
    let dir = built("$CC -static host.c library.c -o host");
    let ended = ranks_the_cause(&dir, "-- ./host");
    assert!(ended.stderr.contains("ptrace"), "{}", ended.stderr);
}

#[test]
#[ignore = "needs libtool"]
fn a_libtool_wrapper() {
    let dir = built(
        "libtool --tag=CC --mode=compile cc -g -c library.c
        libtool --tag=CC --mode=link cc library.lo -o libbug.la -rpath /nowhere/lib
        libtool --tag=CC --mode=link cc -g host.c libbug.la -o host",
    );
    ranks_the_cause(&dir, "-- ./host");
    fs::remove_file(dir.path(".libs/host")).unwrap();
    dir.ends(
        &format!("{QUICKLY} -- ./host"),
        1,
        &["libtool", ".libs/host"],
    );
}
