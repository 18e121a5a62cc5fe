#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rcabench::fuzzing::git_output(bytes);
});
