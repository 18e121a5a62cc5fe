//! Source lines from DWARF, inlined frames included.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use addr2line::Loader;
use serde::{Deserialize, Serialize};

/// A line of the user's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The path that DWARF records, joined to its compilation folder.
    pub file: Arc<str>,
    pub line: u32,
    /// The demangled name of the innermost function, which may be an inlined one.
    pub function: Arc<str>,
}

impl SourceLine {
    /// Whether it is in the C or C++ library's headers, or the compiler's, wherever installed.
    pub fn in_system_header(&self) -> bool {
        const FOLDERS: [&str; 5] = [
            "/usr/include/",
            "/include/c++/",
            "/include/bits/",
            "/lib/gcc/",
            "/lib/clang/",
        ];
        FOLDERS.iter().any(|folder| self.file.contains(folder))
    }
}

/// One module's DWARF. Names are shared between the lines that it hands out.
pub struct Lines {
    loader: Loader,
    files: HashMap<String, Arc<str>>,
    functions: HashSet<Arc<str>>,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self, String> {
        let loader = Loader::new(path).map_err(|error| error.to_string())?;
        Ok(Self {
            loader,
            files: HashMap::new(),
            functions: HashSet::new(),
        })
    }

    /// Whether the code in this range was compiled from the user's source. A sanitizer's
    /// runtime may be linked in with DWARF of its own.
    pub fn covers(&self, range: &std::ops::Range<u64>) -> bool {
        let rows = self.loader.find_location_range(range.start, range.end);
        let file = rows.ok().and_then(|mut rows| rows.next()?.2.file);
        file.is_some_and(|file| !file.contains("compiler-rt/") && !file.contains("libsanitizer/"))
    }

    /// Innermost first. Frames to which the compiler gave no line are left out.
    pub fn frames(&mut self, address: u64) -> Vec<SourceLine> {
        let mut lines = Vec::new();
        let Ok(mut frames) = self.loader.find_frames(address) else {
            return lines;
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
            let name = name
                .as_deref()
                .or_else(|| self.loader.find_symbol(address))
                .unwrap_or("?");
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
                    .or_insert(tidy(file))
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

/// Removes `.` and `..`, so that a header reached by two routes is one file.
fn tidy(file: &str) -> Arc<str> {
    let mut path = PathBuf::new();
    for component in Path::new(file).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            other => path.push(other),
        }
    }
    path.to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_file_has_one_name() {
        assert_eq!(&*tidy("/src/tools/../lib/./a.h"), "/src/lib/a.h");
        assert_eq!(&*tidy("./../../a.c"), "../../a.c");
    }
}
