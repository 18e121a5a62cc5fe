//! Recognises what fuzzers, sanitizers and language runtimes add to a program, so that it is not
//! taken for the user's code.

use std::ops::Range;
use std::path::Path;

use iced_x86::{Instruction, Mnemonic, Register};

use super::code::Disassembly;
use super::elf::Elf;
use super::instruction::{Operands, constant_address, instruction_at};
use super::registers::Registers;
use super::summary::Flow;

/// Returns whether a library belongs to the C library, the compiler or a sanitizer. Having debug
/// information does not show a library to be the user's, since some systems install it for these.
pub fn is_runtime_library(path: &Path) -> bool {
    const STEMS: &str = "ld libc libm libmvec libdl librt libpthread libresolv libutil libanl \
        libgcc_s libstdc++ libc++ libc++abi libunwind libasan libubsan liblsan libtsan libclang_rt";
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split(['.', '-']).next().unwrap_or_default();
    // glibc's `iconv` loads its character set converters from a folder called `gconv`.
    let is_converter = (path.parent()).is_some_and(|folder| folder.ends_with("gconv"));
    STEMS.split(' ').any(|known| known == stem) || stem.starts_with("libnss_") || is_converter
}

/// Returns whether a library brings an unwinder other than libgcc's, as LLVM's libunwind is.
pub fn is_other_unwinder(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libunwind") || name.starts_with("libc++")
}

/// Returns whether a source file is part of a sanitizer, a fuzzer, or the runtime of C or C++.
pub fn is_runtime_source(file: &str) -> bool {
    const SOURCES: [&str; 15] = [
        "compiler-rt/",
        "libsanitizer/",
        "afl-compiler-rt.o.c",
        "afl-llvm-rt",
        "aflpp_driver.c",
        "afl_driver.cpp",
        "libhfuzz/",
        "libhfcommon/",
        "/libfuzzer/Fuzzer",
        "/libgcc/",
        "/libstdc++-v3/",
        "/libcxx/src/",
        "/libcxxabi/src/",
        "/libunwind/src/Unwind",
        "/sysdeps/x86",
    ];
    SOURCES.iter().any(|source| file.contains(source))
}

/// Returns whether a function that starts in the source `file` belongs to a linked-in runtime.
pub fn is_runtime_function(name: &str, file: &str) -> bool {
    const PREFIXES: [&str; 14] = [
        "asan.module",
        "msan.module",
        "sancov.module",
        "_sub_I_",
        "_sub_D_",
        "__afl_",
        "__cmplog_",
        "_ZN6fuzzer",
        "_Unwind_",
        "__unw_",
        "_ZN9libunwind",
        "__cxa_",
        "__gxx_personality",
        "__clang_call_terminate",
    ];
    // The rest of Rust's library is probed, as C++ templates are: the user's values pass through.
    let panics = || {
        let words = ["panic", "fail", "begin_unwind", "end_short_backtrace"];
        is_rust_library(file) && words.iter().any(|word| name.contains(word))
    };
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || is_runtime_source(file)
        || file.starts_with("/rust/deps/")
        || panics()
}

/// Returns whether a source file belongs to Rust's standard library or its dependencies.
pub fn is_rust_library(file: &str) -> bool {
    file.starts_with("/rustc/")
        || file.starts_with("/rust/deps/")
        || file.contains("/lib/rustlib/src/")
}

/// Returns the address of the function that every Rust panic enters before anything is printed.
pub fn panic_entry(elf: &Elf) -> Option<u64> {
    // `3std9panicking` is the mangled form of `std::panicking`.
    let named = |name: &str| name.contains("3std9panicking") && name.contains("panic_with_hook");
    let all = elf.functions.iter().filter(|symbol| named(&symbol.name));
    // The function's closures match too, but have longer names.
    Some(all.min_by_key(|symbol| symbol.name.len())?.range.start)
}

/// The memory that holds a fuzzer's coverage counters or MemorySanitizer's state.
pub struct ToolData {
    addresses: Vec<Range<u64>>,
    /// The thread-local variables, as offsets from the thread pointer.
    offsets: Vec<Range<u64>>,
    pub has_msan: bool,
    /// Whether the module is not position-independent, so that a plain constant can be an address.
    is_fixed: bool,
}

impl ToolData {
    pub fn find(elf: &Elf) -> Self {
        let is_tool_data = |name: &str| {
            name == "__afl_area_ptr"
                || name == "__sancov_lowest_stack"
                || name.starts_with("__afl_prev_")
                || name.starts_with("__msan_") && name.ends_with("_tls")
        };
        let variables = elf.data_names.iter().filter(|(_, name)| is_tool_data(name));
        let sections = elf.sections.iter();
        let sections = sections.filter(|section| section.name.starts_with("__sancov_"));
        let thread_locals = (elf.thread_variables.iter()).filter(|local| is_tool_data(&local.name));
        let words = variables.map(|(&at, _)| at..at.saturating_add(8));
        let sections = sections.map(|section| section.addresses.clone());
        Self {
            addresses: words.chain(sections).collect(),
            offsets: thread_locals.map(|local| local.range.clone()).collect(),
            has_msan: elf.has_symbol("__msan_init"),
            is_fixed: elf.span.start != 0,
        }
    }

    /// Returns whether an instruction refers to any of this memory.
    pub fn is_referenced_by(&self, elf: &Elf, instruction: &Instruction) -> bool {
        /// MemorySanitizer keeps the state of address `a` at `a ^ MSAN_MASK`.
        const MSAN_MASK: u64 = 0x5000_0000_0000;
        if self.addresses.is_empty() && self.offsets.is_empty() {
            return false;
        }
        let Some(constant) = constant_address(instruction) else {
            return false;
        };
        let within = |ranges: &[Range<u64>]| ranges.iter().any(|range| range.contains(&constant));
        let is_thread_local = |access: &Instruction| access.segment_prefix() == Register::FS;
        if instruction.is_ip_rel_memory_operand() || self.is_fixed && within(&self.addresses) {
            return within(&self.addresses);
        }
        if instruction.has_memory_operand() {
            return is_thread_local(instruction) && within(&self.offsets);
        }
        // A thread-local's offset may be an immediate. A small one could be any number, so it
        // counts only if a thread-local access follows.
        let is_offset = || {
            (constant as i64) < -256 || is_thread_local(&instruction_at(elf, instruction.next_ip()))
        };
        instruction.mnemonic() == Mnemonic::Mov
            && (self.has_msan && constant == MSAN_MASK
                || self.offsets.iter().any(|local| local.start == constant) && is_offset())
    }
}

/// Marks as ignored what afl-gcc puts on every edge: `lea rsp, [rsp-152]`, four instructions that
/// save and set registers, a call to the fuzzer's runtime, three restores and `lea rsp, [rsp+152]`.
pub fn ignore_trampolines(elf: &Elf, code: &mut Disassembly) {
    const LOWER_STACK: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x68, 0xff, 0xff, 0xff];
    const RAISE_STACK: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x98, 0, 0, 0];
    for call in 5..code.len().saturating_sub(4) {
        let window = &mut code[call - 5..=call + 4];
        let starts_with =
            |at: usize, bytes: &[u8]| elf.bytes_at(window[at].address).starts_with(bytes);
        if window[5].flow == Flow::Call
            && starts_with(0, &LOWER_STACK)
            && starts_with(9, &RAISE_STACK)
        {
            for summary in window {
                summary.ignored = true;
                (summary.writes, summary.kills) = (Registers::NONE, Registers::NONE);
            }
        }
    }
}

/// Returns whether a source file is a part of GoogleTest, Catch2 or doctest.
pub fn is_test_framework(file: &str) -> bool {
    let (folder, name) = file.rsplit_once('/').unwrap_or(("", file));
    let is_in = |part: &str| folder.split('/').any(|own| own.starts_with(part));
    match name {
        "catch.hpp" | "catch_amalgamated.hpp" | "catch_amalgamated.cpp" | "doctest.h" => true,
        _ if name.starts_with("catch_") => is_in("catch2"),
        _ if name.starts_with("gtest") || name.starts_with("gmock") => {
            ["gtest", "gmock", "googletest", "googlemock"]
                .into_iter()
                .any(is_in)
        }
        _ => false,
    }
}
