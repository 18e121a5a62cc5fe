//! Identifies the runtime check that stopped a program, such as a sanitizer or an assertion, and
//! finds out whether a rebuilt program still has it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::matching::{LineMatching, line_ids};
use super::outline::{FunctionLines, LineId, file_name};
use crate::failure::{FailureKind, ubsan};
use crate::program::{Flow, Program, SourceLine, shorten_name};
use crate::session::CrashSummary;

const HANDLER_PREFIX: &str = "__ubsan_handle_";

/// Parts of the names of the functions that libstdc++ and libc++ call when an assertion fails.
const LIBRARY_FUNCTIONS: &str =
    "__glibcxx_assert __replacement_assert _Error_formatter __libcpp_verbose_abort";

/// A runtime check that stops the program at a fault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detector {
    Address,
    Memory,
    /// One check of UndefinedBehaviorSanitizer, by the name of its handler.
    Undefined(String),
    Assertion,
    StackProtector,
    Fortify,
    /// The assertions of libstdc++ or libc++.
    Library,
    /// A trap instruction, as `-fsanitize-trap` and libc++'s hardening emit.
    Trap,
    Leak,
    Thread,
}

impl Detector {
    /// Returns the check that a call of this function belongs to.
    pub fn from_callee(name: &str) -> Option<Self> {
        if let Some(handler) = name.strip_prefix(HANDLER_PREFIX) {
            return ubsan::check_for_handler(handler).map(|check| Self::Undefined(check.into()));
        }
        Some(match name {
            "__assert_fail" | "__assert_perror_fail" => Self::Assertion,
            "__stack_chk_fail" => Self::StackProtector,
            // Even a function with `no_sanitize` makes this call, so it shows no check.
            "__asan_handle_no_return" => return None,
            _ if name.starts_with("__asan_") => Self::Address,
            _ if name.starts_with("__msan_warning") => Self::Memory,
            _ if name.starts_with("__tsan_read") || name.starts_with("__tsan_write") => {
                Self::Thread
            }
            _ if name.starts_with("__") && name.ends_with("_chk") => Self::Fortify,
            _ if LIBRARY_FUNCTIONS.split(' ').any(|part| name.contains(part)) => Self::Library,
            _ => return None,
        })
    }

    /// Recognises glibc's fortified functions. They are inlined from these headers even where the
    /// compiler can prove that no check is needed.
    pub fn from_header(frame: &SourceLine) -> Option<Self> {
        let name = file_name(&frame.file);
        let is_fortified = name.ends_with("_fortified.h") || name.ends_with("2.h");
        (is_fortified && frame.file.contains("/bits/")).then_some(Self::Fortify)
    }

    pub fn from_kind(kind: &FailureKind) -> Option<Self> {
        match kind {
            FailureKind::AssertionFailure => Some(Self::Assertion),
            FailureKind::StackSmashing => Some(Self::StackProtector),
            FailureKind::UninitializedValue => Some(Self::Memory),
            FailureKind::MemoryLeak => Some(Self::Leak),
            FailureKind::DataRace => Some(Self::Thread),
            _ if kind.is_trap() => Some(Self::Trap),
            _ if kind.needs_address_sanitizer() => Some(Self::Address),
            _ => Some(Self::Undefined(kind.ubsan_check()?.to_owned())),
        }
    }

    /// Returns the check that a crash comes from, by its kind or, for an abort, by its stack.
    pub fn from_crash(original: &CrashSummary) -> Option<Self> {
        let aborting = || {
            let frame = (original.stack.first()).filter(|_| original.kind == FailureKind::ABRT)?;
            let is_access = frame.in_system_header() && frame.function.contains("::operator[]");
            Self::from_header(frame).or(is_access.then_some(Self::Library))
        };
        Self::from_kind(&original.kind).or_else(aborting)
    }

    /// Returns whether `program` has this UBSan check only in its recoverable, non-aborting form.
    pub fn only_reports_in(&self, program: &Program) -> bool {
        let is_own_handler = |name: &&str| Self::from_callee(name).as_ref() == Some(self);
        let handlers: Vec<&str> = handlers_called(program).filter(is_own_handler).collect();
        !handlers.is_empty() && !handlers.iter().any(|name| name.ends_with("_abort"))
    }

    /// Returns the check's name for a message, and how to build a program with it.
    fn name_and_remedy(&self) -> (&str, &str) {
        match self {
            Self::Address => ("AddressSanitizer", "with -fsanitize=address"),
            Self::Memory => ("MemorySanitizer", "with -fsanitize=memory"),
            Self::Leak => ("LeakSanitizer", "with -fsanitize=address"),
            Self::Thread => ("ThreadSanitizer", "with -fsanitize=thread"),
            Self::Undefined(_) => (
                "that check of UndefinedBehaviorSanitizer",
                "with the -fsanitize flags of the build that crashed",
            ),
            Self::Assertion => ("the code of its assertions", "without -DNDEBUG"),
            Self::StackProtector => ("the stack protector", "with -fstack-protector-all"),
            Self::Fortify => ("fortified calls", "with -D_FORTIFY_SOURCE and optimisation"),
            Self::Library => (
                "the C++ library's assertions",
                "with -D_GLIBCXX_ASSERTIONS, or whichever flag gave them",
            ),
            Self::Trap => (
                "the check that trapped",
                "with the flags of the build that crashed",
            ),
        }
    }
}

/// Returns the handlers of UndefinedBehaviorSanitizer that the user's code calls.
fn handlers_called(program: &Program) -> impl Iterator<Item = &str> {
    let summaries = (program.modules().iter()).flat_map(|module| module.summaries());
    let calls = summaries.filter(|(_, summary)| summary.ignored && summary.flow == Flow::Call);
    let callees = calls.filter_map(|(address, _)| program.callee(address));
    callees.filter(|name| name.starts_with(HANDLER_PREFIX))
}

/// Returns the reason why the new build might not stop at the fault of `original`, if any.
pub fn check(
    detector: Option<&Detector>,
    original: &CrashSummary,
    matching: &LineMatching<'_>,
) -> Option<String> {
    let search = DetectorSearch {
        stack: matching.old_lines(original.stack.iter()),
        original,
        matching,
    };
    let Some(detector) = detector else {
        let place = search.lost_call()?;
        return Some(format!(
            "the check at {place} is still in the source but not in this build; rebuild with the \
             flags of the build that crashed"
        ));
    };
    let (name, remedy) = detector.name_and_remedy();
    let (part, kind) = (search.lacking(detector)?, &original.kind);
    Some(format!(
        "{part} lacks {name}, and so would not notice the {kind}; rebuild {remedy}"
    ))
}

/// The search of a new build for the check that stopped the old one.
struct DetectorSearch<'a> {
    original: &'a CrashSummary,
    matching: &'a LineMatching<'a>,
    /// The old lines of the crash's stack, innermost first.
    stack: Vec<LineId>,
}

impl DetectorSearch<'_> {
    /// Names the part of the new build that lacks `detector`. Lines that had it and were not edited
    /// show that best, since a repair may rightly leave its own lines with nothing to check.
    fn lacking(&self, detector: &Detector) -> Option<String> {
        let LineMatching { old, new, .. } = self.matching;
        if !self.has_runtime(detector) {
            return Some("this build".to_owned());
        }
        let is_asserted = matches!(detector, Detector::Assertion | Detector::Library);
        let had_check = |&id: &LineId| {
            self.matching.old_line(id).checks.contains(detector)
                && (self.matching.counterpart(id).is_some()
                    || is_asserted && self.matching.is_compiled_out(id))
        };
        // These are the old functions in which an unedited line had the check.
        let unedited: BTreeSet<usize> = line_ids(old).filter(had_check).map(|id| id.0).collect();
        let successor = |&old: &usize| self.matching.successor_function(old);

        // A sanitizer can be switched off for one function, so look at `depth` frames. A memory
        // error may need the checks of the code that allocated the object, which can be anywhere.
        let is_memory_error = matches!(detector, Detector::Address | Detector::Memory);
        let depth = match detector {
            _ if is_memory_error => self.stack.len(),
            Detector::Undefined(_) => 1,
            _ => 0,
        };
        let is_same_tool =
            |check: &Detector| std::mem::discriminant(check) == std::mem::discriminant(detector);
        let is_exempt = |function: &&FunctionLines| {
            !(function.lines.iter()).any(|line| line.checks.iter().any(is_same_tool))
        };
        let on_stack = self.stack.iter().take(depth).map(|id| &id.0);
        let on_stack = on_stack.filter(|old| unedited.contains(old));
        if let Some(function) = on_stack.filter_map(successor).find(is_exempt) {
            return Some(format!("the function {}", shorten_name(&function.name)));
        }

        let crash_file = self.stack.first().map(|id| &old[id.0].file);
        let is_near = |&&index: &&usize| is_memory_error || crash_file == Some(&old[index].file);
        let files = unedited.iter().filter(is_near).filter_map(successor);
        let files: BTreeSet<&str> = files.map(|function| &*function.file).collect();
        let is_anywhere = (new.functions.iter()).any(|function| function.has_check(detector));
        if !files.is_empty() {
            let lacking = (files.into_iter()).find(|file| !self.has_check(file, detector));
            return lacking.map(|file| file_name(file).to_owned());
        }
        if !unedited.is_empty() && !is_anywhere {
            return Some("this build".to_owned());
        }
        self.lacking_in_new_build(detector, is_anywhere)
    }

    /// Falls back on the new build alone, when no unedited line near the crash had the check.
    fn lacking_in_new_build(&self, detector: &Detector, is_anywhere: bool) -> Option<String> {
        let LineMatching { old, new, .. } = self.matching;
        let is_crashing =
            |function: &&FunctionLines| Some(&*function.name) == self.original.function.as_deref();
        let successor = || self.matching.successor_function(self.stack.first()?.0);
        let function = new.functions.iter().find(is_crashing).or_else(successor);
        let file = function.map(|function| &*function.file);
        let is_in_file = file.map_or(is_anywhere, |file| self.has_check(file, detector));
        let place = self.stack.iter().find(|id| old[id.0].is_users());
        let is_edited = place.is_some_and(|&id| {
            self.matching.old_line(id).text.is_some() && self.matching.counterpart(id).is_none()
        });
        let has_none_left = || {
            let files = new.functions.iter().filter(|function| function.is_users());
            let files = BTreeSet::from_iter(files.map(|function| &*function.file));
            let mut near = (files.into_iter()).filter(|own| file.is_none_or(|file| file == *own));
            near.all(|file| self.has_no_assertion(file))
        };
        let is_present = match detector {
            // The sanitizer's `free` and `memcpy` interceptors find errors in uninstrumented code.
            Detector::Address | Detector::Memory => is_in_file || !old.is_empty(),
            Detector::Assertion => is_in_file || has_none_left(),
            Detector::Undefined(_) | Detector::Library | Detector::Trap => is_anywhere || is_edited,
            Detector::StackProtector | Detector::Fortify => is_anywhere,
            Detector::Leak | Detector::Thread => true,
        };
        (!is_present).then(|| file.map_or("this build", file_name).to_owned())
    }

    fn has_check(&self, file: &str, detector: &Detector) -> bool {
        let mut functions = self.matching.new.functions.iter();
        functions.any(|function| &*function.file == file && function.has_check(detector))
    }

    /// Returns whether the source of the outlined functions in `file` is known to assert nothing.
    fn has_no_assertion(&self, file: &str) -> bool {
        let functions = self.matching.new.functions.iter();
        let mut functions = functions.filter(|function| &*function.file == file);
        self.matching.new.source(file).is_some_and(|source| {
            functions.all(|function| {
                let own = function.line_range();
                let mut assertions = source.assertions().filter(|number| own.contains(number));
                assertions.all(|number| source.is_excluded(number, |line| function.has_code(line)))
            })
        })
    }

    fn has_runtime(&self, detector: &Detector) -> bool {
        let program = self.matching.new.program;
        let elves = || program.modules().iter().map(|module| &module.elf);
        let has = |symbol| elves().any(|elf| elf.has_symbol(symbol));
        match detector {
            Detector::Address => has("__asan_init"),
            Detector::Memory => has("__msan_init"),
            Detector::Leak => has("__asan_init") || has("__lsan_init"),
            Detector::Thread => has("__tsan_init"),
            Detector::Undefined(_) => {
                let libraries = elves().filter_map(|elf| elf.section(".dynstr"));
                let mut names = libraries.flat_map(|strings| strings.split(|&byte| byte == 0));
                // clang's other runtimes include the UBSan handlers, which then prove nothing.
                let has_other_runtime =
                    has("__asan_init") || has("__msan_init") || has("LLVMFuzzerRunDriver");
                handlers_called(program).next().is_some()
                    || names.any(|name| name.starts_with(b"libubsan"))
                    || has("__ubsan_handle_add_overflow") && !has_other_runtime
            }
            _ => true,
        }
    }

    /// Names an unedited line on the stack of an abort or panic that no longer makes any call.
    fn lost_call(&self) -> Option<String> {
        let stopped_itself = matches!(self.original.kind, FailureKind::ABRT | FailureKind::Panic);
        let is_lost = |&&id: &&LineId| match self.matching.counterpart(id) {
            Some(now) => !self.matching.new_line(now).calls,
            None => self.matching.is_compiled_out(id),
        };
        let users = (self.stack.iter()).filter(|id| self.matching.old[id.0].is_users());
        let &id = users.take(3).find(is_lost).filter(|_| stopped_itself)?;
        Some(self.matching.describe_old(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_of_crash_and_the_call_that_reports_it_have_one_detector() {
        let ubsan = |handler: &str| format!("{HANDLER_PREFIX}{handler}");
        for (kind, callee) in [
            ("heap-use-after-free", "__asan_report_load4"),
            ("signed-integer-overflow", &ubsan("mul_overflow_abort")),
            ("invalid-shift-exponent", &ubsan("shift_out_of_bounds")),
            (
                "function-type-mismatch",
                &ubsan("function_type_mismatch_v1"),
            ),
            ("null-pointer-use", &ubsan("type_mismatch_v1_abort")),
            ("use-of-uninitialized-value", "__msan_warning_noreturn"),
            ("assertion-failure", "__assert_fail"),
        ] {
            let kind = &FailureKind::from_name(kind);
            assert!(Detector::from_kind(kind).is_some(), "{kind}");
            assert_eq!(Detector::from_kind(kind), Detector::from_callee(callee));
        }
        for kind in ["SEGV", "ABRT", "FPE", "stack-overflow", "panic"] {
            assert_eq!(Detector::from_kind(&FailureKind::from_name(kind)), None);
        }
    }
}
