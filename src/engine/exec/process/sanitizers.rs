//! Builds the sanitizers' options for a run, from our defaults, the user's and those that we need.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path};

use crate::base::monitor::Monitor;

/// The environment variables that sanitizers read. Sanitizers that are linked together read
/// several, and the last one read wins, so the options that we depend on go in all of them.
pub const VARIABLES: [&str; 5] = [
    "ASAN_OPTIONS",
    "MSAN_OPTIONS",
    "UBSAN_OPTIONS",
    "LSAN_OPTIONS",
    "TSAN_OPTIONS",
];

/// The options whose value is the path of a file.
pub const FILE_OPTIONS: [&str; 3] = ["suppressions", "include", "include_if_exists"];

/// Who deals with the program's fatal signals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SignalOwner {
    Sanitizer,
    Engine,
}

/// Departures from the usual options, each made only if an input does not crash otherwise.
#[derive(Clone, Copy, Default)]
pub struct SanitizerTuning {
    pub drops_users_options: bool,
    /// Whether UndefinedBehaviorSanitizer ends the run at its first report, instead of going on.
    pub halts_on_undefined: bool,
    /// Whether our limit on one allocation is lifted, because it would hand the program a null
    /// pointer.
    pub allows_any_allocation: bool,
}

pub struct SanitizerOptions<'a> {
    pub tuning: SanitizerTuning,
    pub signals: SignalOwner,
    pub finds_leaks: bool,
    /// Whether we read the stacks in reports, as for a leak or a race.
    pub reads_stacks: bool,
    pub memory_limit_mb: u64,
    /// Whether the stack of each allocation is recorded. That is slow, and changes what is left on
    /// the stack.
    pub records_allocations: bool,
    /// The start of the paths of reports. They go to files, since the program may close standard
    /// error.
    pub report_prefix: &'a Path,
    pub monitor: &'a Monitor,
}

impl SanitizerOptions<'_> {
    /// Returns the value for `variable`, given the user's value in `users`. The last option wins,
    /// so our defaults come first, then the user's options, and then those that we depend on.
    pub fn value(&self, variable: &str, users: Option<OsString>) -> OsString {
        let finds_memory_errors = matches!(variable, "ASAN_OPTIONS" | "MSAN_OPTIONS");
        let mut options: Vec<Vec<u8>> = Vec::new();
        if finds_memory_errors {
            // The limit on resident memory holds either way.
            let returns_null = users.as_ref().is_some_and(|options| {
                (options.to_string_lossy()).contains("allocator_may_return_null")
            });
            let limit = match self.tuning.allows_any_allocation || returns_null {
                true => 0,
                false => self.memory_limit_mb,
            };
            if !self.records_allocations {
                options.push("malloc_context_size=0".into());
            }
            options.push(format!("max_allocation_size_mb={limit}").into());
        }
        // A global that is defined twice stops the program whatever the input, so fuzzers allow it.
        if variable == "ASAN_OPTIONS" {
            options.push("detect_odr_violation=0".into());
        }
        if let Some(users) = users.filter(|_| !self.tuning.drops_users_options) {
            options.extend(relocated(variable, users.as_bytes(), self.monitor));
        }
        let mut add = |text: &str| options.push(text.into());
        // A sanitizer aborts on over twenty unknown options, so add these only where
        // known.
        match variable {
            "ASAN_OPTIONS" => add("verify_asan_link_order=0"),
            "UBSAN_OPTIONS" => add("report_error_type=1"),
            "TSAN_OPTIONS" => add("halt_on_error=1"),
            "LSAN_OPTIONS" if self.finds_leaks => add("report_objects=1"),
            _ => {}
        }
        if self.reads_stacks {
            add(&format!(
                "stack_trace_format={}",
                crate::failure::STACK_FORMAT
            ));
        }
        if finds_memory_errors || variable == "UBSAN_OPTIONS" && self.tuning.halts_on_undefined {
            add("halt_on_error=1");
        }
        // Below the threshold shadow memory is cleared in place, which a snapshot can undo.
        add("clear_shadow_mmap_threshold=1048576");
        add("symbolize=0:abort_on_error=1:print_summary=1:color=never:log_exe_name=0");
        // A sanitizer would lower `RLIMIT_CORE` from 1 to 0, at which cores are still piped out.
        add("disable_coredump=0");
        add(match self.finds_leaks {
            // LeakSanitizer ignores a block that has no allocation stack.
            true => "detect_leaks=1:malloc_context_size=16",
            false => "detect_leaks=0",
        });
        let handles = u8::from(self.signals == SignalOwner::Sanitizer);
        add("handle_abort=0:handle_sigill=0:handle_sigtrap=0");
        add(&format!(
            "handle_segv={handles}:handle_sigbus={handles}:handle_sigfpe={handles}"
        ));
        let log = option(b"log_path", self.report_prefix.as_os_str().as_bytes());
        options.push(log.unwrap_or_else(|| b"log_path=stderr".into()));
        OsString::from_vec(options.join(&b':'))
    }
}

/// Returns the user's options with the files that they name made absolute, since the program runs
/// in another folder.
fn relocated(variable: &str, text: &[u8], monitor: &Monitor) -> Vec<Vec<u8>> {
    let relocate = |[name, value, whole]: [&[u8]; 3]| {
        let file = (FILE_OPTIONS.iter().any(|option| option.as_bytes() == name))
            .then(|| path::absolute(OsStr::from_bytes(value)).ok())
            .flatten()
            .filter(|file| file.is_file());
        let moved = file.and_then(|file| option(name, file.as_os_str().as_bytes()));
        moved.unwrap_or_else(|| whole.into())
    };
    let options = split_options(variable, text, monitor);
    options.into_iter().map(relocate).collect()
}

/// Returns the name, the value and the whole text of each option in the `text` of a variable.
pub fn split_options<'a>(
    variable: &str,
    mut text: &'a [u8],
    monitor: &Monitor,
) -> Vec<[&'a [u8]; 3]> {
    let mut options = Vec::new();
    while let Some(start) = text.iter().position(|byte| !SEPARATORS.contains(byte)) {
        text = &text[start..];
        let Some((name, value, rest)) = first_option(text) else {
            monitor.warn(&format!(
                "{variable} is left out from {:?} on, where a sanitizer would stop at it: each \
                 option is NAME=VALUE, and a quote must be closed",
                String::from_utf8_lossy(text)
            ));
            break;
        };
        options.push([name, value, &text[..text.len() - rest.len()]]);
        text = rest;
    }
    options
}

const SEPARATORS: &[u8] = b" ,:\n\t\r";

/// Splits off the first option's name and value from the rest, by the rules of the sanitizers'
/// parser.
fn first_option(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let word_end = text.iter().position(|byte| SEPARATORS.contains(byte));
    let (word, after_word) = text.split_at(word_end.unwrap_or(text.len()));
    let name = &word[..word.iter().position(|&byte| byte == b'=')?];
    match &text[name.len() + 1..] {
        [quote @ (b'\'' | b'"'), quoted @ ..] => {
            let end = quoted.iter().position(|byte| byte == quote)?;
            Some((name, &quoted[..end], &quoted[end + 1..]))
        }
        _ => Some((name, &word[name.len() + 1..], after_word)),
    }
}

/// Spells an option whose value is `path`. The sanitizers' parser has no escapes, so this returns
/// `None` for a path that has both kinds of quote and a separator.
fn option(name: &[u8], path: &[u8]) -> Option<Vec<u8>> {
    let is_bare = !path.iter().any(|byte| SEPARATORS.contains(byte));
    let mut quotes = [b"'", b"\""].into_iter();
    let quote = match quotes.find(|quote| !path.contains(&quote[0])) {
        Some(quote) => &quote[..],
        None => is_bare.then_some(&[])?,
    };
    Some([name, b"=", quote, path, quote].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_options_are_split_as_a_sanitizer_would_and_their_files_are_found() {
        let here = std::env::current_dir().unwrap();
        let here = here.display();
        let split = |users: &str| {
            let options = relocated("ASAN_OPTIONS", users.as_bytes(), &Monitor::default());
            String::from_utf8(options.join(&b'|')).unwrap()
        };
        let mixed = split(" a=1,b='x: y'c=\td=it's\r\n");
        assert_eq!(mixed, "a=1|b='x: y'|c=|d=it's");
        assert_eq!(
            split("include=\"Cargo.toml\"\nsuppressions=LICENSE:suppressions=absent"),
            format!(
                "include='{here}/Cargo.toml'|suppressions='{here}/LICENSE'|suppressions=absent"
            )
        );
        assert_eq!(["a=1:verbose:b=2", "a=1:b='open"].map(split), ["a=1"; 2]);
    }

    #[test]
    fn a_path_is_spelt_so_that_it_reads_back() {
        for path in [&b"/a b:c"[..], b"/l'\xe9t\xe9 1", b"/\"a\" b", b"/'\""] {
            let text = option(b"log_path", path).unwrap();
            assert_eq!(first_option(&text), Some((&b"log_path"[..], path, &[][..])));
        }
        assert_eq!(option(b"log_path", b"/' \""), None);
    }
}
