//! Source lines from DWARF, inlined frames included.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, demangle_auto};
use serde::{Deserialize, Serialize};

use super::binary::SearchPaths;
use super::debug_sections::{Bytes, DebugSections};
use super::elf::Elf;
use super::tools::is_rust_library;

/// A line of the user's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The path that DWARF records, joined to its compilation folder and then mapped.
    pub file: Arc<str>,
    pub line: u32,
    /// The demangled name of the innermost function, which may be an inlined one.
    pub function: Arc<str>,
}

impl SourceLine {
    /// Whether it is in the C or C++ library's headers, the compiler's, or Rust's library.
    pub fn in_system_header(&self) -> bool {
        const FOLDERS: [&str; 5] = [
            "/usr/include/",
            "/include/c++/",
            "/include/bits/",
            "/lib/gcc/",
            "/lib/clang/",
        ];
        FOLDERS.iter().any(|folder| self.file.contains(folder)) || is_rust_library(&self.file)
    }
}

/// One module's DWARF. Names are shared between the lines that it hands out.
pub struct Lines {
    sections: DebugSections,
    context: Context<Bytes>,
    source_map: Vec<(PathBuf, PathBuf)>,
    files: HashMap<String, Arc<str>>,
    functions: HashSet<Arc<str>>,
}

impl Lines {
    pub fn new(sections: DebugSections, lookup: &SearchPaths) -> Result<Self, String> {
        let context = Context::from_arc_dwarf(sections.dwarf.clone());
        Ok(Self {
            context: context.map_err(|error| error.to_string())?,
            sections,
            source_map: lookup.source_map.clone(),
            files: HashMap::new(),
            functions: HashSet::new(),
        })
    }

    /// The source file in which the code in this range starts.
    pub fn first_file(&self, range: &std::ops::Range<u64>) -> Option<&str> {
        let rows = self.context.find_location_range(range.start, range.end);
        rows.ok()?.next()?.2.file
    }

    /// Innermost first. Frames to which the compiler gave no line are left out.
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
            let Some(location) = frame.location else {
                continue;
            };
            let (Some(file), Some(line @ 1..)) = (location.file, location.line) else {
                continue;
            };
            let name = frame
                .function
                .as_ref()
                .and_then(|name| name.demangle().ok());
            let symbol = || {
                Some(demangle_auto(
                    elf.function_containing(address)?.into(),
                    None,
                ))
            };
            let name = name.or_else(symbol);
            let name = name.as_deref().unwrap_or("?");
            let function = self
                .functions
                .get(name)
                .cloned()
                .unwrap_or_else(|| name.into());
            self.functions.insert(function.clone());
            let file = match self.files.get(file) {
                Some(known) => known.clone(),
                None => self
                    .files
                    .entry(file.to_owned())
                    .or_insert(moved(file, &self.source_map))
                    .clone(),
            };
            lines.push(SourceLine {
                file,
                line,
                function,
            });
        }
        lines
    }
}

/// Where a file is now. The longest folder that holds it decides.
fn moved(file: &str, map: &[(PathBuf, PathBuf)]) -> Arc<str> {
    let path = tidy(file.as_ref());
    let below = map
        .iter()
        .filter_map(|(old, new)| Some((path.strip_prefix(tidy(old)).ok()?, new)));
    let best = below.min_by_key(|(rest, _)| rest.as_os_str().len());
    let mapped = best.map(|(rest, new)| tidy(&new.join(rest)));
    mapped.as_ref().unwrap_or(&path).to_string_lossy().into()
}

/// Removes `.` and `..`, so that a header reached by two routes is one file.
fn tidy(file: &Path) -> PathBuf {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::compile;
    use crate::program::{Address, Binary, Program};

    #[test]
    fn discarded_code_does_not_lend_its_lines() {
        for version in ["-gdwarf-4", "-gdwarf-5", "-gsplit-dwarf"] {
            let flags = ["-ffunction-sections", "-Wl,--gc-sections", version];
            let (compiled, lookup) = (compile("discarded", &flags), SearchPaths::default());
            let binary = Binary::read(&compiled.path, &lookup).unwrap();
            let program = Program::new(binary, &[], &lookup).unwrap();
            let steps = program.modules()[0].code.instructions.iter();
            let lines = steps.map(|step| {
                let (module, offset) = (0, step.address);
                let line = program.line(Address { module, offset }).unwrap();
                format!("{}:{}", line.function, line.line)
            });
            let mut lines: Vec<String> = lines.collect();
            lines.dedup();
            assert_eq!(lines, ["kept:4", "main:9"], "{version}");
        }
    }

    #[test]
    fn one_file_has_one_name() {
        assert_eq!(&*moved("/src/tools/../lib/./a.h", &[]), "/src/lib/a.h");
        assert_eq!(&*moved("./../../a.c", &[]), "../../a.c");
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
            assert_eq!(&*moved(file, &map), now);
        }
    }
}
