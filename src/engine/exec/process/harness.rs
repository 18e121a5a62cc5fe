//! Recognises a program that was built for a fuzzer, and so takes its input in a special way.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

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

/// Adds our flags, if the program has libFuzzer's own driver. They go after the user's `arguments`,
/// which a `main` of the program's own may expect in their usual places.
pub fn add_libfuzzer_flags(elf: &Elf, arguments: &mut Vec<OsString>) {
    let position = |prefix: &str| {
        (arguments.iter()).position(|word| word.as_bytes().starts_with(prefix.as_bytes()))
    };
    // Each release has its own flags, and complains of the others.
    let is_wanted = |flag: &&str| {
        let name = flag.trim_end_matches('0');
        position(name).is_none() && elf.has_constant(name.trim_matches(['-', '=']).as_bytes())
    };
    if has_libfuzzer(elf) {
        let flags = Vec::from_iter(
            LIBFUZZER_FLAGS
                .split(' ')
                .filter(is_wanted)
                .map(OsString::from),
        );
        let end = position("-ignore_remaining_args=").unwrap_or(arguments.len());
        arguments.splice(end..end, flags);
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
