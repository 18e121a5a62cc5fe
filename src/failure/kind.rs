//! The kind of a failure, its name in reports and stored files, and the classes that it belongs to.

use std::cmp::Ordering;
use std::fmt;

use nix::sys::signal::Signal::{self, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use serde::{Deserialize, Serialize};

use super::ubsan;

/// Defines [`FailureKind`] from a list of variants and their names, which are then written once.
macro_rules! failure_kinds {
    ($($(#[$attribute:meta])* $variant:ident = $name:literal,)*) => {
        /// What ended a failing run. It is displayed, stored and ordered by its name.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum FailureKind {
            /// A fatal signal, named as AddressSanitizer names it: `SEGV`, without the `SIG`.
            Signal(Signal),
            $($(#[$attribute])* $variant,)*
            /// Any other name, such as `memcpy-param-overlap`. Only [`Self::from_name`] makes one.
            Other(Box<str>),
        }

        impl FailureKind {
            /// Parses the name that a sanitizer or a stored file gives.
            pub fn from_name(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => (Signal::iterator().map(Self::Signal))
                        .find(|signal| signal.name() == name)
                        .unwrap_or_else(|| Self::Other(name.into())),
                }
            }

            fn name(&self) -> &str {
                match self {
                    Self::Signal(signal) => &signal.as_str()["SIG".len()..],
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }
    };
}

failure_kinds! {
    /// The run failed, but in what way is not known.
    #[default]
    Unknown = "",
    StackOverflow = "stack-overflow",
    Panic = "panic",
    AssertionFailure = "assertion-failure",
    /// The stack protector found its canary overwritten.
    StackSmashing = "stack-smashing",
    /// A sanitizer ended the run without naming the error.
    UnnamedSanitizerError = "sanitizer-error",
    HeapBufferOverflow = "heap-buffer-overflow",
    HeapUseAfterFree = "heap-use-after-free",
    DoubleFree = "double-free",
    StackBufferOverflow = "stack-buffer-overflow",
    StackBufferUnderflow = "stack-buffer-underflow",
    DynamicStackBufferOverflow = "dynamic-stack-buffer-overflow",
    StackUseAfterReturn = "stack-use-after-return",
    StackUseAfterScope = "stack-use-after-scope",
    GlobalBufferOverflow = "global-buffer-overflow",
    ContainerOverflow = "container-overflow",
    IntraObjectOverflow = "intra-object-overflow",
    UseAfterPoison = "use-after-poison",
    InitializationOrderFiasco = "initialization-order-fiasco",
    InvalidPointerPair = "invalid-pointer-pair",
    /// AddressSanitizer found a bad access, and its shadow memory does not say what was hit.
    UnknownAccess = "unknown-crash",
    AllocationSizeTooBig = "allocation-size-too-big",
    OutOfMemory = "out-of-memory",
    RssLimitExceeded = "rss-limit-exceeded",
    UninitializedValue = "use-of-uninitialized-value",
    UnsignedIntegerOverflow = "unsigned-integer-overflow",
    /// The run was still computing at its time limit.
    Hang = "hang",
    /// The run was still waiting in a call at its time limit.
    Blocked = "blocked",
    MemoryLeak = "memory-leak",
    DataRace = "data-race",
    FuzzTargetExited = "fuzz-target-exited",
    OverwritesInput = "overwrites-const-input",
    /// This and the next three break a [`Rule`](super::Rule) of the user's.
    ExitStatus = "exit-status",
    WrongOutput = "wrong-output",
    DifferentResult = "different-result",
    RejectedByScript = "rejected-by-script",
    /// A test framework has reported a failed expectation, and the status shows it.
    TestFailure = "test-failure",
}

/// The part of memory in which a sanitizer found a bad access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    Heap,
    Stack,
    Global,
}

impl FailureKind {
    pub const SEGV: Self = Self::Signal(SIGSEGV);
    pub const ABRT: Self = Self::Signal(SIGABRT);
    pub const FPE: Self = Self::Signal(SIGFPE);
    pub const SYS: Self = Self::Signal(SIGSYS);

    /// Returns the kind for the number of a fatal signal.
    pub fn from_signal(number: i32) -> Self {
        let real_time = |_| Self::Other(format!("signal-{number}").into());
        Signal::try_from(number).map_or_else(real_time, Self::Signal)
    }

    /// Returns the kind that AddressSanitizer reports for an access with this shadow byte.
    pub fn from_shadow_byte(shadow: u8) -> Self {
        match shadow {
            0xfa | 0xac => Self::HeapBufferOverflow,
            0xfd => Self::HeapUseAfterFree,
            0xf1 => Self::StackBufferUnderflow,
            0xf2 | 0xf3 => Self::StackBufferOverflow,
            0xf5 => Self::StackUseAfterReturn,
            0xf6 => Self::InitializationOrderFiasco,
            0xf7 => Self::UseAfterPoison,
            0xf8 => Self::StackUseAfterScope,
            0xf9 => Self::GlobalBufferOverflow,
            0xfc => Self::ContainerOverflow,
            0xbb => Self::IntraObjectOverflow,
            0xca | 0xcb => Self::DynamicStackBufferOverflow,
            _ => Self::UnknownAccess,
        }
    }

    /// Returns whether the program was ended by a signal or by a check of its memory or arithmetic.
    /// Every other kind of failure counts only where it is looked for.
    pub fn is_crash(&self) -> bool {
        let is_other = matches!(
            self,
            Self::MemoryLeak | Self::DataRace | Self::OverwritesInput
        );
        !(is_other || self.exceeds_limit() || self.is_wrong_result())
    }

    /// Returns whether the run wanted more time or memory than it may have.
    pub fn exceeds_limit(&self) -> bool {
        self.is_runaway() || self.is_out_of_memory()
    }

    pub fn is_placed_at_allocation(&self) -> bool {
        *self == Self::MemoryLeak || self.is_out_of_memory() && !self.is_runaway()
    }

    /// Returns whether the run went on until it was stopped.
    pub fn is_runaway(&self) -> bool {
        matches!(self, Self::Hang | Self::Blocked | Self::OutOfMemory)
    }

    /// Returns whether the failure shows only in what the program writes, or in how it exits.
    pub fn is_wrong_result(&self) -> bool {
        self.breaks_rule() || *self == Self::FuzzTargetExited
    }

    pub fn breaks_rule(&self) -> bool {
        matches!(
            self,
            Self::ExitStatus
                | Self::WrongOutput
                | Self::DifferentResult
                | Self::RejectedByScript
                | Self::TestFailure
        )
    }

    /// Adapts a sentence about a crash to this kind. Only phrases of several words are replaced,
    /// since a single word may be a name in the user's code.
    pub fn reword(&self, sentence: &str) -> String {
        const PHRASES: [(&str, &str); 7] = [
            ("crashing run", "failing run"),
            ("crashing input", "failing input"),
            ("crashing and", "failing and"),
            ("he crash", "he failure"),
            ("this crash", "this failure"),
            ("program crashes", "program fails"),
            ("program crashed", "program failed"),
        ];
        let phrases = PHRASES.iter().filter(|_| !self.is_crash());
        phrases.fold(sentence.to_owned(), |text, (old, new)| {
            text.replace(old, new)
        })
    }

    /// Returns whether the processor refused an access to memory.
    pub fn is_memory_fault(&self) -> bool {
        matches!(self, Self::Signal(SIGSEGV | SIGBUS))
    }

    /// Returns whether the program read, wrote or freed memory that it should not have.
    pub fn is_memory_access(&self) -> bool {
        self.is_memory_fault()
            || *self == Self::UnknownAccess
            || self.name_has_any("buffer container-overflow object-overflow use-after free param")
    }

    /// Returns whether the program used or freed a heap block that it had already freed.
    pub fn is_use_after_free(&self) -> bool {
        matches!(self, Self::HeapUseAfterFree | Self::DoubleFree)
    }

    /// Returns whether an allocator was asked for a size that cannot be.
    pub fn is_bad_size(&self) -> bool {
        self.name_has_any("calloc-overflow reallocarray-overflow")
    }

    /// Returns whether an access went past the end of a buffer, wherever that lies.
    pub fn is_buffer_overflow(&self) -> bool {
        self.name().ends_with("buffer-overflow")
    }

    /// Returns whether the program called `abort`, itself or through a check of the C library.
    pub fn is_abort(&self) -> bool {
        matches!(
            self,
            Self::Signal(SIGABRT) | Self::AssertionFailure | Self::StackSmashing
        )
    }

    /// Returns whether the program ran an instruction that traps, as `-fsanitize-trap` emits.
    pub fn is_trap(&self) -> bool {
        matches!(self, Self::Signal(SIGILL | SIGTRAP))
    }

    /// Returns whether a program typically crashes like this after a system call has failed,
    /// because it either gives up or does not notice.
    pub fn may_follow_failed_call(&self) -> bool {
        let gives_up = matches!(self, Self::AssertionFailure | Self::Panic) || self.is_trap();
        gives_up || matches!(self, Self::Signal(SIGABRT | SIGSEGV))
    }

    /// Returns whether memory ran out, or too much was asked for at once.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(
            self,
            Self::AllocationSizeTooBig | Self::OutOfMemory | Self::RssLimitExceeded
        )
    }

    /// Returns whether AddressSanitizer is what reports this kind.
    pub fn needs_address_sanitizer(&self) -> bool {
        const NAME_PARTS: &str = "buffer use-after free mismatch param overlap container-overflow \
            intra-object unknown-crash fiasco pointer-pair odr-violation calloc-overflow bad- \
            allocation-alignment";
        self.ubsan_check().is_none() && self.name_has_any(NAME_PARTS)
    }

    /// Returns the check of UndefinedBehaviorSanitizer that reports this kind, if one does.
    pub fn ubsan_check(&self) -> Option<&'static str> {
        ubsan::check_for_kind(self.name())
    }

    /// Returns the part of memory that the kind names.
    pub fn region(&self) -> Option<Region> {
        match self.name() {
            name if name.starts_with("heap") => Some(Region::Heap),
            name if name.starts_with("global") => Some(Region::Global),
            name => name.contains("stack").then_some(Region::Stack),
        }
    }

    /// Returns the address that the program failed to access, given the `reported` fault address.
    /// For signals such as SIGFPE, that field holds the instruction or the sender instead.
    pub fn accessed_address(&self, reported: u64) -> Option<u64> {
        let is_access = match self {
            Self::Signal(SIGSEGV) => true,
            Self::Signal(SIGFPE) => false,
            Self::OverwritesInput => true,
            _ => self.is_crash() && !self.is_abort() && !self.is_trap() && reported != 0,
        };
        is_access.then_some(reported)
    }

    /// Returns whether one bug may have this kind in one build and `other` in another. A bad access
    /// gets another name if it lands elsewhere, or if one of the builds has no sanitizer.
    pub fn same_across_builds(&self, other: &Self) -> bool {
        let is_bad_access = |kind: &Self| kind.is_memory_fault() || kind.needs_address_sanitizer();
        self == other
            || is_bad_access(self) && is_bad_access(other)
            || self.is_runaway() && other.is_runaway()
    }

    /// Sanitizers coin names in families, such as `strcpy-param-overlap`, so a family is recognised
    /// by a part of the name instead of by a list that each of their releases would outdate.
    fn name_has_any(&self, parts: &str) -> bool {
        parts.split(' ').any(|part| self.name().contains(part))
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl From<String> for FailureKind {
    fn from(name: String) -> Self {
        Self::from_name(&name)
    }
}

impl From<FailureKind> for String {
    fn from(kind: FailureKind) -> Self {
        kind.name().to_owned()
    }
}

impl Ord for FailureKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl PartialOrd for FailureKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_stored_as_its_name_and_reads_back() {
        for (kind, name) in [
            (FailureKind::from_signal(11), "SEGV"),
            (FailureKind::from_signal(40), "signal-40"),
            (FailureKind::from_shadow_byte(0xfd), "heap-use-after-free"),
            (FailureKind::Other("bad-free".into()), "bad-free"),
            (FailureKind::Unknown, ""),
        ] {
            assert_eq!(kind.to_string(), name);
            assert_eq!(serde_json::to_value(&kind).unwrap(), name);
            assert_eq!(serde_json::from_value(name.into()).ok(), Some(kind));
        }
    }

    #[test]
    fn only_bad_accesses_change_their_kind_between_builds() {
        for (name, is_access) in [
            ("BUS", true),
            ("heap-buffer-overflow", true),
            ("memcpy-param-overlap", true),
            ("signed-integer-overflow", false),
            ("function-type-mismatch", false),
            ("stack-overflow", false),
            ("ABRT", false),
        ] {
            let kind = FailureKind::from_name(name);
            assert_eq!(kind.is_memory_access(), is_access, "{name}");
            assert_eq!(kind.same_across_builds(&FailureKind::SEGV), is_access);
        }
    }
}
