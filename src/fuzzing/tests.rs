//! Checks that the seeds in `fuzz/` are still accepted, and that inputs which once found bugs pass.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::{Object, ObjectSection};

use super::*;
use crate::engine::exec::testing::compile;
use crate::program::Elf;

type FuzzTarget = fn(&[u8]) -> bool;

const TEXT_TARGETS: [(&str, FuzzTarget); 20] = [
    ("baseline", baseline),
    ("compiler_call", compiler_call),
    ("experiment", experiment),
    ("feature_table", feature_table),
    ("findings", findings),
    ("git_output", git_output),
    ("ground_truth", ground_truth),
    ("mark_setup", mark_setup),
    ("question", question),
    ("releases", releases),
    ("result_json", result_json),
    ("rule", rule),
    ("sanitizer_report", sanitizer_report),
    ("sarif", sarif),
    ("source_code", source_code),
    ("source_listing", source_listing),
    ("suggestions", suggestions),
    ("target_manifest", target_manifest),
    ("test_listing", test_listing),
    ("verdicts", verdicts),
];

fn seeds(name: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds")).join(name)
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

/// A short fuzzing run that needs no fuzzer. `FUZZ_MUTANTS` makes it longer.
#[test]
fn no_mutant_of_a_text_seed_panics() {
    let count = std::env::var("FUZZ_MUTANTS").map_or(60, |count| count.parse().unwrap());
    for (name, target) in TEXT_TARGETS {
        for entry in fs::read_dir(seeds(name)).unwrap() {
            let seed = fs::read(entry.unwrap().path()).unwrap();
            for mutant in crate::methods::augment::search::neighbours(&seed, count) {
                let is_whole = std::panic::catch_unwind(|| target(&mutant)).is_ok();
                assert!(is_whole, "{name}: {}", mutant.escape_ascii());
            }
        }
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

/// Mutation would seldom find the one odd instruction that breaks the probes beside it.
#[test]
fn every_opcode_is_rewritten_with_each_way_to_address_memory() {
    let prefixes: [&[u8]; 6] = [b"", b"\x66", b"\x67", b"\x48", b"\x64\x67\x48", b"\xf3"];
    let maps: [&[u8]; 4] = [b"", b"\x0f", b"\x0f\x38", b"\xc4\xe2\x7d"];
    // Each pair is a ModRM byte and the next: a register, rsp, rip, and an absolute address.
    let operands = [[0xc4, 0xf0], [0x44, 0x24], [0x05, 0xf0], [0x04, 0x25]];
    let mut forms = BTreeMap::new();
    let starts = prefixes.map(|prefix| maps.map(|map| [prefix, map].concat()));
    for start in starts.as_flattened() {
        for (opcode, extension) in (0..=255).flat_map(|byte| (0..8).map(move |n| (byte, n << 3))) {
            for [mode, index] in operands {
                let bytes = [&start[..], &[opcode, mode | extension, index], &[0xf0; 8]].concat();
                let op = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
                let form = (op.code(), op.memory_base(), op.memory_displ_size());
                let example = (op, bytes[..op.len()].to_vec());
                forms.entry(form).or_insert(example);
            }
        }
    }
    // A function that holds any other instruction is not copied.
    let is_movable = |op: &iced_x86::Instruction| {
        let is_far = op.flow_control() == FlowControl::IndirectBranch && !op.is_jmp_near_indirect();
        let is_odd = op.flow_control() == FlowControl::XbeginXabortXend;
        !(op.is_invalid() || op.memory_base() == iced_x86::Register::EIP || is_far || is_odd)
    };
    let (movable, others): (Vec<_>, Vec<_>) = forms.values().partition(|(op, _)| is_movable(op));
    assert!(movable.len() > 3000);
    for batch in movable.chunks(64) {
        let function = Vec::from_iter(batch.iter().flat_map(|(_, bytes)| bytes.clone()));
        assert!(rewrite(&function), "{}", hex::encode(function));
    }
    for (_, bytes) in others {
        rewrite(bytes);
    }
}

#[test]
fn a_compressed_section_that_claims_gigabytes_is_refused() {
    let mut bytes = fs::read(&compile("names", &["-gz"]).path).unwrap();
    assert!(elf(&bytes));
    let file = object::File::parse(&*bytes).unwrap();
    let section = file.section_by_name(".debug_info").unwrap();
    let size_at = section.file_range().unwrap().0 as usize + 8;
    bytes[size_at..][..8].copy_from_slice(&(8_u64 << 30).to_le_bytes());
    let error = Elf::parse(bytes).err().unwrap().to_string();
    assert!(error.contains("compressed section"), "{error}");
}

#[test]
fn a_function_outside_the_program_is_not_patched() {
    let flags = ["-no-pie", "-Dmain=__asan_on_error", "-Wl,--defsym=main=0"];
    let mut bytes = fs::read(&compile("many_bugs", &flags).path).unwrap();
    let hook = |bytes: &[u8]| {
        let elf = Elf::parse(bytes.to_vec()).unwrap();
        elf.function_named("__asan_on_error")
    };
    let address = hook(&bytes).unwrap().to_le_bytes();
    let symbol_at = bytes.windows(8).rposition(|word| word == address).unwrap();
    bytes[symbol_at..][..8].fill(0);
    assert_eq!(hook(&bytes), None);
    assert!(elf(&bytes));
}
