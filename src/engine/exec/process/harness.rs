//! Recognises a program that was built for a fuzzer, and so takes its input in a special way.

use std::ffi::OsString;

use crate::engine::exec::Harness;
use crate::program::Elf;

/// These flags leave limits, signals and leaks to us, so that a crash has the kind that it would
/// have in any other program.
const LIBFUZZER_FLAGS: &str = "-rss_limit_mb=0 -malloc_limit_mb=0 -timeout=0 -detect_leaks=0 \
    -handle_segv=0 -handle_bus=0 -handle_abrt=0 -handle_ill=0 -handle_fpe=0 -handle_xfsz=0";

impl Harness {
    /// Replaces `Auto` with the kind of harness that the program's symbols show.
    pub(in crate::engine::exec) fn resolve(self, elf: &Elf) -> Self {
        // AFL++ and honggfuzz have drivers that replace libFuzzer's. A program with a main of its
        // own is no harness, since it decides for itself what the fuzz target is given.
        let has_driver = || {
            let other_drivers = ["LLVMFuzzerRunDriver", "HonggfuzzMain"];
            has_libfuzzer(elf) || other_drivers.iter().any(|name| elf.has_symbol(name))
        };
        match self {
            Self::Auto if has_driver() => Self::Libfuzzer,
            Self::Auto if takes_shared_memory(elf) => Self::Afl,
            Self::Auto => Self::Plain,
            forced => forced,
        }
    }
}

/// Returns the flags to put before the user's arguments. Only libFuzzer's own driver takes any.
pub fn libfuzzer_flags(elf: &Elf) -> Vec<OsString> {
    match has_libfuzzer(elf) {
        true => LIBFUZZER_FLAGS.split(' ').map(Into::into).collect(),
        false => Vec::new(),
    }
}

fn has_libfuzzer(elf: &Elf) -> bool {
    let mut names = elf.functions.iter().map(|function| &function.name);
    // A stripped libFuzzer binary can still be recognised by a message in its driver.
    const MESSAGE: &[u8] = b"fuzzing was not performed, you have only";
    let has_message = || {
        let constants = elf.section(".rodata").unwrap_or_default();
        elf.has_symbol("__sanitizer_cov_8bit_counters_init")
            && (constants.windows(MESSAGE.len())).any(|window| window == MESSAGE)
    };
    names.any(|name| name.starts_with("_ZN6fuzzer12FuzzerDriver")) || has_message()
}

/// Returns whether the program uses `__AFL_FUZZ_INIT`, which sets the variable read here. Outside
/// afl-fuzz such a program reads standard input.
fn takes_shared_memory(elf: &Elf) -> bool {
    let mut variables = elf.data_names.iter();
    variables.any(|(&at, name)| {
        name == "__afl_sharedmem_fuzzing" && elf.bytes_at(at).starts_with(&1u32.to_le_bytes())
    })
}
