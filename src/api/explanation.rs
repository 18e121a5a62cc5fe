//! The result of an analysis, as the library's callers see it.

use std::fmt;

use crate::methods::rank::Suspect;
use crate::program::SourceLine;
use crate::report::text::TextReport;
use crate::report::{self, DEFAULT_TOP, html, sarif};
use crate::session;

/// A crash and the ranked lines that may cause it. It displays as `rcabench explain` prints it.
///
/// The text and the page quote the source files as they are when those are made.
pub struct Explanation {
    inner: session::Explanation,
    crash: Crash,
    locations: Vec<Location>,
}

/// How and where the program crashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    kind: String,
    line: Option<Line>,
    stack: Vec<Line>,
}

/// A line of the program's source. It is cheap to clone, and displays as `file:number`.
///
/// Lines compare by file, number and function, so one that is in several instances of a template
/// is a `Line` for each.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line(pub(super) SourceLine);

/// A suspect line, with its score and the reasons for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    line: Line,
    score: f64,
    why: Vec<String>,
}

impl Explanation {
    pub(super) fn new(inner: session::Explanation) -> Self {
        let locations = inner.locations.iter().map(|ranked| Location {
            line: Line(ranked.suspect.line.clone()),
            score: ranked.suspect.score,
            why: ranked.suspect.why.clone(),
        });
        Self {
            crash: Crash::new(&inner.crash),
            locations: locations.collect(),
            inner,
        }
    }

    /// Returns the crash that is explained.
    pub fn crash(&self) -> &Crash {
        &self.crash
    }

    /// Returns what went wrong, with the values, as the text report says it. It is `None` if the
    /// recorded run does not show that, or if the method makes no diagnosis.
    pub fn diagnosis(&self) -> Option<&str> {
        Some(&self.inner.evidence.diagnosis.as_ref()?.text)
    }

    /// Returns the estimated chance, from 0 to 1, that the first location is right, if the method
    /// has an estimate.
    pub fn confidence(&self) -> Option<f64> {
        self.inner.evidence.confidence
    }

    /// Returns the whole ranking, the likeliest cause first, with one entry for each source line.
    pub fn locations(&self) -> &[Location] {
        &self.locations
    }

    /// Returns every warning, each with the next step: first those that were printed during the
    /// analysis, and then the reasons to trust the ranking less, which are not printed.
    pub fn warnings(&self) -> &[String] {
        &self.inner.warnings
    }

    /// Returns all that is known, with statistics and evidence, as `--format json` prints it.
    pub fn to_json(&self) -> String {
        report::json(&self.inner)
    }

    /// Returns the first ten lines as a SARIF 2.1.0 log.
    pub fn to_sarif(&self) -> String {
        sarif::explanation(&self.inner, DEFAULT_TOP)
    }

    /// Returns the first ten lines as a page that needs no other file.
    pub fn to_html(&self) -> String {
        html::crash::explanation(&self.inner, DEFAULT_TOP)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&TextReport::new(&self.inner, None).render())
    }
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Explanation"))
            .field("crash", &self.crash)
            .field("locations", &self.locations)
            .finish_non_exhaustive()
    }
}

impl Crash {
    pub(super) fn new(crash: &session::CrashSummary) -> Self {
        Self {
            kind: crash.kind.to_string(),
            line: crash.place().map(Line),
            stack: crash.stack.iter().cloned().map(Line).collect(),
        }
    }

    /// Returns a sanitizer's name for the error, such as `heap-use-after-free`, or a signal's,
    /// such as `SEGV`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Returns the innermost line outside system headers, if any frame has debug information.
    pub fn line(&self) -> Option<&Line> {
        self.line.as_ref()
    }

    /// Returns the frames that have debug information, innermost first, inlined calls included.
    pub fn stack(&self) -> &[Line] {
        &self.stack
    }
}

impl Line {
    /// Returns the path that the debug information records, joined to the folder of the build.
    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// Returns the line's number, from 1.
    pub fn number(&self) -> u32 {
        self.0.line
    }

    /// Returns the demangled name of the function that the line is written in.
    pub fn function(&self) -> &str {
        &self.0.function
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file(), self.number())
    }
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Line"))
            .field("file", &self.file())
            .field("number", &self.number())
            .field("function", &self.function())
            .finish()
    }
}

impl Location {
    /// Creates what an [extraction](super::Method::extraction) says of one line.
    pub fn new(line: Line, score: f64, why: impl Into<String>) -> Self {
        let why = vec![why.into()];
        Self { line, score, why }
    }

    /// Returns the suspect line.
    pub fn line(&self) -> &Line {
        &self.line
    }

    /// Returns the score, on the method's own scale. A higher one marks a likelier cause.
    pub fn score(&self) -> f64 {
        self.score
    }

    /// Returns the reasons, in plain words, which may change from one release to the next.
    pub fn why(&self) -> &[String] {
        &self.why
    }

    pub(super) fn into_suspect(self) -> Suspect {
        Suspect {
            why: self.why,
            ..Suspect::new(self.line.0, self.score, String::new())
        }
    }
}
