//! What the targets in fuzz/ call. Each takes any bytes, and must not panic.

use std::hint::black_box;

use crate::exec::Report;
use crate::program::{Analysis, Elf, UnwindTable};
use crate::rank::{GroundTruth, sarif};

/// Reads an ELF file and analyses all of its functions.
pub fn elf(bytes: &[u8]) {
    if let Ok(elf) = Elf::parse(bytes.to_vec()) {
        black_box(UnwindTable::new(&elf));
        black_box(Analysis::new(elf, |_| true));
    }
}

/// Reads a sanitizer's report.
pub fn sanitizer_report(bytes: &[u8]) {
    black_box(Report::last_in(bytes));
}

/// Reads an analyser's log.
pub fn sarif(bytes: &[u8]) {
    black_box(sarif::parse(&String::from_utf8_lossy(bytes)).is_ok());
}

/// Reads a list of accepted lines.
pub fn ground_truth(bytes: &[u8]) {
    black_box(GroundTruth::parse(&String::from_utf8_lossy(bytes)).is_ok());
}
