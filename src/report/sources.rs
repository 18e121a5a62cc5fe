//! Reads the user's source files, so that every format can quote their lines and shorten paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::paths::{from_lossy, split_build};
use crate::base::text;
use crate::program::{SourceLine, shorten_name};

pub struct Sources {
    /// The text of each file, or `None` if it cannot be read.
    texts: BTreeMap<Arc<str>, Option<String>>,
    /// The files that belong to the compiler or its libraries, and so cause no warnings.
    system_headers: BTreeSet<Arc<str>>,
    current_dir: PathBuf,
    root: Option<PathBuf>,
}

impl Sources {
    pub fn read<'a>(lines: impl IntoIterator<Item = &'a SourceLine>) -> Self {
        let mut texts = BTreeMap::new();
        let mut system_headers = BTreeSet::new();
        for line @ SourceLine { file, .. } in lines {
            system_headers.extend(line.in_system_header().then(|| file.clone()));
            texts.entry(file.clone()).or_insert_with(|| {
                // Debug information can name anything, such as /dev/stdin.
                let path = Some(from_lossy(file)).filter(|path| path.is_file())?;
                text::read(&path, text::GENERATED_MIB).ok()
            });
        }
        let current_dir = std::env::current_dir().unwrap_or_default();
        let paths: Vec<&Path> = texts.keys().map(|file| Path::new(&**file)).collect();
        // Benchmark builds in the cache may lie below the current folder, but are not the user's.
        let is_in_project = |path: &&Path| {
            path.starts_with(&current_dir)
                && split_build(path).is_none_or(|(root, _)| current_dir.starts_with(root))
        };
        let root = common_folder(&paths).filter(|_| !paths.iter().any(is_in_project));
        Self {
            texts,
            system_headers,
            current_dir,
            root,
        }
    }

    /// Returns the folder that short paths are relative to, unless it is the current one.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    pub fn short_path<'a>(&self, file: &'a str) -> &'a Path {
        let path = Path::new(file);
        let base = self.root().unwrap_or(&self.current_dir);
        path.strip_prefix(base).unwrap_or(path)
    }

    /// Returns the name and text of each file that could be read.
    pub(super) fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.texts.iter()).filter_map(|(file, text)| Some((&**file, text.as_deref()?)))
    }

    pub fn file_text(&self, file: &str) -> Option<&str> {
        self.texts.get(file)?.as_deref()
    }

    /// Returns `PATH:LINE in FUNCTION`, with a short path.
    pub fn describe(&self, line: &SourceLine) -> String {
        let path = self.short_path(&line.file).display();
        format!("{path}:{} in {}", line.line, shorten_name(&line.function))
    }

    /// Returns a line's text for a terminal, after a bar and cut off at `width` characters.
    pub(super) fn quote(&self, line: &SourceLine, width: usize) -> Option<String> {
        let text = self.line_text(line)?.trim();
        let ellipsis = text.chars().nth(width).map_or("", |_| "...");
        Some(format!("| {text:.width$}{ellipsis}"))
    }

    pub fn line_text(&self, line: &SourceLine) -> Option<&str> {
        let text = self.file_text(&line.file)?;
        text.lines().nth(line.line.checked_sub(1)? as usize)
    }

    /// Returns the reasons why quoted lines may be missing or wrong.
    pub fn warnings(&self, program: &Path) -> Vec<String> {
        let modified = |path: &Path| path.metadata().ok()?.modified().ok();
        let built = modified(program);
        let mut files =
            (self.texts.iter()).filter(|(file, _)| !self.system_headers.contains(*file));
        let missing = files.clone().find(|(_, text)| text.is_none());
        let newer = files.find(|(file, _)| built.is_some() && modified(&from_lossy(file)) > built);
        let missing = missing.map(|(file, _)| {
            format!(
                "cannot read {file}, where the program was built, so its lines are not quoted; if \
                 the sources have moved, give --source-map OLD=NEW"
            )
        });
        let newer = newer.map(|(file, _)| {
            format!(
                "{file} is newer than the program, so quoted lines may be the wrong ones; rebuild"
            )
        });
        missing.into_iter().chain(newer).collect()
    }
}

/// Returns the deepest folder that holds all of `paths`, unless that is `/`.
fn common_folder(paths: &[&Path]) -> Option<PathBuf> {
    let mut folders = paths.first()?.ancestors().skip(1);
    let folder = folders.find(|folder| paths.iter().all(|path| path.starts_with(folder)))?;
    folder.parent().is_some().then(|| folder.to_owned())
}
