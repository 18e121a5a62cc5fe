//! Maps addresses to source lines through DWARF, with the frames of inlined calls.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, demangle_auto};
use serde::{Deserialize, Serialize};

use super::binary::SearchPaths;
use super::debug_sections::{Bytes, DebugSections};
use super::elf::Elf;
use super::tools::{is_runtime_source, is_rust_library, is_test_framework};

/// A line of the user's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The path in DWARF, joined to its compilation folder and remapped by the source map.
    pub file: Arc<str>,
    pub line: u32,
    /// The demangled name of the innermost function, which may be an inlined one.
    pub function: Arc<str>,
}

impl SourceLine {
    /// Returns the file's name and the line's number, such as `lapi.c:1292`.
    pub fn short_name(&self) -> String {
        let name = std::path::Path::new(&*self.file)
            .file_name()
            .unwrap_or_default();
        format!("{}:{}", name.display(), self.line)
    }

    /// Returns whether the line is in a libc, libstdc++ or compiler header, in Rust's std, or in
    /// the source of a runtime or a test framework that is linked in.
    pub fn in_system_header(&self) -> bool {
        const FOLDERS: [&str; 6] = [
            "/libfuzzer-sys-",
            "/usr/include/",
            "/include/c++/",
            "/include/bits/",
            "/lib/gcc/",
            "/lib/clang/",
        ];
        FOLDERS.iter().any(|folder| self.file.contains(folder))
            || is_rust_library(&self.file)
            || is_runtime_source(&self.file)
            || is_test_framework(&self.file)
    }
}

/// One module's line table. The lines that it returns share their file and function names.
pub struct LineTable {
    sections: DebugSections,
    context: Context<Bytes>,
    source_map: Vec<(PathBuf, PathBuf)>,
    /// The mapped path of each file, by the path that DWARF records.
    files: Interned,
    functions: Interned,
}

type Interned = HashMap<String, Arc<str>>;

impl LineTable {
    pub fn new(sections: DebugSections, paths: &SearchPaths) -> Result<Self, String> {
        let context = Context::from_arc_dwarf(sections.dwarf.clone());
        Ok(Self {
            context: context.map_err(|error| error.to_string())?,
            sections,
            source_map: paths.source_map.clone(),
            files: HashMap::new(),
            functions: HashMap::new(),
        })
    }

    /// Returns the source file in which the code in this range starts.
    pub fn first_file(&self, range: &Range<u64>) -> Option<&str> {
        let rows = self.context.find_location_range(range.start, range.end);
        rows.ok()?.next()?.2.file
    }

    /// Returns the parts of `range` that have line 0.
    pub fn line_zero(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let rows = self.context.find_location_range(range.start, range.end);
        let rows = rows
            .into_iter()
            .flatten()
            .filter(|(.., place)| place.line.is_none());
        rows.map(|(start, length, _)| start..start.saturating_add(length))
    }

    pub fn column(&self, address: u64) -> Option<u32> {
        let column = self.context.find_location(address).ok()??.column;
        column.filter(|&column| column != 0)
    }

    /// Returns the line of `address` and then those of the calls through which it was inlined. Any
    /// of them may be line 0.
    pub fn frames(&mut self, elf: &Elf, address: u64) -> Vec<SourceLine> {
        let mut lines = Vec::new();
        let mut search = self.context.find_frames(address);
        let mut frames = loop {
            match search {
                LookupResult::Load { load, continuation } => {
                    let split = (self.sections).split_unit(load.dwo_id, load.comp_dir, load.path);
                    search = continuation.resume(split.map(|(dwarf, _)| dwarf));
                }
                LookupResult::Output(Ok(frames)) => break frames,
                LookupResult::Output(Err(_)) => return lines,
            }
        };
        while let Ok(Some(frame)) = frames.next() {
            let place = frame.location.map(|place| (place.file, place.line));
            let Some((Some(file), line)) = place else {
                continue;
            };
            // Demangling is slow, so names are interned by their mangled form.
            let function = frame.function.as_ref();
            let mangled = function.and_then(|name| name.raw_name().ok());
            let mangled =
                mangled.unwrap_or_else(|| elf.function_containing(address).unwrap_or("?").into());
            let language = function.and_then(|name| name.language);
            let demangle = || Arc::from(demangle(&mangled, language));
            lines.push(SourceLine {
                file: intern(&mut self.files, file, || remap(file, &self.source_map)),
                line: line.unwrap_or(0),
                function: intern(&mut self.functions, &mangled, demangle),
            });
        }
        lines
    }
}

/// Returns the shared string for `key`, calling `make` only the first time.
fn intern(all: &mut Interned, key: &str, make: impl FnOnce() -> Arc<str>) -> Arc<str> {
    let known = all.get(key).cloned();
    known.unwrap_or_else(|| all.entry(key.into()).or_insert_with(make).clone())
}

/// Returns a file's present path, by the longest folder in `map` that contains it.
fn remap(file: &str, map: &[(PathBuf, PathBuf)]) -> Arc<str> {
    let path = normalise(file.as_ref());
    let below =
        (map.iter()).filter_map(|(old, new)| Some((path.strip_prefix(normalise(old)).ok()?, new)));
    let best = below.min_by_key(|(rest, _)| rest.as_os_str().len());
    let mapped = best.map(|(rest, new)| normalise(&new.join(rest)));
    mapped.as_ref().unwrap_or(&path).to_string_lossy().into()
}

/// Removes `.` and `..`, so that a header reached by two routes is one file.
fn normalise(file: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for component in file.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            other => path.push(other),
        }
    }
    path
}

/// Returns a symbol as the source spells it. Only a mangled one goes to the demangler, which would
/// take a plain name such as `f` for the code of a type.
pub fn demangle(symbol: &str, language: Option<gimli::DwLang>) -> Cow<'_, str> {
    match symbol.starts_with("_Z") || symbol.starts_with("_R") {
        true => demangle_auto(symbol.into(), language),
        false => symbol.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::compile;
    use crate::program::Program;

    #[test]
    fn lines_of_discarded_code_are_not_used() {
        for version in ["-gdwarf-4", "-gdwarf-5", "-gsplit-dwarf"] {
            let flags = ["-ffunction-sections", "-Wl,--gc-sections", version];
            let compiled = compile("discarded", &flags);
            let program = Program::load(&compiled.path).unwrap();
            let lines = program.modules()[0].summaries().map(|(address, _)| {
                let line = program.line(address).unwrap();
                format!("{}:{}", line.function, line.line)
            });
            let mut lines: Vec<String> = lines.collect();
            lines.dedup();
            assert_eq!(lines, ["kept:4", "main:9"], "{version}");
        }
    }

    #[test]
    fn one_file_has_one_name() {
        assert_eq!(&*remap("/src/tools/../lib/./a.h", &[]), "/src/lib/a.h");
        assert_eq!(&*remap("./../../a.c", &[]), "../../a.c");
    }

    #[test]
    fn the_longest_whole_folder_is_mapped() {
        let map = [("/src", "/a"), ("/src/lib/", "/b"), (".", "/c")];
        let map = map.map(|(old, new)| (old.into(), new.into()));
        for (file, now) in [
            ("/src/x.c", "/a/x.c"),
            ("/src/lib/x.c", "/b/x.c"),
            ("/src/library/x.c", "/a/library/x.c"),
            ("./x.c", "/c/x.c"),
            ("/other/x.c", "/other/x.c"),
        ] {
            assert_eq!(&*remap(file, &map), now);
        }
    }
}
