//! The options that sanitizers are given, and what their reports say.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{self, Path};

/// The kind of an error that a sanitizer ended the run for without naming it.
pub const OTHER_SANITIZER: &str = "sanitizer-error";

/// Runtimes that are linked together share most options, and read all of these.
pub const VARIABLES: [&str; 4] = [
    "ASAN_OPTIONS",
    "MSAN_OPTIONS",
    "UBSAN_OPTIONS",
    "LSAN_OPTIONS",
];

/// Who deals with the program's fatal signals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signals {
    Sanitizer,
    Us,
}

/// Departures from the usual options, each made only for an input that does not crash without.
#[derive(Clone, Copy, Default)]
pub struct Tuning {
    pub drops_users_options: bool,
    /// UndefinedBehaviorSanitizer otherwise reports and goes on, unless built not to.
    pub halts_on_undefined: bool,
    pub finds_leaks: bool,
}

/// What the options of one run depend on.
pub struct Settings<'a> {
    pub tuning: Tuning,
    pub signals: Signals,
    pub memory_limit_mb: u64,
    /// Reports go to files, since the program may have closed standard error.
    pub report_prefix: &'a Path,
}

impl Settings<'_> {
    /// Later options win: the `users` override our defaults, but not what we depend on.
    pub fn value(&self, variable: &str, users: Option<OsString>) -> OsString {
        let finds_memory_errors = matches!(variable, "ASAN_OPTIONS" | "MSAN_OPTIONS");
        let mut value = OsString::new();
        if finds_memory_errors {
            let limit = self.memory_limit_mb;
            value.push(format!(
                "malloc_context_size=0:max_allocation_size_mb={limit}:"
            ));
        }
        if let Some(users) = users.filter(|_| !self.tuning.drops_users_options) {
            value.push(&users);
            // The program runs in another folder.
            let users = users.to_string_lossy();
            let files = users.split([':', ',', ' ']);
            let files = files.filter_map(|option| option.strip_prefix("suppressions="));
            for file in files.flat_map(path::absolute).filter(|it| it.is_file()) {
                value.push(format!(":suppressions={}", quoted(&file)));
            }
        }
        // Below the threshold shadow memory is cleared in place, which a snapshot can undo.
        value.push(":clear_shadow_mmap_threshold=1048576:verify_asan_link_order=0");
        value.push(":symbolize=0:abort_on_error=1:print_summary=1:report_error_type=1");
        value.push(":color=never:handle_abort=0:handle_sigill=0:log_exe_name=0");
        value.push(match self.tuning.finds_leaks {
            // A block without a stack is never called a leak.
            true => ":detect_leaks=1:malloc_context_size=2",
            false => ":detect_leaks=0",
        });
        if finds_memory_errors || self.tuning.halts_on_undefined {
            value.push(":halt_on_error=1");
        }
        let (log, ours) = (
            quoted(self.report_prefix),
            u8::from(self.signals == Signals::Sanitizer),
        );
        value.push(format!(
            ":log_path={log}:handle_segv={ours}:handle_sigbus={ours}:handle_sigfpe={ours}"
        ));
        value
    }
}

/// The sanitizers' parser has no escapes.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    let quote = if path.contains('\'') { '"' } else { '\'' };
    format!("{quote}{path}{quote}")
}

/// The last line such as `SUMMARY: AddressSanitizer: double-free (...)`.
#[derive(Debug, PartialEq, Eq)]
pub enum Report {
    Error(Cow<'static, str>),
    /// Undefined behaviour, which may or may not have ended the run.
    Undefined(Cow<'static, str>),
    Leak,
}

impl Report {
    pub fn last_in(output: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(output);
        let (tool, rest) = text.rsplit_once("SUMMARY: ")?.1.split_once("Sanitizer: ")?;
        let kind = rest.split_whitespace().next()?;
        Some(match tool {
            _ if tool.contains(char::is_whitespace) => return None,
            // A leak's summary starts with a count of bytes.
            _ if kind.starts_with(|c: char| c.is_ascii_digit()) => Self::Leak,
            "Address" | "Memory" => Self::Error(kind.to_owned().into()),
            "UndefinedBehavior" => Self::Undefined(kind.to_owned().into()),
            _ => Self::Error(OTHER_SANITIZER.into()),
        })
    }

    /// The kind of the crash, for a run that has failed.
    pub fn kind(self, ended_by_undefined: bool) -> Option<Cow<'static, str>> {
        match self {
            Self::Error(kind) => Some(kind),
            Self::Undefined(kind) => ended_by_undefined.then_some(kind),
            Self::Leak => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kind_from_a_report() {
        for (text, expected) in [
            (
                "\n\nSUMMARY: AddressSanitizer: double-free (/a+0x1)\n",
                Some(Report::Error("double-free".into())),
            ),
            (
                "SUMMARY: UndefinedBehaviorSanitizer: invalid-shift-base a.c:3:1 in",
                Some(Report::Undefined("invalid-shift-base".into())),
            ),
            (
                "SUMMARY: AddressSanitizer: 8 byte(s) leaked in 1 allocation(s).",
                Some(Report::Leak),
            ),
            ("SUMMARY: all is well", None),
        ] {
            assert_eq!(Report::last_in(text.as_bytes()), expected);
        }
    }
}
