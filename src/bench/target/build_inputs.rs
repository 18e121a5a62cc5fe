//! Sorts a target's files into source code, to which accepted lines refer, and build scripts.
//!
//! Each kind is hashed separately to identify a build. Documents and comments in scripts count as
//! neither, so that editing a note does not invalidate stored results.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::cache::CacheKey;
use super::{Error, Recipe, classic, compile_regex, folder, native};

type FileContents = BTreeMap<PathBuf, Vec<u8>>;

/// The names of documents and backups, which no build reads.
static DOCUMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?ix-u) ^(readme|notes?|licen[cs]e|copying|changelog|todo)(\.txt)?$
          | \.(md|markdown|rst|adoc|pdf|bak|orig|swp)$ | ~$ | ^\.git",
    )
});
static SCRIPT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i-u)\.(sh|mk)$|^(makefile|cmakelists\.txt)$"));
/// The commands with which a script fetches or edits source code.
static CHANGES_SOURCE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?-u)\b(git|svn|hg|wget|curl|apt|patch|sed)\s"));

/// The files that a `target.toml` lists, or that a classic folder holds.
pub struct BuildInputs<'a> {
    recipe: &'a Recipe,
    sources: FileContents,
    /// The scripts, without their comments.
    scripts: FileContents,
}

impl<'a> BuildInputs<'a> {
    pub fn new(recipe: &'a Recipe) -> Result<Self, Error> {
        let (mut files, main_script): (FileContents, _) = match recipe {
            Recipe::Native(native) => {
                let files = native.files.clone().into_iter();
                let files = files.map(|(name, contents)| (name.into(), contents));
                (files.collect(), Some(Path::new(&native.script)))
            }
            Recipe::Classic(classic) => (classic.files()?, None),
        };
        if main_script.is_none() {
            files.retain(|name, _| {
                classic::affects_build(name)
                    && name != Path::new(classic::PREINSTALL)
                    && !DOCUMENT.is_match(folder::file_name(name).as_bytes())
            });
        }
        let (mut scripts, sources): (FileContents, FileContents) =
            files.into_iter().partition(|(name, _)| {
                main_script == Some(name) || SCRIPT.is_match(folder::file_name(name).as_bytes())
            });
        for script in scripts.values_mut() {
            *script = without_comments(script);
        }
        Ok(Self {
            recipe,
            sources,
            scripts,
        })
    }

    /// Returns a digest of everything that decides which code a line number refers to.
    pub fn source_digest(&self) -> String {
        let mut key = CacheKey::default();
        if let Recipe::Native(native) = self.recipe {
            native
                .source
                .iter()
                .for_each(|source| source.add_to(&mut key));
            native::add_edits_to(&mut key, &native.reintroduce);
        }
        add_files(&mut key, &self.sources);
        if self.scripts_decide_source() {
            add_files(&mut key, &self.scripts);
        }
        key.finish()
    }

    /// Returns a digest of the scripts, and of which of their products is run.
    pub fn script_digest(&self) -> String {
        let mut key = CacheKey::default();
        if let Recipe::Native(native) = self.recipe {
            key.add(native.run.program.as_os_str().as_bytes());
        }
        add_files(&mut key, &self.scripts);
        key.finish()
    }

    /// Returns whether the build whose files lie in the folder `built` was made from this source.
    pub fn is_source_of(&self, built: &Path) -> Result<bool, Error> {
        if !built.is_dir() {
            return Ok(false);
        }
        let (code, scripts_folder) = match self.recipe {
            Recipe::Native(native) => (native.read_code()?, built.join(native::SCRIPT_FOLDER)),
            Recipe::Classic(_) => (self.sources.clone(), built.to_owned()),
        };
        let has_code = (code.iter()).all(|(name, expected)| {
            fs::read(built.join(name)).is_ok_and(|found| found == *expected)
        });
        let has_scripts = self.scripts.iter().all(|(name, expected)| {
            fs::read(scripts_folder.join(name))
                .is_ok_and(|found| without_comments(&found) == *expected)
        });
        Ok(has_code
            && match self.scripts_decide_source() {
                true => has_scripts,
                false => !code.is_empty(),
            })
    }

    /// Returns whether the scripts fetch, edit or write the source, as most classic targets' do.
    fn scripts_decide_source(&self) -> bool {
        let has_archive = matches!(self.recipe, Recipe::Native(native) if native.source.is_some());
        (!has_archive && self.sources.is_empty())
            || (self.scripts.values()).any(|script| CHANGES_SOURCE.is_match(script))
    }
}

fn add_files(key: &mut CacheKey, files: &FileContents) {
    for (name, contents) in files {
        key.add(name.as_os_str().as_bytes());
        key.add(contents);
    }
}

/// Removes the lines that are blank or only a comment. A script with a here-document stays whole,
/// since such a line may be part of a file that it writes.
fn without_comments(script: &[u8]) -> Vec<u8> {
    if script.windows(2).any(|pair| pair == b"<<") {
        return script.to_vec();
    }
    let lines = script.split(|&byte| byte == b'\n');
    let is_command = |line: &&[u8]| !matches!(line.trim_ascii(), [] | [b'#', ..]);
    Vec::from_iter(lines.filter(is_command)).join(&b'\n')
}
