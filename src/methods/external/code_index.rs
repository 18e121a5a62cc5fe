//! Resolves the file, line and method that a finding names to lines of the program's own code.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::findings::RunnerFinding;
use crate::methods::rank::{FunctionsByLine, code_lines, functions_by_line};
use crate::program::{Program, SourceLine};

/// The program's lines that have code, without those of system headers.
pub struct CodeIndex {
    functions: FunctionsByLine,
    /// The lines with each of their functions, of which a template's line has several.
    exact: HashSet<SourceLine>,
}

impl CodeIndex {
    pub fn new(program: &Program) -> Self {
        let mut lines = Vec::from_iter(code_lines(program));
        lines.dedup();
        lines.retain(|line| !line.in_system_header());
        Self::from_lines(lines)
    }

    fn from_lines(lines: Vec<SourceLine>) -> Self {
        Self {
            functions: functions_by_line(lines.iter().cloned()),
            exact: HashSet::from_iter(lines),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.functions.keys().map(|file| Path::new(&**file))
    }

    /// Returns the line that a finding names or, if it names none, the first line of each function
    /// that matches its `method`. A location that is not in the program stays as the runner wrote
    /// it, and so still takes up a rank.
    pub fn resolve(&self, file: &Path, finding: &RunnerFinding) -> Vec<SourceLine> {
        let files = self.matching_files(file);
        let named: Arc<str> = finding.method.as_deref().unwrap_or("?").into();
        let name = match &files[..] {
            [(only, _)] => Arc::clone(only),
            _ => file.to_string_lossy().into(),
        };
        let as_written = |line| source_line(&name, line, &named);
        let Some(line) = finding.line else {
            let mut found = find_functions(&files, finding.method.as_deref().unwrap_or_default());
            if found.is_empty() {
                found.push(as_written(1));
            }
            return found;
        };
        if self.exact.contains(&as_written(line)) {
            return vec![as_written(line)];
        }
        let around = files.iter().filter_map(|(file, lines)| {
            // A declaration or comment belongs to the function whose code surrounds it.
            let (_, above) = lines.range(..=line).next_back()?;
            let (_, below) = lines.range(line..).next()?;
            (above == below).then(|| source_line(file, line, above))
        });
        let mut around: Vec<SourceLine> = around.collect();
        if around.len() > 1 {
            around.retain(|line| is_same_name(&line.function, &named));
        }
        match around.len() {
            1 => around,
            _ => vec![as_written(line)],
        }
    }

    /// Returns the files whose paths share the longest suffix of components with `file`.
    fn matching_files(&self, file: &Path) -> Vec<IndexedFile<'_>> {
        if let Some(spelt_alike) = self.functions.get_key_value(&*file.to_string_lossy()) {
            return vec![spelt_alike];
        }
        let file = normalise(file);
        let shared = |known: &str| {
            let pairs = Path::new(known).iter().rev().zip(file.iter().rev());
            pairs.take_while(|(a, b)| a == b).count()
        };
        // There may be thousands of files and of findings, so a cheap test of the name comes first.
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut files = Vec::from_iter(
            self.functions
                .iter()
                .filter(|(path, _)| path.ends_with(&*name)),
        );
        let lengths = files.iter().map(|(path, _)| shared(path));
        let max_shared = lengths.max().unwrap_or(0);
        // An absolute path that exists must share a folder too: /usr/include/x.h is not src/x.h.
        let enough = max_shared > usize::from(file.is_absolute() && file.exists());
        files.retain(|(path, _)| enough && shared(path) == max_shared);
        files
    }
}

type IndexedFile<'a> = (&'a Arc<str>, &'a BTreeMap<u32, Arc<str>>);

fn source_line(file: &Arc<str>, line: u32, function: &Arc<str>) -> SourceLine {
    SourceLine {
        file: file.clone(),
        line,
        function: function.clone(),
    }
}

/// Returns the first line of each function called `method`. As in MUBench, parameters choose among
/// overloads, and are ignored if they fit none.
fn find_functions(files: &[IndexedFile<'_>], method: &str) -> Vec<SourceLine> {
    let mut found: Vec<SourceLine> = Vec::new();
    for (file, lines) in files {
        let mut seen = HashSet::new();
        for (&line, function) in *lines {
            if is_same_name(function, method) && seen.insert(function) {
                found.push(source_line(file, line, function));
            }
        }
    }
    let parameters = |name: &str| {
        let (_, parameters) = split_signature(name);
        parameters.replace(' ', "").replace("(void)", "()")
    };
    let fits = |line: &SourceLine| parameters(&line.function).starts_with(&parameters(method));
    if found.iter().any(fits) {
        found.retain(fits);
    }
    found
}

/// Returns whether `written` is the function's name, with as many of its scopes as were given.
fn is_same_name(function: &str, written: &str) -> bool {
    let function = split_signature(function).0;
    let written = split_signature(written).0.trim();
    // Either name may be preceded by a return type.
    let written = match written.contains(['<', '(']) || written.contains("operator") {
        true => written,
        false => written.rsplit([' ', '*', '&']).next().unwrap_or(written),
    };
    let ends_with_written = |name: &str| {
        let before = name.strip_suffix(written);
        before.is_some_and(|scope| scope.is_empty() || scope.ends_with([':', ' ']))
    };
    let without_template = function.split('<').next().unwrap_or(function);
    !written.is_empty() && (ends_with_written(function) || ends_with_written(without_template))
}

/// Splits a signature into its name, and its parameters with all that follows them.
fn split_signature(signature: &str) -> (&str, &str) {
    let opens = signature.match_indices('(').find(|&(at, _)| {
        let (before, after) = signature.split_at(at);
        !after.starts_with("(anonymous namespace)") && !before.ends_with("operator")
    });
    signature.split_at(opens.map_or(signature.len(), |(at, _)| at))
}

/// Resolves `.` and `..` without asking the file system.
fn normalise(file: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for component in file.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(file: &str, line: Option<u32>, method: Option<&str>) -> Vec<String> {
        let lines = [
            ("/p/a/io.c", 10, "read"),
            ("/p/a/io.c", 14, "read"),
            ("/p/a/io.c", 20, "read_all"),
            ("/p/b/io.c", 10, "write"),
            ("/p/x.cc", 5, "ns::T::at(int) const"),
            ("/p/x.cc", 9, "ns::T::at(char const*)"),
            ("/p/x.cc", 9, "twin"),
            ("/p/b/../y.h", 1, "f"),
            ("/p/y.h", 1, "f"),
            ("/p/x.cc", 12, "(anonymous namespace)::help()"),
        ];
        let lines = lines.map(|(file, line, name)| source_line(&file.into(), line, &name.into()));
        let code = CodeIndex::from_lines(lines.into());
        let finding = RunnerFinding {
            line,
            method: method.map(str::to_owned),
            ..RunnerFinding::default()
        };
        let found = code.resolve(Path::new(file), &finding).into_iter();
        (found.map(|line| format!("{}:{} {}", line.file, line.line, line.function))).collect()
    }

    #[test]
    fn a_line_gets_its_file_and_function() {
        for (file, line, method, expected) in [
            ("./b/../a/io.c", 12, None, "/p/a/io.c:12 read"),
            ("io.c", 10, Some("write"), "/p/b/io.c:10 write"),
            ("io.c", 10, None, "io.c:10 ?"),
            ("/elsewhere/a/io.c", 2, None, "/p/a/io.c:2 ?"),
            ("x.cc", 9, Some("twin"), "/p/x.cc:9 twin"),
            ("/p/b/../y.h", 1, None, "/p/b/../y.h:1 f"),
            ("o.c", 10, None, "o.c:10 ?"),
        ] {
            assert_eq!(resolve(file, Some(line), method), [expected]);
        }
    }

    #[test]
    fn a_method_is_found_by_its_whole_name() {
        for written in ["read", "read(FILE *)", "int *read()"] {
            assert_eq!(resolve("io.c", None, Some(written)), ["/p/a/io.c:10 read"]);
        }
        assert_eq!(resolve("a/io.c", None, Some("all")), ["/p/a/io.c:1 all"]);
        assert_eq!(resolve("a/io.c", None, None), ["/p/a/io.c:1 ?"]);
        assert_eq!(resolve("x.cc", None, Some("T::at")).len(), 2);
        let exact = resolve("x.cc", None, Some("at(char const *)"));
        assert_eq!(exact, ["/p/x.cc:9 ns::T::at(char const*)"]);
        assert!(resolve("x.cc", None, Some("help"))[0].starts_with("/p/x.cc:12"));
    }
}
