//! Tying the file, line and method that a finding names to the program's own code.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::findings::Finding;
use crate::program::{Program, SourceLine};

/// The function of each line that has code, by file.
#[derive(Default)]
pub struct Places(BTreeMap<Arc<str>, BTreeMap<u32, Arc<str>>>);

impl Places {
    pub fn of(program: &Program) -> Self {
        let instructions = program.blocks().iter().flat_map(|it| &it.instructions);
        instructions
            .flat_map(|&address| program.frames(address))
            .collect()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(|file| Path::new(&**file))
    }

    /// The line that a finding names or, if it names none, the first line of each function that
    /// fits its method. What the program does not have stays as the runner wrote it, and so
    /// still takes its place in the ranking.
    pub fn resolve(&self, file: &Path, finding: &Finding) -> Vec<SourceLine> {
        let files = self.files_like(file);
        let named: Arc<str> = finding.method.as_deref().unwrap_or("?").into();
        let as_written = |line| SourceLine {
            file: match &files[..] {
                [(only, _)] => Arc::clone(only),
                _ => file.to_string_lossy().into(),
            },
            line,
            function: named.clone(),
        };
        let Some(line) = finding.line else {
            let found = functions(&files, finding.method.as_deref().unwrap_or_default());
            return if found.is_empty() {
                vec![as_written(1)]
            } else {
                found
            };
        };
        let around = files.iter().filter_map(|(file, lines)| {
            // A declaration or comment belongs to the function whose code surrounds it.
            let (_, above) = lines.range(..=line).next_back()?;
            let (_, below) = lines.range(line..).next()?;
            (above == below).then(|| SourceLine {
                file: Arc::clone(file),
                line,
                function: above.clone(),
            })
        });
        let mut around: Vec<SourceLine> = around.collect();
        if around.len() > 1 {
            around.retain(|it| same_name(&it.function, &named));
        }
        match around.len() {
            1 => around,
            _ => vec![as_written(line)],
        }
    }

    /// The files whose paths end as `file` does, or of those the ones that share most with it.
    fn files_like(&self, file: &Path) -> Vec<File<'_>> {
        let file = tidy(file);
        let shared = |known: &str| {
            let pairs = Path::new(known).iter().rev().zip(file.iter().rev());
            pairs.take_while(|(a, b)| a == b).count()
        };
        // There may be thousands of files and of findings, and this test is the cheap one.
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut files: Vec<File<'_>> = self.0.iter().filter(|it| it.0.ends_with(&*name)).collect();
        let most = files.iter().map(|it| shared(it.0)).max().unwrap_or(0);
        // Sharing a name alone does not make /usr/include/error.h the program's error.h.
        let enough = most > usize::from(file.is_absolute() && file.exists());
        files.retain(|it| enough && shared(it.0) == most);
        files
    }
}

type File<'a> = (&'a Arc<str>, &'a BTreeMap<u32, Arc<str>>);

impl FromIterator<SourceLine> for Places {
    fn from_iter<I: IntoIterator<Item = SourceLine>>(lines: I) -> Self {
        let mut places = Self::default();
        for line in lines.into_iter().filter(|it| !it.in_system_header()) {
            let known = places.0.entry(line.file).or_default();
            known.entry(line.line).or_insert(line.function);
        }
        places
    }
}

/// As in MUBench, parameters tell overloads apart, and are ignored if they fit none.
fn functions(files: &[File<'_>], method: &str) -> Vec<SourceLine> {
    let mut found: Vec<SourceLine> = Vec::new();
    for (file, lines) in files {
        for (&line, function) in lines.iter().filter(|(_, it)| same_name(it, method)) {
            if !(found.iter()).any(|it| it.file == **file && it.function == *function) {
                found.push(SourceLine {
                    file: Arc::clone(file),
                    line,
                    function: function.clone(),
                });
            }
        }
    }
    let parameters = |name: &str| split(name).1.replace(' ', "").replace("(void)", "()");
    let fits = |it: &SourceLine| parameters(&it.function).starts_with(&parameters(method));
    if found.iter().any(fits) {
        found.retain(fits);
    }
    found
}

/// Whether `written` is the function's name, with as many of its scopes as were given.
fn same_name(function: &str, written: &str) -> bool {
    let (function, written) = (split(function).0, split(written).0.trim());
    // A return type may stand before either.
    let written = match written.contains(['<', '(']) || written.contains("operator") {
        true => written,
        false => written.rsplit([' ', '*', '&']).next().unwrap_or(written),
    };
    let ends_so = |name: &str| {
        let before = name.strip_suffix(written);
        before.is_some_and(|it| it.is_empty() || it.ends_with([':', ' ']))
    };
    let without_template = function.split('<').next().unwrap_or(function);
    !written.is_empty() && (ends_so(function) || ends_so(without_template))
}

/// A signature's name, and its parameters with all that follows them.
fn split(signature: &str) -> (&str, &str) {
    let opens = signature.match_indices('(').find(|&(at, _)| {
        let (before, after) = signature.split_at(at);
        !after.starts_with("(anonymous namespace)") && !before.ends_with("operator")
    });
    signature.split_at(opens.map_or(signature.len(), |(at, _)| at))
}

fn tidy(file: &Path) -> PathBuf {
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
        let places = Places::from_iter(
            [
                ("/p/a/io.c", 10, "read"),
                ("/p/a/io.c", 14, "read"),
                ("/p/a/io.c", 20, "read_all"),
                ("/p/b/io.c", 10, "write"),
                ("/p/x.cc", 5, "ns::T::at(int) const"),
                ("/p/x.cc", 9, "ns::T::at(char const*)"),
                ("/p/x.cc", 12, "(anonymous namespace)::help()"),
            ]
            .map(|(file, line, function)| SourceLine {
                file: file.into(),
                line,
                function: function.into(),
            }),
        );
        let finding = Finding {
            line,
            method: method.map(str::to_owned),
            ..Finding::default()
        };
        let found = places.resolve(Path::new(file), &finding).into_iter();
        (found.map(|it| format!("{}:{} {}", it.file, it.line, it.function))).collect()
    }

    #[test]
    fn a_line_gets_its_file_and_function() {
        assert_eq!(
            resolve("./b/../a/io.c", Some(12), None),
            ["/p/a/io.c:12 read"]
        );
        assert_eq!(
            resolve("io.c", Some(10), Some("write")),
            ["/p/b/io.c:10 write"]
        );
        assert_eq!(resolve("io.c", Some(10), None), ["io.c:10 ?"]);
        assert_eq!(
            resolve("/elsewhere/a/io.c", Some(2), None),
            ["/p/a/io.c:2 ?"]
        );
        assert_eq!(resolve("o.c", Some(10), None), ["o.c:10 ?"]);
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
