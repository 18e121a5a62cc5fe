//! Recognises a program that was built for a fuzzer, and so takes its input in a special way.

use std::ffi::OsString;

use crate::engine::exec::Harness;
use crate::program::Elf;

/// These flags leave limits, signals and leaks to us, so that a crash has the kind that it would
/// have in any other program.
const LIBFUZZER_FLAGS: &str = "-rss_limit_mb=0 -malloc_limit_mb=0 -timeout=0 -detect_leaks=0 \
    -handle_segv=0 -handle_bus=0 -handle_abrt=0 -handle_ill=0 -handle_fpe=0 -handle_xfsz=0 \
    -handle_trap=0";
/// The mangled name of `fuzzer::FuzzerDriver`.
pub const LIBFUZZER_DRIVER: &str = "_ZN6fuzzer12FuzzerDriverEPiPPPcPFiPKhmE";

impl Harness {
    /// Replaces `Auto` with the kind of harness that the program's symbols show.
    pub(in crate::engine::exec) fn resolve(self, elf: &Elf) -> Self {
        // AFL++ and honggfuzz have drivers that replace libFuzzer's. hfuzz-cc links its own into
        // every program, with a weak main that gives way to the program's.
        let has_driver = || match elf.has_symbol("HonggfuzzMain") {
            true => (elf.functions.iter()).any(|symbol| symbol.name == "main" && symbol.is_weak),
            false => has_libfuzzer(elf) || elf.has_symbol("LLVMFuzzerRunDriver"),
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
    // Each release has its own flags, and complains of the others.
    let is_known = |flag: &&str| elf.has_constant(flag.trim_matches(['-', '=', '0']).as_bytes());
    match has_libfuzzer(elf) {
        true => (LIBFUZZER_FLAGS.split(' ').filter(is_known).map(Into::into)).collect(),
        false => Vec::new(),
    }
}

fn has_libfuzzer(elf: &Elf) -> bool {
    // A stripped libFuzzer binary can still be recognised by a message in its driver.
    const MESSAGE: &[u8] = b"fuzzing was not performed, you have only";
    elf.has_symbol(LIBFUZZER_DRIVER)
        || elf.has_symbol("__sanitizer_cov_8bit_counters_init") && elf.has_constant(MESSAGE)
}

/// Returns whether the program uses `__AFL_FUZZ_INIT`, which sets the variable read here. Outside
/// afl-fuzz such a program reads standard input.
fn takes_shared_memory(elf: &Elf) -> bool {
    let mut variables = elf.data_names.iter();
    variables.any(|(&at, name)| {
        name == "__afl_sharedmem_fuzzing" && elf.bytes_at(at).starts_with(&1u32.to_le_bytes())
    })
}
