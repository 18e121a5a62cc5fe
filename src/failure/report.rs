//! Parses what a sanitizer prints when it finds an error.

use super::FailureKind;

/// What a sanitizer's summary line says, such as `SUMMARY: AddressSanitizer: double-free (...)`.
#[derive(Debug, PartialEq, Eq)]
pub enum SanitizerReport {
    Error(FailureKind),
    /// Undefined behaviour, which may or may not have ended the run.
    Undefined(FailureKind),
    Leak,
}

impl SanitizerReport {
    /// Parses the last summary line in a program's `output`.
    pub fn last_in(output: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(output);
        let (tool, rest) = text.rsplit_once("SUMMARY: ")?.1.split_once("Sanitizer: ")?;
        let name = rest.split_whitespace().next()?;
        let kind = FailureKind::from_name(name);
        Some(match tool {
            _ if tool.contains(char::is_whitespace) => return None,
            // A leak's summary starts with a count of bytes.
            _ if name.starts_with(|first: char| first.is_ascii_digit()) => Self::Leak,
            _ if kind.is_out_of_memory() => Self::Error(kind),
            "Address" | "Memory" => Self::Error(kind),
            "Thread" => Self::Error(match name {
                "data" => FailureKind::DataRace,
                "thread" => FailureKind::from_name("thread-leak"),
                _ => kind,
            }),
            "UndefinedBehavior" => Self::Undefined(kind),
            _ => Self::Error(FailureKind::UnnamedSanitizerError),
        })
    }

    /// Returns the kind of crash that this report gives to a run that has failed. A report of
    /// undefined behaviour counts only if it is what ended the run.
    pub fn kind(self, ended_by_ubsan: bool) -> Option<FailureKind> {
        match self {
            Self::Error(kind) => Some(kind),
            Self::Undefined(kind) => ended_by_ubsan.then_some(kind),
            Self::Leak => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kind_from_a_report() {
        let read = |text: &str| SanitizerReport::last_in(text.as_bytes());
        let error = read("\n\nSUMMARY: AddressSanitizer: double-free (/a+0x1)\n");
        assert_eq!(error, Some(SanitizerReport::Error(FailureKind::DoubleFree)));
        let shift = read("SUMMARY: UndefinedBehaviorSanitizer: invalid-shift-base a.c:3:1 in");
        let kind = FailureKind::from_name("invalid-shift-base");
        assert_eq!(shift, Some(SanitizerReport::Undefined(kind)));
        let leak = read("SUMMARY: AddressSanitizer: 8 byte(s) leaked in 1 allocation(s).");
        assert_eq!(leak, Some(SanitizerReport::Leak));
        let huge = read("SUMMARY: LeakSanitizer: allocation-size-too-big in malloc");
        assert_eq!(
            huge,
            Some(SanitizerReport::Error(FailureKind::AllocationSizeTooBig))
        );
        assert_eq!(read("SUMMARY: all is well"), None);
    }
}
