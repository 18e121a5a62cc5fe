//! The seeds in fuzz/ still get past each parser's checks, and what once broke one is survived.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::exec::testing::compile;

type Target = fn(&[u8]) -> bool;

const TEXT_TARGETS: [(&str, Target); 10] = [
    ("experiment", experiment),
    ("findings", findings),
    ("ground_truth", ground_truth),
    ("mark_setup", mark_setup),
    ("releases", releases),
    ("result_json", result_json),
    ("sanitizer_report", sanitizer_report),
    ("sarif", sarif),
    ("suggestions", suggestions),
    ("target_manifest", target_manifest),
];

fn seeds(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fuzz/seeds")
        .join(name)
}

#[test]
fn every_text_seed_is_accepted() {
    for (name, target) in TEXT_TARGETS {
        for entry in fs::read_dir(seeds(name)).unwrap() {
            let path = entry.unwrap().path();
            assert!(target(&fs::read(&path).unwrap()), "{}", path.display());
        }
        assert!(!target(b"\xff"), "{name}");
    }
}

#[test]
fn every_listed_function_is_rewritten() {
    let list = fs::read_to_string(seeds("functions.txt")).unwrap();
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        let (digits, what) = line.split_once('#').unwrap();
        let bytes = hex::decode(digits.replace(' ', "")).unwrap();
        assert!(rewrite(&bytes), "{what}");
    }
}

#[test]
fn a_compiled_program_is_accepted_and_half_of_it_is_not() {
    let compiled = compile("names", &["-O2", "-fsanitize=address"]);
    let bytes = fs::read(&compiled.path).unwrap();
    assert!(elf(&bytes));
    assert!(!elf(&bytes[..bytes.len() / 2]));
}
