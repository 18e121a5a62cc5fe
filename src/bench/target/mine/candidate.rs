//! Finds the commits that may fix a failure: those that change a little source code, and add or
//! edit a regression input.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::git::{Commit, FileChange, Repository};
use super::ledger::Rejection;
use super::pattern::PathPatterns;
use crate::base::disk::IoContext;
use crate::base::text;
use crate::bench::target::draft::effect::{self, EditEffect};
use crate::bench::target::edit::SourceEdit;
use crate::bench::target::{Error, compile_regex, folder};

/// The size of the largest fix that is tried by default. A larger one would accept so many lines
/// that any ranking finds one.
const DEFAULT_MAX_LINES: usize = 30;
const MAX_FILES: usize = 3;
/// The most text that any fix may replace and add, so that its target stays readable.
const MAX_FIX_BYTES: usize = 1 << 20;
/// As in `git patch-id`, this many lines on each side of an edit tell it from a like one elsewhere.
const CONTEXT_LINES: usize = 3;

/// The paths of a project's tests and fuzzers, whose code is no part of a fix.
static TEST_CODE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?ix-u) (^|[/_-]) (unit)? (test(s|ing|suite|data)? | regress(ions?)? | fuzz(ers?|ing)?)
          ([_-][^/]*)? (/|\.[a-z+]+$)",
    )
});

/// The suffixes of files from which C is generated, or that are included in it.
const GENERATOR_SUFFIXES: [&str; 9] = ["y", "yy", "l", "ll", "re", "def", "ipp", "tcc", "c++"];

/// Which commits are looked at.
pub struct CommitChoice {
    /// The patterns of the regression inputs.
    pub inputs: Vec<String>,
    pub range: Option<String>,
    /// A file that names known fixes.
    pub commits: Option<PathBuf>,
    pub max_lines: Option<usize>,
}

/// A commit that adds or edits an input, with its changes sorted into inputs and source code.
pub struct Candidate {
    pub commit: String,
    pub parent: String,
    is_merge: bool,
    pub inputs: Vec<FileChange>,
    sources: Vec<FileChange>,
    /// The changes to the source code, as edits of the parent. `read_fix` fills them in.
    pub fix: Vec<SourceEdit>,
    /// The edits with their files and surrounding lines, which a cherry-pick leaves the same.
    patch: Vec<u8>,
}

/// The result of searching the history.
pub struct Shortlist {
    /// The number of commits that were looked at.
    pub searched: usize,
    /// The candidates that are worth building, newest first.
    pub candidates: Vec<Candidate>,
    /// The commits that are rejected without a build.
    pub rejected: Vec<(String, Rejection)>,
}

impl CommitChoice {
    pub fn search(&self, repository: &Repository) -> Result<Shortlist, Error> {
        let patterns = PathPatterns::parse("--inputs", &self.inputs, &repository.folder)?;
        let is_input = |change: &FileChange| change.new.is_some() && patterns.matches(&change.path);
        let ids = self.list(repository)?;
        let commits = repository.commits_with(&ids, is_input)?;
        if commits.is_empty() {
            return Err(self.no_match(repository, ids.len()));
        }
        let mut shortlist = Shortlist {
            searched: ids.len(),
            candidates: Vec::new(),
            rejected: Vec::new(),
        };
        if self.commits.is_some() {
            let found: HashSet<&String> = commits.iter().map(|commit| &commit.id).collect();
            let others = ids.iter().filter(|id| !found.contains(id));
            shortlist
                .rejected
                .extend(others.map(|id| (id.clone(), Rejection::NoInput)));
        }
        let progress = crate::console::monitor().progress("reading the fixes", None);
        for (count, commit) in commits.into_iter().enumerate() {
            let mut candidate = Candidate::new(commit, is_input);
            match self.read_fix(&mut candidate, repository)? {
                None => shortlist.candidates.push(candidate),
                Some(why) => shortlist.rejected.push((candidate.commit, why)),
            }
            progress.set(0, &format!("{count} commits"));
        }
        shortlist.reject_duplicates();
        Ok(shortlist)
    }

    /// Lists the ids of the commits to look at.
    fn list(&self, repository: &Repository) -> Result<Vec<String>, Error> {
        let Some(path) = &self.commits else {
            return list_range(repository, self.range.as_deref().unwrap_or("HEAD"));
        };
        let mut known = read_commit_list(path, repository)?;
        if let Some(range) = &self.range {
            let allowed: HashSet<String> = list_range(repository, range)?.into_iter().collect();
            known.retain(|id| allowed.contains(id));
        }
        match known.is_empty() {
            true => Err(Error::Invalid(format!(
                "{} names no commit to try; put one id in each line, within any --range",
                path.display()
            ))),
            false => Ok(known),
        }
    }

    /// Returns the error for patterns that match nothing, which suggests folders of tests.
    fn no_match(&self, repository: &Repository, searched: usize) -> Error {
        let mut counts: HashMap<PathBuf, usize> = HashMap::new();
        for entry in repository.tree("HEAD").unwrap_or_default() {
            if is_test(&entry.path) && !is_source(&entry.path) {
                *counts.entry(entry.path.with_file_name("*")).or_default() += 1;
            }
        }
        let mut counts = Vec::from_iter(counts.into_iter().map(|(path, count)| (count, path)));
        counts.sort_by(|a, b| b.cmp(a));
        let examples = counts
            .iter()
            .take(3)
            .map(|(_, path)| format!("'{}'", path.display()));
        let examples = match counts.is_empty() {
            true => "'tests/crashes/*'".to_owned(),
            false => Vec::from_iter(examples).join(" or "),
        };
        Error::Invalid(format!(
            "none of {searched} commits adds or edits a file that matches --inputs '{}'. Give a \
             quoted pattern that starts at the top of the repository, such as {examples}",
            self.inputs.join("' or '")
        ))
    }

    /// Turns a candidate's changes to source code into its fix. Returns the reason if it has none
    /// that is worth trying.
    fn read_fix(
        &self,
        candidate: &mut Candidate,
        repository: &Repository,
    ) -> Result<Option<Rejection>, Error> {
        let (max_files, max_lines) = match (self.max_lines, &self.commits) {
            (None, Some(_)) => (usize::MAX, usize::MAX),
            (lines, _) => (MAX_FILES, lines.unwrap_or(DEFAULT_MAX_LINES)),
        };
        if candidate.sources.len() > max_files {
            return Ok(Some(Rejection::TooLarge));
        }
        let (mut changed, mut changes_code) = (0, false);
        for file in &candidate.sources {
            let (Some(old), Some(new)) = (&file.old, &file.new) else {
                return Ok(Some(Rejection::AddsSource));
            };
            let Some(name) = file.path.to_str() else {
                return Ok(Some(Rejection::UnstorableName));
            };
            let (Some(source), Some(after)) = (repository.blob(old)?, repository.blob(new)?) else {
                return Ok(Some(Rejection::MissingFile));
            };
            let (before, after) = (split_lines(&source), split_lines(&after));
            for lines in repository.changed_lines(old, new)? {
                changed += lines.old.len() + lines.new.len();
                let first = lines.old.start;
                let end = before.len().min(lines.old.end + CONTEXT_LINES);
                let context = before[first.saturating_sub(CONTEXT_LINES)..end].concat();
                let [old, new] = [&before[lines.old], &after[lines.new]].map(<[_]>::concat);
                candidate
                    .patch
                    .extend([name.as_bytes(), &context, &new].concat());
                if changed > max_lines || candidate.patch.len() > MAX_FIX_BYTES {
                    return Ok(Some(Rejection::TooLarge));
                }
                let [old, new, source] =
                    [&old, &new, &source].map(|text| String::from_utf8_lossy(text));
                let edit = SourceEdit::new(name, first + 1, &old, &new);
                changes_code =
                    changes_code || effect::classify(&edit, &source) != EditEffect::Nothing;
                candidate.fix.push(edit);
            }
        }
        Ok((!changes_code).then_some(Rejection::NoSource))
    }
}

impl Candidate {
    fn new(commit: Commit, is_input: impl Fn(&FileChange) -> bool) -> Self {
        let (inputs, mut sources): (_, Vec<_>) = commit.changes.into_iter().partition(is_input);
        sources.retain(|file| is_source(&file.path) && !is_test(&file.path));
        Self {
            commit: commit.id,
            parent: commit.parent,
            is_merge: commit.is_merge,
            inputs,
            sources,
            fix: Vec::new(),
            patch: Vec::new(),
        }
    }
}

impl Shortlist {
    /// Rejects the merges and cherry-picks that bring the same fix as an older candidate. A merge is
    /// kept if the fix and its input came in separate commits.
    fn reject_duplicates(&mut self) {
        let (mut fixes, mut blobs, mut unique) = (HashSet::new(), HashSet::new(), Vec::new());
        for candidate in self.candidates.drain(..).rev() {
            let own_blobs = candidate.inputs.iter().map(|input| input.new.clone());
            let new_blobs = own_blobs.filter(|blob| blobs.insert(blob.clone())).count();
            match fixes.insert(candidate.patch.clone()) && (new_blobs > 0 || !candidate.is_merge) {
                true => unique.push(candidate),
                false => self.rejected.push((candidate.commit, Rejection::Duplicate)),
            }
        }
        self.candidates.extend(unique.into_iter().rev());
    }
}

/// Lists the commits of a range, of which there must be some.
fn list_range(repository: &Repository, range: &str) -> Result<Vec<String>, Error> {
    let advice = "give --range as `git log` takes it, such as v1.0..v2.0";
    Err(Error::Invalid(match repository.list(range) {
        Err(Error::Invalid(_)) if range == "HEAD" => {
            format!("the repository has no commit at HEAD; check out a branch, or {advice}")
        }
        Err(Error::Invalid(why)) => format!("cannot list the commits of {range}; {advice}\n{why}"),
        Ok(ids) if ids.is_empty() => {
            format!("{range} holds no commit; {advice}, with the older end first")
        }
        listed => return listed,
    }))
}

/// Reads the first word of each line that is no comment, as `git log --oneline` prints them too.
fn read_commit_list(path: &Path, repository: &Repository) -> Result<Vec<String>, Error> {
    let list = text::read(path, text::HANDWRITTEN_MIB).io_context("read", path)?;
    let first_words = list.lines().filter_map(|line| {
        let mut words = line.split(|c: char| c.is_whitespace() || ",;|\"'".contains(c));
        words
            .find(|word| !word.is_empty())
            .filter(|word| !word.starts_with('#'))
    });
    let names = Vec::from_iter(first_words);
    let (mut ids, mut seen) = (Vec::new(), HashSet::new());
    for (name, id) in names.iter().zip(repository.resolve(&names)?) {
        let id = id.ok_or_else(|| {
            Error::Invalid(format!(
                "{}: '{name:.100}' is no commit of {}; fetch it, or remove its line",
                path.display(),
                repository.folder.display()
            ))
        })?;
        ids.extend(seen.insert(id.clone()).then_some(id));
    }
    Ok(ids)
}

fn is_source(path: &Path) -> bool {
    let suffix = path.extension().unwrap_or_default();
    folder::is_code(path) || GENERATOR_SUFFIXES.iter().any(|known| suffix == *known)
}

fn is_test(path: &Path) -> bool {
    TEST_CODE.is_match(path.as_os_str().as_encoded_bytes())
}

/// Splits text into lines, each with its line end.
pub fn split_lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_of_tests_is_told_from_the_programs() {
        for path in [
            "tests/a.c",
            "test-dev/b.c",
            "src/a_test.cc",
            "test_a.c",
            "x/fuzz/a.c",
        ] {
            assert!(is_test(path.as_ref()), "{path}");
        }
        for path in [
            "src/latest.c",
            "src/pcre2test.c",
            "contest/a.c",
            "src/fuzzy.c",
        ] {
            assert!(!is_test(path.as_ref()), "{path}");
        }
    }
}
