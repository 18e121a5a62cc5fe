//! Tests programs written in C++ and Rust.

use super::*;

#[test]
#[ignore = "needs g++"]
fn an_uncaught_exception_from_a_template() {
    let dir = built("c++ -g templates.cc -o prog");
    let report = dir.succeeds(&format!("{FULLY} -- ./prog")).json();
    assert_crash(&report, "ABRT", "templates.cc:throws");
    assert_ranked(&report, "templates.cc:throws");
    let function = report["crash"]["function"].as_str().unwrap();
    assert!(function.starts_with("Table<int>::get"), "{function}");
    assert!(
        locations(&report)
            .iter()
            .all(|location| place(location).0 == "templates.cc")
    );
}

#[test]
fn a_rust_panic() {
    let dir = built("rustc -g panics.rs -o prog");
    let report = dir.succeeds(&format!("{FULLY} -- ./prog")).json();
    assert_crash(&report, "panic", "panics.rs:panics");
    assert_ranked(&report, "panics.rs:cause");
    assert!(
        locations(&report)
            .iter()
            .all(|location| place(location).0 == "panics.rs")
    );
    let text = dir.succeeds("explain -i crash --fe Stack -- ./prog");
    assert_eq!(text.stderr, "");
    let traced = dir.succeeds(&format!("{QUICKLY} --engine ptrace -- ./prog"));
    assert_crash(&traced.json(), "panic", "panics.rs:panics");
}
