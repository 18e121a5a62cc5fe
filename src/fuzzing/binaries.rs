//! The fuzz targets that take machine code: a whole ELF file, or the body of one function.

use std::collections::HashSet;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;

use iced_x86::{Decoder, DecoderOptions};
use rayon::ThreadPoolBuilder;

use super::{accepted, copies, write_file};
use crate::program::{
    Binary, Elf, FrameRegisters, Program, SearchPaths, UnwindTable, shorten_name,
};

/// The number of bytes that `body` in host.c reserves for the fuzzed function.
const BODY_BYTES: usize = 1024;
/// The number of instructions that are queried. Querying all would leave time for few inputs.
const MAX_QUERIED: usize = 48;

/// Analyses an ELF file, queries its lines, names and callers, and adds one kind of probe.
pub fn elf(bytes: &[u8]) -> bool {
    let binary = Binary::read(&write_file("elf/program", bytes), &SearchPaths::default());
    let Some(program) = accepted(binary).and_then(analyse) else {
        return false;
    };
    // Choices are derived from the input, so that the fuzzer varies them and a failure repeats.
    let choice = bytes.iter().map(|&byte| usize::from(byte)).sum();
    query(&program, choice);
    let kinds = copies::every_kind(&program);
    copies::check(&program, &kinds[choice % kinds.len()]);
    true
}

/// Treats the bytes as a function, and adds each kind of probe to it. Everything from the first
/// invalid instruction on is data after the function, such as a jump table.
pub fn rewrite(bytes: &[u8]) -> bool {
    thread_local!(static HOST: PathBuf = compile_host());
    let bytes = &bytes[..bytes.len().min(BODY_BYTES)];
    let instructions = Decoder::new(64, bytes, DecoderOptions::NONE).into_iter();
    let valid = instructions.take_while(|decoded| !decoded.is_invalid());
    let Some(length) = valid.last().map(|last| last.next_ip()) else {
        return false;
    };
    let host = HOST.with(|path| Binary::read(path, &SearchPaths::default()));
    let mut host = host.expect("the host is a program");
    let start = host.elf.function_named("body").expect("it is in host.c");
    let mut file = host.elf.bytes().to_vec();
    let room = file
        .windows(BODY_BYTES)
        .position(|run| run == [0xcc; BODY_BYTES]);
    file[room.expect("it is in host.c")..][..bytes.len()].copy_from_slice(bytes);
    host.elf = Elf::parse(file).expect("only code has changed");
    let functions = &mut host.elf.functions;
    functions.retain(|function| function.range.start == start);
    functions[0].range.end = start + length;
    host.elf.has_asan = bytes.len() % 2 == 1;

    let Some(program) = analyse(host) else {
        return false;
    };
    query(&program, bytes.len());
    for probes in copies::every_kind(&program) {
        copies::check(&program, &probes);
    }
    true
}

fn compile_host() -> PathBuf {
    let source = write_file("host/host.c", include_bytes!("host.c"));
    let path = source.with_extension("so");
    let flags = "-g -O2 -Wall -Wextra -Werror -fcf-protection=none -shared -nostdlib -o";
    let mut cc = Command::new("cc");
    let status = cc.args(flags.split(' ')).args([&path, &source]).status();
    assert!(status.expect("cc runs").success(), "cc builds host.c");
    path
}

/// Makes rayon run its jobs on the calling thread, which is faster for jobs this small.
pub fn stay_on_this_thread() {
    let pool = ThreadPoolBuilder::new().num_threads(1).use_current_thread();
    pool.build_global().expect("no job has run yet");
}

fn analyse(binary: Binary) -> Option<Program> {
    accepted(Program::new(binary, &[], &SearchPaths::default()))
}

/// Makes every query that methods and reports make, on the instructions that `choice` picks.
fn query(program: &Program, choice: usize) {
    let module = &program.modules()[0];
    let unwind = UnwindTable::new(&module.elf);
    let stride = module.code.len().div_ceil(MAX_QUERIED);
    let mut queried = HashSet::new();
    for index in (choice % stride..module.code.len()).step_by(stride) {
        let (address, offset) = (module.address_of(index), module.code[index].address);
        assert_eq!(program.instruction_start(address), Some(address));
        for frame in program.frames(address) {
            black_box(shorten_name(&frame.function));
        }
        black_box(program.callee(address));
        black_box(program.after_sanitizer_check(address));
        black_box(program.name_pointer(address));
        black_box(program.variables_at(address));
        black_box(program.name_condition(address, index % 2 == 0));
        black_box(unwind.caller(offset, &FrameRegisters([offset; 17]), &Some));
        queried.insert(address);
    }
    black_box(module.post_dominators(choice % module.code.len()));
    let sites = program.sites().iter();
    for &site in sites.filter(|site| queried.contains(&site.address)) {
        if let Some(named) = program.name_value(site) {
            black_box([0, 0x80, u64::MAX].map(|value| named.show(value, site.width)));
        }
    }
}
