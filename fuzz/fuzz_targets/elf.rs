#![no_main]

libfuzzer_sys::fuzz_target!(init: rcabench::fuzzing::stay_on_this_thread(), |bytes: &[u8]| {
    rcabench::fuzzing::elf(bytes);
});
