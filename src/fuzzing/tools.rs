//! The fuzz targets that take what git, a compiler or a test program prints, and source code.

use std::ffi::OsString;
use std::hint::black_box;
use std::path::Path;

use crate::bench::target::mine::parse_git_output;
use crate::bench::target::{CompilerCall, StoredEntry, parse_dependencies};
use crate::engine::exec::googletest_filters;
use crate::program::clause_around;
use crate::session::parse_diff;
use crate::triage::check_fix::SourceText;

/// Parses a diff, a hunk's header, a changed file's description or a blob.
pub fn git_output(bytes: &[u8]) -> bool {
    let changed = parse_diff(&String::from_utf8_lossy(bytes), Path::new("/"));
    !changed.is_empty() | parse_git_output(bytes)
}

/// Parses a compiler's arguments, one a line, or the rule in which it lists a file's headers.
pub fn compiler_call(bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else {
        return false;
    };
    let arguments = Vec::from_iter(text.lines().map(OsString::from));
    CompilerCall::parse(&arguments).is_some() | !parse_dependencies(text).is_empty()
}

/// Parses GoogleTest's list of tests.
pub fn test_listing(bytes: &[u8]) -> bool {
    !googletest_filters(&String::from_utf8_lossy(bytes)).is_empty()
}

/// Parses a row of a mined source's listing, and checks that it names a file inside its folder.
pub fn source_listing(bytes: &[u8]) -> bool {
    let entry = StoredEntry::parse_row(bytes, Path::new("/top"));
    (entry.inspect(|entry| assert_eq!(entry.path.parent(), Some(Path::new("/top"))))).is_some()
}

/// Strips source code of its comments, and finds the clause at each column of its first line.
pub fn source_code(bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else {
        return false;
    };
    black_box(SourceText::parse(text));
    let line = text.lines().next().unwrap_or_default();
    let clauses = (0..line.len().min(200) + 2).filter_map(|column| clause_around(line, column));
    clauses
        .inspect(|clause| assert!(line.contains(clause)))
        .count()
        > 0
}
